"""Python's own complex numbers, and the `cmath` module."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import ATTRIBUTES, METHODS, NoLowering, converting, implements
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.types import ArrayLike, PythonNumber
from tracer.frontend.core.values import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    Tensor,
    TracedNumber,
    python_operator,
)
from tracer.frontend.numpy.basics.complex_functions import (
    MOST_MULTIPLIED,
    Pair,
    choose,
    is_zero,
    joined,
    parts,
    power_by_squaring,
    product,
    scaled_quotient,
)
from tracer.frontend.numpy.basics.numbers import CONVERSIONS, NUMPY_NAMES, as_float64, as_scalar, kind_of, number
from tracer.frontend.numpy.basics.operands import require, tensor
from tracer.ir.graph import FLOAT64


def _pair(x: ArrayLike) -> Pair:
    return parts(tensor(as_scalar(x), complex))


def _require_finite(*values: Tensor) -> None:
    """Hands the call back to Python at an infinity or a NaN, for which `cmath` has its own special cases."""
    finite = functools.reduce(np.logical_and, map(np.isfinite, values))
    require(finite, Deoptimize("a complex function of Python's meets a number that is not finite"))


def _quotient(a: Pair, b: Pair) -> Pair:
    require(~is_zero(b), ZeroDivisionError("complex division by zero"))
    (real, imag), divisor = scaled_quotient(a, b)
    return real / divisor, imag / divisor


def _power(base: PythonNumber, exponent: Any) -> Pair:
    a, b = _pair(base), _pair(exponent)
    if type(exponent) in (int, float) and abs(exponent) <= MOST_MULTIPLIED and exponent == int(exponent):
        power = power_by_squaring(a, abs(int(exponent)))
        power = _quotient(_pair(1), power) if exponent < 0 else power
    else:
        require(~is_zero(a) | ((b[1] == 0) & (b[0] >= 0)), ZeroDivisionError("0.0 to a negative or complex power"))
        power = choose(is_zero(a) & ~is_zero(b), (0, 0), parts(tensor(np.power(joined(*a), joined(*b)))))
    require(~(np.isinf(power[0]) | np.isinf(power[1])), OverflowError("complex exponentiation"))
    return power


def _binary(name: str, a: PythonNumber, b: PythonNumber) -> TracedNumber:
    function = python_operator(name)
    function(*(kind_of(x)(1) for x in (a, b)))  # Python's own error for `1j < 1`.
    if name in ("eq", "ne"):
        # By parts, since Python compares an int with a float exactly.
        (x, y), (u, v) = ((z.real, z.imag) if kind_of(z) is complex else (z, 0) for z in (a, b))
        same = tensor(x == u) & tensor(y == v)
        return number(same if name == "eq" else ~same, function, a, b)
    if name in ("add", "sub"):
        return number(function(tensor(a, complex), tensor(b, complex)), function, a, b)
    pair = _power(a, b) if name == "pow" else (product if name == "mul" else _quotient)(_pair(a), _pair(b))
    return number(joined(*pair), function, a, b)


def _unary(name: str, z: TracedNumber) -> TracedNumber:
    python_operator(name)(1j)
    value = python_operator(name)(tensor(z))
    if name == "abs":
        require(~(np.isfinite(tensor(z)) & np.isinf(value)), OverflowError("absolute value too large"))
    return number(value, python_operator(name), z)


for _name in BINARY_OPERATORS | COMPARISONS:
    METHODS[f"complex.{_name}"] = functools.partial(_binary, _name)
for _name in UNARY_OPERATORS:
    METHODS[f"complex.{_name}"] = functools.partial(_unary, _name)
ATTRIBUTES["complex.real"] = lambda z: number(_pair(z)[0], np.real, z)
ATTRIBUTES["complex.imag"] = lambda z: number(_pair(z)[1], np.imag, z)
ATTRIBUTES["complex.conjugate"] = lambda z: lambda: number(np.conjugate(tensor(z)), complex.conjugate, z)


def _to_complex(real: ArrayLike = 0, imag: ArrayLike | None = None) -> TracedNumber:
    if imag is None:
        return number(joined(*_pair(real)), complex, real)
    if any(as_scalar(x).dtype.kind == "c" for x in (real, imag)):
        raise NoLowering("parts that are complex themselves")
    return number(joined(*(tensor(as_scalar(x), FLOAT64) for x in (real, imag))), complex, real, imag)


implements(complex)(converting(_to_complex))
CONVERSIONS[complex] = _to_complex


def _register_cmath(name: str, ufunc: Callable[..., Any]) -> None:
    function = getattr(cmath, name)

    @implements(function)
    def _(z: ArrayLike, /) -> TracedNumber:
        operand = joined(*_pair(z))
        value = ufunc(operand)
        if not name.startswith("is"):
            _require_finite(operand, value)
        return number(value, function, z)


for (
    _name
) in "sqrt exp log log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh isnan isinf isfinite".split():
    _register_cmath(_name, getattr(np, NUMPY_NAMES.get(_name, _name)))
implements(cmath.phase)(lambda z, /: number(np.arctan2(*_pair(z)[::-1]), cmath.phase, z))
implements(cmath.polar)(lambda z, /: (abs(_to_complex(z)), number(np.arctan2(*_pair(z)[::-1]), cmath.phase, z)))


@implements(cmath.rect)
def _rect(r: ArrayLike, phi: ArrayLike, /) -> TracedNumber:
    size, angle = as_float64(r), as_float64(phi)
    _require_finite(size, angle)
    return number(joined(size * np.cos(angle), size * np.sin(angle)), cmath.rect, r, phi)
