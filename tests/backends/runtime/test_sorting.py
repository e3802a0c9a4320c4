"""Long stable orders, which take other routes than NumPy's."""

import numpy as np
import pytest

import tracer

RANDOM = np.random.default_rng(0)
SPECIAL = [np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1.5]
KEYS = {
    "few integers": RANDOM.integers(-5, 5, 9000),
    "all of int32": RANDOM.integers(-(2**31), 2**31, 8192, np.int32).repeat(2)[RANDOM.permutation(16384)],
    "all of int64": RANDOM.choice([-(2**63), -1, 0, 2**63 - 1], 5000),
    "the widest that leaves room": RANDOM.choice([-7, 0, 2**50 - 8], 8192),
    "one bit wider": RANDOM.choice([-7, 0, 2**50 - 7], 8192),
    "the top of uint64": np.uint64(2**64 - 1) - RANDOM.integers(0, 99, 5000, np.uint64),
    "across the middle of uint64": np.uint64(2**63 - 50) + RANDOM.integers(0, 99, 5000, np.uint64),
    "distinct floats": RANDOM.random(5000),
    "special floats": RANDOM.choice(SPECIAL, 5000).astype(np.float32),
    "only NaNs tie": np.where(RANDOM.random(5000) < 0.1, np.nan, RANDOM.random(5000)),
    "sorted": np.arange(5000) // 3,
}


@pytest.mark.parametrize("name", KEYS)
def test_stable_orders_are_numpys(name):
    def orders(x):
        return x.argsort(kind="stable"), np.lexsort((x, x[::-1]))

    np.testing.assert_array_equal(tracer.function(orders, strict=True)(KEYS[name]), orders(KEYS[name]), strict=True)
