"""The stand-ins for a `dict`, a `defaultdict` and a `Counter` that have computed keys, and for their views."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from tracer.frontend.control import lists
from tracer.frontend.control.branches import branch
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.loops import for_loop
from tracer.frontend.control.schemas import Instance, Record
from tracer.frontend.control.segments import StackedSegment, are_values, has_segments
from tracer.frontend.control.snapshots import Hashed
from tracer.frontend.core.dispatch import Rebuilt, shallow
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import python_type
from tracer.frontend.python.sequences import contains, indexable, sorted_list
from tracer.frontend.python.tables import KEY, VALUE, HashTable

_MOST_UNROLLED = 3
_REAL_COLLECTIONS: tuple[type, ...] = (
    list,
    tuple,
    set,
    frozenset,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)


def for_each(iterable: Any, body: Callable[[Any], None]) -> None:
    """Traces `body` on each item. The numbers in a real collection are packed, so that the body is traced once."""
    if type(iterable) in _REAL_COLLECTIONS and not has_segments(iterable):
        items = list(iterable)
        iterable = [lists.packed(items)] if len(items) > _MOST_UNROLLED and are_values(items) else items
    for_loop(iterable, body, None)


class _Call(Rebuilt):
    """The result of a call that is made once the graph has run."""

    def __init__(self, function: Callee, *args: object) -> None:
        self._call = function, args

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return *self._call, {}


def _as_iterable(segment: StackedSegment) -> object:
    """The items of a segment, for a call after the run. Tuples are zipped, which is the fastest way to make them."""
    if isinstance(segment.item, Record) and segment.item.kind[0] is tuple and segment.item.parts:
        return _Call(zip, *map(_as_iterable, lists.fields_of(segment)))
    return [segment]


class _Kind(NamedTuple):
    """The key for a class of tables in a `Record` schema."""

    cls: type[Table]

    def _with_fields_(self, fields: dict[str, Any]) -> Table:
        return self.cls(HashTable(fields))


class Table(Hashed, Instance, Rebuilt):
    """The base of the stand-ins that keep their items in a `HashTable`. `cls_` is the type that they stand for."""

    cls_: ClassVar[type]

    def __init__(self, table: HashTable | None = None) -> None:
        self._table = table or HashTable()

    def _held_(self) -> list[Any]:
        return [self._table]

    def _fields_(self) -> tuple[Any, dict[str, Any]]:
        return _Kind(type(self)), self._table.fields

    def _leaving(self, part: int) -> object:
        return next((_as_iterable(lists.fields_of(entries)[part]) for entries in self._table.living()), ())

    def count_(self) -> Any:
        return self._table.size()

    def contains_(self, item: object) -> Any:
        return self._table.find(item).is_found

    def clear(self) -> None:
        self._table.clear()

    def copy(self) -> Self:
        return type(self)(self._table.copy())


class View(Hashed):
    """The keys, the values or the items of a table, as `parts` says."""

    def __init__(self, table: HashTable, *parts: int) -> None:
        self._table, self._parts = table, parts

    def _held_(self) -> list[Any]:
        return [self._table]

    def count_(self) -> Any:
        return self._table.size()

    def counted_(self) -> Counted:
        pick = operator.itemgetter(*self._parts)
        return self._table.counted(lambda key, value: pick({KEY: key, VALUE: value}))

    def listed_(self) -> list[Any]:
        picked = ([lists.fields_of(entries)[part] for part in self._parts] for entries in self._table.living())
        return [lists.zipped(parts) if parts[1:] else parts[0] for parts in picked]

    def contains_(self, item: object) -> Any:
        return self._table.find(item).is_found if self._parts == (KEY,) else contains(self.listed_(), item)


def _is_mapping(source: object) -> bool:
    return hasattr(python_type(source), "keys")


class Dict(Table):
    cls_: ClassVar[type] = dict

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return dict, [_Call(zip, self._leaving(KEY), self._leaving(VALUE))], {}

    def counted_(self) -> Counted:
        return self.keys().counted_()

    def listed_(self) -> list[Any]:
        return self.keys().listed_()

    def keys(self) -> View:
        return View(self._table, KEY)

    def values(self) -> View:
        return View(self._table, VALUE)

    def items(self) -> View:
        return View(self._table, KEY, VALUE)

    def __getitem__(self, key: object) -> Any:
        return self._table.require(key)

    def __setitem__(self, key: object, value: object) -> None:
        self._table.store(key, value)

    def __delitem__(self, key: object) -> None:
        self.pop(key)

    def get(self, key: object, default: object = None, /) -> Any:
        return self._table.get(key, lambda: default)

    def setdefault(self, key: object, default: object = None, /) -> Any:
        return self._table.store_default(key, lambda: default)

    def pop(self, key: object, /, *default: object) -> Any:
        value = self.get(key, *default) if default else self._table.require(key)
        self._table.discard(key)
        return value

    @shallow
    def _store_pair(self, pair: Any) -> None:
        key, value = lists.spelled_out(pair)
        self._table.store(key, value)

    @shallow
    def _store_all(self, source: Any) -> None:
        if _is_mapping(source) and python_type(source).__module__ not in ("builtins", "collections"):
            refuse(f"filling a dict that has computed keys from a {python_type(source).__name__} cannot be traced")
        for_each(source.items() if _is_mapping(source) else source, self._store_pair)

    def update(self, source: object = (), /, **named: object) -> None:
        self._store_all(source)
        self._store_all(named)


class DefaultDict(Dict):
    cls_ = collections.defaultdict

    @classmethod
    def making_(cls, factory: object) -> Self:
        made = cls()
        made._table.fields["factory"] = factory
        return made

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return collections.defaultdict, [self._table.fields["factory"], *super().rebuild_()[1]], {}

    def __getitem__(self, key: object) -> Any:
        factory = self._table.fields["factory"]
        return self._table.require(key) if factory is None else self._table.store_default(key, factory)


class Counter(Dict):
    cls_ = collections.Counter

    def rebuild_(self) -> tuple[Callee, Args, Kwargs]:
        return collections.Counter, [_Call(dict, *super().rebuild_()[1])], {}

    def __getitem__(self, key: object) -> Any:
        return self.get(key, 0)

    def __delitem__(self, key: object) -> None:
        self._table.discard(key)

    def _count_one(self, key: object) -> None:
        self[key] = self[key] + 1

    def _count_many(self, pair: tuple[object, Any]) -> None:
        self[pair[0]] = pair[1] + self[pair[0]]

    @shallow
    def _count_all(self, source: Any) -> None:
        if issubclass(python_type(source), Mapping):
            branch(self, lambda: for_each(source.items(), self._count_many), lambda: self._store_all(source))
        elif source is not None:
            for_each(source, self._count_one)

    def update(self, source: object = None, /, **named: object) -> None:
        self._count_all(source)
        self._count_all(named or None)

    def total(self) -> Any:
        return boundary().library.call(sum, (self.values(),), {})

    def most_common(self, n: Any = None) -> Any:
        ranked = sorted_list(self.items(), key=operator.itemgetter(1), reverse=True)
        return ranked if n is None else indexable(ranked)[: branch(n > 0, lambda: n, lambda: 0)]


# A `match` then treats the stand-in as a mapping.
Mapping.register(Dict)
