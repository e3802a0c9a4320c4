"""Running standard ONNX: checks, failures, providers and processes."""

import os
import subprocess
import sys

import numpy as np
import pytest
from graph_cases import M, N, build, region
from platforms import on_linux

from tracer.backends.errors import ProviderError, RunError
from tracer.backends.standard import Session, to_onnx
from tracer.ir.dims import Symbol

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

FLAG, INTEGER, VECTOR = ("bool", ()), ("int64", ()), ("float64", (N,))


def require(builder, condition, message):
    builder.node("assert", condition, error="ValueError", message=message)
    return []


def failure(graph, *arguments):
    with pytest.raises(RunError) as caught:
        Session(graph)([np.asarray(argument) for argument in arguments])
    return caught.value


def test_the_first_failed_check_is_reported_quietly(capfd):
    graph = build(lambda b, *flags: [*require(b, flags[0], "it's (one)"), *require(b, flags[1], "two")], FLAG, FLAG)
    assert Session(graph)([np.array(True), np.array(True)]) == []
    assert failure(graph, False, False).check is graph.nodes[0]
    assert str(failure(graph, False, True)) == "it's (one)"
    assert failure(graph, True, False).check is graph.nodes[1]
    assert capfd.readouterr() == ("", "")


def test_a_check_fails_before_what_it_guards():
    def function(b, x, index):
        require(b, b.emit("less", index, b.size(N)), "out of range")
        return [b.emit("gather", x, index, axis=0)]

    assert str(failure(build(function, VECTOR, INTEGER), np.ones(3), 3)) == "out of range"


def test_a_check_that_always_fails_fails_when_run():
    graph = build(lambda b: require(b, b.constant(False), "never"))
    assert failure(graph).check is graph.nodes[1]


def test_checks_in_regions_run_only_when_reached():
    index = Symbol("index")

    def function(b, x, flag):
        def body(r):
            taken = region(lambda inner: require(inner, inner.emit("less", inner.size(index.dim), limit), "too long"))
            r.node("cond", flag, regions=[taken, region(lambda _: [])])
            return []

        limit = b.size(2)
        b.node("for", regions=[region(body)], count=N, defines=index)
        return [x]

    graph = build(function, VECTOR, FLAG)
    for size, flag in (0, True), (2, True), (5, False):
        assert Session(graph)([np.ones(size), np.array(flag)])[0].shape == (size,)
    assert failure(graph, np.ones(3), True).check.attrs["message"] == "too long"


def test_an_exported_check_stops_an_endless_loop_and_names_itself():
    def function(b, flag, x):
        require(b, flag, "would never end")
        endless = b.emit("invert", flag)
        return b.node("while", endless, x, regions=[region(lambda r, y: [endless, y], x)]).outputs

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(to_onnx(build(function, FLAG, INTEGER)).SerializeToString(), options)
    assert session.run(None, {"input_0": np.array(True), "input_1": np.array(4)}) == [4]
    with pytest.raises(Exception, match="ValueError: would never end"):
        session.run(None, {"input_0": np.array(False), "input_1": np.array(4)})


@pytest.mark.parametrize("index", [3, -4, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("mode", [None, "set", "add"])
def test_an_unchecked_index_is_an_error(mode, size, index):
    def function(b, x, i):
        return [b.emit("scatter", x, b.constant(1.0), i, axis=0, mode=mode) if mode else b.emit("gather", x, i, axis=0)]

    assert failure(build(function, VECTOR, INTEGER), np.ones(size), index).check is None


@pytest.mark.parametrize("size", [-1, 2**62])
def test_an_impossible_size_is_an_error(size):
    count = Symbol("count")

    def function(b, n):
        b.emit("bind", n, defines=count)
        return [b.broadcast_to(n, (count.dim,))]

    assert failure(build(function, INTEGER), size).check is None


def test_arguments_of_the_wrong_type_are_refused():
    graph = build(lambda b, x, y: [b.emit("add", x, y)], VECTOR, VECTOR)
    for wrong in np.ones(1), np.ones((3, 1)), np.ones(3, "float32"):
        failure(graph, np.ones(3), wrong)
    failure(graph, np.ones(3))


def test_strided_and_unaligned_arguments():
    session = Session(build(lambda b, x: [b.emit("negative", x)], ("float64", (N, M))))
    grid = np.arange(60.0).reshape(6, 10)
    unaligned = np.frombuffer(b"\0" + grid.tobytes(), offset=1).reshape(6, 10)
    for x in grid.T, grid[::-2, 1::3], np.broadcast_to(grid[0], (4, 10)), unaligned:
        np.testing.assert_array_equal(session([x])[0], -x)


def test_the_caller_owns_results():
    session = Session(build(lambda b: [b.constant([1, 2])]))
    session([])[0][:] = 0
    assert session([])[0].tolist() == [1, 2]


def test_providers(monkeypatch):
    graph = build(lambda b, x: [x], VECTOR)
    assert Session(graph).providers == Session(graph, ["cpu"]).providers == ["CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    for name, advice in ("cuda", "onnxruntime-gpu"), ("gpu", "webgpu"), ("NoSuchProvider", "NoSuchProvider"):
        with pytest.raises(ProviderError, match=advice):
            Session(graph, [name, "cpu"])


def test_a_provider_that_does_not_load_is_refused(monkeypatch):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, *_, **__: real(model))
    with pytest.raises(ProviderError, match="did not load"):
        Session(build(lambda b, x: [x], VECTOR), ["cuda"])


@on_linux
@pytest.mark.slow
def test_threads_and_forked_children():
    script = """
import os, signal, sys, numpy as np
from graph_cases import N, build
from tracer.backends.standard import Session
graph, x = build(lambda b, x: [b.emit("add", x, x)], ("float32", (N,))), np.ones(10**6, "float32")
kept = Session(graph)
before = len(os.listdir("/proc/self/task"))
dropped = Session(graph)
assert len(os.listdir("/proc/self/task")) == before + 3
kept([x])
if os.fork() == 0:
    signal.alarm(20)
    del dropped
    sys.exit(not all((session([x])[0] == 2).all() for session in (kept, Session(graph))))
sys.exit(os.wait()[1] != 0)
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "TRACER_NUM_THREADS": "4"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)
