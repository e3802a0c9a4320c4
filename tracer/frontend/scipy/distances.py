"""`scipy.spatial.distance`, known by name so that SciPy is never imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import NoLowering, implements_by_name
from tracer.frontend.core.types import ArrayLike
from tracer.frontend.core.values import Tensor, TracedArray, new_array
from tracer.frontend.numpy.basics.custom_gradients import root_of_squares
from tracer.frontend.numpy.basics.operands import array, matching
from tracer.ir.graph import FLOAT64


def _cosine(a: Tensor, b: Tensor) -> Any:
    first, second = (np.sqrt((x * x).sum(1)) for x in (a, b))
    return 1 - np.clip(a @ b.T / (first[:, None] * second), -1, 1)


def _squared(a: Tensor, b: Tensor) -> Any:
    return np.square(a[:, None] - b).sum(2)


# Each gives the distance of every row of one matrix from every row of another.
_METRICS: dict[str, Callable[[Any, Any], Any]] = {
    "euclidean": lambda a, b: root_of_squares(_squared(a, b)),
    "sqeuclidean": _squared,
    "cityblock": lambda a, b: abs(a[:, None] - b).sum(2),
    # SciPy passes over NaNs here.
    "chebyshev": lambda a, b: np.fmax(abs(a[:, None] - b), 0).max(2, initial=0),
    "cosine": _cosine,
}


@implements_by_name("scipy.spatial.distance", "cdist")
def _cdist(_: object, /, XA: ArrayLike, XB: ArrayLike, metric: str | Callable[..., Any] = "euclidean") -> TracedArray:
    a, b = array(XA), array(XB)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError("XA and XB must be 2-dimensional arrays.")
    second = matching(b.value, (b.dims[0], a.dims[1]), ValueError("XA and XB must have the same number of columns"))
    if not isinstance(metric, str) or metric not in _METRICS:
        raise NoLowering("this metric")
    if "c" in (a.dtype.kind, b.dtype.kind):
        raise NoLowering("complex numbers")
    return new_array(_METRICS[metric](array(a, FLOAT64), array(new_array(second), FLOAT64)).value)
