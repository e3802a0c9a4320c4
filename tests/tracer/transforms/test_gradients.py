"""Gradients against finite differences of the undecorated function."""

import dataclasses
import math

import numpy as np
import pytest

import tracer
from tracer import custom_gradient, grad, jvp, stop_gradient, value_and_grad, vjp
from tracer.ir.primitives import PRIMITIVES, family
from tracer.ir.transforms import derivatives, pullbacks, reverse

RNG = np.random.default_rng(0)
X, DIRECTION = RNG.uniform(0.1, 0.9, (4, 4)), RNG.normal(size=(4, 4))
INDICES = np.array([2, 0, 2, -1])


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def weighed(*arrays):
    """One number in which every element counts differently."""
    return sum((a * np.cos(np.arange(np.size(a)) + n).reshape(np.shape(a))).sum() for n, a in enumerate(arrays))


def unary(x):
    names = "negative abs sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh"
    return weighed(
        *(getattr(np, name)(x) for name in [*names.split(), "tanh", "arcsinh", "arctanh"]), np.arccosh(x + 1)
    )


def binary(x):
    names = "add subtract multiply divide power maximum minimum hypot arctan2 remainder fmod copysign logaddexp"
    return weighed(
        *(getattr(np, name)(x, x[::-1, 1] - 0.07) for name in names.split()), x * np.floor(9 * x), x ** x[0, 0]
    )


def moves(x):
    return weighed(x.T[::-2, 1:], x[INDICES, 1:] ** 2, np.concatenate([x, x**2], 1), x[x > 0.5].sum(), np.tile(x[0], 2))


def reductions(x):
    return weighed(x.max(0), x.min(), x.prod(1), x.prod(), x.cumsum(0), x.cumprod(1), x.std(1), x @ x[0], x @ x.T)


def writes(x):
    y = x.copy()
    y[1:, ::2] *= y[:-1, 1::2]
    y[INDICES] = x**2
    np.add.at(y, INDICES, x)
    np.multiply.at(y, INDICES, x)
    np.maximum.at(y, INDICES, x.T)
    return weighed(y)


def routines(x):
    a = x @ x.T + np.eye(4)
    factors = np.linalg.cholesky(a + 0.1 * x), np.linalg.cholesky(a + 0.1 * x, upper=True)
    solved = np.linalg.solve(a + x, x), np.linalg.inv(a + x), np.linalg.det(x), np.linalg.slogdet(x)[1]
    return weighed(*factors, *solved, np.sort(x, 0), np.median(x), np.partition(x, 1)[:, 1])


def complex_numbers(x):
    z = x + 1j * x.T**2
    spectra = np.fft.fft(z), np.fft.ifft(x, norm="ortho"), np.fft.rfft(x[:, :3], axis=1), np.exp(z) @ z / z
    return weighed(*(abs(s + 1) for s in spectra), np.fft.irfft(z), np.fft.irfft(z, 7), z[INDICES].imag)


def branches(x):
    total = 0.0
    for value in (x[0, 0], x[1, 1], 1 - x[0, 0]):
        if value > 0.5:
            total += math.sin(value) * np.exp(x[x > value]).sum()
        else:
            x = x * value
    return total + weighed(x)


def recurrence(x):
    h, states = x[0], []
    for step in range(20):
        h = np.tanh(x @ h + x[step % 4])
        if h[0] > 0.9:
            h = h * h
        states.append(h)
    return weighed(np.stack(states))


def elimination(x):
    a = x @ x.T + np.eye(4)
    for i in range(4):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
    return weighed(a)


def newton(x):
    root = x.copy()
    while abs(root * root - x).max() > 1e-3:
        root = (root + x / root) / 2
    return weighed(root)


def searches_in_a_loop(x):
    total, flat = 0.0, x.ravel()
    for i in range(16):
        value = flat[i]
        while value < 3:
            value *= 1.5 + flat[int(value * 4)]
        total += value**2
    return total


PROGRAMS = [unary, binary, moves, reductions, writes, routines, complex_numbers]
WITH_REGIONS = [branches, recurrence, elimination, newton, searches_in_a_loop]


@pytest.mark.parametrize("function", PROGRAMS + WITH_REGIONS)
def test_the_gradient_matches_finite_differences(function):
    value, gradient = value_and_grad(function)(X)
    assert value == pytest.approx(function(X), rel=1e-12)
    expected = [slope(function, X, unit) for unit in np.eye(16).reshape(16, 4, 4)]
    np.testing.assert_allclose(gradient.ravel(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function", [reductions, writes, branches, elimination, newton, searches_in_a_loop, recurrence]
)
def test_second_derivatives_and_forward_mode(function):
    gradient = grad(function)
    with tracer.options(kernels=False):
        _, product = jvp(gradient, (X,), (DIRECTION,))
        np.testing.assert_allclose(product, slope(gradient, X, DIRECTION), rtol=1e-5, atol=1e-6)


def test_every_primitive_with_a_float_result_has_a_rule():
    covered = {*derivatives.DERIVATIVES, *derivatives.FLAT, *pullbacks.PULLBACKS}
    covered |= {name.removeprefix("_through_") for name in vars(reverse._Sweep)}
    exact = """equal not_equal less less_equal greater greater_equal isnan signbit left_shift right_shift bitwise_and
        bitwise_or bitwise_xor invert argmax argmin argsort argpartition arange size bind flatnonzero
        searchsorted from_bits"""
    others = "constant new_stack assert callback on_interrupt lapack erf"
    assert set(PRIMITIVES) - covered == {*exact.split(), *others.split(), *family("operator")}


def test_a_nan_on_the_side_that_was_not_picked_stays_out():
    safe = grad(lambda x: np.where(x > 0, np.sqrt(x) * np.log(x), -x).sum())
    np.testing.assert_array_equal(safe(np.array([-4.0, 0.0, 1.0])), [-1, -1, 1])
    second = grad(lambda x: safe(x).sum())
    np.testing.assert_array_equal(second(np.array([-4.0, 0.0, 1.0])), [0, 0, 0])


def test_products_with_zeros():
    assert grad(np.prod)(np.array([2.0, 0.0, 5.0])).tolist() == [0, 10, 0]
    assert grad(lambda x: x.cumprod().sum())(np.array([2.0, 0.0, 5.0, 0.0])).tolist() == [1, 12, 0, 0]


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float


def test_nested_parameters_argnums_and_aux():
    def loss(parameters, x, power=2):
        y = parameters["layer"].weight @ x + parameters["layer"].bias * parameters["scales"][1]
        return (y**power).sum(), {"y": y}

    parameters, x = {"layer": Layer(np.eye(2, dtype="f"), 3.0), "scales": [1.0, 2.0]}, np.ones(2, "f")
    (of_parameters, of_x), aux = grad(loss, (0, 1), has_aux=True)(parameters, x, power=1)
    assert (of_parameters["layer"].bias, of_parameters["scales"], aux["y"].tolist()) == (4, [0, 6], [7, 7])
    assert of_parameters["layer"].weight.dtype == of_x.dtype == np.float32


def test_any_order_on_python_numbers_inside_and_outside_a_trace():
    third = grad(grad(grad(lambda t: math.sin(t) * t)))
    assert third(0.5) == pytest.approx(-3 * math.sin(0.5) - 0.5 * math.cos(0.5))
    assert tracer.function(lambda: grad(lambda t: float(t) ** 2)(3.0), strict=True)() == 6


def test_vjp_inside_and_outside_a_trace():
    def rows(x):
        value, pullback = vjp(lambda a, b: {"p": a * b, "s": np.sin(a)}, x, 2.0)
        return value["p"], pullback({"s": np.zeros(2), "p": np.array([1.0, 10.0])})

    for function in (rows, tracer.function(rows, strict=True)):
        value, (of_a, of_b) = function(np.array([3.0, 4.0]))
        assert (value.tolist(), of_a.tolist(), of_b) == ([6, 8], [2, 20], 43)


def test_stop_gradient_and_custom_gradient():
    @custom_gradient
    def softplus(x, sharpness):
        return np.log1p(np.exp(sharpness * x)), lambda g: (g * sharpness / (1 + np.exp(-sharpness * x)), None)

    def loss(x):
        total = 0.0
        for i in range(len(x)):
            total += softplus(x[i], 2.0) + stop_gradient(x[i]) * x[i]
        return total

    x = np.array([0.0, 1000.0, -1000.0, 0.0, 0.0])
    assert softplus(0.0, 1.0) == math.log(2)
    np.testing.assert_array_equal(grad(loss)(x), np.add([1, 2, 0, 1, 1], x))
    assert grad(grad(lambda t: softplus(t, 2.0)))(0.0) == 1


def test_a_loop_saves_what_a_step_read_and_no_whole_array():
    def scan(x):
        y = x.copy()
        for i in range(1, len(x)):
            y[i] *= y[i - 1]
        return y[-1]

    graph = grad(scan).get_concrete_function(np.ones(1000)).optimized
    assert max(value.size for node in graph.walk() for value in node.outputs) == 1000


def test_effects_happen_once(capsys):
    def noisy(x, rng):
        for i in range(5):
            print(i, end="")
            x = x * rng.normal()
        return x

    assert grad(noisy)(1.0, np.random.default_rng(0)) == pytest.approx(np.random.default_rng(0).normal(size=5).prod())
    assert capsys.readouterr().out == "01234"


@pytest.mark.parametrize(
    ("function", "argument", "error", "message"),
    [
        (lambda x: x * 2, np.ones(2), TypeError, "returns one number"),
        (lambda x: x * 2.0, 3, TypeError, "with respect to floats, not int64"),
        (lambda x: x[5], np.ones(2), IndexError, "out of bounds"),
        (
            lambda x: np.linalg.eigvals(x).sum(),
            np.eye(2),
            tracer.TraceError,
            r"test_gradients.py:\d+.*eigvals has no gradient",
        ),
    ],
)
def test_errors_name_the_cause(function, argument, error, message):
    with pytest.raises(error, match=message):
        grad(function)(argument)


def test_none_from_a_custom_gradient_is_zero_even_for_an_infinite_argument():
    masked = custom_gradient(lambda x, mask: (x + mask, lambda g: (g, None)))
    of_x, of_mask = grad(lambda x, mask: np.exp(masked(x, mask)).sum(), (0, 1))(np.zeros(2), np.array([0, -np.inf]))
    assert (of_x.tolist(), of_mask.tolist()) == ([1, 0], [0, 0])


def power_past_ten(x, product):
    y = x
    if x > 1:
        while y < 10:
            y = product(y, x)
    return y


def test_a_custom_gradient_in_a_while_loop_has_its_effects(capsys):
    product = custom_gradient(lambda x, y: (x * y, lambda g: print("back") or (g * y, g * x)))
    assert grad(power_past_ten)(np.float64(2), product) == 32
    assert capsys.readouterr().out == "back\n" * 3


def test_a_custom_gradient_in_a_backward_branch_stays_whole_for_the_next_gradient():
    product = custom_gradient(lambda x, y: (x * y, lambda g: (g * y, g * x)))
    assert grad(grad(power_past_ten))(np.float64(2), product) == 48


def test_a_gradient_is_exported_and_passes_the_check(tmp_path):
    gradient = grad(lambda x: x.cumprod(1).sum() + x.std())
    gradient.export(path := tmp_path / "gradient.onnx", X)
    for x in (X, X * [1, 0, 1, 0]):
        np.testing.assert_allclose(tracer.load(path)(x=x), gradient(x), rtol=1e-12)
