"""Keeps `fork` from copying LLVM or onnxruntime while another thread is changing them."""

from __future__ import annotations

import os
import threading


class Native:
    # Reentrant, because the garbage collector may free old code in the middle of a compilation.
    lock = threading.RLock()


# A thread that traces takes this lock second, so `fork` has to. Hooks run in reverse: `tracer` imports this file first.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: Native.lock.acquire(),
        after_in_parent=lambda: Native.lock.release(),
        after_in_child=lambda: setattr(Native, "lock", threading.RLock()),
    )
