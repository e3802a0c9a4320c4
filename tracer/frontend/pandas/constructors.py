"""How pandas objects enter a trace: from outside, or by a call of one of pandas' classes and functions."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.branches import truth
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements_by_name, leaves
from tracer.frontend.core.paths import Constant, Path
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.values import TracedArray, new_array
from tracer.frontend.numpy.basics.operands import array, require
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.membrane import STAND_IN_MAKERS
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.pandas import arithmetic, base, frames, indexes, runtime, series, sharing
from tracer.frontend.pandas.base import HANDLERS, PandasObject, asked, known, standing_for
from tracer.frontend.pandas.frames import Frame, OutsideFrame
from tracer.frontend.pandas.guarded_calls import Moment
from tracer.frontend.pandas.indexes import Index
from tracer.frontend.pandas.methods import Labelled
from tracer.frontend.pandas.operands import operand
from tracer.frontend.pandas.outside_indexes import labels_index, outside_index
from tracer.frontend.pandas.series import OutsideSeries, Series


def _stand_in(real: object, path: Path) -> PandasObject | Moment:
    pandas, kind, found = runtime.pandas(), type(real), Proxy(real, path)
    is_ours = kind in (pandas.Series, pandas.DataFrame, pandas.Timestamp, pandas.Timedelta) or isinstance(
        real, pandas.Index
    )
    if not is_ours or not boundary().has_guards or not base.is_supported():
        raise NoLowering
    if kind in (pandas.Timestamp, pandas.Timedelta):
        return Moment(real, path)
    if isinstance(real, pandas.Index):
        return outside_index(real, path)
    if not asked(runtime.is_plain, found, about=f"whether {path.label} has no attrs or flags"):
        raise NoLowering
    if kind is pandas.Series:
        return standing_for(OutsideSeries, kind)(found)
    index_type, _, _, labels = asked(runtime.header, found, about=f"the columns of {path.label}")
    are_strings = index_type is pandas.Index and all(type(label) is str for label in labels)
    if not (are_strings or index_type is pandas.RangeIndex) or len(set(labels)) < len(labels):
        raise NoLowering
    frame = standing_for(OutsideFrame, kind)(found, labels)
    if any(map(frame.hides_, labels)):
        raise NoLowering
    return frame


STAND_IN_MAKERS["pandas"] = _stand_in


def _implements(name: str) -> Callable[[Callee], Callee]:
    """Registers the traced form of `pandas.name`, for arguments with and without pandas objects among them."""

    def register(function: Callee) -> Callee:
        def lowering(original: Callee, /, *args: object, **kwargs: object) -> Any:
            if not base.is_supported():
                refuse("only pandas 3 with its default options can be traced")
            return function(*args, **kwargs)

        HANDLERS["pandas", name] = implements_by_name("pandas", name, always=True)(lowering)
        return function

    return register


def _length(data: Any) -> Any:
    if isinstance(data, PandasObject):
        return data.size_
    if isinstance(data, list):
        return array(data).dims[0] if data and not any(isinstance(x, str | None) for x in leaves(data)) else None
    return array(data).dims[0] if isinstance(data, TracedArray | np.ndarray) and data.ndim else None


def _as_index(index: Any) -> Index:
    if isinstance(index, Index):
        return index
    if type(index) is range and index.start == 0 and index.step == 1 and index.stop > 0:
        return indexes.default_index(index.stop)
    if type(index) is list and any(type(label) is str for label in index):
        return labels_index(index)
    if isinstance(index, Series) or (isinstance(index, TracedArray) and index.ndim == 1):
        return _index(index)  # type: ignore[no-any-return]
    refuse(f"a {type(index).__name__} cannot be traced as an index")


def _default_index(data: object) -> Index:
    if (length := _length(data)) is None:
        refuse("a pandas object of these data cannot be traced without an index")
    return indexes.default_index(length)


@_implements("Index")
def _index(data: object, *, name: object = None) -> Any:
    if not isinstance(data, TracedArray | Series) or data.ndim != 1:
        refuse("only an array or a Series of numbers can be traced as the data of an index")
    own = data.name_ if name is None and isinstance(data, Series) else base.given_name(name)
    return indexes.computed_index(new_array(operand(data, _length(data)).value), own)


def _in_dtype(column: Series, dtype: object) -> Any:
    """Unlike `astype`, a constructor raises an error where a conversion to integers would lose anything."""
    if dtype is None:
        return column
    wanted = base.numeric_dtype(dtype)
    if column.dtype == wanted:
        return column
    values = column.values_.astype(wanted)
    if wanted.kind in "iu" and not np.can_cast(column.dtype, wanted):
        values = arithmetic.converted(column.values_, wanted)
        require(values == column.values_, Deoptimize(f"the data of a pandas object do not fit {wanted}"))
    return series.wrapped(values, column.index_, column.name_)


@_implements("Series")
def _series(
    data: Any = None, index: object = None, dtype: object = None, name: object = None, copy: object = None
) -> Any:
    if type(data) is dict and index is None and all(map(arithmetic.is_scalar, data.values())):
        data, index = list(data.values()), list(data)
    if data is None and index is not None and dtype is not None and base.numeric_dtype(dtype).kind == "f":
        data = np.nan
    if index is not None:
        labels = _as_index(index)
    else:
        labels = data.index_ if isinstance(data, Series) else _default_index(data)
    made = frames.as_column(data, labels)
    if known(copy) is False and isinstance(data, TracedArray):
        made.fields_["values"] = sharing.wrapping(data)
    made.fields_["name"] = data.name_ if name is None and isinstance(data, Series | Index) else base.given_name(name)
    return _in_dtype(made.copy() if copy and isinstance(data, Series) else made, dtype)


def _common_index(items: list[Any]) -> Index:
    """The index of a frame whose columns come from `items`."""
    if not (given := [x.index_ for x in items if isinstance(x, Labelled)]):
        return _default_index(next((x for x in items if _length(x) is not None), None))
    first, *others = given
    for other in others:
        first.require_equal_(other)
        if not first.is_named_like_(other):
            refuse("joining indexes of different types or names cannot be traced")
    return first.view_() if others else first


@_implements("DataFrame")
def _frame(data: Any = None, index: object = None, columns: Any = None, dtype: object = None) -> Frame:
    if isinstance(data, TracedArray) and data.ndim in (1, 2) and isinstance(columns, list | tuple | Index):
        table, labels = data if data.ndim == 2 else data[:, None], list(labels_index(known(list(columns))))
        sizes.require_equal(table.dims[1], len(labels), Deoptimize("the columns do not match the data"))
        data, columns = {label: table[:, position] for position, label in enumerate(labels)}, None
    if not isinstance(data, dict | None) or columns is not None:
        refuse("only a dict, or an array with the labels of its columns, can be traced as the data of a frame")
    items = dict(data or {})
    rows = _common_index(list(items.values())) if index is None else _as_index(index)
    sizes.require_at_least(rows.size_, 1 - bool(items), Deoptimize("a frame has neither rows nor columns"))
    made = {label: _in_dtype(frames.as_column(x, rows).copy(), dtype) for label, x in items.items()}
    return frames.made_frame(made, rows, is_packed=True)


@_implements("DataFrame.from_dict")
def _from_dict(cls: type, data: object, *, dtype: object = None) -> Any:
    if cls is not runtime.pandas().DataFrame or not isinstance(data, dict):
        refuse("`from_dict` cannot be traced with these arguments")
    return _frame(data, dtype=dtype)


@_implements("concat")
def _concat(objs: object, *, axis: object = 0) -> Frame:
    is_listed = isinstance(objs, list | tuple) and all(isinstance(x, Labelled) for x in objs)
    if not is_listed or known(axis) not in (1, "columns"):
        refuse("only Series and frames side by side can be traced in `concat`")
    parts: list[Any] = list(objs)  # type: ignore[call-overload]
    index = _common_index(parts)
    for frame in (x for x in parts if isinstance(x, Frame)):
        frame.require_plain_labels_()
    pairs = [pair for x in parts for pair in (x.items() if isinstance(x, Frame) else [(x.name, x.lazy_copy_())])]
    labels_index([label for label, _ in pairs])
    return frames.made_frame(dict(pairs), index.view_())


def _moment(name: str, /, *args: object, **kwargs: object) -> Any:
    """A `Timestamp` or a `Timedelta` of constants, which guards can combine with an index of times."""
    args, kwargs = known((args, kwargs))
    # Text that does not begin with a date, such as "now" or "10:30", depends on the clock.
    texts = [x for x in (*args[:1], kwargs.get("ts_input")) if isinstance(x, str) and name == "Timestamp"]
    is_plain = all(isinstance(x, str | int | float | datetime.tzinfo | None) for x in leaves((args, kwargs)))
    if not is_plain or not all(re.match(r"\d{4}-\d", text) for text in texts):
        refuse(f"pandas.{name} cannot be traced on these arguments")
    moment = getattr(runtime.pandas(), name)(*args, **kwargs)
    return boundary().admit(moment, Constant(moment).named(repr(moment)))


def _is_missing(is_wanted: bool, obj: Any) -> Any:
    if isinstance(obj, Labelled):
        return obj.isna() if is_wanted else obj.notna()
    if obj is None or isinstance(obj, str):
        return (obj is None) is is_wanted
    if arithmetic.is_scalar(obj):
        return truth(obj != obj if is_wanted else obj == obj)
    values = obj.values_ if isinstance(obj, Index) else obj
    if not isinstance(values, TracedArray) or not values.ndim:
        refuse("`isna` cannot be traced on this object")
    return values != values if is_wanted else values == values


for _name in ("Timestamp", "Timedelta"):
    _implements(_name)(functools.partial(_moment, _name))
_implements("isna")(functools.partial(_is_missing, True))
_implements("notna")(functools.partial(_is_missing, False))
