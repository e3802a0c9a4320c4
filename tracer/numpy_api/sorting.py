"""Sorting and searching, which are NumPy's own routines, and what is built on them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.graph import FLOAT64, INT64
from tracer.numpy_api.operands import array, as_axes, as_axis, deliver, fresh, like, require, tensor
from tracer.numpy_api.routines import WITH_ROUTINE, implements_with_routine, run_routine
from tracer.numpy_api.shapes import arranged, moveaxis
from tracer.numpy_api.ufuncs import select, weak_type
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, method
from tracer.tracing.trace import current
from tracer.tracing.values import Tensor, TracedArray, from_dim, new_array, result

WITH_ROUTINE.update(["sort", "argsort", "partition", "argpartition", "searchsorted"])


def _ordered(function: Callable[..., Any], a: Any, axis: Any, *more: Tensor, **options: Any) -> TracedArray:
    gives_indices, x = function.__name__.startswith("arg"), array(a)
    x = x.reshape(-1) if axis is None or (gives_indices and not x.ndim) else x
    bound = functools.partial(function, axis=as_axis(-1 if axis is None else axis, x.ndim), **options)
    (value,) = run_routine(function.__name__, bound, [x, *more], (INT64 if gives_indices else x.dtype, x.dims))
    return new_array(value, () if gives_indices else like(x))


@implements_with_routine(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> TracedArray:
    return _ordered(np.sort, a, axis, kind=kind, stable=stable)


@method("sort")
def _sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    array(a).assign(_sort(a, as_axis(axis, a.ndim), kind, stable=stable).value)


@implements_with_routine(np.argsort)
@method("argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> TracedArray:
    return _ordered(np.argsort, a, axis, kind=kind, stable=stable)


@implements_with_routine(np.partition)
def _partition(a: Any, kth: Any, axis: Any = -1) -> TracedArray:
    return _ordered(np.partition, a, axis, tensor(kth))


@method("partition")
def _partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    array(a).assign(_partition(a, kth, as_axis(axis, a.ndim)).value)


@implements_with_routine(np.argpartition)
@method("argpartition")
def _argpartition(a: Any, kth: Any, axis: Any = -1) -> TracedArray:
    return _ordered(np.argpartition, a, axis, tensor(kth))


@implements_with_routine(np.searchsorted)
@method("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    table, keys = array(a), tensor(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a vector, and the side 'left' or 'right'")
    operands = [table, keys] if sorter is None else [table, keys, tensor(sorter)]

    def search(table: Any, keys: Any, sorter: Any = None) -> Any:
        return np.searchsorted(table, keys, side, sorter)

    return result(run_routine("searchsorted", search, operands, (INT64, keys.dims))[0])


@implements_with_routine(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> TracedArray:
    # Keys in a sequence keep their own dtypes.
    is_sequence = isinstance(keys, list | tuple)
    operands = [array(key) for key in keys] if is_sequence else [array(keys)]
    shape = operands[0].dims if is_sequence else operands[0].dims[1:]
    if not shape or not (is_sequence or sizes.surely(operands[0].dims[0], 1)):
        raise NoLowering("these keys")
    position = as_axis(axis, len(shape))

    def order(*arrays: Any) -> Any:
        return np.lexsort(arrays if is_sequence else arrays[0], position)

    return new_array(run_routine("lexsort", order, operands, (INT64, shape))[0])


@implements_with_routine(np.digitize)
def _digitize(x: Any, bins: Any, right: Any = False) -> Any:
    keys, edges = tensor(x), array(bins)
    function = functools.partial(np.digitize, right=bool(right))
    return result(run_routine("digitize", function, [keys, edges], (INT64, keys.dims))[0])


@implements_with_routine(np.isin)
def _isin(element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    x, function = tensor(element), functools.partial(np.isin, invert=bool(invert))
    return new_array(run_routine("isin", function, [x, tensor(test_elements)], (np.dtype(bool), x.dims))[0])


@implements_with_routine(np.unique)
def _unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    given = array(ar)
    order: Any = None
    if axis is None or (as_axis(axis, given.ndim) == 0 and given.ndim == 1):
        flat, axis = given.reshape(-1), None
        order = _argsort(flat, stable=True) if return_index or return_inverse else None
        x = _sort(flat) if order is None else flat[order]
        # NaNs sort last.
        differs = (x[1:] != x[:-1]) & (x[:-1] == x[:-1] if equal_nan else True)
    else:
        items = moveaxis(given, axis, 0)
        order = _lexsort(items.reshape(items.shape[0], from_dim(dims.product(items.dims[1:]))).T[::-1])
        x = items[order]
        differs = (x[1:] != x[:-1]).any(tuple(range(1, x.ndim)))
    is_first = call(np.ones, x.shape[0], bool)
    is_first[1:] = differs
    starts = is_first.nonzero()[0]
    results = [x[starts] if axis is None else moveaxis(fresh(x[starts]), 0, axis)]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = call(np.empty, x.shape[0], INT64)
        inverse[order] = is_first.cumsum() - 1
        results.append(inverse.reshape(given.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.append(starts, x.shape[0])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _sorted_last(x: TracedArray, axes: tuple[int, ...]) -> TracedArray:
    """With `axes` merged into a last one, and sorted along it."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.dims[axis] for axis in kept), dims.product(x.dims[axis] for axis in axes))
    return _sort(new_array(current().reshape(arranged(x, [*kept, *axes]).value, shape)))


def _median(skips_nans: bool, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    x = array(a)
    axes, dtype = as_axes(axis, x.ndim), x.dtype if x.dtype.kind == "f" else FLOAT64
    ranked: Any = array(_sorted_last(x, axes), dtype)
    count = (ranked == ranked).sum(-1, keepdims=True) if skips_nans else tensor([ranked.shape[-1]])
    if not sizes.surely(ranked.dims[-1], 1):
        # Of no elements, the median is NaN.
        ranked = np.concatenate([ranked, call(np.full, (*ranked.shape[:-1], 1), np.nan, dtype)], -1)
    count = np.broadcast_to(count, (*ranked.shape[:-1], 1))
    low, high = (np.take_along_axis(ranked, index, -1) for index in ((count - 1) // 2, count // 2))
    middle: Any = select(count % 2 == 1, low, np.stack([low, high]).mean(0))
    if not skips_nans:
        middle = select(np.isnan(np.take_along_axis(ranked, count - 1, -1)), np.nan, middle)
    middle = fresh(middle[..., 0], x)
    return deliver((np.expand_dims(middle, axes) if keepdims else middle)[()], out)


implements_with_routine(np.median)(functools.partial(_median, False))
implements_with_routine(np.nanmedian)(functools.partial(_median, True))

_ROUNDINGS = {"linear": np.floor, "lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _quantile(
    scale: int, a: Any, q: Any, axis: Any = None, out: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    x = array(a)
    fraction = tensor(q) / scale
    if method not in _ROUNDINGS or x.dtype == bool or tensor(q).dtype not in (FLOAT64, INT64) or fraction.ndim > 1:
        raise NoLowering("this method or these dtypes")
    if scale == 1 and tensor(q).dtype == INT64:
        raise NoLowering("integer quantiles")
    require((fraction >= 0) & (fraction <= 1), ValueError(f"Quantiles must be in the range [0, {scale}]"))
    axes = as_axes(axis, x.ndim)
    ranked: Any = moveaxis(_sorted_last(x, axes), -1, 0)
    sizes.require_at_least(ranked.dims[0], 1, IndexError("index -1 is out of bounds for axis 0 with size 0"))
    last = from_dim(ranked.dims[0] - 1)
    place = fraction * last
    index = tensor(_ROUNDINGS[method](place), INT64)
    found = ranked[index]
    if method == "linear":
        above = ranked[np.minimum(index + 1, last)]
        weight = (place - index).reshape(fraction.shape + (1,) * (ranked.ndim - 1))
        precision = x.dtype if weak_type(q) and x.dtype.kind == "f" else FLOAT64
        gap = above - found
        from_above = above - gap * tensor(1 - weight, precision)
        found = select(weight >= 0.5, from_above, found + gap * tensor(weight, precision))
    if x.dtype.kind == "f":
        found = select(np.isnan(ranked[-1]), np.nan, found)
    found = fresh(found, x)
    return deliver((np.expand_dims(found, [a + fraction.ndim for a in axes]) if keepdims else found)[()], out)


implements_with_routine(np.quantile)(functools.partial(_quantile, 1))
implements_with_routine(np.percentile)(functools.partial(_quantile, 100))
