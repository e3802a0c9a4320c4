"""`np.linalg`. The factorizations are NumPy's own, from LAPACK."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.ir.dims import Shape
from tracer.ir.graph import FLOAT64
from tracer.numpy_api.operands import array, as_axes, as_dtype, broadcast_shapes, tensor
from tracer.numpy_api.routines import implements_with_routine, run_routine
from tracer.numpy_api.shapes import moveaxis
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import NoLowering, call, implements
from tracer.tracing.values import Tensor, TracedArray, result


def _matrices(a: Any) -> TracedArray:
    x = array(a)
    if x.ndim < 2:
        raise np.linalg.LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    return x


def _square(a: Any) -> TracedArray:
    x = _matrices(a)
    sizes.require_equal(x.dims[-2], x.dims[-1], np.linalg.LinAlgError("Last 2 dimensions of the array must be square"))
    return x


def _lapack(function: Callable[..., Any], operands: Sequence[Tensor], shapes: Sequence[Shape], **options: Any) -> Any:
    """A call on matrices of one element shows the dtypes of the results and the tuple that holds them."""
    bound = functools.partial(function, **options)
    model = bound(*(np.ones((1, 1), x.dtype) for x in operands))
    dtypes = [as_dtype(part.dtype) for part in (model if isinstance(model, tuple) else [model])]
    values = run_routine(function.__name__, bound, operands, *zip(dtypes, shapes))
    ordered = all(layout.is_c_ordered(x.dims, x.strides_hint) for x in operands)
    results = [result(value, () if ordered or value.ndim < 2 else None) for value in values]
    return type(model)(*results) if isinstance(model, tuple) else results[0]


@implements_with_routine(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    x, y = _square(a), array(b)
    own = y.dims[-2:]
    if not own:
        raise ValueError("solve: the right-hand side does not have enough dimensions")
    sizes.require_equal(x.dims[-1], own[0], ValueError("solve: the sizes of the operands differ"))
    return _lapack(np.linalg.solve, [x, y], [broadcast_shapes(x.dims[:-2], y.dims[:-2]) + own])


@implements_with_routine(np.linalg.inv)
def _inv(a: Any) -> Any:
    x = _square(a)
    return _lapack(np.linalg.inv, [x], [x.dims])


@implements_with_routine(np.linalg.pinv)
def _pinv(a: Any) -> Any:
    x = _matrices(a)
    return _lapack(np.linalg.pinv, [x], [x.mT.dims])


@implements_with_routine(np.linalg.det)
def _det(a: Any) -> Any:
    x = _square(a)
    return _lapack(np.linalg.det, [x], [x.dims[:-2]])


@implements_with_routine(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    x = _square(a)
    return _lapack(np.linalg.slogdet, [x], [x.dims[:-2]] * 2)


@implements_with_routine(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: Any = False) -> Any:
    x = _square(a)
    return _lapack(np.linalg.cholesky, [x], [x.dims], upper=bool(upper))


@implements_with_routine(np.linalg.eigh)
def _eigh(a: Any, UPLO: Any = "L") -> Any:
    x = _square(a)
    return _lapack(np.linalg.eigh, [x], [x.dims[:-1], x.dims], UPLO=UPLO)


@implements_with_routine(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    x = _square(a)
    return _lapack(np.linalg.eigvalsh, [x], [x.dims[:-1]], UPLO=UPLO)


@implements_with_routine(np.linalg.qr)
def _qr(a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise NoLowering(f"mode={mode!r}")
    x = _matrices(a)
    *batch, rows, columns = x.dims
    inner = rows if mode == "complete" else sizes.minimum(rows, columns)
    shapes = [(*batch, rows, inner), (*batch, inner, columns)]
    return _lapack(np.linalg.qr, [x], shapes[1:] if mode == "r" else shapes, mode=mode)


@implements_with_routine(np.linalg.svd)
def _svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    x = _matrices(a)
    *batch, rows, columns = x.dims
    rank, full, vectors = sizes.minimum(rows, columns), bool(full_matrices), bool(compute_uv)
    shapes = [(*batch, rows, rows if full else rank), (*batch, rank), (*batch, columns if full else rank, columns)]
    return _lapack(np.linalg.svd, [x], shapes if vectors else shapes[1:2], full_matrices=full, compute_uv=vectors)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    x, exponent = _square(a), operator.index(n)
    if exponent == 0:
        identity = call(np.empty_like, x)
        identity[...] = call(np.eye, x.shape[-1], dtype=x.dtype)
        return identity
    if exponent < 0:
        return _matrix_power(_inv(x), -exponent)
    if exponent == 1:
        return x
    half = _matrix_power(x, exponent // 2)
    return half @ half @ x if exponent % 2 else half @ half


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order {order!r} for vectors")
    if order is None or order == 2:
        return np.sqrt((x * x).sum(axes, keepdims=True))
    if order in (np.inf, -np.inf):
        return abs(x).max(axes, keepdims=True, initial=0) if order > 0 else abs(x).min(axes, keepdims=True)
    if order in (0, 1):
        return (abs(x) if order else x != 0).sum(axes, x.dtype, keepdims=True)
    return tensor(abs(x) ** order, x.dtype).sum(axes, keepdims=True) ** (1 / tensor(order, x.dtype))


def _matrix_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    if order in ("nuc", 2, -2):
        singular = _svd(moveaxis(x, axes, (-2, -1)), compute_uv=False)
        norms = singular.sum(-1) if order == "nuc" else singular.max(-1, initial=0) if order == 2 else singular.min(-1)
        return np.expand_dims(norms, axes)
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = abs(x).sum(summed, keepdims=True)
    return sums.max(compared, keepdims=True, initial=0) if order > 0 else sums.min(compared, keepdims=True)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = array(x)
    x, axes = array(x, None if x.dtype.kind == "f" else FLOAT64), as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        norms = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        norms = _matrix_norm(x, ord, axes)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return norms if keepdims else norms.squeeze(axes)[()]
