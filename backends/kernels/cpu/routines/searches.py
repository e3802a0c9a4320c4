"""`searchsorted` of many keys in a long table.

The least and the greatest key of a block are searched for first, and the others only between those two. So keys that
are sorted, or just near one another, take a step or two each. A step is taken for all keys of a block in turn, which
lets the processor wait for many entries at once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.tasks import Tasks
from tracer.backends.kernels.llvm import arithmetic
from tracer.backends.kernels.llvm.builder import I64, Function, Reg, Variable
from tracer.backends.kernels.llvm.memory import Place
from tracer.backends.kernels.schedule.program import GeneratedRoutine
from tracer.ir.graph import DType

# The words of a task's table.
_TASKS, _LENGTH, _COUNT, _ENTRIES, _KEYS, _PLACES = range(6)
_BLOCK, _LANES, _WORK = 128, 8, 6


class Search(GeneratedRoutine):
    may_call_python = False


def work(search: Search, sizes: Sizes) -> float:
    table, keys = search.node.inputs
    return _WORK * sizes(keys.size) * math.log2(1 + sizes(table.size))


def compute(search: Search, frame: Frame, tasks: Tasks, sizes: Sizes) -> None:
    (table, keys, _), side = search.operands, search.node.attrs["side"]
    task = tasks.once(("search", keys.dtype, side), lambda: _Emitter(tasks.define(), keys.dtype, side).emit())
    numbers = frame.integer(table.size), frame.integer(keys.size)
    count = tasks.count(work(search, sizes), [keys.size], numbers[1])
    tasks.run(task, frame.words([count, *numbers, *map(frame.pointer, search.operands)]), count)


class _Emitter:
    def __init__(self, fn: Function, dtype: DType, side: str) -> None:
        self._fn, self._dtype, self._side = fn, dtype, side
        self._tasks, self._length, self._count = (word(fn.args[0], n, I64) for n in (_TASKS, _LENGTH, _COUNT))
        self._entries, self._keys, self._places = (word(fn.args[0], n) for n in (_ENTRIES, _KEYS, _PLACES))

    def emit(self) -> Function:
        fn, number = self._fn, self._fn.args[1]
        first, last = (self._count * n / self._tasks for n in (number, number + 1))
        with fn.loop(first, last, _BLOCK) as start:
            end = fn.intrinsic("smin", start + _BLOCK, last)
            low, high = self._bounds(start, end)
            with fn.loop(start, end) as position:
                self._places.at(position, "i64").store(low)
            width = Variable(high - low)
            with fn.repeat_while(lambda: width.get() > 0):
                with fn.loop(start, end) as position:
                    place = self._places.at(position, "i64")
                    place.store(self._narrowed(place.load(I64), width.get(), self._key(position)))
                width.set(width.get() >> 1)
        fn.returns()
        return fn

    def _key(self, position: Reg, lanes: int = 1) -> Reg:
        return Place(self._keys, self._dtype, position, lanes).load()

    def _apply(self, op: str, *operands: Reg) -> Reg:
        return arithmetic.apply(op, self._dtype, operands)

    def _narrowed(self, low: Reg, width: Reg, key: Reg) -> Reg:
        """The answer lies from `low` to `low + width`, and afterwards within half that of the result."""
        half = (width + 1) >> 1
        entry = Place(self._entries, self._dtype, low + half - 1).load()
        # NaNs come last.
        if self._side == "left":
            is_passed = ~self._apply("greater_equal", entry, key) & entry.eq(entry)
        else:
            is_passed = self._apply("less_equal", entry, key) | key.ne(key)
        return low + (half & is_passed.convert("sext", "i64"))

    def _bounds(self, start: Reg, end: Reg) -> Sequence[Reg]:
        """The least and the greatest answer for a block of keys."""
        fn, ops = self._fn, ("minimum", "maximum")
        extremes = [Variable(self._key(start).spread(_LANES)) for _ in ops]
        whole = end - ((end - start) & _LANES - 1)
        for first, stop, lanes in ((start, whole, _LANES), (whole, end, 1)):
            with fn.loop(first, stop, lanes) as position:
                for op, extreme in zip(ops, extremes):
                    extreme.set(self._apply(op, extreme.get(), self._key(position, lanes).spread(_LANES)))
        keys = [extreme.get() for extreme in extremes]
        while (lanes := keys[0].type.lanes) > 1:
            halves = range(lanes // 2), range(lanes // 2, lanes)
            keys = [self._apply(op, *map(key.shuffle, halves)) for op, key in zip(ops, keys)]
        places, width = [Variable(fn.constant(0)) for _ in keys], Variable(self._length)
        with fn.repeat_while(lambda: width.get() > 0):
            for place, key in zip(places, keys):
                place.set(self._narrowed(place.get(), width.get(), key))
            width.set(width.get() >> 1)
        # A NaN among the keys hides the least of the others.
        return keys[0].ne(keys[0]).select(0, places[0].get()), places[1].get()
