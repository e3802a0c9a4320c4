"""Composes `pinv`, `lstsq` and their kin of `svd` and `eigh`, for a file, which cannot call LAPACK, or a gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, from_dim, new_array
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.operands import array, tensor
from tracer.frontend.numpy.basics.routines import is_exported, trimmed
from tracer.frontend.numpy.linalg import factors
from tracer.ir.dims import Shape
from tracer.ir.graph import BOOL, FLOAT64, INT64, TensorType
from tracer.ir.primitives.routines import MOST_ROTATED, Decomposition, Gufunc, rotated_size

EPSILON = float(np.finfo(np.float64).eps)


def _varies(x: Tensor) -> bool:
    return current().evaluate(x.value, through_loops=False) is None


def is_for_file(what: str, x: Tensor, *others: Tensor) -> bool:
    """Whether a file has to compute `what` of the matrices `x`. Refuses if it cannot."""
    if not is_exported() or not any(map(_varies, (x, *others))):
        return False
    if any(operand.dtype.kind == "c" for operand in (x, *others)):
        refuse(f"{what} of complex numbers has no form in standard ONNX operators")
    if _varies(x) and rotated_size(*x.dims[-2:]) is None:
        limit = f"a fixed number of rows or of columns, at most {MOST_ROTATED}"
        refuse(f"{what} exports only for matrices with {limit}, and these are {x.dims[-2]} by {x.dims[-1]}")
    return True


def is_composed(what: str, x: Tensor, *others: Tensor) -> bool:
    """Whether `what` of the matrices `x` is to be computed by the functions of this module."""
    return is_for_file(what, x, *others) or factors.are_wanted(x, *others)


def by_gufunc(name: str, function: Callable[..., Any], x: Tensor, *shapes: Shape, **options: Any) -> list[Any]:
    """The float64 results of a function that only runs NumPy's loop `name`. Kernels call that loop themselves."""
    routine, types = Gufunc(name, functools.partial(function, **options)), [TensorType(FLOAT64, s) for s in shapes]
    return [*map(new_array, current().routine(routine, [tensor(x, FLOAT64).value], types, function.__name__))]


def triangle(UPLO: str) -> str:
    return "lo" if UPLO in ("L", "l") else "up"


def _decomposed(routine: Decomposition, x: Tensor, *shapes: Shape) -> list[Any]:
    trace, doubles = current(), tensor(x, FLOAT64)
    is_finite = tensor(np.isfinite(doubles).all())
    trace.check(is_finite.value, LinAlgError(f"{routine.name} of a matrix that is not finite"))
    types = [*(TensorType(FLOAT64, shape) for shape in shapes), TensorType(BOOL)]
    *results, has_converged = trace.routine(routine, [doubles.value], types, routine.name)
    trace.check(has_converged, LinAlgError(f"{routine.name} did not converge"))
    return [*map(new_array, results)]


def eigh(x: Any, UPLO: str = "L") -> list[Any]:
    """The values and vectors, in float64."""
    lower: Any = np.tril(x if UPLO.upper() == "L" else x.mT)
    n = rotated_size(*x.dims[-2:]) or x.dims[-1]
    shape = (*x.dims[:-2], n, n)
    if is_exported():
        found = _decomposed(Decomposition("eigh"), new_array(sizes.conform(lower.value, shape)), shape[:-1], shape)
    else:
        found = by_gufunc(f"eigh_{triangle(UPLO)}", np.linalg.eigh, x, shape[:-1], shape, UPLO=UPLO)
    return factors.of_symmetric(lower, *found)


def svd_shapes(x: Tensor, is_full: bool) -> list[Shape]:
    *batch, rows, columns = x.dims
    rank = sizes.minimum(rows, columns)
    left, right = (rows, columns) if is_full else (rank, rank)
    return [(*batch, rows, left), (*batch, rank), (*batch, right, columns)]


def svd(x: Tensor, is_full: bool = False, hermitian: bool = False) -> list[Any]:
    """The three factors, in float64."""
    if hermitian:
        sizes.require_equal(x.dims[-2], x.dims[-1], LinAlgError("Last 2 dimensions of the array must be square"))
        values, vectors = eigh(x)
        order = np.argsort(abs(values), stable=True)[..., ::-1]
        values, u = np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)
        return [u, abs(values), (u * np.copysign(1.0, values)[..., None, :]).mT]
    if is_exported():
        found = _decomposed(Decomposition("svd", is_full), x, *svd_shapes(x, is_full))
    else:
        name = "svd_f" if is_full else "svd_s"
        found = by_gufunc(name, np.linalg.svd, x, *svd_shapes(x, is_full), full_matrices=is_full)
    return factors.singular(x, *found)


def _precision(x: Tensor) -> Any:
    return np.float32 if x.dtype == np.float32 else np.float64


def _default_rtol(x: Tensor, dtype: Any) -> Any:
    rows, columns = (tensor(from_dim(size), np.dtype(dtype)) for size in x.dims[-2:])
    return np.maximum(rows, columns) * np.finfo(dtype).eps


def _cutoff(values: Any, rtol: Any) -> Any:
    return array(rtol)[..., None] * values.max(-1, keepdims=True, initial=0)


def _divided(x: Any, values: Any, is_kept: Any) -> Any:
    return np.where(is_kept[..., None], x / values[..., None], 0)


def pinv(x: Tensor, rcond: Any = None, hermitian: bool = False, **more: Any) -> Any:
    is_exact = rcond is None and more.get("rtol") is None
    if rcond is None:
        rcond = more.get("rtol", 1e-15)
    u, values, vt = svd(x, hermitian=hermitian)
    rounded = values.astype(_precision(x))
    is_kept = rounded > _cutoff(rounded, _default_rtol(x, x.dtype) if rcond is None else rcond)
    inverse = vt.mT @ _divided(u.mT, values, is_kept)
    return _as_pseudo_inverse(factors.symmetric(x) if hermitian else x, inverse) if is_exact else inverse


def _as_pseudo_inverse(x: Tensor, inverse: Tensor) -> Any:
    """With the default tolerance only rounding errors are cut off, so a simpler rule than that of `svd` holds."""
    if not factors.are_wanted(x):
        return inverse
    return factors.marked("pinv", new_array(sizes.conform(x.value, inverse.mT.dims)), [inverse])[0]


def matrix_rank(x: Tensor, tol: Any = None, hermitian: bool = False, rtol: Any = None) -> Any:
    values = svd(x, hermitian=hermitian)[1].astype(_precision(x))
    if tol is not None:
        return (values > array(tol)[..., None]).sum(-1)
    return (values > _cutoff(values, _default_rtol(x, values.dtype) if rtol is None else rtol)).sum(-1)


def cond(x: Tensor, p: object) -> Any:
    if p not in (None, 2, -2):
        refuse(f"cond with p={p!r} has no form in standard ONNX operators")
    sizes.require_at_least(x.dims[-1] * x.dims[-2], 1, LinAlgError("cond is not defined on empty arrays"))
    values = svd(x)[1].astype(_precision(x))
    ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return np.where(np.isnan(ratio), np.inf, ratio)


def lstsq(x: Any, y: Any, rcond: Any = None, is_default: bool = False) -> list[Any]:
    """`is_default` says that `rcond` is the default of the caller's own routine."""
    u, values, vt = svd(x)
    rtol = _default_rtol(x, np.float64) if rcond is None else tensor(rcond, FLOAT64)
    # LAPACK takes its own precision in place of any other tolerance.
    is_kept = values > _cutoff(values, np.where((rtol > 0) & (rtol < 1), rtol, EPSILON / 2))
    right = (y[:, None] if y.ndim == 1 else y).astype(FLOAT64)
    right = new_array(sizes.conform(right.value, (x.dims[0], right.dims[1])))
    along, rank = u.T @ right, is_kept.sum()
    solution, residuals = vt.T @ _divided(along, values, is_kept), np.square(right - u @ along).sum(0)
    if (rcond is None or is_default) and factors.are_wanted(x):
        model = _as_pseudo_inverse(x, vt.T @ _divided(u.T, values, is_kept)) @ right
        solution = with_gradient_of(solution, model)
        residuals = with_gradient_of(residuals, np.square(right - x @ model).sum(0))
    count = tensor((rank == x.shape[1]) & (rank < x.shape[0]), INT64) * right.shape[1]
    return [solution[:, 0] if y.ndim == 1 else solution, trimmed(residuals.value, count.value), rank, values]
