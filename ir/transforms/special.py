"""The derivatives of the `special` primitive, for the functions of SciPy's that are commonly differentiated."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tracer.ir.formulas import Formula, apply
from tracer.ir.transforms.derivatives import where

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
_exp, _log, _log1p, _sqrt, _sign, _sin = (functools.partial(apply, op) for op in "exp log log1p sqrt sign sin".split())


def _call(name: str, *operands: Formula | float) -> Formula:
    model = next(x for x in operands if isinstance(x, Formula) and x.dtype.kind == "f")
    first, *rest = (x if isinstance(x, Formula) else model.filled(x, ()) for x in operands)
    return first.op("special", *rest, what=name)


def _gamma_density(a: Formula, x: Formula) -> Formula:
    return _exp(_call("xlogy", a - 1, x) - x - _call("gammaln", a))


def _beta_density(a: Formula, b: Formula, x: Formula) -> Formula:
    return _exp(_call("xlogy", a - 1, x) + _call("xlog1py", b - 1, -x) - _call("betaln", a, b))


def _digamma_gap(a: Formula, b: Formula) -> Formula:
    return _call("psi", a) - _call("psi", a + b)


def _t_density(df: Formula, t: Formula) -> Formula:
    return _exp(-0.5 * (df + 1) * _log1p(t * t / df) - _call("betaln", 0.5 * df, 0.5)) / _sqrt(df)


def _f_density(m: Formula, n: Formula, x: Formula) -> Formula:
    total = m * x + n
    return _beta_density(0.5 * m, 0.5 * n, m * x / total) * m * n / total / total


def _neighbours(name: str, order: Formula | float, x: Formula, sign: int = 1) -> Formula:
    """Half the sum or the difference of the Bessel functions of the two adjacent orders."""
    order = order.astype(x.dtype) if isinstance(order, Formula) else order
    return 0.5 * (_call(name, order - 1, x) + sign * _call(name, order + 1, x))


def _exprel_slope(x: Formula) -> Formula:
    return 0.5 * _call("hyp1f1", 2, 3, x)


def _boxcox_by_power(log: Formula, power: Formula) -> Formula:
    return log * log * _exprel_slope(power * log)


def _ellipk_slope(m: Formula) -> Formula:
    return (math.pi / 8) * _call("hyp2f1", 1.5, 1.5, 2, m)


def _lower_degree(name: str, n: Formula, *rest: Formula | float) -> Formula:
    """A polynomial of the degree `n - 1`, which is zero where `n` is."""
    return apply("where", n.equals(0), 0, _call(name, n - 1, *rest))


def _over_length(x: Formula, delta: Formula, r: Formula) -> Formula:
    """`x / hypot(delta, r)`, or `x` where both are zero."""
    length = apply("hypot", delta, r)
    return x / where(apply("equal", length, 0), 1, length)


def _excess(delta: Formula, r: Formula) -> Formula:
    """`hypot(delta, r) - delta`, without cancellation."""
    total = apply("hypot", delta, r) + delta
    return r / where(apply("equal", total, 0), 1, total) * r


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
    "i1": (lambda y, x: _neighbours("iv", 1, x),),
    "j1": (lambda y, x: _neighbours("jv", 1, x, -1),),
    "y1": (lambda y, x: _neighbours("yv", 1, x, -1),),
    "k1": (lambda y, x: -_neighbours("kv", 1, x),),
    "i0e": (lambda y, x: _call("i1e", x) - _sign(x) * y,),
    "i1e": (lambda y, x: _neighbours("ive", 1, x) - _sign(x) * y,),
    "k0e": (lambda y, x: y - _call("k1e", x),),
    "k1e": (lambda y, x: y - _neighbours("kve", 1, x),),
    **dict.fromkeys(["jv", "jve"], (None, lambda y, v, x: _neighbours("jv", v, x, -1))),
    **dict.fromkeys(["yv", "yve", "yn"], (None, lambda y, v, x: _neighbours("yv", v, x, -1))),
    **dict.fromkeys(["kv", "kn"], (None, lambda y, v, x: -_neighbours("kv", v, x))),
    "iv": (None, lambda y, v, x: _neighbours("iv", v, x)),
    "ive": (None, lambda y, v, x: _neighbours("ive", v, x) - _sign(x) * y),
    "kve": (None, lambda y, v, x: y - _neighbours("kve", v, x)),
    "erfcx": (lambda y, x: 2 * x * y - 2 / _ROOT_PI,),
    "erfi": (lambda y, x: (2 / _ROOT_PI) * _exp(x * x),),
    "dawsn": (lambda y, x: 1 - 2 * x * y,),
    "ndtri_exp": (lambda y, x: (_ROOT_TWO_PI / 2) * _call("erfcx", y * -math.sqrt(0.5)),),
    "exp1": (lambda y, x: -_exp(-x) / x,),
    "expi": (lambda y, x: _exp(x) / x,),
    "exp2": (lambda y, x: y * math.log(2),),
    "exp10": (lambda y, x: y * math.log(10),),
    "exprel": (lambda y, x: _exprel_slope(x),),
    "cbrt": (lambda y, x: 1 / (3 * y * y),),
    "cosm1": (lambda y, x: -_sin(x),),
    "sindg": (lambda y, x: _call("cosdg", x) * (math.pi / 180),),
    "cosdg": (lambda y, x: _call("sindg", x) * (-math.pi / 180),),
    "tandg": (lambda y, x: (1 + y * y) * (math.pi / 180),),
    "loggamma": (lambda y, x: _call("psi", x),),
    "wrightomega": (lambda y, x: y / (1 + y),),
    "hyp0f1": (None, lambda y, b, x: _call("hyp0f1", b + 1, x) / b),
    "hyp1f1": (None, None, lambda y, a, b, x: a / b * _call("hyp1f1", a + 1, b + 1, x)),
    "hyp2f1": (None, None, None, lambda y, a, b, c, x: a * b / c * _call("hyp2f1", a + 1, b + 1, c + 1, x)),
    "hyperu": (None, None, lambda y, a, b, x: -a * _call("hyperu", a + 1, b + 1, x)),
    "ellipk": (lambda y, m: _ellipk_slope(m),),
    "ellipe": (lambda y, m: (-math.pi / 8) * _call("hyp2f1", 0.5, 1.5, 2, m),),
    "ellipkinc": (lambda y, phi, m: 1 / _sqrt(1 - m * _sin(phi) ** 2), None),
    "ellipeinc": (lambda y, phi, m: _sqrt(1 - m * _sin(phi) ** 2), None),
    "eval_legendre": (None, lambda y, n, x: _lower_degree("eval_gegenbauer", n, 1.5, x)),
    "eval_gegenbauer": (None, None, lambda y, n, a, x: 2 * a * _lower_degree("eval_gegenbauer", n, a + 1, x)),
    "eval_chebyt": (None, lambda y, n, x: n.astype(x.dtype) * _lower_degree("eval_chebyu", n, x)),
    "eval_chebyu": (None, lambda y, n, x: 2 * _lower_degree("eval_gegenbauer", n, 2, x)),
    "eval_hermite": (None, lambda y, n, x: 2 * n.astype(x.dtype) * _lower_degree("eval_hermite", n, x)),
    "eval_hermitenorm": (None, lambda y, n, x: n.astype(x.dtype) * _lower_degree("eval_hermitenorm", n, x)),
    "eval_laguerre": (None, lambda y, n, x: -_lower_degree("eval_genlaguerre", n, 1, x)),
    "eval_genlaguerre": (None, None, lambda y, n, a, x: -_lower_degree("eval_genlaguerre", n, a + 1, x)),
    "betaincc": (None, None, lambda y, a, b, x: -_beta_density(a, b, x)),
    "betaincinv": (None, None, lambda y, a, b, p: 1 / _beta_density(a, b, y)),
    "betainccinv": (None, None, lambda y, a, b, p: -1 / _beta_density(a, b, y)),
    "gammaincinv": (None, lambda y, a, p: 1 / _gamma_density(a, y)),
    "gammainccinv": (None, lambda y, a, p: -1 / _gamma_density(a, y)),
    "chdtr": (None, lambda y, v, x: 0.5 * _gamma_density(0.5 * v, 0.5 * x)),
    "chdtrc": (None, lambda y, v, x: -0.5 * _gamma_density(0.5 * v, 0.5 * x)),
    "chdtri": (None, lambda y, v, p: -2 / _gamma_density(0.5 * v, 0.5 * y)),
    "pdtr": (None, lambda y, k, m: -_gamma_density(apply("floor", k) + 1, m)),
    "pdtrc": (None, lambda y, k, m: _gamma_density(apply("floor", k) + 1, m)),
    "stdtr": (None, lambda y, df, t: _t_density(df, t)),
    "stdtrit": (None, lambda y, df, p: 1 / _t_density(df, y)),
    "fdtr": (None, None, lambda y, m, n, x: _f_density(m, n, x)),
    "fdtrc": (None, None, lambda y, m, n, x: -_f_density(m, n, x)),
    "fdtri": (None, None, lambda y, m, n, p: 1 / _f_density(m, n, y)),
    "owens_t": (
        lambda y, h, a: _exp(-0.5 * h * h) * _call("erf", a * h * math.sqrt(0.5)) * (-0.5 / _ROOT_TWO_PI),
        lambda y, h, a: _exp(-0.5 * h * h * (1 + a * a)) / ((1 + a * a) * (2 * math.pi)),
    ),
    "erf": (lambda y, x: (2 / _ROOT_PI) * _exp(-x * x),),
    "gammaln": (lambda y, x: _call("psi", x),),
    "xlogy": (lambda y, a, x: _log(x), lambda y, a, x: apply("scale", a, 1 / x)),
    "xlog1py": (lambda y, a, x: _log1p(x), lambda y, a, x: apply("scale", a, 1 / (1 + x))),
    "boxcox": (lambda y, x, p: x ** (p - 1), lambda y, x, p: _boxcox_by_power(_log(x), p)),
    "boxcox1p": (lambda y, x, p: (1 + x) ** (p - 1), lambda y, x, p: _boxcox_by_power(_log1p(x), p)),
    "inv_boxcox": (lambda y, x, p: y / (1 + p * x), lambda y, x, p: -y / (1 + p * x) * _boxcox_by_power(_log(y), p)),
    "huber": (
        lambda y, delta, r: apply("maximum", apply("absolute", r) - delta, 0),
        lambda y, delta, r: apply("maximum", apply("minimum", r, delta), -delta),
    ),
    "pseudo_huber": (
        lambda y, delta, r: _over_length(_excess(delta, r) * _excess(delta, r), delta, r),
        lambda y, delta, r: _over_length(r, delta, r) * delta,
    ),
    "kl_div": (lambda y, a, b: _log(a / b), lambda y, a, b: 1 - a / b),
}
