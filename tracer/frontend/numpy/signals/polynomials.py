"""Arithmetic on coefficients, highest power first, and the evaluations of `np.polynomial.polynomial`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, implements, implements_by_name
from tracer.frontend.core.types import ArrayLike, Flag, Integer
from tracer.frontend.core.values import Traced, TracedArray, from_dim
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, as_size, inexact, matching, tensor
from tracer.frontend.numpy.basics.shapes import moveaxis
from tracer.frontend.numpy.basics.ufuncs import select, weak_type
from tracer.ir.graph import INT64

# NumPy imports it on first use, and so do we.
_MODULE = "numpy.polynomial.polynomial"


def _vector(p: object, scalars_too: bool = False) -> Any:
    if not isinstance(p, StandIn | list | tuple | range | np.ndarray | np.generic | int | float | complex):
        raise NoLowering("a polynomial object")
    x = np.atleast_1d(array(p)) if scalars_too else array(p)
    if x.ndim != 1:
        raise NoLowering("coefficients that are not a vector")
    return x


def _order(m: Traced | int) -> int:
    if int(m) < 0:
        raise ValueError("the order must not be negative")
    return int(m)


@implements(np.vander)
def _vander(x: ArrayLike, N: Integer | None = None, increasing: Flag = False) -> Any:
    base = array(x)
    if base.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    column = tensor(base, np.promote_types(base.dtype, INT64))[:, None]
    is_first = positions(base.dims[0] if N is None else as_size(N)) == 0
    powers = select(is_first, 1, column).cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


@implements(np.polyval)
def _value_at(p: ArrayLike, x: ArrayLike) -> Any:
    points = array(x)
    value = call(np.zeros_like, points)
    for coefficient in array(p):
        value = value * points + coefficient
    return value


@implements(np.polyder)
def _polyder(p: ArrayLike, m: Traced | int = 1) -> Any:
    x = _vector(p)
    for _ in range(_order(m)):
        x = x[:-1] * call(np.arange, x.size - 1, 0, -1)
    return x


@implements(np.polyint)
def _polyint(p: ArrayLike, m: Traced | int = 1, k: ArrayLike | None = None) -> Any:
    x, order, constants = _vector(p), _order(m), _vector(0.0 if k is None else k, scalars_too=True)
    if order > 1 and len(constants) == 1:
        constants = constants * np.ones(order)
    sizes.require_at_least(constants.dims[0], order, ValueError("k must be a scalar or a vector of length 1 or m"))
    for step in range(order):
        x = np.concatenate([x / call(np.arange, x.size, 0, -1), constants[step : step + 1]])
    return x


def _aligned(combine: Callable[..., Any], a1: ArrayLike, a2: ArrayLike) -> Any:
    a, b = _vector(a1, scalars_too=True), _vector(a2, scalars_too=True)
    longest = sizes.maximum(a.dims[0], b.dims[0])
    a, b = (np.concatenate([call(np.zeros, from_dim(longest - x.dims[0]), x.dtype), x]) for x in (a, b))
    return combine(a, b)


implements(np.polyadd)(functools.partial(_aligned, operator.add))
implements(np.polysub)(functools.partial(_aligned, operator.sub))


@implements(np.polymul)
def _polymul(a1: ArrayLike, a2: ArrayLike) -> Any:
    def without_leading_zeros(x: Any) -> Any:
        x = np.concatenate([call(np.zeros, 1, x.dtype), x])
        return x[select(x != 0, positions(x.dims[0]), x.size - 1).min() :]

    return np.convolve(*(without_leading_zeros(_vector(p, scalars_too=True)) for p in (a1, a2)))


def _points(x: ArrayLike) -> Any:
    return x if weak_type(x) else tensor(x)


def _inexact(c: ArrayLike) -> Any:
    return np.atleast_1d(inexact(c))


@implements_by_name(_MODULE, "polyval")
def _polyval(_: object, /, x: ArrayLike, c: ArrayLike, tensor: Flag = True) -> Any:
    points, terms = _points(x), _inexact(c)
    if tensor and isinstance(points, TracedArray):
        terms = terms[(..., *[None] * points.ndim)]
    value = terms[-1] + points * 0
    for term in terms[:-1][::-1]:
        value = term + value * points
    return value


def _in_variables(c: ArrayLike, *variables: ArrayLike) -> Any:
    first, *rest = map(array, variables)
    for other in rest:
        matching(other.value, first.dims, ValueError("the coordinates are incompatible"))
    return functools.reduce(lambda terms, x: _polyval(None, x, terms, False), rest, _polyval(None, first, c))


def _on_grid(c: ArrayLike, *variables: ArrayLike) -> Any:
    return functools.reduce(lambda terms, x: _polyval(None, x, terms), variables, c)


implements_by_name(_MODULE, "polyval2d")(lambda _, /, x, y, c: _in_variables(c, x, y))
implements_by_name(_MODULE, "polyval3d")(lambda _, /, x, y, z, c: _in_variables(c, x, y, z))
implements_by_name(_MODULE, "polygrid2d")(lambda _, /, x, y, c: _on_grid(c, x, y))
implements_by_name(_MODULE, "polygrid3d")(lambda _, /, x, y, z, c: _on_grid(c, x, y, z))


@implements_by_name(_MODULE, "polyvalfromroots")
def _polyvalfromroots(_: object, /, x: ArrayLike, r: ArrayLike, tensor: Flag = True) -> Any:
    points, roots = _points(x), _inexact(r)
    if isinstance(points, TracedArray):
        if not tensor and points.ndim >= roots.ndim:
            raise ValueError("x.ndim must be < r.ndim when tensor == False")
        roots = roots[(..., *[None] * points.ndim)] if tensor else roots
    return (points - roots).prod(0)


@implements_by_name(_MODULE, "polyvander")
def _polyvander(_: object, /, x: ArrayLike, deg: Integer) -> TracedArray:
    base = _inexact(x) + 0.0
    powers = [base * 0 + 1, base][: _order(operator.index(deg)) + 1]
    while len(powers) <= operator.index(deg):
        powers.append(powers[-1] * base)
    return moveaxis(np.stack(powers), 0, -1)
