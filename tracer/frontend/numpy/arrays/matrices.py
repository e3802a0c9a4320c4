"""Functions that make, read or fill the diagonals and triangles of matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import call, implements, method
from tracer.frontend.core.layers import Layer
from tracer.frontend.core.storage import View, mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, DTypeLike, Flag, Integer, Order, Out
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.arrays.repeats import cycled
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, as_dim, as_order, as_size, tensor
from tracer.frontend.numpy.basics.outputs import fresh, require_apart
from tracer.frontend.numpy.basics.shapes import arranged, narrowed, on_axis
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir import dims
from tracer.ir.dims import Dim


def offsets(rows: dims.Dim, columns: dims.Dim, k: Integer) -> tuple[Any, Any]:
    """Row and column numbers that broadcast to a matrix. The rows are shifted, so the two agree on diagonal `k`."""
    return on_axis(positions(rows), 0, 2) + from_dim(as_dim(k)), positions(columns)


@implements(np.eye, always=True)
def _eye(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = float, order: Order = "C") -> Any:
    row, column = offsets(as_size(N), as_size(N if M is None else M), k)
    return (row == column).astype(np.dtype(dtype), as_order(order, "C", "CF"))


@implements(np.identity, always=True)
def _identity(n: Integer, dtype: DTypeLike = None) -> Any:
    return _eye(n, dtype=dtype)


@implements(np.tri, always=True)
def _tri(N: Integer, M: Integer | None = None, k: Integer = 0, dtype: DTypeLike = float) -> Any:
    rows, columns = (sizes.maximum(as_dim(size), 0) for size in (N, N if M is None else M))
    row, column = offsets(rows, columns, k)
    return (row >= column).astype(np.dtype(dtype))


def _triangle(keeps: np.ufunc, m: ArrayLike, k: Integer = 0) -> Tensor:
    x = array(m)
    if not x.ndim:
        raise TypeError("a triangle needs an array with axes")
    return select(keeps(*offsets(x.dims[-2:][0], x.dims[-1], k)), x, x.dtype.type(0))


implements(np.tril)(functools.partial(_triangle, np.greater_equal))
implements(np.triu)(functools.partial(_triangle, np.less_equal))


def _diagonal_of_base(matrix: View, top: Dim, left: Dim, count: Dim) -> View | None:
    """A diagonal as one strided slice of the array under `matrix`, or None if it cannot be one."""
    kept, last = matrix.open_layer()
    strides, (row, column) = dims.dense_strides(last.base), last.axes
    if row is None or column is None or count == 0:
        return None
    down, across = (last.steps[axis] * strides[axis] for axis in (row, column))
    if not isinstance(step := down + across, int) or not step:
        return None
    start = dims.dot(last.starts, strides) + top * down + left * across
    return View(matrix.storage, (*kept, Layer((dims.product(last.base),), (start,), (step,), (count,), (0,))))


def diagonal_view(x: TracedArray, offset: Integer, axis1: Integer, axis2: Integer, writeable: bool) -> TracedArray:
    if x.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    first, second, k = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim), as_dim(offset)
    if first == second:
        raise ValueError("axis1 and axis2 cannot be the same")
    x = arranged(x, [*(axis for axis in range(x.ndim) if axis not in (first, second)), first, second])
    *batch, rows, columns = x.dims
    top, left = sizes.maximum(-k, 0), sizes.maximum(k, 0)
    count = sizes.maximum(sizes.minimum(rows - top, columns - left), 0)
    strides = x.strides_hint and (*x.strides_hint[:-2], sum(x.strides_hint[-2:]))
    if not batch and (direct := _diagonal_of_base(x.view_of, top, left, count)):
        view = direct
    elif isinstance(columns, int):
        flat = TracedArray(x.view_of.reshaped((*batch, rows * columns)), None)
        view = narrowed(flat, len(batch), top * columns + left, columns + 1, count).view_of
    else:
        # The step of a view cannot be symbolic.
        indices = [(positions(count) + from_dim(start)).value for start in (top, left)]
        view = new_array(current().emit("gather", x.value, *indices, axis=len(batch))).view_of
        mirror(view, x.view_of, "a diagonal of a matrix whose size varies is a copy")
    return TracedArray(view, strides, writeable and x.writeable)


@implements(np.diagonal)
@method("diagonal")
def _diagonal(a: ArrayLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1) -> TracedArray:
    return diagonal_view(array(a), offset, axis1, axis2, writeable=False)


@implements(np.trace)
@method("trace")
def _trace(
    a: ArrayLike, offset: Integer = 0, axis1: Integer = 0, axis2: Integer = 1, dtype: DTypeLike = None, out: Out = None
) -> Any:
    return _diagonal(fresh(a), offset, axis1, axis2).sum(-1, dtype, out)


@implements(np.diag)
def _diag(v: ArrayLike, k: Integer = 0) -> Tensor:
    x = array(v)
    if x.ndim == 2:
        return _diagonal(x, k)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    shift = as_dim(k)
    before, after = (call(np.zeros, from_dim(sizes.maximum(width, 0)), x.dtype) for width in (shift, -shift))
    padded = array(np.concatenate([before, x, after]))
    row, column = offsets(padded.dims[0], padded.dims[0], k)
    return select(row == column, padded, x.dtype.type(0))


implements(np.diagflat)(lambda v, k=0: np.diag(array(v).reshape(-1), k))


def _triangle_indices(keeps: np.ufunc, n: Integer, k: Integer = 0, m: Integer | None = None) -> Any:
    return tuple(map(np.copy, keeps(*offsets(as_size(n), as_size(n if m is None else m), k)).nonzero()))


implements(np.tril_indices)(functools.partial(_triangle_indices, np.greater_equal))
implements(np.triu_indices)(functools.partial(_triangle_indices, np.less_equal))


def _triangle_of(indices: Callable[..., Any], arr: Tensor, k: Integer = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return call(indices, arr.shape[0], k, arr.shape[1])


implements(np.tril_indices_from)(functools.partial(_triangle_of, np.tril_indices))
implements(np.triu_indices_from)(functools.partial(_triangle_of, np.triu_indices))
implements(np.diag_indices)(lambda n, ndim=2: (call(np.arange, n),) * int(ndim))


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Tensor) -> Any:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    for length in arr.dims:
        sizes.require_equal(length, arr.dims[0], ValueError("All dimensions of input must be of equal length"))
    return (positions(arr.dims[0]),) * arr.ndim


@implements(np.fill_diagonal)
def _fill_diagonal(a: TracedArray, val: ArrayLike, wrap: Flag = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    require_apart(a, val)
    if wrap and a.ndim == 2:
        # A tall matrix gets further diagonals, with a row between them.
        places = call(np.arange, 0, a.size, a.shape[1] + 1)
        a[places // a.shape[1], places % a.shape[1]] = cycled(tensor(val, a.dtype), places.dims[0])
        return
    for size in a.dims[1:] if a.ndim > 2 else ():
        sizes.require_equal(size, a.dims[0], ValueError("All dimensions of input must be of equal length"))
    count = sizes.minimum(a.dims[0], a.dims[1])
    a[(positions(count),) * a.ndim] = cycled(tensor(val, a.dtype), count)
