"""Chooses the loop that takes the vector lanes, how many there are, and what is repacked, stored or prefetched."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from tracer.backends.kernels import costs, indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.schedule.terms import Buffer, Nest, Term, reachable
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol

_NOMINAL_LANES = 4
_COMBINING_LANES = 6  # The cost of ending a vectorised reduction.
_SCATTERING, _FEW_TERMS = 10, 8
_LONG_COLUMN, _FEWEST_ROWS = 128, 8
_LONG_SWEEP, _SHORT_OF_REGISTERS = 512, ("power", "arctan2")
_MANY_VECTORS, _HOT_STEPS, _FEW_CANDIDATES = 16, 1 << 16, 32
_LARGEST_PACKED_BYTES, _FEWEST_REUSES = 1 << 20, 16


def varying(roots: Sequence[Term], variable: Symbol) -> list[Term]:
    return [term for term in reachable(roots, lambda term: variable in term.free) if variable in term.free]


class Tuning:
    def __init__(self, nest: Nest, sizes: Sizes, target: Target) -> None:
        self._nest, self._sizes, self._target, self._line = nest, sizes, target, target.cache_line_bytes
        self._around = self._find_loops_around()
        self._counts = {term: math.prod(map(self._extent, loops)) for term, loops in self._around.items()}

    def _find_loops_around(self) -> dict[Term, tuple[Symbol, ...]]:
        around: dict[Term, tuple[Symbol, ...]] = dict.fromkeys(self._nest.roots, tuple(self._nest.variables))
        for term in reversed(self._nest.terms):
            for arg in term.args:
                loops = around[term] + ((term.variable,) if term.variable else ())
                while loops and loops[-1] not in arg.free:
                    loops = loops[:-1]
                around[arg] = max(loops, around.get(arg, ()), key=len)
        return around

    def _extent(self, variable: Symbol) -> int:
        return self._sizes(indexing.extent(variable))

    def _steps(self, term: Term) -> int:
        return self._counts[term] * (self._extent(term.variable) if term.variable else 1)

    @functools.cached_property
    def work(self) -> float:
        """The cost of the whole nest, with narrow elements counted as cheaper."""
        return sum(costs.operation(t.op) * count * max(t.dtype.itemsize, 2) / 8 for t, count in self._counts.items())

    @property
    def traffic(self) -> float:
        """The further cost of bringing the nest's buffers through the caches."""
        touched: Counter[Buffer] = Counter()
        for term, count in self._counts.items():
            if term.address and term.address.buffer:
                touched[term.address.buffer] += count
        counts = ((buffer.dtype, min(count, self._sizes(buffer.size))) for buffer, count in touched.items())
        return sum(count * costs.memory(count, dtype, self._target) * dtype.itemsize / 8 for dtype, count in counts)

    def is_packable(self, term: Term, variable: Symbol) -> bool:
        """Whether a load that jumps about in memory is repeated so often that a rearranged copy pays."""
        if term.op != "load" or term.args or term.stride(variable) in (0, 1, -1):
            return False
        distinct = math.prod(map(self._extent, term.free))
        small = distinct * term.dtype.itemsize <= _LARGEST_PACKED_BYTES
        return small and self._counts[term] >= _FEWEST_REUSES * distinct and self._counts[term] > 1 << 14

    def loads_to_pack(self) -> dict[Term, Symbol]:
        """Packable loads, each with the variable that takes the lanes: the last loop's, or else a reduction's."""
        nest, last = self._nest, self._nest.variables[-1]
        loads = {t: last for t in varying(nest.roots, last) if len(nest.variables) > 1 and self.is_packable(t, last)}
        if loads and self.vectorises_stores(packing=True):
            return loads
        is_vectorised, loads = self.vectorises_stores(), {}
        for term in nest.terms:
            if (along := term.variable) and not (is_vectorised and last in term.free) and self._own_gain(term) > 0:
                loads |= {t: along for t in varying(term.args, along) if self.is_packable(t, along)}
        return loads

    def _gain(self, roots: Sequence[Term], variable: Symbol, packing: bool = False) -> float:
        lanes = min(_NOMINAL_LANES, self._extent(variable))
        gain = 0.0
        # What is the same in all lanes, but lies in an inner loop, is computed once for all of them.
        for term in (term for term in reachable(roots) if variable in self._around[term]):
            cost = costs.operation(term.op)
            scattered = term.address and term.address.buffer and term.stride(variable) not in (0, 1, -1)
            if scattered and not (packing and self.is_packable(term, variable)):
                gain -= self._counts[term] * 0.5
            else:
                gain += self._counts[term] * (cost - cost / lanes)
        return gain

    def _own_gain(self, reduction: Term) -> float:
        assert reduction.variable
        if reduction.address:
            return 0
        steps = self._steps(reduction)
        # A serial reduction waits for each step before the next.
        return self._gain(reduction.args, reduction.variable) + 2 * steps - _COMBINING_LANES * self._counts[reduction]

    def _rival_gain(self, roots: Sequence[Term], variable: Symbol) -> float:
        """What would be gained by giving the vector lanes to the reductions inside a loop, and not to that loop."""
        inner = [term for term in varying(roots, variable) if term.variable]
        steps = sum(map(self._steps, inner))
        return sum(max(0, self._own_gain(term)) for term in inner) - 2 * steps

    def vectorises_stores(self, packing: bool = False) -> bool:
        nest = self._nest
        if not nest.variables:
            return False
        if not nest.is_independent(variable := nest.variables[-1]):
            # The lanes are taken apart for the stores, so there must be work before those.
            operands = [arg for root in nest.roots for arg in root.args]
            is_plain = all(term.op == "store" or not term.variable for term in nest.terms)
            return is_plain and self._gain(operands, variable) > _SCATTERING * sum(self._counts[r] for r in nest.roots)
        return self._gain(nest.roots, variable, packing) > self._rival_gain(nest.roots, variable)

    def reductions_to_store(self) -> list[Term]:
        """Reductions that are better done by a nest of their own. All depend on the same outermost loops."""
        nest = self._nest
        if not all(map(nest.is_independent, nest.variables)):
            return []
        outer = reachable(nest.roots, lambda term: not term.variable)
        if any(term.variable and term.address for term in outer):
            return []
        return self._before_costly_functions(outer) or self._short_searches(outer)

    def _before_costly_functions(self, outer: list[Term]) -> list[Term]:
        """In `exp(x @ w)`, the sums take the lanes, and `exp` would get an element at a time."""
        *_, last = variables = self._nest.variables
        reductions = [term for term in outer if term.variable and last in term.free]
        if not reductions or self._extent(last) < _LONG_COLUMN or any(t.free != {*variables} for t in reductions):
            return []
        before = sum(costs.operation(t.op) * self._counts[t] for t in reachable(reductions)) / _NOMINAL_LANES
        after = sum(
            costs.operation(t.op) * self._counts[t] for t in outer if t.op in costs.ELEMENTARY and last in t.free
        )
        return reductions if after > before / 2 and not self.vectorises_stores() else []

    def _short_searches(self, outer: list[Term]) -> list[Term]:
        """A search of a few elements for each row is mostly the merging of its lanes. Alone, it has a row in each."""
        *rows, _ = self._nest.variables
        if not rows or self._extent(rows[-1]) < _LONG_COLUMN:
            return []
        searches = (t for t in outer if t.op in ("argmax", "argmin") and t.free == {*rows})
        return [t for t in searches if t.variable and dims.proves(_FEW_CANDIDATES, indexing.extent(t.variable))]

    def _bytes_apart(self, term: Term, variable: Symbol) -> float:
        """How far a load or a store moves in one step."""
        stride = term.stride(variable) if term.address and term.address.buffer else 0
        if stride is None:
            return math.inf
        return max(self._sizes(stride), self._sizes(-stride)) * term.dtype.itemsize

    @functools.cached_property
    def banded(self) -> Symbol | None:
        """The outer loop to strip-mine and move innermost, if the nest reads across rows as a transpose does."""
        nest = self._nest
        if len(nest.variables) < 2 or not all(map(nest.is_independent, nest.variables)):
            return None
        *outer, last = nest.variables
        if self._extent(last) < _LONG_COLUMN or any(term.variable for term in nest.terms):
            return None
        jumping = [term for term in nest.terms if self._line <= self._bytes_apart(term, last) < math.inf]
        near = (v for v in reversed(outer) for term in jumping if 0 < self._bytes_apart(term, v) < self._line // 2)
        return next(near, None)

    def long_columns(self, lanes: int) -> list[Term]:
        """Reductions over one variable that would go down the columns of a large matrix, `lanes` columns at a time."""
        last = self._nest.variables[-1]
        reductions = [t for t in reachable(self._nest.roots, lambda t: not t.variable) if t.variable and last in t.free]
        for down in dict.fromkeys(term.variable for term in reductions if term.variable):
            if self._extent(down) <= _FEWEST_ROWS or self._extent(last) <= 2 * lanes:
                continue
            loads = [t for t in reachable(t for t in reductions if t.variable == down) if {down, last} <= t.free]
            rows = [t for t in loads if 0 < self._bytes_apart(t, last) < self._line <= self._bytes_apart(t, down)]
            is_fresh = any(self._counts[term] < _FEWEST_REUSES * self._elements(term) for term in rows)
            if is_fresh and sum(self._elements(term) * term.dtype.itemsize for term in rows) >= self._target.l2_bytes:
                alike = [term for term in reductions if term.variable == down]
                waiting = {term for term in alike if set(reachable(term.args)).intersection(reductions)}
                return [term for term in alike if term not in waiting]
        return []

    def _elements(self, term: Term) -> int:
        return self._sizes(term.address.buffer.size) if term.address and term.address.buffer else 0

    def streamed_bytes(self, cache_bytes: int) -> tuple[Dim, int] | None:
        """For a sweep that is bound by memory: the bytes it touches, and the size from which to bypass the caches."""
        nest, least = self._nest, cache_bytes * 3 // 2
        if not nest.variables or not nest.is_repeatable or self.banded or not nest.is_independent(nest.variables[-1]):
            return None
        steps = dims.product(map(indexing.extent, nest.variables))
        swept = {t.address.buffer for t in nest.terms if t.address and t.free >= {*nest.variables}}
        touched = steps * sum(buffer.dtype.itemsize for buffer in swept if buffer)
        is_light = self.work < self.traffic and self._extent(nest.variables[-1]) >= _LONG_COLUMN
        return (
            (touched, least)
            if is_light and self._sizes(touched) >= least // (1 + 3 * bool(dims.symbols(touched)))
            else None
        )

    def fronts(self) -> set[Term]:
        """For each large array that the nest reads from front to back, the load that meets its lines first."""
        loads: dict[Buffer, list[tuple[Dim, Term]]] = defaultdict(list)
        for term in self._nest.terms:
            if term.op == "load" and term.address and term.address.buffer and self._is_long_stream(term):
                loads[term.address.buffer].append((term.address.offset, term))
        # Reductions of several rows at once keep memory busy as they are.
        most = 1 if any(term.variable for term in self._nest.terms) else math.inf
        return {
            next(term for offset, term in own if all(dims.proves(offset, other) for other, _ in own))
            for own in loads.values()
            if len(own) <= most and all(isinstance(offset - own[0][0], int) for offset, _ in own)
        }

    def _is_long_stream(self, load: Term) -> bool:
        if self._elements(load) * load.dtype.itemsize < self._target.l3_bytes // 2:
            return False
        read = math.prod(map(self._extent, load.free)) * load.dtype.itemsize
        span = sum(self._bytes_apart(load, variable) * (self._extent(variable) - 1) for variable in load.free)
        return read >= 4 * self._target.prefetch_bytes and span <= 2 * read

    def vectorises_reductions(self, group: Sequence[Term], variable: Symbol) -> bool:
        bodies = [term.args[0] for term in group]
        return sum(map(self._own_gain, group)) > max(0, self._rival_gain(bodies, variable))

    def lanes(self, roots: Sequence[Term], variable: Symbol, reducing: bool) -> int:
        terms = varying(roots, variable)
        chained, most = reducing or any(term.variable for term in terms), max(map(self._steps, terms), default=0)
        # The terms of the innermost loops decide, unless the others are so many that wide vectors would bloat them.
        busy = [term for term in terms if self._steps(term) * _FEWEST_REUSES > most]
        terms = busy if len(terms) - len(busy) <= _FEW_TERMS else terms
        widest = max((4 if term.dtype == "float16" else term.dtype.itemsize for term in terms), default=8)
        # Several registers side by side hide the latency of each chain of operations.
        registers = 4 if chained and len(terms) <= _FEW_TERMS else 1 if widest == 1 or len(terms) > 150 else 2
        functions = {term.op for term in terms} & costs.ELEMENTARY
        if functions and functions.isdisjoint(_SHORT_OF_REGISTERS) and self._extent(variable) >= _LONG_SWEEP:
            registers *= 2 if registers < 4 else 1
        registers = 1 if self.banded else registers
        lanes, extent = min(32, registers * self._target.vector_bytes // widest), indexing.extent(variable)
        # LLVM packs the lanes into the widest registers that there are. Polynomials and chains need several of those.
        packing = max(self._target.multiplier.widths) // self._target.vector_bytes or 1
        if functions and self._extent(variable) >= _LONG_SWEEP:
            # More lanes take longer to compile, which only a short formula of many elements repays.
            is_hot = most >= _HOT_STEPS and len(terms) <= 2 * _FEW_TERMS and functions.isdisjoint(_SHORT_OF_REGISTERS)
            lanes *= packing * (packing if is_hot else 1)
        elif chained and len(terms) <= _FEW_TERMS and not any(term.variable and term.address for term in terms):
            fits = self._extent(variable) >= _MANY_VECTORS * lanes or extent % (lanes * packing) == 0
            lanes *= packing if fits else 1
        while lanes > 1 and (
            lanes > self._extent(variable) or (isinstance(extent, int) and -extent % lanes > extent / 2)
        ):
            lanes //= 2
        return lanes
