"""Matrix and vector products: `matmul`, `dot`, `tensordot`, `kron`, `cross` and their kin."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, implements, method
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axis, DTypeLike, Flag, Integer, Out
from tracer.frontend.core.values import Tensor, TracedArray, new_array, result
from tracer.frontend.numpy.basics import operands
from tracer.frontend.numpy.basics.axes import listed_axes
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes, spread
from tracer.frontend.numpy.basics.operands import array, as_dtype, require_cast, tensor
from tracer.frontend.numpy.basics.outputs import deliver, fresh
from tracer.frontend.numpy.basics.shapes import moveaxis
from tracer.ir import dims
from tracer.ir.graph import BOOL, INT64, Value


def _product(left: Value, right: Value) -> Value:
    """The product of two matrices, or of two stacks of matrices that broadcast."""
    b = current()
    error = ValueError(f"matmul: the inner sizes {left.shape[-1]} and {right.shape[-2]} differ")
    sizes.require_equal(left.shape[-1], right.shape[-2], error)
    right = sizes.conform(right, (*right.shape[:-2], left.shape[-1], right.shape[-1]))
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    dtype = INT64 if left.dtype == BOOL else left.dtype
    factors = [spread(b.astype(x, dtype), batch + x.shape[-2:]) for x in (left, right)]
    return b.astype(b.emit("matmul", *factors), left.dtype)


@implements(np.matmul)
def _matmul(x1: ArrayLike, x2: ArrayLike, /, out: Out = None, *, dtype: DTypeLike = None) -> Any:
    b, x, y = current(), tensor(x1), tensor(x2)
    if not x.ndim or not y.ndim:
        raise ValueError("matmul: an operand does not have enough dimensions")
    dtype = as_dtype(np.result_type(x.dtype, y.dtype) if dtype is None else dtype)
    for z in (x, y):
        require_cast(z.dtype, dtype, "same_kind")
    left, right = tensor(x, dtype).value, tensor(y, dtype).value
    left = b.reshape(left, (1, *x.dims)) if x.ndim == 1 else left
    value = _product(left, b.reshape(right, (*y.dims, 1)) if y.ndim == 1 else right)
    shape = value.shape[:-2] + value.shape[-2:-1] * (x.ndim > 1) + value.shape[-1:] * (y.ndim > 1)
    ordered = value.ndim < 4 or all(layout.is_c_ordered(z.dims, z.strides_hint) for z in (x, y))
    return deliver(result(b.reshape(value, shape), () if ordered else None), out)


@implements(np.tensordot)
def _tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> TracedArray:
    x, y = array(a), array(b)
    if operands.is_integer(axes):
        axes = range(x.ndim - operator.index(axes), x.ndim), range(operator.index(axes))
    summed_x, summed_y = (listed_axes(own, z.ndim) for own, z in zip(axes, (x, y), strict=True))
    error = ValueError("shape-mismatch for sum")
    if len(summed_x) != len(summed_y):
        raise error
    for i, j in zip(summed_x, summed_y):
        sizes.require_equal(x.dims[i], y.dims[j], error)
    trace, dtype = current(), as_dtype(np.result_type(x.dtype, y.dtype))
    kept_x, kept_y = ([axis for axis in range(z.ndim) if axis not in s] for z, s in ((x, summed_x), (y, summed_y)))
    rows, columns = tuple(x.dims[axis] for axis in kept_x), tuple(y.dims[axis] for axis in kept_y)
    inner = dims.product(x.dims[axis] for axis in summed_x)
    left = trace.reshape(trace.transpose(tensor(x, dtype).value, [*kept_x, *summed_x]), (dims.product(rows), inner))
    right = trace.reshape(trace.transpose(tensor(y, dtype).value, [*summed_y, *kept_y]), (inner, dims.product(columns)))
    return new_array(trace.reshape(_product(left, right), rows + columns))


def deliver_dot(product: Tensor, out: Out) -> Tensor:
    """As `deliver`, for `np.dot`. BLAS writes straight into `out`, so its dtype and layout must be exact."""
    if isinstance(out, TracedArray):
        if out.strides_hint is None:
            raise NoLowering("an `out` whose layout is not known")
        if out.dtype != product.dtype or not layout.is_contiguous(out.dims, out.strides_hint):
            raise ValueError("output array is not acceptable (must have the right datatype, and be a C-Array)")
    delivered = deliver(product, out)
    return delivered if product.ndim else product


@implements(np.dot)
@method("dot")
def _dot(a: ArrayLike, b: ArrayLike, out: Out = None) -> Any:
    x, y = tensor(a), tensor(b)
    if not x.ndim or not y.ndim:
        if out is not None:
            raise NoLowering("`out` with a scalar operand")
        return x * y
    return deliver_dot(_matmul(x, y) if y.ndim <= 2 else _tensordot(x, y, (-1, -2)), out)


@implements(np.inner)
def _inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    x, y = tensor(a), tensor(b)
    return result(_tensordot(x, y, (-1, -1)).value) if x.ndim and y.ndim else x * y


@implements(np.outer)
def _outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> Any:
    return np.multiply(array(a).reshape(-1, 1), array(b).reshape(1, -1), out=out)


@implements(np.vdot)
def _vdot(a: ArrayLike, b: ArrayLike, /) -> Any:
    return _matmul(array(a).reshape(-1).conj(), array(b).reshape(-1))


@implements(np.vecdot)
def _vecdot(x1: ArrayLike, x2: ArrayLike, /, out: Out = None, *, axis: Integer = -1, keepdims: Flag = False) -> Any:
    x, y = (moveaxis(array(z), axis, -1) for z in (x1, x2))
    sizes.require_equal(tensor(x).dims[-1], tensor(y).dims[-1], ValueError("vecdot: the sizes of the vectors differ"))
    products = x.conj() * y
    total = products.sum(-1, products.dtype)
    return deliver(np.expand_dims(total, axis) if keepdims else total, out)


def _matrix_and_vector(matrix: ArrayLike, vector: ArrayLike) -> tuple[Any, Any]:
    if array(matrix).ndim < 2 or not array(vector).ndim:
        raise ValueError("an operand does not have enough dimensions")
    return array(matrix), array(vector)


@implements(np.matvec)
def _matvec(x1: ArrayLike, x2: ArrayLike, /, out: Out = None, *, dtype: DTypeLike = None) -> Any:
    matrix, vector = _matrix_and_vector(x1, x2)
    return deliver(np.matmul(matrix, vector[..., None], dtype=dtype)[..., 0], out)


@implements(np.vecmat)
def _vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Out = None, *, dtype: DTypeLike = None) -> Any:
    matrix, vector = _matrix_and_vector(x2, x1)
    return deliver(np.matmul(vector.conj()[..., None, :], matrix, dtype=dtype)[..., 0, :], out)


@implements(np.kron)
def _kron(a: ArrayLike, b: ArrayLike) -> Any:
    trace, x, y = current(), array(a), array(b)
    if not x.ndim or not y.ndim:
        return x * y
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - z.ndim) + z.dims for z in (x, y))
    left = new_array(trace.reshape(x.value, tuple(size for length in outer for size in (length, 1))))
    right = new_array(trace.reshape(y.value, tuple(size for length in inner for size in (1, length))))
    return fresh(result(trace.reshape((left * right).value, tuple(map(operator.mul, outer, inner)))), x, y)


@implements(np.cross)
def _cross(
    a: ArrayLike, b: ArrayLike, axisa: Integer = -1, axisb: Integer = -1, axisc: Integer = -1, axis: Axis = None
) -> TracedArray:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = moveaxis(array(a), axisa, -1), moveaxis(array(b), axisb, -1)
    lengths = {operator.index(z.shape[-1]) for z in (x, y)}
    if not lengths <= {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if lengths != {3}:
        raise NoLowering("vectors of two elements, which NumPy deprecates")
    parts = [x[..., i] * y[..., j] - x[..., j] * y[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return moveaxis(fresh(np.stack(parts, -1)), -1, axisc)
