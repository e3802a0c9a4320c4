"""The everyday draws of NumPy's and Python's generators, in a form that a back end can make without Python."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.branches import truth
from tracer.frontend.control.schemas import number_type
from tracer.frontend.control.segments import length
from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import Args, Kwargs
from tracer.frontend.core.types import ArrayLike, Integers
from tracer.frontend.core.values import Tensor, TracedArray, TracedNumber, TracedScalar, from_dim, new_array, result
from tracer.frontend.numpy.basics.operands import array, as_dim, as_shape, gathered, require, tensor
from tracer.frontend.numpy.statistics.sorting import searchsorted
from tracer.frontend.objects.proxies import RuntimeObject
from tracer.frontend.python.sequences import indexable
from tracer.frontend.recording.recording import Recording
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, INT64

_Size = Integers | None
_NUMPYS = np.random.RandomState, np.random.Generator
_MOST_IN_PYTHON = 4096


def _whole(is_legacy: bool) -> np.iinfo[Any]:
    """The integers that a generator gives. Those of `RandomState` are C's `long`, which has 32 bits on Windows."""
    return np.iinfo("long" if is_legacy else INT64)


def _not_negative(value: ArrayLike, name: str) -> Tensor:
    x = tensor(value, FLOAT64)
    require(np.isnan(x) | ~np.signbit(x), ValueError(f"{name} < 0"))
    return x


# Each of these takes the parameters of the draw it is named for, makes NumPy's checks, and returns the operands.
def _plain(is_legacy: bool, size: _Size = None) -> list[Tensor]:
    return []


def _normal(is_legacy: bool, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: _Size = None) -> list[Tensor]:
    return [tensor(loc, FLOAT64), _not_negative(scale, "scale")]


def _lognormal(is_legacy: bool, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: _Size = None) -> list[Tensor]:
    return [tensor(mean, FLOAT64), _not_negative(sigma, "sigma")]


def _exponential(is_legacy: bool, scale: ArrayLike = 1.0, size: _Size = None) -> list[Tensor]:
    return [_not_negative(scale, "scale")]


def _uniform(is_legacy: bool, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: _Size = None) -> list[Tensor]:
    start, end = tensor(low, FLOAT64), tensor(high, FLOAT64)
    require(
        np.isfinite(end - start), OverflowError(f"{'Range' if is_legacy else 'high - low range'} exceeds valid bounds")
    )
    if not is_legacy:
        _not_negative(end - start, "high - low")
    return [start, end]


def _poisson(is_legacy: bool, lam: ArrayLike = 1.0, size: _Size = None) -> list[Tensor]:
    mean = tensor(lam, FLOAT64)
    require(mean >= 0, ValueError("lam < 0 or lam is NaN"))
    most = _whole(is_legacy).max
    require(mean <= most - 10 * most**0.5, ValueError("lam value too large"))
    return [mean]


def _integers(is_legacy: bool, low: ArrayLike, high: ArrayLike | None = None, size: _Size = None) -> list[Tensor]:
    """Unlike the other draws, this one does not check its limits if `size` is 0."""
    start, end = (tensor(x, INT64) for x in ((0, low) if high is None else (low, high)))
    is_empty = size is not None and tensor(size) == 0
    if (whole := _whole(is_legacy)).bits < 64:
        require((start >= whole.min) | is_empty, ValueError(f"low is out of bounds for {whole.dtype}"))
        require((end <= whole.max + 1) | is_empty, ValueError(f"high is out of bounds for {whole.dtype}"))
    require((start < end) | is_empty, ValueError("high <= 0" if high is None else "low >= high"))
    return [start, end]


_OPERANDS: dict[str, Callable[..., list[Tensor]]] = {
    **dict.fromkeys(["random", "standard_normal", "standard_exponential"], _plain),
    **{"normal": _normal, "lognormal": _lognormal, "exponential": _exponential, "uniform": _uniform},
    **{"poisson": _poisson, "integers": _integers, "randint": _integers},
}
_SIZED_BY_ARGUMENTS = {"rand": "random", "randn": "standard_normal"}


def _is_checked(trace: Recording, condition: object) -> bool:
    """Hands the calls in which `condition` is false to Python. Returns False if that cannot be done."""
    if isinstance(holds := truth(condition), bool):
        return holds
    if not trace.expects_effects:
        require(holds, Deoptimize("a random draw has unusual parameters"))
    return not trace.expects_effects


def _range_drawn(trace: Recording, stream: RuntimeObject, start: Any, stop: Any) -> Any:
    # With such limits, the width fits in an int64.
    if not _is_checked(trace, (start < stop) & (start >= -(2**62)) & (stop < 2**62)):
        return None
    limits = [tensor(x, INT64).value for x in (start, stop)]
    return TracedNumber(trace.effects.draw(stream, "randrange", limits, INT64, None))


def _pythons_draw(trace: Recording, stream: RuntimeObject, name: str, args: Args) -> Any:
    kinds = set(map(number_type, args))
    if kinds == {int} and (name, len(args)) in (("randrange", 1), ("randrange", 2), ("randint", 2)):
        start, stop = (0, *args)[-2:]
        return _range_drawn(trace, stream, start, stop + 1 if name == "randint" else stop)
    if name == "choice" and len(args) == 1 and type(args[0]) in (list, tuple):
        position = _range_drawn(trace, stream, 0, length(args[0]))
        return None if position is None else indexable(args[0])[position]
    # Python subtracts the limits of `uniform` before it converts them.
    are_floats = all(number_type(x) is float or (type(x) is int and abs(x) < 2**52) for x in args)
    if not are_floats or (name, len(args)) not in (("random", 0), ("uniform", 2), ("gauss", 2), ("expovariate", 1)):
        return None
    if name == "expovariate" and not _is_checked(trace, args[0] != 0):
        return None
    return TracedNumber(trace.effects.draw(stream, name, [tensor(x, FLOAT64).value for x in args], FLOAT64, None))


def _is_worth_it(trace: Recording, count: Dim) -> bool:
    """One call into Python costs less than to set up a native draw."""
    return trace.in_loop or not dims.proves(_MOST_IN_PYTHON, count)


def _permutation(trace: Recording, stream: RuntimeObject, kind: type, x: object, /) -> Any:
    is_vector = isinstance(x, TracedArray) and x.ndim == 1
    # NumPy draws nothing for an empty table, however many rows it has.
    is_table = isinstance(x, TracedArray) and x.ndim > 1 and sizes.surely(dims.product(x.dims[1:]), 1)
    if not (is_vector or is_table or (not isinstance(x, TracedArray) and number_type(x) in (int, np.int64))):
        return None
    count = x.dims[0] if isinstance(x, TracedArray) else sizes.maximum(as_dim(x), 0)
    if count == 0 or not _is_worth_it(trace, count):
        return None
    order = new_array(trace.effects.draw(stream, "permutation", [], INT64, (count,)))
    if not isinstance(x, TracedArray):
        return order
    return gathered(x, order) if is_vector else x[order]


def _choice(
    trace: Recording,
    stream: RuntimeObject,
    kind: type,
    a: Any,
    size: _Size = None,
    replace: object = True,
    p: Any = None,
) -> Any:
    """With replacement, this is a draw of integers, or with weights a search in their running sum."""
    is_count = not isinstance(a, TracedArray) and number_type(a) in (int, np.int64)
    shape = () if size is None else as_shape(size)
    if replace is not True or not (is_count or _is_vector(a)) or not (p is None or _is_vector(p)):
        return None
    if (size is not None and (not shape or 0 in shape)) or not _is_worth_it(trace, dims.product(shape)):
        return None
    count, is_legacy = a if is_count else array(a).shape[0], kind is np.random.RandomState
    has_some = (count > 0) | ((count == 0) & (from_dim(dims.product(shape)) == 0))
    if not _is_checked(trace, has_some) or not (p is None or _are_weights(trace, p, count)):
        return None
    if p is None:
        limits = [tensor(x, INT64).value for x in (0, count)]
        index = result(trace.effects.draw(stream, "randint" if is_legacy else "integers", limits, INT64, shape))
    else:
        totals, units = array(p, FLOAT64).cumsum(), result(trace.effects.draw(stream, "random", [], FLOAT64, shape))
        index = searchsorted(totals / totals[-1], units, "right")
    if not is_count:
        return gathered(array(a), index)
    return index if shape else TracedNumber(index.value)


def _is_vector(item: object) -> bool:
    if isinstance(item, TracedArray):
        return item.ndim == 1
    return type(item) in (list, tuple) and isinstance(item, list | tuple) and bool(item) and all(map(number_type, item))


def _are_weights(trace: Recording, weights: ArrayLike, count: Any) -> bool:
    """Leaves to NumPy the weights that it might reject: their sum may be about the root of their precision from 1."""
    p = array(weights, None if isinstance(weights, TracedArray) else FLOAT64)
    if p.dtype not in (FLOAT64, np.float32) or not _is_checked(trace, p.shape[0] == count):
        return False
    is_near_one = abs(array(p, FLOAT64).sum() - 1) < 0.99999 * float(np.finfo(p.dtype).eps) ** 0.5
    return _is_checked(trace, is_near_one & (p >= 0).all())


_PICKING: dict[str, Callable[..., Any]] = {"choice": _choice, "permutation": _permutation}


def simple_draw(trace: Recording, stream: RuntimeObject, kind: type, name: str, args: Args, kwargs: Kwargs) -> Any:
    """Traces a common draw, if it is in a loop or large. Returns None for any other draw."""
    if kind is random.Random:
        return None if kwargs or not trace.in_loop else _pythons_draw(trace, stream, name, args)
    if name in _PICKING and kind in _NUMPYS and _whole(kind is np.random.RandomState).bits == 64:
        try:
            bound = inspect.signature(_PICKING[name]).bind(trace, stream, kind, *args, **kwargs)
        except TypeError:
            return None
        return _PICKING[name](*bound.args, **bound.kwargs)
    if name in _SIZED_BY_ARGUMENTS and not kwargs and all(map(number_type, args)):
        name, args = _SIZED_BY_ARGUMENTS[name], [args or None]
    name, is_legacy = name.removesuffix("_sample"), kind is np.random.RandomState
    if name not in _OPERANDS or kind not in _NUMPYS:
        return None
    try:
        given = inspect.signature(_OPERANDS[name]).bind(is_legacy, *args, **kwargs).arguments
    except TypeError:
        return None
    size, is_whole = given.pop("size", None), _OPERANDS[name] is _integers
    kinds = [number_type(x) for key, x in given.items() if key != "is_legacy"]
    if not all(each and np.can_cast(each, INT64 if is_whole else FLOAT64) for each in kinds):
        return None
    shape = () if size is None else as_shape(size)
    if (size is not None and (not shape or 0 in shape)) or not _is_worth_it(trace, dims.product(shape)):
        return None
    given["size"] = from_dim(dims.product(shape)) if shape else None
    dtype = INT64 if is_whole or name == "poisson" else FLOAT64
    value = trace.effects.draw(stream, name, [x.value for x in _OPERANDS[name](**given)], dtype, shape)
    if shape and dtype == INT64 and _whole(is_legacy).bits < 64:
        return new_array(value).astype(_whole(is_legacy).dtype)
    return new_array(value) if shape else (TracedScalar if name == "integers" else TracedNumber)(value)
