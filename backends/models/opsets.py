"""Moves models from one opset to another."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from tracer.backends.errors import ModelError
from tracer.backends.models import protos
from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.facts import Facts
from tracer.backends.models.operators import REDUCTIONS, array_of, attribute, integers, schema_of
from tracer.backends.models.passes.control import inline_functions

# ONNX's converter does not know these ways down.
_OLDER = Rules()
# Nor that Resize and Upsample placed their samples otherwise before this opset.
_MODERN_RESIZE = 11
_OLD_RESIZE = Rules()


def _has(e: Editor, op: str, name: str) -> bool:
    return (schema := schema_of(op, e.opset)) is not None and name in schema.attributes


@_OLDER.on("Squeeze", "Unsqueeze", *REDUCTIONS)
def axes_as_attribute(e: Editor, node: ir.Node) -> ir.Value | None:
    if not _has(e, node.op_type, "axes") or (axes := integers(node, "axes", 1, [])) is None:
        return None
    attributes: dict[str, Any] = {"axes": axes} if axes else {}
    attributes |= {"keepdims": attribute(node, "keepdims", 1)} if node.op_type in REDUCTIONS else {}
    dtype = e.facts[node.inputs[0]].dtype
    if node.op_type not in REDUCTIONS or dtype is None or dtype.itemsize > 1 or e.opset > 11:
        return e.add(node.op_type, node.inputs[0], **attributes)
    wide = e.add("Cast", node.inputs[0], to=int(ir.DataType.INT32))
    return e.add("Cast", e.add(node.op_type, wide, **attributes), to=int(dtype))


@_OLDER.on("Reshape")
def reshape_without_zeros(e: Editor, node: ir.Node) -> ir.Value | None:
    if "allowzero" not in node.attributes or _has(e, "Reshape", "allowzero"):
        return None
    if 0 in (integers(node, "", 1) or ()) and (dtype := e.facts[node.inputs[0]].dtype):
        return e.add("Expand", e.constant(np.zeros((), dtype.numpy())), node.inputs[1])
    return e.add("Reshape", *node.inputs)


@_OLDER.on("Shape")
def slice_whole_shape(e: Editor, node: ir.Node) -> ir.Value | None:
    if not node.attributes or _has(e, "Shape", "start"):
        return None
    ends = (e.integers([attribute(node, name, default)]) for name, default in (("start", 0), ("end", 2**63 - 1)))
    return e.add("Slice", e.add("Shape", node.inputs[0]), *ends)


@_OLDER.on("LessOrEqual", "GreaterOrEqual")
def compare_twice(e: Editor, node: ir.Node) -> ir.Value | None:
    if schema_of(node.op_type, e.opset) is not None:
        return None
    return e.add("Or", e.add(node.op_type.removesuffix("OrEqual"), *node.inputs), e.add("Equal", *node.inputs))


@_OLD_RESIZE.on("Resize")
def resize_as_before(e: Editor, node: ir.Node) -> ir.Value:
    """The nearest sample was the one before along an axis that grows, and the one after along one that shrinks."""
    x, scales, mode = node.inputs[0], node.inputs[2], attribute(node, "mode", "nearest")
    known = array_of(scales)

    def resize(x: ir.Value | None, scales: ir.Value | None, rounding: str) -> ir.Value:
        how = {"mode": mode, "nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
        return e.add("Resize", x, None, scales, **how)

    if mode != "nearest" or (known is not None and np.all(known >= 1)):
        return resize(x, scales, "floor")
    one = e.constant(np.ones((), np.float32))
    return resize(resize(x, e.add("Min", scales, one), "ceil"), e.add("Max", scales, one), "floor")


def respell(model: ir.Model, opset: int) -> None:
    """Moves a model of our own writing, whose operators mean the same at every opset that has them."""
    is_older = opset < model.opset_imports[""]
    model.opset_imports[""] = opset
    if is_older:
        Editor(model).apply(_OLDER, also_malformed=True)
        if problem := protos.complaint(model):
            raise ModelError(f"opset {opset} cannot express it ({problem})")


def upgraded(model: ir.Model, opset: int) -> ir.Model:
    """A copy at a later opset, with its functions inlined. It fails if an output breaks the promise of its rank."""
    copy = _converted(model, opset)
    if ranks := Facts(model).update_all().promised_ranks():
        e = Editor(copy)
        copy.graph.append(end := ir.node("Identity", [None]))
        e.anchor = end
        for position, rank in ranks.items():
            value = copy.graph.outputs[position]
            check = ir.node(
                "Reshape", [e.add("Shape", value), e.integers([rank])], {"allowzero": 1}, name="declared_rank"
            )
            copy.graph.outputs[position] = e.add("Reshape", value, e.insert(check).outputs[0], allowzero=1)
            value.shape = None
        copy.graph.remove(end)
    return copy


def _converted(model: ir.Model, opset: int) -> ir.Model:
    copy, stubs = model.clone(), protos.Stubs()
    inline_functions(Editor(copy))
    if (own := copy.opset_imports.setdefault("", opset)) == opset:
        return copy
    if copy.functions:
        raise ModelError(f"its functions cannot be converted from opset {own} to {opset}")
    # The converter would go by these, which may be stale.
    for value in (value for node in copy.graph.all_nodes() for value in node.outputs if not value.is_graph_output()):
        value.shape = None
    try:
        converted = onnx.version_converter.convert_version(protos.to_proto(copy, stubs), opset)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"it cannot be converted from opset {own} to {opset}: {error}") from None
    result = stubs.restored(protos.from_proto(converted))
    if own < _MODERN_RESIZE <= opset:
        Editor(result).apply(_OLD_RESIZE, also_malformed=True)
    return result
