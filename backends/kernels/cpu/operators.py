"""Generates the `Compute` function of each kernel: its statements, its control flow, and its loops on their threads."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu import native_calls, products, scripts, tensors
from tracer.backends.kernels.cpu.abi import FAILED_CHECK, Api, Services, call_api, word
from tracer.backends.kernels.cpu.fourier import lines
from tracer.backends.kernels.cpu.fourier.plans import Transform
from tracer.backends.kernels.cpu.frames import failure
from tracer.backends.kernels.cpu.journals import Journals
from tracer.backends.kernels.cpu.lockstep import Lockstep, lane_count
from tracer.backends.kernels.cpu.loops import NestEmitter
from tracer.backends.kernels.cpu.python_calls import PythonCalls, if_python_raised, was_interrupted
from tracer.backends.kernels.cpu.routines import linalg, searches, sorts
from tracer.backends.kernels.cpu.scripts import Handler, Script
from tracer.backends.kernels.cpu.tasks import Closure, Tasks, let_threads_rest
from tracer.backends.kernels.cpu.tuning import Tuning
from tracer.backends.kernels.llvm import elementary
from tracer.backends.kernels.llvm.builder import DOUBLE, I64, PTR, VOID, Function, Module, Reg, Variable
from tracer.backends.kernels.llvm.memory import Place
from tracer.backends.kernels.rewrite.checks import ENDS_SOON
from tracer.backends.kernels.schedule import independence
from tracer.backends.kernels.schedule.fusion import CALLS_PYTHON
from tracer.backends.kernels.schedule.program import (
    Action,
    Allocate,
    Grow,
    Kernel,
    LoopNote,
    Product,
    Program,
    Statement,
    Swap,
    buffers_of,
    flattened,
    symbols_of,
)
from tracer.backends.kernels.schedule.saving import SAVE
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.kernels.target import Target
from tracer.backends.systems import system_of
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import INT64, DType, Node
from tracer.ir.primitives import NATIVE

# Amounts of work, in the units of `costs`: up to which a nest is written inline, after which a loop looks for Ctrl-C,
# and under which a loop is too brief to look at its end.
_INLINE_WORK, _WORK_BETWEEN_SIGNALS, _BRIEF_WORK = 256, 1 << 28, 1 << 20
_SCALAR_COST, _GUESSED_STEPS = 4, 32
_STEP_TASKS_PER_THREAD, _FEW_STEPS, _ROUND_STEPS = 32, 8, 16
_LONGEST_CHUNK = 1 << 14
# In instructions. LLVM's time grows faster than the length of a function.
_LONGEST_FUNCTION = 10_000
# The head of the table of a loop's tasks.
_TASKS, _STATUS, _SERVICES, _CALLER, _HEAD = range(5)
# The state that the handlers of a script share.
_SPENT, _CONTEXT = range(2)


class Code:
    """The module for a program. Kernel `n` is the function `kernel<n>`, and `checks` lists what can fail.

    With `marks`, the code keeps the number of the statement that it is at, counted from 1, in `Services.MARK`.
    """

    def __init__(self, program: Program, sizes: Sizes, target: Target, marks: bool = False) -> None:
        self.module, self.sizes, self.parameters = Module(target), sizes, program.parameters
        self.checks: list[Node] = []
        self.callbacks: list[Node] = []
        self.draws: list[Node] = []
        # The variables that the code declares external, by name.
        self.linked: dict[str, object] = {}
        # The names of the functions of NumPy that it calls.
        self.entries: set[str] = set()
        self.products: set[DType] = set()
        self.marked: list[Nest | Action | Product] | None = [] if marks else None
        self.notes: dict[Node, LoopNote] = defaultdict(LoopNote)
        self.tasks: dict[Hashable, Function] = {}
        self._tunings: dict[Nest, Tuning] = {}
        for number, step in enumerate(program.steps):
            if isinstance(step, Kernel):
                _KernelEmitter(self, step, f"kernel{number}").emit()
        elementary.inline_rare_calls(self.module)

    def tuning(self, nest: Nest) -> Tuning:
        if nest not in self._tunings:
            self._tunings[nest] = Tuning(nest, self.sizes, self.module.target)
        return self._tunings[nest]

    def is_small(self, nest: Nest) -> bool:
        """Whether a nest is too little work to be a task."""
        extents = map(indexing.extent, nest.variables)
        return not nest.variables or (self.tuning(nest).work <= _INLINE_WORK and not dims.symbols(*extents))

    def work(self, statement: Statement, with_loops: bool = True) -> float:
        if isinstance(statement, Nest):
            return self.tuning(statement).work * (1 if statement.variables else _SCALAR_COST)
        if isinstance(statement, Product):
            return products.work(statement, self.sizes)
        if isinstance(statement, Transform):
            return lines.work(statement, self.sizes)
        if isinstance(statement, sorts.Sort):
            return sorts.work(statement, self.sizes)
        if isinstance(statement, searches.Search):
            return searches.work(statement, self.sizes)
        if isinstance(statement, linalg.Factorization):
            return linalg.work(statement, self.sizes)
        if not isinstance(statement, Action):
            return 0
        node = statement.node
        if node.op in NATIVE:
            return native_calls.work(node, self.sizes)
        if node.op == "matmul":
            return self.sizes(node.inputs[0].size * node.output.shape[-1]) / 4
        steps = self.sizes(node.attrs["count"]) if node.op == "for" else _GUESSED_STEPS if node.op == "while" else 1
        if node.op != "cond" and not with_loops:
            return 1
        return steps * (1 + sum(self.work(inner, with_loops) for block in statement.blocks for inner in block))


class _Emitter:
    """Emits statements into a function."""

    def __init__(self, code: Code, frame: Script) -> None:
        self._code, self._frame, self._fn = code, frame, frame.fn
        self._tasks, self._python = Tasks(frame, code.sizes, code.tasks), PythonCalls(frame, code.callbacks, code.draws)
        self._journals = Journals(frame)
        self._fuel = Variable(self._fn.constant(_WORK_BETWEEN_SIGNALS))
        self._may_thread_loops, self._mark = True, frame.services.at(Services.MARK, "i64")
        self._shared_with_handlers: list[Reg] = []
        # The symbols that are computed from data.
        self._bound: set[Symbol] = set()
        # The loop that an `on_interrupt` watches, and where to go when it is interrupted.
        self._watched: tuple[Statement, tuple[str, Variable]] | None = None

    def _block(self, block: Sequence[Statement]) -> None:
        # In a loop, a call would be a large part of a small nest's time.
        self._statements(block, self._repeated(block, lambda nest: not self._code.is_small(nest)), {})

    def _repeated(self, block: Sequence[Statement], admits: Callable[[Nest], object]) -> dict[Statement, Statement]:
        candidates = [s for s in block if isinstance(s, Product) or (isinstance(s, Nest) and admits(s))]
        return scripts.repeated(candidates) if self._code.marked is None else {}

    def _statements(
        self,
        block: Sequence[Statement],
        repeated: Mapping[Statement, Statement],
        expiring: Mapping[Statement, Sequence[Buffer]],
    ) -> None:
        """The `repeated` statements go into scripts. After a statement, the buffers in `expiring` are freed."""
        frame = self._frame
        for statement in block:
            if statement in repeated:
                self._add_statement(repeated[statement], statement, scripts.shifts(repeated[statement], statement))
            elif isinstance(statement, Allocate) and repeated:
                self._add_allocation(statement)
            else:
                self._flush()
                self._statement(statement)
            for buffer in filter(frame.has_slot, expiring.get(statement, ())):
                if frame.has_rows:
                    frame.add("release", [buffer], (), functools.partial(Script.release, buffer=buffer))
                else:
                    frame.release(buffer)
        self._flush()

    def _statement(self, statement: Statement) -> None:
        if isinstance(statement, Allocate):
            self._allocate(statement.buffer)
        elif isinstance(statement, Grow):
            self._frame.grow(statement)
        elif isinstance(statement, Swap):
            self._frame.swap(statement)
        else:
            self.mark(statement)
            if isinstance(statement, Nest):
                self._nest(statement)
            elif isinstance(statement, Product):
                products.multiply(statement, self._frame, self._tasks, self._code.sizes)
            else:
                self._action(statement)

    def _allocate(self, buffer: Buffer) -> None:
        self._frame.allocate(buffer)

    def _add_allocation(self, allocation: Allocate) -> None:
        if scripts.is_large(buffer := allocation.buffer):
            self._frame.give_slot(buffer)
            self._add_statement(("allocate", scripts.layout(buffer)), allocation, [0])
        else:
            self._statement(allocation)

    def _add_statement(self, kind: Hashable, statement: Statement, shifts: Sequence[int]) -> None:
        def write(handler: Handler) -> None:
            handler.shift()
            if self._code.work(statement) > self._code.module.target.task_work:
                handler.fn.attributes += tensors.GLUE
            emitter = _Emitter(self._code, handler)
            emitter._tasks.spent.set(word(handler.state, _SPENT, DOUBLE))
            emitter._statement(statement)
            handler.state.at(_SPENT, "i64").store(emitter._tasks.spent.get())

        self._frame.add(kind, buffers_of(statement), symbols_of(statement), write, *shifts)

    def _flush(self) -> None:
        if self._frame.has_rows:
            self._frame.flush(state := self._frame.words([self._tasks.spent.get(), *self._shared_with_handlers]))
            self._tasks.spent.set(word(state, _SPENT, DOUBLE))

    def _multiply(self, buffers: Sequence[Buffer]) -> None:
        raise AssertionError("only a kernel itself can call onnxruntime's operators")

    def mark(self, statement: Nest | Action | Product) -> None:
        if (marked := self._code.marked) is not None:
            marked.append(statement)
            self._mark.store_atomic(self._fn.constant(len(marked)))

    def fail(self, check: Node) -> None:
        if self._fn.module.target.has_python:
            self._frame.fail(f"{FAILED_CHECK}{len(self._code.checks)}")
        else:
            self._frame.fail(f"{check.attrs['error']}: {check.attrs['message']}")
        self._code.checks.append(check)

    def _nest(self, nest: Nest) -> None:
        frame, fn, tuning = self._frame, self._fn, self._code.tuning(nest)
        extents = [indexing.extent(variable) for variable in nest.variables]
        populated = fn.constant(0).eq(0)
        for extent in extents:
            populated &= frame.integer(extent) > 0
        with fn.when(populated):
            if self._is_inline(nest):
                NestEmitter(fn, nest, tuning, {b: frame.pointer(b) for b in nest.buffers()}).emit(frame.symbols)
            else:
                self._tasks.launch(nest, tuning)

    def _action(self, action: Action) -> None:
        frame, fn, node = self._frame, self._fn, action.node
        if node.op == "matmul":
            self._multiply(action.operands)
        elif isinstance(action, Transform):
            is_nonfinite = lines.compute(action, frame, self._tasks, self._code.sizes)
            if fn.module.target.has_python:
                with fn.when(is_nonfinite, rarely=True):
                    self._python.call(action)
        elif isinstance(action, sorts.Sort):
            sorts.compute(action, frame, self._tasks, self._code.sizes, self._code.entries)
        elif isinstance(action, searches.Search):
            searches.compute(action, frame, self._tasks, self._code.sizes)
        elif isinstance(action, linalg.Factorization):
            with fn.when(linalg.compute(action, frame, self._code.entries), rarely=True):
                self._python.call(action)
        elif node.op in CALLS_PYTHON:
            self._python.call(action)
        elif node.op in NATIVE:
            native_calls.call(action, frame, self._tasks, self._code.sizes, self._code.linked)
        elif node.op == "assert":
            with fn.when(~frame.scalar(action.operands[0]), rarely=True):
                self.fail(node)
        elif node.op == SAVE:
            self._journals.save(*action.operands)
        elif node.op == "bind":
            self._bound.add(node.attrs["defines"])
            frame.symbols[node.attrs["defines"]] = frame.scalar(action.operands[0])
        elif node.op == "cond":
            condition = frame.scalar(action.operands[0])
            for taken, block in zip((condition, ~condition), action.blocks):
                with fn.when(taken):
                    self._block(block)
        elif node.op == "on_interrupt":
            self._rescue(*action.blocks)
        elif node.op == "while":
            self._repeat(action)
        elif self._is_worth_threads(action):
            self._share_steps(action)
        else:
            self._steps(action, fn.constant(0), frame.integer(node.attrs["count"]))

    def _rescue(self, watched: Sequence[Statement], rescue: Sequence[Statement]) -> None:
        frame, fn = self._frame, self._fn
        label, status = target = fn.new_label(), Variable(fn.constant(0, PTR))
        # In the middle of a step, a stack may not yet hold as many elements as its count says.
        needs_whole_steps = any(buffer.is_stack for s in flattened(rescue) for buffer in buffers_of(s))
        self._watched, frame.rescue = (watched[0], target), None if needs_whole_steps else target
        self._block(watched)
        frame.rescue, self._watched = target, None
        # A signal that came in the last steps would otherwise be raised before their results are stored.
        with fn.when(self._fuel.get() < _WORK_BETWEEN_SIGNALS - _BRIEF_WORK):
            self._look_for_signals()
        frame.rescue = None
        with fn.aside(label):
            with if_python_raised(fn):
                self._block(rescue)
            fn.returns(status.get())

    def _repeat(self, loop: Action) -> None:
        fn, is_light = self._fn, self._is_light(loop)
        fn.is_worth_optimizing |= is_light
        ends_soon, steps = is_light and ENDS_SOON in loop.node.attrs, Variable(fn.constant(0))
        with fn.repeat_while(lambda: self._frame.scalar(loop.operands[0])):
            # First, so that the code that computes the next condition leads straight to the jump on it.
            if ends_soon:
                steps.set(steps.get() + 1)
            else:
                self.poll_signals(loop)
            self._block(loop.blocks[0])
        if ends_soon:
            self.poll_signals(loop, steps.get())

    def _steps(self, loop: Action, first: Reg, end: Reg) -> None:
        fn, lanes = self._fn, lane_count(loop, self._code.sizes, self._fn.module.target.vector_bytes)
        if lanes > 1:
            self._code.notes[loop.node].lanes = lanes
            start, first = first, end - (fn.intrinsic("smax", end - first, 0) & lanes - 1)
            with fn.loop(start, first, lanes) as index:
                Lockstep(self._frame, self, loop, lanes).emit(index)
                self.poll_signals(loop)
        index, is_light = loop.node.attrs["defines"], self._is_light(loop)
        fn.is_worth_optimizing |= is_light and lanes == 1
        if not is_light:
            with fn.loop(first, end) as self._frame.symbols[index]:
                self._block(loop.blocks[0])
                self.poll_signals(loop)
            return
        # With no call inside it, a loop can keep elements in registers.
        count = loop.node.attrs["count"]
        # A stretch of an array, such as a row of a sparse matrix, ends soon enough, and is too short to repay chunks.
        is_stretch = any(dims.proves(x.high, count) for x in self._bound & dims.symbols(count) if x.high is not None)
        with _in_chunks(first, end, 0 if is_stretch else dims.upper_bound(count)) as (start, stop):
            with fn.loop(start, stop) as self._frame.symbols[index]:
                self._block(loop.blocks[0])
            self.poll_signals(loop, fn.intrinsic("smax", stop - start, 0))

    def _is_light(self, loop: Action) -> bool:
        """Whether a step is a little code, with no loop and no call."""
        for statement in flattened(loop.blocks[0]):
            if isinstance(statement, Action):
                is_plain = statement.node.op in ("assert", "bind", "cond", SAVE)
            else:
                is_plain = (
                    self._is_inline(statement) if isinstance(statement, Nest) else isinstance(statement, Allocate)
                )
            if not is_plain:
                return False
        return True

    def _is_inline(self, nest: Nest) -> bool:
        return not nest.variables or (self._code.is_small(nest) and self._fn.length < _LONGEST_FUNCTION)

    def poll_signals(self, loop: Action, steps: Reg | int = 1) -> None:
        """Adds the work of some steps to a counter, and checks for Ctrl-C once enough has been done."""
        fn, (body,) = self._fn, loop.blocks
        work = 1 + sum(self._code.work(statement, with_loops=False) for statement in body)
        self._fuel.set(self._fuel.get() - steps * min(int(work) * 4, _WORK_BETWEEN_SIGNALS))
        if loop.node.op == "for" and ENDS_SOON in loop.node.attrs:
            return
        watched, target = self._watched or (loop, self._frame.rescue)
        # An inner loop waits longer, so that a short step of the loop whose state is rescued can end first.
        with fn.when(self._fuel.get() < (0 if loop is watched else -_WORK_BETWEEN_SIGNALS), rarely=True):
            self._fuel.set(fn.constant(_WORK_BETWEEN_SIGNALS))
            around, self._frame.rescue = self._frame.rescue, target if loop is watched else self._frame.rescue
            self._look_for_signals()
            self._frame.rescue = around

    def _look_for_signals(self) -> None:
        with self._fn.when(was_interrupted(self._fn)):
            self._frame.stop_for_python(failure(self._frame.services, "interrupted"))

    def _is_worth_threads(self, loop: Action) -> bool:
        count, least = loop.node.attrs["count"], 2 * self._code.module.target.task_work
        may_grow = dims.upper_bound(count) * self._code.work(loop) / self._code.sizes(count) >= least
        if not self._may_thread_loops:
            reason: str | None = "the loop around it has the threads"
        else:
            reason = independence.dependence(loop) if may_grow else "it is too short for threads"
        self._code.notes[loop.node].why_serial = reason
        return not reason

    def _share_steps(self, loop: Action) -> None:
        frame, fn, statements = self._frame, self._fn, list(flattened([loop]))
        private, inner = independence.private_buffers(loop), independence.inner_symbols(loop)
        buffers = dict.fromkeys(buffer for s in statements for buffer in buffers_of(s) if buffer not in private)
        symbols = frozenset().union(*map(symbols_of, statements)) - inner - {loop.node.defines}
        closure = Closure(list(buffers), sorted(symbols, key=str), _HEAD)
        task = _StepsEmitter(self._code, loop, closure).emit(self._tasks.define())
        steps, work = loop.node.attrs["count"], self._code.work(loop)
        count = self._tasks.count(work, [steps], frame.integer(steps), _STEP_TASKS_PER_THREAD)
        table = closure.table(frame, count, fn.constant(0), frame.services, self._caller())
        self._tasks.run(task, table, count, _watch_for_signals(fn.module))
        with fn.when((status := word(table, _STATUS)).ne(0), rarely=True):
            frame.stop_for_python(status)
        self._fuel.set(self._fuel.get() - min(int(work), _WORK_BETWEEN_SIGNALS))

    def _caller(self) -> Reg:
        """The thread that Python called from."""
        return _thread(self._fn)


def _thread(fn: Function) -> Reg:
    return system_of(fn.module.target).thread(fn)


@contextmanager
def _in_chunks(first: Reg, end: Reg, most: float) -> Iterator[tuple[Reg, Reg]]:
    """Cuts a range of at most `most` steps into chunks that are short enough to check for Ctrl-C between them."""
    if most <= _LONGEST_CHUNK:
        yield first, end
        return
    with first.fn.loop(first, end, _LONGEST_CHUNK) as start:
        yield start, start + first.fn.intrinsic("smin", end - start, _LONGEST_CHUNK)


def _report(table: Reg, status: Reg) -> None:
    """Stores a task's status in the loop's table, unless another task has failed first."""
    fn, place = table.fn, table.at(_STATUS, "i64")
    with fn.when(status.ne(0)), fn.when(~place.exchange_if(fn.constant(0), status.convert("ptrtoint", "i64"))):
        call_api(word(table, _SERVICES), Api.ReleaseStatus, status)


def _watch_for_signals(module: Module) -> Function:
    """`watch(table)` checks for Ctrl-C while a loop's tasks run. It acts only on the thread that called in."""
    if "watch" not in module.functions:
        fn = module.define("watch", VOID, [PTR])
        (table,) = fn.args
        is_due = table.at(_STATUS, "i64").load_atomic().eq(0) & _thread(fn).eq(word(table, _CALLER, I64))
        with fn.when(is_due), fn.when(was_interrupted(fn)):
            _report(table, failure(word(table, _SERVICES), "interrupted"))
        fn.returns()
    return module.functions["watch"]


class _StepsEmitter(_Emitter):
    """Emits a task that runs some steps of a loop whose steps are independent, with temporaries of its own."""

    def __init__(self, code: Code, loop: Action, closure: Closure) -> None:
        super().__init__(code, Script(code.module, code.module.fresh_name("steps"), [PTR, I64]))
        self._loop, (self._table, self._number) = loop, self._frame.arguments
        self._frame.pointers, self._frame.symbols = closure.pointers(self._table), closure.sizes(self._table)
        self._may_thread_loops = code.sizes(loop.node.attrs["count"]) < _FEW_STEPS
        if code.marked is not None:
            self._mark = _thread(self._fn).eq(self._caller()).select(self._mark, self._fn.stack(I64))

    def emit(self, task: Function) -> Function:
        steps, tasks = self._frame.integer(self._loop.node.attrs["count"]), word(self._table, _TASKS, I64)
        self._stop_if_another_failed()
        each, extra = steps / tasks, self._fn.binary("srem", steps, tasks)
        # Long parts meet at a round number, which leaves no steps over from the vector lanes.
        rounding = (each < 4 * _ROUND_STEPS).select(self._fn.constant(-1), -_ROUND_STEPS)
        first, end = ((each * n + extra * n / tasks) & rounding for n in (self._number, self._number + 1))
        self._steps(self._loop, first, tasks.eq(self._number + 1).select(steps, end))
        self._fn.returns(self._fn.constant(0, PTR))
        table, number = task.args
        _report(table, self._frame.call_from(task, word(table, _SERVICES), table, number))
        task.returns()
        return task

    def _stop_if_another_failed(self) -> None:
        with self._fn.when(self._table.at(_STATUS, "i64").load_atomic().ne(0)):
            self._fn.returns(self._fn.constant(0, PTR))

    def _look_for_signals(self) -> None:
        self._fn.call(_watch_for_signals(self._fn.module), VOID, self._table)
        self._stop_if_another_failed()

    def _caller(self) -> Reg:
        return word(self._table, _CALLER, I64)


class _KernelEmitter(_Emitter):
    """A kernel's first input is the vector of parameters, or the token of the kernel before it, which is a copy of
    that vector and makes onnxruntime keep kernels in order. Its last output is its own token, if one follows."""

    def __init__(self, code: Code, kernel: Kernel, name: str) -> None:
        super().__init__(code, Script(code.module, f"{name}.body", [PTR]))
        self._kernel, self._name, (self._context,) = kernel, name, self._frame.arguments
        self._shared_with_handlers, self._outputs = [self._context], {b: n for n, b in enumerate(kernel.outputs)}

    def emit(self) -> None:
        frame, kernel, parameters = self._frame, self._kernel, self._code.parameters
        if parameters:
            given = self._tensor(0)
            frame.symbols = {symbol: word(given, n, I64) for n, symbol in enumerate(parameters)}
        repeated = self._repeated(kernel.block, lambda nest: nest.variables)
        others = flattened([statement for statement in kernel.block if statement not in repeated])
        needed_here = {*kernel.inherited.values(), *(buffer for s in others for buffer in buffers_of(s))}
        for position, buffer in enumerate(kernel.inputs, 1):
            if buffer in needed_here:
                frame.pointers[buffer] = self._tensor(position)
            else:
                self._add_tensor(buffer, position, None)
        frame.symbols.update((symbol, frame.scalar(buffer)) for symbol, buffer in kernel.inherited.items())
        if kernel.passes_token:
            token = self._tensor(len(kernel.outputs), (len(parameters),))
            for position, symbol in enumerate(parameters):
                Place(token, INT64, position).store(frame.symbols[symbol])
        last_use = {b: top for top in kernel.block for statement in flattened([top]) for b in buffers_of(statement)}
        expiring: dict[Statement, list[Buffer]] = {}
        borrowed = {*kernel.inputs, *kernel.outputs}
        for buffer, statement in last_use.items():
            expiring.setdefault(statement, []).extend([] if buffer in borrowed else [buffer])
        self._statements(kernel.block, repeated, expiring)
        self._fn.returns(self._fn.constant(0, PTR))
        self._emit_entry()

    def _emit_entry(self) -> None:
        fn = self._code.module.define(self._name, PTR, [PTR, PTR], exported=True)
        services = fn.args[0]
        fn.attributes += tensors.GLUE
        status = self._frame.call_from(fn, *fn.args)
        let_threads_rest(services)
        if self._code.marked is not None:
            services.at(Services.MARK, "i64").store_atomic(fn.constant(0))
        fn.returns(status)

    def _tensor(self, position: int, shape: Sequence[Dim] | None = None) -> Reg:
        return tensors.tensor(self._frame, self._context, self._fn.constant(position), shape)

    def _add_tensor(self, buffer: Buffer, position: int, shape: Shape | None) -> None:
        def write(handler: Handler) -> None:
            handler.borrow(buffer, tensors.tensor(handler, word(handler.state, _CONTEXT), handler.number(0), shape))

        self._frame.give_slot(buffer)
        self._frame.add(("tensor", shape), [buffer], dims.symbols(*shape or ()), write, position)

    def _add_allocation(self, allocation: Allocate) -> None:
        if (buffer := allocation.buffer) in self._outputs:
            self._add_tensor(buffer, self._outputs[buffer], buffer.shape)
        else:
            super()._add_allocation(allocation)

    def _allocate(self, buffer: Buffer) -> None:
        if buffer in self._outputs:
            self._frame.pointers[buffer] = self._tensor(self._outputs[buffer], buffer.shape)
        else:
            super()._allocate(buffer)

    def _multiply(self, buffers: Sequence[Buffer]) -> None:
        tensors.multiply(self._frame, self._context, buffers)
        self._code.products.add(buffers[0].dtype)
