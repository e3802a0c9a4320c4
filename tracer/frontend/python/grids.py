"""Tables of numbers that the function makes as lists of lists, and then indexes at computed places.

A trace that meets `table[i][j] = value` starts again. A comprehension such as `[[0] * m for _ in range(n)]` then gives
a *grid*: its cells are in arrays, and its rows are members, like those of a packed list from outside.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tracer.frontend.control.branches import Choice
from tracer.frontend.control.iterables import Comprehension
from tracer.frontend.control.lists import SHORT, accepting
from tracer.frontend.control.schemas import Number, Passage, Record, Schema, Union, number_type, opened
from tracer.frontend.control.segments import FixedSegment, StackedSegment, are_values, has_segments, length, widened
from tracer.frontend.control.snapshots import Snapshot, why_frozen
from tracer.frontend.core.dispatch import Rebuilt
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.user_code import user_line
from tracer.frontend.core.values import NUMBER_DTYPES, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.operands import as_dim
from tracer.frontend.objects.containers import may_pack_objects
from tracer.frontend.objects.indexed import Items, element, put_element
from tracer.frontend.objects.items import Row
from tracer.frontend.recording.recording import recording
from tracer.ir.dims import Dim
from tracer.ir.graph import Array, Value

# What the trace is told to read through columns, in place of the label of an outside list.
_ALL_GRIDS = "<grids>"
# The types that a cell may change to.
_KINDS = bool, int, float, complex, np.bool, np.int32, np.int64, np.float32, np.float64, np.complex128


def ask_for_grids(items: object, is_stored_in: bool) -> None:
    """Starts the trace again with grids, if `items` is a row that cannot be changed or a long list of rows."""
    trace = recording()
    if type(items) is not list or not may_pack_objects():
        return
    is_table = len(items) > SHORT and all(type(row) is list for row in items) and are_values(items[0])
    if why_frozen(items) if is_stored_in else is_table:
        trace.has_packed_objects = True
        trace.read_through_columns(_ALL_GRIDS)


def as_grid(rows: list[Any], source: object) -> list[Any]:
    """The list that a comprehension has made, as a grid if the trace wants that and nothing else holds its rows."""
    trace = recording()
    if not trace.is_read_through_columns(_ALL_GRIDS) or type(source) is not Comprehension or source.is_nested:
        return rows
    found = _cells_of_segment(*rows) if len(rows) == 1 and has_segments(rows) else _cells_of_lists(rows, source)
    if found is None:
        return rows
    trace.has_packed_objects = True
    return [_Grid(as_dim(length(rows)), *found).segment()]


def _cells_of_segment(rows: StackedSegment) -> tuple[Dim, Number, Value] | None:
    """The width of the rows, the schema of their cells, and those in one array."""
    row, trace = rows.item, recording()
    if not isinstance(row, Record) or row.kind[0] is not list or row.frozen or not row.parts:
        return None
    cells = [part.item if isinstance(part, FixedSegment) else part for part in row.parts]
    if not isinstance(cells[0], Number) or not all(isinstance(x, Number) and x.kind is cells[0].kind for x in cells):
        return None
    parts = [new_array(x if x.ndim > 1 else trace.reshape(x, (rows.count, 1))) for x in rows.columns]
    whole: TracedArray = np.concatenate(parts, 1)  # type: ignore[assignment]
    return whole.dims[1], cells[0], trace.reshape(whole.value, (rows.count * whole.dims[1],))


def _cells_of_lists(rows: list[Any], source: Comprehension) -> tuple[Dim, Number, Value] | None:
    if len(rows) <= SHORT or not all(type(row) is list and not why_frozen(row) and are_values(row) for row in rows):
        return None
    widths = {as_dim(length(row)) for row in rows}
    is_shared = Snapshot([source.element, source.test, source.origin]).holds
    if len(widths) > 1 or 0 in widths or len(set(map(id, rows))) < len(rows) or any(map(is_shared, rows)):
        return None
    cells = list(itertools.chain.from_iterable(rows))
    if len(kinds := set(map(type, cells))) == 1 and (kind := kinds.pop()) in NUMBER_DTYPES and kind is not int:
        return widths.pop(), Number(kind), recording().constant(np.array(cells))
    segment = accepting(cells)
    return (widths.pop(), segment.item, segment.columns[0]) if isinstance(segment.item, Number) else None


class _Cells(Items):
    """The numbers of a grid. If earlier attempts stored several types there, each has a tag too."""

    _has_members = False

    def __init__(self, count: Dim, first: Number, values: Value, label: str) -> None:
        super().__init__(count, label)
        is_seen = recording().is_read_through_columns
        self.kinds = [first.kind, *(x for x in _KINDS if x is not first.kind and is_seen(self._about(x)))]
        self._schema: Schema = Union([first, *map(Number, self.kinds[1:])], Choice) if self.kinds[1:] else first
        self.arrays = [*map(new_array, widened(first, self._schema, [values], count))]

    def _about(self, kind: type) -> str:
        return f"{kind} in {self.label}"

    def at(self, position: Dim) -> Any:
        return self._schema.lift((element(x, position) for x in self.arrays), Passage())

    def flat(self) -> tuple[Schema, list[Value]]:
        return self._schema, [array.value for array in self.arrays]

    def store(self, position: Dim, value: object) -> None:
        for kind in set(map(number_type, opened([value]))).difference(self.kinds):
            if kind in _KINDS:
                recording().read_through_columns(self._about(kind))
            refuse(f"storing this in {self.label} cannot be traced")
        self._schema.lower(value, passage := Passage())
        for array, part in zip(self.arrays, passage.values):
            put_element(array, position, part)

    def places(self) -> list[int]:
        """For each type, the position of the array that has its numbers."""
        schema = self._schema
        return [1 + schema.places(option)[0] for option in schema.options] if isinstance(schema, Union) else [0]


class _Grid(Items):
    kind, fields = list, None

    def __init__(self, count: Dim, width: Dim, schema: Number, values: Value) -> None:
        line = user_line()
        super().__init__(count, f"the table made on line {line and line.line}")
        self.width, self.cells = width, _Cells(count * width, schema, values, self.label)
        self._serial, self._rows = next(recording().serials), _RealRows(self)

    def _item(self, position: Dim) -> Any:
        return Row()

    def length(self, position: Dim) -> Dim:
        return self.width

    def start(self, position: Dim) -> Dim:
        return position * self.width

    def identity(self, position: Dim) -> Any:
        # No real object has a negative `id`.
        return from_dim(position - (self._serial + 1 << 40))

    def stacked(self) -> TracedArray:
        return new_array(recording().reshape(self.cells.stacked().value, (self.count, self.width)))

    def real_items(self) -> object:
        return self._rows


class _RealRows(Rebuilt):
    """The rows of a grid as real lists. They are made only once, so the grid must not change afterwards."""

    def __init__(self, grid: _Grid) -> None:
        self._grid, self._is_made = grid, False

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        trace, grid = recording(), self._grid
        if self._is_made or trace.in_region or trace.shows_members:
            refuse(f"{grid.label} leaves the trace before the function ends")
        self._is_made, cells = True, grid.cells
        copies = [new_array(array.value) for array in cells.arrays]
        for array in cells.arrays:
            array.view_of.storage.escaped = f"{grid.label} has left the trace"
        return _real_rows, [from_dim(grid.count), from_dim(grid.width), tuple(cells.kinds), cells.places(), *copies], {}


def _real_rows(count: int, width: int, kinds: tuple[type, ...], places: list[int], *arrays: Array) -> list[list[Any]]:
    if len(kinds) == 1:
        table = arrays[0].reshape(count, width)
        rows: list[list[Any]] = table.tolist() if kinds[0] in NUMBER_DTYPES else list(map(list, table))
        return rows
    cells = np.empty(count * width, object)
    for tag, (kind, place) in enumerate(zip(kinds, places)):
        chosen = arrays[place][mask := arrays[0] == tag]
        cells[mask] = chosen if kind in NUMBER_DTYPES else np.fromiter(chosen, object, len(chosen))
    return _real_rows(count, width, (int,), [0], cells)
