"""Tells whether an object is, for all that a trace can know of it, the one that another process had.

A guard pins some objects by identity: code, classes, modules and libraries' functions. A trace reads from those with no
further guard. So a fingerprint holds all that could be read, or the object has none and the trace is not stored. What
a library is made of is left to `environment`.
"""

from __future__ import annotations

import collections.abc
import contextlib
import dis
import enum
import functools
import hashlib
import numbers
import os
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

from tracer import backends, ir
from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.ownership import Decorated, is_global_generator, is_library, is_library_function, module_of
from tracer.frontend.core.pure_functions import is_index_helper
from tracer.frontend.objects.classes import is_written_in_python

_OWN_FOLDERS = tuple(
    {f"{Path(file or '').parent}{os.sep}" for file in (str(Path(__file__).parent), ir.__file__, backends.__file__)}
)
VALUES = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range)
# A class can be registered with these, which leaves no mark on it.
_ABSTRACT = (
    *(getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"),
    *(numbers.Number, numbers.Complex, numbers.Real, numbers.Rational, numbers.Integral),
)
_DESCRIPTORS = types.WrapperDescriptorType, types.MethodDescriptorType, types.MemberDescriptorType
_VIEWS = frozenset({"keys", "items"})
# `Py_TPFLAGS_VALID_VERSION_TAG` comes and goes.
_PASSING_FLAGS = 1 << 19
# What the standard library notes on a class as it goes, and what only a guarded read can see.
_NOTES = "__slotnames__", "_abc_impl", "__orig_bases__"


class Unrecognisable(Exception):
    """No other process could tell whether it has the same object."""


@functools.cache
def environment() -> str:
    """Differs if Python, an installed package or a file of tracer's does."""
    files = sorted(os.path.join(path, x) for top in _OWN_FOLDERS for path, _, names in os.walk(top) for x in names)
    own = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, (x for x in files if x.endswith(".py")))]
    installed: set[str] = set()
    for folder in sys.path:
        with contextlib.suppress(OSError):
            installed.update(name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info")))
    return _digest((sys.version, sys.platform, np.__version__, own, sorted(installed)))


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def fingerprint(item: object) -> str:
    """Raises `Unrecognisable` if there is none."""
    return _digest(_described(item, ()))


def _described(item: Any, around: tuple[object, ...]) -> object:
    kind = type(item)
    if any(item is outer for outer in around):
        return "itself", [item is outer for outer in around]
    around = *around, item
    if kind in VALUES:
        return item
    if isinstance(item, np.dtype):
        return repr(item), item.descr, item.metadata
    if isinstance(item, np.number | np.bool):
        return kind.__name__, item.tobytes()
    if kind in (tuple, list):
        return kind.__name__, [_described(x, around) for x in item]
    if kind is dict:
        return "dict", [_described(x, around) for x in item.items()]
    if kind in (set, frozenset):
        return kind.__name__, sorted(ascii(_described(x, around)) for x in item)
    if kind is types.CodeType:
        return _code(item, around)
    if kind is types.ModuleType:
        return item.__name__, vars(item).get("__file__"), vars(item).get("__version__")
    if isinstance(item, type):
        return _class(item, around)
    if isinstance(item, enum.Enum):
        return _described(kind, around), item._name_, _described(item._value_, around)
    if is_global_generator(item) or is_index_helper(item):
        return kind.__name__, getattr(item, "sparse", None), getattr(item, "maketuple", None)
    if is_library_function(item) or kind is types.FunctionType or kind in _DESCRIPTORS:
        return _function(item, around)
    raise Unrecognisable(kind.__name__)


def _hash_seed() -> int:
    """It decides the order of a set of strings, and so what a trace that goes over one has found."""
    return hash("seed")


def _may_go_over_a_set(code: types.CodeType) -> bool:
    """Whether it makes a set without naming the class: by a display, or from a dict's view, as `a.keys() & b` does."""
    if dis.opmap["BUILD_SET"] in code.co_code[::2]:
        return True
    if frozenset not in map(type, code.co_consts) and _VIEWS.isdisjoint(code.co_names):
        return False
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("PRECALL", "EXTENDED_ARG")]
    for step, following, last in zip(steps, steps[1:], [*steps[2:], steps[-1]]):
        is_view = isinstance(step.argval, str) and step.argval in _VIEWS and following.opname == "CALL"
        if is_view and last.opname not in ("GET_ITER", "CONTAINS_OP", "CALL"):
            return True
        if type(step.argval) is frozenset and following.opname != "CONTAINS_OP":
            return True
    return False


def _code(code: types.CodeType, around: tuple[object, ...]) -> object:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    place = code.co_filename, code.co_qualname, code.co_name, code.co_firstlineno, code.co_linetable
    constants = [repr(x) if type(x) is slice else _described(x, around) for x in code.co_consts]
    # Of a class's methods, those that were traced have guards of their own. Our own code minds no order.
    is_traced = all(type(x) is types.CodeType for x in around) and not code.co_filename.startswith(_OWN_FOLDERS)
    seed = is_traced and _may_go_over_a_set(code) and _hash_seed()
    return code.co_code, code.co_exceptiontable, counts, names, place, constants, seed


def _function(item: Any, around: tuple[object, ...]) -> object:
    name = type(item).__name__, module_of(item), getattr(item, "__qualname__", None), item.__name__
    if isinstance(item, types.FunctionType):
        attributes = [(key, x if type(x) in VALUES else type(x).__name__) for key, x in vars(item).items()]
        return name, _described(item.__code__, around), attributes
    owner = getattr(item, "__self__", None)
    is_free = owner is None or isinstance(owner, types.ModuleType)
    return name, is_free or _described(owner, around), item is hash and _hash_seed()


def _class(cls: type, around: tuple[object, ...]) -> object:
    name = cls.__module__, cls.__qualname__, cls.__name__, cls.__flags__ & ~_PASSING_FLAGS
    if cls in (set, frozenset):
        return name, _hash_seed()
    # The class of a named tuple, or one that a library makes when asked, is not among its module's names.
    if is_library(cls.__module__) and (
        cls.__module__ == "builtins" or getattr(sys.modules.get(cls.__module__), cls.__name__, None) is cls
    ):
        return name[:3]
    members = [(key, _member(key, x, around)) for key, x in vars(cls).items() if key not in _NOTES]
    relatives = [_described(x, around) for x in (type(cls), *cls.__bases__)]
    return name, members, relatives, [issubclass(cls, abstract) for abstract in _ABSTRACT]


def _is_ordinary(cls: type) -> bool:
    return is_written_in_python(cls) and not issubclass(cls, tuple | enum.Enum)


def _member(name: str, raw: Any, around: tuple[object, ...]) -> object:
    """What a trace reads from an ordinary class has guards, which only take the kind of each member for granted.

    From any other, such as an enum or an exception, and from its bases, it reads the values themselves.
    """
    kind = type(raw).__module__, type(raw).__qualname__
    if type(raw) is property:
        return kind, raw.fget is None, raw.fset is None
    if type(raw).__name__ == "_tuplegetter":
        return kind, raw.__reduce__()[1][0]
    if all(_is_ordinary(x) for x in around if isinstance(x, type)):
        return kind, [hasattr(type(raw), name) for name in ("__get__", "__set__", "__delete__")], raw is None
    raw = raw.__func__ if isinstance(raw, staticmethod | classmethod) else raw
    if isinstance(raw, types.FunctionType):
        return kind, _described(raw.__code__, around), _described([raw.__defaults__, raw.__kwdefaults__], around)
    if any(map(_is_users_code, leaves(raw))):
        raise Unrecognisable(name)
    is_described_elsewhere = isinstance(raw, types.GetSetDescriptorType | Decorated | enum.property)
    return kind, is_described_elsewhere or (repr(raw) if name == "__annotations__" else _described(raw, around))


def _is_users_code(item: object) -> bool:
    """Traced code would call it as it is, so that nothing guards what it reads."""
    is_class = isinstance(item, type) and not issubclass(item, enum.Enum) and not is_library(item.__module__)
    return is_class or (isinstance(item, types.FunctionType) and not is_library_function(item))
