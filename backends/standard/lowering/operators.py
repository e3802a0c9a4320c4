"""Lowerings of the primitives that stand for one ONNX operator, which only the graphs of files have."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracer.backends.standard.lowering.emitter import FLOAT32, Tensor
from tracer.ir.graph import Node


def _setting(x: Tensor) -> float:
    assert x.constant is not None
    return float(x.constant)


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
    "softmax": lambda node, x: x.op("Softmax", **node.attrs),
    "log_softmax": lambda node, x: x.op("LogSoftmax", **node.attrs),
    "layer_norm": _normalization,
    "rms_norm": _normalization,
    "attention": lambda node, scale, queries, *rest: queries.op("Attention", *rest, scale=_setting(scale)),
    "pad": _pad,
    "resize": _resize,
    "gather_elements": lambda node, x, indices: x.op("GatherElements", indices, **node.attrs),
}
