"""`jacobian` and `hessian`, and the slopes of sigmoids and of SciPy's special functions."""

import pickle

import catalogue
import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special

import tracer
from tracer import hessian, jacobian
from tracer.ir.transforms.special import SLOPES

MATRIX = np.random.default_rng(0).normal(size=(5, 3))


def layer(x, matrix):
    return np.tanh(matrix @ x)


@pytest.mark.parametrize("matrix", [MATRIX, MATRIX.T, MATRIX[:3], MATRIX[:0]], ids=["tall", "wide", "square", "empty"])
def test_both_modes(matrix):
    x = np.linspace(-1, 1, matrix.shape[1])
    found = jacobian(layer)(x, matrix)
    np.testing.assert_allclose(found, (1 - layer(x, matrix) ** 2)[:, None] * matrix, rtol=1e-13)
    assert found.flags.c_contiguous and found.flags.writeable


def test_one_function_for_sizes_that_change():
    matrix_of = jacobian(layer)
    for rows, columns in [(5, 3), (6, 2), (2, 7), (4, 4), (9, 3), (1, 1)]:
        matrix = np.arange(rows * columns, dtype=float).reshape(rows, columns)
        np.testing.assert_array_equal(matrix_of(np.zeros(columns), matrix), matrix)


def test_a_tall_jacobian_needs_no_square_of_its_height():
    t = np.linspace(0, 1, 300_000)
    found = jacobian(lambda p: p[0] * np.exp(-p[1] * t))(np.array([2.0, 3]))
    np.testing.assert_allclose(found, np.stack([np.exp(-3 * t), -2 * t * np.exp(-3 * t)], 1), rtol=1e-13)


@pytest.mark.parametrize("count", [1, 9], ids=["reverse", "forward"])
def test_nested_arguments_and_results(count):
    def function(p, scale, shift):
        return {"line": p["w"].sum() * scale * np.ones(count), "pair": (p["b"] ** 2 + shift, 7)}, "note"

    p = {"w": np.ones((2, 1), np.float32), "b": 3.0}
    found, note = jacobian(function, (0, 1), has_aux=True)(p, 2.0, shift=1)
    (by_p, by_scale), (of_square, of_seven) = found["line"], found["pair"]
    assert note == "note" and by_p["w"].dtype == np.float32
    assert by_p["w"].tolist() == [[[2], [2]]] * count and by_p["b"].tolist() == [0] * count
    assert by_scale.tolist() == [2] * count
    assert (of_square[0]["b"], of_square[1], of_seven[1]) == (6, 0, 0) and of_square[0]["w"].shape == (2, 1)


def test_hessians():
    x = np.linspace(-1, 1, 6)

    def valley(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    np.testing.assert_allclose(hessian(valley)(x), scipy.optimize.rosen_hess(x), rtol=1e-13)
    found, aux = hessian(lambda a, b: (a**3 * b.sum(), a), (0, 1), has_aux=True)(2.0, np.ones(2))
    assert [[np.asarray(m).tolist() for m in row] for row in found] == [[24, [12, 12]], [[12, 12], [[0, 0], [0, 0]]]]
    assert aux == 2
    np.testing.assert_allclose(hessian(np.sin)(x), np.einsum("i,ij,ik->ijk", -np.sin(x), np.eye(6), np.eye(6)))


def test_through_loops_branches_and_masks():
    def path(p):
        y, points = 1.0, []
        for _ in range(40):
            y = y * p[0] if y < 1.5 else y - p[1]
            points.append(y)
        z = np.array(points)
        return z[z > 1.2]

    p, nudges = np.array([1.1, 0.43]), 1e-7 * np.eye(2)
    np.testing.assert_allclose(jacobian(path)(p).T, [(path(p + h) - path(p - h)) / 2e-7 for h in nudges], atol=1e-5)


def test_scipys_solvers_take_them():
    t = np.linspace(0, 2, 30)

    def residuals(p, data):
        return p[0] * np.exp(-p[1] * t) - data

    def oscillator(t, y):
        return [y[1], 50 * (1 - y[0] ** 2) * y[1] - y[0]]

    def bowl(x):
        return np.cosh(x - [1, 2]).sum()

    fit = scipy.optimize.least_squares(residuals, [1, 1], jacobian(residuals), args=(3 * np.exp(-2 * t),))
    np.testing.assert_allclose(fit.x, [3, 2])
    least = scipy.optimize.minimize(bowl, [0, 0], jac=tracer.grad(bowl), hess=hessian(bowl), method="trust-exact")
    np.testing.assert_allclose(least.x, [1, 2], atol=1e-4)
    ours = scipy.integrate.solve_ivp(oscillator, (0, 9), [2, 0], "Radau", jac=jacobian(oscillator, 1), rtol=1e-8)
    theirs = scipy.integrate.solve_ivp(oscillator, (0, 9), [2, 0], "Radau", rtol=1e-8)
    assert ours.njev and ours.y[0, -1] == pytest.approx(theirs.y[0, -1])


def test_pickles():
    for transform in (jacobian, hessian):
        made = transform(layer)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(made))(np.ones(3), MATRIX), made(np.ones(3), MATRIX))


@pytest.mark.parametrize(
    ("function", "x", "words"),
    [(np.sin, np.arange(2), "floats"), (np.sin, np.ones(2, complex), "real"), (lambda x: None, 1.0, "returns arrays")],
)
def test_mistakes(function, x, words):
    with pytest.raises(TypeError, match=words):
        jacobian(function)(x)


EXPIT = scipy.special.expit
SIGMOIDS = {
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda x: EXPIT(x) * EXPIT(-x)),
    "as a ratio": (lambda x: np.exp(x) / (np.exp(x) + 1), lambda x: EXPIT(x) * EXPIT(-x)),
    "as a power": (lambda x: (1 + np.exp(-x)) ** -1, lambda x: EXPIT(x) * EXPIT(-x)),
    "growth": (lambda x: 3 / (1 + 2 * np.exp(x)), lambda x: -3 * EXPIT(x + np.log(2)) * EXPIT(-x - np.log(2))),
    "swish": (lambda x: x / (1 + np.exp(-x)), lambda x: EXPIT(x) * (1 + x * EXPIT(-x))),
    "softplus": (lambda x: np.log(1 + np.exp(x)), EXPIT),
    "with log1p": (lambda x: np.log1p(np.exp(x)), EXPIT),
    "two terms": (lambda x: np.log2(np.exp(x) + np.exp(-x)), lambda x: np.tanh(x) / np.log(2)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SIGMOIDS)
def test_a_sigmoid_has_its_slope_where_exp_overflows(name, dtype):
    (function, slope), x = SIGMOIDS[name], np.array([-1000, -400, -60, -1, 0, 2, 60, 400, 1000.0])
    with catalogue.interpreted(), np.errstate(all="ignore"):
        first = tracer.grad(lambda x: function(x).sum())
        np.testing.assert_allclose(first(x.astype(dtype)), slope(x), atol=4 * np.finfo(dtype).eps)
        second = tracer.grad(lambda x: first(x).sum())(x.astype(dtype))
    np.testing.assert_allclose(second, (slope(x + 1e-5) - slope(x - 1e-5)) / 2e-5, atol=1e-6)


def test_the_logarithm_of_a_tiny_sigmoid_and_the_factor_of_an_overflow():
    assert tracer.grad(lambda x: np.log(1 / (1 + np.exp(-x))))(np.float32(-70)) == pytest.approx(1)
    assert tracer.grad(lambda k, x: np.log(1 + k * np.exp(x)), (0, 1))(4.0, 1000.0) == (0.25, 1)


@pytest.mark.parametrize("name", SLOPES)
def test_each_slope_of_a_special_function(name):
    ufunc = getattr(scipy.special, name.removeprefix("_"))
    operands = [np.array([0.3, 0.55, 0.8]) + 0.04 * n for n in range(len(SLOPES[name]))]
    if name.startswith("eval_") or name in ("kn", "yn"):
        operands[0] = np.array([0, 1, 4])
    operands[0] = operands[0] + {"_zeta": 2, "ndtri_exp": -1}.get(name, 0)
    for n in (n for n, slope in enumerate(SLOPES[name]) if slope):

        def function(x, n=n):
            return ufunc(*operands[:n], x, *operands[n + 1 :])

        with catalogue.interpreted():
            found = tracer.grad(lambda x, f=function: f(x).sum())(x := operands[n])
        np.testing.assert_allclose(found, (function(x + 1e-6) - function(x - 1e-6)) / 2e-6, rtol=1e-6, atol=1e-8)
