"""Dicts that are made from a packed one and keep its keys, such as `{k: 2 * v for k, v in d.items()}`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

from tracer.frontend.control import lists
from tracer.frontend.control.iterables import Comprehension, Generated
from tracer.frontend.control.members import origin_of
from tracer.frontend.control.schemas import Record
from tracer.frontend.control.segments import StackedSegment
from tracer.frontend.control.snapshots import Sized
from tracer.frontend.core.dispatch import Rebuilt
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.values import from_dim
from tracer.frontend.objects.containers import key_column
from tracer.frontend.python import prelude


def mapped_dict(pairs: object) -> Any:
    """`dict(pairs)` for a comprehension over a packed dict whose keys are strings. None for anything else."""
    if type(pairs) is not Comprehension or pairs.is_nested or not (keys := key_column(pairs.origin)):
        return None
    if keys.kind is not str:
        return None
    element = pairs.element

    def keeping_the_key(item: object) -> Any:
        pair, own = element(item), item[0] if type(item) is tuple else item
        origin = origin_of(pair[0]) if type(pair) is tuple and len(pair) == 2 else None
        if origin is None or origin != origin_of(own) or origin.column is not keys:
            refuse(f"a dict with other keys than those of {keys.label} cannot be made from it")
        return pair

    made = prelude.collect(Generated(pairs.take_source(), pairs.test, keeping_the_key))
    if len(made) != 1 or not isinstance(made[0], StackedSegment) or not isinstance(made[0].item, Record):
        refuse(f"this dict cannot be made from {keys.label}")
    return _MappedDict(made[0], keys if pairs.test is None else None)


def _refuse(*args: object) -> NoReturn:
    refuse("this use of a dict that was made from a large one cannot be traced")


class MappedItems(Sized):
    """The keys, the values or the pairs of such a dict, which can be counted and looped over."""

    def __init__(self, items: StackedSegment) -> None:
        self._items = items

    def _held_(self) -> list[Any]:
        return []

    def count_(self) -> Any:
        return from_dim(self._items.count)

    def plain_(self) -> list[Any]:
        return [self._items]

    __getattr__ = __setitem__ = __contains__ = __len__ = __iter__ = __eq__ = __repr__ = __array__ = __hash__ = _refuse


@Mapping.register
class _MappedDict(Rebuilt, MappedItems):
    """A segment of pairs, which can be read but not changed. It has all of the column `keys`, if that is given."""

    stands_for_ = dict

    def __init__(self, pairs: StackedSegment, keys: object) -> None:
        self._pairs, self._column = pairs, keys
        self._items, self._values = lists.fields_of(pairs)

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return dict, [[self._pairs]], {}

    def keys(self) -> MappedItems:
        return MappedItems(self._items)

    def values(self) -> MappedItems:
        return MappedItems(self._values)

    def items(self) -> MappedItems:
        return MappedItems(self._pairs)

    def __getitem__(self, key: object) -> Any:
        if not (origin := origin_of(key)) or origin.column is not self._column:
            _refuse()
        return self._values.at(origin.position)
