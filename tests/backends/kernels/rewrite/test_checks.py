"""Checks that ranges prove are dropped, and all others still stop the call."""

import re

import numpy as np
import pytest
from comparing import check
from guard_pages import guarded_kernels
from platforms import interrupted

import tracer

X = np.arange(40.0)


def checks_in(function, *arguments):
    return sum(map(int, re.findall(r"(\d+) checks?, such as", check(function, arguments).explain(*arguments))))


def test_a_sweep_within_its_array_has_no_checks():
    def clear(x):
        j = 0
        while j < len(x):
            x[j] = 0
            j += 3

    def insertion_sort(x):
        for i in range(1, len(x)):
            value, j = x[i], i - 1
            while j >= 0 and x[j] > value:
                x[j + 1] = x[j]
                j -= 1
            x[j + 1] = value

    assert checks_in(clear, X) == 0
    assert checks_in(insertion_sort, X[::-1].copy()) == 0


def test_the_results_of_a_search_need_no_check():
    assert checks_in(lambda x, keys: np.interp(keys, x, x * x), X, np.linspace(-1, 41, 100)) == 0


def up_to_and_including(x, j):
    while j <= len(x):
        x[j] += 1
        j += 1


def downwards(x, j):
    while j < len(x):
        x[j] += 1
        j -= 3


def after_the_loop(x, j):
    while j < len(x):
        j += 2
    x[j] = 1


def in_the_other_branch(x, j):
    for i in range(100):
        if i < len(x) and x[i] > j:
            x[i] = 0
        else:
            x[i] = 1


def either(x, j):
    while j < len(x) or x[0] == 0:
        x[j] += 1
        j += 1


@pytest.mark.parametrize("function", [up_to_and_including, downwards, after_the_loop, in_the_other_branch, either])
def test_an_index_that_may_leave_its_array_is_checked(function):
    compiled = tracer.function(function, strict=True)
    for start in 1, 5:
        with pytest.raises(IndexError):
            compiled(X.copy(), start)


def test_an_int_that_starts_near_the_limit_or_doubles_still_outgrows_it():
    def counting(x, total):
        for value in x:
            total += 1 if value >= 0 else 0
        return total

    def doubling(x, total):
        for _ in x:
            total += total
        return total

    for function, start in (counting, 2**63 - 20), (doubling, 2**30):
        compiled = tracer.function(function)
        assert [compiled(X, n) for n in (1, 2)] == [function(X, n) for n in (1, 2)]
        with pytest.warns(tracer.FallbackWarning):
            assert compiled(X, start) == function(X, start)


def test_ctrl_c_stops_a_loop_whose_index_does_not_move_on():
    @tracer.function(strict=True)
    def circling(x, step):
        j = 0
        while j < len(x):
            x[j] += 1
            j += step[0]

    circling(X.copy(), np.array([1]))
    with interrupted():
        circling(X.copy(), np.array([0]))


def test_the_steps_of_a_comprehension_get_the_threads():
    def lagged(x, count):
        found = [0.5]
        for k in range(count if count < 0 else 200):
            found.append(x[: len(x) - k] @ x[k:])
        return found, np.array([x[k : k + 3] * k for k in range(len(x) - 2)])

    x = np.arange(5000.0) % 7
    assert check(lagged, (x, 1), (x, -1)).explain(x, 1).count("on all threads") == 2


def test_a_loop_that_may_fail_early_does_not_first_make_a_vast_array():
    def rows(x):
        found = []
        for value in x:
            assert value > 0
            found.append(x * value)
        return np.array(found)

    assert "since it appends to a list" in tracer.function(rows, strict=True).explain(np.ones(10_000))


def test_checks_of_several_gathers_share_a_sweep_and_keep_their_order():
    def blend(a, b, i, j):
        return a[i] + b[j] + a[i + 1]

    i = np.arange(10_000) % 39
    explanation = check(blend, (X, X, i, i)).explain(X, X, i, i)
    assert sum("greater_equal" in line and "one pass" in line for line in explanation.splitlines()) == 1

    def ordered(a, i, powers):
        first = a[i]
        return first + i**powers

    check(ordered, (X, i + 5, i - 1), raises=IndexError)
    check(ordered, (X, i, i - 1), raises=ValueError)


def test_a_gather_from_an_empty_array_waits_for_its_check():
    def twice(a, b, i):
        return a[b[i]]

    i = np.zeros(100, int)
    with guarded_kernels():
        check(twice, *((X, np.arange(n), i) for n in (5, 7, 0)), raises=IndexError)
