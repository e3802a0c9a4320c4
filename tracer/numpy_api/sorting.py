"""Sorting, which is NumPy's own routine, and what is built on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.numpy_api.operands import array, as_axis
from tracer.tracing.dispatch import implements
from tracer.tracing.trace import current
from tracer.tracing.values import TracedArray, new_array


@implements(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> TracedArray:
    x = array(a).reshape(-1) if axis is None else array(a)
    along = as_axis(-1 if axis is None else axis, x.ndim)
    (value,) = current().routine(lambda v: [np.sort(v, along, kind, stable=stable)], [x.value], [x.value.type], "sort")
    return new_array(value)


@implements(np.unique)
def _unique(ar: Any) -> Any:
    x = _sort(ar, None)
    # NaNs sort last, and count as one value.
    differs = (x[1:] != x[:-1]) & (x[:-1] == x[:-1])
    return x[np.concatenate([np.ones_like(x[:1], bool), differs])]
