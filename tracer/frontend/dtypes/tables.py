"""The memory of a structured array, held as one plain array for each field: a *column*.

A column has the axes of the records, and then those of its field. A field of a dtype that cannot be computed on, such
as a string, has one more axis, of the words that make up its bytes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tracer.frontend.core import layout
from tracer.frontend.core.dispatch import NoLowering, Rebuilt
from tracer.frontend.core.layers import Layer
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import Storage, View
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.user_code import user_line
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.dtypes.encoded import encoding
from tracer.frontend.dtypes.wrapping import at_path
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import BOOL, DTYPES, Array, DType, TensorType

# The names that lead to a field, through any records that it is nested in.
Names: TypeAlias = tuple[str, ...]


class Field(NamedTuple):
    """A field that is not a record itself. Its column has the dtype `word`, and `shape` after the records' axes."""

    names: Names
    dtype: DType
    word: DType
    shape: tuple[int, ...]

    def within(self, records: Array) -> Array:
        """The real column, as a view of real records."""
        for name in self.names:
            records = records[name]
        if is_opaque(self.dtype):
            return records.view((self.word, self.shape[-1:]))
        return records.view(self.word) if encoding(self.dtype.base) else records


def is_opaque(dtype: DType) -> bool:
    """Whether the elements of a field can only be moved as bytes."""
    return dtype.base.newbyteorder("=") not in DTYPES.values() and not encoding(dtype.base)


def fields_of(dtype: DType, names: Names = ()) -> Iterator[Field]:
    """The fields that have columns, in order. One that holds Python objects has none, and no lowering."""
    if dtype.names is not None:
        for name in dtype.names:
            yield from fields_of(dtype[name], (*names, name))
    elif dtype.hasobject or not dtype.itemsize:
        raise NoLowering(f"a field of {dtype}")
    elif is_opaque(dtype):
        size = math.gcd(dtype.base.itemsize, 8)
        yield Field(names, dtype, np.dtype(f"u{size}"), (*dtype.shape, dtype.base.itemsize // size))
    else:
        yield Field(names, dtype, found[1] if (found := encoding(dtype.base)) else dtype.base, dtype.shape)


def has_separate_fields(dtype: DType) -> bool:
    """Whether each field has one name, and bytes of its own."""
    if dtype.fields is None or dtype.names is None:
        return True
    spans = sorted((offset, offset + kind.itemsize) for kind, offset, *_ in dtype.fields.values())
    are_apart = all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
    return are_apart and bool(spans) and all(has_separate_fields(dtype[name]) for name in dtype.names)


class Table(Rebuilt):
    """The columns of some records of `dtype`.

    `places` holds the position of each record in C order. A view of the records is kept as that view of `places`, and a
    function that copies records is applied to `places` to learn which.
    """

    def __init__(self, dtype: DType, shape: Shape, strides: layout.Strides) -> None:
        trace = current()
        self.dtype, self.columns = dtype, dict[Names, TracedArray]()
        self.places = new_array(trace.reshape(trace.emit("arange", size=dims.product(shape)), shape), strides)

    def column(self, field: Field) -> TracedArray:
        return self.columns[field.names]

    def seen_through(self, places: TracedArray, field: Field) -> TracedArray:
        """The view of a column that shows the same records as a view of `places`."""
        column = self.column(field)
        own = () if column.view_of.is_whole else column.view_of.layers
        layers = (*own, *(_with_axes(layer, field.shape) for layer in places.view_of.layers))
        strides, width = places.strides_hint, field.word.itemsize
        if strides is not None:
            inner = (step * width for step in layout.in_order(field.shape))
            strides = layout.in_elements([*(step * self.dtype.itemsize for step in strides), *inner], width)
        return TracedArray(View(column.view_of.storage, layers), strides, column.writeable and places.writeable)


def _with_axes(layer: Layer, shape: Shape) -> Layer:
    """`layer` for an array that has further axes at the end, which it leaves whole."""
    rank, more = len(layer.base), Layer.whole(shape)
    return replace(
        layer,
        **{part: getattr(layer, part) + getattr(more, part) for part in ("base", "starts", "steps", "counts")},
        axes=(*layer.axes, *range(rank, rank + len(shape))),
        spread=None if layer.spread is None else (*layer.spread, *shape),
    )


class OutsideTable(Table):
    """Records from outside the function. A field becomes an input, where it lies, when it is first needed."""

    def __init__(self, real: Array, path: Path) -> None:
        trace = recording()
        self._real, self._path = real, path
        shape, guards = trace.inputs.shape(real, path) if trace.has_guards else real.shape, trace.guards
        guards.require(path.attr("dtype").attr("type"), "is", real.dtype.type, f"{path.label} is {real.dtype}")
        if real.flags.c_contiguous:
            guards.require(path.attr("flags").attr("c_contiguous"), "is", True, f"{path.label} is contiguous")
        else:
            guards.require(path.attr("strides"), "==", real.strides, f"{path.label} has strides {real.strides}")
        if dims.symbols(*shape):
            # The graph learns its sizes from its inputs, and may not need any field. This one has no elements.
            sized = Call(np.empty, Call(operator.add, path.attr("shape"), (0,)), BOOL).named(f"{path.label}.shape")
            trace.inputs.add(TensorType(BOOL, (*shape, 0)), sized)
        with trace.at_top():
            strides = () if real.flags.c_contiguous else layout.in_elements(real.strides, real.itemsize)
            super().__init__(real.dtype, shape, strides)

    def column(self, field: Field) -> TracedArray:
        if field.names not in self.columns:
            trace, path = recording(), self._path
            path = path if type(self._real) is np.ndarray else Call(np.asarray, path).named(path.label)
            path = functools.reduce(Path.item, field.names, path)
            real = field.within(np.asarray(self._real))
            if is_opaque(field.dtype) or encoding(field.dtype.base):
                path = Call(field._replace(names=()).within, path).named(path.label)
            if trace.has_guards:
                column = trace.inputs.array(real, trace.guards.follow(path), shape=self.places.dims + field.shape)
            else:
                column = trace.inputs.frozen(real, path)
                column.view_of.storage.escaped = "it became a constant of the exported model"
            self.columns[field.names] = column
        return self.columns[field.names]

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        fields = [field for field in _holdable(self.dtype) if not is_opaque(field.dtype) or field.names in self.columns]
        return functools.partial(_up_to_date, fields), (at_path(self._path), *map(self.column, fields)), {}


def _holdable(dtype: DType, names: Names = ()) -> list[Field]:
    if dtype.names is not None:
        return [field for name in dtype.names for field in _holdable(dtype[name], (*names, name))]
    return [] if dtype.hasobject or not dtype.itemsize else list(fields_of(dtype, names))


def _up_to_date(fields: list[Field], records: Array, *columns: Array) -> Array:
    """The caller's records. For an effect, which gets copies since writes may not have landed, it is a copy."""
    records = np.asarray(records)
    if all(np.may_share_memory(records, column) or not column.size for column in columns):
        return records
    return _filled(records.copy(), fields, columns)


def _filled(records: Array, fields: list[Field], columns: tuple[Array, ...]) -> Array:
    for field, column in zip(fields, columns):
        field.within(records)[...] = column
    return records


class MadeTable(Table):
    """Records that the function has made. If they leave the trace, they are put together from their columns."""

    def __init__(self, dtype: DType, shape: Shape, columns: Mapping[Names, TracedArray], is_c_ordered: bool = True):
        super().__init__(dtype, shape, () if is_c_ordered else None)
        self.columns.update(columns)
        for column in columns.values():
            column.view_of.storage.may_be_another = True

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        fields, trace = list(fields_of(self.dtype)), recording()
        trace.final_checks.append(functools.partial(self._require_alone, user_line()))
        # A field keeps its byte order, whatever that of its column is.
        trace.inputs.unseen.update(column.view_of.storage.first_value for column in self.columns.values())
        shape = tuple(map(from_dim, self.places.dims))
        return functools.partial(_assembled, self.dtype, fields), (shape, *map(self.column, fields)), {}

    def _require_alone(self, source: Any) -> None:
        """Refuses records that leave as a copy, though in Python they share memory with an array that can be seen."""
        for column in self.columns.values():
            if any(x is column for x in column.view_of.storage.leaving):
                for storage in _sharing(column.view_of.storage):
                    if storage.path or any(x is not column for x in storage.leaving):
                        refuse("records that leave the function may share their memory with another array", source)


def _sharing(storage: Storage) -> set[Storage]:
    pairs, found = [{alias.copy.storage, alias.original.storage} for alias in current().aliases], {storage}
    while more := set().union(*(pair for pair in pairs if pair & found)) - found:
        found |= more
    return found


def _assembled(dtype: DType, fields: list[Field], shape: tuple[int, ...], *columns: Array) -> Array:
    has_padding = sum(field.dtype.itemsize for field in fields) < dtype.itemsize
    return _filled((np.zeros if has_padding else np.empty)(shape, dtype), fields, columns)
