"""What each call does with a packed container: it checks and copies the items, and afterwards stores what changed.

Guards call the functions that check. Each raises `Misfit` for items that are unlike those of the trace, which makes its
guard fail. None of them runs code of the user's.
"""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.runtime import unboxing
from tracer.frontend.core.values import NUMBER_DTYPES
from tracer.frontend.objects.classes import is_written_in_python, own_dict
from tracer.frontend.objects.overlap import are_apart
from tracer.ir.graph import Array, DType

# Items are copied if they have at most this many elements on average, or in all, provided that they are too many to
# unroll. One large object may be every item, so that the copy would be far larger than the original.
_MOST_IN_ITEM, _MOST_IN_ALL, _MOST_UNROLLED = 1024, 2**26, 256
_ABSENT = object()


class Misfit(Exception):
    """The items cannot be packed, or not in the way that a trace did."""


class Changed(NamedTuple):
    """The items that a call may change. It is among what guards find, so that a dry run knows what to restore."""

    items: list[Any]


def _require(condition: object) -> None:
    if not condition:
        raise Misfit


def _require_modest(count: int, elements: int) -> None:
    _require(elements <= max(count * _MOST_IN_ITEM, _MOST_IN_ALL * (count > _MOST_UNROLLED)))


def of_type(items: list[Any], kind: type) -> list[Any]:
    _require(unboxing.are_all(items, kind))
    return items


def numbers(items: list[Any], kind: type) -> Array:
    out = np.empty(len(items), np.dtype(kind))
    _require(unboxing.unbox(items, kind, out) == len(out))
    return out


def array_of_numbers(items: list[Any], dtype: DType | None) -> Any:
    """`np.array(items, dtype)`. Raises `ValueError` unless they are numbers, or nested lists and tuples of numbers."""
    level = items
    while (kinds := set(map(type, level))) and kinds <= {list, tuple}:
        level = list(itertools.chain.from_iterable(level))
    if not all(kind in NUMBER_DTYPES or issubclass(kind, np.number | np.bool) for kind in kinds):
        raise ValueError
    return np.array(items, dtype)


def tags(items: list[Any], *kinds: type) -> Array:
    """For each item, the position of its type among `kinds`."""
    found = unboxing.identities(list(map(type, items)))
    out = np.full(len(found), -1, np.int64)
    for position, kind in enumerate(kinds):
        out[found == id(kind)] = position
    _require(out.min(initial=0) == 0)
    return out


def some_numbers(items: list[Any], tagged: Array, dtype: DType, *kinds: type) -> Array:
    """The numbers among the items whose type has this dtype, and zeros for the others."""
    out = np.zeros(len(tagged), dtype)
    for position, kind in enumerate(kinds):
        if kind is not type(None) and np.dtype(kind) == dtype:
            _require(unboxing.unbox(items, kind, out) == np.count_nonzero(tagged == position))
    return out


def lengths(items: list[Any], kind: type) -> Array:
    if (found := unboxing.lengths(items, kind)) is None:
        raise Misfit
    return found


def common(sizes: Array) -> int:
    _require(len(sizes) and sizes.min() == sizes.max())
    return int(sizes[0])


def starts(sizes: Array) -> Array:
    ends: Array = np.cumsum(sizes)
    ends -= sizes
    return ends


def flattened(rows: list[Any], sizes: Array) -> list[Any]:
    _require_modest(len(rows), total := int(sizes.sum()))
    cells: list[Any] = functools.reduce(operator.iconcat, rows, [])
    _require(len(cells) == total)
    return cells


def every(cells: list[Any], start: int, step: int) -> list[Any]:
    return cells[start::step]


def parts(items: list[Any], getter: unboxing.Getter, key: object) -> list[Any]:
    try:
        found, missing = unboxing.each(items, getter, key)
    except AttributeError:
        raise Misfit from None
    _require(not missing)
    return found


def numbers_in(items: list[Any], getter: unboxing.Getter, key: object, kind: type) -> Array:
    """`numbers(parts(items, getter, key), kind)`."""
    out = np.empty(len(items), np.dtype(kind))
    if (count := unboxing.unbox_parts(items, getter, key, kind, out)) is None:
        return numbers(parts(items, getter, key), kind)
    _require(count == len(out))
    return out


def own_dicts(objects: list[Any]) -> list[Any]:
    return unboxing.each(objects, "own dict", None)[0]


def ranks(strings: list[str]) -> list[int]:
    return list(map(dict(zip(sorted(strings), itertools.count())).__getitem__, strings))


def all_lack(dicts: list[Any], key: object) -> bool:
    return unboxing.each(dicts, "dict item", key)[1] == len(dicts)


def values_of(mapping: dict[Any, Any], keys: list[Any]) -> list[Any]:
    _require(len(values := list(mapping.values())) == len(keys))
    return values


def are_in(mapping: dict[Any, Any], keys: list[Any]) -> list[bool]:
    return list(map(mapping.__contains__, keys))


def looked_up(mapping: dict[Any, Any], keys: list[Any]) -> list[Any]:
    values = list(map(mapping.get, keys, itertools.repeat(_ABSENT)))
    _require(id(_ABSENT) not in unboxing.identities(values))
    return values


def looked_up_or_any(mapping: dict[Any, Any], keys: list[Any]) -> list[Any]:
    """As `looked_up`, with the dict's first value for the keys that it lacks."""
    _require(mapping)
    return list(map(mapping.get, keys, itertools.repeat(next(iter(mapping.values())))))


def answers(strings: list[str], method: str, *args: object) -> list[Any]:
    return list(map(getattr(str, method), strings, *map(itertools.repeat, args)))


def shapes(arrays: list[Any], dtype: DType, ndim: int) -> Array:
    if (found := unboxing.shapes(arrays, dtype, ndim)) is None or not len(found):
        raise Misfit
    return found


def row_counts(sizes: Array) -> Array:
    return sizes[:, 0].copy()


def joined(arrays: list[Array], sizes: Array, dtype: DType, is_stacked: bool) -> Array:
    """The arrays of these shapes along a new first axis if `is_stacked`, and otherwise along their own."""
    rows, (first, *rest) = row_counts(sizes), sizes[0].tolist()
    _require((sizes == sizes[0])[:, 0 if is_stacked else 1 :].all())
    shape = (len(rows), first, *rest) if is_stacked else (int(rows.sum()), *rest)
    _require_modest(len(rows), functools.reduce(operator.mul, shape))
    unboxing.gather(arrays, rows, out := np.empty(shape, dtype))
    return out


def are_writeable(arrays: list[Array]) -> bool:
    return unboxing.shapes(arrays, arrays[0].dtype, arrays[0].ndim, are_writeable=True) is not None


def are_distinct(changed: Sequence[list[Any]], others: Sequence[list[Any]]) -> bool:
    """Whether each object in the `changed` lists occurs only once in all the lists."""
    own = np.sort(np.concatenate([*map(unboxing.identities, changed)]))
    if (own[1:] == own[:-1]).any():
        return False
    found = map(unboxing.identities, others if len(own) else ())
    return not any((own.take(own.searchsorted(ids), mode="clip") == ids).any() for ids in found)


def with_dicts(objects: Iterable[object]) -> list[Any]:
    """The objects, and the dicts that hold their attributes."""
    return [*objects, *(own_dict(x) for x in objects if type(x).__dictoffset__ and is_written_in_python(type(x)))]


def have_own_memory(written: Sequence[list[Array]], others: Sequence[list[Array]]) -> bool:
    """Whether each array in the `written` lists overlaps no other array in all the lists."""
    if all(unboxing.are_all(list(map(operator.attrgetter("base"), x)), type(None)) for x in (*written, *others)):
        return are_distinct(written, others)
    return are_apart([*itertools.chain(*written)], [*itertools.chain(*others)])


def _changes(old: Array, new: Array, kind: type) -> tuple[Array, list[Any]]:
    """A mask of the numbers that differ from `old`, and those numbers. They count as old from now on."""
    changed = new[mask := unboxing.differs(old, new)]
    old[...] = new
    return mask, changed.tolist() if kind in NUMBER_DTYPES else list(changed)


def _store(setter: Callable[[Any, Any, Any], None], *columns: Iterable[Any]) -> None:
    collections.deque(map(setter, *columns), 0)


def store_in_each(owners: list[Any], key: object, is_slot: bool, old: Array, new: Array, kind: type) -> None:
    """Stores a column of numbers under one key of each dict, or in one slot of each object."""
    if not is_slot and unboxing.store_changes(owners, key, kind, old, new):
        return
    mask, values = _changes(old, new, kind)
    chosen = owners if len(values) == len(owners) else itertools.compress(owners, mask.tolist())
    _store(object.__setattr__ if is_slot else operator.setitem, chosen, itertools.repeat(key), values)


def store_in_dict(mapping: dict[Any, Any], keys: list[Any], old: Array, new: Array, kind: type) -> None:
    mask, values = _changes(old, new, kind)
    mapping.update(zip(itertools.compress(keys, mask.tolist()), values))


def store_in_list(items: list[Any], old: Array, new: Array, kind: type) -> None:
    mask, values = _changes(old, new, kind)
    if len(values) == len(mask):
        items[: len(values)] = values
    else:
        _store(operator.setitem, itertools.repeat(items), np.flatnonzero(mask).tolist(), values)


def store_in_rows(rows: list[list[Any]], sizes: Array, old: Array, new: Array, kind: type) -> None:
    mask, values = _changes(old, new, kind)
    places, first = np.flatnonzero(mask), starts(sizes)
    owners = first.searchsorted(places, "right") - 1
    _store(operator.setitem, map(rows.__getitem__, owners.tolist()), (places - first[owners]).tolist(), values)


def store_in_arrays(arrays: list[Array], old: Array, new: Array) -> None:
    unboxing.scatter(arrays, old, new)
