"""Traces a loop as one node.

Which variables and arrays a loop carries, and with which schemas, is a fixed point: the body is traced again until a
pass changes nothing new. A loop that the trace has met before starts from what was learned then: see `precedents`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tracer.frontend.control.aliasing import LoopAliases
from tracer.frontend.control.branches import (
    Choice,
    Truth,
    is_shared,
    require_bound,
    truth,
    undone,
    whole_tail,
)
from tracer.frontend.control.inference import SchemaInference
from tracer.frontend.control.precedents import Visit, fitted
from tracer.frontend.control.schemas import ArraySchema, Passage, Record, Schema, Union, first_alike
from tracer.frontend.control.segments import StackedSegment, Tail, length
from tracer.frontend.control.snapshots import ABSENT, UNBOUND, Slot, Snapshot, cells_named
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided, leaves
from tracer.frontend.core.refusals import TooLarge, Unsupported, forget_refusals, refusal_count, refuse
from tracer.frontend.core.storage import Region, Storage
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, TracedNumber, TracedScalar, from_dim
from tracer.frontend.numpy.basics.operands import as_dim, tensor
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import INT64, TensorType, Value

# Up to this count, a loop that appends to a list is unrolled.
_UNROLLED_IF_APPENDING = 16
MOST_PEELS, _MOST_PASSES = 2, 12


class Unsettled(Exception):
    """The first step differs from the rest, so it should be traced apart."""


class OnlyConstants(Exception):
    """The body computes only on constants, so its steps should run during tracing."""


class _Misled(Exception):
    """The loop does not change all that its precedent did."""


@dataclass(frozen=True)
class Loop:
    """A loop to trace. `step(position)` runs the body, and tells whether to go on. `count` is None for a `while`.

    `functions` lead to every object that a step can change. `start` is the number of steps that were already traced.
    """

    step: Callable[[Dim], Any]
    count: Dim | None
    functions: list[Any]
    # Variables that nothing reads, and those that are read only after the loop.
    dead: Collection[str]
    read_after: Collection[str]
    start: int = 0
    # The objects that were there before any step was peeled.
    first_snapshot: Snapshot | None = None


def has_step(loop: Loop, going: Truth) -> Any:
    return going if loop.count is None else going & truth(from_dim(loop.count - loop.start) > 0)


@dataclass
class _Carried:
    """What a loop is known to change so far."""

    seen: dict[Slot, list[Any]] = field(default_factory=dict)
    schemas: dict[Slot, Schema] = field(default_factory=dict)
    storages: dict[Storage, tuple[Shape, str | None]] = field(default_factory=dict)
    dead: set[Slot] = field(default_factory=set)
    # For the lists that gain the same number of items in every step.
    growth: dict[Slot, Dim] = field(default_factory=dict)
    may_stop: bool = False
    # Sizes that start out equal are taken to stay so, until the end of a step shows otherwise.
    ends: list[Passage] = field(default_factory=list)
    # Set by an earlier pass if the loop swaps buffers and has effects, which may have to store them.
    swapping: LoopAliases | None = None
    # Whether it started from a precedent, and no pass has been final yet.
    is_guess: bool = False


class LoopTracer:
    """Traces a loop as one node, in as many passes over the body as it takes to learn what the loop carries."""

    def __init__(self, loop: Loop, going: Truth, snapshot: Snapshot, visit: Visit) -> None:
        self._loop, self._going, self._snapshot, self._visit = loop, going, snapshot, visit
        self._left = None if loop.count is None else loop.count - loop.start
        self._runs_at_least_once = going is True and (self._left is None or sizes.surely(self._left, 1))
        self._carried = _Carried(may_stop=loop.count is None or going is not True)
        self._read_after = cells_named(loop.functions, loop.read_after)
        self._inference = SchemaInference(is_shared(loop.first_snapshot or snapshot), set(), Choice)

    def trace(self, watch_for_constants: bool) -> None:
        blank, refusals = self._carried, refusal_count()
        try:
            self._carried = self._guess()
            self._settle(watch_for_constants)
        except TooLarge:
            raise
        except (Exception, Unsupported):
            if not self._carried.is_guess:
                raise
            forget_refusals(refusals)
            self._carried, self._visit.precedent.has_misled = blank, True
            self._settle(watch_for_constants)

    def _settle(self, watch_for_constants: bool) -> None:
        for _ in range(_MOST_PASSES):
            if self._attempt(watch_for_constants):
                return
            watch_for_constants = False
        refuse("the types of a loop's variables do not settle")

    def _guess(self) -> _Carried:
        """What the loop carries if it is like its precedent."""
        visit, guess = self._visit, _Carried(may_stop=self._carried.may_stop)
        if not visit.precedent.has_misled:
            for slot, (schema, outline) in visit.slots(self._snapshot).items():
                if own := fitted(schema, outline, initial := self._initial(slot)):
                    guess.schemas[slot], guess.seen[slot] = own, [initial]
            guess.storages = {storage: (shape, None) for storage, shape in visit.storages(self._snapshot).items()}
            guess.may_stop |= visit.precedent.may_stop
        guess.is_guess = guess != self._carried
        current().has_guessed |= guess.is_guess
        return guess

    def _confirm_guess(self, heads: dict[Slot, Any], inputs: list[Value], going: Truth) -> None:
        """Raises `_Misled` if the loop carries what it does not change. Code after it may need that to be constant."""
        carried = self._carried
        if (
            any(slot.get() is item for slot, item in heads.items())
            or any(storage.value is value for storage, value in zip(carried.storages, inputs))
            or (carried.may_stop and going is True and self._going is True and self._left is not None)
        ):
            raise _Misled

    def _initial(self, slot: Slot) -> Any:
        return ABSENT if self._runs_at_least_once and slot in self._read_after else slot.get()

    def _attempt(self, watch_for_constants: bool) -> bool:
        """Makes one pass over the body. If that shows nothing new, adds the loop's node and returns True."""
        trace, carried = current(), self._carried
        before, head, end = Passage(), Passage(), Passage()
        before.values = [trace.reshape(storage.value, shape) for storage, (shape, _) in carried.storages.items()]
        for slot, schema in carried.schemas.items():
            schema.lower(self._initial(slot), before)
        region = trace.new_region(is_loop=True)
        region.is_certain = self._runs_at_least_once
        with undone(self._snapshot, region):
            counter, position = self._index(may_stop := carried.may_stop)
            inputs = [trace.input(value.type) for value in before.values]
            trace.samples.update(zip(inputs, before.values))
            alike = first_alike(before, *carried.ends)
            values = (inputs[position] for position in alike)
            for storage, (_, stale) in carried.storages.items():
                storage.set(next(values), stale)
            for slot, schema in carried.schemas.items():
                slot.set(schema.lift(values, head))
            heads = {slot: slot.get() for slot in carried.schemas if carried.is_guess}
            if trace.identities and head.arrays:
                trace.identities.count_step()
            lengths = {slot: as_dim(length(slot.get())) for slot in carried.schemas if slot.is_tail}
            with self._offering_buffers(head, from_dim(position) if counter is None else TracedNumber(counter)):
                going = self._loop.step(position + self._loop.start)
            if watch_for_constants and _only_constants(region):
                raise OnlyConstants
            if carried.is_guess:
                self._confirm_guess(heads, inputs, going)
            self._inference.local_symbols |= region.symbols
            if self._learn(region, going is not True and not may_stop):
                carried.ends.clear()
                carried.swapping = None
                return False
            end.values = [trace.reshape(storage.value, shape) for storage, (shape, _) in carried.storages.items()]
            for slot, schema in carried.schemas.items():
                schema.lower(slot.get(), end)
            if first_alike(before, *carried.ends, end) != alike:
                carried.ends.append(end)
                return False
            growth = {slot: as_dim(length(slot.get())) - lengths[slot] for slot in lengths}
            carried.growth = {s: n for s, n in growth.items() if region.symbols.isdisjoint(dims.symbols(n))}
            aliases = LoopAliases(region, before, head, end, is_peeled=self._loop.start > 0)
            if aliases.swaps and not carried.swapping and "callback" in region.graph.op_counts():
                carried.swapping = aliases
                return False
            if aliases.swaps and counter is None and not any(x.is_loop for x in trace.regions[:-1]):
                # After an interrupt, only a count of the steps tells which buffer is which.
                end.values.append((TracedScalar(trace.input(TensorType(INT64))) + 1).value)
            region.graph.outputs = [*self._continuation(counter, going), *end.values]
        carried.is_guess = False
        schemas = {slot: (schema, self._initial(slot)) for slot, schema in carried.schemas.items()}
        self._visit.remember(schemas, {storage: shape for storage, (shape, _) in carried.storages.items()}, may_stop)
        counts = [trace.constant(0, INT64) for _ in end.values[len(before.values) :]]
        self._finish(region, position, [*before.values, *counts], alike, aliases)
        return True

    @contextmanager
    def _offering_buffers(self, head: Passage, steps: int | TracedNumber) -> Iterator[None]:
        """While the body is traced, lets its effects copy swapped buffers back to the original arrays."""
        trace, aliases, around = current(), self._carried.swapping, current().unswaps
        trace.unswaps = [functools.partial(aliases.unswap, head, steps), *around] if aliases else around
        try:
            yield
        finally:
            trace.unswaps = around

    def _index(self, may_stop: bool) -> tuple[Value | None, Dim]:
        """The counter and the position of a step. Only a loop that may stop early, a `while` node, has a counter."""
        trace, last = current(), None if self._left is None else self._left - 1
        if not may_stop:
            return None, trace.symbol("i", 0, last).dim
        counter = trace.input(TensorType(INT64))
        trace.samples[counter] = np.zeros((), INT64)
        return counter, 0 if last is None else sizes.bind(counter, 0, last)

    def _continuation(self, counter: Value | None, going: Truth) -> list[Value]:
        """The first outputs of the body of a `while` node: whether to go on, and the next value of the counter."""
        if counter is None:
            return []
        following = TracedScalar(counter) + 1
        more = tensor(going) if self._left is None else tensor(going) & (following < from_dim(self._left))
        return [more.value, following.value]

    def _learn(self, region: Region, found_stop: bool) -> bool:
        """Takes note of what a pass over the body changed. True if that calls for another pass."""
        carried, news = self._carried, found_stop
        carried.may_stop |= found_stop
        for storage in filter(region.is_older, region.undo):
            shape = storage.value.shape
            if storage in carried.storages or not region.symbols.isdisjoint(dims.symbols(*shape)):
                shape = carried.storages.get(storage, (region.undo[storage][0].shape,))[0]
            state = shape, storage.stale or carried.storages.get(storage, (None, None))[1]
            news |= carried.storages.get(storage) != state
            carried.storages[storage] = state
        tails = [slot for slot in carried.schemas if slot.is_tail]
        changes = self._snapshot.changes()
        carried.dead.update(filter(self._snapshot.is_dead, changes))
        live = (slot for slot in changes if slot not in carried.dead)
        ends = {slot: changes[slot] for slot in live if not any(tail.covers(slot) for tail in tails)}
        longer = [slot for slot in ends if slot.is_tail]
        ends |= {slot: slot.get() for slot in carried.schemas if not any(tail.covers(slot) for tail in longer)}
        misfits = {
            slot: item
            for slot, item in ends.items()
            if slot not in carried.schemas or not carried.schemas[slot].accepts(item)
        }
        if misfits:
            lists = {slot.identity: list(slot.container) for slot in misfits if slot.is_tail}
            self._snapshot.restore()
            for slot, item in sorted(misfits.items(), key=lambda pair: pair[0].key if pair[0].is_tail else math.inf):
                if not any(tail != slot and tail.covers(slot) for tail in carried.schemas):
                    if slot.is_tail:
                        slot = self._as_tail(slot, item)
                        item = lists[slot.identity][slot.key :]
                    self._widen(slot, item)
        return news or bool(misfits)

    def _as_tail(self, slot: Slot, items: list[Any]) -> Slot:
        """The slot to carry for a list that grows by `items`. It replaces any carried slots that it covers."""
        carried = self._carried
        if slot in carried.schemas:
            return slot
        # Unrolled, items of undecided type would make a case of each combination.
        is_short = isinstance(self._left, int) and self._left <= _UNROLLED_IF_APPENDING
        if is_short and not any(isinstance(leaf, Undecided | StackedSegment) for leaf in leaves(items)):
            refuse("a short loop appends to a list")
        tail = whole_tail(slot, items, self._inference)
        for covered in [x for x in carried.schemas if tail.covers(x)]:
            del carried.schemas[covered], carried.seen[covered]
        return tail

    def _widen(self, slot: Slot, item: Any) -> None:
        """Widens the schema of `slot` to accept `item`. Raises `Unsettled` if peeling would give a simpler one."""
        carried = self._carried
        seen = carried.seen.setdefault(slot, [self._initial(slot)])
        seen.append(item)
        # Writes to the variable's first array were writes to the variable, which now has a storage of its own.
        for array in (leaf for leaf in leaves(seen[0]) if isinstance(leaf, TracedArray)):
            carried.storages.pop(array.view_of.storage, None)
        schema = carried.schemas[slot] = self._inference.tail(seen) if slot.is_tail else self._inference.schema(seen)
        settled = self._inference.tail([item]) if slot.is_tail else self._inference.schema([item, ABSENT])
        if (
            self._loop.start < MOST_PEELS
            and _dynamic_parts(schema) > _dynamic_parts(settled)
            and slot not in self._read_after
        ):
            raise Unsettled
        require_bound(slot, schema)

    def _finish(
        self, region: Region, position: Dim, initial: list[Value], alike: list[int], aliases: LoopAliases
    ) -> None:
        trace, carried = current(), self._carried
        if carried.may_stop:
            start = tensor(has_step(self._loop, self._going)).value, trace.constant(0, INT64)
            counter, *results = trace.node("while", *start, *initial, regions=[region.graph]).outputs
            steps = TracedNumber(counter)
        else:
            assert self._left is not None
            index = dims.as_symbol(position)
            results = [*trace.node("for", *initial, regions=[region.graph], count=self._left, defines=index).outputs]
            steps = from_dim(sizes.maximum(self._left, 0))
        if not self._runs_at_least_once and "callback" not in region.graph.op_counts():
            trace.optional_stores.update((slot.identity, slot.key) for slot in carried.schemas)
        finished = TracedNumber(results[-1]) if results[len(alike) :] else steps
        results = [results[position] for position in alike]

        @contextmanager
        def so_far() -> Iterator[None]:
            with undone(self._snapshot, rescue := trace.new_region()):
                aliases.unswap(self._take(results, None), finished)
                yield
            trace.node("on_interrupt", regions=[rescue.graph])

        outside = {*map(id, trace.journals), *(id(cell) for cell, _ in trace.cells)}
        has_state = any(x.path for x in carried.storages) or any(x.identity in outside for x in carried.schemas)
        trace.after_loop(has_state or aliases.swaps_outside(), so_far)
        aliases.declare(self._take(results, None if carried.may_stop else steps), steps, self._runs_at_least_once)

    def _take(self, results: list[Value], steps: int | TracedNumber | None) -> Passage:
        """Assigns the loop's results to the storages and slots. Lengths of lists follow from `steps`, if given."""
        carried, values, lifted = self._carried, iter(results), Passage()
        for storage, (_, stale) in carried.storages.items():
            storage.set(next(values), stale)
        for slot, schema in carried.schemas.items():
            own = list(itertools.islice(values, len(schema.types())))
            if slot in carried.growth and steps is not None:
                own[0] = current().size(as_dim(length(slot.get())) + carried.growth[slot] * as_dim(steps))
            slot.set(schema.lift(iter(own), lifted))
        for slot in carried.dead:
            slot.set(UNBOUND)
        return lifted


def _dynamic_parts(schema: Schema) -> int:
    """How much of a schema is left to run time: a count of its extra alternatives, varying sizes and doubtful flags."""
    schema = schema.item if isinstance(schema, Tail) else schema
    if isinstance(schema, ArraySchema) and schema.may_be_read_only:
        return 1 + _dynamic_parts(replace(schema, may_be_read_only=False))
    if isinstance(schema, Union):
        return len(schema.options) - 1 + sum(map(_dynamic_parts, schema.options))
    return (
        sum(map(_dynamic_parts, schema.parts))
        if isinstance(schema, Record)
        else sum(t.is_stack for t in schema.types())
    )


def _only_constants(region: Region) -> bool:
    """Whether a body met no array, no number from outside, and no effect."""
    trace = current()
    own = {value for graph in region.graph.graphs() for node in graph.nodes for value in node.outputs}
    nodes = list(region.graph.walk())
    outside = (
        value for node in nodes for value in node.inputs if value not in own and value not in region.graph.inputs
    )
    symbolic = any(not node.symbols() <= region.symbols or node.op == "callback" for node in nodes)
    return not region.touched and not symbolic and all(map(trace.is_constant, outside))
