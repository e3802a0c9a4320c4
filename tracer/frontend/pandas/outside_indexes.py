"""An index from outside stays in Python, where guards compare it and compute what follows from it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.paths import Call, Constant, Path
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.values import COMPARISONS, TracedArray, python_operator
from tracer.frontend.numpy.basics.operands import as_dim, is_integer, type_of
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Proxy
from tracer.frontend.pandas import base, runtime
from tracer.frontend.pandas.base import Name, asked
from tracer.frontend.pandas.guarded_calls import computed, is_computable, member
from tracer.frontend.pandas.indexes import Index
from tracer.ir.dims import Dim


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
        position = computed(self.stands_for_.get_loc, self, label) if is_exact else None  # type: ignore[attr-defined]
        if not is_integer(position):
            refuse("looking up this label cannot be traced")
        return position

    def __getattr__(self, name: str) -> Any:
        if is_computable(self.stands_for_, name):
            return member(self, self.stands_for_, name)
        return super().__getattr__(name)

    def operate_(self, name: str, operands: Sequence[object]) -> Any:
        gives_range = self._is_range() and all(x is self or type_of(x) in (int, bool) for x in operands)
        if self._is_numeric() and (name in COMPARISONS or not gives_range):
            return super().operate_(name, operands)
        return computed(python_operator(name), *operands)

    def astype(self, dtype: object) -> Any:
        if self._is_numeric() and not self._is_range():
            return super().astype(dtype)
        return computed(self.stands_for_.astype, self, base.numeric_dtype(dtype))  # type: ignore[attr-defined]

    def counted_(self) -> Any:
        return None if self.labels_ else super().counted_()

    def __iter__(self) -> Any:
        return iter(self.labels_) if self.labels_ else super().__iter__()

    def __contains__(self, label: object) -> bool:
        return bool(computed(operator.contains, self, label))

    def __getitem__(self, key: Any) -> Any:
        if self.labels_ and is_integer(key):
            return self.labels_[key]
        if type(key) is int and self.stands_for_ in (runtime.pandas().DatetimeIndex, runtime.pandas().TimedeltaIndex):
            return computed(operator.getitem, self, key)
        if isinstance(key, slice) and all(type(x) in (int, type(None)) for x in leaves(key)):
            return computed(_sliced, self, *leaves(key))
        return super().__getitem__(key)

    def tolist(self) -> list[Any]:
        return list(self)


_DTYPE = operator.attrgetter("dtype")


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
    guards.require(
        Call(type, guards.follow(path)), "is", type(real), f"{path.label} has the type {type(real).__name__}"
    )
    return OutsideIndex(type(real), Proxy(real, path), size)
