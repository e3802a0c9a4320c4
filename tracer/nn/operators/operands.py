"""What the operators take, and the checks and conversions that layers share with them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.autograd.arrays import RecordingArray
from tracer.backends.devices import DeviceArray
from tracer.frontend.core.values import Tensor
from tracer.ir.graph import Array
from tracer.nn.parameter import Parameter
from tracer.transforms.gradients import stop_gradient

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True

# An array as a block meets it: plain, traced, recording or on a device.
AnyArray: TypeAlias = Array | Tensor | RecordingArray | DeviceArray
# `hybrid_forward` gets a parameter whose shape is still open in place of its array.
Weight: TypeAlias = AnyArray | Parameter
ArrayOrScalar: TypeAlias = AnyArray | np.number[Any]


def weight_data(weight: Weight, shape: tuple[Any, ...]) -> Any:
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


def along(values: AnyArray, axis: int, ndim: int) -> Any:
    """A vector, shaped to broadcast along one axis."""
    return values.reshape((-1,) + (1,) * (ndim - 1 - axis % ndim))
