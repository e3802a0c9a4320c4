"""Functions that unstack arrays, insert or delete elements, or assemble arrays from blocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements, leaves
from tracer.frontend.core.types import ArrayLike, Axis, Integer
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.axes import along, as_axes, as_axis
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.indexing import scatter
from tracer.frontend.numpy.basics.operands import (
    Segment,
    array,
    as_indices,
    is_integer,
    matching,
    require,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.shapes import moveaxis, narrowed, on_axis, with_leading_axes
from tracer.frontend.numpy.basics.ufuncs import select


@implements(np.unstack)
def _unstack(x: ArrayLike, /, *, axis: Integer = 0) -> Any:
    return tuple(moveaxis(array(x), axis, 0))


@implements(np.append)
def _append(arr: ArrayLike, values: ArrayLike, axis: Axis = None) -> Any:
    return np.concatenate([array(arr), array(values)], axis)


@implements(np.delete)
def _delete(arr: ArrayLike, obj: Any, axis: Axis = None) -> TracedArray:
    x = array(arr).reshape(-1) if axis is None else array(arr)
    axis = as_axis(axis or 0, x.ndim)
    size = x.dims[axis]
    if is_integer(obj):
        place = indexing.position(obj, size, IndexError(f"an index is out of bounds for axis {axis}"))
        index = positions(sizes.maximum(size - 1, 0))
        return fresh(x[along(axis, index + (index >= from_dim(place)))], x)
    if not isinstance(obj, slice) and indexing.as_index(obj).dtype == bool:
        matching(tensor(obj).value, (size,), ValueError("a boolean argument to delete must match the axis"))
    keep = call(np.ones, from_dim(size), bool)
    keep[list(obj) if isinstance(obj, tuple) else obj] = False
    kept = x[along(axis, keep)]
    return new_array(kept.value, None if kept.ndim > 1 else ())


def _inserted_at_each(x: TracedArray, places: Any, values: ArrayLike, axis: int) -> TracedArray:
    """`np.insert` for a vector of positions."""
    length, count = x.shape[axis], places.dims[0]
    require((places >= -length) & (places <= length), IndexError(f"an index is out of bounds for axis {axis}"))
    places = np.where(places < 0, places + length, places)
    # Each element moves on by the number of those that are put before it.
    arrivals = call(np.zeros, length + 1, np.int64)
    scatter(arrivals, places, 1, "add")
    whole = call(np.zeros, (*x.shape[:axis], length + from_dim(count), *x.shape[axis + 1 :]), x.dtype)
    whole[along(axis, positions(x.dims[axis]) + arrivals.cumsum()[:-1])] = x
    whole[along(axis, places + places.argsort(stable=True).argsort())] = values
    return fresh(whole, x)


@implements(np.insert)
def _insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: Axis = None) -> TracedArray:
    x = array(arr).reshape(-1) if axis is None else array(arr)
    axis = as_axis(axis or 0, x.ndim)
    if not is_integer(obj):
        places = positions(x.dims[axis])[obj] if isinstance(obj, slice) else array(obj)
        if places.ndim != 1:
            raise ValueError("index array argument obj to insert must be one dimensional or scalar")
        if places.dtype.kind == "u" or (places.dtype == bool and places is not obj):
            raise NoLowering("these positions")
        places = places.nonzero()[0] if places.dtype == bool else as_indices(places if places.dims[0] != 0 else [])
        if (is_one := sizes.equal(places.dims[0], 1)) is None:
            raise NoLowering("a number of positions that may be one")
        if not is_one:
            return _inserted_at_each(x, places, values, axis)
        items = with_leading_axes(array(values, x.dtype), x.ndim)
        return _insert(x, places[0], moveaxis(items, axis, 0), axis)
    length = x.shape[axis]
    is_inside = (tensor(obj) >= -length) & (tensor(obj) <= length)
    require(is_inside, IndexError(f"an index is out of bounds for axis {axis}"))
    items = moveaxis(with_leading_axes(array(values, x.dtype), x.ndim), 0, axis)
    new = new_array(spread(items.value, (*x.dims[:axis], items.dims[axis], *x.dims[axis + 1 :])))
    place = indexing.window(slice(obj), x.dims[axis])[2]
    before, after = narrowed(x, axis, 0, 1, place), narrowed(x, axis, place, 1, x.dims[axis] - place)
    return fresh(np.concatenate([before, new, after], axis), x)


@implements(np.column_stack)
def _column_stack(tup: Iterable[ArrayLike]) -> Any:
    return np.concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in map(array, tup)], 1)


def _depth(blocks: object) -> int:
    """How deep the lists of `np.block` nest. It must be the same everywhere."""
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks, not tuples")
    if isinstance(blocks, Segment):
        raise NoLowering("a list that a loop has filled")
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ValueError("List depths are mismatched" if depths else "A list of blocks cannot be empty")
    return depths.pop() + 1


@implements(np.block)
def _block(arrays: ArrayLike) -> TracedArray:
    depth = _depth(arrays)
    rank = max(depth, *(tensor(leaf).ndim for leaf in leaves(arrays)))

    def joined(blocks: Any, level: int) -> Any:
        if level:
            return np.concatenate([joined(block, level - 1) for block in blocks], -level)
        return with_leading_axes(array(blocks), rank)

    return fresh(joined(arrays, depth), *map(tensor, leaves(arrays)))


@implements(np.trim_zeros)
def _trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axis = None) -> Tensor:
    if not isinstance(filt, Tensor):
        raise NoLowering("what is not an array")
    if (ends := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {ends!r}")
    kept, trimmed = filt != 0, filt
    for position in as_axes(axis, filt.ndim):
        index, length = on_axis(positions(filt.dims[position]), position, filt.ndim), filt.shape[position]
        stop = select(kept, index + 1, 0).max(initial=0)
        start = np.minimum(select(kept, index, length).min(initial=np.iinfo(int).max), stop) if "f" in ends else 0
        trimmed = trimmed[along(position, slice(start, stop if "b" in ends else select(stop > 0, length, 0)))]
    return trimmed
