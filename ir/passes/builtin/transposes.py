"""Cancels transposes, and moves them towards the results, where they can meet."""

from __future__ import annotations

from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import ELEMENTWISE

RULES = Rules()


@RULES.on("transpose")
def merge_transposes(b: Rewriter, node: Node) -> Value | None:
    (x,), axes = node.inputs, node.attrs["axes"]
    if inner := x.made_by("transpose"):
        return b.transpose(inner.inputs[0], [inner.attrs["axes"][axis] for axis in axes])
    return x if list(axes) == sorted(axes) else None


@RULES.on(*ELEMENTWISE)
def sink_transpose(b: Rewriter, node: Node) -> Value | None:
    transposes = [x.made_by("transpose") for x in node.inputs if x.shape]
    orders = {inner.attrs["axes"] if inner else None for inner in transposes}
    if len(orders) != 1 or (axes := orders.pop()) is None:
        return None
    operands = [x.node.inputs[0] if x.node and x.shape else x for x in node.inputs]
    computed = b.emit(node.op, *operands, **node.attrs)
    # The transpose is still the one that was written on its own line.
    b.source = next(filter(None, transposes)).source
    return b.transpose(computed, axes)
