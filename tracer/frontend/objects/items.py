"""The stand-ins for the lists, dicts, strings and objects in a packed container. They read from its columns."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tracer.frontend.control.branches import negated, truth
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.lists import SHORT, part_of
from tracer.frontend.control.members import Packable, PackedItem, origin_of
from tracer.frontend.control.schemas import number_type
from tracer.frontend.control.snapshots import Sized
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import StandIn
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, TracedArray, from_dim
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.shapes import arranged, narrowed
from tracer.frontend.objects import instances
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.classes import class_path, defined, is_slot, require_absent
from tracer.frontend.objects.proxies import Proxy, python_type, require_unpatched
from tracer.ir.dims import Dim

_origin = PackedItem.origin_


def row_of(array: TracedArray, position: Dim) -> TracedArray:
    return arranged(narrowed(array, 0, position, 1, 1), range(1, array.ndim))


def are_same(a: Any, b: Any) -> Any:
    """`a is b`, for objects of one type. None if no packed container has a say in that."""
    if (first := origin_of(a)) is None and origin_of(b) is not None:
        return are_same(b, a)
    if number_type(a):
        return None
    if first and (second := origin_of(b)):
        return first == second or truth(
            first.column.identity(first.position) == second.column.identity(second.position)
        )
    path = b.path if isinstance(b, TracedArray) else b.path_ if isinstance(b, Proxy) else None
    if first and path:
        return truth(first.column.identity(first.position) == boundary().identity(path))
    # Such an item may have lost its origin in a region, or be one that the trace has also met by itself.
    is_doubtful = isinstance(a, tuple) or (first and python_type(a) in (tuple, str))
    if is_doubtful and any(x.kind is python_type(a) for x in boundary().columns):
        refuse("`is` cannot be traced on what may be a tuple or a string from a long container")
    return None


class Unknown(PackedItem):
    """An item of which nothing is known, not even its type. It can only be passed on."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse(f"this use of an item of {_origin(self).column.label}, a long container, cannot be traced")

    def __getattr__(self, name: str) -> Any:
        self._refuse()

    def known(self) -> Any:
        self._refuse()


_OPERATORS = [*COMPARISONS, *(prefix + name for name in BINARY_OPERATORS for prefix in ("", "r", "i"))]
for _name in [*_OPERATORS, *"bool len iter contains getitem setitem delitem hash repr format array setattr".split()]:
    setattr(Unknown, f"__{_name}__", Unknown._refuse)


class String(Unknown):
    """A string. It can be a key of an outside dict, and can be compared with constants."""

    def _answer(self, method: str, *args: object) -> Any:
        if not all(type(x) is str for x in args):
            self._refuse()
        column, position = _origin(self)
        return column.answers(method, *args).at(position)

    def __getattr__(self, name: str) -> Any:
        if name not in ("startswith", "endswith", "lower", "upper", "strip", "count"):
            self._refuse()
        return functools.partial(self._answer, name)

    def __eq__(self, other: object) -> Any:
        return self._answer("__eq__", other)

    def __ne__(self, other: object) -> Any:
        return self._answer("__ne__", other)

    def count_(self) -> Any:
        return self._answer("__len__")

    def contains_(self, part: object) -> Any:
        return self._answer("__contains__", part)

    __hash__ = Unknown._refuse


@Sequence.register
class Row(Unknown, Packable, Sized):
    """A list, or a tuple that is not a short record."""

    def count_(self) -> Any:
        column, position = _origin(self)
        return from_dim(column.length(position))

    def counted_(self) -> Counted | None:
        column, position = _origin(self)
        return None if column.fields else column.cells.counted(column.start(position), column.length(position))

    def segments_(self) -> list[Any]:
        column, position = _origin(self)
        length = column.length(position)
        if isinstance(length, int) and length <= SHORT:
            return list(self)
        return part_of(column.cells.segment(), column.start(position), 1, length)

    def plain_(self) -> Any:
        return _origin(self).column.kind(self.segments_())

    def _place(self, key: object, what: str) -> tuple[Any, Dim]:
        """The column and the position of the item at `key`."""
        column, position = _origin(self)
        place = indexing.position(key, column.length(position), IndexError(f"{what} out of range"))
        if column.fields:
            return column.fields[sizes.fixed(place)], position
        return column.cells, column.start(position) + place

    def __getitem__(self, key: object) -> Any:
        if isinstance(key, slice):
            self._refuse()
        column, position = self._place(key, f"{python_type(self).__name__} index")
        return column.at(position)

    def __setitem__(self, key: object, value: object) -> None:
        if isinstance(key, slice) or python_type(self) is not list:
            self._refuse()
        column, position = self._place(key, "list assignment index")
        column.store(position, value)

    def __len__(self) -> int:
        return operator.index(self.count_())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __add__(self, other: object) -> Any:
        return self.plain_() + (other.plain_() if isinstance(other, Row) else other)

    def __radd__(self, other: Any) -> Any:
        return other + self.plain_()


@Mapping.register
class Entries(Unknown):
    """A dict, whose keys must be constant strings or ints."""

    def _column(self, key: object) -> Any:
        if type(key := key.known() if isinstance(key, StandIn) else key) not in (str, int):
            self._refuse()
        return _origin(self).column.entry(key)

    def __getitem__(self, key: object) -> Any:
        if (column := self._column(key)) is None:
            raise KeyError(key)
        return column.at(_origin(self).position)

    def __setitem__(self, key: object, value: object) -> None:
        (self._column(key) or self._refuse()).store(_origin(self).position, value)

    def __contains__(self, key: object) -> bool:
        return self._column(key) is not None

    def get(self, key: object, default: object = None, /) -> Any:
        return self[key] if self._column(key) else default


class Instance(instances.PackedObject):
    """An instance of a class of the user's. Its methods and properties are traced as those of any other."""

    def _column_(self, name: str) -> Any:
        """The column of the instances' own attribute `name`, or None if they have no such attribute."""
        column, cls = _origin(self).column, self.cls_
        # A descriptor that a class gains later would come before the instance's own attribute.
        base, raw = defined(cls, name)
        require_absent(cls.__mro__, name, base)
        found = column.slot(name) if is_slot(cls, name) else column.has_dicts and column.entry(name, f".{name}")
        if found and base:
            label = f"{base.__name__}.{name}"
            members = class_path(base).attr("__dict__")
            if is_slot(cls, name):
                require_unpatched(members.item(name).named(label), raw)
            else:
                current().guards.require(Call(type, members.item(name)), "is", type(raw), f"{label} keeps its type")
        return found or None

    def _load_(self, name: str) -> Any:
        if column := Instance._column_(self, name):
            return column.at(_origin(self).position)
        return instances.class_attribute(self.cls_, name, self)

    def _store_(self, name: str, value: object) -> None:
        if not (column := Instance._column_(self, name)):
            refuse(f"giving the items of {_origin(self).column.label} the new attribute {name!r} cannot be traced")
        column.store(_origin(self).position, value)

    def __eq__(self, other: object) -> Any:
        if (equal := instances.PackedObject.__eq__(self, other)) is not NotImplemented:
            return equal
        if python_type(other) is not self.cls_:
            return NotImplemented
        return False if (same := are_same(self, other)) is None else same

    def __ne__(self, other: object) -> Any:
        if (unequal := instances.PackedObject.__ne__(self, other)) is not NotImplemented:
            return unequal
        return equal if (equal := Instance.__eq__(self, other)) is NotImplemented else negated(equal)

    def __hash__(self) -> int:
        refuse(f"an item of {_origin(self).column.label}, a long container, cannot be traced as a key")
