"""Decorates the functions that transforms make."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tracer.decorator import Function
from tracer.entry import Entry, Settings
from tracer.tracing.dispatch import implements


class _AlwaysCompiled(Function):
    """Plain NumPy cannot stand in for it, whatever the options and the error state ask for."""

    def _entries(self) -> list[Entry]:
        return super()._entries() or self._caches.setdefault(tuple(self._options().values()), [])


def compiled(function: Callable[..., Any], model: Callable[..., Any] | None, prefix: str) -> Callable[..., Any]:
    """`function`, with the name and the parameters of `model`."""
    function.__name__ = function.__qualname__ = f"{prefix}_{getattr(model, '__name__', '')}".rstrip("_")
    if inspect.isfunction(model) or isinstance(model, Function):
        function.__signature__ = inspect.signature(model)  # type: ignore[attr-defined]
    return _AlwaysCompiled(function, Settings(strict=True))


implements(compiled, always=True)(lambda function, model, prefix: function)


def is_tracing() -> bool:
    return False


implements(is_tracing, always=True)(lambda: True)
