"""Chooses the loop that takes the vector lanes, how many there are, and which operands are repacked for it."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence

from tracer.backends.kernels import costs, indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.terms import Address, Buffer, Nest, Term, Terms, reachable
from tracer.ir import dims
from tracer.ir.dims import Symbol

_NOMINAL_LANES = 4
_COMBINING_LANES = 6  # The cost of ending a vectorised reduction.
_LARGEST_PACKED_BYTES, _FEWEST_REUSES = 1 << 20, 16


def varying(roots: Sequence[Term], variable: Symbol) -> list[Term]:
    return [term for term in reachable(roots, lambda term: variable in term.free) if variable in term.free]


class Tuning:
    def __init__(self, nest: Nest, sizes: Sizes) -> None:
        self._nest, self._sizes = nest, sizes
        self._counts = self._count_evaluations()

    def _count_evaluations(self) -> dict[Term, int]:
        around: dict[Term, tuple[Symbol, ...]] = dict.fromkeys(self._nest.roots, tuple(self._nest.variables))
        for term in reversed(self._nest.terms):
            for arg in term.args:
                loops = around[term] + ((term.variable,) if term.variable else ())
                while loops and loops[-1] not in arg.free:
                    loops = loops[:-1]
                around[arg] = max(loops, around.get(arg, ()), key=len)
        return {term: math.prod(map(self._extent, loops)) for term, loops in around.items()}

    def _extent(self, variable: Symbol) -> int:
        return self._sizes(indexing.extent(variable))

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
        return sum(count * costs.memory(count, dtype) * dtype.itemsize / 8 for dtype, count in counts)

    def is_packable(self, term: Term, variable: Symbol) -> bool:
        """Whether a load that jumps about in memory is repeated so often that a rearranged copy pays."""
        if term.op != "load" or term.args or term.stride(variable) in (0, 1, -1):
            return False
        distinct = math.prod(map(self._extent, term.free))
        small = distinct * term.dtype.itemsize <= _LARGEST_PACKED_BYTES
        return small and self._counts[term] >= _FEWEST_REUSES * distinct and self._counts[term] > 1 << 14

    def _gain(self, roots: Sequence[Term], variable: Symbol, packing: bool = False) -> float:
        lanes = min(_NOMINAL_LANES, self._extent(variable))
        gain = 0.0
        for term in varying(roots, variable):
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
        steps = self._counts[reduction] * self._extent(reduction.variable)
        # A serial reduction waits for each step before the next.
        return self._gain(reduction.args, reduction.variable) + 2 * steps - _COMBINING_LANES * self._counts[reduction]

    def _rival_gain(self, roots: Sequence[Term], variable: Symbol) -> float:
        """What the reductions inside a loop gain by taking the lanes themselves, beyond what they gain anyway."""
        inner = [term for term in varying(roots, variable) if term.variable]
        steps = sum(self._counts[term] * self._extent(term.variable) for term in inner if term.variable)
        return sum(max(0, self._own_gain(term)) for term in inner) - 2 * steps

    def vectorises_stores(self, packing: bool = False) -> bool:
        nest = self._nest
        if not nest.variables or not nest.is_independent(variable := nest.variables[-1]):
            return False
        return self._gain(nest.roots, variable, packing) > self._rival_gain(nest.roots, variable)

    def vectorises_reductions(self, group: Sequence[Term], variable: Symbol) -> bool:
        bodies = [term.args[0] for term in group]
        return sum(map(self._own_gain, group)) > max(0, self._rival_gain(bodies, variable))

    def lanes(self, roots: Sequence[Term], variable: Symbol, vector_bytes: int, reducing: bool) -> int:
        terms = varying(roots, variable)
        widest = max((4 if term.dtype == "float16" else term.dtype.itemsize for term in terms), default=8)
        # Several registers side by side hide the latency of each chain of operations.
        chained = reducing or any(term.variable for term in terms)
        registers = 4 if chained and len(terms) <= 8 else 1 if widest == 1 or len(terms) > 150 else 2
        lanes, extent = min(32, registers * vector_bytes // widest), indexing.extent(variable)
        while lanes > 1 and (
            lanes > self._extent(variable) or (isinstance(extent, int) and -extent % lanes > extent / 2)
        ):
            lanes //= 2
        return lanes


def pack_operands(nest: Nest, sizes: Sizes) -> list[tuple[Buffer, Nest]]:
    """Points the nest's strided, much repeated loads at copies laid out for its innermost loop, and makes those."""
    if len(nest.variables) < 2 or not nest.is_repeatable:
        return []
    tuning, variable = Tuning(nest, sizes), nest.variables[-1]
    loads = [term for term in varying(nest.roots, variable) if tuning.is_packable(term, variable)]
    if not loads or not tuning.vectorises_stores(packing=True):
        return []
    packings = []
    for load in loads:
        term, loops = Terms(), [*sorted(load.free - {variable}, key=str), variable]
        buffer = Buffer(load.dtype, tuple(map(indexing.extent, loops)))
        address = Address(buffer, dims.dot((loop.dim for loop in loops), buffer.strides))
        store = term("store", load.dtype, term("load", load.dtype, address=load.address), address=address)
        packings.append((buffer, Nest(loops, [store])))
        load.address = address
    return packings
