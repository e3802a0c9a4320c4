"""Columns: all the items of a packed container, or the same part of each, as inputs of the graph.

A column is made when the trace first reads from it, so each call copies only what the function uses. For `sum(p.mass
for p in bodies)`, the column of the list has objects and no input. Its column for "mass" has numbers, and one input.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any, Generic

import numpy as np

from tracer.backends.runtime import unboxing
from tracer.frontend.control.branches import Choice
from tracer.frontend.control.ragged import allow_ragged_lists
from tracer.frontend.control.schemas import Number, Passage, Record, Same, Schema, Union, number_type
from tracer.frontend.control.segments import StackedSegment, segment_of
from tracer.frontend.control.windows import Window
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided
from tracer.frontend.core.ownership import is_library, is_opaque_class
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, TracedNumber, new_array
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.frontend.objects import items, packing
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.classes import is_named_tuple, is_written_in_python, native_base
from tracer.frontend.objects.indexed import Found, Items, derived, element, parts_of, put_element, size_of
from tracer.frontend.objects.instances import tuple_class
from tracer.frontend.objects.packing import Misfit
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import DTYPES, Value
from tracer.ir.passes.fields import is_ours

# Up to this length, tuples and lists may have another type at each position.
_MOST_FIELDS = 16
_MOST_KINDS, _DEEPEST = 4, 8
# Copying this many elements of arrays takes as long as packing one Python item.
_ELEMENTS_PER_ITEM = 16
_PLAIN_BASES = object, types.SimpleNamespace, abc.ABC, Generic


class Column(Items):
    """Items that each call has in the list `source`. This base takes any items, and can only pass them on.

    `root` is the label of the outside container. `home` is the function of `packing` that stores numbers where these
    items lie, with its first arguments. `parent` is the column whose items hold these.
    """

    # The objects that a change to an item would change, if the trace reads what they hold.
    owners: Found | None = None
    # Whether they are the keys of a dict, and so differ from each other.
    are_distinct = False
    # Whether they are arrays that the function stacks or concatenates.
    is_joined = False

    def __init__(self, source: Found, count: Dim, root: str, parent: Column | None) -> None:
        super().__init__(count, source.path.label)
        self.source, self.root, self.parent = source, root, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.home: tuple[Any, ...] | None = None
        # Whether the items have been used as keys, and whether the trace has stored numbers in them.
        self.is_looked_up = self.is_changed = False
        self._parts: dict[object, Column] = {}
        self._open()
        boundary().columns.append(self)
        boundary().packed_items += len(source.real)

    def _open(self) -> None:
        """Checks the items, and adds the inputs. Raises `Misfit` if this class does not suit them."""

    def real_items(self) -> object:
        return self.source.path

    def all_owners(self) -> list[Found]:
        return [self.owners] if self.owners else []

    def part(self, key: object, find: Callable[[], Found], home: tuple[Any, ...] | None = None) -> Column:
        """The column, made once for each key, of the list that `find` derives from these items."""
        if key not in self._parts:
            self._parts[key] = column_of(find(), self.count, self.root, self)
            self._parts[key].home = home
        return self._parts[key]

    def identity(self, position: Dim) -> Any:
        """The `id` of an item."""
        found = derived(f"ids of {self.label}", unboxing.identities, self.source)
        return TracedNumber(element(self._input(found), position))

    def _input(self, found: Found, count: Dim | None = None) -> TracedArray:
        """The stand-in for an array that has a row for each item, or else `count` rows."""
        array: TracedArray = boundary().admit(found.real, found.path)
        # The guard matters only if another thread changes a list while it is packed.
        sizes.equal(array.dims[0], self.count if count is None else count)
        boundary().packed_arrays[array.view_of.storage] = self
        return array


class _Copied(Column):
    """A column whose contents are in one input, `array`, which the trace may write to. `packed` is the real one."""

    array: TracedArray
    packed: Found

    @property
    def is_written(self) -> bool:
        storage = self.array.view_of.storage
        return storage.value is not storage.first_value or bool(storage.stale)


class Numbers(_Copied):
    kind: type
    are_keys, _has_members = True, False

    def _open(self) -> None:
        self.kind = type(self.source.real[0])
        label, whole = f"np.array({self.label})", self.source.whole
        is_direct = whole is not None and whole[1] != "attribute"
        how = (packing.numbers_in, *whole) if whole and is_direct else (packing.numbers, self.source)
        self.packed = derived(label, *how, self.kind)
        self.array = self._input(self.packed)

    def _item(self, position: Dim) -> Any:
        return Number(self.kind).lift(iter([element(self.array, position)]), Passage())

    def flat(self) -> tuple[Schema, list[Value]]:
        return Number(self.kind), [sizes.conform(self.array.value, (self.count,))]

    def store(self, position: Dim, value: object) -> None:
        if isinstance(value, Undecided):
            value.apply(functools.partial(self.store, position))
            return
        if not self.home or number_type(value) is not self.kind:
            refuse(f"storing this in {self.label}, which has numbers of type {self.kind.__name__}, cannot be traced")
        if not boundary().may_pack_objects:
            refuse(f"{self.label}, a long list outside the function, is read and then changed")
        boundary().has_packed_objects = True
        if self.parent:
            self.parent.is_changed = True
        else:
            boundary().read_through_columns(self.root)
        put_element(self.array, position, tensor(value).value)


class Mixed(Column):
    """Numbers of several types, and None. There is an input for their tags, and one for each dtype."""

    are_keys, _has_members = True, False

    def _open(self) -> None:
        kinds = sorted(set(map(type, self.source.real)), key=str)
        if len(kinds) > _MOST_KINDS or not all(x is type(None) or _is_number(x) for x in kinds):
            raise Misfit
        self._schema = Union([Same(None) if x is type(None) else Number(x) for x in kinds], Choice)
        tags = derived(f"types in {self.label}", packing.tags, self.source, *kinds)
        shared = [
            derived(f"{x.dtype} in {self.label}", packing.some_numbers, self.source, tags, x.dtype, *kinds)
            for x in self._schema.types()[1:]
        ]
        self._arrays = [*map(self._input, [tags, *shared])]

    def _item(self, position: Dim) -> Any:
        item = self._schema.lift((element(x, position) for x in self._arrays), Passage())
        return item if len(item.options) > 1 else item.options[0]

    def at(self, position: Dim) -> Any:
        return self._item(position)

    def flat(self) -> tuple[Schema, list[Value]]:
        return self._schema, [sizes.conform(x.value, (self.count,)) for x in self._arrays]


class Strings(Column):
    kind, are_keys = str, True

    def _open(self) -> None:
        derived(self.label, packing.of_type, self.source, str)

    def _item(self, position: Dim) -> Any:
        return items.String()

    def ranks(self) -> Column:
        """Numbers that sort as the items do."""
        return self.part(sorted, lambda: derived(f"ranks of {self.label}", packing.ranks, self.source))

    def answers(self, method: str, *args: object) -> Column:
        """What a method of `str` gives for each item."""
        label = f"{self.label}.{method}({', '.join(map(repr, args))})"
        return self.part((method, args), lambda: derived(label, packing.answers, self.source, method, *args))


class Tuples(Column):
    """Short tuples or named tuples of one length, with a column for each position."""

    kind: type
    _has_members = False

    def _open(self) -> None:
        self.kind, width = type(first := self.source.real[0]), len(first)
        if not 0 < width <= _MOST_FIELDS:
            raise Misfit
        lengths = derived(f"lengths of {self.label}", packing.lengths, self.source, self.kind)
        common = derived(f"len({self.label}[:])", packing.common, lengths)
        current().guards.require(common.path, "==", width, f"{common.path.label} is {width}")
        fields = (parts_of(f"{self.label}[:][{n}]", self.source, "tuple item", n) for n in range(width))
        self._fields = [column_of(field, self.count, self.root, self) for field in fields]
        self.are_keys = self.kind is tuple and all(field.are_keys for field in self._fields)

    def _item(self, position: Dim) -> Any:
        return tuple.__new__(tuple_class(self.kind), [field.at(position) for field in self._fields])

    def flat(self) -> tuple[Schema, list[Value]]:
        return _as_tuples(tuple_class(self.kind), self._fields)


def _as_tuples(kind: type, fields: list[Column]) -> tuple[Schema, list[Value]]:
    schemas, values = zip(*(field.flat() for field in fields))
    return Record((kind, len(fields)), list(schemas), lambda item: False), [x for own in values for x in own]


def pairs(keys: Column, values: Column) -> StackedSegment:
    schema, columns = _as_tuples(tuple, [keys, values])
    return segment_of(schema, *columns)


class Rows(Column):
    """Lists, or tuples that are long or differ in length. One column, `cells`, has the items of all in turn."""

    kind: type

    def _open(self) -> None:
        self.kind, self.owners = type(self.source.real[0]), self.source
        self._lengths = derived(f"lengths of {self.label}", packing.lengths, self.source, self.kind)
        self._width: Dim | None = None
        with contextlib.suppress(Misfit):
            self._width = size_of(derived(f"len({self.label}[:])", packing.common, self._lengths))

    def _item(self, position: Dim) -> Any:
        return items.Row()

    @functools.cached_property
    def _flattened(self) -> Found:
        try:
            return derived(f"{self.label}[:][:]", packing.flattened, self.source, self._lengths)
        except Misfit:
            refuse(f"the items of {self.label} are too long to copy")

    @functools.cached_property
    def fields(self) -> list[Column] | None:
        """A column for each position, if the rows are short records whose items differ in type."""
        width, cells = self._width, self._flattened
        if not isinstance(width, int) or width > _MOST_FIELDS or len(set(map(type, cells.real))) < 2:
            return None
        found = (derived(f"{self.label}[:][{n}]", packing.every, cells, n, width) for n in range(width))
        return [column_of(field, self.count, self.root, self) for field in found]

    @functools.cached_property
    def cells(self) -> Column:
        found = self._flattened
        count = size_of(derived(f"len({found.path.label})", len, found)) if self._width is None else self._area
        cells = column_of(found, count, self.root, self)
        cells.home = (packing.store_in_rows, self.source, self._lengths) if self.kind is list else None
        return cells

    @property
    def _area(self) -> Dim:
        assert self._width is not None
        return self.count * self._width

    def length(self, position: Dim) -> Dim:
        if self._width is not None:
            return self._width
        return self._bound(self._lengths, position)

    def start(self, position: Dim) -> Dim:
        if self._width is not None:
            return position * self._width
        return self._bound(derived(f"starts of {self.label}", packing.starts, self._lengths), position)

    def _bound(self, found: Found, position: Dim) -> Dim:
        size: Dim = current().recall(
            (found.path, position), lambda: sizes.bind(element(self._input(found), position), 0, None)
        )
        return size

    def stacked(self) -> TracedArray:
        if self._width is None:
            return super().stacked()
        if self.fields:
            return np.stack([field.stacked() for field in self.fields], 1)  # type: ignore[return-value]
        cells = self.cells.stacked()
        return new_array(current().reshape(cells.value, (self.count, self._width, *cells.dims[1:])))


class Arrays(_Copied):
    """Contiguous arrays that differ at most in their first size. Each item is a view of one input, `array`."""

    kind = np.ndarray

    def _open(self) -> None:
        dtype, ndim = self.source.real[0].dtype, self.source.real[0].ndim
        if not ndim or dtype not in DTYPES.values():
            raise Misfit
        shapes = derived(f"shapes of {self.label}", packing.shapes, self.source, dtype := DTYPES[dtype.name], ndim)
        self._is_ragged = bool((shapes.real != shapes.real[0]).any())
        label = f"np.{'concatenate' if self._is_ragged else 'stack'}({self.label})"
        self.packed = derived(label, packing.joined, self.source, shapes, dtype, not self._is_ragged)
        if self._is_ragged:
            allow_ragged_lists()
            rows = derived(f"lengths of {self.label}", packing.row_counts, shapes)
            self._spans = [*map(self._input, [derived(f"starts of {self.label}", packing.starts, rows), rows])]
        self.array = boundary().admit(self.packed.real, self.packed.path)
        if not self._is_ragged:
            sizes.equal(self.array.dims[0], self.count)
        boundary().packed_arrays[self.array.view_of.storage] = self
        boundary().packed_items += self.packed.real.size // _ELEMENTS_PER_ITEM

    def _item(self, position: Dim) -> Any:
        if not self._is_ragged:
            return items.row_of(self.array, position)
        start, count = (sizes.bind(element(x, position), 0, self.array.dims[0]) for x in self._spans)
        boundary().item_lengths |= dims.symbols(count)
        return narrowed(self.array, 0, start, 1, count)

    def stacked(self) -> TracedArray:
        if self._is_ragged:
            return super().stacked()
        self.is_joined = True
        return new_array(sizes.conform(self.array.value, (self.count, *self.array.dims[1:])))

    def joined(self, order: Value | None, axis: Callable[[int], int | None]) -> TracedArray | None:
        if not self._is_ragged or axis(self.array.ndim) != 0:
            return None
        self.is_joined = True
        if order is None:
            return new_array(self.array.value)
        return Window(self.array).joined(*(current().emit("gather", x.value, order, axis=0) for x in self._spans))


class Dicts(Column):
    """Dicts that are used as records: the trace reads the same keys of each."""

    kind: type = dict
    owners: Found

    def _open(self) -> None:
        self.owners = derived(self.label, packing.of_type, self.source, dict)

    def _item(self, position: Dim) -> Any:
        return items.Entries()

    def entry(self, key: object, suffix: str = "") -> Column | None:
        """The column of what each item has under `key`. None if none has it."""
        label = f"{self.label}[:]{suffix or f'[{key!r}]'}"
        find = functools.partial(parts_of, label, self.owners, "dict item", key)
        with contextlib.suppress(Misfit):
            return self.part(key, find, (packing.store_in_each, self.owners, key, False))
        if not packing.all_lack(self.owners.real, key):
            refuse(f"only some of the items of {self.label} have {key!r}")
        current().guards.require(Call(packing.all_lack, self.owners.path, key), "is", True, f"there is no {label}")
        return None


class Objects(Dicts):
    """Instances of one class of the user's."""

    _has_slots = False

    def _open(self) -> None:
        self.kind = type(self.source.real[0])
        self.owners = derived(self.label, packing.of_type, self.source, self.kind)
        self.has_dicts = bool(self.kind.__dictoffset__)
        if self.has_dicts:
            self.owners = derived(f"vars of {self.label}", packing.own_dicts, self.source)

    def _item(self, position: Dim) -> Any:
        return items.Instance(self.kind)

    def all_owners(self) -> list[Found]:
        # A slot belongs to the object itself, and any other attribute to its dict.
        return [self.owners, *[self.source] * (self.has_dicts and self._has_slots)]

    def slot(self, name: str) -> Column:
        self._has_slots = True
        find = functools.partial(parts_of, f"{self.label}[:].{name}", self.source, "attribute", name)
        try:
            return self.part((name, "slot"), find, (packing.store_in_each, self.source, name, True))
        except Misfit:
            refuse(f"not all the items of {self.label} have {name!r}")


def _is_number(kind: type) -> bool:
    is_scalar = issubclass(kind, np.generic) and kind.__module__ == "numpy" and np.dtype(kind) in DTYPES.values()
    return kind in (bool, int, float, complex) or is_scalar


def _is_users(kind: type) -> bool:
    """Whether all of a class is the user's own Python."""
    is_plain = is_written_in_python(kind) and native_base(kind) in _PLAIN_BASES and not is_opaque_class(kind)
    modules = (base.__module__ for base in kind.__mro__ if base not in _PLAIN_BASES)
    return is_plain and kind is not object and not any(is_library(x) or is_ours(x) for x in modules)


def _candidates(kind: type) -> list[type[Column]]:
    if _is_number(kind):
        return [Numbers, Mixed]
    if kind is not tuple and is_named_tuple(kind):
        return [] if kind.__dictoffset__ else [Tuples]
    by_type: dict[type, list[type[Column]]] = {
        **{tuple: [Tuples, Rows], list: [Rows], dict: [Dicts]},
        **{np.ndarray: [Arrays], str: [Strings], type(None): [Mixed]},
    }
    return by_type.get(kind) or [Objects] * _is_users(kind)


def may_suit(kinds: set[type]) -> bool:
    """Whether there may be a column that can read items of these types."""
    is_mixed = all(x is type(None) or _is_number(x) for x in kinds)
    return is_mixed or (len(kinds) == 1 and bool(_candidates(*kinds)))


def column_of(source: Found, count: Dim, root: str, parent: Column | None) -> Column:
    """The column that suits the items of a list. With no `parent`, `source` is the outside container itself."""
    is_too_deep = parent is not None and parent.depth > _DEEPEST
    for candidate in _candidates(type(next(iter(source.real)))) if source.real and not is_too_deep else ():
        with contextlib.suppress(Misfit):
            return candidate(_kept(source, candidate, parent is None), count, root, parent)
    return Column(_kept(source, Column, parent is None), count, root, parent)


def _kept(source: Found, kind: type[Column], is_outside: bool) -> Found:
    """The list for a column to keep. A member is known by its position, so no effect may be able to move it."""
    if is_outside and (kind._has_members or type(source.real) is not list):
        copy, label = derived(source.path.label, list, source), source.path.label
        current().guards.require(Call(len, copy.path), "==", Call(len, source.path), f"{label} is left alone")
        return copy
    return source if kind is Numbers else source._replace(path=current().guards.follow(source.path))
