"""The code of a transform: each line goes into a working array, through the passes, and out in order."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.fourier.butterflies import Complex, pass_function, transformed
from tracer.backends.kernels.cpu.fourier.plans import Plan, Transform, offsets
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.tasks import Tasks
from tracer.backends.kernels.llvm.builder import I32, I64, VOID, Function, Reg, Type, Variable, transposed
from tracer.backends.kernels.llvm.conversions import register_type
from tracer.backends.kernels.target import Target
from tracer.ir import dims

# The words of a task's table.
_TASKS, _SCRATCH, _GROUPS, _ACROSS, _IS_NONFINITE, _SOURCE, _TARGET, _TWIDDLES, _PLACES = range(9)


class _Line(NamedTuple):
    """Complex elements, `stride` numbers apart. With `parts` 2 they are pairs, and with 1 they are real, unless their
    imaginary parts lie `split` numbers further on."""

    start: Reg
    vector: Type
    stride: Reg | int
    parts: int
    split: Reg | int | None = None

    def _at(self, position: Reg | int) -> Reg:
        return self.start.at(self.start.fn.constant(position) * self.stride, self.vector.scalar)

    def load(self, position: Reg | int) -> Complex:
        place, (scalar, lanes) = self._at(position), self.vector
        if self.parts == 2:
            pairs = place.load(Type(scalar, 2 * lanes))
            return Complex(*(pairs.shuffle(range(part, 2 * lanes, 2)) for part in range(2)))
        real = place.load(self.vector)
        return Complex(real, real.like(0) if self.split is None else place.at(self.split, scalar).load(self.vector))

    def store(self, position: Reg | int, z: Complex) -> None:
        place, (scalar, lanes) = self._at(position), self.vector
        if self.split is None:
            place.store(z.real.shuffle([n // 2 + n % 2 * lanes for n in range(2 * lanes)], z.imag))
        else:
            place.store(z.real)
            place.at(self.split, scalar).store(z.imag)


def _scratch_bytes(plan: Plan, target: Target) -> int:
    """The scratch memory of one task: the working array, and for a real signal its intermediate spectrum."""
    vectors = plan.vectors + (plan.vectors + 1) * plan.is_real
    return target.in_whole_lines(vectors * 2 * plan.lanes * plan.dtype.itemsize)


class _Emitter:
    """Emits a task that transforms some groups of lines. A group is one line across the lanes, or a line in each."""

    def __init__(self, fn: Function, transform: Transform) -> None:
        self._fn, self._plan, self._node = fn, transform.plan, transform.node
        self._table, self._number = fn.args
        plan, self._is_inverse = self._plan, self._node.op in ("ifft", "irfft")
        self._scalar, self._vector = register_type(plan.dtype), Type(register_type(plan.dtype), plan.lanes)
        self._offsets, self._twiddles = offsets(plan), word(self._table, _TWIDDLES)
        self._places = word(self._table, _PLACES)
        self._across = fn.constant(1) if plan.is_along_lanes else word(self._table, _ACROSS, I64)
        scratch = word(self._table, _SCRATCH).at(self._number * _scratch_bytes(plan, fn.module.target))
        self._total = Variable(fn.constant(0, self._vector))
        self._working = _Line(scratch, self._vector, 2 * plan.lanes, 1, plan.lanes)
        divisor = {"ortho": 0.5, "backward": self._is_inverse, "forward": not self._is_inverse}
        self._scale = 1 / (plan.length * (1 + plan.is_real)) ** divisor[self._node.attrs["norm"]]

    def emit(self) -> None:
        fn, plan, op = self._fn, self._plan, self._node.op
        groups, tasks = word(self._table, _GROUPS, I64), word(self._table, _TASKS, I64)
        oriented = Complex.swapped if self._is_inverse else lambda z: z
        with fn.loop(groups * self._number / tasks, groups * (self._number + 1) / tasks) as group:
            source = self._line(_SOURCE, group, None if op == "rfft" else self._node.inputs[0].shape[-1] == 2)
            target = self._line(_TARGET, group, None if op == "irfft" else True)
            with fn.loop(0, plan.vectors) as place:
                position = place * plan.step
                z = self._tangled(source, position) if op == "irfft" else source.load(position)
                self._working.store(place, oriented(z))
            self._passes()
            if op == "rfft":
                self._untangle(target)
            else:
                self._deliver(lambda k, z: self._store(target, k, oriented(z).scaled(self._scale)))
        with fn.when((~(abs(self._total.get()) < math.inf)).any(), rarely=True):
            self._table.at(_IS_NONFINITE, "i64").store_atomic(fn.constant(1))

    def _line(self, where: int, group: Reg, is_paired: bool | None) -> _Line:
        """One group of the source or the target.

        `is_paired` says whether its elements have imaginary parts. It is None for a real signal, whose elements are
        taken two by two as complex numbers.
        """
        fn, plan, across = self._fn, self._plan, self._across
        outer, column = group, fn.constant(0)
        if not plan.is_along_lanes:
            # The last group overlaps the one before, and stores the same values again.
            count = fn.binary("udiv", across + plan.lanes - 1, plan.lanes)
            outer = fn.binary("udiv", group, count)
            column = fn.intrinsic("smin", (group - outer * count) * plan.lanes, across - plan.lanes)
        length, parts = (2 * plan.length, 1) if is_paired is None else (plan.length + plan.is_real, 1 + is_paired)
        start = word(self._table, where).at((outer * length * across + column) * parts, self._scalar)
        if is_paired is not None:
            return _Line(start, self._vector, across * parts, parts)
        return (
            _Line(start, self._vector, 2, 2)
            if plan.is_along_lanes
            else _Line(start, self._vector, across * 2, 1, across)
        )

    def _passes(self) -> None:
        fn, plan, working = self._fn, self._plan, self._working
        passes = [(*each, offset) for each, offset in zip(plan.passes, self._offsets.passes)]
        # A block that fills half of the first cache goes through all the remaining passes while it is there.
        most = fn.module.target.l1_bytes // 2 // (2 * plan.lanes * plan.dtype.itemsize)
        block = next(span for _, span, _ in passes if span <= most)

        def call(data: Reg, count: int, radix: int, span: int, offset: int) -> None:
            function = pass_function(fn.module, self._vector, radix, is_last=span == radix)
            fn.call(function, VOID, data, *map(fn.constant, (count, span // radix)), self._twiddle_at(offset))

        for each in (each for each in passes if each[1] > block):
            call(working.start, plan.vectors, *each)
        with fn.loop(0, plan.vectors, block) as first:
            for each in (each for each in passes if each[1] <= block):
                call(working.start.at(first * working.stride, self._scalar), block, *each)

    def _store(self, target: _Line, k: Reg, z: Complex) -> None:
        self._total.set(self._total.get() + (z.real + z.imag))
        target.store(k, z)

    def _twiddle_at(self, offset: Reg | int) -> Reg:
        return self._twiddles.at(offset, self._scalar)

    def _deliver(self, store: Callable[[Reg, Complex], None]) -> None:
        """Calls `store` with each position of the spectrum and the vector that belongs there."""
        fn, plan = self._fn, self._plan

        def result(k: Reg) -> Complex:
            return self._working.load(self._places.at(k, "i32").load(I32).convert("zext", "i64"))

        with fn.loop(0, plan.vectors, plan.step) as start:
            first = fn.intrinsic("smin", start, plan.vectors - plan.step)
            if not plan.is_along_lanes:
                store(first, result(first))
                return
            joining = self._working._replace(start=self._twiddle_at(self._offsets.joining))
            turns = (joining.load(first + n) for n in range(plan.lanes))
            square = [result(first + n).times(w.real, w.imag) for n, w in enumerate(turns)]
            lanes = map(Complex, transposed([z.real for z in square]), transposed([z.imag for z in square]))
            for n, z in enumerate(transformed(list(lanes))):
                store(first + n * plan.vectors, z)

    def _with_mirror(self, line: _Line, k: Reg) -> tuple[Complex, Complex, Reg, Reg]:
        """Elements from `k` up, the conjugates of those from `length - k` down, and the parts of their twiddles."""
        plan = self._plan
        mirror = line.load(plan.length - plan.step + 1 - k)
        if plan.is_along_lanes:
            mirror = Complex(*(part.shuffle(range(plan.lanes)[::-1]) for part in (mirror.real, mirror.imag)))
        starts = self._offsets.halving, self._offsets.halving + plan.length + 1
        real, imag = (self._twiddle_at(k + start).load(Type(self._scalar, plan.step)) for start in starts)
        return line.load(k), mirror.conjugate(), real, imag

    def _tangled(self, spectrum: _Line, k: Reg) -> Complex:
        """The spectrum of the even elements of a signal plus `i` times the odd ones."""
        a, b, real, imag = self._with_mirror(spectrum, k)
        # The first and the last element count as real.
        is_end = (self._fn.vector(range(self._plan.step), "i32") + k.convert("trunc", "i32")).eq(0)
        a, b = (Complex(z.real, is_end.select(0, z.imag)) for z in (a, b))
        return a + b - (a - b).times(real, -imag).over_i()

    def _untangle(self, target: _Line) -> None:
        fn, plan = self._fn, self._plan
        start = self._working.start.at(plan.vectors * 2 * plan.lanes, self._scalar)
        tangled = _Line(start, self._vector, plan.lanes // plan.step, 1, (plan.vectors + 1) * plan.lanes)
        self._deliver(tangled.store)
        tangled.store(plan.length, tangled.load(0))
        with fn.loop(0, plan.length + 1, plan.step) as position:
            k = fn.intrinsic("smin", position, plan.length + 1 - plan.step)
            a, b, real, imag = self._with_mirror(tangled, k)
            self._store(target, k, (a + b + (a - b).over_i().times(real, imag)).scaled(self._scale / 2))


def work(transform: Transform, sizes: Sizes) -> float:
    return sizes(transform.node.output.size) * math.log2(transform.plan.length) * transform.plan.dtype.itemsize / 8


def compute(transform: Transform, frame: Frame, tasks: Tasks, sizes: Sizes) -> Reg:
    """Emits an FFT. Returns a flag that is set if a result is infinite or NaN.

    NumPy must then redo it, since which results those are depends on the order of the operations.
    """
    fn, plan, node, axis = frame.fn, transform.plan, transform.node, transform.node.attrs["axis"]

    def define() -> Function:
        _Emitter(task := tasks.define(), transform).emit()
        return tasks.finished(task)

    task = tasks.once((plan, node.op, node.attrs["norm"], node.inputs[0].shape[-1] == 2), define)
    across = dims.product(node.output.shape[axis + 1 : None if node.op == "irfft" else -1])
    groups = dims.product(node.output.shape[:axis]) * ((across + plan.lanes - 1) // plan.lanes)
    count = tasks.count(work(transform, sizes), [groups], frame.integer(groups), per_thread=2)
    scratch = frame.scratch(count * _scratch_bytes(plan, frame.fn.module.target))
    numbers = frame.integer(groups), frame.integer(across), fn.constant(0)
    table = frame.words([count, scratch, *numbers, *map(frame.pointer, transform.operands)])
    tasks.run(task, table, count)
    return table.at(_IS_NONFINITE, "i64").load_atomic().ne(0)
