"""Generates the loops of a nest. Each term is computed in the outermost loop in which it can be."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from tracer.backends.kernels import costs, indexing
from tracer.backends.kernels.cpu.accesses import Accesses, Scope
from tracer.backends.kernels.cpu.tuning import Tuning, varying
from tracer.backends.kernels.llvm import arithmetic
from tracer.backends.kernels.llvm.accumulators import LONGEST_FLOAT32_CHAIN, Compaction, Fold, Search
from tracer.backends.kernels.llvm.builder import Function, Reg, Variable
from tracer.backends.kernels.llvm.memory import Place, integer
from tracer.backends.kernels.rewrite.reductions import ROW_BLOCK
from tracer.backends.kernels.rewrite.searches import DECIDING
from tracer.backends.kernels.schedule.hoisting import invariants, waves
from tracer.backends.kernels.schedule.terms import Buffer, Nest, Term, reachable
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import BOOL, DType

# A term that costs this much is kept for later loops over the same row, not computed again.
_WORTH_KEEPING = 16
_TRANSPOSED_BAND, _REDUCED_BAND, _SHORT_LOOP = 64, 8, 4096
# A search of booleans asks whether it can stop after this many vectors.
_CHUNK_VECTORS, _SHORT_SEARCH = 4, 256
_State: TypeAlias = Fold | Search | Compaction


def _can_stop(term: Term, length: Dim) -> bool:
    """Whether a reduction is `any`, `all` or a search of booleans, and long and simple enough to stop early."""
    if term.op not in DECIDING or term.args[0].dtype != BOOL or not term.variable:
        return False
    parts = varying(term.args, term.variable)
    is_simple = not any(t.variable for t in parts) and sum(costs.operation(t.op) for t in parts) <= _WORTH_KEEPING
    # A search is slower than looking for its chunk first, while an `any` of one block is too brief to gain.
    return is_simple and not dims.proves(_SHORT_SEARCH if term.op.startswith("arg") else ROW_BLOCK, length)


def _last_lanes(count: Reg, lanes: int) -> Reg:
    return count.fn.vector(range(lanes, 0, -1), "i32") <= count.convert("trunc", "i32")


class NestEmitter:
    """`scratch` is memory of the task's own. After `emit`, `scratch_bytes` tells how much of it the code needs."""

    def __init__(
        self, fn: Function, nest: Nest, tuning: Tuning, pointers: Mapping[Buffer, Reg], scratch: Reg | None = None
    ) -> None:
        self._fn, self._nest, self._tuning, self._pointers, self._scratch = fn, nest, tuning, pointers, scratch
        self._share: tuple[Symbol, Reg, Reg] | None = None
        self._accesses, self._bands = Accesses(fn, nest, pointers, tuning.fronts()), dict[Symbol, tuple[Reg, Reg]]()
        self._is_streamed: Reg | None = None
        self.scratch_bytes: Dim = 0

    def emit(self, sizes: Mapping[Symbol, Reg], share: tuple[Symbol, Reg, Reg] | None = None) -> None:
        """`share` limits one loop to a task's part: its variable, the task's number, and the number of tasks."""
        self._share, scope, nest = share, Scope(dict(sizes)), self._nest
        if (cache := self._fn.module.target.last_cache_bytes) and (touched := self._tuning.streamed_bytes(cache)):
            self._is_streamed = integer(self._fn, touched[0], sizes) >= touched[1]
        self._outer_loops(nest.variables, scope)
        if self._is_streamed is not None:
            with self._fn.when(self._is_streamed):
                self._fn.fence()

    def _outer_loops(self, variables: Sequence[Symbol], scope: Scope) -> None:
        roots, tuning = self._nest.roots, self._tuning
        if not variables:
            self._evaluate([arg for root in roots for arg in (root.args if root.op == "store" else [root])], scope)
            self._accesses.store_all(scope, self._is_streamed)
            return
        variable, *inner = variables
        hoisted = invariants(roots, variables)
        self._evaluate(hoisted, scope, following=None if inner else (variable, roots))
        if variable == tuning.banded and variable not in self._bands:
            with self._band_by_band(variable, _TRANSPOSED_BAND, scope) as self._bands[variable]:
                self._outer_loops([*inner, variable], scope)
            return
        lanes, is_last = 1, variable == self._nest.variables[-1]
        if is_last and tuning.vectorises_stores():
            lanes = tuning.lanes(roots, variable, reducing=False)
        if is_last and lanes > 1 and self._scratch is not None and (columns := tuning.long_columns(lanes)):
            self._row_by_row(columns, variable, lanes, scope, hoisted)
            return

        def step(position: Reg, lanes: int, _: Reg) -> None:
            self._outer_loops(inner, self._enter(scope, hoisted, variable, position, lanes))

        self._sweep(variable, lanes, scope, step)

    def _own_steps(self, variable: Symbol, steps: Reg) -> tuple[Reg, Reg, Reg]:
        """This task's share of a loop's steps: the first, the end, and whether it is the last share."""
        if not self._share or self._share[0] != variable:
            return steps.like(0), steps, steps.eq(steps)
        _, task, tasks = self._share
        return steps * task / tasks, steps * (task + 1) / tasks, tasks.eq(task + 1)

    @contextmanager
    def _band_by_band(
        self, variable: Symbol, height: int, scope: Scope, is_shared: bool = True
    ) -> Iterator[tuple[Reg, Reg]]:
        """Gives the start and the end of each band of steps. With no steps at all there is still one band."""
        fn, length = self._fn, integer(self._fn, indexing.extent(variable), scope.positions)
        bands = fn.intrinsic("smax", (length + (height - 1)) / height, 1)
        first, last, _ = self._own_steps(variable, bands) if is_shared else (bands.like(0), bands, None)
        with fn.loop(first * height, last * height, height) as top:
            yield top, fn.intrinsic("smin", top + height, length)

    def _row_by_row(self, columns: list[Term], variable: Symbol, lanes: int, scope: Scope, hoisted: list[Term]) -> None:
        """Reduces the columns of a matrix a band of rows at a time, since walking down a column misses the cache.

        Between bands, the partial results are kept in scratch memory.
        """
        fn, down, rows = self._fn, columns[0].variable, dict[tuple[int, DType], Dim]()
        assert down
        with self._band_by_band(down, _REDUCED_BAND, scope, is_shared=False) as (top, bottom):

            def step(position: Reg, lanes: int, slot: Reg) -> None:
                inner, bodies = self._enter(scope, hoisted, variable, position, lanes), [t.args[0] for t in columns]
                self._evaluate(same := invariants(bodies, [down]), inner)
                states = [self._state(term, inner, 1) for term in columns]
                held = [pair for state in states for pair in state.variables]
                places = []
                for number, (value, dtype) in enumerate(held):
                    # The columns past the last whole vector may hold their states in another dtype.
                    if (number, dtype) not in rows:
                        rows[number, dtype] = self._reserve(indexing.extent(variable) + lanes, dtype)
                    places.append((value, Place(self._row(rows[number, dtype], scope), dtype, slot, lanes)))
                with fn.when(top > 0):
                    for value, place in places:
                        value.set(place.load())
                with fn.loop(top, bottom) as row:
                    self._accumulate(columns, states, self._enter(inner, same, down, row, 1), 1)
                for state in states:
                    if isinstance(state, Fold):
                        state.settle()
                is_done = bottom >= integer(fn, indexing.extent(down), scope.positions)
                with fn.when(~is_done):
                    for value, place in places:
                        place.store(value.get())
                with fn.when(is_done):
                    inner.values.update((term, state.result()) for term, state in zip(columns, states))
                    self._outer_loops([], inner)

            self._sweep(variable, lanes, scope, step)

    def _reserve(self, length: Dim, dtype: DType) -> Dim:
        start = self.scratch_bytes
        self.scratch_bytes += self._fn.module.target.in_whole_lines(length * dtype.itemsize)
        return start

    def _row(self, start: Dim, scope: Scope) -> Reg:
        assert self._scratch is not None
        return self._scratch.at(integer(self._fn, start, scope.positions))

    def _sweep(self, variable: Symbol, lanes: int, scope: Scope, step: Callable[[Reg, int, Reg], None]) -> None:
        """Emits the loop over `variable`, in vectors and then for the remainder.

        `step` emits the body. It takes the position, the number of lanes, and the position as it would be if the last
        vector did not overlap the one before.
        """
        fn, extent = self._fn, indexing.extent(variable)
        if variable in self._bands:
            with fn.loop(*self._bands[variable]) as position:
                step(position, 1, position)
            return
        # The last vector may overlap the one before it, which spares a loop for the remainder.
        overlaps = lanes > 1 and extent % lanes != 0 and self._nest.is_repeatable
        length = integer(fn, extent, scope.positions)
        steps = integer(fn, (extent + (lanes - 1) * overlaps) // lanes, scope.positions)
        if not (has_vector := dims.proves(extent, lanes)):
            steps = (length < lanes).select(0, steps)
        first, last, has_remainder = self._own_steps(variable, steps)
        with fn.loop(first * lanes, last * lanes, lanes) as position:
            step(fn.intrinsic("smin", position, length - lanes) if overlaps else position, lanes, position)
        if extent % lanes != 0 and not (overlaps and has_vector):
            with fn.when(has_remainder), fn.loop(steps * lanes, length) as position:
                step(position, 1, position)

    def _enter(self, scope: Scope, hoisted: Iterable[Term], variable: Symbol, position: Reg, lanes: int) -> Scope:
        inner = Scope({**scope.positions, variable: position}, {term: scope.values[term] for term in hoisted})
        if lanes > 1:
            inner.vector, inner.lanes = variable, lanes
        elif scope.vector != variable:
            inner.vector, inner.lanes = scope.vector, scope.lanes
        for (term, along), row in scope.rows.items():
            if along == variable:
                inner.values[term] = Place(row, term.dtype, position, lanes).load()
        return inner

    def _evaluate(
        self, roots: Sequence[Term], scope: Scope, following: tuple[Symbol, Sequence[Term]] | None = None
    ) -> None:
        groups = waves(roots, scope.values, lambda term: scope.lanes_of(term) > 1)
        for number, group in enumerate(groups):
            if variable := group[0].variable:
                later = [arg for rest in groups[number + 1 :] for t in rest if t.variable == variable for arg in t.args]
                later += following[1] if following and following[0] == variable else ()
                self._reduce(group, variable, scope, later)
            else:
                for term in group:
                    scope.values[term] = self._compute(term, scope)

    def _reduce(self, group: list[Term], variable: Symbol, scope: Scope, later: Sequence[Term]) -> None:
        fn, extent = self._fn, indexing.extent(variable)
        bodies, outer_lanes = [term.args[0] for term in group], scope.lanes_of(group[0])
        lanes = 1
        if outer_lanes == 1 and self._tuning.vectorises_reductions(group, variable):
            lanes = self._tuning.lanes(bodies, variable, reducing=True)
        stops = lanes > 1 and all(_can_stop(term, extent) for term in group)
        if stops and len(group) > 1:
            for term in group:
                self._reduce([term], variable, scope, later)
            return
        if group[0].op == "flatnonzero":
            lanes = Compaction.LANES
        states = [self._state(term, scope, lanes) for term in group]
        hoisted = invariants(bodies, [variable])
        kept = {} if scope.lanes > 1 else self._rows_to_keep(bodies, later, variable, scope)

        def step(position: Reg, lanes: int, fresh: Reg | None = None) -> None:
            inner = self._enter(scope, hoisted, variable, position, lanes)
            self._evaluate([*bodies, *kept], inner)
            for term, row in kept.items():
                Place(row, term.dtype, position, lanes).store(inner.values[term])
            self._accumulate(group, states, inner, lanes, fresh)

        length, whole = (integer(fn, dim, scope.positions) for dim in (extent, extent // lanes * lanes))
        if folds := [state for state in states if isinstance(state, Fold) and state.must_settle]:
            with fn.loop(0, whole, chain := LONGEST_FLOAT32_CHAIN * lanes) as first:
                with fn.loop(first, fn.intrinsic("smin", first + chain, whole), lanes) as position:
                    step(position, lanes)
                for fold in folds:
                    fold.settle()
        else:
            start, end = (
                self._deciding_chunk(group[0], scope, hoisted, whole, lanes) if stops and not kept else (0, whole)
            )
            with fn.loop(start, end, lanes) as position:
                step(position, lanes)
        # A short loop's last elements may have just been stored, and a vector that spans them would have to wait.
        is_cheap = sum(costs.operation(term.op) for term in varying(bodies, variable)) < _WORTH_KEEPING
        overlaps = dims.proves(extent, lanes) or not (is_cheap and dims.proves(_SHORT_LOOP, extent))
        if extent % lanes != 0 and overlaps:
            with fn.when((length > lanes) & (length > whole)):
                step(length - lanes, lanes, _last_lanes(length - whole, lanes))
        for state in states if lanes > 1 else ():
            state.merge_lanes()
        if lanes > 1 and not dims.proves(extent, lanes):
            with fn.loop(whole, (length < lanes).select(length, 0) if overlaps else length) as position:
                step(position, 1)
        scope.values.update((term, state.result()) for term, state in zip(group, states))
        scope.rows.update(((term, variable), row) for term, row in kept.items())

    def _deciding_chunk(self, term: Term, scope: Scope, hoisted: list[Term], whole: Reg, lanes: int) -> tuple[Reg, Reg]:
        """The start and the end of the first chunk with an element that settles `term`, or else of the last chunk."""
        fn, width, (body,) = self._fn, _CHUNK_VECTORS * lanes, term.args
        start, found = Variable(whole.like(0)), fn.new_label()
        assert term.variable
        with fn.repeat_while(lambda: start.get() + width < whole):
            first, hits = start.get(), []
            for offset in range(0, width, lanes):
                inner = self._enter(scope, hoisted, term.variable, first + offset, lanes)
                self._evaluate([body], inner)
                hits.append(inner.values[body] if DECIDING[term.op] else ~inner.values[body])
            with fn.when(functools.reduce(operator.or_, hits).any(), rarely=True):
                fn.jump(found)
            start.set(first + width)
        fn.jump(found)
        fn.do(f"{found}:")
        return start.get(), fn.intrinsic("smin", start.get() + width, whole)

    def _accumulate(
        self, group: Sequence[Term], states: Sequence[_State], scope: Scope, lanes: int, fresh: Reg | None = None
    ) -> None:
        self._evaluate([term.args[0] for term in group], scope)
        for term, state in zip(group, states):
            assert term.variable
            state.add(scope.values[term.args[0]], scope.positions[term.variable], lanes, fresh)
            if term.address and not isinstance(state, Compaction):
                self._accesses.place(term, scope, scope.lanes_of(term)).store(state.result())

    def _state(self, term: Term, scope: Scope, lanes: int) -> _State:
        if term.op == "flatnonzero" and term.address and term.address.buffer:
            size = integer(self._fn, term.address.offset, scope.positions)
            return Compaction(self._pointers[term.address.buffer], size)
        return (Search if term.op.startswith("arg") else Fold)(self._fn, term, scope.lanes_of(term) * lanes, lanes)

    def _rows_to_keep(
        self, bodies: Sequence[Term], later: Sequence[Term], variable: Symbol, scope: Scope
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
                    rows[term] = self._row(self._reserve(indexing.extent(variable), term.dtype), scope)
        return rows

    def _compute(self, term: Term, scope: Scope) -> Reg:
        if term.op == "constant":
            return arithmetic.literal(self._fn, term.detail, term.dtype)
        if term.op == "position":
            return self._accesses.offset_by_lane(term, scope)
        if term.op == "load":
            return self._accesses.load(term, scope)
        return arithmetic.compute(term, [scope.values[arg] for arg in term.args])
