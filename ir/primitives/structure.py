"""Operations that make arrays or move their elements about."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Dim, Expr, Shape, Symbol
from tracer.ir.graph import BOOL, DTYPES, INT64, Array, TensorType
from tracer.ir.primitives.base import primitive, require

SCATTER_MODES = ("set", "add", "multiply", "maximum", "minimum")


def _require_shape(shape: Shape) -> None:
    sizes = isinstance(shape, tuple) and all(isinstance(dim, Expr) or (type(dim) is int and dim >= 0) for dim in shape)
    require(sizes, f"{shape} is not a shape")


@primitive("constant", "source", lambda value: value)
def _(*, value: Array) -> TensorType:
    require(isinstance(value, np.ndarray) and value.dtype in DTYPES.values(), "the value is not an array of the IR")
    return TensorType(value.dtype, value.shape)


@primitive("arange", "source", lambda size: np.arange(size, dtype=INT64))
def _(*, size: Dim) -> TensorType:
    _require_shape((size,))
    return TensorType(INT64, (size,))


@primitive("size", "source", lambda dim: np.int64(dim))
def _(*, dim: Dim) -> TensorType:
    """The value of an expression over symbols."""
    require(isinstance(dim, int | Expr), f"{dim} is not a size")
    return TensorType(INT64)


@primitive("bind", "sizing", lambda x, defines: x)
def _(x: TensorType, *, defines: Symbol) -> TensorType:
    """Makes a computed integer, which must lie within the symbol's bounds, usable as a size."""
    require(x == TensorType(INT64) and isinstance(defines, Symbol), "it takes an int64 scalar and a symbol")
    return x


@primitive("flatnonzero", "sizing", lambda x, defines: np.flatnonzero(x))
def _(x: TensorType, *, defines: Symbol) -> TensorType:
    """The positions of the true elements. Their number is the value of the symbol."""
    require(x.dtype == BOOL and len(x.shape) == 1, "it takes a boolean vector")
    return TensorType(INT64, (defines.dim,))


@primitive("broadcast_to", "view", np.broadcast_to)
def _(x: TensorType, *, shape: Shape) -> TensorType:
    _require_shape(shape)
    fits = all(old in (1, new) for old, new in zip(reversed(x.shape), reversed(shape)))
    require(fits and len(x.shape) <= len(shape), f"the operand does not broadcast to {shape}")
    return TensorType(x.dtype, shape)


@primitive("reshape", "view", lambda x, shape: x.reshape(shape))
def _(x: TensorType, *, shape: Shape) -> TensorType:
    _require_shape(shape)
    difference = dims.product(x.shape) - dims.product(shape)
    require(isinstance(difference, Expr) or difference == 0, f"{shape} holds another number of elements")
    return TensorType(x.dtype, shape)


@primitive("transpose", "view", np.transpose)
def _(x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    require(sorted(axes) == list(range(len(x.shape))), f"{axes} is not a permutation of the axes")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))


def _window(starts: tuple[int, ...], steps: tuple[int, ...], shape: tuple[int, ...]) -> tuple[Any, ...]:
    stops = [start + step * count for start, step, count in zip(starts, steps, shape)]
    slices = [slice(start, stop if stop >= 0 else None, step) for start, stop, step in zip(starts, stops, steps)]
    return (*(piece if count else slice(0) for piece, count in zip(slices, shape)), ...)


def _require_window(x: TensorType, starts: Shape, steps: tuple[int, ...], shape: Shape) -> None:
    _require_shape(shape)
    require(len(starts) == len(steps) == len(shape) == len(x.shape), "it needs a start, a step and a size per axis")
    require(all(type(step) is int and step for step in steps), "a step is not a non-zero int")
    for size, start, step, count in zip(x.shape, starts, steps, shape):
        ends = (start, start + step * (count - 1))
        outside = dims.proves(count, 1) and any(dims.proves(-1, end) or dims.proves(end, size) for end in ends)
        require(not outside, "the slice leaves the array")


@primitive("slice", "view", lambda x, starts, steps, shape: x[_window(starts, steps, shape)])
def _(x: TensorType, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> TensorType:
    """On each axis, `shape` elements from `starts` on, `steps` apart. All of them lie inside the array."""
    _require_window(x, starts, steps, shape)
    return TensorType(x.dtype, shape)


def _update_slice(x: Array, update: Array, starts: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    result = x.copy()
    result[_window(starts, steps, update.shape)] = update
    return result


@primitive("update_slice", "update", _update_slice)
def _(x: TensorType, update: TensorType, *, starts: Shape, steps: tuple[int, ...]) -> TensorType:
    require(x.dtype == update.dtype, "the operands' dtypes differ")
    _require_window(x, starts, steps, update.shape)
    return x


@primitive("concatenate", "assembly", lambda *parts, axis: np.concatenate(parts, axis))
def _(first: TensorType, *others: TensorType, axis: int) -> TensorType:
    require(0 <= axis < len(first.shape), f"there is no axis {axis}")
    before, size, after = first.shape[:axis], first.shape[axis], first.shape[axis + 1 :]
    for part in others:
        alike = len(part.shape) == len(first.shape) and (part.shape[:axis], part.shape[axis + 1 :]) == (before, after)
        require(alike and part.dtype == first.dtype, "the parts differ in dtype, or in shape off the axis")
        size += part.shape[axis]
    return TensorType(first.dtype, (*before, size, *after))


def _gathered(x: TensorType, indices: tuple[TensorType, ...], axis: int) -> TensorType:
    require(len(set(indices)) == 1 and indices[0].dtype == INT64, "the indices are not int64 arrays of one shape")
    require(0 <= axis <= len(x.shape) - len(indices), "there are more indices than axes")
    return TensorType(x.dtype, x.shape[:axis] + indices[0].shape + x.shape[axis + len(indices) :])


@primitive("gather", "assembly", lambda x, *indices, axis: x[(slice(None),) * axis + indices])
def _(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    """`x[:, ..., i, j]`, with the index arrays from `axis` on. Negative indices count from the end.

    An index out of range gives an error or any element, never a crash: refusing it is the job of an `assert`.
    """
    return _gathered(x, indices, axis)


def _scatter(x: Array, update: Array, *indices: Array, axis: int, mode: str) -> Array:
    result, where = x.copy(), (slice(None),) * axis + indices
    if mode == "set":
        result[where] = update
    else:
        getattr(np, mode).at(result, where, update)
    return result


@primitive("scatter", "update", _scatter)
def _(x: TensorType, update: TensorType, *indices: TensorType, axis: int, mode: str) -> TensorType:
    """Stores or combines `update` where `gather` would read, in C order, so the last duplicate wins."""
    require(mode in SCATTER_MODES, f"the mode is not one of {SCATTER_MODES}")
    require(mode == "set" or x.dtype != BOOL, "booleans can only be set")
    require(mode in ("set", "add") or x.dtype.kind != "c", "complex numbers can only be set or added to")
    require(update == _gathered(x, indices, axis), "the update's type is not that of the elements it replaces")
    return x
