"""Cancels transposes, and moves them towards the results, where they can meet."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import (
    BROADCASTING,
    RESHAPING,
    SMALL,
    UNARY,
    annotation_of,
    array_of,
    attribute,
    integers,
    is_movable,
    made_by,
    made_only_for,
    operands,
    serves_only,
    tensor_of,
)

RULES = Rules()


def order_of(e: Editor, transpose: ir.Node | None) -> list[int] | None:
    if transpose is None:
        return None
    if (order := attribute(transpose, "perm")) is not None:
        return list(order)
    shape = e.facts[transpose.inputs[0]].shape
    return None if shape is None else list(reversed(range(len(shape))))


@RULES.on("Transpose")
def merge_transposes(e: Editor, node: ir.Node) -> ir.Value | None:
    order, inner = order_of(e, node), made_by(node.inputs[0], "Transpose")
    if order is None or inner is None or (first := order_of(e, inner)) is None or len(first) != len(order):
        return node.inputs[0] if order is not None and order == sorted(order) else None
    order = [first[axis] for axis in order]
    return inner.inputs[0] if order == sorted(order) else e.add("Transpose", inner.inputs[0], perm=order)


@RULES.on("Squeeze")
def squeeze_before_transpose(e: Editor, node: ir.Node) -> ir.Value | None:
    """Where it then merges with the view before."""
    inner, axes = made_only_for(node, node.inputs[0], "Transpose"), integers(node, "axes", 1)
    if not inner or not axes or not (order := order_of(e, inner)) or not made_by(inner.inputs[0], *RESHAPING):
        return None
    if not all(-len(order) <= axis < len(order) for axis in axes):
        return None
    gone = sorted(order[axis] for axis in axes)
    kept = [axis for axis in order if axis not in gone]
    squeezed = e.add_with_axes("Squeeze", inner.inputs[0], gone)
    return (
        squeezed if kept == sorted(kept) else e.add("Transpose", squeezed, perm=np.argsort(np.argsort(kept)).tolist())
    )


@RULES.on(*UNARY, *BROADCASTING, "Clip")
def sink_transpose(e: Editor, node: ir.Node) -> ir.Value | None:
    moved = {x: inner for x in operands(node) if (inner := made_only_for(node, x, "Transpose"))}
    orders = [order_of(e, inner) for inner in moved.values()]
    if not orders or not (order := orders[0]) or any(other != order for other in orders):
        return None
    dtype = ir.DataType(attribute(node, "to")) if node.op_type == "Cast" else e.facts[node.outputs[0]].dtype
    if dtype is not None and not is_movable(dtype):
        return None
    turned = []
    for value in (x for x in operands(node) if x not in moved):
        shape, tensor = e.facts[value].shape, tensor_of(value)
        if shape is None or len(shape) > len(order):
            return None
        if any(size != 1 for size in shape):
            if (
                tensor is None
                or annotation_of(value)
                or tensor.dtype == ir.DataType.STRING
                or not (tensor.size <= SMALL or serves_only(value, node))
            ):
                return None
            turned.append(value)
    inputs: dict[ir.Value | None, ir.Value | None] = {x: inner.inputs[0] for x, inner in moved.items()}
    for value in turned:
        array = np.array(array_of(value), ndmin=len(order))
        inputs[value] = e.constant(array.transpose(np.argsort(order)))
    return e.add("Transpose", e.like(node, [inputs.get(x, x) for x in node.inputs]), perm=order)
