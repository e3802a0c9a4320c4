"""Turns LLVM IR into machine code in this process."""

from __future__ import annotations

import functools
import threading
from types import ModuleType

from tracer.backends.kernels.llvm import Module, Target

# Reentrant, because the garbage collector may free old code in the middle of a compilation.
_LOCK = threading.RLock()

BASELINE_X86 = Target("x86-64", "", vector_bytes=16, has_fma=False, has_half=False)


@functools.cache
def _binding() -> ModuleType:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    binding: ModuleType = llvm
    return binding


@functools.cache
def host_target() -> Target:
    llvm = _binding()
    features = llvm.get_host_cpu_features()
    arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return Target(
        llvm.get_host_cpu_name(),
        features.flatten(),
        vector_bytes=32 if features.get("avx2") else 16,
        has_fma=arm or bool(features.get("fma")),
        has_half=arm or bool(features.get("f16c")),
        has_tuned_products=bool(features.get("avx2") and features.get("fma") and not features.get("avx512f")),
    )


class MachineCode:
    """A compiled module. Its functions stay valid for as long as this object lives."""

    def __init__(self, module: Module) -> None:
        llvm = _binding()
        with _LOCK:
            machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
                cpu=module.target.cpu, features=module.target.features, opt=2, jit=True
            )
            self._context = llvm.create_context()
            parsed = llvm.parse_assembly(str(module), context=self._context)
            parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
            parsed.verify()
            # The code is already vectorised, hoisted and shared, so LLVM's full pipeline would only cost time.
            passes = llvm.create_new_module_pass_manager()
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
            self._engine = llvm.create_mcjit_compiler(parsed, machine)
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with _LOCK:
            return int(self._engine.get_function_address(name))

    def __del__(self) -> None:
        # The engine's module lives in the context, so it has to go first.
        if hasattr(self, "_engine"):
            self._engine.close()
