"""Code for systems and processors that are not at hand: it compiles, and calls each foreign function as C would.

The reference is what clang makes of the real headers. Zig's clang has those of every system.
"""

import ctypes
import functools
import platform
import re
import struct
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
import pytest
from comparing import assert_same
from foreign.headers import clangs, declared, needed, zig_folder
from workloads import ARRAY, LOOP

import tracer
from tracer.backends.dispatch.apart import define_apart
from tracer.backends.dispatch.dispatcher import define_dispatcher
from tracer.backends.dispatch.machine import define_machine
from tracer.backends.kernels.cpu.abi import Api
from tracer.backends.kernels.cpu.operators import Code
from tracer.backends.kernels.cpu.tactics import CpuTactics
from tracer.backends.kernels.llvm import jit
from tracer.backends.kernels.llvm.builder import Module
from tracer.backends.kernels.schedule.planner import plan
from tracer.backends.kernels.target import AVX2, AVX512, NEON, Target
from tracer.backends.native import operators, processors
from tracer.backends.runtime import launcher, library, session, twister, unboxing
from tracer.backends.systems import SYSTEMS, linux, posix, system, windows

ROOT = Path(__file__).parents[3]
ARM = Target("generic", "+neon", True, True, 16, multiplier=NEON)
X86 = Target("haswell", "+sse2,+sse4.1", True, True, 32, multiplier=AVX2)
APPLE = replace(ARM, cpu="apple-m1", platform="darwin", triple="arm64-apple-macosx14.0.0")
# By Zig's names.
TARGETS = {
    "aarch64-macos": APPLE,
    "x86_64-macos": replace(X86, platform="darwin", triple="x86_64-apple-macosx13.0.0"),
    "aarch64-linux-gnu": replace(ARM, platform="linux", triple="aarch64-unknown-linux-gnu"),
    "x86_64-linux-gnu": replace(X86, platform="linux", triple="x86_64-unknown-linux-gnu"),
    "x86_64-windows-gnu": replace(X86, platform="win32", triple="x86_64-pc-windows-msvc"),
}
HEADERS = "math.h stddef.h stdlib.h string.h"
POSIX_HEADERS = "pthread.h sched.h sys/mman.h time.h unistd.h"

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("foreign code")]


@pytest.fixture(autouse=True)
def with_every_processor():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def plans_of(function, *arguments):
    """What the planner is given for a call, which is not run."""
    with mock.patch.object(session, "plan", wraps=plan) as planner:
        tracer.function(function, strict=True).explain(*arguments)
    return [call.args for call in planner.call_args_list]


def kernels(plans, target):
    for graph, tactics, *rest in plans:
        yield Code(plan(graph, CpuTactics(tactics.sizes, target), *rest), tactics.sizes, target).module


def rare_calls(x, rng):
    """Calls what the benchmarks do not."""
    counts = np.zeros(1 << 20)
    for i in range(9):
        print(i)
        counts[int(x[i])] += rng.normal()
    return [
        f(y) for y in (x, x.astype("f")) for f in (np.sin, np.cos, np.tan, np.sinh, np.cosh, lambda z: z**z % z)
    ], counts.sum()


@functools.cache
def all_plans():
    calls = [(function, *make()) for function, make in (ARRAY | LOOP).values()]
    return [each for call in (*calls, (rare_calls, np.ones(9), np.random.default_rng())) for each in plans_of(*call)]


@functools.cache
def modules(target):
    python = Module(target)
    for define in (define_machine, define_dispatcher, define_apart, twister.define_draws, *unboxing.ROUTINES):
        define(python)
    shipped = processors.Baseline("any", replace(target, has_python=False), {})
    with mock.patch.object(operators, "X86_64", shipped):
        entry = operators.registration("domain", {}, shipped)
    return [launcher.glue(target), python, entry, *kernels(all_plans(), target)]


def ours(target):
    return declared("\n".join(map(str, modules(target))))


def holding(facts):
    return "\n".join(f'_Static_assert({fact}, "");' for fact in facts)


@pytest.mark.parametrize("name", TARGETS)
def test_the_system_is_called_as_its_headers_say(name):
    host = SYSTEMS[(target := TARGETS[name]).platform]
    wanted = {name: types for name, types in ours(target).items() if not name.startswith("Py")}
    if target.platform == "win32":
        headers, locks = f"{HEADERS} malloc.h windows.h", ["SRWLOCK", "CONDITION_VARIABLE"]
        facts = [f"sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION) == {windows._RELATION.size}"]
        facts += [f"TIMER_ALL_ACCESS == {windows._TIMER_ALL_ACCESS}", f"RelationCache == {windows._CACHE}"]
    else:
        headers, locks = f"{HEADERS} {POSIX_HEADERS}", ["pthread_mutex_t", "pthread_cond_t"]
        facts = [f"CLOCK_MONOTONIC == {host.monotonic_clock}", f"_SC_NPROCESSORS_ONLN == {host.processors_online}"]
        facts += [f"sizeof(pthread_attr_t) <= {8 * posix._ATTRIBUTE_WORDS}", "sizeof(struct timespec) == 16"]
        facts += [f"MADV_HUGEPAGE == {linux._MADV_HUGEPAGE}"] * (target.platform == "linux")
    facts += [f"sizeof({lock}) <= {8 * system.LOCK_WORDS}" for lock in locks]
    assert len(wanted) > 20
    assert clangs(headers, wanted, "-target", name, text=holding(facts)) == wanted


def test_python_is_called_as_its_header_says():
    wanted = {name: types for name, types in ours(APPLE).items() if name.startswith("Py")}
    # Some names are macros too. On Windows a `long` is not a word, so no function that has one is called.
    plain = "\n".join(f"#undef {name}" for name in wanted)
    assert clangs("Python.h", wanted, "-I", sysconfig.get_path("include"), text=plain) == wanted
    assert not [name for name in wanted if re.search(r"(As|From)(Unsigned)?Long(?!Long)", name)]


def test_no_call_of_a_foreign_function_is_missed_here():
    checked = {name for target in TARGETS.values() for name in ours(target)}
    source = "".join(file.read_text("utf-8") for file in (ROOT / "backends").rglob("*.py"))
    # Few programs need these two. They have the prototypes of `log`, and of `memcpy` but for an `int`.
    assert set(re.findall(r'\.call\("(\w+)"', source)) - checked == {"exp", "memset"}


def test_onnxruntime_is_called_as_its_header_says():
    folder = ROOT / ".tools/onnxruntime/include/onnxruntime/core/session"
    needed(folder.exists(), "onnxruntime's header")
    facts = [f"offsetof(OrtApi, {x.name}) == {8 * x}" for x in Api]
    text = "".join(f"__typeof__(*((OrtApi *)0)->{x.name}) {x.name};\n" for x in Api) + holding(facts)
    found = clangs("stddef.h onnxruntime_c_api.h", Api.__members__, "-I", folder, "-target", "aarch64-macos", text=text)
    assert found == {x.name: [*map(str, (x.result, *x.parameters))] for x in Api}
    for function in Api:
        widths = [8 * ctypes.sizeof(kind) for kind in library.prototype(function)._argtypes_]
        assert widths == [kind.bits for kind in function.parameters]


def test_a_call_through_a_pointer_passes_nothing_that_apple_packs_or_extends():
    calls = re.findall(r"call \S+ %\w+\((.*)\)", "\n".join(map(str, modules(APPLE))))
    types = {tuple(argument.split()[0] for argument in call.split(", ")) for call in calls}
    assert len(types) > 15
    assert not [x for x in types if len(x) > 8 or not {*x} <= {"ptr", "i64", "i32", "double"}]


def undefined_in(mach_o):
    (commands,), start = struct.unpack_from("<16xI", mach_o), 32
    for _ in range(commands):
        kind, size, symbols, count, names = struct.unpack_from("<5I", mach_o, start)
        for name, flags in struct.iter_unpack("<IB11x", mach_o[symbols : symbols + 16 * count] * (kind == 2)):
            if flags == 1:
                yield mach_o[names + name :].partition(b"\0")[0].decode()
        start += size


@pytest.mark.parametrize("name", ["aarch64-macos", "x86_64-macos"])
def test_code_for_a_mac_needs_only_what_a_mac_has(name):
    exports = (zig_folder() / "lib/libc/darwin/libSystem.tbd").read_text("utf-8")
    wanted = {x for module in modules(TARGETS[name]) for x in undefined_in(jit.object_code(module, cached=False).data)}
    assert {"_pthread_create", "_PyErr_CheckSignals"} <= wanted
    of_python = {x for x in wanted if hasattr(ctypes.pythonapi, x[1:]) and "Py" in x}
    assert wanted - of_python - set(re.findall(r"\w+", exports)) == {f"_{launcher._SHARED}"}


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "aarch64"), reason="runs Arm code beside glibc")
@pytest.mark.parametrize("name", ["great_circle", "attention", "tridiagonal", "life"])
def test_kernels_in_apples_format_link_and_run(name, monkeypatch):
    def compile_and_offer_names(*arguments, compile=jit._compile):
        for symbol in undefined_in(code := compile(*arguments)):
            llvm.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol[1:]], ctypes.c_void_p).value)
        return code

    function, make = (ARRAY | LOOP)[name]
    wanted = tracer.function(function, strict=True)(*make())
    monkeypatch.setenv("TRACER_CACHE_MB", "0")
    monkeypatch.setattr(jit, "_compile", compile_and_offer_names)
    monkeypatch.setattr(session, "host_target", lambda: replace(jit.host_target(), triple=APPLE.triple))
    assert_same(tracer.function(function, strict=True)(*make()), wanted)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize(
    ("target", "multiply_add"),
    [
        (APPLE, r"fmla\.(4s|2d)"),
        (replace(TARGETS["x86_64-linux-gnu"], cpu="skylake-avx512", multiplier=AVX512), r"vfmadd.*zmm"),
    ],
    ids=["NEON", "AVX-512"],
)
def test_a_tile_of_a_product_fills_the_registers_and_stays_in_them(target, multiply_add, dtype, monkeypatch):
    machine = jit._compiling_machine(target := replace(target, has_tuned_products=True))
    machine.set_asm_verbosity(True)
    monkeypatch.setattr(machine, "emit_object", lambda module: machine.emit_assembly(module).encode())
    (module,) = kernels(plans_of(lambda a, b: a @ b, *np.ones((2, 384, 384), dtype)), target)
    blocks = re.split(r"\n\.?LBB\w+:", jit.object_code(module, cached=False).data.decode())
    innermost = max(blocks, key=lambda block: len(re.findall(multiply_add, block)))
    # Four steps, each with more sums than AVX2 has registers for.
    assert len(re.findall(multiply_add, innermost)) >= 4 * 16
    assert not re.search(r"(16|32|64)-byte (Folded )?(Spill|Reload)", innermost)
