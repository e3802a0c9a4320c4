import numpy as np
import pytest


def test_statistics(agree, sample):
    agree(
        """
        np.count_nonzero(x), np.count_nonzero(x, 0, keepdims=True), np.ptp(x), np.ptp(x, 1)
        ~~ np.average(x), np.average(x, 0, returned=True), np.average(x, 1, k, True), np.average(x, weights=x * 0 + 2)
        ~~ np.average(x, (1, 0), x.T * 0 + 1, keepdims=True)  |  ! np.average(x, weights=k)
        ! np.average(x, 1, k * 0)
        ~~ np.cov(x), np.cov(x[0]), np.cov(x[0], k), np.cov(x, rowvar=False, bias=True), np.cov(x, ddof=2, dtype='f4')
        ~~ np.corrcoef(x), np.corrcoef(x[0], k), np.corrcoef(k), np.cov(x[0], k, False)  |  ! np.cov(x[None])
        np.bincount(k), np.bincount(k, x[0], 9), np.bincount(k[:0]), np.bincount(k > 1)  |  ! np.bincount(-k)
        ! np.bincount(k * 0.5)  |  ! np.bincount(k, k[1:])  |  ! np.histogram(x, 0)  |  ! np.histogram(x, [2, 1])
        np.histogram(x), np.histogram(x, 7, (-1, 1.1)), np.histogram(x, 3, weights=x * 0.5), np.histogram(x * 0, 2)
        np.histogram(x, [-2, 0, 0.5, 2]), np.histogram(x[:0], 2)  |  ~~ np.histogram(x, 4, density=True)
        ! np.histogram(x * np.nan)  |  ! np.histogram(x, 2, (1, 0))
        """,
        {"x": sample((4, 5), "float32"), "k": np.array([1, 0, 4, 1, 2])},
    )


def test_nans(agree):
    x = np.array([[1, np.nan, 3, -2], [np.nan] * 4, [np.inf, 0.5, np.nan, -np.inf], [2, 2, 1, 0]], "float32")
    agree(
        """
        np.nansum(x, 1), np.nanprod(x, 0), np.nancumsum(x), np.nancumprod(x, 1), np.nanmax(x, 1), np.nanmin(x)
        np.nanargmax(x), np.nanargmin(x, 0, keepdims=True), np.nansum(k), np.nanmax(k, 0), np.nanargmin(k)
        ~~ np.nanmean(x, 1), np.nanvar(x, 1), np.nanstd(x, 1, ddof=3), np.nanmean(k), np.nanstd(k), np.nanmean(x[0])
        np.median(x, 1), np.nanmedian(x, 1), np.percentile(x, 50, 1), np.unique(x), np.unique(x, equal_nan=False)
        np.unique(x, True, True, True), np.histogram(x, 2, (0, 3)), np.histogram(x, [0, 1, 2])
        np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2), np.nan_to_num(x[0, 1]), np.nan_to_num(k)
        y = x.copy(); np.nan_to_num(y, False) is y, y  |  np.isposinf(x), np.isneginf(x)
        np.isclose(x, x.T), np.isclose(x, x + 1e-6, equal_nan=True), np.isclose(k, 1), np.isclose(x[0, 0], 1.5, atol=1)
        np.allclose(x, x), np.allclose(k, k), np.array_equal(x, x), np.array_equal(x, x, True), np.array_equal(x, k)
        np.interp(x, [0, 1, 2], x[2, [0, 0, 1]]), np.interp(x, [1], [5], -1, 9)
        ! np.nanargmax(x, 1)  |  ! np.nanmax(x[:0])  |  ! np.nanmean(x, dtype=int)
        """,
        {"x": x, "k": np.array([[1, 2], [0, 5]], np.uint8)},
    )


def test_numerics(agree, sample):
    lines = [
        f"np.{name}({operands}, {mode!r})"
        for name in ("convolve", "correlate")
        for mode in ("full", "same", "valid")
        for operands in ("x[0], x[1, :2]", "x[0, :4], x[1]", "np.tile(x[0], 8), np.tile(x[1], 10)")
    ]
    agree(lines, {"x": sample((4, 5), "uint8")})
    agree(
        """
        np.diff(x), np.diff(x, 2, 0), np.diff(x > 0), np.diff(x, prepend=0, append=x), np.diff(x, 0), np.diff(x, 9)
        np.gradient(x), np.gradient(x, f, axis=0), np.gradient(x, f, 2, edge_order=2), np.gradient(x[0], t)
        np.gradient(x, np.arange(5) * f, axis=-1), np.polyval(x[0], x), np.polyval([1, f, 2], x), np.polyval(t, f)
        ~~ np.trapezoid(x), np.trapezoid(x, t), np.trapezoid(x, dx=f, axis=0), np.trapezoid(x, x), np.sinc(x)
        ~~ np.sinc(f)
        np.interp(x, t, x[0]), np.interp(f, t, t * t), np.convolve(x[0], f), np.convolve(t, [np.inf, 1])
        ! np.diff(x[0, 0])  |  ! np.gradient(x[:1])  |  ! np.gradient(x, t)  |  ! np.interp(f, t, t[1:])
        ! np.convolve(t, t[:0])  |  ! np.correlate(x, t)
        """,
        {"x": sample((4, 5), "uint8"), "t": np.array([-1, 0, 0.5, 2, 4]), "f": 0.3},
    )


@pytest.mark.slow
def test_any_size(agree_at_any_size):
    agree_at_any_size(
        """
        np.bincount(i), np.histogram(v, 3, (-1, 2))
        np.diff(m, axis=0), np.trapezoid(v, w), np.array_equal(v, w), np.array_equal(v[1:], v[:-1])
        np.array_equal(v, v[1:])
        np.convolve(v, [1, 2, 3]), np.convolve(v, w, 'same'), np.correlate(v, [1, 2])
        np.gradient(v), np.gradient(m)  |  np.interp(w, np.sort(v), v)
        ~~ np.cov(m.T), np.nanmean(v), np.average(m, 0, v + 3)  |  np.array_equal(v[v > 0], w[w > 0])
        """
    )
