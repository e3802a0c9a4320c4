"""Powers: exp(y log x) in more than working precision, and short sequences for common constant exponents."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import partial

from tracer.backends.kernels.llvm.builder import Reg
from tracer.backends.kernels.llvm.elementary import coefficients, lanes
from tracer.backends.kernels.llvm.elementary.exponential import LOG2_E, saturate, times_power_of_two
from tracer.backends.kernels.llvm.elementary.floats import (
    LN2,
    by_width,
    clamp,
    decompose,
    flip_sign,
    format_of,
    has_fma,
    high_and_low,
    mul_add,
    nearest_integer,
    parity_bit,
    pieces,
    polynomial,
    power_of_two,
    sqrt,
)

# Exponents whose sequence has at most three roundings before its last: 3.5 ULP at the very worst.
_SHORT_EXPONENTS = frozenset({-4, -3, -2.5, -2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 5})
# Floats have room for longer sequences when these run in double.
_LONGEST_WIDENED = 16


def _with_special_bases(size: Reg, logarithm: Reg) -> Reg:
    return size.eq(0).select(-math.inf, (size < math.inf).select(logarithm, size))


def _float_power(size: Reg, y: Reg) -> Reg:
    size, y = size.convert("fpext", "double"), y.convert("fpext", "double")
    k, m = decompose(size, subnormals=False)
    s = (m - 1) / (m + 1)
    log2 = mul_add(s, polynomial(s * s, coefficients.LOG_FOR_FLOAT_POWER), k)
    exponent = clamp(y * _with_special_bases(size, log2), -200, 200)
    n, carrier = nearest_integer(exponent, offset=format_of(size).bias)
    r = exponent - n
    result = mul_add(polynomial(r, coefficients.EXP2[32]), r, 1) * power_of_two(carrier)
    return result.convert("fptrunc", "float")


def _extended_log(x: Reg) -> tuple[Reg, Reg]:
    """log(x) to about 64 bits, as a sum whose second term is below 2^-12 of the first. Needs a fused multiply-add."""
    k, m = decompose(x)
    f = m - 1
    reciprocal = 1 / (m + 1)
    # log(m) = 2 s + 2/3 s^3 + ... with s = f / (2 + f). Each `_error` is what rounding took from its value.
    s = f * reciprocal
    s_error = mul_add(-s, f, mul_add(s, -2, f)) * reciprocal
    square = s * s
    cube = s * square
    cube_error = mul_add(s, mul_add(s, s, -square), mul_add(s, square, -cube))
    two_thirds, two_thirds_error = pieces(Fraction(2, 3), 53, 53)
    twice = s * 2
    head = mul_add(cube, two_thirds, twice)
    tail = mul_add(cube_error, two_thirds, mul_add(cube, two_thirds, twice - head))
    slope = mul_add(mul_add(square, square, square), 2, 2)
    tail = mul_add(s_error, slope, tail)

    ln2_high, ln2_low = high_and_low(LN2, x)
    whole = k * ln2_high
    high = whole + head
    low = (whole - high) + head + mul_add(k, ln2_low, tail)
    series = mul_add(square, polynomial(square, coefficients.LOG_FOR_DOUBLE_POWER), two_thirds_error)
    return high, mul_add(cube, series, low)


def _double_power(size: Reg, y: Reg) -> Reg:
    """The error before the last rounding is under half a unit, so a result that can be exact is."""
    log_high, log_low = _extended_log(size)
    high = y * log_high
    low = mul_add(y, log_low, mul_add(y, log_high, -high))
    estimate = y * _with_special_bases(size, log_high + log_low)
    saturated = saturate(estimate, math.log(2))
    n, carrier = nearest_integer(saturated, LOG2_E, offset=2 * format_of(size).bias)

    ln2_high, ln2_low = high_and_low(LN2, size)
    r_high, r_low = mul_add(n, -ln2_high, high), mul_add(n, -ln2_low, low)
    r = r_high + r_low
    head = r + 1
    tail = mul_add(r * r, polynomial(r, coefficients.EXPM1[64]), (1 - head) + r_high + r_low)
    # Far out r means nothing, and the scale alone gives zero or infinity.
    return times_power_of_two((abs(saturated) > 1000).select(1, head + tail), carrier)


def power(x: Reg, y: Reg) -> Reg:
    if x.type.bits == 64 and not has_fma(x):
        return lanes.each(partial(lanes.c_library, "pow"), x, y)
    # An exponent this large acts as an infinite one, but gives zero rather than NaN when multiplied by log(1).
    bounded = clamp(y, -(2.0**70), 2.0**70)
    result = (_float_power if x.type.bits == 32 else _double_power)(abs(x), bounded)

    all_integers = 2.0 ** format_of(y).fraction_bits
    y_size = abs(y)
    rounder = (y_size < all_integers).select(all_integers, y.like(0))
    carrier = y_size + rounder
    integer = (carrier - rounder).eq(y_size)
    odd = (integer & (y_size < 2 * all_integers)).select(parity_bit(carrier), 0)
    result = flip_sign(result, odd & x.bits())
    result = ((x < 0) & (x > -math.inf) & ~integer).select(math.nan, result)
    return (y.eq(0) | x.eq(1)).select(1, result)


def _product(x: Reg, exponent: float) -> Reg:
    """x to a positive multiple of 1/2. No factor is further from one than the result, so none overflows early."""
    if exponent == 0.5:
        return sqrt(x)
    if exponent == 1:
        return x
    if exponent % 2 == 0:
        root = _product(x, exponent / 2)
        return root * root
    last = exponent % 1 or 1
    return _product(x, exponent - last) * _product(x, last)


def _reciprocal_product(x: Reg, exponent: float) -> Reg:
    """1 / x^exponent with one division."""
    if exponent <= 1:
        return 1 / _product(x, exponent)
    # Without the scale, the divisor would overflow where the result is subnormal, and lose bits where it is huge.
    margin = by_width(x, 2.0**30, 2.0**60)
    scale = (abs(x) > 1).select(1 / margin, x.like(margin))
    return scale / (x * scale * _product(x, exponent - 1))


def power_by_constant(x: Reg, exponent: float) -> Reg | None:
    """x ** exponent inline, with the special values of C's `pow`. None if there is no short, accurate sequence."""
    if exponent == 0:
        return x.like(1)
    scalar = x.type.scalar
    if exponent not in _SHORT_EXPONENTS:
        if scalar != "float" or not abs(exponent) <= _LONGEST_WIDENED or exponent % 0.5:
            return None
        x = x.convert("fpext", "double")
    if exponent % 1:
        # Unlike sqrt, pow treats -0.0 and -inf as positive.
        x = x.eq(-math.inf).select(math.inf, x + 0.0)
    result = _product(x, exponent) if exponent > 0 else _reciprocal_product(x, -exponent)
    return result.convert("fptrunc", scalar)
