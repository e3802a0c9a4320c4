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
