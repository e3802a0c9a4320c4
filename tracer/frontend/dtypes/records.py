"""Structured arrays, record arrays and their rows, as views of a `Table`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import Tensor, TracedArray, TracedScalar, from_dim, new_array
from tracer.frontend.dtypes.encoded import wrapped
from tracer.frontend.dtypes.tables import Field, MadeTable, Names, Table, fields_of, is_opaque
from tracer.frontend.dtypes.wrapping import (
    MOVES,
    OTHER_MOVES,
    Form,
    Wrapped,
    again,
    require_only_moving,
    with_signature,
)
from tracer.frontend.numpy.basics.shapes import arranged, narrowed
from tracer.frontend.recording.rebuilding import view_of
from tracer.ir import dims
from tracer.ir.graph import Array, DType

# Each key picks one field by its name, or several by a tuple of names.
_Keys: TypeAlias = tuple[str | Names, ...]


class Records(Wrapped):
    """The records of `table_` that the view `places_` shows, or what `keys_` pick from each of them.

    That may be a nested record, some of the fields, or a field such as a string, which cannot be computed on. A row is
    a view too, as in NumPy.
    """

    rank_ = 2
    # `record_functions` fills this.
    lowerings_: ClassVar[dict[Any, Callable[..., Any]]] = {}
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
        if self.dtype.names is None and not self.is_array_ and function not in (operator.eq, operator.ne):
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
        if lowering := self.lowerings_.get(function):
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
