"""Generates a nest for one thread, or for a grid. Each term is computed as far out in the loops as it can be."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tracer.backends.kernels import indexing
from tracer.backends.kernels.cuda import threads
from tracer.backends.kernels.cuda.layouts import Layout, is_atomic
from tracer.backends.kernels.llvm import arithmetic
from tracer.backends.kernels.llvm.accumulators import LONGEST_FLOAT32_CHAIN, Compaction, Fold, Search
from tracer.backends.kernels.llvm.builder import Function, Reg
from tracer.backends.kernels.llvm.memory import Place, integer, stored_type
from tracer.backends.kernels.schedule.hoisting import invariants, waves
from tracer.backends.kernels.schedule.terms import Buffer, Nest, Term
from tracer.ir.dims import Symbol


class _Scope(NamedTuple):
    symbols: Mapping[Symbol, Reg]
    values: dict[Term, Reg]

    def entered(self, hoisted: Iterable[Term], positions: Iterable[tuple[Symbol, Reg]]) -> _Scope:
        return _Scope({**self.symbols, **dict(positions)}, {term: self.values[term] for term in hoisted})


class NestEmitter:
    def __init__(self, fn: Function, nest: Nest, pointers: Mapping[Buffer, Reg], symbols: Mapping[Symbol, Reg]) -> None:
        self._fn, self._nest, self._pointers, self._outermost = fn, nest, pointers, _Scope(symbols, {})
        self._is_on_grid = False

    def in_one_thread(self) -> None:
        with self._fn.when(self._is_populated()):
            self._loops(self._nest.variables, self._outermost)

    def group_count(self, layout: Layout) -> Reg:
        return self._is_populated().select(self._count(layout.outer), 0)

    def on_grid(self, layout: Layout) -> None:
        fn, (nest, outer, width), self._is_on_grid = self._fn, layout, True
        inner = [variable for variable in nest.variables if variable not in outer]
        count = self.group_count(layout)
        with threads.each_group(fn, count, width) as group:
            if width == 1:
                with fn.when(group < count):
                    self._loops(inner, self._at(group, outer, self._outermost, ()))
                return
            # A group past the end repeats the last one, and stores nothing.
            scope = self._at(fn.intrinsic("smin", group, count - 1), outer, self._outermost, ())
            self._evaluate(hoisted := invariants(nest.roots, inner), scope, width)
            with fn.when(group < count), fn.loop(threads.member(fn, width), self._count(inner), width) as step:
                self._loops([], self._at(step, inner, scope, hoisted))

    def _extent(self, variable: Symbol) -> Reg:
        return integer(self._fn, indexing.extent(variable), self._outermost.symbols)

    def _count(self, variables: Sequence[Symbol]) -> Reg:
        return functools.reduce(operator.mul, map(self._extent, variables), self._fn.constant(1))

    def _at(self, flat: Reg, variables: Sequence[Symbol], scope: _Scope, hoisted: Iterable[Term]) -> _Scope:
        return scope.entered(hoisted, zip(variables, threads.unravel(flat, [*map(self._extent, variables)])))

    def _is_populated(self) -> Reg:
        always = self._fn.constant(0).eq(0)
        return functools.reduce(operator.and_, (self._extent(v) > 0 for v in self._nest.variables), always)

    def _loops(self, variables: Sequence[Symbol], scope: _Scope) -> None:
        roots = self._nest.roots
        if variables:
            self._evaluate(hoisted := invariants(roots, variables), scope)
            with self._fn.loop(0, self._extent(variables[0])) as position:
                self._loops(variables[1:], scope.entered(hoisted, [(variables[0], position)]))
            return
        self._evaluate([arg for root in roots for arg in (root.args if root.op == "store" else [root])], scope)
        for root in roots:
            if root.op == "store":
                self._store(root, scope)

    def _store(self, term: Term, scope: _Scope) -> None:
        value, pointer = scope.values[term.args[0]], self._pointer(term, scope)
        place = Place(pointer, term.dtype)
        if self._is_on_grid and is_atomic(term.detail, term.dtype):
            name = "u" * (term.dtype.kind == "u" and term.detail != "add") + term.detail[:3]
            self._fn.emit(value.type, f'atomicrmw {name} {pointer}, {value} syncscope("device") monotonic')
        else:
            place.store(arithmetic.apply(term.detail, term.dtype, [place.load(), value]) if term.detail else value)

    def _evaluate(self, roots: Sequence[Term], scope: _Scope, width: int = 1) -> None:
        """With a `width`, that many threads take the steps of each reduction in turn, and all get its result."""
        for group in waves(roots, scope.values):
            if variable := group[0].variable:
                self._reduce(group, variable, scope, width)
            else:
                for term in group:
                    scope.values[term] = self._compute(term, scope)

    def _reduce(self, group: Sequence[Term], variable: Symbol, scope: _Scope, width: int) -> None:
        fn, bodies = self._fn, [term.args[0] for term in group]
        states, hoisted = [self._state(term, scope, width) for term in group], invariants(bodies, [variable])

        def take_steps(first: Reg, end: Reg) -> None:
            with fn.loop(first, end, width) as position:
                self._evaluate(bodies, inner := scope.entered(hoisted, [(variable, position)]))
                for term, state in zip(group, states):
                    state.add(inner.values[term.args[0]], position, 1, None)
                    if term.address and not isinstance(state, Compaction):
                        Place(self._pointer(term, inner), term.dtype).store(state.result())

        first, length = threads.member(fn, width) if width > 1 else fn.constant(0), self._extent(variable)
        if folds := [state for state in states if isinstance(state, Fold) and state.must_settle]:
            with fn.loop(first, length, chain := LONGEST_FLOAT32_CHAIN * width) as start:
                take_steps(start, fn.intrinsic("smin", start + chain, length))
                for fold in folds:
                    fold.settle()
        else:
            take_steps(first, length)
        for term, state in zip(group, states):
            if width > 1:
                assert not isinstance(state, Compaction)
                threads.merge(fn, state, width)
            scope.values[term] = state.result()

    def _state(self, term: Term, scope: _Scope, width: int) -> Fold | Search | Compaction:
        if term.op == "flatnonzero" and term.address and term.address.buffer:
            return Compaction(self._pointers[term.address.buffer], self._offset(term, scope))
        return (Search if term.op.startswith("arg") else Fold)(self._fn, term, 1, width)

    def _offset(self, term: Term, scope: _Scope) -> Reg:
        assert term.address
        computed = zip(term.address.computed, map(scope.values.__getitem__, term.positions))
        return integer(self._fn, term.address.offset, {**scope.symbols, **dict(computed)})

    def _pointer(self, term: Term, scope: _Scope) -> Reg:
        assert term.address and term.address.buffer
        return self._pointers[term.address.buffer].at(self._offset(term, scope), stored_type(term.dtype))

    def _compute(self, term: Term, scope: _Scope) -> Reg:
        if term.op == "constant":
            return arithmetic.literal(self._fn, term.detail, term.dtype)
        if term.op == "position":
            return self._offset(term, scope)
        if term.op == "load":
            return Place(self._pointer(term, scope), term.dtype).load()
        return arithmetic.compute(term, [scope.values[arg] for arg in term.args])
