"""Gradients through factorizations and solvers, against differences of the undecorated function."""

import catalogue
import numpy as np
import pytest
import scipy.linalg as sl
import scipy.sparse
from numpy import linalg as la

import tracer
from tracer import autograd

RANDOM = np.random.default_rng(0)
SQUARE, TALL, STACK = (RANDOM.normal(size=shape) for shape in [(4, 4), (5, 3), (2, 3, 4)])
DEFINITE = SQUARE @ SQUARE.T + 3 * np.eye(4)
TURN = la.qr(RANDOM.normal(size=(4, 4)))[0]
BANDS = RANDOM.normal(size=(4, 6)) + np.array([[0], [5], [0], [0]])
SPARSE = scipy.sparse.csr_array(np.where(TALL > 0, TALL, 0))
POINTS = np.linspace(-1, 2, 5)


def weighed(results):
    arrays = results if isinstance(results, tuple | list) else [results]
    return sum([(y * np.cos(np.arange(np.size(y)) ** 2 + n).reshape(np.shape(y))).sum() for n, y in enumerate(arrays)])


def differences(function, x, step=1e-5):
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
    slopes = np.array([(function(x + nudge) - function(x - nudge)) / (2 * step) for nudge in nudges])
    return np.moveaxis(slopes, 0, -1).reshape(slopes.shape[1:] + x.shape)


def assert_near(found, wanted, tolerance=1e-6):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * max(1, abs(wanted).max()))


def squares(parts):
    return [y * y for y in parts]


def projector(columns):
    return columns @ columns.T


def of_values(function, a):
    w, v = la.eigh(a)
    return v * function(w) @ v.T


def of_singular_values(function, a):
    u, s, vt = la.svd(a, full_matrices=False)
    return u * function(s) @ vt


CASES = {
    "eigh": (lambda a: squares(la.eigh(a)), SQUARE),
    "eigh of upper triangles": (lambda a: squares(la.eigh(a[..., :3], "U")), STACK),
    "eigvalsh": (la.eigvalsh, SQUARE),
    "svd": (lambda a: squares(la.svd(a)), SQUARE),
    "tall svd": (lambda a: squares(la.svd(a, full_matrices=False)), TALL),
    "full svd of a stack": (lambda a: squares(la.svd(a)), STACK),
    "null space": (lambda a: projector(la.svd(a)[0][:, 3:]), TALL),
    "hermitian svd": (lambda a: squares(la.svd(a, hermitian=True)), SQUARE),
    "norms": (lambda a: [la.norm(a, order) for order in ("nuc", 2, -2)] + [la.cond(a), la.svdvals(a)], TALL),
    "qr": (lambda a: tuple(la.qr(a)), TALL),
    "singular qr": (lambda a: tuple(la.qr(a)), np.array([[2.0, 1, 0], [-1, 3, 0], [1, 4, 0]])),
    "wide qr": (lambda a: (*la.qr(a), la.qr(a, "r")), STACK),
    "complete qr": (lambda a: (projector(la.qr(a, "complete")[0][:, 3:]), la.qr(a, "complete")[1]), TALL),
    "pinv": (lambda a: (la.pinv(a), la.pinv(a.T), la.pinv(a[:3], hermitian=True)), TALL),
    "truncated pinv": (lambda a: la.pinv(a, 0.6), TALL),
    "pinv of low rank": (lambda a: la.pinv(a[:, :1] * a[:3, 1]), TALL),
    "lstsq": (lambda a: (*la.lstsq(a[:, :2], a[:, 2])[:2], la.lstsq(a.T, a[:3, :2])[0]), TALL),
    "polyfit": (lambda a: (np.polyfit(a[:, 0], a[:, 1], 2), np.polyfit(POINTS, a, 1, w=a[:, 2])), TALL),
    "cholesky": (lambda a: (la.solve(la.cholesky(a).T, a[0]), la.cholesky(a, upper=True)), DEFINITE),
    "triangular": (lambda a: [sl.solve_triangular(a, a[0], t, t == 0, t == 1) for t in (0, 1)], DEFINITE),
    "cho_solve": (lambda a: sl.cho_solve(sl.cho_factor(a), a[:, :2]), DEFINITE),
    "lu": (lambda a: [sl.lu_factor(a)[0], *(sl.lu_solve(sl.lu_factor(a), a[0] ** 2, t) for t in (0, 1))], SQUARE),
    "oblong lu": (lambda a: (sl.lu_factor(a)[0], sl.lu_factor(a.T)[0]), TALL),
    "assumed": (
        lambda a: [sl.solve(a, a[0] ** 2, lower=k == "sym", assume_a=k) for k in ("pos", "sym", "diagonal")],
        DEFINITE,
    ),
    "banded": (lambda a: (sl.solve_banded((2, 1), a, a[2:].T), sl.solve_banded((1, 1), a[:3], a[3])), BANDS),
    "symmetric banded": (lambda a: (sl.solveh_banded(a[:2], a[3]), sl.solveh_banded(a[1:], a[0], lower=True)), BANDS),
    "expm": (lambda a: (sl.expm(a / 9), sl.expm(3 * (a - a.T))), SQUARE),
    "scipy eigh": (lambda a: squares([*sl.eigh(a), sl.eigvalsh(a, lower=False), *sl.eigh(a * a, a)]), DEFINITE),
    "scipy svd": (lambda a: squares([*sl.svd(a, False), sl.svdvals(a), sl.pinv(a)]), TALL),
    "scipy lstsq": (lambda a: (*sl.lstsq(a[:, :2], a[:, 2])[:2], *sl.lstsq(a.T, a[0])[:2]), TALL),
    "sparse": (lambda a: (SPARSE @ a.T**2, a[:, 0] ** 2 @ SPARSE), TALL),
}


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    function, x = CASES[name]
    with catalogue.interpreted():
        value, found = tracer.value_and_grad(lambda a: weighed(function(a)))(x)
    assert value == pytest.approx(weighed(function(x)), rel=1e-12)
    assert_near(found, differences(lambda a: weighed(function(a)), x))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_hessians_against_compiled_gradients(name):
    function, x = CASES[name]

    def total(a):
        return weighed(function(a))

    with catalogue.interpreted():
        found = tracer.hessian(total)(x)
    assert_near(found, differences(tracer.grad(total), x))


REPEATED = {
    "identity": np.eye(4),
    "pair": np.diag([1.0, 2, 2, 3]),
    "turned pairs": TURN * [1, 1, 3, 3] @ TURN.T,
    "near pair": TURN * [1, 1 + 1e-11, 2, 3] @ TURN.T,
    "zeros": TURN * [0, 0, 0, 2] @ TURN.T,
    "all zero": np.zeros((4, 4)),
}
SMOOTH = {
    "exponential": lambda a: of_values(np.exp, a),
    "rounded away": lambda a: of_values(lambda w: np.log(1 + w), a),
    "flat at one": lambda a: of_values(lambda w: np.cos(w - 1), a),
    "product": lambda a: of_values(lambda w: w, a)[0, 1],
    "symmetric function": lambda a: np.log(la.eigvalsh(a) + 1).sum(),
    "singular values": lambda a: of_singular_values(np.sin, a),
    "tall": lambda a: of_singular_values(np.sin, a[:, :3]),
    "wide": lambda a: of_singular_values(np.sin, a[:3]),
    "pinv": lambda a: (la.pinv(a + np.eye(4)), la.pinv(a + np.eye(4), 1e-3)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_has_its_gradient_where_values_repeat(name):
    with catalogue.interpreted():
        gradient = tracer.grad(lambda a: weighed(SMOOTH[name](a)))
        for x in REPEATED.values():
            assert_near(gradient(x), differences(lambda a: weighed(SMOOTH[name](a)), x))


@pytest.mark.parametrize("through", [of_values, of_singular_values])
def test_values_that_are_close_only_beside_the_largest(through):
    with catalogue.interpreted():
        gradient = tracer.grad(lambda a: through(np.sqrt, (a + a.T) / 2)[0, 1])
        for values in np.float32([[1, 2, 1e6], [1, 4, 1e7], [1, 1.2, 1e5], [1, 1.01, 1e4], [1, 1.00001, 9]]):
            assert gradient(np.diag(values))[0, 1] == pytest.approx(0.5 / np.sqrt(values[:2]).sum(), rel=3e-5)


def test_repeats_among_the_vectors_that_are_not_used():
    def leading(a):
        return weighed(projector(la.eigh(a)[1][:, 3:]))

    assert_near(tracer.grad(leading)(x := REPEATED["zeros"]), differences(leading, x))


@pytest.mark.slow
def test_repeats_in_loops_batches_tangents_and_second_derivatives():
    def repeated(a):
        while a.max() < 3:
            a = of_values(np.exp, a)
        return weighed(a)

    def symmetric(a):
        return np.exp(la.eigvalsh(a)).sum()

    x, xs = np.eye(4) / 2, np.array([*REPEATED.values()])
    assert_near(tracer.grad(repeated)(x), differences(repeated, x))
    assert_near(tracer.hessian(symmetric)(x), differences(tracer.grad(symmetric), x))
    assert_near(
        tracer.grad(lambda a: weighed(SMOOTH["exponential"](a)))(np.float32(x)),
        np.float32(1)
        * (wanted := np.tensordot(np.cos(np.arange(16.0) ** 2).reshape(4, 4), differences(SMOOTH["exponential"], x))),
        1e-5,
    )
    assert_near(
        tracer.jacobian(lambda t: weighed(of_values(np.exp, x + t * SQUARE)) * POINTS)(0.0),
        (wanted * SQUARE).sum() * POINTS,
    )
    found = tracer.grad(lambda xs: tracer.vmap(lambda a: weighed(of_values(np.exp, a)))(xs).sum())(xs)
    assert_near(found, np.array([differences(lambda a: weighed(of_values(np.exp, a)), a) for a in xs]))


def test_a_vector_that_has_no_derivative_gets_no_finite_one():
    with catalogue.interpreted(), np.errstate(all="ignore"):
        assert not np.isfinite(tracer.grad(lambda a: weighed(la.eigh(a)))(np.eye(4))).all()
        assert not np.isfinite(tracer.jvp(lambda a: la.eigh(a)[1], [np.eye(4)], [SQUARE])[1]).all()


def test_a_narrow_gap_keeps_its_steep_slope():
    x, direction = np.diag([1, 1 + 2.0**-32]), np.array([[0.0, 0], [1, 0]])
    with catalogue.interpreted():
        assert tracer.grad(lambda a: la.eigh(a)[1][0, 1])(x)[1, 0] == 2.0**32
        assert tracer.jvp(lambda a: la.eigh(a)[1], [x], [direction])[1][0, 1] == 2.0**32


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_tape_has_the_same_rules_but_no_limits():
    def recorded(function, x):
        with autograd.record():
            y = weighed(function(a := autograd.variable(x)))
        y.backward()
        return a.grad

    for name in ("tall svd", "pinv", "qr"):
        function, x = CASES[name]
        assert_near(recorded(function, x), differences(lambda a, f=function: weighed(f(a)), x))
    # Each call is an entry of its own there, so the rule cannot see how the factors are used.
    assert np.isnan(recorded(SMOOTH["exponential"], np.eye(4))).any()


@pytest.mark.parametrize("columns", [1, 7])
def test_long_triangular_systems_in_kernels(columns):
    def total(a, b, lower):
        return weighed(sl.solve_triangular(a, b, lower=lower))

    gradient = tracer.grad(total, (0, 1))
    for n, lower in [(48, True), (53, True), (17, True), (50, False)]:
        a, b = RANDOM.normal(size=(n, n)) + 9 * np.eye(n), RANDOM.normal(size=(n, columns))
        part, weights = np.tril if lower else np.triu, np.cos(np.arange(b.size) ** 2).reshape(b.shape)
        of_b, found = la.solve(part(a).T, weights), gradient(a, b, lower)
        assert_near(found[0], part(-of_b @ la.solve(part(a), b).T), 1e-12)
        assert_near(found[1], of_b, 1e-12)
    a[3, 3] = 0
    with pytest.raises(la.LinAlgError):
        gradient(a, b, lower)


@pytest.mark.parametrize("upper", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_large_cholesky_factor_in_kernels(upper):
    def log_determinant(a):
        factor = la.cholesky(a, upper=upper)
        return 2 * np.log(np.diag(factor)).sum(), factor

    gradient, part = tracer.grad(log_determinant, has_aux=True), np.triu if upper else np.tril
    for n in (130, 169):
        root = RANDOM.normal(size=(n, n))
        a = root @ root.T + np.eye(n)
        found, factor = gradient(np.where(part(a), a, np.nan))
        assert_near(factor, la.cholesky(a, upper=upper), 1e-13)
        assert_near(found, part(la.inv(a)) * (2 - np.eye(n)), 1e-12)
    with pytest.raises(la.LinAlgError):
        gradient(a - 9 * np.eye(n))
