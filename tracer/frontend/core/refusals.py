"""The ways in which a trace, or a compiled call, gives up and leaves the work to Python.

A *refusal* ends a trace. Python and NumPy swallow exceptions in places, as a `return` in `finally` does, and a trace
that went on from there would be wrong. So `refuse` also notes the refusal, and `raise_swallowed` finds it later.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn

from tracer.frontend.core.user_code import user_line
from tracer.ir.graph import Source, Value
from tracer.ir.primitives.control import TOO_LARGE


class Unsupported(BaseException):
    """The code cannot be traced. Raise it with `refuse`. As a `BaseException`, it passes users' handlers."""

    def __init__(self, reason: str, source: Source | None) -> None:
        super().__init__(reason)
        self.reason, self.source = reason, source
        # The line that was being traced, which need not be the one to blame.
        self.met_at = user_line()


class Opaque(Unsupported):
    """The code calls or uses something that no trace can look into, so tracing it in another way would not help."""


class TooLarge(Unsupported):
    """The trace has passed a limit on its size. Handlers let this through, since another way would be no smaller."""


class Deoptimize(RuntimeError):
    """The error of a check at which Python would go on but the graph cannot, so that the call runs again in Python.

    `unless_within` is an int of the graph and a limit. The check cannot fail if that int, computed exactly, stays
    within the limit.
    """

    def __init__(self, reason: str, unless_within: tuple[Value, int] | None = None) -> None:
        super().__init__(reason)
        self.unless_within = unless_within


class IntOverflow(OverflowError, Deoptimize):
    """A Python int has outgrown the int64 that holds it."""

    def __init__(self, result: Value | None = None) -> None:
        Deoptimize.__init__(self, TOO_LARGE, (result, 2**63 - 1) if result else None)


class OtherType(Deoptimize):
    """Python would give the same values in another dtype or rank. An exported model goes on with the traced type."""


def genuine(error: Exception) -> Exception:
    """Marks an error that Python itself would raise at this point."""
    error.__dict__["is_genuine"] = True
    return error


_raised: ContextVar[list[Unsupported]] = ContextVar("refusals")


@contextmanager
def noting_refusals() -> Iterator[None]:
    """Keeps a list of the refusals that are raised during one attempt at a trace."""
    token = _raised.set([])
    try:
        yield
    finally:
        _raised.reset(token)


def refuse(reason: str, source: Source | None = None, kind: type[Unsupported] = Unsupported) -> NoReturn:
    """Ends the trace. `source` is the line to blame, by default the one that is being traced."""
    refusal = kind(reason, source or user_line())
    _raised.get([]).append(refusal)
    raise refusal from None


def refusal_count() -> int:
    return len(_raised.get())


def forget_refusals(since: int) -> None:
    """Drops the refusals that a handler has dealt with. `since` is `refusal_count()` from before its `try`."""
    del _raised.get()[since:]


def raise_swallowed(since: int = 0) -> None:
    """Raises the latest noted refusal, if any. Call it once code has returned, which means that it swallowed them."""
    for refusal in reversed(_raised.get()[since:]):
        raise refusal
