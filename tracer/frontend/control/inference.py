"""Infers the schema that covers all the objects that a variable holds on different paths."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tracer.frontend.control.members import common_member, member_of
from tracer.frontend.control.ragged import OneRaggedSegment, RaggedTail, may_be_ragged
from tracer.frontend.control.schemas import (
    Alternatives,
    ArraySchema,
    Number,
    Record,
    Same,
    Schema,
    Union,
    contents_of,
    identity_of,
    is_plain,
    may_be_read_only,
    number_type,
    opened,
)
from tracer.frontend.control.segments import (
    FixedSegment,
    OneSegment,
    StackedSegment,
    Tail,
    WholeList,
    are_values,
    samples,
)
from tracer.frontend.control.snapshots import ABSENT, why_frozen
from tracer.frontend.control.windows import window_of
from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Value

_MOST_ALTERNATIVES = 8


@dataclass
class SchemaInference:
    """Finds the narrowest schema that accepts some objects.

    `is_shared` tells whether code outside the region can see a container, which must then stay the same object.
    `local_symbols` are the sizes that exist only inside the region, and so cannot be part of a schema.
    """

    is_shared: Callable[[Any], bool]
    local_symbols: set[Symbol]
    make_alternatives: Callable[[Value, list[Any]], Alternatives]
    # Whether the objects are items of a segment, where even a number that has not varied gets a column.
    is_in_segment: bool = False

    def schema(self, items: Sequence[Any]) -> Schema:
        if (
            len(items) > 1
            and len(set(map(identity_of, items))) == 1
            and not (self.is_in_segment and number_type(items[0]))
        ):
            return Same(items[0])
        if any(isinstance(item, StackedSegment) for item in items):
            return self._segment([item for item in items if item is not ABSENT])
        groups: dict[Hashable, list[Any]] = {}
        for item in opened(items):
            groups.setdefault(self._kind(item), []).append(item)
        schemas = [*self._lists_of_any_length(groups), *map(self._uniform, groups.values())] or [Same(ABSENT)]
        if len(schemas) > _MOST_ALTERNATIVES:
            refuse("a variable holds too many kinds of object, depending on run-time values")
        return schemas[0] if len(schemas) == 1 else Union(schemas, self.make_alternatives)

    def _lists_of_any_length(self, groups: dict[Hashable, list[Any]]) -> list[Schema]:
        """If the region's own lists of numbers differ in length, takes them out of `groups` and gives one schema."""
        keys = [key for key, (first, *_) in groups.items() if type(first) is list and not self.is_shared(first)]
        lists = [items for key in keys for items in groups[key]]
        if len(keys) < 2 or self.is_in_segment or not all(are_values(x) and not why_frozen(x) for x in lists):
            return []
        for key in keys:
            del groups[key]
        return [WholeList(self.tail(lists).item, self.is_shared)]

    def _segment(self, items: list[Any]) -> Schema:
        if isinstance(tail := self.tail([items]), RaggedTail):
            return OneRaggedSegment(tail.item)
        schema = tail.item
        count = self._common([x.count for x in items]) if all(isinstance(x, StackedSegment) for x in items) else None
        return FixedSegment(schema, count) if count is not None and _is_of_one_type(schema) else OneSegment(schema)

    def tail(self, lists: Sequence[list[Any]]) -> Tail:
        """The schema for the end of a list that may hold any of these lists of items."""
        # With ABSENT among them, a repeated array or number is not taken for one fixed object.
        known = set(current().regions[0].symbols)
        examples = samples([x for items in lists for x in items])
        if len(windows := set(map(window_of, examples))) == 1 and (window := windows.pop()) and window.is_in_scope():
            return Tail(window)
        local = self.local_symbols | (current().regions[0].symbols - known)
        item = replace(self, local_symbols=local, is_in_segment=True).schema([*examples, ABSENT])
        if isinstance(item, ArraySchema) and may_be_ragged(item):
            return RaggedTail(item)
        if any(type.is_stack for type in item.types()):
            refuse("the arrays appended to a list in a run-time loop or branch differ in shape")
        return Tail(item)

    def _kind(self, item: object) -> Hashable:
        """A key that is equal for objects that one schema can cover without a `Union`."""
        if isinstance(item, TracedArray):
            return item.dtype, item.ndim
        contents = None if self.is_shared(item) else contents_of(item)
        return number_type(item) or member_of(item) or (contents[0] if contents else identity_of(item))

    def _uniform(self, items: list[Any]) -> Schema:
        first = items[0]
        if member := common_member(items):
            return member
        if isinstance(first, TracedArray):
            shape = tuple(self._common(column) for column in zip(*(item.dims for item in items)))
            return ArraySchema(
                first.dtype, shape, all(map(is_plain, items)), may_be_read_only=any(map(may_be_read_only, items))
            )
        if kind := number_type(first):
            return Number(kind)
        contents = [found for item in items if not self.is_shared(item) and (found := contents_of(item))]
        if not contents:
            return Same(first)
        columns = zip(*(parts for _, parts in contents))
        frozen = next(filter(None, map(why_frozen, items)), None)
        return Record(contents[0][0], [self.schema(column) for column in columns], self.is_shared, frozen)

    def _common(self, column: Sequence[Dim]) -> Dim | None:
        """The size that all of `column` are equal to, or None if they vary or it has no name outside the region."""
        outer = [size for size in column if self.local_symbols.isdisjoint(dims.symbols(size))]
        return outer[0] if outer and all(sizes.equal(outer[0], size) for size in column) else None


def _is_of_one_type(schema: Schema) -> bool:
    if isinstance(schema, Record):
        return schema.is_value and all(map(_is_of_one_type, schema.parts))
    return isinstance(schema, Number)
