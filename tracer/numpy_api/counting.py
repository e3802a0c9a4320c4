"""Counts of values in bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64, INT64
from tracer.numpy_api.grids import linspace
from tracer.numpy_api.indexing import scatter
from tracer.numpy_api.operands import (
    array,
    as_indices,
    as_size,
    is_integer,
    matching,
    require,
    tensor,
)
from tracer.numpy_api.reductions import reduce
from tracer.numpy_api.routines import run_routine
from tracer.numpy_api.shapes import narrowed
from tracer.numpy_api.ufuncs import result_type, select
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, implements
from tracer.tracing.trace import Deoptimize
from tracer.tracing.values import Tensor, from_dim, result


def _tally(bins: Any, count: dims.Dim, weights: Any) -> Any:
    totals = call(np.zeros, from_dim(count), INT64 if weights is None else weights.dtype)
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
    w = _weights_for(bins, weights)
    if w is not None and not (has_values := sizes.at_least(bins.dims[0], 1)):
        if has_values is None:
            # Without values, NumPy gives integers.
            sizes.require_at_least(bins.dims[0], 1, Deoptimize("`bincount` has weights and no values"))
        else:
            w = None
    if w is not None and w.dtype.kind == "c":
        raise TypeError(f"Cannot cast array data from {w.dtype!r} to dtype('float64') according to the rule 'safe'")
    require(bins >= 0, ValueError("'list' argument must have no negative elements"))
    count = as_size(np.maximum(bins.max(initial=-1) + 1, from_dim(as_size(minlength))))
    return _tally(bins, count, None if w is None else tensor(w, FLOAT64))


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


def _estimated_count(x: Tensor, rule: str, limits: Any) -> Any:
    """By NumPy's own routine, since a last bit of the estimated width can decide the number of bins."""
    given = [] if limits is None else [tensor(limits)]

    def count(values: Any, *ends: Any) -> Any:
        return np.int64(len(np.histogram_bin_edges(values, rule, *(end.tolist() for end in ends))) - 1)

    return result(run_routine(f"histogram with bins={rule!r}", count, [x, *given], (INT64, ()))[0])


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    given = array(a)
    x, w = array(given, np.uint8 if given.dtype == BOOL else None).reshape(-1), _weights_for(given, weights)
    if x.dtype.kind == "c" or (w is not None and w.dtype == BOOL and not is_integer(bins)):
        raise NoLowering("these dtypes")
    if isinstance(bins, str):
        if w is not None:
            raise TypeError("Automated estimation of the number of bins is not supported for weighted data")
        bins = _estimated_count(x, bins, range)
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
        index = np.searchsorted(edges[:-1], x, "right") - 1
    # NumPy adds up in floats for even bins, and in the weights' own dtype for others.
    is_wide = w is not None and (is_integer(bins) or w.dtype.kind in "fc")
    terms = tensor(w, np.promote_types(w.dtype, FLOAT64)) if is_wide else w
    totals = narrowed(_tally(select(inside, index, from_dim(count)), count + 1, terms), 0, 0, 1, count)
    totals = totals.astype(INT64 if w is None else w.dtype)
    return totals / tensor(np.diff(edges), FLOAT64) / totals.sum() if density else totals, edges
