"""`vmap` against a Python loop over the rows."""

import numpy as np
import pytest
from comparing import assert_same

import tracer
from tracer import custom_gradient, grad, vmap

RNG = np.random.default_rng(0)
XS, W, PICKS = RNG.uniform(0.1, 1, (5, 4, 3)), RNG.normal(size=(3, 3)), RNG.integers(0, 3, (5, 2))


def arithmetic(x, picks):
    return np.where(x > x[0, 0], x * W[0], x.sum(0)), x.T[::-1].cumsum(1).argmax(1), np.concatenate([x, W]), W


def products(x, picks):
    return x @ W, W @ x[0], x.T @ x, W @ x.T, np.linalg.solve(W, x[0]), np.sort(x, 0), np.fft.fft(x).imag


def indexing(x, picks):
    y = x.copy()
    y[:, picks] = x[:, :2] * 2
    y[[1, 0]] += 1
    y[2, 1:] = 7
    return y, W[picks], x[:, picks], x[picks, picks]


def same_loop_for_all(x, picks):
    for i in range(6):
        x = np.tanh(x @ W) + x[i % 4] if i % 2 else x / 2
    return (x,)


def own_way_for_each(x, picks):
    y, seen = x[picks[0]], []
    while y.sum() < 9:
        y = y * 1.5 if y[0] > 0.5 else y + 0.25
        seen.append(y[0])
    return y, x[x > 0.5].sum(), np.array(seen).max(), x[picks[1] :].mean()


@pytest.mark.parametrize("function", [arithmetic, products, indexing, same_loop_for_all, own_way_for_each])
def test_each_row_is_what_the_function_gives_for_it(function):
    expected = tuple(map(np.stack, zip(*map(function, XS, PICKS))))
    assert_same(vmap(function)(XS, PICKS), expected, rtol=1e-12, atol=1e-14)


def test_a_shared_matrix_gives_one_product_and_no_loop():
    counts = vmap(lambda x: W @ x[0]).get_concrete_function(XS).optimized.op_counts()
    assert (counts["matmul"], counts["for"]) == (1, 0)


def test_axes_trees_and_nesting():
    def scaled(parameters, x):
        return {"y": parameters["w"] * x + parameters["b"], "w": parameters["w"] * 2}

    mapped = vmap(scaled, ({"w": None, "b": 0}, -1), {"y": 1, "w": None})
    assert_same(mapped({"w": W[0], "b": W[1]}, W), {"y": W[0][:, None] * W + W[1], "w": W[0] * 2})
    outer = tracer.function(lambda a, b: vmap(vmap(np.subtract, (None, 0)), (0, None))(a, b), strict=True)
    for size in (2, 3, 0):
        assert_same(outer(W[0, :size], W[1]), np.subtract.outer(W[0, :size], W[1]))


def test_with_gradients_either_way_round():
    @custom_gradient
    def doubled_slope(x):
        return np.sin(x), lambda g: 2 * g * np.cos(x)

    def loss(w, x):
        return doubled_slope(x @ w).sum()

    expected = np.stack([2 * x.T @ np.cos(x @ W) for x in XS])
    assert_same(vmap(grad(loss), (None, 0))(W, XS), expected, rtol=1e-12)
    assert_same(grad(lambda w: vmap(loss, (None, 0))(w, XS).sum())(W), expected.sum(0), rtol=1e-12)


def test_each_row_makes_its_own_draw():
    drawn = vmap(lambda x, rng: x + rng.normal(), (0, None))(np.zeros(4), np.random.default_rng(1))
    assert_same(drawn, np.random.default_rng(1).normal(size=4))


def writes_outside(x):
    W[0] = x[0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vmap(np.add)(W, XS), ValueError, "differ in size"),
        (lambda: vmap(np.add, (0,))(W, W), ValueError, "in_axes does not have the structure"),
        (lambda: vmap(lambda i: W[i])(np.array([0, 3])), IndexError, "out of bounds"),
        (lambda: vmap(lambda x: x[5])(np.zeros((0, 3))), IndexError, "out of bounds"),
        (lambda: vmap(lambda x: x[x > 0])(W), tracer.TraceError, "differ from row to row"),
        (lambda: vmap(np.sin, 0, None)(W), tracer.TraceError, "depends on the row"),
        (lambda: vmap(writes_outside)(XS), tracer.TraceError, "changes something outside itself"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
