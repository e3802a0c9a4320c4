"""Exponentials and hyperbolic functions, from exp(n log(2) + r) = 2^n exp(r)."""

from __future__ import annotations

import math

from tracer.backends.kernels.llvm.builder import Reg
from tracer.backends.kernels.llvm.elementary import coefficients, lanes
from tracer.backends.kernels.llvm.elementary.floats import (
    LN2,
    at_most,
    by_width,
    clamp,
    flip_sign,
    format_of,
    from_bits,
    has_fma,
    high_and_low,
    mul_add,
    nearest_integer,
    polynomial,
    power_of_two,
    sign_bit,
)

LOG2_E = float(1 / LN2)


def saturate(x: Reg, octave: float) -> Reg:
    """An exponent, in which `octave` doubles the result, brought into the reach of `times_power_of_two`.

    Results that round to zero go to the very bottom, where the factors are zero and no slow underflow happens.
    """
    fraction_bits, bias = format_of(x)
    reach = 2 * bias * octave
    return (x < -(bias + fraction_bits + 1) * octave).select(-reach, at_most(x, reach))


def times_power_of_two(x: Reg, carrier: Reg) -> Reg:
    """x 2^n for |n| <= 2 bias, where the low bits of `carrier` hold n + 2 bias.

    It takes two factors to reach the subnormals and infinity.
    """
    fraction_bits = format_of(x).fraction_bits
    first = carrier.bits().lshr(1) << fraction_bits
    second = (carrier.bits() << fraction_bits) - first
    return x * from_bits(first) * from_bits(second)


def _remainder(x: Reg, n: Reg) -> Reg:
    high, low = high_and_low(LN2, x)
    return mul_add(n, -low, mul_add(n, -high, x))


def exp(x: Reg, halvings: int = 0) -> Reg:
    x = saturate(x, math.log(2))
    n, carrier = nearest_integer(x, LOG2_E, offset=2 * format_of(x).bias - halvings)
    r = _remainder(x, n)
    return times_power_of_two(mul_add(polynomial(r, coefficients.EXP[x.type.bits]), r, 1), carrier)


def exp2(x: Reg) -> Reg:
    x = saturate(x, 1)
    n, carrier = nearest_integer(x, offset=2 * format_of(x).bias)
    r = x - n
    return times_power_of_two(mul_add(polynomial(r, coefficients.EXP2[x.type.bits]), r, 1), carrier)


def _half_expm1(x: Reg) -> Reg:
    """expm1(x) / 2, which is finite a little further than expm1. Needs -50 <= x <= (bias + 2) log(2)."""
    n, carrier = nearest_integer(x, LOG2_E, offset=format_of(x).bias - 1)
    r = _remainder(x, n)
    scale = power_of_two(carrier)
    return mul_add(mul_add(r * r, polynomial(r, coefficients.EXPM1[x.type.bits]), r), scale, scale - 0.5)


def _unless_tiny(x: Reg, result: Reg) -> Reg:
    """Keeps the sign of zero and the last bit of a subnormal, for a function that is x near zero."""
    return (abs(x) < 2.0**-60).select(x, result)


def expm1(x: Reg) -> Reg:
    return _unless_tiny(x, _half_expm1(clamp(x, -50, by_width(x, 89, 710))) * 2)


def _half_exp(x: Reg) -> Reg:
    """exp(|x|) / 2, which is all that is left of `sinh` and `cosh` where `exp` is about to overflow."""
    return exp(abs(x), halvings=1)


def sinh(x: Reg) -> Reg:
    half = _half_expm1(abs(x))
    result = flip_sign(mul_add(half / (half + 0.5), 0.5, half), sign_bit(x))
    return lanes.beyond(
        by_width(x, 88, 709), x, _unless_tiny(x, result), lambda y: flip_sign(_half_exp(y), sign_bit(y))
    )


def cosh(x: Reg) -> Reg:
    half = _half_expm1(abs(x))
    result = mul_add(half / (half + 0.5), half, 1)
    return lanes.beyond(by_width(x, 88, 709), x, result, _half_exp)


def tanh(x: Reg) -> Reg:
    """h / (h + 1) with h = expm1(2 |x|) / 2. The factors of two are folded into the constants."""
    size = at_most(abs(x), by_width(x, 10, 20))
    n, carrier = nearest_integer(size, 2 * LOG2_E, offset=format_of(x).bias)
    # One piece of log(2) is enough: tanh flattens faster than the error of r grows.
    r = mul_add(n, -math.log(2) / 2, size) if has_fma(x) else _remainder(size, n * 0.5)
    doubled = [math.ldexp(c, power + 1) for power, c in enumerate(coefficients.EXPM1[x.type.bits])]
    scale = power_of_two(carrier)
    half = mul_add(mul_add(r * r, polynomial(r, doubled), r), scale, mul_add(scale, 0.5, -0.5))
    return flip_sign(half / (half + 1), sign_bit(x))
