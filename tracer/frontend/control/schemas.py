"""Schemas: how Python objects cross the boundary of a region, where the graph carries only a flat list of values.

A *schema* is the structure of a nested value without its leaves. `(x, {"n": 3})`, with `x` an array, may have the
schema `Record(tuple, [ArraySchema, Record(dict, [Number])])`, and cross as two values. `lower` flattens an object into
its values, and `lift` builds a new object from values.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.frontend.control.snapshots import ABSENT, Holder, freeze, why_frozen
from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import Undecided
from tracer.frontend.core.identities import Identities
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current, emit
from tracer.frontend.core.values import NUMBER_DTYPES, TracedArray, TracedNumber, TracedScalar, new_array
from tracer.frontend.numpy.basics.operands import tensor
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import DTYPES, INT64, DType, TensorType, Value

COUNT = TensorType(INT64)
_READ_ONLY = "a branch or a loop chose it, though it may be read-only"


class Alternatives(Undecided, Holder):
    """The object `options[tag]`, where `tag` is known only at run time."""

    def __init__(self, tag: Value, options: list[Any]) -> None:
        self.tag, self.options = tag, options

    def _held_(self) -> list[Any]:
        return self.options


class Instance(Holder):
    """An object of a user's class that the trace made."""

    __slots__ = ()
    # Whether its fields can be rebound, so that it must not come out of a region as two objects.
    _is_mutable_ = True

    def _fields_(self) -> tuple[Any, dict[str, Any]]:
        """A key that stands for the object's class, and the dict of its attributes."""
        raise NotImplementedError


@dataclass
class Passage:
    """What crosses a region's boundary at one point: the flat values, and each array among them with its schema."""

    values: list[Value] = field(default_factory=list)
    arrays: list[tuple[Schema, TracedArray]] = field(default_factory=list)
    # By id, and kept alive so that each id stays its own.
    containers: dict[int, object] = field(default_factory=dict)
    # The values that are the varying sizes of arrays.
    sizes: dict[Value, Dim] = field(default_factory=dict)

    def claim(self, container: object) -> None:
        """Refuses a mutable container that crosses twice, since it would come out as two separate objects."""
        if id(container) in self.containers:
            refuse("two variables share an object that was made in a run-time loop or branch")
        self.containers[id(container)] = container


def first_alike(*sides: Passage) -> list[int]:
    """For each value, the position of the first value that is the same array size in all `sides`, or else its own.

    Arrays that are cut by one mask thus keep one symbol for their size, and need no checks against each other.
    """
    first: dict[Any, int] = {}
    rows = enumerate(zip(*([side.sizes.get(value) for value in side.values] for side in sides)))
    return [position if None in row else first.setdefault(row, position) for position, row in rows]


class Schema:
    """The structure that an object has on every path through a region.

    `ABSENT` can be lowered by any schema, and crosses as placeholders.
    """

    # Whether it covers only numbers and tuples of them, which have no identity to preserve.
    is_value = False

    def types(self) -> list[TensorType]:
        """The types of the values that an object is flattened into."""
        raise NotImplementedError

    def accepts(self, item: object) -> bool:
        raise NotImplementedError

    def _lower(self, item: Any, passage: Passage) -> None:
        raise NotImplementedError

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        """Builds an object from the next of `values`, and notes its arrays in `passage`."""
        raise NotImplementedError

    def lower(self, item: object, passage: Passage) -> None:
        """Appends the values of `item` to `passage`."""
        if item is ABSENT:
            passage.values += map(placeholder, self.types())
        else:
            self._lower(item, passage)


def placeholder(type: TensorType) -> Value:
    """A value of this type that nothing will read."""
    b = current()
    if type.is_stack:
        return b.emit("new_stack", dtype=type.dtype)
    return b.broadcast_to(b.constant(0, type.dtype), type.shape)


def identity_of(item: object) -> Any:
    """A key that is equal for interchangeable objects: by type and value for numbers and strings, and else by `id`."""
    if isinstance(item, TracedNumber) and item.dim is not None:
        return item.dim
    return (type(item), repr(item)) if isinstance(item, int | float | complex | str | np.generic | range) else id(item)


@dataclass(eq=False)
class Same(Schema):
    """One object that is the same on every path, so that the graph carries nothing for it."""

    item: Any

    def types(self) -> list[TensorType]:
        return []

    def accepts(self, item: object) -> bool:
        return item is ABSENT or identity_of(item) == identity_of(self.item)

    def _lower(self, item: object, passage: Passage) -> None:
        pass

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return self.item


def number_type(item: object) -> type | None:
    """The type of a Python or NumPy number, real or traced, if the graph can hold it. Otherwise None."""
    kind = item.python_type if isinstance(item, TracedNumber | TracedScalar) else type(item)
    if kind in NUMBER_DTYPES:
        return None if type(item) is int and not -(2**63) <= item < 2**63 else kind
    return kind if issubclass(kind, np.generic) and np.dtype(kind) in DTYPES.values() else None


@dataclass(eq=False)
class Number(Schema):
    kind: type
    is_value = True

    def types(self) -> list[TensorType]:
        return [TensorType(DTYPES[np.dtype(self.kind).name])]

    def accepts(self, item: object) -> bool:
        return item is ABSENT or number_type(item) is self.kind

    def _lower(self, item: object, passage: Passage) -> None:
        passage.values.append(tensor(item).value)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return (TracedNumber if self.kind in NUMBER_DTYPES else TracedScalar)(next(values))


@dataclass(eq=False)
class ArraySchema(Schema):
    """An array. A size of None in `shape` differs between paths or steps.

    An array of fixed shape crosses as one value, and any other as a stack followed by the sizes that vary. With
    `has_identity`, its number from `Identities` comes last.
    """

    dtype: DType
    shape: tuple[Dim | None, ...]
    is_c_ordered: bool
    has_identity: bool = field(default_factory=lambda: bool(current().identities))
    may_be_read_only: bool = False

    @property
    def fixed_shape(self) -> dims.Shape | None:
        known = tuple(size for size in self.shape if size is not None)
        return known if len(known) == len(self.shape) else None

    def types(self) -> list[TensorType]:
        if self.fixed_shape is not None:
            return [TensorType(self.dtype, self.fixed_shape), *[COUNT] * self.has_identity]
        return [TensorType(self.dtype, is_stack=True), *[COUNT] * (self.shape.count(None) + self.has_identity)]

    def accepts(self, item: object) -> bool:
        if not isinstance(item, TracedArray) or (item.dtype, item.ndim) != (self.dtype, len(self.shape)):
            return item is ABSENT
        fits = all(size is None or sizes.equal(size, given) for size, given in zip(self.shape, item.dims))
        return (
            fits and (not self.is_c_ordered or is_plain(item)) and (self.may_be_read_only or not may_be_read_only(item))
        )

    def _lower(self, item: TracedArray, passage: Passage) -> None:
        b = current()
        passage.arrays.append((self, item))
        if self.fixed_shape is not None:
            passage.values.append(sizes.conform(item.value, self.fixed_shape))
        else:
            passage.values.append(b.emit("push", b.emit("new_stack", dtype=self.dtype), item.value, start=0))
            varying = {b.size(given): given for size, given in zip(self.shape, item.dims) if size is None}
            passage.values += varying
            passage.sizes |= varying
        if b.identities:
            passage.values.append(b.identities.of(item.view_of))

    def lift(self, values: Iterator[Value], passage: Passage) -> TracedArray:
        value = next(values)
        if self.fixed_shape is None:
            shape = tuple(sizes.bind(next(values), 0, None) if size is None else size for size in self.shape)
            value = emit("read_stack", value, shape=shape)
        array = new_array(value, () if self.is_c_ordered else None)
        array.view_of.storage.may_be_another = True
        array.view_of.storage.escaped = _READ_ONLY if self.may_be_read_only else None
        if self.has_identity:
            array.view_of.storage.identity = next(values), array.view_of
        passage.arrays.append((self, array))
        return array


def may_be_read_only(array: TracedArray) -> bool:
    """Whether a write might raise. For one of the caller's own arrays, a guard sees to that."""
    return (not array.writeable and not array.path) or array.view_of.storage.escaped == _READ_ONLY


def is_plain(array: TracedArray) -> bool:
    """Whether the array is known to be contiguous in C order."""
    return array.strides_hint is not None and layout.is_contiguous(array.dims, array.strides_hint)


def contents_of(item: object) -> tuple[Hashable, list[Any]] | None:
    """A key for a container's class and its keys or length, and a list of its items. None for any other object."""
    if isinstance(item, Instance):
        kind, fields = type(item)._fields_(item)
        return (kind, tuple(fields)), list(fields.values())
    if type(item) is dict:
        return (dict, tuple(item)), list(item.values())
    if type(item) is list or isinstance(item, tuple):
        return (type(item), len(item)), list(item)
    return None


@dataclass(eq=False)
class Record(Schema):
    """A tuple, or a list, dict or instance that the region made."""

    kind: Any
    parts: list[Schema]
    is_shared: Callable[[Any], bool]
    # If set, the lifted container must not be changed, for this reason.
    frozen: str | None = None

    def __post_init__(self) -> None:
        self._is_tuple = isinstance(self.kind[0], type) and issubclass(self.kind[0], tuple)
        self.is_value = self._is_tuple and all(part.is_value for part in self.parts)

    def types(self) -> list[TensorType]:
        return [type for part in self.parts for type in part.types()]

    def accepts(self, item: object) -> bool:
        kind, contents = contents_of(item) or (None, [])
        loses_no_freeze = self._is_tuple or bool(self.frozen) or not why_frozen(item)
        matches = kind == self.kind and not self.is_shared(item) and loses_no_freeze
        return item is ABSENT or (matches and all(part.accepts(x) for part, x in zip(self.parts, contents)))

    def _lower(self, item: object, passage: Passage) -> None:
        if not isinstance(item, tuple) and getattr(type(item), "_is_mutable_", True):
            passage.claim(item)
        # An instance's fields can also be reached as its `__dict__`.
        if isinstance(item, Instance) and type(item)._is_mutable_:
            passage.claim(type(item)._fields_(item)[1])
        for part, content in zip(self.parts, (contents_of(item) or (None, []))[1]):
            part.lower(content, passage)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        (cls, keys), contents = self.kind, [part.lift(values, passage) for part in self.parts]
        if self._is_tuple:
            return tuple.__new__(cls, contents)
        made: Any = contents if cls is list else dict(zip(keys, contents))
        made = made if cls in (list, dict) else cls._with_fields_(made)
        if self.frozen:
            freeze(made, self.frozen)
        return made


@dataclass(eq=False)
class Union(Schema):
    """One of several schemas. It crosses as a tag, followed by values that the options share by type.

    So a variable that is a Python float or an `np.float64` takes a tag and one float64.
    """

    options: list[Schema]
    make: Callable[[Value, list[Any]], Alternatives]

    def __post_init__(self) -> None:
        self.is_value = all(option.is_value for option in self.options)

    def _shared(self) -> list[TensorType]:
        most: Counter[TensorType] = Counter()
        for option in self.options:
            most |= Counter(option.types())
        return list(most.elements())

    def places(self, option: Schema) -> list[int]:
        """The positions of an option's values among the shared ones."""
        shared, taken = self._shared(), Counter[TensorType]()
        places = []
        for type in option.types():
            places.append(shared.index(type) + taken[type])
            taken[type] += 1
        return places

    def types(self) -> list[TensorType]:
        return [COUNT, *self._shared()]

    def accepts(self, item: object) -> bool:
        return all(any(option.accepts(x) for option in self.options) for x in opened([item]))

    def _lower_one(self, item: object, passage: Passage) -> list[Value | None]:
        number = next(number for number, option in enumerate(self.options) if option.accepts(item))
        own = Passage([], passage.arrays, passage.containers)
        self.options[number].lower(item, own)
        placed = dict(zip(self.places(self.options[number]), own.values))
        return [current().constant(number, INT64), *map(placed.get, range(len(self._shared())))]

    def _lower(self, item: Any, passage: Passage) -> None:
        b, options = current(), item.options if isinstance(item, Alternatives) else [item]
        columns = zip(*(self._lower_one(option, passage) for option in options))
        for type, column in zip(self.types(), columns):
            value = next((given for given in column if given), None) or placeholder(type)
            for number, other in enumerate(column):
                if other and other is not value:
                    if type.is_stack:
                        refuse("a variable changes both its type and its size at run time")
                    value = b.emit("where", b.emit("equal", item.tag, b.constant(number, INT64)), other, value)
            passage.values.append(value)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        tag, *shared = itertools.islice(values, len(self.types()))
        b, lifted = current(), []

        def if_it_holds(number: int, value: Value, otherwise: int) -> Value:
            holds = b.emit("equal", tag, b.constant(number, INT64))
            return b.emit("where", holds, value, b.constant(otherwise, INT64))

        for number, option in enumerate(self.options):
            start, own = len(passage.arrays), [shared[place] for place in self.places(option)]
            # When another option is chosen, the shared values are its own, and must not be read as sizes.
            if any(value.type.is_stack for value in own):
                own = [if_it_holds(number, value, 0) if value.type == COUNT else value for value in own]
            lifted.append(option.lift(iter(own), passage))
            for storage in (array.view_of.storage for _, array in passage.arrays[start:]):
                if storage.identity:
                    identity, whole = storage.identity
                    storage.identity = if_it_holds(number, identity, storage.serial << Identities.VIEW_BITS), whole
        return self.make(tag, lifted)


def opened(items: Sequence[Any]) -> list[Any]:
    """The items, with each `Alternatives` replaced by its options and `ABSENT` left out."""
    options = (x for item in items for x in (item.options if isinstance(item, Alternatives) else [item]))
    return [item for item in options if item is not ABSENT]
