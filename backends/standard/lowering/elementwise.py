"""Lowerings of the elementwise primitives. Operands broadcast, and each result has the shape of them all."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from tracer.backends.standard.lowering import arithmetic, elementary
from tracer.backends.standard.lowering.emitter import FLOAT16, FLOAT32, UINT8, Tensor
from tracer.backends.standard.lowering.selection import extreme, signbit, unit_sign, where
from tracer.ir.graph import BOOL, Node


def _ordering(compare: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: compare(a.cast(UINT8), b.cast(UINT8)) if a.dtype == BOOL else compare(a, b)


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **elementary.FUNCTIONS,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "scale": lambda a, b: where(a.equals(0) | b.equals(0), a.like(0), a * b),
    "multiply_add": lambda a, b, c: a * b + c,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "fmod": arithmetic.fmod,
    "power": arithmetic.power,
    "sqrt": lambda x: x.op("Sqrt"),
    "sign": lambda x: x.op("Sign"),
    "floor": lambda x: x.op("Floor"),
    "ceil": lambda x: x.op("Ceil"),
    "rint": lambda x: x.op("Round"),
    "trunc": lambda x: abs(x).op("Floor") * unit_sign(x),
    "copysign": lambda a, b: abs(a) * unit_sign(b),
    "signbit": signbit,
    "isnan": Tensor.isnan,
    "maximum": partial(extreme, "Max"),
    "minimum": partial(extreme, "Min"),
    "left_shift": partial(arithmetic.shift, "LEFT"),
    "right_shift": partial(arithmetic.shift, "RIGHT"),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "equal": Tensor.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "less": _ordering(operator.lt),
    "less_equal": _ordering(operator.le),
    "greater": _ordering(operator.gt),
    "greater_equal": _ordering(operator.ge),
    "where": where,
    "astype": arithmetic.astype,
    "copy": lambda x: x,
}


def widened(x: Tensor) -> Tensor:
    """onnxruntime computes float16 in float32, and rounds between operators only where the casts are written out."""
    return x.cast(FLOAT32) if x.dtype == FLOAT16 else x


def lower_elementwise(node: Node, *operands: Tensor) -> Tensor:
    if node.op in ("maximum", "minimum") and node.output.dtype == FLOAT16:
        # Of two float16 zeros, NumPy returns the first.
        operands = operands[::-1]
    if node.op not in ("astype", "copy"):
        operands = tuple(map(widened, operands))
    return ELEMENTWISE[node.op](*operands, **node.attrs).cast(node.output.dtype)
