"""Functions that split arrays, insert or delete elements, or assemble arrays from blocks."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import METHODS, NoLowering, call, implements, leaves
from tracer.frontend.core.refusals import Deoptimize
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
    as_dim,
    as_indices,
    as_int64,
    is_integer,
    matching,
    require,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.shapes import moveaxis, narrowed, on_axis, with_leading_axes
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir import dims
from tracer.ir.graph import INT64

# Up to this many parts, a split makes a view for each while tracing.
_MOST_PARTS = 256


def _is_open_ended(count: dims.Dim) -> bool:
    example = sizes.example(count)
    return example is None or (example > _MOST_PARTS and METHODS["list.may_pack"]())


def _cuts_at_run_time(size: dims.Dim, given: Any) -> Tensor | None:
    """The places at which to split, if there are very many or their number is computed. Otherwise None."""
    if is_integer(given):
        if not _is_open_ended(count := as_dim(given)):
            return None
        sizes.require_at_least(count, 1, ValueError("number sections must be larger than 0."))
        part, sections = positions(dims.maximum(count - 1, 0)) + 1, tensor(from_dim(count))
        return tensor(part * (from_dim(size) // sections) + np.minimum(part, from_dim(size) % sections))
    is_long = isinstance(given, TracedArray) and given.ndim > 0 and _is_open_ended(given.dims[0])
    if not is_long and not any(isinstance(leaf, Segment) for leaf in leaves(given)):
        return None
    cuts = indexing.as_index(given)
    if cuts.ndim != 1 or cuts.dtype.kind not in "iu":
        raise NoLowering("places that are not a vector of integers")
    places = new_array(as_int64(cuts))
    return tensor(np.clip(select(places < 0, places + from_dim(size), places), 0, from_dim(size)))


@implements(np.array_split)
def _array_split(ary: ArrayLike, indices_or_sections: Any, axis: Integer = 0) -> list[Any]:
    x = array(ary)
    axis = as_axis(axis, x.ndim)
    if (places := _cuts_at_run_time(x.dims[axis], indices_or_sections)) is not None:
        first, last = np.concatenate([tensor([0]), places]), np.concatenate([places, tensor([x.shape[axis]])])
        parts: list[Any] = METHODS["split.parts"](x, axis, first, np.maximum(last - first, 0))
        return parts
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
def _split(ary: ArrayLike, indices_or_sections: Any, axis: Integer = 0) -> list[Any]:
    if is_integer(indices_or_sections) and _is_open_ended(as_dim(indices_or_sections)):
        size, sections = tensor(ary).shape[as_axis(axis, tensor(ary).ndim)], tensor(indices_or_sections, INT64)
        require((sections > 0) & (size % sections == 0), Deoptimize("a split does not result in an equal division"))
        return _array_split(ary, indices_or_sections, axis)
    if not is_integer(indices_or_sections) or (count := operator.index(indices_or_sections)) <= 0:
        return _array_split(ary, indices_or_sections, axis)
    x = array(ary)
    axis = as_axis(axis, x.ndim)
    sizes.require_equal(x.dims[axis] % count, 0, ValueError("array split does not result in an equal division"))
    each = x.dims[axis] // count
    return [narrowed(x, axis, part * each, 1, each) for part in range(count)]


def _split_along(axis: int, least_rank: int, ary: ArrayLike, indices_or_sections: Any) -> list[Any]:
    if (rank := tensor(ary).ndim) < least_rank:
        raise ValueError(f"this split only works on arrays of {least_rank} or more dimensions")
    return _split(ary, indices_or_sections, min(axis, rank - 1))


implements(np.vsplit)(functools.partial(_split_along, 0, 2))
implements(np.hsplit)(functools.partial(_split_along, 1, 1))
implements(np.dsplit)(functools.partial(_split_along, 2, 3))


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
