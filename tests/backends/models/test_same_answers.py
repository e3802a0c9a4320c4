"""Models on which ONNX's inference, a declaration or a plain fold is wrong. onnxruntime on the original is right."""

import sys

import numpy as np
import onnx
import pytest
from comparing import assert_same
from onnx_text import counts, model, run

import tracer
from tracer.backends.models import from_proto, optimize_model
from tracer.backends.models.facts import Facts
from tracer.ir.passes import registry
from tracer.viewer import compare_files

CONSTANTS = {"first": np.int64([0]), "rest": np.int64([-1]), "none": np.int64([]), "yes": np.True_}


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def kept(before, **feeds):
    """The optimized model, which gives the original's outputs to the bit."""
    after = optimize_model(before).to_proto()
    for got, want in zip(run(after, **feeds), run(before, **feeds), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert np.asarray(got).tobytes() == np.asarray(want).tobytes()
    return after


def saved(path, proto):
    onnx.save(proto, path)
    return path


# The inputs, the nodes that make `p`, and the shapes to run on.
RESHAPE = "s = Shape(z) t = Concat<axis=0>(s, rest) p = Reshape(x, t)"
SIZES = {
    "einsum": ("float[1,3] x, float[n,3] z", 'p = Einsum<equation="ij,ij->ij">(x, z)', (1, 3), (4, 3)),
    "einsum ellipsis": ("float[1,3] x, float[2,4,3] z", 'p = Einsum<equation="...j,k...j">(x, z)', (1, 3), (2, 4, 3)),
    "dilated pool": (
        "float[1,1,8] x",
        'p = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x)',
        (1, 1, 8),
    ),
    "output padding": (
        "float[1,1,4] x, float[1,1,3] z",
        'p = ConvTranspose<strides=[2], output_padding=[1], auto_pad="SAME_UPPER">(x, z)',
        (1, 1, 4),
        (1, 1, 3),
    ),
    "no axes": ("float[1,3] x", "p = Squeeze(x, none)", (1, 3)),
    "a size of 0": ("float[a,b] x, float[n] z", RESHAPE, (2, 3), (0,)),
    "a size of 3": ("float[a,b] x, float[n] z", RESHAPE, (2, 3), (3,)),
    "an empty part": ("float[a,1] x, float[c,d] z", "p = Concat<axis=0>(x, z)", (0, 1), (2, 3)),
    "a wide slope": ("float[n] x, float[m] z", "p = PRelu(x, z)", (1,), (3,)),
}


@pytest.mark.parametrize("case", SIZES.values(), ids=list(SIZES))
def test_sizes_are_the_runtimes(case):
    inputs, nodes, *shapes = case
    text = f"""g ({inputs}) => (int64[?] y) <int64[1] second = {{1}}> {{ {nodes} u = Shape(p) v = Shape<end=1>(p)
        w = Shape<start=-1>(p) a = Shape<start=-1>(x) d = Sub(w, a) k = Shape<end=1>({"xz"[len(shapes) - 1]})
        e = Sub(v, k) y = Concat<axis=0>(u, d, e) }}"""
    kept(model(text, **CONSTANTS), **{name: ramp(*shape) for name, shape in zip("xz", shapes)})


def test_what_has_no_believed_size_is_still_folded():
    text = """g (float x) => (float[?,?,?] y) { p = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(w)
        y = Mul(x, p) }"""
    assert counts(kept(model(text, w=ramp(1, 1, 5)), x=ramp(1).reshape(()))) == {"Mul": 1}


def test_a_declared_rank_is_not_believed():
    text = "g (float[n,m,k] x) => (int64 y) <float[?,?,?] r> { r = Squeeze(x) s = Shape(r) y = Size(s) }"
    assert run(kept(model(text), x=ramp(2, 1, 3)), x=ramp(2, 1, 3)) == [2]


@pytest.mark.parametrize(("step", "ranks", "is_folded"), [("Unsqueeze(v, first)", [1, 2], 0), ("Neg(v)", [1, 1], 1)])
def test_a_carried_value_has_a_known_rank_only_if_a_step_keeps_it(step, ranks, is_folded):
    text = f"""g (float[2] x, int64 n) => (int64[?,1] s) {{ r, s = Loop(n, yes, x) <body = b (int64 i, bool k,
        float[?] v) => (bool on, float[] u, int64[1] o) {{ on = Identity(k) u = {step} h = Shape(v) o = Shape(h) }}>
        }}"""
    feeds = {"x": ramp(2), "n": np.array(2)}
    after = kept(model(text, **CONSTANTS), **feeds)
    assert run(after, **feeds)[0].ravel().tolist() == ranks
    assert ("Shape" not in counts(after)) == is_folded


def test_ranks_are_followed_through_a_scan():
    text = """g (float[4] x, float[n,4] z) => (float[] r, float[] s) { r, s = Scan(x, z) <num_scan_inputs=1,
        body = b (float[] v, float[] row) => (float[] u, float[?] o) { u = Add(v, row) o = Neg(u) }> }"""
    loaded = from_proto(model(text))
    facts = Facts(loaded).update_all()
    assert [len(facts[value].shape) for value in loaded.graph.outputs] == [1, 2]


@pytest.mark.parametrize(
    ("kind", "x", "weight", "scale"),
    [
        ("float16", 3e4, 2e-4, 1e-4),
        ("float", 1e30, 1e-25, 1e-25),
        ("double", 1e300, 1e-200, 1e-200),
        ("float", 0, 2, -1),
    ],
)
def test_a_scale_stays_out_of_weights_that_would_lose_by_it(kind, x, weight, scale):
    dtype = {"float": np.float32}.get(kind, kind)
    text = f"g ({kind}[1,1] x) => ({kind}[1,1] y) {{ p = MatMul(x, w) y = Mul(p, s) }}"
    kept(model(text, w=np.full((1, 1), weight, dtype), s=np.array(scale, dtype)), x=np.full((1, 1), x, dtype))


def test_a_batch_norm_stays_out_of_weights_that_would_underflow():
    text = "g (float16[1,1,1] x) => (float16[1,1,1] y) { c = Conv(x, w) y = BatchNormalization(c, g, z, z, v) }"
    weights = {name: np.float16(x) for name, x in {"w": [[[2e-4]]], "g": [0.01], "z": [0], "v": [1e4]}.items()}
    kept(model(text, **weights), x=np.float16([[[3e4]]]))


def test_a_negative_scale_is_folded_where_a_bias_follows():
    text = "g (float[1,1] x) => (float[1,1] y) { p = MatMul(x, w) q = Mul(p, s) y = Add(q, s) }"
    assert counts(kept(model(text, w=ramp(1, 1), s=np.float32(-2)), x=ramp(1, 1) * 0)) == {"Gemm": 1}


BRANCH = """g (float[2,3] x, bool c) => (float[?,?] r) <int64[2] s = {{2,2}}> {{ h = Shape(x) k = Add(h, s)
    r = If(c) <then_branch = t () => (float[?,?] p) {{ p = Neg(x) }},
    else_branch = e () => (float[?,?] q) {{ o = ConstantOfShape(k) q = {}(x, o) }}> }}"""
STILL_LOAD = {
    "equal sequences": (
        """g (float[2,3] x, bool c) => (seq(float) r, seq(float) q) { r = SequenceConstruct(x)
        q = SequenceConstruct(x) }""",
        13,
    ),
    "a sequence from a branch": (
        """g (float[2,3] x, bool c) => (seq(float) e, seq(float) r) { e = SequenceConstruct(x) r = If(c) <then_branch =
        t () => (seq(float) p) { p = SequenceConstruct(x) }, else_branch = f () => (seq(float) q) {
        q = SequenceConstruct(x, x) }> }""",
        13,
    ),
    "a sequence from a loop": (
        """g (float[2,3] x, bool c) => (seq(float) r) <int64 n = {2}> { e = SequenceEmpty() r = Loop(n, yes, e) <body =
        b (int64 i, bool k, seq(float) v) => (bool on, seq(float) u) { on = Identity(k)
        u = SequenceConstruct(x) }> }""",
        13,
    ),
    "float8": (
        """g (float[2,3] x, bool c) => (float[3,2] y) <float s = {2}> { t = Transpose(x) q = Cast<to=17>(t)
        y = DequantizeLinear(q, s) }""",
        19,
    ),
    "an omitted result": (
        """g (float[2,3] x, bool c) => (float[2,3] y) { "", y = local.f(x) }
        <domain: "local", opset_import: ["": 17]> f (p) => (q, r) { q = Abs(p) r = Neg(q) }""",
        17,
    ),
    "a sum not taken": (BRANCH.format("Add"), 17),
    "a product not taken": (BRANCH.format("MatMul"), 17),
}


@pytest.mark.parametrize("case", STILL_LOAD.values(), ids=list(STILL_LOAD))
def test_a_model_that_loads_still_does(case):
    kept(model(*case, **CONSTANTS), x=ramp(2, 3), c=np.array(True))


def test_the_view_of_a_file_follows_a_second_attempt(tmp_path):
    assert "nothing changed" in compare_files(saved(tmp_path / "a.onnx", model(BRANCH.format("Add")))).to_text()


def test_quantization_annotations_keep_their_tensors():
    text = """g (float[2,2] x) => (float[2,2] y) { k = Constant<value_float=3.0>() p = MatMul(x, w) t = Mul(p, two)
        y = Identity(t) }"""
    before = model(text, w=ramp(2, 2), two=np.float32(2), scale=np.float32(2), unread=np.float32(2))
    for name, parameter in [("w", "scale"), ("x", "k"), ("y", "unread")]:
        annotation = before.graph.quantization_annotation.add(tensor_name=name)
        annotation.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=parameter)
    after = kept(before, x=ramp(2, 2)).graph
    assert sorted(map(str, after.quantization_annotation)) == sorted(map(str, before.graph.quantization_annotation))
    assert {"w", "scale", "unread", "k"} <= {x.name for x in after.initializer} | {n.output[0] for n in after.node}


def resize(scales):
    return f"g (float[1,1,4,5] x) => (float[?,?,?,?] y) <float[4] s = {{1,1,{scales}}}> {{ y = "


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("g (float[n,1,4,5] x) => (float[n] y) <float z = {2}> { c = Greater(x, z) f = Reshape(c, rest) "
         "y = Compress(x, f) }", 17),
        (resize("0.75,1.7") + "Resize(x, s) }", 10),
        (resize("0.75,2") + 'Resize<mode="linear">(x, s) }', 10),
        (resize("1.5,3") + "Upsample(x, s) }", 9),
    ],
    ids=["a declared size", "nearest", "linear", "upsample"],
)  # fmt: skip
def test_an_export_gives_what_the_loaded_model_does(tmp_path, text, opset):
    loaded, x = tracer.load(saved(tmp_path / "a.onnx", model(text, opset, rest=np.int64([-1])))), ramp(1, 1, 4, 5)
    exported = tracer.function(lambda x: (y := loaded(x), y.size + x)).get_concrete_function(x).to_onnx()
    for got, want in zip(run(exported, x=x), (loaded(x), loaded(x).size + x), strict=True):
        assert_same(got, want)


def test_the_declared_rank_of_an_output_is_checked(tmp_path):
    loaded = tracer.load(saved(tmp_path / "a.onnx", model("g (float[n,m] x) => (float[?] y) { y = Squeeze(x) }")))
    mean = tracer.function(lambda x: loaded(x).mean(), strict=True)
    exported = mean.get_concrete_function(tracer.Spec(["n", "m"])).to_onnx()
    assert mean(ramp(1, 3)) == run(exported, x=ramp(1, 3))[0] == 2
    with pytest.raises(Exception, match="declared_rank"):
        run(exported, x=ramp(2, 3))
    with pytest.raises(Exception, match="declares 'y' with rank 1, but it has rank 2"):
        mean(ramp(2, 3))


def test_a_comparison_tells_of_different_opsets(tmp_path):
    text = "g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }"
    old, new = (saved(tmp_path / f"{opset}.onnx", model(text, opset)) for opset in (11, 13))
    shown = compare_files(old, new).to_text()
    assert "ai.onnx 11 against 13. Defined differently in them: Softmax." in shown
    assert "nothing changed" not in shown and "nothing changed" in compare_files(old, old).to_text()


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("replacement", [lambda x: x - x.max(axis=0), lambda x: x * x[1]], ids=["max", "index"])
def test_the_checks_of_a_replacement_are_written_to_a_file(opset, replacement):
    before = model("g (float[n,3] x) => (float[n,3] y) { e = Exp(x) y = Neg(e) }", opset)
    after = optimize_model(before, passes=[tracer.Rewrite(lambda x: np.exp(x), replacement)]).to_proto()
    assert_same(run(after, x=ramp(2, 3))[0], -replacement(ramp(2, 3)))
    with pytest.raises(Exception, match=r"ValueError|IndexError"):
        run(after, x=ramp(0, 3))


class Leave(tracer.Pass):
    def __init__(self, at_once=False):
        if at_once:
            sys.exit()

    def run(self, graph):
        sys.exit()


@pytest.fixture
def leave(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    tracer.register("leave")(Leave)


@pytest.mark.parametrize("text", ["leave", "leave:at_once=yes"])
def test_a_pass_that_exits_is_an_error(leave, text):
    with pytest.raises(tracer.PassError, match="'leave' raised SystemExit"):
        optimize_model(model("g (float x) => (float y) { y = Neg(x) }"), passes=[text])


def test_semicolons_and_tabs_separate_passes(leave):
    assert len(registry.resolve(["leave:at_once=no;leave:at_once\t=\tno\tleave:at_once=no"])) == 3
    with pytest.raises(tracer.PassError, match="put a comma before 'leave'"):
        registry.resolve(["leave:at_once=no leave:at_once=no"])
