"""The scopes in the names of a file's nodes, such as `block_6/attention/softmax`, by which viewers group them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import TypeVar

from tracer.backends.standard.names import Names
from tracer.ir.graph import Source

_Scope = TypeVar("_Scope", bound=Hashable)


def unbroken(paths: Sequence[tuple[_Scope, ...]]) -> list[tuple[_Scope, ...]]:
    """The paths of nodes in running order, changed so that each scope is one run. Folded, it then leaves no cycle.

    A node between two of one scope joins it. Of a scope that another interrupts, only the longest run stays.
    """
    result, pending = list(paths), [(range(len(paths)), 0)]
    while pending:
        span, depth = pending.pop()
        inner = [n for n in span if len(result[n]) > depth]
        longest: dict[_Scope, range] = {}
        for scope, members in itertools.groupby(inner, lambda n, depth=depth: result[n][depth]):  # type: ignore[misc]
            run = list(members)
            longest[scope] = max(longest.get(scope, range(0)), range(run[0], run[-1] + 1), key=len)
        homes = {n: scope for scope, kept in longest.items() for n in kept}
        for n in span:
            deeper = result[n][depth + 1 :] if n in homes else ()
            result[n] = (*result[n][:depth], *([homes[n]] if n in homes else []), *deeper)
        pending += [(kept, depth + 1) for kept in longest.values()]
    return result


class Scopes:
    """Names each call of a Python function after it. Later calls from the same scope get a number."""

    def __init__(self) -> None:
        self._prefixes: dict[tuple[tuple[str, int], ...], str] = {(): ""}
        self._names = Names()

    def prefixes(self, sources: Sequence[Source | None]) -> list[str]:
        """What the name of each node starts with, given their lines in running order."""
        return [self._prefix(path) for path in unbroken([source.scopes if source else () for source in sources])]

    def _prefix(self, path: tuple[tuple[str, int], ...]) -> str:
        if path not in self._prefixes:
            self._prefixes[path] = self._names.unique(self._prefix(path[:-1]) + path[-1][0]) + "/"
        return self._prefixes[path]
