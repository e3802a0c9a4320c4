"""Results that follow the processor's instructions or the C library in NumPy, or that LLVM is tempted to let do so."""

import math

import numpy as np
import pytest

import tracer


def choices(a):
    clipped = np.clip(a, 0, 1), np.clip(a, -1, -0.0), np.clip(a, a[::-1], 1), np.maximum(a, 0), np.minimum(a, -0.0)
    chosen = np.where(a < 0, a, 0.0), np.where(a > 0, a, -0.0), np.where(a > -0.0, a, -0.0), np.where(0 < a, 0, a)  # noqa: SIM300
    return *clipped, *chosen, a[0] if a[0] < 0 else a.dtype.type(0), np.float64(min(0.0, float(a[0])))


@pytest.mark.parametrize("dtype", "fd")
def test_zeros_keep_their_signs(dtype):
    a = np.array([-0.0, 0.0, np.nan, 1, -1, 0.0, -0.0, -0.0, 0.0] * 4, dtype)
    found = tracer.function(choices, strict=True)(a)
    assert [repr(x.tolist()) for x in found] == [repr(x.tolist()) for x in choices(a)]


@pytest.mark.parametrize("x", [math.inf, math.nan, -0.0, 5e-324, 3.0])
def test_the_exponents_of_python_and_of_numpy(x):
    def parts(x):
        return math.frexp(x), np.frexp(x)

    assert repr(tracer.function(parts, strict=True)(x)) == repr(parts(x))
