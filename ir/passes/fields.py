"""Notices a change to what a user's pass reads, after which what it has compiled is out of date."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import dis
import functools
import os
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

OWN_PACKAGE = __name__.partition(".")[0]
_NUMBERS, _COLLECTIONS = (int, float, complex, np.generic), (list, tuple, set, frozenset, collections.deque)
_LEAVES = (*_NUMBERS, str, bytes, type(None), CodeType, np.ndarray, np.ufunc)
_WRAPPERS = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
}
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
# By the keys that lead to each thing, what tells it from others.
_Marks = dict[tuple[Any, ...], Any]
_watching: weakref.WeakSet[Fields] = weakref.WeakSet()


def is_ours(module: object) -> bool:
    """Whether the module of this name is part of this package."""
    return str(module).partition(".")[0] == OWN_PACKAGE


def class_fields(cls: type) -> Iterator[tuple[type, str]]:
    """Each public attribute that is plain data, after the class that defines it."""
    for owner in cls.__mro__:
        # A copy, since from Python 3.14 on a look at a class's annotations adds to its attributes.
        for name, default in vars(owner).copy().items():
            if not name.startswith("_") and not callable(default) and not hasattr(default, "__get__"):
                yield owner, name


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that it reads, and all its names."""
    read = {each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(read).union(*(x for x, _ in inner)), frozenset(code.co_names).union(*(x for _, x in inner))


@functools.lru_cache(1024)
def _is_installed(module: str) -> bool:
    if is_ours(module) or module in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in file


class Walk:
    """Follows the user's code and data from a pass. Of other objects, it takes the attributes that this code names."""

    def __init__(self, instance: object) -> None:
        self._instance, self._package = instance, type(instance).__module__.partition(".")[0]
        self._names: set[str] = set()

    def reached(self) -> list[tuple[tuple[Any, ...], Any]]:
        """Each thing, after the keys that lead to it."""
        while True:
            count, seen = len(self._names), set[int]()
            found: list[tuple[tuple[Any, ...], Any]] = [((), self._instance)]
            for path, item in found:
                if id(item) not in seen and not isinstance(item, _LEAVES):
                    seen.add(id(item))
                    found += [((*path, key), part) for key, part in self._parts(item).items()]
            if len(self._names) == count:
                return found

    def marks(self) -> _Marks:
        return {path: self._mark(item) for path, item in self.reached()}

    def _mark(self, item: Any) -> Any:
        """Data by value, and any other object by identity."""
        if isinstance(item, _NUMBERS):
            return type(item), repr(item)  # Text, because 0.0 == -0.0 and NaN != NaN.
        if isinstance(item, str | bytes | bytearray):
            return type(item), item[:]
        if isinstance(item, np.ndarray):
            return item.dtype, item.shape, item.tobytes()
        if isinstance(item, (*_COLLECTIONS, dict, SimpleNamespace)) or self._is_record(item):
            return (type(item),)
        return id(item), item  # The item keeps its id taken.

    def _is_users(self, module: Any) -> bool:
        return str(module).partition(".")[0] == self._package != OWN_PACKAGE or not _is_installed(str(module))

    def _is_record(self, item: Any) -> bool:
        return dataclasses.is_dataclass(type(item)) and not is_ours(type(item).__module__)

    def _parts(self, item: Any) -> dict[Any, Any]:
        if isinstance(item, _COLLECTIONS):
            return dict(enumerate(item))
        if isinstance(item, dict) or item is os.environ:
            return dict(enumerate(part for pair in item.items() for part in pair))
        if type(item) in _WRAPPERS:
            return {name: getattr(item, name) for name in _WRAPPERS[type(item)]}
        if isinstance(item, CellType):
            with contextlib.suppress(ValueError):
                return {"cell_contents": item.cell_contents}
        own = self._attributes(item)
        if isinstance(item, FunctionType) and self._is_users(item.__globals__.get("__name__")):
            read, names = _names_in(item.__code__)
            self._names |= names
            own |= {("global", name): item.__globals__[name] for name in sorted(read) if name in item.__globals__}
            own |= {name: getattr(item, name) for name in ("__code__", "__closure__", "__defaults__", "__kwdefaults__")}
        return own

    def _attributes(self, item: Any) -> dict[Any, Any]:
        kind, own = type(item), getattr(item, "__dict__", {})
        if isinstance(item, ModuleType):
            return {name: own[name] for name in sorted(self._names) if name in own}
        is_data = item is self._instance or kind is SimpleNamespace or self._is_record(item)
        if not is_data and not self._is_users(
            item.__module__ if isinstance(item, type | FunctionType) else kind.__module__
        ):
            # A library's wrapper leads to the user's function. This lookup runs no `__getattr__`.
            try:
                return {"__wrapped__": object.__getattribute__(item, "__wrapped__")}
            except AttributeError:
                return {}
        found: dict[str, Any] = {}
        for owner in reversed((item if isinstance(item, type) else kind).__mro__):
            found |= vars(owner) if self._is_users(owner.__module__) else {}
        if not isinstance(item, type):
            slots = [name for name, x in found.items() if isinstance(x, MemberDescriptorType)]
            found |= {**own, **{name: getattr(item, name, None) for name in slots}}
            # It has been made, and what its constructor names is not what the pass reads.
            found |= {} if item is self._instance else {"__init__": None}
        takes_all = is_data or not self._names.isdisjoint(("getattr", "vars"))
        return {
            name: x
            for name, x in sorted(found.items())
            if (isinstance(x, FunctionType) if name.startswith("__") else takes_all or name in self._names)
        }


class Fields:
    """What a pass can read, as it is now: its fields, and the globals and closures of its code."""

    def __init__(self, instance: object) -> None:
        self._now = Walk(instance).marks
        self._expected = self._now()
        _watching.add(self)

    def are_unchanged(self) -> bool:
        return self._now() == self._expected

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """What a pass changes as it runs, such as a count, is no news to any trace, or they would compile for ever."""
        states = [(fields, fields._now()) for fields in list(_watching)]
        yield
        for fields, before in states:
            after, expected = fields._now(), dict(fields._expected)
            changed = [path for path in before | after if before.get(path) != after.get(path)]
            expected |= {path: after.get(path) for path in changed if expected.get(path) == before.get(path)}
            fields._expected = {path: mark for path, mark in expected.items() if mark is not None}
