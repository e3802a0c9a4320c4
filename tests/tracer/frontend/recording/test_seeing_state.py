"""Python code that runs during a call sees what the function has done so far, and the function sees outside changes."""

import collections
import contextlib
import dataclasses
import io
import logging
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from comparing import assert_same

import tracer

X = np.linspace(-1.0, 2.0, 5)
STOP = False


def test_print_shows_objects_as_they_now_are(strict, capsys):
    def run(outer, history):
        for step in range(5):
            outer.inner.v += 1.0
            outer.inner.a[step] = step
            history.append(step)
            print(outer, f"{outer.inner}", history, collections.OrderedDict(step=step))

    for function in (run, strict(run)):
        function(SimpleNamespace(inner=SimpleNamespace(v=1.0, a=X.copy())), [])
    lines = capsys.readouterr().out.splitlines()
    assert lines[:5] == lines[5:] and "v=6.0" in lines[-1]


def test_the_text_of_an_object_is_of_the_moment_that_it_was_made(capsys):
    @tracer.function
    def run(item):
        text = f"{item}"
        item.v += 1
        print(text)

    with pytest.warns(tracer.FallbackWarning, match="text of an object"):
        run(SimpleNamespace(v=1))
    assert capsys.readouterr().out == "namespace(v=1)\n"


def test_a_log_handler_and_a_stream_see_each_step(strict):
    sim, seen, log = SimpleNamespace(u=np.zeros(3), steps=0), [], logging.Logger("steps")
    log.addFilter(lambda record: seen.append((sim.steps, sim.u.sum())))

    class Stream:
        def write(self, text):
            seen.append((sim.steps, sim.u.sum()))

    def run():
        old = sim.u.copy()
        for _ in range(5):
            sim.u += 1
            log.warning("half")
            sim.steps += 1
            print(end=".")
        return old

    outcomes = []
    for function in (run, strict(run)):
        sim.u[:], sim.steps, seen[:] = 0, 0, []
        with contextlib.redirect_stdout(Stream()):
            outcomes.append((function(), list(seen)))
    assert_same(*outcomes)


@pytest.mark.parametrize("is_used", [True, False])
def test_work_stays_between_the_clocks_around_it(is_used):
    def run(a):
        start = time.perf_counter()
        b = np.sin(a) * np.exp(a)
        elapsed = time.perf_counter() - start
        return b.sum() if is_used else None, elapsed

    steps = tracer.function(run, strict=True).explain(np.ones((50, 50))).partition("Fused")[2].splitlines()
    kinds = [word for step in steps for word in ("perf_counter", "sin") if word in step]
    assert kinds[:3] == ["perf_counter", "sin", "perf_counter"]


def by_item(state, x):
    steps = 0
    while not state.table["stop"] and steps < 10**9:
        x, steps = np.cos(x), steps + 1
    return steps


def by_global(state, x):
    for step in range(10**9):
        x = np.cos(x)
        if step % 10 == 0 and STOP:
            break
    return step


def by_method(state, x):
    state.result = None
    for step in range(10**9):
        x = np.cos(x)
        if state.is_done():
            return step


def by_element(state, x):
    steps = 0
    while state.flags[0] == 0 and steps < 10**9:
        steps += 1
    return steps


def by_copy(state, x):
    for step in range(10**9):
        x = np.cos(x)
        stop = state.table["stop"]
        if stop:
            return step


def by_own_flag(state, x):
    steps, done = 0, False
    while not done and steps < 10**9:
        steps += 1
        if state.table["stop"] and steps % 10 == 0:
            done = True
    return steps


@pytest.mark.parametrize("run", [by_item, by_global, by_method, by_element, by_copy, by_own_flag])
def test_a_loop_sees_the_flag_that_a_thread_sets(run, monkeypatch):
    monkeypatch.setitem(globals(), "STOP", False)
    state = SimpleNamespace(table={"stop": False}, flags=np.zeros(1), result=None)
    state.is_done = lambda: state.result is not None
    has_returned = threading.Event()

    def stop():
        while not has_returned.wait(0.2):
            globals()["STOP"] = state.table["stop"] = state.flags[0] = state.result = True

    with pytest.raises(tracer.TraceError, match="waits for something outside"):
        tracer.function(run, strict=True).get_concrete_function(state, X)
    # The flag must not change while the function is being traced.
    (compiled := tracer.function(run)).explain(state, X)
    threading.Thread(target=stop).start()
    try:
        with pytest.warns(tracer.FallbackWarning, match="waits for something outside"):
            assert compiled(state, X) < 10**8
    finally:
        has_returned.set()


def test_settings_and_the_loops_own_state_are_no_flags():
    def run(solver, x):
        while not solver.done and solver.steps < solver.most:
            x = x / 2
            solver.steps += 1
            solver.done = solver.steps > 30
            if solver.stops_early and x.max() < solver.tolerance:
                break
        return x, solver.steps

    for early in (True, False):
        ours, theirs = (SimpleNamespace(done=False, steps=0, most=50, stops_early=early, tolerance=0.01) for _ in "ab")
        assert_same(tracer.function(run, strict=True)(ours, X), run(theirs, X))


def test_the_users_attributes_are_not_taken_for_a_stand_ins():
    def run(model, x):
        model.path_ += 1
        try:
            x = x.value
        except AttributeError:
            x = x + 1
        return x * model.path_, len(model.real_), hasattr(model, "fields_"), getattr(model, "cls_", None)

    ours, theirs = (SimpleNamespace(path_=2, real_=[1, 2]) for _ in "ab")
    assert_same(tracer.function(run, strict=True)(ours, X), run(theirs, X))


def test_a_dataclass_field_keeps_its_metadata_and_default():
    @dataclasses.dataclass
    class Point:
        x: float = dataclasses.field(default=1.0, metadata={"scale": 5.0})
        y: float = 2.0

    def run(point):
        return [getattr(field, "metadata", {}).get("scale", field.default) for field in dataclasses.fields(point)]

    assert tracer.function(run, strict=True)(Point()) == [5.0, 2.0]


def test_a_class_may_gain_methods():
    class Base:
        def g(self, x):
            return x

    class Middle(Base):
        pass

    class Leaf(Middle):
        def g(self, x):
            self.last = 1
            return super().g(x) * (self == 1) + self.last

    compiled = tracer.function(lambda leaf, x: leaf.g(x), strict=True)
    for name, method in [
        ("unused", None),
        ("__eq__", lambda self, other: True),
        ("g", lambda self, x: x * 2),
        ("last", property(lambda self: 7, lambda self, value: None)),
    ]:
        setattr(Middle, name, method)
        assert_same(compiled(Leaf(), X), Leaf().g(X))


def test_a_bar_shows_the_steps_before_a_break():
    tqdm, shown = pytest.importorskip("tqdm").tqdm, io.StringIO()

    @tracer.function(strict=True)
    def run(x):
        for _ in tqdm(range(1000), file=shown):
            x = x + 1
            if x[0] > 10:
                break

    run(X)
    assert "11/1000" in shown.getvalue().split("\r")[-1]


def watched_by(look):
    logger, handler = logging.Logger("watched"), logging.Handler()
    handler.emit = lambda record: look()
    logger.addHandler(handler)
    return logger


def test_a_variable_that_is_put_back_after_a_record_ends_as_it_began(strict):
    step, seen = 0.5, []
    logger = watched_by(lambda: seen.append(step))

    @strict
    def refined(x):
        nonlocal step
        usual, step = step, step / 2
        logger.info("refining")
        x, step = x * step, usual
        logger.info("done")
        return x

    for _ in range(2):
        assert_same(refined(X), X / 4)
    assert step == 0.5 and seen == [0.25, 0.5] * 2


def test_a_store_is_not_repeated_over_a_handlers(strict):
    state = SimpleNamespace(total=0.0)
    logger = watched_by(lambda: setattr(state, "total", 0.0))

    @strict
    def flushed(x):
        state.total += x.sum()
        logger.info("flush")

    flushed(X)
    assert state.total == 0


@pytest.mark.parametrize("count", [7, 8])
def test_a_handler_sees_swapped_buffers(strict, count):
    def run(sim, logger, count):
        for _ in range(count):
            sim.new[1:] = sim.old[:-1] + 1
            sim.old, sim.new = sim.new, sim.old
            logger.info("step")

    def seen_by(function):
        sim, seen = SimpleNamespace(old=(first := X.copy()), new=(second := X * 2)), []
        function(sim, watched_by(lambda: seen.append((sim.old is first, first.copy(), second.copy()))), count)
        return seen, sim.old is first, first, second

    assert_same(seen_by(strict(run)), seen_by(run))


def checks_a_setting(state, x):
    for _ in range(20):
        if state.step <= 0 or x[0] > 1e9 or not isinstance(state, SimpleNamespace):
            raise ValueError
        if state is None:
            break
        state.total += x[1]
    return state.total


def test_a_check_of_settings_is_no_wait(strict):
    ours, theirs = (SimpleNamespace(step=0.1, total=0.0) for _ in "ab")
    assert_same(strict(checks_a_setting)(ours, X), checks_a_setting(theirs, X))
