"""The onnxruntime library that ships in its wheel, with one arena and one set of threads for the process.

This is a second copy of onnxruntime, apart from the Python binding's, so other users of that are not affected.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

from tracer.backends.exiting import keep_forever
from tracer.backends.forking import NATIVE
from tracer.backends.kernels.cpu.abi import ARENA_ALLOCATOR, DEFAULT_MEMORY, Api, Services
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.providers import PROBE
from tracer.backends.runtime.launcher import Launcher
from tracer.backends.runtime.memory import Heap
from tracer.backends.settings import disable_telemetry, thread_count
from tracer.backends.systems import HOST

API_VERSION = 17
_LOG_FATAL_ONLY, _NO_OPTIMIZATION = 4, 0
_WORD = ctypes.c_void_p
_C_TYPES = {PTR: _WORD, I32: ctypes.c_int32, I64: ctypes.c_int64, VOID: None}


@functools.cache
def find_library() -> Path | None:
    spec = importlib.util.find_spec("onnxruntime")
    folders = [Path(folder, "capi") for folder in (spec and spec.submodule_search_locations) or ()]
    return next((path for folder in folders for path in folder.glob(HOST.onnxruntime)), None)


def _opened(path: Path) -> ctypes.CDLL:
    """Loads onnxruntime's library, or a copy of the file if the process already uses it for something else.

    A loaded library has one environment, whose threads, arena and log are set by whoever comes first. The copy costs
    its size in memory, about 35 MB.
    """
    is_shared = HOST.is_loaded(path) or importlib.util.find_spec("onnxruntime_genai") is not None
    # The original finds the libraries that both need, and is the one that answers to their common name.
    original = ctypes.CDLL(os.fspath(path))
    return HOST.load_copy(path) if is_shared else original


@functools.cache
def prototype(function: Api) -> Any:
    """Apple's convention packs the arguments that go on the stack, so each has to have its true width."""
    types: list[Any] = [_C_TYPES[type] for type in (function.result, *function.parameters)]
    return ctypes.CFUNCTYPE(*types)


class Interface:
    """The functions of one copy of onnxruntime, whose `OrtApiBase` is at `base`. Their table is at `address`."""

    def __init__(self, base: int) -> None:
        self.address = ctypes.CFUNCTYPE(_WORD, ctypes.c_uint32)(ctypes.c_size_t.from_address(base).value)(API_VERSION)
        self._functions = ctypes.cast(self.address, ctypes.POINTER(_WORD))

    def raw(self, function: Api, *args: Any) -> Any:
        return prototype(function)(self._functions[function])(*args)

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


class Library(Interface):
    def __init__(self, path: Path) -> None:
        disable_telemetry()
        self._library = _opened(path)
        self._library.OrtGetApiBase.restype = _WORD
        super().__init__(self._library.OrtGetApiBase())
        threads = thread_count()
        options = self.create(Api.CreateThreadingOptions)
        # onnxruntime's threads only ever multiply matrices.
        self.call(Api.SetGlobalIntraOpNumThreads, options, 1 if host_target().has_tuned_products else threads)
        self.call(Api.SetGlobalInterOpNumThreads, options, 1)
        self.call(Api.SetGlobalSpinControl, options, False)
        self.environment = self.create(Api.CreateEnvWithGlobalThreadPools, _LOG_FATAL_ONLY, b"tracer", options)
        self.raw(Api.ReleaseThreadingOptions, options)
        memory = self.create(Api.CreateCpuMemoryInfo, ARENA_ALLOCATOR, DEFAULT_MEMORY)
        self.call(Api.CreateAndRegisterAllocator, self.environment, memory, None)
        self.services = (_WORD * Services.SIZE)()
        self.launcher, self.arena = Launcher(self.address, threads), self._reach_arena(memory)
        _WORD.from_address(self.launcher.heap + 8 * Heap.ARENA).value = self.arena
        self.services[Services.API], self.services[Services.THREADS] = ctypes.addressof(self.launcher.api), threads
        self.services[Services.MEMORY_INFO], self.services[Services.ALLOCATOR] = memory, self.launcher.heap
        self.services[Services.POOL], self.services[Services.SHARE] = (
            self.launcher.pool.address,
            self.launcher.pool.share,
        )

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
        raise OSError(f"the onnxruntime that is installed comes without its C library, {HOST.onnxruntime}")
    loaded = Library(path)
    # A daemon thread may go on using its tables while the interpreter shuts down.
    keep_forever(loaded)
    return loaded


def library() -> Library:
    with NATIVE.lock:
        return _load()
