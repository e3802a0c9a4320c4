"""NVIDIA's driver. This is the only file that needs a GPU: the tests put other libraries in the place of its own."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tracer.backends.errors import ProviderError
from tracer.backends.providers import CUDA

_WORD = ctypes.c_void_p
_C_TYPES = {"ptr": _WORD, "i32": ctypes.c_int32, "i64": ctypes.c_int64}


class Cuda(enum.IntEnum):
    """The driver's functions, and their parameters as LLVM names them (cuda.h). Each gives an int, 0 on success."""

    parameters: list[str]

    def __new__(cls, position: int, parameters: str) -> Cuda:
        member = int.__new__(cls, position)
        member._value_, member.parameters = position, parameters.split()
        return member

    @property
    def prototype(self) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_int, *map(_C_TYPES.__getitem__, self.parameters))

    # Generated code calls these, on onnxruntime's stream.
    cuLaunchKernel = 0, "ptr i32 i32 i32 i32 i32 i32 i32 ptr ptr ptr"
    cuMemcpyDtoHAsync_v2 = 1, "ptr i64 i64 ptr"
    cuMemcpyDtoDAsync_v2 = 2, "i64 i64 i64 ptr"
    cuMemsetD32Async = 3, "i64 i32 i64 ptr"
    cuStreamSynchronize = 4, "ptr"
    cuGetErrorString = 5, "i32 ptr"

    cuInit = 6, "i32"
    cuDeviceGet = 7, "ptr i32"
    cuDeviceGetName = 8, "ptr i32 i32"
    cuDevicePrimaryCtxRetain = 9, "ptr i32"
    cuCtxPushCurrent_v2 = 10, "ptr"
    cuCtxPopCurrent_v2 = 11, "ptr"
    cuCtxSynchronize = 12, ""
    cuMemcpyDtoH_v2 = 13, "ptr i64 i64"
    cuModuleLoadData = 14, "ptr ptr"
    cuModuleGetFunction = 15, "ptr ptr ptr"
    cuModuleUnload = 16, "ptr"


class Driver:
    """Works in the primary context of device `number`, as onnxruntime, CuPy, PyTorch and JAX all do.

    `functions` is a table of the addresses of `Cuda`'s functions.
    """

    # onnxruntime's names for the provider, and for its memory.
    provider, memory = CUDA, "Cuda"

    def __init__(self, library: Any, number: int) -> None:
        self._library, self.number = library, number
        self.functions = (_WORD * len(Cuda))(*(ctypes.cast(getattr(library, x.name), _WORD) for x in Cuda))
        self._calls = [function.prototype(self.functions[function]) for function in Cuda]
        self._device, self._context = ctypes.c_int(), _WORD()
        self._call(Cuda.cuInit, 0)
        self._call(Cuda.cuDeviceGet, ctypes.byref(self._device), number)
        self._call(Cuda.cuDevicePrimaryCtxRetain, ctypes.byref(self._context), self._device)

    def _call(self, function: Cuda, *args: Any) -> None:
        if error := self._calls[function](*args):
            self._calls[Cuda.cuGetErrorString](error, ctypes.byref(text := ctypes.c_char_p()))
            reason = (text.value or b"unknown").decode()
            raise ProviderError(f"NVIDIA's driver failed in {function.name}, with error {error} ({reason})")

    @contextlib.contextmanager
    def _in_context(self) -> Iterator[None]:
        self._call(Cuda.cuCtxPushCurrent_v2, self._context)
        try:
            yield
        finally:
            self._call(Cuda.cuCtxPopCurrent_v2, ctypes.byref(_WORD()))

    def name(self) -> str:
        self._call(Cuda.cuDeviceGetName, text := ctypes.create_string_buffer(256), len(text), self._device)
        return text.value.decode()

    def wait(self) -> None:
        """Waits for all of the device's streams."""
        with self._in_context():
            self._call(Cuda.cuCtxSynchronize)

    def download(self, target: int, source: int, size: int) -> None:
        self.wait()
        with self._in_context():
            self._call(Cuda.cuMemcpyDtoH_v2, target, source, size)

    def load(self, ptx: bytes, names: Sequence[str]) -> tuple[Any, Any]:
        """Has the driver compile PTX for its device. Gives the module, and a table of its kernels."""
        module, kernels = _WORD(), (_WORD * len(names))()
        with self._in_context():
            self._call(Cuda.cuModuleLoadData, ctypes.byref(module), ptx)
            for position, name in enumerate(names):
                self._call(Cuda.cuModuleGetFunction, ctypes.byref(kernels, 8 * position), module, name.encode())
        return module, kernels

    def unload(self, module: Any) -> None:
        with self._in_context():
            self._call(Cuda.cuModuleUnload, module)


@functools.cache
def driver(number: int) -> Driver:
    try:
        return Driver(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), number)
    except OSError as error:
        raise ProviderError(f"This needs NVIDIA's driver: {error}") from None
