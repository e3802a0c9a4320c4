"""The reductions and the running functions of a Series, on plain arrays. They skip NaN unless told otherwise."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch
from tracer.frontend.control.iterables import TracedRange
from tracer.frontend.control.loops import for_loop
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import call
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.values import TracedArray, from_dim
from tracer.frontend.numpy.basics.operands import require, tensor
from tracer.frontend.pandas import arithmetic
from tracer.ir.graph import FLOAT64, INT64

# Each takes the values and `skipna`, and then any options of its own by name.
REDUCTIONS: dict[str, Callee] = {}


def _filled(x: TracedArray, skipna: bool, fill: float) -> Any:
    return call(np.where, arithmetic.missing(x), fill, x) if skipna and x.dtype.kind == "f" else x


def count(x: TracedArray, skipna: bool = True) -> Any:
    return (x == x).sum(-1) if skipna and x.dtype.kind == "f" else tensor(x.shape[-1], INT64)


def _reduction(name: str, may_use_bottleneck: bool = False) -> Callable[[Callee], Callee]:
    """Registers a reduction that gives a Python NaN for no values at all."""

    def register(function: Callee) -> Callee:
        def reduce(x: TracedArray, skipna: bool, **options: object) -> Any:
            if may_use_bottleneck and arithmetic.is_switched_on("pandas.core.nanops", "_USE_BOTTLENECK"):
                refuse(f"pandas computes `{name}` with bottleneck, whose results have other types")
            if x.ndim > 1:
                sizes.require_at_least(x.dims[-1], 1, Deoptimize("a frame has no rows to reduce"))
            is_filled = x.ndim > 1 or sizes.surely(x.dims[0], 1) or x.size > 0
            return branch(is_filled, lambda: function(x, skipna, **options), lambda: np.nan)

        REDUCTIONS[name] = reduce
        return function

    return register


REDUCTIONS["sum"] = lambda x, skipna: _filled(x, skipna, 0.0).sum(-1)
REDUCTIONS["prod"] = REDUCTIONS["product"] = lambda x, skipna: _filled(x, skipna, 1.0).prod(-1)
REDUCTIONS["any"] = lambda x, skipna: _filled(x, skipna, 0.0).any(-1)
REDUCTIONS["all"] = lambda x, skipna: x.all(-1)


@_reduction("mean")
def _mean(x: TracedArray, skipna: bool) -> Any:
    dtype, number = x.dtype if x.dtype.kind == "f" else FLOAT64, count(x, skipna)
    mean = _filled(x, skipna, 0.0).sum(-1, dtype) / number.astype(dtype)
    can_be_none = skipna and x.dtype.kind == "f" and x.ndim == 1
    return branch(number > 0, lambda: mean, lambda: np.nan) if can_be_none else mean


@_reduction("var", may_use_bottleneck=True)
def _variance(x: TracedArray, skipna: bool, ddof: Any = 1) -> Any:
    dtype, wide = x.dtype if x.dtype.kind == "f" else FLOAT64, tensor(x, FLOAT64)
    number = count(x, skipna).astype(dtype)
    mean = _filled(x, skipna, 0.0).sum(-1, FLOAT64) / number
    squares = (mean[..., None] - wide) ** 2
    squares = call(np.where, arithmetic.missing(x), 0.0, squares) if skipna else squares
    variance = squares.sum(-1) / call(np.where, number > ddof, number - tensor(ddof, dtype), np.nan)
    return variance.astype(dtype)


@_reduction("std", may_use_bottleneck=True)
def _deviation(x: TracedArray, skipna: bool, ddof: Any = 1) -> Any:
    return call(np.sqrt, _variance(x, skipna, ddof))


def _extreme(name: str, worst: float, x: TracedArray, skipna: bool) -> Any:
    found = getattr(_filled(x, skipna, worst), name)(-1)
    if not skipna or x.dtype.kind != "f":
        return found
    return call(np.where, count(x) > 0, found, np.nan)[()]


def position(name: str, worst: float, x: TracedArray, skipna: bool) -> Any:
    found = getattr(_filled(x, skipna, worst), name)(-1)
    # pandas raises an error if there is no value to find, and has changed which infinity it finds among NaNs.
    require((count(x) == x.size) | (skipna and x[found] == x[found]), Deoptimize(f"`{name}` finds a NaN"))
    return found


for _name, _worst in ("min", np.inf), ("max", -np.inf):
    _reduction(_name, may_use_bottleneck=True)(functools.partial(_extreme, _name, _worst))


@_reduction("median", may_use_bottleneck=True)
def _median(x: TracedArray, skipna: bool) -> Any:
    if x.dtype.kind != "f":
        return call(np.median, tensor(x, FLOAT64), -1)
    is_plain = count(x) > 0 if skipna else count(x) == x.shape[-1]
    require(is_plain, Deoptimize("a median is NaN, whose type pandas has changed"))
    return call(np.nanmedian, x, -1)


def quantile(x: TracedArray, q: Any) -> Any:
    if x.dtype.kind == "b" or x.dtype == np.float32 or not arithmetic.is_scalar(q):
        refuse("only one quantile, of integers or of float64, can be traced")
    require(count(x) > 0, Deoptimize("there are no values to take a quantile of"))
    return call(np.nanquantile, x, q * 1.0)


def running(ufunc: np.ufunc, neutral: float, x: TracedArray, skipna: bool) -> Any:
    """`cumsum` and its kin. A NaN stays where it is, and the values after it go on as if it were not there."""
    result = call(ufunc.accumulate, _filled(x, skipna, neutral))
    return call(np.where, arithmetic.missing(x), np.nan, result) if skipna and x.dtype.kind == "f" else result


def shifted(x: TracedArray, periods: int, fill: Any = None) -> Any:
    if not periods:
        return x
    if fill is None:
        x, fill = x if x.dtype.kind in "fb" else x.astype(FLOAT64), np.nan
    gap = call(np.full, from_dim(sizes.minimum(abs(periods), x.dims[0])), arithmetic.fitted(fill, x.dtype))
    return call(np.concatenate, [gap, x[:-periods]] if periods > 0 else [x[-periods:], gap])


def difference(x: TracedArray, periods: int) -> Any:
    if x.dtype.kind == "f":
        return x - shifted(x, periods)
    if x.dtype != INT64:
        refuse(f"`diff` cannot be traced on values of {x.dtype}")
    return call(np.where, shifted(x == x, periods, False), x - shifted(x, periods, 0), np.nan)


def filled_forward(x: TracedArray) -> Any:
    if x.dtype.kind != "f":
        return x
    result = x.copy()

    def step(position: Any) -> None:
        result[position] = call(np.where, x[position] == x[position], x[position], result[position - 1])

    for_loop(TracedRange(1, x.size), step, None, (), ())
    return result
