"""Algebra that is exact in IEEE arithmetic. `x + 0.0`, `x * 0` and `x - x` are not: think of -0.0 and NaN."""

from __future__ import annotations

import numpy as np

from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules

RULES = Rules()
_NEUTRAL = {"multiply": 1.0, "divide": 1.0, "power": 1.0, "add": -0.0, "subtract": 0.0}


def _is(value: Value, number: float) -> bool:
    known = value.constant
    return known is not None and not known.shape and known.tobytes() == np.array(number, known.dtype).tobytes()


@RULES.on(*_NEUTRAL)
def drop_neutral_operand(b: Rewriter, node: Node) -> Value | None:
    left, right = node.inputs
    if _is(right, _NEUTRAL[node.op]):
        return left
    return right if node.op in ("add", "multiply") and _is(left, _NEUTRAL[node.op]) else None


@RULES.on("negative", "invert")
def cancel_double_negation(b: Rewriter, node: Node) -> Value | None:
    inner = node.inputs[0].made_by(node.op)
    return inner.inputs[0] if inner else None


@RULES.on("astype")
def skip_exact_cast(b: Rewriter, node: Node) -> Value | None:
    """A float was widened, which changes nothing, before it is cast again."""
    inner = node.inputs[0].made_by("astype")
    if not inner or not (x := inner.inputs[0]).dtype.kind == inner.output.dtype.kind == node.output.dtype.kind == "f":
        return None
    return b.astype(x, node.output.dtype) if x.dtype.itemsize < inner.output.dtype.itemsize else None


@RULES.on("real", "imag")
def take_known_part(b: Rewriter, node: Node) -> Value | None:
    whole = node.inputs[0].made_by("complex")
    return b.broadcast_to(whole.inputs[node.op == "imag"], node.output.shape) if whole else None


@RULES.on("divide")
def divide_by_power_of_two(b: Rewriter, node: Node) -> Value | None:
    x, divisor = node.inputs
    if (known := divisor.constant) is None or known.shape:
        return None
    fraction, exponent = np.frexp(known)
    if abs(fraction) != 0.5 or abs(exponent) >= -np.finfo(known.dtype).minexp:
        return None
    return b.emit("multiply", x, b.constant(1 / known))
