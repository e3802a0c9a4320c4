"""The recursive filters of `scipy.signal`, as loops whose state is a few scalars, with SciPy's order of operations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements_by_name
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.types import ArrayLike, Integer
from tracer.frontend.core.values import from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.operands import array, matching, require, size_of
from tracer.frontend.python.prelude import traced
from tracer.ir import dims

_lowers = functools.partial(implements_by_name, "scipy.signal")
_State: TypeAlias = tuple[Any, ...]
# Takes a sample and the delays, and gives the output and the next delays.
_Step: TypeAlias = Callable[[Any, _State], tuple[Any, _State]]
_MOST_DELAYS = 128


def _in_common(*given: ArrayLike | None) -> list[Any]:
    arrays = [None if x is None else array(x) for x in given]
    dtype = np.result_type(*(x.dtype for x in arrays if x is not None))
    if dtype not in (np.float32, np.float64) or any(x is not None and 0 in x.dims for x in arrays):
        raise NoLowering(f"empty arrays or the dtype {dtype}")
    for x in (x for x in arrays if x is not None):
        sizes.require_at_least(size_of(x), 1, Deoptimize("an argument of a filter is empty"))
    return [None if x is None else array(x, dtype) for x in arrays]


def _scalars(vector: Any) -> _State:
    if (count := sizes.fixed(vector.dims[0])) > _MOST_DELAYS:
        raise NoLowering("a filter of so high an order")
    return tuple(vector[position] for position in range(count))


def _as_rows(x: Any) -> Any:
    return x.reshape(from_dim(dims.product(x.dims[:-1])), x.shape[-1])


@traced
def _filter_rows(step: _Step, rows: Any, delays: Any) -> tuple[Any, Any]:
    out, final = call(np.empty, rows.shape, rows.dtype), call(np.empty, delays.shape, rows.dtype)
    for row in range(len(rows)):
        state = _scalars(delays[row])
        for time in range(rows.shape[1]):
            out[row, time], state = step(rows[row, time], state)
        final[row] = state
    return out, final


@traced
def _convolve_rows(taps: Any, rows: Any) -> Any:
    out = call(np.empty, (rows.shape[0], rows.shape[1] + taps.shape[0] - 1), rows.dtype)
    for row in range(len(rows)):
        out[row] = np.convolve(taps, rows[row])
    return out


def _direct_form(b: _State, a: _State, x: Any, delays: _State) -> tuple[Any, _State]:
    y = delays[0] + b[0] * x
    fed = [*(delay + x * weight for delay, weight in zip(delays[1:], b[1:])), x * b[-1]]
    return y, tuple(total - y * weight for total, weight in zip(fed, a[1:]))


def _cascade(sections: list[_State], x: Any, delays: _State) -> tuple[Any, _State]:
    following: list[Any] = []
    for (b0, b1, b2, _, a1, a2), first, second in zip(sections, delays[::2], delays[1::2]):
        y = b0 * x + first
        following += [b1 * x - a1 * y + second, b2 * x - a2 * y]
        x = y
    return x, tuple(following)


@_lowers("lfilter")
def _lfilter(_: object, /, b: Any, a: Any, x: Any, axis: Integer = -1, zi: Any = None) -> Any:
    b, a, x, zi = _in_common(b, a, x, zi)
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    if b.ndim > 1 or a.ndim > 1 or not x.ndim or (zi is not None and zi.ndim != x.ndim):
        raise NoLowering("these shapes")
    axis, is_recursive = as_axis(axis, x.ndim), sizes.fixed(a.dims[0]) > 1
    order = max(sizes.fixed(b.dims[0]), sizes.fixed(a.dims[0])) - 1 if is_recursive else b.dims[0] - 1
    lines = array(np.moveaxis(x, axis, -1))
    shape = (*lines.dims[:-1], order)
    if zi is not None:
        sizes.require_equal(zi.dims[axis], order, ValueError("Unexpected shape for zi"))
    delays: Any = new_array(spread(array(0 if zi is None else np.moveaxis(zi, axis, -1), x.dtype).value, shape))
    if is_recursive:
        require(a[0] != 0, Deoptimize("the first coefficient of a filter's denominator is zero"))
        b, a = (_scalars(np.pad(side, (0, order + 1 - sizes.fixed(side.dims[0]))) / a[0]) for side in (b, a))
        out, final = _filter_rows(functools.partial(_direct_form, b, a), _as_rows(lines), _as_rows(delays))
    else:
        full = _convolve_rows(b / a[0], _as_rows(lines))
        if zi is not None:
            full[:, : from_dim(order)] += _as_rows(delays)
        out, final = full[:, : lines.shape[-1]], full[:, lines.shape[-1] :]
    parts = [array(np.moveaxis(part.reshape(like.shape), -1, axis)) for part, like in ((out, lines), (final, delays))]
    y, zf = (new_array(part.value, () if is_recursive or x.ndim == 1 else None) for part in parts)
    return y if zi is None else (y, zf)


@_lowers("sosfilt")
def _sosfilt(_: object, /, sos: Any, x: Any, axis: Integer = -1, zi: Any = None) -> Any:
    sos, x, zi = _in_common(np.atleast_2d(array(sos)), x, zi)
    if sos.ndim != 2 or not x.ndim:
        raise NoLowering("these shapes")
    sizes.require_equal(sos.dims[1], 6, ValueError("sos array must be shape (n_sections, 6)"))
    require(sos[:, 3] == 1, ValueError("sos[:, 3] should be all ones"))
    axis, count = as_axis(axis, x.ndim), sizes.fixed(sos.dims[0])
    if 2 * count > _MOST_DELAYS:
        raise NoLowering("a filter of so high an order")
    shape = (count, *x.dims[:axis], 2, *x.dims[axis + 1 :])
    given = (
        spread(array(0, x.dtype).value, shape) if zi is None else matching(zi.value, shape, ValueError("Invalid zi"))
    )
    lines, delays = array(np.moveaxis(x, axis, -1)), array(call(np.moveaxis, new_array(given), (0, axis + 1), (-2, -1)))
    step, rows = functools.partial(_cascade, [_scalars(sos[n]) for n in range(count)]), _as_rows(lines)
    out, final = _filter_rows(step, rows, delays.reshape(rows.shape[0], 2 * count))
    y = np.moveaxis(out.reshape(lines.shape), -1, axis)
    return y if zi is None else (y, np.moveaxis(final.reshape(delays.shape), (-2, -1), (0, axis + 1)))
