"""Snapshots of the mutable objects that traced code can reach, so that its changes can be listed and undone.

Arrays are not covered here: each `Region` keeps an undo log for their storages.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

from tracer.frontend.control.sites import suspect
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Journal, current
from tracer.frontend.core.user_code import user_line
from tracer.frontend.numpy.basics.operands import Segment
from tracer.ir.graph import Source


class _Marker:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


# UNBOUND is the content of a variable that has no value. ABSENT replaces a value that nothing will read.
UNBOUND, ABSENT = _Marker("UNBOUND"), _Marker("ABSENT")


class Holder:
    """An object of ours through which traced code can reach other objects."""

    __slots__ = ()

    def _held_(self) -> Iterable[Any]:
        """The objects that a snapshot should go on to. An iterator among them makes the snapshot refuse."""
        raise NotImplementedError


class Listing(Holder):
    """A stand-in for a list, a dict or a deque."""

    def plain_(self) -> Any:
        """A real container with the same items, which may include segments."""
        raise NotImplementedError


class Sized(Listing):
    """A `Listing` whose length, `count_()`, may be known only at run time."""

    def count_(self) -> Any:
        raise NotImplementedError


class Hashed(Sized):
    """A stand-in for a dict or a set that has computed keys, or for a view of one."""

    def counted_(self) -> Iterable[Any]:
        """The items as a `Counted`, which checks at each step that the keys are still the same."""
        raise NotImplementedError

    def listed_(self) -> list[Any]:
        """`list(self)`, as segments."""
        raise NotImplementedError

    def contains_(self, item: object) -> Any:
        """`item in self`, which Python would turn into a real bool."""
        raise NotImplementedError

    def __contains__(self, item: object) -> bool:
        return bool(self.contains_(item))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.counted_())

    def __len__(self) -> int:
        return operator.index(self.count_())

    def _refuse(self, *args: object, **kwargs: object) -> Any:
        refuse("this use of a dict or a set that has computed keys cannot be traced")

    # NumPy does not take these for sequences, as it does a deque.
    plain_ = __array__ = __eq__ = __ne__ = __repr__ = __hash__ = _refuse


def cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


@dataclass(frozen=True)
class Slot:
    """A place that holds an object: a variable's cell, or an item of a list or a dict.

    With `is_tail`, it is the slice `container[key:]` of a list. Slots are equal by the identity of their containers.
    """

    container: Any = field(compare=False)
    key: Any = None
    is_tail: bool = False
    identity: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "identity", id(self.container))

    def covers(self, other: Slot) -> bool:
        return self.is_tail and other.identity == self.identity and other.key >= self.key

    def get(self) -> Any:
        container = self.container
        if isinstance(container, CellType):
            return cell_content(container)
        if self.is_tail:
            return container[self.key :]
        if isinstance(container, list) or self.key in container:
            return container[self.key]
        if not isinstance(container, Journal):
            return UNBOUND
        try:
            return container.found.setdefault(self.key, container.original(self.key))
        except (AttributeError, KeyError, NameError):
            return UNBOUND

    def set(self, value: Any) -> None:
        container = self.container
        if not isinstance(container, CellType):
            if value is UNBOUND:
                container.pop(self.key, None)
            else:
                container[slice(self.key, None) if self.is_tail else self.key] = value
        elif value is not UNBOUND:
            container.cell_contents = value
        elif cell_content(container) is not UNBOUND:
            del container.cell_contents


def _parts(item: object) -> Iterable[Any]:
    """The objects that traced code can reach directly from `item`."""
    if isinstance(item, CellType):
        return [cell_content(item)]
    if isinstance(item, list | tuple | collections.deque):
        return item
    if isinstance(item, dict):
        return dict.values(item)
    if isinstance(item, FunctionType):
        return [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__, item.__dict__]
    if isinstance(item, MethodType):
        return [item.__self__, item.__func__]
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, Holder):
        return type(item)._held_(item)
    if isinstance(item, Iterator):
        refuse("an iterator is used inside a loop or a branch that depends on run-time values")
    # A method of a built-in container, such as `results.append`.
    return [item.__self__] if isinstance(item, BuiltinMethodType) else ()


def _content(item: Any) -> Any:
    if isinstance(item, CellType):
        return cell_content(item)
    return dict(dict.items(item)) if isinstance(item, dict) else list(item)


def _changed_places(items: list[Any], old: list[Any]) -> list[Slot]:
    """The slots in which a list differs from its `old` contents: single items, and at most one tail.

    The tail starts at the first segment that changed. Failing that, it starts at the old end, or at 0 if the list
    shrank.
    """
    changed = [position for position, (now, was) in enumerate(zip(items, old)) if now is not was]
    segments = (
        position for position in changed if isinstance(items[position], Segment) or isinstance(old[position], Segment)
    )
    start = next(segments, len(old) if len(items) >= len(old) else 0)
    tail = [Slot(items, start, is_tail=True)] * (start < max(len(items), len(old)))
    return [*(Slot(items, position) for position in changed if position < start), *tail]


class Snapshot:
    """The contents of every mutable object that `functions` can reach. Variables in `dead` will not be read again."""

    def __init__(self, functions: Collection[Any], dead: Collection[str] = ()) -> None:
        trace = current()
        self._contents: dict[int, tuple[Any, Any]] = {}
        self._dead = cells_named(functions, dead)
        seen, pending = {}, [*functions, *trace.journals, *(x for x, _ in (*trace.cells, *trace.own_lists))]
        while pending:
            if id(item := pending.pop()) not in seen:
                seen[id(item)] = item
                pending += _parts(item)
                if isinstance(item, CellType | list | dict | set | collections.deque | bytearray):
                    self._contents[id(item)] = item, _content(item)
        self.reached: Iterable[Any] = seen.values()

    def holds(self, item: object) -> bool:
        return id(item) in self._contents

    def has(self, slot: Slot) -> bool:
        """Whether the slot is a live one of a container that the snapshot holds."""
        is_past_end = isinstance(slot.container, list) and slot.key >= len(slot.container)
        return self.holds(slot.container) and not is_past_end and slot not in self._dead

    def _tracked(self) -> list[tuple[Any, Any]]:
        # An outside object that was first reached after the snapshot had no stores when it was taken.
        for journal in current().journals:
            self._contents.setdefault(id(journal), (journal, dict(journal.untouched)))
        for item, initial in (*current().cells, *current().own_lists):
            self._contents.setdefault(id(item), (item, initial))
        return list(self._contents.values())

    def changes(self) -> dict[Slot, Any]:
        """What each changed slot holds now."""
        slots: list[Slot] = []
        for item, old in self._tracked():
            if isinstance(item, CellType):
                slots += [Slot(item)] * (cell_content(item) is not old)
            elif isinstance(item, dict):
                keys = dict.fromkeys([*old, *dict.keys(item)])
                if list(old) != list(dict.keys(item)) and not any(isinstance(key, str) for key in keys):
                    suspect(item)
                if list(dict.keys(item)) != [key for key in keys if key in item]:
                    refuse("the order of a dict's keys depends on run-time values")
                slots += [Slot(item, k) for k in keys if old.get(k, UNBOUND) is not dict.get(item, k, UNBOUND)]
            elif isinstance(item, list):
                slots += _changed_places(item, old)
            elif len(item) != len(old) or any(a is not b for a, b in zip(item, old)):
                suspect(item)
                refuse(f"a {type(item).__name__} changes in a way that depends on run-time values")
        return {slot: UNBOUND if slot in self._dead else slot.get() for slot in slots}

    def restore(self) -> None:
        for item, old in self._tracked():
            if isinstance(item, CellType):
                Slot(item).set(old)
            else:
                item.clear()
                (item.update if isinstance(item, dict | set) else item.extend)(old)

    def is_dead(self, slot: Slot) -> bool:
        return slot in self._dead


def freeze(item: object, reason: str) -> None:
    """The trace is refused if `item`, or a container in it, differs at the end from what it is now."""
    seen, pending = set(), [item]
    while pending:
        if id(item := pending.pop()) not in seen and isinstance(item, list | tuple | dict | set | Holder):
            seen.add(id(item))
            pending += _parts(item)
            current().frozen.setdefault(id(item), (item, reason))
            if isinstance(item, list | dict | set):
                current().final_checks.append(
                    functools.partial(_require_unchanged, item, _content(item), reason, user_line())
                )


def why_frozen(item: object) -> str | None:
    return current().frozen.get(id(item), (None, None))[1]


def _require_unchanged(item: Any, old: Any, reason: str, source: Source | None) -> None:
    now = _content(item)
    pairs = zip([*now, *now.values()], [*old, *old.values()]) if isinstance(now, dict) else zip(now, old)
    if len(now) != len(old) or any(a is not b for a, b in pairs):
        refuse(f"a {type(item).__name__} or an object is changed after {reason}", source)


def cells_named(functions: Iterable[Any], names: Collection[str]) -> set[Slot]:
    """The slots of the closure variables of `functions` that have one of these names."""
    functions = [f for item in functions for f in (_parts(item) if isinstance(item, Holder) else [item])]
    closures = (zip(f.__code__.co_freevars, f.__closure__ or ()) for f in functions if isinstance(f, FunctionType))
    return {Slot(cell) for closure in closures for name, cell in closure if name in names}
