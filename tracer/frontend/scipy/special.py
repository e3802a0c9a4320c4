"""The functions of `scipy.special`, known by name so that SciPy is never imported, and their kin in `math`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements, implements_by_name
from tracer.frontend.core.types import ArrayLike, Axes, Flag
from tracer.frontend.core.values import Tensor, TracedNumber, result
from tracer.frontend.numpy.basics.axes import as_axes
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes, spread
from tracer.frontend.numpy.basics.custom_gradients import folded, held, with_gradient_of, with_slope
from tracer.frontend.numpy.basics.numbers import as_float64, number
from tracer.frontend.numpy.basics.operands import array, require, size_of, tensor
from tracer.frontend.numpy.basics.routines import run_native
from tracer.frontend.numpy.basics.ufuncs import RULES, Rule, apply_ufunc, logistic, result_type, select
from tracer.frontend.numpy.elementwise.error_function import erf, erfc, ndtr
from tracer.frontend.numpy.elementwise.gamma_function import gamma, log_gamma
from tracer.ir.graph import FLOAT64, INT64
from tracer.ir.primitives.native import find_loop, special_ufunc

_MODULE = "scipy.special"
# Kernels call SciPy's own loops for these. `digamma` and `jn` are other names of `psi` and `jv`.
_BY_SCIPY = """agm airy airye bdtrik bdtrin bei beip ber berp besselpoly beta betainc betaincc betainccinv betaincinv
    betaln binom boxcox boxcox1p btdtria btdtrib cbrt chdtr chdtrc chdtri chdtriv chndtr chndtridf chndtrinc chndtrix
    cosdg cosm1 cotdg dawsn ellipe ellipeinc ellipj ellipk ellipkinc ellipkm1 elliprc elliprd elliprf elliprg elliprj
    erfcinv erfcx erfi erfinv eval_chebyc eval_chebys eval_chebyt eval_chebyu eval_gegenbauer eval_genlaguerre
    eval_hermite eval_hermitenorm eval_jacobi eval_laguerre eval_legendre eval_sh_chebyt eval_sh_chebyu eval_sh_jacobi
    eval_sh_legendre exp1 exp10 exp2 expi exprel fdtr fdtrc fdtri fdtridfd fresnel gammainc gammaincc gammainccinv
    gammaincinv gammasgn gdtr gdtrc gdtria gdtrib gdtrix huber hyp0f1 hyp1f1 hyp2f1 hyperu i0 i0e i1 i1e inv_boxcox
    inv_boxcox1p iv ive j0 j1 jv jve k0 k0e k1 k1e kei keip ker kerp kl_div kolmogi kolmogorov kv kve log_ndtr loggamma
    lpmv modstruve nbdtrik nbdtrin ncfdtr ncfdtri nctdtr nctdtrit ndtri ndtri_exp nrdtrimn nrdtrisd owens_t pdtr pdtrc
    pdtrik poch powm1 pseudo_huber psi radian rgamma shichi sici sindg spence stdtr stdtridf stdtrit struve tandg
    tklmbda voigt_profile wright_bessel wrightomega y0 y1 yv yve zetac""".split()
# These too, but only if their count is an integer, since they warn when they truncate a float.
_TRUNCATING = "bdtr bdtrc bdtri expn kn nbdtr nbdtrc nbdtri pdtri smirnov smirnovi yn".split()


def _on_reals(rule: Rule, *operands: Tensor) -> Any:
    if any(x.dtype.kind == "c" for x in operands):
        raise NoLowering("complex numbers")
    return rule(*operands)


def _ufunc(name: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        @implements_by_name(_MODULE, name)
        def _(ufunc: object, /, *args: ArrayLike, **options: Any) -> Any:
            if not isinstance(ufunc, np.ufunc):
                raise NoLowering("SciPy's array API mode")
            if unknown := options.keys() - {"out", "where", "dtype", "casting"}:
                raise NoLowering(f"the option {min(unknown)}")
            RULES[ufunc] = functools.partial(_on_reals, rule)
            return apply_ufunc(ufunc, *args, **options)

        return rule

    return register


def apply_native(name: str, *args: ArrayLike) -> Any:
    """Calls a ufunc of SciPy's by its name, which may be a private one."""
    if not (ufunc := special_ufunc(name)):
        raise NoLowering("this version of SciPy")
    RULES[ufunc] = functools.partial(_by_scipy, name)
    return apply_ufunc(ufunc, *args)


def _by_scipy(name: str, *operands: Tensor) -> Any:
    dtypes = tuple(x.dtype for x in operands)
    if not find_loop(name, dtypes) or (name in _TRUNCATING and dtypes[name.startswith("bdtr")].kind == "f"):
        raise NoLowering("these dtypes")
    shape = broadcast_shapes(*(x.dims for x in operands))
    values = run_native("special", name, [spread(x.value, shape) if x.dims else x.value for x in operands])
    return tuple(map(result, values)) if len(values) > 1 else result(values[0])


for _name in (*_BY_SCIPY, *_TRUNCATING):
    _ufunc(_name)(functools.partial(_by_scipy, _name))


@implements_by_name(_MODULE, "zeta")
def _zeta(_: object, /, x: ArrayLike, q: ArrayLike | None = None) -> Any:
    return apply_native("_riemann_zeta", x) if q is None else apply_native("_zeta", x, q)


@implements_by_name(_MODULE, "polygamma")
def _polygamma(_: object, /, n: ArrayLike, x: ArrayLike) -> Any:
    order, points = array(n), array(x)
    if order.dtype != INT64:
        raise NoLowering("an order that is not an int")
    higher = (-1.0) ** (order + 1) * gamma(tensor(order + 1.0, FLOAT64)) * apply_native("_zeta", order + 1, points)
    return np.where(order == 0, apply_native("psi", points), higher)


def _times_log(x: Tensor, y: Tensor, log: Tensor) -> Tensor:
    product = x * log
    return with_gradient_of(select((x == 0) & (y == y), 0, product), select((x == 0) & ~np.isfinite(log), 0, product))


_ufunc("erf")(erf)
_ufunc("erfc")(erfc)
_ufunc("ndtr")(ndtr)
_ufunc("gamma")(gamma)
_ufunc("gammaln")(log_gamma)
_ufunc("log1p")(np.log1p)
_ufunc("expm1")(np.expm1)
_ufunc("xlogy")(lambda x, y: _times_log(x, y, np.log(y)))
_ufunc("xlog1py")(lambda x, y: _times_log(x, y, np.log1p(y)))
_ufunc("entr")(lambda x: select(x == 0, 0, select(x < 0, -np.inf, -x * np.log(x))))
_ufunc("expit")(logistic)


@_ufunc("log_expit")
def _log_expit(x: Tensor) -> Tensor:
    excess = np.log1p(np.exp(-folded(x)))
    return select(x < 0, x - excess, -excess)


@_ufunc("logit")
def _logit(x: Tensor) -> Any:
    # The distance to the nearer end is exact. Where its reciprocal would overflow, 1 - x is 1.
    gap = select(x > 0.5, 1 - x, x)
    value = select(x < 2.0**-60, np.log(x), np.copysign(np.log1p((1 - 2 * gap) / gap), x - 0.5))
    return with_slope(value, x, lambda: 1 / (x * (1 - x)))


@_ufunc("rel_entr")
def _rel_entr(x: Tensor, y: Tensor) -> Tensor:
    ratio = x / y
    is_normal = (ratio > np.finfo(x.dtype).tiny) & (ratio < np.inf)
    far = np.log(select(is_normal, ratio, x)) - np.log(select(is_normal, 1, y))
    value = x * select((ratio > 0.5) & (ratio < 2), np.log1p((x - y) / y), far)
    edge = select((x == 0) & (y >= 0), tensor(0, x.dtype), np.inf)
    return select((x != x) | (y != y), np.nan, select((x > 0) & (y > 0), value, edge))


@implements_by_name(_MODULE, "softmax")
def _softmax(_: object, /, x: ArrayLike, axis: Axes = None) -> Any:
    scores = array(x)
    weights = np.exp(scores - scores.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@implements_by_name(_MODULE, "log_softmax")
def _log_softmax(_: object, /, x: ArrayLike, axis: Axes = None) -> Any:
    scores = array(x)
    peak = scores.max(axis, keepdims=True)
    shifted = scores - select(np.isfinite(peak), peak, peak.dtype.type(0))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements_by_name(_MODULE, "logsumexp")
def _logsumexp(
    _: object,
    /,
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: Flag = False,
    return_sign: Flag = False,
) -> Any:
    dtype = result_type(a, 1.0) if b is None else result_type(a, b, 1.0)
    if dtype.kind == "c":
        raise NoLowering(f"the dtype {dtype}")
    x: Any = np.atleast_1d(array(a, dtype))
    given, weights = x, None
    if b is not None:
        given, weights = np.broadcast_arrays(x, array(b, dtype))
        x = select(weights == 0, -np.inf, given)
    axes = as_axes(axis, x.ndim)
    if len(axes) > 1:
        sizes.require_at_least(size_of(x), 1, IndexError("logsumexp takes only one axis of an empty array"))

    def total(terms: Tensor) -> Any:
        return (terms if weights is None else weights * terms).sum(axis, keepdims=True)

    # The largest terms are counted apart, so that the rest are not rounded away beside them.
    peak = x.max(axis, keepdims=True, initial=-np.inf)
    is_peak = x == peak
    count, rest = total(tensor(is_peak, dtype)), total(select(is_peak, 0, np.exp(x - peak)))
    share = select(rest == 0, rest, rest / count)
    sign = np.sign(share + 1) * np.sign(count)
    value = np.log1p(select(share < -1, -2 - share, share)) + np.log(abs(count)) + peak
    if weights is None:
        sign = select(peak == -np.inf, 0, sign)
    else:
        # Infinite terms, and largest terms that cancel, are left to the plain formula.
        plain, holds = total(np.exp(given)), np.isfinite(value) & ((sign >= 0) | bool(return_sign))
        value = select(holds, value, np.log(abs(plain) if return_sign else plain))
        sign = select(holds, sign, np.sign(plain))
    # Counting the largest terms, and leaving out those of weight zero, hides how the sum varies with them.
    terms = np.exp(given - held(peak))
    smooth = np.log(abs(total(select(np.isfinite(terms), terms, 0))))
    value = with_gradient_of(value, select(np.isfinite(value) & np.isfinite(smooth), smooth, value))
    sign = select(tensor(x.size) == 0, -1, sign)
    value, sign = (part if keepdims else part.squeeze(axes)[()] for part in (value, sign))
    return (value, sign) if return_sign else value


def _is_pole(x: Tensor) -> Any:
    return (x <= 0) & (np.rint(x) == x)


def _in_range(value: Tensor, x: Tensor) -> Tensor:
    require(~(np.isinf(value) & np.isfinite(x)), OverflowError("math range error"))
    return value


implements(math.erf)(lambda x, /: number(erf(as_float64(x)), math.erf, x))
implements(math.erfc)(lambda x, /: number(erfc(as_float64(x)), math.erfc, x))


@implements(math.gamma)
def _math_gamma(given: ArrayLike, /) -> TracedNumber:
    x = as_float64(given)
    require(~_is_pole(x), ValueError("math domain error"))
    return number(_in_range(gamma(x), x), math.gamma, given)


@implements(math.lgamma)
def _math_lgamma(given: ArrayLike, /) -> TracedNumber:
    x = as_float64(given)
    require(~(_is_pole(x) & np.isfinite(x)), ValueError("math domain error"))
    return number(select(np.isinf(x), np.inf, _in_range(log_gamma(x), x)), math.lgamma, given)
