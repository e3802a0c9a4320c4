"""The gamma function and its logarithm, in float64.

With n the nearest integer and f = x - n, gamma(n + f) is (n - 1)! from a table, times the exponential of a small number
that Stirling's formula gives. So whole arguments give factorials as exactly as floats hold them. Below 1.5 it is
gamma(2 + f) over one or two factors, and below -0.5 the reflection of gamma(1 - n - f).
"""

from __future__ import annotations

import decimal
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tracer.frontend.core.values import Tensor
from tracer.frontend.numpy.basics.operands import gathered, tensor
from tracer.frontend.numpy.basics.ufuncs import multiply_add, patched, polynomial, select
from tracer.frontend.numpy.elementwise.error_function import coarse
from tracer.frontend.numpy.elementwise.special_coefficients import (
    ARCTANH,
    LOG_GAMMA_NEAR_1,
    LOG_GAMMA_NEAR_2,
    LOG_SINC,
    STIRLING,
)
from tracer.ir.graph import FLOAT64, INT64

# Past the last row, gamma overflows and its reflection vanishes. Rows past the middle hold scaled factorials.
_LAST_ROW, _MIDDLE_ROW, _SCALE = 200, 100, 2**400


@functools.cache
def _tables() -> dict[str, Any]:
    rows = []
    with decimal.localcontext(decimal.Context(prec=40)):
        log_factorial = decimal.Decimal(0)
        for n in range(2, _LAST_ROW + 1):
            log = decimal.Decimal(n).ln()
            head = round(float(log) * 2**26) / 2**26
            factorial = math.factorial(n - 1) / (_SCALE if n > _MIDDLE_ROW else 1)
            remainder = np.polyval(STIRLING[::-1], 1 / n) / n
            rows.append((factorial, float(log_factorial), head, float(log - decimal.Decimal(head)), remainder))
            log_factorial += log
    return dict(zip(("factorial", "log_factorial", "log_head", "log_tail", "remainder"), np.array(rows).T))


def _looked_up(column: str, row: Tensor) -> Tensor:
    return gathered(_tables()[column], tensor(row - 2, INT64))


def _stirling_remainder(x: Tensor) -> Any:
    inverse = 1 / x
    return inverse * polynomial(inverse, STIRLING)


class _Reduced(NamedTuple):
    """|gamma(x)| is `((row - 1)! exp(head + rest)) ** (-1 if reflected else 1) / |divisor|`."""

    nearest: Any
    reflected: Any
    row: Any
    head: Any
    rest: Any
    divisor: Any


def _reduced(x: Tensor) -> _Reduced:
    nearest = np.rint(x)
    reflected, fraction = nearest < 0, x - nearest
    row, f = select(reflected, 1 - nearest, nearest), select(reflected, -fraction, fraction)
    # In this order, a NaN gets a row too.
    row = select(row > 2, select(row < _LAST_ROW, row, _LAST_ROW), 2)
    # log(1 + f / row) is 2 arctanh(s), of which the first term cancels against f.
    s = f / (2 * row + f)
    rest = s * multiply_add(s * s * (2 * (row + f) - 1), polynomial(s * s, ARCTANH), f - 1)
    log_head, f_head = _looked_up("log_head", row), coarse(f)
    small = (f - f_head) * log_head + f * _looked_up("log_tail", row)
    rest = rest + (small + (_stirling_remainder(row + f) - _looked_up("remainder", row)))
    rest = select(reflected, multiply_add(f * f, polynomial(f * f, LOG_SINC), rest), rest)
    factors = select(nearest == 0, np.copysign(multiply_add(x, x, x), x), select(nearest == 1, x, 1))
    return _Reduced(nearest, reflected, row, f_head * log_head, rest, select(reflected, fraction, factors))


def gamma(given: Tensor) -> Tensor:
    x = tensor(given, FLOAT64)
    nearest, reflected, row, head, rest, divisor = _reduced(x)
    head, rest = select(reflected, -head, head), select(reflected, -rest, rest)
    exponent = head + rest
    from_rest = exponent - head
    lost = (head - (exponent - from_rest)) + (rest - from_rest)
    power = np.exp(exponent)
    power = multiply_add(power, lost, power)
    factorial, scale = _looked_up("factorial", row), select(row > _MIDDLE_ROW, float(_SCALE), 1.0)
    quotient = power / select(reflected, factorial * divisor, divisor)
    is_odd = np.rint(nearest * 0.5) != nearest * 0.5
    mirrored = select(x == nearest, np.nan, select(is_odd, -quotient, quotient) / scale)
    return select(x == np.inf, x, select(reflected, mirrored, quotient * factorial * scale))


def log_gamma(given: Tensor) -> Tensor:
    x = tensor(given, FLOAT64)
    _, reflected, row, head, rest, divisor = _reduced(x)
    size, half = abs(x), np.copysign(0.5, x)
    f = x - np.rint(x)
    far = _stirling_remainder(size) + (0.5 * math.log(2 * math.pi) - half)
    far = select(reflected, multiply_add(f * f, polynomial(f * f, LOG_SINC), far), far)
    far = multiply_add(np.log(size) - 1, size - half, far)
    # Among the negative zeros, the factorial and the fraction cancel, and do so more exactly as a product.
    cancels = reflected & (row < 23)
    divisor = select(cancels, divisor * _looked_up("factorial", row), divisor)
    whole = select(size > _LAST_ROW - 1, far, select(cancels, 0, _looked_up("log_factorial", row)) + (head + rest))
    value = select(reflected, -whole, whole) - np.log(abs(divisor))
    # Around the zeros at 1 and 2, they are factors.
    from_one, from_two = x - 1, x - 2
    value = select(abs(from_two) < 0.7, from_one * from_two * polynomial(from_two, LOG_GAMMA_NEAR_2), value)
    value = select(abs(from_one) < 0.3, from_one * polynomial(from_one, LOG_GAMMA_NEAR_1), value)
    value = patched(x == 1, 0, select(divisor == 0, np.inf, value))
    return select(size == np.inf, x, value)
