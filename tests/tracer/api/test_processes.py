"""Imports, threads, forks and memory."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from platforms import on_linux, on_posix
from scripts import run_script

import tracer
from tracer.backends.kernels.llvm.jit import host_target
from tracer.backends.settings import thread_count


@pytest.mark.slow
def test_names_are_imported_when_first_used_even_by_traced_code(tmp_path):
    text = """
        def loaded(*names):
            return sum(name in sys.modules for name in names)

        print(loaded("tracer.api.decorator", "tracer.ir", "llvmlite"), "grad" in dir(tracer), hasattr(tracer, "grade"))

        @tracer.function(strict=True)
        def slope(x):
            return tracer.grad(lambda x: x * x)(x)

        print(slope(np.float64(3)), loaded("onnx", "onnx_ir", "onnxruntime"))
        from tracer import *
        print(all(globals()[name] is getattr(tracer, name) for name in tracer.__all__), vmap.__name__, ir.__name__)
    """
    assert run_script(tmp_path, text) == ["0", "True", "False", "6.0", "0", "True", "vmap", "tracer.ir"]


def test_threads_that_make_the_first_call_together_share_one_trace():
    function, gate = tracer.function(lambda x: x * x - 5, strict=True), threading.Barrier(8)

    def call(n):
        gate.wait()
        return [function(np.full(9, n))[0] for _ in range(20)]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, range(8))) == [[n * n - 5] * 20 for n in range(8)]
    assert function.trace_count == 1


def test_python_runs_while_a_kernel_does():
    @tracer.function(strict=True)
    def count(progress, limit):
        for i in range(limit):
            progress[i % 2] = np.sqrt(progress[1 - i % 2] + i)

    count(progress := np.zeros(2), 2)
    seen = set()
    with ThreadPoolExecutor(1) as thread:
        # Holding the GIL, it would show only the first value and the last. This thread may miss a round.
        for _ in range(50):
            progress[:] = 0
            call = thread.submit(count, progress, 2_000_000)
            while not call.done():
                seen.add(float(progress[0]))
            call.result()
            if len(seen) > 5:
                break
    assert len(seen) > 5


@on_linux
def test_the_number_of_threads_follows_the_environment_and_then_the_affinity(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 2, 5})
    monkeypatch.setenv("TRACER_NUM_THREADS", "7")
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    counts = [thread_count()]
    for name in ("TRACER_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name)
        counts.append(thread_count())
    assert counts == [7, 5, 3]


@on_linux
@pytest.mark.slow
def test_a_hundred_functions_share_one_pool_that_sleeps_and_leaves_onnxruntime_usable(tmp_path):
    text = """
        def states():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return {open(f"/proc/self/task/{n}/stat").read().rpartition(")")[2].split()[0] for n in others}

        x, functions = np.ones(1_000_000), [tracer.function(lambda x: x * 2 + 1, strict=True) for _ in range(100)]
        assert all(function(x)[-1] == 3 for function in functions)
        print(threads())
        while states() != {"S"}:
            time.sleep(0.01)
        functions[0].export("model.onnx", x)
        import onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")
        print(session.run(None, {"x": x})[0][-1], functions[0](x)[-1])
    """
    wanted = "4" if host_target().has_tuned_products else "7"
    assert run_script(tmp_path, text, TRACER_NUM_THREADS=4) == [wanted, "3.0", "3.0"]


FORKS = """
    import itertools, signal

    @tracer.function(strict=True)
    def sweep(x, steps):
        for _ in range(steps):
            x = (x + x[::-1]) / 2
        return x.sum()

    @tracer.function(strict=True)
    def walk(steps):
        total = 0.0
        for _ in range(steps):
            total += np.random.random()
        return total

    def compile_one(n):
        assert tracer.function(lambda x: x[:n].sum() + x[n], strict=True)(np.ones(n + 1)) == n + 1

    def keep(work):
        threading.Thread(target=lambda: [0 for n in itertools.count(2) if work(n) is ...], daemon=True).start()

    large, small = np.ones(500_000), np.ones(900)
    sweep(large, 2), sweep(small, 2), walk(2)
    keep(lambda n: sweep(large, 200))
    keep(lambda n: sweep(small, 2))
    keep(lambda n: walk(1_000_000))
    keep(lambda n: compile_one(n) or time.sleep(0.01))
    for _ in range(int(sys.argv[1])):
        time.sleep(0.02)
        if not os.fork():
            signal.alarm(100)
            assert sweep(large, 3) == len(large) and 0 < walk(9) < 9
            compile_one(7)
            sys.exit()
        print(os.wait()[1], flush=True)
"""


@pytest.mark.parametrize("forks", [1, pytest.param(4, marks=pytest.mark.slow)])
@pytest.mark.slow
@on_posix
def test_a_fork_and_an_exit_are_clean_while_other_threads_call_draw_and_compile(tmp_path, forks):
    assert run_script(tmp_path, FORKS, str(forks), TRACER_NUM_THREADS=3) == ["0"] * forks


@on_linux
@pytest.mark.slow
def test_memory_is_flat_over_calls_and_a_huge_call_leaves_none_behind(tmp_path):
    text = """
        @tracer.function(strict=True)
        def busy(x):
            y = np.cumsum(x)
            return y[y > 3] + np.random.random(), np.sort(y)[0]

        @tracer.function(strict=True)
        def huge(n):
            y = np.cumsum(np.arange(n))
            return (y - y[::-1]).max()

        x = np.ones(100)
        for count in (2000, 100_000):
            before = megabytes()
            for _ in range(count):
                busy(x)
        print(megabytes() - before)
        huge(100), huge(200)
        before, n = megabytes(), 50_000_000
        assert huge(n) == n * (n - 1) // 2
        import resource
        print(megabytes() - before, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - before)
    """
    growth, kept, peak = map(float, run_script(tmp_path, text))
    assert growth < 1 and kept < 30 and peak > 300


@on_linux
@pytest.mark.slow
def test_memory_is_flat_over_functions_made_and_dropped(tmp_path):
    text = """
        import gc

        for numbers in (range(100), range(100, 1100)):
            gc.collect()
            before = megabytes()
            for n in numbers:
                exec(f"def f(x): return x[1] + {n}")
                assert tracer.function(f, strict=True)(np.ones(2)) == n + 1
        gc.collect()
        print(megabytes() - before)
    """
    (growth,) = run_script(tmp_path, text, TRACER_CACHE_MB=0)
    # llvmlite's pass builder leaks 1.5 kB a compilation. With the allocators' slack, about 3.5 MB is usual.
    assert float(growth) < 6


@pytest.mark.slow
def test_only_the_memory_of_dropped_results_is_used_again(tmp_path):
    text = """
        import gc, pickle, resource

        @tracer.function(strict=True)
        def run(x):
            return x + 1, x * 2

        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        x = np.ones(5_000_000)
        run(x[:9]), run(x[:10])
        start = megabytes()
        run(x)
        print(megabytes() - start)
        held = [(run(x * n), n) for n in range(12)]
        assert all((a == n + 1).all() and (b == 2 * n).all() for (a, b), n in held)
        (a, b), _ = held[3]
        assert a.flags.owndata and a.base is None and np._core.multiarray.get_handler_name() == "default_allocator"
        del held
        print(megabytes() - start)
        before = faults()
        for _ in range(5):
            run(x)
        print(faults() - before)
        a.resize(6_000_000, refcheck=False)
        assert (a[:5_000_000] == 4).all() and not a[5_000_000:].any() and (pickle.loads(pickle.dumps(b)) == 6).all()
        del a, b
        at_exit = run(x[:600_000])
        del run
        gc.collect()
        print(megabytes() - start)
    """
    after_one_call, after_many, faults, at_last = map(float, run_script(tmp_path, text))
    assert after_one_call < 10 and after_many < 256 + 2 * 40 and faults < 100 and at_last < 30
