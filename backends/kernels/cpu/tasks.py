"""Shares work among the pool's threads, where there is enough of it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import POOL_DELAY, POOL_RESTING, Services, word
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.loops import NestEmitter
from tracer.backends.kernels.cpu.tuning import Tuning
from tracer.backends.kernels.llvm.builder import DOUBLE, I64, PTR, VOID, Function, Reg, Variable
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.ir.dims import Dim, Symbol

_TASKS_PER_THREAD = 8


class Closure:
    """Buffers and symbols that a task finds in its table, after `first` words of other things."""

    def __init__(self, buffers: Sequence[Buffer], symbols: Sequence[Symbol], first: int) -> None:
        self._buffers, self._symbols, self._first = buffers, symbols, first

    def table(self, frame: Frame, *head: Reg) -> Reg:
        return frame.words([*head, *map(frame.pointer, self._buffers), *map(frame.symbols.__getitem__, self._symbols)])

    def pointers(self, table: Reg) -> dict[Buffer, Reg]:
        return {buffer: word(table, position) for position, buffer in enumerate(self._buffers, self._first)}

    def sizes(self, table: Reg) -> dict[Symbol, Reg]:
        first = self._first + len(self._buffers)
        return {symbol: word(table, position, I64) for position, symbol in enumerate(self._symbols, first)}


class Tasks:
    """Defines and launches tasks. `known` has the module's tasks by their code, so that equal layers share one."""

    def __init__(self, frame: Frame, sizes: Sizes, known: dict[Hashable, Function]) -> None:
        self._frame, self._sizes, self._known, self._target = frame, sizes, known, frame.fn.module.target
        # The work that the function has found worth sharing so far.
        self.spent = Variable(frame.fn.constant(0, DOUBLE))

    def define(self) -> Function:
        """Starts a new task: a function that takes a table of arguments and the task's number."""
        module = self._frame.fn.module
        task = module.define(module.fresh_name("task"), VOID, [PTR, I64])
        task.attributes += " noinline"
        return task

    def finished(self, task: Function) -> Function:
        task.returns()
        first = self._known.setdefault(task.body, task)
        if first is not task:
            del task.module.functions[task.name]
        return first

    def once(self, kind: Hashable, define: Callable[[], Function]) -> Function:
        """The task for `kind`. `define` writes it only the first time that kind is asked for."""
        if kind not in self._known:
            self._known[kind] = define()
        return self._known[kind]

    def count(self, work: float, extents: Sequence[Dim], most: Reg, per_thread: int = _TASKS_PER_THREAD) -> Reg:
        """How many tasks to make. `work` is an estimate for typical `extents`, and is scaled to those of this run."""
        frame, fn = self._frame, self._frame.fn
        scaled = fn.constant(work, DOUBLE)
        for extent in extents:
            if not isinstance(extent, int):
                scaled *= frame.integer(extent).convert("sitofp", "double") * (1 / self._sizes(extent))
        threads = word(frame.services, Services.THREADS, I64)
        per_task = self._target.task_work
        worth = (scaled < 2.0**20 * per_task).select(scaled * (1 / per_task), 2.0**20).convert("fptosi", "i64")
        delay = word(frame.services, Services.POOL).at(POOL_DELAY, "i64").load_atomic()
        worth = (worth * per_task < delay * self._target.work_per_delay).select(1, worth)
        self.spent.set(self.spent.get() + (worth > 1).select(scaled, 0))
        # Few tasks are one for each thread, which then keeps its part of the data in its cache.
        each = fn.intrinsic("smin", fn.binary("udiv", worth, threads * _TASKS_PER_THREAD) + 1, per_thread)
        count = fn.intrinsic("smin", fn.intrinsic("smin", each * threads, worth), most)
        return ((count < 2) | threads.eq(1) | (self.spent.get() < self._target.waking_work)).select(1, count)

    def run(self, task: Function, table: Reg, count: Reg, idle: Function | None = None) -> None:
        fn, services = self._frame.fn, self._frame.services
        with fn.when(count.eq(1)):
            fn.call(task, VOID, table, fn.constant(0))
        with fn.when(count > 1):
            job = task.address, table, count, idle.address if idle else fn.constant(0, PTR)
            fn.call(word(services, Services.SHARE), VOID, word(services, Services.POOL), *job)

    def _threaded_variable(self, nest: Nest) -> Symbol | None:
        """The outermost loop that is long enough to share out evenly, or else the longest."""
        candidates = [variable for variable in nest.variables if nest.is_independent(variable)]
        return max(candidates, key=lambda v: min(self._sizes(indexing.extent(v)), 16), default=None)

    def launch(self, nest: Nest, tuning: Tuning) -> None:
        frame, fn, variable = self._frame, self._frame.fn, self._threaded_variable(nest)
        task, closure = self.define(), Closure(nest.buffers(), nest.symbols(), 3)
        table, number = task.args
        tasks, scratch, scratch_stride = word(table, 0, I64), word(table, 1), word(table, 2, I64)
        emitter = NestEmitter(task, nest, tuning, closure.pointers(table), scratch.at(number * scratch_stride))
        emitter.emit(closure.sizes(table), (variable, number, tasks) if variable else None)
        extents: Mapping[Symbol, Dim] = {loop: indexing.extent(loop) for loop in nest.all_variables}
        count, work = fn.constant(1), tuning.work + tuning.traffic
        if variable and (work >= 2 * self._target.task_work or not all(isinstance(n, int) for n in extents.values())):
            # Memory is slow to give short pieces of many rows.
            cuts_rows = variable == nest.variables[-1] and (len(nest.variables) > 1 or tuning.long_columns(1))
            per_thread = 1 if cuts_rows else _TASKS_PER_THREAD
            count = self.count(work, list(extents.values()), frame.integer(extents[variable]), per_thread)
        stride = frame.integer(emitter.scratch_bytes)
        memory = fn.constant(0, PTR) if emitter.scratch_bytes == 0 else frame.scratch(count * stride)
        self.run(self.finished(task), closure.table(frame, count, memory, stride), count)


def let_threads_rest(services: Reg) -> None:
    """Tells the pool's threads to stop spinning, since no task will follow soon."""
    word(services, Services.POOL).at(POOL_RESTING, "i64").store_atomic(services.fn.constant(1))
