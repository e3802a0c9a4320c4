"""Lowers `x.strides`, `as_strided` and `sliding_window_view`. NumPy's overlapping views become copies."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import attribute, implements
from tracer.frontend.core.layers import Layer
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.storage import View, mirror
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Integer, Integers
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, as_dim, as_sequence, as_shape, gathered, size_of, tensor
from tracer.frontend.numpy.basics.shapes import narrowed, on_axis
from tracer.ir import dims


def _dense_order(x: TracedArray) -> tuple[int, ...] | None:
    """The axes from the outermost to the innermost, if the elements leave no gaps at any size."""
    order, view = layout.order_of(x.dims, x.strides_hint), x.view_of
    may_leave_gaps = x.ndim > 1 and view.symbols() and any(layer.is_sliced for layer in view.layers)
    # NumPy may give an axis of one element any stride.
    is_telling = all(sizes.surely(length, 2) for length in x.dims)
    return order if is_telling and not may_leave_gaps and x.strides_hint == layout.in_order(x.dims, order) else None


def _placement(x: TracedArray) -> tuple[TracedArray, dims.Shape] | None:
    """The memory from the first element of `x` on, as a vector, and the strides of `x` in elements, if they are known.

    They are for a contiguous array, and for a slice of one in C order.
    """
    if (order := _dense_order(x)) is not None:
        steps = dims.dense_strides(tuple(x.dims[axis] for axis in order))
        return x.transpose(order).reshape(-1), tuple(steps[order.index(axis)] for axis in range(x.ndim))
    storage, (*below, last) = x.view_of
    is_dense = storage.strides == layout.in_order(storage.first_value.shape) and not storage.mirrors
    is_slice = all(layer.is_reshape for layer in below) and last.spread is None and not last.part
    if not is_dense or not is_slice or x.strides_hint is None or not all(sizes.surely(n, 2) for n in x.dims):
        return None
    dense, size = dims.dense_strides(last.base), dims.product(last.base)
    start, memory = dims.dot(last.starts, dense), TracedArray(View(storage, (Layer.whole((size,)),)), (1,), x.writeable)
    steps = tuple(dense[axis] * last.steps[axis] for axis in last.axes if axis is not None)
    return narrowed(memory, 0, start, 1, size - start), steps


@attribute("strides")
def _strides(x: Tensor) -> tuple[Any, ...]:
    if (placement := _placement(array(x))) is None:
        refuse("the strides of an array whose layout is not known, or that has a short axis, cannot be traced")
    return tuple(from_dim(step * x.dtype.itemsize) for step in placement[1])


class _OverMemory(TracedArray):
    """A view that NumPy is to make anew from the memory behind a slice, since the slice may leave as a dense copy."""

    def made_by(self, function: Callee, args: Args, kwargs: Kwargs) -> None:
        pass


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
    if (placement := _placement(base)) is None or strides is None:
        refuse("as_strided can be traced only with `strides`, on a contiguous array or a slice of one")
    memory = placement[0]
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
    sizes.require_at_least(size_of(memory) - 1, reach, outside)
    kind = _OverMemory if _dense_order(base) is None else TracedArray
    view = kind(new_array(gathered(memory, offsets).value).view_of, None, base.writeable and bool(writeable))
    arguments = memory, tuple(map(from_dim, lengths)), tuple(map(from_dim, steps))
    vars(view)["origin"] = np.lib.stride_tricks.as_strided, arguments, {"writeable": view.writeable}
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
