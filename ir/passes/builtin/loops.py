"""Removes loops that never run, and carried values that never change."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir import dims
from tracer.ir.graph import Node, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.passes.engine import Rewriter, Rules

RULES = Rules()


@RULES.on("for", "while")
def drop_loop_without_steps(b: Rewriter, node: Node) -> Sequence[Value] | None:
    if node.op == "for":
        return node.inputs if dims.proves(0, node.attrs["count"]) else None
    going = node.inputs[0].constant
    return node.inputs[1:] if going is not None and not going else None


@RULES.on("for", "while")
def forward_unchanged_values(b: Rewriter, node: Node) -> Sequence[Value] | None:
    unchanged = {
        position: carried.initial
        for position, carried in enumerate(carried_values(node))
        if carried.next in (carried.current, carried.initial)
    }
    return b.forward(node, unchanged) if unchanged else None
