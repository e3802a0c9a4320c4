"""The stand-in for a `set` that has computed members.

Python's order of iterating over a set follows from its own hashes and its history, so what depends on it is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch, negated, truth
from tracer.frontend.control.iterables import Counted, Generated
from tracer.frontend.control.schemas import Number
from tracer.frontend.control.sites import site_of
from tracer.frontend.core.dispatch import shallow
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.objects.proxies import python_type
from tracer.frontend.python import prelude
from tracer.frontend.python.dicts import Table, View, for_each
from tracer.frontend.python.tables import KEY

_ORDERED = "the order of a set that has computed members is known only to Python: use `sorted`"


def _members(source: object) -> object:
    return View(source._table, KEY) if isinstance(source, Set) else source


@shallow
def as_set(source: object) -> Set:
    if isinstance(source, Set):
        return source
    (made := Set()).update(source)
    return made


def _operator(method: Callable[[Set, Any], Any]) -> Callable[[Set, object], Any]:
    """Unlike the methods, the operators take only sets."""

    @shallow
    def apply(self: Set, other: object) -> Any:
        return method(self, as_set(other)) if python_type(other) in (set, frozenset) else self._refuse()

    return apply


class Set(Table):
    cls_ = set

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return set, [self._leaving(KEY)], {}

    def counted_(self) -> Counted:
        refuse(_ORDERED)

    def listed_(self) -> list[Any]:
        refuse(_ORDERED)

    def add(self, item: object, /) -> None:
        self._table.store(item, False)

    def discard(self, item: object, /) -> None:
        self._table.discard(item)

    def remove(self, item: object, /) -> None:
        self._table.require(item)
        self._table.discard(item)

    @shallow
    def _apply_to(self, source: object, method: Callable[[object], None]) -> None:
        for_each(_members(self.copy() if source is self else source), method)

    def update(self, *sources: object) -> None:
        for source in sources:
            self._apply_to(source, self.add)

    def difference_update(self, *sources: object) -> None:
        for source in sources:
            self._apply_to(source, self.discard)

    def union(self, *sources: object) -> Set:
        (made := self.copy()).update(*sources)
        return made

    def difference(self, *sources: object) -> Set:
        (made := self.copy()).difference_update(*sources)
        return made

    @shallow
    def intersection(self, source: object, /) -> Set:
        """Of two members that are equal, such as 1 and 1.0, Python keeps the smaller set's, or else the source's."""
        made = Set()

        def take(kept: object, other: Set) -> None:
            made.update(Generated(_members(kept), other.contains_))

        if python_type(source) in (set, frozenset):
            other = as_set(source)
            branch(other.count_() > self.count_(), lambda: take(self, other), lambda: take(other, self))
        else:
            take(source, self)
        return made

    def issuperset(self, source: object, /) -> Any:
        return negated(prelude.finds(Generated(_members(as_set(source)), element=self.contains_), False))

    def issubset(self, source: object, /) -> Any:
        return as_set(source).issuperset(self)

    def isdisjoint(self, source: object, /) -> Any:
        return negated(prelude.finds(Generated(_members(source), element=self.contains_), True))

    def _equals(self, other: Set) -> Any:
        return truth(self.count_() == other.count_()) & self.issuperset(other)

    def __ior__(self, other: object) -> Set:
        _operator(Set.update)(self, other)
        return self

    def __isub__(self, other: object) -> Set:
        _operator(Set.difference_update)(self, other)
        return self

    def _reflected(self, other: object) -> Any:
        """This may be `other |= self`, which has to change `other` itself. So that must be a table too."""
        if site := site_of(other):
            site.demand_tables()
        self._refuse()

    __or__, __and__, __sub__ = map(_operator, (union, intersection, difference))
    __le__, __ge__, __eq__ = map(_operator, (issubset, issuperset, _equals))  # type: ignore[assignment]
    __ne__ = _operator(lambda self, other: negated(self._equals(other)))  # type: ignore[assignment]
    __ror__ = __rand__ = __rsub__ = _reflected
    # Without this, Python would trace `a &= b` as `a = a & b`.
    __iand__ = Table._refuse


def _has_exact_sum(members: View) -> bool:
    schemas = [segment.item for segment in members.listed_()]
    return all(isinstance(schema, Number) and np.dtype(schema.kind).kind in "biu" for schema in schemas)


def in_any_order(original: Callee, traced: Callee) -> Callee:
    """Lets the traced form of `sorted`, `min`, `max` or `sum` take a set, where its order makes no difference."""

    @functools.wraps(traced)
    def function(*args: object, **kwargs: object) -> Any:
        if len(args) == 1 and isinstance(args[0], Set) and kwargs.get("key") is None and "start" not in kwargs:
            members = View(args[0]._table, KEY)
            args = (members,) if original is not sum or _has_exact_sum(members) else args
        return traced(*args, **kwargs)

    return function
