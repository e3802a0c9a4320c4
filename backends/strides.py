"""Inputs that are not contiguous, such as the fields of records. Kernels read and write them where they lie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.ir.dims import Dim
from tracer.ir.graph import Array


class ByteStrides(tuple[Dim, ...]):
    """Strides in bytes, for an array whose strides are not whole elements, such as a field of a packed record."""

    __slots__ = ()


class SwappedStrides(ByteStrides):
    """The strides in bytes of an array whose elements are in the other byte order."""

    __slots__ = ()


def is_nested(array: Array, rising: Sequence[int] = ()) -> bool:
    """Whether each stride steps over all that the later axes span, so that no two elements overlap.

    The strides of the axes in `rising` must also be positive.
    """
    span = array.itemsize
    for size, stride in zip(reversed(array.shape), reversed(array.strides)):
        if abs(stride) < span:
            return False
        span += (size - 1) * abs(stride)
    return all(array.strides[axis] > 0 for axis in rising)


def has_separate_elements(array: Array) -> bool:
    """Whether no two elements are the same memory, as they may be after `as_strided`."""
    bare = array.squeeze()
    return not array.size or is_nested(bare.transpose(np.argsort(np.abs(bare.strides))[::-1]))


def copy_with_strides(array: Array) -> Array:
    """A copy that code compiled for the strides of `array` can take in its place."""
    if array.flags.c_contiguous:
        return array.copy()
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    memory, first = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8), -sum(min(0, n) for n in reaches)
    copy: Array = np.ndarray(array.shape, array.dtype, memory, first, array.strides)
    copy[...] = array
    return copy
