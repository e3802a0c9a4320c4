"""`f.export`: what becomes an input, what things are called, and what is refused."""

import functools
import os
import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.linalg
from comparing import assert_same
from onnx.reference import ReferenceEvaluator
from platforms import on_posix

import tracer
from tracer import Spec

X = np.arange(6.0).reshape(2, 3)
RNG = np.random.default_rng(0)
strict = functools.partial(tracer.function, strict=True)


class Stats(NamedTuple):
    low: object
    high: object


@pytest.fixture
def exported(tmp_path):
    def export(function, *args, **kwargs):
        function.export(tmp_path / "model.onnx", *args, **kwargs)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return onnxruntime.InferenceSession(tmp_path / "model.onnx")

    return export


def described(values):
    return {value.name: value.shape for value in values}


def test_parameters_name_the_inputs_and_keys_name_the_outputs(exported):
    weight = np.array([1.0, 2, 3])

    @strict
    def run(x, rate, count, parts, unused=2.0):
        return {"x": x * weight * rate + count + parts["b"], "stats": Stats(x.min(), x.max() * unused)}

    session = exported(run, X, 0.5, 3, {"b": X})
    assert described(session.get_inputs()) == {"x": [2, 3], "rate": [], "count": [], "parts_b": [2, 3]}
    assert list(described(session.get_outputs())) == ["x_out", "stats_low", "stats_high"]
    results = session.run(None, {"x": X, "rate": np.array(2.0), "count": np.array(5), "parts_b": X})
    assert_same(results, [X * weight * 2 + 5 + X, np.array(0.0), np.array(10.0)])


@pytest.mark.parametrize("how", ["spec", "dynamic", "signature"])
def test_named_sizes_are_free(exported, how):
    def run(x):
        return (x - x.mean(axis=0)).reshape(len(x), 3, 1) + np.arange(len(x))[:, None, None], x[1:]

    spec = Spec(("batch size", 3), np.float64)
    function = strict(run, input_signature=[spec] if how == "signature" else None)
    args, kwargs = {"spec": ([spec], {}), "dynamic": ([X], {"dynamic": {"x": {0: "batch size"}}})}.get(how, ([], {}))
    session = exported(function, *args, output_names=["centred", "rest"], **kwargs)
    assert described(session.get_inputs()) == {"x": ["batch size", 3]}
    for rows in (1, 5):
        x = np.arange(rows * 3.0).reshape(rows, 3)
        assert_same(session.run(["centred", "rest"], {"x": x}), list(run(x)))


def test_numbers_can_be_static_and_are_where_python_needs_them(exported):
    run = strict(lambda x, axis, gain, steps: x.sum(axis=axis) * gain * steps)
    assert list(described(exported(run, X, 1, 2.0, 3, static="gain").get_inputs())) == ["x", "steps"]


def test_a_number_that_python_needs_is_fixed_inside_a_container_too(exported):
    run = strict(lambda x, axes, how: x.sum(axes)[..., None].max(how["axis"]) * how["gain"])
    session = exported(run, X, (0,), {"axis": 1, "gain": 2.0})
    assert list(described(session.get_inputs())) == ["x", "how_gain"]
    assert_same(session.run(None, {"x": X, "how_gain": np.array(3.0)}), [X.sum(0) * 3])


@on_posix
def test_a_file_keeps_its_permissions_and_only_a_file_is_replaced(tmp_path):
    (path := tmp_path / "private.onnx").touch(0o600)
    strict(lambda x: -x).export(path, X)
    assert path.stat().st_mode & 0o777 == 0o600 and path.stat().st_size
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a plain file"):
        strict(lambda x: -x).export(pipe, X)
    assert pipe.is_fifo()


def test_a_loop_count_stays_an_input_and_written_arguments_are_outputs(exported):
    @strict
    def run(x, steps):
        total = 0
        for _ in range(steps):
            x[0] += 1
            total += x[0, 0]
        return total

    session = exported(run, X, 5)
    assert list(described(session.get_outputs())) == ["output", "x_out"]
    assert_same(session.run(None, {"x": X, "steps": np.array(2)}), [np.array(3.0), X + np.array([[2], [0]])])


def test_integer_arithmetic_survives_onnxruntimes_default_optimizations(exported):
    def run(x):
        return np.roll(x, -1), (1 // x) * (x + 5), 1 % x

    x = np.array([1, 2, -1, 3, -4])
    assert_same(exported(strict(run), Spec(("n",), np.int64)).run(None, {"x": x}), list(run(x)))


def test_an_int_that_has_to_be_fixed_is_named(exported):
    @strict
    def run(x, steps):
        table = {0: x, 1: -x, 2: x * 2}
        return sum(table[i] for i in range(steps))

    with pytest.warns(UserWarning, match="steps cannot be an input"):
        assert list(described(exported(run, X, 3).get_inputs())) == ["x"]


def test_a_method_exports_its_present_weights(exported):
    class Model:
        weight = np.ones(3)

        @strict
        def run(self, x):
            return x @ self.weight

    model = Model()
    model.weight = np.full(3, 2.0)
    assert_same(exported(model.run, X).run(None, {"x": X}), [X @ model.weight])
    assert [value.name for value in model.run.get_concrete_function(X).to_onnx().graph.input] == ["x"]


def test_prints_are_dropped_with_a_warning(exported):
    @strict
    def run(x):
        print(x)
        return x + 1

    with pytest.warns(UserWarning, match="print is left out"):
        assert_same(exported(run, X).run(None, {"x": X}), [X + 1])


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda x: x + np.random.rand(), {}, tracer.TraceError, r"test_export.py:\d+.*random draw"),
        (lambda x: RNG.choice(3, p=x[0] / x[0].sum()), {}, tracer.TraceError, r":\d+.*random draw choice runs in"),
        (lambda x: np.random.multinomial(5, x[0] / 3), {}, tracer.TraceError, "random draw multinomial runs in"),
        (lambda x: np.random.default_rng(0).choice(x[0]), {}, tracer.TraceError, "default_rng runs in Python"),
        (lambda x: np.linalg.eig(x[:, :2]), {}, tracer.TraceError, "eig has no form"),
        (lambda x: np.linalg.eigvals(x[:, :2]), {}, tracer.TraceError, "eigvals has no form"),
        (lambda x: scipy.linalg.expm(x[:, :2]), {}, tracer.TraceError, "expm has no form"),
        (lambda x: tracer.vmap(np.poly)(x), {}, tracer.TraceError, "poly has no compiled form"),
        (lambda x: np.poly(x), {}, tracer.TraceError, "poly has no compiled form"),
        (lambda x: (x, "text"), {}, tracer.TraceError, "returns a str"),
        (lambda x: x, {"static": ["y"]}, ValueError, "'y', which is not a parameter"),
        (lambda x: x, {"dynamic": {"y": {0: "n"}}}, ValueError, "'y', which is not an array"),
        (lambda x: x, {"dynamic": {"x": {2: "n"}}}, tracer.TraceError, "axis 2"),
        (lambda x: x, {"dynamic": ["x"]}, TypeError, "`dynamic` is written as"),
        (lambda x: x, {"dynamic": {"x": "batch"}}, TypeError, "`dynamic` is written as"),
        (lambda x: x, {"dynamic": {"x": {0: "n", 1: "n"}}}, tracer.TraceError, "'n' to sizes that differ: 2 in x"),
        (lambda x: x, {"output_names": [""]}, ValueError, "a string that is not empty"),
        (lambda x: (x, x), {"output_names": ["a"]}, ValueError, "1 output names were given for 2"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_old_file(tmp_path, function, options, error, message):
    (path := tmp_path / "model.onnx").write_text("old")
    # Only the first line counts, since the second quotes the table above.
    with pytest.raises(error, match=f"^.*{message}"):
        strict(function).export(path, X, **options)
    assert path.read_text("utf-8") == "old"


def test_the_opset_can_be_chosen(tmp_path):
    function, path = strict(lambda x: np.abs(np.fft.rfft(x)).max(axis=0)), tmp_path / "model.onnx"
    newer = [pair for pair in [(24, 12), (28, 14)] if pair[0] <= onnx.defs.onnx_opset_version()]
    for opset, ir_version in [(18, 8), (None, 10), (np.int64(23), 11), *newer]:
        function.export(path, X, opset=opset)
        onnx.checker.check_model(model := onnx.load(path), full_check=True)
        assert (model.opset_import[0].version, model.ir_version) == (opset or 21, ir_version)
        assert function.get_concrete_function(Spec(X.shape, X.dtype)).to_onnx(opset=opset) == model
    for opset in (17, 99):
        with pytest.raises(ValueError, match=rf"opset must be from 18 to \d+, .* not {opset}"):
            function.export(path, X, opset=opset)
    with pytest.raises(TypeError, match="opset is an int"):
        function.export(path, X, opset="21")


class Network:
    def __init__(self):
        self.layers = [{"weight": np.arange(300.0).reshape(100, 3) / 300, "bias": np.linspace(0, 1, 100)}]
        self.gain = np.array([1.0, 2.0, 3.0])

    @strict
    def run(self, x):
        hidden = np.tanh((x * self.gain) @ self.layers[0]["weight"].T + self.layers[0]["bias"])
        while hidden.max() > 0.1:
            hidden = hidden / 2
        return hidden[hidden.argmax(axis=0)[:2]]


def test_initializers_are_named_after_captured_arrays_and_nodes_know_their_lines(tmp_path):
    Network().run.export(tmp_path / "model.onnx", Spec(["batch", 3], np.float64))
    model = onnx.load(tmp_path / "model.onnx")
    names = {tensor.name for tensor in model.graph.initializer}
    assert names >= {"self_gain", "self_layers_0_weight", "self_layers_0_bias"}
    assert all(re.fullmatch(r"test_export.py:\d+", node.doc_string) for node in model.graph.node[1:-3])
    assert os.path.dirname(__file__).encode() not in (tmp_path / "model.onnx").read_bytes()


def test_the_reference_runtime_runs_an_export():
    model = Network().run.get_concrete_function(Spec(["batch", 3], np.float64)).to_onnx(opset=18)
    for x in (X, np.tile(-X, (3, 1))):
        assert_same(ReferenceEvaluator(model).run(None, {"x": x}), [Network().run.python_function(x)], 1e-12)


@pytest.mark.parametrize(("own", "wanted"), [(11, 18), (21, 19), (17, min(25, onnx.defs.onnx_opset_version()))])
def test_a_loaded_model_takes_the_chosen_opset_and_leaves_its_makers_folders_behind(tmp_path, own, wanted):
    text = f'<ir_version: 10, opset_import: ["": {own}]> g (double[n,3] x) => (double[n,3] y) {{ y = Abs(x) }}'
    inner = onnx.parser.parse_model(text)
    inner.graph.node[0].doc_string = "/home/maker/net.py(12): forward"
    inner.graph.node[0].metadata_props.add(key="stack_trace", value="/home/maker/net.py")
    onnx.save(inner, tmp_path / "inner.onnx")
    loaded = tracer.load(tmp_path / "inner.onnx")
    strict(lambda x: loaded(x - 2)).export(tmp_path / "model.onnx", X, opset=wanted)
    model = onnx.load(tmp_path / "model.onnx")
    assert [entry.version for entry in model.opset_import] == [wanted]
    assert model.graph.node[1].name.startswith("inner.onnx")
    assert model.graph.node[1].doc_string == model.graph.node[0].doc_string
    assert b"maker" not in model.SerializeToString()


@pytest.mark.slow
def test_the_same_bytes_whatever_the_process_the_hash_seed_and_the_folder(tmp_path):
    source = """
import numpy as np
weights = {name: np.full(3, len(name), np.float32) for name in ("a", "bb", "ccc")}
def run(x, y, steps):
    assert x.min() > -99, "too low"
    low, high, rows = x, x + 1, []
    for _ in range(steps):
        if low.sum() > 0:
            low, high = high * weights["a"], low - weights["bb"]
        rows.append(low[0] + weights["ccc"])
    return {"rows": rows, "both": np.concatenate([high, y]), "kept": np.sort(y[y > 0])}
"""
    inputs = ["--input", "x:float32[n,3]", "--input", "y:float32[m,3]", "--input", "steps:int64[]"]
    for seed in "123":
        (folder := tmp_path / seed).mkdir()
        (folder / "model.py").write_text(source)
        command = [sys.executable, "-m", "tracer", "export", f"{folder}/model.py:run", *inputs, "--opset", "19"]
        done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    assert len({path.read_bytes() for path in tmp_path.glob("*/run.onnx")}) == 1
    assert onnx.load(tmp_path / "1" / "run.onnx").opset_import[0].version == 19


CALLS = 0


def test_a_variable_that_is_only_stored_is_dropped_with_a_warning(exported):
    latest = None

    @strict
    def run(x):
        global CALLS
        nonlocal latest
        CALLS, latest = CALLS + 1, x
        return x * CALLS

    with pytest.warns(UserWarning, match="left out") as caught:
        assert_same(exported(run, X).run(["output", "CALLS_out"], {"x": X}), [X, np.array(1)])
    assert [re.search(r"stores in (\w+)", str(x.message))[1] for x in caught] == ["latest"]
    assert (CALLS, latest) == (0, None)


def test_a_device_array_is_an_input(tmp_path):
    tracer.function(lambda x: x * 2, strict=True).export(tmp_path / "f.onnx", tracer.device_put(np.arange(3.0)))
    assert [value.name for value in onnx.load(tmp_path / "f.onnx").graph.input] == ["x"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_product_with_a_reciprocal_survives_onnxruntimes_optimizations(exported, dtype):
    def scaled(x, y):
        return x.sum(0) * (1 / y)

    x, y = np.arange(14, dtype=dtype).reshape(2, 7), np.array([3, 7, 11, 49, 0.0, -0.0, np.inf], dtype)
    with np.errstate(divide="ignore"):
        (found,) = exported(strict(scaled), x, y).run(None, {"x": x, "y": y})
        np.testing.assert_array_equal(found, scaled(x, y), strict=True)
