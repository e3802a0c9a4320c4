"""Native files run our kernels in any onnxruntime, with no tracer."""

import hashlib
import os
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from export_programs import PROGRAMS
from onnx_files import File, normal, with_specials
from platforms import EMULATOR, on_posix, with_links

import tracer
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.native import library_path, model, processors, stretches
from tracer.backends.runtime.library import find_library
from tracer.cli import main

FREE = {"x": {0: "n"}}
FIRST, SECOND = normal(40, 300), normal(300, 200)


def native(function, *args, **settings):
    file = File(function, *args, native=True, **settings)
    assert any(name.startswith("Kernel_") for name in file.operators)
    return file


def smooth(x):
    out, level = np.empty_like(x), np.float32(0)
    for i in range(len(x)):
        out[i] = level = 0.5 * level + np.sin(x[i])
    return out


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_shipped_programs(name):
    program = PROGRAMS[name]
    file = native(program.function, *program.make(program.example), dynamic=program.dynamic, threads=2)
    assert "Loop" not in file.operators
    for size in (program.other, program.timed):
        file.agrees(*program.make(size, 1), tolerance=2e-5)


def medians(x):
    seen = []
    for row in x:
        if row[0] > 0:
            seen.append(np.sort(row * 2)[20] + row[1])
    return np.array(seen, np.float32) * 2


def around_a_sort(x):
    kept = [row for row in x if row[0] > 0]
    order = np.argsort(x[x[:, 1] > 0, 2])
    kept.append(x.sum(0) * len(order))
    return np.stack(kept), order


def sparse_result(x):
    out = np.zeros((len(x), 100_000), np.float32)
    out[:, 7] = x[:, 0]
    return out


@pytest.mark.parametrize(
    "function",
    [
        medians,
        around_a_sort,
        sparse_result,
        lambda x: (x, x[:, :0], np.ones(3), len(x), x.T * 2),
        lambda x: np.fft.rfft(x, 37) * np.fft.rfft(x, 36) + np.fft.fft(x, 262)[:, :19],
        lambda x: np.linalg.solve(x.T @ x + np.eye(40), np.ones(40)) * 2,
        lambda x: np.linalg.svd(x.reshape(-1, 10, 4) * 2, compute_uv=False) + 1,
        lambda x: np.tanh(x @ FIRST) @ SECOND,
    ],
)
def test_what_needs_a_routine_stays_standard(function):
    file = native(function, normal(8, 40), dynamic=FREE)
    for size in (1, 5, 33, 5):
        file.agrees(normal(size, 40) + np.float32(0.4), tolerance=1e-5)


def test_tiny_systems_need_no_lapack():
    file = native(lambda x: (np.linalg.inv(x), np.linalg.det(x)), x := normal(3, 5, 5, dtype=float), dynamic=FREE)
    assert "Loop" not in file.operators
    file.agrees(x, tolerance=1e-13)
    file.agrees(np.diag([1e200, -1e200, 1e-200, 1e-200, 2])[None], tolerance=1e-12)
    with pytest.raises(Exception, match="Singular matrix"):
        file(x * 0)
    native(np.linalg.det, x).agrees(x * [0, 1, 1, 1, 1])


def test_kernels_keep_numpys_bits():
    file = native(lambda x: np.where(x > 0, np.sqrt(x), x / 3) * x.max(), x := normal(100), dynamic=FREE)
    for given in with_specials(x):
        file.agrees(given)


def test_checks_stay_checks():
    def pick(x, y, i):
        if i[0] < -99:
            raise ValueError('100% "wrong" ü')
        return (x + y)[i]

    x = normal(9)
    file = native(pick, x, x, np.arange(2), dynamic={"x": {0: "n"}, "y": {0: "n"}})
    for given, words in [
        ((x, x, [9, 0]), "IndexError"),
        ((x, x[:4], [0, 0]), "differs"),
        ((x, x, [-100, 0]), '100% "wrong" ü'),
    ]:
        with pytest.raises(Exception, match=words):
            file(*given)
    file.agrees(x, x, np.array([-1, 8]))


def test_a_scalar_input_takes_only_one_element():
    file = native(lambda x, rate: np.sin(x) * rate, x := normal(3), 0.5)
    for rate in (np.zeros(0), np.ones(3)):
        with pytest.raises(Exception, match="cannot be reshaped"):
            file(x, rate)
    file.agrees(x, 2.0, tolerance=1e-6)


def test_a_check_whose_kernel_gives_no_result():
    def order(x):
        assert (x < 5).all()
        return np.argsort(x)

    with pytest.raises(Exception, match="AssertionError"):
        native(order, x := normal(50))(x + 9)


def test_state():
    class Level:
        def __init__(self):
            self.level = np.ones(3)

        def __call__(self, x):
            self.level += x
            return self.level * 2

    file = native(Level(), np.ones(3))
    assert [x.tolist() for x in file(np.ones(3))] == [[4] * 3, [2] * 3]


def test_threads_of_the_session_and_of_its_callers():
    def rows(x):
        return np.stack([np.exp(np.sin(row)).cumsum() for row in x]).sum(0)

    x = normal(64, 20_000, dtype=float)
    (alone,), file, results = native(rows, x)(x), native(rows, x, threads=3), []
    callers = [threading.Thread(target=lambda: results.extend(file(x) + file(x))) for _ in range(3)]
    for step in ("start", "join"):
        for caller in callers:
            getattr(caller, step)()
    assert len(results) == 6 and all(np.array_equal(result, alone) for result in results)


def test_two_libraries_in_one_session_and_the_wrong_one():
    x = normal(9)
    first, second = (native(lambda x: np.sin(x) * weights, x) for weights in (x + 1, x + 2))
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library_path(second.path)))
    with pytest.raises(Exception, match="not a registered"):
        onnxruntime.InferenceSession(first.path, options)
    options.register_custom_ops_library(str(library_path(first.path)))
    assert np.array_equal(onnxruntime.InferenceSession(first.path, options).run(None, {"x": x}), first(x))


def test_rare_arguments_get_the_systems_own_functions():
    def rare(x):
        return np.sin(x * 1e22) + np.cos(x * 3e15) + np.tan(x * 1e300) + (x * 1e200) % 7

    native(rare, x := np.arange(1.0, 9.0)).agrees(x, tolerance=1e-14)


def test_the_same_function_gives_the_same_bytes():
    def digests():
        file = native(smooth, normal(9))
        return [hashlib.sha256(Path(path).read_bytes()).digest() for path in (file.path, library_path(file.path))]

    first = digests()
    # A linker may write the time, in whole seconds.
    time.sleep(1)
    assert digests() == first


@pytest.mark.skipif(not host_target().is_x86, reason="only x86-64 has levels")
def test_an_older_processor_is_refused(tmp_path, monkeypatch):
    # No processor sets this bit.
    future = processors.X86_64._replace(name="x86-64-v9", flags={(1, 2): 1 << 16})
    monkeypatch.setattr(model, "baseline", lambda: future)
    tracer.function(smooth).export(tmp_path / "m.onnx", normal(9), native=True, check=False)
    with pytest.raises(Exception, match="needs a processor of the level x86-64-v9"):
        onnxruntime.SessionOptions().register_custom_ops_library(str(library_path(tmp_path / "m.onnx")))
    monkeypatch.setattr(model, "baseline", lambda: processors.X86_64)
    native(smooth, normal(9)).agrees(normal(9), tolerance=1e-6)


def test_nothing_is_lost(tmp_path, monkeypatch):
    path, function = tmp_path / "m.onnx", tracer.function(smooth)
    (library := library_path(path)).write_bytes(b"someone's extension")
    with pytest.raises(FileExistsError, match="not a library that tracer wrote"):
        function.export(path, normal(9), native=True)
    assert library.read_bytes() == b"someone's extension" and not path.exists()
    library.unlink()
    function.export(path, normal(9), native=True)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="needs a C compiler"):
        patch.setenv("CC", "no-such-compiler")
        function.export(path, normal(5), native=True)
    assert library_path("net.v1") != library_path("net.v2")
    monkeypatch.setattr(stretches, "plan", lambda graph, *rest, plan=stretches.plan: plan(with_cosines(graph), *rest))
    with pytest.raises(tracer.TraceError, match="in the file and"):
        function.export(path, normal(5), native=True)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_pass_that_could_not_see_the_operators_is_refused(tmp_path):
    class Nothing(tracer.OnnxPass):
        def run_transform(self, graph, is_subgraph):
            return graph

    with pytest.raises(ValueError, match="works on standard operators"):
        tracer.function(smooth, passes=[Nothing()]).export(tmp_path / "m.onnx", normal(9), native=True)


def with_cosines(graph):
    for node in graph.walk():
        node.op = "cos" if node.op == "sin" else node.op
    return graph


def test_the_command_and_a_library_that_would_hide_its_source(tmp_path, capsys):
    (source := tmp_path / "halves.py").write_text("def halve(x):\n    return x / 2\n")
    main(["export", f"{source}:halve", "--input", "x:float32[n]", "--native", "-o", str(tmp_path / "out.onnx")])
    assert library_path(tmp_path / "out.onnx").exists()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tracer.function(smooth).export(tmp_path / "halves.onnx", normal(9), native=True)
    # Only there does Python import a file with the ending of a library.
    assert sum("`import halves` will now find" in str(x.message) for x in caught) == (sys.platform == "linux")


@with_links
def test_a_python_that_has_only_onnxruntime(tmp_path):
    file = native(smooth, normal(9), dynamic=FREE)
    for package in (np, onnxruntime):
        folder = Path(package.__file__).parent
        for each in folder.parent.glob(f"{folder.name}*"):
            (tmp_path / each.name).symlink_to(each)
    script = """if True:
        import importlib.util, sys, numpy, onnxruntime
        assert not any(map(importlib.util.find_spec, ["tracer", "llvmlite", "onnx"]))
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(sys.argv[2])
        print(*onnxruntime.InferenceSession(sys.argv[1], options).run(None, {"x": numpy.float32([1, 2, 3])})[0])"""
    command = [sys.executable, "-S", "-c", script, file.path, library_path(file.path)]
    printed = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": ""})
    np.testing.assert_allclose(np.float32(printed.split()), smooth(np.float32([1, 2, 3])), rtol=1e-6)


@on_posix
@pytest.mark.skipif(bool(EMULATOR), reason="runs a program outside the emulator")
def test_a_c_program(tmp_path):
    file = native(smooth, normal(9), dynamic=FREE)
    subprocess.run(["cc", Path(__file__).with_name("run_model.c"), "-o", tmp_path / "run", "-ldl"], check=True)
    printed = subprocess.check_output([tmp_path / "run", find_library(), file.path, library_path(file.path)])
    np.testing.assert_allclose(np.float32(printed.split()), smooth(np.float32([1, 2, 3])), rtol=1e-6)


def test_loading_a_native_file_names_the_cause(tmp_path):
    tracer.function(smooth).export(tmp_path / "smooth.onnx", normal(50), native=True)
    with pytest.raises(tracer.ModelError, match="native file, which runs only with its library"):
        tracer.load(tmp_path / "smooth.onnx")(normal(50))
