"""Phases, windows and geometric sequences."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.ir.graph import FLOAT64
from tracer.numpy_api.creation import positions
from tracer.numpy_api.error_function import multiply_add, polynomial
from tracer.numpy_api.grids import linspace, on_axis
from tracer.numpy_api.operands import along, array, as_axis, as_dim, as_size, fresh, is_integer, require, tensor
from tracer.numpy_api.shapes import moveaxis
from tracer.numpy_api.special_coefficients import BESSEL_FAR, BESSEL_NEAR
from tracer.numpy_api.ufuncs import result_type, select
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, implements
from tracer.tracing.values import TracedNumber, from_dim


@implements(np.angle)
def _angle(z: Any, deg: Any = False) -> Any:
    x = tensor(z)
    radians = np.arctan2(x.imag, x.real) if x.dtype.kind == "c" else np.arctan2(0, x)
    return radians * (180 / math.pi) if deg else radians


implements(np.iscomplex)(lambda x: tensor(x).imag != 0)


@implements(np.isreal)
def _isreal(x: Any) -> Any:
    if isinstance(x, TracedNumber):
        return x.imag == 0 if x.kind is complex else True
    return tensor(x).imag == 0


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    x: Any = array(p)
    steps = np.diff(x, axis=axis)
    dtype = result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    lowest = -half
    wrapped = (steps - lowest) % period + lowest
    # A step of exactly half a period keeps its direction.
    is_tie = (wrapped == lowest) & (steps > 0) & (period % 2 == 0 if dtype.kind in "iu" else True)
    jumps = select(is_tie, half, wrapped) - steps
    jumps = select(abs(steps) < (period / 2 if discont is None else discont), 0, jumps)
    unwrapped, later = x.astype(dtype), along(as_axis(axis, x.ndim), slice(1, None))
    unwrapped[later] = x[later] + jumps.cumsum(axis)
    return unwrapped


@implements(np.i0)
def _i0(x: Any) -> Any:
    given = array(x)
    if given.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    dtype, size = given.dtype if given.dtype.kind == "f" else FLOAT64, abs(tensor(given, FLOAT64))
    share, growth = size / (size + 4), np.exp(size)
    excess = select(size > 8, polynomial(8 / size - 0.5, BESSEL_FAR), share * polynomial(share - 0.25, BESSEL_NEAR))
    scaled = growth / select(size > 8, np.sqrt(multiply_add(size, 6, 1)), 1 + size)
    # NumPy's overflows where the exponential does, in the argument's own dtype.
    overflows = np.isinf(tensor(growth, dtype)) & np.isfinite(size)
    return array(select(overflows, np.inf, multiply_add(scaled, excess, scaled)), dtype)


def _window(shape: Callable[[Any, Any], Any], M: Any) -> Any:
    """`shape` takes offsets from the centre, which go from `-reach` to `reach`, and the reach."""
    if not is_integer(M):
        raise NoLowering("a length that is not an integer")
    count = sizes.maximum(as_dim(M), 0)
    reach = tensor(from_dim(count - 1), FLOAT64)
    return array(select(reach == 0, 1, shape(2 * positions(count) - reach, reach)))


for _function, _shape in {
    np.hanning: lambda n, reach: 0.5 + 0.5 * np.cos(math.pi * n / reach),
    np.hamming: lambda n, reach: 0.54 + 0.46 * np.cos(math.pi * n / reach),
    np.blackman: lambda n, reach: 0.42 + 0.5 * np.cos(math.pi * n / reach) + 0.08 * np.cos(2 * math.pi * n / reach),
    np.bartlett: lambda n, reach: 1 - abs(n) / reach,
}.items():
    implements(_function)(functools.partial(_window, _shape))


@implements(np.kaiser)
def _kaiser(M: Any, beta: Any) -> Any:
    if tensor(beta).ndim or tensor(beta).dtype.kind == "c":
        raise NoLowering("this beta")
    peak = tensor(beta, FLOAT64)
    return _window(lambda n, reach: _i0(peak * np.sqrt(1 - (n / reach) ** 2)) / _i0(peak), M)


@implements(np.geomspace)
def _geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0) -> Any:
    working = np.result_type(tensor(start).dtype, tensor(stop).dtype, np.dtype(dtype), 1.0)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise NoLowering("integers, which depend on the last bit of a power")
    first, last, count = tensor(start, working), tensor(stop, working), as_size(num)
    require((first != 0) & (last != 0), ValueError("Geometric sequence cannot include zero"))
    sign = np.sign(first)
    first, last = first / sign, last / sign
    values: Any = np.power(10.0, linspace(np.log10(first), np.log10(last), from_dim(count), endpoint))
    index = on_axis(positions(count), 0, values.ndim)
    values = select(index == from_dim(count - 1), last, values) if endpoint else values
    return moveaxis(fresh(tensor(select(index == 0, first, values) * sign, dtype), tensor(start)), 0, axis)


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = array(ary).reshape(-1)
    parts = [array(part).reshape(-1) for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return call(np.concatenate, parts, dtype=x.dtype)
