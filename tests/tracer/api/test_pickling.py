"""Decorated functions, copied and sent to other processes."""

import copy
import linecache
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from scripts import run_script

import tracer

X = np.arange(4.0)


def energy(x):
    return (x * x).sum()


@tracer.function(strict=True)
def double(x):
    return x * 2


class Model:
    def __init__(self, weight):
        self.weight = weight

    @tracer.function(strict=True)
    def apply(self, x):
        return x * self.weight

    @classmethod
    @tracer.function(strict=True)
    def triple(cls, x):
        return x * 3


def scaling(factor):
    def helper(x):
        return x * factor

    return tracer.function(lambda x: helper(x) + 1, strict=True)


def recursive():
    @tracer.function(strict=True)
    def power(x, n=2):
        return x * power(x, n - 1) if n > 1 else x

    return power


FUNCTIONS = {
    "plain": (lambda: double, X * 2),
    "renamed": (lambda: tracer.function(energy, strict=True), 14.0),
    "decorated again": (lambda: tracer.function(double, strict=True), X * 2),
    "closure": (lambda: scaling(X), X * X + 1),
    "recursive": (recursive, X * X),
    "method": (lambda: Model(X).apply, X * X),
    "class method": (lambda: Model.triple, X * 3),
    "grad": (lambda: tracer.grad(energy), X * 2),
    "grad of a lambda": (lambda: tracer.grad(lambda x: energy(x) * 2), X * 4),
    "vmap of grad": (lambda: tracer.vmap(tracer.grad(energy)), X * 2),
    "pullback": (lambda: tracer.vjp(double, X)[1], (X * 2,)),
}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_a_used_function_survives_pickle_cloudpickle_and_deepcopy(kind):
    make, wanted = FUNCTIONS[kind]
    function = make()
    function(X)
    for clone in (*(pickle.loads(x.dumps(function)) for x in (pickle, cloudpickle)), copy.deepcopy(function)):
        np.testing.assert_array_equal(clone(X), wanted, strict=True)


def test_only_a_function_without_a_name_needs_cloudpickle(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tracer.grad(energy)))(X), X * 2)
    with pytest.raises(TypeError, match="needs cloudpickle"):
        pickle.dumps(scaling(2))


def test_copies_share_traces_but_not_state():
    function = scaling(factor := X.copy())
    before = cloudpickle.dumps(function)
    factor += 1
    clones = [pickle.loads(data) for data in (before, cloudpickle.dumps(function), before)]
    np.testing.assert_array_equal([clone(X) for clone in clones], [X * X + 1, X * (X + 1) + 1, X * X + 1])
    assert [clone.trace_count for clone in clones] == [1, 1, 1]


def test_a_notebooks_source_travels_with_its_function(monkeypatch):
    text, scope = "def halve(x):\n    while x.sum() > 1:\n        x = x / 2\n    return x\n", {"__name__": "__main__"}
    exec(compile(text, "<cell 1>", "exec"), scope)
    with monkeypatch.context() as patch:
        patch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
        data = cloudpickle.dumps(tracer.function(scope["halve"], strict=True))
    np.testing.assert_array_equal(pickle.loads(data)(X), X / 8)


PROGRAM = """
    def helper(x):
        return x + 1

    @tracer.function(strict=True)
    def plain(x):
        return helper(x) * 2 if x.sum() > 0 else x

    class Model:
        def scaled(self, x):
            return x * 3

        @tracer.function(strict=True)
        def apply(self, x):
            return self.scaled(x)

    def energy(x):
        return (x * x).sum()

    def shifted(by):
        return tracer.function(lambda x: helper(x) + by, strict=True)

    def counted(function, x):
        y = function(x)
        return y, os.getpid(), function.trace_count

    x = np.ones(4)
    functions = [plain, Model().apply, tracer.grad(energy), shifted(x)]

    def check(run):
        for function, wanted in zip(functions, [4, 3, 2, 3]):
            function(x)
            results = run(function)
            assert all((y == wanted).all() for y, _, _ in results)
            # A copy counts only the traces that were made since it arrived.
            traces = [(pid, count) for _, pid, count in results if count]
            assert os.getpid() not in dict(traces) and max(dict(traces).values()) == 1
            print(len(traces) == len(set(traces)))
"""


@pytest.mark.slow
def test_functions_of_main_run_in_spawned_processes(tmp_path):
    text = """
    if __name__ == "__main__":
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            check(lambda function: [pool.apply(counted, (function, x))])
    """
    assert run_script(tmp_path, PROGRAM + text) == ["True"] * 4


@pytest.mark.slow
def test_joblibs_workers_compile_once(tmp_path):
    text = """
    import joblib
    check(lambda function: joblib.Parallel(2, batch_size=1)(joblib.delayed(counted)(function, x) for _ in range(8)))
    """
    assert run_script(tmp_path, PROGRAM + text) == ["True"] * 4


# Two clusters at once would want the same port.
@pytest.mark.xdist_group("cluster")
@pytest.mark.slow
def test_dasks_workers_compile_once(tmp_path):
    text = """
    def count_loads():
        from tracer.compiler import pipeline

        load, pipeline.loads = pipeline.load, []
        pipeline.load = lambda *args: pipeline.loads.append(1) or load(*args)

    if __name__ == "__main__":
        import dask.array, dask.distributed

        where = dict(host="127.0.0.1", dashboard_address=None, local_directory="scratch", silence_logs=50)
        cluster = dask.distributed.LocalCluster(n_workers=2, threads_per_worker=2, **where)
        with cluster, dask.distributed.Client(cluster) as client:
            client.run(count_loads)
            for function, wanted in zip(functions, [4, 3, 2, 3]):
                for _ in range(2):
                    print((dask.array.ones(64, chunks=4).map_blocks(function, meta=x[:0]).compute() == wanted).all())
            print(*client.run(lambda: len(sys.modules["tracer.compiler.pipeline"].loads)).values())
    """
    *agreed, first, second = run_script(tmp_path, PROGRAM + text)
    assert agreed == ["True"] * 8
    assert max(int(first), int(second)) <= 4 <= int(first) + int(second)


@pytest.mark.xdist_group("cluster")
@pytest.mark.slow
def test_the_example_runs_on_both(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "cluster.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, cwd=tmp_path, timeout=240)
    assert (done.returncode, done.stdout.count("True")) == (0, 2), done.stderr
