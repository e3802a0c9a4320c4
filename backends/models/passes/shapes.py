"""Replaces computations of sizes by what is known of them, and merges chains of views."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import (
    BROADCASTING,
    REDUCTIONS,
    RESHAPING,
    attribute,
    integers,
    made_by,
    made_only_for,
    op_of,
    operand,
    operands,
    tensor_of,
)
from tracer.backends.models.passes.folding import range_of_scalars
from tracer.backends.models.size_rules import slice_windows
from tracer.ir import dims

RULES = Rules()
RULES.on("Range")(range_of_scalars)


def fold_sizes(e: Editor) -> None:
    rules = Rules()
    seen: dict[Hashable, ir.Value] = {}

    @rules.on()
    def known_sizes(e: Editor, node: ir.Node) -> ir.Value | None:
        if len(node.outputs) != 1 or op_of(node) in ("Constant", "Identity"):
            return None
        fact = e.facts[node.outputs[0]]
        if fact.content is None or fact.dtype is None or all(tensor_of(x) is not None for x in operands(node)):
            return None
        if not dims.symbols(*fact.content):
            return e.constant(np.array(fact.content, fact.dtype.numpy()).reshape([-1] if fact.shape else []))
        if fact in seen and e.is_visible(seen[fact], node):
            return seen[fact]
        seen[fact] = node.outputs[0]
        return None

    e.apply(rules)


def _fixed_target(e: Editor, x: ir.Value | None, node: ir.Node) -> list[int] | None:
    """The node's shape as a Reshape of `x` spells it without computing: 0 keeps a size, and -1 takes what is left."""
    old, new = e.facts[x].shape or (), e.facts[node.outputs[0]].shape
    if new is None or 0 in new:
        return None
    target = [size if isinstance(size, int) else 0 if old[n : n + 1] == (size,) else -1 for n, size in enumerate(new)]
    if -1 not in target or target.count(-1) > 1:
        return None if -1 in target else target
    # Beside a size that turns out to be 0, -1 is ambiguous. So it goes there only where it already was.
    written = e.facts[operand(node, 1)].content if node.op_type == "Reshape" else None
    return target if 0 not in target or (written and written[target.index(-1)] == -1) else None


@RULES.on("Reshape")
def fix_reshape_target(e: Editor, node: ir.Node) -> ir.Value | None:
    x, sizes = node.inputs
    if tensor_of(sizes) is not None or e.facts[sizes].content is None:
        return None
    target = _fixed_target(e, x, node)
    return None if target is None else e.add("Reshape", x, e.integers(target))


@RULES.on("Unsqueeze")
def merge_unsqueezes(e: Editor, node: ir.Node) -> ir.Value | None:
    inner, shape = made_only_for(node, node.inputs[0], "Unsqueeze"), e.facts[node.outputs[0]].shape
    if (
        inner is None
        or not shape
        or not (first := integers(inner, "axes", 1))
        or not (second := integers(node, "axes", 1))
    ):
        return None
    added = [axis % len(shape) for axis in second]
    kept = [axis for axis in range(len(shape)) if axis not in added]
    return e.add_with_axes("Unsqueeze", inner.inputs[0], sorted(added + [kept[axis] for axis in first]))


@RULES.on("Unsqueeze")
def keep_reduced_axes(e: Editor, node: ir.Node) -> ir.Value | None:
    inner = made_only_for(node, node.inputs[0], *REDUCTIONS)
    if inner is None or attribute(inner, "keepdims", 1) or not (shape := e.facts[inner.inputs[0]].shape):
        return None
    reduced, added = (sorted(axis % len(shape) for axis in integers(n, "axes", 1) or ()) for n in (inner, node))
    return (
        e.add_with_axes(inner.op_type, inner.inputs[0], reduced, keepdims=1) if reduced and reduced == added else None
    )


@RULES.on("Unsqueeze")
def gather_as_vector(e: Editor, node: ir.Node) -> ir.Value | None:
    inner = made_by(node.inputs[0], "Gather")
    if inner is None or e.facts[node.outputs[0]].shape != (1,) or not (index := integers(inner, "", 1)):
        return None
    return e.add("Gather", inner.inputs[0], e.integers(index))


@RULES.on(*RESHAPING)
def merge_reshapes(e: Editor, node: ir.Node) -> ir.Value | None:
    inner = made_by(node.inputs[0], *RESHAPING)
    if inner is None or any(tensor_of(x) is None for x in operands(node)[1:]):
        return None
    old, new = e.facts[inner.inputs[0]].shape, e.facts[node.outputs[0]].shape
    if old is not None and old == new:
        return inner.inputs[0]
    target = _fixed_target(e, inner.inputs[0], node) if made_only_for(node, node.inputs[0], *RESHAPING) else None
    return None if target is None else e.add("Reshape", inner.inputs[0], e.integers(target))


@RULES.on("Slice")
def merge_slices(e: Editor, node: ir.Node) -> ir.Value | None:
    if (inner := made_only_for(node, node.inputs[0], "Slice")) is None:
        return None
    first, second = (slice_windows(n, [e.facts[x] for x in n.inputs]) for n in (inner, node))
    if not first or not second or {cut[0] for cut in first} & {cut[0] for cut in second}:
        return None
    axes, starts, ends, steps = zip(*first, *second)
    if not all(isinstance(item, int) for item in starts + ends + steps):
        return None
    return e.add("Slice", inner.inputs[0], *map(e.integers, (starts, ends, axes, steps)))


@RULES.on("Concat")
def merge_concats(e: Editor, node: ir.Node) -> ir.Value | None:
    parts: list[ir.Value] = []
    for value in operands(node):
        inner = made_only_for(node, value, "Concat")
        parts += operands(inner) if inner and attribute(inner, "axis") == attribute(node, "axis") else [value]
    return e.like(node, parts) if len(parts) > len(node.inputs) else None


def broadcasts_alike(e: Editor, node: ir.Node, position: int, smaller: ir.Value | None) -> bool:
    """Whether the result keeps its shape with another operand in this position."""
    shapes = [e.facts[smaller if n == position else x].shape for n, x in enumerate(node.inputs)]
    known = [shape for shape in shapes if shape is not None]
    return len(known) == len(shapes) and e.facts.broadcast(*known) == e.facts[node.outputs[0]].shape


@RULES.on(*BROADCASTING)
def broadcast_implicitly(e: Editor, node: ir.Node) -> ir.Value | None:
    for position, value in enumerate(node.inputs):
        if (inner := made_only_for(node, value, "Expand")) and broadcasts_alike(e, node, position, inner.inputs[0]):
            return e.like(node, [*node.inputs[:position], inner.inputs[0], *node.inputs[position + 1 :]])
    return None
