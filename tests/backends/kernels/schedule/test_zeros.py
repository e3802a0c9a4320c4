"""A large array of zeros that stays mostly empty is not filled, and still is zero in every call."""

import numpy as np
import pytest
from comparing import check
from programs import program_of

N = 300_000
CALLS = (np.array([1, 5, 5, N - 1]),), (np.array([2, 7, 8, -3]),)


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


@pytest.mark.parametrize(("function", "count"), [(returned, 2), (temporary, 1), (in_a_loop, 1)])
def test_untouched_zeros_are_not_filled(function, count):
    assert len(program_of(check(function, *CALLS)).zeroed) == count


def test_other_arrays_are_filled():
    def others(at):
        negative, busy = np.full(N, -0.0), np.zeros(N)
        negative[at] = busy[at] = 1
        return negative, np.cumsum(busy)

    compiled = check(others, *CALLS)
    assert not program_of(compiled).zeroed and np.signbit(compiled(*CALLS[0])[0][0])


def test_a_size_that_only_the_run_knows():
    def sized(at):
        a = np.zeros(N + min(max(at[0], 0), 9))
        a[at] = 1
        return a

    check(sized, *CALLS)
