"""Options: the global ones, those of a `with` block, and those of one function."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tracer.backends.providers import Provider
from tracer.frontend.core.spec import Spec
from tracer.ir.passes.custom import Pass

# What users give as `providers=`: a name, a pair of a name and options, or several of those.
_OneProvider: TypeAlias = str | Provider | Sequence[str | Mapping[str, object]]
Providers: TypeAlias = _OneProvider | Iterable[_OneProvider] | None

_ON = """constant_folding arithmetic_optimization common_subgraph_elimination dependency_optimization shape_optimization
    layout_optimizer loop_optimization function_optimization remapping kernels"""
_OFF = """debug_stripper disable_model_pruning disable_meta_optimizer auto_mixed_precision fast_math eager
    keep_on_device gpu_kernels"""
_DEFAULTS = dict.fromkeys(_ON.split(), True) | dict.fromkeys(_OFF.split(), False)
_FALSE = ("", "0", "false", "no", "off", "none")


class _Global:
    def __init__(self) -> None:
        # It holds another object whenever an attribute has been set, so a call can tell at a glance that none has.
        self.stamp: list[object]
        vars(self)["stamp"] = [None]
        self.values = _DEFAULTS | {"eager": os.environ.get("TRACER_EAGER", "").strip().lower() not in _FALSE}
        # It is told of each call that may run compiled.
        self.listener: Callable[[Any, tuple[Any, ...], dict[str, Any]], None] | None = None

    def __setattr__(self, name: str, value: object) -> None:
        vars(self)[name], self.stamp[0] = value, object()


GLOBAL = _Global()
SCOPED: ContextVar[Mapping[str, bool] | None] = ContextVar("options", default=None)


def checked(mapping: Mapping[str, bool] | None, named: Mapping[str, bool]) -> dict[str, bool]:
    """The options of a dict and of keyword arguments as one dict. Raises for an unknown name or a bad value."""
    if mapping is not None and not isinstance(mapping, Mapping):
        raise TypeError(f"options are a dict or keyword arguments, not {type(mapping).__name__}")
    given = {**(mapping or {}), **named}
    for key, value in given.items():
        if key not in _DEFAULTS:
            (nearest,) = difflib.get_close_matches(str(key), _DEFAULTS, 1, 0)
            raise ValueError(f"there is no option {key!r}; did you mean {nearest!r}?")
        if value not in (True, False):
            raise TypeError(f"the option {key!r} is True or False, not {value!r}")
    return {key: bool(value) for key, value in given.items()}


def get_options() -> dict[str, bool]:
    """Reads the options that are in force here.

    Returns:
        A new dict from each option's name to True or False.

    Example:
        >>> tracer.get_options()["fast_math"]
        False
    """
    return {**GLOBAL.values, **(SCOPED.get() or {})}


def set_options(options: Mapping[str, bool] | None = None, /, **named: bool) -> None:
    """Changes the global options, from the next call on.

    A `with tracer.options(...)` block overrides them, and a function's own `options=` overrides both.

    Args:
        options: A dict from the names of options to True or False. docs/guide.md lists them.
        **named: The same, as keywords.

    Raises:
        ValueError: There is no such option.
        TypeError: A value is neither True nor False.

    Example:
        >>> tracer.set_options(eager=True)  # Decorated functions now run in Python, as a debugger needs.
        >>> tracer.set_options(eager=False)
    """
    GLOBAL.values = GLOBAL.values | checked(options, named)


@contextmanager
def options(options: Mapping[str, bool] | None = None, /, **named: bool) -> Iterator[None]:
    """Changes options inside a `with` block, for this thread or task.

    Args:
        options: A dict from the names of options to True or False. docs/guide.md lists them.
        **named: The same, as keywords.

    Returns:
        A context manager.

    Raises:
        ValueError: There is no such option.
        TypeError: A value is neither True nor False.

    Example:
        >>> with tracer.options(fast_math=True):
        ...     tracer.get_options()["fast_math"]
        True
    """
    token = SCOPED.set({**(SCOPED.get() or {}), **checked(options, named)})
    try:
        yield
    finally:
        SCOPED.reset(token)


@dataclass(frozen=True)
class Settings:
    """What was given to the decorator."""

    input_signature: tuple[Spec | None, ...] | None = None
    strict: bool = False
    providers: tuple[Provider, ...] | None = None
    options: Mapping[str, bool] = field(default_factory=dict)
    passes: tuple[Pass | str, ...] = ()
