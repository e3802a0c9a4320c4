"""Generates the functions that the threads of a GPU start in.

A check that fails on the device leaves its number in a word of the device's memory. Later launches see that and do
nothing, so none relies on a check that has failed, and the host need not wait for each.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from tracer.backends.kernels.cuda import threads
from tracer.backends.kernels.cuda.nests import NestEmitter
from tracer.backends.kernels.cuda.steps import Division, Launch
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.memory import Place, integer, stored_type
from tracer.backends.kernels.schedule.program import Action, Statement, buffers_of, flattened
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Node

_STEPS_BETWEEN_LOOKS = 1 << 10


class Signature(NamedTuple):
    """A kernel's number, and what it takes: a word for each. A buffer that the host holds is passed by value."""

    number: int
    parameters: list[Buffer | Symbol]


class DeviceCode:
    """The module of all kernels. `checks` lists what can fail, on the device or on the host."""

    def __init__(self, target: Target) -> None:
        self.module = Module(target)
        self.kernels: list[str] = []
        self.checks: list[Node] = []
        self._numbers: dict[str, int] = {}

    def add(self, launch: Launch, division: Division, failure: Buffer | None) -> Signature:
        """Launches with the same code share a kernel. `failure` is the word for failed checks, if any can fail."""
        held = division.on_device(needed := launch.symbols)
        symbols = [symbol for symbol in needed if symbol not in held]
        parameters: list[Buffer | Symbol] = [*filter(None, [failure]), *division.buffers(launch), *symbols]
        types = [PTR if isinstance(x, Buffer) and x not in division.on_host else I64 for x in parameters]
        name = f"kernel{len(self.kernels)}"
        emitter = _Emitter(self, name, dict(zip(parameters, types)), failure)
        emitter.emit(launch, held)
        number = self._numbers.setdefault(f"{types}{self.module.functions[name].body}", len(self.kernels))
        if number == len(self.kernels):
            self.kernels.append(name)
        else:
            del self.module.functions[name]
        return Signature(number, parameters)


class _Emitter:
    def __init__(
        self, code: DeviceCode, name: str, parameters: dict[Buffer | Symbol, Type], failure: Buffer | None
    ) -> None:
        self._checks, self._fn = code.checks, code.module.define(name, VOID, [*parameters.values()], exported=True)
        self._fn.is_kernel = self._fn.is_worth_optimizing = True
        self._pointers: dict[Buffer, Reg] = {}
        self._symbols: dict[Symbol, Reg] = {}
        # For each loop that is spread over the grid: this thread's first step, and the distance to its next.
        self._own_steps: dict[Action, tuple[Reg, Reg]] = {}
        self._steps_taken = Variable(self._fn.constant(0, I32))
        for parameter, given in zip(parameters, self._fn.args):
            if isinstance(parameter, Symbol):
                self._symbols[parameter] = given
            elif given.type == PTR:
                self._pointers[parameter] = given
            else:
                self._pointers[parameter] = self._fn.stack(I64)
                self._pointers[parameter].store(given)
        self._failure = self._pointers[failure] if failure else None

    def emit(self, launch: Launch, held_symbols: dict[Symbol, Buffer]) -> None:
        fn = self._fn
        self._stop_if_failed()
        self._symbols.update((symbol, self._scalar(buffer)) for symbol, buffer in held_symbols.items())
        for buffer in dict.fromkeys(b for x in flattened(launch.block) for b in buffers_of(x) if b in launch.local):
            most = max(1, int(dims.upper_bound(buffer.size)))
            self._pointers[buffer] = fn.stack(Type(stored_type(buffer.dtype)), most)
        if launch.layouts:
            for layout in launch.layouts:
                NestEmitter(fn, layout.nest, self._pointers, self._symbols).on_grid(layout)
        elif launch.loops:
            counts = threads.threads_for([*map(self._count, launch.loops)])
            total = functools.reduce(operator.mul, counts)
            with threads.each_group(fn, total, 1) as thread, fn.when(thread < total):
                self._own_steps = dict(zip(launch.loops, zip(threads.unravel(thread, counts), counts)))
                self._block(launch.block)
        else:
            self._block(launch.block)
        fn.returns()

    def _scalar(self, buffer: Buffer) -> Reg:
        return Place(self._pointers[buffer], buffer.dtype).load()

    def _count(self, loop: Action) -> Reg:
        return integer(self._fn, loop.node.attrs["count"], self._symbols)

    def _block(self, block: Sequence[Statement]) -> None:
        for statement in block:
            if isinstance(statement, Nest):
                NestEmitter(self._fn, statement, self._pointers, self._symbols).in_one_thread()
            elif isinstance(statement, Action):
                self._action(statement)

    def _action(self, action: Action) -> None:
        fn, node = self._fn, action.node
        if node.op == "assert":
            self._checks.append(node)
            with fn.when(~self._scalar(action.operands[0]), rarely=True):
                fn.do(f"store volatile i32 {len(self._checks)}, {self._failure}")
                fn.returns()
        elif node.op == "bind":
            self._symbols[node.attrs["defines"]] = self._scalar(action.operands[0])
        elif node.op == "cond":
            condition = self._scalar(action.operands[0])
            for taken, block in zip((condition, ~condition), action.blocks):
                with fn.when(taken):
                    self._block(block)
        elif node.op == "while":
            with fn.repeat_while(lambda: self._scalar(action.operands[0])):
                self._take_step(action)
        else:
            first, stride = self._own_steps.get(action, (0, 1))
            with fn.loop(first, self._count(action), stride) as self._symbols[node.attrs["defines"]]:
                self._take_step(action)

    def _take_step(self, loop: Action) -> None:
        """Python would have stopped at another thread's failed check, before this loop, which may have no end."""
        self._block(loop.blocks[0])
        is_brief = loop.node.op == "for" and dims.proves(_STEPS_BETWEEN_LOOKS, loop.node.attrs["count"])
        if self._own_steps and self._failure is not None and not is_brief:
            self._steps_taken.set(taken := self._steps_taken.get() + 1)
            with self._fn.when((taken & _STEPS_BETWEEN_LOOKS - 1).eq(0), rarely=True):
                self._stop_if_failed()

    def _stop_if_failed(self) -> None:
        if self._failure is not None:
            with self._fn.when(self._fn.emit(I32, f"load volatile i32, {self._failure}").ne(0), rarely=True):
                self._fn.returns()
