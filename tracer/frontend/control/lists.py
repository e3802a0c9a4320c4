"""Reads, replaces and removes the items of lists that hold segments, at positions that may be symbolic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.branches import Choice, branch
from tracer.frontend.control.inference import SchemaInference
from tracer.frontend.control.schemas import Alternatives, Passage, Record, opened
from tracer.frontend.control.segments import StackedSegment, are_values, has_segments
from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current, emit
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Value

# Up to this many items, a list is better off with a variable for each.
SHORT = 16


def spelled_out(items: Any) -> Any:
    """Expands the segments of a list (in place) or a tuple into their items, for code that knows no segments.

    Refuses the trace unless each segment has a short, fixed length.
    """
    counts = [x.count for x in items if isinstance(x, StackedSegment)] if has_segments(items) else []
    if not counts or not all(isinstance(count, int) and count <= SHORT for count in counts):
        if any(map(has_segments, opened([items]))):
            refuse(StackedSegment.UNUSABLE)
        return items
    each = [
        y
        for x in items
        for y in (map(x.at, range(dims.evaluate(x.count, {}))) if isinstance(x, StackedSegment) else [x])
    ]
    if isinstance(items, tuple):
        return tuple(each)
    items[:] = each
    return items


def _sole_segment(items: Sequence[Any], later: Sequence[object]) -> StackedSegment | None:
    is_one = len(items) == 1 and isinstance(items[0], StackedSegment)
    return items[0] if is_one and all(map(items[0].item.accepts, later)) else None


def packed(items: Sequence[Any], *later: object) -> StackedSegment:
    """Packs the items into one segment, whose schema also accepts the `later` items."""
    if _sole_segment(items, later) is None and not are_values([*items, *later]):
        refuse("a list holds more than numbers and tuples of them, and is changed or cut at a computed place")
    return accepting(items, *later)


def accepting(items: Sequence[Any], *later: object) -> StackedSegment:
    """As `packed`, for a caller that knows the items to be immutable."""
    if (segment := _sole_segment(items, later)) is not None:
        return segment
    schema, passage = SchemaInference(lambda item: False, set(), Choice).tail([[*items, *later]]), Passage()
    schema.lower(items, passage)
    made: StackedSegment = schema.lift(iter(passage.values), Passage())[0]
    return made


def item_of(items: Sequence[Any], position: Dim) -> Any:
    """`items[position]`, for a position that is not negative and is known to be in range."""
    if len(items) > SHORT and are_values(items):
        return packed(items).at(position)
    first, *rest = items
    count = first.count if isinstance(first, StackedSegment) else 1

    def own() -> Any:
        return first.at(position) if isinstance(first, StackedSegment) else first

    return branch(from_dim(position) < from_dim(count), own, lambda: item_of(rest, position - count)) if rest else own()


def part_of(segment: StackedSegment, start: Dim, step: int, count: Dim) -> list[Any]:
    """A list of the `count` items of a segment from `start` on by `step`: one segment, or nothing."""
    if count == 0:
        return []
    return [segment.holding(count, [narrowed(new_array(x), 0, start, step, count).value for x in segment.columns])]


def reordered(segment: StackedSegment, order: TracedArray) -> StackedSegment:
    return segment.holding(segment.count, [new_array(column)[order].value for column in segment.columns])


def fields_of(segment: StackedSegment) -> list[StackedSegment]:
    """Splits a segment of tuples into one of their first items, one of their second items, and so on."""
    assert isinstance(segment.item, Record)
    columns = iter(segment.columns)
    return [
        StackedSegment(part, segment.count, [next(columns) for _ in part.types()], segment.witness)
        for part in segment.item.parts
    ]


def zipped(fields: Sequence[StackedSegment]) -> StackedSegment:
    """The reverse of `fields_of`."""
    schema = Record((tuple, len(fields)), [field.item for field in fields], lambda item: False)
    return StackedSegment(schema, fields[0].count, [x for field in fields for x in field.columns], fields[0].witness)


def stack_of(column: Value) -> Value:
    b, read = current(), column.made_by("read_stack")
    return read.inputs[0] if read else b.emit("push", b.emit("new_stack", dtype=column.dtype), column, start=0)


def _pushed(column: Value, count: Dim, position: Dim, value: Value, **how: int) -> Value:
    stack = emit("push", stack_of(column), value, start=position * dims.product(column.shape[1:]), **how)
    return emit("read_stack", stack, shape=(count, *column.shape[1:]))


def with_cells(segment: StackedSegment, count: Dim, cells: Mapping[int, tuple[Dim, Value]]) -> StackedSegment:
    """A segment of `count` items in the same memory. For the columns that change, `cells` has a row and its value."""
    columns = enumerate(segment.columns)
    return segment.holding(count, [_pushed(x, count, *cells[n], keeps_rest=1) if n in cells else x for n, x in columns])


def with_item(segment: StackedSegment, position: Dim, item: object) -> StackedSegment:
    """The segment with the item at `position` replaced. Its schema must accept the new item."""
    segment.item.lower(item, passage := Passage())
    return with_cells(segment, segment.count, {n: (position, value) for n, value in enumerate(passage.values)})


def first_items(segment: StackedSegment, count: Dim) -> StackedSegment:
    """The first `count` items. Unlike `part_of` it keeps the memory, so that popping in a loop copies nothing."""
    nothing = [current().constant(np.zeros(0, column.dtype)) for column in segment.columns]
    return segment.holding(count, [_pushed(x, count, count, empty) for x, empty in zip(segment.columns, nothing)])


def holds_segments(item: object) -> bool:
    """Whether there is a segment at any depth of `item`. `has_segments` looks only at the top level."""
    return current().has_segments and any(
        isinstance(leaf, StackedSegment) or (isinstance(leaf, Alternatives) and holds_segments(leaf.options))
        for leaf in leaves(item)
    )


def refuse_segments(item: object) -> None:
    if holds_segments(item):
        refuse(StackedSegment.UNUSABLE)
