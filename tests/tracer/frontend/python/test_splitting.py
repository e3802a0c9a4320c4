"""Splits at computed places, and the lists of arrays of different lengths that come of them."""

import numpy as np
import pytest
from comparing import check

import tracer

ROWS = np.arange(24.0).reshape(12, 2) ** 2
LABELS = np.array([1, 0, 2, 1, 0, 5, 5, 5, 1, 0, 7, 2])
CALLS = (ROWS, LABELS), (ROWS, LABELS * 0), (ROWS[:7], np.arange(7))


def groups(rows, labels):
    order = np.argsort(labels, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)


def test_split_by_label():
    check(groups, *CALLS)


def test_parts_are_looped_over_and_picked():
    def described(rows, labels):
        parts = groups(rows, labels)
        sums = np.array([part.sum(axis=0) for part in parts])
        return sums, [len(part) for part in parts], len(parts), parts[-1].copy(), parts[1:]

    check(described, *CALLS[:2])


def test_parts_are_views():
    def centred(x, labels):
        parts = np.hsplit(x, np.flatnonzero(labels > 1))
        for part in parts:
            part -= part.sum()
        return [each for each in parts if each.size > 2]

    x = ROWS.T.copy()
    parts = check(centred, (x, LABELS))(x, LABELS)
    assert parts
    assert all(np.shares_memory(part, x) for part in parts)


@pytest.mark.slow
def test_comprehensions_give_arrays_of_different_lengths():
    def shifted(rows, labels):
        parts = groups(rows, labels)
        moved, sums = [part - part[0] for part in parts], [part[:, 0].cumsum() for part in parts if len(part) > 1]
        return np.concatenate(moved), np.vstack(parts[::-1]), moved, sums, [each.max() for each in sums]

    check(shifted, *CALLS)


@pytest.mark.slow
def test_places_are_clamped_as_in_slices():
    def cut(x, places):
        return np.array_split(x, places[places != 0]), np.split(x, [int(at) for at in places if at > 2])

    check(cut, (ROWS, np.array([3, -2, 0, 5, 99, -99, 4])), (ROWS, np.zeros(7, int)))


@pytest.mark.slow
def test_computed_number_of_sections():
    check(lambda x, n: np.array_split(x, n[0]), *[(ROWS, np.array([n])) for n in (1, 5, 20, 0)], raises=ValueError)
    check(lambda x, n: np.split(x, n[0]), *[(ROWS, np.array([n])) for n in (1, 4, 5)], raises=ValueError)


@pytest.mark.parametrize(
    ("use", "reason"),
    [(np.array, "do not stack"), (lambda parts: parts[0] is parts[-1], "are the same object")],
)
def test_refusals(use, reason):
    with pytest.raises(tracer.TraceError, match=reason):
        tracer.function(lambda rows, labels: use(groups(rows, labels)), strict=True)(ROWS, LABELS)


@pytest.mark.slow
def test_many_parts_can_still_be_stacked():
    check(lambda x: np.stack(np.split(x, 300)), [np.arange(600)])


@pytest.mark.slow
def test_an_array_that_is_appended_twice_is_one_array():
    def doubled(rows, labels):
        out = []
        for part in groups(rows, labels):
            out += [part + 1] * 2
        return out

    first, second, third, *_ = check(doubled, CALLS[0])(*CALLS[0])
    assert first is second is not third
