"""Shows on a terminal that a long compilation is under way. The line is wiped when a stage ends."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

# Nothing is shown before this. Stages with a shorter pause between them, as those of pieces have, count as one wait.
QUIET_SECONDS, _PAUSE_SECONDS, _TICK_SECONDS = 2.0, 0.3, 0.2
_WIPE = "\r\x1b[K"


class _Wait:
    began = ended = float("-inf")
    is_shown = False


def _terminal() -> TextIO | None:
    with contextlib.suppress(AttributeError, ValueError):
        return sys.stderr if sys.stderr.isatty() else None
    return None


def _tick(terminal: TextIO, text: str, is_over: threading.Event) -> None:
    has_written = False
    with contextlib.suppress(OSError, ValueError):
        while not is_over.is_set():
            if (seconds := time.monotonic() - _Wait.began) >= QUIET_SECONDS:
                print(f"{_WIPE}{text}, {seconds:.0f} s", end="", file=terminal, flush=True)
                has_written = True
            is_over.wait(_TICK_SECONDS)
        print(_WIPE * has_written, end="", file=terminal, flush=has_written)


@contextlib.contextmanager
def shown(name: str, stage: str) -> Iterator[None]:
    """Encloses one stage of compiling the function `name`."""
    if _Wait.is_shown or (terminal := _terminal()) is None:
        yield
        return
    if (now := time.monotonic()) - _Wait.ended > _PAUSE_SECONDS:
        _Wait.began = now
    text, is_over = f"tracer is compiling {name[:30]!r}: {stage}", threading.Event()
    ticker = threading.Thread(target=_tick, args=(terminal, text, is_over), daemon=True)
    ticker.start()
    _Wait.is_shown = True
    try:
        yield
    finally:
        is_over.set()
        _Wait.is_shown, _Wait.ended = False, time.monotonic()
        ticker.join()
