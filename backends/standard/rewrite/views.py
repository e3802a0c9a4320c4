"""Composes views before they are built, so that no operator makes elements that are then thrown away."""

from __future__ import annotations

import math

from tracer.backends.standard.rewrite.context import (
    Context,
    Rules,
    long_axes,
    partial_axes,
    replaced,
    typical,
    unit_reshape,
)
from tracer.backends.standard.rewrite.indices import lattice, spaced
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Node, Value
from tracer.ir.passes.footprints import apart, window_box
from tracer.ir.primitives import ELEMENTWISE

RULES, GATHERS = Rules(), Rules()
# From this many adjacent elements on, a runtime copies a run faster than it gathers its elements.
_SHORTEST_RUN = 4
# A row this short is copied in less time than a node takes to start.
_LONGEST_SPARE_ROW = 64


def _is_thinner(part: Value, whole: Value) -> bool:
    return 2 * typical(part.size) <= typical(whole.size) + 1


def _sliced(b: Context, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Value:
    is_whole = shape == x.shape and all(step == 1 or size == 1 for step, size in zip(steps, shape))
    return x if is_whole else b.emit("slice", x, starts=starts, steps=steps, shape=shape)


def _only_thinned(b: Context, x: Value, *ops: str) -> Node | None:
    """The node that made `x`, if all of its readers together take little of it."""
    node, readers = x.made_by(*ops), b.readers(x)
    parts = [r.output for r in readers if r and r.op in ("slice", "gather") and r.inputs[0] is b.original_of(x)]
    is_thinned = len(parts) == len(readers) and 2 * sum(typical(part.size) for part in parts) <= typical(x.size) + 1
    return node if node and b.is_local(node) and (len(readers) <= 1 or is_thinned) else None


@RULES.on("slice")
def slice_before_view(b: Context, node: Node) -> Value | None:
    """The slice is taken first, so that less is moved."""
    (x,), shape = node.inputs, node.output.shape
    window = list(zip(node.attrs["starts"], node.attrs["steps"], shape))
    if not (inner := x.made_by("transpose", "broadcast_to", "reshape")):
        return None
    (source,) = inner.inputs
    # For each axis of the source, the axis of the view that it becomes.
    if inner.op == "transpose":
        places = {old: new for new, old in enumerate(inner.attrs["axes"])}
    elif inner.op == "broadcast_to":
        places = {old: old + x.ndim - source.ndim for old in long_axes(source.shape)}
    elif unit_reshape(x) and all(shape[axis] == 1 for axis in range(x.ndim) if x.shape[axis] == 1):
        places = dict(zip(long_axes(source.shape), long_axes(x.shape)))
    else:
        return None
    if not source.ndim or (inner.op != "broadcast_to" and not _only_thinned(b, x, inner.op)):
        return None
    part = _sliced(b, source, *zip(*(window[places[n]] if n in places else (0, 1, 1) for n in range(source.ndim))))
    if inner.op == "transpose":
        return b.transpose(part, inner.attrs["axes"])
    return b.broadcast_to(part, shape) if inner.op == "broadcast_to" else b.reshape(part, shape)


@RULES.on("slice", "gather")
def pick_before_computing(b: Context, node: Node) -> Value | None:
    """Only the elements that are picked are computed."""
    x, *indices = node.inputs
    if not _is_thinner(node.output, x) or not (inner := b.sole(x, *ELEMENTWISE)):
        return None
    if indices and any(operand.op == "broadcast_to" for operand in inner.inputs):
        return None
    operands = [b.emit(node.op, y, *indices, **node.attrs) if y.shape else y for y in inner.inputs]
    return b.emit(inner.op, *operands, **inner.attrs)


@RULES.on("slice")
def slice_the_indices(b: Context, node: Node) -> Value | None:
    """The slice is taken of the indices, so that only what it keeps is gathered."""
    (x,), starts, steps, shape = node.inputs, node.attrs["starts"], node.attrs["steps"], node.output.shape
    if found := lattice(node.output):
        return spaced(b, *found, shape)
    if not (inner := _only_thinned(b, x, "gather")):
        return None
    source, *indices = inner.inputs
    first = inner.attrs["axis"]
    own = slice(first, first + indices[0].ndim)
    if not any(own.start <= axis < own.stop for axis in partial_axes(node)):
        return None
    fewer = b.emit("gather", source, *(_sliced(b, i, starts[own], steps[own], shape[own]) for i in indices), axis=first)
    rest = [(0, 1) if own.start <= axis < own.stop else pair for axis, pair in enumerate(zip(starts, steps))]
    return _sliced(b, fewer, tuple(start for start, _ in rest), tuple(step for _, step in rest), shape)


@RULES.on("gather")
def gather_through_reversal(b: Context, node: Node) -> Value | None:
    """It reads a reversed array, so it counts from the end of the original instead."""
    x, index, *others = node.inputs
    axis, inner = node.attrs["axis"], x.made_by("slice")
    if others or not inner or partial_axes(inner) != [axis] or inner.inputs[0].shape != x.shape:
        return None
    if inner.attrs["steps"][axis] != -1:
        return None
    return b.emit("gather", inner.inputs[0], b.emit("subtract", b.size(-1), index), axis=axis)


@RULES.on("reshape")
def reshape_before_transpose(b: Context, node: Node) -> Value | None:
    """Axes of size 1 are dropped first, so that the transpose can meet others."""
    inner = b.sole(node.inputs[0], "transpose")
    if not inner or not unit_reshape(node.output) or 1 in node.output.shape or 1 not in inner.output.shape:
        return None
    (source,) = inner.inputs
    kept = long_axes(source.shape)
    order = [kept.index(axis) for axis in inner.attrs["axes"] if axis in kept]
    return b.transpose(b.reshape(source, tuple(source.shape[axis] for axis in kept)), order)


@RULES.on("transpose")
def transpose_as_reshape(b: Context, node: Node) -> Value | None:
    """It moves only axes of size 1."""
    moved = [axis for axis in node.attrs["axes"] if node.inputs[0].shape[axis] != 1]
    return b.reshape(node.inputs[0], node.output.shape) if moved == sorted(moved) else None


@RULES.on("concatenate")
def merge_concatenations(b: Context, node: Node) -> Value | None:
    """A concatenation of concatenations is one."""
    inner = [b.sole(x, "concatenate") for x in node.inputs]
    parts = [
        y for x, made in zip(node.inputs, inner) for y in (made.inputs if made and made.attrs == node.attrs else [x])
    ]
    return b.emit("concatenate", *parts, **node.attrs) if parts != list(node.inputs) else None


def _unless_empty(count: Dim) -> Dim:
    """A count, supposing that it is positive: `n` for `max(0, n)`."""
    factors = count.factors if isinstance(count, dims.Expr) and list(count.terms.values()) == [1] else ()
    for x in factors:
        if isinstance(x, dims.Call) and x.op == "max" and x.left == 0 and count == dims.Expr({(x,): 1}):
            return x.right
    return count


@RULES.on("slice")
def read_around_write(b: Context, node: Node) -> Value | None:
    """It reads a small part of an array that was just written to, which is had without a copy of the whole."""
    if not (write := node.inputs[0].made_by("update_slice")) or not _is_thinner(node.output, write.output):
        return None
    (base, update), starts, shape = write.inputs, node.attrs["starts"], node.output.shape
    if set(node.attrs["steps"] + write.attrs["steps"]) != {1}:
        return None
    if apart(tuple((start, start + size - 1) for start, size in zip(starts, shape)), window_box(write)):
        return b.emit("slice", base, **node.attrs)
    places = write.attrs["starts"]
    differing = [n for n in range(base.ndim) if (starts[n], shape[n]) != (places[n], update.shape[n])]
    if len(differing) != 1:
        return None
    (axis,) = differing
    # As in a cache of keys, the write is the end of what is read.
    ends_alike = places[axis] + _unless_empty(update.shape[axis]) == starts[axis] + shape[axis]
    if not ends_alike or not dims.proves(places[axis], starts[axis]):
        return None
    before = replaced(shape, axis, dims.minimum(places[axis] - starts[axis], shape[axis]))
    return b.reshape(
        b.emit("concatenate", b.emit("slice", base, **node.attrs | {"shape": before}), update, axis=axis), shape
    )


@RULES.on("update_slice")
def merge_writes(b: Context, node: Node) -> Value | None:
    """Two writes lie side by side, so the array is copied once for both."""
    x, second = node.inputs
    if not (earlier := b.sole(x, "update_slice")) or set(node.attrs["steps"] + earlier.attrs["steps"]) != {1}:
        return None
    (base, first), starts = earlier.inputs, earlier.attrs["starts"]
    for axis in range(x.ndim):
        is_alike = replaced(first.shape, axis) == replaced(second.shape, axis)
        if is_alike and replaced(starts, axis, starts[axis] + first.shape[axis]) == node.attrs["starts"]:
            return b.emit("update_slice", base, b.emit("concatenate", first, second, axis=axis), **earlier.attrs)
    return None


@GATHERS.on("gather")
def gather_runs(b: Context, node: Node) -> Value | None:
    """Its indices come in runs, as those of overlapping frames do, so it gathers blocks and not elements."""
    x, index, *others = node.inputs
    axis, found = node.attrs["axis"], None if others or index.ndim < 2 else lattice(index)
    if not found or found.steps[-1] != 1 or not isinstance(length := index.shape[-1], int):
        return None
    run = math.gcd(length, *found.steps[:-1])
    if run < _SHORTEST_RUN or not length or min(found.steps) < 0 or not dims.proves(found.start, 0):
        return None
    start = dims.minimum(found.start, x.shape[axis])
    count = (x.shape[axis] - start) // run
    blocks = b.reshape(b.slice_axis(x, axis, start, count * run), replaced(x.shape, axis, count, run))
    rows = spaced(b, 0, (*(step // run for step in found.steps[:-1]), 1), (*index.shape[:-1], length // run))
    return b.reshape(b.emit("gather", blocks, rows, axis=axis), node.output.shape)


@GATHERS.on("gather")
def gather_along_axis(b: Context, node: Node) -> Value | None:
    """It takes elements along one axis, which `GatherElements` does faster."""
    x, *indices = node.inputs
    shape = node.output.shape
    if len(indices) != x.ndim or not shape or 0 in shape:
        return None
    if x.ndim == 1:
        flat = b.reshape(indices[0], (node.output.size,))
        is_worthwhile = len(shape) == 1 or typical(node.output.size) > 256
        return b.reshape(b.emit("gather_elements", x, flat, axis=0), shape) if is_worthwhile else None
    for axis in range(x.ndim) if len(shape) in (x.ndim, x.ndim - 1) else ():
        places = [n if len(shape) == x.ndim or n < axis else n - 1 for n in range(x.ndim)]
        if all(
            shape[place] == x.shape[n]
            and lattice(indices[n]) == (0, tuple(int(m == place and shape[m] != 1) for m in range(len(shape))))
            for n, place in enumerate(places)
            if n != axis
        ):
            index = indices[axis] if len(shape) == x.ndim else b.reshape(indices[axis], replaced(x.shape, axis, 1))
            return b.reshape(b.emit("gather_elements", x, index, axis=axis), shape)
    return None


@GATHERS.on("reshape")
def index_as_gather(b: Context, node: Node) -> Value | None:
    """A `Gather` picks a position and drops its axis, with no vectors of bounds to build."""
    if not (inner := b.sole(node.inputs[0], "slice")) or not (axes := partial_axes(inner)):
        return None
    (x,), starts = inner.inputs, inner.attrs["starts"]
    if any(inner.output.shape[axis] != 1 for axis in axes) or (len(axes) > 1 and axes[-1] >= len(axes)):
        return None
    outer, run = (typical(dims.product(part)) for part in (x.shape[: axes[0]], x.shape[axes[0] + 1 :]))
    if run < _SHORTEST_RUN < outer or (len(axes) > 1 and run > _LONGEST_SPARE_ROW):
        return None
    if tuple(size for axis, size in enumerate(x.shape) if axis not in axes) != node.output.shape:
        return None
    for axis in axes:
        x = b.emit("gather", x, b.size(starts[axis]), axis=axes[0])
    return x
