"""Decorates the functions that transforms make."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from tracer.api import pickling
from tracer.api.function import Function
from tracer.compiler.options import Settings
from tracer.frontend.core.dispatch import implements


class _Transformed(Function):
    def __reduce__(self) -> Any:
        """Pickles the transform and its arguments, since the function that it made has no name to be found by."""
        inner = _free_variables(self.python_function).get("hidden", self).python_function
        module, (outer, *_) = sys.modules.get(inner.__module__), inner.__code__.co_qualname.split(".")
        if name := next((name for name, item in vars(module or sys).items() if item is self), None):
            return pickling.Made(pickling.found_at, inner.__module__, name).__reduce__()
        transform, given = getattr(module, outer, None), _free_variables(inner)
        names = inspect.signature(transform).parameters if inspect.isfunction(transform) else None
        if names is None or set(names) != set(given):
            return pickling.reduced(self)
        return pickling.reduced(self, pickling.Made(_made_by, transform, *(given[name] for name in names)))


class _AlwaysCompiled(_Transformed):
    """A function that plain NumPy cannot run, such as a gradient. It is compiled whatever the options ask for."""

    _can_run_plain = False


def _free_variables(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: cell.cell_contents for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ())}


def _made_by(transform: Callable[..., Function], *args: object) -> Any:
    return transform(*args).python_function


def compiled(
    function: Callable[..., Any], model: Callable[..., Any] | None, prefix: str, can_run_plain: bool = False
) -> Function:
    """`function` decorated, with the name and the parameters of `model`. In a trace it is just `function`."""
    function.__name__ = function.__qualname__ = f"{prefix}_{getattr(model, '__name__', '')}".rstrip("_")
    if inspect.isfunction(model) or isinstance(model, Function):
        real = getattr(model, "python_function", model)
        vars(function).update(__signature__=inspect.signature(model), _hands_arguments_to=real)
    return (_Transformed if can_run_plain else _AlwaysCompiled)(function, Settings(strict=True))


implements(compiled, always=True)(lambda function, *args, **kwargs: function)


def is_tracing() -> bool:
    """True in traced code, and False in plain Python."""
    return False


implements(is_tracing, always=True)(lambda: True)
