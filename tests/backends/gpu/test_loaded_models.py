"""Models that tracer did not write give on a GPU provider what they give on the CPU."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from comparing import assert_same
from foreign.on_gpu import CLOSE, W, X, layer, on_gpu
from onnx_text import model

import tracer
from tracer.backends.providers import WEBGPU

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.xdist_group("gpu")]


@pytest.fixture
def load(tmp_path):
    """Gives a model on the device, and the same on the CPU."""

    def load(text, **weights):
        onnx.save(model(text, **weights), tmp_path / "model.onnx")
        return tracer.load(tmp_path / "model.onnx", "gpu"), tracer.load(tmp_path / "model.onnx")

    return load


def test_a_loaded_network_runs_on_the_device(gpu, load):
    text = """g (float[n,2,6,6] x) => (float[n,5] y) {
        c = Conv(x, k) r = local.activate(c) f = Flatten(r) y = Gemm<transB=1>(f, w, b) }
        <domain: "local", opset_import: ["": 17]> activate (x) => (y) { y = Relu(x) }"""
    ours, theirs = load(text, k=W.flat[:18].reshape(1, 2, 3, 3), w=X, b=X[:, 0])
    images = np.resize(W, (3, 2, 6, 6))
    images[0, 0, 0, 0] = np.nan
    assert_same(ours(images), theirs(images), **CLOSE)
    parts = ours._file.session.get_provider_graph_assignment_info()
    assert {part.ep_name for part in parts} == {gpu}
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(ours, [images] * 20)), [theirs(images)] * 20, **CLOSE)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "y = HardSigmoid(x)",
        "y = Acosh(x)",
        "nan = Sub(half, half) bound = Div(nan, nan) y = Clip(x, bound, half)",
        "y = Pow(x, half)",
        "y = Slice(x, last, zero, zero, back)",
        "wide = Concat<axis=0>(n, n) y = Cast<to=1>(wide)",
        "e = Slice(x, zero, zero) a = Unsqueeze(e, zero) b = Transpose(a) p = Gemm(a, b, half) y = Squeeze(p, zero)",
    ],
)
def test_a_loaded_model_gives_what_it_does_on_the_cpu(load, body):
    sizes = {"zero": [0], "last": [-1], "back": [-2]}
    ours, theirs = load(f"g (float[k] x, int64[1] n) => (float[?] y) {{ {body} }}", half=np.float32(0.5), **sizes)
    arguments = np.float32([1, np.nan, -2e4, 0, 1e25, 3]), np.array([2**40 + 1])
    assert_same(ours(*arguments), theirs(*arguments), rtol=1e-5)


def test_a_loaded_model_broadcasts_masks(load):
    ours, _ = load("g (bool[n,16] mask, bool[16] row) => (bool[n,16] y) { y = And(mask, row) }")
    assert_same(ours(W > 0, W[0] > 0), (W > 0) & (W[0] > 0))


def branch(then, otherwise):
    sides = f"then_branch=t () => (float[?,?] u) {{ {then} }}, else_branch=e () => (float[?,?] v) {{ {otherwise} }}"
    return f"If(c)<{sides}>"


STEP = "body=b (int64 i, bool go, float[?,?] s) => (bool go, float[?,?] next)"
SUBGRAPHS = {
    "if": f"y = {branch('u = Sinh(a)', 'v = Neg(a)')}",
    "loop": f"y = Loop(three, c, x)<{STEP} {{ next = Mean(s, a) }}>",
    "scan": "y = Scan(a)<num_scan_inputs=1, body=b (float[?] row) => (float[?] next) { next = Sinh(row) }>",
    "if in a loop": f"y = Loop(three, c, a)<{STEP} {{ m = Neg(s) next = {branch('u = Asinh(m)', 'v = Abs(m)')} }}>",
    "shared weight": f"y = {branch('u = Sub(a, w)', 'v = Mean(a, w)')}",
    "shared Constant": f"k = Constant<value_float=2.0>() m = Mean(a, k) y = {branch('u = Mul(m, k)', 'v = Abs(m)')}",
}


@pytest.mark.parametrize("name", SUBGRAPHS)
def test_a_loaded_subgraph_may_leave_the_device(load, name):
    ours, theirs = load(f"g (float[n,n] x, bool c) => (float[?,?] y) {{ a = Abs(x) {SUBGRAPHS[name]} }}", w=W, three=3)
    for scale, c in (1, True), (2, False), (3, True):
        assert_same(ours(W * scale, np.array(c)), theirs(W * scale, np.array(c)), **CLOSE)


def test_a_loaded_max_pool_treats_nan_as_on_the_cpu(gpu, load):
    if gpu != WEBGPU:
        pytest.skip("cuDNN passes every NaN on, where the CPU does so only in some positions")
    ours, theirs = load("g (float[1,1,2,n] x) => (float[1,1,?,?] y) { y = MaxPool<kernel_shape=[2,2]>(x) }")
    x = np.float32([[[[np.nan, np.nan, 1, -np.inf, -np.inf], [np.nan, np.nan, 2, -np.inf, -np.inf]]]])
    assert_same(ours(x), theirs(x))


@pytest.mark.parametrize(("body", "message"), [("y = Gather(x, n)", "out of data bounds"), ("y = Div(n, x)", "zero")])
def test_a_loaded_model_fails_where_it_does_on_the_cpu(load, body, message):
    for each in load(f"g (int32[k] x, int32[k] n) => (int32[k] y) {{ {body} }}"):
        with pytest.raises(RuntimeError, match=message):
            each(np.int32([0, 1]), np.int32([0, 2]))


def test_what_an_onnx_pass_writes_is_placed_as_a_loaded_model_is():
    class Normalize(tracer.OnnxPass):
        def run_transform(self, graph, is_main_graph):
            graph.node[0].op_type = "Softmax"

    x = np.float32([[1, np.nan], [2, 2]])
    assert_same(on_gpu(lambda x: np.exp(x), passes=[Normalize()])(x), np.float32([[np.nan, np.nan], [0.5, 0.5]]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_does_not_hang(load):
    f, (loaded, _) = on_gpu(layer), load("g (float[5,16] x) => (float[5,16] y) { y = Tanh(x) }")
    f(X, W)

    def call():
        with pytest.raises(tracer.ProviderError, match="spawn"):
            f(X, W)
        with pytest.raises(tracer.ProviderError, match="spawn"):
            loaded(X)

    child = multiprocessing.get_context("fork").Process(target=call)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
