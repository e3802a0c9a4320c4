"""The elementwise primitives on registers, with NumPy's answers at every edge."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracer.backends.kernels.costs import ELEMENTARY
from tracer.backends.kernels.llvm import division, elementary, halves
from tracer.backends.kernels.llvm.builder import Function, Reg, Type, Variable, unless_rare
from tracer.backends.kernels.llvm.conversions import convert, register_type
from tracer.backends.kernels.schedule.terms import Term
from tracer.ir.graph import INT64, DType

_Table = dict[str, Callable[..., Reg]]


def literal(fn: Function, number: Any, dtype: DType) -> Reg:
    return fn.constant(dtype.type(number).item(), Type(register_type(dtype)))


def _opcode(opcode: str) -> Callable[[Reg, Reg], Reg]:
    return lambda a, b: a.fn.binary(opcode, a, b)


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda *args: args[0].fn.intrinsic(name, *args)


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


def _from_bits(x: Reg) -> Reg:
    return (
        halves.from_bits(x) if x.type.bits == 16 else x.convert("bitcast", "float" if x.type.bits == 32 else "double")
    )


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
    "floor_divide": division.unsigned("udiv"),
    "remainder": division.unsigned("urem"),
    "fmod": division.unsigned("urem"),
    "power": _integer_power,
    "absolute": lambda x: x,
    "sign": lambda x: x.eq(0).select(x, 1),
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "right_shift": _shift("lshr"),
    "from_bits": _from_bits,
}
_SIGNED: _Table = (_SHARED | _ORDERED) | {
    "floor_divide": division.floor_divide,
    "remainder": division.remainder,
    "fmod": division.truncated_remainder,
    "power": lambda base, exponent: _integer_power(base, (exponent < 0).select(0, exponent)),
    "absolute": operator.abs,
    "sign": lambda x: (x > 0).select(1, x >> (x.type.bits - 1)),
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "right_shift": _shift("ashr"),
}
_CHOICES: _Table = {
    "maximum": lambda a, b: a.ne(a).select(a, _where(a > b, a, b)),
    "minimum": lambda a, b: a.ne(a).select(a, _where(a < b, a, b)),
}
_FLOAT: _Table = (_SHARED | _ORDERED) | {
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "divide": operator.truediv,
    "scale": lambda a, b: (a.eq(0) | b.eq(0)).select(0, a * b),
    "multiply_add": _intrinsic("fmuladd"),
    "floor_divide": division.float_floor_divide,
    "remainder": division.float_remainder,
    "fmod": division.fmod,
    "absolute": operator.abs,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, x.eq(0).select(0, x))),
    **_CHOICES,
    "isnan": lambda x: x.ne(x),
    "signbit": lambda x: x.bits() < 0,
}
_TABLES = {"b": _UNSIGNED, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT}


def _wraps_an_index(term: Term) -> bool:
    """Whether the term is `where(i < 0, i + n, i)`."""
    if term.op != "where" or term.dtype != INT64:
        return False
    test, wrapped, index = term.args
    is_sign_test = test.op == "less" and test.args[0] is index and test.args[1].op == "constant"
    return is_sign_test and test.args[1].detail == 0 and (wrapped.op == "position" or wrapped.args[:1] == (index,))


def compute(term: Term, args: Sequence[Reg]) -> Reg:
    """A term that is an elementwise primitive."""
    last = term.args[-1]
    if term.op == "astype":
        return convert(args[0], last.dtype, term.dtype)
    if _wraps_an_index(term) and all(arg.type.lanes == 1 for arg in args):
        # Few indices count from the end. As a branch, this merges with the check that follows it.
        is_negative, wrapped, index = args
        return unless_rare(is_negative | (index >= wrapped - index), index, lambda: is_negative.select(wrapped, index))
    return apply(term.op, last.dtype, args, last.detail if last.op == "constant" else None)


def _where(test: Reg, *sides: Reg) -> Reg:
    if sides[0].type.is_float and not test.fn.module.target.is_x86:
        # LLVM turns `a < 0 ? a : 0` into Arm's `fminnm` or a GPU's `min`, which give the wrong zero, unless the
        # constant is hidden.
        sides = tuple(test.fn.intrinsic("arithmetic.fence", side) if side.text[0] != "%" else side for side in sides)
    return test.select(*sides)


def apply(op: str, dtype: DType, args: Sequence[Reg], constant: Any = None) -> Reg:
    """`op` on operands of `dtype`. `constant` is the value of the last operand, where that is known."""
    if op == "where":
        return _where(*args)
    if dtype != "float16":
        return _apply(op, dtype, args, constant)
    # NumPy's float16 loops, unlike its others, give the first of two equal operands.
    result = _apply(op, dtype, args[::-1] if op in _CHOICES else args, constant)
    return halves.rounded(result) if result.type.is_float else result


def _apply(op: str, dtype: DType, args: Sequence[Reg], constant: Any) -> Reg:
    if op == "power" and dtype.kind == "f":
        short = None if constant is None else elementary.power_by_constant(args[0], float(constant))
        return _float_power(*args) if short is None else short
    if op == "power" and constant is not None:
        return _integer_power_by_constant(args[0], int(constant))
    args = args[0].fn.unify(*args)
    is_by_constant = op in ("floor_divide", "remainder") and dtype.kind == "i" and constant is not None
    if is_by_constant and (short := division.by_constant(op, args[0], int(constant))) is not None:
        return short
    if dtype.kind == "f" and op in ELEMENTARY:
        return elementary.apply(op, *args)
    if op in _CHOICES and dtype in ("float32", "float64") and not args[0].fn.module.target.answers_as_x86:
        # NumPy uses Arm's own instructions, to which -0 is less than 0.
        return args[0].fn.intrinsic(op, *args)
    return _TABLES[dtype.kind][op](*args)
