"""onnxruntime's real CUDA provider, in a process whose CUDA is a stand-in.

It places nodes, allocates and copies as on hardware, and our kernels run between those on the emulated grid. Its own
kernels cannot run, so a model that has any is only loaded.
"""

import contextlib
import random
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from array_programs import array_program
from comparing import assert_same
from control_programs import control_program
from differential import check_on_gpu, define, fresh
from foreign import stub_cuda
from foreign.emulated_gpu import emulated_gpu, settings
from graph_cases import N, build
from workloads import ARRAY, LOOP

import tracer
from tracer.backends.errors import RunError
from tracer.backends.providers import CPU, CUDA
from tracer.backends.standard import Session

pytestmark = pytest.mark.slow
inside = pytest.mark.skipif(not stub_cuda.IS_ON, reason="`test_all` runs it, in a process of its own")
X = np.random.default_rng(0).standard_normal((200, 300))


@pytest.mark.skipif(stub_cuda.IS_ON, reason="this is that process")
def test_all(tmp_path):
    command = sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", __file__
    done = subprocess.run(command, env=stub_cuda.environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0 and " passed, 1 skipped" in done.stdout, done.stdout[-3000:] + done.stderr[-1000:]


@inside
def test_kernels_take_and_leave_arrays_on_the_device():
    def step(x, rate, rows):
        return x - rate * x.max(1, keepdims=True), x[rows].min()

    with emulated_gpu():
        f, rows = tracer.function(step, **settings(keep_on_device=True)), np.array([3, -1])
        y, least = f(tracer.device_put(X, "cuda"), 0.5, rows)
        assert y.device == "cuda:0" and f"on {CUDA}" in f.explain() and f"on {CPU}" not in f.explain()
        assert_same((np.asarray(y), least), step(X, 0.5, rows))
        assert_same(np.asarray(f(y, 0.25, rows)[0]), step(np.asarray(y), 0.25, rows)[0])
        with pytest.raises(IndexError, match="out of bounds"):
            f(y, 0.5, np.array([3, 200]))


@inside
@pytest.mark.parametrize("gpu_kernels", [True, False])
@pytest.mark.parametrize("name", ARRAY | LOOP)
def test_the_work_of_a_benchmark_is_placed_on_the_device(name, gpu_kernels):
    function, make = (ARRAY | LOOP)[name]
    with emulated_gpu():
        text = tracer.function(function, **settings(gpu_kernels=gpu_kernels)).explain(*make())
    assert f"on {CUDA}" in text and not (gpu_kernels and f"on {CPU}" in text)


@inside
def test_free_sizes_that_the_providers_operators_cannot_count_are_refused():
    graph = build(lambda b, x: [b.emit("sum", b.broadcast_to(x, (N, N)), axes=(1,))], ("f", (N,)))
    with pytest.raises(RunError, match="32 bits"):
        Session(graph, "cuda")([np.ones(2**16, "f")])


class NeedsHardware(BaseException):
    pass


def run_unless_refused(session, feeds, run=Session._run):
    before = stub_cuda.refusals()
    try:
        return run(session, feeds)
    finally:
        if stub_cuda.refusals() > before:
            raise NeedsHardware


@inside
@pytest.mark.parametrize("program", [array_program, control_program])
def test_generated_programs_load_and_agree(program):
    agreed = 0
    for case in (program(random.Random(seed)) for seed in range(20)):
        with mock.patch.object(Session, "_run", run_unless_refused), contextlib.suppress(NeedsHardware):
            agreed += check_on_gpu(case)
        # As standard operators, it has to load. A program that raises whatever its data is refused before that.
        with contextlib.suppress(tracer.TraceError):
            tracer.function(define(case.source), providers="cuda").explain(*fresh(case.calls[0]))
    assert agreed >= 10
