"""Lowerings of convolutions and pooling.

onnxruntime has Conv, ConvTranspose and AveragePool only for float32, and no operator for a weight's gradient.
Those cases are matrix products and sums of gathered patches.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tracer.backends.standard.lowering.emitter import FLOAT32, Emitter, Tensor
from tracer.backends.standard.lowering.selection import pick
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import FLOAT64, Node
from tracer.ir.primitives.convolutions import Ints


def _padded(x: Tensor, before: Shape, after: Shape) -> Tensor:
    """On the spatial axes."""
    return x if set(before + after) == {0} else x.op("Pad", x.emitter.sizes((0, 0, *before, 0, 0, *after)))


def _spaced(emitter: Emitter, count: Dim, step: int) -> Tensor:
    return emitter.op("Range", *map(emitter.size, (0, count * step, step)))


def _places(emitter: Emitter, width: Dim, count: Dim, stride: int, gap: int) -> Tensor:
    """Along one axis, where each tap of each window lies."""
    return _spaced(emitter, width, gap).unsqueeze(1) + _spaced(emitter, count, stride)


def _patches(x: Tensor, window: Shape, counts: Shape, strides: Ints, dilation: Ints) -> Tensor:
    """Of a padded array. Each spatial axis becomes two: the tap, and the window."""
    for axis, steps in enumerate(zip(window, counts, strides, dilation)):
        x = x.take(_places(x.emitter, *steps), 2 + 2 * axis)
    return x


def _columns(node: Node, x: Tensor, weight: Shape, y: Shape) -> Tensor:
    """For each group, a matrix with a column for each window of each example."""
    attrs, end = node.attrs, 2 * len(y) - 2
    x = _padded(x, attrs["padding"], attrs["padding"])
    patches = _patches(x, weight[2:], y[2:], attrs["strides"], attrs["dilation"])
    turned = patches.transpose([1, *range(2, end, 2), 0, *range(3, end, 2)])
    return turned.reshape((attrs["groups"], dims.product(weight[1:]), y[0] * dims.product(y[2:])))


def _swapped(x: Tensor, rank: int) -> Tensor:
    return x.transpose([1, 0, *range(2, rank)])


def _by_group(node: Node, x: Tensor, shape: Shape) -> Tensor:
    return x.reshape((node.attrs["groups"], shape[0] // node.attrs["groups"], dims.product(shape[1:])))


def _result_by_group(node: Node, y: Tensor, shape: Shape) -> Tensor:
    return _by_group(node, _swapped(y, len(shape)), (shape[1], shape[0], *shape[2:]))


def _steps(node: Node, window: Shape) -> dict[str, Shape | int]:
    attrs = node.attrs
    steps = {"strides": attrs["strides"], "pads": attrs["padding"] * 2, "dilations": attrs["dilation"]}
    return {"kernel_shape": window, **steps, "group": attrs["groups"]}


def _convolve(node: Node, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    kernel, shape = node.inputs[1].shape, node.output.shape
    if x.dtype != FLOAT64:
        return x.op("Conv", weight, *bias, dtype=x.dtype, **_steps(node, kernel[2:]))
    product = _by_group(node, weight, kernel).op("MatMul", _columns(node, x, kernel, shape))
    return _swapped(product.reshape((shape[1], shape[0], *shape[2:])), len(shape))


def _to_weight(node: Node, x: Tensor, y: Tensor) -> Tensor:
    kernel, shape = node.output.shape, node.inputs[1].shape
    columns = _columns(node, x, kernel, shape).transpose([0, 2, 1])
    return _result_by_group(node, y, shape).op("MatMul", columns).reshape(kernel)


def _to_input(node: Node, y: Tensor, weight: Tensor) -> Tensor:
    (shape, kernel), attrs = (value.shape for value in node.inputs), node.attrs
    axes = list(zip(attrs["space"], kernel[2:], shape[2:], attrs["strides"], attrs["padding"], attrs["dilation"]))
    # The elements past the last window.
    rest = tuple(size + 2 * pad - (width - 1) * gap - 1 - (n - 1) * step for size, width, n, step, pad, gap in axes)
    if y.dtype == FLOAT32 and not dims.symbols(*rest) and len(axes) <= 2:
        x = y.op("ConvTranspose", weight, dtype=y.dtype, output_padding=rest, **_steps(node, kernel[2:]))
        # onnxruntime would carry WebGPU's layout on to the masks of a gradient, which only the CPU can transpose.
        # It stops at a `Reshape`, which copies nothing.
        return x.reshape((node.output.size,)).reshape(node.output.shape) if y.emitter.is_on_device else x
    emitter, rank, channels = y.emitter, len(axes), node.output.shape[1]
    product = _by_group(node, weight, kernel).transpose([0, 2, 1]).op("MatMul", _result_by_group(node, y, shape))
    paired = [n for axis in range(rank) for n in (1 + axis, 2 + rank + axis)]
    shares = product.reshape((channels, *kernel[2:], shape[0], *shape[2:])).transpose([1 + rank, 0, *paired])
    shares = shares.reshape((shape[0], channels, *(width * n for width, n in zip(kernel[2:], shape[2:]))))
    # A tap that no window has on an element reads this zero.
    shares = _padded(shares, (0,) * rank, (1,) * rank)
    for axis, (size, width, count, stride, pad, gap) in enumerate(axes, 2):
        tap = emitter.arange(width).unsqueeze(1)
        start = emitter.arange(size) + pad - _spaced(emitter, width, gap).unsqueeze(1)
        position = start / stride
        is_real = (start >= 0) & (position < emitter.size(count)) & (position * stride).equals(start)
        places = pick(is_real, tap * emitter.size(count) + position, emitter.size(width * count))
        shares = shares.take(places, axis).reduce("ReduceSum", [axis])
    return shares


def _pool(op_type: str, node: Node, x: Tensor, **more: int) -> Tensor:
    attrs = node.attrs
    pads = attrs["before"] + attrs["after"]
    return x.op(op_type, dtype=x.dtype, kernel_shape=attrs["window"], strides=attrs["strides"], pads=pads, **more)


def _max_pool(node: Node, x: Tensor) -> Tensor:
    """onnxruntime's MaxPool skips NaN, and for a window of -inf gives the least finite number."""
    kind = _pool("MaxPool", node, pick(x.isnan(), 2, (x > -math.inf).cast(FLOAT32)))
    return pick(kind > 1, math.nan, pick(kind < 1, -math.inf, _pool("MaxPool", node, x)))


def _average_pool(node: Node, x: Tensor) -> Tensor:
    attrs, rank = node.attrs, node.output.ndim - 2
    if x.dtype == FLOAT32:
        return _pool("AveragePool", node, x, count_include_pad=attrs["counts_padding"])

    def total(terms: Tensor) -> Tensor:
        whole = _padded(terms, attrs["before"], attrs["after"])
        patches = _patches(whole, attrs["window"], node.output.shape[2:], attrs["strides"], (1,) * rank)
        return patches.reduce("ReduceSum", range(2, 2 + 2 * rank, 2))

    ones = x.emitter.full((1, 1, *node.inputs[0].shape[2:]), 1, x.dtype)
    return total(x) / (math.prod(attrs["window"]) if attrs["counts_padding"] else total(ones))


WINDOWS: dict[str, Callable[..., Tensor]] = {
    "convolve": _convolve,
    "convolve_to_input": _to_input,
    "convolve_to_weight": _to_weight,
    "max_pool": _max_pool,
    "average_pool": _average_pool,
}
