"""What CUDA would get wrong. Models are adapted for it and run on the CPU, and the same values are tried on a GPU."""

import functools

import numpy as np
import onnx
import pytest
from comparing import assert_same
from graph_cases import M, N, build, check
from onnx_text import copied, model, normal, run
from primitive_cases import cases

import tracer
from tracer import nn
from tracer.backends.providers import CPU, CUDA, Provider
from tracer.backends.standard import Session, cuda_corrections, placement, session
from tracer.backends.standard.convert import convert
from tracer.backends.standard.device_faults import graphs_in

pytestmark = pytest.mark.xdist_group("gpu")

NAN, INF = np.nan, np.inf
RANDOM = np.random.default_rng(0)
# The least count that float32 rounds down by a whole block of threads. It is 97 * 257 * 673.
ODD = 2**24 + 1


def is_marked(node):
    return node.metadata_props[0].value == "tracer_host"


def adapted(proto, origins=None, provider=CUDA):
    """Adapts the model. Gives the operators that are kept on the CPU, without the checks of sizes."""
    reasons = placement.adapt(proto, origins or {}, [Provider(provider)], is_ours=origins is not None)
    nodes = [node for graph in graphs_in(proto.graph) for node in graph.node]
    assert {node.name for node in nodes if is_marked(node)} <= reasons.keys()
    return {node.op_type for node in nodes if node.name in reasons and cuda_corrections.WATCHES not in node.name}


def is_watched(proto):
    return any(cuda_corrections.WATCHES in node.name for graph in graphs_in(proto.graph) for node in graph.node)


def loaded(text, opset=21, **weights):
    """With a name for each node, as `tracer.load` leaves it."""
    proto = model(text, opset, **weights)
    for number, node in enumerate(node for graph in graphs_in(proto.graph) for node in graph.node):
        node.name = f"node {number}"
    return proto


@pytest.fixture
def as_for_cuda(monkeypatch):
    """Makes sessions on the CPU run the model that CUDA would get. Gives the operators that were kept from it."""
    kept = set()

    def for_cuda(graph, names, finishing):
        converted = convert(graph, names, finishing._replace(provider=CUDA))
        kept.update(adapted(converted.model, converted.origins))
        return converted

    monkeypatch.setattr(session, "convert", for_cuda)
    return kept


def on_cpu(function):
    return tracer.function(function, strict=True, options={"kernels": False})


def rows(*values, dtype="float32"):
    return np.array(values, dtype)


def tied(count):
    return RANDOM.choice(rows(-(2**31), -1, 0, 5, 2**31 - 1, dtype="int32"), count)


def stable(x):
    return np.argsort(x, kind="stable")


def extremes(x):
    return x.max(), x.min(), x.max(axis=0), x.min(axis=-1, keepdims=True)


def after_a_long_queue(x):
    y = functools.reduce(lambda y, _: np.tanh(y @ y) * 1.3, range(8), x)
    return y.cumsum() if x[0, 0] > 0 else -y.ravel()


def scanning_in_a_loop(x, times):
    y = functools.reduce(lambda y, _: np.tanh(y @ y) * 1.3, range(8), x).ravel()
    for _ in range(times):
        y = y.cumsum() / 200 - y
    return y


SPECIAL = rows(3, INF, NAN, -1, -NAN, -INF, 0, INF, 2, 3, -1)
MASKED = rows([-INF, -INF, -INF], [INF, INF, INF], [1, 7, 7], [NAN, 1, 2])
EDGE = np.finfo("float32").max
# For each fault: a function, its arguments, and the operators that have to stay on the CPU.
FAULTS = {
    "int64 extremes": (
        extremes,
        [rows([2**62 + 1, 2**62 + 3], [-(2**62) - 1, 7], dtype="int64")],
        "ReduceMax ReduceMin",
    ),
    "uint64 extremes": (extremes, [rows([1, 2], [3, 2**64 - 2], dtype="uint64")], "ReduceMax ReduceMin"),
    "uint32 extremes": (extremes, [rows([2**32 - 1, 2**32 - 2], [2**24 + 1, 7], dtype="uint32")], ""),
    "int32 extremes": (extremes, [rows([2**31 - 1, 2**31 - 2], [1 - 2**31, 7], dtype="int32")], ""),
    "infinite extremes": (lambda x: (x.max(1), x.min(1)), [MASKED], ""),
    "infinite float64 extremes": (lambda x: (x.max(1), x.min(1)), [MASKED.astype("float64")], ""),
    "last finite extremes": (lambda x: (x.max(1), x.min(1)), [rows([-EDGE, -INF], [EDGE, INF])], ""),
    "sign": (lambda x: (np.sign(x), np.sign(x.astype("float16"))), [SPECIAL], ""),
    "zero through abs": (lambda x: 1 / abs(x), [rows(0, -0.0)], ""),
    "search of rows": (lambda x: (x.argmax(1), x.argmin(1)), [MASKED], ""),
    "search of columns": (lambda x: (x.argmax(0), x.argmin(0)), [MASKED.T.copy()], ""),
    "sort of floats": (lambda x: (np.sort(x), stable(x)), [SPECIAL], "TopK"),
    "short sort": (stable, [tied(200)], ""),
    "middling sort": (stable, [tied(1000)], "TopK"),
    "long sort": (stable, [tied(5000)], ""),
    "short scan": (lambda x: x.cumsum(1), [np.ones((5000, 3), "float32")], ""),
    "long scan": (lambda x: x.cumsum(0), [np.ones((5000, 3), "float32")], "CumSum"),
    "long int64 scan": (lambda x: x.cumsum(), [np.full(5000, 2**61 + 1)], ""),
    "empty selection": (lambda x: (x[x > 9].sum(), x[x > 9].prod(), (x[x > 9] > 0).any()), [rows(1, 2)], ""),
    "empty axis": (lambda x: (x.sum(1), x.prod(1)), [np.ones((3, 0))], ""),
    "nine axes": (lambda x: x.T + x[..., :1], [normal(*[2] * 9)], "Transpose Slice Add"),
    "copy out of a branch": (after_a_long_queue, [np.eye(100, dtype="float32")], "If CumSum"),
    "copy into a loop": (scanning_in_a_loop, [np.eye(100, dtype="float32"), np.int64(5)], "CumSum"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_placed_or_mended(as_for_cuda, name):
    function, arguments, kept = FAULTS[name]
    with np.errstate(all="ignore"):
        assert_same(on_cpu(function)(*arguments), function(*arguments), atol=1e-2 * name.startswith("copy"))
    assert as_for_cuda - {"GatherElements"} == set(kept.split())


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_does_not_show_on_a_gpu(gpu, name):
    function, arguments, _ = FAULTS[name]
    with np.errstate(all="ignore"):
        got = tracer.function(function, strict=True, providers="gpu")(*arguments)
        assert_same(got, function(*arguments), atol=1e-2 * name.startswith("copy"))


@pytest.mark.parametrize("family", ["max", "min", "sum", "prod", "argmax", "sign", "control", "fourier"])
def test_mended_primitives_agree_with_the_interpreter(as_for_cuda, family):
    chosen = [
        x for x in cases() if x.id.split("-")[0] == family and {"float32", "float64", "uint64"} & {*x.id.split("-")}
    ]
    assert chosen
    for case in chosen:
        check(case._replace(tolerance=case.tolerance._replace(zero_signs=False)), Session(case.graph))


def test_what_only_cuda_gets_wrong_is_written_another_way():
    """On the CPU the values are right either way, so this looks at the nodes."""

    def written(op, shape, **attrs):
        proto, _, origins = convert(build(lambda b, x: [b.emit(op, x, **attrs)], ("float64", shape)))
        adapted(proto, origins)
        return [(x.op_type, *(a.i for a in x.attribute if a.name == "keepdims")) for x in proto.graph.node]

    assert ("IsNaN",) in written("sign", (3,))
    assert written("prod", (3, 4), axes=(1,)) == [("ReduceProd", 0)]
    assert written("prod", (3, N), axes=(1,)) == [("ReduceProd", 1), ("Squeeze",)]
    assert ("Less",) in written("max", (3, 4), axes=(1,)) and ("Greater",) in written("min", (3, 4), axes=(1,))


def transformer(tokens, table, w):
    x = table[tokens]
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    heads = (x @ w).reshape(*tokens.shape, 2, 8).transpose(0, 2, 1, 3)
    scores = heads @ heads.transpose(0, 1, 3, 2) / 4
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    x = (weights / weights.sum(-1, keepdims=True) @ heads).transpose(0, 2, 1, 3).reshape(x.shape)
    x = 0.5 * x * (1 + np.tanh(0.8 * (x + 0.044715 * x**3)))
    return x, x.argmax(-1)


def test_a_transformer_stays_on_the_device(as_for_cuda):
    arguments = RANDOM.integers(0, 9, (3, 5)), normal(9, 16), normal(16, 16)
    assert_same(on_cpu(transformer)(*arguments), transformer(*arguments), atol=1e-4)
    # That is the check of the tokens.
    assert as_for_cuda == {"GatherElements"}


def test_a_convolutional_network_stays_on_the_device(as_for_cuda):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3, activation="relu"), nn.MaxPool2D(), nn.BatchNorm(), nn.GELU(), nn.AvgPool2D())
    net.add(nn.Flatten(), nn.LayerNorm(), nn.Dense(3))
    net.initialize()
    x = normal(2, 3, 10, 10)
    want = net(x)
    assert_same(on_cpu(lambda x: net(x))(x), want, atol=1e-4)
    assert not as_for_cuda


def test_loops_and_branches_with_work_for_the_device_stay_there(as_for_cuda):
    def settle(x, w):
        while abs(x).max() > 0.5:
            x = np.tanh(x @ w) * 0.4 if x.sum() > 0 else x * -0.5
        return x

    arguments = normal(4, 4) * 9, normal(4, 4)
    assert_same(on_cpu(settle)(*arguments), settle(*arguments), atol=1e-5)
    assert not as_for_cuda


def test_a_convolution_keeps_a_nan_to_its_window_on_a_gpu(gpu):
    """Nothing keeps cuDNN from Winograd's method or an FFT, which would spread it, nor always from TF32."""
    layer = nn.Conv2D(32, 3, padding=1)
    layer.initialize()
    x = normal(2, 32, 16, 16)
    x[0, 0, 3, 3], x[1, 0, 9, 9] = NAN, INF
    with np.errstate(all="ignore"):
        want = layer(x)
    assert_same(tracer.function(lambda x: layer(x), strict=True, providers="gpu")(x), want, atol=2e-5)


def turned(b, x):
    return [b.transpose(x, (2, 1, 0))]


@pytest.mark.parametrize(
    ("function", "shape", "kept", "watched"),
    [
        (turned, (97, 257, 673), {"Transpose"}, False),
        (turned, (97, 257, 675), set(), False),
        (turned, (N, 3, 5), set(), True),
        (turned, (N, 16, 8), set(), False),
        (lambda b, x: [b.transpose(x, (1, 0))], (N, M), set(), False),
        (lambda b, x: [b.emit("tanh", x)], (ODD,), set(), False),
        (lambda b, x: [b.emit("tanh", x)], (N,), set(), False),
        (lambda b, x: [b.emit("negative", x)], (2**31 - 1,), set(), False),
        (lambda b, x: [b.emit("negative", x)], (2, 2**30), {"Neg"}, False),
    ],
)
def test_large_arrays_are_placed_and_free_sizes_watched(function, shape, kept, watched):
    proto, _, origins = convert(build(function, ("float32", shape)))
    assert (adapted(proto, origins), is_watched(proto)) == (kept, watched)
    assert all(node.op_type != "Clip" for node in proto.graph.node)


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_run_fails_on_a_free_size_that_would_be_cut_short(opset, in_a_branch):
    body = "y = Transpose(x)"
    if in_a_branch:
        sides = ("then", "u"), ("else", "v")
        graphs = (f"{side}_branch=b () => (uint8[?,?,?] {v}) {{ {v} = Transpose(x) }}" for side, v in sides)
        body = f"y = If(c)<{', '.join(graphs)}>"
    proto = loaded(f"g (uint8[a,b,k] x, bool c) => (uint8[?,?,?] y) {{ {body} }}", opset)
    adapted(proto)
    for count in 0, 1, ODD - 1, ODD + 1, ODD + 254:
        assert run(proto, x=np.zeros((1, 1, count), "uint8"), c=np.array(True))[0].shape == (count, 1, 1)
    with pytest.raises(Exception, match="would leave out the last elements"):
        run(proto, x=np.zeros((1, 1, ODD), "uint8"), c=np.array(True))


@pytest.mark.slow
def test_the_last_element_of_a_large_array_is_written_on_a_gpu(gpu):
    def moved(x):
        return np.tanh(x).ravel()[-2:], x.T.ravel()[-2:], x[np.arange(96, -1, -1)].ravel()[-2:]

    x = RANDOM.random((97, 257, 673), "float32") + 1
    assert_same(tracer.function(moved, strict=True, providers="gpu")(x), moved(x), rtol=1e-5)


NETWORK = """g (float[n,2,6,6] x) => (float[n,?] y) {
    c = Conv<pads=[1,1,1,1]>(x, k) b = BatchNormalization(c, v, v, v, v) r = Relu(b) m = MaxPool<kernel_shape=[2,2]>(r)
    a = AveragePool<kernel_shape=[2,2]>(m) f = Flatten(a) l = LayerNormalization(f, s) e = Gelu(l) t = Transpose(e)
    p = MatMul(e, t) q = Softmax(p) y = MatMul(q, e) }"""


@pytest.mark.parametrize("provider", [CUDA, "TensorrtExecutionProvider"])
def test_a_loaded_network_stays_on_the_device(provider):
    before = loaded(NETWORK, k=normal(2, 2, 3, 3), v=rows(1, 2), s=normal(32))
    after = copied(before)
    assert not adapted(after, provider=provider) and not is_watched(after)
    x = normal(3, 2, 6, 6)
    assert_same(run(after, x=x), run(before, x=x))


BRANCHES = """then_branch=t () => (float[] u) { f = Cast<to=1>(s) u = Sinh(f) },
    else_branch=e () => (float[] v) { v = Cast<to=1>(s) }"""
# A body over `x`, its opset, and the operators that have to stay on the CPU.
LOADED = [
    ("y = MaxPool<kernel_shape=[2,2]>(x)", 21, ""),
    ("y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[0,1,2,0], ceil_mode=1>(x)", 21, ""),
    ("y = MaxPool<kernel_shape=[2,2], dilations=[2,1]>(x)", 12, ""),
    ("y, where = MaxPool<kernel_shape=[2,2]>(x)", 21, "MaxPool"),
    ("y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)", 21, "AveragePool"),
    ("y = Sign(x)", 9, ""),
    ("high = Constant<value_float=2.0>() y = Clip(x, low, high)", 21, ""),
    ("high = Constant<value=float {2.0}>() y = Clip(x, low, high)", 21, ""),
    ("s = Shape(x) k = Gather(s, one) y, where = TopK(x, k)", 21, "Gather TopK"),
    ("s = Shape(x) f = Cast<to=1>(s) m = Max(f, low) l = LogSoftmax(m) y = Neg(l)", 21, "LogSoftmax"),
    (f"s = Shape(x) c = Constant<value=bool {{1}}>() y = If(c)<{BRANCHES}>", 21, "If Sinh"),
    ("h = Cast<to=10>(x) s = Sign(h) y = Cast<to=1>(s)", 21, ""),
    ("y = Softmax(x)", 21, ""),
    ("d = Cast<to=11>(x) s = Softmax(d) y = Cast<to=1>(s)", 21, "Softmax"),
    ("n = IsNaN(x) c = Where(n, low, x) i = ArgMax<axis=2>(c) y = Cast<to=1>(i)", 21, "ArgMax"),
    ("y = LogSoftmax(x)", 21, "LogSoftmax"),
    ("y, where = TopK(x, one)", 21, "TopK"),
    ("y = ReduceSum<axes=[1,-1], keepdims=0>(x)", 11, ""),
    ("y = ReduceMean<axes=[2], keepdims=0>(x)", 13, ""),
    ("y = ReduceSum<keepdims=0>(x)", 21, ""),
    ("y = ReduceSum<keepdims=0>(x, none)", 21, ""),
    ("y = ReduceSum<keepdims=0, noop_with_empty_axes=1>(x, none)", 21, ""),
    ("n = IsNaN(x) c = Where(n, low, x) y = ReduceMax<axes=[3], keepdims=0>(c)", 12, ""),
    ("n = IsNaN(x) c = Cast<to=7>(n) s = ReduceSum(c) y = Cast<to=1>(s)", 21, "ReduceSum"),
]


def loaded_case(body, opset):
    weights = {"one": [1], "none": np.zeros(0, "int64"), "low": np.float32(-INF)}
    proto = loaded(f"g (float[1,k,m,n] x) => (float[] y) {{ {body} }}", opset, **weights)
    x = np.random.default_rng(1).choice(rows(NAN, -INF, -INF, -2, 1, 3), (1, 2, 8, 20))
    x[0, 0, :3] = -INF
    if "MaxPool" in body:
        # What the CPU makes of these depends on their position.
        x = normal(*x.shape)
    return proto, x


@pytest.mark.parametrize(("body", "opset", "kept"), LOADED)
def test_a_loaded_model_is_placed_or_mended(body, opset, kept):
    before, x = loaded_case(body, opset)
    after = copied(before)
    assert adapted(after) == set(kept.split())
    assert_same(run(after, x=x), run(before, x=x))


@pytest.mark.parametrize(("body", "opset"), [case[:2] for case in LOADED])
def test_a_loaded_model_gives_on_a_gpu_what_it_does_on_the_cpu(gpu, tmp_path, body, opset):
    proto, x = loaded_case(body, opset)
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert_same(tracer.load(path, "gpu")(x), tracer.load(path, CPU)(x), rtol=1e-5)


@pytest.mark.parametrize("provider", [CUDA, "TensorrtExecutionProvider"])
def test_no_marked_node_follows_a_shape(provider):
    """onnxruntime would crash. A `Reshape` to a shape that it has from the host ends its search."""
    protos = [loaded_case(*case[:2])[0] for case in LOADED]
    for proto in protos:
        adapted(proto, provider=provider)
    for graph in (graph for proto in protos for graph in graphs_in(proto.graph)):
        followed = set()
        for node in graph.node:
            inner = [x for attr in node.attribute for each in graphs_in(attr.g) for x in each.node]
            is_met = any(followed.intersection(x.input) for x in (node, *inner))
            assert not (is_met and is_marked(node))
            if (is_met and node.op_type != "Reshape") or (node.op_type == "Shape" and not is_marked(node)):
                followed.update(node.output)


def test_a_subgraph_reads_what_enters_it_on_the_device():
    branches = """then_branch=t () => (float[?] u) { q = Sinh(m) u = Add(q, a) },
        else_branch=e () => (float[?] v) { v = Sinh(s) }"""
    body = f"""body=b (int64 i, bool go, float[?] s, float[?] same) => (bool go, float[?] next, float[?] same) {{
        m = Mean(s, a) next = If(c)<{branches}> }}"""
    before = loaded(
        f"g (float[n] x, bool c) => (float[?] y, float[?] z) {{ a = Abs(x) y, z = Loop(two, c, x, a)<{body}> }}", two=2
    )
    after = copied(before)
    assert adapted(after) == {"Mean", "Sinh", "If"}
    nodes = [node for graph in list(graphs_in(after.graph))[1:] for node in graph.node]
    assert {node.op_type for node in nodes if {"a", "s", "c", "same"} & {*node.input}} == {"Identity"}
    feeds = {"x": rows(-0.5, 0.25), "c": np.array(True)}
    assert_same(run(after, **feeds), run(before, **feeds))


def test_a_check_of_free_sizes_loads_and_fails_on_a_gpu(gpu):
    def fourth(x):
        return np.sort(x)[3] * x.max()

    f = tracer.function(fourth, strict=True, providers="gpu", input_signature=[tracer.Spec((None,), "float32")])
    assert_same(f(rows(5, 1, 4, 2, 3)), np.float32(20))
    with pytest.raises(IndexError):
        f(rows(1, 2))


def test_a_node_without_a_kernel_on_the_cpu_stays_on_the_device():
    for dtype, kept in ("bfloat16", set()), ("float16", {"LogSoftmax"}), ("float", {"LogSoftmax"}):
        assert adapted(loaded(f"g ({dtype}[n] x) => ({dtype}[n] y) {{ d = Div(x, x) y = LogSoftmax(d) }}")) == kept


@pytest.mark.parametrize("origins", [{}, None], ids=["ours", "edited"])
def test_a_custom_operator_stays_on_the_device_as_it_is(origins):
    body = "a = local.Gather(x) b = local.Sign(a) y = local.ReduceMax(b)"
    proto = loaded(f"g (int64[65536,65536] x) => (int64[] y) <float[] a, int64[] b> {{ {body} }}")
    assert not adapted(proto, origins) and len(proto.graph.node) == 3
