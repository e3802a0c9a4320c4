"""What the runtime needs of an operating system."""

from __future__ import annotations

import abc
import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from tracer.backends.kernels.llvm.builder import Function, Reg

# Room for a lock or a condition on any of the systems. Apple's lock is the largest.
LOCK_WORDS = 8
# Kernels keep blocks of matrices on the stack, and a thread's default is as little as 512 KB.
STACK_BYTES = 8 << 20


class Folder(NamedTuple):
    """An open folder. Its file `name` is `prefix + name`, relative to `descriptor` as `dir_fd`."""

    prefix: str
    descriptor: int | None


class System(abc.ABC):
    """A method that takes a `Function` or a `Reg` emits code, and works on any host. The others act on this process."""

    # The pattern of the name of onnxruntime's library, the ending of any library, and the flags for linking ours.
    onnxruntime: str
    library_suffix: str
    linker_flags: Sequence[str]
    # For `os.open`, so that a link or a pipe in the place of a file is not followed or waited for.
    plain_file_flags: int

    # Threads and waiting.

    @abc.abstractmethod
    def start_thread(self, function: Function, argument: Reg) -> None:
        """Starts a thread that calls `function(argument)`, which never returns. Failure is silent."""

    @abc.abstractmethod
    def thread(self, fn: Function) -> Reg:
        """An int64 that tells the running thread from all others."""

    @abc.abstractmethod
    def processors(self, fn: Function) -> Reg:
        """How many the machine has, as an int64."""

    @abc.abstractmethod
    def prepare_lock(self, lock: Reg) -> None:
        """Makes a lock of memory that holds zeros."""

    @abc.abstractmethod
    def lock(self, lock: Reg) -> None: ...

    @abc.abstractmethod
    def unlock(self, lock: Reg) -> None: ...

    @abc.abstractmethod
    def prepare_condition(self, condition: Reg) -> None:
        """Makes a condition variable of memory that holds zeros."""

    @abc.abstractmethod
    def wait(self, condition: Reg, lock: Reg) -> None: ...

    @abc.abstractmethod
    def wake_all(self, condition: Reg) -> None: ...

    @abc.abstractmethod
    def give_way(self, fn: Function) -> None:
        """Lets another thread have the core."""

    @abc.abstractmethod
    def sleep(self, fn: Function, microseconds: int) -> None: ...

    @abc.abstractmethod
    def nanoseconds(self, fn: Function) -> Reg:
        """A clock that never goes back, as an int64."""

    def around_fork(self, before: int, in_parent: int, in_child: int) -> None:  # noqa: B027
        """Has `fork`, if there is one, call the functions at these addresses."""

    # Memory.

    @abc.abstractmethod
    def allocate_aligned(self, size: Reg, alignment: int) -> Reg:
        """A block for `free_aligned`, or null."""

    @abc.abstractmethod
    def free_aligned(self, block: Reg) -> None: ...

    def advise_huge_pages(self, block: Reg, size: Reg) -> None:  # noqa: B027
        """Asks for a fresh block to be backed by large pages, where a program may."""

    def last_cache_bytes(self) -> int | None:
        """The size of the processor's last level of cache, if it is known."""
        return None

    # Libraries.

    def c_functions(self) -> dict[str, int]:
        """The addresses of those functions of the C library that LLVM might otherwise take from the wrong one."""
        return {}

    @abc.abstractmethod
    def is_loaded(self, library: Path) -> bool: ...

    @abc.abstractmethod
    def load_copy(self, library: Path) -> ctypes.CDLL:
        """Loads a copy of the file, which shares no state with the original."""

    @abc.abstractmethod
    def c_path(self, path: str) -> object:
        """A path as onnxruntime's C interface takes one."""

    # Private files.

    @abc.abstractmethod
    def open_folder(self, path: str) -> AbstractContextManager[Folder | None]:
        """None if the folder is not private. While it is open, another cannot take its place."""

    @abc.abstractmethod
    def is_private(self, descriptor: int) -> bool:
        """Whether no other user, short of an administrator, owns the open file or may write to it."""
