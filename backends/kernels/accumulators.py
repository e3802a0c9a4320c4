"""The running state of a reduction, a search or a scan."""

from __future__ import annotations

import numpy as np

from tracer.backends.kernels import arithmetic, indexing
from tracer.backends.kernels.llvm import I64, Function, Reg, Variable
from tracer.backends.kernels.terms import Term
from tracer.ir import dims
from tracer.ir.graph import FLOAT64
from tracer.ir.primitives.reductions import combiner, identity

# A longer chain of float32 additions would drift further than NumPy's pairwise sum does.
_LONGEST_FLOAT32_CHAIN = 128


def _halves(x: Reg) -> tuple[Reg, Reg]:
    lanes = x.type.lanes
    return x.shuffle(range(lanes // 2)), x.shuffle(range(lanes // 2, lanes))


class Fold:
    """Combines elements in `lanes` separate chains. `own_lanes` of them share the elements of one result."""

    def __init__(self, fn: Function, term: Term, lanes: int, own_lanes: int) -> None:
        assert term.variable
        self._given = self._dtype = term.dtype
        short = dims.proves(_LONGEST_FLOAT32_CHAIN * own_lanes, indexing.extent(term.variable))
        if term.op == "sum" and term.dtype == np.float32 and not short:
            self._dtype = FLOAT64
        self._op = combiner(term.op, term.dtype)
        # Adding to -0.0 leaves a scan's first element as it is.
        start = -0.0 if term.op == "cumsum" else identity(term.op.removeprefix("cum"), term.dtype)
        self._start = arithmetic.literal(fn, start, self._dtype)
        self._state = Variable(self._start.spread(lanes))

    def _combine(self, a: Reg, b: Reg) -> Reg:
        return arithmetic.apply(self._op, self._dtype, [a, b])

    def add(self, element: Reg, position: Reg, fresh: Reg | None) -> None:
        """`fresh` marks the lanes that an earlier step has not covered."""
        element = arithmetic.convert(element, self._given, self._dtype)
        self._state.set(
            self._combine(self._state.get(), element if fresh is None else fresh.select(element, self._start))
        )

    def merge_lanes(self) -> None:
        total = self._state.get()
        while total.type.lanes > 1:
            total = self._combine(*_halves(total))
        self._state = Variable(total)

    def result(self) -> Reg:
        return arithmetic.convert(self._state.get(), self._dtype, self._given)


class Search:
    """Finds the first NaN, or else the first extreme."""

    def __init__(self, fn: Function, term: Term, lanes: int, own_lanes: int) -> None:
        self._dtype, self._better = term.args[0].dtype, "greater" if term.op == "argmax" else "less"
        worst = arithmetic.literal(fn, identity(term.op.removeprefix("arg"), self._dtype), self._dtype)
        self._best, self._where = Variable(worst.spread(lanes)), Variable(fn.constant(0).spread(lanes))

    def _beats(self, challenger: Reg, best: Reg) -> Reg:
        if self._dtype.kind != "f":
            return arithmetic.apply(self._better, self._dtype, [challenger, best])
        return best.fn.binary("fcmp ugt" if self._better == "greater" else "fcmp ult", challenger, best) & best.eq(best)

    def add(self, element: Reg, position: Reg, fresh: Reg | None) -> None:
        wins = self._beats(element, self._best.get())
        self._best.set(wins.select(element, self._best.get()))
        self._where.set(wins.select(position, self._where.get()))

    def merge_lanes(self) -> None:
        best, where = self._best.get(), self._where.get()
        while best.type.lanes > 1:
            (a, b), (at_a, at_b) = _halves(best), _halves(where)
            wins = self._beats(b, a) | (~self._beats(a, b) & (at_b < at_a))
            best, where = wins.select(b, a), wins.select(at_b, at_a)
        self._best, self._where = Variable(best), Variable(where)

    def result(self) -> Reg:
        return self._where.get()


class Compaction:
    """Stores the positions of the true elements, with no branch that the data could make unpredictable."""

    def __init__(self, target: Reg, size: Reg) -> None:
        self._target, self._size = target, size
        self._count, self._nowhere = Variable(size.like(0)), target.fn.stack(I64)

    def add(self, element: Reg, position: Reg, fresh: Reg | None) -> None:
        count = self._count.get()
        (count < self._size).select(self._target.at(count, "i64"), self._nowhere).store(position)
        self._count.set(count + element.convert("zext", "i64"))

    def merge_lanes(self) -> None:
        raise AssertionError("a compaction has one lane")

    def result(self) -> Reg:
        return self._count.get()
