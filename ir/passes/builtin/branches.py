"""Removes branches whose outcome is known, does not matter, or is cheaper to compute than to jump over."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from tracer.ir.builder import Builder
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import can_speculate, readers_in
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
def write_after_branch(b: Rewriter, node: Node) -> Sequence[Value] | None:
    """Both sides write the same element, so the branch need only choose what is written."""
    for position in range(len(node.outputs)):
        yes, no = (_last_element_write(region, position) for region in node.regions)
        if yes and no and yes.inputs[0] is no.inputs[0] and yes.attrs == no.attrs:
            sides = [_without_write(region, write) for region, write in zip(node.regions, (yes, no))]
            results = list(b.node("cond", node.inputs[0], regions=sides).outputs)
            element = b.reshape(results[position], yes.inputs[1].shape)
            results[position] = b.emit("update_slice", yes.inputs[0], element, **yes.attrs)
            return results
    return None


def _last_element_write(region: Graph, position: int) -> Node | None:
    """The write of one element that makes a result of a branch, if nothing else in the branch sees it."""
    write = region.outputs[position].made_by("update_slice")
    if not write or write not in region.nodes or write.inputs[1].size != 1:
        return None
    return write if readers_in(region)[write.output] == [None] else None


def _without_write(region: Graph, write: Node) -> Graph:
    """A branch that returns the element in place of the array that it wrote it to."""
    b = Builder(Graph(nodes=[node for node in region.nodes if node is not write]))
    b.source = write.source
    b.graph.outputs = [b.reshape(write.inputs[1], ()) if x is write.output else x for x in region.outputs]
    return b.graph


def _is_cheap(node: Node) -> bool:
    if node.op == "assert":
        return bool(node.attrs["error"] == "OverflowError")
    is_by_constant = node.op in ("floor_divide", "remainder") and node.inputs[1].constant is not None
    is_light = node.op in _SPECULATED or (is_by_constant and node.output.dtype.kind != "f")
    is_element = node.op in ("slice", "reshape") and node.output.size == 1
    return (is_element or (is_light and not node.output.shape)) and can_speculate(node)


def _checked_only_if(condition: Value, truth: bool, region: Graph) -> Graph:
    """A branch whose checks pass when it is not taken."""
    b = Builder(Graph(outputs=region.outputs))
    for node in region.nodes:
        if node.op == "assert":
            b.source = node.source
            holds = b.emit("bitwise_or", b.emit("invert", condition) if truth else condition, node.inputs[0])
            node = dataclasses.replace(node, inputs=(holds, *node.inputs[1:]))
        b.graph.nodes.append(node)
    return b.graph


@RULES.on("cond")
def select_between_scalars(b: Rewriter, node: Node) -> Sequence[Value] | None:
    inner = [inner for region in node.regions for inner in region.nodes]
    if sum(each.op not in (*_FREE, "assert", "reshape") for each in inner) > _MOST_SPECULATED or not all(
        map(_is_cheap, inner)
    ):
        return None
    if any(value.shape or value.type.is_stack for value in node.outputs):
        return None
    sides = [
        b.inline(_checked_only_if(node.inputs[0], not side, region), []) for side, region in enumerate(node.regions)
    ]
    return [b.emit("where", node.inputs[0], yes, no) for yes, no in zip(*sides)]
