"""Functions that make new arrays, copy them, or convert them to another dtype or layout."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes, spec
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, implements, method
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Casting, DTypeLike, Flag, Integer, Integers, Order
from tracer.frontend.core.values import Tensor, Traced, TracedArray, TracedScalar, from_dim, new_array
from tracer.frontend.numpy.basics import operands
from tracer.frontend.numpy.basics.broadcasting import assignable, spread_from
from tracer.frontend.numpy.basics.operands import (
    array,
    as_dtype,
    as_order,
    as_shape,
    like,
    require,
    require_cast,
    tensor,
)
from tracer.frontend.numpy.basics.shapes import is_fortran, with_leading_axes
from tracer.frontend.numpy.basics.ufuncs import result_type, select, weak_type
from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import FLOAT64, INT64, Value


def _strides(shape: Shape, order: Order, model: Tensor | None = None) -> layout.Strides:
    """The layout of a new array for an `order` argument. "A" and "K" follow `model`."""
    order = as_order(order, "C", "CF") if model is None else as_order(order, "K")
    if order == "F":
        return layout.in_order(shape, range(len(shape))[::-1])
    if order == "A" and model is not None and not layout.is_c_ordered(model.dims, model.strides_hint):
        return None
    if order == "K" and model is not None and model.ndim == len(shape):
        return like(model, shape=shape) if model.dims == shape else None
    return ()


@implements(np.full, always=True)
def _full(shape: Integers, fill_value: ArrayLike, dtype: DTypeLike = None, order: Order = "C") -> TracedArray:
    lengths = as_shape(shape)
    return new_array(assignable(tensor(fill_value, dtype), lengths), _strides(lengths, order))


@implements(np.full_like, always=True)
def _full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: Order = "K",
    subok: Flag = True,
    shape: Integers | None = None,
) -> TracedArray:
    x = tensor(a)
    lengths = x.dims if shape is None else as_shape(shape)
    fill = tensor(fill_value, x.dtype if dtype is None else dtype)
    return new_array(assignable(fill, lengths), _strides(lengths, order, x))


def _filled(fill: int, shape: Integers, dtype: DTypeLike = None, order: Order = "C") -> TracedArray:
    return _full(shape, fill, FLOAT64 if dtype is None else dtype, order)


def _filled_like(
    fill: int,
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: Order = "K",
    subok: Flag = True,
    shape: Integers | None = None,
) -> TracedArray:
    return _full_like(a, fill, dtype, order, subok, shape)


implements(np.zeros, np.empty, always=True)(functools.partial(_filled, 0))
implements(np.ndarray, always=True)(lambda shape, dtype=None, *, order=None: _filled(0, shape, dtype, order))
implements(np.ones, always=True)(functools.partial(_filled, 1))
implements(np.zeros_like, np.empty_like, always=True)(functools.partial(_filled_like, 0))
implements(np.ones_like, always=True)(functools.partial(_filled_like, 1))


@implements(np.copy)
def _copy(a: ArrayLike, order: Order = "K", subok: Flag = False) -> TracedArray:
    x = tensor(a)
    return new_array(current().emit("copy", x.value), _strides(x.dims, order, x))


@method("copy")
def _copy_method(x: Tensor, order: Order = "C") -> Tensor:
    return _copy(x, as_order(order, "C")) if isinstance(x, TracedArray) else x


def _has_order(x: TracedArray, order: Order) -> bool:
    if order not in ("C", "F"):
        return True
    if x.strides_hint is None:
        raise NoLowering("an array whose layout is not known")
    return layout.is_contiguous(x.dims, x.strides_hint, order)


@implements(np.array)
def _array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    *,
    copy: Flag | None = True,
    order: Order = "K",
    subok: Flag = False,
    ndmin: Integer = 0,
) -> TracedArray:
    if isinstance(copy, str):
        raise ValueError("strings are not allowed for 'copy' keyword. Use True/False/None instead.")
    x, order = array(object, dtype), as_order(order, "K")
    # With symbolic sizes, an axis may shrink to one element and so make the array contiguous.
    unsure = x.strides_hint is None or (dims.symbols(*x.dims) and not _has_order(x, order))
    if unsure and order in ("C", "F") and not copy:
        x, original = _copy(x, order), x
        mirror(x.view_of, original.view_of, "whether the conversion copies depends on the layout")
    elif (copy and x is object) or not _has_order(x, order):
        x = _copy(x, order)
    if copy is False and x is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return with_leading_axes(x, operator.index(ndmin))


@implements(np.asarray, np.asanyarray)
def _asarray(a: ArrayLike, dtype: DTypeLike = None, order: Order = None, *, copy: Flag | None = None) -> TracedArray:
    return _array(a, dtype, copy=copy, order=order)


@implements(np.asarray_chkfinite)
def _asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: Order = None) -> Any:
    x = call(np.asarray, a, dtype, order)
    require(np.isfinite(x), ValueError("array must not contain infs or NaNs"))
    return x


implements(np.ascontiguousarray)(lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1))


@method("astype")
def _astype(
    x: Tensor, dtype: DTypeLike, order: Order = "K", casting: Casting = "unsafe", subok: Flag = True, copy: Flag = True
) -> Tensor:
    if casting == "same_value":
        raise NoLowering("casting='same_value'")
    require_cast(x.dtype, as_dtype(dtype), casting)
    if isinstance(x, TracedScalar):
        return tensor(x, dtype)
    if as_order(order, "K") == "A":
        order = "F" if is_fortran(x, order) else "C"
    return _array(x, as_dtype(dtype), copy=True if copy else None, order=order)


implements(np.astype)(lambda x, dtype, /, *, copy=True: _astype(x, dtype, copy=copy))


def _scalar_of(kind: type, value: ArrayLike, /) -> Tensor:
    x = tensor(value, kind)
    return x if x.ndim else TracedScalar(x.value)


for _kind in {np.dtype(code).type for code in "?bBhHiIlLqQefdFD"}:
    implements(_kind)(functools.partial(_scalar_of, _kind))


def positions(count: dims.Dim) -> TracedArray:
    """`np.arange(count)` in int64, for a count that may be symbolic."""
    return new_array(current().emit("arange", size=count))


def _integer_range(first: dims.Dim, stride: dims.Dim, count: dims.Dim, dtype: DTypeLike) -> TracedArray:
    dtype, index = as_dtype(INT64 if dtype is None else dtype), positions(count)
    if dtype.kind == "b":
        raise NoLowering("the dtype bool")
    if (first, stride) == (0, 1):
        return array(index, dtype)
    if dtype.kind == "f":
        working = np.promote_types(dtype, np.float32)
        head, second = (tensor(tensor(from_dim(x), dtype), working) for x in (first, first + stride))
        return array(head + tensor(index, working) * (second - head), dtype)
    if dtype != INT64:
        # NumPy stores the first two elements as Python ints, which have to fit, and lets the rest wrap.
        for position in (0, 1):
            tensor(from_dim((first + position * stride) * sizes.minimum(sizes.maximum(count - position, 0), 1)), dtype)
    return array(index * from_dim(stride) + from_dim(first), dtype)


@implements(np.arange, always=True)
def _arange(
    bound: Any = None, /, stop: Any = None, step: Any = None, dtype: DTypeLike = None, *, start: Any = None
) -> TracedArray:
    if (bound is None and stop is None) or (bound is not None and start is not None):
        raise TypeError("arange() requires stop to be specified, and start at most once.")
    start, stop = (None, bound) if stop is None else (start if bound is None else bound, stop)
    start = 0 if start is None else start
    step = 1 if step is None else step
    limits = start, stop, step
    if all(map(operands.is_integer, limits)) and result_type(np.int64(0), *limits) == INT64:
        first, last, stride = map(operands.as_dim, limits)
        if first != 0 and result_type(start, stop) != INT64:
            # NumPy subtracts the limits in their own dtype, where the difference can wrap.
            last = first + operands.as_dim(stop - start)
        forward = sizes.at_least(stride, 1)
        if forward or sizes.surely(-1, stride):
            span = sizes.maximum(last - first if forward else first - last, 0)
            magnitude = stride if forward else -stride
            return _integer_range(first, stride, (span + magnitude - 1) // magnitude, dtype)
        sizes.require_at_least(dims.maximum(stride, -stride), 1, ZeroDivisionError("division by zero"))
    if not any(isinstance(limit, StandIn) for limit in limits):
        raise NoLowering
    dtype = result_type(np.int64(0), *limits) if dtype is None else as_dtype(dtype)
    if dtype.kind in "bc" or result_type(*limits).kind == "c":
        raise NoLowering(f"computed limits and the dtype {dtype}")
    steps = tensor((stop - start) / step)
    # A step that dwarfs the span leaves the first element.
    steps = select((steps == 0) & (stop != start) & ~np.signbit(steps), 1, steps)
    require(abs(tensor(steps, FLOAT64)) < 2.0**63, ValueError("Maximum allowed size exceeded"))
    count = sizes.maximum(operands.as_dim(call(math.ceil, steps)), 0)
    # As NumPy fills it: the step is the difference of the first two elements.
    working = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    given = [select(tensor(from_dim(count)) > n, x, 0) for n, x in enumerate((start, start + step))]
    head, second = (tensor(operands.packed(x, dtype), working) for x in given)
    index = positions(count)
    later = head + tensor(index, working) * (second - head)
    return array(select(index == 0, head, select(index == 1, second, later)), dtype)


@method("fill")
def _fill(x: TracedArray, value: ArrayLike) -> None:
    if tensor(value).ndim:
        raise ValueError("setting an array element with a sequence.")
    array(x)[...] = value


@implements(np.copyto)
def _copyto(dst: TracedArray, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True) -> None:
    source = tensor(src, result_type(dst, src) if weak_type(src) else None)
    require_cast(source.dtype, dst.dtype, casting)
    source = tensor(source, dst.dtype)
    if where is not True:
        spread_from((mask := operands.as_mask(where)).dims, dst.dims)
        source = select(mask, source, dst)
    dst[...] = source


def frozen(value: Value) -> TracedArray:
    """An array that cannot be written to."""
    return TracedArray(new_array(value).view_of, layout.in_order(value.shape), writeable=False)


@implements(spec.constant, always=True)
def _fixed_constant(value: ArrayLike, dtype: DTypeLike = None) -> TracedArray:
    return frozen(tensor(value.known() if isinstance(value, Traced) else value, dtype).value)
