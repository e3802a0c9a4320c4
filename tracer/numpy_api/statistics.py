"""Averages, covariances, counts, and reductions that skip NaNs."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64, INT64
from tracer.numpy_api.grids import linspace
from tracer.numpy_api.indexing import scatter
from tracer.numpy_api.operands import (
    array,
    as_axes,
    as_dtype,
    as_indices,
    as_size,
    deliver,
    is_integer,
    matching,
    require,
    tensor,
)
from tracer.numpy_api.reductions import reduce
from tracer.numpy_api.shapes import arranged, narrowed
from tracer.numpy_api.sorting import searchsorted
from tracer.numpy_api.ufuncs import result_type, select
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, implements
from tracer.tracing.values import Tensor, from_dim, new_array, result


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return tensor(a, BOOL).sum(axis, keepdims=keepdims)


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = tensor(a)
    return deliver(x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims), out)


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False) -> Any:
    x = array(a)
    axes = as_axes(axis, x.ndim)
    if weights is None:
        mean = x.mean(axes, keepdims=keepdims)
        sizes.require_at_least(dims.product(mean.dims), 1, ZeroDivisionError("division by zero"))
        total = tensor(from_dim(dims.product(x.dims[position] for position in axes)), mean.dtype)
    else:
        w, error = array(weights), ValueError("Shape of weights must be consistent with shape of a along the axis.")
        is_full = w.ndim == x.ndim and (axis is None or x.ndim < 2 or all(map(sizes.equal, w.dims, x.dims)))
        spanned = tuple(range(x.ndim)) if is_full else axes
        if w.ndim != len(spanned):
            raise error
        w = new_array(matching(w.value, tuple(x.dims[position] for position in spanned), error))
        w = arranged(w, [spanned.index(position) if position in spanned else None for position in range(x.ndim)])
        dtype = np.result_type(x.dtype, w.dtype, *([] if x.dtype.kind == "f" else [FLOAT64]))
        total = w.sum(axes, dtype, keepdims=keepdims)
        require(total != 0, ZeroDivisionError("Weights sum to zero, can't be normalized"))
        mean = (tensor(x, dtype) * w).sum(axes, keepdims=keepdims) / total
    return (mean, call(np.full, mean.shape, total)[()]) if returned else mean


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None, *, dtype: Any = None) -> Any:
    given = [array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given) or (ddof is not None and ddof != int(ddof)):
        raise ValueError("cov takes at most two dimensions, and an integer ddof")
    dtype = np.result_type(FLOAT64, *(x.dtype for x in given)) if dtype is None else dtype
    if as_dtype(dtype).kind != "f":
        raise NoLowering(f"the dtype {np.dtype(dtype)}")
    tables: list[Any] = [np.atleast_2d(array(x, dtype)) for x in given]
    if not rowvar:
        # NumPy leaves a vector `m` as it is, and also a single row `y`.
        turned = [given[0].ndim != 1, *(operator.index(table.shape[0] != 1) for table in tables[1:])]
        tables = [table.T if turn else table for table, turn in zip(tables, turned)]
    if not sizes.surely(tables[0].dims[0], 1):
        raise NoLowering("a number of variables that may be zero")
    table: Any = np.concatenate(tables)
    centred = table - table.mean(1, keepdims=True)
    freedom = np.maximum(tensor(table.shape[1] - (int(not bias) if ddof is None else ddof)), 0)
    return array((centred @ centred.T) * (1 / freedom), dtype).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(covariance.copy().diagonal())
    return np.clip(covariance / deviation[:, None] / deviation, -1, 1)


def _tally(bins: Any, count: dims.Dim, weights: Any) -> Any:
    totals = call(np.zeros, from_dim(count), INT64 if weights is None else FLOAT64)
    scatter(totals, bins, 1 if weights is None else weights, "add")
    return totals


def _weights_for(x: Tensor, weights: Any) -> Any:
    if weights is None:
        return None
    w, error = tensor(weights), ValueError("weights should have the same shape as the values")
    if w.ndim != x.ndim:
        raise error
    return result(matching(w.value, x.dims, error)).reshape(-1)


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins = as_indices(x)
    if bins.ndim != 1:
        raise ValueError("bincount takes a vector")
    if weights is not None and not sizes.surely(bins.dims[0], 1):
        raise NoLowering("weights that may be empty, for which NumPy gives integers")
    require(bins >= 0, ValueError("'list' argument must have no negative elements"))
    count = as_size(np.maximum(bins.max(initial=-1) + 1, from_dim(as_size(minlength))))
    return _tally(bins, count, _weights_for(bins, weights))


def _even_edges(x: Tensor, count: dims.Dim, limits: Any) -> Any:
    is_empty = tensor(x.size) == 0
    if limits is not None:
        low, high = limits
        require(tensor(low) <= high, ValueError("max must be larger than min in range parameter."))
    else:
        # Of no values, the range is from 0 to 1.
        low, high = (select(is_empty, end, reduce(op, x, None, False)) for end, op in enumerate(("min", "max")))
    require(np.isfinite(tensor(low)) & np.isfinite(tensor(high)), ValueError("the range is not finite"))
    dtype, working = result_type(low, high, x), result_type(low, high, 1.0)
    margin = tensor(select(tensor(low) == high, 0.5, 0.0), working)
    dtype = dtype if dtype.kind == "f" else FLOAT64
    edges = linspace(tensor(low, working) - margin, tensor(high, working) + margin, from_dim(count + 1), dtype=dtype)
    if limits is None and not sizes.surely(x.dims[0], 1):
        edges = select(is_empty, linspace(0, 1, from_dim(count + 1), dtype=dtype), edges)
    require(edges[:-1] < edges[1:], ValueError("Too many bins for data range."))
    return edges


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    given = array(a)
    x, w = given.reshape(-1), _weights_for(given, weights)
    if isinstance(bins, str) or x.dtype == BOOL or (w is not None and w.dtype.kind != "f"):
        raise NoLowering("these bins or dtypes")
    if is_integer(bins):
        count = as_size(bins)
        sizes.require_at_least(count, 1, ValueError("`bins` must be positive, when an integer"))
        edges, last = _even_edges(x, count, range), from_dim(count - 1)
        x, low, high = tensor(x, edges.dtype), tensor(edges[0], FLOAT64), tensor(edges[-1], FLOAT64)
        inside = (x >= low) & (x <= high)
        index = np.minimum(tensor(select(inside, (x - low) / (high - low), 0) * from_dim(count), INT64), last)
        # Rounding can put the estimate one bin off, and the edges decide.
        index = index - (x < edges[index]) + ((x >= edges[index + 1]) & (index < last))
    else:
        edges = array(bins)
        if edges.ndim != 1 or not sizes.surely(edges.dims[0], 2):
            raise NoLowering("these bins")
        require(~(edges[:-1] > edges[1:]), ValueError("`bins` must increase monotonically, when an array"))
        count, inside = edges.dims[0] - 1, (x >= edges[0]) & (x <= edges[-1])
        index = searchsorted(edges[:-1], x, "right") - 1
    totals = narrowed(_tally(select(inside, index, from_dim(count)), count + 1, w), 0, 0, 1, count)
    totals = totals.astype(INT64 if w is None else w.dtype)
    return totals / tensor(np.diff(edges), FLOAT64) / totals.sum() if density else totals, edges


def _without_nans(x: Tensor, fill: float) -> Tensor:
    return select(x != x, fill, x) if x.dtype.kind == "f" else x


def _nan_total(name: str, fill: float, a: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(_without_nans(tensor(a), fill), name)(*args, **kwargs)


def _nan_extreme(name: str, fill: float, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    x = tensor(a)
    extreme = getattr(_without_nans(x, fill), name)(axis, keepdims=keepdims)
    if x.dtype.kind == "f":
        extreme = select((x == x).any(axis, keepdims=keepdims), extreme, np.nan)
    return deliver(extreme, out, "unsafe")


def _nan_search(name: str, fill: float, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    x = tensor(a)
    require((x == x).any(axis), ValueError("All-NaN slice encountered"))
    return getattr(_without_nans(x, fill), name)(axis, out, keepdims=keepdims)


for _name, _implementation, _fill in [
    ("sum", _nan_total, 0),
    ("cumsum", _nan_total, 0),
    ("prod", _nan_total, 1),
    ("cumprod", _nan_total, 1),
    ("max", _nan_extreme, -np.inf),
    ("min", _nan_extreme, np.inf),
    ("argmax", _nan_search, -np.inf),
    ("argmin", _nan_search, np.inf),
]:
    implements(getattr(np, f"nan{_name}"))(functools.partial(_implementation, _name, _fill))


def _numbers_in(x: Tensor, dtype: Any, out: Any, where: Any) -> Any:
    """The mask of the elements that count."""
    if x.dtype.kind != "f":
        return where
    if any(np.dtype(kind).kind != "f" for kind in (dtype, getattr(out, "dtype", None))):
        raise TypeError("If a is inexact, then dtype and out must be inexact")
    return (x == x) & where


@implements(np.nanmean)
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    x = tensor(a)
    return x.mean(axis, dtype, out, keepdims, where=_numbers_in(x, dtype, out, where))


def _nan_spread(
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x = tensor(a)
    counted = _numbers_in(x, dtype, out, where)
    spread = getattr(x, name)(axis, dtype, None, ddof, keepdims, where=counted)
    if x.dtype.kind == "f":
        spread = select(counted.sum(axis, keepdims=keepdims) > ddof, spread, np.nan)
    return deliver(spread, out, "unsafe")


implements(np.nanvar)(functools.partial(_nan_spread, "var"))
implements(np.nanstd)(functools.partial(_nan_spread, "std"))
