"""The onnxruntime library that ships in its wheel, with one arena and one set of threads for the process.

This is a second copy of onnxruntime, apart from the Python binding's, so other users of it are not affected.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

from tracer.backends.kernels.abi import Api, Services
from tracer.backends.runtime.launcher import Launcher
from tracer.backends.settings import disable_telemetry, thread_count

API_VERSION = 17
_LOG_FATAL_ONLY, _ARENA_ALLOCATOR, _DEFAULT_MEMORY = 4, 1, 0
_WORD = ctypes.c_void_p
_lock = threading.Lock()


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
        self.call(Api.SetGlobalIntraOpNumThreads, options, threads)
        self.call(Api.SetGlobalInterOpNumThreads, options, 1)
        self.call(Api.SetGlobalSpinControl, options, False)
        self.environment = self.create(Api.CreateEnvWithGlobalThreadPools, _LOG_FATAL_ONLY, b"tracer", options)
        self.raw(Api.ReleaseThreadingOptions, options)
        memory = self.create(Api.CreateCpuMemoryInfo, _ARENA_ALLOCATOR, _DEFAULT_MEMORY)
        self.call(Api.CreateAndRegisterAllocator, self.environment, memory, None)
        self.services = (_WORD * Services.SIZE)()
        self.services[Services.API], self.services[Services.THREADS] = api, threads
        self.services[Services.MEMORY_INFO] = memory
        self.launcher = Launcher()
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
        if not self.services[Services.ALLOCATOR]:
            memory = self.services[Services.MEMORY_INFO]
            self.services[Services.ALLOCATOR] = self.create(Api.CreateAllocator, session, memory)


@functools.cache
def _load() -> Library:
    path = find_library()
    if path is None:
        raise RuntimeError("this onnxruntime wheel ships no shared library")
    return Library(path)


def library() -> Library:
    with _lock:
        return _load()
