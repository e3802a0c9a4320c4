"""The cotangents of pooling, and the index arithmetic that back ends share with them."""

from __future__ import annotations

import math

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape
from tracer.ir.formulas import Formula, apply, placed
from tracer.ir.primitives.convolutions import Ints, pooled


def counting(b: Builder, size: Dim, axis: int, rank: int) -> Formula:
    """0, 1, 2, ... along one axis, to be broadcast along the others."""
    return Formula(b, b.emit("arange", size=size)).reshape(placed((1,) * rank, axis, size))


def clamped(position: Formula, size: Dim) -> Formula:
    return apply("minimum", apply("maximum", position, 0), Formula(position.b, position.b.size(size - 1)))


def divisors(g: Formula, space: Shape, window: Ints, strides: Ints, before: Ints, after: Ints) -> Formula | int:
    """How many elements of each window are not padding. `g` is like the result of the pooling."""
    total: Formula | int = 1
    for axis, count in enumerate(pooled(space, window, strides, before, after)):
        if before[axis] or after[axis]:
            start = counting(g.b, count, axis, len(space)) * strides[axis] - before[axis]
            inside = clamped(start + (window[axis] - 1), space[axis]) - clamped(start, space[axis]) + 1
            total = total * inside.astype(g.dtype)
        else:
            total = total * window[axis]
    return total


def shared_out(
    g: Formula, shape: Shape, window: Ints, strides: Ints, before: Ints, after: Ints, counts_padding: int
) -> Formula:
    """The cotangent of what `average_pool` read: that of a convolution of each channel with ones."""
    space, rank = shape[2:], len(window)
    shares = g / (math.prod(window) if counts_padding else divisors(g, space, window, strides, before, after))
    groups = shape[1] if isinstance(shape[1], int) and shape[1] else 1
    leading = (shape[0] * (shape[1] // groups), groups)
    whole = shares.reshape((*leading, *g.shape[2:])).op(
        "convolve_to_input",
        g.filled(1, (groups, 1, *window)),
        space=tuple(size + end - start for size, start, end in zip(space, before, after)),
        strides=strides,
        padding=before,
        dilation=(1,) * rank,
        groups=groups,
    )
    for axis, size in enumerate(space, 2):
        whole = whole.part(axis, 0, size)
    return whole.reshape(shape)


def to_first_maxima(g: Formula, x: Formula, window: Ints, strides: Ints, before: Ints, after: Ints) -> Formula:
    """The cotangent of what `max_pool` read. In place of padding, a window repeats its nearest element."""
    b, rank, counts = g.b, len(window), g.shape[2:]

    def position(axis: int, tap: Formula, place: int) -> Formula:
        at = counting(b, counts[axis], place, tap.ndim) * strides[axis] + tap
        return clamped(at - before[axis], x.shape[2 + axis]) if before[axis] or after[axis] else at

    taps = [counting(b, width, rank + axis, 2 * rank) for axis, width in enumerate(window)]
    indices = (position(axis, tap, axis).spread((*counts, *window)) for axis, tap in enumerate(taps))
    best = x.op("gather", *indices, axis=2).reshape((*g.shape, math.prod(window))).op("argmax", axis=g.ndim)
    flat = g.positions(0) * Formula(b, b.size(x.shape[1])) + g.positions(1)
    for axis, width in enumerate(window):
        tap = apply("remainder", apply("floor_divide", best, math.prod(window[axis + 1 :])), width)
        flat = flat * Formula(b, b.size(x.shape[2 + axis])) + position(axis, tap, 2 + axis)
    return x.filled(0, (dims.product(x.shape),)).op("scatter", g, flat, axis=0, mode="add").reshape(x.shape)
