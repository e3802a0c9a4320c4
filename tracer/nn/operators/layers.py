"""The computations of layers, as functions of their inputs and weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tracer.autograd.arrays import as_one
from tracer.autograd.modes import is_training
from tracer.frontend.core.types import Integers
from tracer.nn import spatial
from tracer.nn.operators.arrays import Flatten
from tracer.nn.operators.operands import (
    AnyArray,
    ArrayOrScalar,
    Weight,
    along,
    as_indices,
    as_input,
    per_axis,
    require_layout,
    size_along,
    weight_data,
)

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def FullyConnected(
    data: ArrayLike,
    weight: Weight,
    bias: Weight | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> Any:
    """Computes `data @ weight.T + bias`, in the weight's dtype.

    Args:
        data: The input.
        weight: An array of the shape (outputs, inputs), or a parameter whose shape is still open.
        bias: A vector to add, or None.
        num_hidden: The number of outputs, which is needed only if the weight's shape leaves it open.
        no_bias: Whether to ignore `bias`.
        flatten: Whether all axes but the first count as one. Otherwise it acts on the last axis alone.

    Returns:
        The outputs.

    Example:
        >>> nn.nd.FullyConnected(np.ones((2, 3)), np.ones((4, 3))).shape
        (2, 4)
    """
    x = Flatten(as_input(data)) if flatten else as_input(data)
    weight = weight_data(weight, (num_hidden or weight.shape[0], x.shape[-1]))
    if num_hidden is not None and num_hidden != weight.shape[0]:
        raise ValueError(f"num_hidden is {num_hidden}, but the weight has shape {weight.shape}")
    y = as_input(x, weight.dtype) @ weight.T
    return y if no_bias or bias is None else y + weight_data(bias, (weight.shape[0],))


def Convolution(
    data: ArrayLike,
    weight: Weight,
    bias: Weight | None = None,
    kernel: Sequence[int] | None = None,
    stride: Integers = 1,
    dilate: Integers = 1,
    pad: Integers = 0,
    num_filter: int | None = None,
    num_group: int = 1,
    no_bias: bool = False,
) -> Any:
    """Slides filters over an input. As usual in networks, they are not flipped.

    Args:
        data: An array whose axes are the batch, the channels and then space.
        weight: An array of the shape `(out, in / groups, *kernel)`, or a parameter whose shape is still open.
        bias: A vector to add, with one element for each output channel, or None.
        kernel: The sizes of the window. By default they are read from the weight.
        stride: The step between windows, as an int or one for each spatial axis.
        dilate: The step between the elements of a window.
        pad: The number of zeros around each spatial axis, on either side.
        num_filter: The number of output channels, which is needed only if the weight's shape leaves it open.
        num_group: The number of groups into which the channels are split. Each output sees only its own group.
        no_bias: Whether to ignore `bias`.

    Returns:
        An array with a channel for each filter.

    Example:
        >>> nn.nd.Convolution(np.array([[[1.0, 2.0, 4.0]]]), np.array([[[-1.0, 1.0]]]))
        array([[[1., 2.]]])
    """
    window = tuple(weight.shape[2:] if kernel is None else kernel)
    x, axes = require_layout(data, len(window), "a convolution"), len(window)
    weight = weight_data(weight, (num_filter or weight.shape[0], x.shape[1] // num_group, *window))
    steps = per_axis(stride, axes, "stride", 1), per_axis(pad, axes, "pad", 0), per_axis(dilate, axes, "dilate", 1)
    y = as_one(spatial.convolve, as_input(x, weight.dtype), weight, *steps, num_group)
    return y if no_bias or bias is None else y + along(weight_data(bias, (weight.shape[0],)), 1, y.ndim)


def Deconvolution(
    data: ArrayLike,
    weight: Weight,
    bias: Weight | None = None,
    kernel: Sequence[int] | None = None,
    stride: Integers = 1,
    dilate: Integers = 1,
    pad: Integers = 0,
    adj: Integers = 0,
    num_filter: int | None = None,
    num_group: int = 1,
    no_bias: bool = False,
) -> Any:
    """Computes a transposed convolution, which spreads each input element over a window of the output.

    Args:
        data: An array whose axes are the batch, the channels and then space.
        weight: An array of the shape `(in, out / groups, *kernel)`, or a parameter whose shape is still open.
        bias: A vector to add, with one element for each output channel, or None.
        kernel: The sizes of the window. By default they are read from the weight.
        stride: The step between windows, as an int or one for each spatial axis.
        dilate: The step between the elements of a window.
        pad: The number of elements to cut from either side of each spatial axis of the output.
        adj: The number to add at the far end, which is less than the stride.
        num_filter: The number of output channels, which is needed only if the weight's shape leaves it open.
        num_group: The number of groups into which the channels are split. Each output sees only its own group.
        no_bias: Whether to ignore `bias`.

    Returns:
        An array with the same number of axes.

    Example:
        >>> nn.nd.Deconvolution(np.array([[[1.0, 2.0]]]), np.ones((1, 1, 2)), stride=2)
        array([[[1., 1., 2., 2.]]])
    """
    window = tuple(weight.shape[2:] if kernel is None else kernel)
    x, axes = require_layout(data, len(window), "a transposed convolution"), len(window)
    weight = weight_data(weight, (x.shape[1], num_filter // num_group if num_filter else weight.shape[1], *window))
    steps = per_axis(stride, axes, "stride", 1), per_axis(pad, axes, "pad", 0), per_axis(dilate, axes, "dilate", 1)
    extra = per_axis(adj, axes, "adj", 0)
    y = as_one(spatial.convolve_transposed, as_input(x, weight.dtype), weight, *steps, extra, num_group)
    return y if no_bias or bias is None else y + along(weight_data(bias, (weight.shape[1] * num_group,)), 1, y.ndim)


def Pooling(
    data: AnyArray,
    kernel: Sequence[int] = (),
    pool_type: str = "max",
    global_pool: bool = False,
    stride: Integers = 1,
    pad: Integers = 0,
    pooling_convention: str = "valid",
    count_include_pad: bool = True,
) -> Any:
    """Takes the maximum or the mean of each window, channel by channel.

    Args:
        data: An array whose axes are the batch, the channels and then space.
        kernel: The size of the window on each spatial axis.
        pool_type: "max" or "avg".
        global_pool: Whether one window covers all of space.
        stride: The step between windows, as an int or one for each spatial axis.
        pad: The padding on either side of each spatial axis, which is less than the window.
        pooling_convention: "valid" drops a last window that overhangs, and "full" keeps it.
        count_include_pad: Whether the padding counts as zeros in a mean.

    Returns:
        An array with an element for each window.

    Example:
        >>> nn.nd.Pooling(np.array([[[1.0, 3.0, 2.0, 0.0]]]), kernel=(2,), stride=2)
        array([[[3., 2.]]])
    """
    if pool_type not in ("max", "avg") or pooling_convention not in ("valid", "full"):
        raise ValueError("pool_type is 'max' or 'avg', and pooling_convention is 'valid' or 'full'")
    if global_pool:
        return (np.max if pool_type == "max" else np.mean)(data, axis=tuple(range(2, data.ndim)), keepdims=True)
    x, axes = require_layout(data, len(kernel), "pooling"), len(kernel)
    strides, padding = per_axis(stride, axes, "stride", 1), per_axis(pad, axes, "pad", 0)
    how = tuple(kernel), strides, padding, pooling_convention == "full"
    if pool_type == "max":
        return as_one(spatial.max_pool, x, *how)
    return as_one(spatial.average_pool, x, *how, count_include_pad)


def Dropout(data: ArrayOrScalar, p: float = 0.5, axes: tuple[int, ...] = ()) -> Any:
    """In training mode, zeroes random elements and scales the rest up to keep the mean.

    Args:
        data: The input.
        p: The share to zero.
        axes: The axes along which one draw from `np.random` serves all elements.

    Returns:
        An array of the same shape, which outside training mode is `data` itself.

    Example:
        >>> with autograd.train_mode():
        ...     np.unique(nn.nd.Dropout(np.ones(100), p=0.5))
        array([0., 2.])
    """
    if p == 0 or not is_training():
        return data
    shared = [axis % data.ndim for axis in axes]
    shape = tuple([1 if axis in shared else size for axis, size in enumerate(data.shape)])
    return np.where(np.random.random(size=shape) >= p, data * (1 / (1 - p)), 0)


def Embedding(data: ArrayLike, weight: Weight, input_dim: int | None = None, output_dim: int | None = None) -> Any:
    """Looks up a row of a table for each index.

    Args:
        data: The indices. Whole floats will do.
        weight: The table, or a parameter whose shape is still open.
        input_dim: The number of rows, for such a parameter.
        output_dim: The length of a row, for such a parameter.

    Returns:
        An array with one more axis than the indices.

    Raises:
        ValueError: An index is not a whole number.
        IndexError: An index is negative or too large.

    Example:
        >>> nn.nd.Embedding(np.array([1]), np.array([[1.0, 2.0], [3.0, 4.0]]))
        array([[3., 4.]])
    """
    index = as_indices(data)
    if index.min(initial=0) < 0:
        raise IndexError("an index into an embedding is negative")
    return np.take(weight_data(weight, (input_dim, output_dim)), index, axis=0)


def LayerNorm(data: AnyArray, gamma: Weight, beta: Weight, axis: int = -1, eps: float = 1e-5) -> Any:
    """Normalizes along one axis to mean 0 and variance 1, and then scales and shifts.

    Args:
        data: The input.
        gamma: The factor for each place on that axis.
        beta: The shift for each place on that axis.
        axis: The axis to normalize along.
        eps: What is added to the variance, to avoid a division by zero.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.LayerNorm(np.array([10.0, 30.0]), np.ones(2), np.zeros(2)).round(3)
        array([-1.,  1.])
    """
    shape = (size_along(data, axis, "LayerNorm"),)
    gamma, beta = weight_data(gamma, shape), weight_data(beta, shape)
    x = as_input(data, gamma.dtype)
    centred = x - x.mean(axis=axis, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axis=axis, keepdims=True) + eps)
    return scaled * along(gamma, axis, x.ndim) + along(beta, axis, x.ndim)
