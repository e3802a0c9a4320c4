"""What all stand-ins for indexes can do, and those for the indexes that a trace makes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.schemas import Alternatives, identity_of
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import Undecided, call, leaves
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import COMPARISONS, TracedArray, from_dim
from tracer.frontend.numpy.basics.operands import array, is_integer, require, type_of
from tracer.frontend.pandas import arithmetic, base, runtime
from tracer.frontend.pandas.base import Later, Name, PandasObject, standing_for
from tracer.frontend.pandas.operands import as_numpy, operand, read_only_view, selector, unwritable
from tracer.ir.dims import Dim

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

    def position_(self, label: object, may_add: bool = False) -> Any:
        """The position of a label that is there exactly once. With `may_add`, a missing one is no error in pandas."""
        if not is_integer(label) or not self.counts_from_zero_():
            refuse("looking up this label cannot be traced")
        position: Any = label
        require((position >= 0) & (position < self.size), Deoptimize("a row is added") if may_add else KeyError(label))
        return position

    def selection_(self, key: slice | TracedArray, is_taken: bool = False) -> Selection:
        return Selection(self.stands_for_, self, key, is_taken)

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
            return self.selection_(selector(key, self.size_)).shown_()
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
    """The part of the index `whole_` that the slice or the mask `key_` picks.

    With `is_taken_`, pandas takes the positions at which the mask is true, and finds a frequency if they are even.
    """

    is_taken_: bool
    whole_: Index
    key_: slice | TracedArray
    size_: Dim = 0

    def __init__(self, kind: type, whole: Index, key: slice | TracedArray, is_taken: bool) -> None:
        size = call(np.empty, whole.size)[key].dims[0]
        self.__dict__.update(whole_=whole, key_=key, size_=size, is_taken_=is_taken and not isinstance(key, slice))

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
        return runtime.taken if self.is_taken_ else operator.getitem, [self.whole_, self.key_], {}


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
    index: Index = current().recall_at_top(
        (DefaultIndex, size), lambda: DefaultIndex(runtime.pandas().RangeIndex, size)
    )
    return index.view_()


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
