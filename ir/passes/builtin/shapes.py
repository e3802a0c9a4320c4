"""Merges chains of views, and keeps broadcasts for last, so that less is computed."""

from __future__ import annotations

from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import ELEMENTWISE

RULES = Rules()


def _unbroadcast(value: Value) -> Value:
    inner = value.made_by("broadcast_to")
    return inner.inputs[0] if inner else value


@RULES.on("reshape", "broadcast_to")
def merge_views(b: Rewriter, node: Node) -> Value | None:
    inner = node.inputs[0].made_by(node.op)
    if not inner:
        return None
    return (b.reshape if node.op == "reshape" else b.broadcast_to)(inner.inputs[0], node.output.shape)


@RULES.on("reshape", "transpose", "slice")
def view_of_fill(b: Rewriter, node: Node) -> Value | None:
    fill = _unbroadcast(node.inputs[0])
    return b.broadcast_to(fill, node.output.shape) if fill is not node.inputs[0] and not fill.shape else None


@RULES.on("slice")
def merge_slices(b: Rewriter, node: Node) -> Value | None:
    if not (inner := node.inputs[0].made_by("slice")):
        return None
    axes = list(zip(inner.attrs["starts"], inner.attrs["steps"], node.attrs["starts"], node.attrs["steps"]))
    starts = tuple(first + stride * start for first, stride, start, _ in axes)
    steps = tuple(stride * step for _, stride, _, step in axes)
    return b.emit("slice", inner.inputs[0], starts=starts, steps=steps, shape=node.output.shape)


@RULES.on("slice")
def read_what_was_written(b: Rewriter, node: Node) -> Value | None:
    write = node.inputs[0].made_by("update_slice")
    return write.inputs[1] if write and {**write.attrs, "shape": write.inputs[1].shape} == node.attrs else None


@RULES.on(*ELEMENTWISE)
def compute_before_broadcast(b: Rewriter, node: Node) -> Value | None:
    operands = [_unbroadcast(x) for x in node.inputs]
    if len({x.shape for x in operands if x.shape}) > 1:
        operands = [x if small.shape else small for x, small in zip(node.inputs, operands)]
    if tuple(operands) == node.inputs:
        return None
    return b.broadcast_to(b.emit(node.op, *operands, **node.attrs), node.output.shape)
