"""Lowers `x.strides`, `as_strided` and `sliding_window_view`. NumPy's overlapping views become copies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import attribute, implements
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Integer, Integers
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, as_dim, as_sequence, as_shape, gathered, size_of, tensor
from tracer.frontend.numpy.basics.shapes import on_axis
from tracer.ir import dims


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
        refuse("the strides of an array that may not be contiguous, or has a short axis, cannot be traced")
    steps = dims.dense_strides(tuple(x.dims[axis] for axis in order))
    return tuple(from_dim(steps[order.index(axis)] * x.dtype.itemsize) for axis in range(x.ndim))


@implements(np.lib.stride_tricks.as_strided)
def _as_strided(
    x: ArrayLike,
    shape: Integers | None = None,
    strides: Iterable[Integer] | None = None,
    subok: Flag = False,
    writeable: Flag = True,
) -> TracedArray:
    """Gives a copy in place of NumPy's view. A write to it is refused, and one to `x` makes it unreadable."""
    base = array(x)
    if (order := _dense_order(base)) is None or strides is None:
        refuse("as_strided can be traced only with `strides`, on a contiguous array")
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
    elements = gathered(base.transpose(order).reshape(-1), offsets).value
    view = TracedArray(new_array(elements).view_of, None, base.writeable and bool(writeable))
    # Its elements may overlap one another, which a copy cannot follow.
    view.view_of.storage.escaped = "as_strided made it"
    mirror(view.view_of, base.view_of, "as_strided made a view of it")
    return view


@implements(sliding_window_view)
def _sliding_window_view(x: ArrayLike, window_shape: Integers, axis: Axes = None) -> TracedArray:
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
    mirror(view, source.view_of, "sliding windows are a copy")
    return TracedArray(view, strides, writeable=False)
