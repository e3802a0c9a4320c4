"""The processor that a native file's code is for, and the test by which its library refuses an older one.

It is x86-64-v3, which has AVX2 and FMA; plain x86-64 if the exporting machine lacks those; or ARMv8-A. The model's
metadata names it under `processor`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tracer.backends.kernels.llvm.builder import I32, Function, Reg, Type
from tracer.backends.kernels.llvm.jit import ONE_DIVISION, host_target
from tracer.backends.kernels.target import AVX2, BASELINE_X86, NEON, Multiplier, Target

_EBX, _ECX = 1, 2
# The bit of `cpuid` that allows `xgetbv`, and the bits of that by which the system says that it saves wide registers.
_OSXSAVE, _SAVES_AVX = 1 << 27, 0b110


class Baseline(NamedTuple):
    """`flags` has the bits that `cpuid` must give, by its leaf and the position of the register."""

    name: str
    target: Target
    flags: dict[tuple[int, int], int]


def _bits(*positions: int) -> int:
    return sum(1 << position for position in positions)


def _shipped(cpu: str, features: str, multiplier: Multiplier) -> Target:
    return Target(cpu, features, True, True, multiplier.widths[0], multiplier=multiplier, has_python=False)


X86_64 = Baseline("x86-64", replace(BASELINE_X86, has_python=False), {})
ARM64 = Baseline("ARMv8-A", _shipped("generic", "+neon", NEON), {})
X86_64_V3 = Baseline(
    "x86-64-v3 (AVX2 and FMA)",
    replace(_shipped("x86-64-v3", "+sse2,+sse4.1" + ONE_DIVISION, AVX2), has_tuned_products=True),
    {
        # SSE3, SSSE3, FMA, CX16, SSE4.1, SSE4.2, MOVBE, POPCNT, XSAVE, OSXSAVE, AVX and F16C.
        (1, _ECX): _bits(0, 9, 12, 13, 19, 20, 22, 23, 26, 27, 28, 29),
        # BMI1, AVX2 and BMI2.
        (7, _EBX): _bits(3, 5, 8),
        # LZCNT.
        (0x8000_0001, _ECX): _bits(5),
    },
)


def baseline() -> Baseline:
    """One that this machine can run, since the file is checked here."""
    host = host_target()
    return ARM64 if not host.is_x86 else X86_64_V3 if host.vector_bytes >= 32 and host.has_fma else X86_64


def _assembly(fn: Function, instruction: str, results: list[str], operands: dict[str, int]) -> list[Reg]:
    struct = Type(f"{{{', '.join(['i32'] * len(results))}}}")
    constraints = ",".join([*(f"={{{name}}}" for name in results), *(f"{{{name}}}" for name in operands)])
    given = ", ".join(f"i32 {number}" for number in operands.values())
    made = fn.emit(struct, f'call {struct} asm sideeffect "{instruction}", "{constraints}"({given})')
    return [fn.emit(I32, f"extractvalue {made}, {position}") for position in range(len(results))]


def if_older(fn: Function, processor: Baseline, refuse: Callable[[], None]) -> None:
    """Emits the test of the processor. `refuse` emits code that returns."""
    for (leaf, register), bits in processor.flags.items():
        found = _assembly(fn, "cpuid", ["ax", "bx", "cx", "dx"], {"ax": leaf, "cx": 0})[register]
        with fn.when((found & bits).ne(bits)):
            refuse()
    if processor.flags.get((1, _ECX), 0) & _OSXSAVE:
        with fn.when((_assembly(fn, "xgetbv", ["ax", "dx"], {"cx": 0})[0] & _SAVES_AVX).ne(_SAVES_AVX)):
            refuse()
