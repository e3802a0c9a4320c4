"""Native glue, compiled once: one call wraps a tuple of arrays as tensors, runs a session and unwraps them."""

from __future__ import annotations

import ctypes
import enum

from tracer.backends.dispatch.cpython import ArrayField, field, item_of
from tracer.backends.kernels.cpu.abi import Api, Services, call_api, word
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Variable
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.kernels.target import Target
from tracer.backends.runtime.custom_ops import define_answers
from tracer.backends.runtime.direct import Entrances, define_entrance
from tracer.backends.runtime.memory import Heap, define_heap
from tracer.backends.runtime.pool import Pool, define_pool
from tracer.backends.runtime.results import Results, define_results
from tracer.backends.systems import HOST, system_of

# How long `fork` waits for other threads' calls.
_NAPS, _NAP_MICROSECONDS = 100, 100
# The words that the process has one of: the heap's table, and then the number of calls inside onnxruntime.
_SHARED, _RUNNING = "tracer.shared", Heap.SIZE


class Call(enum.IntEnum):
    """Words of the table that describes a session's run. Names and types list the inputs, then the outputs."""

    SERVICES = 0
    SESSION = 1
    INPUT_COUNT = 2
    COUNT = 3
    NAMES = 4
    TYPES = 5


def _shared(fn: Function, position: int) -> Reg:
    return fn.module.external(fn, _SHARED).at(position, "i64")


def _define_fork_handlers(module: Module) -> None:
    """Makes `fork` wait for running calls, so that the child inherits no lock that another thread holds.

    The forking thread has the GIL, so no call can start. A call that does not end soon is in a kernel, or waits for the
    GIL, and the only lock that it takes there is the heap's.
    """
    fn, system = module.define("before_fork", VOID, [], exported=True), system_of(module.target)
    with fn.loop(0, _NAPS), fn.when(_shared(fn, _RUNNING).load_atomic() > 0):
        system.sleep(fn, _NAP_MICROSECONDS)
    system.lock(_shared(fn, Heap.MUTEX))
    fn.returns()
    for name in ("in_parent", "in_child"):
        fn = module.define(name, VOID, [], exported=True)
        if name == "in_child":
            _shared(fn, _RUNNING).store(fn.constant(0))
        system.unlock(_shared(fn, Heap.MUTEX))
        fn.returns()


def _define_launch(module: Module) -> None:
    """`launch(call, arrays, made)`. For a None among the outputs, onnxruntime makes a tensor, put in `made`."""
    fn = module.define("launch", PTR, [PTR, PTR, PTR], exported=True)
    call, arrays, made = fn.args
    services, names = word(call, Call.SERVICES), word(call, Call.NAMES)
    inputs, count = word(call, Call.INPUT_COUNT, I64), word(call, Call.COUNT, I64)
    tensors = fn.emit(PTR, f"alloca ptr, {count}")
    none, null = module.external(fn, "_Py_NoneStruct"), fn.constant(0, PTR)
    status = Variable(null)
    with fn.loop(0, count) as position:
        array, tensor = item_of(arrays, position), tensors.at(position, "ptr")
        tensor.store(null)
        with fn.when(array.ne(none) & status.get().eq(0)):
            data = word(services, Services.MEMORY_INFO), field(array, ArrayField.DATA), fn.constant(1 << 62)
            shape = field(array, ArrayField.SHAPE), field(array, ArrayField.RANK)
            type = word(word(call, Call.TYPES), position, I32)
            status.set(call_api(services, Api.CreateTensorWithDataAsOrtValue, *data, *shape, type, tensor))
    with fn.when(status.get().eq(0)):
        _shared(fn, _RUNNING).add_atomic(fn.constant(1))
        thread = fn.call("PyEval_SaveThread", PTR)
        outputs = names.at(inputs, "ptr"), count - inputs, tensors.at(inputs, "ptr")
        status.set(call_api(services, Api.Run, word(call, Call.SESSION), null, names, tensors, inputs, *outputs))
        _shared(fn, _RUNNING).add_atomic(fn.constant(-1))
        fn.call("PyEval_RestoreThread", VOID, thread)
    with fn.loop(0, count) as position:
        tensor, given = word(tensors, position), item_of(arrays, position).ne(none)
        with fn.when(given):
            call_api(services, Api.ReleaseValue, tensor)
        with fn.when(~given):
            made.at(position, "ptr").store(tensor)
    # An exception that a signal handler raised is the answer; ctypes raises it, and nobody would free the status.
    with fn.when(status.get().ne(0)), fn.when(fn.call("PyErr_Occurred", PTR).ne(0)):
        call_api(services, Api.ReleaseStatus, status.get())
    fn.returns(status.get())


def glue(target: Target) -> Module:
    module = Module(target)
    _define_launch(module)
    define_pool(module)
    define_heap(module)
    define_results(module)
    _define_fork_handlers(module)
    define_answers(module)
    define_entrance(module)
    return module


class Launcher:
    def __init__(self, api: int, threads: int) -> None:
        self.heap = ctypes.addressof(shared := (ctypes.c_size_t * (_RUNNING + 1))())
        self.code = MachineCode(glue(host_target()), variables={_SHARED: shared})
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        self.launch = prototype(self.code.address("launch"))
        self.pool, self.results = Pool(self.code, threads), Results(self.code)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.code.address("start_heap"))(self.heap, api)
        # Kernels get onnxruntime's table of functions, but with the heap's in place of the allocator's.
        self.api = (ctypes.c_size_t * (max(Api) + 1))()
        ctypes.memmove(self.api, api, ctypes.sizeof(self.api))
        self.api[Api.AllocatorAlloc], self.api[Api.AllocatorFree] = map(self.code.address, ("allocate", "deallocate"))
        self.entrances = Entrances(self.code, self.api)
        # Python's own hooks would not do, since it may let go of the GIL between those and the fork.
        HOST.around_fork(*map(self.code.address, ("before_fork", "in_parent", "in_child")))
