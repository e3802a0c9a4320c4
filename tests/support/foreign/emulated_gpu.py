"""Stands in for NVIDIA's driver and a device's memory, so that GPU kernels run on onnxruntime's CPU provider.

All of tracer's own code runs as it would on CUDA. PTX is generated, but what runs is the LLVM IR that it was made from,
compiled for the host, on the threads of `grid.c`. Each of the device's arrays lies between guard pages, and its address
has a bit set that only kernels take off: the process ends if the host reads it, or if a kernel reads the host's.

Each thread is a fibre that stops at barriers and shuffles, in an order that exposes races. This shows neither LLVM's
translation to PTX, nor true concurrency, nor speed.
"""

import contextlib
import ctypes
import functools
import os
import re
import subprocess
import sys
import tempfile
import threading
import types
from collections import Counter
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest
from foreign import stub_cuda
from guard_pages import empty
from platforms import EMULATOR

from tracer.backends import executable
from tracer.backends.cuda_driver import Cuda, Driver
from tracer.backends.errors import ProviderError
from tracer.backends.gpu import binding, session
from tracer.backends.kernels.cpu.abi import Api
from tracer.backends.kernels.cuda import layouts, steps
from tracer.backends.kernels.llvm import jit
from tracer.backends.kernels.llvm.builder import I64, PTR, VOID, Module
from tracer.backends.native.linking import _compiler
from tracer.backends.providers import CPU, CUDA, resolve
from tracer.backends.runtime import custom_ops
from tracer.backends.runtime.library import prototype
from tracer.backends.standard import session as standard

_DEVICE, _STREAM, _CONTEXT, _LAUNCH_FAILED = 1 << 54, 0x57, 0xC0, 719
# In `OrtApi`: `GetTensorShapeElementCount`, `GetTensorMemoryInfo` and `MemoryInfoGetName`.
_ELEMENT_COUNT, _MEMORY, _MEMORY_NAME = 64, 194, 71
_WORD = ctypes.c_size_t
_INTRINSICS = "read_ptx_sreg_tid_x read_ptx_sreg_ctaid_x read_ptx_sreg_nctaid_x barrier0 shfl_sync_idx_i32".split()


@functools.cache
def has_cuda():
    try:
        return not stub_cuda.IS_ON and resolve("cuda")[0].name == CUDA
    except ProviderError:
        return False


def _grid():
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "grid.so"), Path(__file__).with_name("grid.c")
        subprocess.run([*_compiler(), "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
        grid = ctypes.CDLL(os.fspath(library))
    for name in (*_INTRINSICS, "look", "shared_memory"):
        llvm.add_symbol(f"grid.{name}", ctypes.cast(grid[name], ctypes.c_void_p).value)
    grid.run_grid.argtypes = _WORD, _WORD, ctypes.c_int, ctypes.c_int
    grid.start_threads()
    return grid


def _for_the_host(module):
    """The same IR, but for what only a GPU has. `<kernel>.start(parameters)` calls a kernel as the driver does."""
    text = re.sub(r"@llvm\.nvvm\.([\w.]+)", lambda found: f"@grid.{found[1].replace('.', '_')}", str(module))
    text = text.replace("ptx_kernel ", "").replace(' syncscope("device")', "")
    text = text.replace("internal addrspace(3) global [16 x i64] undef", "external addrspace(3) global [16 x i64]")
    text = re.sub(r"load volatile i32, (.*)", r"call i32 @grid.look(\1)", text) + "\ndeclare i32 @grid.look(ptr)"
    starts, kernels = Module(jit.host_target()), [fn for fn in module.functions.values() if fn.is_kernel]
    for kernel in kernels:
        fn = starts.define(f"{kernel.name}.start", VOID, [PTR], exported=True)
        words = (fn.args[0].at(n, "ptr").load(PTR).load(I64) for n in range(len(kernel.args)))
        given = [(x ^ _DEVICE).convert("inttoptr", "ptr") if y.type == PTR else x for x, y in zip(words, kernel.args)]
        fn.call(kernel, VOID, *given)
        fn.returns()
    text = f"{text.replace('@partial_results', '@grid.shared_memory')}\n{starts}"
    with jit.NATIVE.lock:
        code = jit._compile_once(text, starts.target, [kernel.name for kernel in kernels])
    return jit.MachineCode(jit.ObjectCode(code, starts.target))


def as_library(function_named):
    return types.SimpleNamespace(**{x.name: x.prototype(function_named(x.name)) for x in Cuda})


def _put(place, value):
    _WORD.from_address(place).value = value


class EmulatedGpu:
    """`counts` has how often each function of the driver was called, and `ptx` the text of each module."""

    def __init__(self):
        self.counts, self.ptx, self.faults = Counter(), [], []
        self.guards_start, self.most_blocks = False, 1 << 31
        self._grid, self._ort, self._lock = _grid(), binding.interface(), threading.Lock()
        self._sources, self._modules, self._blocks, self._depth = {}, {}, {}, 0
        self._text, self._operator = ctypes.create_string_buffer(b"unspecified launch failure"), None
        self.driver = Driver(as_library(lambda name: self._watched(name, _LAUNCH_FAILED)), 0)
        if not stub_cuda.IS_ON:
            self.driver.provider, self.driver.memory = CPU, "Cpu"
        self.api = (ctypes.c_void_p * (max(Api) + 1))(*self._ort._functions[: max(Api) + 1])
        self._callbacks = {x: prototype(x)(self._watched(x.name, 0)) for x in Api if hasattr(self, x.name)}
        for function, callback in self._callbacks.items():
            self.api[function] = ctypes.cast(callback, ctypes.c_void_p)

    def _watched(self, name, on_error):
        """ctypes would only print an exception."""

        def call(*arguments):
            self.counts[name] += 1
            try:
                return getattr(self, name)(*arguments) or 0
            except Exception as fault:
                self.faults.append(fault)
                return on_error

        return call

    def compiled(self, module, real=session.ptx):
        self.ptx.append(text := real(module))
        self._sources[text] = module
        return text

    # The driver.

    def cuInit(self, flags):
        assert flags == 0

    def cuDeviceGet(self, place, number):
        ctypes.c_int.from_address(place).value = number

    def cuDevicePrimaryCtxRetain(self, place, device):
        _put(place, _CONTEXT)

    def cuCtxPushCurrent_v2(self, context):
        assert context == _CONTEXT
        self._depth += 1

    def cuCtxPopCurrent_v2(self, place):
        self._depth -= 1

    def cuGetErrorString(self, error, place):
        _put(place, ctypes.addressof(self._text))

    def cuModuleLoadData(self, place, image):
        assert self._depth
        code = _for_the_host(self._sources.pop(ctypes.string_at(image)))
        self._modules[id(code)] = code
        _put(place, id(code))

    def cuModuleGetFunction(self, place, module, name):
        name = ctypes.string_at(name)
        assert b".entry %b(" % name in self.ptx[-1]
        _put(place, self._modules[module].address(f"{name.decode()}.start"))

    def cuModuleUnload(self, module):
        del self._modules[module]

    def cuLaunchKernel(self, kernel, blocks, *rest):
        *sizes, stream, parameters, extra = rest
        threads = sizes.pop(2)
        assert blocks > 0 and 0 < threads <= 256 and sizes == [1, 1, 1, 1, 0] and stream == _STREAM and not extra
        is_in_step = self._grid.run_grid(kernel, parameters, min(blocks, self.most_blocks), threads)
        assert is_in_step, "some threads waited for others that never came"

    def cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        # Until the host has waited, it must not count on the copy.
        self._copy = target, ctypes.string_at(source ^ _DEVICE, size), size

    def cuStreamSynchronize(self, stream):
        assert stream == _STREAM
        ctypes.memmove(*self._copy)

    def cuMemcpyDtoDAsync_v2(self, target, source, size, stream):
        ctypes.memmove(target ^ _DEVICE, source ^ _DEVICE, size)

    def cuMemsetD32Async(self, target, value, count, stream):
        assert target % 4 == 0
        (ctypes.c_int32 * count).from_address(target ^ _DEVICE)[:] = [value] * count

    # onnxruntime, as the CUDA provider would answer.

    def KernelContext_GetGPUComputeStream(self, context, place):
        assert not stub_cuda.IS_ON or self._ort.create(Api.KernelContext_GetGPUComputeStream, context)
        _put(place, _STREAM)

    def AllocatorAlloc(self, allocator, size, place):
        try:
            # It is asked for a byte more than an even size, which would leave the elements unaligned.
            block = empty((size + -size % (8 if size % 8 == 1 else 4),), np.uint8, self.guards_start)
        except (OSError, OverflowError):
            return self._ort.raw(Api.CreateStatus, 1, b"Failed to allocate memory")
        self._blocks[block.ctypes.data ^ _DEVICE] = block
        _put(place, block.ctypes.data ^ _DEVICE)

    def AllocatorFree(self, allocator, address):
        del self._blocks[address]

    def KernelContext_GetInput(self, context, position, place):
        self._wanted = self._operator.inputs[position], self._operator.is_on_host(position), False
        return self._ort.raw(Api.KernelContext_GetInput, context, position, place)

    def KernelContext_GetOutput(self, context, position, *rest):
        self._wanted = self._operator.outputs[position], False, True
        return self._ort.raw(Api.KernelContext_GetOutput, context, position, *rest)

    def _ask(self, function, about):
        answer = _WORD()
        assert not ctypes.CFUNCTYPE(*[_WORD] * 3)(self._ort._functions[function])(about, ctypes.addressof(answer))
        return answer.value

    def GetTensorMutableData(self, tensor, place):
        (dtype, is_on_host, is_output), ort = self._wanted, self._ort
        count = self._ask(_ELEMENT_COUNT, info := ort.create(Api.GetTensorTypeAndShape, tensor))
        memory = ctypes.string_at(self._ask(_MEMORY_NAME, self._ask(_MEMORY, tensor)))
        assert (memory == b"Cuda") == (stub_cuda.IS_ON and not is_on_host), f"a tensor came in {memory} memory"
        ort.raw(Api.ReleaseTensorTypeAndShapeInfo, info)
        data = ort.create(Api.GetTensorMutableData, tensor) or 0
        if is_on_host or not count:
            return _put(place, data * is_on_host)
        copy = empty((count * dtype.itemsize,), np.uint8, self.guards_start)
        original = np.frombuffer((ctypes.c_char * copy.size).from_address(data), np.uint8)
        copy[:] = copy if is_output else original
        self._mirrored.append((original, copy, is_output))
        _put(place, copy.ctypes.data ^ _DEVICE)

    def run_operator(self, operator, state, context):
        with self._lock:
            self._operator, self._mirrored = operator, []
            status = operator.compute(state, context)
            for original, copy, is_output in self._mirrored:
                if is_output:
                    original[:] = copy
                assert np.array_equal(original, copy), "a kernel wrote to its input"
            assert not self._blocks, "an operator did not free its temporaries"
        return status


@functools.cache
def _gpu():
    if sys.platform != "linux" or EMULATOR:
        pytest.skip("the emulated grid needs Linux and its C compiler")
    return EmulatedGpu()


class _Operator(custom_ops.CustomOp):
    def __init__(self, glue, name, inputs, outputs, code, *rest):
        compute = ctypes.CFUNCTYPE(*[_WORD] * 3)
        self.inputs, self.outputs, self.compute = inputs, outputs, compute(code)
        self._run = compute(functools.partial(_gpu()._watched("run_operator", 0), self))
        super().__init__(glue, name, inputs, outputs, ctypes.cast(self._run, ctypes.c_void_p).value, *rest)

    def is_on_host(self, position):
        ask = self.struct[1 + custom_ops.MEMBERS.index("GetInputMemoryType")]
        return ctypes.CFUNCTYPE(ctypes.c_int, _WORD, _WORD)(ask)(ctypes.addressof(self.struct), position) == -2


@contextlib.contextmanager
def emulated_gpu(guards_start=False, most_blocks=1 << 31):
    """Inside, the option `gpu_kernels` makes a GPU of the CPU provider. A launch gets `most_blocks` at most."""
    gpu = _gpu()
    gpu.guards_start, gpu.most_blocks, gpu.counts, gpu.ptx, gpu.faults = guards_start, most_blocks, Counter(), [], []
    with (
        mock.patch.object(executable, "on_cpu", lambda providers: False),
        mock.patch.object(standard, "on_cpu", lambda providers: False),
        mock.patch.multiple(session, driver_for=lambda provider: gpu.driver, ptx=gpu.compiled, CustomOp=_Operator),
        mock.patch.object(binding.interface(), "address", ctypes.addressof(gpu.api)),
    ):
        try:
            yield gpu
        finally:
            if gpu.faults:
                raise gpu.faults[0]


def settings(**options):
    """What makes the decorator use GPU kernels: on CUDA where there is a device, and else inside `emulated_gpu`."""
    where = {"providers": "cuda"} if has_cuda() or stub_cuda.IS_ON else {}
    return {"strict": True, "options": {"gpu_kernels": True, "kernels": has_cuda(), **options}, **where}


_TUNINGS = {
    "as shipped": {},
    "grids": {
        steps: {"_LAUNCH": 0, "_TRIP": 0},
        layouts: {"_COSTLY": 8, "_FEWEST_STEPS_EACH": 1, "_MOST_WORK_IN_FEW_GROUPS": 1 << 10},
    },
    "one thread": {steps: {"_LAUNCH": 1 << 20}, session: {"_SMALLEST_PRODUCT": 0, "_LONGEST_IN_ORDER": 8}},
}


@contextlib.contextmanager
def tuned(name):
    """The figures that steer speed, set so that small arrays take the ways of others."""
    with contextlib.ExitStack() as patches:
        for module, figures in _TUNINGS[name].items():
            patches.enter_context(mock.patch.multiple(module, **figures))
        yield


def any_gpu(*how):
    return contextlib.nullcontext() if has_cuda() else emulated_gpu(*how)
