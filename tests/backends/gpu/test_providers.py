"""Functions on a real GPU provider: CUDA where there is one, or else WebGPU. See the fixture `gpu`."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import behaviours
import numpy as np
import pytest
from comparing import assert_same
from foreign.on_gpu import CLOSE, KEEP, W, X, layer, on_gpu, ops_on
from graph_cases import specialized
from primitive_cases import cases
from workloads import ARRAY, LOOP

import tracer
from tracer.api.device_put import device_put
from tracer.backends import providers
from tracer.backends.devices import DeviceArray
from tracer.backends.providers import CPU, WEBGPU
from tracer.backends.standard import Session
from tracer.ir import run

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.xdist_group("gpu")]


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


def test_a_layer_runs_wholly_on_the_device(gpu):
    f = on_gpu(layer)
    assert_same(f(X, W), layer(X, W), **CLOSE)
    assert ops_on(gpu, f) & {"Gemm", "MatMul"} and "Tanh" in ops_on(gpu, f) and not ops_on(CPU, f)
    assert f"on_gpu.py:{layer.__code__.co_firstlineno + 1}  " in f.explain()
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


def test_threads_share_the_device():
    functions = on_gpu(layer, options=KEEP), on_gpu(layer)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: np.asarray(functions[n % 2](device_put(X * n, "gpu"), W)), range(40))
        assert_same(list(results), [layer(X * n, W) for n in range(40)], atol=1e-4)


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
