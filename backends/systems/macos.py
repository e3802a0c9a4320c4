"""macOS, on Apple's processors and on Intel's."""

from __future__ import annotations

import ctypes

from tracer.backends.kernels.llvm.builder import PTR
from tracer.backends.systems.posix import Posix

# Apple's own processors report no third level, and their fast cores share the second.
_LAST_CACHES = b"hw.l3cachesize", b"hw.perflevel0.l2cachesize"
_SYSCTL = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_void_p] * 3, ctypes.c_size_t)


class MacOS(Posix):
    onnxruntime, library_suffix, linker_flags = "libonnxruntime.*dylib", ".dylib", ()
    monotonic_clock, processors_online, thread_type = 6, 58, PTR

    def last_cache_bytes(self) -> int | None:
        ask = _SYSCTL(("sysctlbyname", ctypes.CDLL(None)))
        for name in _LAST_CACHES:
            answer, room = ctypes.c_int64(), ctypes.c_size_t(8)
            if ask(name, ctypes.byref(answer), ctypes.byref(room), None, 0) == 0 and answer.value > 0:
                return answer.value
        return None
