"""By default, Python runs what cannot gain, what keeps being traced, and what would take long to trace."""

import io
import sys
import time
import warnings

import numpy as np
import pytest
from comparing import assert_same

import tracer
from tracer.compiler import budgets, cache, progress

pytestmark = [pytest.mark.usefixtures("as_shipped"), pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")]
X = np.arange(8.0)


def runs_in_python(compiled, *args):
    compiled(*args)
    codes = []
    sys.setprofile(lambda frame, event, _: codes.append(frame.f_code))
    try:
        compiled(*args)
    finally:
        sys.setprofile(None)
    return compiled.python_function.__code__ in codes


@pytest.mark.parametrize("f", [lambda x: x[1:].T, lambda x: len(x) + 1, lambda x: print(x * 2)])
def test_what_cannot_gain_runs_plain_with_no_warning(f):
    with warnings.catch_warnings(action="error", category=tracer.FallbackWarning):
        assert runs_in_python(compiled := tracer.function(f), X)
    assert "runs as plain NumPy, since it has too little work" in compiled.explain()
    assert compiled.compare() and compiled.profile(X) and compiled.trace_count == 1
    assert not runs_in_python(tracer.function(f, strict=True), X)


def test_one_operation_on_arrays_gains():
    assert not runs_in_python(tracer.function(lambda x: x * 2), X)


def test_a_long_list_is_packed_only_if_that_pays():
    assert not runs_in_python(tracer.function(lambda items: np.stack(items).mean(0)), [X + n for n in range(100)])
    assert runs_in_python(tracer.function(lambda rows: [row[0] for row in rows]), [(1.0, 2.0, 3.0, 4.0)] * 100)


def test_a_larger_call_is_compiled_after_small_ones_were_not():
    compiled = tracer.function(lambda x: print(np.exp(x * 2).sum()))
    assert all(runs_in_python(compiled, np.ones(n)) for n in (4, 5, 6))
    assert not runs_in_python(compiled, np.ones(10**6))


def test_a_switch_behind_many_arguments_is_noticed():
    compiled = tracer.function(lambda state, is_on: np.exp(state[0]).sum() if is_on else 0.0)
    state = tuple(X + n for n in range(20))
    assert runs_in_python(compiled, state, False) and not runs_in_python(compiled, state, True)


def test_an_inner_loop_of_unknown_length_outweighs_a_print():
    def solve(tolerances):
        for tolerance in tolerances:
            n = 1.0
            while 1 / n > tolerance:
                n += 1
            print(n)

    assert not runs_in_python(tracer.function(solve), np.full(5, 0.01))


@pytest.mark.filterwarnings("ignore::tracer.RetraceWarning")
def test_a_much_larger_call_does_not_wait_for_a_pause_to_end():
    compiled = tracer.function(lambda x, key: x * len(key))
    for n in range(cache.FREE_TRACES + 2):
        compiled(X, "a" * n)
    assert runs_in_python(compiled, X, "b") and not runs_in_python(compiled, np.ones(10_000), "b")


def test_what_the_user_can_see_is_never_left_out(capsys):
    tracer.function(lambda x: print(x), options={"debug_stripper": True})(X)
    assert capsys.readouterr().out == ""


def test_a_function_that_keeps_being_traced_stops(monkeypatch):
    results = {}

    @tracer.function
    def f(x, key):
        results[key] = x.mean()

    with pytest.warns(tracer.RetraceWarning):
        for n in range(100):
            f(X + n, str(n))
    assert results == {str(n): 3.5 + n for n in range(100)}
    assert f.trace_count == cache.FREE_TRACES and "keeps being traced" in f.explain()
    assert not runs_in_python(f, X, "0")


@pytest.mark.filterwarnings("ignore::tracer.RetraceWarning")
def test_tracing_goes_on_once_the_calls_have_paid_for_it(monkeypatch):
    monkeypatch.setattr(cache, "SHARE_FOR_COMPILING", 1000)
    compiled = tracer.function(lambda x, key: x * len(key))
    for n in range(cache.FREE_TRACES + 1):
        compiled(X, "a" * n)
    assert compiled.trace_count == cache.FREE_TRACES
    for _ in range(200):
        assert_same(compiled(X, "b"), X)
    assert compiled.trace_count == cache.FREE_TRACES + 1 and not runs_in_python(compiled, X, "b")


def chain(x):
    for name in "ab" * 20:
        x = x * len(name) + 1.5
    return x


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@pytest.mark.parametrize(
    ("budget", "f", "words"),
    [
        (budgets.Budget(nodes=30), chain, "so many operations"),
        (budgets.Budget(steps=30), chain, "each step of this loop"),
        (budgets.Budget(calls=30), lambda x: x * fibonacci(9), "so many calls"),
    ],
)
def test_a_long_trace_is_given_up_until_the_function_proves_to_be_called_often(monkeypatch, budget, f, words):
    monkeypatch.setattr(budgets, "OF_A_FUNCTION", budget)
    monkeypatch.setattr(budgets, "CALLS_BEFORE_TRYING_HARDER", 5)
    with pytest.warns(tracer.FallbackWarning, match=words):
        assert_same((compiled := tracer.function(f))(X), f(X))
    assert words in compiled.explain()
    assert tracer.function(f).get_concrete_function(X).traced
    for _ in range(8):
        assert_same(compiled(X), f(X))
    assert compiled._last.compiled


def test_large_arrays_earn_a_longer_trace(monkeypatch):
    monkeypatch.setattr(budgets, "OF_A_FUNCTION", budgets.Budget(nodes=30))
    assert not runs_in_python(tracer.function(chain), np.ones(200_000))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_is_shown_only_on_a_terminal(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with progress.shown("f\x1b[2J", "tracing"):
        while is_terminal and not screen.getvalue():
            time.sleep(0.001)
    lines = screen.getvalue().split("\r\x1b[K")
    assert lines[-1] == "" and "\x1b" not in "".join(lines)
    assert any(line.startswith("tracer is compiling 'f\\x1b[2J': tracing, ") for line in lines) is is_terminal
