"""The arithmetic, order and reductions of times. NumPy's own type resolution picks the units.

NaT is the least int64, but NumPy sorts it last. Subtracting one wraps it to the greatest, and keeps all other order.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, implements, leaves
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.types import Axes, Axis, Flag, Integer
from tracer.frontend.core.values import COMPARISONS, Tensor, TracedArray, new_array
from tracer.frontend.dtypes.encoded import Encoded, converted, operand, require_no_clock, unwrapped, wrapped
from tracer.frontend.dtypes.times import NAT, Time, or_nat, quotient, require_no_overflow, truncated
from tracer.frontend.dtypes.wrapping import UFUNCS, functions, specimen
from tracer.frontend.numpy.basics.axes import along, as_axis
from tracer.frontend.numpy.basics.operands import array, is_integer, is_sequence, require, tensor
from tracer.frontend.numpy.basics.outputs import deliver
from tracer.frontend.numpy.basics.routines import run_routine
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir.graph import FLOAT64, INT64, Array, DType

_Lowering = Callable[..., Any]


def _lowers(names: str) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        Time.lowerings_.update(dict.fromkeys(functions(names), lowering))
        return lowering

    return register


def _time(x: object, kinds: str = "mM") -> Time:
    if not isinstance(given := operand(x), Time) or given.dtype.kind not in kinds:
        raise NoLowering
    return given


def _keys(x: Time) -> Any:
    """Integers that have the order in which NumPy sorts the times."""
    return x.plain_ - 1


def _either_missing(a: Tensor, b: Tensor) -> Any:
    return (a == NAT) | (b == NAT)


def _arithmetic(ufunc: np.ufunc, is_missing: Any, a: Tensor, b: Tensor) -> Tensor:
    require_no_overflow(lambda: select(is_missing, 0, ufunc(tensor(a, FLOAT64), tensor(b, FLOAT64))))
    return or_nat(is_missing, ufunc(a, b))


def _sum_of_two(ufunc: np.ufunc, a: Tensor, b: Tensor) -> Tensor:
    return _arithmetic(ufunc, _either_missing(a, b), a, b)


def _multiple(ticks: Tensor, factor: Tensor) -> Tensor:
    if factor.dtype.kind == "f":
        return or_nat(ticks == NAT, truncated(tensor(ticks, FLOAT64) * factor))
    return _arithmetic(np.multiply, ticks == NAT, ticks, factor)


def _part(ticks: Tensor, divisor: Tensor) -> Tensor:
    """A duration divided by a number. NumPy rounds towards zero, even for `//`."""
    if divisor.dtype.kind == "f":
        return or_nat(ticks == NAT, truncated(tensor(ticks, FLOAT64) / divisor))
    return or_nat((ticks == NAT) | (divisor == 0), quotient(ticks, select(divisor == 0, 1, divisor)))


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return select(_either_missing(a, b), np.nan, tensor(a, FLOAT64) / tensor(b, FLOAT64))


def _whole_times(a: Tensor, b: Tensor) -> Tensor:
    return select(_either_missing(a, b), 0, a // b)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    return or_nat(_either_missing(a, b) | (b == 0), a % b)


def _comparison(ufunc: np.ufunc, a: Tensor, b: Tensor) -> Any:
    return ufunc(a, b) | _either_missing(a, b) if ufunc is np.not_equal else ufunc(a, b) & ~_either_missing(a, b)


# By ufunc and by which operands are times ("t") or numbers ("n"), the rule on operands that have the loop's dtypes.
_RULES: dict[tuple[np.ufunc, str], _Lowering] = {
    **{(ufunc, "tt"): functools.partial(_sum_of_two, ufunc) for ufunc in (np.add, np.subtract)},
    **{(ufunc, "tt"): functools.partial(_comparison, ufunc) for ufunc in COMPARISONS.values()},
    **{(ufunc, "t"): ufunc for ufunc in (np.negative, np.positive, np.absolute)},
    **{(ufunc, "t"): lambda x: x == NAT for ufunc in (np.isnat, np.isnan)},
    (np.isfinite, "t"): lambda x: x != NAT,
    (np.multiply, "tn"): _multiple,
    (np.multiply, "nt"): lambda factor, ticks: _multiple(ticks, factor),
    (np.divide, "tn"): _part,
    (np.floor_divide, "tn"): _part,
    (np.divide, "tt"): _ratio,
    (np.floor_divide, "tt"): _whole_times,
    (np.remainder, "tt"): _remainder,
    (np.divmod, "tt"): lambda a, b: (_whole_times(a, b), _remainder(a, b)),
    (np.minimum, "tt"): np.minimum,
    (np.fmax, "tt"): np.maximum,
    (np.maximum, "tt"): lambda a, b: np.maximum(a - 1, b - 1) + 1,
    (np.fmin, "tt"): lambda a, b: np.minimum(a - 1, b - 1) + 1,
}


def _apply(ufunc: np.ufunc, /, *args: object, out: object = None) -> Any:
    (out,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if len(args) != ufunc.nin or not isinstance(out, Time | TracedArray | None) or (out is not None and ufunc.nout > 1):
        raise NoLowering
    inputs = [operand(x) for x in args]
    loop = ufunc.resolve_dtypes((*(x.dtype for x in inputs), *[None if out is None else out.dtype] * ufunc.nout))
    kinds = "".join("t" if dtype.kind in "mM" else "n" for dtype in loop[: ufunc.nin])
    if (ufunc, kinds) not in _RULES:
        raise NoLowering
    values = _RULES[ufunc, kinds](*(unwrapped(converted(x, dtype)) for x, dtype in zip(inputs, loop)))
    if ufunc.nout > 1:
        return tuple(map(wrapped, values, loop[ufunc.nin :]))
    if out is None:
        return wrapped(values, loop[-1])
    target: Any = unwrapped(out)
    deliver(unwrapped(converted(wrapped(values, loop[-1]), out.dtype)), target, broadcasts=True)
    return out


def _operator(ufunc: np.ufunc, /, *args: object) -> Any:
    if any(isinstance(x, list | tuple) for x in args) and not any(getattr(x, "is_array_", False) for x in args):
        raise NoLowering
    return _apply(ufunc, *args)


Time.lowerings_.update({ufunc: functools.partial(_apply, ufunc) for ufunc, _ in _RULES})
Time.lowerings_.update({symbol: functools.partial(_operator, ufunc) for symbol, ufunc in UFUNCS.items()})


@_lowers("diff")
def _diff(a: object, n: Integer = 1, axis: Integer = -1, prepend: object = None, append: object = None) -> Any:
    x: Any = _time(a)
    if (order := operator.index(n)) < 1 or not x.ndim:
        raise NoLowering
    axis = as_axis(axis, x.ndim)
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        parts = [operand(part) for part in (prepend, x, append) if part is not None]
        x = call(np.concatenate, [part if part.ndim else call(np.broadcast_to, part, edge) for part in parts], axis)
    for _ in range(order):
        x = x[along(axis, slice(1, None))] - x[along(axis, slice(-1))]
    return x


@_lowers("min amin .min")
def _min(a: object, axis: Axes = None, *, keepdims: Flag = False) -> Any:
    return _time(a).like_(_time(a).plain_.min(axis, keepdims=keepdims))


@_lowers("max amax .max")
def _max(a: object, axis: Axes = None, *, keepdims: Flag = False) -> Any:
    x = _time(a)
    return x.like_(_keys(x).max(axis, keepdims=keepdims) + 1)


@_lowers("ptp")
def _ptp(a: object, axis: Axes = None, *, keepdims: Flag = False) -> Any:
    return _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)


_lowers("argmin .argmin")(lambda a, axis=None, *, keepdims=False: _time(a).plain_.argmin(axis, keepdims=keepdims))
_lowers("argmax .argmax")(lambda a, axis=None, *, keepdims=False: _keys(_time(a)).argmax(axis, keepdims=keepdims))


@_lowers("clip .clip")
def _clip(a: object, low: object, high: object, /) -> Any:
    raised = _apply(np.positive, _time(a)) if low is None else _apply(np.maximum, _time(a), low)
    return raised if high is None else _apply(np.minimum, raised, high)


@_lowers("maximum.accumulate")
def _running_max(array: object, axis: Integer = 0) -> Any:
    x = _time(array)
    return x.like_(call(np.maximum.accumulate, _keys(x), axis) + 1)


@_lowers("arange")
def _arange(start: object, stop: object, step: object = 1) -> Any:
    first, last, stride = _time(start), _time(stop), operand(step)
    if first.ndim or last.ndim or stride.ndim or stride.dtype.kind not in "im":
        raise NoLowering
    # NumPy finds the unit from all three.
    ones: Any = (np.ones((), INT64).astype(x.dtype)[()] for x in (first, last, stride))
    dtype = np.arange(*ones).dtype
    limits = [_time(converted(x, dtype)).plain_ for x in (first, last)]
    limits.append(unwrapped(converted(stride, np.dtype(dtype.str.replace("M8", "m8")))))
    require(tensor(limits) != NAT, ValueError("arange: cannot use NaT (not-a-time) datetime values"))
    return wrapped(call(np.arange, *(limit[()] for limit in limits)), dtype)


@_lowers("sum .sum")
def _sum(a: object, axis: Axes = None, *, keepdims: Flag = False) -> Any:
    ticks = (x := _time(a, "m")).plain_
    require_no_overflow(lambda: abs(tensor(select(ticks == NAT, 0, ticks), FLOAT64)).sum(axis))
    return x.like_(or_nat((ticks == NAT).any(axis, keepdims=keepdims), ticks.sum(axis, keepdims=keepdims)))


@_lowers("mean .mean")
def _mean(a: object, axis: Axes = None, *, keepdims: Flag = False) -> Any:
    x, total = _time(a, "m"), _sum(a, axis, keepdims=keepdims)
    return total / (x.size // np.maximum(tensor(total.size), 1))


@_lowers("cumsum .cumsum")
def _cumsum(a: object, axis: Axis = None) -> Any:
    ticks = (x := _time(a, "m")).plain_
    require_no_overflow(lambda: abs(tensor(select(ticks == NAT, 0, ticks), FLOAT64)).sum(axis))
    return x.like_(or_nat((ticks == NAT).cumsum(axis) > 0, ticks.cumsum(axis)))


@_lowers("sort")
def _sort(a: object, axis: Axis = -1, kind: str | None = None, *, stable: Flag | None = None) -> Any:
    x = _time(a)
    # Equal times cannot be told apart, so the fastest sort serves every kind.
    np.sort(np.empty(0), kind=kind, stable=stable)  # type: ignore[arg-type]
    return x.like_(np.sort(_keys(x), axis) + 1)


@_lowers(".sort")
def _sort_in_place(a: Time, axis: Integer = -1, kind: str | None = None, *, stable: Flag | None = None) -> None:
    a[...] = _sort(a, as_axis(axis, a.ndim), kind, stable=stable)


@_lowers("argsort .argsort")
def _argsort(a: object, axis: Axis = -1, kind: str | None = None, *, stable: Flag | None = None) -> Any:
    x = _time(a)
    if stable or kind in ("stable", "mergesort") or not x.ndim:
        return call(np.argsort, _keys(x), axis, kind, stable=stable)
    # The routine for integers would put equal times in another order.
    ticks, dtype = array(x.plain_).reshape(-1) if axis is None else x.plain_, x.dtype
    position = as_axis(-1 if axis is None else axis, ticks.ndim)

    def order(ticks: Array) -> Array:
        return np.argsort(ticks.view(dtype), position, kind, stable=stable)  # type: ignore[arg-type]

    return new_array(run_routine("argsort of times", order, [ticks], (INT64, ticks.dims))[0])


@_lowers("median")
def _median(a: object) -> Any:
    ordered = _sort(_time(a, "m"), None)
    sizes.require_at_least(ordered.dims_[0], 1, IndexError("the median of no times"))
    low, high, count = ordered[(ordered.size - 1) // 2], ordered[ordered.size // 2], tensor(ordered.size)
    middle = select(count % 2 == 1, low.plain_, ((low + high) / 2).plain_)
    return ordered.like_(or_nat(ordered.plain_[-1] == NAT, middle))


@_lowers("unique")
def _unique(ar: object, return_index: Flag = False, return_inverse: Flag = False, return_counts: Flag = False) -> Any:
    x = _time(ar)
    found = call(np.unique, _keys(x), return_index, return_inverse, return_counts)
    return (x.like_(found[0] + 1), *found[1:]) if isinstance(found, tuple) else x.like_(found + 1)


def _in_one_unit(*items: object) -> list[Time]:
    times = [_time(x) for x in items]
    dtype = np.result_type(*(x.dtype for x in times))
    return [_time(converted(x, dtype)) for x in times]


@_lowers("searchsorted .searchsorted")
def _searchsorted(a: object, v: object, side: str = "left", sorter: object = None) -> Any:
    return call(np.searchsorted, *map(_keys, _in_one_unit(a, v)), side, sorter)


@_lowers("isin")
def _isin(element: object, test_elements: object) -> Any:
    x, tests = _in_one_unit(element, test_elements)
    return array(call(np.isin, x.plain_, tests.plain_) & (x.plain_ != NAT))


def _scalar(kind: Callee, value: object = NotImplemented, unit: object = None, /) -> Any:
    """`np.datetime64(value, unit)` or `np.timedelta64(value, unit)`, whichever `kind` is."""
    units = [] if unit is None else [unit]
    if not isinstance(value, StandIn):
        given = [] if value is NotImplemented else [value, *units]
        if not all(isinstance(x, str | bytes | int | float | np.generic | None) for x in leaves(given)):
            raise NoLowering("these arguments")
        require_no_clock(given)
        return operand(kind(*given))
    if not (isinstance(value, Encoded) or is_integer(value)) or is_sequence(value):
        raise NoLowering("these arguments")
    dtype: DType = kind(specimen(value), *units).dtype
    return converted(operand(value), dtype)[()]


for _kind in (np.datetime64, np.timedelta64):
    Time.lowerings_[_kind] = implements(_kind, always=True)(functools.partial(_scalar, _kind))
