"""The stand-ins for a DataFrame, which is a set of columns on one index."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.schemas import Instance
from tracer.frontend.core.dispatch import Rebuilt, call, decided, mapped
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import genuine, refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import TracedArray, from_dim, new_array
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.pandas import arithmetic, base, runtime, series, sharing
from tracer.frontend.pandas.base import Later, asked, known, standing_for
from tracer.frontend.pandas.indexes import Index
from tracer.frontend.pandas.methods import Rows
from tracer.frontend.pandas.operands import operand
from tracer.frontend.pandas.outside_indexes import OutsideIndex, labels_index, outside_index
from tracer.frontend.pandas.series import Indexed, Series, made_series
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, DType


class Frame(Indexed):
    """A frame. Each column has values and a source, as a Series does, and is replaced whole when it is written to."""

    rank_ = 2

    @property
    def labels_(self) -> list[Any]:
        raise NotImplementedError

    def contents_(self, label: object) -> tuple[Any, Any]:
        """The values and the source of a column."""
        raise NotImplementedError

    def require_plain_labels_(self) -> None:
        """Refuses columns whose labels are not what pandas would make of a list of strings."""

    @property
    def size_(self) -> Dim:
        return self.index_.size_

    def column_(self, label: object, index: Index | None = None) -> Series:
        if type(label) not in (str, int):
            self.refuse_(f"a {type(label).__name__} as the label of a column")
        if label not in self.labels_:
            raise genuine(KeyError(label))
        values, source = series.lent(*self.contents_(label))
        return made_series(values, self.index_.view_() if index is None else index, (label,), source)

    def _derived(self, make: Callable[[Series], Any], labels: Sequence[object] | None = None) -> Frame:
        """A frame of `make(column)` for each of the columns with these labels, by default all."""
        self.require_plain_labels_()
        labels = self.labels_ if labels is None else labels
        if len(set(labels)) < len(labels) or not set(labels) <= set(self.labels_):
            self.refuse_("a choice of columns that are missing or repeated")
        columns = {label: make(self.column_(label)) for label in labels}
        if not all(isinstance(column, Series) for column in columns.values()):
            self.refuse_("a result whose dtype depends on the data, or that is a tuple,")
        return made_frame(columns, columns[labels[0]].index_ if labels else self._index_without_columns(make))

    def _index_without_columns(self, make: Callable[[Series], Any]) -> Index:
        index: Index = make(as_column(0.0, self.index_.view_())).index_
        return index

    def lazy_copy_(self, index: Index | None = None) -> Frame:
        return self._derived(lambda column: column.lazy_copy_(index))

    def _part(self, x: object, column: Series) -> object:
        """What an operand of the frame has for one column."""
        if isinstance(x, Frame) and x.labels_ == self.labels_:
            x.require_plain_labels_()
            return x.column_(column.name) if self.labels_ else column
        if isinstance(x, Rows):
            return x.operand
        if isinstance(x, Series) and x.index_.equals_(self.columns):
            return x.values_[self.labels_.index(column.name)] if x.dtype == column.dtype else self.refuse_("this dtype")
        if not arithmetic.is_scalar(x := arithmetic.as_scalar(x)):
            self.refuse_("an operand other than a number or a frame with the same labels")
        return x

    def elementwise_(self, function: Callee, operands: Sequence[object]) -> Any:
        return self._derived(
            lambda column: column.map_(lambda _, *x: function(*x), *(self._part(y, column) for y in operands))
        )

    def ufunc_(self, function: Callee, operands: Sequence[object]) -> Any:
        # With several operands, pandas first gives all the columns of a frame one dtype.
        for frame in (x for x in operands if isinstance(x, Frame) and len(operands) > 1):
            if len({column.dtype for _, column in frame.items()}) > 1:
                self.refuse_("a ufunc of several operands, with columns of different dtypes,")
        return self.elementwise_(function, operands)

    def map_(self, function: Callee, *others: object) -> Any:
        if any(isinstance(x, Series) for x in others):
            self.refuse_("a Series as an argument of this method")

        def apply(*given: object) -> Frame:
            return self._derived(lambda column: column.map_(function, *(self._part(x, column) for x in given)))

        return decided(apply, *others)

    def reduce_(self, function: Callee, axis: object) -> Any:
        columns = [self.column_(label).values_ for label in self.labels_]
        self.require_plain_labels_()
        if {x.dtype for x in columns} != {FLOAT64} or known(axis) not in (0, 1, "index", "columns"):
            self.refuse_("a reduction other than of float64 along one axis")
        if axis in (1, "columns"):
            return series.wrapped(base.settled(function(call(np.stack, columns, 1))), self.index_, base.UNNAMED)
        return series.wrapped(base.settled(function(call(np.stack, columns))), self.columns, base.UNNAMED)

    def hides_(self, label: object) -> bool:
        """Whether an attribute of the stand-in's own would be found in place of the column with this label."""
        return str(label).endswith("_") and label in dir(self)

    def has_label_(self, name: str) -> bool:
        return name in self.labels_

    def __iter__(self) -> Iterator[Any]:
        return iter(self.labels_)

    def __contains__(self, label: object) -> bool:
        return label in self.labels_ if type(label := known(label)) in (str, int) else self.refuse_("`in`")

    def _rows(self, key: object) -> Frame:
        index = self.index_.selection_(self.selector_(key), is_taken=True)
        return self._derived(lambda column: column.picked_(index))

    def __getitem__(self, key: object) -> Any:
        key = mapped(current().plain, key)
        if labels := _as_labels(key):
            return series.temporary(self._derived(runtime.itself, labels))
        is_rows = isinstance(key, slice) or getattr(key, "ndim", 0) == 1
        return series.temporary(self._rows(key) if is_rows else self.column_(known(key)))

    def _split(self, key: Any, is_positional: bool) -> tuple[Any, Any]:
        """A key of an indexer as one for the rows, and a label or a list of labels for the columns."""
        rows, columns = key if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
        if is_positional or isinstance(columns, slice):
            return rows, self.labels_[known(columns)]
        return rows, _as_labels(columns) or known(columns)

    def get_(self, key: object, is_positional: bool) -> Any:
        rows, columns = self._split(key, is_positional)
        if isinstance(columns, list):
            return series.temporary(self._derived(runtime.itself, columns)._rows(rows))
        column = self.column_(columns)
        return series.temporary(column) if _is_everything(rows) else column.get_(rows, is_positional)

    def __setitem__(self, key: object, value: object) -> None:
        self.require_changeable_()
        key, value = mapped(current().plain, (key, value))
        if isinstance(key, Series | TracedArray):
            self.set_(key, value, is_positional=False)
        else:
            decided(lambda value: self.put_(known(key), as_column(value, self.index_)), value)

    def set_(self, key: object, value: object, is_positional: bool) -> None:
        self.require_changeable_()
        rows, columns = self._split(key, is_positional)
        labels = columns if isinstance(columns, list) else [columns]
        if not set(labels) <= set(self.labels_) or (labels is columns and not arithmetic.is_scalar(value)):
            self.refuse_("this assignment through an indexer")
        is_packed = self.fields_["is_packed"]
        for label in labels:
            (column := self.column_(label)).set_(rows, value, is_positional)
            self.put_(label, column)
        self.fields_["is_packed"] = is_packed

    def put_(self, label: object, column: Series) -> None:
        """Sets a column of a frame that the trace made, taking over the values of `column`."""
        if type(label) is not str or self.hides_(label):
            self.refuse_(f"{label!r} as the label of a new column")
        self.fields_["values"][label], self.fields_["sources"][label] = (
            column.fields_["values"],
            column.fields_["source"],
        )
        self.fields_["is_packed"] = False

    def take_over_(self, result: Any) -> None:
        for label in self.labels_:
            self.put_(label, result.column_(label))

    @property
    def shape(self) -> tuple[Any, ...]:
        return from_dim(self.size_), len(self.labels_)

    @property
    def size(self) -> Any:
        return from_dim(self.size_ * len(self.labels_))

    @property
    def columns(self) -> Index:
        self.require_plain_labels_()
        return labels_index(self.labels_).shown_()

    def keys(self) -> Index:
        return self.columns

    def items(self) -> Iterator[tuple[Any, Series]]:
        return ((label, self.column_(label)) for label in self.labels_)

    def copy(self, deep: bool = True) -> Frame:
        made = self._derived(lambda column: column.copy(deep))
        made.fields_["is_packed"] = bool(known(deep))
        return made

    def assign(self, **columns: object) -> Frame:
        made = self.lazy_copy_()
        for label, value in columns.items():
            made[label] = value(made) if callable(value) else value
        return made

    def drop(self, *, columns: object) -> Frame:
        dropped = _as_labels(columns := known(columns)) or [columns]
        if not set(dropped) <= set(self.labels_):
            self.refuse_("dropping a column that is missing")
        return self._derived(runtime.itself, [label for label in self.labels_ if label not in dropped])

    def filter(self, items: Sequence[str], *, axis: object = 1) -> Frame:
        if known(axis) not in (1, "columns") or not (labels := _as_labels(known(items))):
            self.refuse_("`filter` with these arguments")
        return self._derived(runtime.itself, [label for label in labels if label in self.labels_])


class OutsideFrame(Frame):
    """The caller's frame. Only the columns that are read become inputs of the graph."""

    found_: Proxy
    labels_: list[Any] = []  # noqa: RUF012 (each instance has its own)

    def __init__(self, found: Proxy, labels: list[Any]) -> None:
        index = outside_index(found.real_.index, found.path_.attr("index"))
        sources = {label: Later(runtime.lazy_column, self, position) for position, label in enumerate(labels)}
        self.__dict__.update(found_=found, labels_=labels, fields_={"index": index, "sources": sources})

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return runtime.itself, [self.found_], {}

    def contents_(self, label: object) -> tuple[Any, Any]:
        position, frame = self.labels_.index(label), self.found_
        real = runtime.column(frame.real_, position)
        path = Call(runtime.column, frame.path_, position).named(f"{frame.path_.label}[{label!r}]")
        if base.is_numeric(real.dtype):
            return boundary().admit(real, path), self.fields_["sources"][label]
        about = f"{path.label} has the same kind of dtype"
        current().guards.require(Call(type, path.attr("dtype")), "is", type(real.dtype), about)
        return None, self.fields_["sources"][label]

    def require_plain_labels_(self) -> None:
        real = self.found_.real_.columns
        if real.name is not None or real.dtype != labels_index(self.labels_).found_.real_.dtype:
            refuse("columns that have a name, or an unusual dtype, can be traced only one by one")

    def has_label_(self, name: str) -> bool:
        return series.has_own_attribute(self, self.found_, name) or super().has_label_(name)

    def as_array_(self) -> TracedArray:
        real, path = self.found_.real_.values, self.found_.path_.attr("values")
        values = boundary().admit(real, path)
        if not isinstance(values, TracedArray):
            self.refuse_("an array of anything but numbers")
        # pandas gives a read-only view if the columns lie in one block, and otherwise a copy.
        if asked(
            bool, Proxy(real.flags.writeable, path.attr("flags").attr("writeable")), about=f"{path.label} is a copy"
        ):
            return call(np.copy, values)  # type: ignore[no-any-return]
        return TracedArray(values.view_of, values.strides_hint, writeable=False)


class MadeFrame(Frame, Instance):
    """A frame that the trace made. Its field "is_packed" tells that pandas has all columns of a dtype in one block."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__.update(fields_=fields)

    def _held_(self) -> list[Any]:
        return [self.fields_]

    def _fields_(self) -> tuple[Any, dict[str, Any]]:
        return series.Crossing([*series.crossing(self), *self.labels_]), self.fields_

    @property
    def labels_(self) -> list[Any]:
        return list(self.fields_["values"])

    def contents_(self, label: object) -> tuple[Any, Any]:
        return self.fields_["values"][label], self.fields_["sources"][label]

    def require_changeable_(self, is_write: bool = True) -> None:
        series.require_held(self, is_write)

    def as_array_(self) -> TracedArray:
        columns = [self.column_(label).values_ for label in self.labels_]
        if len({x.dtype.kind == "b" for x in columns}) != 1:
            self.refuse_("an array of objects")
        values = call(np.stack, columns).T
        if len({x.dtype for x in columns}) > 1:
            return values  # type: ignore[no-any-return]
        view = sharing.exposed(values)
        if len(columns) > 1 and self.fields_["is_packed"] is not True:
            # It is a read-only view or a copy, depending on how pandas has the columns in blocks.
            view.view_of.storage.escaped = "it was taken from a frame"
            view.__dict__.update(writeable=True, origin=(runtime.itself, (_Unknown(),), {}))
        return view

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        blocks: list[tuple[object, tuple[int, ...]]] = []
        groups: dict[DType | int, dict[int, TracedArray]] = {}
        for position, label in enumerate(self.labels_):
            values, source = self.contents_(label)
            if isinstance(source, Rebuilt):
                blocks.append((source, (position,)))
            else:
                values = base.settled(values if values is not None else source)
                groups.setdefault(values.dtype if self.fields_["is_packed"] is True else position, {})[position] = (
                    values
                )
        blocks += [(call(np.stack, list(group.values())), tuple(group)) for group in groups.values()]
        return runtime.new_frame, [blocks, self.index_.leaving_(), self.columns], {}


class _Unknown(Rebuilt):
    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        refuse("whether the array of a frame can be written to depends on how pandas stores the frame")


def _as_labels(key: object) -> list[Any] | None:
    """A list or an index of strings as a list, and anything else as None."""
    labels = list(key.labels_ or ()) if isinstance(key, OutsideIndex) else key
    return labels if type(labels) is list and labels and all(type(x) is str for x in labels) else None


def _is_everything(key: object) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def as_column(value: Any, index: Index) -> Series:
    """A Series on `index` that shares nothing with `value`, which is a Series, an array, a list or a number."""
    if isinstance(value, Series):
        index.require_equal_(value.index_)
        return value.lazy_copy_(index)
    values = operand(value, index.size_)
    if arithmetic.is_scalar(values):
        if type(values) is int and not -(2**63) <= values < 2**63:
            refuse("an int of more than 64 bits cannot be traced in a pandas object")
        values = call(np.full, index.size, values)
    return series.wrapped(new_array(values.value), index, base.UNNAMED)  # type: ignore[no-any-return]


def made_frame(columns: Mapping[Any, Series], index: Index, is_packed: bool = False) -> Frame:
    """A frame that takes over the values of `columns`."""
    fields = {"index": index.held_(), "values": {}, "sources": {}, "is_packed": False}
    frame = standing_for(MadeFrame, runtime.pandas().DataFrame)(fields)
    for label, column in columns.items():
        frame.put_(label, column)
    frame.fields_["is_packed"] = is_packed
    return frame
