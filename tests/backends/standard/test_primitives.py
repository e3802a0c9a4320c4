"""Every primitive and dtype as standard ONNX, against the interpreter."""

import itertools

import numpy as np
import onnx
import pytest
from graph_cases import EXACT, N, Tolerance, assert_matches, build, check, specialized
from onnx.reference import ReferenceEvaluator
from primitive_cases import cases

from tracer.backends.standard import Session, to_onnx
from tracer.ir import run
from tracer.ir.primitives import PRIMITIVES, family

# Where onnxruntime's own operator has an absolute error, as docs/export.md states.
RUNTIME_ACCURACY = {
    "sin-float64": Tolerance(ulps=4, absolute=6e-16, zero_signs=False),
    "cos-float64": Tolerance(ulps=4, absolute=6e-16, zero_signs=False),
    "tanh-float32": Tolerance(ulps=8, absolute=2e-43, zero_signs=True),
}


def test_every_primitive_that_is_lowered_has_a_case():
    never_lowered = {"callback", "real", "imag", "complex", "to_pairs", "from_pairs"}
    never_lowered |= {"stop_gradient", "custom_gradient", "factors", "on_interrupt", "special", "lapack"}
    # The tests of `rewrite/` have those that only files hold.
    never_lowered |= {"erf", *family("operator")}
    assert set(PRIMITIVES) - {node.op for case in cases() for node in case.graph.walk()} == never_lowered


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.id)
def test_matches_the_interpreter(case):
    onnx.checker.check_model(to_onnx(case.graph), full_check=True)
    session = Session(case.graph)

    def call(arrays):
        results = session(arrays)
        pairs = [*itertools.combinations(results, 2), *itertools.product(results, arrays)]
        assert not any(np.may_share_memory(*pair) for pair in pairs)
        return results

    check(case._replace(tolerance=RUNTIME_ACCURACY.get(case.id, case.tolerance)), call)


FIXED_CASES = """slices-int8 views-float16 sum-uint32 prod-int8 max-int16 cumprod-float32-axis1 matmul-float32
    scatter-add-float16 where-float32 floor_divide-int8 remainder-float32 sorting-uint64 solve singular cholesky
    fourier-float64"""


@pytest.mark.parametrize("name", FIXED_CASES.split())
def test_fixed_sizes_and_constant_operands(name):
    (case,) = (case for case in cases() if case.id == name)
    for number, arguments in enumerate(case.arguments[:8]):
        fixed = specialized(case, arguments, as_constants=number % 2)
        onnx.checker.check_model(to_onnx(fixed.graph), full_check=True)
        check(fixed, Session(fixed.graph))


REFERENCE_CASES = """floor_divide-int32 remainder-int8 right_shift-int64 power-int16 where-float32 maximum-float64
    hypot-float32 arctan-float64 log1p-float64 max-uint64 sum-int64 argmax-float32-axis1 matmul-int8 sizes
    control-float32 slices-int32 views-bool rounding-float16 scatter-set-int32"""


@pytest.mark.parametrize("name", REFERENCE_CASES.split())
def test_means_the_same_to_the_reference_runtime(name):
    (case,) = (case for case in cases() if case.id == name)
    model = to_onnx(case.graph)
    evaluator = ReferenceEvaluator(model)
    # The reference runtime fails on many empty arrays.
    filled = [arguments for arguments in case.arguments if all(array.size for array in arguments)]
    with np.errstate(all="ignore"):
        check(
            case._replace(arguments=filled[:4]),
            lambda arrays: evaluator.run(None, dict(zip(evaluator.input_names, arrays))),
        )


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 1), ("float64", 256)])
@pytest.mark.parametrize("shape", [(N,), (2**20,), (1_000_003,), (2, N, 1), (3, 2, 5000)], ids=str)
def test_long_sums_stay_accurate(dtype, ulps, shape):
    x = np.full([size if isinstance(size, int) else 1_000_003 for size in shape], 0.1, dtype)
    every_axes = [(0,)] if x.ndim == 1 else [(1,), (1, 2), (0, 1), (0, 2), (0, 1, 2)]
    graph = build(lambda b, x: [b.emit("sum", x, axes=axes) for axes in every_axes], (dtype, shape))
    for axes, total in zip(every_axes, Session(graph)([x])):
        count = np.prod([x.shape[axis] for axis in axes])
        exact = np.full(np.delete(x.shape, axes), float(x.flat[0]) * count, dtype)
        assert_matches(total, exact, Tolerance(ulps), str(axes))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("op", "base"), [("log2", 2), ("log10", 10)])
def test_logarithms_of_powers_are_whole(op, base, dtype):
    exponents = np.arange(-4, 11).astype(dtype)
    graph = build(lambda b, x: [b.emit(op, x)], (dtype, (N,)))
    powers = np.array([float(base) ** int(exponent) for exponent in exponents], dtype)
    assert_matches(Session(graph)([powers])[0], exponents)


def test_tanh_stays_within_one():
    graph = build(lambda b, x: [b.emit("tanh", x)], ("float32", (N,)))
    assert abs(Session(graph)([np.linspace(-30, 30, 100_000, dtype="float32")])[0]).max() == 1


@pytest.mark.parametrize("mode", ["set", "add"])
def test_duplicates_scatter_in_order_on_many_threads(mode, monkeypatch):
    monkeypatch.setenv("TRACER_NUM_THREADS", "4")
    types = ("float32", (3, 8)), ("float32", (N, 8)), ("int64", (N,))
    graph = build(lambda b, *inputs: [b.emit("scatter", *inputs, axis=0, mode=mode)], *types)
    random = np.random.default_rng(0)
    arrays = [np.zeros((3, 8), "float32"), random.random((50_000, 8), "float32"), random.integers(-3, 3, 50_000)]
    assert_matches(Session(graph)(arrays)[0], run(graph, *arrays)[0], EXACT)
