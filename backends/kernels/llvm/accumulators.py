"""The running state of a reduction, a search or a scan."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence

import numpy as np

from tracer.backends.kernels import indexing
from tracer.backends.kernels.llvm import arithmetic
from tracer.backends.kernels.llvm.builder import I64, Function, Reg, Type, Variable
from tracer.backends.kernels.llvm.conversions import convert
from tracer.backends.kernels.schedule.terms import Term, mask_bytes
from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType
from tracer.ir.primitives.reductions import combiner, identity

# A longer chain of float32 additions would drift further than NumPy's pairwise sum does.
LONGEST_FLOAT32_CHAIN = 128


def _across_lanes(state: Fold | Search) -> list[Reg]:
    values = [variable.get() for variable, _ in state.variables]
    while (lanes := values[0].type.lanes) > 1:
        values = state.merged(
            *([x.shuffle(half) for x in values] for half in (range(lanes // 2), range(lanes // 2, lanes)))
        )
    return values


class Fold:
    """The state of a reduction or a scan: a partial result in each of `lanes` lanes.

    `own_lanes` of them work on the same result. A long float32 sum is now and then *settled*: added to a float64 total,
    and begun again from zero.
    """

    def __init__(self, fn: Function, term: Term, lanes: int, own_lanes: int) -> None:
        assert term.variable
        self._given = self._dtype = term.dtype
        short = dims.proves(LONGEST_FLOAT32_CHAIN * own_lanes, indexing.extent(term.variable))
        is_long = term.op == "sum" and term.dtype == np.float32 and not short
        self._settled = Variable(fn.constant(0, Type("double", lanes))) if is_long else None
        if term.dtype == BOOL and lanes > 1:
            self._dtype = np.dtype(f"u{mask_bytes(term.args[0])}")
        self._op = combiner(term.op, term.dtype)
        # Adding to -0.0 leaves a scan's first element as it is.
        start = -0.0 if term.op == "cumsum" else identity(term.op.removeprefix("cum"), term.dtype)
        self._start = arithmetic.literal(fn, start, self._dtype)
        self._state = Variable(self._start.spread(lanes))

    def _combine(self, a: Reg, b: Reg) -> Reg:
        return arithmetic.apply(self._op, self._dtype, [a, b])

    def add(self, element: Reg, position: Reg, lanes: int, fresh: Reg | None) -> None:
        """Takes `lanes` steps from `position` on. `fresh` marks the lanes that an earlier step has not covered."""
        element = convert(element, self._given, self._dtype)
        self._state.set(
            self._combine(self._state.get(), element if fresh is None else fresh.select(element, self._start))
        )

    @property
    def must_settle(self) -> bool:
        """Whether `settle` is due at least every `LONGEST_FLOAT32_CHAIN` steps."""
        return self._settled is not None

    def settle(self) -> None:
        if self._settled:
            self._settled.set(self._settled.get() + self._state.get().convert("fpext", "double"))
            self._state.set(self._state.get().like(0))

    @property
    def variables(self) -> list[tuple[Variable, DType]]:
        """The variables that hold the state after `settle`, with their dtypes."""
        return [(self._settled, FLOAT64) if self._settled else (self._state, self._dtype)]

    def merged(self, first: Sequence[Reg], second: Sequence[Reg]) -> list[Reg]:
        """What `variables` would hold after the steps behind both of these values of them."""
        return [arithmetic.apply(self._op, self.variables[0][1], [*first, *second])]

    def merge_lanes(self) -> None:
        self.settle()
        (total,) = _across_lanes(self)
        self._state, self._settled = (
            (Variable(self._start), Variable(total)) if self._settled else (Variable(total), None)
        )

    def result(self) -> Reg:
        self.settle()
        ((variable, dtype),) = self.variables
        return convert(variable.get(), dtype, self._given)


class Search:
    """Finds the first NaN, or else the first extreme."""

    def __init__(self, fn: Function, term: Term, lanes: int, own_lanes: int) -> None:
        self._dtype, self._better = term.args[0].dtype, "greater" if term.op == "argmax" else "less"
        worst = arithmetic.literal(fn, identity(term.op.removeprefix("arg"), self._dtype), self._dtype)
        # Positions as wide as the elements share their masks.
        is_narrow = term.variable and self._dtype.itemsize <= 4 and dims.proves(2**31, indexing.extent(term.variable))
        self._counter = np.dtype(np.int32) if is_narrow and lanes > 1 else INT64
        self._best = Variable(worst.spread(lanes))
        self._where = Variable(arithmetic.literal(fn, 0, self._counter).spread(lanes))

    @property
    def variables(self) -> list[tuple[Variable, DType]]:
        return [(self._best, self._dtype), (self._where, self._counter)]

    def _beats(self, challenger: Reg, best: Reg) -> Reg:
        if self._dtype.kind != "f":
            return arithmetic.apply(self._better, self._dtype, [challenger, best])
        return best.fn.binary("fcmp ugt" if self._better == "greater" else "fcmp ult", challenger, best) & best.eq(best)

    def add(self, element: Reg, position: Reg, lanes: int, fresh: Reg | None) -> None:
        wins = self._beats(element, self._best.get())
        self._best.set(wins.select(element, self._best.get()))
        first = convert(position, INT64, self._counter)
        self._where.set(wins.select(first + first.fn.vector(range(lanes), first.type.scalar), self._where.get()))

    def merged(self, first: Sequence[Reg], second: Sequence[Reg]) -> list[Reg]:
        (a, at_a), (b, at_b) = first, second
        wins = self._beats(b, a) | (~self._beats(a, b) & (at_b < at_a))
        return [wins.select(b, a), wins.select(at_b, at_a)]

    def merge_lanes(self) -> None:
        self._best, self._where = map(Variable, _across_lanes(self))

    def result(self) -> Reg:
        return convert(self._where.get(), self._counter, INT64)


@functools.cache
def _set_bits() -> list[int]:
    """For each byte, a word whose bytes are the places of its set bits."""
    return [int.from_bytes(bytes(n for n in range(8) if byte >> n & 1), sys.byteorder) for byte in range(256)]


class Compaction:
    """Stores the positions of the true elements, with no branch that the data could make unpredictable."""

    LANES = 8

    def __init__(self, target: Reg, size: Reg) -> None:
        self._target, self._size = target, size
        self._count, self._nowhere = Variable(size.like(0)), target.fn.stack(I64)

    def add(self, element: Reg, position: Reg, lanes: int, fresh: Reg | None) -> None:
        if lanes == 1:
            self._add_one(element, position)
            return
        fn, count = position.fn, self._count.get()
        element = element.spread(lanes) if fresh is None else element & fresh
        bits = fn.emit(Type("i8"), f"bitcast {element} to i8").convert("zext", "i64")
        with fn.when(has_room := count + lanes <= self._size):
            table = fn.module.table(fn, "set.bits", "i64", _set_bits())
            offsets = table.at(bits, "i64").load(Type("i8", lanes)).convert("zext", "i64")
            self._target.at(count, "i64").store(offsets + position)
            self._count.set(count + fn.intrinsic("ctpop", bits))
        with fn.when(~has_room & bits.ne(0), rarely=True), fn.loop(0, lanes) as lane:
            self._add_one((bits.lshr(lane) & 1).ne(0), position + lane)

    def _add_one(self, element: Reg, position: Reg) -> None:
        count = self._count.get()
        (count < self._size).select(self._target.at(count, "i64"), self._nowhere).store(position)
        self._count.set(count + element.convert("zext", "i64"))

    @property
    def variables(self) -> list[tuple[Variable, DType]]:
        return [(self._count, INT64)]

    def merge_lanes(self) -> None:
        """There is nothing to merge, since the lanes share one count."""

    def result(self) -> Reg:
        return self._count.get()
