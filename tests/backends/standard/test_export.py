"""What an exported model holds."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from graph_cases import M, N, build, check, region
from primitive_cases import cases

from tracer.backends.standard import Session, files, save, to_onnx
from tracer.ir.graph import Source

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

VECTOR = ("float32", (N,))


def operators(graph):
    return [node.op_type for node in to_onnx(graph).graph.node]


def names(values):
    return [value.name for value in values]


def test_header_names_and_sizes():
    graph = build(lambda b, x, _: [b.emit("concatenate", x, x, axis=0)], VECTOR, ("int8", (2, M)))
    graph.inputs[0].name = "concatenate"
    graph.nodes[0].source = Source("/some/folder/model.py", 7)
    model = to_onnx(graph)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (10, [("", 21)])
    assert (names(model.graph.input), names(model.graph.output)) == (["concatenate", "input_1"], ["output"])
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "2*n"
    assert [node.doc_string for node in model.graph.node] == ["model.py:7"]


def test_outputs_that_are_inputs_constants_or_repeated():
    def function(b, x):
        y = b.emit("negative", x)
        return [x, b.constant([1, 2]), y, y]

    graph = build(function, VECTOR)
    model = to_onnx(graph, ["constant", "negative", "identity", "y"])
    onnx.checker.check_model(model, full_check=True)
    assert names(model.graph.output) == ["constant", "negative", "identity", "y"]
    assert [x.tolist() for x in Session(graph)([np.ones(1, "float32")])] == [[1], [1, 2], [-1], [-1]]


@pytest.mark.parametrize("given", [["a"], ["a", "a"], ["a", "input_0"], ["a", ""]])
def test_unusable_output_names_are_refused(given):
    with pytest.raises(ValueError, match="output"):
        to_onnx(build(lambda b, x: [x, x], VECTOR), given)


def test_no_outputs():
    graph = build(lambda b, x: [], VECTOR)
    onnx.checker.check_model(to_onnx(graph), full_check=True)
    assert Session(graph)([np.ones(1, "float32")]) == []


def test_a_dense_layer_is_three_nodes():
    def function(b, x):
        b.emit("sin", b.constant(np.zeros(3)))
        y = b.emit("matmul", x, b.broadcast_to(b.constant(np.ones((4, 5), "float32")), (N, 4, 5)))
        return [b.emit("exp", b.emit("add", y, b.broadcast_to(b.constant(np.ones(5, "float32")), y.shape)))]

    graph = build(function, ("float32", (N, 3, 4)))
    assert operators(graph) == ["MatMul", "Add", "Exp"]
    assert len(to_onnx(graph).graph.initializer) == 2


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("floor_divide", "uint32", ["Div"]),
        ("remainder", "int64", ["Mod"]),
        ("left_shift", "uint8", ["BitShift"]),
        ("maximum", "float32", ["Max"]),
        ("power", "int64", ["Mul", "Mul"]),
    ],
)
def test_a_harmless_constant_needs_no_correction(op, dtype, expected):
    assert operators(build(lambda b, x: [b.emit(op, x, b.constant(3, x.dtype))], (dtype, (N,)))) == expected


def test_the_limit_of_nesting():
    def nested(depth):
        def branch(b, flag, x, depth):
            if depth == 0:
                return [x]
            regions = [region(lambda r: branch(r, flag, x, depth - 1)), region(lambda _: [x])]
            return b.node("cond", flag, regions=regions).outputs

        return build(lambda b, flag, x: branch(b, flag, x, depth), ("bool", ()), VECTOR)

    assert Session(nested(31))([np.array(True), np.ones(1, "float32")]) == [1]
    with pytest.raises(ValueError, match="nested more than 31 deep"):
        to_onnx(nested(32))


@pytest.mark.slow
def test_same_bytes_in_every_process():
    script = """
import hashlib, primitive_cases as cases, numpy as np
from tracer.backends.standard import to_onnx
for case in cases._size_case(), cases.control_case(np.dtype("f4")), cases._window_case(np.dtype("i1")):
    print(hashlib.sha256(to_onnx(case.graph).SerializeToString()).hexdigest())
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script]
    first, second = (subprocess.check_output(command, env={**environment, "PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second


REWRITTEN = ("where", "maximum", "minimum", "fmod", "floor_divide", "remainder", "expm1", "rounding", "control")


@pytest.mark.parametrize(
    "case",
    [case for case in cases() if case.id.startswith(REWRITTEN) and case.id.endswith(("float16", "float32", "-int64"))],
    ids=lambda case: case.id,
)
def test_corrections_survive_default_optimizations(case):
    session = onnxruntime.InferenceSession(to_onnx(case.graph).SerializeToString())
    check(case, lambda arrays: session.run(None, dict(zip(names(session.get_inputs()), arrays))))


@pytest.fixture
def weighted():
    return build(lambda b, x: [b.emit("add", x, b.constant(np.arange(1000.0)))], ("float64", ()))


def test_save_replaces_the_file(tmp_path, weighted):
    (tmp_path / "model.onnx").write_text("old")
    save(to_onnx(weighted), tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == to_onnx(weighted)
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_a_failed_save_leaves_the_old_file(tmp_path, weighted, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    (tmp_path / "model.onnx").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        save(to_onnx(weighted), tmp_path / "model.onnx")
    assert [(path.name, path.read_text("utf-8")) for path in tmp_path.iterdir()] == [("model.onnx", "old")]


def test_a_missing_folder_is_reported_with_the_given_path(tmp_path, weighted):
    with pytest.raises(FileNotFoundError, match=r"model\.onnx"):
        save(to_onnx(weighted), tmp_path / "missing" / "model.onnx")


def test_large_constants_go_beside_the_file(tmp_path, weighted, monkeypatch):
    monkeypatch.setattr(files, "INLINE_LIMIT", 2000)
    model = to_onnx(weighted)
    save(model, tmp_path / "model.onnx")
    assert model == to_onnx(weighted)
    assert sorted(os.listdir(tmp_path)) == ["model.onnx", "model.onnx.data"]
    assert (tmp_path / "model.onnx").stat().st_size < 2000
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    np.testing.assert_array_equal(Session(weighted)([np.array(1.0)])[0], np.arange(1.0, 1001))
