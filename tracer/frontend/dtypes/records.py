"""Structured arrays, record arrays and their rows, as views of a `Table`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, leaves, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.types import DTypeLike, Flag
from tracer.frontend.core.values import Tensor, TracedArray, TracedScalar, Wrapper, from_dim, new_array
from tracer.frontend.dtypes.encoded import wrapped
from tracer.frontend.dtypes.tables import Field, MadeTable, Names, Table, fields_of, has_separate_fields, is_opaque
from tracer.frontend.dtypes.wrapping import (
    JOINS,
    MOVES,
    OTHER_MOVES,
    Form,
    Wrapped,
    again,
    functions,
    require_only_moving,
    storages,
    with_signature,
)
from tracer.frontend.numpy.basics.indexing import as_index
from tracer.frontend.numpy.basics.numbers import to_bool
from tracer.frontend.numpy.basics.operands import array, as_shape, is_integer, tensor
from tracer.frontend.numpy.basics.shapes import arranged, narrowed
from tracer.frontend.recording.rebuilding import view_of
from tracer.ir import dims
from tracer.ir.graph import BOOL, Array, DType

# Each key picks one field by its name, or several by a tuple of names.
_Keys: TypeAlias = tuple[str | Names, ...]


class Records(Wrapped):
    """The records of `table_` that the view `places_` shows, or what `keys_` pick from each of them.

    That may be a nested record, some of the fields, or a field such as a string, which cannot be computed on. A row is
    a view too, as in NumPy.
    """

    rank_ = 2
    table_: Table
    places_: TracedArray
    keys_: _Keys

    def __init__(self, table: Table, places: TracedArray, dtype: DType, cls: type, keys: _Keys = ()) -> None:
        self._set_(table_=table, places_=places, dtype=dtype, cls_=cls, keys_=keys)

    @property
    def dims_(self) -> tuple[Any, ...]:
        return self.places_.dims

    @property
    def is_row_(self) -> bool:
        return not self.is_array_ and self.dtype.names is not None

    @property
    def is_some_fields_(self) -> bool:
        return bool(self.keys_) and isinstance(self.keys_[-1], tuple)

    def parts_(self) -> list[Any]:
        return [self.table_.places, *self.table_.columns.values()]

    def columns_(self) -> dict[Field, TracedArray]:
        """For each field of this dtype, the view of its column."""
        return {field: self._column_(field) for field in fields_of(self.dtype)}

    def _column_(self, field: Field) -> TracedArray:
        outer = tuple(key for key in self.keys_ if isinstance(key, str))
        return self.table_.seen_through(self.places_, field._replace(names=outer + field.names))

    def field_(self, key: str | list[str]) -> Any:
        """`self[key]`. NumPy tells the class and the dtype of the result, and raises for a name that is missing."""
        found, dtype = np.zeros(1, self.dtype).view(self.cls_ if self.is_array_ else np.ndarray)[key], self.dtype[key]
        if isinstance(key, list) or dtype.names is not None or is_opaque(dtype):
            if dtype.shape or dtype.hasobject:
                raise NoLowering(f"a field of {dtype}")
            keys = (*self.keys_, key if isinstance(key, str) else tuple(key))
            if self.is_array_:
                return Records(self.table_, self.places_, found.dtype, type(found), keys)
            if dtype.names is None:
                return Records(self.table_, self.places_, dtype, np.ndarray, keys)[()]
            row = self.specimen_()[key]
            return Records(self.table_, self.places_, row.dtype, type(row), keys)
        (field,) = fields_of(dtype, (key,))
        column = self._column_(field)
        return wrapped(column if self.is_array_ or column.ndim else TracedScalar(column.value), dtype.base)

    def moved_(self, places: Tensor, cls: type | None = None) -> Records:
        """The records at `places`, which a function that moves elements has made from `places_`."""
        cls = cls or (self.cls_ if self.is_array_ else np.ndarray)
        if places is self.places_ and cls is self.cls_:
            return self
        if isinstance(places, TracedArray) and places.view_of.storage is self.places_.view_of.storage:
            return Records(self.table_, places, self.dtype, cls, self.keys_)
        if isinstance(places, TracedArray) and places.view_of.storage.mirrors:
            raise NoLowering("a result that may or may not be a view")
        b, count = current(), dims.product(self.table_.places.dims)
        whole = Records(self.table_, self.table_.places, self.dtype, cls, self.keys_).columns_()
        flat = {field: b.reshape(column.value, (count, *field.shape)) for field, column in whole.items()}
        picked = {field.names: new_array(b.emit("gather", x, places.value, axis=0)) for field, x in flat.items()}
        table = MadeTable(self.dtype, places.dims, picked, layout.is_c_ordered(places.dims, places.strides_hint))
        return Records(table, table.places, self.dtype, cls if isinstance(places, TracedArray) else self.dtype.type)

    def _fields_(self) -> tuple[Form, dict[str, Any]]:
        """A row of an array crosses a region as its position, and so stays a view. The rest cross as their columns."""
        details = self.dtype, self.dtype.type, self.cls_
        if self.is_row_ and self.table_.places.ndim:
            return Form(Records, (*details, self.table_, self.keys_)), {"place": TracedScalar(self.places_.value)}
        columns = {repr(field.names): column for field, column in self.columns_().items()}
        return Form(Records, (*details, self.ndim)), columns

    @classmethod
    def crossed_(cls, details: tuple[Any, ...], fields: dict[str, Any]) -> Records:
        dtype, _, kind, *more = details
        if "place" in fields:
            table, keys = more
            return Records(table, _row_at(table.places, fields["place"]), dtype, kind, keys)
        columns = {field.names: fields[repr(field.names)] for field in fields_of(dtype)}
        shape = next(iter(columns.values())).dims[: more[0]]
        if any(column.dims[: more[0]] != shape for column in columns.values()):
            refuse("the number of records in an array depends on run-time values")
        table = MadeTable(dtype, shape, columns, len(shape) < 2)
        return Records(table, table.places, dtype, kind)

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        layers = [
            mapped(
                lambda size: size if size is None else from_dim(size),
                (x.base, x.starts, x.steps, x.counts, x.order, x.unspread_shape, x.spread),
            )
            for x in self.places_.view_of.layers
        ]
        make = functools.partial(_real, self.keys_, self.dtype, self.cls_)
        return make, (self.table_, [] if self.places_ is self.table_.places else layers), {}

    def lower_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        if self.dtype.names is None and not self.is_array_ and function not in _EQUALITIES:
            raise NoLowering
        if function in MOVES:
            require_only_moving(MOVES, function, args, kwargs)
            if args[0] is not self or (self.is_row_ and function is not np.ndarray.copy):
                raise NoLowering
            if self.is_row_:
                return self.moved_(TracedScalar(self.places_.value))
            if function is np.delete and self.cls_ is not np.ndarray:
                raise NoLowering
            cls = np.ndarray if function in OTHER_MOVES else None
            return mapped(lambda x: self.moved_(x, cls), again(function, self.places_, *args[1:], **kwargs))
        if function in JOINS:
            require_only_moving(JOINS, function, args, kwargs)
            return _join(function, *args, **kwargs)
        if lowering := _LOWERINGS.get(function):
            return with_signature(lowering, args, kwargs)
        raise NoLowering

    def snapshot_(self) -> Any:
        return self.copy() if self.is_array_ or self.is_row_ else self

    def __getattr__(self, name: str) -> Any:
        if self.dtype.names is None and not self.is_array_ and not name.startswith("_"):
            self._unusable_()
        return super().__getattr__(name)

    def other_attribute_(self, name: str) -> Any:
        is_field = self.cls_ in (np.recarray, np.record) and name in (self.dtype.names or ())
        return self[name] if is_field else super().other_attribute_(name)

    def __setattr__(self, name: str, value: object) -> None:
        is_field = self.cls_ in (np.recarray, np.record) and name in (self.dtype.names or ())
        if not is_field or hasattr(self.cls_, name):
            super().__setattr__(name, value)
        self[name] = value

    def __len__(self) -> int:
        if not self.is_array_ and not self.is_row_:
            self._unusable_()
        return len(self.dtype.names or ()) if self.is_row_ else super().__len__()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


def _row_at(places: TracedArray, place: Tensor) -> TracedArray:
    """The view of the row at a position in C order. One that no path sets is a zero, and is never read."""
    count = dims.product(places.dims)
    position = sizes.bind(place.value, 0, count - 1)
    for axis, (size, stride) in enumerate(zip(places.dims, dims.dense_strides(places.dims))):
        index = position // dims.maximum(stride, 1)
        places = narrowed(places, axis, index % dims.maximum(size, 1) if axis else index, 1, 1)
    return arranged(places, [])


def _real(keys: _Keys, dtype: DType, cls: type, records: Array, layers: list[Any]) -> Any:
    for layer in layers:
        records = view_of(records, *layer)
    for key in keys:
        records = records[key if isinstance(key, str) else list(key)]
    records = records if records.dtype.type is dtype.type else records.view(dtype)
    return records if cls is np.ndarray else records.view(cls) if issubclass(cls, np.ndarray) else records[()]


def _records(x: object) -> Records:
    if not isinstance(x, Records):
        raise NoLowering
    return x


def zeros(shape: object, dtype: DTypeLike, cls: type = np.ndarray) -> Records:
    dtype = np.dtype(dtype)
    fields, lengths = list(fields_of(dtype)), as_shape(shape)
    if not has_separate_fields(dtype) or not all(field.word.isnative for field in fields):
        raise NoLowering(f"the dtype {dtype}")
    sizes = tuple(map(from_dim, lengths))
    table = MadeTable(dtype, lengths, {x.names: call(np.zeros, sizes + x.shape, x.word) for x in fields})
    return Records(table, table.places, dtype, cls)


def constant(real: Array) -> Records | None:
    """The stand-in for a real structured array, and None for any other."""
    if real.dtype.names is None:
        return None
    made = zeros(real.shape, real.dtype)
    for field, column in made.columns_().items():
        column[...] = tensor(field.within(real))
    return made


def _is_field_key(key: object) -> bool:
    return isinstance(key, str) or (isinstance(key, list) and bool(key) and all(isinstance(x, str) for x in key))


def _field_key(x: Records, key: Any) -> Any:
    """The name or names that `key` picks from `x`, or None if it picks records. A row's fields also have numbers."""
    key = key.known() if isinstance(key, StandIn) and getattr(key, "stands_for_", None) is str else key
    if x.is_row_ and is_integer(key):
        if not -len(x) <= (position := operator.index(key)) < len(x):
            raise IndexError(f"invalid index ({position})")
        return (x.dtype.names or ())[position]
    if any(isinstance(leaf, Wrapper) for leaf in leaves(key)) or (x.is_row_ and not _is_field_key(key)):
        raise NoLowering
    return key if _is_field_key(key) and x.dtype.names is not None else None


def _getitem(a: object, key: object) -> Any:
    x = _records(a)
    if (name := _field_key(x, key)) is not None:
        return x.field_(name)
    items = key if isinstance(key, tuple) else (key,)
    if len(items) != x.ndim or not all(map(is_integer, items)):
        return x.moved_(x.places_[key])
    places = x.places_[(*(item[()] if isinstance(item, TracedArray) else item for item in items), ...)]
    if x.dtype.names is None:
        return x.moved_(TracedScalar(places.value))
    return Records(x.table_, places, x.dtype, x.dtype.type, x.keys_)


def _setitem(a: object, key: object, value: object) -> None:
    x = _records(a)
    if (name := _field_key(x, key)) is not None:
        # A view without axes writes as a row does.
        target = Records(x.table_, x.places_, x.dtype, np.ndarray, x.keys_).field_(name)
        target[() if x.is_row_ and not target.ndim else ...] = value
        return
    source = _as_records(value, x)
    # The values are all read first, since the two may overlap.
    values = [new_array(column.value) for column in source.columns_().values()]
    items = key if isinstance(key, tuple) else (key,)
    if len(items) == x.ndim and all(map(is_integer, items)) and source.ndim:
        raise NoLowering
    if source.ndim > 1 and any(not isinstance(item, slice | None) and item is not ... and as_index(item).dtype == BOOL for item in items):
        raise NoLowering
    # With an index array, NumPy may also copy the fields that a view hides.
    if x.is_some_fields_ and (picked := x.places_[key]).ndim and not storages(picked) & storages(x):
        raise NoLowering("an index array and some of the fields")
    # This raises for a key that does not fit.
    x.places_[key]
    for (field, column), new in zip(x.columns_().items(), values):
        column[(*items, *[slice(None)] * len(field.shape)) if any(item is ... for item in items) else items] = new


def _as_records(value: object, target: Records) -> Records:
    """What is assigned to `target`, in its dtype."""
    if not isinstance(value, Records) and storages(target) & set().union(*map(storages, leaves(value))):
        raise NoLowering("values that overlap the records that they are written to")
    return from_items(value, target.dtype)


def from_items(value: object, dtype: DType) -> Records:
    """`np.array(value, dtype)`. A tuple is one record, fields go by position, and a number goes to every field."""
    if isinstance(value, Records) and value.dtype == dtype:
        return value
    if isinstance(value, list):
        return _joined(np.stack, [from_items(item, dtype) for item in value], dtype)
    if dtype.names is None:
        if not isinstance(value, str | bytes) or dtype.kind not in "SU":
            raise NoLowering(f"this value for a field of {dtype}")
        made = zeros((), dtype)
        ((field, column),) = made.columns_().items()
        column[...] = tensor(field.within(np.array(value, dtype)))
        return made
    if isinstance(value, tuple):
        shape, items = (), list(value)
    elif isinstance(value, Records) and value.dtype.names is not None:
        shape, items = value.shape, [_as_array(value)[name] for name in value.dtype.names]
        if any(value.dtype[n].shape != dtype[n].shape for n in range(min(len(items), len(dtype.names)))):
            raise NoLowering("fields of other shapes")
    elif isinstance(value, int | float | np.number) or (isinstance(value, StandIn) and not getattr(value, "ndim", 0)):
        shape, items = (), [value] * len(dtype.names)
    else:
        raise NoLowering
    if len(items) != len(dtype.names):
        raise NoLowering("another number of fields")
    made = zeros(shape, dtype)
    row = made if shape else made[()]
    for name, item in zip(dtype.names, items):
        row[name] = item
    return made


def _join(function: Callee, arrays: object, /, *args: object, **kwargs: object) -> Records:
    parts = [_records(part) for part in arrays] if isinstance(arrays, list | tuple) else []
    return _joined(function, parts, function([part.specimen_() for part in parts]).dtype, *args, **kwargs)


def _joined(function: Callee, parts: list[Records], dtype: DType, /, *args: object, **kwargs: object) -> Records:
    """Puts the records of all parts in one table, joins their places there with `function`, and picks those."""
    fields = list(fields_of(dtype))
    if not parts or any([x.dtype for x in fields_of(part.dtype)] != [x.dtype for x in fields] for part in parts):
        raise NoLowering("parts of several dtypes")
    rows = [[x.reshape(part.size, *field.shape) for field, x in part.columns_().items()] for part in parts]
    columns = {field.names: call(np.concatenate, list(column)) for field, column in zip(fields, zip(*rows))}
    table = MadeTable(dtype, columns[fields[0].names].dims[:1], columns)
    whole = Records(table, table.places, dtype, np.ndarray)
    if function is np.concatenate and not args and not kwargs and all(part.ndim == 1 for part in parts):
        return whole
    starts = itertools.accumulate((part.size for part in parts), initial=0)
    places = [array(call(np.arange, part.size).reshape(part.shape) + start) for part, start in zip(parts, starts)]
    return whole.moved_(call(function, places, *args, **kwargs))


def _equal(a: object, b: object) -> Any:
    """Compares records field by field, and strings byte by byte."""
    x, other = (a, b) if isinstance(a, Records) else (_records(b), a)
    if x.dtype.names is None and type(other) is {"S": bytes, "U": str}.get(x.dtype.kind):
        text: Any = other
        # A scalar has lost the zeros at its end, and compares as Python's strings do.
        if np.array(text, x.dtype).item() != text:
            raise NoLowering("a string that the field cannot hold")
        other = from_items(text, x.dtype)
    if not isinstance(other, Records) or other.dtype != x.dtype or np.recarray in (x.cls_, other.cls_):
        raise NoLowering
    if x.dtype.names is None:
        if x.dtype.kind not in "SU":
            raise NoLowering
        (left,), (right,) = x.columns_().values(), other.columns_().values()
        same = (left == right).all(-1)
        return same if x.is_array_ or (other.is_array_ and other is b) else to_bool(same)
    left, right = _as_array(x), _as_array(other)
    tests = ((left[name] == right[name], len(x.dtype[name].shape)) for name in x.dtype.names)
    return functools.reduce(operator.and_, (same.all(tuple(range(-rank, 0))) if rank else same for same, rank in tests))


def _as_array(a: object, dtype: DTypeLike = None, *, copy: Flag | None = None) -> Records:
    if not isinstance(a, Records):
        items = [leaf for leaf in leaves(a) if isinstance(leaf, Records)]
        if dtype is None and not (isinstance(a, list) and len(items) == len(a)):
            raise NoLowering
        return from_items(a, np.array([x.specimen_() for x in items]).dtype if dtype is None else np.dtype(dtype))
    if (dtype is not None and np.dtype(dtype) != a.dtype) or (copy is not None and not copy) or (copy and a.is_row_):
        raise NoLowering
    return a.moved_(np.copy(a.places_) if copy else a.places_, np.ndarray)


def _view(a: object, cls: type = NotImplemented) -> Records:
    x = _records(a)
    if not x.is_array_ or x.dtype.names is None or not any(cls is y for y in (NotImplemented, np.ndarray, np.recarray)):
        raise NoLowering
    found = x.specimen_().view(x.cls_ if cls is NotImplemented else cls)
    return Records(x.table_, x.places_[...], found.dtype, type(found), x.keys_)


def _zeros_like(a: object, dtype: DTypeLike = None) -> Any:
    x = _records(a)
    if not x.is_array_ or (x.cls_ is not np.ndarray and dtype is not None):
        raise NoLowering
    if not layout.is_c_ordered(x.dims_, x.places_.strides_hint):
        raise NoLowering("an array that is not in C order")
    return zeros(x.shape, x.dtype, x.cls_) if dtype is None else call(np.zeros, x.shape, dtype)


def _item(a: object) -> tuple[Any, ...]:
    x = _records(a)
    items = list(x) if x.is_row_ else [x]
    if not all(isinstance(item, TracedScalar) for item in items):
        raise NoLowering
    return tuple(item.item() for item in items)


def _sort_keys(x: Records) -> list[Any]:
    """Plain arrays whose order, the first before the others, is that of a record's fields."""
    keys: list[Any] = []
    for field, column in x.columns_().items():
        if field.dtype.kind in "SU":
            # Strings compare as their characters do, so the words are taken apart.
            width = 8 if field.dtype.kind == "S" else 32
            shifts = range(0, 8 * field.word.itemsize, width)
            keys += [(word >> shift) & (2**width - 1) for word in column.T for shift in shifts]
        elif field.dtype.kind in "biufmM" and not field.shape and field.dtype.isbuiltin != 2:
            keys.append(column - 1 if field.dtype.kind in "mM" else column)
        else:
            raise NoLowering(f"sorting by a field of {field.dtype}")
    return keys


def _argsort(a: object, *, kind: str | None = None, order: Any = None, stable: Flag | None = None) -> Any:
    x = _records(a)
    if x.ndim != 1 or x.dtype.names is None or x.cls_ is not np.ndarray or not x.dtype.isnative:
        raise NoLowering
    # NumPy's own errors.
    np.argsort(x.specimen_(), kind=kind, order=order, stable=stable)  # type: ignore[arg-type]
    first = [order] if isinstance(order, str) else list(order or ())
    names = dict.fromkeys([*first, *x.dtype.names])
    return call(np.lexsort, [key for name in names for key in _sort_keys(x[[name]])][::-1])


def _sort(a: object, *, kind: str | None = None, order: Any = None, stable: Flag | None = None) -> Any:
    return _records(a)[_argsort(_as_array(_records(a)), kind=kind, order=order, stable=stable)]


def _sort_in_place(a: object, *, kind: str | None = None, order: Any = None, stable: Flag | None = None) -> None:
    if _records(a).is_some_fields_:
        raise NoLowering("some of the fields")
    _setitem(a, ..., _sort(a, kind=kind, order=order, stable=stable))


_EQUALITIES: dict[Any, Callable[..., Any]] = {operator.eq: _equal, operator.ne: lambda a, b: _equal(a, b) ^ True}
_LOWERINGS: dict[Any, Callable[..., Any]] = {
    **{operator.getitem: _getitem, operator.setitem: _setitem, np.ndarray.view: _view, **_EQUALITIES},
    **{np.asarray: _as_array, np.array: functools.partial(_as_array, copy=True)},
    **{np.append: lambda arr, values: _join(np.concatenate, [_as_array(x).reshape(-1) for x in (arr, values)])},
    **{np.sort: _sort, np.ndarray.sort: _sort_in_place},
    **dict.fromkeys(functions("argsort .argsort"), _argsort),
    **dict.fromkeys(functions("zeros_like empty_like"), _zeros_like),
    **dict.fromkeys(functions(".item .tolist"), _item),
}
