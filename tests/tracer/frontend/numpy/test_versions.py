"""Calls that differ between the supported versions of NumPy. The installed one decides, and may raise."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("interpreted")


def test_results_and_errors(agree, sample):
    agree(
        """
        np.size(m, (0, 1))  |  np.pad(m, {-1: (1, 2)})  |  np.round(k), k.round(2)  |  (k > 0) ** 2, (k > 0) ** n
        np.meshgrid(k, k, copy=False, sparse=True)  |  np.bincount([n, 0.5])  |  np.where(k > 0, k, 300)
        np.quantile(m, 0.5, 1, method='inverted_cdf', weights=np.zeros(4))  |  np.interp(m[:0], k[:0], k[:0])
        """,
        {"m": sample((3, 4)), "k": sample(4, "int8"), "n": 2},
        errors_allowed=True,
    )


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16"])
def test_the_precision_of_quantiles(agree, dtype):
    fractions = "0.777", "1", "np.float64(0.777)", "np.float32(0.777)", "np.float16(0.777)", "[0.777]"
    functions = "quantile", "percentile", "nanquantile"
    lines = [f"np.{f}(v, {q}), np.{f}(v, {q}, method='higher')" for f in functions for q in fractions]
    # float16 cannot count so many.
    agree(lines, {"v": (np.arange(2503) ** 2 / 300).astype(dtype)}, errors_allowed=True)


def test_quantiles_by_float16_and_at_the_ends(agree):
    methods = "linear", "hazen", "midpoint", "averaged_inverted_cdf", "closest_observation", "nearest"
    lines = [f"np.quantile({v}, {q}, method='{method}')" for method in methods for v, q in (("v", "q"), ("-z", "e"))]
    arrays = {"v": np.arange(2000, dtype="f4") ** 2, "q": np.float16([0.2502, 0.777, 1]), "e": np.array([0.0, 1])}
    agree(lines, arrays | {"z": np.zeros(4)}, errors_allowed=True)


@pytest.mark.parametrize("dtype", ["uint32", "int8", "bool", "float16", "float32"])
def test_the_dtype_that_unwrap_works_in(agree, dtype):
    periods = "6", "6.0", "np.uint8(6)", "np.int16(7)", "np.float64(6.1)", "300"
    lines = [f"np.unwrap(v, period={period})" for period in periods] + ["np.unwrap(v, np.float64(8 + 1e-9), period=6)"]
    agree(lines, {"v": np.array([9, 1, 1, 120, -120, 0.3]).astype(int).astype(dtype)}, errors_allowed=True)


def test_large_integers_infinities_and_empty_arrays(agree, sample):
    agree(
        """
        ~~ np.gradient(w, k), np.gradient(w, k[::-1]), np.gradient(w, k.astype('u8')[::-1])
        np.intersect1d(k, k.astype('u8')), np.intersect1d(-n, (-n).astype('u8'), return_indices=True)
        np.digitize(k, k)  |  np.digitize(w, n[[1, 0, 2]])  |  np.digitize(n, n[::-1])
        np.linspace(e, e, 3, retstep=True), np.linspace(e[0], e[0], 1), np.linspace(w[0], w[0], 3, retstep=True)
        ~ np.i0(e[:3]), np.i0(h), np.i0(h.astype('f4') / 8), np.i0(h.astype('f2') / 60)
        np.linalg.pinv(n[:0, None])  |  np.linalg.pinv(n[:0, None] > 0, rtol=None)
        np.linalg.pinv(w[:0, None], 1, rtol=1)
        """,
        {
            "w": sample(4),
            "n": np.arange(4),
            "k": 2**62 + np.array([0, 1, 3, 8]),
            "e": np.array([np.inf, -np.inf, np.nan, 1]),
            "h": np.array([710, 713.9, 715, 1e308]),
        },
        errors_allowed=True,
    )


def test_unsigned_indices_python_numbers_and_a_complex_zero(agree, sample):
    agree(
        """
        np.repeat(v, u)  |  np.repeat(v, ~u)  |  np.choose(u, [v, -v])  |  y = v + 0; np.put(y, ~u, 1); y
        y = k.copy(); np.add.at(y, [0], 300); y  |  y = k.copy(); np.maximum.at(y, [0], n); y
        y = v.astype('f4') + 1; np.add.at(y, [0, 1], 2**24 + 1); y  |  y = u.copy(); np.add.at(y, [0], 2**62 + 1); y
        y = np.full(2, 1e-30, 'f4'); np.multiply.at(y, [0], f); y  |  y = k.copy(); np.add.at(y, [0], 2.5); y
        np.reciprocal(v * 0j), (v * 0j) ** -1
        """,
        {"v": sample(4), "k": sample(4, "int8"), "u": np.uint64([1, 0, 1, 1]), "n": 300, "f": 1e40},
        errors_allowed=True,
    )


def test_calls_that_have_little_to_do(agree, sample):
    agree(
        """
        np.einsum('ij->ji', m, dtype='c16')  |  np.einsum('ij->ji', m, dtype='f4')  |  np.fft.rfftn(m, axes=())
        np.einsum('ij->ji', m, dtype='f4', casting='unsafe')  |  np.einsum('ij->ji', m, dtype='c16', casting='no')
        np.einsum('ij->ji', m, dtype='c16', order='C').ravel('K')  |  np.nextafter(z, -z)
        """,
        {"m": sample((3, 4)), "z": np.float16([0, -0.0])},
        errors_allowed=True,
    )


def test_digitize_tells_the_order_of_large_integers_where_numpy_does(agree):
    if np.lib.NumpyVersion(np.__version__) < "2.6.0":
        pytest.skip("it takes these bins to rise, and what it then finds is unspecified")
    agree(
        "np.digitize(k, k[::-1])  |  ! np.digitize(k, k[[1, 0, 2]])  |  ! np.digitize(k, k * np.nan)",
        {"k": 2**62 + np.arange(4)},
    )
