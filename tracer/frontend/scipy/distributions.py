"""Stand-ins for the distributions of `scipy.stats`, plain and frozen, and what their methods do at the edges."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core import dispatch
from tracer.frontend.core.dispatch import NoLowering, Rebuilt
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import Tensor, Traced, result
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes, spread
from tracer.frontend.numpy.basics.operands import Segment, tensor
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import Foreign, read_attribute
from tracer.frontend.scipy.distribution_formulas import FAMILIES, Family
from tracer.ir.graph import FLOAT64

_INFRASTRUCTURE = "scipy.stats._distn_infrastructure"
# What each method gives below the support, and above it.
_OUTSIDE = {"pdf": (0.0, 0.0), "cdf": (0.0, 1.0), "sf": (1.0, 0.0)}
_OUTSIDE |= {"logpdf": (-np.inf, -np.inf), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}
_TAILS_AND_QUANTILES = "cdf", "logcdf", "sf", "logsf", "ppf", "isf"


def _formula_name(family: Family, method: str) -> str | None:
    densities = {"pmf": "pdf", "logpmf": "logpdf"} if family.is_discrete else {"pdf": "pdf", "logpdf": "logpdf"}
    return method if method in _TAILS_AND_QUANTILES else densities.get(method)


def _parameters(family: Family, args: Args, kwargs: Kwargs) -> list[Any]:
    """The shape parameters, `loc` and `scale`."""
    parameter = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    placing = [parameter("loc", default=0), parameter("scale", default=1)][: 2 - family.is_discrete]
    try:
        bound = inspect.Signature([*map(parameter, family.shapes), *placing]).bind(*args, **kwargs)
    except TypeError:
        raise NoLowering from None
    bound.apply_defaults()
    return [*bound.args, *[1] * family.is_discrete]


def _real(item: object) -> Tensor:
    if not all(isinstance(x, Traced | Segment | int | float | range | np.generic) for x in dispatch.leaves(item)):
        raise NoLowering
    x = tensor(item)
    if x.dtype.kind == "c" or x.dtype == np.float16:
        raise NoLowering
    return x


def _floating(x: Any) -> Any:
    return x if x.dtype.kind == "f" else tensor(x, FLOAT64)


def _evaluate(family: Family, name: str, args: Args, kwargs: Kwargs) -> Tensor:
    """Traces a method. Its formula runs on all elements, with harmless ones in place of those that SciPy skips."""
    if not args:
        raise NoLowering
    operands = [_real(item) for item in (args[0], *_parameters(family, args[1:], kwargs))]
    x, *given, loc, scale = operands
    shape, shapes = broadcast_shapes(*(each.dims for each in operands)), [_floating(each) for each in given]
    has_valid_shapes = family.is_valid(*shapes)
    support = family.support[0], family.upper(*shapes) if family.upper else family.support[1]
    harmless = [select(has_valid_shapes, each, 1) for each in shapes]

    def formula(point: Tensor, is_needed: Any) -> Any:
        return family.formulas[name](select(is_needed, point, 0.5 if is_fraction else 0), *harmless)

    is_fraction, is_valid = name in ("ppf", "isf") or not family.is_discrete, has_valid_shapes & (scale > 0)
    if name in ("ppf", "isf"):
        value = _quantile(family, name, formula, _floating(x), loc, scale, support, is_valid & (loc == loc))
    elif family.is_discrete:
        value = _of_count(name, formula, _floating(x - loc), support, is_valid)
    else:
        value = _of_point(family, name, formula, tensor((x - loc) / scale, FLOAT64), scale, support, is_valid)
    return result(spread(tensor(value, FLOAT64).value, shape))


def _quantile(
    family: Family, name: str, formula: Callee, q: Any, loc: Any, scale: Any, support: Args, is_valid: Any
) -> Any:
    def placed(x: Any) -> Any:
        return x + loc if family.is_discrete else x * scale + loc

    ends = [placed(tensor(end, FLOAT64)) for end in (support[0] - family.is_discrete, support[1])]
    at_zero, at_one = ends if name == "ppf" else ends[::-1]
    is_inside = is_valid & (q > 0) & (q < 1)
    edge = select(is_valid & (q == 0), at_zero, select(is_valid & (q == 1), at_one, np.nan))
    return select(is_inside, placed(formula(q, is_inside)), edge)


def _of_point(family: Family, name: str, formula: Callee, x: Any, scale: Any, support: Args, is_valid: Any) -> Any:
    (low, high), (below, above) = support, _OUTSIDE[name]
    is_closed = name.endswith("pdf") and not family.is_open
    is_inside = is_valid & ((x >= low) & (x <= high) if is_closed else (x > low) & (x < high))
    value = formula(x, is_inside)
    value = value / scale if name == "pdf" else value - np.log(scale) if name == "logpdf" else value
    return select(is_inside, value, select(is_valid & (x == x), select(x >= high, above, below), np.nan))


def _of_count(name: str, formula: Callee, k: Any, support: Args, is_valid: Any) -> Any:
    (low, high), (below, above) = support, _OUTSIDE[name]
    is_inside = is_valid & (k >= low) & ((k <= high) & (np.floor(k) == k) if name.endswith("pdf") else k < high)
    value = formula(k, is_inside)
    # Here alone, SciPy lets a count beyond the support win over invalid parameters.
    is_known = is_valid | (k >= high) if name == "logcdf" else is_valid
    edge = select(is_known & (k == k), select(k >= high, above, below), np.nan)
    return select(is_inside, value if name.startswith("log") else np.clip(value, 0, 1), edge)


def _lowered_or(lower: Callable[[Args, Kwargs], Any], otherwise: Callable[[], Callee]) -> Callee:
    """Makes a method that is traced by `lower`. If that has no lowering, `otherwise` gives the method to use."""

    def attempt(*args: object, **kwargs: object) -> Any:
        with contextlib.suppress(NoLowering):
            return lower(args, kwargs)
        return otherwise()(*args, **kwargs)

    def method(*args: object, **kwargs: object) -> Any:
        args, kwargs = dispatch.mapped(current().plain, (args, kwargs))
        return dispatch.decided(attempt, *args, **kwargs)

    return method


def _require_own_method(item: Foreign, name: str) -> None:
    if name in vars(item.real_):
        refuse(f"{item.path_.label}.{name} has been replaced")
    current().guards.require(name, "not in", item.path_.attr("__dict__"), f"{item.path_.label}.{name} is not replaced")


class _Distribution(Foreign):
    """A distribution such as `scipy.stats.norm`. What has no formula is traced as for any library's object."""

    @property
    def family_(self) -> Family:
        return FAMILIES[type(self.real_).__name__.removesuffix("_gen")]

    def __getattr__(self, name: str) -> Any:
        if not _formula_name(self.family_, name):
            return super().__getattr__(name)
        return _lowered_or(functools.partial(self.lower_, name), functools.partial(super().__getattr__, name))

    def lower_(self, method: str, args: Args, kwargs: Kwargs) -> Tensor:
        real, family, guards = self.real_, self.family_, current().guards
        name = _formula_name(family, method)
        # Another instance of the same class may have other ends, or another value for bad parameters.
        if not name or (real.a, real.b) != family.support or real.badvalue is not np.nan:
            raise NoLowering
        about = f"{self.path_.label} has its usual support"
        guards.require(self.path_.attr("a"), "==", real.a, about)
        guards.require(self.path_.attr("b"), "==", real.b, about)
        guards.require(self.path_.attr("badvalue"), "is", np.nan, f"{self.path_.label} gives NaN for bad parameters")
        _require_own_method(self, method)
        return _evaluate(family, name, args, kwargs)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        try:
            _parameters(self.family_, args, kwargs)
        except NoLowering:
            refuse(f"{self.path_.label} does not take these parameters")
        name = "rv_discrete_frozen" if self.family_.is_discrete else "rv_continuous_frozen"
        return _made_class(getattr(sys.modules[_INFRASTRUCTURE], name))(self, args, kwargs)


class _OutsideFrozen(Foreign):
    """A frozen distribution from outside the function. Its parameters are read like any other state."""

    def __getattr__(self, name: str) -> Any:
        def lower(args: Args, kwargs: Kwargs) -> Tensor:
            dist = read_attribute(self.real_, self.path_, "dist")
            if not isinstance(dist, _Distribution) or len(args) != 1 or kwargs:
                raise NoLowering
            _require_own_method(self, name)
            held = [read_attribute(self.real_, self.path_, part) for part in ("args", "kwds")]
            positional, named = dispatch.mapped(current().plain, held)
            return dist.lower_(name, (*args, *positional), named)

        if name not in (*_TAILS_AND_QUANTILES, "pdf", "logpdf", "pmf", "logpmf") or not hasattr(self.real_, name):
            return super().__getattr__(name)
        return _lowered_or(lower, functools.partial(super().__getattr__, name))


class _MadeFrozen(Holder, Rebuilt):
    """A frozen distribution that traced code has made. It only passes its parameters on, and cannot be changed."""

    def __init__(self, dist: _Distribution, args: Args, kwargs: Kwargs) -> None:
        vars(self).update(dist_=dist, args_=args, kwargs_=kwargs)

    def __getattr__(self, name: str) -> Any:
        if not _formula_name(self.dist_.family_, name):
            if name.startswith("__") or name.endswith("_"):
                raise AttributeError(name)
            refuse(f"`{name}` cannot be traced on a distribution that the function froze")
        return lambda x: getattr(self.dist_, name)(x, *self.args_, **self.kwargs_)

    def __setattr__(self, name: str, value: object) -> None:
        refuse("changing a frozen distribution cannot be traced")

    def __repr__(self) -> str:
        refuse("the text of a frozen distribution cannot be traced")

    def _held_(self) -> list[Any]:
        return [*self.args_, *self.kwargs_.values()]

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return operator.call, (self.dist_, *self.args_), self.kwargs_


@functools.cache
def _made_class(real: type) -> type[_MadeFrozen]:
    return type(real.__name__, (_MadeFrozen,), {"stands_for_": real})


def _stand_in(real: object, path: Path) -> Foreign:
    name = type(real).__name__
    if name.endswith("_gen") and name.removesuffix("_gen") in FAMILIES:
        return _Distribution(real, path)
    if name in ("rv_continuous_frozen", "rv_discrete_frozen"):
        return _OutsideFrozen(real, path)
    raise NoLowering


STAND_IN_MAKERS.update(
    dict.fromkeys(["scipy.stats._continuous_distns", "scipy.stats._discrete_distns", _INFRASTRUCTURE], _stand_in)
)
