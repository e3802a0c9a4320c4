"""Generated code that calls SciPy's compiled code. It knows each address only by a name, which the linker fills in."""

from __future__ import annotations

import ctypes
import functools

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.python_calls import stop_if_python_raised
from tracer.backends.kernels.cpu.tasks import Tasks, let_threads_rest
from tracer.backends.kernels.llvm.builder import I64, VOID, Function, Reg
from tracer.backends.kernels.schedule.program import Action
from tracer.ir.graph import Node
from tracer.ir.primitives import native

# For each element of the largest array, in the units of `costs`.
_WORK = 200
# The head of a task's table. The addresses of the operands and results follow it.
_TASKS, _ELEMENTS, _HEAD = range(3)


def work(node: Node, sizes: Sizes) -> float:
    return _WORK * max(sizes(value.size) for value in node.inputs)


@functools.cache
def _words(*addresses: int | None) -> object:
    return (ctypes.c_void_p * len(addresses))(*addresses)


def call(action: Action, frame: Frame, tasks: Tasks, sizes: Sizes, linked: dict[str, object]) -> None:
    """Emits a `special` or `lapack` node. `linked` gains the variable that the code needs, by its name."""
    node, fn, name = action.node, frame.fn, action.node.attrs["what"]
    pointers = [frame.pointer(buffer) for buffer in action.operands]
    if node.op == "lapack":
        linked[symbol := f"lapack.{name}"] = _words(native.lapack_entry(name, len(node.inputs)))
        # LAPACK has threads of its own.
        let_threads_rest(frame.services)
        fn.call(word(fn.module.external(fn, symbol), 0), VOID, *pointers[: len(node.inputs)])
        return
    dtypes, size = tuple(x.dtype for x in node.inputs), node.outputs[0].size
    symbol = ".".join(["special", name, *(dtype.name for dtype in dtypes)])
    linked[symbol] = _words(*native.loop_entry(name, dtypes))
    strides = tuple(buffer.dtype.itemsize if buffer.shape else 0 for buffer in action.operands)
    task = tasks.once((symbol, strides), lambda: _sharing_loop(tasks.define(), symbol, strides))
    # An exception that is set on one of the pool's threads would be lost.
    is_alone, elements = size == 1 or native.may_raise(name), frame.integer(size)
    count = fn.constant(1) if is_alone else tasks.count(work(node, sizes), [size], elements)
    with fn.when(elements > 0):
        tasks.run(task, frame.words([count, elements, *pointers]), count)
    if native.may_raise(name):
        stop_if_python_raised(frame)


def _sharing_loop(task: Function, symbol: str, strides: tuple[int, ...]) -> Function:
    """Writes a task that runs a ufunc's loop on its share of the elements."""
    table, number = task.args
    elements, count = word(table, _ELEMENTS, I64), word(table, _TASKS, I64)
    first, end = elements * number / count, elements * (number + 1) / count

    def stored(values: list[Reg]) -> Reg:
        memory = task.stack(I64, len(values))
        for position, value in enumerate(values):
            memory.at(position, "i64").store(value)
        return memory

    starts = [word(table, position).at(first * stride) for position, stride in enumerate(strides, _HEAD)]
    entry, steps = task.module.external(task, symbol), [task.constant(stride) for stride in strides]
    task.call(word(entry, 0), VOID, stored(starts), stored([end - first]), stored(steps), word(entry, 1))
    task.returns()
    return task
