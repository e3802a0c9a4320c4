import numpy as np
import pytest
import scipy.linalg as sl
from comparing import assert_same, check

import tracer

CLOSE = {"rtol": 1e-11, "atol": 1e-12}


def system(n, *columns, dtype=float):
    random = np.random.default_rng(n)
    root = random.normal(size=(n, n))
    return (root @ root.T + n * np.eye(n)).astype(dtype), random.normal(size=(n, *columns)).astype(dtype)


def solvers(a, b):
    skew = a + np.triu(a, 1) / 2
    factors = sl.cho_factor(skew, lower=True), sl.cholesky(skew)
    direct = sl.solve(skew, b), sl.solve_triangular(skew, b, "T"), sl.inv(skew), sl.det(skew / len(a))
    return factors, direct, sl.cho_solve(factors[0], b), sl.lu_solve(sl.lu_factor(skew[::-1]), b, 1)


@pytest.mark.slow
def test_solvers_in_other_sizes_layouts_and_dtypes():
    check(solvers, system(5), tuple(map(np.asfortranarray, system(7, 3))), system(60), system(1), **CLOSE)
    check(solvers, system(4, 2, dtype="f4"), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_on_standard_operators():
    check(solvers, system(5), kernels=False, **CLOSE)


def test_an_operand_that_lapack_overwrites_keeps_its_value():
    def twice(a, b):
        c = b * 2
        for _ in range(len(a) * 20):
            b = sl.solve_triangular(a, c) + sl.solve_triangular(a, b) + c
        return b, c

    check(twice, system(5), **CLOSE)


def test_cholesky_solves_in_a_loop_do_not_enter_python():
    def means(factors, weights, kernel):
        mean = np.empty((kernel.shape[1], len(factors)))
        for k in range(len(factors)):
            mean[:, k] = kernel[k] @ sl.cho_solve((factors[k], True), weights[k])
        return mean

    random = np.random.default_rng(0)
    arguments = random.random((50, 4, 4)) + np.eye(4), random.random((50, 4)), random.random((50, 9, 4))
    assert "callback" not in check(means, arguments, **CLOSE).get_concrete_function(*arguments).optimized.op_counts()


@pytest.mark.slow
@pytest.mark.parametrize("sides", [(1, 1), (2, 0), (1, 3)])
def test_banded_systems_with_pivoting_and_singular_ones(sides):
    random = np.random.default_rng(0)
    calls = [(random.normal(size=(sum(sides) + 1, n)), random.normal(size=(n, 2))) for n in (2, 40)]
    singular = np.zeros((sum(sides) + 1, 9)), np.ones((9, 2))
    check(lambda ab, b: sl.solve_banded(sides, ab, b), *calls, singular, raises=np.linalg.LinAlgError, **CLOSE)


@pytest.mark.slow
def test_long_tridiagonal_systems_with_and_without_a_heavy_diagonal():
    random = np.random.default_rng(0)
    cases = (1000, 3), (1001, -3), (1004, 3), (1004, 0)
    calls = [(random.uniform(-1, 1, (3, n)) + np.c_[[0, weight, 0]], random.random(n)) for n, weight in cases]
    check(lambda ab, b: sl.solve_banded((1, 1), ab, b), *calls, rtol=1e-13, atol=1e-15)


def test_errors_are_scipys():
    a, b = system(3)
    check(lambda a: sl.cholesky(a), (a,), (-a,), raises=np.linalg.LinAlgError)
    check(lambda a, b: sl.solve_triangular(a, b), (a, b), (a, b * np.inf), raises=ValueError, **CLOSE)
    check(lambda a, b: sl.solve_triangular(a, b, check_finite=False), (a, b * np.nan))


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_scipy_still_warns_of_a_matrix_that_is_nearly_singular():
    compiled = tracer.function(lambda a: sl.solve(a, a[0]), strict=False)
    compiled(np.eye(2))
    with pytest.warns(sl.LinAlgWarning):
        compiled(np.array([[1, 1], [1, 1 + 4e-16]]))


def test_a_function_with_effects_compiles_with_a_solve():
    def noisy(a, b):
        print("solving")
        return sl.solve(a, b) + 1

    assert_same(tracer.function(noisy, strict=False)(*system(3)), noisy(*system(3)))


def test_overwriting_is_refused():
    with pytest.raises(tracer.TraceError, match="overwriting"):
        tracer.function(lambda a: sl.lu_factor(a, overwrite_a=True), strict=True)(np.eye(2))


def test_a_pivot_out_of_range_writes_nowhere_else():
    a, b = system(3)
    assert tracer.function(lambda p: sl.lu_solve((a, p), b), strict=True)(np.array([2**30, -(2**30), 1])).shape == (3,)


def test_the_norm_of_a_vector_neither_overflows_nor_vanishes():
    check(lambda x: sl.norm(x), *((np.array([3.0, 4.0]) * scale,) for scale in (1, 1e200, 1e-200, 0)), rtol=1e-15)


def likelihood(scale, a, b):
    factor = sl.cholesky(a + scale * np.eye(len(a)), lower=True)
    return b @ sl.cho_solve((factor, True), b) + np.log(np.diag(factor)).sum() + sl.solve(a * scale, b)[0]


@pytest.mark.slow
def test_gradient_and_export(tmp_path):
    a, b = system(4)
    slope = (likelihood(1 + 1e-6, a, b) - likelihood(1 - 1e-6, a, b)) / 2e-6
    assert_same(float(tracer.grad(likelihood)(1.0, a, b)), float(slope), 1e-7)
    tracer.function(likelihood).export(tmp_path / "likelihood.onnx", 1.0, a, b)
