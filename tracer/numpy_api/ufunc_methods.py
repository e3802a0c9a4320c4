"""`reduce`, `accumulate`, `outer` and `at`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.ir.graph import BOOL
from tracer.numpy_api import ufuncs
from tracer.numpy_api.indexing import scatter
from tracer.numpy_api.operands import array, as_axis, as_dtype, deliver, like, tensor
from tracer.numpy_api.routines import implements_with_routine, run_routine
from tracer.numpy_api.shapes import arranged
from tracer.tracing.dispatch import FUNCTIONS, NoLowering, implements
from tracer.tracing.values import TracedArray, new_array

_REDUCTIONS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
    np.logical_and: "all",
}


def _reduce(
    name: str, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: Any = False, **options: Any
) -> Any:
    if options.get("initial", 0) is None or (name in ("any", "all") and (dtype is not None or "initial" in options)):
        raise NoLowering("these options")
    out = out[0] if isinstance(out, tuple) else out
    if name in ("sum", "prod"):
        return getattr(tensor(array), name)(axis, dtype, out, keepdims, **options)
    return getattr(tensor(array, dtype), name)(axis, out, keepdims, **options)


def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x, out = tensor(array), out[0] if isinstance(out, tuple) else out
    if not x.ndim:
        raise TypeError("cannot accumulate on a scalar")
    position = as_axis(axis, x.ndim)
    if ufunc in (np.add, np.multiply):
        return (x.cumsum if ufunc is np.add else x.cumprod)(position, dtype, out)
    kind = as_dtype(ufunc.accumulate(np.zeros(1, x.dtype), dtype=dtype).dtype)
    (value,) = run_routine("accumulate", lambda v: ufunc.accumulate(v, position, kind), [x], (kind, x.dims))
    return deliver(new_array(value, like(x)), out, "unsafe")


def _outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    x, y = array(a), array(b)
    return ufunc(arranged(x, [*range(x.ndim), *[None] * y.ndim]), y, **options)


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    if not isinstance(a, TracedArray):
        raise TypeError("first operand must be array")
    values = tensor(b)
    working = ufunc.resolve_dtypes((a.dtype, values.dtype, None))[-1]
    # Narrowing the values first gives the same as narrowing each result, if integers only wrap.
    wraps = a.dtype.kind in "iu" and working.kind in "iu" and ufunc not in (np.maximum, np.minimum)
    if working != a.dtype and not wraps and a.dtype.kind != "f":
        raise NoLowering(f"{values.dtype} values in an array of {a.dtype}")
    mode = ufunc.__name__
    if a.dtype == BOOL:
        counts = a.astype(np.uint8)
        scatter(counts, indices, values, "maximum" if mode in ("add", "maximum", "logical_or") else "minimum")
        a[...] = counts
    elif mode.startswith("logical"):
        raise NoLowering(f"the dtype {a.dtype}")
    else:
        values = tensor(values, a.dtype)
        scatter(a, indices, *((-values, "add") if ufunc is np.subtract else (values, mode)))


for _ufunc, _name in _REDUCTIONS.items():
    implements(_ufunc.reduce)(functools.partial(_reduce, _name))
    _register = implements if _name in ("sum", "prod") else implements_with_routine
    _register(_ufunc.accumulate)(functools.partial(_accumulate, _ufunc))
for _ufunc in (*_REDUCTIONS, np.subtract):
    implements(_ufunc.at)(functools.partial(_at, _ufunc))
for _ufunc, _implementation in list(FUNCTIONS.items()):
    if getattr(_implementation, "func", None) is ufuncs.apply_ufunc and _ufunc.nin == 2:
        implements(_ufunc.outer)(functools.partial(_outer, _ufunc))
