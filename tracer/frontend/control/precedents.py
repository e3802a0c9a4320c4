"""Remembers what each loop of the source was found to carry, for the next time that the same trace meets it.

Every pass over a loop's body meets the loops inside it anew. If each of those took two passes again, the time would
double with every level. A precedent is only a first guess: the pass that starts from it must confirm all of it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any

from tracer.frontend.control.schemas import ArraySchema, Number, Schema, is_plain, may_be_read_only, number_type
from tracer.frontend.control.snapshots import Slot, Snapshot
from tracer.frontend.core.storage import Storage
from tracer.frontend.core.trace import current
from tracer.frontend.core.user_code import LOOP_ITEM, user_line
from tracer.frontend.core.values import TracedArray
from tracer.ir import dims
from tracer.ir.dims import Shape


@dataclass
class Precedent:
    """How a loop was traced. A variable is known by its name, since each call of a function has its own cells."""

    is_peeled: bool = False
    is_unrolled: bool = False
    # Once a guess has been wrong, no more are made.
    has_misled: bool = False
    may_stop: bool = False
    # Each schema comes with the outline of the object that the loop began with.
    schemas: dict[str | Slot, tuple[Schema, Hashable]] = field(default_factory=dict)
    # The shape that each storage was carried in, or None for the one that it had before the loop.
    storages: dict[str | Storage, Shape | None] = field(default_factory=dict)


class Visit:
    """One meeting with a loop. Two share a `precedent` if the same calls led to them, with like variables."""

    def __init__(self, functions: Iterable[Any], dead: Collection[str], start: int) -> None:
        own = [function for function in functions if isinstance(function, FunctionType)]
        closures = (zip(function.__code__.co_freevars, function.__closure__ or ()) for function in own)
        self._variables = {name: Slot(cell) for closure in closures for name, cell in closure if name not in dead}
        line, kinds = user_line(), (_kind(slot.get()) for slot in self._variables.values())
        key = (*(function.__code__ for function in own), line, line and line.calls, start, *kinds)
        self.precedent: Precedent = (
            current().precedents.setdefault(key, Precedent()) if own and current().may_guess else Precedent()
        )

    def _arrays(self) -> dict[str, Storage]:
        items = ((name, slot.get()) for name, slot in self._variables.items())
        return {name: item.view_of.storage for name, item in items if issubclass(type(item), TracedArray)}

    def remember(
        self, schemas: Mapping[Slot, tuple[Schema, Any]], storages: Mapping[Storage, Shape], may_stop: bool
    ) -> None:
        """Call it before the loop's results are assigned. Each schema comes with the loop's first object."""
        names: dict[Any, str] = {place: name for name, place in (*self._variables.items(), *self._arrays().items())}
        self.precedent.may_stop = may_stop
        self.precedent.schemas = {
            names.get(slot, slot): (schema, _outline(item))
            for slot, (schema, item) in schemas.items()
            if isinstance(schema, Number) or (isinstance(schema, ArraySchema) and _keeps_shape(schema, item))
        }
        self.precedent.storages = {
            names.get(storage, storage): None if shape == storage.value.shape else shape
            for storage, shape in storages.items()
        }

    def slots(self, snapshot: Snapshot) -> dict[Slot, tuple[Schema, Hashable]]:
        """The slots that the precedent carried, as far as this loop can reach them. See `fitted` for their use."""
        found = {}
        for place, known in self.precedent.schemas.items():
            if isinstance(place, str):
                found[self._variables[place]] = known
            elif snapshot.has(place):
                found[place] = known
        return found

    def storages(self, snapshot: Snapshot) -> dict[Storage, Shape]:
        """The storages that the precedent wrote to, as far as this loop can reach them, and their shapes in it."""
        named, found = self._arrays(), {}
        reached = {item.view_of.storage for item in snapshot.reached if issubclass(type(item), TracedArray)}
        for place, shape in self.precedent.storages.items():
            storage = named[place] if isinstance(place, str) else place
            if (storage.path or storage in reached) and not storage.stale and not storage.escaped:
                if shape is None:
                    found[storage] = storage.value.shape
                elif not dims.symbols(*shape) and dims.product(shape) == storage.value.size:
                    found[storage] = shape
        return found


def fitted(schema: Schema, outline: Hashable, item: Any) -> Schema | None:
    """A precedent's schema, made anew for a loop that begins with `item`. None if that is unlike the precedent's."""
    if _outline(item) != outline:
        return None
    if isinstance(schema, ArraySchema) and issubclass(type(item), TracedArray):
        return replace(schema, shape=item.dims)
    return replace(schema) if isinstance(schema, Number | ArraySchema) else None


def _keeps_shape(schema: ArraySchema, item: Any) -> bool:
    if issubclass(type(item), TracedArray):
        return bool(schema.shape == item.dims)
    return all(isinstance(size, int) for size in schema.shape)


def _kind(item: Any) -> Hashable:
    return (item.dtype, item.ndim) if issubclass(type(item), TracedArray) else number_type(item) or type(item)


def _outline(item: Any) -> Hashable:
    """What a schema needs to know of an object, but for an array's sizes."""
    return (_kind(item), is_plain(item), may_be_read_only(item)) if issubclass(type(item), TracedArray) else _kind(item)


def nesting(body: object) -> int:
    """How deeply `for` statements nest inside a rewritten function."""
    return _nesting(body.__code__) if isinstance(body, FunctionType) else 0


def _nesting(code: CodeType) -> int:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return max((_nesting(each) + (each.co_varnames[:1] == (LOOP_ITEM,)) for each in inner), default=0)
