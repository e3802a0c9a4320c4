"""Removes branches whose outcome is known, does not matter, or is cheaper to compute than to jump over."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir.graph import Node, Value
from tracer.ir.passes.analysis import can_speculate
from tracer.ir.passes.engine import Rewriter, Rules

RULES = Rules()
_FREE = ("constant", "size")
_CHEAP = """add subtract multiply divide negative absolute sign maximum minimum floor ceil trunc rint copysign isnan
    signbit left_shift right_shift bitwise_and bitwise_or bitwise_xor invert equal not_equal less less_equal greater
    greater_equal where astype copy multiply_add real imag complex"""
_SPECULATED = frozenset([*_FREE, *_CHEAP.split()])
_MOST_SPECULATED = 8


@RULES.on("cond")
def inline_known_branch(b: Rewriter, node: Node) -> Sequence[Value] | None:
    known = node.inputs[0].constant
    return None if known is None else b.inline(node.regions[0 if known else 1], [])


@RULES.on("cond")
def forward_common_results(b: Rewriter, node: Node) -> Sequence[Value] | None:
    yes, no = (region.outputs for region in node.regions)
    common = {position: value for position, value in enumerate(yes) if value is no[position]}
    return b.forward(node, common) if common else None


@RULES.on("cond")
def select_between_scalars(b: Rewriter, node: Node) -> Sequence[Value] | None:
    inner = [inner for region in node.regions for inner in region.nodes]
    if sum(each.op not in _FREE for each in inner) > _MOST_SPECULATED:
        return None
    if not all(each.op in _SPECULATED and not each.output.shape and can_speculate(each) for each in inner):
        return None
    if any(value.shape or value.type.is_stack for value in node.outputs):
        return None
    sides = [b.inline(region, []) for region in node.regions]
    return [b.emit("where", node.inputs[0], yes, no) for yes, no in zip(*sides)]
