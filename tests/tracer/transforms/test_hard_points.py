"""Gradients where the usual formula divides by zero, underflows or meets a NaN."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tracer import grad, jvp, nn, vmap

NAN = np.nan


@pytest.mark.parametrize(
    "spread",
    [
        np.std,
        np.nanstd,
        lambda x: x.std(0, ddof=1).sum(),
        lambda x: np.std(x + 1j),
        lambda x: np.std(x, 1, out=np.empty(2)).sum(),
        lambda x: np.linalg.norm(x - 1, 3, axis=0).sum(),
        lambda x: cdist(x, x).sum(),
    ],
)
def test_a_spread_of_constant_data_has_the_slope_zero(spread):
    assert grad(spread)(np.ones((2, 2))).tolist() == [[0, 0], [0, 0]]


def test_a_constant_row_spoils_neither_the_others_nor_the_square():
    rows = np.array([[1.0, 1.0], [0.0, 2.0]])
    assert grad(lambda x: x.std(1).sum())(rows).tolist() == [[0, 0], [-0.5, 0.5]]
    _, curvature = jvp(grad(lambda x: x.std() ** 2), (rows[0],), (np.array([1.0, 0.0]),))
    assert curvature.tolist() == [0.5, -0.5]


def greatest_at(x):
    greatest = np.zeros(1)
    np.maximum.at(greatest, [0, 0, 0], x)
    return greatest[0]


@pytest.mark.parametrize(
    ("extreme", "expected"),
    [
        (np.max, [0, 1, 0]),
        (np.min, [0, 1, 0]),
        (greatest_at, [0, 1, 0]),
        (lambda x: np.maximum(x[0], x[1]) + np.minimum(x[1], x[2]), [0, 2, 0]),
        (lambda x: nn.nd.relu(x - 2).sum(), [0, 1, 1]),
        (np.nanmax, [0, 0, 1]),
    ],
)
def test_the_gradient_of_an_extreme_goes_to_the_nan_that_it_passes_on(extreme, expected):
    assert grad(extreme)(np.array([1.0, NAN, 3.0])).tolist() == expected


def multiplied_at(x):
    product = np.ones((1, 2))
    np.multiply.at(product, (slice(None), np.ones((2, 2), int)), x.reshape(2, 2))
    return product[0, 1]


PRODUCTS = [lambda x: np.cumprod(x)[-1], multiplied_at]


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_product_that_underflows_keeps_its_gradient(product):
    rows = np.array([[1e-200, 1e-200, 2, 3], [2, 3, 4, 5], [0, 3, 4, 5], [1e200, 1e200, 2, 3]])
    expected = [[6e-200, 6e-200, 0, 0], [60, 40, 30, 24], [60, 0, 0, 0], [6e200, 6e200, np.inf, np.inf]]
    np.testing.assert_allclose([*map(grad(product), rows)], expected, rtol=1e-15)
    np.testing.assert_allclose(vmap(grad(product))(rows), expected, rtol=1e-15)


@pytest.mark.parametrize("product", [*PRODUCTS, np.prod])
def test_second_derivatives_of_a_product_hold_at_zeros_and_tiny_factors(product):
    row = grad(lambda x, unit: grad(product)(x) @ unit)
    for x in np.array([[0, 0, 2, 3], [0, 5, 0, 0], [1e-30, 7, 2, 3]]):
        expected = np.zeros((4, 4))
        for pair in itertools.permutations(range(4), 2):
            expected[pair] = np.delete(x, pair).prod()
        np.testing.assert_allclose([row(x, unit) for unit in np.eye(4)], expected, rtol=1e-15)


def test_a_running_product_of_any_length_has_its_gradient():
    gradient = grad(lambda x: x.cumprod(1).sum())
    for length in (3, 4, 5, 1, 0):
        x = np.eye(2, length)
        assert gradient(x).tolist() == [[1, 1, 0, 0, 0][:length], [2 if length > 1 else 1, 0, 0, 0, 0][:length]]
