"""Computes what depends on constants alone, unless storing the result would swell the model.

A result of over 64 elements is stored only if it frees as many bytes, so neither a broadcast nor a second copy of a
weight is. Random operators, quantization, annotated weights, nodes that fail, and initializers that a caller can
override are not folded. float16 is rounded after each operator, where onnxruntime's CPU provider would keep float32 in
between.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx import helper

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.inference import Sizes
from tracer.backends.models.operators import (
    RESHAPING,
    SMALL,
    annotation_of,
    array_of,
    attribute,
    is_pure,
    op_of,
    operands,
    tensor_of,
)
from tracer.backends.standard.session import start
from tracer.ir.graph import DTYPES, Array

RULES = Rules()
# Runtimes find quantized layers by the pairs of nodes around them.
_NEVER_FOLDED = ("Constant", "Identity", "QuantizeLinear", "DequantizeLinear")
# The size of their results is known only afterwards, and is bounded by their operands'.
_SELECTING = ("NonZero", "Unique", "Compress", "Slice")


@RULES.on("Constant")
def store_constant(e: Editor, node: ir.Node) -> ir.Value | None:
    tensor = tensor_of(node.outputs[0])
    is_needed = node.outputs[0].is_graph_output()
    return None if tensor is None or is_needed else e.constant(tensor, f"{node.outputs[0].name}/value")


@RULES.on("Range")
def range_of_scalars(e: Editor, node: ir.Node) -> ir.Value | None:
    """onnxruntime runs Range on vectors of one element, but will not load it once they are all constants."""
    arrays = [array for value in node.inputs if (array := array_of(value)) is not None and array.size == 1]
    if len(arrays) != 3 or not any(array.ndim for array in arrays):
        return None
    return e.add("Range", *(e.constant(array.reshape(())) for array in arrays))


@RULES.on()
def fold_constants(e: Editor, node: ir.Node) -> Sequence[ir.Value] | None:
    op = op_of(node)
    if op in _NEVER_FOLDED or not _has_constant_operands(node) or not is_pure(node, e.opset):
        return None
    if any(map(annotation_of, operands(node))):
        return None
    facts = [e.facts[value] for value in node.outputs]
    if not all(
        value.name and fact.dtype and fact.dtype != ir.DataType.STRING for value, fact in zip(node.outputs, facts)
    ):
        return None
    dtypes = [fact.dtype.numpy() for fact in facts if fact.dtype]
    shapes = [_fixed(fact.shape) for fact in facts]
    likely = [_fixed(e.facts.estimates.get(x)) if shape is None else shape for x, shape in zip(node.outputs, shapes)]
    counts = [math.prod(shape) for shape in likely if shape is not None]
    if _swells(node, counts, dtypes) if len(counts) == len(facts) else op not in _SELECTING:
        return None
    results: Sequence[Array] | None
    if (
        shapes[0] is not None
        and facts[0].content is not None
        and all(isinstance(item, int) for item in facts[0].content)
    ):
        results = [np.array(facts[0].content, dtypes[0]).reshape(shapes[0])]
    elif (
        shapes[0] is not None and (op in RESHAPING or op == "Transpose") and (x := array_of(node.inputs[0])) is not None
    ):
        results = [x.transpose(attribute(node, "perm")) if op == "Transpose" else x.reshape(shapes[0])]
    else:
        results = _run(node, e.opset, dtypes)
    if results is None or _swells(node, [result.size for result in results], dtypes):
        return None
    return [e.constant(result, f"{value.name}/value") for value, result in zip(node.outputs, results)]


def _fixed(sizes: Sizes) -> list[int] | None:
    fixed = [size for size in sizes or () if isinstance(size, int)]
    return fixed if sizes is not None and len(fixed) == len(sizes) else None


def _has_constant_operands(node: ir.Node) -> bool:
    return all(tensor_of(value) is not None for value in operands(node))


def _swells(node: ir.Node, counts: Sequence[int], dtypes: Sequence[np.dtype]) -> bool:
    """An operand pays for the result if it goes away, and in equal shares if other folds use it too."""
    if sum(counts) <= SMALL:
        return False
    freed = 0.0
    for value in set(operands(node)):
        users = value.consumers()
        if (
            (tensor := tensor_of(value)) is not None
            and not value.is_graph_output()
            and all(map(_has_constant_operands, users))
        ):
            freed += tensor.nbytes / len(users)
    return sum(count * dtype.itemsize for count, dtype in zip(counts, dtypes)) > freed


def _run(node: ir.Node, opset: int, dtypes: Sequence[np.dtype]) -> list[Array] | None:
    """The runtime itself says what an operator means. None if it fails: then it fails when the model runs."""
    feeds = {value.name: array for value in operands(node) if (array := array_of(value)) is not None}
    if len(feeds) < len(set(operands(node))) or any(
        x not in DTYPES.values() for x in [*dtypes, *(x.dtype for x in feeds.values())]
    ):
        return None
    if node.op_type in ("Div", "Mod") and _may_trap(*(feeds[value.name] for value in operands(node))):
        return None
    inputs = [
        helper.make_tensor_value_info(name or "", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(value.name or "") for value in node.outputs]
    graph = helper.make_graph([ir.serde.serialize_node(node)], "fold", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    try:
        results = start(model.SerializeToString(), threads=1).run(None, feeds)
    except Exception:  # onnxruntime's exceptions share no narrower base.
        return None
    return [result.view(dtype) for result, dtype in zip(results, dtypes)]


def _may_trap(dividend: Array, divisor: Array) -> bool:
    """Dividing the least integer by -1 kills the process."""
    return dividend.dtype.kind == "i" and bool(
        np.any(divisor == -1) and np.any(dividend == np.iinfo(dividend.dtype).min)
    )
