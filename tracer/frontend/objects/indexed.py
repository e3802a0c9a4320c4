"""The base of all items that a trace knows by their position, and what each call derives from outside objects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.backends.runtime import unboxing
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.members import Member, Origin, note_origin, origin_of
from tracer.frontend.control.schemas import Schema
from tracer.frontend.control.segments import StackedSegment, segment_of
from tracer.frontend.core.paths import Call, Path, weak
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, from_dim
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import as_dim
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.frontend.objects import items, packing
from tracer.ir.dims import Dim
from tracer.ir.graph import Value


class Found(NamedTuple):
    """An object of this call, and how each call finds it."""

    real: Any
    path: Path
    # If this is a part of each item of a list: that list, and how to get the part. Then no guard has evaluated `path`.
    whole: tuple[Found, unboxing.Getter, object] | None = None


def _is_heap_type(item: object) -> bool:
    return isinstance(item, type) and item.__module__ not in ("builtins", "numpy")


def derived(label: str, function: Callable[..., Any], *args: object) -> Found:
    """The result of a function of `packing`, which each call then computes once. Raises `Misfit` as that does."""
    real = function(*(x.real if isinstance(x, Found) else x for x in args))
    given = (x.path if isinstance(x, Found) else weak(x) if _is_heap_type(x) else x for x in args)
    return Found(real, current().guards.follow(Call(function, *given).named(label)))


def parts_of(label: str, whole: Found, getter: unboxing.Getter, key: object) -> Found:
    """One part of each item. If those are numbers, no call needs to make this list."""
    path = Call(packing.parts, whole.path, getter, key).named(label)
    return Found(packing.parts(whole.real, getter, key), path, (whole, getter, key))


def size_of(found: Found) -> Dim:
    return as_dim(current().integer(found.path, found.real))


def element(array: TracedArray, position: Dim) -> Value:
    return current().reshape(narrowed(array, 0, position, 1, 1).value, ())


def put_element(array: TracedArray, position: Dim, value: Value) -> None:
    narrowed(array, 0, position, 1, 1).assign(current().reshape(value, (1,)))


class Items:
    """`count` items that the trace knows by their position. `kind` is their type, if they have a known one."""

    kind: type | None = None
    # Whether hashing and comparing the items runs no code of the user's.
    are_keys = False
    _has_members = True

    def __init__(self, count: Dim, label: str) -> None:
        self.count, self.label, self.member = count, label, Member(self) if self._has_members else None

    def _item(self, position: Dim) -> Any:
        return items.Unknown()

    def at(self, position: Dim) -> Any:
        """The stand-in for the item at a position that is known to be in range."""
        note_origin(item := self._item(position), Origin(self, position))
        return item

    def counted(self, start: Dim, count: Dim, check: Callable[[], None] = lambda: None) -> Counted:
        """A stretch of the items, for a loop. `check` is called at each step and at the end."""

        def item(position: Dim) -> Any:
            check()
            return self.at(start + position)

        return Counted(count, item, check)

    def flat(self) -> tuple[Schema, list[Value]]:
        """The schema of the items as they are now, and an array for each of its values."""
        assert self.member
        return self.member, [current().recall_at_top(self, lambda: positions(self.count).value)]

    def segment(self) -> StackedSegment:
        schema, values = self.flat()
        return segment_of(schema, *values)

    def stacked(self) -> TracedArray:
        """The items as one array, as `np.array` would make it."""
        if self.member:
            refuse(f"the items of {self.label} do not stack")
        return self.segment().stacked()

    def joined(self, order: Value | None, axis: Callable[[int], int | None]) -> TracedArray | None:
        """All items, or those at the positions `order`, concatenated. None unless their lengths on the axis differ."""
        return None

    def store(self, position: Dim, value: object) -> None:
        """Replaces an item. Only a number can be replaced by another, but `x[i] += 1` stores the same array again."""
        if origin_of(value) != (self, position):
            refuse(f"this change to {self.label}, which is part of a long container, cannot be traced")

    def real_items(self) -> object:
        """The list of the real items, as its path or as a stand-in."""
        raise NotImplementedError


def length_of(container: Found) -> Any:
    """The length of a long container: a constant at first, and a symbol once it has been seen to vary."""
    return from_dim(size_of(derived(f"len({container.path.label})", len, container)))
