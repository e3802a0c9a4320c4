"""Finds out whether two arrays at different addresses are the same bytes of one file, which was mapped twice."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tracer.ir.graph import Array


class _Place(NamedTuple):
    """The file behind a map, and what to add to an address to get a position in it. Each is None if it is unknown."""

    file: object
    shift: int | None


_places: weakref.WeakKeyDictionary[mmap.mmap, _Place] = weakref.WeakKeyDictionary()


def share_a_file(a: Array, b: Array) -> bool:
    """Whether the arrays lie in two maps that may show the same part of one file."""
    if not (first := _map_of(a)) or not (second := _map_of(b)) or first[0] is second[0] or not (a.size and b.size):
        return False
    one, other = _place(*first, a), _place(*second, b)
    if one.file is not None and other.file is not None and one.file != other.file:
        return False
    if one.shift is None or other.shift is None:
        return True
    (a_start, a_end), (b_start, b_end) = byte_bounds(a), byte_bounds(b)
    return a_start + one.shift < b_end + other.shift and b_start + other.shift < a_end + one.shift


def in_different_maps(arrays: Mapping[int, Array]) -> Iterator[tuple[int, int]]:
    """The keys of each two arrays that lie in maps, but not in the same one."""
    by_map: dict[int, list[int]] = {}
    for key, array in arrays.items():
        if found := _map_of(array):
            by_map.setdefault(id(found[0]), []).append(key)
    for first, second in itertools.combinations(by_map.values(), 2):
        yield from itertools.product(first, second)


def _map_of(array: Array) -> tuple[mmap.mmap, str | None] | None:
    """The map that holds an array's memory, if one does, and the name of its file, if NumPy knows it."""
    item: object = array
    name = None
    while item is not None and not isinstance(item, mmap.mmap):
        name = item.filename if isinstance(item, np.memmap) else name
        item = item.obj if isinstance(item, memoryview) else getattr(item, "base", None)
    return None if item is None else (item, name)


def _place(mapping: mmap.mmap, name: str | None, array: Array) -> _Place:
    if mapping not in _places:
        _places[mapping] = _listed_place(array.ctypes.data) or _named_place(name)
    return _places[mapping]


def _listed_place(address: int) -> _Place | None:
    """Asks Linux, which also knows the files that have no name, or have been renamed since they were mapped."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as listing:
        for line in listing:
            span, _, offset, device, inode = line.split()[:5]
            start, end = (int(part, 16) for part in span.split(b"-"))
            if start <= address < end:
                return _Place((device, inode), int(offset, 16) - start) if int(inode) else _Place(object(), None)
    return None


def _named_place(name: str | None) -> _Place:
    with contextlib.suppress(OSError):
        if name is not None and (status := os.stat(name)).st_ino:
            return _Place((status.st_dev, status.st_ino), None)
    return _Place(None, None)
