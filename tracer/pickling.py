"""How decorated functions are pickled and copied. Their traces are left behind."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracer.decorator import Function


def reduced(function: Function) -> Any:
    """By name where that leads to it, as for any function."""
    name = getattr(function, "__qualname__", "")
    found: Any = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(function.__module__)
    )
    return name if found is function else (type(function), (function.python_function, function._settings))
