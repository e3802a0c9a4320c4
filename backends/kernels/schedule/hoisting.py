"""Where among a nest's loops each term is computed, and which reductions share a loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Sequence

from tracer.backends.kernels.schedule.terms import Term
from tracer.ir.dims import Symbol


def invariants(roots: Iterable[Term], variables: Iterable[Symbol]) -> list[Term]:
    """The largest parts of `roots` that can be computed outside loops over `variables`."""
    found: set[Term] = set()
    pending = [(root, frozenset(variables)) for root in roots]
    seen = set(pending)
    while pending:
        term, bound = pending.pop()
        if term.free.isdisjoint(bound) and term.op != "store":
            found.add(term)
            continue
        inner = bound | {term.variable} if term.variable else bound
        unseen = {(arg, inner) for arg in term.args} - seen
        seen |= unseen
        pending += unseen
    return sorted(found, key=lambda term: term.order)


def waves(
    roots: Iterable[Term], known: Container[Term], kind: Callable[[Term], bool] = lambda _: False
) -> list[list[Term]]:
    """What has to be computed for `roots`, in order and in groups.

    A group is either plain terms, or reductions of one `kind` over one variable that do not wait for one another.
    """
    needed: dict[Term, Sequence[Term]] = {}
    pending = list(roots)
    while pending:
        if (term := pending.pop()) not in needed and term not in known:
            needed[term] = invariants(term.args, [term.variable]) if term.variable else term.args
            pending += needed[term]
    wave: dict[Term, int] = {}
    for term in sorted(needed, key=lambda term: term.order):
        wave[term] = max((wave.get(arg, 0) for arg in needed[term]), default=0) + bool(term.variable)

    def turn(term: Term) -> tuple[int, bool, str, bool]:
        loop = (term.variable.name, kind(term)) if term.variable else ("", False)
        return wave[term], not term.variable, *loop

    return [list(group) for _, group in itertools.groupby(sorted(wave, key=turn), turn)]
