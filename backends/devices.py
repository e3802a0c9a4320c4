"""Arrays that stay in a device's memory between calls."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.backends import dlpack
from tracer.backends.errors import ProviderError
from tracer.backends.providers import CUDA, NVIDIA, WEBGPU, Provider, device_lock, resolve, runtime
from tracer.ir.graph import Array, DType


class Device(NamedTuple):
    """Memory other than the host's, as onnxruntime names it."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}"


def device_of(provider: Provider) -> Device | None:
    """None for a provider whose arrays we keep in the host's memory."""
    if provider.name in NVIDIA:
        return Device("cuda", int(dict(provider.options).get("device_id", 0)))
    return Device("webgpu", 0) if provider.name == WEBGPU else None


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """A read-only array that is copied to a device, or from it, once at most.

    `tracer.device_put` makes one, and so does a function with the option `keep_on_device`, for each array that it
    makes and returns or stores. Pass it to decorated functions or capture it. Another of the same shape and dtype
    causes no retrace. It works with any provider, but lies in device memory only with CUDA, TensorRT and WebGPU.
    Complex arrays, and results whose last node ran on the CPU, lie on the host.

    Outside compiled code it acts as a read-only NumPy array. The first use downloads it, and that copy is kept. A
    write, `x += 1` included, raises `ValueError`. It is pickled by value.

    `torch.from_dlpack(x)` and its kin share its CUDA memory, and may then write to it. For as long as that lasts, each
    use waits for the device and reads the memory anew, and `np.asarray(x)` is a snapshot. One on the host or on WebGPU
    is exported as a host array, which CuPy refuses. NumPy takes one from CUDA with `np.from_dlpack(x, device="cpu")`.

    Attributes:
        shape: Its sizes.
        dtype: Its NumPy dtype.
        ndim: The number of axes.
        size: The number of elements.

    Example:
        >>> x = tracer.device_put(np.arange(3))
        >>> x + 1
        array([1, 2, 3])
        >>> np.array(x).flags.writeable
        True
    """

    __slots__ = ("__weakref__", "_copies", "_dtype", "_foreign", "_host", "_loans", "_shape")
    _shape: tuple[int, ...]
    _dtype: DType
    _host: Array | None
    _copies: dict[Device, Any]
    # The memory of another library's array, if it stands for one.
    _foreign: dlpack.Memory | None
    # A token for each export of its memory that is still in use.
    _loans: set[object]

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
        return str(home(self) or "cpu")

    def __dlpack_device__(self) -> tuple[int, int]:
        """A WebGPU buffer has no address, so such an array is offered as a copy on the host."""
        device = home(self)
        return (dlpack.CUDA, device.number) if device and device.kind == "cuda" else (dlpack.HOST, 0)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Its memory, by the array API standard. The host waits for the device, so any stream may use it at once."""
        own = self.__dlpack_device__()
        kind, number = wanted = own if dl_device is None else tuple(dl_device)
        if kind != dlpack.CUDA and wanted != (dlpack.HOST, 0):
            raise BufferError(f"a device array is exported to the host or to CUDA, not to DLPack's device {wanted}")
        if not copy and wanted == own and kind == dlpack.CUDA:
            return _lent_on_cuda(self, stream, max_version)
        # Only a versioned capsule can say that memory is read-only.
        if not copy and wanted == own and not home(self) and dlpack.is_versioned(max_version):
            view = on_host(self).view()
            weakref.finalize(view, self._loans.discard, _new_loan(self))
            return view.__dlpack__(stream=stream, max_version=max_version)
        if copy is False:
            raise BufferError(f"this export of a read-only array on {self.device} needs a copy, and copy is False")
        if kind == dlpack.CUDA:
            return _copied_to_cuda(self, number, max_version)
        return on_host(self).__dlpack__(stream=stream, max_version=max_version, copy=True)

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
    made._foreign, made._loans = None, set()
    return made


def adopted(array: Array | DeviceArray) -> DeviceArray:
    """Takes over an array that nothing else will write to."""
    if isinstance(array, DeviceArray):
        return array
    return _made(array.shape, array.dtype, _frozen(np.require(array, requirements=["C", "A"]).view()), {})


def resident(value: Any, dtype: DType, device: Device) -> DeviceArray:
    """Takes over an `OrtValue` that lies on `device`."""
    return _made(tuple(value.shape()), dtype, None, {device: value})


def borrowed(producer: Any) -> DeviceArray:
    """Shares the memory of another library's CUDA array."""
    memory = dlpack.memory_of(producer)
    made = _made(memory.shape, memory.dtype, None, {})
    made._foreign = memory
    return made


def home(array: DeviceArray) -> Device | None:
    """The first device that holds `array`."""
    return Device("cuda", array._foreign.number) if array._foreign else next(iter(array._copies), None)


def is_shared(array: DeviceArray) -> bool:
    """Whether another library may write to `array`."""
    return bool(array._foreign or array._loans)


def on_host(array: Any) -> Any:
    """The contents of a device array, read-only. Anything else is handed back."""
    if not isinstance(array, DeviceArray):
        return array
    if (host := array._host) is None:
        with device_lock():
            if is_shared(array):
                return _frozen(dlpack.download(_cuda_memory(array)))
            host = array._host = _frozen(next(iter(array._copies.values())).numpy().view(array.dtype))
    return host


def on_device(array: DeviceArray, device: Device) -> Any:
    """The `OrtValue` that holds `array` on `device`."""
    with device_lock():
        if not is_shared(array):
            if device not in array._copies:
                array._copies[device] = _uploaded(on_host(array), device)
            return array._copies[device]
        if device != home(array) or not (memory := _cuda_memory(array)).suits_kernels:
            return _uploaded(on_host(array), device)
        # onnxruntime's stream waits for no other, not even the default one.
        dlpack.wait(device.number)
        return runtime().OrtValue.from_dlpack(dlpack.capsule_of(memory)) if array._foreign else memory.owner


def _uploaded(array: Array, device: Device) -> Any:
    return runtime().OrtValue.ortvalue_from_numpy(array, *device)


def _cuda_memory(array: DeviceArray) -> dlpack.Memory:
    if array._foreign:
        return array._foreign
    device, value = next(iter(array._copies.items()))
    return dlpack.Memory(value, device.number, value.data_ptr(), array.shape, array.dtype)


def _new_loan(array: DeviceArray) -> object:
    array._loans.add(token := object())
    return token


def _lent_on_cuda(array: DeviceArray, stream: Any, max_version: tuple[int, int] | None) -> Any:
    with device_lock():
        memory = _cuda_memory(array)
        if stream != -1:
            dlpack.wait(memory.number)
        token = _new_loan(array)
        array._host, array._copies = None, dict(list(array._copies.items())[:1])

    def end_loan() -> None:
        # A consumer lets go while its kernels are still queued, and onnxruntime would reuse the memory under them.
        dlpack.wait(memory.number)
        array._loans.discard(token)

    return dlpack.capsule_of(memory, max_version, when_freed=end_loan)


def _copied_to_cuda(array: DeviceArray, number: int, max_version: tuple[int, int] | None) -> Any:
    try:
        resolve((CUDA, {"device_id": number}))
    except ProviderError as error:
        raise BufferError(str(error)) from None
    # It goes as bytes, since onnxruntime has no complex numbers.
    with device_lock():
        value = _uploaded(on_host(array).reshape(-1).view(np.uint8), Device("cuda", number))
    memory = dlpack.Memory(value, number, value.data_ptr(), array.shape, array.dtype)
    return dlpack.capsule_of(memory, max_version, is_copy=True, when_freed=functools.partial(dlpack.wait, number))
