"""Strides, and views made from them, for arrays that fill their memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.numpy_api.creation import positions
from tracer.numpy_api.grids import on_axis
from tracer.numpy_api.operands import array, as_dim, as_shape, size_of, tensor
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import attribute, implements
from tracer.tracing.storage import may_alias
from tracer.tracing.trace import Deoptimize, Unsupported, current
from tracer.tracing.values import Tensor, TracedArray, from_dim, new_array


def _dense_order(x: TracedArray) -> tuple[int, ...] | None:
    """The axes from the outermost to the innermost, if the elements leave no gaps at any size."""
    order, view = layout.order_of(x.dims, x.strides_hint), x.view_of
    may_leave_gaps = x.ndim > 1 and view.symbols() and any(layer.is_sliced for layer in view.layers)
    # NumPy may give an axis of one element any stride.
    is_telling = all(sizes.surely(length, 2) for length in x.dims)
    return order if is_telling and not may_leave_gaps and x.strides_hint == layout.in_order(x.dims, order) else None


@attribute("strides")
def _strides(x: Tensor) -> tuple[Any, ...]:
    if (order := _dense_order(array(x))) is None:
        raise Unsupported("the strides of an array that may not be contiguous, or has a short axis, cannot be traced")
    steps = dims.dense_strides(tuple(x.dims[axis] for axis in order))
    return tuple(from_dim(steps[order.index(axis)] * x.dtype.itemsize) for axis in range(x.ndim))


@implements(np.lib.stride_tricks.as_strided)
def _as_strided(x: Any, shape: Any = None, strides: Any = None, subok: Any = False, writeable: Any = True) -> Any:
    """A copy. After a write to either array, the other cannot be read."""
    base = array(x)
    if (order := _dense_order(base)) is None or strides is None:
        raise Unsupported("as_strided can be traced only with `strides`, on a contiguous array")
    lengths, steps = base.dims if shape is None else as_shape(shape), list(map(as_dim, strides))
    if len(lengths) != len(steps):
        raise ValueError("mismatch in length of strides and shape")
    outside = Deoptimize("as_strided reaches between the elements of its array, or beyond them")
    offsets: Any = tensor(0)
    reach: dims.Dim = 0
    for axis, (length, step) in enumerate(zip(lengths, steps)):
        sizes.require_equal(step % base.dtype.itemsize, 0, outside)
        sizes.require_at_least(step, 0, outside)
        offsets = offsets + on_axis(positions(length), axis, len(lengths)) * from_dim(step // base.dtype.itemsize)
        reach += (length - 1) * (step // base.dtype.itemsize)
    sizes.require_at_least(size_of(base) - 1, reach, outside)
    elements = current().emit("gather", base.transpose(order).reshape(-1).value, offsets.value, axis=0)
    view = TracedArray(new_array(elements).view_of, None, base.writeable and bool(writeable))
    # Its elements may overlap one another, which a copy cannot follow.
    view.view_of.storage.escaped = "as_strided made it"
    may_alias(view.view_of, base.view_of, "as_strided made a view of it")
    return view
