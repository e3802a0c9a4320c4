"""Gluon's usual operators, which `nd` presents as `F`, and the helpers that layers share with them.

This is plain Python, and is traced like the user's own code.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.autograd.arrays import RecordingArray, as_one
from tracer.autograd.modes import is_training
from tracer.backends.devices import DeviceArray
from tracer.frontend.core.types import Integers
from tracer.frontend.core.values import Tensor
from tracer.ir.graph import Array
from tracer.nn import activations, spatial
from tracer.nn.devices import DeviceLike
from tracer.nn.parameter import Parameter
from tracer.transforms.gradients import stop_gradient

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

# An array as a block meets it: plain, traced, recording or on a device.
AnyArray: TypeAlias = Array | Tensor | RecordingArray | DeviceArray
# `hybrid_forward` gets a parameter whose shape is still open in place of its array.
Weight: TypeAlias = AnyArray | Parameter
_ArrayOrScalar: TypeAlias = AnyArray | np.number[Any]


def _data(weight: Weight, shape: tuple[Any, ...]) -> Any:
    """The array of a weight. A parameter whose shape is open takes `shape`."""
    return weight._data_for(shape) if isinstance(weight, Parameter) else weight


def as_input(x: Any, dtype: DTypeLike | None = None) -> Any:
    """`x` as an array of any kind, cast to `dtype` if that is given."""
    x = x if hasattr(x, "dtype") else np.asarray(x)
    return x if dtype is None or x.dtype == dtype else x.astype(dtype)


def as_floats(x: ArrayLike) -> Any:
    """`x` as floats, since differences of unsigned integers, such as pixels, would wrap around."""
    x = as_input(x)
    return x if x.dtype.kind in "fc" else x.astype(np.promote_types(x.dtype, np.float32))


def size_along(x: AnyArray, axis: int, who: str) -> Any:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"{who} has axis={axis}, but its input has shape {x.shape}")
    return x.shape[axis]


def array(source: ArrayLike, ctx: DeviceLike = None, dtype: DTypeLike | None = None) -> Any:
    """As in Gluon, a list gives float32."""
    return as_input(source, dtype).copy() if hasattr(source, "dtype") else np.array(source, dtype or np.float32)


def random_uniform(
    low: float = 0, high: float = 1, shape: Integers = (1,), dtype: DTypeLike = "float32", ctx: DeviceLike = None
) -> Any:
    return np.random.uniform(low, high, size=shape).astype(dtype)


def random_normal(
    loc: float = 0, scale: float = 1, shape: Integers = (1,), dtype: DTypeLike = "float32", ctx: DeviceLike = None
) -> Any:
    return np.random.normal(loc, scale, size=shape).astype(dtype)


def zeros(shape: Integers, dtype: DTypeLike = "float32", ctx: DeviceLike = None) -> Any:
    return np.zeros(shape, dtype)


def ones(shape: Integers, dtype: DTypeLike = "float32", ctx: DeviceLike = None) -> Any:
    return np.ones(shape, dtype)


class _Random:
    """Gluon's two usual draws, which take `shape`, and for any other name, `np.random`'s."""

    def uniform(self, *args: Any, **kwargs: Any) -> Any:
        return (np.random.uniform if "size" in kwargs else random_uniform)(*args, **kwargs)

    def normal(self, *args: Any, **kwargs: Any) -> Any:
        return (np.random.normal if "size" in kwargs else random_normal)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(np.random, name)


random = _Random()


def cast(data: _ArrayOrScalar, dtype: DTypeLike) -> Any:
    return data.astype(dtype)


def relu(data: ArrayLike) -> Any:
    return as_one(activations.relu, data)


def erf(data: ArrayLike) -> Any:
    return as_one(activations.erf, data)


def sigmoid(data: ArrayLike) -> Any:
    data = as_floats(data)
    small = np.exp(np.where(data < 0, data, -data))
    return np.where(data < 0, small, 1) / (1 + small)


def softrelu(data: ArrayLike) -> Any:
    return np.logaddexp(data, 0)


def softsign(data: _ArrayOrScalar | float) -> Any:
    return data / (1 + np.abs(data))


def gelu(data: _ArrayOrScalar | float) -> Any:
    return data * 0.5 * (1 + erf(data * math.sqrt(0.5)))


def rsqrt(data: ArrayLike) -> Any:
    return 1 / np.sqrt(data)


_ACTIVATIONS: dict[str, Any] = {
    "relu": relu,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "softrelu": softrelu,
    "softsign": softsign,
    "gelu": gelu,
}


def require_activation(act_type: str) -> str:
    if act_type not in _ACTIVATIONS:
        raise ValueError(f"an activation is one of {list(_ACTIVATIONS)}, not {act_type!r}")
    return act_type


def Activation(data: ArrayLike, act_type: str) -> Any:
    return _ACTIVATIONS[require_activation(act_type)](data)


def LeakyReLU(data: _ArrayOrScalar | float, act_type: str = "leaky", slope: float = 0.25) -> Any:
    if act_type not in ("leaky", "gelu"):
        raise ValueError(f"act_type is 'leaky' or 'gelu', not {act_type!r}")
    return gelu(data) if act_type == "gelu" else np.where(data > 0, data, data * slope)


def log_softmax(data: ArrayLike, axis: int = -1) -> Any:
    data = as_floats(data)
    shifted = data - stop_gradient(data.max(axis=axis, keepdims=True))
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def softmax(data: ArrayLike, axis: int = -1) -> Any:
    data = as_floats(data)
    powers = np.exp(data - stop_gradient(data.max(axis=axis, keepdims=True)))
    return powers / powers.sum(axis=axis, keepdims=True)


def as_indices(data: ArrayLike) -> Any:
    """Labels as integers. Gluon keeps them in floats, and truncates a fraction.

    Here a fraction raises `ValueError`, since it is likely a label that was meant as a probability.
    """
    data = as_input(data)
    if data.dtype.kind != "f":
        return data
    data = stop_gradient(data)
    if (np.floor(data) != data).any():
        raise ValueError("a label or an index is not a whole number; distributions need sparse_label=False")
    return data.astype(np.int64)


def pick(data: AnyArray, index: ArrayLike, axis: int = -1, keepdims: bool = False) -> Any:
    index, shape = as_indices(index), list(data.shape)
    shape[axis] = 1
    if index.min(initial=0) < 0:
        raise IndexError("a label or an index is negative")
    picked = np.take_along_axis(data, index.reshape(shape), axis)
    return picked if keepdims else picked.squeeze(axis)


def one_hot(indices: ArrayLike, depth: int, dtype: DTypeLike = "float32") -> Any:
    return (as_indices(indices)[..., None] == np.arange(depth)).astype(dtype)


def flatten(data: AnyArray) -> Any:
    size = 1
    for each in data.shape[1:]:
        size = size * each
    return data.reshape(data.shape[0], size)


Flatten = flatten


def reshape(data: AnyArray, shape: Any) -> Any:
    """As in Gluon, a size of 0 keeps that axis as it is."""
    sizes = shape if isinstance(shape, (tuple, list)) else [shape]
    if any([size < -1 for size in sizes]):
        raise ValueError(f"of Gluon's special sizes, F.reshape takes 0 and -1, not those in {shape}")
    return data.reshape([data.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)])


def concat(*data: Any, dim: int = 1, axis: int | None = None) -> Any:
    """Gluon's `concat(a, b, dim=1)`, or NumPy's `concat([a, b], axis=0)`."""
    if isinstance(data[0], (tuple, list)):
        return np.concatenate(data[0], axis=data[1] if len(data) > 1 else axis or 0)
    return np.concatenate(data, axis=dim if axis is None else axis)


def stack(*data: Any, axis: int = 0) -> Any:
    if isinstance(data[0], (tuple, list)):
        return np.stack(data[0], axis=data[1] if len(data) > 1 else axis)
    return np.stack(data, axis=axis)


def slice_axis(data: AnyArray, axis: int, begin: int, end: int | None) -> Any:
    return data[(slice(None),) * (axis % data.ndim) + (slice(begin, end),)]


def norm(data: ArrayLike, ord: int = 2, axis: Any = None, keepdims: bool = False) -> Any:
    return np.linalg.vector_norm(data, ord=ord, axis=axis, keepdims=keepdims)


def dot(lhs: AnyArray, rhs: Weight, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    lhs = lhs.T if transpose_a else lhs
    if isinstance(rhs, Parameter):
        rhs = rhs._data_for((*rhs.shape[:-1], lhs.shape[-1]) if transpose_b else (lhs.shape[-1], *rhs.shape[1:]))
    rhs = rhs.T if transpose_b else rhs
    # Gluon sums over the first axis of `rhs`, and NumPy over its last but one.
    return np.tensordot(lhs, rhs, 1) if np.ndim(rhs) > 2 else np.dot(lhs, rhs)


def batch_dot(lhs: AnyArray, rhs: AnyArray, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return (np.swapaxes(lhs, -1, -2) if transpose_a else lhs) @ (np.swapaxes(rhs, -1, -2) if transpose_b else rhs)


def FullyConnected(
    data: ArrayLike,
    weight: Weight,
    bias: Weight | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> Any:
    """`data @ weight.T + bias`. With `flatten`, all axes but the first count as one."""
    x = Flatten(as_input(data)) if flatten else as_input(data)
    weight = _data(weight, (num_hidden or weight.shape[0], x.shape[-1]))
    if num_hidden is not None and num_hidden != weight.shape[0]:
        raise ValueError(f"num_hidden is {num_hidden}, but the weight has shape {weight.shape}")
    y = as_input(x, weight.dtype) @ weight.T
    return y if no_bias or bias is None else y + _data(bias, (weight.shape[0],))


def per_axis(value: Any, count: int, name: str, least: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,) * count
    if len(values) != count or not all([isinstance(n, (int, np.integer)) and n >= least for n in values]):
        raise ValueError(f"{name} is an int of at least {least}, or {count} of them, not {value!r}")
    return tuple([int(n) for n in values])


def require_layout(x: ArrayLike, axes: int, who: str) -> Any:
    x = as_input(x)
    if x.ndim != axes + 2:
        raise ValueError(f"{who} takes a batch, channels and {axes} more axes, not an array of shape {x.shape}")
    return x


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
    window = tuple(weight.shape[2:] if kernel is None else kernel)
    x, axes = require_layout(data, len(window), "a convolution"), len(window)
    weight = _data(weight, (num_filter or weight.shape[0], x.shape[1] // num_group, *window))
    steps = per_axis(stride, axes, "stride", 1), per_axis(pad, axes, "pad", 0), per_axis(dilate, axes, "dilate", 1)
    y = as_one(spatial.convolve, as_input(x, weight.dtype), weight, *steps, num_group)
    return y if no_bias or bias is None else y + _data(bias, (weight.shape[0],)).reshape((-1,) + (1,) * axes)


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
    """A transposed convolution, whose weight has the shape (in, out / groups, *kernel). `adj` pads the output."""
    window = tuple(weight.shape[2:] if kernel is None else kernel)
    x, axes = require_layout(data, len(window), "a transposed convolution"), len(window)
    weight = _data(weight, (x.shape[1], num_filter // num_group if num_filter else weight.shape[1], *window))
    steps = per_axis(stride, axes, "stride", 1), per_axis(pad, axes, "pad", 0), per_axis(dilate, axes, "dilate", 1)
    extra = per_axis(adj, axes, "adj", 0)
    y = as_one(spatial.convolve_transposed, as_input(x, weight.dtype), weight, *steps, extra, num_group)
    return y if no_bias or bias is None else y + along(_data(bias, (weight.shape[1] * num_group,)), 1, y.ndim)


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


def Dropout(data: _ArrayOrScalar, p: float = 0.5, axes: tuple[int, ...] = ()) -> Any:
    """In training, zeroes a share `p` and scales the rest up. One draw from `np.random` serves all along `axes`."""
    if p == 0 or not is_training():
        return data
    shared = [axis % data.ndim for axis in axes]
    shape = tuple([1 if axis in shared else size for axis, size in enumerate(data.shape)])
    return np.where(np.random.random(size=shape) >= p, data * (1 / (1 - p)), 0)


def Embedding(data: ArrayLike, weight: Weight, input_dim: int | None = None, output_dim: int | None = None) -> Any:
    index = as_indices(data)
    if index.min(initial=0) < 0:
        raise IndexError("an index into an embedding is negative")
    return np.take(_data(weight, (input_dim, output_dim)), index, axis=0)


def along(values: AnyArray, axis: int, ndim: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape((-1,) + (1,) * (ndim - 1 - axis % ndim))


def LayerNorm(data: AnyArray, gamma: Weight, beta: Weight, axis: int = -1, eps: float = 1e-5) -> Any:
    shape = (size_along(data, axis, "LayerNorm"),)
    gamma, beta = _data(gamma, shape), _data(beta, shape)
    x = as_input(data, gamma.dtype)
    centred = x - x.mean(axis=axis, keepdims=True)
    scaled = centred / np.sqrt((centred * centred).mean(axis=axis, keepdims=True) + eps)
    return scaled * along(gamma, axis, x.ndim) + along(beta, axis, x.ndim)
