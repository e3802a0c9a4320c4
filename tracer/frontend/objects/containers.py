"""The stand-ins for outside lists and dicts that are packed into columns if they are long, and for long tuples."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import ItemsView, Iterator, KeysView, MutableSequence, ValuesView
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch, truth
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.lists import part_of
from tracer.frontend.control.members import Packable, origin_of
from tracer.frontend.control.schemas import number_type
from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core import sizes
from tracer.frontend.core.paths import Call, Path, Size
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import IS_DIFFERENTIATED, current
from tracer.frontend.core.types import DTypeLike, Integer
from tracer.frontend.core.values import Traced, from_dim
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.operands import as_dim, known_dim, require
from tracer.frontend.objects import columns, packing
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.columns import Column, column_of
from tracer.frontend.objects.indexed import Found, derived, length_of
from tracer.frontend.objects.proxies import Container, OutsideDict, refusing
from tracer.ir.dims import Dim
from tracer.ir.graph import DTYPES, FLOAT64

# A container is long if it has more items than this, or if it is a table that has more numbers than that.
_MOST_UNROLLED, _MOST_IN_UNROLLED_TABLE = 64, 256
_KEEP_IT = " (keep what you read from it in a variable)"


def _is_long(items: Any) -> bool:
    if len(items) > _MOST_UNROLLED:
        return True
    size, first = 1, items
    # A list may hold itself.
    while type(first) in (list, tuple) and first and size <= 2**62:
        size, first = size * len(first) + (len(first) == 1), first[0]
    return size > _MOST_IN_UNROLLED_TABLE and number_type(first) is not None


def may_pack_objects() -> bool:
    trace = boundary()
    return trace.has_guards and trace.may_pack and trace.may_pack_objects and not IS_DIFFERENTIATED.get()


def _require_truth(container: Found) -> None:
    about = f"{container.path.label} is {'not ' * bool(container.real)}empty"
    current().guards.require(Call(bool, container.path), "is", bool(container.real), about)


def _packed(container: Found) -> Column | None:
    """The column of the items of a list or a tuple, or of the keys of a dict. None if they cannot be packed."""
    trace, label, real = boundary(), container.path.label, container.real
    kinds = set(map(type, real))
    is_plain = type(real) is list and len(kinds) == 1 and number_type(real[0]) is not None
    if not (trace.has_guards and trace.may_pack and is_plain) and not may_pack_objects():
        return None
    if type(real) in (list, tuple) and not columns.may_suit(kinds):
        return None
    column = column_of(container, as_dim(length_of(container)), label, None)
    column.are_distinct = type(real) not in (list, tuple)
    if type(real) in (list, tuple) and type(column) is Column:
        return None
    trace.packs_lists()
    trace.has_packed_objects |= not is_plain
    return column


def packed_tuple(real: tuple[Any, ...], path: Path) -> tuple[Any, ...] | None:
    """A tuple that has one segment for all the items of `real`, if that is long and can be packed."""
    with current().at_top():
        if len(real) <= _MOST_UNROLLED or not (column := _packed(Found(real, path))):
            return None
        segment = column.segment()
    # It was there before any region, even if one is the first to meet it.
    segment.witness.storage.serial = -1
    return (segment,)


class OutsideList(Container, Packable, MutableSequence[Any]):
    def __init__(self, real: object, path: Path) -> None:
        super().__init__(real, path)
        self.is_appended_to_ = self._is_read = self._is_packed = False
        self._is_long, self._column = _is_long(real), list[Column | None]()
        # Whether its length is data, and not structure, as that of a long list and of its rows is.
        self._has_any_length = self._is_long

    def _original(self, key: object) -> Any:
        if isinstance(item := super()._original(key), OutsideList):
            item._has_any_length |= self._is_long
        return item

    def is_changed_(self) -> bool:
        is_written = any(isinstance(x, columns.Numbers) and x.is_written for x in self._column)
        return self.is_appended_to_ or is_written or super().is_changed_()

    def _note_read(self) -> None:
        self._is_read = True
        if self.is_appended_to_:
            refuse(f"{self.path_.label}, a list outside the function, is read after it is appended to{_KEEP_IT}")

    def column_(self) -> Column | None:
        """The column of the items. None if the list is short, or cannot be packed."""
        if self._is_long and self.stores_ and may_pack_objects() and number_type(self.real_[0]):
            boundary().read_through_columns(self.path_.label)
        if not self._is_long or self.stores_:
            return None
        self._note_read()
        if not self._column:
            self._column.append(column := _packed(Found(self.real_, self.path_)))
            if column:
                self._is_packed, column.home = True, (packing.store_in_list, Found(self.real_, self.path_))
        return self._column[0]

    def holds_data_(self) -> bool:
        """Whether the list is long, and its first item is one that NumPy could take for numbers."""
        first = self.real_[0] if self._is_long else None
        return bool(number_type(first)) or isinstance(first, list | tuple | np.ndarray)

    def _only_column(self) -> Column | None:
        """The column, if every access has to go through it because the trace changes what it holds."""
        return self.column_() if boundary().is_read_through_columns(self.path_.label) else None

    def counted_(self) -> Counted | None:
        return column.counted(0, column.count, self._note_read) if (column := self.column_()) else None

    def segments_(self) -> list[Any] | None:
        return [column.segment()] if (column := self.column_()) else None

    def count_(self) -> Any:
        if not self._has_any_length or not current().has_guards:
            return len(self)
        self._note_read()
        return (
            from_dim(x.count) if self._column and (x := self._column[0]) else length_of(Found(self.real_, self.path_))
        )

    def as_array_(self, dtype: DTypeLike | None) -> Any:
        """What to pass to `np.array` for this list: a copy of it as one input if it can be packed, or else itself."""
        trace, dtype = boundary(), None if dtype is None else np.dtype(dtype)
        is_direct = dtype is None or (dtype == FLOAT64 and self._is_long and type(self.real_[0]) is float)
        if self._only_column() or (is_direct and (x := self.column_()) and (dtype is None or x.kind is float)):
            return self
        is_as_found = not any(journal.has_stores() for journal in current().journals) and not trace.appended
        if not trace.has_guards or not is_as_found:
            return self
        try:
            array = packing.array_of_numbers(self.real_, dtype)
        except (ValueError, OverflowError):
            return self
        if array.size <= _MOST_UNROLLED or array.dtype not in DTYPES.values() or not trace.packs_lists():
            return self
        self._note_read()
        self._is_packed = True
        trace.packed_items += array.size
        trace.converted_lists.append(self.path_)
        path = Call(packing.array_of_numbers, self.path_, dtype).named(f"np.asarray({self.path_.label})")
        return trace.admit(array, path).copy()

    def __bool__(self) -> bool:
        self._note_read()
        _require_truth(Found(self.real_, self.path_))
        return bool(self.real_)

    def __len__(self) -> int:
        self._note_read()
        count = len(self.real_)
        current().guards.require(Call(len, self.path_), "==", count, f"{self.path_.label} has {count} items")
        return count

    def item_(self, key: Any) -> Any:
        """`self[key]`, or NotImplemented if that takes a plain list. A slice may have a segment."""
        if isinstance(key, slice):
            return self._slice(key)
        if not isinstance(key, Traced) or isinstance(dim := known_dim(key), int):
            return self[key]
        is_single = self._is_long and not (current().in_loop or self.stores_ or self._only_column())
        if is_single and dim is not None and (example := sizes.example(dim)) is not None:
            self._note_read()
            if -len(self.real_) <= example < len(self.real_):
                path = Call(operator.getitem, self.path_, Size(dim, current().size_paths))
                return boundary().admit(self.real_[example], path.named(f"{self.path_.label}[{dim}]"))
        if not (column := self.column_()):
            return NotImplemented
        return column.at(indexing.position(key, column.count, IndexError("list index out of range")))

    def _slice(self, key: slice) -> Any:
        is_computed = any(isinstance(x, Traced) for x in (key.start, key.stop))
        if not is_computed and (positions := self._few_positions(key)) is not None:
            return [self[position] for position in positions]
        if column := self.column_():
            return part_of(column.segment(), *indexing.window(key, column.count))
        return self[key]

    def _few_positions(self, key: slice) -> range | None:
        """The positions in a short slice at either end of a long list, which do not depend on its length."""
        count, step = len(self.real_), 1 if key.step is None else operator.index(key.step)
        start, stop = (None if x is None else operator.index(x) for x in (key.start, key.stop))
        if not self._is_long or step < 1:
            return None
        if stop is not None and 0 <= (start or 0) < stop <= count:
            # The item before `stop` has to exist in each call, even if the step passes over it.
            positions = range(start or 0, stop, step)
            current().guards.require(Call(len, self.path_), ">=", stop, f"{self.path_.label} has {stop} items or more")
        elif start is not None and -count <= start < 0 and (stop is None or stop < 0):
            positions = range(start, stop or 0, step)
        else:
            return None
        return positions if len(positions) <= _MOST_UNROLLED else None

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice) and (column := self._only_column()):
            return column.at(indexing.position(key, column.count, IndexError("list index out of range")))
        if type(key) is int and not self.stores_ and -len(self.real_) <= key < len(self.real_):
            # With no guard on the length, `history[-1]` serves a list that grows.
            self._note_read()
            return self._original(key)
        positions = range(len(self))[key]
        if isinstance(positions, range):
            return [self[position] for position in positions]
        return self.stores_[positions] if positions in self.stores_ else self._original(positions)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_computed = isinstance(key, Traced) and not isinstance(known_dim(key), int)
        is_wanted = (is_computed or self._is_packed) and not isinstance(key, slice) and may_pack_objects()
        if not isinstance(key, slice) and (column := self.column_() if is_wanted else self._only_column()):
            column.store(indexing.position(key, column.count, IndexError("list assignment index out of range")), value)
            return
        if self._is_packed or self._only_column():
            refuse(f"{self.path_.label}, a long list outside the function, is read and then changed")
        positions = range(len(self))[key]
        if isinstance(positions, range) and len(value := list(value)) != len(positions):
            self.insert()
        self.stores_.update(zip(positions, value) if isinstance(positions, range) else [(positions, value)])

    def __iter__(self) -> Iterator[Any]:
        # The length is read at each step, as Python does.
        return map(self.__getitem__, itertools.takewhile(lambda position: position < len(self), itertools.count()))

    def append(self, item: object) -> None:
        if self._is_read and current().in_loop:
            refuse(f"{self.path_.label}, a list outside the function, is read and appended to in one loop{_KEEP_IT}")
        self.is_appended_to_ = True
        boundary().append(self.path_, item)

    sort = __imul__ = refusing("this change to {label}, a list outside the function, cannot be traced")
    insert = refusing(
        "changing the length of {label}, a list outside the function, other than by `append` cannot be traced"
    )

    def plain_(self) -> list[Any]:
        return list(self)

    def copy(self) -> list[Any]:
        segments = self.segments_() if may_pack_objects() else None
        boundary().has_packed_objects |= bool(segments)
        return segments or self.plain_()

    def __add__(self, other: Any) -> Any:
        return self.copy() + (other.copy() if isinstance(other, Container) else other)

    def __radd__(self, other: Any) -> Any:
        return other + self.copy()

    def __mul__(self, count: Integer) -> Any:
        return operator.mul(self.plain_(), count)

    __rmul__ = __mul__


class PackableDict(OutsideDict, Packable):
    """An outside dict. A loop over a large one reads columns, and a key from any column can be looked up in it."""

    def __init__(self, real: object, path: Path) -> None:
        super().__init__(real, path)
        self._found, self._keys_found = Found(real, path), list[Column | None]()
        self._has_plain_type = type(real) in (dict, collections.OrderedDict, collections.defaultdict)
        # The columns of its values, and whether any value has been read by itself.
        self._values: list[Column] = []
        self._is_packed = self._is_read_singly = False

    def is_changed_(self) -> bool:
        return any(isinstance(x, columns.Numbers) and x.is_written for x in self._values) or super().is_changed_()

    def _original(self, key: object) -> Any:
        self._is_read_singly = True
        return super()._original(key)

    def _may_pack(self) -> bool:
        return self._has_plain_type and not self.stores_ and (self._is_packed or may_pack_objects())

    def keys_(self) -> Column | None:
        if not self._keys_found and len(self.real_) > _MOST_UNROLLED and self._may_pack():
            self._keys_found.append(_packed(self._found))
            self._is_packed = True
        return self._keys_found[0] if self._keys_found else None

    def values_(self, keys: Column) -> tuple[Column, Column | None]:
        """The values for a column of keys, and, if the dict lacks some of those, whether it has each."""
        label, present = f"{self.path_.label}[{keys.label}]", None
        is_own = any(keys is own for own in self._keys_found)
        find = functools.partial(derived, label, packing.values_of if is_own else packing.looked_up)
        # Only the keys of a dict are sure to differ from each other.
        home = (packing.store_in_dict, self._found, keys.source) if keys.are_distinct else None
        try:
            values = keys.part(self.path_, lambda: find(self._found, keys.source), home)
        except packing.Misfit:
            present, find = self._presence(keys), functools.partial(derived, label, packing.looked_up_or_any)
            values = keys.part((self.path_, "or any"), lambda: find(self._found, keys.source))
        keys.is_looked_up = self._is_packed = boundary().has_packed_objects = True
        self._values += [values] * (values not in self._values)
        return values, present

    def _presence(self, keys: Column) -> Column:
        label = f"{keys.label} in {self.path_.label}"
        keys.is_looked_up = self._is_packed = boundary().has_packed_objects = True
        return keys.part((self.path_, "in"), lambda: derived(label, packing.are_in, self._found, keys.source))

    def _origin(self, key: object) -> tuple[Column, Dim] | None:
        """The column and the position of a key, if it can be looked up before the graph runs."""
        if not (origin := origin_of(key)) or not self._may_pack() or not self.real_:
            return None
        return origin if origin.column.are_keys or any(origin.column is own for own in self._keys_found) else None

    def has_column_for_(self, key: object) -> bool:
        return self._origin(key) is not None

    def __getitem__(self, key: object) -> Any:
        if not (origin := self._origin(key)):
            return super().__getitem__(key)
        values, present = self.values_(origin[0])
        if present:
            if isinstance(self.real_, collections.defaultdict):
                refuse(f"{self.path_.label}, a defaultdict outside the function, lacks a key")
            require(present.at(origin[1]), KeyError(key))
        return values.at(origin[1])

    def contains_(self, key: object) -> Any:
        origin = self._origin(key)
        return truth(self._presence(origin[0]).at(origin[1])) if origin else self.__contains__(key)

    def get(self, key: object, default: object = None) -> Any:
        if not (origin := self._origin(key)):
            return super().get(key, default)
        values, present = self.values_(origin[0])
        return branch(present.at(origin[1]) if present else True, lambda: values.at(origin[1]), lambda: default)

    def __setitem__(self, key: object, value: object) -> None:
        if origin := self._origin(key):
            values, present = self.values_(origin[0])
            if not present:
                values.store(origin[1], value)
                current().final_checks.append(self._require_one_column)
                return
        if self._is_packed:
            refuse(f"{self.path_.label}, a dict outside the function, is read in a loop and then changed")
        super().__setitem__(key, value)

    def _require_one_column(self) -> None:
        if self.is_changed_() and (len(self._values) > 1 or self._is_read_singly):
            refuse(f"{self.path_.label}, a dict outside the function, is changed in a loop and read in another way")

    def counted_(self) -> Counted | None:
        return _Keys(self).counted_()

    def segments_(self) -> list[Any] | None:
        return _Keys(self).segments_()

    def count_(self) -> Any:
        if self._keys_found and (keys := self._keys_found[0]):
            return from_dim(keys.count)
        is_large = len(self.real_) > _MOST_UNROLLED and not self.stores_ and current().has_guards
        return length_of(self._found) if is_large else len(self)

    def __bool__(self) -> bool:
        if not self.stores_:
            _require_truth(self._found)
        return bool(self.stores_ or self.real_)

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)


def key_column(iterable: object) -> Column | None:
    """The keys of a dict, if `iterable` is that dict, its keys or its pairs, and if it can be packed."""
    mapping = iterable._mapping if isinstance(iterable, _Keys | _Items) else iterable
    return mapping.keys_() if isinstance(mapping, PackableDict) else None


class _View(Packable, Holder):
    _mapping: PackableDict

    def _held_(self) -> list[Any]:
        return []

    def _columns(self, keys: Column) -> list[Column]:
        raise NotImplementedError

    def _found(self) -> list[Column]:
        """The columns of the keys, the values or both. There are none if the dict is not packed."""
        return self._columns(keys) if (keys := self._mapping.keys_()) else []

    def counted_(self) -> Counted | None:
        if len(found := self._found()) < 2:
            return found[0].counted(0, found[0].count) if found else None
        return Counted(found[0].count, lambda position: tuple(column.at(position) for column in found))

    def segments_(self) -> list[Any] | None:
        found = self._found()
        return [columns.pairs(*found) if found[1:] else found[0].segment()] if found else None

    def count_(self) -> Any:
        return self._mapping.count_()


class _Keys(_View, KeysView[Any]):
    def _columns(self, keys: Column) -> list[Column]:
        return [keys]


class _Values(_View, ValuesView[Any]):
    def _columns(self, keys: Column) -> list[Column]:
        return [self._mapping.values_(keys)[0]]


class _Items(_View, ItemsView[Any, Any]):
    def _columns(self, keys: Column) -> list[Column]:
        return [keys, self._mapping.values_(keys)[0]]
