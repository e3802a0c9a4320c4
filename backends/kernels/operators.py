"""Generates the `Compute` function of each kernel: its buffers, its control flow, and its nests on their threads."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from tracer.backends.kernels import indexing
from tracer.backends.kernels.abi import FAILED_CHECK, Api, Services, call_api, element_type, word
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.fusion import CALLS_PYTHON
from tracer.backends.kernels.llvm import I32, I64, PTR, VOID, Function, Module, Reg, Target, Type, Variable
from tracer.backends.kernels.loops import NestEmitter
from tracer.backends.kernels.memory import Place, integer, stored_type
from tracer.backends.kernels.program import (
    HOSTS,
    Action,
    Allocate,
    Grow,
    Kernel,
    Program,
    Statement,
    Swap,
    buffers_of,
    flattened,
)
from tracer.backends.kernels.terms import Buffer, Nest
from tracer.backends.kernels.tuning import Tuning
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import INT64, DType, Node

_LARGEST_ON_STACK, _STACK_BUDGET = 512, 1 << 16
# Amounts of work, in the units of `costs`: up to which a nest is written inline, that keeps a thread busy for longer
# than it takes to wake, and after which a loop looks for Ctrl-C.
_INLINE_WORK, _TASK_WORK, _WORK_BETWEEN_SIGNALS = 256, 2_000_000, 1 << 28
_TASKS_PER_THREAD = 8
_MOST_INLINED_CALLS = 2
_SCRATCH_SLOT, _SPARE_SLOT, _FIRST_SLOT = range(3)


class Code:
    """The module for a program. Kernel `n` is the function `kernel<n>`, and `checks` lists what can fail."""

    def __init__(self, program: Program, sizes: Sizes, target: Target) -> None:
        self.module, self.sizes, self.parameters = Module(target), sizes, program.parameters
        self.checks: list[Node] = []
        self.callbacks: list[Node] = []
        self.products: set[DType] = set()
        self._tasks: dict[str, Function] = {}
        for number, step in enumerate(program.steps):
            if isinstance(step, Kernel):
                _KernelEmitter(self, step, f"kernel{number}").emit()
        self._inline_rare_functions()

    def shared(self, task: Function) -> Function:
        """The layers of a network repeat their nests, and one copy of the code serves them all."""
        first = self._tasks.setdefault(task.body, task)
        if first is not task:
            del self.module.functions[task.name]
        return first

    def _inline_rare_functions(self) -> None:
        functions = self.module.functions
        calls = Counter(re.findall(r"@(elementary\.[\w.]+)\(", "".join(fn.body for fn in functions.values())))
        for name, count in calls.items():
            if count <= _MOST_INLINED_CALLS:
                functions[name].attributes += " alwaysinline"

    def reserve(self) -> Function:
        """`reserve(services, slot, bytes)` grows the block in a slot, a pointer and a size, and gives a status."""
        if "reserve" not in self.module.functions:
            fn = self.module.define("reserve", PTR, [PTR, PTR, I64])
            services, slot, size = fn.args
            with fn.when(size <= word(slot, 1, I64)):
                fn.returns(fn.constant(0, PTR))
            fn.call(self.release(), VOID, services, slot)
            status = call_api(services, Api.AllocatorAlloc, word(services, Services.ALLOCATOR), size, slot)
            slot.at(8).store(status.eq(0).select(size, 0))
            fn.returns(status)
        return self.module.functions["reserve"]

    def release(self) -> Function:
        if "release" not in self.module.functions:
            fn = self.module.define("release", VOID, [PTR, PTR])
            services, slot = fn.args
            with fn.when(word(slot, 1, I64) > 0):
                call_api(services, Api.AllocatorFree, word(services, Services.ALLOCATOR), word(slot, 0))
                slot.at(8).store(fn.constant(0))
            fn.returns()
        return self.module.functions["release"]

    def tensor_data(self, is_output: bool) -> Function:
        """`(services, context, position, shape, rank, data)` puts a tensor's address at `data`, and gives a status."""
        name = "output" if is_output else "input"
        if name not in self.module.functions:
            fn = self.module.define(name, PTR, [PTR, PTR, I64, PTR, I64, PTR])
            services, context, position, shape, rank, data = fn.args
            if is_output:
                status = call_api(services, Api.KernelContext_GetOutput, context, position, shape, rank, data)
            else:
                status = call_api(services, Api.KernelContext_GetInput, context, position, data)
            with fn.when(status.ne(0)):
                fn.returns(status)
            fn.returns(call_api(services, Api.GetTensorMutableData, data.load(PTR), data))
        return self.module.functions[name]


class _KernelEmitter:
    """A kernel's first input is the vector of parameters, or the token of the kernel before it, which is a copy of
    that vector and makes onnxruntime keep kernels in order. Its last output is its own token, if one follows."""

    def __init__(self, code: Code, kernel: Kernel, name: str) -> None:
        self._code, self._kernel, self._name = code, kernel, name
        self._fn = code.module.define(f"{name}.body", PTR, [PTR, PTR, PTR])
        self._services, self._context, self._slots = self._fn.args
        self._pointers: dict[Buffer, Reg] = {}
        self._symbols: dict[Symbol, Reg] = {}
        self._heap: dict[Buffer, int] = {}
        self._stack_left = _STACK_BUDGET
        self._fuel = Variable(self._fn.constant(_WORK_BETWEEN_SIGNALS))

    def emit(self) -> None:
        fn, kernel = self._fn, self._kernel
        parameters = self._tensor(0)
        self._symbols = {symbol: word(parameters, n, I64) for n, symbol in enumerate(self._code.parameters)}
        self._pointers = {buffer: self._tensor(position) for position, buffer in enumerate(kernel.inputs, 1)}
        self._symbols.update((symbol, self._scalar(buffer)) for symbol, buffer in kernel.inherited.items())
        if kernel.passes_token:
            token = self._tensor(len(kernel.outputs), (len(self._code.parameters),))
            for position, symbol in enumerate(self._code.parameters):
                Place(token, INT64, position).store(self._symbols[symbol])
        last_use = {b: top for top in kernel.block for statement in flattened([top]) for b in buffers_of(statement)}
        expiring: dict[Statement, list[Buffer]] = {}
        for buffer, statement in last_use.items():
            expiring.setdefault(statement, []).append(buffer)
        for statement in kernel.block:
            self._block([statement])
            for buffer in expiring.get(statement, ()):
                if buffer in self._heap:
                    fn.call(self._code.release(), VOID, self._services, self._slot(self._heap[buffer]))
        fn.returns(fn.constant(0, PTR))
        self._emit_entry()

    def _emit_entry(self) -> None:
        """Calls the body, and frees its blocks however it ends."""
        fn = self._code.module.define(self._name, PTR, [PTR, PTR], exported=True)
        count = len(self._heap) + _FIRST_SLOT
        slots = fn.stack(I64, 2 * count)
        with fn.loop(0, count) as slot:
            slots.at(slot * 2 + 1, "i64").store(fn.constant(0))
        status = fn.call(self._fn, PTR, *fn.args, slots)
        with fn.loop(0, count) as slot:
            fn.call(self._code.release(), VOID, fn.args[0], slots.at(slot * 2, "i64"))
        fn.returns(status)

    def _integer(self, dim: Dim) -> Reg:
        return integer(self._fn, dim, self._symbols)

    def _pointer(self, buffer: Buffer) -> Reg:
        return self._slot(self._heap[buffer]).load(PTR) if buffer in self._heap else self._pointers[buffer]

    def _scalar(self, buffer: Buffer) -> Reg:
        return Place(self._pointer(buffer), buffer.dtype).load()

    def _words(self, values: Sequence[Reg]) -> Reg:
        table = self._fn.stack(I64, max(1, len(values)))
        for position, value in enumerate(values):
            table.at(position, "i64").store(value)
        return table

    def _stop_on(self, status: Reg) -> None:
        with self._fn.when(status.ne(0), rarely=True):
            self._fn.returns(status)

    def _fail(self, message: str) -> None:
        fn = self._fn
        text = fn.module.table(fn, message.replace(" ", "."), "i8", [*message.encode(), 0])
        fn.returns(call_api(self._services, Api.CreateStatus, fn.constant(1, I32), text))

    def _tensor(self, position: int, shape: Sequence[Dim] | None = None) -> Reg:
        """The data of an input, or given its shape, of an output."""
        fn, data = self._fn, self._fn.stack(PTR)
        sizes = self._words([self._integer(dim) for dim in shape]) if shape else data
        numbers = fn.constant(position), sizes, fn.constant(len(shape or ()))
        getter = self._code.tensor_data(shape is not None)
        self._stop_on(fn.call(getter, PTR, self._services, self._context, *numbers, data))
        return data.load(PTR)

    def _slot(self, number: int) -> Reg:
        return self._slots.at(2 * number, "i64")

    def _reserve(self, number: int, size: Reg) -> Reg:
        # A size that overflowed is an allocation that cannot be met, and an empty array still gets an address.
        size = (size < 0).select(1 << 62, size | 1)
        self._stop_on(self._fn.call(self._code.reserve(), PTR, self._services, self._slot(number), size))
        return self._slot(number).load(PTR)

    def _allocate(self, buffer: Buffer) -> Reg:
        if buffer in self._kernel.outputs:
            return self._tensor(self._kernel.outputs.index(buffer), buffer.shape)
        most = max(1, dims.upper_bound(buffer.size))
        small = most * buffer.dtype.itemsize <= min(_LARGEST_ON_STACK, self._stack_left) or most == 1
        if small and not buffer.is_stack and not buffer.is_swapped:
            self._stack_left -= int(most) * buffer.dtype.itemsize
            return self._fn.stack(Type(stored_type(buffer.dtype)), int(most))
        number = self._heap.setdefault(buffer, len(self._heap) + _FIRST_SLOT)
        return self._reserve(number, self._byte_count(buffer))

    def _byte_count(self, buffer: Buffer) -> Reg:
        """Negative where it does not fit in 62 bits."""
        fn = self._fn
        exact, rough = fn.constant(buffer.dtype.itemsize), fn.constant(buffer.dtype.itemsize, Type("double"))
        for size in map(self._integer, buffer.shape):
            exact, rough = exact * size, rough * size.convert("sitofp", "double")
        return (rough < 2.0**62).select(exact, -1)

    def _block(self, block: Sequence[Statement]) -> float:
        """Emits statements, and gives about what they cost, loops inside them aside."""
        work = 1.0
        for statement in block:
            if isinstance(statement, Allocate):
                self._pointers[statement.buffer] = self._allocate(statement.buffer)
            elif isinstance(statement, Grow):
                self._grow(statement)
            elif isinstance(statement, Swap):
                slots = [self._slot(self._heap[buffer]) for buffer in statement.operands]
                for slot, content in zip(slots, [slot.load(Type("i64", 2)) for slot in reversed(slots)]):
                    slot.store(content)
            elif isinstance(statement, Nest):
                work += self._nest(statement)
            else:
                work += self._action(statement)
        return work

    def _grow(self, growth: Grow) -> None:
        fn, number = self._fn, self._heap[growth.buffer]
        source = self._slot(self._heap[growth.source or growth.buffer])
        held = word(source, 1, I64)
        if growth.source:
            fn.call("memcpy", PTR, self._reserve(number, held), source.load(PTR), held)
            return
        needed = self._byte_count(Buffer(growth.buffer.dtype, (growth.size,)))
        with fn.when(fn.binary("icmp ugt", needed, held), rarely=True):
            fn.call("memcpy", PTR, self._reserve(_SPARE_SLOT, needed * 2), source.load(PTR), held)
            fn.call(self._code.release(), VOID, self._services, source)
            source.store(self._slot(_SPARE_SLOT).load(Type("i64", 2)))
            self._slot(_SPARE_SLOT).at(8).store(fn.constant(0))

    def _call_python(self, action: Action) -> None:
        """Hands over the address and then the sizes of each operand and result."""
        fn = self._fn
        # An empty tensor may have no address, and Python needs one.
        places = [(p := self._pointer(b)).eq(0).select(self._slots, p) for b in action.operands]
        table = self._words([w for p, b in zip(places, action.operands) for w in (p, *map(self._integer, b.shape))])
        lock, serve = fn.call("PyGILState_Ensure", I32), self._symbols[HOSTS].convert("inttoptr", "ptr")
        arguments = fn.call("PyTuple_New", PTR, fn.constant(2))
        for position, number in enumerate([fn.constant(len(self._code.callbacks)), table.convert("ptrtoint", "i64")]):
            fn.call(
                "PyTuple_SetItem", I32, arguments, fn.constant(position), fn.call("PyLong_FromLongLong", PTR, number)
            )
        result = fn.call("PyObject_CallObject", PTR, serve, arguments)
        for made in (arguments, result):
            fn.call("Py_DecRef", VOID, made)
        fn.call("PyGILState_Release", VOID, lock)
        self._code.callbacks.append(action.node)
        with fn.when(result.eq(0), rarely=True):
            self._fail("Python raised")

    def _multiply(self, buffers: Sequence[Buffer]) -> None:
        fn, services, dtype = self._fn, self._services, buffers[0].dtype
        tensors = self._words([fn.constant(0, PTR)] * 3)
        status = Variable(fn.constant(0, PTR))
        for position, buffer in enumerate(buffers):
            data = word(services, Services.MEMORY_INFO), self._pointer(buffer), fn.constant(1 << 62)
            shape = self._words([*map(self._integer, buffer.shape)]), fn.constant(len(buffer.shape))
            rest = fn.constant(element_type(dtype), I32), tensors.at(position, "ptr")
            with fn.when(status.get().eq(0)):
                status.set(call_api(services, Api.CreateTensorWithDataAsOrtValue, *data, *shape, *rest))
        with fn.when(status.get().eq(0)):
            op = word(services, Services.MATMUL_FLOAT32 if dtype.itemsize == 4 else Services.MATMUL_FLOAT64)
            operands = tensors, fn.constant(2, I32), tensors.at(2, "ptr"), fn.constant(1, I32)
            status.set(call_api(services, Api.InvokeOp, self._context, op, *operands))
        for position in range(3):
            call_api(services, Api.ReleaseValue, word(tensors, position), result=VOID)
        self._stop_on(status.get())
        self._code.products.add(dtype)

    def _action(self, action: Action) -> float:
        fn, node = self._fn, action.node
        if node.op == "matmul":
            self._multiply(action.operands)
            return self._code.sizes(node.inputs[0].size * node.output.shape[-1]) / 4
        if node.op in CALLS_PYTHON:
            self._call_python(action)
            return 1
        if node.op == "assert":
            with fn.when(~self._scalar(action.operands[0]), rarely=True):
                self._fail(f"{FAILED_CHECK}{len(self._code.checks)}")
            self._code.checks.append(node)
        elif node.op == "bind":
            self._symbols[node.attrs["defines"]] = self._scalar(action.operands[0])
        elif node.op == "cond":
            condition, work = self._scalar(action.operands[0]), 0.0
            for taken, block in zip((condition, ~condition), action.blocks):
                with fn.when(taken):
                    work += self._block(block)
            return work
        elif node.op == "while":
            with fn.repeat_while(lambda: self._scalar(action.operands[0])):
                self._look_for_signals(self._block(action.blocks[0]))
        else:
            with fn.loop(0, self._integer(node.attrs["count"])) as index:
                self._symbols[node.attrs["defines"]] = index
                self._look_for_signals(self._block(action.blocks[0]))
        return 1

    def _look_for_signals(self, work: float) -> None:
        fn = self._fn
        self._fuel.set(self._fuel.get() - min(int(work) * 8, _WORK_BETWEEN_SIGNALS))
        with fn.when(self._fuel.get() < 0, rarely=True):
            self._fuel.set(fn.constant(_WORK_BETWEEN_SIGNALS))
            lock = fn.call("PyGILState_Ensure", I32)
            raised = fn.call("PyErr_CheckSignals", I32)
            fn.call("PyGILState_Release", VOID, lock)
            with fn.when(raised.ne(0)):
                self._fail("interrupted")

    def _nest(self, nest: Nest) -> float:
        fn, tuning = self._fn, Tuning(nest, self._code.sizes)
        extents = [indexing.extent(variable) for variable in nest.variables]
        populated = fn.constant(0).eq(0)
        for extent in extents:
            populated &= self._integer(extent) > 0
        with fn.when(populated):
            if not nest.variables or (tuning.work <= _INLINE_WORK and not dims.symbols(*extents)):
                NestEmitter(fn, nest, tuning, {b: self._pointer(b) for b in nest.buffers()}).emit(self._symbols)
            else:
                self._launch(nest, tuning)
        return tuning.work

    def _threaded_variable(self, nest: Nest) -> Symbol | None:
        """The outermost loop that is long enough to share out evenly, or else the longest."""
        candidates = [variable for variable in nest.variables if nest.is_independent(variable)]
        return max(candidates, key=lambda v: min(self._code.sizes(indexing.extent(v)), 16), default=None)

    def _launch(self, nest: Nest, tuning: Tuning) -> None:
        fn, variable = self._fn, self._threaded_variable(nest)
        buffers, symbols = nest.buffers(), nest.symbols()
        task = fn.module.define(f"task{len(fn.module.functions)}", VOID, [PTR, I64])
        task.attributes += " noinline"
        table, number = task.args
        tasks, scratch, scratch_stride = word(table, 0, I64), word(table, 1), word(table, 2, I64)
        pointers = {buffer: word(table, position) for position, buffer in enumerate(buffers, 3)}
        sizes = {symbol: word(table, position, I64) for position, symbol in enumerate(symbols, 3 + len(buffers))}
        emitter = NestEmitter(task, nest, tuning, pointers, scratch.at(number * scratch_stride))
        emitter.emit(sizes, (variable, number, tasks) if variable else None)
        task.returns()
        task = self._code.shared(task)

        count = self._task_count(nest, tuning, variable) if variable else fn.constant(1)
        stride = self._integer(emitter.scratch_bytes)
        memory = fn.constant(0, PTR) if emitter.scratch_bytes == 0 else self._reserve(_SCRATCH_SLOT, count * stride)
        given = [*map(self._pointer, buffers), *map(self._symbols.__getitem__, symbols)]
        arguments = self._words([count, memory, stride, *given])
        with fn.when(count.eq(1)):
            fn.call(task, VOID, arguments, fn.constant(0))
        with fn.when(count > 1):
            work = task.address, count, fn.constant(0), arguments
            self._stop_on(call_api(self._services, Api.KernelContext_ParallelFor, self._context, *work))

    def _task_count(self, nest: Nest, tuning: Tuning, variable: Symbol) -> Reg:
        fn = self._fn
        # The estimate of the work is for typical sizes, so scale it to those of this run.
        work = fn.constant((tuning.work + tuning.traffic) / _TASK_WORK, Type("double"))
        for loop in dict.fromkeys([*nest.variables, *(term.variable for term in nest.terms if term.variable)]):
            if not isinstance(extent := indexing.extent(loop), int):
                work *= self._integer(extent).convert("sitofp", "double") * (1 / self._code.sizes(extent))
        threads = word(self._services, Services.THREADS, I64)
        most = fn.intrinsic("smin", threads * _TASKS_PER_THREAD, self._integer(indexing.extent(variable)))
        wanted = (work < 2.0**20).select(work, 2.0**20).convert("fptosi", "i64")
        return ((wanted < 2) | threads.eq(1)).select(1, fn.intrinsic("smin", wanted, most))
