import numpy as np
import pytest

import tracer

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear
    median_unbiased normal_unbiased lower higher midpoint nearest""".split()
SPECIAL = np.array([[1, np.nan, 3, -2, 1], [np.inf, 0.5, np.nan, -np.inf, np.nan], [2, 2, 1, 0, 7], [np.nan] * 5])


def test_ties_fall_as_in_numpy(agree, sample):
    agree(
        """
        [np.argsort(v, kind=kind) for kind in (None, 'quicksort', 'mergesort', 'heapsort', 'stable')]
        np.argsort(v, stable=False), np.argpartition(v, 100), np.partition(v, (-3, 7)), np.partition(v[:0], 4)
        ! np.sort(v, kind='best')  |  ! np.sort(v, kind='stable', stable=True)  |  ! np.partition(v, 1.0)
        ! np.partition(v, -301)  |  ! np.sort(v, order='x')  |  ! np.lexsort((v, v[1:]))
        """,
        {"v": sample(300)},
    )


def test_searches(agree, sample):
    agree(
        """
        [np.searchsorted(np.sort(x, None)[:n], x, side) for n in (0, 1, 20) for side in ('left', 'right')]
        np.searchsorted(np.sort(k), 0.5), np.searchsorted([False, True], x > 1), np.searchsorted(np.sort(k), 1000)
        np.digitize(x, [3, 3, 1, -2]), np.digitize(x, np.sort(k)[::-1], True), np.digitize(x[0, 0], [1, 1])
        np.digitize(x, k[:0]), np.isin(x, x), np.isin(x, k, invert=True), np.isin(k, [1, 2]), np.isin(k, k[:0])
        np.isin(k.astype('u8'), k), np.isin(k, k[:3], kind='table')  |  ! np.isin(x, k, kind='table')
        ! np.digitize(x, k)  |  ! np.digitize(x * 1j, [1])  |  ! np.searchsorted(x, 1)
        ! np.searchsorted(k, 1, sorter=np.arange(30) + 30)
        """,
        {"x": SPECIAL, "k": sample(30, "int8")},
    )


@pytest.mark.parametrize(("dtype", "kernels"), [("int16", True), ("float32", False), ("complex128", False)])
def test_sets(agree, sample, dtype, kernels):
    x, y = (sample(shape, float, seed) * 4 for seed, shape in enumerate([(3, 4), 9]))
    if dtype != "int16":
        x[0, :2] = y[3] = np.nan
    x, y = (z + 1j * (z > 2) if dtype == "complex128" else z for z in (x, y))
    agree(
        """
        np.unique_values(x), np.unique_counts(x), np.unique_inverse(x), np.unique_all(x), np.unique(x)
        np.intersect1d(x, y), np.intersect1d(x, y, return_indices=True), np.union1d(x, 1), np.setdiff1d(x, y)
        np.setxor1d(x, y), np.setxor1d(x[:0], y[:0]), np.intersect1d(np.unique(x), np.unique(y), True, True)
        np.sort_complex(x), np.sort(x, 0), np.argsort(y), np.searchsorted(np.sort(y), x), np.lexsort(x[1:])
        np.isin(x, y), np.median(x, 1), np.nanmedian(x), np.partition(y, 2), np.unique(x[1:], axis=1)
        """,
        {"x": x.astype(dtype), "y": y.astype(dtype)},
        options={"kernels": kernels},
    )


@pytest.mark.parametrize(("dtype", "kernels"), [("int64", True), ("int8", True), ("uint64", False)])
def test_members_that_are_close_together_or_far_apart(agree, dtype, kernels):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low, low + 1, low + 19, low + 20, 0, 3, 4, 41, 42, high - 20, high - 19, high], dtype)
    steps = np.arange(20, dtype=dtype)
    sets = [low + steps, high - steps, 3 + 2 * steps, np.where(steps < 9, low + steps, high - steps), steps[:0]]
    calls = [{"x": x, "members": members} for members in sets]
    signature = [tracer.Spec(x.shape, dtype), tracer.Spec(("n",), dtype)]
    agree("np.isin(x, members), np.isin(x[5], members)", *calls, signature=signature, options={"kernels": kernels})


@pytest.mark.parametrize(("dtype", "kernels"), [("int8", False), ("float32", True)])
def test_quantile_methods(agree, sample, dtype, kernels):
    lines = [f"np.quantile(x, q, 1, method={method!r})" for method in METHODS]
    q = np.array([0, 0.01, 0.25, 1 / 3, 0.5, 7 / 12, 0.7, 0.99, 1])
    agree(lines, {"x": sample((2, 6), dtype), "q": q}, options={"kernels": kernels})


def test_quantiles(agree, sample):
    agree(
        """
        np.quantile(x, 1), np.quantile(x, [0, 1], 0), np.quantile(x, np.float32(0.3)), np.quantile(x, [[0.1], [0.6]], 1)
        np.percentile(x, 40, method='hazen'), np.quantile(x > 0, 0.5, method='lower'), np.median(x, None, None, False)
        np.quantile(x, [0, 0.4, 1], 1, method='inverted_cdf', weights=w)
        np.percentile(x, 60, method='inverted_cdf', weights=abs(x))
        np.nanquantile(x[0], 0.6, method='inverted_cdf', weights=w)
        np.nanquantile(s, [0.2, 0.5], 1), np.nanpercentile(s, 30), np.nanquantile(s, 0.6, 0, method='weibull')
        np.nanquantile(s, 0.5, 1, None, False, 'inverted_cdf', True, weights=np.ones((4, 5)) * w)
        np.nanquantile(x[:0], 0.5)
        np.nanquantile(s, 0.5, 1, method='inverted_cdf', weights=np.ones((4, 5))), np.quantile(s, 0.5, 1)
        ! np.quantile(x, 0.5, method='best')  |  ! np.quantile(x * 1j, 0.5)  |  ! np.quantile(x, 0.5, 1, weights=w)
        ! np.quantile(x, 0.5, 1, method='inverted_cdf', weights=-w)  |  ! np.quantile(x > 0, 0.5)
        ! np.quantile(x, 0.5, method='inverted_cdf', weights=w)
        """,
        {"x": sample((4, 5), "float32"), "w": np.array([0, 1, 2, 0.5, 1]), "s": SPECIAL},
        options={"kernels": False},
    )


def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.searchsorted(np.sort(v), m), np.searchsorted(np.sort(v), 0.5, 'right'), np.isin(m, v)
        np.lexsort((v, i)), np.setxor1d(v, w, True), np.partition(v, 0)
        """
    )
