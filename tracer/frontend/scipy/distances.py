"""`scipy.spatial.distance`, known by name so that SciPy is never imported."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tracer.frontend.core.dispatch import NoLowering, call, implements_by_name
from tracer.frontend.core.types import ArrayLike, Operand
from tracer.frontend.core.values import Tensor, TracedArray, new_array
from tracer.frontend.numpy.basics.custom_gradients import flat_at_zero, root_of_squares
from tracer.frontend.numpy.basics.operands import array, matching
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.python.prelude import traced
from tracer.ir.graph import FLOAT64

# Gives the distance of every row of one matrix from every row of another.
_Metric: TypeAlias = Callable[[Any, Any], Any]


def _cosine(a: Tensor, b: Tensor) -> Any:
    first, second = (np.sqrt((x * x).sum(1)) for x in (a, b))
    return 1 - np.clip(a @ b.T / (first[:, None] * second), -1, 1)


def _squared(a: Tensor, b: Tensor) -> Any:
    return np.square(a[:, None] - b).sum(2)


def _canberra(a: Tensor, b: Tensor) -> Any:
    total = abs(a[:, None]) + abs(b)
    return (abs(a[:, None] - b) / select(total == 0, 1, total)).sum(2)


def _minkowski(p: float, a: Tensor, b: Tensor) -> Any:
    total = (abs(a[:, None] - b) ** p).sum(2)
    return flat_at_zero(total ** (1 / p), total, p)


_METRICS: dict[str, _Metric] = {
    "euclidean": lambda a, b: root_of_squares(_squared(a, b)),
    "sqeuclidean": _squared,
    "cityblock": lambda a, b: abs(a[:, None] - b).sum(2),
    # SciPy passes over NaNs here.
    "chebyshev": lambda a, b: np.fmax(abs(a[:, None] - b), 0).max(2, initial=0),
    "cosine": _cosine,
    "correlation": lambda a, b: _cosine(*(x - x.mean(1, keepdims=True) for x in (a, b))),
    "braycurtis": lambda a, b: abs(a[:, None] - b).sum(2) / abs(a[:, None] + b).sum(2),
    "canberra": _canberra,
    "hamming": lambda a, b: (a[:, None] != b).sum(2, FLOAT64) / a.shape[1],
}
_ORDERS = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}


def _metric(name: object, p: Operand | None, *operands: TracedArray) -> _Metric:
    if any(x.dtype.kind == "c" for x in operands):
        raise NoLowering("complex numbers")
    if name == "minkowski" and (order := 2.0 if p is None else float(p)) > 0:
        return _METRICS[_ORDERS[order]] if order in _ORDERS else functools.partial(_minkowski, order)
    if not isinstance(name, str) or name not in _METRICS or p is not None:
        raise NoLowering("this metric")
    return _METRICS[name]


@implements_by_name("scipy.spatial.distance", "cdist")
def _cdist(
    _: object, /, XA: ArrayLike, XB: ArrayLike, metric: object = "euclidean", *, p: Operand | None = None
) -> TracedArray:
    a, b = array(XA), array(XB)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("XA and XB must be 2-dimensional arrays.")
    second = matching(b.value, (b.dims[0], a.dims[1]), ValueError("XA and XB must have the same number of columns"))
    return new_array(_metric(metric, p, a, b)(array(a, FLOAT64), array(new_array(second), FLOAT64)).value)


@traced
def _of_pairs(measure: _Metric, x: Any) -> Any:
    count = len(x)
    out, start = call(np.empty, count * (count - 1) // 2), 0
    for row in range(count - 1):
        stop = start + (count - 1 - row)
        out[start:stop] = measure(x[row : row + 1], x[row + 1 :])[0]
        start = stop
    return out


@implements_by_name("scipy.spatial.distance", "pdist")
def _pdist(_: object, /, X: ArrayLike, metric: object = "euclidean", *, p: Operand | None = None) -> Any:
    x = array(X)
    if x.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    measure, rows = _metric(metric, p, x), array(x, FLOAT64)
    if metric not in ("cosine", "correlation"):
        return _of_pairs(measure, rows)
    # Each row is scaled once, and not for every pair that it is in.
    rows = rows - rows.mean(1, keepdims=True) if metric == "correlation" else rows
    units = rows / np.sqrt((rows * rows).sum(1, keepdims=True))
    return _of_pairs(lambda a, b: 1 - np.clip((a[:, None] * b).sum(2), -1, 1), units)
