"""Convolutions and pooling, on NumPy's arrays and on traced ones. The axes are the batch, the channels, then space."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import StandIn, call, implements, leaves
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, new_array
from tracer.frontend.numpy.basics.operands import tensor
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Array
from tracer.ir.primitives import PRIMITIVES
from tracer.ir.primitives.convolutions import Ints, pooled

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Array: TypeAlias = Array | Tensor


def _is_traced(*arguments: object) -> bool:
    return any(isinstance(leaf, StandIn) for leaf in leaves(arguments))


def _traceable(function: _Function) -> _Function:
    """Decorates a function that takes plain and traced arrays, so that a trace calls it like one of NumPy's."""

    @functools.wraps(function)
    def either(*args: object, **kwargs: object) -> Any:
        return call(either, *args, **kwargs) if _is_traced(args, kwargs) else function(*args, **kwargs)

    implements(either)(function)
    return cast(_Function, either)


@_traceable
def convolve(
    x: _Array, weight: _Array, strides: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int = 1
) -> Any:
    """The cross-correlation of `x`, padded with zeros, and a `weight` of shape [out, in / groups, *kernel]."""
    (x, weight), groups = _floats("a convolution", x, weight), operator.index(groups)
    if weight.ndim < 3 or 0 in (kernel := tuple(map(operator.index, weight.shape))):
        raise ValueError(f"a convolution's weight has the shape [out, in / groups, *kernel], not {_shape(weight)}")
    _require_rank("a convolution", x, rank := weight.ndim - 2)
    strides, dilation = _ints("strides", strides, rank, 1), _ints("dilation", dilation, rank, 1)
    padding = _ints("padding", padding, rank, 0)
    if groups < 1 or kernel[0] % groups:
        raise ValueError(f"the {kernel[0]} output channels of a convolution cannot be split into {groups} groups")
    if (channels := operator.index(x.shape[1])) != kernel[1] * groups:
        raise ValueError(
            f"a convolution with a weight of shape {kernel} and groups={groups} takes {kernel[1] * groups} channels "
            f"on axis 1, but the input of shape {_shape(x)} has {channels}"
        )
    _require_fit(x, tuple((width - 1) * gap + 1 for width, gap in zip(kernel[2:], dilation)), padding, padding)
    operands = _conformed(x, (_shape(x)[0], channels, *_shape(x)[2:])), _conformed(weight, kernel)
    return _apply("convolve", *operands, strides=strides, padding=padding, dilation=dilation, groups=groups)


@_traceable
def convolve_transposed(
    x: _Array, weight: _Array, strides: Ints, padding: Ints, dilation: Ints, extra: Ints, groups: int
) -> Any:
    """The adjoint of `convolve`, with `extra` more elements at the end of each spatial axis."""
    (x, weight), groups = _floats("a transposed convolution", x, weight), operator.index(groups)
    kernel, rank = tuple(map(operator.index, weight.shape)), x.ndim - 2
    strides, dilation = _ints("strides", strides, rank, 1), _ints("dilation", dilation, rank, 1)
    padding, extra = _ints("padding", padding, rank, 0), _ints("the output's padding", extra, rank, 0)
    if operator.index(x.shape[1]) != kernel[0] or kernel[0] % groups:
        raise ValueError(f"a weight of shape {kernel} with groups={groups} does not fit an input of shape {_shape(x)}")
    if any(map(operator.ge, extra, strides)):
        raise ValueError(f"the output's padding {extra} must be less than the strides {strides}")
    # The sizes of the result for an input of one element.
    least = [
        (width - 1) * gap + 1 + more - 2 * pad for width, gap, more, pad in zip(kernel[2:], dilation, extra, padding)
    ]
    error = ValueError(f"the spatial sizes {_shape(x)[2:]} leave no output with padding {padding}")
    for size, first, stride in zip(_shape(x)[2:], least, strides):
        _require_at_least(size, max(1, 1 - (first - 1) // stride), error)
    space = tuple((size - 1) * stride + first for size, first, stride in zip(_shape(x)[2:], least, strides))
    operands = _conformed(x, (_shape(x)[0], kernel[0], *_shape(x)[2:])), _conformed(weight, kernel)
    steps = {"strides": strides, "padding": padding, "dilation": dilation}
    return _apply("convolve_to_input", *operands, space=space, **steps, groups=groups)


@_traceable
def max_pool(
    x: _Array, window: Sequence[int], strides: Sequence[int], padding: Sequence[int], ceil_mode: bool = False
) -> Any:
    """The largest element of each window. With `ceil_mode`, a last window that starts inside `x` may overhang."""
    (x,) = _floats("pooling", x)
    return _apply("max_pool", x, **_pooling(x, window, strides, padding, ceil_mode))


@_traceable
def average_pool(
    x: _Array,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window. What overhangs the padding under `ceil_mode` is never counted."""
    (x,) = _floats("pooling", x)
    attrs = _pooling(x, window, strides, padding, ceil_mode)
    before, after = attrs["before"], attrs["after"]
    if count_include_pad and before != after and any(before):
        x = np.pad(x, [(0, 0), (0, 0), *zip(before, before)])
        attrs |= {"before": (0,) * len(before), "after": tuple(map(operator.sub, after, before))}
    return _apply("average_pool", x, **attrs, counts_padding=int(bool(count_include_pad) and before == after))


def _pooling(
    x: _Array, window: Sequence[int], strides: Sequence[int], padding: Sequence[int], ceil_mode: bool
) -> dict[str, Ints]:
    window = _ints("window", window, rank := max(1, len(window) if isinstance(window, Sized) else x.ndim - 2), 1)
    _require_rank("pooling", x, rank)
    strides, before = _ints("strides", strides, rank, 1), _ints("padding", padding, rank, 0)
    if any(pad >= width for pad, width in zip(before, window)):
        raise ValueError(f"the padding {before} of pooling must be less than its window {window}")
    after, space = before, _shape(x)[2:]
    if ceil_mode:
        further = tuple(min(pad + stride, width) - 1 for pad, stride, width in zip(before, strides, window))
        if pooled(space, window, strides, before, further) != pooled(space, window, strides, before, before):
            after = further
    _require_fit(x, window, before, after)
    return {"window": window, "strides": strides, "before": before, "after": after}


def _floats(what: str, *operands: Any) -> list[Any]:
    arrays: list[Any] = [*map(tensor if _is_traced(operands) else np.asarray, operands)]
    dtype = np.result_type(*(x.dtype for x in arrays))
    if dtype.name not in ("float16", "float32", "float64"):
        raise TypeError(f"{what} takes float16, float32 or float64, not {dtype}")
    return [x if x.dtype == dtype else x.astype(dtype) for x in arrays]


def _ints(name: str, given: Sequence[int], rank: int, least: int) -> Ints:
    found = tuple(map(operator.index, given)) if np.iterable(given) else None
    if found is None or len(found) != rank or min(found) < least:
        raise ValueError(f"{name} must hold an int of at least {least} for each of {rank} spatial axes, not {given}")
    return found


def _shape(x: _Array) -> Shape:
    shape: Shape = x.dims if isinstance(x, Tensor) else x.shape
    return shape


def _conformed(x: _Array, shape: Shape) -> Any:
    """A traced `x` with its sizes replaced by the equal ones of `shape`, which may be ints where its are symbols."""
    return new_array(sizes.conform(x.value, shape)) if isinstance(x, Tensor) else x


def _require_rank(what: str, x: _Array, rank: int) -> None:
    if x.ndim != rank + 2:
        raise ValueError(
            f"{what} in {rank}D takes {rank + 2} axes (batch, channels, then space), not the shape {_shape(x)}"
        )


def _require_fit(x: _Array, spans: Ints, before: Ints, after: Ints) -> None:
    space = _shape(x)[2:]
    error = ValueError(f"a window that spans {spans} does not fit the spatial sizes {space} with padding {before}")
    for size, span, start, end in zip(space, spans, before, after):
        _require_at_least(size, max(1, span - start - end), error)


def _require_at_least(size: Dim, least: int, error: Exception) -> None:
    if not isinstance(size, int):
        sizes.require_at_least(size, least, error)
    elif size < least:
        raise error


def _apply(op: str, *operands: Any, **attrs: Any) -> Any:
    if operands[0].dtype == np.float16:
        return _apply(op, *(x.astype(np.float32) for x in operands), **attrs).astype(np.float16)
    if isinstance(operands[0], Tensor):
        return new_array(current().emit(op, *(x.value for x in operands), **attrs))
    return PRIMITIVES[op].evaluate(*operands, **attrs)
