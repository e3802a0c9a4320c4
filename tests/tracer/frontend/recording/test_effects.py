"""Prints, random draws, clocks and calls into Python: on every call, in order, and never twice."""

import logging
import random
import time

import numpy as np
import pytest
from comparing import assert_same

import tracer

X = np.arange(1.0, 7.0)


def test_print_shows_each_calls_values(strict, capsys):
    def run(x, rate):
        for step in range(10):
            x = x * rate
            if step % 4 == 0 and x[0] > 0:
                print(f"step {step:3d}: {x.sum():.3f}", x[:2], "%d of %s" % (step, rate), sep=" | ")
        message = "done " + str(x[0]) + " {:.1f}".format(x[1])
        x[0] = 0
        print(message, round(float(x[1]), 2), x.shape, {"n": len(x)})

    compiled = strict(run)
    for args in [(X, 0.5), (-X, 1.5), (X[:3], 2.0)]:
        run(*args)
        expected = capsys.readouterr().out
        compiled(*args)
        assert capsys.readouterr().out == expected


def test_draws_follow_numpys_streams(strict):
    def run(x, rng):
        x = x + rng.normal(size=x.shape) + np.random.rand(len(x)) + random.random()
        for _ in range(5):
            x = x + rng.standard_normal() * np.random.randint(1, 5)
            if rng.random() < 0.5:
                x[rng.integers(len(x))] = rng.uniform(0, abs(x[0]) + 1)
        rng.shuffle(x)
        return x, rng.choice(len(x), 2, replace=False), rng.permutation(x), np.random.default_rng(3).random(2)

    outcomes = []
    for function in (run, strict(run)):
        np.random.seed(1)
        random.seed(1)
        rng = np.random.default_rng(1)
        outcomes.append([function(np.arange(n * 1.0), rng) for n in (6, 6, 4, 2, 9)] + [rng.random(), np.random.rand()])
    assert_same(*outcomes)


def test_clocks_and_loggers_are_not_frozen(strict, caplog):
    log = logging.getLogger("simulation")

    @strict
    def run(x):
        log.warning("total %s", x.sum())
        return time.perf_counter()

    first, second = run(X), run(X * 2)
    assert first < second <= time.perf_counter()
    assert caplog.messages == ["total 21.0", "total 42.0"]


def test_appending_to_an_outside_list(strict):
    history = []

    @strict
    def run(x):
        for step in range(20):
            x += 1
            if step % 10 == 0:
                history.append(x.copy())

    x = X.copy()
    run(x), run(x)
    assert_same(history, [X + 1, X + 11, X + 21, X + 31])
    assert run.trace_count == 1


def test_an_error_after_an_effect_repeats_nothing_and_keeps_the_writes(strict, capsys):
    class Diverged(Exception):
        pass

    @strict
    def run(x, state):
        for step in range(10):
            print(step)
            x[0] += 1
            state["steps"] = step
            if x[0] > 3:
                raise Diverged(f"at {x[0]}")

    x, state = X.copy(), {"steps": 0}
    with pytest.raises(Diverged, match=r"at 4\.0"):
        run(x, state)
    assert (capsys.readouterr().out, x[0], state) == ("0\n1\n2\n", 4, {"steps": 2})


def test_a_failed_trace_repeats_no_effect(capsys):
    log, rng, numbers = [], np.random.default_rng(0), iter(range(9))

    @tracer.function
    def run(x):
        print("once")
        log.append(rng.random())
        x += 1
        return x * next(numbers)

    x = X.copy()
    with pytest.warns(tracer.FallbackWarning, match=r"test_effects.py:\d+: run runs as plain NumPy.*numbers") as caught:
        results = [run(x), run(x)]
    assert len(caught) == 1
    assert_same(results, [(X + 1) * 0, (X + 2) * 1])
    assert (capsys.readouterr().out, log) == ("once\nonce\n", list(np.random.default_rng(0).random(2)))


def test_inspection_has_no_effects(capsys):
    rng, x = np.random.default_rng(0), X.copy()

    @tracer.function(strict=True)
    def run(x):
        print("called")
        x += rng.random()

    run.get_concrete_function(x)
    assert "print" in run.explain(x)
    assert (capsys.readouterr().out, rng.random()) == ("", np.random.default_rng(0).random())
    assert_same(x, X)


@pytest.mark.parametrize("kernels", [True, False])
def test_a_call_without_a_lowering_runs_in_python_and_the_rest_is_compiled(kernels):
    special = pytest.importorskip("scipy.special")

    def run(x):
        for _ in range(5):
            x = special.itstruve0(x * 2) + 1
        return np.polydiv(np.floor(x - 0.9), [1.0, 0.0])[1] * 2, np.poly(x)

    compiled = tracer.function(run, options={"kernels": kernels})
    with pytest.warns(tracer.FallbackWarning, match="runs in Python") as caught:
        for x in (X, X * 2, X[:3], X[:4] / 9):
            assert_same(compiled(x), run(x))
    assert len(caught) == 2
    assert compiled.get_concrete_function(X).optimized.op_counts()["for"] == 1
    with pytest.raises(tracer.TraceError, match=r"test_effects.py:\d+.*itstruve0 has no compiled form"):
        tracer.function(run, strict=True)(X)


def test_sparse_matrices_multiply_in_python():
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.coo_array(np.eye(6) * 2)
    compiled = tracer.function(lambda x: matrix @ (x + 1) * matrix.shape[0])
    with pytest.warns(tracer.FallbackWarning, match="runs in Python"):
        assert_same(compiled(X), (X + 1) * 12)
    matrix.data *= 2
    assert_same(compiled(X), (X + 1) * 24)


def test_a_progress_bar_leaves_the_loop_compiled(capsys):
    tqdm = pytest.importorskip("tqdm").tqdm

    @tracer.function(strict=True)
    def run(x):
        for _ in tqdm(range(1000), desc="steps"):
            x = x + 1
        return x

    assert_same(run(X), X + 1000)
    assert "1000/1000" in capsys.readouterr().err
    assert run.get_concrete_function(X).optimized.op_counts()["for"] == 1


@pytest.mark.parametrize("make", [np.ma.masked_greater, lambda x, _: np.asmatrix(x), lambda x, _: x.astype(object)])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_other_array_types_keep_their_meaning(make):
    def run(x):
        return np.sum(x + 1), type(x * 2)

    with pytest.warns(tracer.FallbackWarning, match="plain NumPy"):
        assert tracer.function(run)(make(X, 4)) == run(make(X, 4))


def test_numpy_runs_where_floating_point_errors_raise():
    compiled = tracer.function(lambda x: 1 / x, strict=True)
    assert compiled(np.zeros(2))[0] == np.inf
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        compiled(np.zeros(2))
