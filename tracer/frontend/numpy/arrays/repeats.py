"""Arrays that repeat the elements of another."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements, method
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axis, Integers
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import along, flat_or_along
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.indexing import scatter
from tracer.frontend.numpy.basics.operands import (
    INDEX_CASTING,
    array,
    as_indices,
    as_shape,
    as_size,
    is_integer,
    require,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.shapes import narrowed, with_leading_axes
from tracer.ir import dims
from tracer.ir.dims import Dim


def _repeated(x: TracedArray, outer: dims.Shape, inner: dims.Shape) -> TracedArray:
    """On each axis, `outer` copies of the whole and `inner` copies of each element."""
    b, triples = current(), list(zip(outer, x.dims, inner))
    value = b.reshape(x.value, tuple(size for length in x.dims for size in (1, length, 1)))
    value = b.broadcast_to(value, tuple(itertools.chain(*triples)))
    return new_array(b.reshape(value, tuple(map(dims.product, triples))))


@implements(np.tile)
def _tile(A: ArrayLike, reps: Integers) -> TracedArray:
    x, counts = array(A), as_shape(reps)
    x = with_leading_axes(x, len(counts))
    return fresh(_repeated(x, (1,) * (x.ndim - len(counts)) + counts, (1,) * x.ndim), x)


@implements(np.repeat)
@method("repeat")
def _repeat(a: ArrayLike, repeats: Any, axis: Axis = None) -> TracedArray:
    x, axis = flat_or_along(tensor(a), axis)
    counts = None if is_integer(repeats) else as_indices(repeats, INDEX_CASTING)
    if counts is None or counts.dims in ((), (1,)):
        count = as_size(repeats if counts is None else counts.reshape(()))
        return _repeated(x, (1,) * x.ndim, tuple(count if position == axis else 1 for position in range(x.ndim)))
    require(counts >= 0, ValueError("repeats may not contain negative values."))
    counts = new_array(spread(counts.value, (x.dims[axis],)))
    total = as_size(counts.sum())
    # An element's source index is the number of groups of repeats that end at or before it.
    ends = call(np.zeros, from_dim(total + 1), np.int64)
    scatter(ends, counts.cumsum(), 1, "add")
    return fresh(x[along(axis, narrowed(ends, 0, 0, 1, total).cumsum())])


@implements(np.resize)
def resize(a: ArrayLike, new_shape: Integers) -> Any:
    x, shape = array(a).reshape(-1), as_shape(new_shape)
    # An empty array gives zeros.
    padded = x if sizes.surely(x.dims[0], 1) else np.concatenate([x, call(np.zeros, 1, x.dtype)])
    return padded[positions(dims.product(shape)) % x.size].reshape(tuple(map(from_dim, shape)))


def cycled(values: ArrayLike, count: Dim) -> Any:
    """Repeats the elements of `values` in a cycle, to `count` elements. A single one is left to broadcast."""
    flat = array(values).reshape(-1)
    if flat.dims[0] == count or flat.dims[0] == 1 or count == 0:
        return flat[:0] if count == 0 else flat
    if not sizes.surely(flat.dims[0], 1):
        raise NoLowering("values that may be empty")
    return flat[positions(count) % flat.size]
