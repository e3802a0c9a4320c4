"""Inputs that are not contiguous, such as the fields of records. Kernels read and write them where they lie."""

from __future__ import annotations

import numpy as np

from tracer.ir.dims import Dim
from tracer.ir.graph import Array


class ByteStrides(tuple[Dim, ...]):
    """Strides in bytes, for an array whose strides are not whole elements, such as a field of a packed record."""

    __slots__ = ()


class SwappedStrides(ByteStrides):
    """The strides in bytes of an array whose elements are in the other byte order."""

    __slots__ = ()


def is_nested(array: Array) -> bool:
    """Whether each stride steps forward over all that the later axes span, so that no two elements overlap."""
    span = array.itemsize
    for size, stride in zip(reversed(array.shape), reversed(array.strides)):
        if stride < span:
            return False
        span += (size - 1) * stride
    return True


def copy_with_strides(array: Array) -> Array:
    """A copy that code compiled for the strides of `array` can take in its place. No stride may be negative."""
    if array.flags.c_contiguous:
        return array.copy()
    span = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides)) + array.itemsize
    copy: Array = np.ndarray(array.shape, array.dtype, np.empty(span, np.uint8), 0, array.strides)
    copy[...] = array
    return copy
