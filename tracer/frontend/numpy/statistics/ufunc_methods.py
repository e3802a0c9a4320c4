"""The ufunc methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`, as primitives or loops of the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import EllipsisType
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, DTypeLike, Flag, Out
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array, result
from tracer.frontend.numpy.basics import folds, operands
from tracer.frontend.numpy.basics.axes import as_axis, reduced_axes
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.indexing import scatter
from tracer.frontend.numpy.basics.operands import (
    BEFORE_2_6,
    NOT_GIVEN,
    array,
    as_dtype,
    as_indices,
    like,
    require,
    size_of,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import deliver, fresh, only
from tracer.frontend.numpy.basics.shapes import arranged, moveaxis
from tracer.frontend.numpy.basics.ufuncs import select, weak_type
from tracer.frontend.numpy.statistics.reductions import (
    as_start,
    deliver_total,
    reduce,
    reduce_in_order,
    require_elements,
)
from tracer.ir.dims import Dim
from tracer.ir.graph import BOOL, INT64, DType, Value

_PRIMITIVES: dict[np.ufunc, str] = {
    **{np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"},
    **{np.logical_or: "max", np.logical_and: "min"},
}
_SCATTERED = np.add, np.subtract, np.multiply, np.maximum, np.minimum


def _loop_dtype(
    method: Callable[..., Any], x: Tensor, dtype: DTypeLike, out: TracedArray | None, *more: object
) -> DType:
    """The dtype that `method` computes in. A trial call of NumPy's finds it, or raises NumPy's error."""
    given = x.dtype if out is None or dtype is not None else np.promote_types(x.dtype, out.dtype)
    return as_dtype(method(np.ones(1, given), *more, dtype=dtype).dtype)


def _reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    out: Out | EllipsisType = None,
    keepdims: Flag = False,
    initial: ArrayLike | None = NOT_GIVEN,
    where: ArrayLike = True,
) -> Any:
    if out is Ellipsis:
        return operands.array(_reduce(ufunc, array, axis, dtype, None, keepdims, initial, where))
    x = tensor(array)
    x, axes = tensor(x, _loop_dtype(ufunc.reduce, x, dtype, only(out))), reduced_axes(x, axis)
    if len(axes) > 1:
        ufunc.reduce(np.ones((1, 1), x.dtype), None)  # NumPy raises an error if the order of the axes matters.
    if initial is None or (initial is NOT_GIVEN and ufunc.identity is None):
        require_elements(ufunc.__name__, x, axes, where)
    start = None if initial is NOT_GIVEN else initial
    if ufunc in _PRIMITIVES and (x.dtype.kind != "c" or ufunc is np.add):
        total = reduce(_PRIMITIVES[ufunc], x, axes, keepdims, start, where)
    elif ufunc in (np.fmax, np.fmin) and x.dtype.kind != "c":
        total = _extreme_number(ufunc, x, axes, keepdims, start, where)
    else:
        if initial is NOT_GIVEN and ufunc.identity is not None:
            start = np.array(ufunc.identity).astype(x.dtype)
        total = reduce_in_order(ufunc, x, axes, keepdims, start, where)
    return deliver_total(ufunc, total, out)


def _extreme_number(
    ufunc: np.ufunc, x: Tensor, axes: tuple[int, ...], keepdims: Flag, start: ArrayLike | None, where: ArrayLike
) -> Tensor:
    """Reduces with `np.fmax` or `np.fmin`, which skip NaNs."""
    op = ufunc.__name__[1:]
    if x.dtype.kind != "f":
        return reduce(op, x, axes, keepdims, start, where)
    numbers = select(x == x, x, -np.inf if op == "max" else np.inf)
    has_number = reduce("max", x == x, axes, keepdims, None, where)
    extreme = select(has_number, reduce(op, numbers, axes, keepdims, None, where), np.nan)
    return extreme if start is None else ufunc(as_start(start, x), extreme)


def _accumulate(ufunc: np.ufunc, array: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, out: Out = None) -> Any:
    x = tensor(array)
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    position, kind = _one_axis(axis, x), _loop_dtype(ufunc.accumulate, x, dtype, only(out))
    if ufunc in (np.add, np.multiply):
        return (x.cumsum if ufunc is np.add else x.cumprod)(position, kind, only(out))
    return deliver(new_array(folds.accumulated(ufunc, tensor(x, kind), position), like(x)), out, "unsafe")


def _one_axis(axis: Axes, x: Tensor) -> int:
    axes = reduced_axes(x, axis)
    if len(axes) != 1:
        raise ValueError("this method does not allow multiple axes")
    return as_axis(axes[0], x.ndim)


def _reduceat(
    ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: Axes = 0, dtype: DTypeLike = None, out: Out = None
) -> Any:
    x, starts = tensor(array), as_indices(indices)
    if starts.ndim != 1:
        raise ValueError("the indices must be a vector")
    if not x.ndim:
        raise TypeError("cannot reduceat on a scalar")
    position, kind = _one_axis(axis, x), _loop_dtype(ufunc.reduceat, x, dtype, only(out), [0])
    b, rows, length = current(), moveaxis(tensor(x, kind), position, 0).value, x.dims[position]
    require((starts >= 0) & (starts < from_dim(length)), IndexError(f"an index is out of bounds in {ufunc.__name__}"))
    ends = tensor(np.append(starts[1:], from_dim(length))).value
    begins, zeros = starts.value, b.broadcast_to(b.constant(0, kind), (*starts.dims, *rows.shape[1:]))

    def step(index: Dim, totals: Value) -> list[Value]:
        begin, end = result(folds.row(begins, index)), result(folds.row(ends, index))
        first = sizes.bind(begin.value, 0, length - 1)
        count = sizes.bind(tensor(np.maximum(end - begin, 1)).value, 1, length - first)
        segment = new_array(b.slice_axis(rows, 0, first, count))
        return [folds.with_row(totals, index, _reduce(ufunc, segment, 0, kind, initial=None).value)]

    (totals,) = folds.repeated(starts.dims[0], step, zeros)
    return deliver(fresh(moveaxis(new_array(totals), 0, position), x), out, "unsafe")


def _outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Any:
    x, y = array(a), array(b)
    return ufunc(arranged(x, [*range(x.ndim), *[None] * y.ndim]), y, **options)


def _may_narrow_first(ufunc: np.ufunc, values: Tensor, working: DType, dtype: DType) -> bool:
    """Whether casting the values to `dtype` gives what NumPy gets by computing in `working` and casting each result."""
    is_extreme, known = ufunc in (np.maximum, np.minimum), values.value.constant
    if working == dtype or (dtype.kind in "iu" and working.kind in "iu" and not is_extreme):
        return True
    # Rounding keeps the order of floats, and a wider float has the digits to make a second rounding harmless.
    with np.errstate(all="ignore"):
        return dtype.kind == working.kind in "fc" and (
            is_extreme or (known is not None and bool((known.astype(dtype) == known).all()))
        )


def _at(ufunc: np.ufunc, a: ArrayLike, indices: object, b: ArrayLike | None = None, /) -> None:
    if not isinstance(a, TracedArray):
        raise TypeError("first operand must be array")
    if (b is None) != (ufunc.nin == 1):
        raise ValueError("a second operand is needed for a binary ufunc, and only for that")
    # From 2.6 a Python number takes the array's precision, as in other calls of a ufunc.
    weak = None if BEFORE_2_6 else weak_type(b)
    others = [] if b is None else [tensor(b, ufunc.resolve_dtypes((a.dtype, weak, None))[1] if weak else None)]
    working = ufunc.resolve_dtypes((a.dtype, *(x.dtype for x in others), None))[-1]
    is_scattered = ufunc in _SCATTERED[: 2 if working.kind == "c" else None] and a.dtype != BOOL
    if not (is_scattered and _may_narrow_first(ufunc, others[0], working, a.dtype)):
        _at_one_by_one(ufunc, a, indices, others)
    else:
        values = tensor(others[0], a.dtype)
        scatter(a, indices, *((-values, "add") if ufunc is np.subtract else (values, ufunc.__name__)))


def _at_one_by_one(ufunc: np.ufunc, a: TracedArray, key: object, others: list[Tensor]) -> None:
    b, size = current(), size_of(a)
    picked = tensor(new_array(b.reshape(positions(size).value, a.dims))[key], INT64)
    count = size_of(picked)
    places, *terms = (b.reshape(spread(x.value, picked.dims), (count,)) for x in (picked, *others))

    def step(index: Dim, flat: Value) -> list[Value]:
        place = sizes.bind(folds.row(places, index), 0, size - 1)
        new = ufunc(result(folds.row(flat, place)), *(result(folds.row(x, index)) for x in terms))
        return [folds.with_row(flat, place, tensor(new, a.dtype).value)]

    a.assign(b.reshape(folds.repeated(count, step, b.reshape(a.value, (size,)))[0], a.dims))


for _ufunc in {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature} - {np.isnat}:
    _methods: list[Any] = [_at] * (_ufunc.nout == 1)
    if _ufunc.nin == 2:
        _methods += [_outer, *[_reduce, _accumulate, _reduceat] * (_ufunc.nout == 1 and _ufunc is not np.ldexp)]
    for _method in _methods:
        implements(getattr(_ufunc, _method.__name__[1:]))(functools.partial(_method, _ufunc))
