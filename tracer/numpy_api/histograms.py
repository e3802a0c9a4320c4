"""Histograms of several variables."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64
from tracer.numpy_api.grids import linspace, on_axis
from tracer.numpy_api.operands import array, as_dim, is_integer, require, tensor
from tracer.numpy_api.ufuncs import result_type, select
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, implements
from tracer.tracing.values import Tensor, TracedArray, from_dim


def _edges(x: Any, bins: Any, limits: Any) -> Any:
    if not is_integer(bins):
        edges = array(bins)
        if edges.ndim != 1 or not sizes.surely(edges.dims[0], 2):
            raise NoLowering("these bins")
        require(~(edges[:-1] > edges[1:]), ValueError("`bins` must increase monotonically, when an array"))
        return edges
    sizes.require_at_least(as_dim(bins), 1, ValueError("`bins` must be positive, when an integer"))
    if limits is None and not sizes.surely(x.dims[0], 1):
        raise NoLowering("a sample that may be empty, without a range")
    low, high = (x.min(), x.max()) if limits is None else limits
    require(tensor(low) <= high, ValueError("max must be larger than min in range parameter."))
    require(np.isfinite(tensor(low)) & np.isfinite(tensor(high)), ValueError("the range is not finite"))
    dtype = result_type(low, high, 1.0)
    margin = tensor(select(tensor(low) == high, 0.5, 0.0), dtype)
    return linspace(tensor(low, dtype) - margin, tensor(high, dtype) + margin, from_dim(as_dim(bins) + 1))


def _is_sequence(bins: Any) -> bool:
    return isinstance(bins, list | tuple | range) or bool(getattr(bins, "ndim", 0))


@implements(np.histogramdd)
def _histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    points = array(sample)
    if points.ndim > 2 or points.dtype == BOOL or points.dtype.kind == "c":
        raise NoLowering("this sample")
    # An array has a point in each row, and a sequence has a variable in each item.
    columns = list(points.T if isinstance(sample, TracedArray) and points.ndim == 2 else np.atleast_2d(points))
    each_bins = list(bins) if _is_sequence(bins) else [bins] * len(columns)
    each_range = [None] * len(columns) if range is None else list(range)
    if not columns or len(each_bins) != len(columns) or len(each_range) != len(columns):
        raise ValueError("bins and range must have one entry for each dimension of the sample")
    edges = list(map(_edges, columns, each_bins, each_range))
    shape = [line.size - 1 for line in edges]
    cell: Any = 0
    inside: Any = True
    for x, line, count in zip(columns, edges, shape):
        cell = cell * count + np.searchsorted(line[:-1], x, "right") - 1
        inside = inside & (x >= line[0]) & (x <= line[-1])
    cells = from_dim(dims.product(map(as_dim, shape)))
    totals = call(np.zeros, cells + 1)
    np.add.at(totals, select(inside, cell, cells), 1.0 if weights is None else _weights(weights, columns[0]))
    counts = totals[:cells].reshape(shape)
    if density:
        total = counts.sum()
        for axis, line in enumerate(edges):
            counts = counts / on_axis(array(np.diff(line)), axis, len(edges))
        counts = counts / total
    return counts, edges


def _weights(weights: Any, x: Tensor) -> Tensor:
    given = tensor(weights)
    if given.ndim != 1 or given.dtype.kind == "c":
        raise NoLowering("these weights")
    sizes.require_equal(given.dims[0], x.dims[0], ValueError("The weights and list don't have the same length."))
    return tensor(given, FLOAT64)


@implements(np.histogram2d)
def _histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if array(x).ndim != 1 or array(y).ndim != 1:
        raise NoLowering("coordinates that are not vectors")
    is_shared = _is_sequence(bins) and len(bins) not in (1, 2)
    counts, edges = _histogramdd([x, y], [array(bins)] * 2 if is_shared else bins, range, density, weights)
    return counts, *edges


@implements(np.histogram_bin_edges)
def _histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return call(np.histogram, a, bins, range, weights=weights)[1]
