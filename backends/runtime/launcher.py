"""Native glue, compiled once: one call wraps a tuple of arrays as tensors, runs a session and unwraps them."""

from __future__ import annotations

import ctypes
import enum

from tracer.backends.kernels.abi import Api, Services, call_api, word
from tracer.backends.kernels.jit import MachineCode, host_target
from tracer.backends.kernels.llvm import I32, I64, PTR, VOID, Module, Variable
from tracer.backends.runtime.pool import Pool, define_pool
from tracer.backends.settings import thread_count

# Where CPython keeps a tuple's items, and NumPy an array's data, rank and shape (`PyArrayObject_fields`).
_ITEMS = tuple.__basicsize__
_DATA, _RANK, _SHAPE = (object.__basicsize__ + offset for offset in (0, 8, 16))


class Call(enum.IntEnum):
    """Words of the table that describes a session's run. Names and types list the inputs, then the outputs."""

    SERVICES = 0
    SESSION = 1
    INPUT_COUNT = 2
    COUNT = 3
    NAMES = 4
    TYPES = 5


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
        array, tensor = word(arrays.at(_ITEMS), position), tensors.at(position, "ptr")
        tensor.store(null)
        with fn.when(array.ne(none) & status.get().eq(0)):
            data = word(services, Services.MEMORY_INFO), array.at(_DATA).load(PTR), fn.constant(1 << 62)
            shape = array.at(_SHAPE).load(PTR), array.at(_RANK).load(I32).convert("sext", "i64")
            type = word(word(call, Call.TYPES), position, I32)
            status.set(call_api(services, Api.CreateTensorWithDataAsOrtValue, *data, *shape, type, tensor))
    with fn.when(status.get().eq(0)):
        thread = fn.call("PyEval_SaveThread", PTR)
        outputs = names.at(inputs, "ptr"), count - inputs, tensors.at(inputs, "ptr")
        status.set(call_api(services, Api.Run, word(call, Call.SESSION), null, names, tensors, inputs, *outputs))
        fn.call("PyEval_RestoreThread", VOID, thread)
    with fn.loop(0, count) as position:
        tensor, given = word(tensors, position), word(arrays.at(_ITEMS), position).ne(none)
        with fn.when(given):
            call_api(services, Api.ReleaseValue, tensor, result=VOID)
        with fn.when(~given):
            made.at(position, "ptr").store(tensor)
    # An exception that a signal handler raised is the answer; ctypes raises it, and nobody would free the status.
    with fn.when(status.get().ne(0)), fn.when(fn.call("PyErr_Occurred", PTR).ne(0)):
        call_api(services, Api.ReleaseStatus, status.get(), result=VOID)
    fn.returns(status.get())


class Launcher:
    def __init__(self) -> None:
        module = Module(host_target())
        _define_launch(module)
        define_pool(module)
        module.define("nothing", VOID, [PTR], exported=True).returns()
        self._code = MachineCode(module)
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        self.launch = prototype(self._code.address("launch"))
        self.nothing = self._code.address("nothing")
        self.pool = Pool(self._code, thread_count())
