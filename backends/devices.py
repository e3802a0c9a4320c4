"""Arrays that stay in a device's memory between calls."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.providers import CUDA, WEBGPU, Provider, device_lock, runtime
from tracer.ir.graph import Array, DType


class Device(NamedTuple):
    """Memory other than the host's, as onnxruntime names it."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}"


def device_of(provider: Provider) -> Device | None:
    """None for a provider whose arrays we keep in the host's memory."""
    if provider.name in (CUDA, "TensorrtExecutionProvider"):
        return Device("cuda", int(dict(provider.options).get("device_id", 0)))
    return Device("webgpu", 0) if provider.name == WEBGPU else None


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that cannot change, and so is copied to a device, or from it, once at most.

    Outside compiled code it acts as a read-only NumPy array, and NumPy computes with it on the host.
    """

    __slots__ = ("__weakref__", "_copies", "_dtype", "_host", "_shape")
    _shape: tuple[int, ...]
    _dtype: DType
    _host: Array | None
    _copies: dict[Device, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a device array is made by tracer.device_put")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> str:
        """The first device that holds it, such as "cuda:0", or else "cpu"."""
        return str(next(iter(self._copies), "cpu"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(on_host(self).view(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `at` writes even to an array that is read-only.
        if method == "at" and isinstance(inputs[0], DeviceArray):
            raise ValueError("a device array is read-only")
        named = {key: tuple(map(on_host, x)) if key == "out" else on_host(x) for key, x in kwargs.items()}
        return getattr(ufunc, method)(*map(on_host, inputs), **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'DeviceArray' object has no attribute {name!r}")
        return getattr(np.asarray(self), name)

    def __getitem__(self, key: Any) -> Any:
        return on_host(self)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise ValueError("a device array is read-only; np.array(x) is a copy that can be written to")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __contains__(self, item: Any) -> bool:
        return item in on_host(self)

    def __bool__(self) -> bool:
        return bool(on_host(self))

    def __int__(self) -> int:
        return int(on_host(self))

    def __index__(self) -> int:
        return int(on_host(self).__index__())

    def __float__(self) -> float:
        return float(on_host(self))

    def __complex__(self) -> complex:
        return complex(on_host(self))

    def __format__(self, spec: str) -> str:
        return format(on_host(self), spec)

    def __str__(self) -> str:
        return str(on_host(self))

    def __repr__(self) -> str:
        values = np.array2string(on_host(self), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({values}, dtype={self.dtype}, device={self.device!r})"

    def __reduce__(self) -> Any:
        return adopted, (np.array(self),)


def _frozen(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _made(shape: tuple[int, ...], dtype: DType, host: Array | None, copies: dict[Device, Any]) -> DeviceArray:
    made = object.__new__(DeviceArray)
    made._shape, made._dtype, made._host, made._copies = shape, dtype, host, copies
    return made


def adopted(array: Array | DeviceArray) -> DeviceArray:
    """Takes over an array that nothing else will write to."""
    if isinstance(array, DeviceArray):
        return array
    return _made(array.shape, array.dtype, _frozen(np.require(array, requirements=["C", "A"]).view()), {})


def resident(value: Any, dtype: DType, device: Device) -> DeviceArray:
    """Takes over an `OrtValue` that lies on `device`."""
    return _made(tuple(value.shape()), dtype, None, {device: value})


def on_host(array: Any) -> Any:
    """The contents of a device array, read-only. Anything else is handed back."""
    if not isinstance(array, DeviceArray):
        return array
    if array._host is None:
        with device_lock():
            array._host = _frozen(next(iter(array._copies.values())).numpy().view(array.dtype))
    return array._host


def on_device(array: DeviceArray, device: Device) -> Any:
    """The `OrtValue` that holds `array` on `device`."""
    if device not in array._copies:
        with device_lock():
            array._copies[device] = runtime().OrtValue.ortvalue_from_numpy(on_host(array), *device)
    return array._copies[device]
