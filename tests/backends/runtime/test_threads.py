"""Loops whose steps run on several threads, and the pool that runs them."""

import ctypes
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from comparing import check

import tracer
from tracer.backends.kernels.cpu.abi import POOL_DELAY
from tracer.backends.runtime.library import library

N = 700


def square():
    return np.random.default_rng(0).integers(-4, 5, (N, N)).astype(float)


def rows(a):
    for i in range(N):
        for j in range(1, N):
            a[i, j] += a[i, j - 1]


def triangles(a):
    out = np.zeros_like(a)
    for i in range(N):
        out[i:, i] = out[i, i:] = np.cumsum(a[i, i:])
    return out


def pairs_of_rows(a):
    for i in range(N // 2):
        a[2 * i] = np.cumsum(a[2 * i + 1])


def reads_an_earlier_row(a):
    for i in range(1, N):
        a[i] = np.cumsum(a[i - 1]) % 7


def reads_a_later_row(a):
    for i in range(N - 1):
        a[i] = np.cumsum(a[i + 1]) % 7


def overlapping_writes(a):
    for i in range(N - 1):
        a[i : i + 2] = i


def mirrored(a):
    for i in range(N):
        a[i] = np.cumsum(a[:, i]) % 7


def computed_rows(a):
    for i in range(N):
        a[int(a[i, 0])] += 1


def carries_a_total(a):
    total = 0.0
    for i in range(N):
        total += a[i].max()
        a[i] = total


def reuses_a_row(a):
    work = np.zeros(N)
    for i in range(N):
        work[i] = a[i, 0]
        a[i] = np.cumsum(work)


def is_threaded(function, *arguments):
    return "on all threads" in tracer.function(function, strict=True).explain(*arguments)


@pytest.mark.parametrize("function", [rows, triangles, pairs_of_rows])
def test_independent_steps_are_shared(function):
    check(function, (square(),))
    assert is_threaded(function, square())


@pytest.mark.parametrize(
    "function",
    [
        reads_an_earlier_row,
        reads_a_later_row,
        overlapping_writes,
        mirrored,
        computed_rows,
        carries_a_total,
        reuses_a_row,
    ],
)
def test_steps_that_depend_on_one_another_stay_in_order(function):
    check(function, (square(),))
    assert not is_threaded(function, square())


@pytest.mark.slow
def test_a_check_that_fails_on_any_thread_raises():
    def chase(table):
        ends = np.zeros(len(table), int)
        for i in range(len(table)):
            for _ in range(500):
                ends[i] = table[ends[i] + i % 2]
        return ends

    table = np.arange(4000)
    broken = table.copy()
    broken[300] = 10**6
    check(chase, (table,), (broken,), (table,), raises=IndexError)
    assert is_threaded(chase, table)


def test_indices_that_are_all_alike_lose_no_update():
    def total(v):
        out = np.zeros(3)
        np.add.at(out, np.ones(len(v), int), v)
        return out

    check(total, (square().ravel(),))


def test_callers_share_the_pool():
    def sweep(a):
        for _ in range(20):
            a = (a + a[::-1]) % 11
        return a

    compiled, arrays = tracer.function(sweep, strict=True), [square()[:200] + n for n in range(6)]
    with ThreadPoolExecutor(3) as threads:
        for got, array in zip(threads.map(compiled, arrays), arrays):
            np.testing.assert_array_equal(got, sweep(array))


def test_ctrl_c_stops_every_thread_and_a_forked_child_has_threads_again(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
        import os, signal, threading, numpy as np, tracer

        @tracer.function(strict=True)
        def settle(x):
            for i in range(len(x)):
                while x[i] > 1:
                    x[i] = np.sqrt(x[i]) * 0.999

        signal.signal(signal.SIGINT, signal.default_int_handler)
        settle(np.full(50_000, 9.0))
        assert "on all threads" in settle.explain()
        for endless in (0, 30_000, slice(None)):
            x = np.full(50_000, 9.0)
            x[endless] = np.inf
            try:
                threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
                settle(x)
            except KeyboardInterrupt:
                print("stopped", flush=True)
        if hasattr(os, "fork") and not os.fork():
            settle(x := np.full(50_000, 9.0))
            os._exit(int(x.max() > 1))
        print(os.wait()[1] if hasattr(os, "fork") else 0)
        """)
    )
    environment = os.environ | {"TRACER_NUM_THREADS": "3"}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60, env=environment)
    assert (done.returncode, done.stdout.split()) == (0, ["stopped"] * 3 + ["0"]), done.stderr


def test_results_do_not_depend_on_how_far_apart_the_cores_are():
    def smooth(u):
        total = 0.0
        for _ in range(300):
            u[1:-1] = (u[:-2] + u[2:]) / 2.1
            total += (u * u).sum()
        return total

    compiled, u = tracer.function(smooth, strict=True), np.random.default_rng(0).random((150, 150))
    delay, totals = ctypes.c_int64.from_address(library().launcher.pool.address + 8 * POOL_DELAY), set()
    for nanoseconds in (0, 100, 400):
        delay.value = nanoseconds
        totals.add(compiled(u.copy()))
    assert len(totals) == 1
    np.testing.assert_allclose(totals.pop(), smooth(u), rtol=1e-13)
