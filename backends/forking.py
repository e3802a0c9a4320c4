"""Keeps `fork` from copying LLVM or onnxruntime while another thread is changing them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def in_forked_child(action: Callable[[], object]) -> None:
    """Has each child that `fork` makes begin with `action`. Windows has no `fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


class HeldOverFork:
    """A reentrant lock that `fork` waits for, and that a child gets anew. `fork` takes the latest made first."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=lambda: self.lock.acquire(),
                after_in_parent=lambda: self.lock.release(),
                after_in_child=self._renew,
            )

    def _renew(self) -> None:
        self.lock = threading.RLock()


# The garbage collector may free old code in the middle of a compilation, and so enter again.
# A thread that traces takes this lock second, so `fork` has to: `tracer` imports this file first.
NATIVE = HeldOverFork()
