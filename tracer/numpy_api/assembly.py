"""Splitting, inserting and repeating."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracer.ir import dims
from tracer.numpy_api import indexing, operands
from tracer.numpy_api.creation import positions
from tracer.numpy_api.indexing import scatter
from tracer.numpy_api.operands import (
    along,
    array,
    as_axes,
    as_axis,
    as_indices,
    as_sequence,
    as_shape,
    as_size,
    fresh,
    is_integer,
    require,
    spread,
    tensor,
)
from tracer.numpy_api.shapes import arranged, moveaxis, narrowed
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import NoLowering, call, implements, method
from tracer.tracing.storage import may_alias
from tracer.tracing.trace import current
from tracer.tracing.values import TracedArray, from_dim, new_array


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    x = array(ary)
    axis = as_axis(axis, x.ndim)
    if not is_integer(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
        return [x[along(axis, slice(start, stop))] for start, stop in itertools.pairwise(cuts)]
    if (count := operator.index(indices_or_sections)) <= 0:
        raise ValueError("number sections must be larger than 0.")
    each, longer = x.dims[axis] // count, x.dims[axis] % count
    if sizes.equal(longer, 0):
        longer = 0
    starts = [part * each + dims.minimum(part, longer) for part in range(count + 1)]
    return [narrowed(x, axis, start, 1, stop - start) for start, stop in itertools.pairwise(starts)]


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    if not is_integer(indices_or_sections) or (count := operator.index(indices_or_sections)) <= 0:
        return _array_split(ary, indices_or_sections, axis)
    x = array(ary)
    axis = as_axis(axis, x.ndim)
    sizes.require_equal(x.dims[axis] % count, 0, ValueError("array split does not result in an equal division"))
    each = x.dims[axis] // count
    return [narrowed(x, axis, part * each, 1, each) for part in range(count)]


def _split_along(axis: int, least_rank: int, ary: Any, indices_or_sections: Any) -> list[Any]:
    if (rank := tensor(ary).ndim) < least_rank:
        raise ValueError(f"this split only works on arrays of {least_rank} or more dimensions")
    return _split(ary, indices_or_sections, min(axis, rank - 1))


implements(np.vsplit)(functools.partial(_split_along, 0, 2))
implements(np.hsplit)(functools.partial(_split_along, 1, 1))
implements(np.dsplit)(functools.partial(_split_along, 2, 3))


@implements(np.unstack)
def _unstack(x: Any, /, *, axis: Any = 0) -> Any:
    return tuple(moveaxis(array(x), axis, 0))


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([array(arr), array(values)], axis)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x = array(arr).reshape(-1) if axis is None else array(arr)
    axis = as_axis(axis or 0, x.ndim)
    size = x.dims[axis]
    if is_integer(obj):
        place = indexing.position(obj, size, IndexError(f"an index is out of bounds for axis {axis}"))
        index = positions(sizes.maximum(size - 1, 0))
        return fresh(x[along(axis, index + (index >= from_dim(place)))], x)
    if not isinstance(obj, slice) and tensor(obj).dtype == bool and tensor(obj).ndim != 1:
        raise ValueError("boolean array argument obj to delete must be one dimensional")
    keep = call(np.ones, from_dim(size), bool)
    keep[list(obj) if isinstance(obj, tuple) else obj] = False
    kept = x[along(axis, keep)]
    return new_array(kept.value, None if kept.ndim > 1 else ())


def _inserted_at_each(x: TracedArray, places: Any, values: Any, axis: int) -> Any:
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
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x = array(arr).reshape(-1) if axis is None else array(arr)
    axis = as_axis(axis or 0, x.ndim)
    if not is_integer(obj):
        places = positions(x.dims[axis])[obj] if isinstance(obj, slice) else array(obj)
        if places.ndim != 1:
            raise ValueError("index array argument obj to insert must be one dimensional or scalar")
        places = places.nonzero()[0] if places.dtype == bool else as_indices(places if places.dims[0] != 0 else [])
        if (is_one := sizes.equal(places.dims[0], 1)) is None:
            raise NoLowering("a number of positions that may be one")
        if not is_one:
            return _inserted_at_each(x, places, values, axis)
        items = call(np.array, array(values, x.dtype), copy=None, ndmin=x.ndim)
        return _insert(x, places[0], moveaxis(items, axis, 0), axis)
    length = x.shape[axis]
    require(
        (tensor(obj) >= -length) & (tensor(obj) <= length), IndexError(f"an index is out of bounds for axis {axis}")
    )
    items = moveaxis(call(np.array, array(values, x.dtype), copy=None, ndmin=x.ndim), 0, axis)
    new = new_array(spread(items.value, (*x.dims[:axis], items.dims[axis], *x.dims[axis + 1 :])))
    place = indexing.window(slice(obj), x.dims[axis])[2]
    before, after = narrowed(x, axis, 0, 1, place), narrowed(x, axis, place, 1, x.dims[axis] - place)
    return fresh(np.concatenate([before, new, after], axis), x)


@implements(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return np.concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in map(array, tup)], 1)


@implements(np.flipud)
def _flipud(m: Any) -> Any:
    return np.flip(array(m), 0)


@implements(np.fliplr)
def _fliplr(m: Any) -> Any:
    return np.flip(array(m), 1)


@implements(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x: Any = array(m)
    first, second = as_axes(axes, x.ndim)
    for _ in range(operator.index(k % 4)):
        x = np.flip(x, second).swapaxes(first, second)
    return x[...]


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: Any = False) -> Any:
    arrays = [array(x) for x in args]
    shape = operands.broadcast_shapes(*(x.dims for x in arrays))
    return tuple(x if x.dims == shape else np.broadcast_to(x, tuple(map(from_dim, shape))) for x in arrays)


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> Any:
    return tuple(map(from_dim, operands.broadcast_shapes(*map(as_shape, args))))


def _repeated(x: TracedArray, outer: dims.Shape, inner: dims.Shape) -> TracedArray:
    """On each axis, `outer` copies of the whole and `inner` copies of each element."""
    b, triples = current(), list(zip(outer, x.dims, inner))
    value = b.reshape(x.value, tuple(size for length in x.dims for size in (1, length, 1)))
    value = b.broadcast_to(value, tuple(itertools.chain(*triples)))
    return new_array(b.reshape(value, tuple(map(dims.product, triples))))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    x, counts = array(A), as_shape(reps)
    x = arranged(x, [*[None] * (len(counts) - x.ndim), *range(x.ndim)])
    return fresh(_repeated(x, (1,) * (x.ndim - len(counts)) + counts, (1,) * x.ndim), x)


@implements(np.repeat)
@method("repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x = array(a)
    x = x.reshape(-1) if axis is None or not x.ndim else x
    axis = as_axis(axis or 0, x.ndim)
    counts = None if is_integer(repeats) else as_indices(repeats)
    if counts is None or counts.dims in ((), (1,)):
        count = as_size(repeats if counts is None else counts.reshape(()))
        return _repeated(x, (1,) * x.ndim, tuple(count if position == axis else 1 for position in range(x.ndim)))
    require(counts >= 0, ValueError("repeats may not contain negative values."))
    counts = new_array(spread(counts.value, (x.dims[axis],)))
    total = as_size(counts.sum())
    # The source of an element is the number of runs that have ended before it.
    ends = call(np.zeros, from_dim(total + 1), np.int64)
    scatter(ends, counts.cumsum(), 1, "add")
    return fresh(x[along(axis, narrowed(ends, 0, 0, 1, total).cumsum())])


@implements(sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> TracedArray:
    source, windows = array(x), as_shape(window_shape)
    axes = range(source.ndim) if axis is None else [as_axis(item, source.ndim) for item in as_sequence(axis)]
    b, value = current(), source.value
    for position, window in zip(axes, windows, strict=True):
        error = ValueError("window shape cannot be larger than input array shape")
        sizes.require_at_least(value.shape[position], window, error)
        count = sizes.maximum(value.shape[position] - window + 1, 0)
        value = b.emit("gather", value, (positions(count)[:, None] + positions(window)).value, axis=position)
        value = b.transpose(value, [*(a for a in range(value.ndim) if a != position + 1), position + 1])
    old = source.strides_hint
    strides: layout.Strides = None if old is None else (*old, *(old[position] for position in axes))
    view = new_array(value).view_of
    may_alias(view, source.view_of, "sliding windows are a copy")
    return TracedArray(view, strides, writeable=False)
