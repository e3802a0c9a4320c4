"""Searches of booleans that stop early give NumPy's answer wherever the deciding element lies."""

import numpy as np
import pytest
from comparing import assert_same
from programs import actions_of, largest_buffer

import tracer

N = 600_011
slow = pytest.mark.slow


def compare(function, shape, compiled=None):
    compiled, size = compiled or tracer.function(function, strict=True), np.prod(shape)
    edges = [0, 1, 127, 128, 2048, 16383, 16384, 65535, 65536, 262144, size - 33, size - 1]
    for places in [[], *([n] for n in edges), *([n, n + 70, size - 1] for n in edges)]:
        x = np.zeros(size, np.float32)
        x[[n for n in places if 0 <= n < size]] = 1
        assert_same(compiled(x.reshape(shape)), function(x.reshape(shape)))
    return compiled


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x > 0).any(), N),
        (lambda x: np.argmin(x == 0), N),
        pytest.param(lambda x: (x[1:] <= x[:-1]).all(), N, marks=slow),
        pytest.param(lambda x: np.argmax(x > 0), (601, 1001), marks=slow),
        pytest.param(lambda x: (x.T > 0).any(keepdims=True), (601, 1001), marks=slow),
        pytest.param(lambda x: np.argmax(x > 0, axis=1), (1, N), marks=slow),
        pytest.param(lambda x: np.allclose(x, x[0] * 0), (3, 200_001), marks=slow),
    ],
)
def test_a_whole_array_is_searched_in_stretches(function, shape):
    compiled = compare(function, shape)
    assert "while" in actions_of(compiled) and largest_buffer(compiled) < N // 2


@slow
def test_sizes_that_vary():
    def both(x):
        return (x > 0).any(), np.argmax(x > 0)

    compiled = tracer.function(both, strict=True)
    for size in (N, N + 1, 20_000, 9, 2):
        compare(both, size, compiled)


@pytest.mark.parametrize("shape", [(20, 2501), pytest.param((40, 300), marks=slow), pytest.param(5000, marks=slow)])
def test_each_row_stops_by_itself(shape):
    compare(lambda x: ((x > 0).any(-1), (x == 0).all(-1), (x > 0).argmax(-1), (x == 0).argmin(-1)), shape)
