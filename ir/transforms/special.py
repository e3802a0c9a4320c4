"""The derivatives of the `special` primitive, for the functions of SciPy's that are commonly differentiated."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tracer.ir.transforms.formulas import Formula, apply

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
_exp = functools.partial(apply, "exp")


def _call(name: str, *operands: Formula | float) -> Formula:
    model = next(x for x in operands if isinstance(x, Formula))
    first, *rest = (x if isinstance(x, Formula) else model.filled(x, ()) for x in operands)
    return first.op("special", *rest, what=name)


def _gamma_density(a: Formula, x: Formula) -> Formula:
    return _exp(_call("xlogy", a - 1, x) - x - _call("gammaln", a))


def _beta_density(a: Formula, b: Formula, x: Formula) -> Formula:
    return _exp(_call("xlogy", a - 1, x) + _call("xlog1py", b - 1, -x) - _call("betaln", a, b))


def _digamma_gap(a: Formula, b: Formula) -> Formula:
    return _call("psi", a) - _call("psi", a + b)


# For each operand, the derivative as a function of the result and all operands. None where it has no closed form.
SLOPES: dict[str, tuple[Callable[..., Formula] | None, ...]] = {
    "ndtri": (lambda y, x: _ROOT_TWO_PI * _exp(0.5 * y * y),),
    "log_ndtr": (lambda y, x: (2 / _ROOT_TWO_PI) / _call("erfcx", x * -math.sqrt(0.5)),),
    "erfinv": (lambda y, x: (_ROOT_PI / 2) * _exp(y * y),),
    "erfcinv": (lambda y, x: (-_ROOT_PI / 2) * _exp(y * y),),
    "psi": (lambda y, x: _call("_zeta", 2, x),),
    "_zeta": (None, lambda y, s, q: -s * _call("_zeta", s + 1, q)),
    "betaln": (lambda y, a, b: _digamma_gap(a, b), lambda y, a, b: _digamma_gap(b, a)),
    "beta": (lambda y, a, b: y * _digamma_gap(a, b), lambda y, a, b: y * _digamma_gap(b, a)),
    "poch": (lambda y, a, m: -y * _digamma_gap(a, m), lambda y, a, m: y * _call("psi", a + m)),
    "gammainc": (None, lambda y, a, x: _gamma_density(a, x)),
    "gammaincc": (None, lambda y, a, x: -_gamma_density(a, x)),
    "betainc": (None, None, lambda y, a, b, x: _beta_density(a, b, x)),
    "i0": (lambda y, x: _call("i1", x),),
    "j0": (lambda y, x: -_call("j1", x),),
    "y0": (lambda y, x: -_call("y1", x),),
    "k0": (lambda y, x: -_call("k1", x),),
    "jv": (None, lambda y, v, x: 0.5 * (_call("jv", v - 1, x) - _call("jv", v + 1, x))),
    "iv": (None, lambda y, v, x: 0.5 * (_call("iv", v - 1, x) + _call("iv", v + 1, x))),
    "kv": (None, lambda y, v, x: -0.5 * (_call("kv", v - 1, x) + _call("kv", v + 1, x))),
}
