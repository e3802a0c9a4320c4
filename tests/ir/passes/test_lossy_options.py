"""The options that change what a function does: `fast_math`, `auto_mixed_precision` and `debug_stripper`."""

import numpy as np
import pytest

import tracer
from tracer.nn.spatial import convolve

RNG = np.random.default_rng(0)


def both_ways(function, option, *arguments):
    """The result and the optimized graph, with the option on; and the operations with it off."""
    compiled = tracer.function(function, strict=True)
    plain = compiled.get_concrete_function(*arguments).optimized.op_counts()
    with tracer.options(**{option: True}):
        return compiled(*arguments), compiled.get_concrete_function(*arguments).optimized, plain


def test_fast_math_reassociates_fuses_and_takes_reciprocals():
    def function(x, y, scale):
        return (x * 3 * scale / 7 + 0.0) * y - x / y[0]

    arguments = RNG.normal(size=(9, 4)), RNG.normal(size=(9, 4)), 0.3
    result, graph, plain = both_ways(function, "fast_math", *arguments)
    np.testing.assert_allclose(result, function(*arguments), rtol=1e-13)
    on_all_elements = sorted(node.op for node in graph.nodes if node.output.shape == (9, 4))
    assert on_all_elements == ["broadcast_to", "multiply", "multiply", "multiply_add", "negative"]
    assert (plain["divide"], plain["multiply_add"]) == (2, 0)


def test_fast_math_leaves_integers_and_shared_products_alone():
    def function(n, x):
        square = x * x
        return n * 3 + n, square + 1, square

    result, graph, _ = both_ways(function, "fast_math", np.array([2**60 + 1]), np.array([0.1]))
    assert result[0] == 4 * (2**60 + 1)
    assert graph.op_counts()["multiply_add"] == 0


@pytest.mark.parametrize("chain", [lambda a, v: a @ a @ a @ v, lambda a, v: v @ (a @ (a @ a))])
def test_fast_math_reorders_a_chain_of_matrices(chain):
    a, v = RNG.normal(size=(20, 20)), RNG.normal(size=20)
    result, graph, _ = both_ways(chain, "fast_math", a, v)
    np.testing.assert_allclose(result, chain(a, v), rtol=1e-9)
    assert [node.output.size for node in graph.nodes if node.op == "matmul"] == [20, 20, 20]


def test_mixed_precision_halves_products_and_not_reductions():
    def function(x, w):
        return (x @ w.T @ w).sum(0), x.astype(float) @ w.T.astype(float)

    x, w = RNG.uniform(size=(3000, 8)).astype("f"), RNG.uniform(size=(9, 8)).astype("f") * 4
    (total, exact), graph, _ = both_ways(function, "auto_mixed_precision", x, w)
    assert total.dtype == np.float32
    np.testing.assert_allclose(total, function(x, w)[0], rtol=2e-3)
    np.testing.assert_allclose(exact, function(x, w)[1], rtol=1e-14)
    dtypes = [(node.op, node.output.dtype.name) for node in graph.nodes if node.op in ("matmul", "sum")]
    assert dtypes == [("matmul", "float16"), ("matmul", "float16"), ("sum", "float32"), ("matmul", "float64")]


@pytest.mark.parametrize("kernels", [True, False])
def test_mixed_precision_halves_convolutions(kernels):
    def function(x, w):
        return convolve(x, w, (2, 2), (1, 1), (1, 1))

    x, w = RNG.uniform(size=(2, 3, 9, 9)).astype("f"), RNG.uniform(size=(4, 3, 3, 3)).astype("f")
    with tracer.options(kernels=kernels):
        result, graph, _ = both_ways(function, "auto_mixed_precision", x, w)
    np.testing.assert_allclose(result, function(x, w), rtol=2e-3)
    assert [node.output.dtype for node in graph.nodes if node.op == "convolve"] == [np.float16]


def test_the_debug_stripper_is_a_pass_and_spares_what_it_cannot_trace(capsys):
    def function(x):
        assert x[int(x[0])] > 0, "positive"
        assert False  # noqa: B011
        assert open("/") and repr(x)  # noqa: SIM115
        print(x, iter(x))
        print(x)
        return x + 1

    compiled = tracer.function(function, strict=True, options={"debug_stripper": True})
    concrete = compiled.get_concrete_function(np.full(2, 99.0))
    assert compiled(np.full(2, 99.0)).tolist() == [100, 100]
    assert not capsys.readouterr().out
    assert {"assert", "callback"} <= concrete.traced.op_counts().keys()
    assert concrete.optimized.op_counts().keys() == {"constant", "add"}
