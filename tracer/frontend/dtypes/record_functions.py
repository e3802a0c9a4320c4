"""Making, indexing, assigning, joining, comparing and sorting records."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np

from tracer.frontend.core import layout
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, leaves
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.types import DTypeLike, Flag
from tracer.frontend.core.values import Tensor, TracedArray, TracedScalar, Wrapper, from_dim, new_array
from tracer.frontend.dtypes.records import Records
from tracer.frontend.dtypes.tables import MadeTable, fields_of, has_separate_fields
from tracer.frontend.dtypes.wrapping import (
    JOINS,
    functions,
    require_only_moving,
    storages,
)
from tracer.frontend.numpy.basics.indexing import as_index
from tracer.frontend.numpy.basics.numbers import to_bool
from tracer.frontend.numpy.basics.operands import array, as_shape, is_integer, tensor
from tracer.ir.graph import BOOL, Array, DType


def _records(x: object) -> Records:
    if not isinstance(x, Records):
        raise NoLowering
    return x


def zeros(shape: object, dtype: DTypeLike, cls: type = np.ndarray) -> Records:
    dtype = np.dtype(dtype)
    fields, lengths = list(fields_of(dtype)), as_shape(shape)
    if not has_separate_fields(dtype) or not all(field.word.isnative for field in fields):
        raise NoLowering(f"the dtype {dtype}")
    outer = tuple(map(from_dim, lengths))
    table = MadeTable(dtype, lengths, {x.names: call(np.zeros, outer + x.shape, x.word) for x in fields})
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
    masks = (x for x in items if isinstance(x, Tensor | list | bool) and as_index(x).dtype == BOOL)
    if source.ndim > 1 and next(masks, None) is not None:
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
    require_only_moving(JOINS, function, (arrays, *args), kwargs)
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
    mine, theirs = _as_array(x), _as_array(other)
    tests = ((mine[name] == theirs[name], len(x.dtype[name].shape)) for name in x.dtype.names)
    return functools.reduce(operator.and_, (same.all(tuple(range(-rank, 0))) if rank else same for same, rank in tests))


def _as_array(a: object, dtype: DTypeLike = None, *, copy: Flag | None = None) -> Records:
    if not isinstance(a, Records):
        items = [leaf for leaf in leaves(a) if isinstance(leaf, Records)]
        if dtype is None and not (isinstance(a, list) and len(items) == len(a)):
            raise NoLowering
        return from_items(a, np.array([x.specimen_() for x in items]).dtype if dtype is None else np.dtype(dtype))
    if (dtype is not None and np.dtype(dtype) != a.dtype) or (copy is not None and not copy) or (copy and a.is_row_):
        raise NoLowering
    return a.moved_(call(np.copy, a.places_) if copy else a.places_, np.ndarray)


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


Records.lowerings_.update(
    {
        **{operator.getitem: _getitem, operator.setitem: _setitem, np.ndarray.view: _view},
        **{operator.eq: _equal, operator.ne: lambda a, b: _equal(a, b) ^ True},
        **{np.asarray: _as_array, np.array: functools.partial(_as_array, copy=True)},
        **{np.sort: _sort, np.ndarray.sort: _sort_in_place},
        **{function: functools.partial(_join, function) for function in JOINS},
        **dict.fromkeys(functions("argsort .argsort"), _argsort),
        **dict.fromkeys(functions("zeros_like empty_like"), _zeros_like),
        **dict.fromkeys(functions(".item .tolist"), _item),
        np.append: lambda arr, values: _join(np.concatenate, [_as_array(x).reshape(-1) for x in (arr, values)]),
    }
)
