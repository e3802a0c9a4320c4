"""Generates the loops of a nest. Each term is computed in the outermost loop in which it can be."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tracer.backends.kernels import arithmetic, costs, indexing
from tracer.backends.kernels.accumulators import Compaction, Fold, Search
from tracer.backends.kernels.llvm import Function, Reg
from tracer.backends.kernels.memory import Place, integer
from tracer.backends.kernels.terms import Buffer, Nest, Term, reachable
from tracer.backends.kernels.tuning import Tuning, varying
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol

# A term that costs this much is kept for later loops over the same row, not computed again.
_WORTH_KEEPING = 16


@dataclass
class _Scope:
    """The inside of a loop. `positions` holds the first lane's value of `vector`, the variable that has the lanes."""

    positions: dict[Symbol, Reg]
    values: dict[Term, Reg] = field(default_factory=dict)
    vector: Symbol | None = None
    lanes: int = 1
    # Terms that an inner loop has left in scratch memory, an element for each of its steps.
    rows: dict[tuple[Term, Symbol], Reg] = field(default_factory=dict)

    def lanes_of(self, term: Term) -> int:
        return self.lanes if self.vector in term.free else 1


def _invariants(roots: Iterable[Term], variables: Iterable[Symbol]) -> list[Term]:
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


class NestEmitter:
    """`scratch` is memory of the task's own. After `emit`, `scratch_bytes` tells how much of it the code needs."""

    def __init__(
        self, fn: Function, nest: Nest, tuning: Tuning, pointers: Mapping[Buffer, Reg], scratch: Reg | None = None
    ) -> None:
        self._fn, self._nest, self._tuning, self._pointers, self._scratch = fn, nest, tuning, pointers, scratch
        self._vector_bytes = fn.module.target.vector_bytes
        self._share: tuple[Symbol, Reg, Reg] | None = None
        self.scratch_bytes: Dim = 0

    def emit(self, sizes: Mapping[Symbol, Reg], share: tuple[Symbol, Reg, Reg] | None = None) -> None:
        """`share` limits one loop to a task's part: its variable, the task's number, and the number of tasks."""
        self._share = share
        self._outer_loops(self._nest.variables, _Scope(dict(sizes)))

    def _outer_loops(self, variables: Sequence[Symbol], scope: _Scope) -> None:
        roots = self._nest.roots
        if not variables:
            self._evaluate([arg for root in roots for arg in (root.args if root.op == "store" else [root])], scope)
            for root in roots:
                if root.op == "store":
                    self._store(root, scope)
            return
        variable, *inner = variables
        hoisted = _invariants(roots, variables)
        self._evaluate(hoisted, scope, following=None if inner else (variable, roots))
        lanes = 1
        if not inner and self._tuning.vectorises_stores():
            lanes = self._tuning.lanes(roots, variable, self._vector_bytes, reducing=False)

        def step(position: Reg, lanes: int) -> None:
            self._outer_loops(inner, self._enter(scope, hoisted, variable, position, lanes))

        self._sweep(variable, lanes, scope, step)

    def _sweep(self, variable: Symbol, lanes: int, scope: _Scope, step: Callable[[Reg, int], None]) -> None:
        fn, extent = self._fn, indexing.extent(variable)
        # The last vector may overlap the one before it, which spares a loop for the remainder.
        overlaps = lanes > 1 and extent % lanes != 0 and self._nest.is_repeatable and dims.proves(extent, lanes)
        length = integer(fn, extent, scope.positions)
        steps = integer(fn, (extent + (lanes - 1) * overlaps) // lanes, scope.positions)
        first, last, has_remainder = fn.constant(0), steps, fn.constant(0).eq(0)
        if self._share and self._share[0] == variable:
            _, task, tasks = self._share
            first, last, has_remainder = steps * task / tasks, steps * (task + 1) / tasks, tasks.eq(task + 1)
        with fn.loop(first * lanes, last * lanes, lanes) as position:
            step(fn.intrinsic("smin", position, length - lanes) if overlaps else position, lanes)
        if extent % lanes != 0 and not overlaps:
            with fn.when(has_remainder), fn.loop(steps * lanes, length) as position:
                step(position, 1)

    def _enter(self, scope: _Scope, hoisted: Iterable[Term], variable: Symbol, position: Reg, lanes: int) -> _Scope:
        inner = _Scope({**scope.positions, variable: position}, {term: scope.values[term] for term in hoisted})
        if lanes > 1:
            inner.vector, inner.lanes = variable, lanes
        elif scope.vector != variable:
            inner.vector, inner.lanes = scope.vector, scope.lanes
        for (term, along), row in scope.rows.items():
            if along == variable:
                inner.values[term] = Place(row, term.dtype, position, lanes).load()
        return inner

    def _evaluate(
        self, roots: Sequence[Term], scope: _Scope, following: tuple[Symbol, Sequence[Term]] | None = None
    ) -> None:
        """Computes terms in waves: reductions that do not wait for one another share their loops."""
        needed: dict[Term, Sequence[Term]] = {}
        pending = list(roots)
        while pending:
            if (term := pending.pop()) not in needed and term not in scope.values:
                needed[term] = _invariants(term.args, [term.variable]) if term.variable else term.args
                pending += needed[term]
        wave: dict[Term, int] = {}
        for term in sorted(needed, key=lambda term: term.order):
            wave[term] = max((wave.get(arg, 0) for arg in needed[term]), default=0) + bool(term.variable)

        def turn(term: Term) -> tuple[int, bool, str, bool]:
            loop = (term.variable.name, scope.lanes_of(term) > 1) if term.variable else ("", False)
            return wave[term], not term.variable, *loop

        groups = [list(group) for _, group in itertools.groupby(sorted(wave, key=turn), turn)]
        for number, group in enumerate(groups):
            if variable := group[0].variable:
                later = [arg for rest in groups[number + 1 :] for t in rest if t.variable == variable for arg in t.args]
                later += following[1] if following and following[0] == variable else ()
                self._reduce(group, variable, scope, later)
            else:
                for term in group:
                    scope.values[term] = self._compute(term, scope)

    def _reduce(self, group: list[Term], variable: Symbol, scope: _Scope, later: Sequence[Term]) -> None:
        fn, extent = self._fn, indexing.extent(variable)
        bodies, outer_lanes = [term.args[0] for term in group], scope.lanes_of(group[0])
        lanes = 1
        if outer_lanes == 1 and self._tuning.vectorises_reductions(group, variable):
            lanes = self._tuning.lanes(bodies, variable, self._vector_bytes, reducing=True)
        states = [self._state(term, scope, lanes) for term in group]
        hoisted = _invariants(bodies, [variable])
        kept = {} if scope.lanes > 1 else self._rows_to_keep(bodies, later, variable, scope)

        def step(position: Reg, lanes: int, fresh: Reg | None = None) -> None:
            inner = self._enter(scope, hoisted, variable, position, lanes)
            self._evaluate([*bodies, *kept], inner)
            for term, row in kept.items():
                Place(row, term.dtype, position, lanes).store(inner.values[term])
            for term, state in zip(group, states):
                state.add(inner.values[term.args[0]], position + fn.vector(range(lanes), "i64"), fresh)
                if term.address and not isinstance(state, Compaction):
                    self._place(term, inner, outer_lanes).store(state.result())

        length, whole = (integer(fn, dim, scope.positions) for dim in (extent, extent // lanes * lanes))
        with fn.loop(0, whole, lanes) as position:
            step(position, lanes)
        overlaps = extent % lanes != 0 and dims.proves(extent, lanes)
        if overlaps:
            step(length - lanes, lanes, length - lanes + fn.vector(range(lanes), "i64") >= whole)
        for state in states if lanes > 1 else ():
            state.merge_lanes()
        if extent % lanes != 0 and not overlaps:
            with fn.loop(whole, length) as position:
                step(position, 1)
        scope.values.update((term, state.result()) for term, state in zip(group, states))
        scope.rows.update(((term, variable), row) for term, row in kept.items())

    def _state(self, term: Term, scope: _Scope, lanes: int) -> Fold | Search | Compaction:
        if term.op == "flatnonzero" and term.address and term.address.buffer:
            size = integer(self._fn, term.address.offset, scope.positions)
            return Compaction(self._pointers[term.address.buffer], size)
        return (Search if term.op.startswith("arg") else Fold)(self._fn, term, scope.lanes_of(term) * lanes, lanes)

    def _rows_to_keep(
        self, bodies: Sequence[Term], later: Sequence[Term], variable: Symbol, scope: _Scope
    ) -> dict[Term, Reg]:
        if self._scratch is None or not later:
            return {}
        computed = {t for t in reachable(bodies, lambda t: variable in t.free and not t.variable) if variable in t.free}
        rows = {}
        for term in reachable(later, lambda t: variable in t.free and t not in computed and not t.variable):
            if term in computed and (term, variable) not in scope.rows:
                parts = varying([term], variable)
                if (
                    sum(_WORTH_KEEPING if part.variable else costs.operation(part.op) for part in parts)
                    >= _WORTH_KEEPING
                ):
                    rows[term] = self._scratch.at(integer(self._fn, self.scratch_bytes, scope.positions))
                    self.scratch_bytes += (indexing.extent(variable) * term.dtype.itemsize + 63) // 64 * 64
        return rows

    def _compute(self, term: Term, scope: _Scope) -> Reg:
        if term.op == "constant":
            return arithmetic.literal(self._fn, term.detail, term.dtype)
        if term.op == "position":
            return self._offset_by_lane(term, scope)
        if term.op == "load":
            return self._place(term, scope, scope.lanes_of(term)).load()
        return arithmetic.compute(term, [scope.values[arg] for arg in term.args])

    def _store(self, term: Term, scope: _Scope) -> None:
        place, value = self._place(term, scope, scope.lanes), scope.values[term.args[0]]
        place.store(arithmetic.apply(term.detail, term.dtype, [place.load(), value]) if term.detail else value)

    def _symbols(self, term: Term, scope: _Scope) -> dict[Symbol, Reg]:
        assert term.address
        return {**scope.positions, **dict(zip(term.address.computed, (scope.values[t] for t in term.positions)))}

    def _offset_by_lane(self, term: Term, scope: _Scope) -> Reg:
        assert term.address
        symbols = self._symbols(term, scope)
        if scope.vector:
            symbols[scope.vector] += self._fn.vector(range(scope.lanes), "i64")
        return integer(self._fn, term.address.offset, symbols)

    def _place(self, term: Term, scope: _Scope, lanes: int) -> Place:
        assert term.address and term.address.buffer
        base = self._pointers[term.address.buffer]
        stride = term.stride(scope.vector) if scope.vector and lanes > 1 else 1
        if stride is None:
            return Place(base, term.dtype, self._offset_by_lane(term, scope), lanes)
        symbols = self._symbols(term, scope)
        step = stride if isinstance(stride, int) else integer(self._fn, stride, symbols)
        return Place(base, term.dtype, integer(self._fn, term.address.offset, symbols), lanes, step)
