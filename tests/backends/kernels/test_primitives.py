"""Every primitive and dtype as kernels, against the interpreter."""

import numpy as np
import pytest
from graph_cases import check, specialized
from platforms import BASELINE
from primitive_cases import cases

from tracer.backends.runtime.session import KernelSession

CASES = list(cases())
FIXABLE = [case for case in CASES if not any(node.regions or node.defines for node in case.graph.nodes)]


def compiled(graph, **options):
    session = KernelSession(graph, **options)
    return lambda arrays: session.run(*(np.require(array, requirements="C") for array in arrays))


def mostly_slow(chosen):
    """Each takes a compilation, so the quick run has every 17th, which goes round the dtypes."""
    return [pytest.param(case, id=case.id, marks=[pytest.mark.slow] * (n % 17 > 0)) for n, case in enumerate(chosen)]


@pytest.mark.parametrize("case", mostly_slow(CASES))
def test_symbolic_sizes(case):
    check(case, compiled(case.graph))


@pytest.mark.parametrize("case", mostly_slow(FIXABLE[::5]))
def test_fixed_sizes(case):
    for arguments in case.arguments[:: max(1, len(case.arguments) // 2)]:
        fixed = specialized(case, arguments)
        check(fixed, compiled(fixed.graph))


@pytest.mark.parametrize("case", mostly_slow([case for case in CASES if "float16" in case.id][::2]))
def test_float16_without_the_processors_help(case):
    check(case, compiled(case.graph, target=BASELINE))
