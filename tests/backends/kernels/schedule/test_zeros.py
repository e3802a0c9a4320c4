"""A large array of zeros that stays mostly empty is not filled, and still is zero in every call."""

import numpy as np
import pytest
from comparing import check
from programs import statements_of
from scripts import run_script

from tracer.backends.kernels.schedule.program import Allocate

N = 300_000
CALLS = (np.array([1, 5, 5, N - 1]),), (np.array([2, 7, 8, -3]),)


def zeroed_in(compiled):
    return sum(isinstance(s, Allocate) and s.buffer.is_zeroed for s in statements_of(compiled))


def returned(at):
    a = np.zeros(N)
    a[at] = 1
    return a, np.zeros((N, 3), np.int32)


def temporary(at):
    a = np.zeros(N)
    for i in at:
        a[i] += 1
    return a[at] + a[:4]


def in_a_loop(at):
    total = 0.0
    for i in at:
        a = np.zeros(N)
        a[i] += 1
        total += a[at].sum()
    return total


@pytest.mark.parametrize(("function", "count"), [(returned, 2), (temporary, 1), (in_a_loop, 4)])
def test_untouched_zeros_are_not_filled(function, count):
    assert zeroed_in(check(function, *CALLS)) == count


def test_other_arrays_are_filled():
    def others(at):
        negative, busy = np.full(N, -0.0), np.zeros(N)
        negative[at] = busy[at] = 1
        return negative, np.cumsum(busy)

    compiled = check(others, *CALLS)
    assert not zeroed_in(compiled) and np.signbit(compiled(*CALLS[0])[0][0])


def test_a_size_that_only_the_run_knows():
    def sized(at):
        a = np.zeros(N + min(max(at[0], 0), 9))
        a[at] = 1
        return a

    check(sized, *CALLS)


@pytest.mark.slow
def test_zeros_are_freed_when_a_check_fails(tmp_path):
    text = """
        @tracer.function(strict=True)
        def run(at):
            a = np.zeros(4_000_000)
            for i in at:
                a[i] += 1
            return a[at]

        at = np.append(np.arange(0, 4_000_000, 1024), 10**9)
        for n in range(22):
            start = megabytes() if n == 1 else n and start
            try:
                run(at)
            except IndexError:
                pass
        print(megabytes() - start < 100)
    """
    assert run_script(tmp_path, text) == ["True"]
