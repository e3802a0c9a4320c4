"""The cube root and the hypotenuse."""

from __future__ import annotations

import math

from tracer.backends.kernels.llvm.builder import Reg
from tracer.backends.kernels.llvm.elementary import coefficients
from tracer.backends.kernels.llvm.elementary.floats import (
    by_width,
    decompose,
    flip_sign,
    format_of,
    from_bits,
    mul_add,
    nearest_integer,
    polynomial,
    power_of_two,
    sign_bit,
    sqrt,
)

# (1 + d)^(1/3) = 1 + d P(d): the Taylor series.
_CUBE_ROOT_SERIES = (1 / 3, -1 / 9, 5 / 81)


def cbrt(x: Reg) -> Reg:
    """Corrects a guess so short that its cube is exact, which makes the roots of perfect cubes exact too."""
    fraction_bits, bias = format_of(x)
    size = abs(x)
    k, m = decompose(size)
    thirds, carrier = nearest_integer(k, 1 / 3, offset=bias)
    rest = mul_add(thirds, -3, k)
    up, down = rest > 0, rest < 0
    radicand = m * up.select(2, down.select(0.5, x.like(1)))
    root_of_rest = up.select(2 ** (1 / 3), down.select(2 ** (-1 / 3), x.like(1)))
    guess = polynomial(m, coefficients.CBRT[x.type.bits]) * root_of_rest
    last_place = 1 << (fraction_bits + 1 - (fraction_bits + 1) // 3)
    guess = from_bits((guess.bits() + last_place // 2) & -last_place)
    cube = guess * guess * guess
    d = (radicand - cube) / cube
    root = mul_add(guess * d, polynomial(d, _CUBE_ROOT_SERIES), guess) * power_of_two(carrier)
    return ((size > 0) & (size < math.inf)).select(flip_sign(root, sign_bit(x)), x)


def hypot(x: Reg, y: Reg) -> Reg:
    x, y = abs(x), abs(y)
    larger = (x > y).select(x, y)
    # Scaling by a power of two keeps the larger square clear of overflow and underflow.
    limit, factor = by_width(x, 2.0**50, 2.0**450), by_width(x, 2.0**100, 2.0**700)
    huge, tiny = larger > limit, larger < 1 / limit
    scale = huge.select(1 / factor, tiny.select(factor, x.like(1)))
    unscale = huge.select(factor, tiny.select(1 / factor, x.like(1)))
    a, b = x * scale, y * scale
    # An infinite side wins even over NaN.
    return (x.eq(math.inf) | y.eq(math.inf)).select(math.inf, sqrt(a * a + b * b) * unscale)
