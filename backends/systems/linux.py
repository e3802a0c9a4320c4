"""Linux, with the GNU C library."""

from __future__ import annotations

import ctypes
import mmap
import os
import shutil
from pathlib import Path

from tracer.backends.kernels.llvm.builder import I32, I64, Reg
from tracer.backends.systems.posix import Posix

_MADV_HUGEPAGE, _HUGE_PAGES_FROM = 14, 4 << 20


class Linux(Posix):
    onnxruntime, library_suffix = "libonnxruntime.so*", ".so"
    # With `defs`, a symbol that nothing defines is an error now, and not when the library is loaded.
    linker_flags = "-s", "-Wl,-z,defs", "-Wl,-z,noexecstack", "-lm"
    monotonic_clock, processors_online, thread_type = 1, 84, I64

    def around_fork(self, before: int, in_parent: int, in_child: int) -> None:
        if not hasattr(libc := ctypes.CDLL(None), "__register_atfork"):
            return super().around_fork(before, in_parent, in_child)
        # glibc links `pthread_atfork` into each program, as a call of this.
        register = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(("__register_atfork", libc))
        register(before, in_parent, in_child, None)

    def advise_huge_pages(self, block: Reg, size: Reg) -> None:
        with block.fn.when(size >= _HUGE_PAGES_FROM):
            page = (block.convert("ptrtoint", "i64") & -mmap.PAGESIZE).convert("inttoptr", "ptr")
            block.fn.call("madvise", I32, page, size, block.fn.constant(_MADV_HUGEPAGE, I32))

    def last_cache_bytes(self) -> int | None:
        try:
            return int(Path("/sys/devices/system/cpu/cpu0/cache/index3/size").read_text().rstrip("K\n")) << 10
        except (OSError, ValueError):
            return None

    def load_copy(self, library: Path) -> ctypes.CDLL:
        if not hasattr(os, "memfd_create") or not os.path.isdir("/proc/self/fd"):
            return super().load_copy(library)
        # The temporary folder may forbid running code. The file stays open, so that no other library gets its name.
        copy = f"{os.path.realpath('/proc/self/fd')}/{os.memfd_create(library.name)}"
        return ctypes.CDLL(shutil.copyfile(library, copy))
