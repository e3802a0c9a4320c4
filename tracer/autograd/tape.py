"""The tape: the recorded calls, and the backward pass over them."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tracer.autograd.modes import changed
from tracer.ir.graph import Array

Pullback: TypeAlias = Callable[[list[Any]], Sequence[Any]]

_serials = itertools.count()


class Leaf(Protocol):
    """A parameter or a variable."""

    def _receive(self, gradient: Array, overwritten: set[int]) -> None:
        """Takes the gradient from one `backward()`.

        The leaves that this `backward()` reaches share the set `overwritten`. Each adds its id to it when a later
        `backward()` replaces its gradient, by which the others know that theirs are stale.
        """


class Entry:
    """One recorded call. `pullback` takes a cotangent for each result, and gives one, or None, for each source."""

    def __init__(self, results: Sequence[Any], sources: Sequence[Source | None], pullback: Pullback) -> None:
        self.serial, self.sources = next(_serials), sources
        self.types = [(y.shape, y.dtype) for y in results]
        self.pullback: Pullback | None = pullback


class Result(NamedTuple):
    entry: Entry
    position: int


Source: TypeAlias = Result | Leaf


def gradients(heads: Iterable[tuple[Source, Any]], keeps_tape: bool) -> dict[Leaf, Any]:
    """The gradient of each leaf that `heads` reach, which are pairs of a source and its cotangent.

    Entries are visited latest first, like the nodes of a graph, so that hooks fire in the same order when compiled.
    """
    found: dict[Any, Any] = {}
    pending: list[tuple[int, Entry]] = []
    met: set[Entry] = set()

    def add(source: Source | None, gradient: Array | None) -> None:
        if source is not None and gradient is not None:
            found[source] = found[source] + gradient if source in found else gradient
            if isinstance(source, Result) and source.entry not in met:
                met.add(source.entry)
                heapq.heappush(pending, (-source.entry.serial, source.entry))

    for source, seed in heads:
        add(source, seed)
    with changed(recording=False), np.errstate(all="ignore"):
        while pending:
            entry = heapq.heappop(pending)[1]
            if entry.pullback is None:
                raise RuntimeError("backward() has already used up this recording; pass retain_graph=True to keep it")
            seeds = [found.pop(Result(entry, n), None) for n in range(len(entry.types))]
            seeds = [np.zeros(*kind) if g is None else np.asarray(g, kind[1]) for g, kind in zip(seeds, entry.types)]
            for origin, gradient in zip(entry.sources, entry.pullback(seeds), strict=True):
                add(origin, gradient)
    for entry in () if keeps_tape else met:
        entry.pullback, entry.sources = None, ()
    return found
