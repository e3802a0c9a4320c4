"""The bits of numbers: counted, packed, and viewed as another dtype."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements, method
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axis, DTypeLike, Integer
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array, result
from tracer.frontend.numpy.basics.axes import flat_or_along
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, as_dim, as_dtype, require, tensor
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.shapes import moveaxis
from tracer.frontend.numpy.basics.ufuncs import rule, select
from tracer.frontend.numpy.elementwise.float_parts import frexp, ldexp
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType


def _unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def magnitude(x: Tensor) -> Tensor:
    """`abs(x)` in an unsigned dtype, so that it is right for the most negative integer too."""
    return tensor(abs(x), _unsigned(x.dtype.itemsize))


@rule(np.bitwise_count)
def _bitwise_count(x: Tensor) -> Any:
    counts: Any = magnitude(x)
    ones = int(np.iinfo(counts.dtype).max)
    # Sums over pairs of bits, fours and bytes. The product gathers the bytes in the highest one.
    counts = counts - ((counts >> 1) & (ones // 3))
    counts = (counts & (ones // 5)) + ((counts >> 2) & (ones // 5))
    counts = (counts + (counts >> 4)) & (ones // 17)
    return (counts * (ones // 255)) >> (8 * x.dtype.itemsize - 8)


def _bit_shifts(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise NoLowering(f"bitorder={bitorder!r}")
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


def _extended(x: Tensor, count: Integer) -> Any:
    """Cut, or filled with zeros, to `count` elements along the last axis."""
    return np.concatenate([x, call(np.zeros, (*x.shape[:-1], count), x.dtype)], -1)[..., :count]


@implements(np.packbits)
def _packbits(a: ArrayLike, /, axis: Axis = None, bitorder: str = "big") -> TracedArray:
    if array(a).dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    x, position = flat_or_along(array(a), axis)
    x = moveaxis(x, position, -1)
    count = (x.shape[-1] + 7) // 8
    bits = _extended(array(x != 0, np.uint8), 8 * count).reshape(*x.shape[:-1], count, 8)
    return fresh(moveaxis((bits << _bit_shifts(bitorder)).sum(-1, np.uint8), -1, position), array(a))


@implements(np.unpackbits)
def _unpackbits(a: ArrayLike, /, axis: Axis = None, count: Integer | None = None, bitorder: str = "big") -> TracedArray:
    if array(a).dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    x, position = flat_or_along(array(a), axis)
    x = moveaxis(x, position, -1)
    bits = ((x[..., None] >> _bit_shifts(bitorder)) & 1).reshape(*x.shape[:-1], 8 * x.shape[-1])
    if count is not None:
        wanted = as_dim(count)
        if (is_length := sizes.at_least(wanted, 0)) is None or not sizes.surely(x.dims[-1], 1):
            raise NoLowering("this count")
        if not is_length:
            sizes.require_at_least(bits.dims[-1], -wanted, ValueError("-count larger than number of elements"))
        bits = _extended(bits, from_dim(wanted)) if is_length else bits[..., : from_dim(wanted)]
    return fresh(moveaxis(bits, -1, position), array(a))


def _to_words(x: Tensor) -> Any:
    """The bit patterns of real numbers, as unsigned integers of the same width."""
    word = _unsigned(x.dtype.itemsize)
    if x.dtype.kind != "f":
        return tensor(x, word)
    require(x == x, Deoptimize("the bits of a NaN are not kept"))
    limits, size = np.finfo(x.dtype), abs(tensor(x, FLOAT64))
    exponent = select(size == 0, limits.minexp, np.maximum(frexp(size)[1] - 1, limits.minexp))
    # The leading bit of a normal mantissa carries into the exponent.
    mantissa = tensor(ldexp(select(size == np.inf, 0, size), limits.nmant - exponent), INT64)
    field = select(size == np.inf, 2**limits.nexp - 1, exponent - limits.minexp)
    return tensor((field << limits.nmant) + mantissa, word) | (tensor(np.signbit(x), word) << (limits.bits - 1))


def _from_words(words: Tensor, dtype: DType) -> Tensor:
    """The numbers of `dtype` that have these bit patterns. It undoes `_to_words`."""
    if dtype == BOOL:
        require(words <= 1, Deoptimize("a byte that is neither 0 nor 1 is viewed as a bool"))
    return result(current().emit("from_bits", words.value)) if dtype.kind == "f" else tensor(words, dtype)


def _regrouped(words: Tensor, size: int) -> Any:
    """The same bytes along the last axis, in little-endian words of another size."""
    old, word, (*outer, count) = words.dtype.itemsize, _unsigned(size), words.shape
    if size < old:
        shifts = array(positions(old // size) * (8 * size), words.dtype)
        return tensor(words[..., None] >> shifts, word).reshape(*outer, count * (old // size))
    groups = tensor(words, word).reshape(*outer, count // (size // old), size // old)
    return (groups << array(positions(size // old) * (8 * old), word)).sum(-1, word)


def _reinterpreted(x: Any, dtype: DType) -> Any:
    shape = x.shape
    if dtype.itemsize != x.dtype.itemsize:
        if not x.ndim:
            raise ValueError("Changing the dtype of a 0d array is only supported if the itemsize is unchanged")
        if x.strides_hint is None or x.strides_hint[-1] != 1 or sys.byteorder != "little":
            raise NoLowering("a last axis that may not be contiguous")
        length = x.dims[-1] * x.dtype.itemsize
        error = ValueError("When changing to a larger dtype, its size must be a divisor of that of the last axis")
        sizes.require_equal(length % dtype.itemsize, 0, error)
        shape = (*shape[:-1], from_dim(length // dtype.itemsize))
    x = (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x).reshape(-1)
    part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
    if part != x.dtype:
        x = _from_words(_regrouped(_to_words(x), part.itemsize), part)
    if dtype.kind == "c":
        pairs = x.reshape(x.size // 2, 2)
        x = result(current().emit("complex", pairs[:, 0].value, pairs[:, 1].value))
    return x.reshape(shape)


@method("view")
def _view(x: Tensor, *dtypes: DTypeLike, dtype: DTypeLike = None) -> Tensor:
    """This is a copy, so a write to either array makes the other unreadable."""
    if len(dtypes) + (dtype is not None) > 1:
        raise NoLowering("a view as another class")
    dtype = dtypes[0] if dtypes else x.dtype if dtype is None else dtype
    dtype = x.dtype if dtype is np.ndarray else dtype
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise NoLowering("a view as another class")
    if (dtype := as_dtype(dtype)) == x.dtype:
        return x[...] if isinstance(x, TracedArray) else x
    value = _reinterpreted(array(x), dtype).value
    if not isinstance(x, TracedArray):
        return result(value)
    view = TracedArray(new_array(value).view_of, (1,) if x.strides_hint == (1,) else None, x.writeable)
    mirror(view.view_of, x.view_of, "it is viewed as another dtype")
    return view
