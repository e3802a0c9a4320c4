"""Arrays put together from blocks, choices and repeats, and cut down again."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.graph import BOOL
from tracer.numpy_api.creation import positions
from tracer.numpy_api.grids import on_axis
from tracer.numpy_api.numbers import to_bool
from tracer.numpy_api.operands import (
    Run,
    along,
    array,
    as_axes,
    as_axis,
    as_indices,
    as_shape,
    broadcast_shapes,
    deliver,
    fresh,
    require,
    size_of,
    tensor,
)
from tracer.numpy_api.shapes import arranged, moveaxis
from tracer.numpy_api.ufuncs import result_type, select
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, implements, leaves, method
from tracer.tracing.values import Tensor, TracedArray, from_dim, result


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("only lists can be used to arrange blocks, not tuples")
    if isinstance(blocks, Run):
        raise NoLowering("a list that a loop has filled")
    if not isinstance(blocks, list):
        return 0
    depths = set(map(_depth, blocks))
    if len(depths) != 1:
        raise ValueError("List depths are mismatched" if depths else "A list of blocks cannot be empty")
    return depths.pop() + 1


@implements(np.block)
def _block(arrays: Any) -> Any:
    depth = _depth(arrays)
    rank = max(depth, *(tensor(leaf).ndim for leaf in leaves(arrays)))

    def joined(blocks: Any, level: int) -> Any:
        if level:
            return np.concatenate([joined(block, level - 1) for block in blocks], -level)
        x = array(blocks)
        return arranged(x, [*[None] * (rank - x.ndim), *range(x.ndim)])

    return fresh(joined(arrays, depth), *map(tensor, leaves(arrays)))


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    x, shape = array(a).reshape(-1), as_shape(new_shape)
    # An empty array gives zeros.
    padded = x if sizes.surely(x.dims[0], 1) else np.concatenate([x, call(np.zeros, 1, x.dtype)])
    return padded[positions(dims.product(shape)) % x.size].reshape(tuple(map(from_dim, shape)))


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: Any = "fb", axis: Any = None) -> Any:
    if not isinstance(filt, Tensor):
        raise NoLowering("what is not an array")
    if (ends := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {ends!r}")
    kept, trimmed = filt != 0, filt
    for position in as_axes(axis, filt.ndim):
        index, length = on_axis(positions(filt.dims[position]), position, filt.ndim), filt.shape[position]
        stop = select(kept, index + 1, 0).max(initial=0)
        start = np.minimum(select(kept, index, length).min(initial=np.iinfo(int).max), stop) if "f" in ends else 0
        trimmed = trimmed[along(position, slice(start, stop if "b" in ends else select(stop > 0, length, 0)))]
    return trimmed


@implements(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    if mode not in ("raise", "wrap", "clip") or any(isinstance(leaf, Run) for leaf in leaves(choices)):
        raise NoLowering("this mode or these choices")
    options = list(choices)
    if not 0 < len(options) < 64:
        raise NoLowering(f"{len(options)} choices")
    dtype, last = result_type(*options), len(options) - 1
    chosen, index = call(np.broadcast_arrays, tensor(tensor(options[0]), dtype), as_indices(a))
    index = index % len(options) if mode == "wrap" else np.clip(index, 0, last) if mode == "clip" else index
    for position, option in enumerate(options[1:], 1):
        chosen = select(index == position, tensor(tensor(option), dtype), chosen)
    require(np.broadcast_to((index >= 0) & (index <= last), chosen.shape), ValueError("invalid entry in choice array"))
    return deliver(result(chosen.value), out, "unsafe")


@method("choose")
def _choose_method(x: Any, first: Any, *more: Any, out: Any = None, mode: Any = "raise") -> Any:
    return _choose(x, (first, *more) if more else first, out, mode)


@method("compress")
def _compress_method(x: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return call(np.compress, condition, x, axis, out)


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    if not isinstance(arr, TracedArray):
        raise TypeError("argument 1 must be numpy.ndarray")
    if isinstance(vals, TracedArray) and not np.can_cast(vals.dtype, arr.dtype):
        raise TypeError(f"Cannot cast array data from {vals.dtype!r} to {arr.dtype!r} according to the rule 'safe'")
    chosen, values = array(mask, BOOL).reshape(-1), array(vals, arr.dtype).reshape(-1)
    sizes.require_equal(chosen.dims[0], size_of(arr), ValueError("place: mask and data must be the same size"))
    if not sizes.surely(values.dims[0], 1):
        require(~chosen | (values.size > 0), ValueError("Cannot insert from an empty array!"))
    cycle = _resize(values, chosen.size)[np.maximum(chosen.cumsum() - 1, 0)]
    arr[...] = select(chosen.reshape(arr.shape), cycle.reshape(arr.shape), arr)


def _cumulative(
    name: str, x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: Any = False
) -> Any:
    terms: Any = np.atleast_1d(array(x))
    if axis is None and terms.ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    position = as_axis(axis or 0, terms.ndim)
    if not include_initial:
        return getattr(terms, name)(position, dtype, out)
    if out is not None:
        raise NoLowering("`out` with `include_initial`")
    totals = getattr(terms, name)(position, dtype)
    edge = (*totals.shape[:position], 1, *totals.shape[position + 1 :])
    return np.concatenate([call(np.full, edge, int(name == "cumprod"), totals.dtype), totals], position)


implements(np.cumulative_sum)(functools.partial(_cumulative, "cumsum"))
implements(np.cumulative_prod)(functools.partial(_cumulative, "cumprod"))
implements(np.diagflat)(lambda v, k=0: np.diag(array(v).reshape(-1), k))
implements(np.diag_indices)(lambda n, ndim=2: (call(np.arange, n),) * int(ndim))


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    for length in arr.dims:
        sizes.require_equal(length, arr.dims[0], ValueError("All dimensions of input must be of equal length"))
    return (positions(arr.dims[0]),) * arr.ndim


def _triangle_of(indices: Any, arr: Any, k: Any = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return call(indices, arr.shape[0], k, arr.shape[1])


implements(np.tril_indices_from)(functools.partial(_triangle_of, np.tril_indices))
implements(np.triu_indices_from)(functools.partial(_triangle_of, np.triu_indices))


@implements(np.rollaxis)
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    source, before = as_axis(axis, a.ndim), a.ndim if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, source, before - (source < before))


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    a, b = array(a1), array(a2)
    try:
        broadcast_shapes(a.dims, b.dims)
    except ValueError:
        return False
    return to_bool((a == b).all())


@implements(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    x = call(np.asarray, a, dtype, order)
    require(np.isfinite(x), ValueError("array must not contain infs or NaNs"))
    return x


def _matrix_and_vector(matrix: Any, vector: Any) -> tuple[Any, Any]:
    if array(matrix).ndim < 2 or not array(vector).ndim:
        raise ValueError("an operand does not have enough dimensions")
    return array(matrix), array(vector)


@implements(np.matvec)
def _matvec(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    matrix, vector = _matrix_and_vector(x1, x2)
    return deliver(np.matmul(matrix, vector[..., None], dtype=dtype)[..., 0], out)


@implements(np.vecmat)
def _vecmat(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None) -> Any:
    matrix, vector = _matrix_and_vector(x2, x1)
    return deliver(np.matmul(vector.conj()[..., None, :], matrix, dtype=dtype)[..., 0, :], out)
