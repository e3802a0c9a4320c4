"""Floor division and remainders, with NumPy's answers at every edge.

Vectors have no instruction for either, so each takes a way through floats wherever that is exact.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tracer.backends.kernels.llvm.builder import Reg, Variable, unless_rare
from tracer.backends.kernels.llvm.conversions import SMALL_INTEGERS, small_to_double, small_to_integer

# What a word has room for, above the significand of a double.
_SPARE_BITS = 11


def _signed_divmod(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """The truncated quotient and remainder.

    It avoids the traps for a divisor of 0, and the smallest integer over -1.
    """
    safe = (b.eq(0) | b.eq(-1)).select(1, b)
    quotient = a / safe
    return b.eq(0).select(0, b.eq(-1).select(-a, quotient)), a - quotient * safe


def _rounds_the_wrong_way(remainder: Reg, divisor: Reg) -> Reg:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def _floor_quotient(a: Reg, b: Reg) -> Reg:
    quotient, remainder = _signed_divmod(a, b)
    return _rounds_the_wrong_way(remainder, b).select(quotient - 1, quotient)


def _floor_remainder(a: Reg, b: Reg) -> Reg:
    remainder = _signed_divmod(a, b)[1]
    return _rounds_the_wrong_way(remainder, b).select(remainder + b, remainder)


def _through_doubles(a: Reg, b: Reg, wants_remainder: bool, exactly: Callable[[Reg, Reg], Reg]) -> Reg:
    """Divides small integers as floats, which have vector division. Their quotient never rounds up to an integer."""
    wide_a, wide_b = (x.convert("sext", "i64") for x in (a, b))
    is_odd = ((wide_a + SMALL_INTEGERS) | (wide_b + SMALL_INTEGERS)).lshr(SMALL_INTEGERS.bit_length()).ne(0) | b.eq(0)
    x, y = small_to_double(wide_a), small_to_double(wide_b)
    quotient = a.fn.intrinsic("floor", x / y)
    result = small_to_integer(x - quotient * y if wants_remainder else quotient).convert("trunc", a.type.scalar)
    return unless_rare(is_odd, result, lambda: exactly(a, b))


def _of_naturals(a: Reg, b: Reg, wants_remainder: bool, exactly: Callable[[Reg, Reg], Reg]) -> Reg:
    """Adds a fast path for small positive scalars, which need neither a wide division nor a correction of signs."""
    if a.type.bits < 64:
        return exactly(a, b)
    result, is_plain = Variable(a), (a | b - 1).lshr(31).eq(0)
    with a.fn.when(is_plain):
        narrow = a.fn.binary("urem" if wants_remainder else "udiv", *(x.convert("trunc", "i32") for x in (a, b)))
        result.set(narrow.convert("zext", "i64"))
    return unless_rare(~is_plain, result.get(), lambda: exactly(a, b))


def floor_divide(a: Reg, b: Reg) -> Reg:
    return (_through_doubles if max(a.type.lanes, b.type.lanes) > 1 else _of_naturals)(a, b, False, _floor_quotient)


def remainder(a: Reg, b: Reg) -> Reg:
    return (_through_doubles if max(a.type.lanes, b.type.lanes) > 1 else _of_naturals)(a, b, True, _floor_remainder)


def truncated_remainder(a: Reg, b: Reg) -> Reg:
    return _signed_divmod(a, b)[1]


def by_constant(op: str, a: Reg, divisor: int) -> Reg | None:
    """Shorter code for signed integers and a constant, positive divisor, or None if there is none."""
    if divisor > 0 and divisor.bit_count() == 1:
        return a & divisor - 1 if op == "remainder" else a >> divisor.bit_length() - 1
    if divisor <= 0 or (a.type.bits == 64 and a.type.lanes > 1):
        return None
    sign = a >> a.type.bits - 1
    quotient = a.fn.binary("udiv", a ^ sign, divisor) ^ sign
    return a - quotient * divisor if op == "remainder" else quotient


def unsigned(opcode: str) -> Callable[[Reg, Reg], Reg]:
    return lambda a, b: b.eq(0).select(0, a.fn.binary(opcode, a, b.eq(0).select(1, b)))


def fmod(a: Reg, b: Reg) -> Reg:
    """The quotient may have been rounded up to an integer. Even then the fused product leaves an exact difference."""
    fn = a.fn
    if not fn.module.target.has_fma:
        return fn.binary("frem", a, b)
    size, divisor = abs(a), abs(b)
    quotient = fn.intrinsic("floor", size / divisor)
    rest = fn.intrinsic("fma", -quotient, divisor, size)
    result = fn.intrinsic("copysign", (rest < 0).select(rest + divisor, rest), a)
    is_ordinary = (quotient < 2.0 ** (52 if a.type.bits == 64 else 23)) & rest.eq(rest)
    # A GPU has no C library, and LLVM's `frem` for it is not exact.
    general = _long_division if fn.module.target.is_gpu else functools.partial(fn.binary, "frem")
    return unless_rare(~is_ordinary, result, lambda: general(a, b))


def _long_division(a: Reg, b: Reg) -> Reg:
    """`fmod` of any two scalars. The significands are divided as integers, a few bits of the quotient at a time."""
    fn, fraction = a.fn, 2**52 - 1
    size, divisor = (abs(x).convert("fpext", "double") for x in (a, b))

    def parts(x: Reg) -> tuple[Reg, Reg]:
        field = x.bits().lshr(52)
        return field.eq(0).select(x.bits(), x.bits() & fraction | fraction + 1), fn.intrinsic("smax", field, 1)

    (top, high), (bottom, low) = parts(size), parts(divisor)
    bottom = fn.intrinsic("umax", bottom, 1)
    rest = Variable(fn.binary("urem", top, bottom))
    with fn.loop(low, high, _SPARE_BITS) as done:
        rest.set(fn.binary("urem", rest.get() << fn.intrinsic("smin", high - done, _SPARE_BITS), bottom))
    exact = rest.get().convert("uitofp", "double") * 2.0**-52 * (low << 52).convert("bitcast", "double")
    result = (size < divisor).select(size, ((size < math.inf) & (divisor > 0)).select(exact, math.nan))
    return fn.intrinsic("copysign", result.convert("fptrunc", a.type.scalar), a)


def float_remainder(a: Reg, b: Reg) -> Reg:
    rest = fmod(a, b)
    moved = _rounds_the_wrong_way(rest, b).select(rest + b, rest)
    return rest.eq(0).select(a.fn.intrinsic("copysign", 0.0, b), moved)


def float_floor_divide(a: Reg, b: Reg) -> Reg:
    rest = fmod(a, b)
    quotient = (a - rest) / b
    quotient = _rounds_the_wrong_way(rest, b).select(quotient - 1, quotient)
    floor = a.fn.intrinsic("floor", quotient)
    nearest = (quotient - floor > 0.5).select(floor + 1, floor)
    return b.eq(0).select(a / b, quotient.eq(0).select(a.fn.intrinsic("copysign", 0.0, a / b), nearest))
