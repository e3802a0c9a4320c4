"""The layout of floats, and the steps that every family of functions shares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tracer.backends.kernels.llvm.builder import Operand, Reg


def _pi(bits: int) -> Fraction:
    """Machin's formula, good to all but the last dozen bits."""

    def arccot(n: int) -> int:
        terms = math.ceil(bits / math.log2(n * n))
        return sum((-1) ** k * ((1 << bits) // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(terms))

    return Fraction(16 * arccot(5) - 4 * arccot(239), 1 << bits)


# Reducing the largest double takes about 1160 bits.
PI = _pi(1200)
LN2 = Fraction(0xB17217F7D1CF79ABC9E3B39803F2F6, 2**120)
LOG10_2 = Fraction(0x4D104D427DE7FBCC47C4ACD605BE48, 2**120)


class Format(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a number to an integer, and leaves that integer in the low bits of the sum."""
        return math.ldexp(1.5, self.fraction_bits)


def format_of(x: Reg) -> Format:
    return {32: Format(23, 127), 64: Format(52, 1023)}[x.type.bits]


def by_width(x: Reg, single: float, double: float) -> float:
    return single if x.type.bits == 32 else double


def has_fma(x: Reg) -> bool:
    return x.fn.module.target.has_fma


def pieces(constant: Fraction, *widths: int) -> list[float]:
    """Floats with the given numbers of significant bits, largest first, whose sum approximates `constant`."""
    result = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - width)
        piece = round(constant / unit) * unit
        result.append(float(piece))
        constant -= piece
    return result


def high_and_low(constant: Fraction, like: Reg) -> list[float]:
    """Two floats that sum to `constant`. The first is short enough that any exponent times it is exact."""
    return pieces(constant, 15, 24) if like.type.bits == 32 else pieces(constant, 42, 53)


def mul_add(a: Reg, b: Operand, c: Operand) -> Reg:
    """a * b + c, fused where the target can. `llvm.fmuladd` could round differently from one place to the next."""
    return a.fn.intrinsic("fma", a, b, c) if has_fma(a) else a * b + c


def sqrt(x: Reg) -> Reg:
    return x.fn.intrinsic("sqrt", x)


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Horner's rule if short. If long, Estrin's scheme shortens the chain of dependent operations.

    The constant term always comes last, so that only one rounding happens at the size of the result.
    """
    constant, *terms = (x.like(coefficient) for coefficient in coefficients)
    power = x
    while len(terms) > 4:
        paired = [mul_add(high, power, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, power = paired + terms[2 * len(paired) :], power * power
    total = terms.pop()
    for term in reversed(terms):
        total = mul_add(total, power, term)
    return mul_add(total, x, constant)


def at_most(x: Reg, limit: Operand) -> Reg:
    """The smaller of the two; `x` if either is NaN."""
    return (x > limit).select(limit, x)


def clamp(x: Reg, low: float, high: float) -> Reg:
    """`x` brought into the range. NaN stays."""
    x = at_most(x, high)
    return (x < low).select(low, x)


def from_bits(bits: Reg) -> Reg:
    return bits.convert("bitcast", "float" if bits.type.bits == 32 else "double")


def sign_bit(x: Reg) -> Reg:
    return x.bits() & (1 << (x.type.bits - 1))


def parity_bit(rounded: Reg) -> Reg:
    """The lowest bit of a float, moved to the place of the sign."""
    return rounded.bits() << (rounded.type.bits - 1)


def flip_sign(x: Reg, sign: Reg) -> Reg:
    return from_bits(x.bits() ^ sign)


def nearest_integer(x: Reg, factor: float = 1.0, offset: int = 0) -> tuple[Reg, Reg]:
    """The integer n nearest to x * factor, and a float with n + offset in its low bits."""
    rounder = format_of(x).rounder + offset
    carrier = x + rounder if factor == 1 else mul_add(x, factor, rounder)
    return carrier - rounder, carrier


def power_of_two(carrier: Reg) -> Reg:
    """The power of two whose biased exponent is in the low bits of `carrier`."""
    return from_bits(carrier.bits() << format_of(carrier).fraction_bits)


def decompose(x: Reg, subnormals: bool = True) -> tuple[Reg, Reg]:
    """Floats k and m with x = 2^k m and m between sqrt(1/2) and sqrt(2), for positive finite x.

    For any other x, m is still in that range.
    """
    fraction_bits, bias = format_of(x)
    unit = 1 << fraction_bits
    offset = x.like(unit + bias)
    if subnormals:
        tiny = x < 2.0 ** (1 - bias)
        x = tiny.select(x * unit, x)
        offset = tiny.select(unit + bias + fraction_bits, offset)
    # Moves the point where the exponent field steps from 1 down to sqrt(1/2).
    step = round((2 - math.sqrt(2)) * unit)
    moved = x.bits() + step
    # Writing the exponent into the fraction of a float converts it without an int64 conversion, which AVX2 lacks.
    k = from_bits(moved.lshr(fraction_bits) | (bias + fraction_bits) * unit) - offset
    return k, from_bits((moved & (unit - 1)) + (bias * unit - step))
