"""Removes what only marks a place in the traced graph: for the debug stripper, gradients and interrupts."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.engine import Rewriter, Rules, rewrite

DEBUGGING, GRADIENTS = Rules(), Rules()


@DEBUGGING.on("cond", "callback")
def strip_debugging(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """The debug stripper removes `assert` and `print`."""
    return [] if node.attrs.get("what") in ("assert", "print") and not node.outputs else None


@GRADIENTS.on("stop_gradient", "custom_gradient", "factors")
def drop_gradient_mark(b: Rewriter, node: Node) -> Sequence[Value]:
    """All gradients have been taken, so what steers them has no more to do."""
    return node.inputs[: len(node.outputs)]


def without_rescues(graph: Graph) -> Graph:
    """For a back end whose loops cannot be interrupted."""
    rules = Rules()
    rules.on("on_interrupt")(lambda b, node: [])
    return sweep(rewrite(graph, rules)) if "on_interrupt" in graph.op_counts() else graph
