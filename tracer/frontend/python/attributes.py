"""`owner.name` in traced code. It must find what the real object has, and never what a stand-in keeps for itself."""

from __future__ import annotations

import functools
import itertools
import numbers
from collections.abc import ItemsView, KeysView, ValuesView
from types import FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from tracer.frontend.control.segments import StackedSegment, has_segments
from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core.dispatch import StandIn, Undecided, implements, shallow
from tracer.frontend.core.pure_functions import is_immutable
from tracer.frontend.core.refusals import genuine, refuse
from tracer.frontend.core.user_code import TRACED_CODE
from tracer.frontend.core.values import Traced, TracedArray, Wrapper
from tracer.frontend.objects.classes import defined
from tracer.frontend.objects.instances import Class, MadeObject, OutsideObject, PackedObject, load_attribute, real_class
from tracer.frontend.objects.proxies import Container, Foreign, Proxy, no_attribute, python_type, read_attribute
from tracer.frontend.objects.text import Deferred
from tracer.frontend.recording.recording import recording

# No stand-in has one of these types, unless it stands for an object of that very type.
_PLAIN_TYPES = type(None), bool, int, float, complex, str, bytes, tuple, list, dict
# Between them, these have every attribute of the iterators and methods that stand-ins take the place of.
_ITERATORS: tuple[object, ...] = iter(()), enumerate(()), itertools.count()
_METHODS: tuple[object, ...] = "".join, defined


@shallow
def type_of(item: object) -> Any:
    require_known_type(item)
    return recording().admit_fixed(type(real_class(item)) if isinstance(item, Class) else python_type(item), "")


def require_known_type(item: object) -> None:
    """The stand-ins for the results of `zip`, `map`, `dict.keys` and more do not know which type they stand for."""
    if isinstance(item, Wrapper):
        item.require_class_()
    is_view = type(item) in (KeysView, ValuesView, ItemsView)
    if is_view or _is_our_method(item) or (isinstance(item, Holder) and python_type(item) is type(item)):
        refuse("the type of this iterable or method cannot be traced")


@implements(np.isscalar)
def _isscalar(element: object) -> bool:
    kind = python_type(element)
    return kind in np.ScalarType or issubclass(kind, np.generic | numbers.Number)


def instances_have(kind: type, name: str) -> bool:
    """Unlike `hasattr(kind, name)`, it leaves out what only classes have, such as `__name__` and `__call__`."""
    return defined(kind, name)[0] is not None


def attribute(owner: object, name: str) -> Any:
    if name == "__class__":
        return type_of(owner)
    if name.startswith("__") and has_segments(owner):
        refuse(StackedSegment.UNUSABLE)
    if isinstance(owner, OutsideObject | MadeObject | PackedObject):
        return load_attribute(owner, name)
    if type(owner) is MethodType and (name == "__doc__" or not instances_have(MethodType, name)):
        return attribute(owner.__func__, name)
    if isinstance(owner, Undecided) and (name in vars(owner) or name.startswith("__")):
        return owner.apply(lambda option: attribute(option, name))
    if name == "__qualname__" and type(owner) in (FunctionType, GeneratorType):
        # What traced code defines lies inside the rewritten function, which has another name.
        refuse("`__qualname__` cannot be traced on this object")
    if name.startswith("__") and _is_stand_in(owner):
        return _special_attribute(owner, name)
    if isinstance(owner, Proxy) and not isinstance(owner, Container):
        return type(owner).__getattr__(owner, name)  # type: ignore[attr-defined]
    if isinstance(owner, TracedArray) and name in ("dtype", "view", "tobytes"):
        recording().inputs.require_known_byte_order(owner)
    if isinstance(owner, Traced | Container | Deferred) and not instances_have(kind := python_type(owner), name):
        raise no_attribute(kind, name)
    try:
        return getattr(owner, name)
    except AttributeError as error:
        if type(owner) in _PLAIN_TYPES or isinstance(owner, np.generic | np.dtype):
            raise genuine(error) from None
        if (kind := python_type(owner)) is not type(owner) and hasattr(kind, name):
            refuse(f"`{kind.__name__}.{name}` cannot be traced on this {kind.__name__}")
        raise


def _is_our_method(item: object) -> bool:
    """Functions and partials of our own stand in for methods, such as `x.sum` and `rng.normal`."""
    function = item.func if type(item) is functools.partial else item.__func__ if type(item) is MethodType else item
    return type(function) is FunctionType and not dict.get(function.__globals__, TRACED_CODE)


def _is_stand_in(owner: object) -> bool:
    is_disguised = python_type(owner) is not type(owner) and not isinstance(owner, tuple)
    return is_disguised or isinstance(owner, StandIn | Holder) or _is_our_method(owner)


def _special_attribute(owner: object, name: str) -> Any:
    """Only a special method that both have comes from the stand-in's class. Its `__doc__`, for one, must not."""
    kind = python_type(owner)
    (base, real), own = defined(kind, name), defined(type(owner), name)[1]
    if kind is type(owner):
        if name in ("__call__", "__iter__", "__next__") and base:
            return getattr(owner, name)
        if not any(hasattr(example, name) for example in (_METHODS if callable(owner) else _ITERATORS)):
            raise AttributeError(name)
    elif isinstance(owner, Proxy) and name in ("__eq__", "__ne__", "__str__"):
        refuse(f"`{name}` cannot be traced on {owner.path_.label}")
    elif (isinstance(own, FunctionType) or name in ("__len__", "__iter__", "__contains__")) and callable(real):
        return getattr(owner, name)
    elif isinstance(owner, Foreign):
        if is_immutable(owner.real_):
            return type(owner).__getattr__(owner, name)
        if isinstance(getattr(owner.real_, name, None), str | None):
            return read_attribute(owner.real_, owner.path_, name)
    elif isinstance(owner, Proxy) and not isinstance(owner, Container):
        return type(owner).__getattr__(owner, name)  # type: ignore[attr-defined]
    elif base is None:
        raise no_attribute(kind, name)
    elif isinstance(real, str | None):
        return real
    refuse(f"`{name}` cannot be traced on this object")
