"""Differences of neighbours, and the slopes and integrals made from them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements
from tracer.frontend.core.types import ArrayLike, Axes, Integer, Operand
from tracer.frontend.core.values import Tensor, Traced, TracedArray, new_array
from tracer.frontend.numpy.basics.axes import along, as_axes, as_axis
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, array, like, tensor
from tracer.frontend.numpy.basics.shapes import on_axis
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir.graph import BOOL, FLOAT64

# Gives the samples from a start to a stop, along the axis of the derivative.
_Slicer = Callable[[int | None, int | None], Tensor]


def _part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Any:
    return x[along(axis, slice(start, stop))]


@implements(np.diff)
def _diff(
    a: ArrayLike, n: Integer = 1, axis: Integer = -1, prepend: ArrayLike | None = None, append: ArrayLike | None = None
) -> Any:
    if (order := operator.index(n)) == 0:
        return a
    x: Any = array(a)
    if order < 0 or not x.ndim:
        raise ValueError("diff requires a non-negative order, and input that is at least one dimensional")
    axis = as_axis(axis, x.ndim)
    parts = [array(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(order):
        x = (np.not_equal if x.dtype == BOOL else np.subtract)(_part(x, axis, 1, None), _part(x, axis, None, -1))
    return x


@implements(np.ediff1d)
def _ediff1d(ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None) -> Any:
    x = array(ary).reshape(-1)
    parts = [array(part).reshape(-1) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return call(np.concatenate, parts, dtype=x.dtype)


def _even_slopes(at: _Slicer, gap: Operand, edge_order: int) -> list[Any]:
    """The derivatives of evenly spaced samples, in three parts: the first, the inner ones, and the last."""
    inner = (at(2, None) - at(None, -2)) / (2.0 * gap)
    if edge_order == 1:
        return [(at(1, 2) - at(0, 1)) / gap, inner, (at(-1, None) - at(-2, -1)) / gap]
    head = -1.5 / gap * at(0, 1) + 2.0 / gap * at(1, 2) + -0.5 / gap * at(2, 3)
    return [head, inner, 0.5 / gap * at(-3, -2) + -2.0 / gap * at(-2, -1) + 1.5 / gap * at(-1, None)]


def _uneven_slopes(at: _Slicer, gaps: Tensor, left: Tensor, right: Tensor, edge_order: int) -> list[Any]:
    """As `_even_slopes` for uneven spacing, from the parabola through three neighbouring samples."""
    both = left + right
    inner = (
        -right / (left * both) * at(None, -2)
        + (right - left) / (left * right) * at(1, -1)
        + left / (right * both) * at(2, None)
    )
    if edge_order == 1:
        return [(at(1, 2) - at(0, 1)) / gaps[0], inner, (at(-1, None) - at(-2, -1)) / gaps[-1]]
    a, b, c, d = gaps[0], gaps[1], gaps[-2], gaps[-1]
    head = -(2.0 * a + b) / (a * (a + b)) * at(0, 1) + (a + b) / (a * b) * at(1, 2) + -a / (b * (a + b)) * at(2, 3)
    tail = d / (c * (c + d)) * at(-3, -2) + -(d + c) / (c * d) * at(-2, -1)
    return [head, inner, tail + (2.0 * d + c) / (d * (c + d)) * at(-1, None)]


def _gaps(points: Tensor) -> Any:
    """The distances between neighbouring points. Before 2.6, NumPy rounds integers to floats before it subtracts."""
    if BEFORE_2_6 or points.dtype.kind not in "iu":
        return _diff(array(points, FLOAT64 if points.dtype.kind in "iu" else None))
    falls, steps = points[1:] < points[:-1], _diff(points.astype(np.uint64))
    return tensor(select(falls, -steps, steps), FLOAT64) * select(falls, -1.0, 1.0)


def _slopes(f: TracedArray, axis: int, spacing: Any, edge_order: int) -> TracedArray:
    error = ValueError("Shape of array too small to calculate a numerical gradient")
    sizes.require_at_least(f.dims[axis], edge_order + 1, error)
    at = functools.partial(_part, f, axis)
    if not tensor(spacing).ndim:
        pieces = _even_slopes(at, spacing, edge_order)
    else:
        points = array(spacing)
        if points.ndim != 1:
            raise ValueError("distances must be either scalars or 1d")
        sizes.require_equal(points.dims[0], f.dims[axis], ValueError("distances must match the length of the axis"))
        gaps = _gaps(points)
        left, right = on_axis(gaps[:-1], axis, f.ndim), on_axis(gaps[1:], axis, f.ndim)
        either = zip(_even_slopes(at, gaps[0], edge_order), _uneven_slopes(at, gaps, left, right, edge_order))
        is_even = (gaps == gaps[0]).all()
        pieces = [select(is_even, even, uneven) for even, uneven in either]
    slopes = array(np.concatenate([tensor(piece, f.dtype) for piece in pieces], axis))
    return new_array(sizes.conform(slopes.value, f.dims), like(f))


@implements(np.gradient)
def _gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: Traced | int = 1) -> Any:
    x = array(f)
    if edge_order not in (1, 2):
        raise NoLowering(f"edge_order={edge_order}")
    x, axes = array(x, FLOAT64 if x.dtype.kind in "iu" else None), as_axes(axis, x.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not tensor(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = tuple(_slopes(x, position, spacing, int(edge_order)) for position, spacing in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.trapezoid)
def _trapezoid(y: ArrayLike, x: ArrayLike | None = None, dx: Any = 1.0, axis: Integer = -1) -> Any:
    heights = array(y)
    position = as_axis(axis, heights.ndim)
    if x is not None:
        dx = on_axis(_diff(x), position, heights.ndim) if tensor(x).ndim == 1 else _diff(x, axis=axis)
    return (dx * (_part(heights, position, 1, None) + _part(heights, position, None, -1)) / 2.0).sum(axis)
