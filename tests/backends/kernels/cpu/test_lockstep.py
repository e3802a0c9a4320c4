"""Loops of scalar code whose steps run side by side in vector lanes."""

import math

import numpy as np
import pytest
from comparing import check

RNG = np.random.default_rng(0)


def plain(x, y, out):
    for i in range(len(x)):
        out[i] = x[i] * y[len(x) - 1 - i] + i


def branches(x, y, out):
    for i in range(len(x)):
        if x[i] > 0.5:
            out[i] = math.sqrt(x[i] - 0.5)
        elif y[i] > 0:
            y[i] = 1 / float(y[i])


def guarded_neighbours(x, y, out):
    for i in range(len(x)):
        if i + 5 < len(x) and i >= 3:
            out[i] = x[i + 5] * x[i - 3] / y[i] + x[i] / 3


def guarded_write(x, y, out):
    for i in range(len(x)):
        if i + 5 < len(x):
            out[i + 5] = x[i] * x[i] / y[i] + x[i] / 3


def inner_sum(x, y, out):
    for i in range(len(x)):
        total = x[0]
        for j in range(len(x)):
            total += y[j] / (2 + x[i] * x[j])
        out[i] = total


def triangle(x, y, out):
    for i in range(len(x)):
        for j in range(i):
            out[i] += y[i - j] / (2 + x[j])


def until_settled(x, y, out):
    for i in range(len(x)):
        value, steps = abs(x[i]) * 1e4, 0.0
        while value > 1:
            value, steps = value / (2 + y[i] * y[i]), steps + 1
        out[i] = value + steps


def small_vectors(x, y, out):
    for i in range(len(x)):
        v = np.array([x[i], y[i], x[i] / 3])
        for _ in range(5):
            v = v[::-1] * 0.5 + v.sum() / 7
        out[i] = v @ v[::-1] > 0


def table_lookups(x, y, out):
    for i in range(len(x)):
        if x[i] > 0:
            out[i] = y[int(x[i] * 9)] / x[i] + np.sqrt(x[i])


def lanes(compiled):
    return max(note.lanes for note in compiled._last.compiled.executable.program.notes.values())


def arguments(size, dtype):
    return (*RNG.uniform(-1, 1, (2, size)).astype(dtype), np.zeros(size, dtype))


@pytest.mark.parametrize(
    "function",
    [
        plain,
        branches,
        guarded_neighbours,
        guarded_write,
        inner_sum,
        triangle,
        until_settled,
        small_vectors,
        table_lookups,
    ],
)
def test_each_lane_gives_what_its_step_would(function):
    assert lanes(check(function, arguments(43, "f"), arguments(64, "d"), arguments(21, "d"))) > 1


def test_only_a_lane_that_counts_can_fail_a_check():
    x, y, out = arguments(40, "d")
    x[17] = -50
    wrong = x.copy()
    wrong[18] = 50
    check(table_lookups, (x, y, out), (wrong, y, out), raises=IndexError)


def test_a_recurrence_stays_one_step_at_a_time():
    def smooth(x, y, out):
        for i in range(1, len(x)):
            out[i] = out[i - 1] / 2 + x[i]

    assert lanes(check(smooth, arguments(40, "d"))) == 1
