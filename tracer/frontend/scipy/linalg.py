"""The factorizations and solvers of `scipy.linalg`, which kernels hand straight to LAPACK.

LAPACK has no gradient and no form in a file. Where one of those is wanted, the lowerings of `np.linalg` serve instead.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements_by_name
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import may_be_differentiated
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Integer
from tracer.frontend.core.values import Traced, TracedArray, TracedNumber, from_dim, new_array
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.custom_gradients import root_of_squares, with_gradient_of
from tracer.frontend.numpy.basics.operands import array, require, size_of, tensor
from tracer.frontend.numpy.basics.routines import is_exported, run_routine
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.numpy.linalg import factorizations
from tracer.frontend.numpy.linalg.factors import are_wanted
from tracer.frontend.recording.recording import recording
from tracer.frontend.scipy import gradients, tridiagonal
from tracer.frontend.scipy.lapack import (
    INT32,
    Written,
    by_columns,
    columns_of,
    is_by_columns,
    lapack,
    matrices,
    order_of,
    require_finite,
    room,
)
from tracer.ir.graph import FLOAT64, Array

_lowers = functools.partial(implements_by_name, "scipy.linalg")
_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}
# In a larger matrix, SciPy's own search for structure can save more than a call into Python costs.
_LARGEST_DIRECT = 48
# A shorter tridiagonal system would not repay the time that it takes to compile loops of our own.
_FEWEST_FROM_BOTH_ENDS = 1000
_DEFINITE = np.array([[2.0, 1.0], [1.0, 2.0]])


def _avoids_lapack() -> bool:
    return may_be_differentiated() or is_exported()


def _is_transposed(trans: Integer | str) -> bool:
    if (key := trans if isinstance(trans, str) else operator.index(trans)) not in _TRANSPOSES:
        raise NoLowering(f"trans={key!r}")
    return _TRANSPOSES[key]


def _triangle(a: TracedArray, lower: Flag) -> tuple[TracedArray, str, bool]:
    """The form of `a` that needs no copy, the triangle of it to read, and whether LAPACK then sees a transpose."""
    is_turned = not is_by_columns(a)
    return a if is_turned else a.T, "L" if bool(lower) != is_turned else "U", is_turned


@_lowers("solve_triangular")
def _solve_triangular(
    _: object,
    /,
    a: ArrayLike,
    b: ArrayLike,
    trans: Integer | str = 0,
    lower: Flag = False,
    unit_diagonal: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> TracedArray:
    x, y = matrices(a, b, check_finite=check_finite, overwrites=overwrite_b)
    n, is_transposed = order_of(x, y), _is_transposed(trans)
    if _avoids_lapack():
        part: Any = np.tril(x) if lower else np.triu(x)
        part = select(call(np.eye, x.shape[0], dtype=bool), 1, part) if unit_diagonal else part
        triangle = "lower" if bool(lower) != is_transposed else "upper"
        return by_columns(array(factorizations.solve(part.T if is_transposed else part, y, triangle)).T)
    held, triangle, is_turned = _triangle(x, lower)
    letters = triangle, "T" if is_transposed != is_turned else "N", "U" if unit_diagonal else "N"
    solution, info = lapack("trtrs", x.dtype, *letters, n, columns_of(y), held, n, Written(y.T), n)
    require(info == 0, LinAlgError("singular matrix: resolution failed at a diagonal"))
    return by_columns(solution)


def _cholesky_like(sample: Array, x: TracedArray, lower: Flag) -> TracedArray:
    """The factor of `x`, in the form of `sample`, which is SciPy's own factor of `_DEFINITE`.

    Releases of SciPy differ in the layout, and in whether they clear the other triangle.
    """
    n, is_cleared = order_of(x), not sample.all()
    if _avoids_lapack():
        is_kept = ~call(np.tri, x.shape[0], dtype=bool)
        factor = select(is_kept if lower else is_kept.T, x, np.linalg.cholesky(x, upper=not lower)).T
    else:
        factor, info = lapack("potrf", x.dtype, "L" if lower else "U", n, Written(x.T), n)
        require(info == 0, LinAlgError("a leading minor of the array is not positive definite"))
    factor = array((np.triu(factor) if lower else np.tril(factor)) if is_cleared else factor)
    return by_columns(factor) if sample.flags.f_contiguous else new_array(factor.T.value)


@_lowers("cho_factor")
def _cho_factor(
    real: Callable[..., Any], /, a: ArrayLike, lower: Flag = False, overwrite_a: Flag = False, check_finite: Flag = True
) -> tuple[TracedArray, Any]:
    (x,) = matrices(a, check_finite=check_finite, overwrites=overwrite_a)
    sample, flag = real(_DEFINITE, lower.known() if isinstance(lower, Traced) else lower)
    return _cholesky_like(sample, x, lower), array(flag).copy() if isinstance(flag, np.ndarray) else flag


@_lowers("cholesky")
def _cholesky(
    real: Callable[..., Any], /, a: ArrayLike, lower: Flag = False, overwrite_a: Flag = False, check_finite: Flag = True
) -> TracedArray:
    (x,) = matrices(a, check_finite=check_finite, overwrites=overwrite_a)
    return _cholesky_like(real(_DEFINITE, bool(lower)), x, lower)


@_lowers("cho_solve")
def _cho_solve(
    _: object, /, c_and_lower: Sequence[Any], b: ArrayLike, overwrite_b: Flag = False, check_finite: Flag = True
) -> TracedArray:
    c, lower = c_and_lower
    x, y = matrices(c, b, check_finite=check_finite, overwrites=overwrite_b)
    n = order_of(x, y)
    if _avoids_lapack():
        half = _solve_triangular(_, x, y, int(not lower), lower, check_finite=False)
        return _solve_triangular(_, x, half, int(bool(lower)), lower, check_finite=False)
    held, triangle, _ = _triangle(x, lower)
    return by_columns(lapack("potrs", x.dtype, triangle, n, columns_of(y), held, n, Written(y.T), n)[0])


def _factored(x: TracedArray) -> list[Any]:
    """The LU factors as LAPACK holds them, its pivots, which count from 1, and its `info`."""
    rows, columns = x.dims
    return lapack("getrf", x.dtype, rows, columns, Written(x.T), rows, room(INT32, sizes.minimum(rows, columns)))


def _substituted(factors: TracedArray, pivots: TracedArray, y: TracedArray, is_transposed: bool) -> TracedArray:
    n, letter = y.dims[0], "T" if is_transposed else "N"
    return by_columns(lapack("getrs", y.dtype, letter, n, columns_of(y), factors, n, pivots, Written(y.T), n)[0])


@_lowers("lu_factor")
def _lu_factor(_: object, /, a: ArrayLike, overwrite_a: Flag = False, check_finite: Flag = True) -> tuple[Any, Any]:
    (x,) = matrices(a, check_finite=check_finite, overwrites=overwrite_a)
    if x.ndim != 2:
        raise NoLowering("this shape")
    factors, pivots, info = _factored(x)
    require(info == 0, Deoptimize("SciPy warns of a singular matrix"))
    if are_wanted(x):
        factors = array(gradients.with_lu_gradient(x, factors.T, pivots - 1)).T
    return by_columns(factors), pivots - 1


@_lowers("lu_solve")
def _lu_solve(
    _: object,
    /,
    lu_and_piv: Sequence[Any],
    b: ArrayLike,
    trans: Integer = 0,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> TracedArray:
    lu, piv = lu_and_piv
    (x, y), pivots = matrices(lu, b, check_finite=False, overwrites=overwrite_b), array(piv)
    if pivots.ndim != 1 or pivots.dtype.kind != "i" or isinstance(trans, str):
        raise NoLowering("these pivots or this `trans`")
    if check_finite:
        require_finite(y)
    n = order_of(x, y)
    sizes.require_equal(pivots.dims[0], n, ValueError("the number of pivots is not that of the rows"))
    # A pivot that is out of range would make LAPACK write outside the array.
    rows = array(np.clip(array(pivots, np.int64), 0, from_dim(n - 1)) + 1, INT32)
    solution = _substituted(x.T, rows, y, is_transposed := _is_transposed(trans))
    if are_wanted(x, y):
        return array(with_gradient_of(solution, gradients.lu_solution(x, rows - 1, y, is_transposed)))
    return solution


def _require_bands(bands: TracedArray, y: TracedArray) -> None:
    if bands.ndim != 2 or bands.dims[1] == 1:
        raise NoLowering("this shape")
    sizes.require_equal(bands.dims[1], y.dims[0], ValueError("shapes of ab and b are not compatible."))
    sizes.require_at_least(y.dims[0], 2, Deoptimize("a banded matrix has one column"))


@_lowers("solve_banded")
def _solve_banded(
    _: object,
    /,
    l_and_u: Sequence[Integer],
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
) -> TracedArray:
    below, above = map(operator.index, l_and_u)
    bands, y = matrices(ab, b, check_finite=check_finite, overwrites=overwrite_ab or overwrite_b)
    _require_bands(bands, y)
    if min(below, above) < 0:
        raise NoLowering("a negative number of diagonals")
    error = ValueError("invalid values for the number of lower and upper diagonals")
    sizes.require_equal(bands.dims[0], below + above + 1, error)
    solution = _banded_solution(below, above, bands, y, bool(check_finite))
    return gradients.with_banded_gradient(solution, _banded_solution, below, above, bands, y)


def _banded_solution(
    below: int, above: int, bands: TracedArray, y: TracedArray, is_finite: bool = False
) -> TracedArray:
    n = y.dims[0]
    if below == above == 1:
        is_long = y.ndim == 1 and is_finite and sizes.surely(n, _FEWEST_FROM_BOTH_ENDS)
        return array((tridiagonal.solve_long if is_long else tridiagonal.with_pivoting)(bands, y))
    # Pivoting fills as many more diagonals as there are below the main one.
    padded, height = Written(array(np.pad(bands, ((below, 0), (0, 0)))).T), 2 * below + above + 1
    arguments = n, below, above, columns_of(y), padded, height, room(INT32, n), Written(y.T), n
    *_, solution, info = lapack("gbsv", y.dtype, *arguments)
    require(info == 0, LinAlgError("singular matrix"))
    return by_columns(solution)


@_lowers("solveh_banded")
def _solveh_banded(
    _: object,
    /,
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: Flag = False,
    overwrite_b: Flag = False,
    lower: Flag = False,
    check_finite: Flag = True,
) -> TracedArray:
    bands, y = matrices(ab, b, check_finite=check_finite, overwrites=overwrite_ab or overwrite_b)
    _require_bands(bands, y)
    n, count, height = y.dims[0], columns_of(y), sizes.fixed(bands.dims[0])
    if height == 2:
        diagonals = map(Written, (bands[0], bands[1, :-1]) if lower else (bands[1], bands[0, 1:]))
        *_, solution, info = lapack("ptsv", y.dtype, n, count, *diagonals, Written(y.T), n)
    else:
        arguments = "L" if lower else "U", n, height - 1, count, Written(bands.T), height, Written(y.T), n
        *_, solution, info = lapack("pbsv", y.dtype, *arguments)
    require(info == 0, LinAlgError("a leading minor is not positive definite"))
    if not are_wanted(bands, y):
        return by_columns(solution)
    whole = gradients.mirrored_bands(bands, height - 1, bool(lower))
    return gradients.with_banded_gradient(by_columns(solution), _banded_solution, height - 1, height - 1, whole, y)


def _general_solution(x: TracedArray, y: TracedArray) -> TracedArray:
    """Solves by LU factors. A matrix that is nearly singular is left to SciPy, which may warn of it."""
    if _avoids_lapack():
        return new_array(array(np.linalg.solve(x, y)).value, None if y.ndim > 1 else ())
    n, dtype, (factors, pivots, info) = x.dims[0], x.dtype, _factored(x)
    work = room(dtype), room(dtype, 4 * n), room(INT32, n)
    norm = np.fmin(abs(x).sum(0).max(), np.finfo(dtype).max)
    reciprocal, *_ = lapack("gecon", dtype, "1", n, factors, n, norm, *work)
    is_sound = (info == 0) & (reciprocal > 16 * np.finfo(dtype).eps)
    require(is_sound, Deoptimize("SciPy may raise or warn for a matrix that is nearly singular"))
    return new_array(_substituted(factors, pivots, y, False).value, None if y.ndim > 1 else ())


def _is_direct(x: TracedArray, assume_a: str | None) -> bool:
    """Whether `_general_solution` serves. It may hand a call back to Python, which an effect would prevent."""
    if assume_a not in (None, "gen", "general"):
        return False
    return _avoids_lapack() or (not recording().expects_effects and sizes.surely(_LARGEST_DIRECT, x.dims[0]))


def _by_scipy(function: Callable[..., Any], *operands: TracedArray, **options: object) -> TracedArray:
    """Calls SciPy's own function from the graph, for a result with the type of the last operand."""
    bound, model = functools.partial(function, check_finite=False, **options), operands[-1]
    (value,) = run_routine(function.__name__, bound, operands, (model.dtype, model.dims))
    return new_array(value, None if model.ndim > 1 else ())


@_lowers("solve")
def _solve(
    function: Callable[..., Any],
    /,
    a: ArrayLike,
    b: ArrayLike,
    lower: Flag = False,
    overwrite_a: Flag = False,
    overwrite_b: Flag = False,
    check_finite: Flag = True,
    assume_a: str | None = None,
    transposed: Flag = False,
) -> TracedArray:
    x, y = matrices(a, b, check_finite=check_finite, overwrites=overwrite_a or overwrite_b)
    if x.dims == (1, 1) and y.dims[0] != 1:
        raise NoLowering("one number for the matrix")
    order_of(x, y)
    if _is_direct(x, assume_a):
        return _general_solution(x.T if transposed else x, y)
    solution = _by_scipy(function, x, y, lower=bool(lower), assume_a=assume_a, transposed=bool(transposed))
    if are_wanted(x, y):
        read = gradients.as_assumed(x, assume_a, bool(lower))
        return array(with_gradient_of(solution, factorizations.solve(read.T if transposed else read, y)))
    return solution


@_lowers("inv")
def _inv(
    function: Callable[..., Any], /, a: ArrayLike, overwrite_a: Flag = False, check_finite: Flag = True
) -> TracedArray:
    (x,) = matrices(a, check_finite=check_finite, overwrites=overwrite_a)
    n = from_dim(order_of(x))
    return (
        _general_solution(x, array(call(np.eye, n, dtype=x.dtype))) if _is_direct(x, None) else _by_scipy(function, x)
    )


@_lowers("det")
def _det(_: object, /, a: ArrayLike, overwrite_a: Flag = False, check_finite: Flag = True) -> Any:
    (x,) = matrices(a, check_finite=check_finite, overwrites=overwrite_a)
    n = order_of(x)
    if _avoids_lapack():
        return np.linalg.det(array(x, FLOAT64))
    factors, pivots, info = _factored(x.T)
    diagonal = array(np.diagonal(factors), FLOAT64)
    # In order, as in SciPy, since that decides whether the product overflows on the way.
    product = np.cumprod(select(pivots == positions(n) + 1, diagonal, -diagonal))[-1]
    return select(info == 0, product, 0)


@_lowers("norm")
def _norm(
    _: object, /, a: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: Flag = False, check_finite: Flag = True
) -> Any:
    x = array(a)
    if check_finite:
        require_finite(x)
    is_whole = x.dtype.char in "fdFD" and axis is None and not keepdims and 0 not in x.dims
    if is_whole and x.ndim == 2 and ord in (1, np.inf):
        raise NoLowering("this norm, whose type depends on the layout")
    if not (is_whole and x.ndim == 1 and ord in (None, 2)):
        return call(np.linalg.norm, x, ord, axis, keepdims)
    sizes.require_at_least(size_of(x), 1, Deoptimize("the norm of an empty vector has another type"))
    # The scale is a power of two that keeps the squares from overflowing or vanishing.
    size = abs(array(x, np.promote_types(x.dtype, FLOAT64)))
    peak = size.max()
    scale = select(peak > 2.0**400, 2.0**-600, select(peak < 2.0**-400, 2.0**600, 1.0))
    length = root_of_squares(np.square(size * scale).sum()) / scale
    return TracedNumber(tensor(tensor(length, x.real.dtype), FLOAT64).value)
