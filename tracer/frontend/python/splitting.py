"""Lowers `np.split` and its kin. They give a list of views, which is one segment if its length is computed."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np

from tracer.frontend.control.ragged import parts_of
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements, leaves
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.types import ArrayLike, Integer
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.axes import along, as_axis
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import (
    Segment,
    array,
    as_dim,
    as_int64,
    is_integer,
    require,
    tensor,
)
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.graph import INT64

# Up to this many parts, a split makes a view for each while tracing.
_MOST_PARTS = 256


def _is_open_ended(count: dims.Dim) -> bool:
    example = sizes.example(count)
    return example is None or (example > _MOST_PARTS and recording().packs_lists())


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
        return [parts_of(x, axis, tensor(first), tensor(np.maximum(last - first, 0)))]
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
