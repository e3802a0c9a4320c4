"""Reductions such as `sum`, `max`, `argmax`, `mean` and `var`, and the running totals `cumsum` and `cumprod`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements, method
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Axis, DTypeLike, Flag, Operand, Out
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, result
from tracer.frontend.numpy.basics import folds
from tracer.frontend.numpy.basics.axes import as_axes, as_axis, flat_or_along, reduced_axes
from tracer.frontend.numpy.basics.complex_functions import parts
from tracer.frontend.numpy.basics.custom_gradients import root_of_squares
from tracer.frontend.numpy.basics.operands import NOT_GIVEN, array, as_dtype, as_mask, like, require_cast, tensor
from tracer.frontend.numpy.basics.outputs import deliver, only
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType, Value
from tracer.ir.primitives.reductions import identity

_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _accumulator_dtype(x: Tensor, dtype: DTypeLike, out: TracedArray | None = None) -> DType:
    if dtype is None and out is not None:
        return as_dtype(np.promote_types(x.dtype, out.dtype))
    return as_dtype(np.zeros(1, x.dtype).sum().dtype if dtype is None else dtype)


def _reduced(x: Tensor, value: Value, axes: tuple[int, ...], keepdims: Flag) -> Tensor:
    """Gives the `value` of a reduction of `x` its final shape, and the layout that NumPy's result has."""
    kept = [axis for axis in range(x.ndim) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else x.dims[axis] for axis in kept)
    order = [kept.index(axis) for axis in layout.order_of(x.dims, x.strides_hint) if axis in kept]
    order = sorted(order) if 0 in x.dims else order
    unknown = x.strides_hint is None and len(shape) > 1
    return result(current().reshape(value, shape), None if unknown else layout.in_order(shape, order))


def require_elements(name: str, x: Tensor, axes: tuple[int, ...], where: ArrayLike) -> None:
    """Raises NumPy's errors for a reduction that has no identity and no `initial`, such as an empty `max`."""
    if where is not True:
        raise ValueError(f"reduction operation '{name}' has no identity, so to use a where mask, specify 'initial'")
    error = ValueError(f"zero-size array to reduction operation {name} which has no identity")
    for axis in axes:
        sizes.require_at_least(x.dims[axis], 1, error)


def as_start(initial: ArrayLike, x: Tensor) -> Tensor:
    if (start := tensor(initial, x.dtype)).ndim:
        raise ValueError("setting an array element with a sequence.")
    return start


def _mask(where: ArrayLike, x: Tensor) -> Any:
    return call(np.broadcast_to, as_mask(where), x.shape)


def deliver_total(ufunc: np.ufunc, total: Tensor, out: Out) -> Any:
    """As `deliver`, for a reduction, whose partial results NumPy keeps in `out`.

    A narrower `out` is accepted only if they merely round there, or wrap in a sum or a product of integers.
    """
    if isinstance(target := only(out), TracedArray) and not np.can_cast(total.dtype, target.dtype):
        kinds = {total.dtype.kind, target.dtype.kind}
        if kinds not in ({"f"}, {"c"}) and not (kinds <= {"i", "u"} and ufunc in (np.add, np.multiply)):
            raise NoLowering("an `out` that cannot hold the partial results")
    return deliver(total, out, "unsafe")


def reduce_in_order(
    ufunc: np.ufunc, x: Tensor, axes: tuple[int, ...], keepdims: Flag, start: ArrayLike | None, where: ArrayLike
) -> Tensor:
    """Reduces with a loop of the graph, for a ufunc or a dtype that has no reducing primitive."""
    mask = None if where is True else _mask(where, x).value
    total = folds.folded(ufunc, x, axes, None if start is None else as_start(start, x), mask)
    return _reduced(x, total, axes, keepdims)


def reduce(
    op: str, x: Tensor, axis: Axes, keepdims: Flag, initial: ArrayLike | None = None, where: ArrayLike = True
) -> Tensor:
    """Reduces `x` over `axis` with the primitive `op`, keeping its dtype."""
    axes = reduced_axes(x, axis)
    if x.dtype.kind == "c" and op != "sum":
        start = 1 if op == "prod" and initial is None else initial
        return reduce_in_order(_UFUNCS[op], x, axes, keepdims, start, where)
    op = {"sum": "max", "prod": "min"}.get(op, op) if x.dtype == BOOL else op
    masked = x
    if where is not True:
        masked = select(_mask(where, x), x, identity(op, x.dtype))
    if not axes and op == "sum":
        # A sum starts from zero, which shows in the sign of a zero.
        masked = masked + 0
    total = _reduced(masked, current().emit(op, masked.value, axes=axes) if axes else masked.value, axes, keepdims)
    return total if initial is None else tensor(_UFUNCS[op](as_start(initial, x), total))


def _total(
    op: str,
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: TracedArray | None = None,
    keepdims: Flag = False,
    initial: ArrayLike | None = NOT_GIVEN,
    where: ArrayLike = True,
) -> Any:
    x = tensor(a)
    if initial is None:
        require_elements(_UFUNCS[op].__name__, x, reduced_axes(x, axis), where)
    initial = None if initial is NOT_GIVEN else initial
    total = reduce(op, tensor(x, _accumulator_dtype(x, dtype, out)), axis, keepdims, initial, where)
    return deliver_total(_UFUNCS[op], total, out)


def _extreme(
    op: str,
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: Flag = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Any:
    x = tensor(a)
    if initial is None:
        require_elements(_UFUNCS[op].__name__, x, reduced_axes(x, axis), where)
    return deliver_total(_UFUNCS[op], reduce(op, x, axis, keepdims, initial, where), out)


def _truth(
    op: str, a: ArrayLike, axis: Axes = None, out: Out = None, keepdims: Flag = False, *, where: ArrayLike = True
) -> Any:
    return deliver(reduce(op, tensor(a, BOOL), axis, keepdims, None, where), out, "unsafe")


def _extreme_places(name: str, z: Tensor, axis: int) -> Tensor:
    """A mask of where complex `z` has its NaNs, or without any, its extreme by real and then imaginary part."""
    (real, imag), is_nan = parts(z), np.isnan(z)
    leads = real == reduce(name, real, axis, True)
    wins = leads & (imag == reduce(name, imag, axis, True, None, leads))
    return select(is_nan.any(axis, keepdims=True), is_nan, wins)


def _search(op: str, a: ArrayLike, axis: Axis = None, out: TracedArray | None = None, *, keepdims: Flag = False) -> Any:
    whole = tensor(a)
    x, along = flat_or_along(whole, axis)
    sizes.require_at_least(x.dims[along], 1, ValueError(f"attempt to get {op} of an empty sequence"))
    if out is not None:
        require_cast(out.dtype, INT64)
    if x.dtype.kind == "c":
        op, x = "argmax", array(_extreme_places(op[3:], x, along))
    found = current().emit(op, x.value, axis=along)
    kept = tuple(1 if axis is None or position == along else size for position, size in enumerate(whole.dims))
    return deliver(result(current().reshape(found, kept) if keepdims else found), out, "unsafe")


def _running(op: str, a: ArrayLike, axis: Axis = None, dtype: DTypeLike = None, out: TracedArray | None = None) -> Any:
    x, along = flat_or_along(tensor(a), axis)
    dtype = _accumulator_dtype(x, dtype, out)
    if dtype.kind == "c" and op == "cumprod":
        return deliver(result(folds.accumulated(np.multiply, tensor(x, dtype), along), like(x)), out, "unsafe")
    counted = tensor(tensor(x, dtype), np.int64 if dtype == BOOL else dtype)
    return deliver(tensor(result(current().emit(op, counted.value, axis=along), like(x)), dtype), out, "unsafe")


_REDUCTIONS: list[tuple[str, Callable[..., Any], str, list[Any]]] = [
    ("sum", _total, "sum", []),
    ("prod", _total, "prod", []),
    ("max", _extreme, "max", [np.amax]),
    ("min", _extreme, "min", [np.amin]),
    ("any", _truth, "max", []),
    ("all", _truth, "min", []),
    ("argmax", _search, "argmax", []),
    ("argmin", _search, "argmin", []),
    ("cumsum", _running, "cumsum", []),
    ("cumprod", _running, "cumprod", []),
]
for _name, _implementation, _op, _aliases in _REDUCTIONS:
    implements(getattr(np, _name), *_aliases)(method(_name)(functools.partial(_implementation, _op)))


def _cumulative(
    name: str,
    x: ArrayLike,
    /,
    *,
    axis: Axis = None,
    dtype: DTypeLike = None,
    out: Out = None,
    include_initial: Flag = False,
) -> Any:
    terms: Any = np.atleast_1d(array(x))
    if axis is None and terms.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    position = as_axis(axis or 0, terms.ndim)
    if not include_initial:
        return getattr(terms, name)(position, dtype, out)
    if out is not None:
        raise NoLowering("`out` with `include_initial`")
    totals = getattr(terms, name)(position, dtype)
    edge = (*totals.shape[:position], 1, *totals.shape[position + 1 :])
    return np.concatenate([call(np.full, edge, int(name == "cumprod"), totals.dtype), totals], position)


implements(np.cumulative_sum)(functools.partial(_cumulative, "cumsum"))
implements(np.cumulative_prod)(functools.partial(_cumulative, "cumprod"))


def _count(x: Tensor, axis: Axes, keepdims: Flag, where: ArrayLike) -> Any:
    if where is True:
        return from_dim(dims.product(x.dims[reduced] for reduced in as_axes(axis, x.ndim)))
    return _mask(where, x).sum(axis, keepdims=keepdims)


def _divided(total: Tensor, count: Operand) -> Tensor:
    """`total / count` as NumPy's float64 division rounds it. In float32 that is the same if the count is exact."""
    if total.dtype == np.float32 and type(count) is int and count < 2**24:
        return tensor(total / count)
    return tensor(total / tensor(count, FLOAT64), total.dtype)


@implements(np.mean)
@method("mean")
def _mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: TracedArray | None = None,
    keepdims: Flag = False,
    *,
    where: ArrayLike = True,
) -> Any:
    x = tensor(a)
    final = as_dtype(dtype) if dtype is not None else x.dtype if x.dtype.kind in "fc" else FLOAT64
    working = np.float32 if dtype is None and final == np.float16 else final
    if out is not None:
        # NumPy sums into `out`, and divides there.
        is_default = dtype is None and working == x.dtype
        working, final = _accumulator_dtype(x, None if is_default else working, out), out.dtype
    total = reduce("sum", tensor(x, working), axis, keepdims, None, where)
    total = total if out is None else tensor(total, final)
    return deliver(tensor(_divided(total, _count(x, axis, keepdims, where)), final), out, "unsafe")


def squared_size(x: Tensor) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.var)
@method("var")
def _var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: TracedArray | None = None,
    ddof: Operand = 0,
    keepdims: Flag = False,
    *,
    where: ArrayLike = True,
    mean: ArrayLike | None = None,
    correction: Operand | None = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    x = tensor(a)
    dtype = FLOAT64 if dtype is None and x.dtype.kind in "biu" else dtype
    if mean is None:
        mean = _divided(x.sum(axis, dtype, keepdims=True, where=where), _count(x, axis, True, where))
    deviation = x - mean
    total = squared_size(deviation).sum(axis, dtype, None if out is None else out.copy(), keepdims, where=where)
    freedom = _count(x, axis, keepdims, where) - (ddof if correction is None else correction)
    return deliver(_divided(total, max(freedom, 0) if type(freedom) is int else np.maximum(freedom, 0)), out, "unsafe")


@implements(np.std)
@method("std")
@functools.wraps(_var)
def _std(*args: Any, **kwargs: Any) -> Tensor:
    variance = _var(*args, **kwargs)
    root = root_of_squares(variance)
    return deliver(root, variance) if isinstance(variance, TracedArray) else tensor(root, variance.dtype)
