"""Puts float32 matrix products and convolutions in float16. Reductions, like all else, stay in float32."""

from __future__ import annotations

import numpy as np

from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules

RULES = Rules()
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def _halved(b: Rewriter, x: Value) -> Value:
    """Before any broadcast or transpose, which back ends fold into the product."""
    views: list[Node] = []
    while view := x.made_by("broadcast_to", "transpose"):
        views.append(view)
        (x,) = view.inputs
    x = b.astype(x, _HALF)
    for view in reversed(views):
        x = b.emit(view.op, x, **view.attrs)
    return x


@RULES.on("matmul", "convolve")
def multiply_in_float16(b: Rewriter, node: Node) -> Value | None:
    """Mixed precision computes matrix products and convolutions in float16."""
    if node.output.dtype != _SINGLE:
        return None
    return b.astype(b.emit(node.op, *(_halved(b, x) for x in node.inputs), **node.attrs), _SINGLE)
