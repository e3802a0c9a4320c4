"""Windows 10 and later.

This has run only under Wine 8, with Microsoft's C runtime. On two cores of an AMD EPYC (Zen 5), `benchmarks/run.py
--suites array loop --engines tracer` gave 77x and 127x over NumPy there, in geometric mean, against 14.9x and 90x on
Linux. Wine's figures are higher only because NumPy is slow under it.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shutil
import struct
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tracer.backends.kernels.llvm.builder import DOUBLE, I32, I64, PTR, VOID, Function, Reg
from tracer.backends.systems import windows_security
from tracer.backends.systems.system import STACK_BYTES, Folder, System

_INFINITE, _ALL_PROCESSOR_GROUPS, _STACK_SIZE_IS_A_RESERVATION = 0xFFFF_FFFF, 0xFFFF, 0x1_0000
_HIGH_RESOLUTION, _TIMER_ALL_ACCESS = 0x2, 0x1F_0003
_GENERIC_READ, _SHARE_READ_AND_WRITE, _OPEN_EXISTING, _MAY_BE_A_FOLDER = 0x8000_0000, 0x3, 3, 0x200_0000
# A `SYSTEM_LOGICAL_PROCESSOR_INFORMATION`: its kind, and for a cache the level and the size.
_RELATION, _CACHE, _LAST_LEVEL = struct.Struct("8xI4xB3xI8x"), 2, 3
# What generated code calls, or LLVM on its behalf. Other libraries of a process often export the same names.
_MEMORY = "calloc free _aligned_malloc _aligned_free memcmp memcpy memmove memset"
_MATHEMATICS = "ceil cos cosh exp floor fma fmod log nearbyint pow rint round sin sinh sqrt tan trunc"
_COPIES, _ABANDONED_SECONDS = "tracer-onnxruntime-", 3600


@functools.cache
def _kernel32(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, ctypes.CDLL("kernel32")))


def _counter(fn: Function, function: str) -> Reg:
    fn.call(function, I32, place := fn.stack(I64))
    return place.load(I64).convert("sitofp", DOUBLE.scalar)


class Windows(System):
    onnxruntime, library_suffix, plain_file_flags = "onnxruntime.dll", ".dll", 0
    # MinGW's own `sin` and `pow` are less accurate than the system's, which NumPy uses.
    c_library = os.path.join(os.environ.get("SYSTEMROOT", ""), "System32", "ucrtbase.dll")
    linker_flags = "-s", "-Wl,--no-insert-timestamp", c_library

    def start_thread(self, function: Function, argument: Reg) -> None:
        fn, null = argument.fn, argument.like(0)
        how = fn.constant(_STACK_SIZE_IS_A_RESERVATION, I32)
        handle = fn.call("CreateThread", PTR, null, fn.constant(STACK_BYTES), function.address, argument, how, null)
        with fn.when(handle.ne(0)):
            fn.call("CloseHandle", I32, handle)

    def thread(self, fn: Function) -> Reg:
        return fn.call("GetCurrentThreadId", I32).convert("zext", "i64")

    def processors(self, fn: Function) -> Reg:
        groups = fn.constant(_ALL_PROCESSOR_GROUPS, I32).convert("trunc", "i16")
        return fn.call("GetActiveProcessorCount", I32, groups).convert("zext", "i64")

    def prepare_lock(self, lock: Reg) -> None:
        lock.fn.call("InitializeSRWLock", VOID, lock)

    def lock(self, lock: Reg) -> None:
        lock.fn.call("AcquireSRWLockExclusive", VOID, lock)

    def unlock(self, lock: Reg) -> None:
        lock.fn.call("ReleaseSRWLockExclusive", VOID, lock)

    def prepare_condition(self, condition: Reg) -> None:
        condition.fn.call("InitializeConditionVariable", VOID, condition)

    def wait(self, condition: Reg, lock: Reg) -> None:
        fn = lock.fn
        fn.call("SleepConditionVariableSRW", I32, condition, lock, fn.constant(_INFINITE, I32), fn.constant(0, I32))

    def wake_all(self, condition: Reg) -> None:
        condition.fn.call("WakeAllConditionVariable", VOID, condition)

    def give_way(self, fn: Function) -> None:
        fn.call("SwitchToThread", I32)

    def sleep(self, fn: Function, microseconds: int) -> None:
        """`Sleep` lasts until the next tick, which is up to 16 ms away. The precise timer needs Windows 10 of 2018."""
        null, zero = fn.constant(0, PTR), fn.constant(0, I32)
        how = fn.constant(_HIGH_RESOLUTION, I32), fn.constant(_TIMER_ALL_ACCESS, I32)
        timer = fn.call("CreateWaitableTimerExW", PTR, null, null, *how)
        with fn.when(timer.eq(0)):
            self.give_way(fn)
        with fn.when(timer.ne(0)):
            # A time from now is negative, and in tenths of a microsecond.
            (due := fn.stack(I64)).store(fn.constant(-10 * microseconds))
            with fn.when(fn.call("SetWaitableTimer", I32, timer, due, zero, null, null, zero).ne(0)):
                fn.call("WaitForSingleObject", I32, timer, fn.constant(_INFINITE, I32))
            fn.call("CloseHandle", I32, timer)

    def nanoseconds(self, fn: Function) -> Reg:
        seconds = _counter(fn, "QueryPerformanceCounter") / _counter(fn, "QueryPerformanceFrequency")
        return (seconds * 1e9).convert("fptosi", "i64")

    def allocate_aligned(self, size: Reg, alignment: int) -> Reg:
        return size.fn.call("_aligned_malloc", PTR, size, size.like(alignment))

    def free_aligned(self, block: Reg) -> None:
        block.fn.call("_aligned_free", VOID, block)

    def last_cache_bytes(self) -> int | None:
        ask = _kernel32("GetLogicalProcessorInformation", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
        ask(None, ctypes.byref(size := ctypes.c_uint32()))
        if not ask(answer := ctypes.create_string_buffer(size.value), ctypes.byref(size)):
            return None
        relations = _RELATION.iter_unpack(answer.raw[: size.value])
        return next((size for kind, level, size in relations if (kind, level) == (_CACHE, _LAST_LEVEL)), None)

    def c_functions(self) -> dict[str, int]:
        library = ctypes.CDLL("ucrtbase")
        names = [*_MEMORY.split(), *(name + ending for name in _MATHEMATICS.split() for ending in ("", "f"))]
        return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in names}

    def is_loaded(self, library: Path) -> bool:
        return bool(_kernel32("GetModuleHandleW", ctypes.c_void_p, ctypes.c_wchar_p)(os.fspath(library)))

    def load_copy(self, library: Path) -> ctypes.CDLL:
        """A library cannot be deleted while it is loaded, so each process removes the copies that others have left."""
        for old in Path(tempfile.gettempdir()).glob(f"{_COPIES}*/{library.name}"):
            with contextlib.suppress(OSError):
                if old.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    old.unlink()
                    old.parent.rmdir()
        return ctypes.CDLL(os.fspath(shutil.copyfile(library, Path(tempfile.mkdtemp(prefix=_COPIES), library.name))))

    def c_path(self, path: str) -> object:
        return ctypes.c_wchar_p(path)

    @contextlib.contextmanager
    def open_folder(self, path: str) -> Iterator[Folder | None]:
        if sys.platform != "win32":
            raise NotImplementedError
        import _winapi

        # Without the right to delete it, which is not shared, nobody can rename it.
        handle = _winapi.CreateFile(path, _GENERIC_READ, _SHARE_READ_AND_WRITE, 0, _OPEN_EXISTING, _MAY_BE_A_FOLDER, 0)
        try:
            yield Folder(os.path.join(path, ""), None) if windows_security.is_private(handle) else None
        finally:
            _winapi.CloseHandle(handle)

    def is_private(self, descriptor: int) -> bool:
        if sys.platform != "win32":
            raise NotImplementedError
        import msvcrt

        return windows_security.is_private(msvcrt.get_osfhandle(descriptor))
