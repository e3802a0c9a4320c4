"""A few reads and writes of a large array cost no copy of it, and a call that fails still leaves Python's state."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from comparing import assert_same, check, outcome
from programs import actions_of, largest_buffer, program_of

import tracer

N = 40_000
slow = pytest.mark.slow


def packed(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("x", x.dtype)])
    records["x"] = x
    return records["x"]


LAYOUTS = {
    "dense": np.copy,
    "strided": lambda x: np.repeat(x, 3, -1)[..., ::3],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "field": packed,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "swapped field": lambda x: packed(x.astype(x.dtype.newbyteorder())),
}


def ramp(shape=N, dtype=float):
    return (np.arange(np.prod(shape)) % 100).astype(dtype).reshape(shape)


def compare(function, make, *calls, strict=True):
    """Calls both forms on fresh arrays, and compares results, errors and all the memory behind the arrays."""
    compiled = tracer.function(function, strict=strict)
    for rest in calls * 2:
        ours, theirs = make(), make()
        (got, error), (want, wanted_error) = outcome(compiled, (ours, *rest)), outcome(function, (theirs, *rest))
        assert error == wanted_error
        assert_same(got, want)
        assert_same(*(x if x.base is None else x.base for x in (ours, theirs)))
    return compiled


def assert_no_copy(compiled, array, *rest):
    compiled(array, *rest)
    tracemalloc.start()
    try:
        compiled(array, *rest)
        assert tracemalloc.get_traced_memory()[1] < array.size // 2
    finally:
        tracemalloc.stop()
    assert largest_buffer(compiled) < array.size // 8


def count_and_check(a, where):
    for i in where:
        a[i] += 1
        assert a[i] < 100


GOOD, TOO_MANY, OUTSIDE = (np.array(x) for x in ([3, -5, 3, 7], [3, 3, 99, 4], [5, 5, 10**6, 4]))


@pytest.mark.parametrize("dtype", [np.float64, *(pytest.param(x, marks=slow) for x in "f2 f4 i2 u4 i8".split())])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_write_before_a_check_is_made_in_place(layout, dtype):
    compiled = compare(count_and_check, lambda: layout(ramp(N, dtype)), (GOOD,), (TOO_MANY,), (OUTSIDE,))
    assert_no_copy(compiled, layout(ramp(N, dtype)), GOOD)


def fancy(a, at):
    a[at, at] += 1
    return a[at + 1].sum()


def through_a_row(a, at):
    a[at[0], at] += 2
    a[7, :10][a[7, :10] > 2] = -1
    np.add.at(a[:, 3], at, 1)
    assert a[at[2], 3] != 5


def rows(a, at):
    a[at[0]] = a[at[1]] + 1
    a[at[2]] += a[at[0]]
    a[at[3], 1:] += a[at[3], :-1]


def on_a_branch(a, at):
    for i in at:
        if a[i, 5] > 2:
            a[i, 5] -= 2


@slow
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("function", [fancy, through_a_row, rows, on_a_branch])
def test_other_small_writes(function, layout):
    compiled = compare(function, lambda: layout(ramp((200, 200))), (GOOD,), (OUTSIDE,), (np.array([1, 1, 199, 2]),))
    assert_no_copy(compiled, layout(ramp((200, 200))), GOOD)


@slow
def test_a_write_through_a_reshape_and_a_complex_one():
    def flat(a, at):
        a.reshape(-1)[at[0]] += 1
        a.ravel()[at] *= 2
        assert a[0, 3] != 10

    assert_no_copy(compare(flat, lambda: ramp((200, 200)), (GOOD,), (OUTSIDE,)), ramp((200, 200)), GOOD)

    def turn(a, at):
        a[at[0]] += 1j
        a[at] += 2

    assert_no_copy(compare(turn, lambda: ramp(N, complex), (GOOD,), (OUTSIDE,)), ramp(N, complex), GOOD)


@pytest.mark.parametrize("name", ["dense", *(pytest.param(x, marks=slow) for x in list(LAYOUTS)[1:])])
def test_far_more_writes_than_expected_are_undone_too(name):
    def walk(a, limit):
        i = steps = 0
        while steps < 3 * N:
            i = (i * 5 + 1) % 32768
            a[i] += 1
            steps += 1
            assert steps < limit[0]

    limits = ((np.array([n]),) for n in (10, N // 2, 2 * N, 4 * N))
    assert "save" in actions_of(compare(walk, lambda: LAYOUTS[name](ramp()), *limits))


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_writes_are_undone_when_a_call_into_python_fails():
    def root(a, x):
        a[3] += 1
        a[4] = scipy.linalg.hessenberg(x * 2).sum()
        a[5] += 1

    compiled = compare(root, ramp, (np.eye(3),), (np.full((3, 3), np.nan),), strict=False)
    assert program_of(compiled).donation.may_fail and program_of(compiled).donation.outputs


@slow
def test_strides_that_vary_are_guarded():
    compiled = tracer.function(count_and_check, strict=True)
    for size, step in [(N, 2), (N + 2, 3), (N + 4, 5), (N + 6, -4), (N, 7)]:
        ours, theirs = np.zeros(8 * N), np.zeros(8 * N)
        for function, x in ((compiled, ours), (count_and_check, theirs)):
            outcome(function, (x[::step][:size], OUTSIDE))
            function(x[::step][:size], GOOD)
        assert_same(ours, theirs)


def test_many_writes_are_not_saved_one_by_one():
    def scale(a, at):
        a[1:] *= 2
        return a[at]

    assert "save" not in actions_of(compare(scale, ramp, (GOOD,), (OUTSIDE,)))


@pytest.mark.parametrize("dtype", ["f8", *(pytest.param(x, marks=slow) for x in "f2 f4 i2 u2 i4 u8".split())])
@pytest.mark.parametrize("name", ["field", "swapped", "swapped field"])
def test_a_few_elements_are_read_where_they_lie(name, dtype):
    def few(a, at):
        return a[:100].max(), a[at] + 1, a[5:50:3] * 2

    compiled = compare(few, lambda: LAYOUTS[name](ramp(N, dtype)), (GOOD,), (OUTSIDE,))
    assert_no_copy(compiled, LAYOUTS[name](ramp(N, dtype)), GOOD)
    for other in LAYOUTS.values():
        assert_same(compiled(other(ramp(N, dtype)), GOOD), few(ramp(N, dtype), GOOD))


def test_an_argument_whose_elements_overlap_is_written_by_python():
    def run(a):
        a[5, 1] += 1
        a[6, 0] *= 3
        return a[5, 1], a[6, 0]

    def windows(step, count):
        return np.lib.stride_tricks.as_strided(np.arange(900.0), (count, 2), (8 * step, 8))

    compiled = tracer.function(run)
    for step, count in (3, 20), (4, 30):
        assert compiled(windows(step, count)) == run(windows(step, count))
    with pytest.warns(tracer.FallbackWarning, match="overlap each other"):
        assert compiled(windows(1, 30)) == (21, 21)


def test_a_slice_that_a_while_writes_is_not_saved_in_each_step():
    def run(a, limit, at):
        while a[0] < limit:
            a[:2000] += 1
        return a[at[0]]

    compiled = check(run, (np.zeros(2_000_000), 3.0, np.array([1])))
    assert not compiled._last.compiled.executable.in_place
