"""Turns LLVM IR into machine code in this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from tracer.backends import cache
from tracer.backends.forking import NATIVE
from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.target import AVX2, AVX512, NEON, SSE, Target
from tracer.backends.systems import HOST, SYSTEMS

# The code is already vectorised, hoisted and shared, so LLVM's full pipeline would only cost time.
_PASSES = "always_inliner", "sroa", "instruction_combine", "simplify_cfg"
# In the cache's key. Raise it with any other change to how text becomes machine code.
_RECIPE = 1
_ARM = "aarch64", "arm64"

# Otherwise each division gets a second, narrower copy of its code.
ONE_DIVISION = ",-idivq-to-divl"


@functools.cache
def _binding() -> ModuleType:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    llvm.check_jit_execution()
    for name, address in HOST.c_functions().items():
        llvm.add_symbol(name, address)
    binding: ModuleType = llvm
    return binding


@functools.cache
def obstacle() -> str | None:
    """Why no code can be generated for this process, if none can."""
    try:
        with NATIVE.lock:
            triple = _binding().get_process_triple()
    except (ImportError, OSError) as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        return "llvmlite is not installed" if is_missing else f"llvmlite does not work here ({error})"
    is_known = sys.platform in SYSTEMS and triple.startswith(("x86_64", *_ARM))
    return None if is_known else f"there are none for {triple}"


@functools.cache
def host_target() -> Target:
    with NATIVE.lock:
        llvm = _binding()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
        arm = llvm.get_process_triple().startswith(_ARM)
    multiplier = NEON if arm else AVX512 if features.get("avx512vl") else AVX2 if features.get("avx2") else SSE
    return Target(
        cpu,
        features.flatten() + ONE_DIVISION * (not arm),
        vector_bytes=32 if features.get("avx2") else 16,
        has_fma=arm or bool(features.get("fma")),
        has_half=arm or bool(features.get("f16c")),
        multiplier=multiplier,
        has_tuned_products=multiplier in (AVX2, AVX512) and bool(features.get("fma")),
        last_cache_bytes=HOST.last_cache_bytes(),
    )


def _triple(target: Target) -> str:
    triple = target.triple or str(_binding().get_process_triple())
    # On Windows, MinGW's tools link a native file.
    return triple if target.has_python else triple.replace("-msvc", "-gnu")


def _machine(target: Target) -> Any:
    llvm, model = _binding(), {"jit": True} if target.has_python else {"reloc": "pic", "codemodel": "small"}
    if target.is_gpu:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_triple(target)).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, **model
    )


# One that has compiled is large, so no engine keeps one.
_compiling_machine = functools.cache(_machine)


def _compile(text: str, target: Target, optimized: Sequence[str]) -> bytes:
    """An object file, or PTX for a GPU. The functions named in `optimized` go through LLVM's own pipeline too."""
    llvm, machine = _binding(), _compiling_machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context=context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        passes = llvm.create_new_module_pass_manager()
        for name in _PASSES:
            getattr(passes, f"add_{name}_pass")()
        with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)) as builder:
            passes.run(parsed, builder)
        for name in optimized:
            with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)) as builder:
                builder.getFunctionPassManager().run(parsed.get_function(name), builder)
        # llvmlite's `close` does not free a pass manager.
        with contextlib.suppress(AttributeError):
            llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
        passes.detach()
        return bytes(machine.emit_assembly(parsed).encode() if target.is_gpu else machine.emit_object(parsed))


def _compile_once(text: str, target: Target, optimized: Sequence[str]) -> bytes:
    import llvmlite

    llvm = _binding()
    versions = _RECIPE, _PASSES, llvmlite.__version__, llvm.llvm_version_info, sys.implementation.cache_tag
    machine = _triple(target), target.cpu, target.features, target.has_python
    key = cache.key_of(repr((versions, machine, optimized)), text)
    if (code := cache.read(key)) is None:
        cache.write(key, code := _compile(text, target, optimized))
    return code


class ObjectCode(NamedTuple):
    data: bytes
    target: Target


def object_code(module: Module, cached: bool = True) -> ObjectCode:
    optimized = [name for name, function in module.functions.items() if function.is_worth_optimizing]
    with NATIVE.lock:
        return ObjectCode((_compile_once if cached else _compile)(str(module), module.target, optimized), module.target)


class MachineCode:
    """A compiled module. Its functions stay valid for as long as this object lives.

    One whose text holds an address of this process must not be `cached`. `variables` are ctypes objects, by
    the names under which the module declares them external.
    """

    def __init__(
        self, module: Module | ObjectCode, cached: bool = True, variables: Mapping[str, Any] | None = None
    ) -> None:
        self._variables = variables or {}
        with NATIVE.lock:
            llvm, code = _binding(), (object_code(module, cached) if isinstance(module, Module) else module).data
            for name, variable in self._variables.items():
                llvm.add_symbol(name, ctypes.addressof(variable))
            # An engine cannot be made without a module, but it can link without one.
            with llvm.create_context() as context, llvm.parse_assembly("", context=context) as empty:
                self._engine = llvm.create_mcjit_compiler(empty, _machine(module.target))
                self._engine.remove_module(empty)
            with llvm.ObjectFileRef.from_data(code) as file:
                self._engine.add_object_file(file)
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with NATIVE.lock:
            return int(self._engine.get_function_address(name))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, a daemon thread may still be running the code.
        if hasattr(self, "_engine") and not is_finalizing():
            with NATIVE.lock:
                self._engine.close()
