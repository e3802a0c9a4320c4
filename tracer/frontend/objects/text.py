"""Strings that hold traced values, as in `print(f"loss {loss:.3f}")`. They are made when the call runs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tracer.frontend.control.members import PackedItem
from tracer.frontend.control.schemas import Instance
from tracer.frontend.control.segments import StackedSegment
from tracer.frontend.control.snapshots import Sized, Snapshot
from tracer.frontend.core.dispatch import StandIn, leaves, mapped, on_known
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Callee, Kwargs, current
from tracer.frontend.core.user_code import user_line
from tracer.frontend.core.values import TracedArray, Wrapper, new_array
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.instances import MadeObject, OutsideObject
from tracer.frontend.objects.proxies import Container, Foreign, Proxy

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda value: value,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}


def interpolate(*parts: str | tuple[object, int, str]) -> str:
    """An f-string: each part is text, or a value with its conversion and its format."""
    return "".join(part if isinstance(part, str) else format(_CONVERSIONS[part[1]](part[0]), part[2]) for part in parts)


def is_object(item: object) -> bool:
    """Whether `item` stands for an object that has state, unlike a function or a module."""
    return not isinstance(item, Wrapper) and isinstance(item, Instance | OutsideObject | Container | Foreign)


def _has_members(item: object) -> bool:
    """Whether `item` is, or may hold, an item of a packed container that can change."""
    if isinstance(item, StackedSegment):
        return not item.item.is_value and boundary().has_packed_objects
    return isinstance(item, PackedItem) and PackedItem.origin_(item).column.kind is not str


def text(function: Callee, /, *args: object, **kwargs: object) -> Any:
    """`function(*args, **kwargs)`, which makes a string. If an argument is a stand-in, the call is a `Deferred`."""
    args, kwargs = mapped(current().plain, (args, kwargs))
    if not any(isinstance(leaf, StandIn | Proxy | MadeObject) for leaf in leaves((args, kwargs))):
        return function(*args, **kwargs)
    # An array may be written to before the text is shown.
    args, kwargs = mapped(lambda leaf: new_array(leaf.value) if isinstance(leaf, TracedArray) else leaf, (args, kwargs))
    args, kwargs = mapped(lambda leaf: leaf.snapshot_() if isinstance(leaf, Wrapper) else leaf, (args, kwargs))
    return Deferred(function, args, kwargs)


class Deferred(StandIn):
    """A string that is made at run time, by `function(*args, **kwargs)`.

    It can be concatenated, and passed to an effect such as `print`. Any other use needs its values to be known.
    """

    stands_for_ = str

    def __init__(self, function: Callee, args: tuple[Any, ...], kwargs: Kwargs) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        objects = [leaf for leaf in leaves((args, kwargs)) if is_object(leaf) or isinstance(leaf, Sized)]
        boundary().shows_members |= any(map(_has_members, leaves((args, kwargs))))
        self._state = (Snapshot(objects), current().writes, user_line()) if objects else None

    def require_unchanged(self, follows_stores: bool) -> None:
        """Refuses the trace unless the objects in the text will look at run time as they did when it was formatted.

        `follows_stores` tells that the trace's stores will have been made real by then.
        """
        if self._state:
            snapshot, writes, source = self._state
            if snapshot.changes() or writes != current().writes or (boundary().has_changes() and not follows_stores):
                refuse("the text of an object is made while the function is changing things", source)

    def known(self) -> Any:
        if any(isinstance(leaf, Proxy | MadeObject) for leaf in leaves((self.args, self.kwargs))):
            refuse("Python needs the text of an object, which is known only at run time")
        args, kwargs = mapped(
            lambda leaf: leaf.known() if isinstance(leaf, StandIn) else leaf, (self.args, self.kwargs)
        )
        return self.function(*args, **kwargs)

    def __add__(self, other: object) -> Any:
        return text(operator.add, self, other)

    def __radd__(self, other: object) -> Any:
        return text(operator.add, other, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.known() if hasattr(str, name) and not name.startswith("__") else object(), name)


_OPERATORS = (operator.eq, operator.getitem, operator.contains)
for _function in (bool, len, iter, hash, str, repr, format, int, float, *_OPERATORS):
    setattr(Deferred, f"__{_function.__name__}__", on_known(_function))
