"""Notices a change to the fields of a user's pass, after which what it has compiled is out of date."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

_NUMBERS, _COLLECTIONS = (int, float, complex, np.generic), (list, tuple, set, frozenset)


def class_fields(cls: type) -> Iterator[tuple[type, str]]:
    """Each public attribute that is plain data, after the class that defines it."""
    for owner in cls.__mro__:
        for name, default in vars(owner).items():
            if not name.startswith("_") and not callable(default) and not hasattr(default, "__get__"):
                yield owner, name


def _fingerprint(value: Any) -> list[Any]:
    """Data by value, and any other object by identity."""
    marks: list[Any] = []
    pending, seen = [value], set()
    for item in pending:
        if isinstance(item, _NUMBERS):
            marks.append((type(item), repr(item)))  # Text, because 0.0 == -0.0 and NaN != NaN.
        elif isinstance(item, str):
            marks.append(item)
        elif isinstance(item, np.ndarray):
            marks.append((item.dtype, item.shape, item.tobytes()))
        elif id(item) in seen or (parts := _parts(item)) is None:
            marks.append((id(item), item))  # The item keeps its id taken.
        else:
            seen.add(id(item))
            marks.append((type(item), len(parts)))
            pending += parts
    return marks


def _parts(item: Any) -> list[Any] | None:
    if isinstance(item, _COLLECTIONS):
        return list(item)
    if isinstance(item, dict | SimpleNamespace):
        entries = item if isinstance(item, dict) else vars(item)
        return [*entries, *entries.values()]
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    return None


class Fields:
    """The fields of an instance and of its class, as they are now."""

    def __init__(self, instance: object) -> None:
        self._instance, self._of_class = instance, {name for _, name in class_fields(type(instance))}
        self._results: set[str] = set()
        self._first = self._now()

    def _now(self) -> dict[str, list[Any]]:
        names = self._of_class.union(vars(self._instance)) - self._results
        return {name: _fingerprint(getattr(self._instance, name, None)) for name in names}

    def are_unchanged(self) -> bool:
        return self._now() == self._first

    @contextmanager
    def running(self) -> Iterator[None]:
        """What a pass changes as it runs, such as a count, is a result. Watching that would compile for ever."""
        before = self._now()
        yield
        after = self._now()
        self._results |= {name for name in before | after if before.get(name) != after.get(name)}
        self._first = {name: marks for name, marks in self._first.items() if name not in self._results}
