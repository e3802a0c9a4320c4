"""NumPy's ufuncs on complex numbers, as real arithmetic on their parts. Infinities and NaNs follow annex G of C99."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core.layers import PARTS, part_of
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import Operand
from tracer.frontend.core.values import Tensor, result
from tracer.frontend.numpy.basics.broadcasting import elementwise
from tracer.frontend.numpy.basics.custom_gradients import folded, signed, unsigned, with_gradient_of, with_jacobian
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, tensor
from tracer.frontend.numpy.basics.ufuncs import COMPLEX_RULES, Rule, multiply_add, patched, select

# The real and the imaginary part.
Pair = tuple[Any, Any]
# NumPy multiplies out integer powers below this.
MOST_MULTIPLIED = 100


def parts(z: Tensor) -> Pair:
    real, imag = (result(part_of(current(), z.value, part)) for part in PARTS)
    return real, imag


def joined(real: Any, imag: Any) -> Tensor:
    dtype = (real if isinstance(real, Tensor) else imag).dtype
    return result(elementwise("complex", tensor(real, dtype), tensor(imag, dtype)))


def _rule(*ufuncs: np.ufunc) -> Callable[[Rule], Rule]:
    """Registers the complex case of ufuncs. The rule takes a `Pair` per operand, and gives one or a real result."""

    def add(function: Rule) -> Rule:
        def on_operands(*operands: Tensor) -> Tensor:
            answer = function(*map(parts, operands))
            return joined(*answer) if isinstance(answer, tuple) else answer

        COMPLEX_RULES.update(dict.fromkeys(ufuncs, on_operands))
        return function

    return add


def choose(condition: Tensor | bool, yes: Pair, no: Pair) -> Pair:
    """`select` on both parts. A Python bool picks its side while tracing."""
    if isinstance(condition, bool):
        return yes if condition else no
    return select(condition, yes[0], no[0]), select(condition, yes[1], no[1])


def _with_derivative(value: Pair, z: Pair, derivative: Callable[[], Pair]) -> Pair:
    """Gives `value`, an analytic function of `z`, the gradient that follows from its complex derivative."""

    def slopes() -> list[Pair]:
        real, imag = derivative()
        return [(real, imag), (-imag, real)]

    real, imag = with_jacobian(value, z, slopes)
    return real, imag


def product(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@_rule(np.multiply)
def _multiply(a: Pair, b: Pair) -> Pair:
    """Uses the same fused multiply-adds as NumPy's loop for arrays, so that a chaotic iteration rounds alike."""
    if not a[0].dims and not b[0].dims:
        return product(a, b)
    return multiply_add(a[0], b[0], -(a[1] * b[1])), multiply_add(a[0], b[1], a[1] * b[0])


def scaled_quotient(a: Pair, b: Pair) -> tuple[Pair, Any]:
    """`a / b` as a numerator and a real divisor, by Smith's method, which avoids overflow in squares."""
    is_wide = abs(b[0]) >= abs(b[1])
    large, small = choose(is_wide, b, b[::-1])
    ratio = small / large
    wide, tall = (a[0] + a[1] * ratio, a[1] - a[0] * ratio), (a[0] * ratio + a[1], a[1] * ratio - a[0])
    return choose(is_wide, wide, tall), large + small * ratio


def is_zero(z: Pair) -> Any:
    return (z[0] == 0) & (z[1] == 0)


@_rule(np.divide)
def _divide(a: Pair, b: Pair) -> Pair:
    (real, imag), divisor = scaled_quotient(a, b)
    scale = 1 / divisor
    return choose(is_zero(b), (a[0] * np.inf, a[1] * np.inf), (real * scale, imag * scale))


def _reciprocal(z: Pair) -> Pair:
    is_wide = abs(z[0]) >= abs(z[1])
    large, small = choose(is_wide, z, z[::-1])
    ratio = small / large
    divisor = large + small * ratio
    return choose(is_wide, (1 / divisor, -ratio / divisor), (ratio / divisor, -1 / divisor))


@_rule(np.reciprocal)
def _reciprocal_of_any(z: Pair) -> Pair:
    real, imag = _reciprocal(z)
    return real if BEFORE_2_6 else patched(is_zero(z), np.inf, real), imag


@_rule(np.absolute)
def _absolute(z: Pair) -> Any:
    if not z[0].dims or current().wants_few_operators:
        return np.hypot(*z)
    x, y = abs(z[0]), abs(z[1])
    large = np.maximum(x, y)
    ratio = select(large == 0, 0, np.minimum(x, y) / large)
    size = select((x == np.inf) | (y == np.inf), np.inf, np.sqrt(multiply_add(ratio, ratio, 1)) * large)
    return with_gradient_of(size, np.hypot(*z))


@_rule(np.sign)
def _sign(z: Pair) -> Pair:
    size, (wide, tall) = np.hypot(*z), map(np.isinf, z)
    on_axis = choose(wide, (np.sign(z[0]), 0), (0, np.sign(z[1])))
    infinite = choose(wide & tall, (np.nan, np.nan), on_axis)
    return choose(size == 0, (0, 0), choose(size == np.inf, infinite, (z[0] / size, z[1] / size)))


def _is_nan(z: Pair) -> Any:
    return np.isnan(z[0]) | np.isnan(z[1])


def _ordering(strict: Callable[..., Any], on_tie: Callable[..., Any]) -> Rule:
    """A comparison that goes by the real parts, and by the imaginary parts where those are equal."""
    return lambda a, b: (strict(a[0], b[0]) & (a[1] == a[1]) & (b[1] == b[1])) | ((a[0] == b[0]) & on_tie(a[1], b[1]))


_at_least = _rule(np.greater_equal)(_ordering(np.greater, np.greater_equal))
_at_most = _rule(np.less_equal)(_ordering(np.less, np.less_equal))
_rule(np.greater)(_ordering(np.greater, np.greater))
_rule(np.less)(_ordering(np.less, np.less))
_rule(np.equal)(lambda a, b: (a[0] == b[0]) & (a[1] == b[1]))
_rule(np.not_equal)(lambda a, b: (a[0] != b[0]) | (a[1] != b[1]))
_rule(np.maximum)(lambda a, b: choose(_is_nan(a) | _at_least(a, b), a, b))
_rule(np.minimum)(lambda a, b: choose(_is_nan(a) | _at_most(a, b), a, b))
_rule(np.fmax)(lambda a, b: choose(_is_nan(b) | _at_least(a, b), a, b))
_rule(np.fmin)(lambda a, b: choose(_is_nan(b) | _at_most(a, b), a, b))
_rule(np.add)(lambda a, b: (a[0] + b[0], a[1] + b[1]))
_rule(np.subtract)(lambda a, b: (a[0] - b[0], a[1] - b[1]))
_rule(np.square)(lambda z: _multiply(z, z))
_rule(np.positive)(lambda z: z)
_rule(np.negative)(lambda z: (-z[0], -z[1]))
_rule(np.conjugate)(lambda z: (z[0], -z[1]))
_rule(np.rint)(lambda z: (np.rint(z[0]), np.rint(z[1])))
_rule(np.isnan)(_is_nan)
_rule(np.isinf)(lambda z: np.isinf(z[0]) | np.isinf(z[1]))
_rule(np.isfinite)(lambda z: np.isfinite(z[0]) & np.isfinite(z[1]))


def _largest(x: Tensor) -> float:
    return float(np.finfo(x.dtype).max)


@_rule(np.sqrt)
def _sqrt(z: Pair) -> Pair:
    x, y = z
    # Scaled by a power of four, so that the sum below neither overflows nor loses bits as a subnormal.
    size = np.fmax(abs(x), abs(y))
    root = select(size > 1, tensor(0.5, x.dtype), 2.0**30)
    u, v = folded(x) * (root * root), y * (root * root)
    large = np.sqrt((u + np.hypot(u, v)) * 0.5) / root
    small = select(large == 0, 0, unsigned(y) / (2 * large))
    real, imag = choose(x >= 0, (large, small), (small, large))
    infinite = np.isinf(y)
    return select(infinite, np.inf, real), signed(select(infinite, np.inf, imag), y)


def _times_without_overflow(x: Tensor, usual: Tensor, scale: Operand, factor: Tensor) -> Tensor:
    """`usual * factor`, where `usual` is about `scale * exp(x)` and may overflow although the product does not."""
    overflows = x > math.log(_largest(x)) - 1
    half = np.exp(x * 0.5)
    return select(overflows, half * (scale * factor) * half, usual * factor)


def _cos_and_sin(y: Tensor, x: Tensor) -> Pair:
    """`cos(y)` and `sin(y)`. The cosine is 1 where `x` is infinite and `y` is not finite.

    That keeps the real part of `exp(inf + nan j)` infinite, as C99 requires.
    """
    return select(np.isinf(x) & ~np.isfinite(y), 1, np.cos(y)), np.sin(y)


@_rule(np.exp)
def _exp(z: Pair) -> Pair:
    x, y = z
    # One exponential serves both halves: a second would cost more than the rounding of this product.
    overflows = x > math.log(_largest(x)) - 1
    size = np.exp(select(overflows, x * 0.5, x))
    real, imag = (size * factor * select(overflows, size, 1) for factor in _cos_and_sin(y, x))
    vanishes = (x == -np.inf) & ~np.isfinite(y)
    return real, patched(y == 0, y, select(vanishes, np.copysign(0, y), imag))


@_rule(np.expm1)
def _expm1(z: Pair) -> Pair:
    x, y = z
    half = np.sin(y / 2)
    return np.expm1(x) * np.cos(y) - 2 * half * half, np.exp(x) * np.sin(y)


def _log_of_size(z: Pair) -> Tensor:
    x, y = abs(z[0]), abs(z[1])
    large, small = np.maximum(x, y), np.minimum(x, y)
    # Near the unit circle the logarithm is small, and the rounding of the size would be all of it.
    square = large * large
    excess = (square - 1) + small * small + multiply_add(large, large, -square)
    scale = select(large > 1, tensor(0.25, x.dtype), select(large < 2.0**-100, tensor(2.0**60, x.dtype), 1))
    far = np.log(np.hypot(x * scale, y * scale)) - np.log(scale)
    return select((large > 0.5) & (large < 2), 0.5 * np.log1p(excess), far)


@_rule(np.log)
def _log(z: Pair) -> Pair:
    return _with_derivative((_log_of_size(z), np.arctan2(z[1], z[0])), z, lambda: _reciprocal(z))


def _times(z: Pair, factor: float) -> Pair:
    return z[0] * factor, z[1] * factor


_rule(np.exp2)(lambda z: _exp(_times(z, math.log(2))))
_rule(np.log2)(lambda z: _times(_log(z), 1 / math.log(2)))
_rule(np.log10)(lambda z: _times(_log(z), 1 / math.log(10)))
_rule(np.log1p)(lambda z: (np.log(np.hypot(z[0] + 1, z[1])), np.arctan2(z[1], z[0] + 1)))


def _hyperbolic(z: Pair, odd: bool) -> Pair:
    x, y = z
    cosine, sine = _cos_and_sin(y, x)
    with_sinh = _times_without_overflow(abs(x), np.sinh(x), np.copysign(0.5, x), cosine if odd else sine)
    with_cosh = _times_without_overflow(abs(x), np.cosh(x), 0.5, sine if odd else cosine)
    if odd:
        return select(np.isfinite(y), with_sinh, select(x == 0, x, abs(with_sinh))), patched(y == 0, y, with_cosh)
    imag = patched(y == 0, y * np.copysign(1, x), with_sinh)
    return with_cosh, select((x == 0) & ~np.isfinite(y), 0, imag)


_sinh = _rule(np.sinh)(functools.partial(_hyperbolic, odd=True))
_cosh = _rule(np.cosh)(functools.partial(_hyperbolic, odd=False))


@_rule(np.tanh)
def _tanh(z: Pair) -> Pair:
    x, y = z
    cosine, sine, sinh = np.cos(y), np.sin(y), np.sinh(x)
    divisor = sinh * sinh + cosine * cosine
    usual = patched(x == 0, x, sinh * np.cosh(x) / divisor), patched(y == 0, y, sine * cosine / divisor)
    tail = select(np.isfinite(y), 4 * sine * cosine * np.exp(-2 * abs(x)), np.copysign(0, y))
    return choose((abs(x) > 20) & (np.isfinite(y) | np.isinf(x)), (np.copysign(1, x), tail), usual)


def _is_huge(z: Pair) -> Any:
    """Whether `z` is so large that `z * z + 1` rounds to `z * z`."""
    return (abs(z[0]) > 2.0**30) | (abs(z[1]) > 2.0**30)


def _roots_about_one(z: Pair) -> tuple[Pair, Pair]:
    """`sqrt(1 - z)` and `sqrt(1 + z)`, from which Kahan's inverse sine and cosine get their branch cuts."""
    return _sqrt((1 - z[0], -z[1])), _sqrt((1 + z[0], z[1]))


def _arcsin_imag(z: Pair, below: Pair, above: Pair) -> Any:
    near = np.arcsinh(below[0] * above[1] - below[1] * above[0])
    return np.copysign(select(_is_huge(z), _log_of_size(z) + math.log(2), near), z[1])


@_rule(np.arcsin)
def _arcsin(z: Pair) -> Pair:
    below, above = _roots_about_one(z)
    real = np.arctan2(z[0], select(_is_huge(z), abs(z[1]), abs(below[0] * above[0] - below[1] * above[1])))
    value = select(z[0] == 0, z[0], real), _arcsin_imag(z, below, above)
    return _with_derivative(value, z, lambda: _reciprocal(product(below, above)))


@_rule(np.arccos)
def _arccos(z: Pair) -> Pair:
    below, above = _roots_about_one(z)
    real = select(_is_huge(z), np.arctan2(abs(z[1]), z[0]), 2 * np.arctan2(below[0], above[0]))
    value = select(z[0] == 0, math.pi / 2, real), -_arcsin_imag(z, below, above)
    return _with_derivative(value, z, lambda: _times(_reciprocal(product(below, above)), -1))


@_rule(np.arccosh)
def _arccosh(z: Pair) -> Pair:
    angle, size = _arccos(z)
    return with_gradient_of(abs(size), select(np.signbit(z[1]), size, -size)), signed(angle, z[1])


@_rule(np.arctanh)
def _arctanh(z: Pair) -> Pair:
    x, y = abs(z[0]), z[1]
    gap, size = np.hypot(1 - x, y), np.hypot(x * 0.5, y * 0.5)
    real = select(gap < 0.25, 0.5 * (np.log(np.hypot(1 + x, y)) - np.log(gap)), 0.25 * np.log1p(4 * x / gap / gap))
    real = select(_is_huge(z), select(size == np.inf, 0, x * 0.25 / size / size), select(x == 0, 0, real))
    across = select(x > np.sqrt(tensor(_largest(x), x.dtype)), -np.inf, (1 - x) * (1 + x) - y * y)
    imag = select(np.isinf(x) & (y == y) | np.isinf(y), math.pi / 2, 0.5 * np.arctan2(abs(y), across * 0.5))
    value = np.copysign(real, z[0]), np.copysign(imag, y)
    return _with_derivative(value, z, lambda: product(_reciprocal((1 - z[0], -y)), _reciprocal((1 + z[0], y))))


def _with_parts_swapped(function: Rule) -> Rule:
    """Swaps the real and imaginary parts of the argument and the result, which turns `sinh` into `sin`."""
    return lambda z: function(z[::-1])[::-1]


_rule(np.sin)(_with_parts_swapped(_sinh))
_rule(np.tan)(_with_parts_swapped(_tanh))
_rule(np.arcsinh)(_with_parts_swapped(_arcsin))
_rule(np.arctan)(_with_parts_swapped(_arctanh))
_rule(np.cos)(lambda z: _cosh((-z[1], z[0])))


def power_by_squaring(base: Pair, count: Tensor | int) -> Pair:
    """`base ** count`. `count` is an int, or an array of integers below `MOST_MULTIPLIED`."""
    total: Pair = tensor(1, base[0].dtype), tensor(0, base[0].dtype)
    for bit in range((count if isinstance(count, int) else MOST_MULTIPLIED).bit_length()):
        if not isinstance(count, int):
            total = choose(count >> bit & 1, product(total, base), total)
        elif count >> bit & 1:
            total = product(total, base)
        base = product(base, base)
    return total


def _whole_power(base: Pair, exponent: Tensor | int) -> Pair:
    power, square = power_by_squaring(base, abs(exponent)), product(base, base)
    power = choose(exponent < 0, _divide(power_by_squaring(base, 0), power), power)
    for count, short in enumerate([base, square, product(base, square)], 1):
        power = choose(exponent == count, short, power)
    return power


def _product_of_infinities(a: Pair, b: Pair) -> Pair:
    """C's product, in which an infinite factor gives an infinity where plain arithmetic gives two NaNs."""

    def direction(z: Pair) -> tuple[Any, Pair]:
        is_infinite = np.isinf(z[0]) | np.isinf(z[1])
        real, imag = (select(is_infinite, np.copysign(np.isinf(x), x), select(x == x, x, 0)) for x in z)
        return is_infinite, (real, imag)

    plain, (first, u), (second, v) = product(a, b), direction(a), direction(b)
    overflows = functools.reduce(np.logical_or, [np.isinf(x * y) for x in a for y in b])
    is_lost = np.isnan(plain[0]) & np.isnan(plain[1]) & (first | second | overflows)
    return choose(is_lost, _times(product(u, v), np.inf), plain)


@_rule(np.power, np.float_power)
def _power(base: Pair, exponent: Pair) -> Pair:
    real, imag = exponent
    is_whole = (imag == 0) & (np.rint(real) == real) & (abs(real) < MOST_MULTIPLIED)
    known = None if real.dims else current().evaluate(is_whole.value, through_loops=False)
    if known:
        power = smooth = _whole_power(base, int(real.known()))
    else:
        power = smooth = _exp(_product_of_infinities(exponent, _log(base)))
        if known is None:
            power = choose(is_whole, _whole_power(base, tensor(select(is_whole, real, 0), np.int32)), power)
        # Multiplying out hides how the power varies with the exponent, but zero has no logarithm.
        smooth = choose(is_zero(base), choose(is_whole, power, (0, 0)), smooth)
    of_zero = select(real > 0, tensor(0, real.dtype), np.nan)
    value = choose(is_zero(exponent), (1, 0), choose(is_zero(base), (of_zero, of_zero), power))
    return with_gradient_of(value[0], smooth[0]), with_gradient_of(value[1], smooth[1])
