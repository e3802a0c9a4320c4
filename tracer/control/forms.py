"""How Python objects pass through a region: as a form, which stays the same, and values, which the graph carries."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracer.control.state import ABSENT, Holder, freeze
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import DTYPES, INT64, DType, TensorType, Value
from tracer.numpy_api.operands import Run, tensor
from tracer.tracing import layout, sizes
from tracer.tracing.dispatch import Undecided
from tracer.tracing.storage import View
from tracer.tracing.trace import Deoptimize, Unsupported, current, emit
from tracer.tracing.values import NUMBER_DTYPES, TracedArray, TracedNumber, TracedScalar, new_array

_MOST_ALTERNATIVES = 8
_TAKEN = "it was taken from a list that a run-time loop built"
_COUNT = TensorType(INT64)


class Alternatives(Undecided, Holder):
    """Whichever of `options` has the position `tag`."""

    def __init__(self, tag: Value, options: list[Any]) -> None:
        self.tag, self.options = tag, options

    def _held_(self) -> list[Any]:
        return self.options


class Instance(Holder):
    """An object of a user's class that the trace made."""

    __slots__ = ()

    def _fields_(self) -> tuple[Any, dict[str, Any]]:
        """Its class and its attributes."""
        raise NotImplementedError


@dataclass
class Passage:
    """The values of one side of a region's boundary, and the arrays among them, by their forms."""

    values: list[Value] = field(default_factory=list)
    arrays: list[tuple[Form, TracedArray]] = field(default_factory=list)
    containers: set[int] = field(default_factory=set)
    # The values that are the varying sizes of arrays.
    sizes: dict[Value, Dim] = field(default_factory=dict)


def first_alike(*sides: Passage) -> list[int]:
    """For each value, the position of the first that is the same size on every side, or else its own.

    Arrays that are cut by one mask thus go on having one size, and need no checks against each other.
    """
    first: dict[Any, int] = {}
    rows = enumerate(zip(*([side.sizes.get(value) for value in side.values] for side in sides)))
    return [position if None in row else first.setdefault(row, position) for position, row in rows]


class Form:
    def types(self) -> list[TensorType]:
        raise NotImplementedError

    def accepts(self, item: Any) -> bool:
        raise NotImplementedError

    def _lower(self, item: Any, passage: Passage) -> None:
        raise NotImplementedError

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        raise NotImplementedError

    def lower(self, item: Any, passage: Passage) -> None:
        if item is ABSENT:
            passage.values += map(placeholder, self.types())
        else:
            self._lower(item, passage)


def placeholder(type: TensorType) -> Value:
    b = current()
    return (
        b.emit("new_stack", dtype=type.dtype)
        if type.is_stack
        else b.broadcast_to(b.constant(0, type.dtype), type.shape)
    )


def _identity(item: Any) -> Any:
    if isinstance(item, TracedNumber) and item.dim is not None:
        return item.dim
    return (type(item), repr(item)) if isinstance(item, int | float | complex | str | np.generic | range) else id(item)


@dataclass(eq=False)
class Same(Form):
    item: Any

    def types(self) -> list[TensorType]:
        return []

    def accepts(self, item: Any) -> bool:
        return item is ABSENT or _identity(item) == _identity(self.item)

    def _lower(self, item: Any, passage: Passage) -> None:
        pass

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return self.item


def number_type(item: Any) -> type | None:
    kind = item.python_type if isinstance(item, TracedNumber | TracedScalar) else type(item)
    if kind in NUMBER_DTYPES:
        return None if type(item) is int and not -(2**63) <= item < 2**63 else kind
    return kind if issubclass(kind, np.generic) and np.dtype(kind) in DTYPES.values() else None


@dataclass(eq=False)
class Number(Form):
    kind: type

    def types(self) -> list[TensorType]:
        return [TensorType(DTYPES[np.dtype(self.kind).name])]

    def accepts(self, item: Any) -> bool:
        return item is ABSENT or number_type(item) is self.kind

    def _lower(self, item: Any, passage: Passage) -> None:
        passage.values.append(tensor(item).value)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return (TracedNumber if self.kind in NUMBER_DTYPES else TracedScalar)(next(values))


@dataclass(eq=False)
class ArrayForm(Form):
    """A size of None varies. Such an array travels as a stack and those sizes."""

    dtype: DType
    shape: tuple[Dim | None, ...]
    is_c_ordered: bool

    @property
    def fixed_shape(self) -> dims.Shape | None:
        known = tuple(size for size in self.shape if size is not None)
        return known if len(known) == len(self.shape) else None

    def types(self) -> list[TensorType]:
        if self.fixed_shape is not None:
            return [TensorType(self.dtype, self.fixed_shape)]
        return [TensorType(self.dtype, is_stack=True), *[_COUNT] * self.shape.count(None)]

    def accepts(self, item: Any) -> bool:
        if not isinstance(item, TracedArray) or (item.dtype, item.ndim) != (self.dtype, len(self.shape)):
            return item is ABSENT
        fits = all(size is None or sizes.equal(size, given) for size, given in zip(self.shape, item.dims))
        return fits and (not self.is_c_ordered or _is_plain(item))

    def _lower(self, item: TracedArray, passage: Passage) -> None:
        b = current()
        passage.arrays.append((self, item))
        if self.fixed_shape is not None:
            passage.values.append(sizes.conform(item.value, self.fixed_shape))
            return
        passage.values.append(b.emit("push", b.emit("new_stack", dtype=self.dtype), item.value, start=0))
        varying = {b.size(given): given for size, given in zip(self.shape, item.dims) if size is None}
        passage.values += varying
        passage.sizes |= varying

    def lift(self, values: Iterator[Value], passage: Passage) -> TracedArray:
        value = next(values)
        if self.fixed_shape is None:
            shape = tuple(sizes.bind(next(values), 0, None) if size is None else size for size in self.shape)
            value = emit("read_stack", value, shape=shape)
        array = new_array(value, () if self.is_c_ordered else None)
        passage.arrays.append((self, array))
        return array


def _is_plain(array: TracedArray) -> bool:
    return (
        layout.is_c_ordered(array.dims, array.strides_hint)
        and layout.reshaped(array.dims, array.strides_hint, (dims.product(array.dims),))[0] is True
    )


def _contents(item: Any) -> tuple[Hashable, list[Any]] | None:
    """What kind of container an object is, and what is in it."""
    if isinstance(item, Instance):
        kind, fields = type(item)._fields_(item)
        return (kind, tuple(fields)), list(fields.values())
    if type(item) is dict:
        return (dict, tuple(item)), list(item.values())
    if type(item) is list or isinstance(item, tuple):
        return (type(item), len(item)), list(item)
    return None


@dataclass(eq=False)
class Record(Form):
    """A tuple, or a list, dict or instance that the region made."""

    kind: Any
    parts: list[Form]
    is_shared: Callable[[Any], bool]

    def types(self) -> list[TensorType]:
        return [type for part in self.parts for type in part.types()]

    def accepts(self, item: Any) -> bool:
        kind, contents = _contents(item) or (None, [])
        matches = kind == self.kind and not self.is_shared(item)
        return item is ABSENT or (matches and all(part.accepts(x) for part, x in zip(self.parts, contents)))

    def _lower(self, item: Any, passage: Passage) -> None:
        if not isinstance(item, tuple):
            if id(item) in passage.containers:
                raise Unsupported("two variables share an object that was made in a run-time loop or branch")
            passage.containers.add(id(item))
        for part, content in zip(self.parts, (_contents(item) or (None, []))[1]):
            part.lower(content, passage)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        (cls, keys), contents = self.kind, [part.lift(values, passage) for part in self.parts]
        if isinstance(keys, int):
            return contents if cls is list else tuple.__new__(cls, contents)
        fields = dict(zip(keys, contents))
        return fields if cls is dict else cls._with_fields_(fields)


@dataclass(eq=False)
class Union(Form):
    """One of several forms. They share the values that have the same type, so a Python float or a float64 is one."""

    options: list[Form]
    make: Callable[[Value, list[Any]], Alternatives]

    def _shared(self) -> list[TensorType]:
        most: Counter[TensorType] = Counter()
        for option in self.options:
            most |= Counter(option.types())
        return list(most.elements())

    def places(self, option: Form) -> list[int]:
        shared, taken = self._shared(), Counter[TensorType]()
        places = []
        for type in option.types():
            places.append(shared.index(type) + taken[type])
            taken[type] += 1
        return places

    def types(self) -> list[TensorType]:
        return [_COUNT, *self._shared()]

    def accepts(self, item: Any) -> bool:
        return all(any(option.accepts(x) for option in self.options) for x in _alternatives([item]))

    def _lower_one(self, item: Any, passage: Passage) -> list[Value | None]:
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
                        raise Unsupported("a variable changes both its type and its size at run time")
                    value = b.emit("where", b.emit("equal", item.tag, b.constant(number, INT64)), other, value)
            passage.values.append(value)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        tag, *shared = itertools.islice(values, len(self.types()))
        lifted = [option.lift((shared[place] for place in self.places(option)), passage) for option in self.options]
        return self.make(tag, lifted)


class Spill(Run):
    """`count` items of one form, with a column for each of its values. A write to an item makes `witness` stale."""

    def __init__(self, item: Form, count: Dim, columns: list[Value], witness: View) -> None:
        self.item, self.count, self.columns, self.witness = item, count, columns, witness

    def _unusable(self, *args: Any) -> Any:
        raise Unsupported("this use of a list whose length is known only at run time cannot be traced")

    __eq__ = __bool__ = __repr__ = __hash__ = __lt__ = __gt__ = _unusable

    def at(self, position: Dim) -> Any:
        b, passage = current(), Passage()
        self.witness.storage.read()
        rows = (b.reshape(b.slice_axis(column, 0, position, 1), column.shape[1:]) for column in self.columns)
        item = self.item.lift(rows, passage)
        for _, array in passage.arrays:
            array.view_of.storage.escaped = _TAKEN
        freeze(item, _TAKEN)
        return item

    def stacked(self) -> TracedArray:
        self.witness.storage.read()
        return _stacked(self.item, iter(self.columns))


def _stacked(form: Form, columns: Iterator[Value]) -> TracedArray:
    if isinstance(form, Number | ArrayForm):
        return new_array(next(columns))
    if isinstance(form, Union) and all(isinstance(option, Number) for option in form.options):
        return _promoted(form, columns)
    if isinstance(form, Record) and isinstance(form.kind[1], int):
        stacked: TracedArray = np.stack([_stacked(part, columns) for part in form.parts], axis=1)  # type: ignore
        return stacked
    raise Unsupported("a list whose length is known only at run time holds items that do not stack")


def _promoted(form: Union, columns: Iterator[Value]) -> TracedArray:
    """Numbers of several types, in the dtype that NumPy gives them as long as one has the widest."""
    tag, *shared = (new_array(next(columns)) for _ in form.types())
    options = [shared[form.places(option)[0]] for option in form.options]
    dtype = np.result_type(*(option.dtype for option in options))
    result: Any = tensor(options[0], dtype)
    is_widest: Any = tag < 0
    for number, option in enumerate(options):
        result = np.where(tag == number, tensor(option, dtype), result)
        is_widest = is_widest | (tag == number) if option.dtype == dtype else is_widest
    current().check(is_widest.any().value, Deoptimize(f"no item of a list is {dtype}, so its array has another dtype"))
    return new_array(result.value)


@dataclass(eq=False)
class Tail(Form):
    """The end of a list that grows: a count, and a stack for each value of an item."""

    item: Form

    def types(self) -> list[TensorType]:
        return [_COUNT, *(TensorType(type.dtype, is_stack=True) for type in self.item.types())]

    def accepts(self, item: Any) -> bool:
        return all(self.item.accepts(x) for x in _samples(item))

    def _lower(self, items: list[Any], passage: Passage) -> None:
        b, types = current(), self.item.types()
        count: Dim = 0
        stacks = [b.emit("new_stack", dtype=type.dtype) for type in types]
        for item in items:
            own = Passage()
            if isinstance(item, Spill):
                own.values = _widened(item.item, self.item, item.columns, item.count)
                own.arrays = [(self, TracedArray(item.witness, ()))]
            else:
                self.item.lower(item, own)
            for position, (type, value) in enumerate(zip(types, own.values)):
                read = value.made_by("read_stack")
                # Outside regions, a stack does not outlive the kernel that made it.
                if read and count == 0 and isinstance(item, Spill) and b.in_region:
                    stacks[position] = read.inputs[0]
                else:
                    stacks[position] = b.emit("push", stacks[position], value, start=count * dims.product(type.shape))
            count += item.count if isinstance(item, Spill) else 1
            passage.arrays += [(self, array) for _, array in own.arrays]
        passage.values += [b.size(count), *stacks]

    def lift(self, values: Iterator[Value], passage: Passage) -> list[Any]:
        count = sizes.bind(next(values), 0, None)
        columns = [emit("read_stack", next(values), shape=(count, *type.shape)) for type in self.item.types()]
        witness = new_array(current().constant(0))
        passage.arrays.append((self, witness))
        return [Spill(self.item, count, columns, witness.view_of)]


def _widened(old: Form, new: Form, columns: list[Value], count: Dim) -> list[Value]:
    """The columns of a run of items of one form, for another form that accepts them."""
    b = current()
    if isinstance(old, Record) and isinstance(new, Record):
        left = iter(columns)
        pieces = [list(itertools.islice(left, len(part.types()))) for part in old.parts]
        return [column for parts in zip(old.parts, new.parts, pieces) for column in _widened(*parts, count)]
    if old is new or not isinstance(new, Union):
        if old.types() != new.types():
            raise Unsupported("the items of a list whose length is known only at run time differ in type")
        return columns
    merged: list[Value | None] = [None] * len(new.types())
    for number, option in enumerate(old.options if isinstance(old, Union) else [old]):
        own = [columns[1 + place] for place in old.places(option)] if isinstance(old, Union) else columns
        (sample,) = _samples([Spill(option, count, own, None)])  # type: ignore[arg-type]
        tag, target = next((tag, each) for tag, each in enumerate(new.options) if each.accepts(sample))
        values = [b.broadcast_to(b.constant(tag, INT64), (count,)), *_widened(option, target, own, count)]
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


def _samples(items: Sequence[Any]) -> list[Any]:
    """The items, with one that stands for each run. It is made in a region of its own, which is thrown away."""
    trace = current()
    with trace.inside(trace.new_region()):
        return [
            item.item.lift(map(trace.input, item.item.types()), Passage()) if isinstance(item, Spill) else item
            for item in items
        ]


def _alternatives(items: Sequence[Any]) -> list[Any]:
    opened = (x for item in items for x in (item.options if isinstance(item, Alternatives) else [item]))
    return [item for item in opened if item is not ABSENT]


@dataclass
class Describer:
    """Finds the form that covers some objects. `is_shared` tells a container that code outside the region can see."""

    is_shared: Callable[[Any], bool]
    local_symbols: set[Symbol]
    make_alternatives: Callable[[Value, list[Any]], Alternatives]

    def form(self, items: Sequence[Any]) -> Form:
        if len(items) > 1 and len({_identity(item) for item in items}) == 1:
            return Same(items[0])
        groups: dict[Hashable, list[Any]] = {}
        for item in _alternatives(items):
            groups.setdefault(self._kind(item), []).append(item)
        forms = [self._uniform(group) for group in groups.values()] or [Same(ABSENT)]
        if len(forms) > _MOST_ALTERNATIVES:
            raise Unsupported("a variable holds too many kinds of object, depending on run-time values")
        return forms[0] if len(forms) == 1 else Union(forms, self.make_alternatives)

    def tail(self, lists: Sequence[list[Any]]) -> Tail:
        # With ABSENT among them, a repeated array or number is not taken for one fixed object.
        item = self.form([*_samples([x for items in lists for x in items]), ABSENT])
        if any(type.is_stack for type in item.types()):
            raise Unsupported("the arrays appended to a list in a run-time loop or branch differ in shape")
        return Tail(item)

    def _kind(self, item: Any) -> Hashable:
        if isinstance(item, TracedArray):
            return item.dtype, item.ndim
        if isinstance(item, Spill):
            return "run"
        contents = None if self.is_shared(item) else _contents(item)
        return number_type(item) or (contents[0] if contents else _identity(item))

    def _uniform(self, items: list[Any]) -> Form:
        first = items[0]
        if isinstance(first, TracedArray):
            shape = tuple(self._common(column) for column in zip(*(item.dims for item in items)))
            return ArrayForm(first.dtype, shape, all(map(_is_plain, items)))
        if isinstance(first, Spill):
            return _OneRun(self.tail([items]).item)
        if kind := number_type(first):
            return Number(kind)
        contents = [found for item in items if not self.is_shared(item) and (found := _contents(item))]
        if not contents:
            return Same(first)
        columns = zip(*(parts for _, parts in contents))
        return Record(contents[0][0], [self.form(column) for column in columns], self.is_shared)

    def _common(self, column: Sequence[Dim]) -> Dim | None:
        outer = [size for size in column if self.local_symbols.isdisjoint(dims.symbols(size))]
        return outer[0] if outer and all(sizes.equal(outer[0], size) for size in column) else None


class _OneRun(Tail):
    """A run as an item of a list that the region made."""

    def accepts(self, item: Any) -> bool:
        return item is ABSENT or (isinstance(item, Spill) and super().accepts([item]))

    def _lower(self, items: Any, passage: Passage) -> None:
        super()._lower([items], passage)

    def lift(self, values: Iterator[Value], passage: Passage) -> Any:
        return super().lift(values, passage)[0]
