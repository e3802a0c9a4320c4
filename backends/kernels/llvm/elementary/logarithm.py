"""Logarithms and inverse hyperbolic functions, from log(2^k (1 + f)) = k log(2) + log1p(f)."""

from __future__ import annotations

import math

from tracer.backends.kernels.llvm.builder import Reg
from tracer.backends.kernels.llvm.elementary import coefficients
from tracer.backends.kernels.llvm.elementary.floats import (
    LN2,
    LOG10_2,
    decompose,
    flip_sign,
    high_and_low,
    mul_add,
    polynomial,
    sign_bit,
    sqrt,
)

# Above this, x + sqrt(x^2 +- 1) rounds to 2 x.
_LARGE = 2.0**28


def with_special_values(x: Reg, logarithm: Reg) -> Reg:
    """`logarithm` where x is positive and finite, and what every logarithm gives elsewhere."""
    logarithm = (x < math.inf).select(logarithm, x)
    return (x <= 0).select(x.eq(0).select(-math.inf, x.like(math.nan)), logarithm)


def _log1p_factors(f: Reg) -> tuple[Reg, Reg]:
    """s and t with log1p(f) = f + s t. As f is exact, rounding touches only the small term."""
    s = f / (f + 2)
    square = s * s
    return s, mul_add(square, polynomial(square, coefficients.LOG[f.type.bits]), -f)


def _natural(k: Reg, f: Reg) -> Reg:
    return mul_add(k, math.log(2), mul_add(*_log1p_factors(f), f))


def _scaled_log1p(f: Reg, factor: float) -> Reg:
    s, t = _log1p_factors(f)
    return mul_add(f, factor, s * factor * t)


def log(x: Reg) -> Reg:
    k, m = decompose(x)
    return with_special_values(x, _natural(k, m - 1))


def log2(x: Reg) -> Reg:
    k, m = decompose(x)
    return with_special_values(x, k + _scaled_log1p(m - 1, float(1 / LN2)))


def log10(x: Reg) -> Reg:
    k, m = decompose(x)
    high, low = high_and_low(LOG10_2, x)
    return with_special_values(x, mul_add(k, high, mul_add(k, low, _scaled_log1p(m - 1, float(LOG10_2 / LN2)))))


def _log1p(x: Reg, doubled: Reg | None = None) -> Reg:
    """log(1 + x), or log(2 (1 + x)) in the lanes of the mask `doubled`."""
    total = x + 1
    k, m = decompose(total, subnormals=False)
    lost = x - (total - 1)
    if doubled is not None:
        k = doubled.select(k + 1, k)
    return with_special_values(total, _natural(k, mul_add(lost, m / total, m - 1)))


def log1p(x: Reg) -> Reg:
    return x.eq(0).select(x, _log1p(x))


def arcsinh(x: Reg) -> Reg:
    size = abs(x)
    square, large = size * size, size > _LARGE
    return flip_sign(_log1p(large.select(size - 1, size + square / (1 + sqrt(square + 1))), large), sign_bit(x))


def arccosh(x: Reg) -> Reg:
    excess, large = x - 1, x > _LARGE
    result = _log1p(large.select(excess, excess + sqrt(mul_add(excess, excess, excess * 2))), large)
    return (x < 1).select(math.nan, result)


def arctanh(x: Reg) -> Reg:
    size = abs(x)
    twice = size * 2
    # Both are 2 x / (1 - x). The first keeps the rounding of 1 - x out of the leading term.
    small = size < 0.5
    quotient = small.select(twice * size, twice) / (1 - size)
    return flip_sign(_log1p(small.select(twice + quotient, quotient)) * 0.5, sign_bit(x))
