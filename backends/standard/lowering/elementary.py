"""Elementary functions that ONNX lacks, or that onnxruntime lacks for float64, composed from those it has.

The errors that docs/export.md lists are for results above 1024 times the smallest normal number. Below about 1e-35,
float32 `tanh` is off by up to 2e-43, which is many ULP there.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from tracer.backends.standard.lowering.emitter import FLOAT32, Tensor
from tracer.backends.standard.lowering.selection import pick, signbit, unit_sign
from tracer.ir.graph import FLOAT64

# pi / 2 in pieces of 24 bits, so that a piece times a 24-bit integer is exact.
_HALF_PI_DIGITS = (0x1921FB5, 0x4442D1, 0x846989, 0x8CC517, 0x01B839, 0xA25204)
_HALF_PI_PIECES = [math.ldexp(digit, -24 * place) for place, digit in enumerate(_HALF_PI_DIGITS, 1)]


def _sqrt(x: Tensor) -> Tensor:
    return x.op("Sqrt")


def log1p(x: Tensor) -> Tensor:
    rounded = 1 + x
    ordinary = ~(rounded.equals(1) | x.equals(math.inf))
    return pick(ordinary, rounded.op("Log") * (x / (rounded - 1)), x)


def expm1(x: Tensor) -> Tensor:
    # Dividing by the logarithm of the rounded exponential cancels its rounding error.
    grown = x.op("Exp")
    result = pick(abs(x) < 1, (grown - 1) * (x / grown.op("Log")), grown - 1)
    return pick(~grown.equals(1), result, x)


def logarithm(base: int, x: Tensor) -> Tensor:
    """Exact at the powers of the base, since programs take the floor of it."""
    result = x.cast(FLOAT64).op("Log") / math.log(base)
    if x.dtype != FLOAT64:
        return result.cast(x.dtype)
    whole = result.op("Round")
    return pick(x.like(base).op("Pow", whole).equals(x) & (abs(result - whole) < 1e-9), whole, result)


def cbrt(x: Tensor) -> Tensor:
    size = abs(x)
    guess = size.op("Pow", 1 / 3)
    root = guess - (guess - size / (guess * guess)) / 3
    return pick((size > 0) & (size < math.inf), root * x.op("Sign"), x)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    a, b = abs(a), abs(b)
    if a.dtype == FLOAT64:
        # Scaling by a power of two is exact, and keeps the squares in range.
        larger = a.op("Max", b)
        scale = pick(larger > 2.0**500, 2.0**-600, pick(larger < 2.0**-400, 2.0**600, a.like(1)))
        x, y = a * scale, b * scale
        result = _sqrt(x * x + y * y) / scale
    else:
        x, y = a.cast(FLOAT64), b.cast(FLOAT64)
        result = _sqrt(x * x + y * y).cast(a.dtype)
    return pick(a.equals(math.inf) | b.equals(math.inf), math.inf, result)


def _tan(x: Tensor) -> Tensor:
    # Sin and Cos lose relative accuracy near their zeros, except on huge arguments, which go to the C library.
    turns = pick(abs(x) > 1e14, 0, (x * (2 / math.pi)).op("Round"))
    high = (turns * 2.0**-24).op("Round") * 2.0**24
    low = turns - high
    rest = x - high * _HALF_PI_PIECES[0]
    for piece, next_piece in itertools.pairwise(_HALF_PI_PIECES):
        rest -= low * piece + high * next_piece
    sine, cosine = rest.op("Sin"), rest.op("Cos")
    odd = (turns * 0.5).op("Floor") < turns * 0.5
    return pick(abs(x) > 1e-9, pick(odd, -cosine / sine, sine / cosine), x)


def _arctan(x: Tensor) -> Tensor:
    # The float32 result is off by an angle so small that it equals its own tangent.
    x = x.op("Clip", -1e18, 1e18)
    guess = x.cast(FLOAT32).op("Atan").cast(FLOAT64)
    sine, cosine = guess.op("Sin"), guess.op("Cos")
    return guess - (sine - x * cosine) / (cosine + x * sine)


def arctan2(y: Tensor, x: Tensor) -> Tensor:
    rise, run = abs(y), abs(x)
    # Equal sizes may be 0 / 0 or inf / inf.
    slope = pick(rise.equals(run), rise.op("Sign"), rise / run)
    angle = FUNCTIONS["arctan"](slope)
    return pick(signbit(x), math.pi - angle, angle) * unit_sign(y)


def _cosh(x: Tensor) -> Tensor:
    # exp(x) overflows before cosh(x) does.
    root = (abs(x) * 0.5).op("Exp")
    return 0.5 * root * root + 0.5 / (root * root)


def _tanh(x: Tensor) -> Tensor:
    # The float32 approximation overshoots 1, which would make sqrt(1 - tanh(x) ** 2) a NaN.
    return x.op("Tanh") if x.dtype == FLOAT64 else x.op("Tanh").op("Clip", -1, 1)


def _arcsinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    moderate = log1p(size + square / (1 + _sqrt(1 + square)))
    return pick(size > 1e9, size.op("Log") + math.log(2), moderate) * unit_sign(x)


def _arccosh(x: Tensor) -> Tensor:
    return pick(x > 1e9, x.op("Log") + math.log(2), log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)))


def _arctanh(x: Tensor) -> Tensor:
    return 0.5 * log1p(2 * abs(x) / (1 - abs(x))) * unit_sign(x)


def _float32_only(op_type: str, composed: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: composed(x) if x.dtype == FLOAT64 else x.op(op_type)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "exp": lambda x: x.op("Exp"),
    "erf": lambda x: x.op("Erf"),
    "exp2": lambda x: x.like(2).op("Pow", x),
    "expm1": expm1,
    "log": lambda x: x.op("Log"),
    "log2": lambda x: logarithm(2, x),
    "log10": lambda x: logarithm(10, x),
    "log1p": log1p,
    "cbrt": cbrt,
    "hypot": hypot,
    "sin": lambda x: x.op("Sin"),
    "cos": lambda x: x.op("Cos"),
    "tan": _float32_only("Tan", _tan),
    "arcsin": _float32_only("Asin", lambda x: _arctan(x / _sqrt((1 - x) * (1 + x)))),
    "arccos": _float32_only("Acos", lambda x: 2 * _arctan(_sqrt((1 - x) / (1 + x)))),
    "arctan": _float32_only("Atan", _arctan),
    "arctan2": arctan2,
    "sinh": _float32_only("Sinh", lambda x: x.op("Tanh") * _cosh(x)),
    "cosh": _float32_only("Cosh", _cosh),
    "tanh": _tanh,
    "arcsinh": _float32_only("Asinh", _arcsinh),
    "arccosh": _float32_only("Acosh", _arccosh),
    "arctanh": _float32_only("Atanh", _arctanh),
}
