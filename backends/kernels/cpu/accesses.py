"""Loads and stores of a nest's terms, for all lanes at once.

Interleaved channels are loaded and stored whole, and vast results are written past the caches.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tracer.backends.kernels.llvm import arithmetic, halves
from tracer.backends.kernels.llvm.builder import Function, Reg
from tracer.backends.kernels.llvm.memory import WIDEST_SHUFFLE, Place, integer, stored_type
from tracer.backends.kernels.schedule.terms import Buffer, Nest, Term, store_conditions
from tracer.backends.strides import SwappedStrides
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import DType


@dataclass
class Scope:
    """The values that are known inside a loop.

    `vector` is the loop variable that is spread over the lanes. `positions` has its value in the first lane.
    """

    positions: dict[Symbol, Reg]
    values: dict[Term, Reg] = field(default_factory=dict)
    vector: Symbol | None = None
    lanes: int = 1
    # Terms that an inner loop has left in scratch memory, an element for each of its steps.
    rows: dict[tuple[Term, Symbol], Reg] = field(default_factory=dict)

    def lanes_of(self, term: Term) -> int:
        return self.lanes if self.vector in term.free else 1


class _SwappedPlace(Place):
    """Elements in the other byte order. They pass through memory as unsigned integers."""

    def __init__(self, base: Reg, dtype: DType, offset: Reg | int, lanes: int, stride: Reg | int) -> None:
        super().__init__(base, np.dtype(f"u{dtype.itemsize}"), offset, lanes, stride, is_bytewise=True)
        self._given = dtype

    def _swapped(self, value: Reg) -> Reg:
        return value.fn.intrinsic("bswap", halves.to_bits(value) if self._given == "float16" else value.bits())

    def lane(self, lane: int) -> Place:
        return _SwappedPlace(self._pointer(lane), self._given, 0, 1, 1)

    def load(self) -> Reg:
        bits = self._base.fn.intrinsic("bswap", super().load())
        return halves.from_bits(bits) if self._given == "float16" else bits.convert("bitcast", stored_type(self._given))

    def store(self, value: Reg, is_streamed: Reg | None = None) -> None:
        super().store(self._swapped(value))

    def store_where(self, mask: Reg, value: Reg) -> None:
        super().store_where(mask, self._swapped(value))


def place_in(buffer: Buffer, base: Reg, offset: Reg, lanes: int = 1, stride: Reg | int = 1) -> Place:
    """Some elements of the buffer that starts at `base`."""
    if isinstance(buffer.strides, SwappedStrides):
        return _SwappedPlace(base, buffer.dtype, offset, lanes, stride)
    return Place(base, buffer.dtype, offset, lanes, stride, buffer.is_bytewise)


def _interleaved(terms: Sequence[Term], variable: Symbol) -> dict[Term, list[Term]]:
    """The groups of terms that between them cover consecutive elements, such as the channels of a pixel."""
    families: dict[tuple[int, Buffer | None, Dim], dict[int, Term]] = defaultdict(dict)
    for term in terms:
        stride = term.stride(variable)
        if term.address and not term.positions and isinstance(stride, int) and 1 < stride <= WIDEST_SHUFFLE:
            offset = term.address.offset
            shift = offset if isinstance(offset, int) else offset.terms.get((), 0)
            families[stride, term.address.buffer, offset - shift][shift] = term
    groups: dict[Term, list[Term]] = {}
    for (count, _, _), family in families.items():
        for first in sorted(family):
            group = [family[n] for n in range(first, first + count) if n in family and family[n] not in groups]
            groups.update(dict.fromkeys(group, group) if len(group) == count else {})
    return groups


def _is_masked(term: Term) -> bool:
    """Whether it is a store that has to skip the elements that it would only write again."""
    buffer = term.address.buffer if term.op == "store" and term.address else None
    return bool(buffer and buffer.is_partial and store_conditions(term))


class Accesses:
    """The loads in `fronts` also prefetch what they will read later."""

    def __init__(self, fn: Function, nest: Nest, pointers: Mapping[Buffer, Reg], fronts: Container[Term]) -> None:
        self._fn, self._nest, self._pointers, self._fronts = fn, nest, pointers, fronts
        self._groups: dict[tuple[str, Symbol], dict[Term, list[Term]]] = {}

    def _group(self, term: Term, scope: Scope) -> list[Term] | None:
        if not scope.vector or scope.lanes_of(term) == 1:
            return None
        if (key := (term.op, scope.vector)) not in self._groups:
            alike = [t for t in self._nest.terms if t.op == term.op and not _is_masked(t)]
            self._groups[key] = _interleaved(alike, scope.vector)
        return self._groups[key].get(term)

    def load(self, term: Term, scope: Scope) -> Reg:
        if term in self._fronts and scope.vector and term.stride(scope.vector) == 1:
            self.place(term, scope, scope.lanes).prefetch(self._fn.module.target.prefetch_bytes)
        if not (group := self._group(term, scope)):
            return self.place(term, scope, scope.lanes_of(term)).load()
        if term not in scope.values:
            scope.values.update(zip(group, self.place(group[0], scope, scope.lanes).load_interleaved()))
        return scope.values[term]

    def store_all(self, scope: Scope, is_streamed: Reg | None) -> None:
        """Where `is_streamed` is true, whole vectors go to memory past the caches."""
        stores = [root for root in self._nest.roots if root.op == "store"]
        places = {term: self.place(term, scope, scope.lanes) for term in stores}
        values = {term: scope.values[term.args[0]] for term in stores}
        if scope.vector and not self._nest.is_independent(scope.vector):
            # Lanes may meet at one element, so they take turns.
            for lane in range(scope.lanes):
                for term in stores:
                    _store(term, places[term].lane(lane), values[term].lane(lane))
            return
        for term in stores:
            if _is_masked(term):
                conditions = (scope.values[condition].spread(scope.lanes) for condition in store_conditions(term))
                places[term].store_where(functools.reduce(operator.or_, conditions), values[term])
            elif term.detail or not (group := self._group(term, scope)):
                _store(term, places[term], values[term], is_streamed)
            elif term is group[0]:
                places[term].store_interleaved([values[each] for each in group])

    def _symbols(self, term: Term, scope: Scope) -> dict[Symbol, Reg]:
        assert term.address
        return {**scope.positions, **dict(zip(term.address.computed, (scope.values[t] for t in term.positions)))}

    def offset_by_lane(self, term: Term, scope: Scope) -> Reg:
        assert term.address
        symbols = self._symbols(term, scope)
        if scope.vector in dims.symbols(term.address.offset):
            symbols[scope.vector] += self._fn.vector(range(scope.lanes), "i64")
        return integer(self._fn, term.address.offset, symbols)

    def place(self, term: Term, scope: Scope, lanes: int) -> Place:
        assert term.address and term.address.buffer
        place = functools.partial(place_in, term.address.buffer, self._pointers[term.address.buffer])
        stride = term.stride(scope.vector) if scope.vector and lanes > 1 else 1
        if stride is None:
            return place(self.offset_by_lane(term, scope), lanes)
        symbols = self._symbols(term, scope)
        step = stride if isinstance(stride, int) else integer(self._fn, stride, symbols)
        return place(integer(self._fn, term.address.offset, symbols), lanes, step)


def _store(term: Term, place: Place, value: Reg, is_streamed: Reg | None = None) -> None:
    place.store(arithmetic.apply(term.detail, term.dtype, [place.load(), value]) if term.detail else value, is_streamed)
