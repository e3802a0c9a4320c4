"""A graph, compiled to kernels and loaded into onnxruntime."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import re
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import numpy as np

from tracer.backends import profiling
from tracer.backends.errors import RunError
from tracer.backends.forking import NATIVE
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import FAILED_CHECK, Api, Services, element_type
from tracer.backends.kernels.cpu.operators import Code
from tracer.backends.kernels.cpu.tactics import CpuTactics
from tracer.backends.kernels.llvm.jit import MachineCode, host_target
from tracer.backends.kernels.schedule.planner import plan
from tracer.backends.kernels.schedule.program import HOSTS, Kernel
from tracer.backends.kernels.target import Target
from tracer.backends.runtime import direct
from tracer.backends.runtime.callbacks import callback, serving
from tracer.backends.runtime.custom_ops import CustomOp
from tracer.backends.runtime.draws import Drawing
from tracer.backends.runtime.launcher import Call
from tracer.backends.runtime.library import Library, find_library, library
from tracer.backends.runtime.model import DOMAIN, Model
from tracer.backends.runtime.results import SMALLEST_KEPT_BYTES
from tracer.backends.runtime.sampling import Sampling
from tracer.backends.stores import Donation
from tracer.ir import dims
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import INT64, Array, Graph

_NO_OPTIMIZATION, _MATMUL_VERSION = 0, 13
_PRODUCTS = {np.dtype(np.float32): Services.MATMUL_FLOAT32, np.dtype(np.float64): Services.MATMUL_FLOAT64}


@functools.cache
def obstacle() -> str | None:
    """Why kernels cannot be used in this installation, if they cannot."""
    if importlib.util.find_spec("llvmlite") is None:
        return "llvmlite is not installed"
    return None if find_library() else "this onnxruntime wheel ships no shared library"


def _close(library: Library, session: int, domain: int, services: Any, *kept_alive: object) -> None:
    with NATIVE.lock:
        for slot in filter(services.__getitem__, _PRODUCTS.values()):
            library.raw(Api.ReleaseOp, services[slot])
        library.raw(Api.ReleaseSession, session)
        library.raw(Api.ReleaseCustomOpDomain, domain)
    library.launcher.results.forget()


class KernelSession:
    """`run(*arrays)` trusts its caller: the arrays must have the graph's input types, and be aligned and native.

    They lie in C order, except that `strides` gives the strides in elements of some; a stride may be a symbol.
    `program.donation` tells which of the inputs in `offer` are written in place. `examples` are typical sizes.
    """

    def __init__(
        self,
        graph: Graph,
        examples: Mapping[Symbol, int] | None = None,
        strides: Mapping[int, Shape] | None = None,
        offer: Donation | None = None,
        target: Target | None = None,
    ) -> None:
        sizes, target = Sizes(examples or {}), target or host_target()
        self.program = plan(graph, CpuTactics(sizes, target), strides or {}, offer or Donation())
        profiler = profiling.active()
        code, model = Code(self.program, sizes, target, bool(profiler)), Model(self.program)
        self._checks, self._library, self._glue = code.checks, library(), library().launcher
        self._callbacks, self._draws = [callback(node) for node in code.callbacks], code.draws
        self.program.notes = code.notes
        self._services = (ctypes.c_void_p * Services.SIZE)()
        with NATIVE.lock:
            self._code = MachineCode(code.module, variables=code.linked)
            session = self._load(model, self._code, code.products)
        work = sum(code.work(x) for step in self.program.steps if isinstance(step, Kernel) for x in step.block)
        self._signature = None if profiler or code.products else direct.describe(self.program, work)
        if profiler:
            mark = ctypes.addressof(self._services) + 8 * Services.MARK
            sampling = Sampling(self.program, code.marked or (), mark)
            profiler.stops.append(sampling.stop)
            profiler.reports.append(profiling.Report(functools.partial(self._end_profiling, session), sampling.parts))
        buffers = [model.parameters, *model.inputs, *model.outputs]
        self._names = (ctypes.c_char_p * len(buffers))(*(name.encode() for name in model.names(buffers)))
        self._types = (ctypes.c_int64 * len(buffers))(*(element_type(buffer.dtype) for buffer in buffers))
        self._call = (ctypes.c_size_t * len(Call))()
        self._call[Call.SERVICES], self._call[Call.SESSION] = ctypes.addressof(self._library.services), session
        self._call[Call.INPUT_COUNT], self._call[Call.COUNT] = 1 + len(model.inputs), len(buffers)
        self._call[Call.NAMES], self._call[Call.TYPES] = ctypes.addressof(self._names), ctypes.addressof(self._types)
        self.run = self._write_run(model)

    def entered_directly(
        self, taken: Collection[int], given: Mapping[int, type], otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A function that is like `otherwise`, but serves small calls itself, with no Python and no onnxruntime.

        It takes numbers at the positions in `taken`, and gives numbers of the types in `given`.
        """
        if self._signature is None:
            return otherwise
        kernel = self._code.address("kernel0")
        return self._glue.entrances.make(self._signature, kernel, self._services, taken, given, otherwise, self._fail)

    def _load(self, model: Model, code: MachineCode, products: set[Any]) -> int:
        ort, services = self._library, self._services

        def make_products(info: int) -> None:
            for dtype in (dtype for dtype in products if not services[_PRODUCTS[dtype]]):
                constraint = (ctypes.c_char_p * 1)(b"T"), (ctypes.c_int * 1)(element_type(dtype)), 1
                services[_PRODUCTS[dtype]] = ort.create(
                    Api.CreateOp, info, b"MatMul", b"", _MATMUL_VERSION, *constraint, None, 0, 2, 1
                )

        domain, options = ort.create(Api.CreateCustomOpDomain, DOMAIN.encode()), ort.create(Api.CreateSessionOptions)
        glue, state = self._glue.code, (ctypes.addressof(services), make_products if products else None)
        ops = [
            CustomOp(glue, name, [b.dtype for b in inputs], [b.dtype for b in outputs], code.address(name), *state)
            for name, (inputs, outputs) in model.signatures.items()
        ]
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
                ort.call(Api.EnableProfiling, options, os.fsencode(profiler.prefix()))
            encoded = model.encoded
            session: int = ort.create(Api.CreateSessionFromArray, ort.environment, encoded, len(encoded), options)
        finally:
            ort.raw(Api.ReleaseSessionOptions, options)
        # Not at exit: another thread may still be running the session.
        weakref.finalize(self, _close, ort, session, domain, services, ops, code, self._glue).atexit = False
        for shared in range(Services.MATMUL_FLOAT32):
            services[shared] = ort.services[shared]
        return session

    def _end_profiling(self, session: int) -> str:
        ort, allocator = self._library, self._library.arena
        text = ort.create(Api.SessionEndProfiling, session, allocator)
        path = os.fsdecode(ctypes.string_at(text))
        ort.call(Api.AllocatorFree, allocator, text)
        return path

    def _write_run(self, model: Model) -> Callable[..., tuple[Array, ...]]:
        """Generates the Python function that runs this one signature, since a call on small arrays is all overhead."""
        program = self.program
        scope: dict[str, Any] = {"empty": np.empty, "array": np.array, "launch": self._glue.launch, "session": self}
        scope |= {"call": ctypes.addressof(self._call), "INT64": INT64, "parameters": np.zeros(0, INT64)}
        names = {buffer: f"x{position}" for position, buffer in enumerate(program.inputs)}
        lines = [f"def run({''.join(f'{name}, ' for name in names.values())}hosts=()):"]
        if HOSTS in program.parameters:
            scope["serving"] = functools.partial(serving, self._callbacks)
            scope["drawing"] = functools.partial(Drawing, self._draws)
            lines.append("serve = drawing(serving(hosts), hosts)" if self._draws else "serve = serving(hosts)")
        for buffer, value in program.constants.items():
            scope[names.setdefault(buffer, f"c{len(names)}")] = np.ascontiguousarray(value)
        symbols = {symbol: f"s{position}" for position, symbol in enumerate(program.parameters)}
        lines += [f"{name} = {self._source_of(symbol)}" for symbol, name in symbols.items()]
        lines += [f"given = array(({', '.join(symbols.values())},), INT64)" if symbols else "given = parameters"]
        unknown = [buffer for buffer in model.outputs if not dims.symbols(*buffer.shape) <= symbols.keys()]
        for buffer in model.outputs:
            name = names[buffer] = f"y{len(names)}"
            scope[f"{name}_dtype"] = buffer.dtype
            if buffer not in unknown:
                # A size may be negative where a check is about to fail.
                shape = "".join(f"{dims.as_python(dims.maximum(dim, 0), symbols)}, " for dim in buffer.shape)
                scope[f"{name}_large"], least = self._glue.results.maker(), SMALLEST_KEPT_BYTES // buffer.dtype.itemsize
                make = f"({name}_large if {dims.as_python(buffer.size, symbols)} >= {least} else empty)"
                lines.append(f"{name} = {make}(({shape}), {name}_dtype)")
        operands = ["given", *("None" if b in unknown else names[b] for b in (*model.inputs, *model.outputs))]
        scope["Made"] = ctypes.c_void_p * len(operands)
        lines += ["made = Made()"] if unknown else []
        launch = f"status = launch(call, ({', '.join(operands)},), {'made' if unknown else None})"
        lines += [f"try: {launch}", "finally: serve.let_go()"] if self._draws else [launch]
        lines.append("if status: session._fail(status)")
        for buffer in unknown:
            name, position = names[buffer], 1 + len(model.inputs) + model.outputs.index(buffer)
            lines.append(f"{name} = session._take(made[{position}], {len(buffer.shape)}, {name}_dtype)")
        lines.append(f"return ({''.join(f'{names[buffer]}, ' for buffer in program.outputs)})")
        exec("\n    ".join(lines), scope)
        run: Callable[..., tuple[Array, ...]] = scope["run"]
        return run

    def _source_of(self, symbol: Symbol) -> str:
        if symbol is HOSTS:
            return "id(serve)"
        position, axis, itemsize = direct.place_of(symbol, self.program.inputs)
        return f"x{position}.strides[{axis}] // {itemsize}" if itemsize else f"x{position}.shape[{axis}]"

    def _fail(self, status: int) -> NoReturn:
        message = self._library.take_message(status)
        if found := re.search(FAILED_CHECK + r"(\d+)", message):
            check = self._checks[int(found[1])]
            raise RunError(check.attrs["message"], check)
        if re.search("allocate|bad_alloc|overflow", message):
            # Python may need less memory, and if not, it lands the earlier writes before it raises.
            kind = MemoryError if self.program.donation.outputs else RunError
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
