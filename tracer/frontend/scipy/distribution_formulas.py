"""The common distributions of `scipy.stats`, in their standard form: with no `loc` or `scale`.

Each method gets valid shape parameters, and points inside the support or probabilities between 0 and 1.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.scipy.special import apply_native

Formula: TypeAlias = Callable[..., Any]
_INF, _LOG_PI, _ROOT_TWO_PI = math.inf, math.log(math.pi), math.sqrt(2 * math.pi)


class _Special:
    """`scipy.special` as traced code sees it, with its private ufuncs too."""

    def __getattr__(self, name: str) -> Formula:
        if name.startswith("_"):
            return functools.partial(apply_native, name)
        return lambda *args: boundary().library.call(getattr(sys.modules["scipy.special"], name), args, {})


sc = _Special()


def _all_positive(*shapes: Any) -> Any:
    return functools.reduce(operator.and_, (shape > 0 for shape in shapes), np.True_)


class Family(NamedTuple):
    """`formulas` has the methods by name. The density of a discrete family is under `pdf` and `logpdf` too."""

    shapes: list[str]
    support: tuple[float, float]
    formulas: dict[str, Formula]
    is_valid: Formula
    is_discrete: bool
    # Whether the density is zero at the ends of the support, whatever its formula gives there.
    is_open: bool
    # The upper end of the support, if it depends on the shape parameters.
    upper: Formula | None


FAMILIES: dict[str, Family] = {}


def _define(
    signature: str,
    support: tuple[float, float],
    is_valid: Formula = _all_positive,
    is_discrete: bool = False,
    is_open: bool = False,
    upper: Formula | None = None,
    **given: Formula,
) -> dict[str, Formula]:
    """Adds a family, given its name and those of its shapes. Missing methods follow from the others, as in SciPy."""
    name, *shapes = signature.split()

    def log_of_tail(tail: str, other: str, *args: Any) -> Any:
        share = own[tail](*args)
        return np.log(share) if is_discrete else select(share < 0.5, np.log(share), np.log1p(-own[other](*args)))

    own: dict[str, Formula] = {
        "pdf": lambda *args: np.exp(own["logpdf"](*args)),
        "logpdf": lambda *args: np.log(own["pdf"](*args)),
        "sf": lambda *args: 1.0 - own["cdf"](*args),
        "isf": lambda q, *shapes: own["ppf"](1.0 - q, *shapes),
        "logcdf": functools.partial(log_of_tail, "cdf", "sf"),
        "logsf": functools.partial(log_of_tail, "sf", "cdf"),
        **given,
    }
    FAMILIES[name] = Family(shapes, support, own, is_valid, is_discrete, is_open, upper)
    return own


def _symmetric(signature: str, **given: Formula) -> dict[str, Formula]:
    """Adds a family on the whole line whose upper tail mirrors its lower one."""
    mirrored: dict[str, Formula] = {
        "sf": lambda x, *shapes: own["cdf"](-x, *shapes),
        "logsf": lambda x, *shapes: own["logcdf"](-x, *shapes),
        "isf": lambda *args: -own["ppf"](*args),
    }
    own = _define(signature, (-_INF, _INF), _all_positive, False, False, None, **mirrored | given)
    return own


_NORMAL = _symmetric(
    "norm",
    pdf=lambda x: np.exp(-(x * x) / 2) / _ROOT_TWO_PI,
    logpdf=lambda x: -(x * x) / 2 - math.log(_ROOT_TWO_PI),
    cdf=sc.ndtr,
    logcdf=sc.log_ndtr,
    ppf=sc.ndtri,
)


def _student_log_density(x: Any, df: Any) -> Any:
    height = np.log(sc.poch(0.5 * df, 0.5)) - 0.5 * (np.log(df) + _LOG_PI)
    return select(df == _INF, _NORMAL["logpdf"](x), height - (df + 1) / 2 * np.log1p(x * x / df))


def _cauchy_log_density(x: Any) -> Any:
    size = abs(x)
    return -_LOG_PI - select(size < 1, np.log1p(x * x), 2 * np.log(size) + np.log1p(np.square(1 / size)))


_symmetric(
    "t df",
    logpdf=_student_log_density,
    cdf=lambda x, df: sc.stdtr(df, x),
    ppf=lambda q, df: sc.stdtrit(df, q),
)
_symmetric(
    "laplace",
    pdf=lambda x: 0.5 * np.exp(-abs(x)),
    cdf=lambda x: select(x > 0, 1.0 - (half := 0.5 * np.exp(select(x > 0, -x, x))), half),
    ppf=lambda q: select(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
)
_symmetric(
    "logistic",
    logpdf=lambda x: sc.log_expit(x) + sc.log_expit(-x),
    cdf=sc.expit,
    logcdf=sc.log_expit,
    ppf=sc.logit,
)
_symmetric(
    "cauchy",
    pdf=lambda x: 1 / math.pi / (1 + x * x),
    logpdf=_cauchy_log_density,
    cdf=lambda x: np.arctan2(1, -x) / math.pi,
    ppf=lambda q: sc._cauchy_ppf(q, 0, 1),
    isf=lambda q: sc._cauchy_isf(q, 0, 1),
)
_define(
    "gumbel_r",
    (-_INF, _INF),
    logpdf=lambda x: -x - np.exp(-x),
    cdf=lambda x: np.exp(-np.exp(-x)),
    logcdf=lambda x: -np.exp(-x),
    sf=lambda x: -np.expm1(-np.exp(-x)),
    ppf=lambda q: -np.log(-np.log(q)),
    isf=lambda q: -np.log(-np.log1p(-q)),
)
_define("uniform", (0, 1), pdf=lambda x: 1.0 * (x == x), cdf=lambda x: x, ppf=lambda q: q)
_define(
    "lognorm s",
    (0, _INF),
    is_open=True,
    logpdf=lambda x, s: -np.square(np.log(x)) / (2 * (s * s)) - np.log(s * x * _ROOT_TWO_PI),
    cdf=lambda x, s: sc.ndtr(np.log(x) / s),
    logcdf=lambda x, s: sc.log_ndtr(np.log(x) / s),
    sf=lambda x, s: sc.ndtr(-np.log(x) / s),
    logsf=lambda x, s: sc.log_ndtr(-np.log(x) / s),
    ppf=lambda q, s: np.exp(s * sc.ndtri(q)),
    isf=lambda q, s: np.exp(s * -sc.ndtri(q)),
)
_define(
    "expon",
    (0, _INF),
    logpdf=operator.neg,
    cdf=lambda x: -np.expm1(-x),
    sf=lambda x: np.exp(-x),
    logsf=operator.neg,
    ppf=lambda q: -np.log1p(-q),
    isf=lambda q: -np.log(q),
)
_define(
    "rayleigh",
    (0, _INF),
    is_open=True,
    logpdf=lambda x: np.log(x) - 0.5 * x * x,
    cdf=lambda x: -np.expm1(-0.5 * (x * x)),
    sf=lambda x: np.exp(-0.5 * x * x),
    logsf=lambda x: -0.5 * x * x,
    ppf=lambda q: np.sqrt(-2 * np.log1p(-q)),
    isf=lambda q: np.sqrt(-2 * np.log(q)),
)
_define(
    "weibull_min c",
    (0, _INF),
    pdf=lambda x, c: c * x ** (c - 1) * np.exp(-(x**c)),
    logpdf=lambda x, c: np.log(c) + sc.xlogy(c - 1, x) - x**c,
    cdf=lambda x, c: -np.expm1(-(x**c)),
    sf=lambda x, c: np.exp(-(x**c)),
    logsf=lambda x, c: -(x**c),
    ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
    isf=lambda q, c: (-np.log(q)) ** (1 / c),
)
_define(
    "pareto b",
    (1, _INF),
    pdf=lambda x, b: b * x ** (-b - 1),
    cdf=lambda x, b: 1 - x**-b,
    sf=lambda x, b: x**-b,
    ppf=lambda q, b: (1 - q) ** (-1 / b),
    isf=lambda q, b: q ** (-1 / b),
)
_define(
    "gamma a",
    (0, _INF),
    logpdf=lambda x, a: sc.xlogy(a - 1, x) - x - sc.gammaln(a),
    cdf=lambda x, a: sc.gammainc(a, x),
    sf=lambda x, a: sc.gammaincc(a, x),
    ppf=lambda q, a: sc.gammaincinv(a, q),
    isf=lambda q, a: sc.gammainccinv(a, q),
)
_define(
    "chi2 df",
    (0, _INF),
    logpdf=lambda x, df: sc.xlogy(df / 2 - 1, x) - x / 2 - sc.gammaln(df / 2) - np.log(2) * df / 2,
    cdf=lambda x, df: sc.chdtr(df, x),
    sf=lambda x, df: sc.chdtrc(df, x),
    ppf=lambda q, df: 2 * sc.gammaincinv(df / 2, q),
    isf=lambda q, df: sc.chdtri(df, q),
)
_define(
    "beta a b",
    (0, 1),
    pdf=sc._beta_pdf,
    logpdf=lambda x, a, b: sc.xlog1py(b - 1, -x) + sc.xlogy(a - 1, x) - sc.betaln(a, b),
    cdf=lambda x, a, b: sc.betainc(a, b, x),
    sf=lambda x, a, b: sc.betaincc(a, b, x),
    ppf=sc._beta_ppf,
    isf=lambda q, a, b: sc.betainccinv(a, b, q),
)


def _fisher_log_density(x: Any, n: Any, m: Any) -> Any:
    above = m / 2 * np.log(m) + n / 2 * np.log(n) + sc.xlogy(n / 2 - 1, x)
    return above - ((n + m) / 2 * np.log(m + n * x) + sc.betaln(n / 2, m / 2))


_define(
    "f dfn dfd",
    (0, _INF),
    logpdf=_fisher_log_density,
    cdf=lambda x, n, m: sc.fdtr(n, m, x),
    sf=lambda x, n, m: sc.fdtrc(n, m, x),
    ppf=lambda q, n, m: sc.fdtri(n, m, q),
)


def _poisson_quantile(q: Any, mu: Any) -> Any:
    above = np.ceil(sc.pdtrik(q, mu))
    below = np.maximum(above - 1, 0)
    return select(sc.pdtr(below, mu) >= q, below, above)


def _binomial_log_mass(k: Any, n: Any, p: Any) -> Any:
    ways = sc.gammaln(n + 1) - (sc.gammaln(k + 1) + sc.gammaln(n - k + 1))
    return ways + sc.xlogy(k, p) + sc.xlog1py(n - k, -p)


_define(
    "poisson mu",
    (0, _INF),
    lambda mu: mu >= 0,
    is_discrete=True,
    logpdf=lambda k, mu: sc.xlogy(k, mu) - sc.gammaln(k + 1) - mu,
    cdf=lambda k, mu: sc.pdtr(np.floor(k), mu),
    sf=lambda k, mu: sc.pdtrc(np.floor(k), mu),
    ppf=_poisson_quantile,
)
_BINOMIAL = _define(
    "binom n p",
    (0, _INF),
    lambda n, p: (n >= 0) & (n == np.rint(n)) & (p >= 0) & (p <= 1),
    is_discrete=True,
    upper=lambda n, p: n,
    pdf=sc._binom_pmf,
    logpdf=_binomial_log_mass,
    cdf=lambda k, n, p: sc._binom_cdf(np.floor(k), n, p),
    sf=lambda k, n, p: sc._binom_sf(np.floor(k), n, p),
    ppf=sc._binom_ppf,
    isf=sc._binom_isf,
)


def _of_one_trial(formula: Formula) -> Formula:
    return lambda k, p: formula(k, 1, p)


_TRIAL = {name: _of_one_trial(formula) for name, formula in _BINOMIAL.items()}
_define("bernoulli p", (0, 1), lambda p: (p >= 0) & (p <= 1), True, False, None, **_TRIAL)
