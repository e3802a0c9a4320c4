"""Choosing between values, with the signs of zeros kept."""

from __future__ import annotations

import numpy as np

from tracer.backends.standard.lowering.emitter import INT32, Operand, Tensor
from tracer.ir.graph import BOOL, INT64, Array


def pick(condition: Tensor, yes: Operand, no: Tensor) -> Tensor:
    """ONNX's Where. onnxruntime turns a -0.0 from `yes` into 0.0, and keeps one from `no`."""
    dtype = no.dtype
    yes = no.like(yes)
    if dtype == BOOL:
        return (condition & yes) | (~condition & no)
    if dtype.kind != "f" and dtype.name not in ("uint8", "int32", "int64"):
        wide = INT64 if dtype.itemsize == 8 else INT32
        return pick(condition, yes.cast(wide), no.cast(wide)).cast(dtype)
    is_negated = condition.made_by and condition.made_by.op_type == "Not"
    if dtype.kind == "f" and is_negated and no.emitter.keeps_zero_signs and not no.emitter.is_on_device:
        # With its default options, onnxruntime would drop the Not and swap the branches, losing `no`'s -0.0.
        condition = ~condition ^ True
    return condition.op("Where", yes, no, dtype=dtype)


def _is_positive_zero(value: Array) -> Array:
    return np.asarray((value == 0) & ~np.signbit(value))


def _is_not_negative_zero(value: Array) -> Array:
    return np.asarray((value != 0) | ~np.signbit(value))


def may_be_negative_zero(x: Tensor) -> bool:
    if x.dtype.kind != "f" or not x.emitter.keeps_zero_signs or x.always(_is_not_negative_zero):
        return False
    if x.made_by is None:
        return True
    operands = [operand for operand in x.made_by.inputs if operand]
    match x.made_by.op_type:
        case "Abs" | "Exp" | "Log":
            return False
        case "Cast":
            return operands[0].dtype.kind == "f"
        case "Mul":
            return operands[0] is not operands[1]
        case "Add":
            return not any(operand.always(_is_not_negative_zero) for operand in operands)
    return True


def where(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    if no.emitter.is_file and no.dtype in (INT32, INT64) and condition.shape and no.constant is None:
        # onnxruntime's Where takes several times as long as these four. Integers wrap, so they are exact.
        return no + condition.cast(no.dtype) * (yes - no)
    if not may_be_negative_zero(yes):
        return pick(condition, yes, no)
    if not may_be_negative_zero(no):
        return pick(~condition, no, yes)
    return pick(~condition, 1, yes) * pick(condition, 1, no)


def signbit(x: Tensor) -> Tensor:
    """No operator of this opset can read the sign of a NaN, so it counts as positive."""
    if x.constant is not None:
        return x.emitter.constant(np.signbit(x.constant))
    return x + x.op("Reciprocal") < 0


def unit_sign(x: Tensor) -> Tensor:
    """1 or -1, for zeros too."""
    return 1 - 2 * signbit(x).cast(x.dtype)


def extreme(op_type: str, a: Tensor, b: Tensor) -> Tensor:
    """Max or Min. Of two zeros, the result is `b`."""
    if a.dtype.kind != "f":
        wide = INT32 if a.dtype.itemsize == 2 else a.dtype
        return a.cast(wide).op(op_type, b.cast(wide)).cast(a.dtype)
    result = a.op(op_type, b)
    one_is_not_zero = any(x.always(lambda value: value != 0) for x in (a, b))
    if one_is_not_zero or not (may_be_negative_zero(a) or may_be_negative_zero(b)):
        return result
    if b.always(_is_positive_zero):
        return abs(result) if op_type == "Max" else 0 - abs(result)
    if a.always(_is_positive_zero):
        return pick(~a.equals(b), result, b)
    return where(a.equals(b), b, result)
