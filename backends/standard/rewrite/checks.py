"""Removes the checks that cannot fail, and joins neighbours that fail with the same message."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.backends.standard.rewrite.context import Context, Rules
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import BOOL, Node, Value
from tracer.ir.passes.ranges import COMPARISONS, decided, demands, drop_decided_condition

RULES = Rules()
# How many earlier nodes are searched for checks, and how many of those are asked whether they imply a new one.
_LOOK_BACK, _MOST_COMPARED = 2000, 16


@RULES.on(*COMPARISONS, "max", "min")
def decide_by_ranges(b: Context, node: Node) -> Value | None:
    """The ranges of its operands decide it."""
    found = b.original_of(node.output)
    return decided(b, node, b.ranges[found]) if found and found.dtype == BOOL else None


RULES.on("bitwise_and", "bitwise_or", "where")(drop_decided_condition)


@RULES.on("isnan")
def drop_search_for_nan(b: Context, node: Node) -> Value | None:
    """Its operand is known to be finite."""
    found = b.original(node)
    return b.broadcast_to(b.constant(False), node.output.shape) if found and b.ranges[found.inputs[0]] else None


@RULES.on("assert")
def drop_implied_check(b: Context, node: Node) -> Sequence[Value] | None:
    """An earlier check would already have failed."""
    earlier = [x.inputs[0] for graph in b.open_graphs for x in graph.nodes[-_LOOK_BACK:] if x.op == "assert"]
    if node.inputs[0] in earlier:
        return []
    if (wanted := demands(node.inputs[0])) is None:
        return None
    known = [0, *(gap for condition in earlier[-_MOST_COMPARED:] for gap in demands(condition) or ())]
    return [] if all(any(_follows(gap, other) for other in known) for gap in wanted) else None


def _follows(gap: Dim, known: Dim) -> bool:
    return dims.symbols(known) <= dims.symbols(gap) and dims.proves(gap, known)


@RULES.on("assert")
def merge_checks(b: Context, node: Node) -> Sequence[Value] | None:
    """It directly follows a check with the same message, so one check serves for both."""
    last = b.graph.nodes[-1] if b.graph.nodes else None
    if last is None or last.op != "assert" or last.attrs != node.attrs:
        return None
    b.graph.nodes.pop()
    last.inputs = (b.emit("bitwise_and", last.inputs[0], node.inputs[0]),)
    b.graph.nodes.append(last)
    return []
