"""Medians, quantiles and percentiles, with all of NumPy's methods, and their forms that skip NaNs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements
from tracer.frontend.core.refusals import Deoptimize, OtherType
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Out
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axes
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, array, matching, require, size_of, tensor, type_of
from tracer.frontend.numpy.basics.outputs import deliver, fresh
from tracer.frontend.numpy.basics.shapes import arranged
from tracer.frontend.numpy.basics.ufuncs import select, weak_type
from tracer.frontend.numpy.statistics.sorting import argsort, sort
from tracer.ir import dims
from tracer.ir.graph import FLOAT64, INT64, DType

# Before 2.4, a Python number as the quantile takes the dtype of the data, and weights may sum to zero.
_BEFORE_2_4 = np.lib.NumpyVersion(np.__version__) < "2.4.0.dev0"


def _merged_last(x: TracedArray, axes: tuple[int, ...]) -> TracedArray:
    """Moves `axes` to the end, and merges them into one axis."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (*(x.dims[axis] for axis in kept), dims.product(x.dims[axis] for axis in axes))
    return new_array(current().reshape(arranged(x, [*kept, *axes]).value, shape))


def _median(
    skips_nans: bool,
    a: ArrayLike,
    axis: Axes = None,
    out: Out = None,
    overwrite_input: Flag = False,
    keepdims: Flag = False,
) -> Any:
    x = array(a)
    axes, dtype = as_axes(axis, x.ndim), x.dtype if x.dtype.kind in "fc" else FLOAT64
    rows = _merged_last(x, axes)
    is_plain = not skips_nans and dtype.kind == "f" and sizes.surely(rows.dims[-1], 1)
    middle = fresh(_plain_median(rows, dtype) if is_plain else _any_median(rows, dtype, skips_nans), x)
    return deliver((np.expand_dims(middle, axes) if keepdims else middle)[()], out)


def _plain_median(rows: TracedArray, dtype: DType) -> Tensor:
    """The median along the last axis, for real numbers in rows that are known not to be empty."""
    count, ranked = rows.dims[-1], sort(rows)
    low, high, last = (array(ranked[..., from_dim(n)], dtype) for n in ((count - 1) // 2, count // 2, count - 1))
    # NumPy takes the mean of one element too, which makes a zero positive.
    middle = select(from_dim(count % 2) == 1, high + 0, np.stack([low, high]).mean(0))
    return select(np.isnan(last), last, middle)


def _any_median(rows: TracedArray, dtype: DType, skips_nans: bool) -> Any:
    ranked: Any = array(sort(rows), dtype)
    count = (ranked == ranked).sum(-1, keepdims=True) if skips_nans else tensor([ranked.shape[-1]])
    if not sizes.surely(ranked.dims[-1], 1):
        # The median of no elements is NaN.
        nan = complex(np.nan, np.nan) if dtype.kind == "c" else np.nan
        ranked = np.concatenate([ranked, call(np.full, (*ranked.shape[:-1], 1), nan, dtype)], -1)
    count = np.broadcast_to(count, (*ranked.shape[:-1], 1))
    low, high = (np.take_along_axis(ranked, index, -1) for index in ((count - 1) // 2, count // 2))
    middle: Any = select(count % 2 == 1, low, np.stack([low, high]).mean(0))
    if not skips_nans:
        last = np.take_along_axis(ranked, count - 1, -1)
        middle = select(np.isnan(last), last, middle)
    return middle[..., 0]


implements(np.median)(functools.partial(_median, False))
implements(np.nanmedian)(functools.partial(_median, True))


def _times(n: Tensor, q: Tensor) -> Any:
    """`n * q` in the dtype of `q`, since NumPy holds the count `n` as a Python int."""
    return tensor(n, q.dtype) * q


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: _times(n, q) + (alpha + q * (1 - alpha - beta)) - 1


def _closest(n: Tensor, q: Tensor) -> Any:
    place = _times(n, q) - 1 - 0.5
    return np.floor(place) + ~((place == np.floor(place)) & (place % 2 == 1))


# Where each method looks for the quantile `q` of `n` sorted values. These give whole numbers...
_PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "inverted_cdf": lambda n, q: np.ceil(_times(n, q) - 1),
    "closest_observation": _closest,
    "lower": lambda n, q: np.floor(_times(n - 1, q)),
    "higher": lambda n, q: np.ceil(_times(n - 1, q)),
    "nearest": lambda n, q: np.rint(_times(n - 1, q)),
}
# ...and these a place between two values.
_INTERPOLATING: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: _times(n - 1, q),
    "midpoint": lambda n, q: 0.5 * (np.floor(_times(n - 1, q)) + np.ceil(_times(n - 1, q))),
    "averaged_inverted_cdf": lambda n, q: _times(n, q) - 1,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _rank(index: Tensor, count: Tensor) -> Any:
    return np.maximum(np.minimum(tensor(index, INT64), count - 1), 0)


def _at(ranked: TracedArray, rank: Any) -> Any:
    """Picks from sorted rows. `rank` has a row for each quantile."""
    if any(size != 1 for size in rank.dims[1:]):
        return np.take_along_axis(ranked[None], rank, -1)
    # The same ranks in every row, which lets a back end select them without sorting.
    picked = current().emit("gather", ranked.value, rank.value, axis=ranked.ndim - 1)
    return call(np.moveaxis, new_array(current().reshape(picked, (*ranked.dims[:-1], rank.dims[0], 1))), -2, 0)


def _for_counting(q: Tensor) -> Tensor:
    return tensor(q, FLOAT64) if q.dtype == np.float16 and not BEFORE_2_6 else q


def _interpolated(values: TracedArray, count: Tensor, q: Tensor, method: str, is_weak: bool) -> tuple[Tensor, Any]:
    """The quantiles, and the sorted rows."""
    place = _INTERPOLATING[method](count, _for_counting(q))
    below = np.floor(place)
    ranks, ranked = (_rank(below, count), _rank(below + 1, count)), sort(values)
    low, high = (_at(ranked, rank) for rank in ranks)
    # Past the ends both values are the same, and the weight decides only the sign of a zero, as in NumPy.
    weight = place - (select(place >= tensor(count - 1, q.dtype), -1, np.maximum(below, 0)) if BEFORE_2_6 else below)
    if method == "midpoint":
        weight = tensor(place != below, q.dtype) * 0.5
    elif method == "averaged_inverted_cdf":
        weight = 1 - tensor(weight == 0, q.dtype) * 0.5
    precision = ranked.dtype if is_weak and ranked.dtype.kind == "f" else q.dtype
    gap, weight = high - low, tensor(weight, q.dtype)
    found = select(weight >= 0.5, high - gap * tensor(1 - weight, precision), low + gap * tensor(weight, precision))
    return found, ranked


def _spread_weights(weights: ArrayLike, x: TracedArray, axis: Axes) -> TracedArray:
    w, axes = array(weights), as_axes(axis, x.ndim)
    if w.dtype.kind == "c":
        raise NoLowering("complex weights")
    wrong = "Shape of weights must be consistent with shape of a along specified axis."
    error = TypeError(wrong) if axis is None else ValueError(wrong)
    if w.ndim not in (x.ndim, len(axes)):
        raise error
    require(~(w < 0), ValueError("Weights must be non-negative."))
    if w.ndim == x.ndim and (len(axes) < x.ndim or w.dims == x.dims):
        return new_array(matching(w.value, x.dims, error))
    w = new_array(matching(w.value, tuple(x.dims[position] for position in axes), error))
    w = arranged(w, sorted(range(w.ndim), key=axes.__getitem__))
    return array(np.broadcast_to(np.expand_dims(w, [n for n in range(x.ndim) if n not in axes]), x.shape))


def _weighted_index(weights: Tensor, count: Tensor, q: Tensor) -> Any:
    totals = weights.cumsum(-1, FLOAT64)
    shares = totals / totals[..., -1:]
    if not _BEFORE_2_4:
        require((count == 0) | ~np.isnan(shares[..., -1:]), ValueError("Weights included NaN, inf or were all zero."))
    shares = tensor(shares, q.dtype if q.dtype.kind == "f" else None)
    return ((shares < q) | (shares == 0)).sum(-1, keepdims=True)


def _fractions(q: ArrayLike, scale: int, data: DType) -> Tensor:
    """The quantiles as fractions from 0 to 1. `scale` is 100 for percentiles, and otherwise 1."""
    fractions = tensor(q) if scale == 1 else tensor(q) / scale
    if _BEFORE_2_4 and data.kind == "f":
        if scale != 1:
            fractions = call(np.divide, q, tensor(scale, data))
        elif issubclass(type_of(q), int | float):
            fractions = tensor(q, data)
    if (fractions.dtype.kind != "f" and fractions.dtype != INT64) or fractions.ndim > 2:
        raise NoLowering(f"quantiles of the dtype {fractions.dtype} and {fractions.ndim} axes")
    if np.__version__ == "2.4.0" and any(dtype in (np.float16, np.float32) for dtype in (data, fractions.dtype)):
        raise NoLowering("narrow floats, for which this version of NumPy has rules of its own")
    require((fractions >= 0) & (fractions <= 1), ValueError(f"Quantiles must be in the range [0, {scale}]"))
    return fractions


def _quantile(
    scale: int,
    skips_nans: bool,
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    out: Any = None,
    overwrite_input: Flag = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: ArrayLike | None = None,
) -> Any:
    x = array(a)
    if x.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    fractions, axes = _fractions(q, scale, x.dtype), as_axes(axis, x.ndim)
    if weights is not None and method != "inverted_cdf":
        raise ValueError(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
    if skips_nans:
        if sizes.at_least(size_of(x), 1) is False:
            return np.nanmean(x, axis, out=out, keepdims=keepdims)
        sizes.require_at_least(size_of(x), 1, Deoptimize("the quantiles of an empty array have another shape"))
    if method not in _PICKING and method not in _INTERPOLATING:
        raise ValueError(f"{method!r} is not a valid method")
    if fractions.dtype == INT64 and method in _INTERPOLATING:
        if method != "linear":
            raise NoLowering("integer quantiles by this method")
        method = "lower"
    values = _merged_last(x, axes)
    sizes.require_at_least(values.dims[-1], 1, IndexError("index -1 is out of bounds for axis 0 with size 0"))
    count = (values == values).sum(-1, keepdims=True) if skips_nans else tensor(values.shape[-1])
    rows = array(fractions).reshape(fractions.size, *[1] * values.ndim)
    if weights is not None:
        order = argsort(values)
        ranked = call(np.take_along_axis, values, order, -1)
        shares = call(np.take_along_axis, _merged_last(_spread_weights(weights, x, axis), axes), order, -1)
        shares = select(ranked == ranked, shares, shares.dtype.type(0)) if skips_nans else shares
        found = _at(ranked, _rank(_weighted_index(shares, count, rows), count))
    elif method in _PICKING:
        rank, ranked = _rank(_PICKING[method](count, _for_counting(rows)), count), sort(values)
        found = _at(ranked, rank)
    else:
        found, ranked = _interpolated(values, count, rows, method, bool(weak_type(q)))
    is_single = fractions.ndim + values.ndim == 1
    # With weights, NumPy leaves a single result as an array.
    stays_array = weights is not None and is_single
    if x.dtype.kind == "f":
        is_nan = count == 0 if skips_nans else np.isnan(ranked[..., -1:])
        found = select(is_nan, np.nan, found)
        if out is None and (stays_array or (found.dtype != x.dtype and (skips_nans or is_single))):
            # There a NaN is a scalar with the dtype of the data, and other results follow the first.
            require(~is_nan.reshape(-1)[:1], OtherType("the type of a quantile depends on whether it is NaN"))
    found = fresh(found.reshape((*fractions.shape, *values.shape[:-1])), x)
    if skips_nans and fractions.ndim and found.ndim > 1:
        # NumPy moves the axes of the quantiles to the front in a view.
        found = new_array(found.value, None)
    found = array(np.expand_dims(found, [n + fractions.ndim for n in axes])) if keepdims else found
    return deliver(found if stays_array else found[()], out)


implements(np.quantile)(functools.partial(_quantile, 1, False))
implements(np.percentile)(functools.partial(_quantile, 100, False))
implements(np.nanquantile)(functools.partial(_quantile, 1, True))
implements(np.nanpercentile)(functools.partial(_quantile, 100, True))
