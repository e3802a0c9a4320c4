"""The hash table behind the dicts and sets that have computed keys.

Its *entries* are a list of `(hash, is_alive, key, value)` in the order of insertion. Its *slots* are a list that holds
the position of an entry or -1, and are probed one after another from where the hash points. Each list is one segment,
so branches and loops carry a table as they carry any list. A removed entry stays, dead, until the slots are rebuilt.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.frontend.control import lists
from tracer.frontend.control.branches import Truth, branch, truth
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.schemas import Alternatives, Number, Passage, number_type
from tracer.frontend.control.segments import StackedSegment, segment_of
from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.storage import Region
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, TracedScalar, from_dim, new_array
from tracer.frontend.numpy.basics.indexing import flatnonzero
from tracer.frontend.numpy.basics.operands import gathered, require, tensor
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.frontend.objects.proxies import python_type
from tracer.frontend.python import keys
from tracer.ir.dims import Dim
from tracer.ir.graph import INT64, Value

HASH, IS_ALIVE, KEY, VALUE = range(4)
# The slots are rebuilt when half of them may be taken, and there are then this many for each entry.
_FEWEST_SLOTS, _SLOTS_PER_ENTRY = 16, 6
_ZERO = np.int64(0)


class Probe(NamedTuple):
    """The outcome of looking for a key. `entry` is its position if it is found, and `slot` is where it belongs."""

    is_found: Truth
    entry: Tensor
    slot: Tensor | None = None
    hash: Tensor | None = None


def _repeat(going: Any, start: Sequence[Value], step: Callable[..., tuple[Any, Sequence[Value]]]) -> Sequence[Value]:
    """Adds a `while` node. `step` takes the carried values, and gives whether to go on and the next ones.

    A loop of traced Python would be traced several times over to learn what it carries, in each pass of each loop
    around it.
    """
    trace = current()
    with trace.inside(region := trace.new_region(is_loop=True)):
        carried = [trace.input(value.type) for value in start]
        trace.samples.update(zip(carried, start))
        goes_on, following = step(*carried)
        region.graph.outputs = [tensor(goes_on).value, *following]
    return trace.node("while", tensor(going).value, *start, regions=[region.graph]).outputs


def _position(index: Tensor) -> Dim:
    return sizes.bind(index.value, 0, None)


def _free_slots(count: Dim) -> StackedSegment:
    return segment_of(Number(np.int64), current().broadcast_to(current().constant(-1, INT64), (count,)))


def _search(slots: StackedSegment, hash: Tensor, matches: Callable[[Dim], Any]) -> tuple[Tensor, Tensor]:
    """Finds the first slot for `hash` that is free or whose entry `matches`. Gives the slot and its content."""

    def step(at: Value, held: Value) -> tuple[Any, list[Value]]:
        is_other, following = ~tensor(matches(_position(TracedScalar(held)))), TracedScalar(at) + 1
        slot = select(is_other, select(following < from_dim(slots.count), following, 0), TracedScalar(at))
        entry = slots.at(_position(slot))
        return is_other & (entry >= 0), [slot.value, entry.value]

    slot = tensor((hash * tensor(tensor(from_dim(slots.count)), np.uint64)) >> keys.HASH_BITS, INT64)
    entry = slots.at(_position(slot))
    found, content = _repeat(entry >= 0, [slot.value, entry.value], step)
    return TracedScalar(found), TracedScalar(content)


def _require_storable(item: object) -> None:
    if isinstance(item, tuple | Alternatives):
        for part in item if isinstance(item, tuple) else item.options:
            _require_storable(part)
    elif not number_type(item) and not keys.is_label(item):
        refuse(f"a dict that has computed keys cannot hold a {python_type(item).__name__}")


class HashTable(Holder):
    """A table whose state is in `fields`: the two lists, and the counts of dead entries and of all removals so far."""

    def __init__(self, fields: dict[str, Any] | None = None) -> None:
        self.fields = fields or {"entries": [], "slots": [_free_slots(_FEWEST_SLOTS)], "dead": _ZERO, "removed": _ZERO}
        # If the last use of the table was `store_default`: the region, the key, and the table as it was before.
        self._defaulted: tuple[Region, object, HashTable] | None = None

    def _held_(self) -> list[Any]:
        return [self.fields]

    def _state(self, name: str) -> Any:
        self._defaulted = None
        return self.fields[name]

    def copy(self) -> HashTable:
        return HashTable({name: list(x) if type(x) is list else x for name, x in self.fields.items()})

    def _assign(self, **fields: Any) -> None:
        """Lists are changed in place, since a region cannot trade an older list for a new one."""
        for name, item in fields.items():
            if type(old := self._state(name)) is list:
                old[:] = item
            else:
                self.fields[name] = item

    def _count(self) -> Dim:
        """The number of entries, dead or alive."""
        return sum((segment.count for segment in self._state("entries")), 0)

    def _may_have_dead(self) -> bool:
        return not isinstance(dead := self._state("dead"), np.int64) or bool(dead)

    def size(self) -> Any:
        count = from_dim(self._count())
        return from_dim(_position(tensor(count) - self._state("dead"))) if self._may_have_dead() else count

    def column(self, part: int) -> StackedSegment:
        """The hashes, the marks of life, the keys or the values of all entries. There must be a segment of them."""
        return lists.fields_of(self._state("entries")[0])[part]

    def _memo_key(self, key: object) -> Hashable:
        layout = self._state("slots")[0].columns[0], *(x.columns[IS_ALIVE] for x in self._state("entries"))
        return Probe, layout, keys.fingerprint(key)

    def find(self, key: object) -> Probe:
        probe: Probe = current().recall(self._memo_key(key), lambda: self._probe(key))
        return probe

    def _probe(self, key: object) -> Probe:
        hash, is_empty = keys.hashed(key), self._count() == 0
        slot, entry = _search(
            self._state("slots")[0], hash, lambda at: not is_empty and keys.are_same(self.column(KEY).at(at), key)
        )
        is_found = not is_empty and truth(entry >= 0)
        if self._may_have_dead():
            is_found = branch(is_found, lambda: self.column(IS_ALIVE).at(_position(entry)), lambda: False)
        return Probe(is_found, entry, slot, hash)

    def get(self, key: object, otherwise: Callable[[], Any]) -> Any:
        probe = self.find(key)
        return branch(probe.is_found, lambda: self.column(VALUE).at(_position(probe.entry)), otherwise)

    def require(self, key: object) -> Any:
        """The value of a key, with a check that it is there."""
        probe = self.find(key)
        if probe.is_found is False and current().in_loop:
            # This is mostly an early pass over a loop that fills the table later. The loop shows the error's text.
            require(False, Deoptimize("a key is looked up in a dict that is empty"))
            raise KeyError
        require(probe.is_found, KeyError(key))
        return self.column(VALUE).at(_position(probe.entry))

    def store(self, key: object, value: object) -> None:
        if defaulted := self._defaulted:
            # In `d[k] += v`, the default is overwritten unseen. Leaving it out keeps its type out of the values.
            region, first_key, before = defaulted
            if region is current().regions[-1] and keys.fingerprint(first_key) == keys.fingerprint(key):
                self._assign(**before.fields)
                key = first_key
        _require_storable(value)
        probe, count = self.find(key), self._count()
        row = tensor(0, np.uint64) if probe.hash is None else probe.hash, True, key, value
        entries = lists.accepting(self._state("entries"), row)
        entries.item.lower(row, passage := Passage())
        first_of_value = len(passage.values) - len(lists.fields_of(entries)[VALUE].columns)
        if probe.slot is None:
            cells = {n: (_position(probe.entry), x) for n, x in enumerate(passage.values) if n >= first_of_value}
            self._assign(entries=[lists.with_cells(entries, count, cells)])
            return
        # A key that is there already is written past the end, where nothing reads it. That saves a branch.
        entry = select(tensor(probe.is_found), probe.entry, from_dim(count))
        cells = {n: (_position(entry) if n >= first_of_value else count, x) for n, x in enumerate(passage.values)}
        count = count + 1 if probe.is_found is False else _position(from_dim(count) + ~tensor(probe.is_found) + _ZERO)
        slots = lists.with_item(self._state("slots")[0], _position(probe.slot), entry)
        self._assign(entries=[lists.with_cells(entries, count, cells)], slots=[slots])
        branch(tensor(from_dim(count)) * 2 > from_dim(slots.count), self._rebuild, None)

    def store_default(self, key: object, default: Callable[[], Any]) -> Any:
        """Gives the value of a key. One that is missing is first stored, with the value `default()`."""
        value = self.get(key, default)
        before = self.copy()
        self.store(key, value)
        self._defaulted = current().regions[-1], key, before
        return value

    def discard(self, key: object) -> None:
        if (probe := self.find(key)).is_found is False:
            return

        def remove() -> None:
            cells = {IS_ALIVE: (_position(probe.entry), current().constant(False))}
            self._assign(entries=[lists.with_cells(self._state("entries")[0], self._count(), cells)])
            self._assign(dead=self._state("dead") + 1, removed=self._state("removed") + 1)

        branch(probe.is_found, remove, None)

    def clear(self) -> None:
        entries = [lists.first_items(segment, 0) for segment in self._state("entries")]
        removed = self._state("removed") + tensor(self.size())
        self._assign(entries=entries, slots=[_free_slots(_FEWEST_SLOTS)], dead=_ZERO, removed=removed)

    def living(self) -> list[StackedSegment]:
        """The entries that are alive, as a list of one segment or of none."""
        if not self._may_have_dead():
            return list(self._state("entries"))
        (entries,), places = self._state("entries"), self._places()
        return [entries.holding(places.dims[0], [gathered(new_array(x), places).value for x in entries.columns])]

    def _places(self) -> Any:
        return flatnonzero(new_array(self.column(IS_ALIVE).columns[0]))

    def _rebuild(self) -> None:
        """Drops the dead entries, and spreads the others over new slots."""
        self._assign(entries=self.living(), dead=_ZERO)
        trace, count, hashes = current(), self._count(), self.column(HASH)
        empty = _free_slots(_SLOTS_PER_ENTRY * count + _FEWEST_SLOTS)

        def slots_in(stack: Value) -> StackedSegment:
            return empty.holding(empty.count, [trace.emit("read_stack", stack, shape=(empty.count,))])

        def step(position: Value, stack: Value) -> tuple[Any, list[Value]]:
            entry, slots = TracedScalar(position), slots_in(stack)
            slot, _ = _search(slots, hashes.at(_position(entry)), lambda at: False)
            filled = lists.stack_of(lists.with_item(slots, _position(slot), entry).columns[0])
            return entry + 1 < from_dim(count), [(entry + 1).value, filled]

        _, stack = _repeat(from_dim(count) > 0, [trace.size(0), lists.stack_of(empty.columns[0])], step)
        self._assign(slots=[slots_in(stack)])

    def counted(self, pick: Callable[[object, object], object]) -> Counted:
        """`pick(key, value)` for each entry. It reads the value at each step, since a loop may change values."""
        if (count := self._count()) == 0:
            return Counted(0, lambda position: refuse("an empty dict has no items"))
        removed, places = self._state("removed"), self._places() if self._may_have_dead() else None

        def require_same_keys() -> None:
            is_same = truth(from_dim(self._count()) == from_dim(count))
            is_same &= self._state("removed") is removed or truth(self._state("removed") == removed)
            require(is_same, Deoptimize("a dict gains or loses keys while a loop goes over it"))

        def item(position: Dim) -> object:
            require_same_keys()
            entry = tensor(from_dim(position))
            if places is not None:
                position = _position(entry := gathered(places, entry))
            key = self.column(KEY).at(position)
            current().regions[-1].memo[self._memo_key(key)] = Probe(True, entry)
            return pick(key, self.column(VALUE).at(position))

        def finish() -> None:
            branch(made.was_left, None, require_same_keys)

        made = Counted(count if places is None else places.dims[0], item, finish)
        return made
