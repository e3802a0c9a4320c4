"""The errors and warnings that users meet."""

from __future__ import annotations

import linecache
import warnings

from tracer.ir.graph import Source


class TraceError(Exception):
    """A function cannot be compiled or exported. The message names the line and the cause.

    It is raised where Python cannot take over: under `strict=True`, in an export, and in a gradient. See
    docs/fallbacks.md.

    Example:
        >>> try:
        ...     tracer.function(lambda x: np.save("x.npy", x), strict=True)(np.ones(3))
        ... except tracer.TraceError as error:
        ...     print("save" in str(error))
        True
    """


class FallbackWarning(UserWarning):
    """A function, or a statement in it, runs in Python. The message names the line and the cause.

    The result is the same, and each line is warned of once. See docs/fallbacks.md.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=tracer.FallbackWarning):
        ...     tracer.function(lambda x: np.save("x.npy", x))(np.ones(3))
        >>> np.load("x.npy")
        array([1., 1., 1.])
    """


class RetraceWarning(UserWarning):
    """A function has been traced ten times. The message names what keeps changing.

    See docs/retracing.md.

    Example:
        >>> import warnings
        >>> scaled = tracer.function(lambda x, name: x * len(name), strict=True)
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     results = [scaled(np.ones(2), "a" * n) for n in range(10)]
        >>> caught[0].category.__name__
        'RetraceWarning'
    """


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
