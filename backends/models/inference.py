"""ONNX's own inference of one node, and how much of it holds on onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import onnx
import onnx_ir as ir
from onnx import helper

from tracer.backends.models.operators import (
    BROADCASTING,
    REDUCTIONS,
    SMALL,
    UNARY,
    array_of,
    attribute,
    integers,
    op_of,
    operand,
    tensor_of,
)
from tracer.ir.dims import Dim, Shape

Sizes: TypeAlias = Sequence[Dim | None] | None
Inferred: TypeAlias = tuple[ir.DataType | None, Sizes]


class Fact(NamedTuple):
    """None is unknown, and so is the dtype of anything but a tensor. `content` is a short vector's or a scalar's."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    content: Shape | None = None


# Their sizes are copied from an operand's or stated outright, so there is nothing to round or to read in two ways.
_EXACT = UNARY.union(
    BROADCASTING,
    """ArgMax ArgMin BatchNormalization Bernoulli CastLike Clip ConstantOfShape CumProd CumSum DepthToSpace
    DequantizeLinear Det Dropout DynamicQuantizeLinear Expand Expm1 EyeLike Flatten GRU Gather GatherElements GatherND
    Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization Hardmax Identity
    InstanceNormalization LRN LSTM LayerNormalization Log1p LogSoftmax LpNormalization MatMul MatMulInteger
    MeanVarianceNormalization Pad QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike Reshape ReverseSequence RoiAlign RotaryEmbedding Scatter ScatterElements ScatterND
    Shape Size Softmax SpaceToDepth Split Swish Tile TopK Transpose Trilu Unsqueeze""".split(),
)
_OF_KNOWN_RANK = frozenset(
    """AffineGrid Attention BlackmanWindow CenterCropPad Col2Im Compress Concat DFT DeformConv HammingWindow HannWindow
    MaxRoiPool MaxUnpool MelWeightMatrix Multinomial NegativeLogLikelihoodLoss NonMaxSuppression NonZero OneHot Range
    Resize STFT Slice SoftmaxCrossEntropyLoss TensorScatter Unique Upsample""".split()
)
_WINDOWED = frozenset("AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv".split())


def infer(schema: onnx.defs.OpSchema, opset: int, node: ir.Node, given: Sequence[Fact]) -> list[Inferred]:
    """Raises what ONNX raises."""
    present = [(value, fact) for value, fact in zip(node.inputs, given) if value is not None]
    sizes = {str(size): size for _, fact in present for size in fact.shape or () if not isinstance(size, int)}
    types, data = {}, {}
    for value, fact in present:
        shape = None if fact.shape is None else [x if isinstance(x, int) else str(x) for x in fact.shape]
        types[value.name or ""] = helper.make_tensor_type_proto(int(fact.dtype or 0), shape)
        if (tensor := tensor_of(value)) is not None and tensor.size <= SMALL:
            data[value.name or ""] = ir.serde.serialize_tensor(tensor)
    imports = [helper.make_opsetid("", opset)]
    found = onnx.shape_inference.infer_node_outputs(schema, ir.serde.serialize_node(node), types, data, None, imports)
    return [_read(found.get(value.name or ""), sizes) for value in node.outputs]


def _read(type: onnx.TypeProto | None, sizes: Mapping[str, Dim]) -> Inferred:
    if type is None or not type.tensor_type.elem_type:
        return None, None
    tensor = type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else sizes.get(dim.dim_param)
        for dim in tensor.shape.dim
    ]
    return ir.DataType(tensor.elem_type), shape if tensor.HasField("shape") else None


def believed(node: ir.Node, given: Sequence[Fact], sizes: Sizes) -> Sizes:
    """The part of a result's inferred sizes that is known to be right. For an operator not named here, nothing."""
    op, first = op_of(node), given[0] if given else None
    if sizes is None or op in _EXACT or first is None:
        return sizes if op in _EXACT else None
    if op in _WINDOWED:
        return sizes if _slides_plainly(node, given) else [size if n < 2 else None for n, size in enumerate(sizes)]
    if op in REDUCTIONS or op == "Squeeze":
        axes = integers(node, "axes", 1, [])
        return sizes if axes or (axes is not None and op != "Squeeze") else None
    if op == "Resize":
        rounded = _rounded_axes(node, len(sizes))
        return [None if axis in rounded else size for axis, size in enumerate(sizes)]
    if (op == "NonZero" and first.shape) or (op == "Range" and first.dtype and first.dtype.is_integer()):
        return sizes
    return [None] * len(sizes) if op in _OF_KNOWN_RANK else None


def _slides_plainly(node: ir.Node, given: Sequence[Fact]) -> bool:
    """Whether the padding is beyond doubt, and the window fits."""
    padding, pads = attribute(node, "auto_pad", "NOTSET"), attribute(node, "pads", ())
    if attribute(node, "ceil_mode") or attribute(node, "output_shape") or (padding != "NOTSET" and any(pads)):
        return False
    if node.op_type == "ConvTranspose":
        return bool(padding == "NOTSET")
    lengths = (given[0].shape or ())[2:]
    dilations = attribute(node, "dilations") or [1] * len(lengths)
    if padding not in ("NOTSET", "VALID"):
        return set(dilations) == {1} and 0 not in lengths
    weights = given[3 if node.op_type == "QLinearConv" else min(1, len(given) - 1)].shape or ()
    kernel = attribute(node, "kernel_shape") or weights[2:]
    return not any(
        isinstance(room := length + sum(pads[axis :: len(lengths)]) - (width - 1) * dilation, int) and room < 1
        for axis, (length, width, dilation) in enumerate(zip(lengths, kernel, dilations))
    )


def _rounded_axes(resize: ir.Node, rank: int) -> list[int]:
    axes = [axis % rank for axis in attribute(resize, "axes", range(rank))]
    scales = array_of(operand(resize, 1 if len(resize.inputs) == 2 else 2))
    if scales is None or not scales.size:
        is_stated = operand(resize, 3) and attribute(resize, "keep_aspect_ratio_policy", "stretch") == "stretch"
        return [] if is_stated else axes
    crops = attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize"
    return [axis for axis, scale in zip(axes, scales.flat) if crops or scale % 1]
