"""Enums in traced code. Members that are only constants are used as they are, and others get stand-ins."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import StandIn, leaves, mapped
from tracer.frontend.core.ownership import is_library
from tracer.frontend.core.paths import Call, Constant
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Kwargs
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.classes import require_same_constants, user_methods
from tracer.frontend.objects.proxies import Proxy

_IMMUTABLE = (int, float, str, bytes, type, type(None), type(Ellipsis), np.bool, np.dtype)


def is_plain(cls: type[enum.Enum]) -> bool:
    """Whether the members are only constants, with no methods, attributes or mutable values.

    Refuses an enum that is not plain and cannot have stand-ins either, such as an `IntEnum` with methods.
    """
    if is_library(cls.__module__):
        return True
    values = [member.value for member in cls]
    parts = (x for x in leaves(values) if not isinstance(x, _IMMUTABLE) or _is_users_class(x))
    is_fixed = not any(isinstance(value, list | dict) for value in values) and all(
        isinstance(x, enum.Enum) and is_plain(type(x)) for x in parts
    )
    if is_fixed and not user_methods(cls) and not any(map(_own_attributes, cls.__members__.values())):
        return True
    if not all(base is object or (issubclass(base, enum.Enum) and base is not enum.Flag) for base in cls.__mro__):
        refuse(f"{cls.__name__} has methods or attributes, and is more than a plain `Enum`")
    return False


def _is_users_class(item: object) -> bool:
    return isinstance(item, type) and not is_library(item.__module__)


def _own_attributes(member: enum.Enum) -> list[str]:
    return [name for name in vars(member) if not (name.startswith("_") and name.endswith("_"))]


def keep_plain(member: enum.Enum) -> None:
    """Lets traced code hold a real member, with a guard that it gains no attribute after the trace."""
    if is_library(type(member).__module__):
        return
    trace, count = boundary(), Call(len, Constant(member).attr("__dict__"))
    trace.guards.require(count, "==", len(vars(member)), f"{member!r} gains no attribute")
    require_same_constants(type(member))
    trace.real_members.append(member)


def undo_stores(members: Iterable[enum.Enum]) -> None:
    """Removes any attributes that traced code has set on real members, and refuses the trace if there were some."""
    stores = [vars(member).pop(name) for member in members for name in _own_attributes(member)]
    if stores:
        refuse("setting a new attribute on the member of an enum cannot be traced")


def member_for(cls: type[enum.Enum], args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """`cls(value)`."""

    def known(part: object) -> Any:
        if isinstance(part, Proxy) and not isinstance(part.real_, cls):
            refuse(f"looking a {cls.__name__} up by an outside object cannot be traced")
        return part.known() if isinstance(part, StandIn) else part.real_ if isinstance(part, Proxy) else part

    if "_missing_" in user_methods(cls):
        refuse(f"looking up a {cls.__name__}, which has `_missing_`, cannot be traced")
    args, kwargs = mapped(known, (args, kwargs))
    member = cls(*args, **kwargs)
    return boundary().admit_fixed(member, str(member.name))
