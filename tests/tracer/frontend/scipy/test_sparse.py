import numpy as np
import pytest
import scipy.sparse
from comparing import assert_same

import tracer

X = np.arange(1.0, 7.0)


def matrix(kind="csr_array", shape=(5, 6), dtype=float, seed=0):
    random = np.random.default_rng(seed)
    return getattr(scipy.sparse, kind)((random.integers(0, 9, shape) * (random.random(shape) < 0.4)).astype(dtype))


def agree(function, *calls):
    compiled = tracer.function(function, strict=True)
    for args in calls:
        assert_same(compiled(*args), function(*args), 1e-14)


def products(a, x):
    block = x[:, None] * np.arange(3, dtype=x.dtype)
    return a @ x, x[:5] @ a, a.T @ x[:5], a.dot(block), block[:5].T @ a


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix"])
def test_products_with_other_entries(kind):
    agree(products, (matrix(kind), X), (matrix(kind, seed=1), X / 3), (matrix(kind, seed=2), X))


@pytest.mark.slow
@pytest.mark.parametrize(("own", "other"), [("f4", "f4"), ("i1", "i1"), ("?", "?"), ("i8", "f4"), ("f8", "c16")])
def test_dtypes(own, other):
    agree(lambda a, x: (a @ x, x[:5] @ a), (matrix(dtype=own), (X * 9).astype(other)))


@pytest.mark.slow
def test_other_shapes_and_no_entries():
    shapes = (5, 6), (9, 3), (4, 8), (0, 3), (3, 0)
    calls = [(matrix(shape=shape), np.ones(shape[1])) for shape in shapes]
    agree(lambda a, x: a @ x, *calls, (scipy.sparse.csr_array((5, 6)), X))


def test_a_product_in_a_loop_sees_changed_entries():
    links = scipy.sparse.diags([0.5, 0.5], [-1, 1], shape=(1000, 1000), format="csr")

    def spread(mass):
        for _ in range(20):
            mass = 0.85 * (links @ mass) + 0.15 * (links * mass)
        return mass

    compiled = tracer.function(spread, strict=True)
    for _ in range(2):
        assert_same(compiled(np.ones(1000)), spread(np.ones(1000)), 1e-14)
        links.data[::3] *= 0.5


def test_a_mismatch_raises_scipys_error():
    with pytest.raises(ValueError, match="dimension mismatch"):
        tracer.function(lambda a, x: a @ x)(matrix(), X[1:])


@pytest.mark.parametrize("kind", ["csr_array", "csc_array"])
def test_a_damaged_matrix_does_not_crash(kind):
    a = matrix(kind)
    a.indices[:2], a.indptr[1:3] = (2**31 - 1, -(2**31)), (2**30, -5)
    assert tracer.function(lambda a, x: a @ x, strict=True)(a, X).shape == (5,)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_other_uses_still_work():
    def others(a, x):
        return (a * x).toarray(), a.toarray() @ x, a @ list(x), a.shape, a.nnz

    assert_same(tracer.function(others, strict=False)(matrix(), X), others(matrix(), X))


def test_the_gradient_of_a_product():
    a = matrix()
    assert_same(tracer.grad(lambda x: (a @ x).sum())(X), a.sum(0), 1e-14)
