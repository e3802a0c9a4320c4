"""Stand-ins for indexes. One from outside stays in Python, where guards compare it and compute what follows from it."""

from __future__ import annotations

import datetime
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.branches import genuine
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.schemas import Alternatives, identity_of
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided, call, leaves, mapped
from tracer.frontend.core.paths import Call, Constant, Path
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import COMPARISONS, TracedArray, from_dim, new_array, python_operator
from tracer.frontend.numpy.basics.creation import frozen
from tracer.frontend.numpy.basics.operands import array, as_dim, is_integer, matching, require, type_of
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Foreign, Proxy, python_type
from tracer.frontend.pandas import arithmetic, base, runtime
from tracer.frontend.pandas.base import Later, Name, PandasObject, asked, standing_for
from tracer.ir.dims import Dim
from tracer.ir.graph import BOOL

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
_MISALIGNED = "pandas would have to align indexes that differ, which cannot be traced"


class Index(PandasObject):
    """An index. Where pandas gives each result its own view of an index, they all hold the one stand-in `view_()`."""

    rank_ = 0
    # The index that this is a view of, or else itself.
    root_: Index

    def __new__(cls, kind: type, *args: object) -> Any:
        made: Index = object.__new__(standing_for(cls, kind))
        made.__dict__.update(root_=made, views_=[])
        return made

    def _clone(self) -> Index:
        clone = object.__new__(type(self))
        clone.__dict__.update(self.__dict__)
        return clone

    def view_(self) -> Index:
        views: list[Index] = self.__dict__["views_"]
        views += [] if views else [self._clone()]
        return views[0]

    def held_(self) -> Index:
        """The stand-in for a Series or a frame to hold, which is the same for all views."""
        return self if self is self.root_ else self.view_()

    def shown_(self) -> Index:
        """The stand-in for traced code to see."""
        return self.leaving_()

    def leaving_(self) -> Index:
        """The stand-in for the index of one result. No two views are taken for one object."""
        return self if self is self.root_ else self._clone()

    @property
    def values_(self) -> TracedArray:
        raise NotImplementedError

    @property
    def name_(self) -> Name:
        raise NotImplementedError

    def counts_from_zero_(self) -> bool:
        return False

    def is_unique_(self) -> bool:
        return self.counts_from_zero_()

    def holds_name_(self, name: str) -> bool:
        """Whether a Series on this index has the attribute `name` because it is a label."""
        return False

    def equals_(self, other: Index) -> bool:
        """Whether the labels are sure to be the same. False may also mean that this is not known."""
        if self.root_ is other.root_:
            return True
        return self.counts_from_zero_() and other.counts_from_zero_() and bool(sizes.equal(self.size_, other.size_))

    def require_equal_(self, other: Index) -> None:
        if not self.equals_(other):
            refuse(_MISALIGNED)

    def is_named_like_(self, other: Index) -> bool:
        is_same_type = self.stands_for_ is other.stands_for_
        return self.root_ is other.root_ or (is_same_type and self.name == other.name)

    def has_frequency_of_(self, other: Index) -> bool:
        return self.root_ is other.root_ or getattr(self, "freqstr", None) == getattr(other, "freqstr", None)

    def ufunc_(self, function: Callee, operands: Sequence[object]) -> Any:
        return computed_index(function(*(operand(x, self.size_, may_stretch=True) for x in operands)), self.name_)

    def position_(self, label: object) -> Any:
        """The position of a label that is there exactly once."""
        if not is_integer(label) or not self.counts_from_zero_():
            refuse("looking up this label cannot be traced")
        position: Any = label
        require((position >= 0) & (position < self.size), Deoptimize("a label is not in the index"))
        return position

    def as_array_(self) -> TracedArray:
        return unwritable(self.values_)

    def counted_(self) -> Counted:
        values = self.values_
        return Counted(self.size_, lambda position: values[from_dim(position)].item())

    def elementwise_(self, function: Callee, operands: Sequence[object]) -> Any:
        name = base.common_name([x.name_ for x in operands if isinstance(x, Index)])
        result = function(*(operand(x, self.size_, may_stretch=True) for x in operands))
        return computed_index(result, name)

    def map_(self, function: Callee) -> Any:
        return self.elementwise_(function, [self])

    def operate_(self, name: str, operands: Sequence[object]) -> Any:
        if name in COMPARISONS:
            return arithmetic.operate(name, *(operand(x, self.size_) for x in operands))
        if self._is_range() and all(x is self or type_of(x) in (int, bool) for x in operands):
            self.refuse_("arithmetic that gives another range")
        return super().operate_(name, operands)

    def _is_range(self) -> bool:
        return self.stands_for_ is runtime.pandas().RangeIndex

    def __getitem__(self, key: object) -> Any:
        if not is_integer(key):
            return Selection(self.stands_for_, self, selector(key, self.size_))
        return self.values_[key].item() if self._is_range() else self.values_[key]

    def __contains__(self, label: object) -> bool:
        self.refuse_("`in`")

    @property
    def name(self) -> object:
        return base.fixed_name(self.name_)

    @property
    def dtype(self) -> Any:
        return self.values_.dtype

    @property
    def values(self) -> TracedArray:
        return read_only_view(self.values_)

    @property
    def array(self) -> ExtensionArray:
        return standing_for(ExtensionArray, runtime.pandas().arrays.NumpyExtensionArray)(self.values_)

    def to_numpy(self, dtype: object = None, copy: bool = False) -> Any:
        return as_numpy(self.values, dtype, copy)

    def equals(self, other: object) -> bool:
        if not isinstance(other, Index) or not self.equals_(other):
            self.refuse_("comparing with an index that may differ")
        return True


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

    def position_(self, label: object) -> Any:
        if is_integer(label) and self.counts_from_zero_():
            return super().position_(label)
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


class ComputedIndex(Index):
    """An index of numbers that the graph has computed."""

    def __init__(self, kind: type, values: TracedArray, name: Name) -> None:
        self.__dict__.update(array_=values, given_name_=name)

    @property
    def values_(self) -> TracedArray:
        return self.__dict__["array_"]  # type: ignore[no-any-return]

    @property
    def name_(self) -> Name:
        return self.__dict__["given_name_"]  # type: ignore[no-any-return]

    @property
    def size_(self) -> Dim:
        return self.values_.dims[0]

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return runtime.new_index, [self.values_, base.rebuilt_name(self.name_)], {}


class DefaultIndex(Index):
    """The index that counts from zero, which pandas makes where none is given."""

    size_: Dim = 0
    name_: Name = base.UNNAMED

    def __init__(self, kind: type, size: Dim) -> None:
        self.__dict__.update(size_=size)

    @property
    def values_(self) -> TracedArray:
        return array(call(np.arange, self.size))

    def counts_from_zero_(self) -> bool:
        return True

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return runtime.pandas().RangeIndex._simple_new, [Later(range, self.size)], {}


class Selection(Index):
    """The part of the index `whole_` that the slice or the mask `key_` picks."""

    whole_: Index
    key_: slice | TracedArray
    size_: Dim = 0

    def __init__(self, kind: type, whole: Index, key: slice | TracedArray) -> None:
        size = call(np.empty, whole.size)[key].dims[0]
        self.__dict__.update(whole_=whole, key_=key, size_=size)

    @property
    def values_(self) -> TracedArray:
        return array(self.whole_.values_[self.key_])

    @property
    def name_(self) -> Name:
        return self.whole_.name_

    def holds_name_(self, name: str) -> bool:
        return self.whole_.holds_name_(name) and self.refuse_(f"`{name}`")

    def is_unique_(self) -> bool:
        return self.whole_.is_unique_()

    def is_picked_by_(self, key: slice | TracedArray) -> bool:
        """Whether `key` is the same as `key_`. Masks that may differ are compared at run time."""
        if isinstance(key, slice) or isinstance(self.key_, slice):
            return list(map(identity_of, leaves(key))) == list(map(identity_of, leaves(self.key_)))
        if key.value is not self.key_.value:
            require(key == self.key_, Deoptimize(_MISALIGNED))
        return True

    def equals_(self, other: Index) -> bool:
        if not isinstance(other, Selection) or self.root_ is other.root_:
            return self.root_ is other.root_
        return self.whole_.equals_(other.whole_) and self.is_picked_by_(other.key_)

    def shown_(self) -> Index:
        if self._is_range() and not isinstance(self.key_, slice):
            self.refuse_("the index of what a mask picks, whose type depends on the mask,")
        return super().shown_()

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return operator.getitem, [self.whole_, self.key_], {}


class ExtensionArray(PandasObject):
    """What `index.array` gives. It can only be an operand of a Series or an index, or be converted to an array."""

    rank_ = -1
    values_: TracedArray

    def __init__(self, values: TracedArray) -> None:
        self.__dict__.update(values_=values)

    @property
    def size_(self) -> Dim:
        return self.values_.dims[0]

    def as_array_(self) -> TracedArray:
        return unwritable(self.values_)


def default_index(size: Dim) -> Index:
    index: Index = current().recall((DefaultIndex, size), lambda: DefaultIndex(runtime.pandas().RangeIndex, size))
    return index.view_()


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


def computed_index(values: Any, name: Name) -> Any:
    if isinstance(values, tuple):
        return tuple(computed_index(part, name) for part in values)
    base.numeric_dtype(base.settled(values).dtype)
    return ComputedIndex(runtime.pandas().Index, values, name)


def held_index(index: Index | Undecided) -> Index:
    """The index of a Series or a frame. A branch that only took a view of it has left the labels as they were."""
    if isinstance(index, Alternatives) and len({id(x.root_) for x in index.options}) == 1:
        return index.options[0].view_()  # type: ignore[no-any-return]
    return base.settled(index)  # type: ignore[no-any-return]


def operand(x: Any, size: Dim, may_stretch: bool = False) -> Any:
    """A scalar as it is, and anything else as an array of `size` elements. Labels are not looked at."""
    x = x.values_ if isinstance(x, PandasObject) else arithmetic.as_scalar(x)
    if arithmetic.is_scalar(x):
        return x
    if type(x) is list and len({type_of(item) for item in x}) == 1 and type_of(x[0]) in (bool, int, float, np.float64):
        x = array(x)
    if not isinstance(x, TracedArray | np.ndarray) or x.ndim != 1 or not base.is_numeric(x.dtype):
        refuse("pandas can be traced only with real numbers, and with arrays of them that have one axis")
    x = array(x)
    if x.dims[0] == size or (may_stretch and x.dims[0] == 1):
        return x
    return new_array(matching(x.value, (size,), Deoptimize("the lengths of the operands of a pandas object differ")))


def selector(key: Any, size: Dim) -> Any:
    """A slice of positions as it is, or a mask as it is now."""
    if isinstance(key, slice) and all(x is None or is_integer(x) for x in leaves(key)):
        return mapped(arithmetic.as_scalar, key)
    mask = None if isinstance(key, slice | str | tuple) else operand(key, size)
    if not isinstance(mask, TracedArray) or mask.dtype != BOOL:
        refuse("only a mask, a slice of positions or one label can be traced as a key of a pandas object")
    return new_array(mask.value)


def unwritable(values: TracedArray) -> TracedArray:
    """Refuses later writes to the array of an index, which pandas allows though they would change the labels."""
    values.view_of.storage.escaped = "it was taken from an index"
    return values


def read_only_view(values: TracedArray, cause: str = "it was taken from a pandas object") -> TracedArray:
    """A read-only view of `values`. It can no longer be read once they have been written to."""
    view = frozen(values.value)
    mirror(view.view_of, values.view_of, cause)
    view.made_by(runtime.read_only, (values,), {})
    return view


def as_numpy(view: TracedArray, dtype: object, copy: object) -> Any:
    """`to_numpy` of an object whose `values` are `view`."""
    return call(np.array, view, dtype, copy=True if base.known(copy) else None)
