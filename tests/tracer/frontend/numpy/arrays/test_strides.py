import numpy as np
import pytest
from comparing import check
from numpy.lib.stride_tricks import as_strided

import tracer

PRICES = np.arange(24.0).reshape(8, 3) % 7


def test_windows_over_a_column():
    def highs(prices, days):
        series = prices[:, 1]
        windows = as_strided(series, (len(series) - days + 1, days), series.strides * 2)
        return windows.max(axis=1), prices[::-2, 1:].T.strides

    check(highs, (PRICES, 3), (PRICES[:6], 2), (PRICES[:5].astype(np.float32), 4))


def test_windows_over_a_column_of_a_new_array_are_returned():
    def windows(prices):
        series = (prices + 1)[2:, 2]
        return as_strided(series, (4, 3), series.strides * 2)

    check(windows, [PRICES])


def test_a_column_of_a_strided_argument_is_refused():
    compiled = tracer.function(lambda x: x[:, 1].strides, strict=True)
    assert compiled(PRICES) == (24,)
    with pytest.raises(tracer.TraceError, match="layout is not known"):
        compiled(np.zeros((16, 3))[::2])
