"""Copy-on-write, and Series and frames that are carried through loops and branches."""

import numpy as np
import pandas as pd
import pytest
from pandas_twins import assert_same, check, frame, series

import tracer


def test_a_write_to_a_result_reaches_nothing_else():
    def function(s, d):
        doubled = s * 2
        made = doubled, doubled.rename("z"), doubled.copy(), pd.DataFrame({"p": doubled, "q": doubled})
        return s.copy(), s.rename("r"), s.iloc[1:], d["a"], d[["a", "b"]], d.assign(c=doubled), *made

    compiled = tracer.function(function, strict=True)
    for position in range(10):
        ours, theirs = (series(), frame()), (series(), frame())
        got, want = compiled(*ours), function(*theirs)
        for results in got, want:
            results[position].iloc[(0,) * results[position].ndim] = 99.0
        assert_same((got, ours), (want, theirs), 0)


def test_a_write_to_an_argument_reaches_no_result():
    s, d = series(), frame()
    results = tracer.function(lambda s, d: (s.rename("r"), d["a"], d[["a"]]), strict=True)(s, d)
    s.iloc[0] = d.iloc[0, 0] = 99.0
    assert_same(results, (series(name="r"), frame()["a"], frame()[["a"]]), 0)


def test_values_are_a_view_of_their_series():
    def function(s):
        doubled = s * 2
        return s.values, doubled, doubled.values

    own, doubled, values = tracer.function(function, strict=True)(s := series())
    assert np.shares_memory(own, s.values) and np.shares_memory(values, doubled.values)


def test_a_series_sees_a_write_to_the_array_that_it_was_made_of():
    def function(x, s):
        x[0] = 7.0
        return s + 1

    compiled = tracer.function(function, strict=True)
    assert compiled(np.ones(3), pd.Series(np.ones(3))).iloc[0] == 2
    assert compiled(x := np.ones(3), pd.Series(x, copy=False)).iloc[0] == 8


def values_then_a_write(s):
    u = s * 1
    values = u.values
    u[u > 0] = 0
    return values + 1


def values_of_a_lazy_copy_then_a_write(s):
    u = s * 1
    values = u.rename("gone").values
    u[u > 0] = 0
    return values + 1


def changing_an_argument(s):
    s += 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (values_then_a_write, "read after a write"),
        (values_of_a_lazy_copy_then_a_write, "read after a write"),
        (changing_an_argument, "did not make"),
    ],
)
def test_refusals(function, reason):
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(function, strict=True)(series())


def relaxing(d):
    s = d.b
    while s.abs().max() > 0.01:
        s = s / 2
    return s


def recurrence(d):
    s = d.b * 1
    for k in range(1, len(s)):
        s.iloc[k] = s.iloc[k - 1] * 0.5 + d.b.iloc[k]
    return s


def iterating(d):
    total = 0.0
    for k, (b, n) in enumerate(zip(d.b, d.n)):
        total += b * n * k
    return total


def branching(d):
    s, t = d.b.rename("s"), d.b * 1
    if d.n.iloc[0] > 1:
        s[s > 1] = 0
        t += 1
    return s, t * 2, d.a if d.n.iloc[1] > 1 else d.a * 2


def stepping_a_frame(d):
    e = d.copy()
    for _ in range(int(d.n.sum())):
        e["a"] = e.a + e.b
        if e.a.sum() > 9:
            e["b"] = e.b / 2
    return e


@pytest.mark.parametrize("function", [relaxing, recurrence, iterating, branching, stepping_a_frame])
def test_loops_and_branches(function):
    check(function, (frame(),), (frame().assign(n=[0, 2, 1, 1, 1, 1]),))


@pytest.mark.parametrize("function", [recurrence, iterating])
def test_a_loop_over_many_rows_is_not_unrolled(function):
    d = pd.DataFrame({"b": np.linspace(0, 1, 60_000), "n": 1})
    assert tracer.function(function, strict=True)(d) is not None
