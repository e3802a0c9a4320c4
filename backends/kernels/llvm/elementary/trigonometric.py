"""Sine, cosine and tangent, from the remainder of the argument after a multiple of pi or pi/2."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from tracer.backends.kernels.llvm.builder import Reg, Type
from tracer.backends.kernels.llvm.elementary import coefficients, lanes
from tracer.backends.kernels.llvm.elementary.floats import (
    PI,
    by_width,
    clamp,
    flip_sign,
    has_fma,
    mul_add,
    nearest_integer,
    parity_bit,
    pieces,
    polynomial,
    sign_bit,
)


def _reduce(size: Reg, period: Fraction, shifted: bool) -> tuple[Reg, Reg]:
    """r and the parity bit of n, where size = n period + r, or (n - 1/2) period + r if `shifted`.

    r has full relative accuracy even where nearly everything cancels.
    """
    if shifted:
        n, carrier = nearest_integer(mul_add(size, float(1 / period), 0.5))
        n -= 0.5
    else:
        n, carrier = nearest_integer(size, float(1 / period))
    r, scalar = size, size.type.scalar
    if has_fma(size):
        widths = [24 if scalar == "float" else 53] * 3
    else:
        # Short pieces make the products exact. A float has too few bits for that.
        widths = [33, 53] if scalar == "float" else [26, 26, 33, 53]
        r, n = r.convert("fpext", "double"), n.convert("fpext", "double")
    for piece in pieces(period, *widths):
        r = mul_add(n, -piece, r)
    return r.convert("fptrunc", scalar), parity_bit(carrier)


def _reduce_huge(size: Reg, period: Fraction, shifted: bool) -> tuple[Reg, Reg]:
    """`_reduce` for one double above 2^16, in fixed point (the method of Payne and Hanek).

    glibc is no substitute: its tangent of 6381956970095103 * 2^797 is off by 14 ULP.
    """
    fn, bits = size.fn, size.bits()
    # With an exponent field of 8 q + j, size = significand 2^(8 q - 1075) and the table is read at a whole byte.
    field = bits.lshr(52)
    significand = (bits & (2**52 - 1) | 2**52) << (field & 7)
    reciprocal = int(2 ** (8 * 255 - 1075 + 191) / period)
    words = [reciprocal >> shift for shift in range(0, 19 * 64, 64)]
    table = fn.module.table(fn, f"reciprocal.{float(period)}", "i64", words)
    # size / period modulo 2, with 191 bits after the point.
    turns = table.at(255 - field.lshr(3)).load(Type("i192")) * significand.convert("zext", "i192")
    if shifted:
        turns += 2**190
    parity = (turns + 2**190).lshr(128).convert("trunc", "i64") & 2**63
    # The signed distance to the nearest integer, times the period: r in units of 2^-189.
    fixed = ((turns << 1) >> 64) * round(period * 2**61)

    def part(value: Reg, shift: int) -> Reg:
        return value.convert("trunc", "i64").convert("sitofp", "double") * 2.0 ** (shift - 189)

    middle, low = (part(fixed.lshr(shift) & (2**53 - 1), shift) for shift in (86, 33))
    return size.eq(math.inf).select(math.nan, part(fixed >> 139, 139) + middle + low), parity


def _periodic(x: Reg, finish: Callable[[Reg, Reg, Reg], Reg], period: Fraction, shifted: bool) -> Reg:
    """`finish(x, r, parity)`, with the reduction that suits each lane."""

    def huge(scalar: Reg) -> Reg:
        wide = scalar.convert("fpext", "double")
        return finish(wide, *_reduce_huge(abs(wide), period, shifted)).convert("fptrunc", scalar.type.scalar)

    reach = 1e10 if x.type.bits == 64 and has_fma(x) else 1e5
    return lanes.beyond(reach, x, finish(x, *_reduce(abs(x), period, shifted)), huge)


def _sine(r: Reg) -> Reg:
    square = r * r
    return clamp(mul_add(r * square, polynomial(square, coefficients.SIN[r.type.bits]), r), -1, 1)


def _finish_sin(x: Reg, r: Reg, parity: Reg) -> Reg:
    return flip_sign(_sine(r), parity ^ sign_bit(x))


def _finish_cos(x: Reg, r: Reg, parity: Reg) -> Reg:
    # The sine is a little noisy at its peak, and the cosine of a tiny angle should be exactly one.
    return (abs(x) < by_width(x, 2.0**-12, 2.0**-27)).select(1, flip_sign(_sine(r), parity))


def _finish_tan(x: Reg, r: Reg, parity: Reg) -> Reg:
    """r cot(r) needs far fewer terms than tan(r), and one division turns it into tan(r) or cot(r)."""
    square = r * r
    r_cot = mul_add(square, polynomial(square, coefficients.COT[x.type.bits]), 1)
    odd = parity < 0
    return flip_sign(odd.select(r_cot, r) / odd.select(r, r_cot), parity ^ sign_bit(x))


def sin(x: Reg) -> Reg:
    return _periodic(x, _finish_sin, PI, shifted=False)


def cos(x: Reg) -> Reg:
    return _periodic(x, _finish_cos, PI, shifted=True)


def tan(x: Reg) -> Reg:
    return _periodic(x, _finish_tan, PI / 2, shifted=False)
