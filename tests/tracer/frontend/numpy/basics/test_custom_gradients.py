"""Gradients at zeros, ties and knots, against finite differences of the undecorated function."""

import itertools
import os
import re
import warnings

import agreement
import catalogue
import numpy as np
import pytest
import scipy.special

import tracer
from tracer.frontend.core.dispatch import FUNCTIONS

POINTS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0]
STEP = 1e-6
DOUBLES = ["float64", "complex128"]
# These pick elements by whether they are zero or equal, so at such a point they are another function.
PICKS_BY_VALUE = re.compile(r"piecewise|trim_zeros|np\.place|polymul|intersect1d|real_if_close")
NO_GRADIENT = re.compile(r": (eig(vals)?|cond|\w+ of complex numbers) has no gradient")
ONLY_REAL = re.compile(r": (qr|polyfit) has no gradient")
# At these points a decorated call would run in Python, which a gradient cannot.
SINGULAR = re.compile(r"SciPy warns of a singular matrix|a matrix of deficient rank")
# The functions for which kernels call SciPy's own code. docs/functions.md tells which of those have a gradient.
NATIVE_WITHOUT_GRADIENT = re.compile(r"has no gradient for its argument|: unique by hashing has no gradient")
SPECIAL = "erf erfc ndtr gamma gammaln log1p expm1 xlogy xlog1py entr rel_entr expit log_expit logit".split()
UFUNCS = {x.__name__: x for x in vars(np).values() if isinstance(x, np.ufunc) and x in FUNCTIONS and not x.signature}
UFUNCS |= {f"scipy.{name}": getattr(scipy.special, name) for name in SPECIAL}
LOOPS = [
    f"{name}-{code}"
    for name, ufunc in UFUNCS.items()
    for code in ("d" if name.startswith("scipy") else "dD")
    if any(loop.startswith(f"{code * ufunc.nin}->{out}") for loop in ufunc.types for out in "dD")
]
QUICK = """logaddexp-d logaddexp2-d power-d scipy.erf-d scipy.erfc-d scipy.ndtr-d scipy.expit-d scipy.log_expit-d
    scipy.logit-d scipy.xlogy-d exp-D sqrt-D log-D cos-D arctan-D absolute-D""".split()


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def close(a, b):
    return np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= 1e-4 * (1 + abs(b)))


def differences(function, x, index):
    """The central difference by `x[index]`, and whether the left and the right one agree."""
    values = []
    for step in (-STEP, 0, STEP):
        moved = x.copy()
        if step:
            moved[index] += step
        value = agreement.outcome(function, [moved])
        values.append(np.nan if isinstance(value, Exception) else value)
    left, right = np.diff(values, axis=0) / STEP
    # Across a jump they can agree too, and are then huge.
    return (left + right) / 2, close(left, right) & (abs(left) < 1000)


def assembled(real, imag):
    """Unlike `real + 1j * imag`, this keeps the signs of zeros."""
    z = np.zeros(real.shape, complex)
    z.real, z.imag = real, imag
    return z


def gradient_of(function):
    return tracer.function(tracer.grad(lambda x: function(x).sum()), strict=True)


def elementwise_faults(function, count):
    """`function` maps `count` rows of operands to one real row."""
    x = np.array(list(itertools.product(POINTS, repeat=count))).T.copy()
    first, mix = gradient_of(function), np.linspace(1, 1.7, count)[:, None]

    def mixed(x):
        return (first(x) * mix).sum(0)

    # Second derivatives are compared with differences of the first, where all of those are right.
    is_smooth = True
    for order, (lower, found) in enumerate([(function, first(x)), (mixed, gradient_of(mixed)(x))], 1):
        wanted, agree = map(np.array, zip(*(differences(lower, x, row) for row in range(count))))
        for row, column in np.argwhere(agree & is_smooth & ~close(found, wanted)):
            yield f"derivative {order} by {row} at {x[:, column]}: {found[row, column]} for {wanted[row, column]}"
        is_smooth = agree.all(0)


@pytest.mark.parametrize("loop", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in LOOPS])
def test_ufuncs_have_two_derivatives_wherever_they_are_smooth(interpreted, loop):
    ufunc, is_complex = UFUNCS[loop[:-2]], loop.endswith("D")

    def function(x):
        operands = [assembled(x[2 * n], x[2 * n + 1]) if is_complex else x[n] for n in range(ufunc.nin)]
        y = ufunc(*operands) if ufunc.nout == 1 else sum(ufunc(*operands))
        return y.real + 0.3 * y.imag

    found = list(elementwise_faults(function, ufunc.nin * (1 + is_complex)))
    assert not found, "\n".join(found)


COMPOSED = {
    "sinc": lambda x: np.sinc(x[0]) + np.sinc(0.15 * x[1]),
    "squared size": lambda x: abs(x[0]) ** 2 + np.square(np.hypot(x[0], x[1])),
    "squared complex size": lambda x: abs(x[0] + 1j * x[1]) ** 2.0,
    "squared norm": lambda x: np.linalg.norm(x, axis=0) ** 2 + x.std(0) ** 2,
    "interp": lambda x: np.interp(x[0] + x[1], [-3, 0, 1, 5], [-6, 0, 2, 10]),
    "logsumexp": lambda x: scipy.special.logsumexp(x, 0),
    "weighted logsumexp": lambda x: scipy.special.logsumexp(x, 0, b=x[::-1] + np.array([[0], [3]])),
    "whole complex power": lambda x: ((x[0] + 1j * x[1]) ** 2 + (x[0] + 1j * x[1]) ** 1).imag,
}


@pytest.mark.parametrize("name", COMPOSED)
def test_compositions_have_two_derivatives_wherever_they_are_smooth(interpreted, name):
    found = list(elementwise_faults(COMPOSED[name], 2))
    assert not found, "\n".join(found)


def test_logistic_regression_leaves_zero_weights():
    x, labels = agreement.sample((6, 3)).astype(np.float32), np.float32([0, 1, 1, 0, 1, 1])

    def loss(w):
        return np.logaddexp(0, x @ w) - labels * (x @ w) + np.linalg.norm(w) ** 2

    found = gradient_of(loss)(np.zeros(3, np.float32))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, (0.5 - labels) @ x, rtol=1e-5)


def test_slopes_hold_far_out_and_where_an_element_is_not_picked(interpreted):
    x = np.array([-np.inf, -800, 0, 800, np.inf])
    assert gradient_of(lambda x: np.logaddexp(x, -np.inf))(x).tolist() == [0.5, 1, 1, 1, 1]
    assert gradient_of(lambda x: np.logaddexp(x, 0))(x).tolist() == [0, 0, 0.5, 1, 1]
    assert gradient_of(scipy.special.expit)(x).tolist() == [0, 0, 0.25, 0, 0]
    assert gradient_of(scipy.special.erf)(x)[[0, 1, 3, 4]].tolist() == [0, 0, 0, 0]
    assert gradient_of(lambda x: np.where(x > 0, scipy.special.logit(x), 0))(np.array([0, 0.5])).tolist() == [0, 4]
    assert gradient_of(lambda y: scipy.special.xlogy(np.array([0.0, 3]), y))(np.array([0.0, 2])).tolist() == [0, 1.5]


def test_slopes_pass_through_loops_batches_and_tangents(interpreted):
    def repeated(x, count):
        for _ in range(count):
            x = scipy.special.erf(x) + np.logaddexp(x, 0) - np.log(2)
        return x

    @tracer.function(strict=True)
    def slopes(x, count):
        batched = tracer.vmap(tracer.grad(lambda x: repeated(x, count)))(x)
        return batched, tracer.jvp(lambda x: repeated(x, count), [x], [np.ones_like(x)])[1]

    np.testing.assert_allclose(slopes(np.zeros(2), np.array(3)), (2 / np.sqrt(np.pi) + 0.5) ** 3, rtol=1e-14)


def test_a_square_keeps_the_custom_gradient_of_its_root(interpreted):
    rounded = tracer.custom_gradient(lambda x: (np.rint(x), lambda g: g))
    assert gradient_of(lambda x: rounded(np.hypot(x, 0.0)) ** 2)(np.array([1.25])).tolist() == [2]


def test_what_only_a_gradient_needs_is_not_computed():
    def function(x):
        return np.sinc(x) + scipy.special.erf(x) + abs(x) ** 2, np.linalg.det(x)

    counts = tracer.function(function, strict=True).get_concrete_function(np.eye(2)).optimized.op_counts()
    assert counts.keys().isdisjoint(["custom_gradient", "exp", "cond", "solve", "scale"])


def test_a_singular_determinant_has_second_derivatives(interpreted):
    found = gradient_of(lambda a: tracer.grad(np.linalg.det)(a)[0, 0])(np.array([[1.0, 2], [2, 4]]))
    np.testing.assert_allclose(found, [[0, 0], [0, 1]], atol=1e-12)


def cofactors(a):
    n = len(a)
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(n)] for i in range(n)]
    return minors * (-1.0) ** np.add.outer(range(n), range(n))


@pytest.mark.slow
def test_a_determinant_has_its_cofactors_as_gradient_at_every_rank():
    random = np.random.default_rng(0)
    factors = [(random.integers(-2, 3, (4, rank)), random.integers(-2, 3, (rank, 4))) for rank in [0, 1, 2, 3, 4] * 20]
    batch = np.array([*(left @ right for left, right in factors), np.diag([1, 2, 3, 0]), np.ones((4, 4))], float)
    gradient = gradient_of(np.linalg.det)
    np.testing.assert_allclose(gradient(batch), [*map(cofactors, batch)], rtol=1e-10, atol=1e-9)
    regular = batch + 0.5 * np.eye(4)
    np.testing.assert_allclose(gradient(regular), [*map(cofactors, regular)], rtol=1e-10, atol=1e-9)


def line_faults(line, dtype):
    given = catalogue.used([line], dtype, "plain")
    varied = [name for name in given if name in "xymvws"]
    plain, random = agreement.define([line], given), np.random.default_rng(0)
    sizes = [given[name].size for name in varied]
    is_complex = dtype.startswith("complex")

    def function(flat):
        numbers = assembled(flat[::2], flat[1::2]) if is_complex else flat
        arguments, start = dict(given), 0
        for name, size in zip(varied, sizes):
            arguments[name] = numbers[start : start + size].reshape(given[name].shape).copy()
            start += size
        total = 0.0 * flat[0]
        for y in floats_in(plain(*arguments.values())):
            weights = np.cos(np.arange(np.size(y)) + 1.0)
            total = total + (weights * (np.ravel(y).real + 0.3 * np.ravel(y).imag)).sum()
        return total

    count, gradient = sum(sizes) * (1 + is_complex), gradient_of(function)
    equal = [np.full(count, point) for point in (0.0, 1.0)]
    for x in [*equal, *random.choice(POINTS, (2, count))] if count else []:
        value = agreement.outcome(function, [x])
        if isinstance(value, Exception) or not np.isfinite(value):
            continue
        try:
            found = gradient(x)
        except tracer.TraceError as refusal:
            if SINGULAR.search(str(refusal)):
                continue
            known = [NO_GRADIENT, NATIVE_WITHOUT_GRADIENT, *[ONLY_REAL] * is_complex]
            if not any(pattern.search(str(refusal)) for pattern in known):
                yield f"{line}  -->  {dtype}: {refusal}"
            return
        for index in random.permutation(count)[:12]:
            wanted, agree = differences(function, x, index)
            if agree and not close(found[index], wanted) and is_steady(function, x, index, wanted):
                yield f"{line}  -->  {dtype}: {found[index]} for {wanted}, by element {index} of {x[:8]}"
                break


def floats_in(results):
    found = []
    for y in results:
        if isinstance(y, tuple | list):
            found += floats_in(y)
        elif isinstance(y, float | complex | np.ndarray | np.inexact) and np.result_type(y).name in DOUBLES:
            found.append(y)
    return found


def is_steady(function, x, index, slope):
    """Whether the slope is the same all around. A median of ties has a slope along each axis, and no gradient."""
    nearby = x + np.random.default_rng(1).uniform(-1e-4, 1e-4, (40, x.size))
    return all(abs(differences(function, y, index)[0] - slope) < 0.01 * (1 + abs(slope)) for y in nearby)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DOUBLES)
def test_samples_have_a_gradient_wherever_they_are_smooth(interpreted, dtype):
    entries = [e for e in catalogue.entries() if not isinstance(e.key, np.ufunc)]
    lines = list(dict.fromkeys(s.line for e in entries for s in e.samples if s.applies(dtype, "plain")))
    if dtype == "complex128" and os.environ.get("TRACER_TEST_SWEEP") != "all":
        lines = lines[::4]
    found = [fault for line in lines if not PICKS_BY_VALUE.search(line) for fault in line_faults(line, dtype)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(("order", "slopes"), [(2, [0.6, -0.8]), (3, [9 / 91 ** (2 / 3), -16 / 91 ** (2 / 3)])])
def test_a_norm_has_the_gradient_zero_at_zero(order, slopes):
    found = gradient_of(lambda x: np.linalg.norm(x, order, axis=1))(np.array([[0.0, 0.0], [3, -4]]))
    np.testing.assert_allclose(found, [[0, 0], slopes], rtol=1e-12)
