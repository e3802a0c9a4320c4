"""Convolutions and pooling, of float32 or float64 arrays whose axes are the batch, the channels, and then space.

`strides`, `padding`, `dilation`, `window`, `before` and `after` hold an int for each spatial axis. A weight has fixed
sizes, and at least one window must fit. A pool's padding has `before <= after < window`, and counts as zeros in an
average if `counts_padding` is 1. `max_pool` passes a NaN on, and of a tie the first element gets the gradient. The
gradients of the three convolutions need no other primitive.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import Array, TensorType
from tracer.ir.primitives.base import primitive, require

Ints: TypeAlias = tuple[int, ...]


def convolved(space: Shape, window: Shape, strides: Ints, padding: Ints, dilation: Ints) -> Shape:
    """The number of windows along each spatial axis."""
    axes = zip(space, window, strides, padding, dilation, strict=True)
    return tuple((size + 2 * pad - (width - 1) * gap - 1) // stride + 1 for size, width, stride, pad, gap in axes)


def pooled(space: Shape, window: Ints, strides: Ints, before: Ints, after: Ints) -> Shape:
    axes = zip(space, window, strides, before, after, strict=True)
    return tuple((start + size + end - width) // stride + 1 for size, width, stride, start, end in axes)


def _padded(x: Array, before: Ints, after: Ints, fill: float = 0) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *zip(before, after)], constant_values=fill)


def _patches(padded: Array, window: Ints, strides: Ints, dilation: Ints) -> Array:
    """A view with the axes batch, channel, *window, *position."""
    rank, spans = len(window), tuple((width - 1) * gap + 1 for width, gap in zip(window, dilation))
    every: Any = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    picked: Array = every[(..., *(slice(None, None, step) for step in (*strides, *dilation)))]
    return picked.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))


def _taps(window: Ints, counts: Ints, strides: Ints, dilation: Ints) -> Iterator[tuple[Ints, tuple[Any, ...]]]:
    """Each place in a window, and the index of what all the windows have there."""
    for tap in np.ndindex(window):
        axes = zip(tap, dilation, counts, strides)
        yield tap, (..., *(slice(t * gap, t * gap + count * stride, stride) for t, gap, count, stride in axes))


def _columns(x: Array, window: Ints, strides: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    patches = _patches(_padded(x, padding, padding), window, strides, dilation)
    count = math.prod(patches.shape[x.ndim :])
    return patches.reshape(len(x), groups, x.shape[1] // groups * math.prod(window), count)


def _by_group(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, math.prod(x.shape[axis + 1 :]))


def _convolve(x: Array, weight: Array, groups: int, **steps: Ints) -> Array:
    y = _by_group(weight, 0, groups) @ _columns(x, weight.shape[2:], groups=groups, **steps)
    counts: Any = convolved(x.shape[2:], weight.shape[2:], **steps)
    return y.reshape(len(x), len(weight), *counts)


def _to_weight(x: Array, y: Array, window: Ints, groups: int, **steps: Ints) -> Array:
    by_example = _by_group(y, 1, groups) @ _columns(x, window, groups=groups, **steps).swapaxes(2, 3)
    total: Array = by_example.sum(0, np.float64).astype(x.dtype)
    return total.reshape(y.shape[1], x.shape[1] // groups, *window)


def _to_input(y: Array, weight: Array, space: Ints, strides: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    leading, window = (len(y), weight.shape[1] * groups), weight.shape[2:]
    columns = _by_group(weight, 0, groups).swapaxes(1, 2) @ _by_group(y, 1, groups)
    patches: Any = columns.reshape(*leading, *window, *y.shape[2:])
    padded = np.zeros((*leading, *(size + 2 * pad for size, pad in zip(space, padding))), y.dtype)
    for tap, index in _taps(window, y.shape[2:], strides, dilation):
        padded[index] += patches[:, :, *tap]
    inside: Any = (..., *(slice(pad, pad + size) for size, pad in zip(space, padding)))
    return np.asarray(padded[inside])


def _require_steps(x: TensorType, least: int, *attrs: Ints) -> None:
    require(x.dtype.kind == "f" and len(x.shape) > 2, "it takes floats with a spatial axis")
    fit = all(len(attr) == len(x.shape) - 2 and all(type(n) is int and n >= least for n in attr) for attr in attrs)
    require(fit, f"it needs an int of at least {least} for each spatial axis")


def _require_windows(x: TensorType, counts: Shape) -> None:
    require(not any(dims.proves(0, size) for size in (*x.shape[2:], *counts)), "no window fits")


def _result(x: TensorType, weight: TensorType, strides: Ints, padding: Ints, dilation: Ints, groups: int) -> TensorType:
    _require_steps(x, 1, strides, dilation)
    _require_steps(x, 0, padding)
    require(x.dtype == weight.dtype and len(x.shape) == len(weight.shape), "the operands differ in dtype or rank")
    require(all(isinstance(size, int) and size > 0 for size in weight.shape), "the weight's sizes are not fixed")
    require(groups > 0 and weight.shape[0] % groups == 0, "the groups do not divide the channels")
    require(x.shape[1] == weight.shape[1] * groups, "the weight is for another number of channels")
    _require_windows(x, counts := convolved(x.shape[2:], weight.shape[2:], strides, padding, dilation))
    return TensorType(x.dtype, (x.shape[0], weight.shape[0], *counts))


@primitive("convolve", "window", _convolve)
def _(x: TensorType, weight: TensorType, **attrs: Any) -> TensorType:
    """A cross-correlation, with zeros for padding. The weight is [out, in / groups, *window]."""
    return _result(x, weight, **attrs)


@primitive("convolve_to_input", "window", _to_input)
def _(y: TensorType, weight: TensorType, *, space: Shape, **attrs: Any) -> TensorType:
    """The adjoint of `convolve` in its first operand, whose spatial sizes are `space`."""
    x = TensorType(y.dtype, (y.shape[0], weight.shape[1] * attrs["groups"], *space))
    require(_result(x, weight, **attrs) == y, "the first operand is not like the result of the convolution")
    return x


@primitive("convolve_to_weight", "window", _to_weight)
def _(x: TensorType, y: TensorType, *, window: Ints, **attrs: Any) -> TensorType:
    """The adjoint of `convolve` in its weight."""
    weight = TensorType(x.dtype, (y.shape[1], x.shape[1] // max(1, attrs["groups"]), *window))
    require(_result(x, weight, **attrs) == y, "the second operand is not like the result of the convolution")
    return weight


def _pool(ufunc: np.ufunc, fill: float, x: Array, window: Ints, strides: Ints, before: Ints, after: Ints) -> Array:
    counts: Any = pooled(x.shape[2:], window, strides, before, after)
    padded, result = _padded(x, before, after, fill), np.full((*x.shape[:2], *counts), fill, x.dtype)
    for _, index in _taps(window, counts, strides, (1,) * len(window)):
        ufunc(result, padded[index], out=result)
    return result


def _average(x: Array, counts_padding: int, **attrs: Ints) -> Array:
    total = _pool(np.add, 0, x.astype(np.float64), **attrs)
    count = math.prod(attrs["window"]) if counts_padding else _pool(np.add, 0, np.ones((1, 1, *x.shape[2:])), **attrs)
    return (total / count).astype(x.dtype)


def _pooled(x: TensorType, *, window: Ints, strides: Ints, before: Ints, after: Ints) -> TensorType:
    _require_steps(x, 1, window, strides)
    _require_steps(x, 0, before, after)
    require(all(start <= end < width for start, end, width in zip(before, after, window)), "the padding is too wide")
    _require_windows(x, counts := pooled(x.shape[2:], window, strides, before, after))
    return TensorType(x.dtype, (*x.shape[:2], *counts))


primitive("max_pool", "window", lambda x, **attrs: _pool(np.maximum, -np.inf, x, **attrs))(_pooled)


@primitive("average_pool", "window", _average)
def _(x: TensorType, *, counts_padding: int, **attrs: Ints) -> TensorType:
    return _pooled(x, **attrs)
