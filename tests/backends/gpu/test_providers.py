"""Functions on a real GPU provider: CUDA where there is one, or else WebGPU. See the fixture `gpu`."""

import functools
import multiprocessing
import re
import runpy
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import behaviours
import numpy as np
import onnx
import pytest
from comparing import assert_same
from graph_cases import K, M, N, Tolerance, assert_matches, build, specialized
from onnx import TensorProto
from onnx_text import model
from primitive_cases import cases
from workloads import ARRAY, LOOP

import tracer
from tracer import autograd, nn
from tracer.api.device_put import device_put
from tracer.backends import providers
from tracer.backends.devices import DeviceArray
from tracer.backends.providers import CPU, WEBGPU
from tracer.backends.standard import Session
from tracer.ir import run

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.xdist_group("gpu")]

on_gpu = functools.partial(tracer.function, strict=True, providers="gpu")
KEEP = {"keep_on_device": True}
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((5, 16), "float32"), RANDOM.standard_normal((16, 16), "float32") / 4
# Sums of 16 float32 terms near 1. TF32 would be off by 1e-3.
CLOSE = {"atol": 1e-5}


def ops_on(provider, function):
    """The operators that `explain` shows under a provider."""
    sections = re.findall(rf"nodes? on {provider}.*:\n((?:  .*\n?)+)", function.explain())
    return set(re.findall(r"\b[A-Z]\w+", "".join(sections)))


@pytest.fixture
def transfers(monkeypatch):
    """The shapes of the arrays that are handed to onnxruntime on the host, and of those that are fetched."""
    seen, runtime = [], providers.runtime()

    def spy(owner, name, shapes):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: (seen.extend(shapes(*args)), real(*args))[1])

    spy(runtime.OrtValue, "ortvalue_from_numpy", lambda x, *_: [x.shape])
    spy(runtime.OrtValue, "numpy", lambda value: [tuple(value.shape())])
    spy(runtime.IOBinding, "bind_cpu_input", lambda _, __, x: [x.shape])
    spy(runtime.InferenceSession, "run", lambda *args: [x.shape for x in args[2].values() if type(x) is np.ndarray])
    return seen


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


def layer(x, w):
    return np.tanh(x @ w + 1)


def test_a_layer_runs_wholly_on_the_device(gpu):
    f = on_gpu(layer)
    assert_same(f(X, W), layer(X, W), **CLOSE)
    assert ops_on(gpu, f) & {"Gemm", "MatMul"} and "Tanh" in ops_on(gpu, f) and not ops_on(CPU, f)
    assert f"test_providers.py:{layer.__code__.co_firstlineno + 1}  " in f.explain()
    assert {step.provider for step in f.profile(X, W).steps} == {gpu}


def test_options_reach_the_provider(gpu):
    with pytest.raises(tracer.ProviderError, match="did not load"):
        on_gpu(layer, providers=[(gpu, {"device_id": 99}), "cpu"])(X, W)
    assert_same(on_gpu(layer, providers=(gpu, {"device_id": 0}))(X, W), layer(X, W), **CLOSE)


def test_explain_says_when_the_device_is_left_idle(gpu):
    if gpu != WEBGPU:
        pytest.skip("CUDA has float64")
    f = on_gpu(lambda x: x * x)
    assert_same(f(np.arange(3.0)), np.arange(3.0) ** 2)
    assert "No node runs on the device" in f.explain() and ops_on(CPU, f) == {"Mul"}


def test_results_and_weights_stay_on_the_device(transfers):
    w, fixed = device_put(W), tracer.constant(W.T)
    f = on_gpu(lambda x: layer(x, w) @ fixed, options=KEEP)
    x = f(device_put(X, "gpu"))
    assert transfers == [X.shape, W.shape]
    x = f(f(x))
    assert transfers == [X.shape, W.shape] and f.trace_count == 1
    assert type(x) is DeviceArray and x.device == w.device != "cpu"
    del f
    want = functools.reduce(lambda x, _: layer(x, W) @ W.T, range(3), X)
    assert_same([np.asarray(x), tracer.function(lambda x: x * 1)(x)], [want, want], atol=1e-4)
    assert transfers == [X.shape, W.shape, X.shape]


def test_weights_are_uploaded_once_around_a_print(gpu, transfers, capsys):
    w, fixed = device_put(W), tracer.constant(W.T)

    @on_gpu(options=KEEP)
    def f(x):
        for step in range(2):
            x = x @ w
            print(step, x.shape)
        return x @ fixed

    results = [f(X), f(X)]
    assert transfers.count(W.shape) == 2 and results[1].device != "cpu"
    assert_same(np.asarray(results[1]), X @ W @ W @ W.T, **CLOSE)
    assert capsys.readouterr().out == "0 (5, 16)\n1 (5, 16)\n" * 2
    assert "MatMul" in ops_on(gpu, f)


def test_results_of_every_kind_can_be_kept():
    def mixed(x, n):
        y = x * 2
        return y, y, x[:0] + 1, y > 0, n + 1, n[::2] * 0.5, y * 1j, np.ones(3, "float32"), x.astype("float16")

    n = np.array([2**40, -1, 7])
    for arguments in (X.T[::2], n), device_put((X, n), "gpu"):
        got = on_gpu(mixed, options=KEEP)(*arguments)
        assert {type(x) for x in got} == {DeviceArray}
        assert_same(tuple(map(np.asarray, got)), mixed(*map(np.asarray, arguments)))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_index_out_of_range_raises(gpu, dtype):
    def take(x, index, times):
        total = x[index] * 2
        for _ in range(times):
            total = total + x[index + 1]
        return total

    f = on_gpu(take)
    assert_same(f(X, np.array([-5, 3], dtype), 3), take(X, np.array([-5, 3]), 3))
    assert "Gather" in ops_on(gpu, f) and "would not stop at a failed check" in f.explain()
    for index in 5, -6, 4, *[2**32] * (dtype == "int64"):
        with pytest.raises(IndexError, match="out of bounds"):
            f(X, np.array([0, index], dtype), 3)


def test_integers_keep_all_their_bits():
    def mix(n, x, index):
        moved = np.concatenate([n[index], n[::2]]).reshape(-1, 1).T
        return moved * 3 + 1, np.where(x > 0, n, -n), n.astype("float32"), (x * 2**40).astype("int64"), n // 7, n.max()

    arguments = np.array([2**40 + 1, -(2**62), 5]), np.array([1.5, -1, 3], "float32"), np.array([1, 0])
    assert_same(on_gpu(mix)(*arguments), mix(*arguments))
    a, b = np.array([1, -7, -(2**31)], "int32"), np.array([0, 2, -1], "int32")
    with np.errstate(all="ignore"):
        assert_same(on_gpu(lambda a, b: (a // b, a % b))(a, b), (a // b, a % b))


def test_what_webgpu_gets_wrong_is_right():
    def edges(x, grid, index):
        scattered = np.zeros(2, "float32")
        scattered[index] = np.arange(index.size, dtype="float32")
        powers = x**-3.0, x**2.5, x**3, x**6, 2**x
        empty = grid[:0].max(axis=1), np.broadcast_to(grid.astype("uint8")[0, 0], (2, 3)) + 1
        return np.tanh(x), np.arccosh(x), np.arcsinh(x), powers, grid[4:0:-2, 9::-3], scattered, empty

    x = np.array([np.nan, 0, -np.inf, np.inf, -2, -2e4, 1e25, 3], "float32")
    arguments = x, abs(X), np.arange(3000) % 2
    with np.errstate(all="ignore"):
        assert_same(on_gpu(edges)(*arguments), edges(*arguments), rtol=1e-5)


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


def test_a_quotient_may_be_narrowed_after_a_print(capsys):
    def shares(w, counts):
        each = w / counts
        print(each.shape, each[0, 0] > 100)
        return each.astype("float32")

    assert_same(on_gpu(shares)(W, np.arange(1, 17)), shares(W, np.arange(1, 17)))
    assert capsys.readouterr().out == "(16, 16) False\n" * 2


def test_a_product_over_no_terms_is_zero():
    def positive_part(x, w):
        return x[:, x[0] > 0] @ w[x[0] > 0] + 1

    f = on_gpu(positive_part)
    for x in X, -abs(X):
        assert_same(f(x, W), positive_part(x, W), **CLOSE)


def test_loops_branches_and_gradients(gpu):
    def settle(x, w):
        while abs(x).max() > 0.5:
            x = layer(x, w) * 0.4 if x[0, 0] > 0 else x * -0.5
        return x

    f = on_gpu(settle)
    assert_same(f(X, W), settle(X, W), **CLOSE)
    assert "Tanh" in ops_on(gpu, f)
    gradient = on_gpu(tracer.grad(lambda w, x: layer(x, w).sum()))
    assert_same(gradient(device_put(W), X), X.T @ (1 - layer(X, W) ** 2), **CLOSE)
    assert "MatMul" in ops_on(gpu, gradient)


FIXED = tracer.constant(W)


def both_sides_on_the_cpu(x):
    return np.sinh(x) if x.sum() > 0 else np.cosh(x)


def a_side_reads_what_the_device_made(x):
    y = x * 0.5
    return (np.sinh(y) if x.sum() > 0 else y + 1) * 2


def a_branch_in_a_loop(x):
    for _ in range(int(abs(x[0, 0]) * 0) + 3):
        x = x * -0.5
        x = np.arcsinh(x) if x.sum() > 0 else x * 2
    return x


def a_number_read_on_both_providers(x):
    return x * 2.5 if x.sum() > 0 else abs(x) ** 2.5


def a_weight_read_on_both_providers(x):
    return x * FIXED if x.sum() > 0 else (abs(x) + 1) ** FIXED


@pytest.mark.parametrize(
    "function",
    [
        both_sides_on_the_cpu,
        a_side_reads_what_the_device_made,
        a_branch_in_a_loop,
        a_number_read_on_both_providers,
        a_weight_read_on_both_providers,
    ],
)
@pytest.mark.parametrize("options", [{}, KEEP], ids=["fetched", "kept"])
def test_a_branch_may_leave_the_device(function, options):
    f = on_gpu(function, options=options)
    for x in W.T.copy(), -W.T.copy(), W * 2:
        assert_same(np.asarray(f(x)), function(x), **CLOSE)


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


@pytest.mark.parametrize("name", providers.WEBGPU_RELEASES)
@pytest.mark.parametrize("tested", [("0.1", "0.2"), ("90.0", "91.0")], ids=["newer", "older"])
def test_an_untested_release_is_refused(gpu, monkeypatch, name, tested):
    if gpu != WEBGPU:
        pytest.skip("only WebGPU's releases are bounded")
    monkeypatch.setitem(providers.WEBGPU_RELEASES, name, tested)
    monkeypatch.setattr(providers._Process, "probes", {})
    monkeypatch.delenv("TRACER_UNTESTED_WEBGPU", raising=False)
    with pytest.raises(tracer.ProviderError, match=rf"with {name} \d.* not been tested.*pip install"):
        on_gpu(layer)(X, W)
    monkeypatch.setenv("TRACER_UNTESTED_WEBGPU", "1")
    assert_same(on_gpu(layer)(X, W), layer(X, W), **CLOSE)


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


def test_threads_share_the_device():
    functions = on_gpu(layer, options=KEEP), on_gpu(layer)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: np.asarray(functions[n % 2](device_put(X * n, "gpu"), W)), range(40))
        assert_same(list(results), [layer(X * n, W) for n in range(40)], atol=1e-4)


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


def in_float32(value):
    return value.astype("float32") if getattr(value, "dtype", None) == np.float64 else value


# Each step of a loop takes milliseconds on lavapipe.
SHRINK = {
    "tridiagonal": lambda *vectors: tuple(vector[:50] for vector in vectors),
    "runge_kutta": lambda state, dt, steps: (state, dt, 100),
    "diffuse": lambda u, steps: (u, 20),
    "cholesky": lambda a: (a[:12, :12].copy(),),
    "escape_times": lambda xs, ys, limit: (xs[::60].copy(), ys[::60].copy(), 20),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ARRAY | LOOP)
def test_a_benchmark_program_agrees_with_numpy(name):
    function, make = (ARRAY | LOOP)[name]
    ours, theirs = ([*map(in_float32, SHRINK.get(name, lambda *x: x)(*make()))] for _ in range(2))
    got, want = on_gpu(function)(*ours), function(*theirs)
    for a, b in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
        # WebGPU's specification allows sin and cos an absolute error of 2**-11.
        assert_same(a, b, atol=2**-11 * abs(b).max())


CASES = {name.removeprefix("case_") for name in vars(behaviours) if name.startswith("case_")}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(CASES - behaviours.FALLS_BACK.keys() - {"fork_after_call"}))
def test_a_behaviour_holds(name):
    getattr(behaviours, f"case_{name}")(on_gpu)


# Functions whose accuracy is the device's own, which docs/providers.md states.
INEXACT = {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"}
# By the bytes of a float: the relative and the absolute error. float16 is computed in float32, and so may round the
# other way.
ERRORS = {2: (2**-10, 1e-5), 4: (1e-4, 1e-5), 8: (1e-13, 1e-14)}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"])
def test_primitives_agree_with_the_interpreter(dtype):
    left_out = () if dtype == "float64" else INEXACT
    for case in (x for x in cases() if dtype in x.id.split("-") and x.id.split("-")[0] not in left_out):
        session = Session(case.graph, "gpu")
        for arguments in case.arguments[:8]:
            with np.errstate(all="ignore"):
                # WebGPU reads subnormal numbers as zero.
                arrays = [np.where(abs(x) < 2.0**-126, x * 0, x) if x.dtype == "float32" else x for x in arguments]
            # A call fixes sizes of 0, and these operators are only kept from empty arrays that are known to be.
            is_fixed = re.match("(max|min|matmul|convolution|pooling)-", case.id) and not all(x.size for x in arrays)
            loaded = Session(specialized(case, arrays).graph, "gpu") if is_fixed else session
            for got, want in zip(loaded(arrays), run(case.graph, *arrays), strict=True):
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(got, want, *ERRORS[want.itemsize], strict=True, err_msg=case.id)
                else:
                    np.testing.assert_array_equal(got, want, strict=True, err_msg=case.id)
