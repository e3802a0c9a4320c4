"""Gets daemon threads out of onnxruntime's Python binding before the interpreter ends.

Python ends a thread that asks for the GIL by then, and the binding's C++ answers that by aborting the process.

So a run in such a thread is stopped after the last `atexit` function. The exit waits for the operator in progress, or
for a session that is being made.
"""

from __future__ import annotations

import atexit
import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from tracer.backends.forking import in_forked_child

_NAP_SECONDS = 0.001
# For what native code or a daemon thread may still use while the interpreter shuts down.
keep_forever: Callable[[object], None] = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
# Set while runs are being ended. onnxruntime looks at `terminate` only between nodes, so a loop in one looks at this.
ENDING = ctypes.c_int64(0)
keep_forever(ENDING)


class _Gate:
    def __init__(self) -> None:
        # By thread: the `RunOptions` of its call, if that is a run.
        self.inside: dict[int, Any] = {}
        self.closed_by: int | None = None

    def stop_if_closed(self, thread: int) -> None:
        if self.closed_by is not None and self.closed_by != thread:
            self.inside.pop(thread, None)
            threading.Event().wait()

    def close(self) -> None:
        self.closed_by = threading.get_ident()
        calls, ENDING.value = self.inside.copy(), 1
        for options in filter(None, calls.values()):
            options.terminate = True
        while any(thread in self.inside for thread in calls if thread != self.closed_by):
            time.sleep(_NAP_SECONDS)
        # Finalizers may run a session with the same options.
        ENDING.value = 0
        for options in filter(None, calls.values()):
            options.terminate = False


class _Closer:
    """`atexit` drops its arguments after its last function, and those functions may still wait for a daemon thread."""

    def __del__(self) -> None:
        # With a frame below, it was a program that cleared the list, as multiprocessing does in a child.
        if sys._getframe().f_back is None:
            _GATE.close()


_GATE = _Gate()
atexit.register(id, _Closer())
in_forked_child(_GATE.inside.clear)


def before_exit(options: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call that Python waits for as it exits, after ending it through `options`. It then never returns."""
    thread = threading.get_ident()
    try:
        _GATE.inside[thread] = options
        _GATE.stop_if_closed(thread)
        return function(*args, **kwargs)
    finally:
        _GATE.inside.pop(thread, None)
        _GATE.stop_if_closed(thread)
