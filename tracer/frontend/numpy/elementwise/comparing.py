"""Compares whole arrays or within a tolerance, and finds or replaces infinities and NaNs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import call, implements
from tracer.frontend.core.types import ArrayLike, Flag, Operand
from tracer.frontend.core.values import Tensor, from_dim, new_array
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes
from tracer.frontend.numpy.basics.numbers import to_bool
from tracer.frontend.numpy.basics.operands import array, tensor
from tracer.frontend.numpy.basics.ufuncs import result_type, weak_type


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Operand = 1e-05, atol: Operand = 1e-08, equal_nan: Flag = False) -> Tensor:
    x = a if weak_type(a) else tensor(a)
    y = call(float, b) if weak_type(b) is int else b if weak_type(b) else tensor(b, result_type(b, 1.0))
    close = call(np.less_equal, abs(x - y), atol + rtol * abs(y)) & call(np.isfinite, y) | (x == y)
    return tensor(close | ((x != x) & (y != y)) if equal_nan else close)


@implements(np.allclose)
def _allclose(a: ArrayLike, b: ArrayLike, rtol: Operand = 1e-05, atol: Operand = 1e-08, equal_nan: Flag = False) -> Any:
    return to_bool(_isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal)
def _array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: Flag = False) -> Any:
    x, y = array(a1), array(a2)
    if x.ndim != y.ndim or any(sizes.equal(*pair) is False for pair in zip(x.dims, y.dims)):
        return False
    # Where only the run can tell whether the shapes match, compare what the two have in common.
    common = tuple(map(sizes.minimum, x.dims, y.dims))
    first, second = (new_array(sizes.conform(z.value, common)) for z in (x, y))
    same = ((first == second) | ((first != first) & (second != second) if equal_nan else False)).all()
    for pair in zip(x.dims, y.dims):
        same &= tensor(from_dim(pair[0])) == from_dim(pair[1])
    return to_bool(same)


@implements(np.array_equiv)
def _array_equiv(a1: ArrayLike, a2: ArrayLike) -> Any:
    a, b = array(a1), array(a2)
    try:
        broadcast_shapes(a.dims, b.dims)
    except ValueError:
        return False
    return to_bool((a == b).all())


def _is_infinity(infinity: float, x: ArrayLike, out: Any = None) -> Any:
    if tensor(x).dtype.kind == "c":
        raise TypeError("This operation is not supported for complex values because it would be ambiguous.")
    return np.equal(tensor(x), infinity, out=out)


implements(np.isposinf)(functools.partial(_is_infinity, np.inf))
implements(np.isneginf)(functools.partial(_is_infinity, -np.inf))


@implements(np.nan_to_num)
def _nan_to_num(
    x: ArrayLike,
    copy: Flag = True,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Any:
    target = call(np.array, x, copy=copy)
    for part in {"f": [target], "c": [target.real, target.imag]}.get(target.dtype.kind, []):
        limits = np.finfo(part.dtype)
        masks = part != part, part == np.inf, part == -np.inf
        fills = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        for mask, fill in zip(masks, fills):
            np.copyto(part, fill, where=mask)
    return target if target.ndim else target[()]
