"""Every primitive and dtype as GPU kernels, against the interpreter: on CUDA, or else on the emulated grid."""

import numpy as np
import pytest
from foreign.emulated_gpu import any_gpu, has_cuda, tuned
from graph_cases import FUNCTION, Case, N, build, check, seeded, specialized, spread_values
from primitive_cases import cases

from tracer.backends.gpu import session
from tracer.backends.kernels.costs import ELEMENTARY
from tracer.backends.providers import resolve
from tracer.backends.standard.convert import AS_WRITTEN

FLOATS = np.dtype("float32"), np.dtype("float64")
CASES = list(cases())
FIXABLE = [case for case in CASES if not any(node.regions or node.defines for node in case.graph.nodes)]


def agrees(case):
    with any_gpu():
        providers = resolve("cuda" if has_cuda() else "cpu")
        check(case, session.GpuSession(session.driver_for(providers[0]), {}, case.graph, providers, AS_WRITTEN))


def mostly_slow(chosen):
    return [pytest.param(case, id=case.id, marks=[pytest.mark.slow] * (n % 47 > 0)) for n, case in enumerate(chosen)]


@pytest.mark.parametrize("case", mostly_slow(CASES))
def test_symbolic_sizes(case):
    agrees(case)


@pytest.mark.parametrize("case", mostly_slow(FIXABLE[::7]))
def test_fixed_sizes(case):
    with tuned("grids"):
        agrees(specialized(case, case.arguments[len(case.arguments) // 2]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_remainder_is_exact_however_large_the_quotient(dtype):
    arguments = tuple(spread_values(dtype, 20_000, seeded(side)) for side in "ab")
    graph = build(lambda b, x, y: [b.emit(op, x, y) for op in ("fmod", "remainder")], *[(dtype, (N,))] * 2)
    agrees(Case("fmod", graph, [arguments]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_nan_that_a_gpu_makes_passes_through_every_function(dtype):
    """It has every bit of its fraction set, and the CPU's has one."""
    nans = np.array([-1, np.iinfo(f"i{dtype.itemsize}").max], f"i{dtype.itemsize}").view(dtype)
    ones = np.full(2, 1.5, dtype)

    def functions(b, x, y):
        return [b.emit(op, *(x, y)[: getattr(np, op).nin]) for op in sorted(ELEMENTARY)]

    agrees(Case("NaN", build(functions, *[(dtype, (N,))] * 2), [(nans, ones), (ones, nans)], FUNCTION))
