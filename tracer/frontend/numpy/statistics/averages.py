"""Averages, covariances, and reductions that skip NaNs."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements
from tracer.frontend.core.types import ArrayLike, Axes, Axis, DTypeLike, Flag, Operand, Out
from tracer.frontend.core.values import Tensor, Traced, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axes
from tracer.frontend.numpy.basics.broadcasting import spread_from
from tracer.frontend.numpy.basics.complex_functions import joined, parts
from tracer.frontend.numpy.basics.custom_gradients import root_of_squares
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, array, as_dtype, matching, require, tensor
from tracer.frontend.numpy.basics.outputs import deliver
from tracer.frontend.numpy.basics.shapes import arranged
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64


@implements(np.count_nonzero)
def _count_nonzero(a: ArrayLike, axis: Axes = None, *, keepdims: Flag = False) -> Any:
    return tensor(a, BOOL).sum(axis, keepdims=keepdims)


@implements(np.ptp)
def _ptp(a: ArrayLike, axis: Axes = None, out: Any = None, keepdims: Flag = False) -> Any:
    x = tensor(a)
    # Whether the minimum is taken first matters if `out` overlaps the data.
    least = None if BEFORE_2_6 else x.min(axis, None, keepdims)
    most = x.max(axis, out, keepdims)
    return np.subtract(most, x.min(axis, None, keepdims) if least is None else least, out=out)


@implements(np.average)
def _average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: Flag = False, *, keepdims: Flag = False
) -> Any:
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
        w = new_array(matching(w.value, tuple(x.dims[position] for position in spanned), error))
        w = arranged(w, [spanned.index(position) if position in spanned else None for position in range(x.ndim)])
        dtype = np.result_type(x.dtype, w.dtype, *([] if x.dtype.kind in "fc" else [FLOAT64]))
        total = w.sum(axes, dtype, keepdims=keepdims)
        require(total != 0, ZeroDivisionError("Weights sum to zero, can't be normalized"))
        mean = (tensor(x, dtype) * w).sum(axes, keepdims=keepdims) / total
    return (mean, call(np.full, mean.shape, total)[()]) if returned else mean


def _sample_weights(given: ArrayLike | None, count: dims.Dim, name: str) -> Any:
    if given is None:
        return None
    w, error = array(given, FLOAT64), RuntimeError(f"{name} must be a vector with an element for each sample")
    if name == "fweights":
        require(w == np.rint(w), TypeError("fweights must be integer"))
    w = new_array(matching(w.value, (count,), error))
    require(~(w < 0), ValueError(f"{name} cannot be negative"))
    return w


@implements(np.cov)
def _cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: Flag = True,
    bias: Flag = False,
    ddof: Traced | int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> Any:
    given = [array(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given) or (ddof is not None and ddof != int(ddof)):
        raise ValueError("cov takes at most two dimensions, and an integer ddof")
    dtype = np.result_type(FLOAT64, *(x.dtype for x in given)) if dtype is None else dtype
    if as_dtype(dtype).kind not in "fc":
        raise NoLowering(f"the dtype {np.dtype(dtype)}")
    tables: list[Any] = [np.atleast_2d(array(x, dtype)) for x in given]
    if not rowvar:
        # NumPy leaves a vector `m` as it is, and also a single row `y`.
        turned = [given[0].ndim != 1, *(operator.index(table.shape[0] != 1) for table in tables[1:])]
        tables = [table.T if turn else table for table, turn in zip(tables, turned)]
    if tables[0].dims[0] == 0:
        return call(np.zeros, (0, 0))
    if not sizes.surely(tables[0].dims[0], 1):
        raise NoLowering("a number of variables that may be zero")
    table: Any = np.concatenate(tables)
    lost = int(not bias) if ddof is None else ddof
    counts = _sample_weights(fweights, table.dims[1], "fweights")
    trust = _sample_weights(aweights, table.dims[1], "aweights")
    w = trust if counts is None else counts if trust is None else counts * trust
    centred = array(table - _average(table, 1, w, keepdims=True), dtype)
    total = tensor(table.shape[1]) if w is None else w.sum()
    freedom = np.maximum(total - (lost if trust is None else lost * (w * trust).sum() / total), 0)
    products = centred @ (centred if w is None else centred * w).T.conj()
    return array(products * (1 / freedom), products.dtype).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: Flag = True, *, dtype: DTypeLike = None) -> Any:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(covariance.copy().diagonal().real)
    ratios = covariance / deviation[:, None] / deviation
    return joined(*(np.clip(part, -1, 1) for part in parts(ratios))) if ratios.dtype.kind == "c" else ratios.clip(-1, 1)


def _without_nans(x: Tensor, fill: float) -> Tensor:
    return select(x != x, fill, x) if x.dtype.kind in "fc" else x


def _nan_total(name: str, fill: float, a: ArrayLike, *args: object, **kwargs: object) -> Any:
    return getattr(_without_nans(tensor(a), fill), name)(*args, **kwargs)


def _nan_extreme(
    ufunc: np.ufunc,
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    keepdims: Flag = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Any:
    return call(ufunc.reduce, tensor(a), axis, None, out, keepdims, initial, where)


implements(np.nanmax)(functools.partial(_nan_extreme, np.fmax))
implements(np.nanmin)(functools.partial(_nan_extreme, np.fmin))


def _nan_search(
    name: str, fill: float, a: ArrayLike, axis: Axis = None, out: Out = None, *, keepdims: Flag = False
) -> Any:
    x = tensor(a)
    require((x == x).any(axis), ValueError("All-NaN slice encountered"))
    return getattr(_without_nans(x, fill), name)(axis, out, keepdims=keepdims)


implements(np.nansum)(functools.partial(_nan_total, "sum", 0))
implements(np.nancumsum)(functools.partial(_nan_total, "cumsum", 0))
implements(np.nanprod)(functools.partial(_nan_total, "prod", 1))
implements(np.nancumprod)(functools.partial(_nan_total, "cumprod", 1))
implements(np.nanargmax)(functools.partial(_nan_search, "argmax", -np.inf))
implements(np.nanargmin)(functools.partial(_nan_search, "argmin", np.inf))


def _numbers_in(x: Tensor, dtype: DTypeLike, out: Out, where: ArrayLike) -> Any:
    """The `where` mask, narrowed to the elements that are not NaN."""
    if x.dtype.kind not in "fc":
        return where
    if any(np.dtype(kind).kind not in "fc" for kind in (dtype, getattr(out, "dtype", None))):
        raise TypeError("If a is inexact, then dtype and out must be inexact")
    return (x == x) & where


@implements(np.nanmean)
def _nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    out: Out = None,
    keepdims: Flag = False,
    *,
    where: ArrayLike = True,
) -> Any:
    x = tensor(a)
    return x.mean(axis, dtype, out, keepdims, where=_numbers_in(x, dtype, out, where))


def _nan_spread(
    name: str,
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
    """Lowers `np.nanvar` and `np.nanstd`."""
    x = tensor(a)
    counted = _numbers_in(x, dtype, out, where)
    if x.dtype.kind in "fc":
        # Unlike `var`, it keeps the deviations in the shape and the dtype of the data.
        deviations = x - (x.mean(axis, dtype, keepdims=True, where=counted) if mean is None else mean)
        spread_from(deviations.dims, x.dims)
        x, mean = tensor(deviations, x.dtype), 0
    into = None if out is None else out.copy()
    variance = x.var(axis, dtype, into, ddof, keepdims, where=counted, mean=mean, correction=correction)
    if x.dtype.kind in "fc":
        lost = ddof if correction is None else correction
        variance = select(counted.sum(axis, keepdims=keepdims) > lost, variance, np.nan)
    return deliver(tensor(root_of_squares(variance), variance.dtype) if name == "std" else variance, out, "unsafe")


implements(np.nanvar)(functools.partial(_nan_spread, "var"))
implements(np.nanstd)(functools.partial(_nan_spread, "std"))
