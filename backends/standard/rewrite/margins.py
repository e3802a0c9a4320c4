"""Recognises padding and the repeating of pixels, for ONNX's `Pad` and `Resize`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.backends.standard.rewrite.context import Context, Rules, partial_axes, unbroadcast
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Array, Node, Value
from tracer.ir.interpreter import Interpreter
from tracer.ir.primitives import ELEMENTWISE, VIEWS

RULES = Rules()
_PADDED = tuple(map(np.dtype, "float32 float64 int32 int64 int8 uint8".split()))
_RESIZED = tuple(map(np.dtype, "float32 uint8".split()))
_WRAP_FROM = 19
# `Resize` computes positions in float32.
_LONGEST_RESIZED, _SMALLEST_IMAGE = 1 << 20, 1 << 10
_LONGEST_COMPARED, _DEEPEST = 1 << 24, 10


def _computed(index: Value, machine: Interpreter, depth: int = _DEEPEST) -> Array | None:
    """The elements of an array that depends on constants alone."""
    node = index.made_by("constant", "arange", *ELEMENTWISE, *VIEWS)
    if index not in machine.arrays:
        if (
            not node
            or not depth
            or node.symbols()
            or any(_computed(x, machine, depth - 1) is None for x in node.inputs)
        ):
            return None
        machine.step(node)
    return machine.arrays[index]


def _positions(part: Value, x: Value, axis: int, whole: Array) -> Array | None:
    """Where along `axis` of `x` each position of `part` comes from."""
    if part is x:
        return whole
    node = part.made_by("slice", "gather")
    earlier = _positions(node.inputs[0], x, axis, whole) if node else None
    if node is None or earlier is None:
        return None
    if node.op == "slice":
        start, step, count = node.attrs["starts"][axis], node.attrs["steps"][axis], part.shape[axis]
        is_along = set(partial_axes(node)) <= {axis} and isinstance(start, int) and isinstance(count, int)
        index = start + step * np.arange(dims.evaluate(count, {})) if is_along else None
    else:
        is_along = node.attrs["axis"] == axis and [y.ndim for y in node.inputs[1:]] == [1]
        index = _computed(node.inputs[1], Interpreter()) if is_along else None
    return None if index is None or ((index < -len(earlier)) | (index >= len(earlier))).any() else earlier[index]


def _pad(b: Context, x: Value, fill: list[Value], mode: str, before: list[Any], after: list[Any]) -> Value:
    inner = x.made_by("pad")
    if inner and inner.attrs["mode"] == mode and [*inner.inputs[1:]] == fill:
        earlier = list(zip(inner.attrs["before"], inner.attrs["after"]))
        if all(old == (0, 0) or new == (0, 0) for old, new in zip(earlier, zip(before, after))):
            x = inner.inputs[0]
            before, after = (
                [old[n] + new for old, new in zip(earlier, side)] for n, side in enumerate([before, after])
            )
    return b.emit("pad", x, *fill, mode=mode, before=tuple(before), after=tuple(after))


@RULES.on("concatenate")
def use_pad(b: Context, node: Node) -> Value | None:
    """This is ONNX's `Pad`."""
    axis = node.attrs["axis"]
    for place, x in enumerate(node.inputs if len(node.inputs) in (2, 3) and node.output.dtype in _PADDED else ()):
        heads, tails = node.inputs[:place], node.inputs[place + 1 :]
        widths = [sum(y.shape[axis] for y in side) for side in (heads, tails)]
        if dims.symbols(*widths) or 0 in x.shape or not any(widths):
            continue
        before, after = ([width if n == axis else 0 for n in range(x.ndim)] for width in widths)
        margins = [y for y in (*heads, *tails) if y.shape[axis] != 0]
        if len(fills := {unbroadcast(y) for y in margins}) == 1 and not (fill := fills.pop()).shape:
            return _pad(b, x, [fill], "constant", before, after)
        known = [y.constant for y in margins if y.constant is not None and y.constant.size]
        if len(known) == len(margins) and len({y.tobytes() for array in known for y in array.flat}) == 1:
            return _pad(b, x, [b.constant(known[0].flat[0])], "constant", before, after)
        # onnxruntime refuses to reflect more than the array holds, so the size has to be known.
        if not isinstance(size := x.shape[axis], int) or size > _LONGEST_COMPARED:
            continue
        whole = np.arange(size)
        found = [whole[:0] if y.shape[axis] == 0 else _positions(y, x, axis, whole) for y in node.inputs]
        if len(parts := [part for part in found if part is not None]) < len(found):
            continue
        # onnxruntime cannot wrap an empty array.
        wraps = b.opset >= _WRAP_FROM and dims.proves(x.size, 1)
        modes: list[Any] = ["edge", *(["reflect", *["wrap"] * wraps] if dims.proves(size - 1, max(widths)) else [])]
        for mode in modes:
            if np.array_equal(np.concatenate(parts), np.pad(whole, widths, mode)):
                return _pad(b, x, [], mode, before, after)
    return None


@RULES.on("update_slice")
def use_pad_for_write(b: Context, node: Node) -> Value | None:
    """A write into a constant fill is ONNX's `Pad`."""
    base, x = node.inputs
    before = list(node.attrs["starts"])
    after = [whole - start - size for whole, start, size in zip(base.shape, before, x.shape)]
    if unbroadcast(base).shape or set(node.attrs["steps"]) != {1} or x.dtype not in _PADDED or 0 in x.shape:
        return None
    if dims.symbols(*before, *after) or min(before + after) < 0:
        return None
    return _pad(b, x, [unbroadcast(base)], "constant", before, after)


def _repeats(value: Value) -> tuple[Value, Shape, list[int]] | None:
    """What `value` repeats each element of, that array's shape, and the count along each axis of `value`."""
    spread = value.node.inputs[0].made_by("broadcast_to") if value.node and value.op == "reshape" else None
    inner = spread.inputs[0].made_by("reshape") if spread else None
    if not spread or not inner or inner.output.ndim != spread.output.ndim:
        return None
    # Each axis of the result is a run of the operand's axes, and then one along which they are repeated.
    axes = [pair for pair in zip(inner.output.shape, spread.output.shape) if pair[1] != 1]
    sizes, scales = list[Dim](), list[int]()
    for size in value.shape:
        own: Dim = 1
        while axes and own != size and axes[0][0] == axes[0][1]:
            own *= axes.pop(0)[0]
        scale = axes.pop(0)[1] if axes and own != size else 1
        if own * scale != size or not isinstance(scale, int):
            return None
        sizes.append(own)
        scales.append(scale)
    return None if axes else (inner.inputs[0], tuple(sizes), scales)


@RULES.on("reshape")
def use_resize(b: Context, node: Node) -> Value | None:
    """Repeating each pixel is ONNX's `Resize`."""
    if node.output.dtype not in _RESIZED or not (found := _repeats(node.output)):
        return None
    x, shape, scales = found
    # Where one `repeat` follows another, the reshapes between them have merged.
    if (earlier := x.made_by("broadcast_to")) and (inner := _repeats(Builder().reshape(earlier.output, shape))):
        x, shape, scales = inner[0], inner[1], [a * c for a, c in zip(scales, inner[2])]
    repeated = [size for size, scale in zip(node.output.shape, scales) if scale != 1]
    # Along one axis, `Expand` is faster.
    if len(repeated) < 2 or 0 in shape or not all(dims.proves(_LONGEST_RESIZED, size) for size in repeated):
        return None
    # The size of a free axis passes through float32 too, so it must be one of images, of which there are fewer.
    if dims.symbols(*shape) and not dims.proves(
        dims.product(n for n in node.output.shape if isinstance(n, int)), _SMALLEST_IMAGE
    ):
        return None
    return b.emit("resize", b.reshape(x, shape), scales=tuple(scales))
