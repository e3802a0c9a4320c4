"""`np.pad`, an axis at a time, so that corners come from the padding of earlier axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Integer
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.arrays.grids import linspace
from tracer.frontend.numpy.basics import operands
from tracer.frontend.numpy.basics.axes import along, as_axis
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, as_sequence, as_shape, as_size, tensor
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.ir import dims
from tracer.ir.dims import Dim

# Gives the padding before an axis. The padding after it comes from the same function on the reversed array.
_Margin = Callable[[TracedArray, int, Dim, Any], Any]


def _pairs(given: object, rank: int) -> list[list[Any]]:
    """A `[before, after]` pair for each axis, from an argument such as `pad_width` that broadcasts to that."""
    rows = as_sequence(given)
    rows = [as_sequence(row) for row in rows] if rows and rows[0] is not None and array(rows[0]).ndim else [rows]
    if len(rows) not in (1, rank) or {len(row) for row in rows} not in ({1}, {2}):
        raise ValueError(f"the padding does not broadcast to shape ({rank}, 2)")
    return [row * (2 // len(row)) for row in rows] * (rank // len(rows))


def _mirrored(x: Tensor, axis: int) -> Any:
    return x[along(axis, slice(None, None, -1))]


def _constant(x: TracedArray, axis: int, width: Dim, fill: ArrayLike) -> TracedArray:
    return new_array(spread(operands.packed(tensor(fill), x.dtype).value, (*x.dims[:axis], width, *x.dims[axis + 1 :])))


def _taken(x: TracedArray, axis: int, index: Any) -> TracedArray:
    """The indices lie inside the array, so they get no check."""
    return new_array(current().emit("gather", x.value, tensor(index).value, axis=axis))


def _edge(x: TracedArray, axis: int, width: Dim, _: object) -> Any:
    return _taken(x, axis, positions(width) * 0)


def _wrap(x: TracedArray, axis: int, width: Dim, _: object) -> Any:
    return _taken(x, axis, (positions(width) - from_dim(width)) % x.shape[axis])


def _reflection(repeats_edge: bool, x: TracedArray, axis: int, width: Dim, _: object) -> Any:
    size = x.dims[axis]
    period = from_dim(2 * size if repeats_edge else dims.maximum(2 * size - 2, 1))
    phase = (positions(width) - from_dim(width)) % period
    return _taken(x, axis, np.minimum(phase, period - phase - int(repeats_edge)))


def _ramp(x: TracedArray, axis: int, width: Dim, end: ArrayLike) -> Any:
    # NumPy has put the end values in an array, so they are not weak.
    return linspace(tensor(end), x[along(axis, 0)], from_dim(width), False, dtype=x.dtype, axis=axis)


def _statistic(function: Any, x: TracedArray, axis: int, width: Dim, length: Integer | None) -> TracedArray:
    count = x.dims[axis] if length is None else sizes.minimum(as_size(length), x.dims[axis])
    value = function(narrowed(x, axis, 0, 1, count), axis, keepdims=True)
    return _constant(x, axis, width, np.round(value) if x.dtype.kind in "iu" else value)


# For each mode: its function, the keyword argument that it takes, and that argument's default.
_MODES: dict[str, tuple[_Margin, str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrap, None, None),
    "reflect": (functools.partial(_reflection, False), "reflect_type", None),
    "symmetric": (functools.partial(_reflection, True), "reflect_type", None),
    "linear_ramp": (_ramp, "end_values", 0),
    **{
        name: (functools.partial(_statistic, function), "stat_length", None)
        for name, function in {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}.items()
    },
}


def _oddly_reflected(x: Any, axis: int, before: int, after: int, repeats_edge: bool) -> Any:
    """Pads with `reflect_type="odd"`.

    As in NumPy, each round mirrors the whole periods that exist so far. Another order would round differently.
    """
    skipped = int(not repeats_edge)
    period = operator.index(x.shape[axis]) - skipped
    while before or after:
        reach = (operator.index(x.shape[axis]) - skipped) // period * period
        margins = []
        for side, width in ((x, min(before, reach)), (_mirrored(x, axis), min(after, reach))):
            margins.append(array(2 * narrowed(side, axis, 0, 1, 1) - narrowed(side, axis, skipped, 1, width), x.dtype))
        x = np.concatenate([_mirrored(margins[0], axis), x, margins[1]], axis)
        before, after = max(before - reach, 0), max(after - reach, 0)
    return x


@implements(np.pad)
def _pad(array: ArrayLike, pad_width: Any, mode: str | Callable[..., Any] = "constant", **options: object) -> Tensor:
    x = original = operands.array(array)
    if not isinstance(mode, str):
        raise NoLowering("a function as the mode")
    if mode not in _MODES or set(options) - {_MODES[mode][1]}:
        raise ValueError(f"mode {mode!r} is not supported, or not with these keyword arguments")
    if isinstance(pad_width, dict):
        np.pad([0], {0: 0})  # Older NumPy takes no dict, and says so.
        by_axis = {as_axis(axis, x.ndim): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, [0, 0]) for axis in range(x.ndim)]
    if tensor(pad_width).dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    margin, keyword, default = _MODES[mode]
    is_odd = options.pop("reflect_type", None) == "odd"
    settings = _pairs(options.get(keyword or "", default), x.ndim)
    for axis, (widths, (first, last)) in enumerate(zip(_pairs(pad_width, x.ndim), settings)):
        (before, after), size = as_shape(widths), x.dims[axis]
        if margin is not _constant:
            error = ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
            sizes.require_at_least(size, dims.minimum(before + after, 1), error)
        if before == after == 0:
            continue
        if is_odd and sizes.fixed(size) > 1:
            x = _oddly_reflected(x, axis, sizes.fixed(before), sizes.fixed(after), mode == "symmetric")
        else:
            tail = _mirrored(margin(_mirrored(x, axis), axis, after, last), axis)
            x = operands.array(np.concatenate([margin(x, axis, before, first), x, tail], axis))
    return fresh(x, original)
