"""Code that deals in onnxruntime's tensors: the inputs and outputs of a kernel, and a call of its `MatMul`."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.backends.kernels.cpu.abi import Api, Services, call_api, element_type, word
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.tasks import let_threads_rest
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, Function, Module, Reg, Variable
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.ir.dims import Dim

# For code that only passes arguments on, once in a call.
GLUE = " optnone noinline"


def _tensor_data(module: Module, is_output: bool) -> Function:
    """`(services, context, position, shape, rank, data)` puts a tensor's address at `data`, and gives a status."""
    name = "output" if is_output else "input"
    if name not in module.functions:
        fn = module.define(name, PTR, [PTR, PTR, I64, PTR, I64, PTR])
        services, context, position, shape, rank, data = fn.args
        fn.attributes += " noinline"
        if is_output:
            status = call_api(services, Api.KernelContext_GetOutput, context, position, shape, rank, data)
        else:
            status = call_api(services, Api.KernelContext_GetInput, context, position, data)
        with fn.when(status.ne(0)):
            fn.returns(status)
        fn.returns(call_api(services, Api.GetTensorMutableData, data.load(PTR), data))
    return module.functions[name]


def tensor(frame: Frame, context: Reg, position: Reg, shape: Sequence[Dim] | None) -> Reg:
    """The address of the kernel's input at `position`. Given a `shape`, that of its output instead."""
    fn, data = frame.fn, frame.fn.stack(PTR)
    sizes = frame.words([frame.integer(dim) for dim in shape]) if shape else data
    numbers = position, sizes, fn.constant(len(shape or ()))
    frame.stop_on(fn.call(_tensor_data(fn.module, shape is not None), PTR, frame.services, context, *numbers, data))
    return data.load(PTR)


def multiply(frame: Frame, context: Reg, buffers: Sequence[Buffer]) -> None:
    """Has onnxruntime put the product of the first two buffers in the third."""
    fn, services, dtype = frame.fn, frame.services, buffers[0].dtype
    tensors = frame.words([fn.constant(0, PTR)] * 3)
    status = Variable(fn.constant(0, PTR))
    let_threads_rest(services)
    for position, buffer in enumerate(buffers):
        data = word(services, Services.MEMORY_INFO), frame.pointer(buffer), fn.constant(1 << 62)
        shape = frame.words([*map(frame.integer, buffer.shape)]), fn.constant(len(buffer.shape))
        rest = fn.constant(element_type(dtype), I32), tensors.at(position, "ptr")
        with fn.when(status.get().eq(0)):
            status.set(call_api(services, Api.CreateTensorWithDataAsOrtValue, *data, *shape, *rest))
    with fn.when(status.get().eq(0)):
        op = word(services, Services.MATMUL_FLOAT32 if dtype.itemsize == 4 else Services.MATMUL_FLOAT64)
        operands = tensors, fn.constant(2, I32), tensors.at(2, "ptr"), fn.constant(1, I32)
        status.set(call_api(services, Api.InvokeOp, context, op, *operands))
    for position in range(3):
        call_api(services, Api.ReleaseValue, word(tensors, position))
    frame.stop_on(status.get())
