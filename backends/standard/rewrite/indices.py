"""Recognises arrays of indices that are evenly spaced, such as `np.arange(n)[:, None] * 160 + np.arange(400)`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tracer.backends.standard.rewrite.context import long_axes, unit_reshape
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import INT64, Value
from tracer.ir.passes.ranges import as_size

_DEEPEST, _LARGEST_STEP = 12, 2**31


class Lattice(NamedTuple):
    """The element at an index is `start` plus the sum of each position times its step."""

    start: Dim
    steps: tuple[int, ...]


def lattice(value: Value, depth: int = _DEEPEST) -> Lattice | None:
    found = _lattice(value, depth) if value.dtype == INT64 and depth else None
    if found is None or any(isinstance(x, int) and abs(x) > _LARGEST_STEP for x in (found.start, *found.steps)):
        return None
    return Lattice(found.start, tuple(0 if size == 1 else step for size, step in zip(value.shape, found.steps)))


def _lattice(value: Value, depth: int) -> Lattice | None:
    if (size := as_size(value)) is not None:
        return Lattice(size, ())
    if (table := value.constant) is not None:
        gaps = [np.diff(table, axis=axis) for axis in range(table.ndim)]
        if not table.size or any(gap.size and np.ptp(gap) for gap in gaps):
            return None
        return Lattice(int(table.flat[0]), tuple(int(gap.flat[0]) if gap.size else 0 for gap in gaps))
    if value.op == "arange":
        return Lattice(0, (1,))
    node = value.made_by("add", "subtract", "multiply", "broadcast_to", "reshape", "transpose", "slice")
    parts = [part for x in node.inputs if (part := lattice(x, depth - 1))] if node else []
    if node is None or len(parts) < len(node.inputs):
        return None
    start, steps = parts[0]
    if node.op == "reshape":
        given = dict(zip(long_axes(value.shape), (steps[axis] for axis in long_axes(node.inputs[0].shape))))
        return Lattice(start, tuple(given.get(axis, 0) for axis in range(value.ndim))) if unit_reshape(value) else None
    if node.op == "transpose":
        return Lattice(start, tuple(steps[axis] for axis in node.attrs["axes"]))
    if node.op == "slice":
        strides = tuple(step * stride for step, stride in zip(steps, node.attrs["steps"]))
        return Lattice(start + dims.dot(steps, node.attrs["starts"]), strides)
    a, *others = (Lattice(x.start, (0,) * (value.ndim - len(x.steps)) + x.steps) for x in parts)
    if not others:
        return a
    (b,) = others
    if node.op != "multiply":
        sign = 1 if node.op == "add" else -1
        return Lattice(a.start + sign * b.start, tuple(x + sign * y for x, y in zip(a.steps, b.steps)))
    for x, (factor, slopes) in ((a, b), (b, a)):
        if isinstance(factor, int) and not any(slopes):
            return Lattice(x.start * factor, tuple(step * factor for step in x.steps))
    return None


def spaced(b: Builder, start: Dim, steps: tuple[int, ...], shape: Shape) -> Value:
    """The array of a lattice."""
    total = None if start == 0 and any(steps) else b.size(start)
    for axis, (step, size) in enumerate(zip(steps, shape)):
        if step:
            line = b.emit("arange", size=size)
            line = line if step == 1 else b.emit("multiply", line, b.size(step))
            line = b.reshape(line, (size, *(1,) * (len(shape) - axis - 1)))
            if total is not None and total.shape:
                total, line = b.broadcast_to(total, shape), b.broadcast_to(line, shape)
            total = line if total is None else b.emit("add", total, line)
    assert total is not None
    return b.broadcast_to(total, shape)
