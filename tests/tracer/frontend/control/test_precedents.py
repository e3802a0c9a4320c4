"""A loop that is met again starts from what it carried last time, and is right when that guess is wrong."""

import numpy as np
import pytest
from comparing import check

from tracer.frontend.control.loop_nodes import LoopTracer

X = np.arange(12.0).reshape(3, 4) - 3


@pytest.fixture
def passes(monkeypatch):
    made, attempt = [], LoopTracer._attempt
    monkeypatch.setattr(LoopTracer, "_attempt", lambda *args: made.append(1) or attempt(*args))
    return made


def nested_writes(x, n):
    for _ in range(n):
        for _ in range(n):
            for _ in range(n):
                for _ in range(n):
                    for _ in range(n):
                        for i in range(4):
                            x[0, i] += 1


def add_up(x, total, depth):
    if not depth:
        return total + x[0, 1]
    for _ in range(5):
        total = add_up(x, total, depth - 1)
    return total


def nested_calls(x, n):
    return add_up(x, x[0, 0], 5)


def nested_first_step_differs(x, n):
    total = 0
    for a in range(5):
        for b in range(5):
            for c in range(5):
                for d in range(5):
                    for e in range(5):
                        total += x[0, 0] * (a + b + c + d + e)
    return total


@pytest.mark.parametrize(
    ("function", "most"), [(nested_writes, 27), (nested_calls, 20), (nested_first_step_differs, 70)]
)
def test_passes_do_not_double_with_each_level(passes, function, most):
    check(function, (X, 4), (X + 1, 4))
    assert len(passes) <= most


def test_short_outer_loops_of_a_deep_nest_are_not_unrolled():
    def fill(x):
        for a in range(2):
            for b in range(3):
                for c in range(2):
                    for d in range(5):
                        for e in range(5):
                            for f in range(5):
                                for g in range(5):
                                    x[b, a + c] += d * e - f * g + a

    assert check(fill, (X,))._last.compiled.traced.op_counts()["for"] == 7


def test_a_short_outer_loop_that_cannot_be_a_node_is_unrolled():
    def by_name(x):
        out = {}
        for a in range(2):
            for _ in range(4):
                for _ in range(4):
                    for _ in range(4):
                        for d in range(4):
                            x[a, d] += 1
            out[f"row {a}"] = x[a].copy()
        return out

    check(by_name, (X,))


def repeat(x, y, size, mode):
    for i in range(5):
        if mode == "grow":
            size += int(x[0, 0] > i)
        elif mode == "write":
            y[0] += x[0, 0]
        elif mode == "stop" and x[0, 0] + i > 0:
            break
        elif mode == "float":
            size = size + x[0, 0]
        elif mode == "count":
            size += i
        else:
            x[1] += 1
    return size


@pytest.mark.parametrize("first", ["grow", "write", "stop", "float"])
@pytest.mark.parametrize("second", ["other", "count"])
def test_what_a_loop_no_longer_changes_stays_constant(first, second):
    def twice(x):
        found = []
        for mode in (first, second):
            y = np.ones(1)
            found.append(repeat(x, y, 2, mode))
        return found, "a" * found[1] + "b" * int(y[0])

    check(twice, (X,), (X + 9,))


def test_arrays_of_other_shapes_and_other_sharing():
    def smooth(a, b):
        for _ in range(5):
            a = a * 0.5 + 1
            b += 1
        return a

    def each(x):
        own = x[1].copy()
        return [smooth(a, b) for a, b in [(x[0], own), (x[0, :2], x[2]), (own, own), (x[:, 0], x[:, 1])]], own

    check(each, (X,), (X.astype(np.float32),))


@pytest.mark.slow
def test_state_in_containers_and_swaps():
    def run(x):
        state, a, b = {"sum": x[0, 0], "steps": 0}, x[0].copy(), x[1].copy()
        for _ in range(4):
            pair = [x[0, 1], x[0, 2]]
            for j in range(5):
                for _ in range(j):
                    b[1:] = a[:-1] + 1
                    a, b = b, a
                    pair[1] += a[2]
                    state["steps"] += 1
            state["sum"] += pair[1]
        return state, a, b

    check(run, (X,), (X * 2,))


def constant(x, n):
    out = []
    for alternate in (True, False):
        ax = 0
        for i in range(n):
            x = x * 1.5
            ax = 1 - ax if alternate else 0
        out.append(ax if alternate else x.sum(axis=ax))
    return out[-1]


def layout(x, n):
    for flip in (True, False):
        s = x + 0
        for i in range(n):
            s = (s * 2).T if flip else s + 1
        if not flip:
            s.reshape(-1)[0] = 77
    return s


def read_only(x, n):
    for spread in (True, False):
        s = x + 0
        for i in range(n):
            s = np.broadcast_to(s[0] + 1, s.shape) if spread else s + 1
        if not spread:
            s[0, 0] = 77
    return s


@pytest.mark.parametrize("function", [constant, layout, read_only])
def test_a_guess_that_is_too_wide_does_not_cause_a_refusal(function):
    check(function, (np.ones((3, 3)), 6))
