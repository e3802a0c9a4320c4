"""The eigenvalues, singular values and least squares of `scipy.linalg`. The graph calls SciPy's own functions."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements_by_name
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.types import ArrayLike, Flag
from tracer.frontend.core.values import TracedArray, TracedNumber, from_dim, new_array, result
from tracer.frontend.numpy.basics.custom_gradients import held, with_gradient_of
from tracer.frontend.numpy.basics.operands import require
from tracer.frontend.numpy.basics.routines import run_routine
from tracer.frontend.numpy.linalg import factors, spectra
from tracer.frontend.scipy import gradients
from tracer.frontend.scipy.lapack import matrices, order_of
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import INT64, Array

_lowers = functools.partial(implements_by_name, "scipy.linalg")


def _run(function: Callable[..., Any], operands: Sequence[TracedArray], *shapes: Shape, **options: object) -> Any:
    types = [(operands[0].dtype, shape) for shape in shapes]
    values = run_routine(function.__name__, functools.partial(function, **options), operands, *types)
    results = tuple(result(value, None if value.ndim > 1 else ()) for value in values)
    return results if len(results) > 1 else results[0]


def _sides(x: TracedArray) -> tuple[Dim, Dim, Dim]:
    """The numbers of rows and of columns, and the smaller of them."""
    if x.ndim != 2:
        raise NoLowering("this shape")
    rows, columns = x.dims
    return rows, columns, sizes.minimum(rows, columns)


@_lowers("eigh")
@_lowers("eigvalsh")
def _eigh(
    function: Callable[..., Any],
    /,
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: Flag = True,
    eigvals_only: Flag | None = None,
    check_finite: Flag = True,
    driver: str | None = None,
) -> Any:
    operands = matrices(*([a] if b is None else [a, b]), check_finite=False)
    n = order_of(operands[0])
    options: dict[str, object] = {} if eigvals_only is None else {"eigvals_only": bool(eigvals_only)}
    shapes: list[Shape] = [(n,)] if eigvals_only or function.__name__ == "eigvalsh" else [(n,), (n, n)]
    options |= {"lower": bool(lower), "check_finite": bool(check_finite), "driver": driver}
    if not factors.are_wanted(*operands):
        return _run(function, operands, *shapes, **options)
    # The gradient of the values needs the vectors too.
    found = _run(sys.modules["scipy.linalg"].eigh, operands, (n,), (n, n), **options | {"eigvals_only": False})
    values, vectors = (y.astype(operands[0].dtype) for y in gradients.with_eigh_gradient(operands, bool(lower), *found))
    return (values, vectors) if len(shapes) == 2 else values


@_lowers("svd")
def _svd(
    function: Callable[..., Any],
    /,
    a: ArrayLike,
    full_matrices: Flag = True,
    compute_uv: Flag = True,
    *,
    check_finite: Flag = True,
    lapack_driver: str = "gesdd",
) -> Any:
    (x,) = matrices(a, check_finite=False)
    (rows, columns, rank), full, has_vectors = _sides(x), bool(full_matrices), bool(compute_uv)
    shapes = [(rows, rows if full else rank), (rank,), (columns if full else rank, columns)]
    options = {"full_matrices": full, "compute_uv": has_vectors, "check_finite": bool(check_finite)}
    found = _run(function, [x], *shapes if has_vectors else shapes[1:2], lapack_driver=lapack_driver, **options)
    if not has_vectors:
        return _like_svdvals(found, x)
    return tuple(y.astype(x.dtype) for y in factors.singular(x, *found)) if factors.are_wanted(x) else found


def _like_svdvals(values: TracedArray, x: TracedArray) -> Any:
    return with_gradient_of(values, spectra.svd(x)[1]) if factors.are_wanted(x) else values


@_lowers("svdvals")
def _svdvals(function: Callable[..., Any], /, a: ArrayLike, *, check_finite: Flag = True) -> Any:
    (x,) = matrices(a, check_finite=False)
    return _like_svdvals(_run(function, [x], _sides(x)[2:], check_finite=bool(check_finite)), x)


@_lowers("pinv")
def _pinv(function: Callable[..., Any], /, a: ArrayLike, *, check_finite: Flag = True) -> Any:
    (x,) = matrices(a, check_finite=False)
    found = _run(function, [x], _sides(x)[1::-1], check_finite=bool(check_finite))
    return with_gradient_of(found, spectra.pinv(x, rtol=None)) if factors.are_wanted(x) else found


@_lowers("expm")
def _expm(function: Callable[..., Any], /, A: ArrayLike) -> Any:
    (x,) = matrices(A, check_finite=False)
    found = _run(function, [x], (order_of(x),) * 2)
    return with_gradient_of(found, gradients.exponential(x)) if factors.are_wanted(x) else found


@_lowers("lstsq")
def _lstsq(
    function: Callable[..., Any], /, a: ArrayLike, b: ArrayLike, cond: float | None = None, *, check_finite: Flag = True
) -> Any:
    x, y = matrices(a, b, check_finite=False)
    rows, columns, least = _sides(x)
    is_tall = sizes.at_least(rows, columns + 1)
    if is_tall is None:
        raise NoLowering("a matrix that may be tall or wide")
    options = {"cond": None if cond is None else float(cond), "check_finite": bool(check_finite)}

    def solve(matrix: Array, right: Array) -> tuple[Any, ...]:
        solution, residues, rank, singular = function(matrix, right, lapack_driver="gelsd", **options)
        is_lacking = is_tall and rank < matrix.shape[1]
        return solution, np.zeros(right.shape[1:], right.dtype) if is_lacking else residues, np.int64(rank), singular

    shapes = (columns, *y.dims[1:]), y.dims[1:] if is_tall else (0,), (), (least,)
    types = zip((x.dtype, x.dtype, INT64, x.dtype), shapes)
    solution, residues, rank, singular = run_routine("lstsq", solve, [x, y], *types)
    if is_tall:
        error = Deoptimize("a matrix of deficient rank gives residues of another shape")
        require(result(rank) == from_dim(columns), error)
    if factors.are_wanted(x, y):
        fitted, _, _, values = spectra.lstsq(x, y, np.finfo(x.dtype).eps if cond is None else cond, cond is None)
        solution = with_gradient_of(result(solution), fitted).value
        singular = with_gradient_of(result(singular), values).value
        squares = np.square(x @ fitted - y).sum(0) if is_tall else held(result(residues))
        residues = with_gradient_of(result(residues), squares).value
    # Releases of SciPy differ in the types that they give for one number.
    _, one_residue, one_rank, _ = function(np.ones((2, 1)), np.ones(2))
    as_residues = new_array if isinstance(one_residue, np.ndarray) else result
    as_rank = TracedNumber if isinstance(one_rank, int) else result
    return result(solution, None if y.ndim > 1 else ()), as_residues(residues), as_rank(rank), result(singular)
