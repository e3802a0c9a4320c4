"""The default passes on ONNX models: what each leaves, and that the outputs stay."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_text import assert_agree, counts, model, normal, optimized, run

import tracer
from tracer.backends.models import optimize_model

# Folding a scale into a sum of a few dozen float32 products rounds each of them differently.
REORDERED = 32 * np.finfo(np.float32).eps
WEIGHTS = {
    "w": normal(4, 5),
    "b": normal(5),
    "kernel": normal(4, 4, 3, 3),
    "gain": normal(4),
    "shift": normal(4),
    "variance": np.abs(normal(4)) + 0.5,
    "plane": normal(4, 1, 1),
    "big": normal(20, 20),
    "zero": np.int64(0),
    "one": np.int64(1),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "rest": np.int64([-1]),
    "yes": np.True_,
}
VECTOR, MATRIX = "g (float[n] x) => (float[n] y)", "g (float[n,4] x) => (float[?,?] y)"
IMAGE = "g (float[n,4,6,6] x) => (float[?,?,?,?] y)"
NORM = "y = BatchNormalization(c, gain, shift, shift, variance)"
LOOP = """g (float[3] x, float[3] v, int64 n) => (float[3] y) {{ y = Loop(n, yes, x) <body = step (int64 i, bool go,
    float[3] s) => (bool on, float[3] t) {{ on = Identity(go) {} t = Add(s, k) }}> }}"""

# By the option that does it: the model, and the operators that are left.
CASES = {
    "constant_folding": [
        (VECTOR + "{ a = Constant<value_float=2.0>() c = Sqrt(a) d = Erf(c) y = Mul(x, d) }", "Mul"),
        ("g (float[20,20] x) => (float[20,20] y) { t = Transpose(big) y = Mul(x, t) }", "Mul"),
        ("g (int64 x) => (int64[?] y) { n = Abs(second) r = Range(zero, n, one) y = Mul(x, r) }", "Mul"),
        ("g (float[1] x) => (float[4,5] y) { y = Neg(w) }", ""),
    ],
    "shape_optimization": [
        (
            """g (float[n,m,4] x) => (float[?,?,2,2] y) <int64[2] two = {2, 2}> { s = Shape(x) a = Gather(s, zero)
            c = Gather(s, one) u = Unsqueeze(a, first) v = Unsqueeze(c, first) t = Concat<axis=0>(u, v, two)
            y = Reshape(x, t) }""",
            "Reshape",
        ),
        (
            """g (float[n,m,4] x) => (float[?,4] y) <int64[1] four = {4}> { s = Shape(x) a = Gather(s, first)
            c = Gather(s, second) p = Mul(a, c) t = Concat<axis=0>(p, four) y = Reshape(x, t) }""",
            "Reshape",
        ),
        ("g (float[n] x) => (float[1,1,n] y) { u = Unsqueeze(x, first) y = Unsqueeze(u, second) }", "Unsqueeze"),
        (MATRIX + "{ r = ReduceSum<keepdims=0>(x, rest) y = Unsqueeze(r, second) }", "ReduceSum"),
        (MATRIX + "{ a = Slice(x, first, second, first) y = Slice(a, second, rest, second) }", "Slice"),
        (MATRIX + "{ a = Concat<axis=0>(x, x) y = Concat<axis=0>(a, x) }", "Concat"),
        (MATRIX + "{ s = Shape(x) e = Expand(gain, s) y = Add(x, e) }", "Add"),
    ],
    "dependency_optimization": [
        (VECTOR + "{ a = Identity(x) c = Dropout(a) d = Cast<to=1>(c) e = Relu(d) y = Identity(e) }", "Relu"),
        (VECTOR + "{ a = Cast<to=11>(x) i = Dropout(a) c = Cast<to=1>(i) y = Relu(c) }", "Relu"),
        (VECTOR + "{ dead = Softmax(x) y = Relu(x) }", "Relu"),
    ],
    "arithmetic_optimization": [
        (VECTOR + "<float c = {1}> { a = Mul(x, c) d = Neg(a) e = Neg(d) y = Erf(e) }", "Erf"),
        (MATRIX + "<float[4] c = {1, 1, 1, 1}> { a = Mul(c, x) y = Erf(a) }", "Erf"),
    ],
    "common_subgraph_elimination": [(VECTOR + "{ a = Erf(x) c = Erf(x) y = Add(a, c) }", "Erf Add")],
    "layout_optimizer": [
        ("g (float[30,40] x) => (float[30,40] y) { t = Transpose(x) y = Transpose(t) }", "Identity"),
        (
            """g (float[6,4] x) => (float[4,2,3] y) <int64[4] s = {2,1,3,4}> { r = Reshape(x, s)
            t = Transpose<perm=[1,3,0,2]>(r) y = Squeeze(t, first) }""",
            "Reshape Transpose",
        ),
        (
            IMAGE
            + "{ t = Transpose<perm=[0,2,3,1]>(x) r = Relu(t) a = Mul(r, gain) y = Transpose<perm=[0,3,1,2]>(a) }",
            "Relu Mul",
        ),
    ],
    "loop_optimization": [
        (
            VECTOR
            + """{ y = If(yes) <then_branch = a () => (float[n] p) <float c = {3}> { p = Mul(x, c) },
            else_branch = e () => (float[n] q) { q = Neg(x) }> }""",
            "Mul",
        ),
    ],
    "function_optimization": [
        (
            VECTOR
            + """{ a = local.f<slope=0.5>(x) y = local.f<slope=0.25>(a) }
            <domain: "local", opset_import: ["": 16]>
            f <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }""",
            "LeakyRelu LeakyRelu",
        ),
    ],
    "remapping": [
        (MATRIX + "{ p = MatMul(x, w) y = Add(b, p) }", "Gemm"),
        (MATRIX + "{ p = Gemm<alpha=2.0, beta=0.5>(x, w, b) q = Mul(p, b) y = Add(q, b) }", "Gemm"),
        (MATRIX + "{ t = Transpose(x) y = MatMul(x, t) }", "Gemm"),
        (IMAGE + "{ c = Conv(x, kernel) " + NORM + " }", "Conv"),
        (IMAGE + "{ c = ConvTranspose(x, kernel, gain) " + NORM + " }", "ConvTranspose"),
        (IMAGE + "{ c = Conv(x, kernel, gain) d = Mul(c, plane) y = Add(plane, d) }", "Conv"),
        (IMAGE + "<int64[8] p = {0,0,1,2,0,0,0,1}> { q = Pad(x, p) y = Conv<pads=[1,0,0,0]>(q, kernel) }", "Conv"),
    ],
}


@pytest.mark.parametrize(("option", "text", "left"), [(key, *case) for key in CASES for case in CASES[key]])
def test_an_option_simplifies_and_keeps_the_outputs(option, text, left):
    before = model(text, **WEIGHTS)
    after = optimized(before)
    assert sorted(counts(after).elements()) == sorted(left.split())
    assert_agree(before, after, REORDERED * (option == "remapping"))
    assert counts(optimized(before, {option: False})) != counts(after)
    assert counts(optimized(before, {"disable_meta_optimizer": True})) == counts(before)


LEFT_ALONE = {
    "a broadcast": "g (float x) => (float[9,9] y) <int64[2] s = {9,9}> { c = ConstantOfShape(s) y = Mul(x, c) }",
    "a weight twice": "g (float x) => (float[20,20] y) { t = Transpose(big) a = Mul(x, big) y = Mul(a, t) }",
    "draws": VECTOR
    + "{ a = RandomUniform<shape=[1], seed=1.0>() c = RandomUniform<shape=[1], seed=1.0>() y = Sum(x, a, c) }",
    "adding zero": VECTOR + "<float c = {0}> { y = Add(x, c) }",
    "a narrowing cast": VECTOR + "{ a = Cast<to=6>(x) y = Cast<to=1>(a) }",
    "a reversal": VECTOR + "<int64[1] e = {-9223372036854775807}> { y = Slice(x, rest, e, first, rest) }",
    "sizes without names": "g (float[?] x, float[?] z) => (float[?] y) { s = Shape(z) y = Expand(x, s) }",
    "a bias that widens": "g (float[1,4] x, float[3,5] z) => (float[3,5] y) { p = MatMul(x, w) y = Add(p, z) }",
    "another axis": "g (float[1,4,6,6] x) => (float[1,4,4,4] y) { c = Conv(x, kernel) y = Add(c, gain) }",
    "a result read twice": IMAGE + "{ c = Conv(x, kernel) d = Mul(c, plane) y = Add(c, d) }",
    "a transpose read twice": MATRIX + "{ t = Transpose(x) a = Exp(t) c = Softmax(t) y = Concat<axis=0>(a, c) }",
    "an unknown operator": VECTOR + "{ a = com.microsoft.Gelu(gain) unread = com.microsoft.Gelu(gain) y = Abs(x) }",
}


@pytest.mark.parametrize("text", LEFT_ALONE.values(), ids=list(LEFT_ALONE))
def test_what_cannot_be_improved_is_left_alone(text):
    before = model(text, **WEIGHTS)
    after = optimized(before)
    assert counts(after) == counts(before)
    assert_agree(before, after)


@pytest.mark.parametrize("failing", ["Gather(first, one)", "Div(one, zero)", "Div(least, minus)"])
def test_what_fails_is_not_folded(failing):
    text = f"g (int64 x) => (int64 y) {{ c = {failing} y = Add(x, c) }}"
    before = model(text, least=np.int64(-(2**63)), minus=np.int64(-1), **WEIGHTS)
    assert counts(optimize_model(before).to_proto()) == counts(before)


def test_an_initializer_that_is_an_input_can_still_be_overridden():
    after = optimized(model("g (float[4] x, float[4] gain) => (float[4] y) { n = Neg(gain) y = Mul(x, n) }", **WEIGHTS))
    x = normal(4)
    np.testing.assert_array_equal(run(after, x=x, gain=x), [x * -x])
    np.testing.assert_array_equal(run(after, x=x), [x * -WEIGHTS["gain"]])


def test_disable_model_pruning_keeps_identities():
    before = model(VECTOR + "{ a = Identity(x) y = Relu(a) }")
    assert counts(optimized(before, {"disable_model_pruning": True})) == counts(before)


def test_outputs_that_become_equal_keep_their_names():
    before = model("g (float[2] x) => (float[2] y, float[2] z, float[2] v) { y = Erf(x) z = Erf(x) v = Dropout(x) }")
    after = optimized(before)
    assert counts(after) == {"Erf": 1, "Identity": 2}
    assert_agree(before, after)


@pytest.mark.parametrize(("invariant", "outside"), [("k = Exp(v)", ["Exp", "Loop"]), ("k = Gather(v, n)", ["Loop"])])
def test_an_invariant_leaves_a_loop_unless_it_may_fail(invariant, outside):
    before = model(LOOP.format(invariant), **WEIGHTS)
    after = optimized(before)
    assert [node.op_type for node in after.graph.node] == outside
    assert_agree(before, after)


def test_passes_reach_into_subgraphs():
    before = model(LOOP.format("a = Neg(s) c = Neg(a) t1 = Transpose(c) k = Erf(t1)"), **WEIGHTS)
    after = optimized(before)
    assert counts(after) == {"Loop": 1, "Identity": 1, "Erf": 1, "Add": 1}
    assert_agree(before, after)


def test_stale_sizes_inside_a_file_are_not_believed():
    before = model("g (float[n] x) => (int64[1] y) { a = Relu(x) y = Shape(a) }")
    before.graph.value_info.append(helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, [1]))
    assert run(optimize_model(before).to_proto(), x=normal(3))[0].tolist() == [3]


def test_an_empty_batch_keeps_its_other_sizes():
    before = model(
        """g (float[n,a,c] x) => (float[?,?] y) <int64[1] third = {2}> { s = Shape(x) p = Gather(s, second)
        q = Gather(s, third) r = Mul(p, q) f = Gather(s, first) t = Concat<axis=0>(f, r) y = Reshape<allowzero=1>(x, t)
        }""",
        **WEIGHTS,
    )
    for shape, flat in [((0, 2, 3), (0, 6)), ((0, 0, 3), (0, 0)), ((2, 0, 3), (2, 0))]:
        assert run(optimized(before), x=normal(*shape))[0].shape == flat


def test_a_malformed_node_is_carried_through():
    before = model(VECTOR + "{ a = Add(x) c = Concat(a, a) y = Reshape(c) }")
    assert counts(optimize_model(before).to_proto()) == counts(before)


def test_the_checks_of_an_exported_function_survive():
    def checked(x):
        assert x.sum() > 0
        return x * 2

    after = optimized(tracer.function(checked).get_concrete_function(np.float32([1, 2])).to_onnx())
    assert run(after, x=np.float32([1, 2]))[0].tolist() == [2, 4]
    with pytest.raises(Exception, match="AssertionError"):
        run(after, x=np.float32([1, -2]))


def test_opset_11_keeps_its_spelling():
    text = "g (float[n] x) => (float[1,n,1] y) { u = Unsqueeze<axes=[0]>(x) y = Unsqueeze<axes=[-1]>(u) }"
    before = model(text, opset=11)
    after = optimized(before)
    assert (counts(after), after.opset_import) == ({"Unsqueeze": 1}, before.opset_import)
    assert_agree(before, after)


def test_mixed_precision_convolves_in_float16():
    before = model(IMAGE + "{ c = Conv(x, kernel) " + NORM + " }", **WEIGHTS)
    after = optimized(before, {"auto_mixed_precision": True})
    assert {tensor.data_type for tensor in after.graph.initializer} == {onnx.TensorProto.FLOAT16}
    assert_agree(before, after, 8 * np.finfo(np.float16).eps)


def test_mixed_precision_multiplies_matrices_in_float16():
    before = model(MATRIX + "{ p = Gemm(x, w, b) y = Softmax(p) }", **WEIGHTS)
    after = optimized(before, {"auto_mixed_precision": True})
    assert [x.data_type for x in after.graph.initializer if len(x.dims) == 2] == [onnx.TensorProto.FLOAT16]
    assert_agree(before, after, 8 * np.finfo(np.float16).eps)


def test_fast_math_reaches_files():
    before = model(VECTOR + "<float c = {3}> { y = Div(x, c) }")
    after = optimized(before, {"fast_math": True})
    assert (counts(optimized(before)), counts(after)) == ({"Div": 1}, {"Mul": 1})
    assert_agree(before, after, REORDERED)


def test_metadata_maps_and_sparse_tensors_survive():
    before = model("g (float[1,2] x) => (float[1,2] y) { a = Identity(x) y = Add(a, sparse) }")
    values, places = (
        onnx.numpy_helper.from_array(np.float32([5]), "sparse"),
        onnx.numpy_helper.from_array(np.int64([1])),
    )
    before.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2]))
    before.graph.node.append(
        helper.make_node("ZipMap", ["y"], ["z"], "zip", domain="ai.onnx.ml", classlabels_int64s=[3, 4])
    )
    scores = helper.make_map_type_proto(
        onnx.TensorProto.INT64, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    )
    before.graph.output.append(helper.make_value_info("z", helper.make_sequence_type_proto(scores), "scores"))
    before.opset_import.add(domain="ai.onnx.ml", version=1)
    before.doc_string, before.producer_name, before.model_version, before.graph.doc_string = "<b>", "them", 7, "graph"
    helper.set_model_props(before, {"author": "Zoë", "labels": "a,b"})
    after = optimize_model(before).to_proto()
    assert run(after, x=np.float32([[1, 2]]))[1] == [{3: 1, 4: 7}]
    assert after.graph.node[1:] == before.graph.node[2:]
    for proto in (before, after):
        proto.graph.ClearField("node")
    assert after == before
