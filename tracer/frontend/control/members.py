"""The items of long containers from outside the function, which a trace knows by their position.

Such a container is *packed*: each call copies what the trace reads of its items to arrays, one for each *column*, such
as all the `p.x` of a list of particles. An item that has an identity, unlike a number or a tuple, is a *member*. It
crosses regions as its position, and leaves the trace as the real object at that position.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracer.frontend.control.schemas import COUNT, Passage, Schema
from tracer.frontend.control.snapshots import ABSENT, Holder
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import StandIn
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, new_array
from tracer.ir.dims import Dim
from tracer.ir.graph import TensorType, Value


class Origin(NamedTuple):
    """The column that gave a stand-in, and the position in it. `objects/columns.py` has the columns."""

    column: Any
    position: Dim


def note_origin(item: object, origin: Origin) -> None:
    # The item is kept, so that its id stays its own.
    current().regions[0].memo.setdefault(Origin, {})[id(item)] = item, origin


def origin_of(item: object) -> Origin | None:
    origins = current().regions[0].memo.get(Origin)
    return origins[id(item)][1] if origins and id(item) in origins else None


@dataclass(eq=False)
class Member(Schema):
    """An item of `column`, which crosses as its position."""

    column: Any

    def types(self) -> list[TensorType]:
        return [COUNT]

    def accepts(self, item: object) -> bool:
        return item is ABSENT or member_of(item) is self

    def _lower(self, item: object, passage: Passage) -> None:
        passage.values.append(current().size(PackedItem.origin_(item).position))

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return self.column.at(sizes.bind(next(values), 0, self.column.count - 1))

    def stacked(self, order: Value) -> TracedArray:
        """The items at the positions `order` as one array, as `np.array` would make it."""
        whole: TracedArray = self.column.stacked()
        return whole if self._is_all(order) else new_array(current().emit("gather", whole.value, order, axis=0))

    def joined(self, order: Value, axis: Callable[[int], int | None]) -> TracedArray | None:
        """The same items concatenated, if they are arrays that differ in length along `axis(ndim)`."""
        sizes.require_at_least(order.shape[0], 1, Deoptimize("a list of arrays to join is empty"))
        joined: TracedArray | None = self.column.joined(None if self._is_all(order) else order, axis)
        return joined

    def _is_all(self, order: Value) -> bool:
        return order is self.column.flat()[1][0]


def member_of(item: object) -> Member | None:
    """The schema of an item that is a member of a packed container."""
    return origin.column.member if (origin := origin_of(item)) else None


def common_member(items: Sequence[object]) -> Member | None:
    return found.pop() if len(found := set(map(member_of, items))) == 1 else None


class PackedItem(StandIn, Holder):
    """The stand-in for a member that is not an array. It has no state but its `Origin`."""

    def _held_(self) -> list[Any]:
        return []

    @staticmethod
    def origin_(item: object) -> Origin:
        origin = origin_of(item)
        assert origin
        return origin


class Packable:
    """A stand-in for a container whose items may be read from a column."""

    def counted_(self) -> Any:
        """A `Counted` that reads each item when a loop reaches it. None if the loop has to be unrolled."""
        raise NotImplementedError

    def segments_(self) -> list[Any] | None:
        """A list of the present items, as a segment. None if they are not packed."""
        raise NotImplementedError

    def count_(self) -> Any:
        """The length, which may be known only at run time."""
        raise NotImplementedError
