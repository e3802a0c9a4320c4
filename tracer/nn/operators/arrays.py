"""Operators that select, rearrange and multiply arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.nn.operators.operands import (
    AnyArray,
    ArrayOrScalar,
    Weight,
    as_indices,
)
from tracer.nn.parameter import Parameter

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def cast(data: ArrayOrScalar, dtype: DTypeLike) -> Any:
    """Converts an array to another dtype.

    Args:
        data: The input.
        dtype: The dtype of the result.

    Returns:
        A new array.

    Example:
        >>> nn.nd.cast(np.array([1, 2]), "float32")
        array([1., 2.], dtype=float32)
    """
    return data.astype(dtype)


def pick(data: AnyArray, index: ArrayLike, axis: int = -1, keepdims: bool = False) -> Any:
    """Takes one element along an axis for each place on the other axes.

    Args:
        data: The input.
        index: Which element to take at each place. Whole floats will do.
        axis: The axis to choose along.
        keepdims: Whether the axis stays, with size 1.

    Returns:
        The chosen elements.

    Raises:
        ValueError: An index is not a whole number.
        IndexError: An index is negative or too large.

    Example:
        >>> nn.nd.pick(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 0]))
        array([2., 3.])
    """
    index, shape = as_indices(index), list(data.shape)
    shape[axis] = 1
    if index.min(initial=0) < 0:
        raise IndexError("a label or an index is negative")
    picked = np.take_along_axis(data, index.reshape(shape), axis)
    return picked if keepdims else picked.squeeze(axis)


def one_hot(indices: ArrayLike, depth: int, dtype: DTypeLike = "float32") -> Any:
    """Turns each index into a row of zeros with a one at that index.

    Args:
        indices: The indices. Whole floats will do, and one out of range gives only zeros.
        depth: The length of a row.
        dtype: The dtype of the result.

    Returns:
        An array with one more axis.

    Raises:
        ValueError: An index is not a whole number.

    Example:
        >>> nn.nd.one_hot(np.array([2]), 3)
        array([[0., 0., 1.]], dtype=float32)
    """
    return (as_indices(indices)[..., None] == np.arange(depth)).astype(dtype)


def flatten(data: AnyArray) -> Any:
    """Joins all axes but the first into one. `flatten` and `Flatten` are two names for this.

    Args:
        data: The input.

    Returns:
        An array with two axes.

    Example:
        >>> nn.nd.flatten(np.ones((2, 3, 4))).shape
        (2, 12)
    """
    size = 1
    for each in data.shape[1:]:
        size = size * each
    return data.reshape(data.shape[0], size)


Flatten = flatten


def reshape(data: AnyArray, shape: Any) -> Any:
    """Gives an array another shape.

    Args:
        data: The input.
        shape: The new sizes. One of -1 is inferred, and as in Gluon, one of 0 keeps that axis as it is.

    Returns:
        The reshaped array.

    Raises:
        ValueError: A size is below -1, as Gluon's other special sizes are.

    Example:
        >>> nn.nd.reshape(np.ones((2, 3, 4)), (0, -1)).shape
        (2, 12)
    """
    sizes = shape if isinstance(shape, (tuple, list)) else [shape]
    if any([size < -1 for size in sizes]):
        raise ValueError(f"of Gluon's special sizes, F.reshape takes 0 and -1, not those in {shape}")
    return data.reshape([data.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)])


def concat(*data: Any, dim: int = 1, axis: int | None = None) -> Any:
    """Joins arrays along an axis, as Gluon's `concat(a, b, dim=1)` or as NumPy's `concat([a, b], axis=0)`.

    Args:
        *data: The arrays, or one list of them.
        dim: The axis, for arrays that are given one by one.
        axis: The axis, in either form. For a list it is 0 by default.

    Returns:
        The joined array.

    Example:
        >>> x = np.ones((2, 3))
        >>> nn.nd.concat(x, x).shape, nn.nd.concat([x, x]).shape
        ((2, 6), (4, 3))
    """
    if isinstance(data[0], (tuple, list)):
        return np.concatenate(data[0], axis=data[1] if len(data) > 1 else axis or 0)
    return np.concatenate(data, axis=dim if axis is None else axis)


def stack(*data: Any, axis: int = 0) -> Any:
    """Joins arrays of one shape along a new axis.

    Args:
        *data: The arrays, or one list of them.
        axis: The place of the new axis.

    Returns:
        The joined array.

    Example:
        >>> nn.nd.stack(np.ones(3), np.zeros(3)).shape
        (2, 3)
    """
    if isinstance(data[0], (tuple, list)):
        return np.stack(data[0], axis=data[1] if len(data) > 1 else axis)
    return np.stack(data, axis=axis)


def slice_axis(data: AnyArray, axis: int, begin: int, end: int | None) -> Any:
    """Slices an array along one axis.

    Args:
        data: The input.
        axis: The axis.
        begin: The first index.
        end: The index after the last, or None to go to the end.

    Returns:
        A view of the slice.

    Example:
        >>> nn.nd.slice_axis(np.ones((2, 5)), axis=1, begin=1, end=4).shape
        (2, 3)
    """
    return data[(slice(None),) * (axis % data.ndim) + (slice(begin, end),)]


def norm(data: ArrayLike, ord: int = 2, axis: Any = None, keepdims: bool = False) -> Any:
    """Computes the length of an array that is taken as a vector.

    Args:
        data: The input.
        ord: 2 for the Euclidean length, 1 for the sum of magnitudes, or another order of `np.linalg.vector_norm`.
        axis: The axis or axes to reduce. By default all are.
        keepdims: Whether the axis stays, with size 1.

    Returns:
        The length, or an array of lengths.

    Example:
        >>> print(nn.nd.norm(np.array([3.0, 4.0])))
        5.0
    """
    return np.linalg.vector_norm(data, ord=ord, axis=axis, keepdims=keepdims)


def dot(lhs: AnyArray, rhs: Weight, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    """Multiplies two arrays, summing over the last axis of the first and the first axis of the second.

    Args:
        lhs: The left factor.
        rhs: The right factor. It may be a parameter whose first size is still open.
        transpose_a: Whether to reverse the axes of `lhs` first.
        transpose_b: Whether to reverse the axes of `rhs` first.

    Returns:
        The product.

    Example:
        >>> nn.nd.dot(np.ones((2, 3)), np.ones((3, 4, 5))).shape
        (2, 4, 5)
    """
    lhs = lhs.T if transpose_a else lhs
    if isinstance(rhs, Parameter):
        rhs = rhs._data_for((*rhs.shape[:-1], lhs.shape[-1]) if transpose_b else (lhs.shape[-1], *rhs.shape[1:]))
    rhs = rhs.T if transpose_b else rhs
    # Gluon sums over the first axis of `rhs`, and NumPy over its last but one.
    return np.tensordot(lhs, rhs, 1) if np.ndim(rhs) > 2 else np.dot(lhs, rhs)


def batch_dot(lhs: AnyArray, rhs: AnyArray, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    """Multiplies two stacks of matrices, pair by pair.

    Args:
        lhs: The left factor.
        rhs: The right factor.
        transpose_a: Whether to transpose the matrices of `lhs` first.
        transpose_b: Whether to transpose the matrices of `rhs` first.

    Returns:
        The stack of products.

    Example:
        >>> nn.nd.batch_dot(np.ones((8, 2, 3)), np.ones((8, 4, 3)), transpose_b=True).shape
        (8, 2, 4)
    """
    return (np.swapaxes(lhs, -1, -2) if transpose_a else lhs) @ (np.swapaxes(rhs, -1, -2) if transpose_b else rhs)
