"""What real classes say about themselves and their instances, and the guards that keep those answers true."""

from __future__ import annotations

import abc
import itertools
import sys
import threading
import types
from collections.abc import Sequence
from typing import Any

from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.ownership import is_library, is_library_function
from tracer.frontend.core.paths import Call, Path, weak
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current

MISSING: Any = object()
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# The native classes whose instances have no state but their attributes. Guards run on the calling thread.
BAGS = object, types.SimpleNamespace, threading.local
CONTAINERS = dict, tuple, list
_OF_METACLASSES = "__call__", "__getattribute__", "__getattr__"


def native_base(cls: type) -> Any:
    """The first of a class and its bases that is not written in Python."""
    return next(x for x in cls.__mro__ if not x.__flags__ & _HEAP_TYPE or x.__flags__ & _IMMUTABLE_TYPE)


def is_written_in_python(cls: type) -> bool:
    """Whether all state of its instances is in attributes, or in the dict, tuple or list that they also are."""
    metaclass = type(cls)
    is_ordinary = all(defined(metaclass, name)[0] in (type, None) for name in _OF_METACLASSES)
    return is_ordinary and (native_base(cls) in BAGS or (native_base(cls) in CONTAINERS and cls not in CONTAINERS))


def is_slot(cls: type, name: str) -> bool:
    return isinstance(defined(cls, name)[1], types.MemberDescriptorType)


def own_dict(instance: object) -> dict[str, Any]:
    """`vars(instance)`, with no call of the user's `__getattribute__`."""
    attributes: dict[str, Any] = native_base(type(instance)).__getattribute__(instance, "__dict__")
    return attributes


def own_dict_path(cls: type, path: Path) -> Path:
    """The path to `own_dict` of the instance of `cls` at `path`."""
    return Call(native_base(cls).__getattribute__, path, "__dict__")


def is_of_metaclass(cls: type, name: str) -> bool:
    """Whether `name` is a method or a property that the user's own metaclass gives the class."""
    base, raw = defined(type(cls), name)
    return base is not None and not is_library(base.__module__) and hasattr(type(raw), "__get__")


def require_usual_metaclass(cls: type, *names: str) -> None:
    for name in names:
        if is_of_metaclass(cls, name):
            refuse(f"{cls.__name__}.{name}, a method of its metaclass, cannot be traced")


def is_subclass(kind: type, classes: Any) -> bool:
    """`issubclass`, on real classes. An abstract class of the user's may gain a subclass later, so that is guarded."""
    for cls in (x for x in leaves(classes) if isinstance(x, type) and type(x) is not type):
        require_usual_metaclass(cls, "__instancecheck__", "__subclasscheck__")
        if isinstance(cls, abc.ABCMeta) and not is_library(cls.__module__) and not issubclass(kind, cls):
            about = f"{kind.__name__} is no {cls.__name__}"
            current().guards.require(Call(issubclass, weak(kind), weak(cls)), "is", False, about)
    return issubclass(kind, classes)


def class_path(cls: type) -> Path:
    return current().guards.follow(weak(cls).named(cls.__name__))


def defined(cls: type, name: str, after: type | None = None) -> tuple[type | None, Any]:
    """The first class in the MRO (past `after`, for `super`) that defines `name`, and the raw attribute there."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next(((base, vars(base)[name]) for base in bases if name in vars(base)), (None, MISSING))


def is_named_tuple(cls: type) -> bool:
    """Whether it is a named tuple's class that makes its instances in the usual way, so that real ones can serve."""
    is_bare = not cls.__dictoffset__ or defined(cls, "__init__")[0] is object
    return issubclass(cls, tuple) and "_make" in vars(defined(cls, "__new__")[0]) and is_bare


def is_data_descriptor(raw: object) -> bool:
    is_setting = hasattr(type(raw), "__set__") or hasattr(type(raw), "__delete__")
    return is_setting and not isinstance(raw, types.MemberDescriptorType)


def require_absent(classes: Sequence[type], name: str, until: type | None) -> None:
    """Guards that none of the classes before `until` gains an attribute `name`, which would change the lookup."""
    guards = current().guards
    for cls in itertools.takewhile(lambda cls: cls is not until, classes):
        if cls.__flags__ & _HEAP_TYPE and not cls.__flags__ & _IMMUTABLE_TYPE:
            members = guards.follow(class_path(cls).attr("__dict__").named(cls.__name__))
            guards.require(sys.intern(name), "not in", members, f"{cls.__name__} has no {name}")


def require_same_constants(cls: type) -> None:
    """Guards the plain attributes of a class that traced code reads with no stand-in between, as it does an enum's."""
    for base in (x for x in cls.__mro__ if not is_library(x.__module__)):
        for name, raw in vars(base).items():
            is_pythons = name.startswith("_") and (name.endswith("_") or name in ("_fields", "_field_defaults"))
            if not is_pythons and not hasattr(type(raw), "__get__") and not isinstance(raw, cls):
                path = class_path(base).attr("__dict__").item(name)
                current().guards.require(path, "is", raw, f"{base.__name__}.{name} is not replaced")


def user_methods(cls: type) -> list[str]:
    """The names of a class's methods and properties that are the user's code, and not what a library put there."""

    def is_users(raw: object) -> bool:
        function = getattr(raw, "fget", None) or getattr(raw, "__func__", raw)
        return isinstance(function, types.FunctionType) and not is_library_function(function)

    return [name for base in cls.__mro__ for name, raw in vars(base).items() if is_users(raw)]
