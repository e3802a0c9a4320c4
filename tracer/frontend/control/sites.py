"""Decides which dicts and sets are hash tables of the graph, by their *sites*: the places in the source that make them.

Each starts as Python's own, which costs nothing at run time and can hold anything, but needs constant keys. If the
trace is refused on a line where one met a computed key, it starts again, and that site then makes a table.
"""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from types import CodeType
from typing import NamedTuple, TypeVar

from tracer.frontend.core.refusals import Unsupported
from tracer.frontend.core.user_code import TRACED_CODE, user_line
from tracer.ir.graph import Source

_T = TypeVar("_T")


class NeedsTables(BaseException):
    """The trace has to start again, now that more sites are known to make tables."""


class Site(NamedTuple):
    """An instruction of traced code."""

    code: CodeType
    offset: int

    @staticmethod
    def here() -> Site:
        frame = sys._getframe(1)
        while not dict.__contains__(frame.f_globals, TRACED_CODE) and frame.f_back:
            frame = frame.f_back
        return Site(frame.f_code, frame.f_lasti)

    def place(self) -> Hashable:
        """Its lines and columns, which unlike its offset stay the same when Python specializes the code."""
        return self.code.co_filename, next(itertools.islice(self.code.co_positions(), self.offset // 2, None))

    def makes_tables(self) -> bool:
        tables = _active.get().tables
        return bool(tables) and self.place() in tables

    def made(self, container: _T) -> _T:
        """Notes that a real dict or set comes from here, and returns it."""
        _active.get().origins[id(container)] = container, self
        return container

    def suspect(self, line: Source | None) -> None:
        """Notes that a table would help if the trace ends in a refusal on `line`."""
        _active.get().suspects.append((line, self))

    def demand_tables(self) -> None:
        _active.get().tables.add(self.place())
        raise NeedsTables


class Sites:
    """What the attempts at one trace have learnt about its sites."""

    def __init__(self) -> None:
        self.tables: set[Hashable] = set()
        # By id, each real container with its site.
        self.origins: dict[int, tuple[object, Site]] = {}
        self.suspects: list[tuple[Source | None, Site]] = []

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Wraps one attempt. Raises `NeedsTables` in place of a refusal that tables may avoid."""
        self.origins, self.suspects = {}, []
        token = _active.set(self)
        try:
            yield
        except Unsupported as refusal:
            if places := {site.place() for line, site in self.suspects if line == refusal.source} - self.tables:
                self.tables |= places
                raise NeedsTables from None
            raise
        finally:
            _active.reset(token)


_active: ContextVar[Sites] = ContextVar("sites")


def site_of(container: object) -> Site | None:
    """The site of a real dict or set, if it is known."""
    return _active.get().origins.get(id(container), (None, None))[1]


def suspect(container: object) -> None:
    """Notes that a table should replace `container` if the trace is refused on the present line."""
    if site := site_of(container):
        site.suspect(user_line())


@contextlib.contextmanager
def blaming(site: Site | None) -> Iterator[None]:
    """Wraps an operation that hashes keys for a real container from `site`, and is refused if one is computed."""
    try:
        yield
    except Unsupported as refusal:
        if site:
            site.suspect(refusal.source)
        raise
