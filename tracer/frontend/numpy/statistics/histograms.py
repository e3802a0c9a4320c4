"""`np.bincount` and the histogram functions, which count values in bins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements
from tracer.frontend.core.refusals import OtherType
from tracer.frontend.core.types import ArrayLike, DTypeLike, Flag, Integer, Operand
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array, result
from tracer.frontend.numpy.arrays.grids import linspace
from tracer.frontend.numpy.basics.indexing import scatter
from tracer.frontend.numpy.basics.operands import (
    BEFORE_2_5,
    array,
    as_dim,
    as_indices,
    as_shape,
    as_size,
    is_integer,
    is_sequence,
    matching,
    require,
    require_cast,
    tensor,
)
from tracer.frontend.numpy.basics.routines import run_routine
from tracer.frontend.numpy.basics.shapes import narrowed, on_axis
from tracer.frontend.numpy.basics.ufuncs import result_type, select
from tracer.frontend.numpy.statistics.reductions import reduce
from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64, INT64, Array

# The least and the greatest value to count, and one such pair for each variable of a sample.
_Range = Sequence[Operand]
_Ranges = Sequence[_Range | None]


def _tally(bins: Tensor, count: dims.Dim, weights: Tensor | None) -> Any:
    """For each of `count` bins, how often it occurs in `bins`, or the sum of its weights."""
    totals = call(np.zeros, from_dim(count), INT64 if weights is None else weights.dtype)
    scatter(totals, bins, 1 if weights is None else weights, "add")
    return totals


def _weights_for(x: Tensor, weights: ArrayLike | None) -> Any:
    if weights is None:
        return None
    error = ValueError("weights should have the same shape as the values")
    return result(matching(tensor(weights).value, x.dims, error)).reshape(-1)


@implements(np.bincount)
def _bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: Integer = 0) -> Any:
    # Older NumPy truncates the floats in a list.
    bins = as_indices(x if BEFORE_2_5 or 0 in tensor(x).dims else array(x), "same_kind")
    if bins.ndim != 1:
        raise ValueError("bincount takes a vector")
    w = _weights_for(bins, weights)
    if w is not None and not (has_values := sizes.at_least(bins.dims[0], 1)):
        if has_values is None:
            # Without values, NumPy gives integers.
            sizes.require_at_least(bins.dims[0], 1, OtherType("`bincount` has weights and no values"))
        else:
            w = None
    if w is not None:
        require_cast(w.dtype, FLOAT64)
    require(bins >= 0, ValueError("'list' argument must have no negative elements"))
    count = as_size(np.maximum(bins.max(initial=-1) + 1, from_dim(as_shape([minlength])[0])))
    return _tally(bins, count, None if w is None else tensor(w, FLOAT64))


def _given_edges(bins: ArrayLike) -> TracedArray:
    edges = array(bins)
    if edges.ndim != 1 or not sizes.surely(edges.dims[0], 2):
        raise NoLowering("these bins")
    require(~(edges[:-1] > edges[1:]), ValueError("`bins` must increase monotonically, when an array"))
    return edges


def _bin_count(bins: Integer) -> dims.Dim:
    count = as_size(bins)
    sizes.require_at_least(count, 1, ValueError("`bins` must be positive, when an integer"))
    return count


def _edges_between(low: Operand, high: Operand, count: dims.Dim, dtype: DTypeLike = None) -> Any:
    require(~(tensor(low) > high), ValueError("max must be larger than min in range parameter."))
    require(np.isfinite(tensor(low)) & np.isfinite(tensor(high)), ValueError("the range is not finite"))
    working = result_type(low, high, 1.0)
    margin = tensor(select(tensor(low) == high, 0.5, 0.0), working)
    return linspace(tensor(low, working) - margin, tensor(high, working) + margin, from_dim(count + 1), dtype=dtype)


def _even_edges(x: Tensor, count: dims.Dim, limits: _Range | None) -> Any:
    is_empty = tensor(x.size) == 0
    if limits is not None:
        low, high = limits
    else:
        # Without any values, NumPy takes the range from 0 to 1.
        low, high = (select(is_empty, end, reduce(op, x, None, False)) for end, op in enumerate(("min", "max")))
    dtype = result_type(low, high, x)
    dtype = dtype if dtype.kind == "f" else FLOAT64
    edges = _edges_between(low, high, count, dtype)
    if limits is None and not sizes.surely(x.dims[0], 1):
        edges = select(is_empty, linspace(0, 1, from_dim(count + 1), dtype=dtype), edges)
    require(edges[:-1] < edges[1:], ValueError("Too many bins for data range."))
    return edges


def _estimated_count(x: Tensor, rule: str, limits: _Range | None) -> Tensor:
    """The number of bins for a rule such as "auto".

    NumPy's own routine computes it, since the last bit of the estimated width can change the answer.
    """
    given = [] if limits is None else [tensor(limits)]

    def count(values: Array, *ends: Array) -> Any:
        return np.int64(len(np.histogram_bin_edges(values, rule, *(end.tolist() for end in ends))) - 1)

    return result(run_routine(f"histogram with bins={rule!r}", count, [x, *given], (INT64, ()))[0])


@implements(np.histogram)
def _histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: _Range | None = None,
    density: Flag | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    given = array(a)
    x, w = array(given, np.uint8 if given.dtype == BOOL else None).reshape(-1), _weights_for(given, weights)
    if x.dtype.kind == "c" or (w is not None and w.dtype == BOOL and not is_integer(bins)):
        raise NoLowering("these dtypes")
    if isinstance(bins, str):
        if w is not None:
            raise TypeError("Automated estimation of the number of bins is not supported for weighted data")
        bins = _estimated_count(x, bins, range)
    if is_integer(bins):
        count = _bin_count(bins)
        edges, last = _even_edges(x, count, range), from_dim(count - 1)
        x, low, high = tensor(x, edges.dtype), tensor(edges[0], FLOAT64), tensor(edges[-1], FLOAT64)
        inside = (x >= low) & (x <= high)
        index = np.minimum(tensor(select(inside, (x - low) / (high - low), 0) * from_dim(count), INT64), last)
        # Rounding can put the estimate one bin off, and the edges decide.
        index = index - (x < edges[index]) + ((x >= edges[index + 1]) & (index < last))
    else:
        edges = _given_edges(bins)
        count, inside = edges.dims[0] - 1, (x >= edges[0]) & (x <= edges[-1])
        index = np.searchsorted(edges[:-1], x, "right") - 1
    # NumPy adds up in floats for even bins, and in the weights' own dtype for others.
    is_wide = w is not None and (is_integer(bins) or w.dtype.kind in "fc")
    terms = tensor(w, np.promote_types(w.dtype, FLOAT64)) if is_wide else w
    totals = narrowed(_tally(select(inside, index, from_dim(count)), count + 1, terms), 0, 0, 1, count)
    totals = totals.astype(INT64 if w is None else w.dtype)
    return totals / tensor(np.diff(edges), FLOAT64) / totals.sum() if density else totals, edges


def _edges_of(x: Tensor, bins: Any, limits: _Range | None) -> Any:
    if not is_integer(bins):
        return _given_edges(bins)
    if limits is None and not sizes.surely(x.dims[0], 1):
        raise NoLowering("a sample that may be empty, without a range")
    low, high = (x.min(), x.max()) if limits is None else limits
    return _edges_between(low, high, _bin_count(bins))


@implements(np.histogramdd)
def _histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: _Ranges | None = None,
    density: Flag | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    points = array(sample)
    if points.ndim > 2 or points.dtype == BOOL or points.dtype.kind == "c":
        raise NoLowering("this sample")
    # An array has a point in each row, and a sequence has a variable in each item.
    columns = list(points.T if isinstance(sample, TracedArray) and points.ndim == 2 else np.atleast_2d(points))
    each_bins = list(bins) if is_sequence(bins) else [bins] * len(columns)
    each_range = [None] * len(columns) if range is None else list(range)
    if not columns or len(each_bins) != len(columns) or len(each_range) != len(columns):
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    edges = list(map(_edges_of, columns, each_bins, each_range))
    shape = [line.size - 1 for line in edges]
    cell: Any = 0
    inside: Any = True
    for x, line, count in zip(columns, edges, shape):
        cell = cell * count + np.searchsorted(line[:-1], x, "right") - 1
        inside = inside & (x >= line[0]) & (x <= line[-1])
    cells = dims.product(map(as_dim, shape))
    terms = tensor(1.0) if weights is None else _weights(weights, columns[0])
    counts = _tally(select(inside, cell, from_dim(cells)), cells + 1, terms)[:-1].reshape(shape)
    # NumPy's is the inner part of an array that has bins for the outliers too.
    counts = new_array(counts.value, layout.in_order(tuple(size + 2 for size in counts.dims)))
    if density:
        total = counts.sum()
        for axis, line in enumerate(edges):
            counts = counts / on_axis(array(np.diff(line)), axis, len(edges))
        counts = counts / total
    return counts, edges


def _weights(weights: ArrayLike, x: Tensor) -> Tensor:
    given = tensor(weights)
    if given.ndim != 1 or given.dtype.kind == "c":
        raise NoLowering("these weights")
    sizes.require_equal(given.dims[0], x.dims[0], ValueError("The weights and list don't have the same length."))
    return tensor(given, FLOAT64)


@implements(np.histogram2d)
def _histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: _Ranges | None = None,
    density: Flag | None = None,
    weights: ArrayLike | None = None,
) -> Any:
    if array(x).ndim != 1 or array(y).ndim != 1:
        raise NoLowering("coordinates that are not vectors")
    is_shared = is_sequence(bins) and len(bins) not in (1, 2)
    counts, edges = _histogramdd([x, y], [array(bins)] * 2 if is_shared else bins, range, density, weights)
    return counts, *edges


@implements(np.histogram_bin_edges)
def _histogram_bin_edges(
    a: ArrayLike, bins: ArrayLike | str = 10, range: _Range | None = None, weights: ArrayLike | None = None
) -> Any:
    return call(np.histogram, a, bins, range, weights=weights)[1]
