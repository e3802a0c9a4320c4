"""Python's operations on lists and tuples that hold segments, or that meet computed positions and values."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from tracer.frontend.control import lists
from tracer.frontend.control.branches import branch, negated, truth
from tracer.frontend.control.iterables import Counted, Generated
from tracer.frontend.control.lists import SHORT, holds_segments, packed, part_of, spelled_out
from tracer.frontend.control.members import Member, Packable
from tracer.frontend.control.schemas import Number, Record, Union, number_type, opened
from tracer.frontend.control.segments import StackedSegment, are_values, has_segments, length, segment_of
from tracer.frontend.control.sites import blaming, site_of
from tracer.frontend.control.snapshots import Hashed, Sized
from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import StandIn, Undecided, call, converting, leaves, method, shallow
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import Callee
from tracer.frontend.core.types import Integer
from tracer.frontend.core.values import (
    NUMBER_DTYPES,
    Traced,
    TracedArray,
    TracedNumber,
    from_dim,
    new_array,
    python_operator,
)
from tracer.frontend.numpy.basics import indexing
from tracer.frontend.numpy.basics.numbers import CONVERSIONS
from tracer.frontend.numpy.basics.operands import as_dim, is_integer, known_dim, require, tensor
from tracer.frontend.objects.containers import OutsideList, PackableDict
from tracer.frontend.objects.instances import PackedObject
from tracer.frontend.objects.items import Row, String, are_same
from tracer.frontend.objects.proxies import python_type
from tracer.frontend.python import grids, prelude
from tracer.frontend.python.attributes import attribute
from tracer.frontend.recording.recording import recording
from tracer.ir import dims
from tracer.ir.dims import Dim

_LONGEST_REPEATED, _MOST_CHOICES = 1000, 8
# Past these, a dict becomes a table: the steps of a loop whose index is a key, and the keys to search one by one.
_MOST_UNROLLED, _MOST_SEARCHED = 256, 32


def _is_computed(key: object) -> bool:
    return isinstance(key, Traced) and not isinstance(known_dim(key), int)


def _is_known_only_at_run_time(limit: object) -> bool:
    return _is_computed(limit) and ((dim := known_dim(limit)) is None or sizes.example(dim) is None)


def _wants_a_segment(items: Any, key: object) -> bool:
    """Whether a list that has no segments should be packed into one, to be indexed by `key` at run time."""
    if isinstance(key, slice):
        limits = filter(_is_known_only_at_run_time, (key.start, key.stop))
        return any(_wants_a_segment(items, limit) for limit in limits)
    return _is_computed(key) and bool(items) and are_values(items) and _stays_a_loop(items, key)


def _stays_a_loop(items: Any, key: object) -> bool:
    """Whether to index by `key` at run time. Not for a short list and the index of a short loop, which is unrolled."""
    dim, trace = known_dim(key), recording()
    is_brief = dim is not None and all(
        trace.is_loop_index(symbol) and dims.upper_bound(symbol.dim) < SHORT for symbol in dims.symbols(dim)
    )
    return not (is_brief and len(items) <= SHORT) and trace.packs_lists()


def _position(items: Sequence[object], key: object, what: str = "list index") -> Dim:
    return indexing.position(key, as_dim(length(items)), IndexError(f"{what} out of range"))


def _is_plain_item(items: Sequence[object], key: object) -> bool:
    """Whether Python's own `items[key]` is right, because no segment lies at `key` or on the way to it."""
    if type(key) is not int:
        return False
    passed = items[: key + 1] if key >= 0 else items[key:]
    return len(passed) == (key + 1 if key >= 0 else -key) and not has_segments(passed)


def _item(items: Any, key: Any) -> Any:
    if isinstance(items, OutsideList):
        if (found := items.item_(key)) is not NotImplemented:
            return found
        items = items.plain_()
    if isinstance(items, Row):
        if not isinstance(key, slice):
            return items[key]
        items = items.plain_()
    if isinstance(key, slice) and (has_segments(items) or _wants_a_segment(items, key)):
        segment = packed(items)
        part = part_of(segment, *indexing.window(key, segment.count))
        return tuple(part) if isinstance(items, tuple) else part
    if has_segments(items):
        return items[key] if _is_plain_item(items, key) else lists.item_of(items, _position(items, key))
    if not _is_computed(key):
        return items[key]
    grids.ask_for_grids(items, is_stored_in=False)
    kinds = set(map(number_type, items))
    if len(kinds) == 1 and (kind := kinds.pop()):
        picked = tensor(list(items))[key + 0]
        return CONVERSIONS[kind](picked) if kind in CONVERSIONS else picked
    if _wants_a_segment(items, key):
        return packed(items).at(_position(items, key))
    if 0 < len(items) <= _MOST_CHOICES and _is_known_only_at_run_time(key) and _stays_a_loop(items, key):
        return lists.item_of(items, _position(items, key))
    return items[key]


def _value(table: dict[Any, Any], key: object) -> Any:
    """`table[key]`. A computed int is looked up at run time if all the dict's keys are ints."""
    if isinstance(table, PackableDict) and table.has_column_for_(key):
        return table[key]
    if not (is_integer(key) and _is_known_only_at_run_time(key) and all(type(x) is int for x in table)):
        return table[key]
    if not _stays_a_loop(table, key):
        return table[key]
    if len(table) > _MOST_SEARCHED and (site := site_of(table)) and are_values(list(table.values())):
        site.demand_tables()
    position = prelude.position_of(list(table), key, alike)
    require(position >= 0, KeyError(key))
    return _item(list(table.values()), position)


def _splice(items: list[Any], start: Dim, stop: Dim, new: list[Any]) -> None:
    """`items[start:stop] = new`, for positions that may be symbolic."""
    count = as_dim(length(items))
    if start == stop == 0 or start == stop == count or (start, stop) == (0, count):
        items[len(items) if start == count else 0 : len(items) if stop == count else 0] = new
        return
    segment = packed(items)
    head = [lists.first_items(segment, start)] if stop == count else part_of(segment, 0, 1, start)
    items[:] = [*head, *new, *([] if stop == count else part_of(segment, stop, 1, count - stop))]


def _set_item(items: Any, key: Any, value: object) -> None:
    grids.ask_for_grids(items, is_stored_in=True)
    if isinstance(key, slice) and (has_segments(items) or holds_segments(value) or _wants_a_segment(items, key)):
        if not isinstance(items, list) or key.step is not None:
            refuse(StackedSegment.UNUSABLE)
        start, _, count = indexing.window(key, as_dim(length(items)))
        _splice(items, start, start + count, listed(value))
    elif isinstance(items, list) and (
        not _is_plain_item(items, key) if has_segments(items) else _wants_a_segment(items, key)
    ):
        position = _position(items, key, "list assignment index")
        if not are_values([value]):
            refuse("an array or an object is stored at a computed place of a list")
        items[:] = [lists.with_item(packed(items, value), position, value)]
    else:
        items[key] = value


@shallow
def _pop(items: list[Any], key: Any = -1, /) -> Any:
    if _is_plain_item(items, key) if has_segments(items) else not _wants_a_segment(items, key):
        return items.pop(key)
    items[:] = [segment := packed(items)]
    position = _position(items, key, "pop index")
    item = segment.at(position)
    _splice(items, position, segment.count if type(key) is int and key == -1 else position + 1, [])
    return item


def _delete(items: Any, key: Any) -> None:
    if not isinstance(items, list):
        del spelled_out(items)[key]
    elif not isinstance(key, slice):
        _pop(items, key)
    elif has_segments(items) or _wants_a_segment(items, key):
        _set_item(items, key, [])
    else:
        del items[key]


def _decided(operation: Callable[..., Any], items: Any, key: object, *more: object) -> Any:
    """Applies `_item`, `_set_item` or `_delete`, after branching on a container or a key that is undecided."""
    if isinstance(items, Undecided):
        return items.apply(lambda option: _decided(operation, option, key, *more))
    if isinstance(key, Undecided):
        return key.apply(lambda option: _decided(operation, items, option, *more))
    if _is_sequence(items):
        if isinstance(key, slice):
            indexing.require_integer_limits(key)
        return operation(items, key, *more)
    native: Any = {_item: operator.getitem, _set_item: operator.setitem, _delete: operator.delitem}[operation]
    is_searched = operation is _item and python_type(items) is dict and not isinstance(items, Hashed)
    return _hashing(items, _value if is_searched else native, items, key, *more)


def _follows_a_long_loop(key: object) -> bool:
    trace = recording()
    parts = [leaf.dim for leaf in leaves(key) if isinstance(leaf, TracedNumber) and leaf.dim is not None]
    return any(trace.is_loop_index(x) and dims.upper_bound(x.dim) > _MOST_UNROLLED for x in dims.symbols(*parts))


def _hashing(container: object, operation: Callee, /, *args: object, **kwargs: object) -> Any:
    """Calls an operation that hashes keys for `container`. If a key is computed, the next attempt has a table."""
    site = site_of(container)
    keys = args[1:2] if args and args[0] is container else args[:1]
    if site and _follows_a_long_loop(keys) and recording().packs_lists():
        site.demand_tables()
    with blaming(site):
        return operation(*args, **kwargs)


def hashing_method(owner: object, name: str) -> Callee:
    """A method of a real dict or set that the function made. A copy or a view shares its owner's site."""
    method, site = attribute(owner, name), site_of(owner)
    if site and name in ("copy", "keys"):
        return functools.partial(lambda method: site.made(method()), method)
    return functools.partial(_hashing, owner, method)


class _Subscripted:
    """Wraps a list, a tuple or a dict for one subscript, so that the key may be computed."""

    def __init__(self, items: object) -> None:
        self._items = items

    def __getitem__(self, key: object) -> Any:
        return _decided(_item, self._items, key)

    def __setitem__(self, key: object, value: object) -> None:
        _decided(_set_item, self._items, key, value)

    def __delitem__(self, key: object) -> None:
        _decided(_delete, self._items, key)


def _is_sequence(item: object) -> bool:
    return isinstance(item, list | tuple | Row) or python_type(item) is list


def _may_be_sequence(item: object) -> bool:
    return any(map(_is_sequence, opened([item])))


def indexable(item: object) -> Any:
    may_be_dict = any(python_type(option) in (dict, collections.defaultdict) for option in opened([item]))
    return _Subscripted(item) if (may_be_dict and not isinstance(item, Hashed)) or _may_be_sequence(item) else item


def _insert(items: list[Any], key: Any, item: object, /) -> None:
    if has_segments(items) or _wants_a_segment(items, key):
        start, _, _ = indexing.window(slice(key + 0, None), as_dim(length(items)))
        _splice(items, start, start, [item])
    else:
        items.insert(0 if not items and is_integer(key) else key, item)


def _reverse(items: list[Any]) -> None:
    items[:] = [
        y
        for x in reversed(items)
        for y in (part_of(x, x.count - 1, -1, x.count) if isinstance(x, StackedSegment) else [x])
    ]


@shallow
def alike(a: object, b: object) -> Any:
    """`a is b or a == b`, as containers compare their items.

    The graph cannot tell whether two NaNs are one object, so that case hands the call to Python.
    """
    if a is b:
        return True
    if any(isinstance(x, PackedObject) for x in (a, b)) and python_type(a) is python_type(b):
        return branch(False if (same := are_same(a, b)) is None else same, lambda: True, lambda: truth(a == b))
    if all(issubclass(number_type(x) or object, float | complex | np.inexact) for x in (a, b)):
        require(
            (a == a) | (b == b), Deoptimize("a container compares two NaNs, which are equal if they are one object")
        )
    if isinstance(a, TracedArray) and isinstance(b, TracedArray):
        refuse("a container compares arrays, which are equal if they are one object")
    return truth(compare("eq", a, b))


def _is_traced(*items: object) -> bool:
    return any(isinstance(leaf, StandIn) for leaf in leaves(items))


def compare(name: str, a: Any, b: Any) -> Any:
    """The comparison `name`, such as "lt". Lists and tuples that hold stand-ins are compared item by item."""
    relation = python_operator(name)
    if isinstance(a, Traced) or isinstance(b, Traced):
        return relation(a, b)
    if isinstance(a, Undecided) and _may_be_sequence(a):
        return a.apply(lambda option: compare(name, option, b))
    if isinstance(b, Undecided) and _may_be_sequence(b):
        return b.apply(lambda option: compare(name, a, option))
    own = {getattr(type(x), f"__{name}__") for x in (a, b)}
    if own in ({getattr(list, f"__{name}__")}, {getattr(tuple, f"__{name}__")}) and _is_traced(a, b):
        if name in ("eq", "ne"):
            unequal = truth(length(a) != length(b))
            differs = unequal if unequal is True else unequal | prelude.compared(a, b, _differ, alike)
            return differs if name == "ne" else negated(differs)
        return prelude.compared(a, b, functools.partial(compare, name), alike)
    lists.refuse_segments([a, b])
    return relation(a, b)


def _differ(a: object, b: object) -> Any:
    return negated(alike(a, b))


def contains(items: Any, item: object) -> Any:
    if isinstance(items, Hashed | PackableDict | String):
        return items.contains_(item)
    if isinstance(items, Row) or (isinstance(items, OutsideList) and items.column_()):
        return prelude.position_of(cast(Sequence[Any], items), item, alike) >= 0
    if type(items) not in (list, tuple):
        return _hashing(items, operator.contains, items, item)
    return prelude.position_of(items, item, alike) >= 0 if _is_traced(items, item) else item in items


def _index(items: Sequence[object], item: object, /, *limits: object) -> Any:
    if limits or not _is_traced(items, item):
        return spelled_out(items).index(item, *limits)
    position = prelude.position_of(items, item, alike)
    require(position >= 0, ValueError("the item is not in the list"))
    return position


def _remove(items: list[Any], item: object, /) -> None:
    _pop(items, _index(items, item))


def _count(items: Sequence[object], item: object, /) -> Any:
    return prelude.occurrences(items, item, alike) if _is_traced(items, item) else items.count(item)


def _keys_of(segment: StackedSegment) -> list[Any]:
    """The columns to sort a segment by, the most significant first."""
    if isinstance(segment.item, Record):
        return [key for field in lists.fields_of(segment) for key in _keys_of(field)]
    if isinstance(segment.item, Member) and segment.item.column.kind is str:
        return [segment.item.column.ranks().stacked()[new_array(segment.columns[0])]]
    options = segment.item.options if isinstance(segment.item, Union) else [segment.item]
    dtypes = {np.dtype(x.kind if isinstance(x, Number) else object) for x in options}
    if len(dtypes) > 1 or dtypes.pop().kind not in "biuf":
        refuse("only real numbers of one dtype, and tuples of them, can be sorted by computed values")
    key = new_array(segment.columns[-1])
    require(key == key, Deoptimize("where Python's sort puts a NaN depends on its very steps"))
    return [key]


def sorted_list(iterable: Iterable[object], /, *, key: Callee | None = None, reverse: Integer = False) -> list[Any]:
    items, reverse = listed(iterable), bool(operator.index(reverse))
    # A loop over a table knows that its keys are there, so `key=table.get` gives no None.
    keys = items if key is None else listed(Generated(iterable if isinstance(iterable, Hashed) else items, element=key))
    if not _is_traced(keys) and not has_segments(items):
        return [items[n] for n in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]
    # Equal items keep their order, also in reverse.
    way = slice(None, None, -1 if reverse else 1)
    segment, columns = packed(items), [column[way] for column in _keys_of(packed(keys))]
    order = call(np.lexsort, columns[::-1]) if len(columns) > 1 else np.argsort(columns[0], stable=True)
    order = call(np.arange, from_dim(segment.count))[way][order[: from_dim(segment.count)]][way]
    made = [lists.reordered(segment, order)]
    return list(spelled_out(made)) if isinstance(segment.count, int) and segment.count <= SHORT else made


def _sort(items: list[Any], **how: Any) -> None:
    items[:] = sorted_list(items, **how)


_METHODS: dict[str, Callable[..., Any]] = {
    function.__name__[1:]: function for function in (_pop, _insert, _reverse, _sort, _index, _count, _remove)
}


def _call_method(name: str, owner: object, /, *args: object, **kwargs: object) -> Any:
    if isinstance(owner, Undecided):
        return owner.apply(lambda option: _call_method(name, option, *args, **kwargs))
    if type(owner) is list:
        return _METHODS[name](owner, *args, **kwargs)
    return getattr(spelled_out(owner), name)(*args, **kwargs)


def positional_method(owner: object, name: str) -> Any:
    """`owner.name`, where `name` is that of a list method that depends on positions, such as `pop`."""
    if site_of(owner):
        return hashing_method(owner, name)
    is_list = type(owner) is list or (isinstance(owner, Undecided) and _may_be_sequence(owner))
    return functools.partial(_call_method, name, owner) if is_list else getattr(spelled_out(owner), name)


def listed(iterable: Any = (), /) -> list[Any]:
    """`list(iterable)`, by a loop where it is long."""
    if isinstance(iterable, Undecided):
        made: list[Any] = iterable.apply(listed)
        return made
    if isinstance(iterable, Hashed):
        return iterable.listed_()
    if isinstance(iterable, Packable):
        return list(cast(Iterable[Any], iterable)) if (segments := iterable.segments_()) is None else segments
    if isinstance(iterable, Sized):
        return list(iterable.plain_())
    is_long = isinstance(iterable, Counted | TracedArray) and _is_long(iterable)
    if isinstance(iterable, Generated) or (is_long and recording().packs_lists()):
        return grids.as_grid(prelude.collect(iterable), iterable)
    return list(iterable)


def _is_long(iterable: Counted | TracedArray) -> bool:
    count = iterable.count if isinstance(iterable, Counted) else (*iterable.dims, 0)[0]
    return not dims.proves(SHORT, count)


def _tolist(x: TracedArray) -> Any:
    if not x.ndim:
        return x.item()
    if not _is_long(x) or not recording().packs_lists():
        return [_tolist(row) for row in x]
    if x.ndim > 1:
        return prelude.collect(Generated(x, element=_tolist))
    kind = type(x.dtype.type().item())
    if x.dtype == np.uint64:
        require(x < 2**63, Deoptimize("a list holds an int past 64 bits"))
    return [segment_of(Number(kind), tensor(x, NUMBER_DTYPES[kind]).value)]


method("tolist")(converting(_tolist))


def repeated(items: list[Any], count: Any) -> Any:
    """`[item] * count`."""
    kind = number_type(items[0]) if len(items) == 1 and is_integer(count) else None
    if kind and (_is_computed(count) or count > _LONGEST_REPEATED) and recording().packs_lists():
        shape = (sizes.maximum(as_dim(count), 0),)
        return [segment_of(Number(kind), recording().broadcast_to(tensor(items[0]).value, shape))]
    return items * count
