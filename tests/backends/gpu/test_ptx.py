"""What the emulated grid cannot show: NVIDIA's assembler takes the PTX, and the driver is called as its header says."""

import functools
import re
import subprocess

import numpy as np
import pytest
from foreign.emulated_gpu import emulated_gpu
from foreign.headers import clangs, from_nvidia
from graph_cases import N, build
from primitive_cases import cases
from workloads import ARRAY, LOOP

import tracer
from tracer.backends.cuda_driver import Cuda
from tracer.backends.gpu.session import Compiled, ptx
from tracer.ir.passes.builtin.complex_parts import split_complex

pytestmark = pytest.mark.slow


def assembled(text, architecture, folder):
    """The bytes that each function spills."""
    (folder / "kernels.ptx").write_bytes(text)
    command = from_nvidia("bin/ptxas"), "-v", "--warning-as-error", f"-arch={architecture}", "kernels.ptx"
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [int(count) for count in re.findall(r"(\d+) bytes spill stores", done.stderr)]


def require_exact(text):
    """Without `.rn`, the assembler may contract a product and a sum. No function is left for a library to supply."""
    assert not re.findall(
        rb"\b(?:add|sub|mul|div|sqrt|rcp|mad)\.(?!rn\.)(?:\w+\.)?f(?:32|64)|\.ftz|\.approx|\.extern", text
    )


@functools.cache
def benchmark(name):
    function, make = (ARRAY | LOOP)[name]
    with emulated_gpu() as gpu:
        tracer.function(function, strict=True, options={"kernels": False, "gpu_kernels": True}).explain(*make())
    return gpu.ptx[0]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", ARRAY | LOOP)
def test_a_benchmark_assembles_without_spills(name, architecture, tmp_path):
    require_exact(text := benchmark(name))
    spills = assembled(text, architecture, tmp_path)
    assert len(spills) >= text.count(b".entry") > 0 and not any(spills)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float32", "float64"])
def test_primitives_assemble(dtype, tmp_path):
    texts = [ptx(Compiled(split_complex(x.graph), {}).device.module) for x in cases() if dtype in x.id.split("-")]
    assert len(texts) > 20
    for text in texts:
        require_exact(text)
        assembled(text, "sm_80", tmp_path)


@pytest.mark.parametrize("dtype", "fd")
def test_a_product_and_a_sum_stay_apart_and_move_whole_words(dtype):
    graph = build(lambda b, x, y: [b.emit("add", b.emit("multiply", x, y), y)], *[(dtype, (N,))] * 2)
    text, bits = ptx(Compiled(graph, {}).device.module).decode(), 8 * np.dtype(dtype).itemsize
    assert set(re.findall(r"\S+\.f\d\d", text)) == {f"mul.rn.f{bits}", f"add.rn.f{bits}"}
    assert set(re.findall(r"(?:ld|st)\.global\S*?(\d+)\s", text)) == {str(bits)}


def test_the_driver_is_called_as_its_header_says():
    folder = from_nvidia("include/cuda.h").parent
    found = clangs("cuda.h", Cuda.__members__, "-I", folder, "-target", "x86_64-linux-gnu")
    assert found == {x.name: ["i32", *x.parameters] for x in Cuda}
