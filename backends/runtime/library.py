"""The onnxruntime library that ships in its wheel, with one arena and one set of threads for the process.

This is a second copy of onnxruntime, apart from the Python binding's, so other users of it are not affected.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

from tracer.backends.forking import NATIVE
from tracer.backends.kernels.abi import Api, Services
from tracer.backends.kernels.jit import host_target
from tracer.backends.runtime.launcher import Launcher
from tracer.backends.runtime.memory import Heap
from tracer.backends.settings import disable_telemetry, thread_count

API_VERSION = 17
_LOG_FATAL_ONLY, _ARENA_ALLOCATOR, _DEFAULT_MEMORY = 4, 1, 0
_WORD = ctypes.c_void_p


@functools.cache
def find_library() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    folders = [Path(folder, "capi") for folder in (spec and spec.submodule_search_locations) or ()]
    patterns = "libonnxruntime.so*", "libonnxruntime.*dylib"
    return next((path for folder in folders for pattern in patterns for path in folder.glob(pattern)), None)


class Library:
    def __init__(self, path: Path) -> None:
        disable_telemetry()
        self._library = ctypes.CDLL(os.fspath(path))
        self._library.OrtGetApiBase.restype = ctypes.POINTER(_WORD)
        api = ctypes.CFUNCTYPE(_WORD, ctypes.c_uint32)(self._library.OrtGetApiBase()[0])(API_VERSION)
        self._functions = ctypes.cast(api, ctypes.POINTER(_WORD))
        threads = thread_count()
        options = self.create(Api.CreateThreadingOptions)
        # onnxruntime's threads only ever multiply matrices.
        self.call(Api.SetGlobalIntraOpNumThreads, options, 1 if host_target().has_tuned_products else threads)
        self.call(Api.SetGlobalInterOpNumThreads, options, 1)
        self.call(Api.SetGlobalSpinControl, options, False)
        self.environment = self.create(Api.CreateEnvWithGlobalThreadPools, _LOG_FATAL_ONLY, b"tracer", options)
        self.raw(Api.ReleaseThreadingOptions, options)
        memory = self.create(Api.CreateCpuMemoryInfo, _ARENA_ALLOCATOR, _DEFAULT_MEMORY)
        self.call(Api.CreateAndRegisterAllocator, self.environment, memory, None)
        self.services = (_WORD * Services.SIZE)()
        self.launcher, self.arena = Launcher(api, threads), 0
        self.services[Services.API], self.services[Services.THREADS] = ctypes.addressof(self.launcher.api), threads
        self.services[Services.MEMORY_INFO], self.services[Services.ALLOCATOR] = memory, self.launcher.heap
        self.services[Services.POOL], self.services[Services.SHARE] = (
            self.launcher.pool.address,
            self.launcher.pool.share,
        )

    def raw(self, function: Api, *args: Any) -> Any:
        """Every argument that we pass fits a pointer's register."""
        return ctypes.CFUNCTYPE(_WORD, *[_WORD] * len(args))(self._functions[function])(*args)

    def call(self, function: Api, *args: Any) -> None:
        if status := self.raw(function, *args):
            raise RuntimeError(f"onnxruntime: {self.take_message(status)}")

    def create(self, function: Api, *args: Any) -> Any:
        made = _WORD()
        self.call(function, *args, ctypes.byref(made))
        return made.value

    def take_message(self, status: int) -> str:
        message = ctypes.string_at(self.raw(Api.GetErrorMessage, status)).decode(errors="replace")
        self.raw(Api.ReleaseStatus, status)
        return message

    def share_allocator_of(self, session: int) -> None:
        """The arena can only be reached through a session, but it outlives it."""
        if not self.arena:
            self.arena = self.create(Api.CreateAllocator, session, self.services[Services.MEMORY_INFO])
            _WORD.from_address(self.launcher.heap + 8 * Heap.ARENA).value = self.arena


@functools.cache
def _load() -> Library:
    path = find_library()
    if path is None:
        raise RuntimeError("this onnxruntime wheel ships no shared library")
    loaded = Library(path)
    # A daemon thread may go on using its tables while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))
    return loaded


def library() -> Library:
    with NATIVE.lock:
        return _load()
