"""Finds the elements of some ranks in a long row without sorting it, after Floyd and Rivest.

To find a median, sort a small sample, and take a *bracket*: one value from a little below its middle and one from a
little above. One pass over the row counts the elements below the bracket and collects those inside it, and only those
are sorted. If the rank turns out to lie outside, the row is sorted after all, so no input is slower by much than that.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tracer.backends.kernels.llvm import arithmetic
from tracer.backends.kernels.llvm.builder import BOOL, I64, Reg, Type, Variable
from tracer.backends.kernels.llvm.memory import Place
from tracer.ir.graph import DType

# For each rank that is wanted, a row needs this many elements, or a sort is faster.
_ELEMENTS_PER_RANK = 256
# The bracket reaches this many standard deviations of the sample's rank to each side.
_DEVIATIONS = 2.5
_VECTOR_BYTES, _GOLDEN = 64, 0x9E3779B97F4A7C15


def scratch_bytes(length: Reg, dtype: DType) -> Reg:
    """Room for the sample and for the bracket's elements, after which a whole vector may be stored."""
    return (length * (2 * dtype.itemsize) + 2 * _VECTOR_BYTES) & -_VECTOR_BYTES


class Row:
    """`sort(address, count)` emits a sort in place."""

    def __init__(self, data: Reg, length: Reg, dtype: DType, scratch: Reg, sort: Callable[[Reg, Reg], None]) -> None:
        self._fn, self._data, self._length, self._dtype, self._sort = data.fn, data, length, dtype, sort
        self._sample, self._inside = scratch, scratch.at(length * dtype.itemsize)
        ends = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        self._least, self._greatest = (arithmetic.literal(self._fn, end, dtype) for end in ends)
        self._low, self._high = Variable(self._least), Variable(self._least)
        # The first rank of the elements that equal `low`, of those inside, of those that equal `high`, and of others.
        self._starts = [Variable(self._fn.constant(0)) for _ in range(4)]

    def _at(self, base: Reg, position: Reg, lanes: int = 1) -> Place:
        return Place(base, self._dtype, position, lanes)

    def select(self, ranks: Reg, count: Reg, target: Reg) -> Reg:
        """Stores each element at its rank in `target`. Returns whether that worked."""
        fn, length = self._fn, self._length
        is_found = Variable(length >= count * _ELEMENTS_PER_RANK)
        with fn.when(is_found.get()):
            size = self._take_sample()
            for start in self._starts:
                start.set(fn.constant(0))
            self._high.set(self._least)
            with fn.loop(0, count) as number, fn.when(is_found.get()):
                # As a gather wraps and clamps it.
                given = ranks.at(number, "i64").load(I64)
                rank = fn.intrinsic("umin", (given < 0).select(given + length, given), length - 1)
                with fn.when(~self._holds(rank)):
                    self._choose_bracket(rank, size)
                    self._collect()
                is_found.set(self._holds(rank))
                with fn.when(is_found.get()):
                    self._at(target, rank).store(self._element(rank))
        return is_found.get()

    def _take_sample(self) -> Reg:
        """Takes about `length ** (2 / 3)` elements, at uneven distances since the data may have a period."""
        fn, length = self._fn, self._length
        bits = (64 - fn.call("llvm.ctlz.i64", I64, length, fn.constant(0, BOOL))) * 2 / 3
        size, stride = fn.constant(1) << bits, length >> bits
        with fn.loop(0, size) as n:
            shift = (((n + 1) * _GOLDEN).lshr(48) * stride).lshr(16)
            self._at(self._sample, n).store(self._at(self._data, n * stride + shift).load())
        self._sort(self._sample, size)
        return size

    def _choose_bracket(self, rank: Reg, size: Reg) -> None:
        fn = self._fn
        place, length, samples = (x.convert("sitofp", "double") for x in (rank, self._length, size))
        share = place / length
        reach = _DEVIATIONS * fn.intrinsic("sqrt", samples * share * (1 - share)) + 3
        for end, side, beyond in ((self._low, -reach, self._least), (self._high, reach, self._greatest)):
            position = (samples * share + side).convert("fptosi", "i64")
            value = self._at(self._sample, fn.intrinsic("umin", position, size - 1)).load()
            # NaNs come last, and compare with nothing.
            value = value.eq(value).select(value, self._greatest)
            end.set(((position < 0) | (position >= size)).select(beyond, value))

    def _collect(self) -> None:
        fn, low, high = self._fn, self._low.get(), self._high.get()
        below, up_to_low, inside, up_to_high = counts = [Variable(fn.constant(0)) for _ in range(4)]

        def step(position: Reg, lanes: int) -> None:
            x = self._at(self._data, position, lanes).load()
            is_inside = (x > low) & (x < high)
            kept = (
                x
                if lanes == 1
                else fn.call(f"llvm.experimental.vector.compress.{x.type.mangled}", x.type, x, is_inside, x)
            )
            self._at(self._inside, inside.get(), lanes).store(kept)
            for count, mask in zip(counts, (x < low, x <= low, is_inside, x <= high)):
                bits = mask if lanes == 1 else fn.emit(Type(f"i{lanes}"), f"bitcast {mask} to i{lanes}")
                count.set(count.get() + fn.intrinsic("ctpop", bits.convert("zext", "i64")))

        lanes = _VECTOR_BYTES // self._dtype.itemsize
        with fn.loop(0, whole := self._length & -lanes, lanes) as position:
            step(position, lanes)
        with fn.loop(whole, self._length) as position:
            step(position, 1)
        self._sort(self._inside, inside.get())
        ranks = below.get(), up_to_low.get(), up_to_low.get() + inside.get(), up_to_high.get()
        for start, rank in zip(self._starts, ranks):
            start.set(rank)

    def _holds(self, rank: Reg) -> Reg:
        """Whether the last bracket tells the element of this rank. Past one that ends at infinity, all are NaN."""
        is_open = self._high.get().eq(self._greatest)
        return (rank >= self._starts[0].get()) & ((rank < self._starts[3].get()) | is_open)

    def _element(self, rank: Reg) -> Reg:
        _, first_inside, first_high, first_beyond = (start.get() for start in self._starts)
        is_inside = (rank >= first_inside) & (rank < first_high)
        inside = self._at(self._inside, is_inside.select(rank - first_inside, 0)).load()
        high = (rank < first_beyond).select(self._high.get(), math.nan) if self._dtype.kind == "f" else self._high.get()
        return is_inside.select(inside, (rank < first_inside).select(self._low.get(), high))
