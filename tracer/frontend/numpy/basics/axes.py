"""Reads `axis` arguments, with NumPy's errors and its rules for None and for arrays without axes."""

from __future__ import annotations

import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer.frontend.core.dispatch import NoLowering
from tracer.frontend.core.types import Axes, Axis, Integer
from tracer.frontend.core.values import Tensor, TracedArray
from tracer.frontend.numpy.basics.operands import array, as_sequence, is_integer, is_sequence, type_of


def _axis_number(axis: Integer) -> int:
    if type_of(axis) is bool:
        raise NoLowering("a bool as an axis, which only some functions take")
    return operator.index(axis)


def as_axis(axis: Integer, ndim: int) -> int:
    return normalize_axis_index(_axis_number(axis), ndim)


def listed_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """One axis or a sequence of them, each counted from the start, in the given order."""
    return normalize_axis_tuple(tuple(map(_axis_number, as_sequence(axis))), ndim)


def as_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """As `listed_axes`, but None means all axes."""
    return tuple(range(ndim)) if axis is None else listed_axes(axis, ndim)


def reduced_axes(x: Tensor, axis: Axes) -> tuple[int, ...]:
    """The sorted axes of a reduction. Unlike `as_axes`, it takes several only in a tuple."""
    if type_of(axis) is bool or (is_sequence(axis) and not isinstance(axis, tuple)):
        raise TypeError(f"{type_of(axis).__name__!r} object cannot be interpreted as an integer")
    # As in NumPy, an array without axes may be reduced over axis 0 or -1.
    return () if not x.ndim and is_integer(axis) and axis in (0, -1) else tuple(sorted(as_axes(axis, x.ndim)))


def flat_or_along(x: Tensor, axis: Axis) -> tuple[TracedArray, int]:
    """The array and the axis to work along. For `axis=None`, or an array without axes, it is flattened first."""
    rows = array(x).reshape(-1) if axis is None or not x.ndim else array(x)
    return rows, 0 if axis is None else as_axis(axis, rows.ndim)


def along(axis: int, key: object) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)
