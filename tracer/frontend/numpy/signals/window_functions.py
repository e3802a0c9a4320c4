"""Window functions such as `np.hanning` and `np.kaiser`, and `angle`, `unwrap`, `sinc` and `i0`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, implements
from tracer.frontend.core.types import ArrayLike, Flag, Integer, Operand
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import along, as_axis
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, array, as_dim, is_integer, like, tensor
from tracer.frontend.numpy.basics.ufuncs import multiply_add, polynomial, result_type, select
from tracer.frontend.numpy.elementwise.special_coefficients import BESSEL_FAR, BESSEL_NEAR
from tracer.ir.graph import FLOAT64

# sin(x) / x in powers of x * x, from the highest. Enough for float64 while abs(x) < 0.5.
_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8, -1, -1)]


@implements(np.angle)
def _angle(z: ArrayLike, deg: Flag = False) -> Any:
    x = tensor(z)
    radians = np.arctan2(x.imag, x.real) if x.dtype.kind == "c" else np.arctan2(0, x)
    return radians * (180 / math.pi) if deg else radians


@implements(np.unwrap)
def _unwrap(p: ArrayLike, discont: Operand | None = None, axis: Integer = -1, *, period: Operand = 2 * math.pi) -> Any:
    x: Any = array(p)
    if not BEFORE_2_6:
        # NumPy has a loop for each float and signed integer, and casts everything to its dtype first.
        x = array(x, result_type(x, period))
        if x.dtype.kind not in "fi":
            raise TypeError(f"unwrap has no loop for {x.dtype}")
        if tensor(period).ndim or (discont is not None and tensor(discont).ndim):
            raise NoLowering("an array as the period or the discontinuity")
        period = tensor(period, x.dtype)
        discont = discont if discont is None else tensor(discont, x.dtype if x.dtype.kind == "f" else FLOAT64)
    steps = np.diff(x, axis=axis)
    dtype = result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    lowest = -half
    wrapped = (steps - lowest) % period + lowest
    # A step of exactly half a period keeps its direction.
    is_tie = (wrapped == lowest) & (steps > 0) & (period % 2 == 0 if dtype.kind in "iu" else True)
    jumps = select(is_tie, half, wrapped) - steps
    jumps = select(abs(steps) < (period / 2 if discont is None else discont), 0, jumps)
    position = as_axis(axis, x.ndim)
    unwrapped, later = x.astype(dtype), along(position, slice(1, None))
    unwrapped[later] = x[later] + jumps.cumsum(axis)
    if BEFORE_2_6 or x.strides_hint is None:
        return unwrapped
    # As in any generalized ufunc, the axis that the loop works on comes innermost.
    outer = [other for other in layout.order_of(x.dims, x.strides_hint) if other != position]
    return new_array(unwrapped.value, layout.in_order(x.dims, [*outer, position]))


@implements(np.sinc)
def _sinc(x: ArrayLike) -> Tensor:
    angle = np.pi * tensor(x)
    nonzero = select(angle == 0, np.finfo(angle.dtype).eps, angle)
    value: Any = np.sin(nonzero) / nonzero
    # Near zero, the two terms of the quotient's derivative cancel.
    square = angle * angle
    series = functools.reduce(lambda total, coefficient: total * square + coefficient, _SINC_SERIES)
    return with_gradient_of(value, select(abs(angle) < 0.5, series, value))


@implements(np.i0)
def _i0(x: ArrayLike) -> TracedArray:
    given = array(x)
    if given.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    dtype, size = given.dtype if given.dtype.kind == "f" else FLOAT64, abs(tensor(given, FLOAT64))
    # The result overflows later than the exponential, so the last factor of that is held back.
    held = 0.0 if BEFORE_2_6 else tensor(size > 700, FLOAT64) * 8
    share, growth = size / (size + 4), np.exp(size - held)
    excess = select(size > 8, polynomial(8 / size - 0.5, BESSEL_FAR), share * polynomial(share - 0.25, BESSEL_NEAR))
    scaled = growth / select(size > 8, np.sqrt(multiply_add(size, 6, 1)), 1 + size)
    value = multiply_add(scaled, excess, scaled)
    if BEFORE_2_6:
        # NumPy's overflows where the exponential does, in the argument's own dtype, and is NaN at infinity.
        value = select(np.isinf(tensor(growth, dtype)) & np.isfinite(size), np.inf, value)
    else:
        value = select(np.isinf(growth), np.inf, select(held == 0, value, value * math.exp(8)))
    return new_array(tensor(value, dtype).value, like(given))


def _window(shape: Callable[[Any, Any], Any], M: Integer) -> TracedArray:
    """A window of `M` points. `shape(n, reach)` gives its values, for `n` from `-reach` to `reach`."""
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
def _kaiser(M: Integer, beta: ArrayLike) -> TracedArray:
    if tensor(beta).ndim or tensor(beta).dtype.kind == "c":
        raise NoLowering("this beta")
    peak = tensor(beta, FLOAT64)
    return _window(lambda n, reach: _i0(peak * np.sqrt(1 - (n / reach) ** 2)) / _i0(peak), M)
