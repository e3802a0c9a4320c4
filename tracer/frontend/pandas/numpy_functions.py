"""What NumPy's functions do with pandas objects: ufuncs keep the labels, some call a method, and most take an array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import call, leaves, mapped
from tracer.frontend.core.ownership import name_of
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS, TracedArray
from tracer.frontend.pandas import base, series, sharing
from tracer.frontend.pandas.base import HANDLERS, PandasObject
from tracer.frontend.pandas.indexes import Index
from tracer.frontend.pandas.methods import Labelled
from tracer.frontend.pandas.series import Series

# The ufuncs that pandas turns into its operators.
_OPERATORS = {
    ufunc: name
    for name, ufunc in (BINARY_OPERATORS | COMPARISONS | UNARY_OPERATORS).items()
    if name not in ("lshift", "rshift", "invert")
}
# These convert a pandas object to an array before they do anything else with it.
_TAKING_ARRAYS = """allclose append argwhere array array_equal asanyarray asarray ascontiguousarray atleast_1d
    atleast_2d average bincount broadcast_arrays broadcast_to column_stack concatenate convolve copy corrcoef correlate
    count_nonzero cov cross diff digitize dot ediff1d einsum empty_like full full_like gradient histogram histogram2d
    hstack inner interp isclose iscomplex iscomplexobj isin isreal isrealobj median meshgrid nan_to_num nanargmax
    nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum
    nanvar ones_like outer pad percentile polyfit polyval ptp quantile ravel roll select sinc sort stack tile trapezoid
    unique unwrap vstack where zeros_like"""


def _handles(*functions: object) -> Callable[[Callee], Callee]:
    def register(handler: Callee) -> Callee:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _as_arrays(tree: object) -> Any:
    return mapped(lambda x: x.as_array_() if isinstance(x, PandasObject) else x, tree)


@_handles(
    *(getattr(np, name) for name in _TAKING_ARRAYS.split()),
    *(np.linalg.norm, np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft),
)
def _on_arrays(function: Callee, /, *args: object, **kwargs: object) -> Any:
    if any(isinstance(x, PandasObject) for x in leaves(kwargs.get("out"))):
        refuse("a pandas object as `out` cannot be traced")
    return call(function, *_as_arrays(args), **_as_arrays(kwargs))


@_handles(np.linalg.solve, np.linalg.lstsq)
def _solve(function: Callee, /, *args: object, **kwargs: object) -> Any:
    if any(isinstance(x, Index) for x in leaves((args, kwargs))):
        refuse(f"{name_of(function)} gives an index for an index, which cannot be traced")
    return _on_arrays(function, *args, **kwargs)


@_handles(operator.getitem, operator.setitem)
def _on_array(function: Callee, target: object, *args: object) -> Any:
    """An array is indexed by a pandas object, or is given the values of one."""
    return function(target, *_as_arrays(args))


@_handles(np.shape, np.ndim, np.size)
def _measure(function: Callee, a: PandasObject) -> Any:
    return getattr(a, function.__name__) if isinstance(a, PandasObject) else _on_arrays(function, a)


@_handles(np.isscalar, np.iterable)
def _classify(function: Callee, item: object) -> bool:
    return function is np.iterable


_METHODS: dict[object, str] = {np.amin: "min", np.amax: "max"}


@_handles(np.cumsum, np.cumprod)
@_handles(np.sum, np.prod, np.mean, np.min, np.max, np.amin, np.amax, np.any, np.all, np.argmin, np.argmax)
def _reduce(function: Callee, a: object, axis: object = None, **options: object) -> Any:
    if not isinstance(a, PandasObject):
        refuse(f"{name_of(function)} cannot be traced with a pandas object among its options")
    if isinstance(a, Series) and (base.known(axis) == -1 or base.known(options.get("keepdims"))):
        a.reject_(function, axis, **options)
    if not isinstance(a, Labelled) or "skipna" in options:
        a.refuse_(name_of(function))
    return getattr(a, _METHODS.get(function, function.__name__))(axis=axis, **options)


@_handles(np.std, np.var)
def _spread(function: Callee, a: object, axis: object = None, *, ddof: object = 0) -> Any:
    return _reduce(function, a, axis, ddof=ddof)


@_handles(np.round, np.around, round)
def _round(function: Callee, a: object, decimals: int | None = 0) -> Any:
    return a.round(decimals or 0) if isinstance(a, Labelled) else refuse("`round` cannot be traced on this object")


@_handles(np.clip)
def _clip(function: Callee, a: object, a_min: object, a_max: object) -> Any:
    if isinstance(a, Labelled):
        return a.clip(a_min, a_max)
    if any(isinstance(x, PandasObject) for x in leaves((a_min, a_max))) or not isinstance(a, Index):
        refuse("`clip` cannot be traced with these bounds")
    return a.map_(lambda values: call(np.clip, values, a_min, a_max))


@_handles(np.ufunc)
def _ufunc(function: Any, /, *inputs: object, **kwargs: object) -> Any:
    if not any(isinstance(x, PandasObject) for x in inputs):
        refuse(f"{name_of(function)} cannot be traced with a pandas object among its options")
    leader = base.leader(inputs)
    if not isinstance(function, np.ufunc):
        if function.__name__ != "accumulate" or kwargs or len(inputs) > 1 or not isinstance(leader, Series):
            leader.refuse_(name_of(function))
        return leader.elementwise_(functools.partial(call, function), inputs)
    if len(inputs) != function.nin or function.signature or function.nin > 2:
        leader.refuse_(f"this call of {name_of(function)}")
    if "out" in kwargs:
        return _into(function, inputs, **kwargs)
    if function in _OPERATORS and not kwargs:
        return base.operate(_OPERATORS[function], *inputs)
    if kwargs.keys() - {"dtype"} or len({x.rank_ for x in inputs if isinstance(x, Labelled)}) > 1:
        leader.refuse_(f"this call of {name_of(function)}")
    return leader.ufunc_(functools.partial(call, function, **kwargs), inputs)


def _into(function: np.ufunc, inputs: tuple[object, ...], out: Any, where: object = None) -> Series:
    """A ufunc with `out`. pandas computes all elements, copies them to `out`, and returns a Series around that."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    result = base.settled(_ufunc(function, *inputs))
    is_plain = isinstance(out, TracedArray) and out.ndim == 1 and isinstance(result, Series)
    if not is_plain or not np.can_cast(result.dtype, out.dtype, "same_kind") or not base.is_numeric(out.dtype):
        refuse("a ufunc on pandas objects can be traced only with a plain array of a fitting dtype as `out`")
    mask = True if where is None else result.selector_(_as_arrays(where))
    result.operand_(out)
    call(np.copyto, out, result.values_, where=mask)
    return series.made_series(sharing.wrapping(out), result.index_, result.name_)
