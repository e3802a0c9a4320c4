"""The derivatives of the elementwise primitives: for each operand, a function of the result and the operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tracer.ir.formulas import Formula, apply

sqrt, log, sin, cos, sinh, cosh, sign, hypot, where = (
    partial(apply, op) for op in "sqrt log sin cos sinh cosh sign hypot where".split()
)


def _share(wins: Formula, a: Formula, b: Formula) -> Formula:
    """That of `a`. A tie gives half to each, and a NaN wins, since it is passed on."""
    return where(a.equals(b), 0.5, (wins | a.op("isnan")).astype(a.dtype))


def _over_squares(x: Formula, a: Formula, b: Formula) -> Formula:
    return x / hypot(a, b) / hypot(a, b)


def _power_by_base(y: Formula, a: Formula, b: Formula) -> Any:
    """The slope of `a ** 0` is 0 even where `a ** -1` is infinite."""
    overflows = apply("absolute", 1 / a).equals(math.inf)
    return b * a ** where(b.equals(0), where(overflows, 1, b - 1), b - 1)


DERIVATIVES: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "subtract": (lambda y, a, b: 1, lambda y, a, b: -1),
    "negative": (lambda y, x: -1,),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "scale": (lambda y, a, b: b, lambda y, a, b: a),
    "multiply_add": (lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "remainder": (lambda y, a, b: 1, lambda y, a, b: -apply("floor_divide", a, b)),
    "fmod": (lambda y, a, b: 1, lambda y, a, b: -apply("rint", (a - y) / b)),
    "power": (_power_by_base, lambda y, a, b: y * log(where(a.equals(0), 1, a))),
    "absolute": (lambda y, x: sign(x),),
    "copysign": (lambda y, a, b: sign(a) * sign(y), None),
    "maximum": (lambda y, a, b: _share(a > b, a, b), lambda y, a, b: _share(b > a, b, a)),
    "minimum": (lambda y, a, b: _share(a < b, a, b), lambda y, a, b: _share(b < a, b, a)),
    "sqrt": (lambda y, x: 0.5 / y,),
    "cbrt": (lambda y, x: 1 / (3 * y * y),),
    "hypot": (lambda y, a, b: a / where(y.equals(0), 1, y), lambda y, a, b: b / where(y.equals(0), 1, y)),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: y * math.log(2),),
    "expm1": (lambda y, x: apply("exp", x),),
    "log": (lambda y, x: 1 / x,),
    "log2": (lambda y, x: (1 / math.log(2)) / x,),
    "log10": (lambda y, x: (1 / math.log(10)) / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "sin": (lambda y, x: cos(x),),
    "cos": (lambda y, x: -sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "arcsin": (lambda y, x: 1 / sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda y, x: -1 / sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda y, x: 1 / (1 + x * x),),
    "arctan2": (lambda y, a, b: _over_squares(b, a, b), lambda y, a, b: _over_squares(-a, a, b)),
    "sinh": (lambda y, x: cosh(x),),
    "cosh": (lambda y, x: sinh(x),),
    "tanh": (lambda y, x: (1 - y) * (1 + y),),
    "arcsinh": (lambda y, x: 1 / hypot(x, 1),),
    "arccosh": (lambda y, x: 1 / (sqrt(x - 1) * sqrt(x + 1)),),
    "arctanh": (lambda y, x: 1 / ((1 - x) * (1 + x)),),
}
# These are constant wherever they have a derivative.
FLAT = frozenset("floor ceil trunc rint sign floor_divide stop_gradient".split())
