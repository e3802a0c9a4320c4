"""The error function, its complement, and the normal distribution, for float32 and float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, result
from tracer.frontend.numpy.basics.custom_gradients import with_slope
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.numpy.basics.ufuncs import multiply_add, polynomial, select
from tracer.frontend.numpy.elementwise.special_coefficients import ERF_NEAR, ERF_TAIL, ERFC
from tracer.ir.graph import FLOAT64

# sqrt(2) in two parts. The first has 27 bits, so its product with a `coarse` number below 32 is exact.
_ROOT_HEAD = round(math.sqrt(2) * 2**26) / 2**26
_ROOT_TAIL = (2 - _ROOT_HEAD**2) / (math.sqrt(2) + _ROOT_HEAD)
# Past this, erfc rounds to zero. By the width of the float.
_VANISHES = {32: 11.0, 64: 28.0}


def coarse(x: Tensor) -> Any:
    """Rounds to a multiple of 2^-20. The result has few enough bits for its products to be exact."""
    return np.rint(x * 2.0**20) * 2.0**-20


def _at_most(x: Tensor, limit: float) -> Tensor:
    return select(x > limit, limit, x)


def _bell(x: Tensor, height: float, rate: float = 1) -> Any:
    return height / math.sqrt(math.pi) * np.exp(-rate * x * x)


def erf(x: Tensor) -> Any:
    """Uses only products and sums: the tail is a power of a polynomial, which costs less than an exponential."""
    # onnxruntime has `Erf` only for float32.
    if x.dtype == np.float32 and current().wants_few_operators:
        return with_slope(result(current().emit("erf", x.value), x.strides_hint), x, lambda: _bell(x, 2))
    width, size = 8 * x.dtype.itemsize, abs(x)
    near = multiply_add(size, polynomial(x * x, ERF_NEAR[width]), size)
    root = polynomial(_at_most(size, 4 if width == 32 else 6) - 1, ERF_TAIL[width])
    for _ in range(1 if width == 32 else 2):
        root = root * root
    value = tensor(np.copysign(select(size < 1, near, multiply_add(-root, root, 1)), x))
    return with_slope(value, x, lambda: _bell(x, 2))


def _upper_tail(head: Tensor, rest: Tensor | None, width: int) -> Any:
    """erfc(head + rest) in float64. For a float64 result, the square of `head` is exact and `rest` is tiny."""
    share, divisor = head / (head + 4), multiply_add(head, 2, 1)
    excess = share * polynomial(share - 0.5, ERFC[width])
    if rest is not None:
        # The integral of the bell curve from `head` on, over the length `rest`, by its Taylor series.
        series = 1 - rest * (head - rest * (2 * head * head - 1) * (1 / 3) * (1 - 0.5 * head * rest))
        excess = excess - (2 / math.sqrt(math.pi)) * rest * series * divisor
    bell = np.exp(-(head * head))
    return multiply_add(bell, excess, bell) / divisor


def erfc(x: Tensor) -> Any:
    width = 8 * x.dtype.itemsize
    size = _at_most(abs(tensor(x, FLOAT64)), _VANISHES[width])
    head = coarse(size) if width == 64 else size
    tail = _upper_tail(head, size - head if width == 64 else None, width)
    return with_slope(select(x < 0, 2 - tail, tail), x, lambda: _bell(x, -2))


def ndtr(x: Tensor) -> Any:
    width = 8 * x.dtype.itemsize
    size = _at_most(abs(tensor(x, FLOAT64)), _VANISHES[width] * math.sqrt(2))
    head, rest = size * math.sqrt(0.5), None
    if width == 64:
        # Far out, the rounding of x / sqrt(2) alone would cost a thousand units in the last place.
        head = coarse(head)
        rest = (size - head * _ROOT_HEAD - head * _ROOT_TAIL) * math.sqrt(0.5)
    tail = 0.5 * _upper_tail(head, rest, width)
    return with_slope(select(x < 0, tail, 1 - tail), x, lambda: _bell(x, math.sqrt(0.5), 0.5))
