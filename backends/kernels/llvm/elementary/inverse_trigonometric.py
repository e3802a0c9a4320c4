"""Arcsine, arccosine and arctangent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from tracer.backends.kernels.llvm.builder import Reg
from tracer.backends.kernels.llvm.elementary import coefficients
from tracer.backends.kernels.llvm.elementary.floats import (
    PI,
    at_most,
    flip_sign,
    format_of,
    mul_add,
    pieces,
    polynomial,
    sign_bit,
    sqrt,
)


def _odd_series(x: Reg, square: Reg, series: Sequence[float]) -> Reg:
    return mul_add(x * square, polynomial(square, series), x)


def _complement(total: Fraction, angle: Reg) -> Reg:
    """total - angle, without the error of rounding `total`."""
    width = format_of(angle).fraction_bits + 1
    high, low = pieces(total, width, width)
    return high - (angle - low)


def _folded_arcsin(x: Reg) -> tuple[Reg, Reg]:
    """The mask |x| > 1/2, and an angle: half of arccos |x| in those lanes, arcsin |x| in the others."""
    size = abs(x)
    folded = size > 0.5
    square = at_most(size * size, mul_add(size, -0.5, 0.5))
    return folded, _odd_series(folded.select(sqrt(square), size), square, coefficients.ARCSIN[x.type.bits])


def arcsin(x: Reg) -> Reg:
    folded, angle = _folded_arcsin(x)
    return flip_sign(folded.select(_complement(PI / 2, angle * 2), angle), sign_bit(x))


def arccos(x: Reg) -> Reg:
    folded, angle = _folded_arcsin(x)
    twice = angle * 2
    near_ends = (x < 0).select(_complement(PI, twice), twice)
    return folded.select(near_ends, _complement(PI / 2, flip_sign(angle, sign_bit(x))))


def _first_quadrant(y: Reg, x: Reg) -> Reg:
    steep = y > x
    slope = steep.select(x, y) / steep.select(y, x)
    angle = _odd_series(slope, slope * slope, coefficients.ARCTAN[x.type.bits])
    angle = steep.select(_complement(PI / 2, angle), angle)
    # The diagonal is exact, and includes the quotients 0/0 and inf/inf.
    return y.eq(x).select(x.eq(0).select(x, math.pi / 4), angle)


def arctan(x: Reg) -> Reg:
    return flip_sign(_first_quadrant(abs(x), x.like(1)), sign_bit(x))


def arctan2(y: Reg, x: Reg) -> Reg:
    angle = _first_quadrant(abs(y), abs(x))
    # Adding the low part of pi would move the negative y axis off the float nearest to pi/2.
    return flip_sign((x.bits() < 0).select(math.pi - angle, angle), sign_bit(y))
