"""Lowerings of the primitives that make arrays or move their elements about."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracer.backends.standard.lowering.elementwise import ELEMENTWISE, widened
from tracer.backends.standard.lowering.emitter import FLOAT16, UINT8, Emitter, Tensor
from tracer.backends.standard.lowering.selection import pick, where
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, INT64, Node

_LARGE, _FEW = 1 << 16, 16
_SCATTER_REDUCTIONS = {"set": "none", "add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


class _Range(NamedTuple):
    """`length` positions, `step` apart from `start` on, along an axis that has `size` of them."""

    axis: int
    size: Dim
    start: Dim
    step: int
    length: Dim

    def bounds(self) -> tuple[Dim, Dim]:
        if self.step > 0:
            return self.start, self.start + self.step * self.length
        # Only an index counted from the end can stop before the first element. An empty range may start anywhere.
        start = self.start if dims.proves(self.length, 1) else dims.maximum(self.start, 0)
        return start - self.size, start + self.step * self.length - self.size


def _partial_ranges(node: Node, window: Shape) -> list[_Range]:
    axes = enumerate(zip(node.inputs[0].shape, node.attrs["starts"], node.attrs["steps"], window))
    return [_Range(axis, size, start, step, n) for axis, (size, start, step, n) in axes if (n, step) != (size, 1)]


def _take(x: Tensor, ranges: Sequence[_Range]) -> Tensor:
    if not ranges:
        return x
    starts, stops = zip(*(piece.bounds() for piece in ranges))
    axes, steps = [piece.axis for piece in ranges], [piece.step for piece in ranges]
    operands = [starts, stops, axes] if set(steps) == {1} else [starts, stops, axes, steps]
    return x.op("Slice", *map(x.emitter.sizes, operands))


def _update_slice(node: Node, x: Tensor, update: Tensor) -> Tensor:
    """Cuts the window out one axis at a time, then puts the update back through the same cuts."""
    ranges, shape = _partial_ranges(node, node.inputs[1].shape), list(node.inputs[1].shape)
    surroundings = [x]
    for piece in ranges[:-1]:
        surroundings.append(_take(surroundings[-1], [piece]))
    for (axis, size, start, step, length), around in reversed(list(zip(ranges, surroundings))):
        # Cutting and joining copies the array twice, and scattering once.
        is_large = x.emitter.is_file and len(ranges) == 1 and dims.proves(node.output.size, _LARGE)
        is_few = not isinstance(start, int) and (not isinstance(length, int) or dims.proves(size, _FEW * length))
        if step == 1 and not (is_large and is_few):
            before, after = (
                _Range(axis, size, 0, 1, start),
                _Range(axis, size, start + length, 1, size - start - length),
            )
            parts = [_take(around, [before])] * (start != 0) + [update] + [_take(around, [after])] * (after.length != 0)
            update = x.emitter.op("Concat", *parts, axis=axis)
        else:
            places = x.emitter.op("Range", *map(x.emitter.size, (start, start + step * length, step)))
            update = _scatter_along(around, places, update, tuple(shape), axis, "none")
        shape[axis] = size
    return update


def _scatter_along(x: Tensor, places: Tensor, update: Tensor, shape: Shape, axis: int, reduction: str) -> Tensor:
    """`places` is a vector, and `shape` is the update's. onnxruntime's ScatterND races on duplicates; this does not."""
    if len(shape) > 1:
        places = places.reshape((shape[axis], *[1] * (len(shape) - axis - 1))).expand(shape)
    return x.op("ScatterElements", places, update, axis=axis, reduction=reduction)


def _one_axis(node: Node, x: Tensor, indices: Sequence[Tensor]) -> tuple[Tensor, Tensor, Shape]:
    """`x` with its indexed axes merged, the index into that axis, and the new shape."""
    axis, shape = node.attrs["axis"], node.inputs[0].shape
    if len(indices) == 1:
        return x, indices[0], shape
    sizes = shape[axis : axis + len(indices)]
    # A negative first index needs no care: it makes the merged one count from the end too.
    merged = indices[0]
    for index, size in zip(indices[1:], map(x.emitter.size, sizes[1:])):
        is_natural = index.is_natural or index.always(lambda i: i >= 0)
        merged = merged * size + (index if is_natural else pick(index < 0, index + size, index))
    shape = (*shape[:axis], dims.product(sizes), *shape[axis + len(indices) :])
    return x.reshape(shape), merged, shape


def _gather(node: Node, x: Tensor, *indices: Tensor) -> Tensor:
    x, index, _ = _one_axis(node, x, indices)
    return x.op("Gather", index, axis=node.attrs["axis"])


def _scatter(node: Node, x: Tensor, update: Tensor, *indices: Tensor) -> Tensor:
    axis, mode, count = node.attrs["axis"], node.attrs["mode"], node.inputs[2].size
    x, index, shape = _one_axis(node, x, indices)
    update_shape = (*shape[:axis], count, *shape[axis + 1 :])
    places, update = index.reshape((count,)), update.reshape(update_shape)

    def scatter(target: Tensor, source: Tensor, reduction: str) -> Tensor:
        return _scatter_along(target, places, source, update_shape, axis, reduction)

    if mode == "set" or x.dtype.kind != "f":
        result = scatter(x, update, _SCATTER_REDUCTIONS[mode])
    elif mode in ("maximum", "minimum"):
        x, update = widened(x), widened(update)
        has_nan = scatter(x.isnan().cast(UINT8), update.isnan().cast(UINT8), "max").cast(BOOL)
        result = pick(has_nan, math.nan, scatter(x, update, _SCATTER_REDUCTIONS[mode]))
    elif x.dtype == FLOAT16:
        result = _scatter_in_rounds(ELEMENTWISE[mode], x, places, update, shape, count, axis)
    else:
        result = scatter(x, update, _SCATTER_REDUCTIONS[mode])
    return result.reshape(node.output.shape) if len(indices) > 1 else result


def _scatter_in_rounds(
    combine: Callable[..., Tensor], x: Tensor, places: Tensor, update: Tensor, shape: Shape, count: Dim, axis: int
) -> Tensor:
    """Each round applies the earliest update still due at each place, so that float16 is rounded after every one."""
    emitter, done = x.emitter, x.emitter.size(count)

    def step(_: Tensor, total: Tensor, due: Tensor) -> list[Tensor]:
        earliest = done.expand((shape[axis],)).op("ScatterElements", places, due, reduction="min")
        terms = update.op("Gather", earliest.op("Min", done - 1), axis=axis)
        touched = (earliest < done).reshape((shape[axis], *[1] * (len(shape) - axis - 1)))
        total = where(touched, combine(widened(total), widened(terms)), widened(total)).cast(FLOAT16)
        due = pick(due.equals(earliest.op("Gather", places)), done, due)
        return [(due < done).any(), total, due]

    return emitter.loop(None, done > 0, [x, emitter.arange(count)], step)[0]


def _reshape(node: Node, x: Tensor) -> Tensor:
    made, source = x.made_by, node.inputs[0].node
    if made and made.op_type.startswith("Reduce") and source and made.origin is source and "axes" in source.attrs:
        kept = tuple(1 if n in source.attrs["axes"] else size for n, size in enumerate(source.inputs[0].shape))
        operand, *axes = filter(None, made.inputs)
        if kept == node.output.shape and operand.shape == source.inputs[0].shape:
            x.emitter.origin = source
            return operand.op(made.op_type, *axes)
    return x.reshape(node.output.shape)


def _bind(node: Node, x: Tensor) -> Tensor:
    x.emitter.define(node.attrs["defines"], x)
    return x


def _flatnonzero(node: Node, x: Tensor) -> Tensor:
    positions = x.op("NonZero", dtype=INT64).op("Squeeze", x.emitter.sizes([0]))
    x.emitter.symbols[node.attrs["defines"]] = positions.op("Shape")
    return positions


SOURCES: dict[str, Callable[..., Tensor]] = {
    "constant": Emitter.constant,
    "arange": Emitter.arange,
    "size": Emitter.size,
}

STRUCTURE: dict[str, Callable[..., Tensor]] = {
    "bind": _bind,
    "flatnonzero": _flatnonzero,
    "broadcast_to": lambda node, x: x.expand(node.output.shape),
    "reshape": _reshape,
    "transpose": lambda node, x: x.transpose(node.attrs["axes"]),
    "slice": lambda node, x: _take(x, _partial_ranges(node, node.output.shape)),
    "update_slice": _update_slice,
    "concatenate": lambda node, first, *others: first.op("Concat", *others, axis=node.attrs["axis"]),
    "gather": _gather,
    "scatter": _scatter,
}
