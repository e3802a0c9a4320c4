"""Mantissas, exponents and neighbours of floats. All of it is exact arithmetic in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import implements
from tracer.frontend.core.types import ArrayLike, PythonNumber
from tracer.frontend.core.values import Tensor, TracedNumber
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.numbers import as_float64, kind_of, number
from tracer.frontend.numpy.basics.operands import gathered, require, tensor
from tracer.frontend.numpy.basics.ufuncs import rule, select
from tracer.ir.graph import FLOAT64, INT64, Array

_LOWEST, _HIGHEST = -1074, 1023


def _power_of_two(exponent: Tensor | Array) -> Tensor:
    """`2.0 ** exponent` from a table, since `exp2` may be inexact. Exponents are clamped to float64's range."""
    table = np.ldexp(1.0, np.arange(_LOWEST, _HIGHEST + 1))
    return gathered(table, np.clip(exponent, _LOWEST, _HIGHEST) - _LOWEST)


@rule(np.frexp)
def frexp(given: Tensor) -> tuple[Any, Any]:
    x = tensor(given, FLOAT64)
    is_ordinary = (x != 0) & np.isfinite(x)
    size = select(is_ordinary, abs(x), 0.5)
    guess = np.clip(tensor(np.floor(np.log2(size)), INT64), _LOWEST, _HIGHEST)
    # Next to a power of two, the logarithm may round across it.
    scaled = size / _power_of_two(guess)
    mantissa = select(scaled < 1, scaled, select(scaled < 2, scaled * 0.5, scaled * 0.25))
    exponent = guess + (scaled >= 1) + (scaled >= 2)
    # That of an infinity or a NaN is the C library's choice: 0, or on Windows -1.
    if unspecified := int(np.frexp(np.inf)[1]):
        exponent = select(np.isfinite(x), exponent, unspecified)
    return select(is_ordinary, np.copysign(mantissa, x), x), exponent


@rule(np.ldexp)
def ldexp(x: Tensor, shift: Tensor) -> Any:
    mantissa, exponent = frexp(x)
    total = np.clip(exponent + np.clip(tensor(shift, INT64), -4096, 4096), -1100, 1100)
    # In two steps, of which only the second can round.
    return mantissa * _power_of_two(total >> 1) * _power_of_two(total - (total >> 1))


def _gap(x: Tensor, inward: Tensor) -> Tensor:
    """The distance from a finite `x` to the next float of its dtype, towards zero or away from it."""
    limits, (mantissa, exponent) = np.finfo(x.dtype), frexp(x)
    exponent = select(x == 0, limits.minexp, exponent - 1 - (inward & (abs(mantissa) == 0.5)))
    return _power_of_two(np.maximum(exponent, limits.minexp) - limits.nmant)


@rule(np.nextafter)
def _nextafter(x: Tensor, target: Tensor) -> Tensor:
    inward, size = (x != 0) & ((target > x) != (x > 0)), abs(tensor(x, FLOAT64))
    gap = _gap(x, inward)
    moved = select(size == np.inf, float(np.finfo(x.dtype).max), select(inward, size - gap, size + gap))
    value = np.copysign(tensor(moved, x.dtype), select(x == 0, target, x))
    # For float16, older NumPy keeps the first of two zeros.
    keeps_first = not np.signbit(np.nextafter(x.dtype.type(0), x.dtype.type(-0.0)))
    value = select(target != target, target, select(x == target, x if keeps_first else target, value))
    return with_gradient_of(value, x)


@rule(np.spacing)
def _spacing(x: Tensor) -> Tensor:
    # For float16, NumPy measures upwards, and otherwise away from zero.
    is_half = x.dtype == np.float16
    inward = (x < 0) & is_half
    gap = select((abs(x) == np.finfo(x.dtype).max) & ~inward, np.inf, _gap(x, inward))
    return select(np.isfinite(x), gap if is_half else select(x < 0, -gap, gap), np.nan)


implements(np.fix)(lambda x, out=None: np.trunc(tensor(x), out=out))


@implements(math.frexp)
def _math_frexp(x: ArrayLike, /) -> Any:
    mantissa, exponent = frexp(as_float64(x))
    # Python, unlike NumPy, does not leave the exponent of an infinity or a NaN to the C library.
    return TracedNumber(mantissa.value), TracedNumber(select(np.isfinite(mantissa), exponent, 0).value)


@implements(math.modf)
def _math_modf(x: ArrayLike, /) -> Any:
    return tuple(TracedNumber(tensor(part).value) for part in np.modf(as_float64(x)))


@implements(math.ldexp)
def _math_ldexp(x: ArrayLike, i: PythonNumber, /) -> TracedNumber:
    if kind_of(i) not in (int, bool):
        raise TypeError("Expected an int as second argument to ldexp.")
    value = ldexp(as_float64(x), tensor(max(-4096, min(i, 4096)) if isinstance(i, int) else i))
    require(np.isfinite(value) | ~np.isfinite(as_float64(x)), OverflowError("math range error"))
    return number(value, math.ldexp, x, i)


@implements(math.isclose)
def _math_isclose(a: ArrayLike, b: ArrayLike, *, rel_tol: ArrayLike = 1e-09, abs_tol: ArrayLike = 0.0) -> TracedNumber:
    x, y, relative, absolute = map(as_float64, (a, b, rel_tol, abs_tol))
    require(~((relative < 0) | (absolute < 0)), ValueError("tolerances must be non-negative"))
    gap = abs(x - y)
    near = (gap <= abs(relative * x)) | (gap <= abs(relative * y)) | (gap <= absolute)
    return TracedNumber(((x == y) | (near & np.isfinite(x) & np.isfinite(y))).value)
