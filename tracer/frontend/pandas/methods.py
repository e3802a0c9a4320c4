"""The methods that a Series and a frame both have. A frame applies them to each of its columns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import call, decided, shallow
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Callee, current
from tracer.frontend.core.values import COMPARISONS, TracedArray
from tracer.frontend.numpy.basics.operands import is_integer
from tracer.frontend.pandas import arithmetic, base, indexes, sharing, statistics
from tracer.frontend.pandas.base import PandasObject, known
from tracer.frontend.pandas.indexes import Index
from tracer.frontend.pandas.operands import as_numpy, operand
from tracer.ir.graph import BOOL


class Labelled(PandasObject):
    """A Series or a frame. `fields_` holds all that can change about it, where snapshots find it."""

    fields_: dict[str, Any]

    def map_(self, function: Callee, *others: object) -> Any:
        """Applies `function` to the values and to those of `others`, which have the same labels or none."""
        raise NotImplementedError

    def reduce_(self, function: Callee, axis: object) -> Any:
        """Applies `function`, which reduces the last axis of an array."""
        raise NotImplementedError

    def lazy_copy_(self, index: Index | None = None) -> Any:
        raise NotImplementedError

    def get_(self, key: object, is_positional: bool) -> Any:
        raise NotImplementedError

    def set_(self, key: object, value: object, is_positional: bool) -> None:
        raise NotImplementedError

    def take_over_(self, result: Any) -> None:
        """Replaces the values with those of `result`, which is not used again."""
        raise NotImplementedError

    def require_changeable_(self, is_write: bool = True) -> None:
        """Refuses a change that cannot be traced. `is_write` tells that it is one to elements."""
        refuse(f"changing a {self.stands_for_.__name__} that the function did not make cannot be traced")

    def require_axis_(self, axis: object) -> None:
        if known(axis) not in (None, 0, "index"):
            self.refuse_(f"axis={axis!r}")

    @property
    def index_(self) -> Index:
        return indexes.held_index(self.fields_["index"])

    @property
    def index(self) -> Index:
        return self.index_.shown_()

    @index.setter
    def index(self, index: object) -> None:
        self.require_changeable_(is_write=False)
        if not isinstance(index, Index):
            self.refuse_("setting `index` to anything but an index")
        sizes.require_equal(index.size_, self.size_, Deoptimize("a new index has another length"))
        self.fields_["index"] = index.held_()

    @property
    def values(self) -> TracedArray:
        return self.as_array_()

    def to_numpy(self, dtype: object = None, copy: bool = False) -> Any:
        return as_numpy(self.as_array_(), dtype, copy)

    def pipe(self, func: Callee, *args: object, **kwargs: object) -> Any:
        return func(self.lazy_copy_(), *args, **kwargs)

    def reindex(self, index: object, *, method: None = None) -> Any:
        if not isinstance(index, Index) or known(method) not in (None, "ffill", "pad", "bfill", "backfill", "nearest"):
            self.refuse_("`reindex` with these arguments")
        self.index_.require_equal_(index)
        if not self.index_.is_named_like_(index) or not self.index_.has_frequency_of_(index):
            self.refuse_("`reindex` to an index of another name or frequency")
        return self.lazy_copy_()

    def reset_index(self, *, drop: bool = False) -> Any:
        return self.lazy_copy_(indexes.default_index(self.size_)) if known(drop) else self.refuse_("keeping the index")

    def abs(self) -> Any:
        return abs(self)

    def isna(self) -> Any:
        return self.elementwise_(arithmetic.missing, [self])

    def notna(self) -> Any:
        return ~self.isna()

    isnull, notnull = isna, notna

    def round(self, decimals: int = 0) -> Any:
        return self.map_(lambda x: x if x.dtype == BOOL else call(np.round, x, known(decimals)))

    def _replacing(self, replace: Callee, others: list[object], inplace: object) -> Any:
        """Maps `replace`, which gets a function like `arithmetic.replaced` before the values and `others`."""
        if not known(inplace):
            return self.map_(functools.partial(replace, arithmetic.replaced), *others)
        self.require_changeable_()
        self.take_over_(base.settled(self.map_(functools.partial(replace, _overwritten), *others)))
        sharing.hide_exposed()
        return self

    def mask(self, cond: object, other: object = np.nan, *, inplace: bool = False) -> Any:
        return self._replacing(lambda put, x, c, y: put(x, _condition(c), y), [cond, other], inplace)

    def where(self, cond: object, other: object = np.nan, *, inplace: bool = False) -> Any:
        return self._replacing(lambda put, x, c, y: put(x, ~_condition(c), y), [cond, other], inplace)

    def fillna(self, value: object, *, inplace: bool = False) -> Any:
        def fill(put: Callee, x: TracedArray, y: object) -> Any:
            return _overwritten(x, arithmetic.missing(x), y) if x.dtype.kind == "f" else x

        @shallow
        def require_fill(value: object) -> None:
            if not arithmetic.is_scalar(value) and not (isinstance(value, Labelled) and value.ndim == self.ndim):
                self.refuse_("`fillna` with this value")

        require_fill(value)
        return self._replacing(fill, [value], inplace)

    def clip(self, lower: Any = None, upper: Any = None, *, inplace: bool = False) -> Any:
        if lower is None and upper is None:
            self.refuse_("`clip` without bounds")
        tests = [test for test, bound in ((np.less, lower), (np.greater, upper)) if bound is not None]

        def clipped(put: Callee, x: TracedArray, *bounds: Any) -> Any:
            if len(bounds) == 2 and all(map(arithmetic.is_scalar, bounds)):
                given = bounds
                bounds = branch(given[1] < given[0], lambda: given[::-1], lambda: given)
            result = x
            for test, bound in zip(tests, bounds):
                result = decided(functools.partial(limited, put, test, x), result, bound)
            return result

        def limited(put: Callee, test: np.ufunc, original: TracedArray, x: TracedArray, bound: object) -> Any:
            # pandas compares an array of bounds with the values as they were at first.
            is_first = isinstance(bound, TracedArray) and not known(inplace)
            return put(x, call(test, original if is_first else x, bound), bound)

        return self._replacing(clipped, [bound for bound in (lower, upper) if bound is not None], inplace)

    def shift(self, periods: int = 1, *, fill_value: object = None) -> Any:
        if fill_value is not None and not arithmetic.is_scalar(fill_value):
            self.refuse_("this `fill_value`")
        return self.map_(lambda x: statistics.shifted(x, _periods(periods), fill_value))

    def diff(self, periods: int = 1) -> Any:
        return self.map_(lambda x: statistics.difference(x, _periods(periods)))

    def pct_change(self, periods: int = 1) -> Any:
        return base.operate("truediv", self, self.shift(periods)) - 1

    def ffill(self) -> Any:
        return self.map_(statistics.filled_forward)

    def bfill(self) -> Any:
        return self.map_(lambda x: statistics.filled_forward(x[::-1])[::-1].copy())

    def count(self) -> Any:
        return self.reduce_(statistics.count, 0)


def _overwritten(values: TracedArray, mask: TracedArray, other: object) -> Any:
    return call(np.where, mask, arithmetic.fitted(other, values.dtype), values)


def _condition(mask: object) -> TracedArray:
    if not isinstance(mask, TracedArray) or mask.dtype != BOOL:
        refuse("only an array or a Series of bools can be traced as the condition of a pandas method")
    return mask


def _periods(periods: object) -> int:
    if not is_integer(periods):
        refuse("only one whole number of periods can be traced")
    return int(known(periods))


def _flag(flag: object) -> bool:
    if not isinstance(flag := known(flag), bool):
        refuse("`skipna` must be a bool")
    return flag


def _reduction(reduce: Callee) -> Callee:
    def method(self: Labelled, *, axis: object = 0, skipna: bool = True, **options: object) -> Any:
        return self.reduce_(lambda x: reduce(x, _flag(skipna), **options), axis)

    return method


def _running(ufunc: np.ufunc, neutral: float) -> Callee:
    def method(self: Labelled, axis: object = 0, skipna: bool = True) -> Any:
        self.require_axis_(axis)
        return self.map_(lambda x: statistics.running(ufunc, neutral, x, _flag(skipna)))

    return method


def _in_place(name: str) -> Callee:
    def method(self: Labelled, other: object) -> Labelled:
        self.require_changeable_(is_write=False)
        result = base.settled(base.operate(name, self, other))
        self.take_over_(result if result.ndim == self.ndim else self.refuse_("a frame as an operand"))
        return self

    return method


def _flexible(name: str) -> Callee:
    """Makes a method such as `add`. Its `fill_value` replaces a NaN that only one of the operands has."""

    def method(self: Labelled, other: object, *, fill_value: object = None, axis: object = None) -> Any:
        other = current().plain(other)
        is_by_rows = self.ndim == 1 or known(axis) not in (None, 1, "columns")
        if is_by_rows:
            self.require_axis_(axis)
        if isinstance(other, Index | list | tuple) or getattr(other, "ndim", 0) > self.ndim:
            self.refuse_(f"`{name}` with this operand")
        if is_by_rows and getattr(other, "ndim", 0) == 1 and (self.ndim > 1 or isinstance(other, TracedArray)):
            other = (
                self.map_(lambda _, column: column.copy(), Rows(other)) if self.ndim > 1 else operand(other, self.size_)
            )
        if fill_value is None:
            return base.operate(name, self, other)
        if not isinstance(other, Labelled) or other.ndim != self.ndim or not arithmetic.is_scalar(fill_value):
            self.refuse_("`fill_value` with this operand")

        def filled(x: TracedArray, y: TracedArray) -> Any:
            alone = arithmetic.missing(x) & ~arithmetic.missing(y)
            return _overwritten(x, alone, arithmetic.unboxed(fill_value)) if x.dtype.kind == "f" else x

        return self.elementwise_(lambda x, y: arithmetic.operate(name, filled(x, y), filled(y, x)), [self, other])

    return method


class Rows:
    """An operand of a frame's method that has an element for each row, where one for each column is the default."""

    def __init__(self, operand: object) -> None:
        self.operand = operand


for _name, _reduce in statistics.REDUCTIONS.items():
    setattr(Labelled, _name, _reduction(_reduce))
for _name, _parts in {
    **{"cumsum": (np.add, 0.0), "cumprod": (np.multiply, 1.0)},
    **{"cummin": (np.minimum, np.inf), "cummax": (np.maximum, -np.inf)},
}.items():
    setattr(Labelled, _name, _running(*_parts))
for _name in "add sub mul truediv floordiv mod pow and or xor".split():
    setattr(Labelled, f"__i{_name}__", _in_place(_name))
_FLEXIBLE = {name: name for name in ("add", "sub", "mul", "truediv", "pow", *COMPARISONS)}
for _alias, _name in (
    _FLEXIBLE | {"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv"}
).items():
    setattr(Labelled, _alias, _flexible(_name))
