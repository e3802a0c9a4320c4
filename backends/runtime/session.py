"""A graph, compiled to kernels and loaded into onnxruntime."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from tracer.backends import profiling
from tracer.backends.errors import RunError
from tracer.backends.forking import NATIVE
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import Api, Services, element_type, failed_check
from tracer.backends.kernels.cpu.operators import Code
from tracer.backends.kernels.cpu.routines import entries
from tracer.backends.kernels.cpu.tactics import CpuTactics
from tracer.backends.kernels.llvm import jit
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.kernels.schedule.planner import plan
from tracer.backends.kernels.target import Target
from tracer.backends.numbers import Numbers, Run
from tracer.backends.runtime.binary import Binary, assembled
from tracer.backends.runtime.callbacks import callback, serving
from tracer.backends.runtime.custom_ops import CustomOp
from tracer.backends.runtime.draws import Drawing
from tracer.backends.runtime.launcher import Call
from tracer.backends.runtime.library import Library, library
from tracer.backends.runtime.model import DOMAIN
from tracer.backends.runtime.sampling import Sampling
from tracer.backends.stores import Donation
from tracer.backends.systems import HOST
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import INT64, Array, DType, Graph

_NO_OPTIMIZATION, _MATMUL_VERSION = 0, 13
_PRODUCTS = {np.dtype(np.float32): Services.MATMUL_FLOAT32, np.dtype(np.float64): Services.MATMUL_FLOAT64}


@functools.cache
def obstacle() -> str | None:
    """Why kernels cannot be used in this installation, if they cannot."""
    if reason := jit.obstacle():
        return reason
    try:
        library()
    except OSError as error:
        return str(error)
    return None


def _close(library: Library, session: int, domain: int, services: Any, *kept_alive: object) -> None:
    with NATIVE.lock:
        for slot in filter(services.__getitem__, _PRODUCTS.values()):
            library.raw(Api.ReleaseOp, services[slot])
        library.raw(Api.ReleaseSession, session)
        library.raw(Api.ReleaseCustomOpDomain, domain)
    library.launcher.results.forget()


class Session:
    """A `Binary`, loaded. `linked` has the variables that its code declares.

    `run(*arrays)` trusts its caller: the arrays must have the graph's input types, and be aligned and native. A call in
    which a size is below its symbol's bound goes to `smaller`.
    """

    def __init__(
        self, binary: Binary, linked: Mapping[str, object] | None = None, smaller: Callable[..., Any] | None = None
    ) -> None:
        self.binary, self._library, self._glue = binary, library(), library().launcher
        self._services = (ctypes.c_void_p * Services.SIZE)()
        with NATIVE.lock:
            self._code = MachineCode(
                binary.code, variables={x: entries.find(x) for x in binary.entries} | {**(linked or {})}
            )
            self._session = self._load(binary, self._code)
        count = len(binary.tensors)
        self._names = (ctypes.c_char_p * count)(*(name.encode() for name, _ in binary.tensors))
        self._types = (ctypes.c_int64 * count)(*(element_type(dtype) for _, dtype in binary.tensors))
        self._call = call = (ctypes.c_size_t * len(Call))()
        call[Call.SERVICES], call[Call.SESSION] = ctypes.addressof(self._library.services), self._session
        call[Call.INPUT_COUNT], call[Call.COUNT] = binary.input_count, count
        call[Call.NAMES], call[Call.TYPES] = ctypes.addressof(self._names), ctypes.addressof(self._types)
        scope: dict[str, Any] = {
            **binary.constants,
            **{"empty": np.empty, "zeros": np.zeros, "array": np.array},
            **{"INT64": INT64, "parameters": np.zeros(0, INT64)},
            **{"launch": self._glue.launch, "call": ctypes.addressof(call), "Made": ctypes.c_void_p * count},
            **{"fail": self._fail, "take": self._take, "smaller": smaller},
            "large": [self._glue.results.maker() for _ in range(binary.input_count, count)],
            "serving": functools.partial(serving, [callback(node) for node in binary.callbacks]),
            "drawing": functools.partial(Drawing, binary.draws),
        }
        exec(binary.run, scope)
        self.run: Callable[..., tuple[Array, ...]] = scope["run"]

    def entered_directly(self, numbers: Numbers, otherwise: Run, as_complex: Mapping[int, DType] | None = None) -> Run:
        """A function that is like `otherwise`, but serves small calls itself, with no Python and no onnxruntime."""
        if (signature := self.binary.direct) is None:
            return otherwise
        kernel = self._code.address("kernel0")
        return self._glue.entrances.make(
            signature.with_complex(as_complex or {}), kernel, self._services, numbers, otherwise, self._fail
        )

    def _load(self, binary: Binary, code: MachineCode) -> int:
        ort, services, products = self._library, self._services, binary.products

        def make_products(info: int) -> None:
            for dtype in (dtype for dtype in products if not services[_PRODUCTS[dtype]]):
                constraint = (ctypes.c_char_p * 1)(b"T"), (ctypes.c_int * 1)(element_type(dtype)), 1
                services[_PRODUCTS[dtype]] = ort.create(
                    Api.CreateOp, info, b"MatMul", b"", _MATMUL_VERSION, *constraint, None, 0, 2, 1
                )

        domain, options = ort.create(Api.CreateCustomOpDomain, DOMAIN.encode()), ort.create(Api.CreateSessionOptions)
        glue, state = self._glue.code, (ctypes.addressof(services), make_products if products else None)
        ops = [CustomOp(glue, name, *dtypes, code.address(name), *state) for name, dtypes in binary.kernels.items()]
        try:
            for op in ops:
                ort.call(Api.CustomOpDomain_Add, domain, op.struct)
            ort.call(Api.AddCustomOpDomain, options, domain)
            ort.call(Api.DisablePerSessionThreads, options)
            # onnxruntime would keep a pattern for every combination of sizes that it meets.
            ort.call(Api.DisableMemPattern, options)
            ort.call(Api.SetSessionGraphOptimizationLevel, options, _NO_OPTIMIZATION)
            ort.call(Api.AddSessionConfigEntry, options, b"session.use_env_allocators", b"1")
            if profiler := profiling.active():
                ort.call(Api.EnableProfiling, options, HOST.c_path(profiler.prefix()))
            encoded = binary.model
            session: int = ort.create(Api.CreateSessionFromArray, ort.environment, encoded, len(encoded), options)
        finally:
            ort.raw(Api.ReleaseSessionOptions, options)
        # Not at exit: another thread may still be running the session.
        weakref.finalize(self, _close, ort, session, domain, services, ops, code, self._glue).atexit = False
        for shared in range(Services.MATMUL_FLOAT32):
            services[shared] = ort.services[shared]
        return session

    def _end_profiling(self) -> str:
        ort, allocator = self._library, self._library.arena
        text = ort.create(Api.SessionEndProfiling, self._session, allocator)
        path = os.fsdecode(ctypes.string_at(text))
        ort.call(Api.AllocatorFree, allocator, text)
        return path

    def _fail(self, status: int) -> NoReturn:
        message = self._library.take_message(status)
        if check := failed_check(message, self.binary.checks):
            raise RunError(check.attrs["message"], check)
        if re.search("allocate|bad_alloc|overflow", message):
            # Python may need less memory, and if not, it lands the earlier writes before it raises.
            kind = MemoryError if self.binary.writes_for_good else RunError
            raise kind("an intermediate array is too large to allocate")
        raise RunError(message)

    def _take(self, tensor: int, rank: int, dtype: Any) -> Array:
        """Moves a result whose size only the run could tell into an array that NumPy owns."""
        ort, shape = self._library, (ctypes.c_int64 * rank)()
        try:
            info = ort.create(Api.GetTensorTypeAndShape, tensor)
            ort.call(Api.GetDimensions, info, shape, rank)
            ort.raw(Api.ReleaseTensorTypeAndShapeInfo, info)
            result = np.empty(tuple(shape), dtype)
            ctypes.memmove(result.ctypes.data, ort.create(Api.GetTensorMutableData, tensor), result.nbytes)
            return result
        finally:
            ort.raw(Api.ReleaseValue, tensor)


class KernelSession(Session):
    """Compiles a graph, and loads it.

    Its inputs lie in C order, except that `strides` gives the strides in elements of some; a stride may be a symbol.
    `program.donation` tells which of the inputs in `offer` are written in place. `examples` are typical sizes.
    """

    def __init__(
        self,
        graph: Graph,
        examples: Mapping[Symbol, int] | None = None,
        strides: Mapping[int, Shape] | None = None,
        offer: Donation | None = None,
        target: Target | None = None,
        smaller: Callable[..., Any] | None = None,
    ) -> None:
        sizes, target = Sizes(examples or {}), target or host_target()
        self.program = plan(graph, CpuTactics(sizes, target), strides or {}, offer or Donation())
        profiler = profiling.active()
        code = Code(self.program, sizes, target, bool(profiler))
        self.program.notes, self._is_linked = code.notes, bool(code.linked)
        super().__init__(assembled(self.program, code), code.linked, smaller)
        if profiler:
            sampling = Sampling(self.program, code.marked or (), ctypes.addressof(self._services) + 8 * Services.MARK)
            profiler.stops.append(sampling.stop)
            profiler.reports.append(profiling.Report(self._end_profiling, sampling.parts))

    def saved(self) -> Binary | None:
        """What another process can load, if the code needs no address of this one's."""
        return None if self._is_linked or profiling.active() else self.binary.detached()
