"""The elementwise primitives on registers, with NumPy's answers at every edge."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracer.backends.kernels import elementary, halves
from tracer.backends.kernels.llvm import Function, Reg, Type, Variable
from tracer.backends.kernels.terms import Term
from tracer.ir.graph import DType

_Table = dict[str, Callable[..., Reg]]


def register_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def literal(fn: Function, number: Any, dtype: DType) -> Reg:
    return fn.constant(dtype.type(number).item(), Type(register_type(dtype)))


def _opcode(opcode: str) -> Callable[[Reg, Reg], Reg]:
    return lambda a, b: a.fn.binary(opcode, a, b)


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda *args: args[0].fn.intrinsic(name, *args)


def _signed_divmod(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """Truncating. Dividing by 0, or the smallest integer by -1, would trap."""
    safe = (b.eq(0) | b.eq(-1)).select(1, b)
    quotient = a / safe
    return b.eq(0).select(0, b.eq(-1).select(-a, quotient)), a - quotient * safe


def _rounds_the_wrong_way(remainder: Reg, divisor: Reg) -> Reg:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))


def floor_divide(a: Reg, b: Reg) -> Reg:
    quotient, remainder = _signed_divmod(a, b)
    return _rounds_the_wrong_way(remainder, b).select(quotient - 1, quotient)


def _signed_remainder(a: Reg, b: Reg) -> Reg:
    remainder = _signed_divmod(a, b)[1]
    return _rounds_the_wrong_way(remainder, b).select(remainder + b, remainder)


def _unsigned_division(opcode: str) -> Callable[[Reg, Reg], Reg]:
    return lambda a, b: b.eq(0).select(0, a.fn.binary(opcode, a, b.eq(0).select(1, b)))


def _float_remainder(a: Reg, b: Reg) -> Reg:
    remainder = a.fn.binary("frem", a, b)
    moved = _rounds_the_wrong_way(remainder, b).select(remainder + b, remainder)
    return remainder.eq(0).select(a.fn.intrinsic("copysign", 0.0, b), moved)


def _float_floor_divide(a: Reg, b: Reg) -> Reg:
    remainder = a.fn.binary("frem", a, b)
    quotient = (a - remainder) / b
    quotient = _rounds_the_wrong_way(remainder, b).select(quotient - 1, quotient)
    floor = a.fn.intrinsic("floor", quotient)
    nearest = (quotient - floor > 0.5).select(floor + 1, floor)
    return b.eq(0).select(a / b, quotient.eq(0).select(a.fn.intrinsic("copysign", 0.0, a / b), nearest))


def _shift(opcode: str) -> Callable[[Reg, Reg], Reg]:
    def shift(a: Reg, count: Reg) -> Reg:
        beyond = a >> (a.type.bits - 1) if opcode == "ashr" else 0
        return a.fn.binary("icmp ult", count, a.type.bits).select(a.fn.binary(opcode, a, count), beyond)

    return shift


def _integer_power(base: Reg, exponent: Reg) -> Reg:
    result, square, rest = Variable(base.like(1)), Variable(base), Variable(exponent)
    with base.fn.repeat_while(lambda: rest.get().ne(0).any()):
        result.set((rest.get() & 1).eq(0).select(result.get(), result.get() * square.get()))
        square.set(square.get() * square.get())
        rest.set(rest.get().lshr(1))
    return result.get()


def _integer_power_by_constant(base: Reg, exponent: int) -> Reg:
    result = base.like(1)
    for bit in f"{max(exponent, 0):b}":
        result = result * result * base if bit == "1" else result * result
    return result


def _float_power(base: Reg, exponent: Reg) -> Reg:
    if exponent.type.lanes > 1 or base.type.lanes == 1:
        return elementary.apply("power", *base.fn.unify(base, exponent))
    result = Variable(base * base)
    with base.fn.when(exponent.ne(2)):
        result.set(elementary.apply("power", *base.fn.unify(base, exponent)))
    return result.get()


_ORDERED: _Table = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_SHARED: _Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": Reg.eq,
    "not_equal": Reg.ne,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": _shift("shl"),
}
_UNSIGNED: _Table = _SHARED | {
    "less": _opcode("icmp ult"),
    "less_equal": _opcode("icmp ule"),
    "greater": _opcode("icmp ugt"),
    "greater_equal": _opcode("icmp uge"),
    "floor_divide": _unsigned_division("udiv"),
    "remainder": _unsigned_division("urem"),
    "fmod": _unsigned_division("urem"),
    "power": _integer_power,
    "absolute": lambda x: x,
    "sign": lambda x: x.eq(0).select(x, 1),
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "right_shift": _shift("lshr"),
}
_SIGNED: _Table = (_SHARED | _ORDERED) | {
    "floor_divide": floor_divide,
    "remainder": _signed_remainder,
    "fmod": lambda a, b: _signed_divmod(a, b)[1],
    "power": lambda base, exponent: _integer_power(base, (exponent < 0).select(0, exponent)),
    "absolute": operator.abs,
    "sign": lambda x: (x > 0).select(1, x >> (x.type.bits - 1)),
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "right_shift": _shift("ashr"),
}
_FLOAT: _Table = (_SHARED | _ORDERED) | {
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "divide": operator.truediv,
    "scale": lambda a, b: (a.eq(0) | b.eq(0)).select(0, a * b),
    "multiply_add": _intrinsic("fmuladd"),
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "fmod": _opcode("frem"),
    "absolute": operator.abs,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x))),
    "maximum": lambda a, b: a.ne(a).select(a, (a > b).select(a, b)),
    "minimum": lambda a, b: a.ne(a).select(a, (a < b).select(a, b)),
    "isnan": lambda x: x.ne(x),
    "signbit": lambda x: x.bits() < 0,
}
_TABLES = {"b": _UNSIGNED, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}


def compute(term: Term, args: Sequence[Reg]) -> Reg:
    """A term that is an elementwise primitive."""
    last = term.args[-1]
    if term.op == "astype":
        return convert(args[0], last.dtype, term.dtype)
    return apply(term.op, last.dtype, args, last.detail if last.op == "constant" else None)


def apply(op: str, dtype: DType, args: Sequence[Reg], constant: Any = None) -> Reg:
    """`op` on operands of `dtype`. `constant` is the value of the last operand, where that is known."""
    if op == "where":
        return args[0].select(args[1], args[2])
    if dtype != "float16":
        return _apply(op, dtype, args, constant)
    # NumPy's float16 loops, unlike its others, give the first of two equal operands.
    result = _apply(op, dtype, args[::-1] if op in ("maximum", "minimum") else args, constant)
    return halves.rounded(result) if result.type.is_float else result


def _apply(op: str, dtype: DType, args: Sequence[Reg], constant: Any) -> Reg:
    if op == "power" and dtype.kind == "f":
        short = None if constant is None else elementary.power_by_constant(args[0], float(constant))
        return _float_power(*args) if short is None else short
    if op == "power" and constant is not None:
        return _integer_power_by_constant(args[0], int(constant))
    args = args[0].fn.unify(*args)
    if dtype.kind == "f" and op in elementary.NAMES:
        return elementary.apply(op, *args)
    return _TABLES[dtype.kind][op](*args)


def convert(x: Reg, source: DType, target: DType) -> Reg:
    scalar = register_type(target)
    if source == target:
        return x
    if target.kind == "b":
        return x.ne(0)
    if source.kind == "f" and target.kind != "f":
        return _float_to_integer(x, target)
    if target.kind != "f":
        widen = "sext" if source.kind == "i" else "zext"
        return x.convert(widen if Type(scalar).bits > x.type.bits else "trunc", scalar)
    if source.kind != "f":
        x = x.convert("sitofp" if source.kind == "i" else "uitofp", scalar)
    if target.itemsize == 2:
        return halves.rounded(x)
    return x.convert("fpext" if scalar == "double" else "fptrunc", scalar)


def _float_to_integer(x: Reg, target: DType) -> Reg:
    """NumPy leaves a value that does not fit to the processor. These are x86's answers."""

    def truncated(value: Reg, bits: int) -> Reg:
        return (abs(value) < 2.0 ** (bits - 1)).select(value.convert("fptosi", f"i{bits}"), 1 << (bits - 1))

    if target == "uint64":
        return (x >= 2.0**63).select(truncated(x - 2.0**63, 64) ^ (1 << 63), truncated(x, 64))
    wide = target.itemsize == 8 or target == "uint32"
    return truncated(x, 64 if wide else 32).convert("trunc", register_type(target))
