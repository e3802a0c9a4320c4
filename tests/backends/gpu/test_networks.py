"""The parts of float32 networks stay on a GPU provider, and keep NumPy's NaNs and accuracy there."""

import runpy
import types
from pathlib import Path

import numpy as np
import onnx
import pytest
from comparing import assert_same
from foreign.on_gpu import CLOSE, RANDOM, W, X, on_gpu, ops_on
from graph_cases import K, M, N, Tolerance, assert_matches, build
from onnx import TensorProto

import tracer
from tracer import autograd, nn
from tracer.backends import providers
from tracer.backends.providers import CPU, WEBGPU
from tracer.backends.standard import Session

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.xdist_group("gpu")]


@pytest.fixture
def strays(gpu, monkeypatch, tmp_path):
    """Lists the values, in the models as onnxruntime runs them, that leave the device midway or are float64 arrays.

    CUDA has 64-bit integers, so it may compute indices and sizes that the host then reads.
    """
    paths, real = [], providers.runtime().SessionOptions

    def options():
        paths.append(tmp_path / f"{len(paths)}.onnx")
        made = real()
        made.optimized_model_filepath = str(paths[-1])
        return made

    def strays():
        graphs, found = [onnx.load(path).graph for path in paths if path.exists()], []
        assert graphs
        for graph in graphs:
            kinds = {x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)}
            fetched = [node.input[0] for node in graph.node if node.op_type == "MemcpyToHost"]
            found += [x for x in fetched if gpu == WEBGPU or kinds[x].elem_type == TensorProto.FLOAT]
            found += [name for name, x in kinds.items() if x.elem_type == TensorProto.DOUBLE and x.shape.dim]
        return found

    monkeypatch.setattr(providers.runtime(), "SessionOptions", options)
    return strays


def test_float64_arrays_count_as_strays(strays):
    assert_same(on_gpu(lambda x: (-x).astype("float64") + 1)(X), (-X).astype("float64") + 1)
    assert strays()


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)


def attention(x):
    return softmax(np.where(x[:, :1] > x[:, 1], -np.inf, x @ x.T / x.shape[1])) @ x


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3)))


def extremes(x):
    return x.max(axis=1), x.min(axis=1), x.max(axis=0), x.min(), x[:, :1].max(axis=1), x[:, :3].min(axis=1)


def searches(x):
    return x.argmax(axis=1), x.argmin(axis=1), x.argmax(axis=0), x.argmin()


def means(x):
    return x.mean(axis=1), x.mean(axis=0), x.mean(), x.std(axis=1, ddof=1), x.sum(axis=1)


def truths(x):
    return np.isnan(x), np.isfinite(x).all(axis=1), np.isinf(x).any(axis=1), (x > 1) | (x < 0), (x > 0) ^ (x > 1)


def with_specials(rows, columns):
    """Rows with a NaN at either end or twice, with infinities, and with both. The others are finite."""
    x, nan, inf = RANDOM.standard_normal((rows, columns), "float32"), np.nan, np.inf
    x[0, 0] = x[1, -1] = x[2, 5::7] = nan
    x[3, 2], x[4, 3], x[5], x[6] = inf, -inf, -inf, inf
    x[7, 2:4], x[8, 2:5] = (inf, -inf), (inf, -inf, nan)
    return x


@pytest.mark.parametrize("function", [softmax, layer_norm, attention, gelu, extremes, searches, means, truths])
@pytest.mark.parametrize(
    "sizes", [[(12, 1500)], pytest.param([(10, 20), (11, 300), (13, 2050)], marks=pytest.mark.slow)]
)
def test_float32_stays_on_the_device_and_keeps_nan(gpu, strays, function, sizes):
    # The negation puts the operand on the device, so that a node on the CPU would have to fetch it.
    f = on_gpu(lambda x: function(-x))
    for shape in sizes:
        for x in with_specials(*shape), RANDOM.standard_normal(shape, "float32"):
            with np.errstate(all="ignore"):
                assert_same(f(-x), function(x), rtol=1e-5, **CLOSE)
    assert not strays() and "Neg" in ops_on(gpu, f)
    assert len(sizes) > 1 or gpu != WEBGPU or ops_on(CPU, f) <= {"Cast"}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_nan_survives_extremes_of_any_float(dtype):
    x = with_specials(10, 40).astype(dtype)
    x[9] = np.finfo(dtype).max
    assert_same(on_gpu(lambda x: (extremes(x), searches(x)))(x), (extremes(x), searches(x)))


def test_masks_broadcast(strays):
    def logic(x):
        mask, row, column = -x > 0, -x[0] > 0, -x[:, :1] > 0
        return mask & row, mask & column, row | column, mask ^ row, np.where(column, row, mask)

    assert_same(on_gpu(logic)(W), logic(W))
    assert not strays()


def test_a_nan_survives_pools(gpu, strays):
    def pools(x):
        return nn.MaxPool2D(2)(-x), nn.AvgPool2D(2)(-x)

    x, f = with_specials(12, 12).reshape(1, 2, 6, 12), on_gpu(pools)
    x[0, 1, 4:, :2] = -np.inf
    windows = x.reshape(1, 2, 3, 2, 6, 2)
    with np.errstate(all="ignore"):
        assert_same(f(-x), (windows.max(axis=(3, 5)), windows.mean(axis=(3, 5))), **CLOSE)
    assert not strays() and {"MaxPool", "AveragePool"} <= ops_on(gpu, f)


@pytest.mark.slow
@pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "free"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *(((n,), (0,)) for n in (0, 1, 257, 1024, 1025, 2**20, 2**22 + 3)),
        *(((3, 100_003), (1,)), ((100_003, 3), (0,)), ((50, 3, 999), (0, 2)), ((70_001, 40), (1,))),
        *(((0, 2000), (1,)), ((0, 2000), (0,)), ((2000, 0, 3), (0, 1))),
    ],
    ids=str,
)
def test_a_long_sum_is_as_accurate_as_a_pairwise_one(gpu, strays, shape, axes, is_fixed):
    sizes = shape if is_fixed else (N, M, K)[: len(shape)]
    graph = build(lambda b, x: [b.emit("sum", b.emit("negative", x), axes=axes)], ("float32", sizes))
    session = Session(graph, "gpu")
    # Equal terms are the worst case: one `ReduceSum` of WebGPU's is off by 300 units for a million of them.
    for x in np.full(shape, 0.1, "float32"), RANDOM.random(shape, "float32"):
        exact = np.asarray(x.sum(axes, "float64"), "float32")
        assert_matches(session([-x])[0], exact, Tolerance(ulps=4, zero_signs=False))
    assert not strays() and {node.provider for node in session.placed() if node.op_type == "ReduceSum"} == {gpu}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_mean_of_no_terms_is_nan():
    f = on_gpu(lambda x: x[x > 9].mean())
    assert_same([f(X), f(X * 0 + 10)], [np.float32(np.nan), np.float32(10)], rtol=2**-22)


def test_a_long_sum_of_float16_is_taken_in_float32(strays):
    x = np.full(5000, 0.1, "float16")
    assert_same(on_gpu(lambda x: ((-x).sum(), (-x).mean()))(-x), (x.sum(), x.mean()))
    assert not strays()


@pytest.mark.slow
@pytest.mark.parametrize("count", [2**24 + 1, 2**25])
def test_a_mean_of_more_terms_than_float32_counts(strays, count):
    x = np.full(count, 0.1, "float32")
    assert_same(on_gpu(lambda x: (-x).mean())(-x), np.float32(0.1), rtol=4 * 2**-23)
    assert not strays()


@pytest.mark.slow
def test_gradients_of_means_over_free_sizes_stay_on_the_device(strays):
    gradient = tracer.grad(lambda x: np.maximum(layer_norm(-x), 0.5).mean(axis=1).var())
    f = on_gpu(gradient)
    for shape in (4, 30), (5, 40), (6, 50):
        x = RANDOM.standard_normal(shape, "float32")
        assert_same(f(x), tracer.function(gradient, strict=True)(x), rtol=1e-4, atol=1e-8)
    assert f.trace_count < 3 and not strays()


def test_float64_work_beside_a_mean_keeps_its_digits():
    def scaled(x, n):
        wide = x.astype("float64")
        return (wide * 1e-60).astype("float32"), (wide / 1e60).astype("float32"), wide / n, np.arctan(wide * 1e-30)

    x, n = np.float32([1e30, -3e29, np.inf]), np.array(3)
    got, want = on_gpu(scaled)(x, n), scaled(x, n)
    assert_same(got[:2], want[:2])
    assert_same(got[2:], want[2:], rtol=1e-15)


@pytest.mark.parametrize("mode", ["set", "add"])
def test_only_writes_that_cannot_repeat_run_on_the_device(gpu, mode):
    def write(x, rows, columns):
        y = x * 2
        if mode == "set":
            y[rows, columns] = x[:, 0]
        else:
            np.add.at(y, (rows, columns), x[:, 0])
        return y

    x, columns = with_specials(10, 16), np.array([0, 1, -16, 2, 15, 3, 3, -1, 7, 0])
    f = on_gpu(lambda x, columns: write(x, np.arange(len(x)), columns))
    assert_same(f(x, columns), write(x, np.arange(10), columns))
    assert "ScatterElements" in ops_on(gpu, f)
    with pytest.raises(IndexError, match="out of bounds"):
        f(x, columns + 1)
    # These count up too, but the negative ones name the same rows as the others.
    f = on_gpu(lambda x, columns: write(x, np.arange(-10, 10, 2), columns))
    with np.errstate(all="ignore"):
        assert_same(f(x, columns * 0), write(x, np.arange(-10, 10, 2), columns * 0))
    assert "ScatterElements" in ops_on(CPU, f)


def example(name):
    return types.SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "examples" / f"{name}.py")))


@pytest.mark.slow
def test_gpt2_stays_on_the_device(gpu, strays):
    gpt2, width = example("gpt2"), 320
    matrices = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    layers = {f"h.0.{name}": (rows * width, columns * width) for name, (rows, columns) in matrices.items()}
    layers |= {"wte": (50, width), "wpe": (16, width), "ln_f": (width,), "h.0.ln_1": (width,), "h.0.ln_2": (width,)}
    shapes = {f"{name}.weight": x for name, x in layers.items()} | {
        f"{name}.bias": x[-1:] for name, x in layers.items()
    }
    weights = {name: RANDOM.standard_normal(shape, "float32") / 8 for name, shape in shapes.items()}

    class OnDevice(gpt2.GPT2):
        forward = on_gpu(gpt2.GPT2.forward)

    ours, theirs = (kind(gpt2.Config(1, 4, width, 16, 1e-5), weights) for kind in (OnDevice, gpt2.GPT2))
    for tokens in map(np.array, ([1, 2, 3], [49], [0], [7, 8])):
        assert_same(ours.forward(tokens), theirs.forward(tokens), **CLOSE)
    assert not strays() and {"ReduceMax", "ReduceSum", "Exp", "Sqrt", "Tanh"} <= ops_on(gpu, OnDevice.forward)


def digits():
    images = np.random.default_rng(0).standard_normal((5, 1, 28, 28), "float32")
    return example("mnist_hooks").make_network(), nn.SoftmaxCrossEntropyLoss(), images, np.array([3, 0, 9, 3, 1])


def own_layers():
    layers = example("custom_layers")
    net = nn.HybridSequential(nn.Dense(5), layers.HybridMinMax(), layers.ScaledDense(5, [2.0]), nn.Dense(1))
    net.initialize(nn.init.Xavier())
    return net, nn.L2Loss(), W[:, :2].copy(), W[:, 0] - W[:, 1]


@pytest.mark.slow
@pytest.mark.parametrize("make", [digits, own_layers])
def test_the_example_networks_train_on_the_device(make, request):
    def trained(device):
        np.random.seed(0)
        net, loss, inputs, targets = make()
        net.collect_params().reset_ctx(device)
        net.hybridize(strict=True)
        first = np.asarray(net(inputs))
        trainer = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9})
        with autograd.record():
            losses = loss(net(inputs), targets)
        losses.backward()
        trainer.step(len(inputs))
        step = trainer.compile(net, loss, strict=True)
        return [first, *(np.asarray(step(inputs, targets)) for _ in range(2)), np.asarray(net(inputs))]

    want, strays = trained(tracer.cpu()), request.getfixturevalue("strays")
    assert_same(trained(tracer.gpu()), want, rtol=1e-4, **CLOSE)
    assert not strays()
