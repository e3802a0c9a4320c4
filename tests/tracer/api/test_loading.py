"""ONNX files as functions: alone, inside decorated functions, and in their exports."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from comparing import assert_same, check
from onnx_text import counts, model, normal, run

import tracer

X, W = normal(3, 4), normal(4, 40)
DENSE = "g (float[n,4] x, float[40] b) => (float[n,40] y) { p = MatMul(x, w) y = Add(p, b) }"
SEARCH = "g (float[n] x) => (int64[1,?] at, float[n] y) { y = Relu(x) at = NonZero(y) }"
B = normal(40)


@pytest.fixture
def load(tmp_path):
    def load(text, opset=17, **weights):
        onnx.save(model(text, opset, **weights), path := tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx")
        return tracer.load(path)

    return load


def exported(function, *args):
    proto = tracer.function(function).get_concrete_function(*args).to_onnx()
    onnx.checker.check_model(proto, full_check=True)
    return proto


def test_inputs_go_by_position_or_by_name(load):
    dense = load(DENSE, w=W)
    assert (dense.input_names, dense.output_names) == (("x", "b"), ("y",))
    for result in (dense(X, B), dense(b=B, x=X), dense(X.tolist(), b=B), dense(np.asfortranarray(X), B)):
        assert_same(result, X @ W + B, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.function])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f(x), "b was not given"),
        (lambda f, x: f(x, B, B), "3 inputs were given"),
        (lambda f, x: f(x, B, x=x), "'x' was given twice"),
        (lambda f, x: f(x, bias=B), "not 'bias'"),
        (lambda f, x: f(x.astype(np.float64), B), "input x .* float32.* but it is float64"),
        (lambda f, x: f(x.T, B), r"input x .* \(4, 3\)"),
    ],
)
def test_wrong_inputs_are_named(load, wrap, call, message):
    with pytest.raises(TypeError, match=message):
        wrap(call)(load(DENSE, w=W), X)


def test_a_mask_is_not_dropped(load):
    with pytest.raises(TypeError, match="has a mask"):
        load(DENSE, w=W)(np.ma.masked_less(X, 0), B)


def test_an_output_that_is_listed_twice_is_two_arrays(load):
    first, second = load("g (float[3,4] x) => (float[3,4] y, float[3,4] y) { y = Neg(x) }")(X)
    first += 1
    assert_same(second, -X)


def test_a_model_is_shared_by_copies_and_not_pickled(load):
    dense = load(DENSE, w=W)
    assert copy.deepcopy([dense])[0] is copy.copy(dense) is dense
    with pytest.raises(TypeError, match="in each process"):
        pickle.dumps(dense)


def test_weights_that_were_replaced_since_loading_are_not_exported(tmp_path):
    onnx.save(model(DENSE, w=W), tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    dense = tracer.load(tmp_path / "m.onnx")
    (tmp_path / "new").write_bytes((W * 2).tobytes())
    (tmp_path / "new").replace(tmp_path / "w")
    with pytest.raises(tracer.ModelError, match="changed since it was loaded"):
        exported(lambda x: dense(x, B), X)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_model_is_one_node_of_a_decorated_function(load, kernels):
    dense = load(DENSE, w=W)
    compiled = check(lambda x: dense(x * 2, b=B)[::-1] + 1, (X,), (normal(5, 4),), (normal(6, 4),), kernels=kernels)
    assert compiled.get_concrete_function(X).optimized.op_counts()["callback"] == 1


@pytest.mark.parametrize("kernels", [True, False])
def test_sizes_that_depend_on_values_come_from_the_run(load, kernels):
    search = load(SEARCH)

    def positive(x):
        at, y = search(x)
        return y[at[0]] * at.shape[1]

    calls = [(np.float32(x),) for x in ([1, -2, 3], [-1, -2, -3], [4, 5, 6])]
    assert check(positive, *calls, kernels=kernels).trace_count == 1
    proto = exported(positive, tracer.Spec(["n"]))
    assert counts(proto)["NonZero"] == 1
    assert_same(run(proto, x=np.float32([1, -2, 3, 0]))[0], np.float32([2, 6]))


def test_rebinding_a_model_is_seen(load):
    holder = {"f": load("g (float[n,4] x) => (float[n,4] y) { y = Neg(x) }")}
    compiled = tracer.function(lambda x: holder["f"](x), strict=True)
    assert_same(compiled(X), -X)
    holder["f"] = load("g (float[n,4] x) => (float[n,4] y) { y = Abs(x) }")
    assert_same(compiled(X), abs(X))


def test_a_model_that_draws_does_so_on_every_call(load):
    noise = load("g () => (float[4] y) { y = RandomUniform<shape=[4]>() }")
    compiled = tracer.function(lambda: noise() + 1, strict=True)
    assert not np.array_equal(compiled(), compiled())


@pytest.mark.parametrize("opset", [11, 17, 21, 23])
def test_an_export_inlines_the_model_at_one_opset(load, opset):
    axes = "<axes=[1]>(p)" if opset < 18 else "(p, axes)"
    text = f"g (float[n,4] x) => (float[n,1] output) {{ p = MatMul(x, w) output = ReduceMax{axes} }}"
    peak = load(text, opset, w=W, axes=np.int64([1]))

    def climb(x, steps):
        x = x - peak(x)
        for _ in range(steps):
            x = x + peak(x) / 8
        return x

    proto = exported(climb, tracer.Spec(["batch", 4]), tracer.Spec([], np.int64))
    assert [(entry.domain, entry.version) for entry in proto.opset_import] == [("", max(opset, 21))]
    assert [tuple(tensor.dims) for tensor in proto.graph.initializer].count(W.shape) == 1
    assert_same(run(proto, x=X, steps=np.array(2))[0], climb(X, 2), atol=1e-4)


def test_large_weights_survive_a_change_of_opset(load):
    w, b = normal(4, 20_000), normal(20_000)
    dense = load(DENSE.replace("40", "20000"), 11, w=w)
    proto = exported(lambda x: dense(x, b), X)
    assert_same(run(proto, x=X)[0], X @ w + b, atol=1e-5)


def test_defaults_functions_and_other_domains_are_exported(load):
    text = """g (float[n,4] x, float scale) => (float[n,4] y) { a = local.f(x, scale) y = com.microsoft.Gelu(a) }
        <domain: "local", opset_import: ["": 17]> f (p, q) => (r) { r = Mul(p, q) }"""
    scaled = load(text, scale=np.float32(2))

    def both(x):
        return scaled(x) - scaled(x, scale=3.0)

    check(both, (X,))
    assert_same(run(exported(both, X), x=X)[0], both(X))


def test_what_cannot_be_loaded_says_why(load, tmp_path):
    with pytest.raises(FileNotFoundError):
        tracer.load(tmp_path / "missing.onnx")
    with pytest.raises(tracer.ModelError, match=r"onnxruntime cannot load .*Nothing"):
        load("g (float x) => (float y) { y = com.microsoft.Nothing(x) }")


def test_an_export_names_an_output_of_unknown_rank(load, tmp_path):
    squeeze = load("g (float[a,b] x) => (float[] y) { y = Squeeze(x) }")
    with pytest.raises(tracer.TraceError, match="rank is neither declared"):
        tracer.function(lambda x: squeeze(x)).export(tmp_path / "f.onnx", tracer.Spec(("a", "b"), np.float32))
