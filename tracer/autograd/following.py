"""Lets a block's own code use the NumPy functions that no array can intercept, such as `np.asarray` and `np.zeros`.

While recording, that code runs as a copy in which the global for NumPy stands for `_NUMPY`.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from tracer.autograd.arrays import RecordingArray, applied, wrapped
from tracer.autograd.modes import MODE
from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.ownership import is_traceable

_CONVERTERS = ("asarray", "asanyarray", "ascontiguousarray", "array")
_MAKERS = ("zeros", "ones", "empty", "full")


def _converted(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    if any(isinstance(x, RecordingArray) for x in leaves((args, kwargs))):
        return applied(function, args, kwargs, f"numpy.{function.__name__}")
    return function(*args, **kwargs)


def _made(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    array = _converted(function, *args, **kwargs)
    return wrapped(array) if MODE.get().recording else array


class _NumPy:
    def __init__(self, makers: tuple[str, ...]) -> None:
        vars(self).update({name: functools.partial(_converted, getattr(np, name)) for name in _CONVERTERS})
        vars(self).update({name: functools.partial(_made, getattr(np, name)) for name in makers})

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


# Code that sets attributes may keep a new array beyond the recording, so there such arrays stay plain.
_NUMPY, _NUMPY_WITH_STATE = _NumPy(_MAKERS), _NumPy(())


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any], numpy: _NumPy) -> None:
        super().__init__({name: real[name] for name in ("__name__", "__package__", "__builtins__") if name in real})
        self._real, self._numpy = real, numpy

    def __missing__(self, name: str) -> Any:
        return self._numpy if (found := self._real[name]) is np else found

    def __contains__(self, name: object) -> bool:
        return name in self._real


@functools.lru_cache(1024)
def _numpy_for(code: CodeType) -> _NumPy | None:
    """The replacement for `np` in this code. None if it needs none, or stores to globals, which a copy would lose."""
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    names = {name for each in codes for name in each.co_names}
    operations = {instruction.opname for each in codes for instruction in dis.get_instructions(each)}
    if names.isdisjoint(_CONVERTERS + _MAKERS) or "globals" in names or {"STORE_GLOBAL", "DELETE_GLOBAL"} & operations:
        return None
    return _NUMPY_WITH_STATE if "STORE_ATTR" in operations else _NUMPY


def followed(method: Any) -> Any:
    """A bound method of a block, or while recording, a copy of it in which `np` follows recording arrays."""
    function = getattr(method, "__func__", None) if MODE.get().recording else None
    if not isinstance(function, FunctionType) or is_traceable(function.__module__):
        return method
    if (numpy := _numpy_for(function.__code__)) is None:
        return method
    scope = _Globals(function.__globals__, numpy)
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return MethodType(copy, method.__self__)
