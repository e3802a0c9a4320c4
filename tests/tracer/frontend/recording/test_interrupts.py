"""After Ctrl-C, or an effect that raises, finished steps have landed, and `finally` and `except` have run."""

import contextlib
import functools
import io
import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from platforms import interrupted

import tracer

strict = functools.partial(tracer.function, strict=True)


@pytest.mark.slow
def test_collected_items_draws_and_long_containers_land():
    @strict
    def f(bodies, arrays, log, rng, n):
        for _ in range(n):
            for body, x in zip(bodies, arrays):
                body.x += 1.0
                x += 1
            log.append(rng.random())

    def world():
        return [SimpleNamespace(x=0.0) for _ in range(70)], [np.zeros(2) for _ in range(70)], [], random.Random(1)

    for n in (20, 30):
        f(*world(), n)
    bodies, arrays, log, rng = world()
    with interrupted():
        f(bodies, arrays, log, rng, 10**12)
    again = random.Random(1)
    assert log == [again.random() for _ in log]
    assert rng.getstate() == again.getstate()
    assert log and {body.x - len(log) for body in bodies} | {x[0] - len(log) for x in arrays} <= {0, 1}


def in_place(sim, n):
    for _ in range(n):
        sim.u += 1
        sim.steps += 1


def rebinding(sim, n):
    while sim.steps < n:
        sim.steps += 1
        sim.u = np.roll(sim.u, 1) + 1


def nested(sim, n):
    for _ in range(n):
        for i in range(len(sim.u)):
            sim.u[i] = sim.u[i] + 1 if i == 0 else sim.u[i - 1]
        sim.steps += 1


def keeping_a_list(sim, n):
    sim.history = []
    for _ in range(n):
        sim.u += 1
        sim.steps += 1
        sim.history.append(sim.steps)


def drawing(sim, n):
    for _ in range(n):
        step = random.random() * 0 + 1
        sim.u += step
        sim.steps += 1


def sorting(sim, n):
    for _ in range(n):
        sim.u = np.sort(sim.u) + 1
        sim.steps += 1


def printing(sim, n):
    for _ in range(n):
        sim.u += 1
        sim.steps += 1
        print(sim.steps)


@pytest.mark.parametrize("run", [in_place, rebinding, nested, keeping_a_list, drawing, sorting, printing])
def test_finished_steps_have_landed(run):
    compiled = strict(run)
    with contextlib.redirect_stdout(io.StringIO()):
        for n in (5, 6):
            compiled(SimpleNamespace(u=np.zeros(2000), steps=0), n)
        sim = SimpleNamespace(u=np.zeros(2000), steps=0)
        with interrupted():
            compiled(sim, 10**12)
    assert compiled.trace_count == 2
    # Python itself could be stopped between the two statements of a step.
    assert sim.steps > 0 and np.ptp(sim.u) == 0 and sim.u[0] - sim.steps in ((0, 1) if run is printing else (0,))
    assert run is not keeping_a_list or sim.history == list(range(1, sim.steps + 1))


def test_an_interrupt_as_a_routine_starts_leaves_numpys_error_state():
    def interrupt(frame, event, function):
        if event == "c_return" and function.__qualname__ == "ContextVar.set" and "numpy" in frame.f_globals["__name__"]:
            raise KeyboardInterrupt

    compiled, x, before = strict(lambda x: np.partition(x, 5) + 1), np.zeros(2000), np.geterr()
    compiled(x)
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(x)
    finally:
        sys.setprofile(None)
    assert np.geterr() == before


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_stencil_keeps_its_steps_and_a_timeout_is_not_swallowed(error):
    @strict
    def run(u, n):
        for _ in range(n):
            u[1:-1] = (u[:-2] + u[2:]) / 2 + random.random()

    run(np.zeros(5000), 5), run(np.zeros(5000), 6)
    with interrupted(error):
        run(u := np.zeros(5000), 10**12)
    assert u[1:-1].all() and not u[0]


def with_finally(log, u, n):
    try:
        for _ in range(n):
            u = np.cos(u)
    finally:
        log.append("ran")


def with_except(log, u, n):
    try:
        for _ in range(n):
            u = np.cos(u)
    except KeyboardInterrupt:
        log.append("ran")
        raise


@contextlib.contextmanager
def closing(log):
    try:
        yield
    finally:
        log.append("ran")


def with_manager(log, u, n):
    with closing(log):
        for _ in range(n):
            u = np.cos(u)


@pytest.mark.parametrize("run", [with_finally, with_except, with_manager])
def test_handlers_run_on_ctrl_c(run):
    compiled, log = tracer.function(run), []
    with pytest.warns(tracer.FallbackWarning, match="Ctrl-C"):
        compiled([], np.ones(3), 5), compiled([], np.ones(3), 6)
    with interrupted():
        compiled(log, np.ones(3), 10**12)
    assert log == ["ran"]


@pytest.mark.parametrize("kernels", [True, False])
def test_writes_before_a_failing_print_land(kernels):
    (closed := io.StringIO()).close()

    @strict(options={"kernels": kernels})
    def run(x, state):
        x += 1
        state.stage = 1
        print(x.sum())
        state.stage = 2

    x, state = np.zeros(3), SimpleNamespace(stage=0)
    with contextlib.redirect_stdout(closed), pytest.raises(ValueError, match="closed file"):
        run(x, state)
    assert (x.tolist(), state.stage) == ([1, 1, 1], 1)


def test_a_failing_print_can_be_caught():
    @tracer.function
    def run(x):
        try:
            print(f"{x:.2f}")
        except TypeError:
            return "caught"

    with pytest.warns(tracer.FallbackWarning, match="if print raised"):
        assert run(np.ones(3)) == "caught"


def double_buffered(old, new, n, limit):
    for _ in range(n):
        new[:] = old + 1
        old, new = new, old
        if limit and old[0] > limit:
            raise ValueError


def test_swapped_buffers_land_on_an_interrupt():
    compiled, old, new = strict(double_buffered), np.zeros(3), np.zeros(3)
    for n in (6, 8):
        compiled(old.copy(), new.copy(), n, None)
    with interrupted():
        compiled(old, new, 10**12, None)
    assert old[0] > 0 and old[0] % 2 == 0 and abs(new[0] - old[0]) == 1


@pytest.mark.parametrize("limit", [40.0, 41.0])
def test_swapped_buffers_land_on_an_error_after_a_print(limit):
    def run(*args):
        print("starting")
        double_buffered(*args)

    ours, theirs = np.zeros((2, 3)), np.zeros((2, 3))
    for function, buffers in (strict(run), ours), (run, theirs):
        with pytest.raises(ValueError):
            function(*buffers, 100, limit)
    np.testing.assert_array_equal(ours, theirs)


def test_a_try_for_what_a_signal_may_raise_runs_in_python():
    class Stop(Exception):
        pass

    def run(x):
        try:
            for _ in range(1000):
                x = x + 1
        except Stop:
            return None
        return x

    with pytest.warns(tracer.FallbackWarning, match="Ctrl-C"):
        assert tracer.function(run)(0.0) == 1000


def test_a_loop_that_is_removed_leaves_nothing_to_land():
    def run(x, steps):
        x[0] += 1
        unused = x * 2
        for _ in range(steps):
            unused[1:] = x[:-1]

    compiled, x = tracer.function(run, strict=True), np.zeros(6)
    for steps in (0, 2, 5):
        compiled(x, steps)
    assert x.tolist() == [3, 0, 0, 0, 0, 0]
