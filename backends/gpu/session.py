"""A graph as fused kernels and standard operators, loaded into one session on the CUDA provider."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from tracer.backends import cuda_driver
from tracer.backends.cuda_driver import Driver
from tracer.backends.devices import device_of
from tracer.backends.errors import ProviderError
from tracer.backends.exiting import ENDING
from tracer.backends.gpu import binding
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import ARENA_ALLOCATOR, DEFAULT_MEMORY, Api, failed_check
from tracer.backends.kernels.cuda.abi import GpuServices
from tracer.backends.kernels.cuda.device import DeviceCode
from tracer.backends.kernels.cuda.host import define_operator
from tracer.backends.kernels.cuda.layouts import is_atomic
from tracer.backends.kernels.cuda.steps import Division
from tracer.backends.kernels.cuda.tactics import GpuTactics, gpu_target
from tracer.backends.kernels.llvm import elementary
from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.llvm.jit import MachineCode, host_target, object_code, obstacle
from tracer.backends.kernels.rewrite import products
from tracer.backends.kernels.schedule.program import Kernel
from tracer.backends.native.stretches import lowered, operator_of, planned
from tracer.backends.providers import CUDA, Provider, device_lock
from tracer.backends.runtime.custom_ops import CustomOp, define_answers
from tracer.backends.standard import Finishing, Session
from tracer.backends.standard.placement import Placed
from tracer.backends.standard.session import load_model
from tracer.ir.dims import Symbol
from tracer.ir.graph import Graph, Node

DOMAIN = "tracer.gpu"
_SMALLEST_PRODUCT, _LONGEST_IN_ORDER = 1 << 16, 1 << 12


def _is_better_as_standard(node: Node, sizes: Sizes) -> bool:
    """NVIDIA's libraries have the products. What has to be done in order is too slow in one thread if it is long."""
    if node.op == "matmul":
        return products.is_large(node, sizes, _SMALLEST_PRODUCT)
    if node.op == "scatter":
        return not is_atomic(node.attrs["mode"], node.output.dtype) and sizes(node.inputs[2].size) > _LONGEST_IN_ORDER
    if node.op in ("cumsum", "flatnonzero"):
        return sizes(node.inputs[0].shape[node.attrs.get("axis", 0)]) > _LONGEST_IN_ORDER
    return node.op.startswith("convolve")


def ptx(module: Module) -> bytes:
    return object_code(module).data


class Compiled:
    """The code for a graph without complex numbers. In `outer`, a callback stands for each operator of ours."""

    def __init__(self, graph: Graph, examples: Mapping[Symbol, int]) -> None:
        sizes, host = Sizes(examples), host_target()
        self.device, self.host = DeviceCode(target := gpu_target(host)), Module(replace(host, has_python=False))
        standard = {node.id for node in graph.walk() if _is_better_as_standard(node, sizes)}
        self.outer, programs = planned(graph, GpuTactics(sizes, target), standard)
        # By name: each operator's kernel, and the positions of the inputs that it takes on the host.
        self.operators: dict[str, tuple[Kernel, list[int]]] = {}
        self.divisions: dict[str, Division] = {}
        self.lowerings: dict[int, Callable[..., Any]] = {}
        numbers = {value for value in self.outer.inputs if not value.shape and not value.type.is_stack}
        for call in (node for node in self.outer.walk() if node.op == "callback" and node.attrs["slot"] in programs):
            program, name = programs[call.attrs["slot"]], f"Fused{len(self.operators) + 1}"
            (kernel,), given = program.steps, [x for x, value in zip(program.inputs, call.inputs) if value in numbers]
            assert isinstance(kernel, Kernel)
            division = self.divisions[name] = Division(kernel, given, sizes)
            define_operator(self.host, name, kernel, program.parameters, division, self.device)
            self.operators[name] = kernel, [0, *(n for n, x in enumerate(kernel.inputs, 1) if x in given)]
            self.lowerings[call.attrs["slot"]] = functools.partial(lowered, program, name, DOMAIN)
        elementary.inline_rare_calls(self.device.module)
        define_answers(self.host)


def _close(driver: Driver, module: Any, domain: int, memory: int, *kept_alive: object) -> None:
    binding.interface().raw(Api.ReleaseCustomOpDomain, domain)
    binding.interface().raw(Api.ReleaseMemoryInfo, memory)
    driver.unload(module)


def driver_for(provider: Provider) -> Driver | None:
    """None for a provider that cannot have kernels."""
    if provider.name != CUDA or not (device := device_of(provider)):
        return None
    if reason := obstacle():
        raise ProviderError(f"The option gpu_kernels cannot be used: {reason}.")
    return cuda_driver.driver(device.number)


class GpuSession(Session):
    """`examples` has typical sizes."""

    def __init__(
        self,
        driver: Driver,
        examples: Mapping[Symbol, int],
        graph: Graph,
        providers: Any,
        finishing: Finishing,
        kept: Collection[int] = (),
    ) -> None:
        self._driver, self.compiled = driver, Compiled(graph, examples)
        callbacks = {**finishing.callbacks, **self.compiled.lowerings}
        super().__init__(self.compiled.outer, providers, finishing._replace(callbacks=callbacks), kept)

    def _load(self, model: onnx.ModelProto, providers: Sequence[Provider]) -> Any:
        driver, compiled, ort = self._driver, self.compiled, binding.interface()
        code, text = MachineCode(compiled.host), ptx(compiled.device.module)
        with device_lock():
            module, kernels = driver.load(text, compiled.device.kernels)
        memory = ort.create(
            Api.CreateMemoryInfo, driver.memory.encode(), ARENA_ALLOCATOR, driver.number, DEFAULT_MEMORY
        )
        services = (ctypes.c_void_p * len(GpuServices))()
        services[GpuServices.API], services[GpuServices.MEMORY_INFO] = ort.address, memory
        services[GpuServices.DRIVER], services[GpuServices.KERNELS] = map(ctypes.addressof, (driver.functions, kernels))
        services[GpuServices.ENDING] = ctypes.addressof(ENDING)
        domain, ops = ort.create(Api.CreateCustomOpDomain, DOMAIN.encode()), []
        for name, (kernel, on_host) in compiled.operators.items():
            entry = code.address(name), ctypes.addressof(services)
            ops.append(CustomOp(code, name, *operator_of(kernel), *entry, None, driver.provider, on_host))
            ort.call(Api.CustomOpDomain_Add, domain, ops[-1].struct)
        held = driver, module, domain, memory, services, kernels, ops, code
        try:
            session = load_model(
                model, providers, lambda x: ort.call(Api.AddCustomOpDomain, binding.address_of(x), domain)
            )
        except BaseException:
            _close(*held)
            raise
        # A result that stays on the device may keep onnxruntime's own session alive, which calls our code as it ends.
        weakref.finalize(session._sess, _close, *held).atexit = False
        return session

    def placed(self) -> list[Placed]:
        """Each of our operators is given as the launches that it makes, and the trips."""
        found = []
        for node in super().placed():
            division = self.compiled.divisions.get(node.op_type)
            parts = division.outline() if division else [(node.source, node.op_type)]
            found += [node._replace(op_type=what, source=source or node.source) for source, what in parts]
        return found

    def _failed_check(self, message: str) -> Node | None:
        return failed_check(message, self.compiled.device.checks) or super()._failed_check(message)
