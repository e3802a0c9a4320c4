"""An index from outside stays in Python, where guards compare it and compute what follows from it."""

from __future__ import annotations

import datetime
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.branches import genuine
from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.paths import Call, Constant, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import COMPARISONS, TracedArray, python_operator
from tracer.frontend.numpy.basics.operands import as_dim, is_integer, type_of
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Foreign, Proxy, python_type
from tracer.frontend.pandas import base, runtime
from tracer.frontend.pandas.base import Name, asked
from tracer.frontend.pandas.indexes import Index
from tracer.frontend.pandas.operands import unwritable
from tracer.ir.dims import Dim

# The members of an outside index that guards compute. They change nothing, and give the same result each time.
_PROPERTIES = frozenset(
    """year month day hour minute second microsecond nanosecond dayofyear day_of_year dayofweek day_of_week weekday
    quarter days_in_month daysinmonth is_leap_year is_month_start is_month_end is_year_start is_year_end asi8 days
    seconds tz tzinfo unit freqstr nlevels is_unique has_duplicates is_monotonic_increasing is_monotonic_decreasing
    start stop step""".split()
)
_METHODS = frozenset(
    "tz_convert tz_localize normalize floor ceil as_unit total_seconds to_julian_date get_level_values".split()
)
_CONSTANTS = (str, int, float, type(None), datetime.timedelta, np.generic, np.dtype, datetime.tzinfo)


class OutsideIndex(Index):
    """An index that guards can find or compute. `labels_` is set if they are the same in every call."""

    found_: Proxy
    labels_: tuple[str, ...] | None

    def __init__(self, kind: type, found: Proxy, size: Dim | None = None, labels: Sequence[str] | None = None) -> None:
        self.__dict__.update(found_=found, given_size_=size, labels_=labels and tuple(labels), names_=[], equal_to_=[])

    @property
    def size_(self) -> Dim:
        size: Dim | None = self.__dict__["given_size_"]
        path = Call(len, self.found_.path_).named(f"len({self.found_.path_.label})")
        return as_dim(boundary().admit(len(self.found_.real_), path)) if size is None else size

    def _ask(self, question: Callee, *operands: object, about: str) -> Any:
        return asked(question, self.found_, *operands, about=f"{about}, for {self.found_.path_.label}")

    def _is_numeric(self) -> bool:
        return base.is_numeric(self.dtype)

    @property
    def values_(self) -> TracedArray:
        real, path = self.found_.real_, self.found_.path_
        if not self._is_numeric():
            refuse(f"computing with {path.label}, a {type(real).__name__} of {real.dtype}, cannot be traced")
        values: TracedArray = boundary().admit(np.asarray(real), Call(np.asarray, path).named(f"{path.label}.values"))
        return values

    @property
    def name_(self) -> Name:
        names: list[Name] = self.__dict__["names_"]
        names += [] if names else [base.outside_name(self.found_)]
        return names[0]

    @property
    def dtype(self) -> Any:
        return self._ask(_DTYPE, about="the dtype")

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return runtime.itself if self is self.root_ else self.stands_for_.view, [self.found_], {}  # type: ignore[attr-defined]

    def counts_from_zero_(self) -> bool:
        return bool(self._ask(runtime.counts_from_zero, about="whether the labels count from zero"))

    def is_unique_(self) -> bool:
        return bool(self.is_unique)

    def has_label_(self, name: str) -> bool:
        if self._ask(hasattr, name, about=f"whether there is an attribute {name!r}"):
            self.refuse_(f"`{name}`")
        return False

    def holds_name_(self, name: str) -> bool:
        return bool(self._ask(runtime.holds_name, name, about=f"whether {name!r} is a label"))

    def _first_equal(self) -> OutsideIndex:
        """One index that stands for all that guards have found equal to this, so that no two are compared again."""
        found: list[OutsideIndex] = self.__dict__["equal_to_"]
        return found[0]._first_equal() if found else self

    def equals_(self, other: Index) -> bool:
        if not isinstance(other, OutsideIndex):
            return other.equals_(self)
        a, b = self._first_equal(), other._first_equal()
        if a.root_ is not b.root_:
            if not a._ask(runtime.are_equal, b.found_, about=f"whether {b.found_.path_.label} has the same labels"):
                return False
            b.__dict__["equal_to_"].append(a)
        return True

    def is_named_like_(self, other: Index) -> bool:
        if isinstance(other, OutsideIndex) and self.root_ is not other.root_:
            return bool(self._ask(runtime.are_named_alike, other.found_, about="whether another is named alike"))
        return super().is_named_like_(other)

    def position_(self, label: object, may_add: bool = False) -> Any:
        if is_integer(label) and self.counts_from_zero_():
            return super().position_(label, may_add)
        if may_add and label not in self:
            refuse("adding a row cannot be traced")
        label = base.known(label)
        # Other indexes may take a string for a stretch of time, or for the first level of a label.
        is_exact = type(label) in (str, int, float) and self.stands_for_ is runtime.pandas().Index
        position = self._computed(self.stands_for_.get_loc, ".get_loc", self, label) if is_exact else None  # type: ignore[attr-defined]
        if not is_integer(position):
            refuse("looking up this label cannot be traced")
        return position

    def _computed(self, function: Callee, suffix: str, *args: object, **kwargs: object) -> Any:
        """Has guards compute `function(*args, **kwargs)`, where each argument is an outside index or a constant."""
        given, kwargs = list(map(_for_guards, args)), base.known(kwargs)
        if not all(isinstance(x, _CONSTANTS) for x in kwargs.values()):
            self.refuse_(f"`{suffix}` with these arguments")
        function = functools.partial(function, **kwargs) if kwargs else function
        operands = [x.path_ if isinstance(x, Proxy) else x for x in given]
        label = self.found_.path_.label + suffix
        try:
            result = function(*(x.real_ if isinstance(x, Proxy) else x for x in given))
        except Exception as error:
            failure = Call(runtime.error_of, function, *operands)
            current().guards.require(failure, "==", (type(error), error.args), f"{label} raises the same error")
            raise genuine(error) from None
        path = Call(function, *operands).named(label)
        if isinstance(result, datetime.tzinfo):
            asked(repr, Proxy(result, path), about=label)
            return result
        found = boundary().admit(result, path)
        # Each use gets an object of its own, as in pandas.
        if isinstance(found, TracedArray):
            return found.copy() if result.base is None else unwritable(found)
        return found.view_().shown_() if isinstance(found, Index) else found

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.stands_for_, name, None)
        if name in _PROPERTIES and member is not None and not callable(member):
            return self._computed(getattr, f".{name}", self, name)
        if name in _METHODS and callable(member):
            return lambda *args, **kwargs: self._computed(member, f".{name}(...)", self, *args, **kwargs)
        return super().__getattr__(name)

    def operate_(self, name: str, operands: Sequence[object]) -> Any:
        gives_range = self._is_range() and all(x is self or type_of(x) in (int, bool) for x in operands)
        if self._is_numeric() and (name in COMPARISONS or not gives_range):
            return super().operate_(name, operands)
        return self._computed(python_operator(name), f".__{name}__(...)", *operands)

    def astype(self, dtype: object) -> Any:
        if self._is_numeric() and not self._is_range():
            return super().astype(dtype)
        return self._computed(self.stands_for_.astype, ".astype(...)", self, base.numeric_dtype(dtype))  # type: ignore[attr-defined]

    def counted_(self) -> Any:
        return None if self.labels_ else super().counted_()

    def __iter__(self) -> Any:
        return iter(self.labels_) if self.labels_ else super().__iter__()

    def __contains__(self, label: object) -> bool:
        return bool(self._computed(operator.contains, ".__contains__(...)", self, label))

    def __getitem__(self, key: Any) -> Any:
        if self.labels_ and is_integer(key):
            return self.labels_[key]
        if isinstance(key, slice) and all(type(x) in (int, type(None)) for x in leaves(key)):
            return self._computed(_sliced, "[...]", self, *leaves(key))
        return super().__getitem__(key)

    def tolist(self) -> list[Any]:
        return list(self)


_DTYPE = operator.attrgetter("dtype")


def _for_guards(item: object) -> object:
    """An argument of a call that guards make: a constant, or the `Proxy` of an object that cannot change."""
    if isinstance(item, OutsideIndex):
        return item.found_
    if isinstance(item, Foreign) and isinstance(item.real_, datetime.date | datetime.timedelta | datetime.tzinfo):
        return item
    if not isinstance(item := base.known(item), _CONSTANTS):
        refuse(f"a {python_type(item).__name__} cannot be traced together with this index")
    return item


def _sliced(index: Any, *limits: int | None) -> Any:
    return index[slice(*limits)]


def labels_index(labels: Sequence[object]) -> OutsideIndex:
    """The index of some strings, which is made once and viewed by each call."""
    names = [label for label in labels if type(label) is str]
    if not names or len(set(names)) < len(labels):
        refuse("only distinct strings can be traced as the labels of new columns")

    def make() -> Index:
        real = runtime.pandas().Index(names)
        return OutsideIndex(type(real), Proxy(real, Constant(real).named("the labels")), len(names), names).view_()

    index: OutsideIndex = current().recall_at_top((OutsideIndex, *names), make)
    return index


def outside_index(real: object, path: Path, size: Dim | None = None) -> Index:
    guards = current().guards
    guards.require(Call(type, guards.follow(path)), "is", type(real), f"{path.label} is a {type(real).__name__}")
    return OutsideIndex(type(real), Proxy(real, path), size)
