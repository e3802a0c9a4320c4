"""Generates the host's side of an operator: it allocates the device's memory, and queues launches on its stream."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from tracer.backends.cuda_driver import Cuda
from tracer.backends.kernels.cpu import tensors
from tracer.backends.kernels.cpu.abi import FAILED_CHECK, Api, call_api, word
from tracer.backends.kernels.cpu.frames import Frame, failure
from tracer.backends.kernels.cuda.abi import GpuServices
from tracer.backends.kernels.cuda.device import DeviceCode
from tracer.backends.kernels.cuda.nests import NestEmitter
from tracer.backends.kernels.cuda.steps import Control, Division, Launch, Step, every_step, is_action
from tracer.backends.kernels.cuda.tactics import BLOCK
from tracer.backends.kernels.cuda.threads import threads_for
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, Function, Module, Reg, Type, Variable
from tracer.backends.kernels.llvm.memory import Place
from tracer.backends.kernels.schedule.program import Allocate, Grow, Kernel, Swap, flattened
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.ir.dims import Symbol

_MOST_BLOCKS = 1 << 20
# After a check has failed on the device, a loop on the host takes at most this many more steps.
_STEPS_BETWEEN_LOOKS = 1 << 12


def _has_checks(steps: Sequence[Step]) -> bool:
    launched = (x for step in every_step(steps) if isinstance(step, Launch) for x in flattened(step.block))
    return any(is_action(x, "assert") for x in launched)


def _call_driver(services: Reg, function: Cuda, *args: Reg | int) -> Reg:
    fn = services.fn
    typed = []
    for arg, scalar in zip(args, function.parameters, strict=True):
        given = fn.constant(arg, Type(scalar))
        typed.append(given.convert("ptrtoint" if given.type == PTR else "trunc", scalar))
    return fn.call(word(word(services, GpuServices.DRIVER), function), I32, *typed)


class _Frame(Frame):
    """A frame whose heap is the device's."""

    def call(self, function: Cuda, *args: Reg | int) -> None:
        with self.fn.when((error := _call_driver(self.services, function, *args)).ne(0), rarely=True):
            text = self.words([self.fn.constant(0, PTR)])
            with self.fn.when(_call_driver(self.services, Cuda.cuGetErrorString, error, text).ne(0)):
                self.fail(f"{function.name} failed")
            self.fn.returns(call_api(self.services, Api.CreateStatus, self.fn.constant(1, I32), text.load(PTR)))

    @property
    def stream(self) -> Reg:
        return word(self.services, GpuServices.STREAM)

    def fits_the_stack(self, buffer: Buffer) -> bool:
        return False

    def copy(self, target: Reg, source: Reg, size: Reg) -> None:
        with self.fn.when(size > 0):
            self.call(Cuda.cuMemcpyDtoDAsync_v2, target, source, size, self.stream)

    def fetch(self, buffer: Buffer) -> Reg:
        """A scalar of the device's, once all that is queued has run."""
        room = self.fn.stack(I64)
        self.call(Cuda.cuMemcpyDtoHAsync_v2, room, self.pointer(buffer), buffer.dtype.itemsize, self.stream)
        self.call(Cuda.cuStreamSynchronize, self.stream)
        return Place(room, buffer.dtype).load()


def define_operator(
    module: Module, name: str, kernel: Kernel, parameters: Sequence[Symbol], division: Division, device: DeviceCode
) -> None:
    """`name(services, context)` gives a status. Its first input is the vector of `parameters`, on the host."""
    frame = _Frame(module, f"{name}.body", [PTR])
    _Emitter(frame, division, device).emit(kernel, parameters)
    fn = module.define(name, PTR, [PTR, PTR], exported=True)
    shared, context = fn.args
    services = fn.stack(I64, len(GpuServices))
    for service in GpuServices:
        services.at(service, "i64").store(word(shared, service))
    stream, allocator = (services.at(service, "i64") for service in (GpuServices.STREAM, GpuServices.ALLOCATOR))
    for function, args in {
        Api.KernelContext_GetGPUComputeStream: [stream],
        Api.KernelContext_GetAllocator: [word(services, GpuServices.MEMORY_INFO), allocator],
    }.items():
        with fn.when((status := call_api(services, function, context, *args)).ne(0)):
            fn.returns(status)
    # Memory may be freed while launches that use it are still queued: whatever gets it next is queued after them.
    status = frame.call_from(fn, services, context)
    call_api(services, Api.ReleaseAllocator, allocator.load(PTR))
    fn.returns(status)


class _Emitter:
    def __init__(self, frame: _Frame, division: Division, device: DeviceCode) -> None:
        self._frame, self._fn, self._division, self._device = frame, frame.fn, division, device
        (self._context,) = frame.arguments
        self._failure = Buffer(np.dtype(np.int32), ()) if _has_checks(division.steps) else None
        self._report = self._fn.module.define(f"{self._fn.name}.report", PTR, [PTR, I32])

    def emit(self, kernel: Kernel, parameters: Sequence[Symbol]) -> None:
        frame, fn, division, first_check = self._frame, self._fn, self._division, len(self._device.checks)
        sizes = self._tensor(0)
        frame.symbols = {symbol: word(sizes, n, I64) for n, symbol in enumerate(parameters)}
        for position, buffer in enumerate(kernel.inputs, 1):
            frame.pointers[buffer] = given = self._tensor(position)
            if buffer in division.on_host:
                self._allocate(buffer)
                Place(frame.pointer(buffer), buffer.dtype).store(Place(given, buffer.dtype).load())
        if kernel.passes_token:
            # Only its size is ever read.
            tensors.tensor(frame, self._context, fn.constant(len(kernel.outputs)), (len(parameters),))
        if self._failure:
            frame.allocate(self._failure)
            frame.call(Cuda.cuMemsetD32Async, frame.pointer(self._failure), 0, 1, frame.stream)
        used = [(step, dict.fromkeys(division.buffers(step))) for step in division.steps]
        last_users = {buffer: step for step, buffers in used for buffer in buffers}
        for step, buffers in used:
            self._step(step)
            for buffer in buffers:
                if last_users[buffer] is step:
                    frame.release(buffer)
        self._stop_if_failed()
        fn.returns(fn.constant(0, PTR))
        _emit_report(self._report, range(first_check, len(self._device.checks)))

    def _tensor(self, position: int) -> Reg:
        return tensors.tensor(self._frame, self._context, self._fn.constant(position), None)

    def _block(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._step(step)

    def _step(self, step: Step) -> None:
        frame = self._frame
        if isinstance(step, Allocate):
            self._allocate(step.buffer)
        elif isinstance(step, Grow):
            frame.grow(step)
        elif isinstance(step, Swap):
            frame.swap(step)
        elif isinstance(step, Nest):
            NestEmitter(self._fn, step, frame.pointers, frame.symbols).in_one_thread()
        elif isinstance(step, Launch):
            self._launch(step)
        else:
            self._control(step)

    def _allocate(self, buffer: Buffer) -> None:
        frame, outputs = self._frame, self._division.outputs
        if buffer in outputs:
            position = self._fn.constant(outputs.index(buffer))
            frame.pointers[buffer] = tensors.tensor(frame, self._context, position, buffer.shape)
        elif buffer in self._division.on_host:
            frame.pointers[buffer] = frame.words([self._fn.constant(0)])
        else:
            frame.allocate(buffer)

    def _launch(self, launch: Launch) -> None:
        frame, fn = self._frame, self._fn
        number, parameters = self._device.add(launch, self._division, self._failure)
        with fn.when((blocks := self._block_count(launch)) > 0):
            values = frame.words([*map(self._argument, parameters)])
            places = frame.words([values.at(position, "i64") for position in range(len(parameters))])
            kernel, threads = word(word(frame.services, GpuServices.KERNELS), number), 1 if launch.is_serial else BLOCK
            frame.call(Cuda.cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, frame.stream, places, 0)

    def _block_count(self, launch: Launch) -> Reg:
        fn, frame = self._fn, self._frame
        counts = threads_for([frame.integer(loop.node.attrs["count"]) for loop in launch.loops])
        needs = [NestEmitter(fn, x.nest, {}, frame.symbols).group_count(x) * x.width for x in launch.layouts]
        needs = needs or [functools.reduce(operator.mul, counts, fn.constant(1))]
        threads = functools.reduce(functools.partial(fn.intrinsic, "smax"), needs)
        return fn.intrinsic("smin", (threads + (BLOCK - 1)) / BLOCK, _MOST_BLOCKS)

    def _argument(self, parameter: Buffer | Symbol) -> Reg:
        if isinstance(parameter, Symbol):
            return self._frame.symbols[parameter]
        is_by_value = parameter in self._division.on_host
        return self._frame.pointers[parameter].load(I64) if is_by_value else self._frame.pointer(parameter)

    def _scalar(self, buffer: Buffer) -> Reg:
        if buffer in self._division.on_host:
            return Place(self._frame.pointers[buffer], buffer.dtype).load()
        # After a failed check, it has not been computed.
        self._stop_if_failed()
        return self._frame.fetch(buffer)

    def _stop_if_failed(self) -> None:
        if self._failure:
            with self._fn.when((number := self._frame.fetch(self._failure)).ne(0), rarely=True):
                self._fn.returns(self._fn.call(self._report, PTR, self._frame.services, number))

    def _control(self, control: Control) -> None:
        frame, fn, node, operands = self._frame, self._fn, control.action.node, control.action.operands
        if node.op == "assert":
            self._device.checks.append(node)
            with fn.when(~self._scalar(operands[0]), rarely=True):
                self._stop_if_failed()
                frame.fail(f"{FAILED_CHECK}{len(self._device.checks) - 1}")
        elif node.op == "bind":
            frame.symbols[node.attrs["defines"]] = self._scalar(operands[0])
        elif node.op == "cond":
            condition = self._scalar(operands[0])
            for taken, block in zip((condition, ~condition), control.blocks):
                with fn.when(taken):
                    self._block(block)
        elif node.op == "while":
            taken_steps = Variable(fn.constant(0))
            with fn.repeat_while(lambda: self._scalar(operands[0])):
                self._take_step(control, taken_steps.get())
                taken_steps.set(taken_steps.get() + 1)
        else:
            with fn.loop(0, frame.integer(node.attrs["count"])) as frame.symbols[node.attrs["defines"]]:
                self._take_step(control, frame.symbols[node.attrs["defines"]])

    def _take_step(self, loop: Control, number: Reg) -> None:
        self._block(loop.blocks[0])
        with self._fn.when(word(self._frame.services, GpuServices.ENDING).load_atomic().ne(0), rarely=True):
            self._frame.fail("Python is exiting")
        with self._fn.when((~number & _STEPS_BETWEEN_LOOKS - 1).eq(0), rarely=True):
            self._stop_if_failed()


def _emit_report(fn: Function, checks: range) -> None:
    """`report(services, failure)` gives the status for a failed check. The device counts the checks from 1."""
    services, number = fn.args
    for check in checks:
        with fn.when(number.eq(check + 1)):
            fn.returns(failure(services, f"{FAILED_CHECK}{check}"))
    fn.returns(failure(services, "the device's memory was damaged"))
