"""What Linux and macOS have in common."""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Reg, Type
from tracer.backends.systems.system import STACK_BYTES, Folder, System

# Room for a `pthread_attr_t`.
_ATTRIBUTE_WORDS = 8


class Posix(System):
    plain_file_flags = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    # The values of `CLOCK_MONOTONIC` and `_SC_NPROCESSORS_ONLN`, and the type of a `pthread_t`.
    monotonic_clock: int
    processors_online: int
    thread_type: Type

    def start_thread(self, function: Function, argument: Reg) -> None:
        fn, attributes = argument.fn, argument.fn.stack(I64, _ATTRIBUTE_WORDS)
        fn.call("pthread_attr_init", I32, attributes)
        fn.call("pthread_attr_setstacksize", I32, attributes, fn.constant(STACK_BYTES))
        fn.call("pthread_create", I32, fn.stack(I64), attributes, function.address, argument)
        fn.call("pthread_attr_destroy", I32, attributes)

    def thread(self, fn: Function) -> Reg:
        return fn.call("pthread_self", self.thread_type).convert("ptrtoint", "i64")

    def processors(self, fn: Function) -> Reg:
        return fn.call("sysconf", I64, fn.constant(self.processors_online, I32))

    def prepare_lock(self, lock: Reg) -> None:
        lock.fn.call("pthread_mutex_init", I32, lock, lock.like(0))

    def lock(self, lock: Reg) -> None:
        lock.fn.call("pthread_mutex_lock", I32, lock)

    def unlock(self, lock: Reg) -> None:
        lock.fn.call("pthread_mutex_unlock", I32, lock)

    def prepare_condition(self, condition: Reg) -> None:
        condition.fn.call("pthread_cond_init", I32, condition, condition.like(0))

    def wait(self, condition: Reg, lock: Reg) -> None:
        lock.fn.call("pthread_cond_wait", I32, condition, lock)

    def wake_all(self, condition: Reg) -> None:
        condition.fn.call("pthread_cond_broadcast", I32, condition)

    def give_way(self, fn: Function) -> None:
        fn.call("sched_yield", I32)

    def sleep(self, fn: Function, microseconds: int) -> None:
        fn.call("usleep", I32, fn.constant(microseconds, I32))

    def nanoseconds(self, fn: Function) -> Reg:
        moment = fn.stack(I64, 2)
        fn.call("clock_gettime", I32, fn.constant(self.monotonic_clock, I32), moment)
        return moment.load(I64) * 1_000_000_000 + moment.at(8).load(I64)

    def around_fork(self, before: int, in_parent: int, in_child: int) -> None:
        ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(("pthread_atfork", ctypes.CDLL(None)))(
            before, in_parent, in_child
        )

    def allocate_aligned(self, size: Reg, alignment: int) -> Reg:
        fn, place = size.fn, size.fn.stack(PTR)
        error = fn.call("posix_memalign", I32, place, fn.constant(alignment), size)
        return error.eq(0).select(place.load(PTR), 0)

    def free_aligned(self, block: Reg) -> None:
        block.fn.call("free", VOID, block)

    def is_loaded(self, library: Path) -> bool:
        try:
            return bool(ctypes.CDLL(os.fspath(library), os.RTLD_NOLOAD))
        except OSError:
            return False

    def load_copy(self, library: Path) -> ctypes.CDLL:
        with tempfile.TemporaryDirectory() as folder:
            return ctypes.CDLL(shutil.copy(library, folder))

    def c_path(self, path: str) -> object:
        return os.fsencode(path)

    @contextlib.contextmanager
    def open_folder(self, path: str) -> Iterator[Folder | None]:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield Folder("", descriptor) if self.is_private(descriptor) else None
        finally:
            os.close(descriptor)

    def is_private(self, descriptor: int) -> bool:
        status = os.fstat(descriptor)
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
