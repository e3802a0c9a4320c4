"""Evenly spaced numbers and arrays of coordinates: `linspace`, `meshgrid`, `mgrid`, `r_` and their kin."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements
from tracer.frontend.core.types import ArrayLike, DTypeLike, Flag, Integer, Integers, Order
from tracer.frontend.core.values import TracedArray, from_dim
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.indexing import in_mode, interleaved
from tracer.frontend.numpy.basics.operands import (
    BEFORE_2_5,
    BEFORE_2_6,
    array,
    as_dtype,
    as_indices,
    as_shape,
    as_size,
    require,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.shapes import arranged, moveaxis, on_axis, with_leading_axes
from tracer.frontend.numpy.basics.ufuncs import result_type, select
from tracer.ir import dims
from tracer.ir.graph import FLOAT64, INT64


@implements(np.linspace, always=True)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: Flag = True,
    retstep: Flag = False,
    dtype: DTypeLike = None,
    axis: Integer = 0,
) -> Any:
    count, working = as_size(num), result_type(start, stop, 1.0)
    first, last = tensor(start, working), tensor(stop, working)
    intervals, span = count - 1 if endpoint else count, last - first
    if not BEFORE_2_6:
        span = select((first == last) & np.isinf(first), 0, span)
    index = on_axis(positions(count), 0, span.ndim + 1)
    ramp, divisor = tensor(index, working), from_dim(dims.maximum(intervals, 1))
    step = span / divisor
    # A step that underflows would lose the span.
    values: Any = select((step == 0).any(), ramp / divisor * span, ramp * step) + first
    if endpoint:
        values = select(index == divisor, last, values)
    if dtype is not None and as_dtype(dtype).kind in "iu":
        values = np.floor(values)
    values = moveaxis(fresh(tensor(values, dtype), first, last), 0, axis)
    if not retstep:
        return values
    if (has_step := sizes.at_least(intervals, 1)) is None:
        raise NoLowering("the step between a free number of points")
    return values, step if has_step else math.nan


@implements(np.logspace)
def _logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: Flag = True,
    base: Any = 10.0,
    dtype: DTypeLike = None,
    axis: Integer = 0,
) -> TracedArray:
    if tensor(base).ndim:
        rank = max(tensor(x).ndim for x in (start, stop, base))
        start, stop, base = (with_leading_axes(array(x), rank) for x in (start, stop, base))
        base = np.expand_dims(base, axis)
    return array(np.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


@implements(np.geomspace)
def _geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: Integer = 50,
    endpoint: Flag = True,
    dtype: DTypeLike = None,
    axis: Integer = 0,
) -> TracedArray:
    working = np.result_type(tensor(start).dtype, tensor(stop).dtype, np.dtype(dtype), 1.0)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise NoLowering("integers, which depend on the last bit of a power")
    first, last, count = tensor(start, working), tensor(stop, working), as_size(num)
    require((first != 0) & (last != 0), ValueError("Geometric sequence cannot include zero"))
    sign = np.sign(first)
    first, last = first / sign, last / sign
    values: Any = np.power(10.0, linspace(np.log10(first), np.log10(last), from_dim(count), endpoint))
    index = on_axis(positions(count), 0, values.ndim)
    values = select(index == from_dim(count - 1), last, values) if endpoint else values
    return moveaxis(fresh(tensor(select(index == 0, first, values) * sign, dtype), tensor(start)), 0, axis)


@implements(np.meshgrid)
def _meshgrid(*xi: ArrayLike, copy: Flag = True, sparse: Flag = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [on_axis(array(x).reshape(-1), axis, len(xi)) for x, axis in zip(xi, axes)]
    grids = lines if sparse else np.broadcast_arrays(*lines)
    if copy:
        return tuple(grid.copy() for grid in grids)
    return grids if BEFORE_2_5 else tuple(grids)


def _dense(lines: list[TracedArray]) -> TracedArray:
    return fresh(np.stack(np.broadcast_arrays(*lines)))


@implements(np.indices, always=True)
def _indices(dimensions: Iterable[Integer], dtype: DTypeLike = int, sparse: Flag = False) -> Any:
    shape = as_shape(tuple(dimensions))
    if not shape or as_dtype(dtype).kind == "b":
        raise NoLowering("these indices")
    lines = [on_axis(array(positions(size), dtype), axis, len(shape)) for axis, size in enumerate(shape)]
    return tuple(lines) if sparse else _dense(lines)


@implements(np.fromfunction, always=True)
def _fromfunction(function: Callable[..., Any], shape: Integers, *, dtype: DTypeLike = float, **kwargs: object) -> Any:
    return function(*call(np.indices, shape, dtype), **kwargs)


def _grid_line(piece: slice, dtype: DTypeLike) -> TracedArray:
    start, step = 0 if piece.start is None else piece.start, 1 if piece.step is None else piece.step
    if isinstance(step, complex):
        count: dims.Dim = int(abs(step))
        step = abs(step) if count == 1 else (piece.stop - start) / float(int(abs(step)) - 1)
    elif dtype == INT64:
        line = array(call(np.arange, start, piece.stop, step))
        if not sizes.surely(line.dims[0], 1):
            require((piece.stop - start) / step > -1, ValueError("negative dimensions are not allowed"))
        return line
    else:
        count = as_size(call(math.ceil, (piece.stop - start) / step))
    return array(array(positions(count), dtype) * step + start, dtype)


@implements(type(np.mgrid).__getitem__)
def _grid(grid: Any, key: slice | tuple[slice, ...]) -> Any:
    if isinstance(key, slice) and not isinstance(key.step, complex):
        return _range_of(key)
    pieces = [key] if isinstance(key, slice) else list(key)
    limits = [x for piece in pieces for x in (piece.start, piece.stop, piece.step) if x is not None]
    dtype = result_type(0, *(abs(x) if isinstance(x, complex) else x for x in limits))
    if dtype not in (INT64, FLOAT64) or not pieces:
        raise NoLowering(f"a grid of {dtype}")
    lines = [on_axis(_grid_line(piece, dtype), axis, len(pieces)) for axis, piece in enumerate(pieces)]
    return lines[0] if isinstance(key, slice) else tuple(lines) if grid.real_.sparse else _dense(lines)


@implements(type(np.r_).__getitem__)
def _joined(joiner: Any, key: Any) -> Any:
    """Lowers `np.r_[key]` and `np.c_[key]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    # The axis to join along, the least number of axes, and where those of a smaller array go.
    settings = [-1, 2, 0] if joiner.real_ is np.c_ else [0, 1, -1]
    if items and isinstance(items[0], str) and items[0] not in ("r", "c") and isinstance(key, tuple):
        given = [int(number) for number in items.pop(0).split(",")]
        given = given if len(given) <= 3 else given[:2]
        settings[: len(given)] = given
    if any(isinstance(item, str) for item in items):
        raise NoLowering("this directive")
    axis, rank, place = settings
    lines = [_range_of(item) if isinstance(item, slice) else item for item in items]
    dtype, parts = result_type(*lines), []
    for line in lines:
        x = array(line, dtype)
        missing = max(rank - x.ndim, 0)
        first = place if place >= 0 else place + missing + 1
        if missing and not 0 <= first <= missing:
            raise NoLowering("this directive")
        before = first if missing else 0
        parts.append(arranged(x, [*[None] * before, *range(x.ndim), *[None] * (missing - before)]))
    return np.concatenate(parts, axis)


def _range_of(piece: slice) -> Any:
    start = 0 if piece.start is None else piece.start
    if isinstance(piece.step, complex):
        return linspace(start, piece.stop, int(abs(piece.step)))
    return call(np.arange, start, piece.stop, piece.step)


@implements(np.ix_)
def _ix(*args: ArrayLike) -> Any:
    lines = []
    for axis, given in enumerate(args):
        x = array(given, INT64 if isinstance(given, list | tuple) and not given else None)
        if x.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        lines.append(on_axis(x.nonzero()[0] if x.dtype == bool else x, axis, len(args)))
    return tuple(lines)


@implements(np.argwhere)
def _argwhere(a: ArrayLike) -> Any:
    x = array(a)
    return np.stack(x.nonzero()).T if x.ndim else _argwhere(x[None])[:, :0]


def _grid_shape(shape: Integers) -> dims.Shape:
    lengths = as_shape(shape)
    if dims.proves(dims.product(lengths), 2**63):
        raise ValueError("dimensions are too large")
    return lengths


@implements(np.unravel_index)
def _unravel_index(indices: ArrayLike, shape: Integers, order: Order = "C") -> Any:
    lengths, flat = _grid_shape(shape), as_indices(array(indices), "same_kind")
    if order not in ("C", "F") or not lengths:
        raise NoLowering("these indices")
    require((flat >= 0) & (flat < from_dim(dims.product(lengths))), ValueError("an index is out of bounds"))
    strides = dims.dense_strides(lengths) if order == "C" else dims.dense_strides(lengths[::-1])[::-1]
    return interleaved([flat // from_dim(stride) % from_dim(length) for stride, length in zip(strides, lengths)])


@implements(np.ravel_multi_index)
def _ravel_multi_index(
    multi_index: Iterable[ArrayLike], dims: Integers, mode: Any = "raise", order: Order = "C"
) -> Any:
    lengths = [*map(from_dim, _grid_shape(dims))]
    modes = list(mode) if isinstance(mode, list | tuple) else [mode] * len(lengths)
    if order not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    flat: Any = 0
    for given, length, how in [*zip(multi_index, lengths, modes, strict=True)][:: 1 if order == "C" else -1]:
        index = in_mode(as_indices(array(given), "same_kind"), length, how)
        require((index >= 0) & (index < length), ValueError("invalid entry in coordinates array"))
        flat = flat * length + index
    return flat
