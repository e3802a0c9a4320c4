"""Removes nodes that give back their operand, and nodes whose results nothing reads."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import (
    RESHAPING,
    array_of,
    attribute,
    integers,
    is_used,
    made_by,
    nodes_in_order,
    operand,
)
from tracer.backends.models.size_rules import slice_windows
from tracer.ir.graph import DTYPES

IDENTITIES = Rules()


@IDENTITIES.on("Identity", "Concat", "Sum", "Max", "Min")
def drop_identity(e: Editor, node: ir.Node) -> ir.Value | None:
    return node.inputs[0] if len(node.inputs) == 1 else None


@IDENTITIES.on("Dropout")
def drop_idle_dropout(e: Editor, node: ir.Node) -> ir.Value | None:
    is_idle = operand(node, 2) is None or e.facts[node.inputs[2]].content == (0,)
    return node.inputs[0] if is_idle and not any(map(is_used, node.outputs[1:])) else None


@IDENTITIES.on("Cast", "CastLike")
def drop_idle_cast(e: Editor, node: ir.Node) -> ir.Value | None:
    dtype = e.facts[node.inputs[0]].dtype
    is_native = dtype is not None and dtype.numpy() in DTYPES.values()
    return node.inputs[0] if is_native and dtype == e.facts[node.outputs[0]].dtype else None


@IDENTITIES.on("CastLike")
def cast_to_known_type(e: Editor, node: ir.Node) -> ir.Value | None:
    dtype = e.facts[node.inputs[1]].dtype
    attributes = {name: found.value for name, found in node.attributes.items()}
    return None if dtype is None else e.add("Cast", node.inputs[0], to=int(dtype), **attributes)


@IDENTITIES.on("Cast")
def skip_widening_cast(e: Editor, node: ir.Node) -> ir.Value | None:
    if (inner := made_by(node.inputs[0], "Cast")) is None:
        return None
    found = [e.facts[value].dtype for value in (inner.inputs[0], node.inputs[0], node.outputs[0])]
    dtypes = [dtype.numpy() for dtype in found if dtype is not None and dtype.numpy() in DTYPES.values()]
    if len(dtypes) < 3:
        return None
    first, middle, last = dtypes
    if not np.can_cast(first, middle) or first.kind not in ("b", middle.kind):
        return None
    return inner.inputs[0] if first == last else e.add("Cast", inner.inputs[0], to=attribute(node, "to"))


@IDENTITIES.on(*RESHAPING, "Expand", "Tile", "Split", "Slice")
def drop_idle_view(e: Editor, node: ir.Node) -> ir.Value | None:
    shape = e.facts[node.inputs[0]].shape
    if shape is None or len(node.outputs) != 1 or shape != e.facts[node.outputs[0]].shape:
        return None
    if node.op_type == "Slice":
        windows = slice_windows(node, [e.facts[value] for value in node.inputs])
        return node.inputs[0] if windows is not None and all(step == 1 for *_, step in windows) else None
    # An exported check reaches the outputs through the target of a Reshape.
    return node.inputs[0] if all(e.facts[x].content is not None for x in node.inputs[1:] if x) else None


@IDENTITIES.on("Pad")
def drop_empty_padding(e: Editor, node: ir.Node) -> ir.Value | None:
    pads = integers(node, "pads", 1)
    return node.inputs[0] if pads is not None and not any(pads) else None


@IDENTITIES.on("Where")
def pick_known_side(e: Editor, node: ir.Node) -> ir.Value | None:
    condition, shape = array_of(node.inputs[0]), e.facts[node.outputs[0]].shape
    if condition is None or shape is None or condition.any() != condition.all():
        return None
    side = node.inputs[1 if condition.all() else 2]
    return side if e.facts[side].shape == shape else None


def remove_dead_code(e: Editor) -> None:
    for node in reversed(nodes_in_order(e.model.graph)):
        if node.graph is not None and e.is_dead(node):
            e.remove(node)
            e.record("dead_code")
    e.release_constants()
