"""Recording arrays, against `tracer.grad` and against known derivatives."""

import cmath
import math
import warnings

import numpy as np
import pytest

import tracer
from tracer import autograd, nn

X = np.random.default_rng(0).uniform(0.5, 2, (3, 4))


def gradient(function, x=X):
    variable = autograd.variable(x)
    with autograd.record():
        y = function(variable)
    y.backward()
    return variable.grad


def by_differences(function, step=1e-6):
    nudges = step * np.eye(X.size).reshape(-1, *X.shape)
    return np.reshape([np.sum(function(X + d) - function(X - d)) / (2 * step) for d in nudges], X.shape)


def writes(x):
    y = np.zeros_like(x)
    row, flat = y[1], y.reshape(-1)
    y[1:, ::2] = x[:2, 1::2] ** 2
    row += x[0]
    y[0] *= 3
    y.T[3, 2] = x.sum()
    np.add.at(y, [0, 0], x[1:])
    np.multiply(y, x, out=y)
    return flat * row.sum()


def branches(x):
    total = 0
    for row in x:
        total += row.max() ** 2 if row[0] > row[1] else np.log(row).sum()
    return total


@pytest.mark.parametrize(
    "function",
    [
        writes,
        branches,
        lambda x: np.tanh(X.T @ x - 1).mean(axis=0) / 2**x,
        lambda x: np.concatenate(np.split(x, 2, axis=1)[::-1])[[0, 0, 5]] ** 3,
        lambda x: np.sort(x, axis=None)[:5] * x[x > 1].sum(),
        lambda x: np.einsum("ij,kj->ik", x, x.astype(np.float64)).std() + np.linalg.slogdet(x @ x.T)[1],
    ],
)
def test_any_numpy_code_has_its_gradient(function):
    np.testing.assert_allclose(gradient(function), by_differences(function), rtol=1e-5, atol=1e-6)
    with autograd.record():
        np.testing.assert_array_equal(function(autograd.variable(X)).asnumpy(), function(X))


def test_a_blocks_own_code_may_convert_and_make_arrays():
    class Fills(nn.HybridBlock):
        def forward(self, x, *, power=2):
            x, out = np.asarray(x), np.zeros((2, 3))
            for n in range(3):
                out[:, n] += np.array([x[n, 0] ** power, x[n].sum()])
            return out * out

    np.testing.assert_allclose(gradient(Fills()), by_differences(Fills()), rtol=1e-5)


def test_operands_count_as_they_were():
    def function(x):
        factor = np.full(4, 2.0)
        y = x * factor
        factor[:] = 5
        return y

    assert (gradient(function) == 2).all()


def test_transforms_and_decorated_functions_take_recording_arrays():
    halved = tracer.custom_gradient(lambda x: (x * x, lambda g: g * x))
    np.testing.assert_allclose(gradient(halved), X)
    np.testing.assert_allclose(gradient(lambda x: x * tracer.stop_gradient(x)), X)
    np.testing.assert_allclose(gradient(tracer.function(lambda x: np.sin(x))), np.cos(X))
    assert not tracer.get_options()["eager"]


def test_a_lost_gradient_is_never_silent():
    class Converts(nn.Block):
        def forward(self, x):
            return convert(x)

    convert = np.asarray

    with pytest.raises(TypeError, match="no gradient passes"):
        gradient(Converts())
    with pytest.raises(TypeError, match="no gradient passes"):
        gradient(lambda x: np.zeros((3, 4)).__iadd__(x))
    with pytest.raises((TypeError, ValueError)) as caught, autograd.record():
        np.zeros(2)[0] = autograd.variable(X).sum()
    assert "no gradient passes" in str(caught.value.__cause__ or caught.value)
    with pytest.warns(UserWarning, match="no gradient passes"):
        gradient(lambda x: x + np.asarray(x))
    with pytest.raises(ValueError, match="read-only"):
        gradient(lambda x: x.__imul__(2))
    with pytest.raises(ValueError, match="not computed from any"):
        gradient(np.ones_like)


def test_backward_overwrites_and_uses_up_the_tape():
    x = autograd.variable(X)
    with autograd.record():
        y = x * x
        with autograd.pause():
            assert not autograd.is_training()
            constant = x * 2
        z = y + constant
    z.backward(retain_graph=True)
    z.backward(np.full(X.shape, 3))
    np.testing.assert_allclose(x.grad, 6 * X)
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    x -= x.grad
    assert y.mean().asscalar() == (X * X).mean() and np.array_equal(x, X - x.grad)


def test_a_chained_write_after_recording_lands():
    with autograd.record():
        y = autograd.variable(np.ones((2, 2))) * 2
    row, picked = y[1], y[[0]]
    y[0][1], y[1, 0], picked[0, 0] = 5, 7, 9
    assert (y.asnumpy().tolist(), row.asnumpy().tolist()) == ([[2, 5], [7, 2]], [7, 2])


def test_a_write_into_a_plain_array_is_never_lost_in_silence():
    x, real, complex_ = autograd.variable(np.ones(2)), np.zeros(2), np.zeros(2, complex)
    with autograd.record():
        with pytest.raises(ValueError, match="read-only"):
            np.clip(x, 0, 0.5, real)
        with pytest.raises(TypeError, match="no gradient passes"):
            complex_[0] = x[0]


@pytest.mark.slow
def test_a_long_chain_of_views_follows_a_write():
    x = autograd.variable(np.ones(3))
    with autograd.record():
        view = y = x * 2
        for _ in range(1100):
            view = view[::-1]
        y[0] = 5
        assert view.asnumpy().tolist() == [5, 2, 2]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: math.exp(x[0, 0]),
        lambda x: math.pow(float(x[0, 1]), x[0, 0]),
        lambda x: cmath.exp(x[0, 0]).real,
        lambda x: math.fsum(x[0]),
        lambda x: np.fromiter(x[0], float).sum(),
        lambda x: np.float32(x[0, 0]),
    ],
)
def test_an_implicit_conversion_warns(convert):
    with pytest.warns(UserWarning, match="no gradient passes"):
        gradient(lambda x: x.sum() + convert(x))


def test_asking_for_the_value_does_not_warn():
    def logs(x):
        y = x.sum()
        seen.extend([float(y), y.item(), y.asscalar(), float(x.sum() if seen else y), *map(float, [y])])
        seen.append(float(f"{y}") if math.isfinite(y) and "%.3f" % y else None)
        return y

    seen = []
    with warnings.catch_warnings(action="error"):
        gradient(logs)
    assert seen == [X.sum()] * 6


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x.reshape(-1, 1), np.transpose, lambda x: x.ravel()[None]])
def test_views_are_views_after_recording_too(view):
    with autograd.record():
        result = autograd.variable(X) * 2
    for x in (autograd.variable(X), result):
        shown = view(x)
        shown[0, 0] = 5
        x[-1, -1] = 7
        assert (x[0, 0].item(), shown[-1, -1].item()) == (5, 7)
    with pytest.raises(ValueError, match="shares its memory with no plain one"):
        np.asarray(result, copy=False)


def test_a_write_in_a_pause_leaves_the_other_elements_their_gradient():
    def function(x):
        y = x * 2
        with autograd.pause():
            y[0] = x[0]
            y.T[0] = 0
        return x + y

    assert gradient(function).tolist() == [[1, 1, 1, 1], [1, 3, 3, 3], [1, 3, 3, 3]]
