"""Appends to an outside list and draws from `random` do not enter Python in each step of a loop."""

import random
import threading

import numpy as np
import pytest
from comparing import assert_same, check

import tracer
from tracer.backends.dispatch.cpython import HAS_GIL
from tracer.backends.runtime import draws, twister
from tracer.frontend.recording import rewinding


@pytest.fixture
def appends(monkeypatch):
    """The names of the functions that have appended at run time."""
    calls = []
    for name in ("append", "extend"):
        real = getattr(rewinding, name)
        monkeypatch.setattr(rewinding, name, lambda *args, name=name, real=real: calls.append(name) or real(*args))
    return calls


def test_a_loop_extends_each_list_once(appends):
    def f(x, history, pairs):
        history.append("start")
        for i, v in enumerate(x):
            history.append(v * 2)
            if v > 5:
                pairs.append((i, float(v)))
        history.append(0)

    check(f, (np.arange(50.0), [1], []))
    assert appends == ["append", "extend", "extend"] * 2


@pytest.mark.slow
def test_appends_keep_their_order_among_other_items():
    def f(x, history, other):
        for v in x:
            history.append(v)
            if v % 7 == 0:
                history.append(x * v)
            other.append(1)
        history.append("end")

    check(f, (np.arange(30.0), [], []))
    ours, theirs = [], []
    tracer.function(f, strict=True)(np.arange(30.0), ours, ours)
    f(np.arange(30.0), theirs, theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("prints", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_error_midway_leaves_the_earlier_items(prints):
    def f(x, history, limit):
        for v in x:
            history.append(v)
            if prints and v % 8 == 0:
                print(v)
            if v > limit:
                raise ValueError("too large")

    check(f, (np.arange(30.0), [], 50.0), (np.arange(30.0), [], 20.0), raises=ValueError)


@pytest.mark.slow
def test_an_effect_sees_the_items_and_may_interrupt():
    class Stream:
        def __init__(self, history):
            self.history, self.seen = history, []

        def write(self, text):
            self.seen.append(len(self.history))
            if len(self.history) > 20:
                raise KeyboardInterrupt

    def f(x, history):
        for v in x:
            history.append(v)
            if v % 8 == 0:
                print(v, end="")
            history.append(-1)

    def run(function):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("sys.stdout", stream := Stream([]))
            function(np.arange(30.0), stream.history)
        return stream.history, stream.seen

    assert_same(run(tracer.function(f, strict=True)), run(f))


@pytest.mark.slow
def test_a_loop_and_then_vmap_append_to_one_list():
    def f(x, history):
        for v in x:
            history.append(v)
        tracer.vmap(lambda v: history.append(-v) or v)(x)

    check(f, (np.arange(20.0), []))


def every_draw(rng, n):
    drawn = []
    for i in range(n):
        whole = rng.randint(-2, 5) + rng.randrange(i + 1) + rng.randrange(3, 2**50) + rng.choice((1, 2, 4))
        drawn.append((rng.random(), rng.uniform(-1, 0.5), rng.gauss(1, 2.0), rng.expovariate(0.5), whole))
    return drawn


def test_draws_give_the_same_stream_without_python(monkeypatch):
    asked, ask = [], draws.Drawing.__call__
    monkeypatch.setattr(
        draws.Drawing, "__call__", lambda self, number, at: asked.append(number) or ask(self, number, at)
    )
    compiled, ours, theirs = tracer.function(every_draw, strict=True), random.Random(5), random.Random(5)
    for _ in range(2):
        assert_same(compiled(ours, 301), every_draw(theirs, 301))
        assert ours.getstate() == theirs.getstate()
    # Without a GIL, nothing would keep other threads from the generator while a kernel reads it.
    assert (len(asked) == 16) == HAS_GIL


@pytest.mark.slow
def test_draws_without_native_code(monkeypatch):
    monkeypatch.setattr(twister, "_tried", lambda name: 0)
    assert_same(tracer.function(every_draw, strict=True)(random.Random(5), 21), every_draw(random.Random(5), 21))


@pytest.mark.slow
def test_native_draws_mix_with_others_and_with_errors():
    def f(n, limit):
        total = 0.0
        for i in range(n):
            total += random.gauss(0.0, 1.0) + random.random()
            if i % 5 == 0:
                total += random.triangular(0.0, 1.0) + random.gauss(mu=0.0, sigma=1.0)
            total += random.randrange(limit - i)
        return total

    def run(function, limit):
        random.seed(3)
        try:
            return function(41, limit), random.getstate()
        except ValueError as error:
            return str(error), random.getstate()

    compiled = tracer.function(f)
    for limit in (100, 90, 30):
        assert run(compiled, limit) == run(f, limit)


@pytest.mark.slow
def test_threads_never_draw_the_same_number():
    rng, drawn = random.Random(1), []
    compiled = tracer.function(lambda: [rng.random() for _ in range(5000)], strict=True)
    compiled()
    threads = [threading.Thread(target=lambda: [drawn.extend(compiled()) for _ in range(5)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(drawn)) == 75_000
