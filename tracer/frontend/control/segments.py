"""Segments, and the schemas that carry lists with segments through regions.

A *segment* is one element of a real Python list that stands for a stretch of items, whose number may be known only at
run time. After a loop that appends `(i, x)` in each of `n` steps, the list holds one segment with two *columns*: an
array of all the `i` and an array of all the `x`. The user's code must never get hold of a segment itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.frontend.control.members import Member
from tracer.frontend.control.schemas import (
    COUNT,
    Alternatives,
    ArraySchema,
    Number,
    Passage,
    Record,
    Same,
    Schema,
    Union,
    number_type,
    placeholder,
)
from tracer.frontend.control.snapshots import ABSENT, freeze, why_frozen
from tracer.frontend.control.windows import Window
from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import Deoptimize, OtherType, refuse
from tracer.frontend.core.storage import View, may_alias
from tracer.frontend.core.trace import current, emit
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.numpy.basics.shapes import Joinable
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import INT64, TensorType, Value

_FEWEST_IN_SEGMENT = 4


_REPEATED = "a list holds one array twice"
TAKEN = "it was taken from a list that a run-time loop built"


class StackedSegment(Joinable):
    """`count` items of the schema `item`. Each of that schema's values has a column, with a row for each item.

    `witness` is a dummy array that is an alias of every array that the items may be. A write to one of those makes it
    stale, and reading the segment is then refused, since the columns hold the old contents.
    """

    UNUSABLE = "this use of a list whose length is known only at run time cannot be traced"

    def __init__(self, item: Schema, count: Dim, columns: list[Value], witness: View) -> None:
        self.item, self.count, self.columns, self.witness = item, count, columns, witness
        current().has_segments = True

    def _unusable(self, *args: object) -> Any:
        refuse(self.UNUSABLE)

    __eq__ = __bool__ = __repr__ = __hash__ = __lt__ = __gt__ = _unusable

    def holding(self, count: Dim, columns: list[Value]) -> StackedSegment:
        """A segment of the same schema and witness, with other columns."""
        return StackedSegment(self.item, count, columns, self.witness)

    def at(self, position: Dim) -> Any:
        b, passage = current(), Passage()
        self.witness.storage.read()
        rows = (b.reshape(b.slice_axis(column, 0, position, 1), column.shape[1:]) for column in self.columns)
        item = self.item.lift(rows, passage)
        for _, array in passage.arrays:
            array.view_of.storage.escaped = TAKEN
            may_alias(array.view_of, self.witness, TAKEN)
        freeze(item, TAKEN)
        return item

    def stacked(self) -> TracedArray:
        self.witness.storage.read()
        return _stacked(self.item, iter(self.columns))

    def joined(self, axis: Callable[[int], int | None]) -> TracedArray | None:
        if isinstance(self.item, Member):
            return self.item.joined(self.columns[0], axis)
        if not isinstance(self.item, Window) or axis(self.item.whole.ndim) != self.item.axis:
            return None
        self.witness.storage.read()
        sizes.require_at_least(self.count, 1, Deoptimize("a list of arrays to join is empty"))
        return self.item.joined(*self.columns[:2])


def _new_witness() -> View:
    return new_array(current().constant(0)).view_of


def segment_of(schema: Schema, *columns: Value) -> StackedSegment:
    return StackedSegment(schema, columns[0].shape[0], list(columns), _new_witness())


def length(items: Sequence[Any]) -> Any:
    """The length of a list or a tuple, in which each segment counts for all its items."""
    return from_dim(sum((item.count if isinstance(item, StackedSegment) else 1 for item in items), 0))


def has_segments(item: object) -> bool:
    return isinstance(item, list | tuple) and current().has_segments and StackedSegment in set(map(type, item))


def are_values(items: Sequence[Any]) -> bool:
    """Whether the items are only numbers and tuples of them, which have no identity to lose in a segment."""
    pending = list(items)
    while pending:
        item = pending.pop()
        if isinstance(item, tuple | Alternatives):
            pending += item if isinstance(item, tuple) else item.options
        elif not (item.item.is_value if isinstance(item, StackedSegment) else number_type(item)):
            return False
    return True


def mutable_records(schema: Schema) -> Iterator[Record]:
    """The lists, dicts and instances in a schema."""
    if isinstance(schema, Record):
        yield from [schema] * (not isinstance(schema.kind[0], type) or not issubclass(schema.kind[0], tuple))
    for part in schema.parts if isinstance(schema, Record) else schema.options if isinstance(schema, Union) else ():
        yield from mutable_records(part)


def _in_segments(items: Sequence[Any]) -> Iterator[Any]:
    """The items, with each long stretch of numbers of one type as a segment, so that one node pushes them all."""
    for kind, group in itertools.groupby(items, number_type):
        numbers = list(group)
        if kind and len(numbers) > _FEWEST_IN_SEGMENT:
            yield segment_of(Number(kind), tensor(numbers).value)
        else:
            yield from numbers


def _stacked(schema: Schema, columns: Iterator[Value], axis: int = 1) -> TracedArray:
    """The items of a segment as one array, as `np.array` would make it from the list."""
    if isinstance(schema, Number | ArraySchema):
        elements, *_ = (next(columns) for _ in schema.types())
        return new_array(elements)
    if isinstance(schema, Member):
        return schema.stacked(next(columns))
    if isinstance(schema, Union) and all(isinstance(option, Number) for option in schema.options):
        return _promoted(schema, columns)
    if not isinstance(schema, Record) or not isinstance(schema.kind[1], int):
        refuse("a list whose length is known only at run time holds items that do not stack")
    parts = [
        _stacked(x.item, columns, axis + 1)
        if isinstance(x, FixedSegment)
        else np.expand_dims(_stacked(x, columns, axis), axis)
        for x in schema.parts
    ]
    for count in (x.count for x in schema.parts if isinstance(x, FixedSegment)):
        sizes.require_at_least(count, 1, OtherType("the type of an array depends on whether a list is empty"))
    joined: TracedArray = np.concatenate(parts, axis)  # type: ignore[assignment]
    return joined


def _promoted(schema: Union, columns: Iterator[Value]) -> TracedArray:
    """Stacks numbers of several types in their common dtype, with a check that some item has that dtype."""
    tag, *shared = (new_array(next(columns)) for _ in schema.types())
    options = [shared[schema.places(option)[0]] for option in schema.options]
    dtype = np.result_type(*(option.dtype for option in options))
    result: Any = tensor(options[0], dtype)
    is_widest: Any = tag < 0
    for number, option in enumerate(options):
        result = np.where(tag == number, tensor(option, dtype), result)
        is_widest = is_widest | (tag == number) if option.dtype == dtype else is_widest
    current().check(is_widest.any().value, OtherType(f"no item of a list is {dtype}, so its array has another dtype"))
    return new_array(result.value)


@dataclass(eq=False)
class Tail(Schema):
    """The end of a list, whose length varies. It crosses as a count, and a stack for each value of an item."""

    item: Schema
    # Whether an array has crossed twice, and so has two rows that must become one array again if they leave the trace.
    has_repeats: bool = field(default=False, init=False)

    def lower(self, item: object, passage: Passage) -> None:
        start = len(passage.arrays)
        super().lower(item, passage)
        views = [] if self.item.is_value else [array.view_of for _, array in passage.arrays[start:]]
        marked = (alias.copy in views for alias in current().aliases if alias.cause is _REPEATED)
        self.has_repeats |= len(set(views)) < len(views) or any(marked)

    def _witnessed(self, segment: StackedSegment, passage: Passage) -> list[Any]:
        passage.arrays.append((self, TracedArray(segment.witness, ())))
        if self.has_repeats:
            may_alias(segment.witness, _new_witness(), _REPEATED)
        return [segment]

    def types(self) -> list[TensorType]:
        return [COUNT, *(TensorType(type.dtype, is_stack=True) for type in self.item.types())]

    def accepts(self, item: Any) -> bool:
        return all(self.item.accepts(x) for x in samples(item))

    def _lower(self, items: list[Any], passage: Passage) -> None:
        b, types = current(), self.item.types()
        count: Dim = 0
        stacks = [b.emit("new_stack", dtype=type.dtype) for type in types]
        for item in _in_segments(items):
            own = Passage(containers=passage.containers)
            if isinstance(item, StackedSegment):
                # Refuse a stale segment now, since the one that comes out has a new witness.
                item.witness.storage.read()
                own.values = widened(item.item, self.item, item.columns, item.count)
                own.arrays = [(self, TracedArray(item.witness, ()))]
            else:
                self.item.lower(item, own)
            for position, (type, value) in enumerate(zip(types, own.values)):
                read = value.made_by("read_stack")
                # Outside regions, a stack does not outlive the kernel that made it.
                if read and count == 0 and isinstance(item, StackedSegment) and b.in_region:
                    stacks[position] = read.inputs[0]
                else:
                    stacks[position] = b.emit("push", stacks[position], value, start=count * dims.product(type.shape))
            count += item.count if isinstance(item, StackedSegment) else 1
            passage.arrays += [(self, array) for _, array in own.arrays]
        passage.values += [b.size(count), *stacks]

    def lift(self, values: Iterator[Value], passage: Passage) -> list[Any]:
        count = sizes.bind(next(values), 0, None)
        columns = [emit("read_stack", next(values), shape=(count, *type.shape)) for type in self.item.types()]
        return self._witnessed(StackedSegment(self.item, count, columns, _new_witness()), passage)


@dataclass(eq=False)
class FixedSegment(Schema):
    """A segment of numbers that has the same length on every path, so that its list can be an item of a segment."""

    item: Schema
    count: Dim

    def types(self) -> list[TensorType]:
        return [TensorType(type.dtype, (self.count,)) for type in self.item.types()]

    def accepts(self, item: object) -> bool:
        if not isinstance(item, StackedSegment):
            return item is ABSENT
        return bool(sizes.equal(item.count, self.count)) and all(map(self.item.accepts, samples([item])))

    def _lower(self, item: StackedSegment, passage: Passage) -> None:
        passage.values += [sizes.conform(column, (self.count,)) for column in item.columns]

    def lift(self, values: Iterator[Value], passage: Passage) -> StackedSegment:
        return segment_of(self.item, *itertools.islice(values, len(self.types())))


@dataclass(eq=False)
class WholeList(Tail):
    """A list that the region made, whose length differs between paths."""

    is_shared: Callable[[Any], bool]

    def accepts(self, item: object) -> bool:
        is_own = type(item) is list and not self.is_shared(item) and not why_frozen(item)
        return item is ABSENT or (is_own and super().accepts(item))

    def _lower(self, items: list[Any], passage: Passage) -> None:
        passage.claim(items)
        super()._lower(items, passage)


class OneSegment(Tail):
    """An element of a list that is a segment on some path. On the others, a plain item becomes a segment of one."""

    def accepts(self, item: object) -> bool:
        return item is ABSENT or super().accepts([item])

    def _lower(self, items: object, passage: Passage) -> None:
        super()._lower([items], passage)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return super().lift(values, passage)[0]


def _are_alike(a: Schema, b: Schema) -> bool:
    """Whether two schemas give the same columns the same meaning. Converting would copy a list in each step."""
    if isinstance(a, Union) and isinstance(b, Union):
        return len(a.options) == len(b.options) and all(map(_are_alike, a.options, b.options))
    if isinstance(a, Record) and isinstance(b, Record):
        return a.kind == b.kind and all(map(_are_alike, a.parts, b.parts))
    if isinstance(a, Number) and isinstance(b, Number):
        return a.kind is b.kind
    return a is b or (isinstance(a, Same) and isinstance(b, Same) and b.accepts(a.item))


def widened(old: Schema, new: Schema, columns: list[Value], count: Dim) -> list[Value]:
    """Converts the columns of a segment from the schema `old` to `new`, which must accept all that `old` does."""
    b = current()
    if isinstance(old, Record) and isinstance(new, Record):
        left = iter(columns)
        pieces = [list(itertools.islice(left, len(part.types()))) for part in old.parts]
        return [column for parts in zip(old.parts, new.parts, pieces) for column in widened(*parts, count)]
    if not isinstance(new, Union) or _are_alike(old, new):
        if old.types() != new.types() or (old is not new and Member in (type(old), type(new))):
            refuse("the items of a list whose length is known only at run time differ in type")
        return columns
    merged: list[Value | None] = [None] * len(new.types())
    for number, option in enumerate(old.options if isinstance(old, Union) else [old]):
        own = [columns[1 + place] for place in old.places(option)] if isinstance(old, Union) else columns
        (sample,) = samples([StackedSegment(option, count, own, None)])  # type: ignore[arg-type]
        tag, target = next((tag, each) for tag, each in enumerate(new.options) if each.accepts(sample))
        values = [b.broadcast_to(b.constant(tag, INT64), (count,)), *widened(option, target, own, count)]
        for place, value in zip([0, *(1 + place for place in new.places(target))], values):
            if (other := merged[place]) and other is not value:
                is_this = b.reshape(
                    b.emit("equal", columns[0], b.constant(number, INT64)), (count, *[1] * (value.ndim - 1))
                )
                value = b.emit("where", b.broadcast_to(is_this, value.shape), value, other)
            merged[place] = value
    return [
        value or placeholder(TensorType(type.dtype, (count, *type.shape))) for value, type in zip(merged, new.types())
    ]


def samples(items: Sequence[Any]) -> list[Any]:
    """The items, with each segment replaced by a dummy item of its schema. Its nodes go to a region that is dropped."""
    trace = current()
    with trace.inside(trace.new_region()):
        return [
            item.item.lift(map(trace.input, item.item.types()), Passage()) if isinstance(item, StackedSegment) else item
            for item in items
        ]
