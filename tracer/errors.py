"""The errors and warnings that users meet."""

from __future__ import annotations

import linecache
import warnings

from tracer.ir.graph import Source


class TraceError(Exception):
    """A function cannot be compiled; the message names the line and the cause."""


class FallbackWarning(UserWarning):
    """A function, or a call in it, runs as plain Python; the message names the line and the cause."""


class RetraceWarning(UserWarning):
    """A function is traced again and again; the message names what keeps changing."""


def located(message: str, source: Source | None) -> str:
    """`message`, with the file and line number before it and the text of that line below it."""
    if source is None:
        return message
    line = linecache.getline(source.file, source.line).strip()
    return f"{source}: {message}" + f"\n    {line}" * bool(line)


def warn_at(message: str, source: Source | None, category: type[Warning]) -> None:
    """Issues a warning that points at the user's line instead of at the caller."""
    where = source or Source("<unknown>", 0)
    warnings.warn_explicit(f"{where}: {message}", category, where.file, where.line)
