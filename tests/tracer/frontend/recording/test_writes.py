"""A call stores only the elements that the function writes, so threads can share an array."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from comparing import assert_same

import tracer
from tracer.backends import stores
from tracer.backends.stores import store_changes

strict = functools.partial(tracer.function, strict=True)


def test_threads_fill_their_own_rows():
    @strict
    def fill(image, start, stop):
        for i in range(start, stop):
            for j in range(image.shape[1]):
                image[i, j] = math.sin(i * j) + 2

    for _ in range(3):
        image = np.zeros((800, 1000))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda k: fill(image, k * 50, k * 50 + 50), range(16)))
        assert image.all()


def rows(a, picks):
    for i in picks:
        a[i] = i + 1


def masked(a, picks):
    a[np.isin(np.arange(64 * 64).reshape(64, 64), picks)] = 1
    a[np.eye(64, dtype=bool)] = 2


def masked_in_a_view(a, picks):
    a[2:9][np.eye(7, 64, dtype=bool)] = 1


def picked_in_a_transpose(a, picks):
    a.T[picks] = 1


def under_where(a, picks):
    np.add(a, 1, out=a, where=np.eye(64, dtype=bool))


def added_at(a, picks):
    np.add.at(a[:8], (picks, picks), np.array([1e-3, 2, 3], np.float64))


def stencil(a, picks):
    for _ in range(len(picks) + 2):
        a[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + 1


def stencil_with_edges(a, picks):
    change = 1.0
    while change > 0.1:
        a[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + 1
        a[0], a[-2:3:-1, 0] = 2, 3
        change = change / (picks[0] + 1)


def stencil_of_no_steps(a, picks):
    for _ in range(picks[0] - 1):
        a[2:, :-1] = a[:-2, 1:] + 1


def all_of_it_if(a, picks):
    if picks[0] < 0:
        a[:] = 1


def every_other_if(a, picks):
    for j in range(64):
        if j % 3 == picks[0]:
            a[5, j] = math.sqrt(j / 64)


def after_a_copy(a, picks):
    old = a.copy()
    a[3] = 1
    return old.shape


LAYOUTS = {
    "dense": lambda: np.zeros((64, 64)),
    "strided": lambda: np.zeros((64, 128))[:, ::2],
    "narrow": lambda: np.zeros((64, 64), np.float32),
    "fortran": lambda: np.zeros((64, 64), order="F"),
    "complex": lambda: np.zeros((64, 64), complex),
}
WRITERS = [rows, masked, masked_in_a_view, picked_in_a_transpose, under_where, stencil, all_of_it_if, every_other_if]


@pytest.mark.parametrize("write", [*WRITERS, added_at, after_a_copy, stencil_with_edges, stencil_of_no_steps])
@pytest.mark.parametrize(("layout", "kernels"), [*((name, True) for name in LAYOUTS), ("dense", False)])
def test_elements_that_are_not_written_are_not_stored(write, layout, kernels):
    """Another thread is played by a write to the last corner, just after the graph has run."""
    ours, theirs, picks = LAYOUTS[layout](), LAYOUTS[layout](), np.array([1, 4, 6])
    compiled = strict(write, options={"kernels": kernels})
    compiled(LAYOUTS[layout](), picks)
    run = compiled._last.compiled.executable.run

    def and_meanwhile(*arguments):
        results = run(*arguments)
        ours[-1, 0] = 77
        return results

    compiled._last.with_run(and_meanwhile)(write, (ours, picks))
    write(theirs, picks)
    theirs[-1, 0] = 77
    assert_same(ours, theirs)


@pytest.mark.parametrize("write", [masked, under_where, every_other_if, stencil])
def test_a_kernel_does_not_write_back_what_it_read(write):
    """A thread counts in an element that the function never writes. A store of an old count would show."""
    a, picks, compiled = np.zeros((64, 64)), np.array([1, 4, 6]), strict(write)
    compiled(a.copy(), picks)
    corner = (5, 0) if write is not masked else (1, 0)
    with ThreadPoolExecutor(1) as pool:
        calls, count = pool.submit(lambda: [compiled(a, picks) for _ in range(3000)]), 0
        while not calls.done():
            assert a[corner] == count
            a[corner] = count = count + 1
    assert len(calls.result()) == 3000


@pytest.mark.parametrize("write", [stencil, stencil_with_edges])
@pytest.mark.parametrize("layout", ["dense", "strided", "fortran"])
def test_windows_that_are_always_written_are_stored_without_comparing(write, layout, monkeypatch):
    monkeypatch.delattr(stores, "store_changes")
    compiled, picks = strict(write), np.array([1, 4, 6])
    for rows, columns in (64, 64), (50, 41), (47, 63), (60, 40), (47, 2), (47, 3):
        ours, theirs = (LAYOUTS[layout]()[:rows, :columns] for _ in range(2))
        compiled(ours, picks)
        write(theirs, picks)
        assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.int32, np.float64])
def test_a_masked_store_stays_in_place(dtype):
    def clip(a):
        a[a == 0] = 1

    ours, theirs = (np.arange(1003).astype(dtype) for _ in range(2))
    compiled = strict(clip)
    compiled(ours), clip(theirs)
    assert_same(ours, theirs)
    assert list(compiled._last.compiled.executable.in_place) == [0]


def test_a_change_of_sign_alone_is_stored():
    target, after = np.zeros(3), np.array([-0.0, 0, np.nan])
    store_changes(target, target.copy(), after)
    assert target.tobytes() == after.tobytes()


def on_a_branch(state, table, x):
    if x.sum() > 100:
        state.step /= 2
        table["pair"] = x[0], 1.0


def in_a_loop(state, table, x):
    while x.sum() > 100:
        x = x / 2
        state.step /= 2
        table["pair"] = x[0], 1.0


@pytest.mark.parametrize("run", [on_a_branch, in_a_loop])
def test_a_store_that_is_not_reached_is_not_made(run):
    class State:
        step = 0.5

    compiled, state, pair = strict(run), State(), (np.float64(0), 0.0)
    table = {"pair": pair}
    compiled(state, table, np.ones(3))
    assert vars(state) == {} and table["pair"] is pair
    compiled(state, table, np.full(3, 50.0))
    assert vars(state) == {"step": 0.25} and table["pair"][1] == 1


def test_a_branch_may_store_the_other_zero():
    def negate(table, x):
        if x[0] > 0:
            table["zero"] = -table["zero"]

    strict(negate)(table := {"zero": 0.0}, np.ones(1))
    assert math.copysign(1, table["zero"]) == -1
