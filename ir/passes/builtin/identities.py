"""Removes nodes that give back their operand."""

from __future__ import annotations

from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules

RULES = Rules()


@RULES.on("copy", "astype", "reshape", "broadcast_to", "concatenate")
def drop_identity(b: Rewriter, node: Node) -> Value | None:
    return node.inputs[0] if node.inputs[0].type == node.output.type else None


@RULES.on("slice")
def drop_whole_slice(b: Rewriter, node: Node) -> Value | None:
    (x,) = node.inputs
    return x if x.type == node.output.type and all(step == 1 for step in node.attrs["steps"]) else None


@RULES.on("push")
def keep_stack(b: Rewriter, node: Node) -> Value | None:
    """An array is read from a stack only to start another, so the first one serves."""
    stack, x = node.inputs
    read = x.made_by("read_stack")
    return read.inputs[0] if read and stack.op == "new_stack" and node.attrs["start"] == 0 else None


@RULES.on("update_slice")
def drop_overwritten_array(b: Rewriter, node: Node) -> Value | None:
    x, update = node.inputs
    return update if x.type == update.type and all(step == 1 for step in node.attrs["steps"]) else None
