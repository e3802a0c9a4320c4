"""Folds biases, scales, batch norms, transposes and padding into Gemm and Conv, and padding into pools.

Activations stay, since no standard operator takes one. A constant `Pad` of the spatial axes is folded where the results
are the same: zeros into `Conv`, `LpPool` and `AveragePool`, and the least value of an integer type into `MaxPool`. It
stays if `auto_pad` is `SAME_UPPER` or `SAME_LOWER`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import (
    SMALL,
    annotation_of,
    array_of,
    attribute,
    integers,
    is_used,
    made_only_for,
    op_of,
    operand,
    operands,
    serves_only,
)
from tracer.backends.models.passes.transposes import order_of
from tracer.ir.graph import Array

RULES, HALF_PRECISION = Rules(), Rules()
_FLOATS = (ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_GEMM_WITHOUT_BIAS = 11


def _is_matrix_product(e: Editor, node: ir.Node) -> bool:
    facts = [e.facts[value] for value in node.inputs[:2]]
    return all(fact.dtype in _FLOATS and (node.op_type == "Gemm" or len(fact.shape or ()) == 2) for fact in facts)


def _gemm(e: Editor, product: ir.Node, inputs: list[ir.Value | None], **changes: float) -> ir.Value:
    attributes = {name: found.value for name, found in product.attributes.items()}
    return e.add("Gemm", *inputs, **attributes | changes)


@RULES.on("MatMul", "Gemm")
def fuse_transpose(e: Editor, node: ir.Node) -> ir.Value | None:
    if e.opset < _GEMM_WITHOUT_BIAS and not operand(node, 2):
        return None
    inputs, flags = list(node.inputs), {}
    for position, flag in enumerate(("transA", "transB")):
        inner = made_only_for(node, inputs[position], "Transpose")
        if inner and order_of(e, inner) == [1, 0]:
            inputs[position], flags[flag] = inner.inputs[0], 1 - attribute(node, flag, 0)
    return _gemm(e, node, inputs, **flags) if flags and _is_matrix_product(e, node) else None


@RULES.on("Add")
def fuse_bias(e: Editor, node: ir.Node) -> ir.Value | None:
    for result, bias in (node.inputs, node.inputs[::-1]):
        product = made_only_for(node, result, "MatMul", "Gemm")
        if product is None or result is bias or operand(product, 2) or not _is_matrix_product(e, product):
            continue
        shape, own = e.facts[result].shape, e.facts[bias].shape
        if shape and own is not None and len(own) <= 2 and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1])):
            return _gemm(
                e, product, [*product.inputs[:2], bias], **{"beta": 1.0} if "beta" in product.attributes else {}
            )
    return None


@RULES.on("Add", "Mul")
def fuse_channel_constant(e: Editor, node: ir.Node) -> ir.Value | None:
    for result, other in (node.inputs, node.inputs[::-1]):
        layer, rank = made_only_for(node, result, *_LAYERS), len(e.facts[result].shape or ())
        if layer is None or (array := array_of(other)) is None or rank < max(2, array.ndim):
            continue
        if np.array(array, ndmin=rank, copy=None).shape[1] == array.size:
            term = array.reshape(-1).astype(np.float64)
            if node.op_type == "Add":
                return _scaled(e, layer, None, term)
            return _scaled(e, layer, term, None, keeps_zero_signs=not _is_shifted(node.outputs[0]))
    return None


def _is_shifted(value: ir.Value) -> bool:
    """Whether all that is done with it is to add constants after which the sign of a zero is gone."""
    for user, position in value.uses():
        term = array_of(user.inputs[1 - position]) if op_of(user) == "Add" else None
        if term is None or np.any(np.signbit(term) & (term == 0)):
            return False
    return not value.is_graph_output()


@RULES.on("BatchNormalization")
def fuse_batch_norm(e: Editor, node: ir.Node) -> ir.Value | None:
    layer = made_only_for(node, node.inputs[0], *_LAYERS)
    arrays = [array.astype(np.float64) for x in node.inputs[1:] if (array := array_of(x)) is not None]
    is_training = attribute(node, "training_mode") or any(x.name or is_used(x) for x in node.outputs[1:])
    # Before opset 9, `spatial=0` asks for statistics of each element, not of each channel.
    if layer is None or len(arrays) != 4 or is_training or not attribute(node, "spatial", 1):
        return None
    gain, shift, mean, variance = arrays
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return _scaled(e, layer, scale, shift - mean * scale)


def _scaled(
    e: Editor, layer: ir.Node, scale: Array | None, shift: Array | None, keeps_zero_signs: bool = False
) -> ir.Value | None:
    """A layer that gives `layer * scale + shift`, channel by channel."""
    x, kernel = operands(layer)[:2]
    weights, bias = array_of(kernel), array_of(operand(layer, 2))
    is_product = layer.op_type in ("Gemm", "MatMul")
    if weights is None or e.facts[kernel].dtype not in _FLOATS or (bias is None and operand(layer, 2)):
        return None
    if (
        not _is_matrix_product(e, layer)
        if is_product
        else layer.op_type != "Conv" and attribute(layer, "group", 1) != 1
    ):
        return None
    if any(map(annotation_of, operands(layer)[1:])):
        return None
    axis = 0 if layer.op_type == "Conv" or attribute(layer, "transB") else 1
    channels, dtype = weights.shape[axis], weights.dtype
    if any(part is not None and part.size not in (1, channels) for part in (scale, shift)):
        return None
    total = np.zeros(channels) if bias is None else np.zeros(channels) + bias * np.float64(attribute(layer, "beta", 1))
    with np.errstate(all="ignore"):
        if scale is not None:
            # Scaling a shared weight would store it twice, and a zero or an infinity would not distribute.
            if not (serves_only(kernel, layer) or weights.size <= SMALL) or not np.all(scale):
                return None
            spread = scale.reshape([-1 if n == axis else 1 for n in range(weights.ndim)])
            scaled = (weights * spread).astype(dtype, copy=False)
            # Below the normal numbers a weight loses its digits, which a large input would bring to light.
            if np.any((abs(scaled) < np.finfo(dtype).smallest_normal) & (weights != 0)):
                return None
            # A sum of zeros is 0.0 whatever the signs of the weights, but a negative scale makes that -0.0.
            if keeps_zero_signs and np.any((scale < 0) & (total == 0)):
                return None
            weights = scaled
            total = total * scale
        total = (total if shift is None else total + shift).astype(dtype)
    if not np.isfinite(total).all() or not np.isfinite(weights).all():
        return None
    inputs: list[ir.Value | None] = [x, kernel if scale is None else e.constant(weights, f"{kernel.name}/scaled")]
    inputs += [] if bias is None and shift is None else [e.constant(total, f"{layer.name}/bias")]
    if (layer.op_type == "MatMul" and len(inputs) == 2) or not is_product:
        return e.like(layer, inputs)
    return _gemm(e, layer, inputs, **{"beta": 1.0} if "beta" in layer.attributes else {})


@RULES.on("Conv", "AveragePool", "LpPool", "MaxPool")
def fuse_padding(e: Editor, node: ir.Node) -> ir.Value | None:
    pad = made_only_for(node, node.inputs[0], "Pad")
    if pad is None or attribute(pad, "mode", "constant") != "constant" or operand(pad, 3):
        return None
    pads = integers(pad, "pads", 1)
    fill = array_of(pad.inputs[2]) if operand(pad, 2) else np.array(attribute(pad, "value", 0))
    if not pads or min(pads) < 0 or fill is None or not np.all(fill == _own_fill(e, node)):
        return None
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    added = before[2:] + after[2:]
    own, rule = attribute(node, "pads", [0] * len(added)), attribute(node, "auto_pad", "NOTSET")
    if any(before[:2] + after[:2]) or len(own) != len(added):
        return None
    if rule != "NOTSET" and (rule != "VALID" or any(own) or attribute(node, "ceil_mode")):
        return None
    total = [a + b for a, b in zip(added, own)]
    if node.op_type != "Conv" and not _pools_alike(node, e.facts[pad.inputs[0]].shape, own, total):
        return None
    attributes = {name: found.value for name, found in node.attributes.items() if name != "auto_pad"}
    attributes |= {"pads": total, "count_include_pad": 1} if node.op_type == "AveragePool" else {"pads": total}
    return e.add(node.op_type, pad.inputs[0], *node.inputs[1:], **attributes)


def _own_fill(e: Editor, node: ir.Node) -> int | None:
    """The value that the operator's own padding stands for, if one does."""
    if node.op_type != "MaxPool":
        return 0
    # Not -inf for floats: onnxruntime then gives other results for windows with a NaN, or with nothing but -inf.
    dtype = e.facts[node.inputs[0]].dtype
    return int(np.iinfo(dtype.numpy()).min) if dtype is not None and dtype.is_integer() else None


def _pools_alike(pool: ir.Node, shape: Sequence[object] | None, own: Sequence[int], total: Sequence[int]) -> bool:
    """Whether a pool that pads by `total` has the windows and the results that it has after a Pad."""
    kernel = list(attribute(pool, "kernel_shape", ()))
    # onnxruntime does not load a pool whose padding is as wide as its kernel.
    if len(total) != 2 * len(kernel) or any(size >= width for size, width in zip(total, kernel * 2)):
        return False
    # Rounding up adds a last window, unless that would start in the pool's own padding.
    ends = zip(own[len(kernel) :], total[len(kernel) :], attribute(pool, "strides", ()))
    if attribute(pool, "ceil_mode") and any(old != new and stride > 1 for old, new, stride in ends):
        return False
    if pool.op_type == "MaxPool":
        # Indices count the elements of a Pad, and a window with gaps may hold nothing but padding.
        return not any(map(is_used, pool.outputs[1:])) and set(attribute(pool, "dilations", ())) <= {1}
    if pool.op_type != "AveragePool":
        return True
    # With a stride, onnxruntime gives one window even if the padded input is too short, and divides it differently.
    rank = len(kernel)
    strides, dilations = (attribute(pool, name, [1] * rank) for name in ("strides", "dilations"))
    sizes = [size if isinstance(size, int) else 1 for size in (shape or [None] * rank)[-rank:]]
    for size, before, after, width, stride, gap in zip(sizes, total, total[rank:], kernel, strides, dilations):
        if stride > 1 and before + size + after <= (width - 1) * gap:
            return False
    # An average counts either all of its padding or none.
    return bool(attribute(pool, "count_include_pad")) or not any(own)


@HALF_PRECISION.on("Conv", "ConvTranspose")
def convolve_in_float16(e: Editor, node: ir.Node) -> ir.Value | None:
    """The IR's pass does the same for matrix products."""
    if e.facts[node.inputs[0]].dtype != ir.DataType.FLOAT:
        return None
    arrays = {value: array for value in operands(node) if (array := array_of(value)) is not None}
    if any(np.any(abs(array) > np.finfo(np.float16).max) for array in arrays.values()):
        return None
    halves = [
        e.constant(arrays[x].astype(np.float16), f"{x.name}/float16")
        if x in arrays
        else e.add("Cast", x, to=int(ir.DataType.FLOAT16))
        for x in operands(node)
    ]
    return e.add("Cast", e.like(node, halves), to=int(ir.DataType.FLOAT))
