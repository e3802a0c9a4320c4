"""The onnxruntime library that ships in its wheel, with one arena and one set of threads for the process.

This is a second copy of onnxruntime, apart from the Python binding's, so other users of that are not affected.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tracer.backends.forking import NATIVE
from tracer.backends.kernels.cpu.abi import Api, Services
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.providers import PROBE
from tracer.backends.runtime.launcher import Launcher
from tracer.backends.runtime.memory import Heap
from tracer.backends.settings import disable_telemetry, thread_count

API_VERSION = 17
_LOG_FATAL_ONLY, _ARENA_ALLOCATOR, _DEFAULT_MEMORY, _NO_OPTIMIZATION = 4, 1, 0, 0
_WORD = ctypes.c_void_p


@functools.cache
def find_library() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    folders = [Path(folder, "capi") for folder in (spec and spec.submodule_search_locations) or ()]
    patterns = "libonnxruntime.so*", "libonnxruntime.*dylib"
    return next((path for folder in folders for pattern in patterns for path in folder.glob(pattern)), None)


def _is_wanted_by_others(path: Path) -> bool:
    try:
        return bool(ctypes.CDLL(os.fspath(path), os.RTLD_NOLOAD))
    except OSError:
        return importlib.util.find_spec("onnxruntime_genai") is not None


def _opened(path: Path) -> ctypes.CDLL:
    """Loads onnxruntime's library, or a copy of the file if the process already uses it for something else.

    A loaded library has one environment, whose threads, arena and log are set by whoever comes first. The copy costs
    its size in memory.
    """
    is_shared = _is_wanted_by_others(path)
    # The original finds the libraries that both need, and is the one that answers to their common name.
    original = ctypes.CDLL(os.fspath(path))
    if not is_shared:
        return original
    if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        # The temporary folder may forbid running code. The file stays open, so that no other library gets its name.
        copy = f"{os.path.realpath('/proc/self/fd')}/{os.memfd_create(path.name)}"
        return ctypes.CDLL(shutil.copyfile(path, copy))
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(shutil.copy(path, folder))


@functools.cache
def _declared(address: int, count: int) -> Any:
    return ctypes.CFUNCTYPE(_WORD, *[_WORD] * count)(address)


class Library:
    def __init__(self, path: Path) -> None:
        disable_telemetry()
        self._library = _opened(path)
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
        self.launcher, self.arena = Launcher(api, threads), self._reach_arena(memory)
        _WORD.from_address(self.launcher.heap + 8 * Heap.ARENA).value = self.arena
        self.services[Services.API], self.services[Services.THREADS] = ctypes.addressof(self.launcher.api), threads
        self.services[Services.MEMORY_INFO], self.services[Services.ALLOCATOR] = memory, self.launcher.heap
        self.services[Services.POOL], self.services[Services.SHARE] = (
            self.launcher.pool.address,
            self.launcher.pool.share,
        )

    def raw(self, function: Api, *args: Any) -> Any:
        """Calls a function of the C interface. Each argument is declared as a pointer: all that we pass fit in one."""
        return _declared(self._functions[function], len(args))(*args)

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

    def _reach_arena(self, memory: int) -> Any:
        """Gets the arena's allocator from a session that is never released, since it would die with that."""
        options = self.create(Api.CreateSessionOptions)
        self.call(Api.DisablePerSessionThreads, options)
        self.call(Api.SetSessionGraphOptimizationLevel, options, _NO_OPTIMIZATION)
        self.call(Api.AddSessionConfigEntry, options, b"session.use_env_allocators", b"1")
        session = self.create(Api.CreateSessionFromArray, self.environment, PROBE, len(PROBE), options)
        self.raw(Api.ReleaseSessionOptions, options)
        return self.create(Api.CreateAllocator, session, memory)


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
