"""`copy.copy` and `copy.deepcopy`. Python's own would copy a stand-in, and not what it stands for."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.segments import has_segments
from tracer.frontend.core.dispatch import Undecided, call
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.values import Traced, TracedArray, Wrapper
from tracer.frontend.objects.functions import UserFunction
from tracer.frontend.objects.instances import MadeObject, OutsideObject, own_fields
from tracer.frontend.objects.proxies import Container, LibraryFunction, python_type

_SHARED = (Traced, LibraryFunction, UserFunction, type, np.generic, np.dtype)
_VALUES = (type(None), bool, int, float, complex, str, bytes, range)
_CUSTOMISING = {"__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}


def shallow_copy(x: object) -> Any:
    return _copy(x, None)


def deep_copy(x: object) -> Any:
    return _copy(x, {})


def _copy(item: object, memo: dict[int, tuple[Any, Any]] | None) -> Any:
    """A deep copy if there is a `memo`, and a shallow one if it is None."""
    if isinstance(item, Undecided):
        return item.apply(lambda option: _copy(option, None if memo is None else dict(memo)))
    if memo is not None and id(item) in memo:
        return memo[id(item)][1]
    copied = _copy_one_level(item, (lambda part: part) if memo is None else (lambda part: _copy(part, memo)))
    if memo is not None:
        memo[id(item)] = item, copied
    return copied


def _copy_one_level(item: Any, inner: Callable[[object], object]) -> Any:
    """A copy of `item` that holds `inner(part)` for each of its parts."""
    kind = python_type(item)
    if isinstance(item, TracedArray):
        return call(np.copy, item)
    if isinstance(item, Wrapper):
        return item.copy("K")
    if isinstance(item, _SHARED + _VALUES) or enum.Enum in kind.__mro__:
        return item
    contents = item.plain_() if isinstance(item, Container) else item
    if isinstance(contents, list | tuple) and not has_segments(contents):
        parts = list(map(inner, contents))
        return parts if kind is list else tuple.__new__(type(item), parts)
    if isinstance(contents, dict) and kind.__name__ in ("dict", "OrderedDict"):
        return kind({key: inner(part) for key, part in contents.items()})
    classes = [base for base in kind.__mro__ if base.__module__ not in ("builtins", "types")]
    if (
        not isinstance(item, MadeObject | OutsideObject)
        or issubclass(kind, dict | tuple | list)
        or any(_CUSTOMISING & vars(base).keys() for base in classes)
    ):
        refuse(f"copying a {kind.__name__} cannot be traced")
    fields = dict(item.fields_) if isinstance(item, MadeObject) else own_fields(item)
    return MadeObject(kind, {name: inner(part) for name, part in fields.items()})
