"""Functions as fused GPU kernels: on CUDA where there is a device, and else on the emulated grid."""

import gc
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import behaviours
import numpy as np
import pytest
from comparing import assert_same
from foreign.emulated_gpu import any_gpu, has_cuda, settings
from workloads import ARRAY, LOOP

import tracer
from tracer.backends.gpu import binding
from tracer.backends.kernels.cuda import threads
from tracer.backends.kernels.schedule.terms import Nest
from tracer.nn import operators

pytestmark = pytest.mark.xdist_group("gpu")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 700))
GRID, SERIAL, TRIP = "kernel on a grid", "kernel in one thread", "trip to the host"


@pytest.fixture(autouse=True)
def device():
    with any_gpu() as emulated:
        yield emulated


@pytest.fixture
def calls(device):
    """How often each of the driver's functions has been called."""
    if has_cuda():
        pytest.skip("only the emulated driver counts its calls")
    return device.counts


def fused(function, **options):
    return tracer.function(function, **settings(**options))


def parts(function):
    """The launches, trips and standard operators that `explain` lists."""
    lines = "".join(re.findall(r"nodes? on \w+.*:\n((?:  .*\n?)+)", function.explain()))
    found = re.findall(rf"({GRID}|{SERIAL}|{TRIP}|\b[A-Z]\w+)(?: \((\d+)\))?", lines)
    return sum((Counter({name: int(count or 1)}) for name, count in found), Counter())


def agrees(function, *arguments, **tolerance):
    compiled = fused(function)
    assert_same(compiled(*arguments), function(*arguments), **tolerance)
    return parts(compiled)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sqrt(abs(x)) * x[0] + x[:, :1],
        lambda x: x[1:-1, 1:-1] * 4 - x[2:, 1:-1] - x[:-2, 1:-1] - x[1:-1, 2:] - x[1:-1, :-2],
        lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1),
        lambda x: x.argmax(1) + (x > 0).sum(1),
        softmax,
    ],
    ids=["broadcasts", "a stencil", "edges", "rows", "softmax"],
)
def test_one_launch_does_it_all(function):
    assert agrees(function, X, rtol=1e-14) == {GRID: 1}


@pytest.mark.parametrize("shape", [(3, 5000), (5000, 3), (70, 33), (2100, 130), (1, 100_003), (257, 1025), (9, 40, 50)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint64", "int8"])
@pytest.mark.slow
def test_rows_columns_and_wholes_are_reduced(shape, dtype):
    def reductions(x):
        small = (x % 3).astype("float32")
        return [(x.max(axis), x.argmin(axis), small.sum(axis), (x > 100).any(axis)) for axis in (0, -1, None)]

    x = (RANDOM.integers(0, 2**64, shape, "uint64") if dtype == "uint64" else RANDOM.integers(-99, 102, shape)).astype(
        dtype
    )
    assert agrees(reductions, x).keys() <= {GRID, SERIAL}


def test_the_first_nan_and_the_first_extreme_are_found_by_a_group_of_threads():
    x = np.ones((6, 3000), "float32")
    x[1, [2999, 1500, 700]], x[2, [2999, 33]], x[3], x[4, 2999] = np.nan, 2, -np.inf, np.nan
    assert agrees(lambda x: (x.argmax(1), x.argmin(1), x.max(1)), x).keys() == {GRID}


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    x = np.full((2, 1 << 20), 0.1, "float32")
    want = np.float32(x.sum(1, "float64"))
    assert_same(fused(lambda x: x.sum(1))(x), want, rtol=4 * np.finfo("float32").eps)


def test_arithmetic_is_neither_contracted_nor_narrowed():
    a, b = X[:150], X[150:]
    agrees(lambda a, b, c: (a * b + c, a / b - c, np.sqrt(abs(a))), a, b, -(a * b) * (1 + 2**-50))
    agrees(lambda a: a * np.float32(1e-20) * np.float32(1e-20), a.astype("float32"))


def test_what_many_threads_need_is_computed_once(calls):
    found = agrees(lambda x: x[:, :50] - x[:40].max(0)[:50] * x[0].min(), X)
    assert found == {GRID: 3} and calls["cuLaunchKernel"] == 3


def test_products_and_convolutions_stay_the_providers():
    def network(x, w, images, kernel):
        return np.tanh(softmax(x @ w) @ w.T + 1), np.maximum(operators.Convolution(images, kernel, pad=1), 0)

    arrays = X[:64, :100], X[:100, :80] / 8, X[:8, :64].reshape(2, 4, 8, 8), X[:4, :36].reshape(4, 4, 3, 3)
    found = agrees(network, *(x.astype("float32") for x in arrays), atol=2e-5)
    assert found["MatMul"] == 2 and found["Conv"] == 1 and not found.keys() & {"Exp", "Tanh", "Max"}


def diffuse(u, dt, steps):
    t = 0.0
    for step in range(steps):
        u = u + dt * (np.roll(u, 1, 0) + np.roll(u, -1, 0) - 2 * u)
        if step % 10 == 0:
            u = u - u.max()
        t += dt
    return u, t


def test_a_time_loop_makes_no_trip_to_the_host(calls):
    assert TRIP not in agrees(diffuse, X[:64], 0.1, 50)
    assert calls["cuLaunchKernel"] >= 50 and not calls["cuStreamSynchronize"] and calls["AllocatorAlloc"] < 10


def test_the_checks_of_a_time_loop_are_read_once_at_its_end(calls):
    def follow(x, order, steps):
        u = x[0]
        for step in range(steps):
            u = u * 0.5 + x[order[step]]
        return u

    x, order = X.reshape(10, -1), RANDOM.integers(-10, 10, 40)
    f = fused(follow)
    assert_same(f(x, order, 40), follow(x, order, 40))
    assert calls["cuLaunchKernel"] >= 40 and calls["cuStreamSynchronize"] == 1
    for bad in np.where(np.arange(40) == 7, 2**40, order), order[:39]:
        with pytest.raises(IndexError, match="out of bounds"):
            f(x, bad, 40)


def test_a_loop_ends_on_a_number_that_the_device_holds():
    def settle(x):
        while abs(x).max() > 0.5:
            x = x * 0.5
        return x

    assert agrees(settle, X)[TRIP] == 1


def test_a_failed_check_ends_a_loop_that_would_go_on_for_ever():
    def walk(x, index, limit):
        t = 0.0
        while t < limit:
            x, index, t = x + x[index], index + 1, t + 1
        return x

    with pytest.raises(IndexError, match="out of bounds"):
        fused(walk)(X[:3].ravel(), np.arange(2100) // 2 + 1040, np.inf)


def test_independent_steps_get_a_thread_each():
    def orbits(xs, ys, table):
        counts = np.zeros((len(ys), len(xs)), int)
        for i in range(len(ys)):
            for j in range(len(xs)):
                z, n = 0.0, 0
                while n < 20 and abs(z) < 2:
                    z, n = z * z + xs[j] * ys[i], n + 1
                counts[i, j] = table[n]
        return counts

    found = agrees(orbits, X[0], X[1, :90], np.arange(21))
    assert found == {GRID: 2}
    with pytest.raises(IndexError, match="out of bounds"):
        fused(orbits)(X[0], X[1, :90], np.arange(20))


def test_nested_loops_may_have_any_counts(monkeypatch):
    def fill(x, rows, columns):
        out = np.zeros(x.shape)
        for i in range(rows):
            for j in range(columns):
                out[i, j] = np.sqrt(abs(x[i, j]))
        return out

    monkeypatch.setattr(threads, "_MOST_THREADS", 1000)
    f = fused(fill)
    for counts in (300, 700), (299, 3), (0, 2**50), (5, -1):
        assert_same(f(X, *counts), fill(X, *counts))
    assert GRID in parts(f) and SERIAL not in parts(f)
    with pytest.raises(IndexError, match="out of bounds"):
        f(X, 2**32, 2**32)


def test_a_failed_check_ends_the_loops_of_other_threads():
    def spin(table, index, counts):
        out = np.zeros(len(index))
        for i in range(len(index)):
            total = table[index[i]]
            for _ in range(counts[i]):
                total = np.sin(total)
            out[i] = total
        return out

    index, counts = np.zeros(3000, int), np.ones(3000, int)
    assert agrees(spin, X[0], index, counts, rtol=1e-15).keys() == {GRID}
    index[0], counts[1] = 700, 2**60
    with pytest.raises(IndexError, match="out of bounds"):
        fused(spin)(X[0], index, counts)


@pytest.mark.slow
def test_python_exits_while_a_daemon_thread_is_in_a_time_loop(tmp_path):
    program = """if True:
        import threading, time, numpy as np, tracer
        from foreign.emulated_gpu import any_gpu, settings

        def spin(x, steps):
            for _ in range(steps):
                x = np.sin(np.roll(x, 1)) + 1
            return x

        (device := any_gpu()).__enter__()
        (f := tracer.function(spin, **settings()))(np.ones(3000), 2), f(np.ones(3000), 3)
        threading.Thread(target=f, args=(np.ones(3000), 10**12), daemon=True).start()
        time.sleep(0.5)
    """
    (script := tmp_path / "spin.py").write_text(program)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, script], env=environment, timeout=60).returncode == 0


def test_writes_through_repeated_indices_land_in_order():
    def scatter(index, x):
        last, total, count = np.zeros((5, x.shape[1])), np.zeros((5, x.shape[1])), np.zeros(5, int)
        last[index] = x
        np.add.at(total, index, x)
        np.maximum.at(count, index, (x[:, 0] * 1e9).astype(int))
        return last, total, count, np.bincount(np.tile(index, 100), minlength=5)

    assert not agrees(scatter, RANDOM.integers(0, 5, 300), X).keys() & {"ScatterElements", "ScatterND"}


@pytest.mark.parametrize(
    ("owner", "name", "fault", "test"),
    [
        (threads, "_barrier", lambda fn: None, lambda: test_one_launch_does_it_all(softmax)),
        (threads, "member", lambda fn, width: fn.constant(0), lambda: test_one_launch_does_it_all(softmax)),
        (Nest, "is_independent", lambda nest, variable: True, test_writes_through_repeated_indices_land_in_order),
    ],
    ids=["no barriers", "one thread's steps for all", "a scatter in any order"],
)
def test_the_emulated_grid_shows_a_fault_between_threads(calls, monkeypatch, owner, name, fault, test):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=r"Mismatched|nan location"):
        test()


def test_what_has_no_kernel_runs_between_them(capsys):
    def mixed(x):
        y = np.sort(x * 2, axis=1)[:, :3] + 1
        print(y.shape, y.max() > 0)
        return np.cumsum(x.ravel() > 0)[::1000], (y / 3)[y < -5] * 1j

    assert {GRID, "TopK"} <= agrees(mixed, X).keys()
    assert capsys.readouterr().out == "(300, 3) False\n" * 2


def test_sizes_may_change_and_be_zero():
    def centred(x):
        return x - x.sum(1, keepdims=True), x.sum(0), x[x > 0]

    f = tracer.function(centred, input_signature=[tracer.Spec(("n", "m"), "int64")], **settings())
    for rows, columns in (300, 700), (0, 5), (5, 0), (1, 1), (3, 600):
        x = (X[:rows, :columns] * 9).astype(int)
        assert_same(f(x), centred(x))


def test_threads_share_a_function_and_results_outlive_it():
    f = fused(softmax, keep_on_device=True)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(f, [X[:20] * n for n in range(12)]))
    del f
    gc.collect()
    assert_same([*map(np.asarray, results)], [softmax(X[:20] * n) for n in range(12)], rtol=1e-14)


def test_a_function_that_is_dropped_unloads_its_kernels(calls):
    gc.collect()
    before = calls["cuModuleUnload"]
    agrees(softmax, X[:9], rtol=1e-14)
    gc.collect()
    assert calls["cuModuleUnload"] - before == calls["cuModuleLoadData"] == 1


def test_an_error_of_the_driver_is_reported(device, calls, monkeypatch):
    monkeypatch.setattr(device, "cuLaunchKernel", lambda *_: 719)
    with pytest.raises(Exception, match="unspecified launch failure"):
        fused(softmax)(X)
    monkeypatch.setattr(device, "cuModuleLoadData", lambda *_: 218)
    with pytest.raises(tracer.ProviderError, match="cuModuleLoadData, with error 218"):
        fused(lambda x: x + 1)(X)


def test_a_missing_linker_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(tracer.ProviderError, match=r"gpu_kernels.*pip install ziglang"):
        binding._library.__wrapped__()


@pytest.mark.slow
@pytest.mark.parametrize("name", ARRAY | LOOP)
def test_a_benchmark_program_agrees_with_numpy(name):
    function, make = (ARRAY | LOOP)[name]
    got, want = fused(function)(*make()), function(*make())
    for a, b in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
        assert_same(a, b, atol=(1e-5 if b.dtype == np.float32 else 1e-10) * abs(b).max())


CASES = {name.removeprefix("case_") for name in vars(behaviours) if name.startswith("case_")}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(CASES - behaviours.FALLS_BACK.keys() - {"fork_after_call"}))
def test_a_behaviour_holds(name):
    getattr(behaviours, f"case_{name}")(fused)
