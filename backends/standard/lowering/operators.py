"""Lowerings of the primitives that stand for one ONNX operator, which only the graphs of files have."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracer.backends.standard.lowering.emitter import FLOAT32, Tensor
from tracer.ir import dims
from tracer.ir.graph import FLOAT64, Node

# onnxruntime's float32 softmax keeps running totals, which lose a digit and more on longer rows.
_LONGEST_SOFTMAX = 1 << 18


def _setting(x: Tensor) -> float:
    assert x.constant is not None
    return float(x.constant)


def _softmax(node: Node, x: Tensor) -> Tensor:
    axis, shape = node.attrs["axis"], node.output.shape
    # A free size is taken to be a length of text if there are many rows, and may be any number of samples if not.
    is_short = dims.proves(_LONGEST_SOFTMAX, shape[axis]) or (len(shape) > 1 and not isinstance(shape[axis], int))
    if node.op == "softmax":
        return (x if is_short else x.cast(FLOAT64)).op("Softmax", axis=axis)
    if is_short:
        return x.op("LogSoftmax", axis=axis)
    # The float64 LogSoftmax loses NaNs.
    axes = x.emitter.sizes([axis])
    shifted = x - x.op("ReduceMax", axes)
    return shifted - shifted.op("Exp").cast(FLOAT64).op("ReduceSum", axes).op("Log").cast(FLOAT32)


def _normalization(node: Node, x: Tensor, epsilon: Tensor, *weights: Tensor) -> Tensor:
    op_type = "LayerNormalization" if node.op == "layer_norm" else "RMSNormalization"
    return x.op(op_type, *weights, axis=node.attrs["axis"] - node.output.ndim, epsilon=_setting(epsilon))


def _pad(node: Node, x: Tensor, *fill: Tensor) -> Tensor:
    return x.op("Pad", x.emitter.sizes(node.attrs["before"] + node.attrs["after"]), *fill, mode=node.attrs["mode"])


def _resize(node: Node, x: Tensor) -> Tensor:
    scales = x.emitter.constant(np.array(node.attrs["scales"], FLOAT32))
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return x.emitter.add("Resize", [x, None, scales], [x.dtype], **modes).outputs[0]


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "relu": lambda node, x: x.op("Relu"),
    "clip": lambda node, x, low, high: x.op("Clip", low, high),
    "gelu": lambda node, x: x.op("Gelu", **node.attrs),
    "softmax": _softmax,
    "log_softmax": _softmax,
    "layer_norm": _normalization,
    "rms_norm": _normalization,
    "attention": lambda node, scale, queries, *rest: queries.op("Attention", *rest, scale=_setting(scale)),
    "pad": _pad,
    "resize": _resize,
    "gather_elements": lambda node, x, indices: x.op("GatherElements", indices, **node.attrs),
}
