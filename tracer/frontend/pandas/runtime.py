"""The functions on real pandas objects that each call runs: in its guards, and to build its results.

Results are built with pandas' internal constructors, since the public ones take longer than a small kernel does.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tracer.ir.graph import Array


def pandas() -> Any:
    """The module, which the user's code has imported."""
    return sys.modules["pandas"]


def itself(item: object) -> Any:
    return item


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def is_plain(item: Any) -> bool:
    """Whether a Series or a frame has no `attrs` or flags that its results would inherit."""
    return not item.attrs and bool(item.flags.allows_duplicate_labels)


def are_equal(a: Any, b: Any) -> bool:
    """Whether two indexes have the same labels, so that pandas would not align them."""
    return a is b or a.is_(b) or (a.dtype == b.dtype and a.equals(b))


def are_named_alike(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and a.names == b.names)


def counts_from_zero(index: Any) -> bool:
    if type(index) is pandas().RangeIndex:
        return bool(index.start == 0 and index.step == 1)
    return are_equal(index, pandas().RangeIndex(len(index)))


def holds_name(index: Any, name: str) -> bool:
    """Whether `name` is a label that can also be read as an attribute."""
    return index.dtype.kind == "O" and name in index


def header(frame: Any) -> tuple[object, ...]:
    """All that there is to know about the labels of a frame's columns."""
    columns = frame.columns
    return type(columns), columns.dtype, columns.name is None, columns.tolist()


def column(frame: Any, position: int) -> Any:
    """The values of a column, without the cost of making a Series."""
    values = frame._get_column_array(position)
    return read_only(values) if type(values) is np.ndarray else values


def error_of(function: Any, *args: object) -> tuple[type, tuple[object, ...]] | None:
    """The class and the arguments of the exception that a call raises, if it raises one."""
    try:
        function(*args)
    except Exception as error:
        return type(error), error.args
    return None


def taken(index: Any, mask: Array) -> Any:
    return index.take(np.flatnonzero(mask))


def common_name(first: Hashable, *others: Hashable) -> Hashable:
    return first if all(first == other for other in others) else None


def _on_host(values: Any) -> Array:
    """The array itself, or a copy of one that was kept on a device."""
    return values if type(values) is np.ndarray else np.array(values)


def new_index(values: Array, name: Hashable) -> Any:
    return pandas().Index._simple_new(_on_host(values), name)


def _series(manager: Any, name: Hashable) -> Any:
    series = pandas().Series._from_mgr(manager, manager.axes)
    object.__setattr__(series, "_name", name)
    return series


def new_series(values: Array, index: Any, name: Hashable) -> Any:
    """A Series that takes over `values`."""
    return _series(pandas().core.internals.SingleBlockManager.from_array(_on_host(values), index), name)


def relabelled(source: Any, index: Any, name: Hashable) -> Any:
    """A Series that shares the values of the Series `source` until either is written to."""
    return _series(type(source._mgr)(source._mgr.blocks[0].copy(deep=False), index), name)


def lazy_column(frame: Any, position: int) -> Any:
    """A column as a Series without a name, which shares its values with the frame until either is written to."""
    return _series(frame._mgr.iget(position), None)


def new_frame(blocks: Sequence[tuple[Any, tuple[int, ...]]], index: Any, columns: Any) -> Any:
    """A frame from pairs of values and the positions of their columns.

    The values are an array with a row for each of those columns, or else a Series, which is shared until it is written.
    """
    library, made = pandas(), []
    internals = library.core.internals
    for values, positions in blocks:
        place, references = library._libs.internals.BlockPlacement(np.array(positions, np.intp)), None
        if type(values) is library.Series:
            values, references = internals.blocks.ensure_block_shape(values._values, 2), values._references
        else:
            values = _on_host(values)
        made.append(internals.blocks.new_block_2d(values, place, references))
    manager = internals.BlockManager(tuple(made), [columns, index], verify_integrity=False)
    return library.DataFrame._from_mgr(manager, manager.axes)
