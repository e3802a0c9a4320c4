"""Enters a kernel directly, for a call that is too small to pay for onnxruntime's `Run`.

It is the same machine code. Only its table of functions differs: the three that find a tensor's memory are ours, and
take a `_Context` for onnxruntime's. Numbers go in and come out as Python's own objects, with no array in between.
"""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracer.backends.dispatch import cpython
from tracer.backends.dispatch.cpython import ArrayField, drop, field, is_exactly, item_of, kept, null
from tracer.backends.kernels.cpu.abi import Api, Services, call_api, word
from tracer.backends.kernels.cpu.frames import failure
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.jit import MachineCode
from tracer.backends.kernels.schedule.program import HOSTS, Action, Kernel, Program, flattened
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.backends.numbers import Numbers
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType
from tracer.ir.primitives.native import numpy_api

# In the units of `costs`: the most work that is entered directly, and the most for which the GIL is kept.
_MOST_WORK, _MOST_WORK_WITH_THE_GIL = 1 << 19, 1 << 13
# The most elements in the inputs whose sizes vary, and the most tensors, whose addresses lie on the stack.
_MOST_ELEMENTS, _MOST_TENSORS = 1 << 16, 1024
# Positions in NumPy's table of C functions.
_SCALAR, _NEW_FROM_DESCRIPTOR, _ZEROS = 60, 94, 183
_TENSOR_FUNCTIONS = Api.KernelContext_GetInput, Api.KernelContext_GetOutput, Api.GetTensorMutableData
_BOUNDED = "assert", "cond", "for", "on_interrupt"


class _Plan(enum.IntEnum):
    """The words that describe a kernel. Each list is a count and a position, at which its rows of `_ROW` words lie."""

    SERVICES, KERNEL, KEEPS_THE_GIL, IS_BARE, ARRAY_TYPE, NEW_ARRAY, NEW_ZEROS, NEW_SCALAR = range(8)
    PARAMETERS, MEASURED, INPUTS, OUTPUTS, RESULTS, SIZE = range(8, 20, 2)


_ROW = 4


class _Kind(enum.IntEnum):
    """Where an input comes from, or how a result is made."""

    CONSTANT, ARGUMENT, NUMBER, ARRAY, SCALAR, FLOAT, INT, BOOL = range(8)


_PYTHONS = {(float, FLOAT64): _Kind.FLOAT, (int, INT64): _Kind.INT, (bool, BOOL): _Kind.BOOL}


class _Context(enum.IntEnum):
    """The words of one run. An output's cell holds its array, or the value itself if it is a number."""

    PLAN, INPUTS, CELLS, SIZE = range(4)


def _count(plan: Reg, rows: _Plan) -> Reg:
    return word(plan, rows, I64)


def _row(plan: Reg, rows: _Plan, number: Reg) -> Reg:
    return plan.at(word(plan, rows + 1, I64) + number * _ROW, "i64")


def _define_tensor_functions(module: Module) -> None:
    """In place of an `OrtValue` they hand out the address of the data."""
    fn = module.define(Api.GetTensorMutableData.name, PTR, [PTR, PTR], exported=True)
    fn.args[1].store(fn.args[0])
    fn.returns(null(fn))

    fn = module.define(Api.KernelContext_GetInput.name, PTR, [PTR, I64, PTR], exported=True)
    context, position, data = fn.args
    data.store(word(word(context, _Context.INPUTS), position))
    fn.returns(null(fn))

    fn = module.define(Api.KernelContext_GetOutput.name, PTR, [PTR, I64, PTR, I64, PTR], exported=True)
    context, position, shape, rank, data = fn.args
    plan, cell = word(context, _Context.PLAN), word(context, _Context.CELLS).at(position, "ptr")
    with fn.when(position >= _count(plan, _Plan.OUTPUTS)):
        # The token, which is a copy of the parameters.
        data.store(word(word(context, _Context.INPUTS), 0))
        fn.returns(null(fn))
    with fn.when((dtype := word(row := _row(plan, _Plan.OUTPUTS, position), 0)).eq(0)):
        data.store(cell)
        fn.returns(null(fn))
    with fn.when(cell.load(PTR).eq(0)):
        lock, has_let_go = Variable(fn.constant(0, I32)), word(plan, _Plan.KEEPS_THE_GIL, I64).eq(0)
        with fn.when(has_let_go):
            lock.set(fn.call("PyGILState_Ensure", I32))
        sizes, no_flags = ((rank - word(row, 2, I64)).convert("trunc", "i32"), shape), fn.constant(0, I32)
        # NumPy takes this reference over.
        kept(dtype)
        with fn.when(is_zeroed := word(row, 1, I64).ne(0)):
            cell.store(fn.call(word(plan, _Plan.NEW_ZEROS), PTR, *sizes, dtype, no_flags))
        with fn.when(~is_zeroed):
            about = word(plan, _Plan.ARRAY_TYPE), dtype, *sizes, null(fn), null(fn), no_flags, null(fn)
            cell.store(fn.call(word(plan, _Plan.NEW_ARRAY), PTR, *about))
        made = cell.load(PTR)
        with fn.when(made.eq(0), rarely=True):
            fn.call("PyErr_Clear", VOID)
        with fn.when(has_let_go):
            fn.call("PyGILState_Release", VOID, lock.get())
        with fn.when(made.eq(0), rarely=True):
            fn.returns(failure(word(plan, _Plan.SERVICES), "cannot allocate"))
    data.store(field(cell.load(PTR), ArrayField.DATA))
    fn.returns(null(fn))


class _Entrance:
    """`enter(state, arguments, count)`. The state has the plan, the other way to run, and a function that raises."""

    def __init__(self, module: Module) -> None:
        self._fn: Function = module.define("enter", PTR, [PTR, PTR, I64], exported=True)
        fn, (state, self._arguments, count) = self._fn, self._fn.args
        self._plan = plan = cpython.words_of(item_of(state, 0))
        parameters, cells = self._room(_Plan.PARAMETERS), self._room(_Plan.OUTPUTS)
        with fn.when(~self._read_sizes(parameters)):
            fn.returns(cpython.call_with(item_of(state, 1), self._arguments, count))
        context = fn.stack(PTR, _Context.SIZE)
        for position, part in enumerate([plan, self._inputs(parameters), cells]):
            context.at(position, "ptr").store(part)
        with fn.loop(0, _count(plan, _Plan.OUTPUTS)) as n:
            cells.at(n, "ptr").store(null(fn))
        thread, services = Variable(null(fn)), word(plan, _Plan.SERVICES)
        with fn.when(word(plan, _Plan.KEEPS_THE_GIL, I64).eq(0)):
            thread.set(fn.call("PyEval_SaveThread", PTR))
        status, results = fn.call(word(plan, _Plan.KERNEL), PTR, services, context), Variable(null(fn))
        with fn.when(thread.get().ne(0)):
            fn.call("PyEval_RestoreThread", VOID, thread.get())
        with fn.when(status.eq(0)):
            results.set(self._results(cells))
        with fn.loop(0, _count(plan, _Plan.OUTPUTS)) as n, fn.when(word(_row(plan, _Plan.OUTPUTS, n), 0).ne(0)):
            drop(word(cells, n))
        with fn.when(status.ne(0), rarely=True):
            self._raise(status, item_of(state, 2))
        fn.returns(results.get())

    def _room(self, rows: _Plan) -> Reg:
        return self._fn.emit(PTR, f"alloca i64, {_count(self._plan, rows) + 1}")

    def _read_sizes(self, parameters: Reg) -> Reg:
        """Fills in the sizes and strides that vary, and tells whether this call is one for the direct way."""
        fn, plan = self._fn, self._plan
        fits, total = Variable(fn.constant(0).eq(0)), Variable(fn.constant(0))
        with fn.loop(0, _count(plan, _Plan.PARAMETERS)) as n:
            position, axis, itemsize, least = (word(_row(plan, _Plan.PARAMETERS, n), k, I64) for k in range(_ROW))
            array = word(self._arguments, position)
            size = Variable(word(field(array, ArrayField.SHAPE), axis, I64))
            with fn.when(itemsize.ne(0)):
                size.set(word(field(array, ArrayField.STRIDES), axis, I64) / itemsize)
            parameters.at(n, "i64").store(size.get())
            fits.set(fits.get() & (size.get() >= least))
        with fn.loop(0, _count(plan, _Plan.MEASURED)) as n:
            array, size = word(self._arguments, word(_row(plan, _Plan.MEASURED, n), 0, I64)), Variable(fn.constant(1))
            with fn.loop(0, field(array, ArrayField.RANK)) as axis:
                size.set(size.get() * word(field(array, ArrayField.SHAPE), axis, I64))
            total.set(total.get() + size.get())
        return fits.get() & (total.get() <= _MOST_ELEMENTS)

    def _inputs(self, parameters: Reg) -> Reg:
        """The address of the parameters, and then that of each input's data."""
        fn, plan = self._fn, self._plan
        addresses, integers = self._room(_Plan.INPUTS), self._room(_Plan.INPUTS)
        addresses.store(parameters)
        with fn.loop(0, _count(plan, _Plan.INPUTS)) as n:
            row, address = _row(plan, _Plan.INPUTS, n), addresses.at(n + 1, "ptr")
            address.store(word(row, 1))
            with fn.when((kind := word(row, 0, I64)).ne(_Kind.CONSTANT)):
                given = word(self._arguments, word(row, 1, I64))
                address.store(given.at(cpython.HEADER))
                with fn.when(kind.eq(_Kind.ARGUMENT)):
                    address.store(field(given, ArrayField.DATA))
                with fn.when(is_exactly(given, "PyLong_Type") | is_exactly(given, "PyBool_Type")):
                    address.store(place := integers.at(n, "i64"))
                    place.store(fn.call("PyLong_AsUnsignedLongLongMask", I64, given))
        return addresses

    def _result(self, cells: Reg, number: Reg) -> Reg:
        fn, plan = self._fn, self._plan
        row, made = _row(plan, _Plan.RESULTS, number), Variable(null(fn))
        kind, position = word(row, 0, I64), word(row, 1, I64)
        cell = cells.at(position, "i64")
        true, false = (fn.module.external(fn, name) for name in ("_Py_TrueStruct", "_Py_FalseStruct"))
        ways: dict[_Kind, Callable[[], Reg]] = {
            _Kind.ARRAY: lambda: kept(cell.load(PTR)),
            _Kind.ARGUMENT: lambda: kept(word(self._arguments, position)),
            _Kind.SCALAR: lambda: fn.call(word(plan, _Plan.NEW_SCALAR), PTR, cell, word(row, 2), null(fn)),
            _Kind.FLOAT: lambda: fn.call("PyFloat_FromDouble", PTR, cell.load(Type("double"))),
            _Kind.INT: lambda: fn.call("PyLong_FromLongLong", PTR, cell.load(I64)),
            _Kind.BOOL: lambda: kept(cell.load(I64).ne(0).select(true, false)),
        }
        for way, make in ways.items():
            with fn.when(kind.eq(way)):
                made.set(make())
        return made.get()

    def _results(self, cells: Reg) -> Reg:
        fn, results = self._fn, Variable(null(self._fn))
        with fn.when(is_bare := word(self._plan, _Plan.IS_BARE, I64).ne(0)):
            results.set(self._result(cells, fn.constant(0)))
        with fn.when(~is_bare):
            results.set(fn.call("PyTuple_New", PTR, count := _count(self._plan, _Plan.RESULTS)))
            with fn.loop(0, count) as n, fn.when(results.get().ne(0)):
                cpython.slot_of(results.get(), n).store(made := self._result(cells, n))
                with fn.when(made.eq(0), rarely=True):
                    drop(results.get())
                    results.set(null(fn))
        return results.get()

    def _raise(self, status: Reg, raising: Reg) -> None:
        fn = self._fn
        with fn.when(fn.call("PyErr_Occurred", PTR).ne(0)):
            # A signal handler has raised, and that is the answer.
            call_api(word(self._plan, _Plan.SERVICES), Api.ReleaseStatus, status)
            fn.returns(null(fn))
        with fn.when((number := fn.call("PyLong_FromVoidPtr", PTR, status)).ne(0)):
            cpython.call(raising, number)
            drop(number)


def define_entrance(module: Module) -> None:
    _define_tensor_functions(module)
    _Entrance(module)


class Place(NamedTuple):
    """Where a call finds a symbol: among the sizes of an input, or with an `itemsize`, among its strides."""

    position: int
    axis: int
    itemsize: int = 0


def place_of(symbol: Symbol, inputs: Sequence[Buffer]) -> Place:
    sizes = (Place(n, x.shape.index(symbol.dim)) for n, x in enumerate(inputs) if symbol.dim in x.shape)
    strides = ((n, x) for n, x in enumerate(inputs) if symbol.dim in x.strides)
    return next(sizes, None) or next(Place(n, x.strides.index(symbol.dim), x.dtype.itemsize) for n, x in strides)


class Signature(NamedTuple):
    """What a program's one kernel takes and gives, as plain data. `describe` makes it.

    An input is the position of an argument, or a constant. A result is an output's position, or `~n` for argument `n`.
    """

    keeps_the_gil: bool
    parameters: list[tuple[int, ...]]
    measured: list[int]
    inputs: list[int | np.ndarray[Any, Any]]
    outputs: list[np.dtype[Any]]
    zeroed: list[bool]
    results: list[int]
    # The outputs that are pairs of floats along their last axis, and become complex arrays without that axis.
    paired: frozenset[int] = frozenset()

    def with_complex(self, dtypes: Mapping[int, DType]) -> Signature:
        """For a graph whose results at these positions are complex. Complex inputs already lie as pairs do."""
        paired = {self.results[position]: dtype for position, dtype in dtypes.items()}
        return self._replace(outputs=[paired.get(n, x) for n, x in enumerate(self.outputs)], paired=frozenset(paired))


def describe(program: Program, work: float) -> Signature | None:
    """None if the program is not one to enter directly. `work` is its estimate for typical sizes."""
    kernel = program.steps[0] if len(program.steps) == 1 else None
    measured = [n for n, buffer in enumerate(program.inputs) if dims.symbols(*buffer.shape)]
    if not isinstance(kernel, Kernel) or HOSTS in program.parameters or (work > _MOST_WORK and not measured):
        return None
    arguments = {buffer: n for n, buffer in enumerate(program.inputs)}
    places = {buffer: ~n for buffer, n in arguments.items()} | {buffer: n for n, buffer in enumerate(kernel.outputs)}
    if len(kernel.inputs) + len(kernel.outputs) > _MOST_TENSORS or not places.keys() >= {*program.outputs}:
        return None
    actions = (statement.node.op for statement in flattened(kernel.block) if isinstance(statement, Action))
    return Signature(
        work <= _MOST_WORK_WITH_THE_GIL and not program.parameters and all(op in _BOUNDED for op in actions),
        [(*place_of(s, program.inputs), s.low if isinstance(s.low, int) else -(2**63)) for s in program.parameters],
        measured,
        [arguments[x] if x in arguments else np.ascontiguousarray(program.constants[x]) for x in kernel.inputs],
        [buffer.dtype for buffer in kernel.outputs],
        [buffer in program.zeroed for buffer in kernel.outputs],
        [places[buffer] for buffer in program.outputs],
    )


class Entrances:
    """Makes the builtins that enter kernels. `api` is the table of functions that kernels otherwise get."""

    def __init__(self, code: MachineCode, api: ctypes.Array[ctypes.c_size_t]) -> None:
        self._builtins, self._api = cpython.Builtins(code, "enter", cpython.POSITIONAL), type(api)(*api)
        for function in _TENSOR_FUNCTIONS:
            self._api[function] = code.address(function.name)
        self._numpy = [id(np.ndarray), *map(numpy_api().__getitem__, (_NEW_FROM_DESCRIPTOR, _ZEROS, _SCALAR))]

    def make(
        self,
        signature: Signature,
        kernel: int,
        services: ctypes.Array[ctypes.c_void_p],
        numbers: Numbers,
        otherwise: Callable[..., Any],
        fail: Callable[[int], NoReturn],
    ) -> Callable[..., Any]:
        """A function like `otherwise`, which takes and gives these `numbers`."""
        taken, given, is_bare = numbers
        own = type(services)(*services)
        own[Services.API] = ctypes.addressof(self._api)
        results = [self._result(signature, place, given.get(n)) for n, place in enumerate(signature.results)]
        if not all(results):
            return otherwise
        in_cells = {signature.results[position] for position in given}
        inputs = [
            (_Kind.NUMBER if x in taken else _Kind.ARGUMENT, x) if isinstance(x, int) else (0, x.ctypes.data)
            for x in signature.inputs
        ]
        outputs = [
            (0 if n in in_cells else id(dtype), signature.zeroed[n], n in signature.paired)
            for n, dtype in enumerate(signature.outputs)
        ]
        head, body = [ctypes.addressof(own), kernel, signature.keeps_the_gil, is_bare, *self._numpy], list[int]()
        for rows in (signature.parameters, [(n,) for n in signature.measured], inputs, outputs, results):
            head += [len(rows), _Plan.SIZE + len(body)]
            body += [number for row in rows for number in (*row, 0, 0, 0)[:_ROW]]
        return self._builtins(cpython.packed(head + body), otherwise, fail, own, signature)

    @staticmethod
    def _result(signature: Signature, place: int, kind: type | None) -> tuple[int, ...]:
        """The row for a result, which is empty if there is no direct way to make it."""
        if place < 0:
            return () if kind else (_Kind.ARGUMENT, ~place)
        dtype = signature.outputs[place]
        way = _Kind.ARRAY if kind is None else _Kind.SCALAR if kind is dtype.type else _PYTHONS.get((kind, dtype))
        return () if way is None else (way, place, id(dtype))
