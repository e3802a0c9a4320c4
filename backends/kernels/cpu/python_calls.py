"""Generated code that calls into Python: callbacks, the setup of random draws, and the check for Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.frames import Frame, failure
from tracer.backends.kernels.cpu.tasks import let_threads_rest
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Reg, Type, Variable
from tracer.backends.kernels.llvm.conversions import register_type
from tracer.backends.kernels.llvm.memory import Place
from tracer.backends.kernels.schedule.program import HOSTS, Action
from tracer.ir.graph import Node


def _with_gil(fn: Function, name: str, result: Type, *args: Reg) -> Reg:
    lock = fn.call("PyGILState_Ensure", I32)
    answer = fn.call(name, result, *args)
    fn.call("PyGILState_Release", VOID, lock)
    return answer


def was_interrupted(fn: Function) -> Reg:
    """Runs Python's signal handlers, and tells whether one raised."""
    if not fn.module.target.has_python:
        return fn.constant(0).ne(0)
    if "interrupted" not in fn.module.functions:
        check = fn.module.define("interrupted", I32, [])
        # A loop around the call can then keep addresses and elements in registers.
        check.attributes += " cold noinline memory(inaccessiblemem: readwrite)"
        check.returns(_with_gil(check, "PyErr_CheckSignals", I32))
    return fn.call(fn.module.functions["interrupted"], I32).ne(0)


def has_raised(fn: Function) -> Reg:
    return _with_gil(fn, "PyErr_Occurred", PTR).ne(0)


def stop_if_python_raised(frame: Frame) -> None:
    with frame.fn.when(has_raised(frame.fn), rarely=True):
        frame.stop_for_python(failure(frame.services, "Python raised"))


@contextmanager
def if_python_raised(fn: Function) -> Iterator[None]:
    """Runs the enclosed code if a Python exception is pending.

    That is set aside meanwhile, so the code may call Python.
    """
    parts = [fn.stack(PTR) for _ in range(3)]
    _with_gil(fn, "PyErr_Fetch", VOID, *parts)
    with fn.when(parts[0].load(PTR).ne(0)):
        yield
        _with_gil(fn, "PyErr_Restore", VOID, *(part.load(PTR) for part in parts))


class PythonCalls:
    """Emits calls into Python. All go to one function, with the call's number and a table of its arguments.

    The node of each call is appended to `callbacks` or `draws`, where the runtime finds it by that number.
    """

    def __init__(self, frame: Frame, callbacks: list[Node], draws: list[Node]) -> None:
        self._frame, self._callbacks, self._draws = frame, callbacks, draws
        # Counts the callbacks, after each of which a generator has to be asked for anew.
        self._epoch = Variable(frame.fn.constant(1))

    def _serve(self, number: int, table: Reg) -> None:
        frame, fn = self._frame, self._frame.fn
        lock, serve = fn.call("PyGILState_Ensure", I32), frame.symbols[HOSTS].convert("inttoptr", "ptr")
        arguments = fn.call("PyTuple_New", PTR, fn.constant(2))
        for position, item in enumerate([fn.constant(number), table.convert("ptrtoint", "i64")]):
            fn.call("PyTuple_SetItem", I32, arguments, fn.constant(position), fn.call("PyLong_FromLongLong", PTR, item))
        result = fn.call("PyObject_CallObject", PTR, serve, arguments)
        for made in (arguments, result):
            fn.call("Py_DecRef", VOID, made)
        fn.call("PyGILState_Release", VOID, lock)
        with fn.when(result.eq(0), rarely=True):
            frame.stop_for_python(failure(frame.services, "Python raised"))

    def call(self, action: Action) -> None:
        if "draw" in action.node.attrs:
            self._draw(action)
        else:
            self._call_back(action)

    def _call_back(self, action: Action) -> None:
        """Calls Python with a table that has the address and then the sizes of each operand and result.

        The word before the table is the frame's `runs_again`.
        """
        frame, words = self._frame, [self._frame.runs_again]
        for buffer in action.operands:
            # An empty tensor may have no address, and Python needs one.
            place = frame.pointer(buffer)
            words += [place.eq(0).select(frame.services, place), *map(frame.integer, buffer.shape)]
        # What Python runs may have threads of its own.
        let_threads_rest(frame.services)
        self._serve(len(self._callbacks), frame.words(words).at(1, "i64"))
        self._callbacks.append(action.node)
        self._epoch.set(self._epoch.get() + 1)

    def _draw(self, action: Action) -> None:
        frame, fn = self._frame, self._frame.fn
        # The function that draws, the generator's state, and the epoch in which they were asked for.
        source = fn.stack(I64, 3)
        with fn.at_start():
            source.at(2, "i64").store(fn.constant(0))
        with fn.when(word(source, 2, I64).ne(self._epoch.get()), rarely=True):
            self._serve(~len(self._draws), source)
            source.at(2, "i64").store(self._epoch.get())
        self._draws.append(action.node)
        *operands, result = action.operands
        function, parameters = word(source, 0), [frame.scalar(x) for x in operands[: len(operands) - len(result.shape)]]
        # A longer permutation takes wider words.
        is_native = function.ne(0) & ((count := frame.integer(result.size)) < 2**32)
        with fn.when(is_native):
            if result.shape:
                fn.call(function, VOID, word(source, 1), frame.pointer(result), count, *parameters)
            else:
                drawn = fn.call(function, Type(register_type(result.dtype)), word(source, 1), *parameters)
                Place(frame.pointer(result), result.dtype).store(drawn)
        with fn.when(~is_native, rarely=True):
            self._call_back(action)
