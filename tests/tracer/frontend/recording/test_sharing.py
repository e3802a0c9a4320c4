"""Results share memory with arguments, and with each other, just where Python's do."""

import contextlib
import functools
import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from comparing import assert_same
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import tracer

strict = functools.partial(tracer.function, strict=True)
MATRIX = np.arange(24.0).reshape(6, 4)


def agrees(decorate, function, *calls):
    compiled = decorate(function)
    for call in calls:
        outcomes = []
        for each in (compiled, function):
            args = [np.copy(x) if isinstance(x, np.ndarray) else x for x in call]
            results = each(*args)
            arrays = [x for x in (*args, *results) if isinstance(x, np.ndarray)]
            outcomes.append((list(results), [np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2)]))
        assert_same(*outcomes)


def best_so_far(x, threshold):
    best = x
    for _ in range(6):
        x = x + 1
        if x.sum() < threshold:
            best = x
    return x, best


def accepted_or_not(x, threshold):
    for step in range(6):
        if step > threshold:
            x = x * 1
    return [x]


def trajectory(x, count):
    path = [x]
    for step in range(count):
        if step % 3:
            x = x + 1
        path.append(x)
    return [x, *path]


def trimmed(x, count):
    for _ in range(count):
        x = x + 1
    return x[1:], x[0]


def either_way(x, threshold):
    y = x * 2
    return y, (y if x.sum() > threshold else x)


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize(
    ("function", "numbers"),
    [
        (best_so_far, [0.0, 350.0, 1e9]),
        (accepted_or_not, [9.0, 2.0]),
        (trajectory, [20, 21, 0, 1]),
        (trimmed, [5, 6, 0]),
        (either_way, [0.0, 1e9]),
    ],
)
def test_arrays_that_are_one_only_for_some_data(function, numbers, kernels):
    calls = [(x, number) for x in (MATRIX, MATRIX.T) for number in numbers]
    agrees(strict(options={"kernels": kernels}), function, *calls)


def test_a_stored_array_may_be_the_result():
    @strict
    def run(state, x):
        for step in range(6):
            x = x + 1
            if step < state.last:
                state.best = x
        return x

    for last in (3.0, 9.0):
        state = SimpleNamespace(last=last, best=MATRIX)
        assert (run(state, MATRIX) is state.best) == (last > 5)


@pytest.mark.parametrize(
    "view",
    [
        lambda a, n: a.view(np.int64),
        lambda a, n: a.view(complex).T[0],
        lambda a, n: sliding_window_view(a, 2, axis=0)[::2],
        lambda a, n: as_strided(a, (3, 3), (8, 8)),
        lambda a, n: a[:: int(n[0])],
        lambda a, n: a[1:].T.diagonal(),
    ],
)
def test_a_view_that_is_a_copy_in_the_graph_comes_out_as_a_view(view):
    def run(a, n):
        a[0] += 1
        fresh = a * 2
        return view(a, n), fresh, view(fresh, n)

    agrees(strict, run, (MATRIX, np.array([2])), (MATRIX[:5], np.array([3])))


def largest_row(a):
    best = a[0]
    for row in a:
        if row.sum() > best.sum():
            best = row
    return [best]


@pytest.mark.parametrize("function", [largest_row, lambda a: [row for row in a if row[0] > 3]])
def test_a_view_that_the_data_pick_comes_from_python(function):
    with pytest.warns(tracer.FallbackWarning, match="which view depends on the data"):
        agrees(tracer.function, function, (np.arange(80.0).reshape(20, 4),))


def test_an_argument_that_many_branches_may_replace():
    def run(x):
        for limit in LIMITS:
            if x[0, 0] > limit:
                x = x * 0.5
        return [x]

    agrees(strict, run, (MATRIX,), (MATRIX + 9,))


LIMITS = [float(k) for k in range(60)] + [60] * 150


@pytest.mark.parametrize("function", [lambda x: x.copy(), lambda x: x[[1, 0]], lambda x: str(x.dtype), np.zeros_like])
def test_a_copy_keeps_its_byte_order(function):
    swapped = MATRIX.astype(">f8")
    with pytest.warns(tracer.FallbackWarning, match="byte-swapped"):
        assert_same(tracer.function(function)(swapped), function(swapped))


def test_a_write_reaches_an_argument_that_two_branches_may_choose():
    def bump(x, y, choices):
        a = x * 2
        for choice in choices[:3]:
            if choice:
                a = y
        a += 1
        return [a]

    calls = [(np.ones(2), np.zeros(2), np.array(bits)) for bits in itertools.product([False, True], repeat=3)]
    agrees(strict, bump, *calls)
    strict(bump)(*calls[-1])
    assert calls[-1][1].tolist() == [1, 1]


def test_a_list_sees_a_write_to_its_item_in_a_later_branch():
    def collect(x, choices):
        a, found = x * 2, []
        for step in range(2):
            if choices[step]:
                found.append(a)
            else:
                a += 1
        return found

    with pytest.warns(tracer.FallbackWarning, match="may share its memory"):
        agrees(tracer.function, collect, (np.ones(2), np.array([True, False])))


def test_ravel_copies_a_strided_array_that_a_branch_chose():
    def flat(x):
        chosen = x[::2] if x[0] > 0 else -x[:3]
        return [chosen.ravel()]

    agrees(strict, flat, (np.ones(6),), (-np.ones(6),))


def appended_and_returned(x, log):
    for _ in range(int(x[0]) + 4):
        x = x + 1
        log.append(x)
    return [x]


def appended_in_each_step(x, log):
    doubled = x * 2
    for _ in range(int(x[0]) + 4):
        log.append(doubled)
    return []


def appended_before_each_step(x, log):
    for _ in range(int(x[0]) + 4):
        log.append(x)
        x = x + 1
    return []


def appended_after_it_was_chosen(x, log):
    doubled = x * 2
    chosen = doubled if x[0] > 0 else -x
    log.append(doubled)
    return [chosen]


def appended_with_its_view(x, log):
    doubled = x * 2
    log.append(doubled)
    return [doubled[1:]]


def with_its_log(function):
    x, log = np.ones(3), []
    arrays = [x, *function(x, log), *log]
    return arrays, [np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2)]


@pytest.mark.parametrize(
    "function", [appended_and_returned, appended_in_each_step, appended_before_each_step, appended_after_it_was_chosen]
)
def test_an_appended_array_is_shared_with_its_other_holders(function):
    assert_same(with_its_log(strict(function)), with_its_log(function))


def test_a_view_of_an_appended_array_is_left_to_python():
    with pytest.warns(tracer.FallbackWarning, match="shares its memory with another after it was appended"):
        assert_same(with_its_log(tracer.function(appended_with_its_view)), with_its_log(appended_with_its_view))


def test_a_write_after_a_branch_that_appended_the_array_is_refused():
    def late(x, log):
        if x[0] > 0:
            x = x * 2
            log.append(x)
        x[0] = 5

    with pytest.raises(tracer.TraceError, match="written to after it was appended"):
        strict(late)(np.ones(3), [])


def test_results_of_two_forms_do_not_take_each_others_arrays():
    def early_or_late(x):
        a = x * 2
        if x[0] > 0:
            return a
        return np.argsort(x), a

    agrees(strict, early_or_late, (np.ones(3),), (-np.ones(3),))
    compiled = strict(early_or_late)
    for x in np.arange(1.0, 4), -np.arange(1.0, 4):
        assert_same(compiled(x), early_or_late(x))


def test_an_item_taken_from_a_built_list_is_the_array_that_was_appended():
    def last(x, writes):
        found = [-x]
        for _ in range(int(x[0])):
            found.append(x)
        item = found[-1]
        if writes:
            x += 1
        return [item + 0 if writes else item]

    agrees(strict, last, *[(np.full(3, count), None) for count in (0.0, 2.0)])
    with pytest.warns(tracer.FallbackWarning, match="written to after it was taken from a list"):
        agrees(tracer.function, last, (np.full(3, 2.0), "yes"))


def test_an_exception_after_a_print_holds_the_argument_that_a_loop_chose():
    @strict
    def run(x, y):
        held = x + 1
        for _ in range(len(x)):
            held = y
        for value in x:
            if value > 0:
                raise ValueError(held)
            print(end="")

    y = np.ones(6)
    with pytest.raises(ValueError, match=r"1\. 1\.") as caught:
        run(np.arange(6.0), y)
    assert caught.value.args[0] is y


def test_a_failing_print_leaves_the_argument_that_a_loop_chose():
    @strict
    def run(x, y, state):
        held = x + 1
        for _ in range(len(x)):
            held = y
        state.held = held
        print(x.sum())
        state.held = None

    (closed := io.StringIO()).close()
    y, state = np.ones(6), SimpleNamespace(held=None)
    with contextlib.redirect_stdout(closed), pytest.raises(ValueError, match="closed file"):
        run(np.arange(6.0), y, state)
    assert state.held is y


def test_an_exception_and_a_store_hold_the_array_that_was_appended():
    @strict
    def run(x, kept, state):
        a, b = x + 1, x * 2
        kept.append(a if x[0] else b)
        state.held = b
        print(end="")
        if x[1]:
            raise ValueError("no", b)

    kept, state = [], SimpleNamespace(held=None)
    with pytest.raises(ValueError, match="no") as caught:
        run(np.arange(6.0), kept, state)
    assert kept[0] is caught.value.args[1] is state.held


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_a_failing_print_leaves_a_view_that_the_data_picked():
    @tracer.function
    def run(x, picks, state):
        state.held = x[picks[0] : picks[0] + 2] if picks[0] else x[:2]
        print(x.sum())
        state.held = None

    (closed := io.StringIO()).close()
    x, state = np.ones(6), SimpleNamespace(held=None)
    with contextlib.redirect_stdout(closed), pytest.raises(ValueError, match="closed file"):
        run(x, np.array([1]), state)
    assert np.shares_memory(state.held, x)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_ravel_copies_a_reversed_array_at_any_size():
    def both(x):
        a = (x * 2)[::-1]
        return a, a.ravel()

    agrees(tracer.function, both, *([np.arange(float(n))] for n in (6, 7, 40, 1)))
    agrees(strict, lambda x: both(x)[1:], *([np.arange(float(n))] for n in (6, 7, 40, 1)))


def test_views_of_a_result_in_fortran_order_share_as_numpys_do():
    def views(x):
        a = x.T * 2
        return a, a.T.ravel(), a[1:].reshape(-1), a[:, 1]

    agrees(strict, views, [MATRIX], [MATRIX[:5, :3].copy()], [MATRIX[:4, :2].copy()])


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
def test_a_reshape_of_a_strided_array_that_a_branch_made_is_a_copy():
    def both(x):
        a = (x * 2)[::2] if x[0, 0] > 0 else x * 3
        return a, a[1:].reshape(-1)

    agrees(tracer.function, both, [MATRIX + 1], [MATRIX])
