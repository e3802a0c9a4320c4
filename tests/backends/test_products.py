"""Matrix products that kernels compute themselves. Small whole numbers make every order of summing exact."""

import numpy as np
import pytest
from comparing import check

import tracer


def matrix(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def products(a, b, a_turned, b_turned):
    return a @ b, a_turned.T @ b, a @ b_turned.T, a_turned.T @ b_turned.T


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [
        (8, 700, 1100, "f"),
        (10, 37, 29, "d"),
        (2, 300, 530, "d"),
        (131, 270, 150, "f"),
        (900, 70, 3, "f"),
        (50, 2, 48, "d"),
    ],
)
def test_any_layout_and_ragged_edges(rows, inner, columns, dtype):
    a, b = matrix(rows, inner, dtype=dtype), matrix(inner, columns, dtype=dtype)
    check(products, (a, b, a.T.copy(), b.T.copy()))


def test_views_and_stacks_are_read_where_they_lie():
    def views(x, w):
        heads = x.reshape(40, 3, 20).transpose(1, 0, 2)
        return heads @ heads.transpose(0, 2, 1), heads @ w[:20], x[::-2, 5:45] @ w[::-1, 1::2], x.T.reshape(60, 40) @ w

    check(views, (matrix(40, 60), matrix(40, 50)))


@pytest.mark.parametrize("rows", [5, 100])
def test_sizes_far_from_those_traced(rows):
    signature = [tracer.Spec((rows if rows < 10 else "m", "k"), float), tracer.Spec(("k", "n"), float)]
    multiply = tracer.function(lambda a, b: a @ b, strict=True, input_signature=signature)
    for inner, columns in [(0, 9), (1, 1), (17, 0), (300, 700), (33, 5)]:
        a, b = matrix(rows, inner), matrix(inner, columns)
        np.testing.assert_array_equal(multiply(a, b), a @ b)


def test_the_padding_of_a_tile_does_not_spread_infinities():
    a, b = matrix(7, 40), matrix(40, 21)
    a[6, 3], b[5, 20] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        check(lambda a, b: a @ b, (a, b))


def test_a_product_may_replace_its_own_operand_in_a_loop():
    def iterate(x, w):
        for _ in range(6):
            x[:20] = (x[10:] @ w) % 5
        return x

    check(iterate, (matrix(30, 30), matrix(30, 30)))
