"""NVIDIA's driver, which compiles PTX for its device and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.backends.devices import device_of
from tracer.backends.errors import ProviderError
from tracer.backends.kernels.cuda.abi import Cuda
from tracer.backends.kernels.llvm.builder import I32, I64, PTR
from tracer.backends.providers import CUDA, Provider

_WORD = ctypes.c_void_p
_C_TYPES = {PTR: _WORD, I32: ctypes.c_int32, I64: ctypes.c_int64}


def prototype(function: Cuda) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int, *(_C_TYPES[type] for type in function.parameters))


class Driver:
    """Works in the primary context of device `number`, as onnxruntime's provider does."""

    # onnxruntime's names for the provider, and for its memory.
    provider, memory = CUDA, "Cuda"

    def __init__(self, library: Any, number: int) -> None:
        self._library, self.number = library, number
        self.functions = (_WORD * len(Cuda))(*(ctypes.cast(getattr(library, x.name), _WORD) for x in Cuda))
        self._call(Cuda.cuInit, 0)
        device, self._context = ctypes.c_int(), _WORD()
        self._call(Cuda.cuDeviceGet, ctypes.byref(device), number)
        self._call(Cuda.cuDevicePrimaryCtxRetain, ctypes.byref(self._context), device)

    def _call(self, function: Cuda, *args: Any) -> None:
        if error := prototype(function)(self.functions[function])(*args):
            text = ctypes.c_char_p()
            prototype(Cuda.cuGetErrorString)(self.functions[Cuda.cuGetErrorString])(error, ctypes.byref(text))
            raise ProviderError(f"{function.name} failed with error {error}: {(text.value or b'unknown').decode()}")

    @contextlib.contextmanager
    def _in_context(self) -> Iterator[None]:
        self._call(Cuda.cuCtxPushCurrent_v2, self._context)
        try:
            yield
        finally:
            self._call(Cuda.cuCtxPopCurrent_v2, ctypes.byref(_WORD()))

    def load(self, ptx: bytes, names: Sequence[str]) -> tuple[_WORD, ctypes.Array[_WORD]]:
        """The loaded module, and a table of its kernels."""
        module, kernels = _WORD(), (_WORD * len(names))()
        with self._in_context():
            self._call(Cuda.cuModuleLoadData, ctypes.byref(module), ptx)
            for position, name in enumerate(names):
                self._call(Cuda.cuModuleGetFunction, ctypes.byref(kernels, 8 * position), module, name.encode())
        return module, kernels

    def unload(self, module: _WORD) -> None:
        with self._in_context():
            self._call(Cuda.cuModuleUnload, module)


@functools.cache
def driver_for(provider: Provider) -> Driver | None:
    """None unless it is CUDA. That provider has loaded, so the driver's library is there."""
    if provider.name != CUDA or not (device := device_of(provider)):
        return None
    return Driver(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), device.number)
