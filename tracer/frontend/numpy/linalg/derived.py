"""The functions of `np.linalg` that are composed of other lowerings, such as norms, powers and `multi_dot`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements
from tracer.frontend.core.types import ArrayLike, Axes, Flag, Integer, Operand, Out
from tracer.frontend.core.values import Tensor, from_dim
from tracer.frontend.numpy.basics.axes import as_axes
from tracer.frontend.numpy.basics.custom_gradients import flat_at_zero
from tracer.frontend.numpy.basics.operands import array, inexact, tensor
from tracer.frontend.numpy.basics.shapes import moveaxis
from tracer.frontend.numpy.linalg.factorizations import inv, solve, square, svd
from tracer.frontend.numpy.linalg.products import deliver_dot
from tracer.frontend.numpy.statistics.reductions import squared_size
from tracer.ir import dims

_NormOrder = Operand | str | None


@implements(np.linalg.matrix_power)
def _matrix_power(a: ArrayLike, n: Integer) -> Any:
    x, exponent = square(a), operator.index(n)
    if exponent == 0:
        identity = call(np.empty_like, x)
        identity[...] = call(np.eye, x.shape[-1], dtype=x.dtype)
        return identity
    if exponent < 0:
        return _matrix_power(inv(x), -exponent)
    if exponent == 1:
        return x
    half = _matrix_power(x, exponent // 2)
    return half @ half @ x if exponent % 2 else half @ half


def _vector_norm(x: Tensor, order: _NormOrder, axes: tuple[int, ...]) -> Any:
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order {order!r} for vectors")
    if order is None or order == 2:
        total = squared_size(x).sum(axes, keepdims=True)
        return flat_at_zero(np.sqrt(total), total)
    size = abs(x)
    if order in (np.inf, -np.inf):
        return size.max(axes, keepdims=True, initial=0) if order > 0 else size.min(axes, keepdims=True)
    if order in (0, 1):
        return (size if order else x != 0).sum(axes, size.dtype, keepdims=True)
    total = tensor(size**order, size.dtype).sum(axes, keepdims=True)
    return flat_at_zero(total ** (1 / tensor(order, size.dtype)), total, order)


def _matrix_norm(x: Tensor, order: _NormOrder, axes: tuple[int, ...]) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    if order in ("nuc", 2, -2):
        singular = svd(moveaxis(x, axes, (-2, -1)), compute_uv=False)
        norms = singular.sum(-1) if order == "nuc" else singular.max(-1, initial=0) if order == 2 else singular.min(-1)
        return np.expand_dims(norms, axes)
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError("Invalid norm order for matrices.")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = abs(x).sum(summed, keepdims=True)
    return sums.max(compared, keepdims=True, initial=0) if order > 0 else sums.min(compared, keepdims=True)


@implements(np.linalg.norm)
def _norm(x: ArrayLike, ord: _NormOrder = None, axis: Axes = None, keepdims: Flag = False) -> Any:
    if isinstance(axis, list):
        raise TypeError("'axis' must be None, an integer or a tuple of integers")
    x = inexact(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        norms = _vector_norm(x, ord, axes)
    elif len(axes) == 2:
        norms = _matrix_norm(x, ord, axes)
    else:
        raise ValueError("Improper number of dimensions to norm.")
    return norms if keepdims else norms.squeeze(axes)[()]


@implements(np.linalg.vector_norm)
def _norm_of_vectors(x: ArrayLike, /, *, axis: Axes = None, keepdims: Flag = False, ord: _NormOrder = 2) -> Any:
    x = inexact(x)
    axes = as_axes(axis, x.ndim)
    norms = array(_vector_norm(x, ord, axes))
    return (norms if keepdims else norms.squeeze(axes))[()]


@implements(np.linalg.matrix_norm)
def _norm_of_matrices(x: ArrayLike, /, *, keepdims: Flag = False, ord: _NormOrder = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)


def _cheapest_product(matrices: Sequence[Any]) -> Any:
    """Multiplies a chain of matrices in the order that needs the fewest multiplications."""
    edges = [layout.nominal(size) for size in (matrices[0].dims[0], *(x.dims[1] for x in matrices))]
    # For each subchain of matrices: the least number of multiplications, and where to split it for that.
    best = {(start, start + 1): (0, start) for start in range(len(matrices))}
    for start, stop in sorted(itertools.combinations(range(len(edges)), 2), key=lambda span: span[1] - span[0]):
        if (start, stop) not in best:
            best[start, stop] = min(
                (best[start, cut][0] + best[cut, stop][0] + edges[start] * edges[cut] * edges[stop], cut)
                for cut in range(start + 1, stop)
            )
    spans = [(0, len(matrices))]
    for start, stop in spans:
        spans += [(start, best[start, stop][1]), (best[start, stop][1], stop)] if stop - start > 1 else []
    products: dict[tuple[int, int], Any] = {}
    for start, stop in reversed(spans):
        cut = best[start, stop][1]
        products[start, stop] = matrices[start] if cut == start else products[start, cut] @ products[cut, stop]
    return products[spans[0]]


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Iterable[ArrayLike], *, out: Out = None) -> Any:
    factors = [array(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return call(np.dot, *factors, out=out)
    first, *middle, last = factors
    matrices = [first[None] if first.ndim == 1 else first, *middle, last[:, None] if last.ndim == 1 else last]
    if any(x.ndim != 2 for x in matrices):
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    if len({x.dtype for x in matrices}) > 1 and any(dims.symbols(*x.dims) for x in matrices):
        raise NoLowering("mixed dtypes, where the sizes decide the order and so which products round or wrap")
    product = deliver_dot(_cheapest_product(matrices), out)
    if first.ndim == last.ndim == 1:
        return product[0, 0]
    return product.ravel() if 1 in (first.ndim, last.ndim) else product


@implements(np.linalg.tensorinv)
def _tensorinv(a: ArrayLike, ind: Integer = 2) -> Any:
    x, split = array(a), operator.index(ind)
    if split <= 0:
        raise ValueError("Invalid ind argument.")
    return inv(x.reshape(from_dim(dims.product(x.dims[split:])), -1)).reshape(x.shape[split:] + x.shape[:split])


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: ArrayLike, b: ArrayLike, axes: Iterable[Integer] | None = None) -> Any:
    x, y = array(a), array(b)
    order = list(range(x.ndim))
    for axis in map(operator.index, () if axes is None else axes):
        order.remove(axis)
        order.append(axis)
    x = x.transpose(order)
    shape = x.dims[y.ndim - x.ndim :]
    count = dims.product(shape)
    error = np.linalg.LinAlgError("Input arrays must satisfy prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])")
    sizes.require_equal(dims.product(x.dims), count * count, error)
    return solve(x.reshape(from_dim(count), from_dim(count)), y.ravel()).reshape([*map(from_dim, shape)])


implements(np.linalg.matmul)(lambda x1, x2, /: np.matmul(array(x1), array(x2)))
implements(np.linalg.tensordot)(lambda x1, x2, /, *, axes=2: np.tensordot(array(x1), array(x2), axes))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: np.trace(array(x), offset, -2, -1, dtype))
implements(np.linalg.diagonal)(lambda x, /, *, offset=0: np.diagonal(array(x), offset, -2, -1))
implements(np.linalg.vecdot)(lambda x1, x2, /, *, axis=-1: call(np.vecdot, array(x1), array(x2), axis=axis))


@implements(np.linalg.cross)
def _cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Any:
    x, y = array(x1), array(x2)
    for z in (x, y):
        sizes.require_equal(z.dims[axis], 3, ValueError("Both inputs must be 3-dimensional vectors"))
    return np.cross(x, y, axis=axis)


@implements(np.linalg.outer)
def _outer(x1: ArrayLike, x2: ArrayLike, /) -> Any:
    x, y = array(x1), array(x2)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(x, y)
