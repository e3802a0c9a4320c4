"""Branches and loops on computed values."""

import inspect
import math
import re
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from comparing import check

import tracer

X = np.array([3.0, -1.0, 4.0, -1.5, 5.0, 9.0, -2.0, 6.0])
CALLS = [(X,), (-X,), (np.zeros(8),), (-abs(X),), (np.linspace(-1, 30, 21),), (X[:1],), (X.astype(np.float32),)]
PROGRAMS = []
Pair = namedtuple("Pair", "low high")


@dataclass
class Body:
    position: object
    speed: object


def program(function):
    PROGRAMS.append(function)
    return function


@program
def elif_chain(x):
    if x.sum() > 10:
        y = x * 2
    elif x.sum() < -10:
        y = -x
    else:
        y = x + 1
    return y


@program
def early_returns(x):
    if x[0] > 0:
        if x[-1] > 0:
            return x + 1
        x = x * 3
    if x.max() == 0:
        return None
    return x - 1


@program
def boolean_operators(x):
    a, b = x[0], x[-1]
    return a > 0 and b > 0, a or b, not a, (a if a > b else b), 0 <= a < b <= 7, a > 0 and b


@program
def sum_from_int_zero(x):
    total = 0
    for value in x:
        total += value
    return total


@program
def conditional_sum_keeps_its_type(x):
    total = 0
    for value in x:
        if value > 0:
            total += value
    return total, total * 2, total / 3


@program
def best_so_far(x):
    best, where = None, -1
    for i, value in enumerate(x):
        if best is None or value > best:
            best, where = value, i
    return best, where


@program
def break_continue_else(x):
    count = 0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 8:
            break
        count += 1
    else:
        count += 100
    return count, i


@program
def return_from_nested_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] + x[j] == 7:
                return i, j
    return -1, -1


@program
def while_true(x):
    steps = 0
    while True:
        x = x / 2
        steps += 1
        if abs(x).max() < 0.01:
            break
    return x, steps


@program
def collatz(x):
    n, steps = int(abs(x[0])) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@program
def appended_then_stacked(x):
    rows = [x]
    for _ in range(40):
        rows.append(rows[-1] * 0.5 + 1)
    return np.stack(rows), np.concatenate(rows), len(rows)


@program
def appended_by_a_loop_on_one_side(x):
    kept = [0.5]
    if x[0] < 0:
        for i in range(40):
            kept.append(float(x[i % len(x)]))
    return len(kept), np.array(kept)


@program
def appended_on_one_side_and_perhaps_on_the_other(x):
    kept = [0.5]
    if x[0] > 0:
        kept.append(float(x[0]))
    for value in x:
        if value > 0:
            kept.append(float(value))
        elif value < -1.2:
            kept.append(1.5)
    return len(kept), np.array(kept)


@program
def replaced_on_one_side_and_appended_on_the_other(x):
    kept = [0.5, 2.5]
    if x[0] > 0:
        kept.append(float(x[0]))
    else:
        kept[1] = float(x[-1])
    return np.array(kept)


@program
def appended_in_a_branch(x):
    kept = []
    for i, value in enumerate(x):
        if value > 0:
            kept.append((i, value))
    return kept, len(kept)


@program
def appended_in_a_while(x):
    sizes, size = [], abs(x).max() + 1
    while size > 0.1:
        sizes.append(size)
        size = size / 3
    return np.array(sizes), sizes[-1], sum(sizes), max(sizes)


@program
def appended_in_nested_loops(x):
    out = []
    for i in range(20):
        for value in x:
            out.append(value * i)
    return np.array(out)


@program
def comprehensions(x):
    squares = [value * value for value in x]
    return np.array(squares), [v for v in x if v > 0], sum(v for v in x if v < 0), max(v * 2 for v in x)


@program
def array_that_grows(x):
    while x[-1] < 600:
        x = np.concatenate([x, x[-2:] + 7])
    return x


@program
def branches_of_two_shapes(x):
    y = x[:1] * 2 if x[0] > 0 else np.concatenate([x, x])
    return y + 1, y.sum()


@program
def zip_reversed_and_steps(x):
    total = 0.0
    for a, b in zip(x, reversed(x)):
        total += a * b
    for i in range(len(x) - 1, -1, -2):
        total = total * 0.5 + x[i]
    return total


@program
def bubble_sort(x):
    n = len(x)
    for i in range(n):
        for j in range(n - 1 - i):
            if x[j] > x[j + 1]:
                x[j], x[j + 1] = x[j + 1], x[j]
    return x


@program
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


@program
def binary_search(x):
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        if x[middle] < 4:
            low = middle + 1
        else:
            high = middle
    return low


@program
def double_buffering(x):
    other = np.zeros_like(x)
    for _ in range(7):
        other[1:] = x[:-1] + 1
        x, other = other, x
    return x, other


@program
def three_buffers_until_done(x):
    a, b, c = x, x * 2, np.zeros_like(x)
    while abs(b).max() < 500:
        c[:] = abs(a) + abs(b) + 1
        a, b, c = b, c, a
    return b.copy()


@program
def write_then_rebind(x):
    for _ in range(6):
        x += 1
        x = x * 2
    return x


@program
def write_to_either(x):
    y = x * 2 if x[0] > 0 else x
    y += 1
    return y.sum()


@program
def previous_and_current(x):
    previous = x
    for _ in range(9):
        previous, x = x, x + previous
    return previous, x


@program
def containers_as_state(x):
    state = {"total": 0.0, "pair": Pair(x[0], x[0])}
    body = Body(x * 0, x.copy())
    totals = [0, 0]
    for value in x:
        state["total"] += value
        state["pair"] = Pair(min(state["pair"].low, value), max(state["pair"].high, value))
        body.position = body.position + body.speed
        totals[0] += value > 0
    return state, body, totals


@program
def rebuilt_containers(x):
    state = {"w": x, "b": [x[0], 1]}
    for _ in range(10):
        state = {"w": state["w"] * 0.5, "b": [state["b"][0] + 1, state["b"][1] + 2]}
    return state


@program
def closure_with_nonlocal(x):
    total = 0.0

    def add(value):
        nonlocal total
        if value > 0:
            total += value

    for value in x:
        add(value)
    return total


@program
def python_lists_by_index(x):
    weights, names = [0.5, 0.25, 2.0, 1.0, 3.0, 4.0], "abcdef"
    table = {name: x * n for n, name in enumerate(names)}
    total = x * 0
    for i in range(6):
        total = total + weights[i] * x
    for i in range(6):
        total = total + table[f"{names[i]}"]
    return total


@program
def constants_stay_python(x):
    factorial = 1
    for i in range(1, 30):
        factorial *= i
    size = 1
    while size < 100:
        size *= 2
    return np.zeros(size) + x[0], factorial


@program
def math_and_builtins(x):
    a = float(x[0])
    return math.sqrt(abs(a)) + math.floor(a), int(a) % 3, min(a, 1.0), max(x), round(a / 2), any(x > 8), a in (3, 0)


@program
def variable_set_on_one_side(x):
    if x[0] > 0:
        y = x * 2
    if x[0] > 0:
        return y
    return x * 3


@program
def slices_by_the_index(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = x[max(0, i - 2) : i + 3].max() - x[:i].max(initial=0) + len(x[i + 2 :])
    return out


@program
def loop_count_from_data(x):
    y = x
    for _ in range(int((x > 0).sum())):
        y = y * 2
    return y


@program
def match_and_walrus(x):
    match x.shape:
        case (_, _):
            return x
        case _:
            while (peak := abs(x).max()) > 1:
                x = x / 4
    return x, peak


@program
def generators_and_with(x):
    def halves(y):
        for _ in range(3):
            y = y / 2
            yield y

    with np.errstate(all="ignore"):
        for part in list(halves(x)):
            if part[0] > 0.5:
                return part
    return x / 0


@program
def structured(x):
    y = tracer.cond(x[0] > 0, lambda v: v * 2, lambda v: v - 1, x)
    n, y = tracer.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] + 1), (0, y))
    return n, tracer.scan(lambda carry, v: (carry + v, {"twice": carry * 2}), y[0], y, reverse=True)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_as_kernels(function):
    check(function, *CALLS)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_as_standard_operators(function):
    check(function, *CALLS[:4], kernels=False)


UNROLLED = {python_lists_by_index, generators_and_with}


@pytest.mark.parametrize("function", [f for f in PROGRAMS if f not in UNROLLED], ids=lambda function: function.__name__)
def test_loops_stay_loops(function):
    loops = tracer.function(function, strict=True).get_concrete_function(np.arange(500.0)).traced.op_counts()
    has_loop = re.search(r"\b(for|while)\b", inspect.getsource(function))
    assert loops.total() < 400
    assert not has_loop or function is constants_stay_python or loops["for"] + loops["while"]


def test_trace_does_not_grow_with_the_trip_count():
    def decay(x, steps):
        i = 0
        while i < steps:
            x, i = x * 0.5, i + 1
        for _ in range(steps):
            x = x + 1
        return x

    sizes = [tracer.function(decay, strict=True).get_concrete_function(X, n).traced.op_counts() for n in (100, 10**6)]
    assert sizes[0] == sizes[1]
    assert (sizes[0]["for"], sizes[0]["while"]) == (1, 1)


def test_products_and_large_arrays_inside_loops():
    def power(a, steps):
        result, previous = a, a
        for _ in range(steps):
            result, previous = np.tanh(result @ a.T), result
        return result, previous

    a = np.random.default_rng(0).random((40, 40)) / 20
    check(power, (a, 5), (a, 0), (a, 8), rtol=1e-12)


def test_errors_leave_earlier_writes_and_come_from_the_users_line():
    def fill(x, stop):
        for i in range(stop):
            x[i] = i
        assert x[0] == 0, f"got {x[0]}"

    compiled = check(fill, (X, 8), (X, 12), (X, 5), raises=IndexError)
    with pytest.raises(AssertionError, match=r"got 3\.0"):
        compiled(X.copy(), 0)
    with pytest.raises(IndexError) as caught:
        compiled(X.copy(), 12)
    assert caught.traceback[-1].name == "fill"
    assert len(caught.traceback) == 3


def test_python_division_by_zero_raises():
    check(lambda x: 1 / float(x[0]), (X,), (X * 0,), raises=ZeroDivisionError)


def test_a_bad_body_raises_only_if_it_runs():
    def mismatch(x):
        while x[0] > 0:
            x = x + np.ones(3)
        return x

    check(mismatch, (-X,), (X,), raises=ValueError)


def test_a_python_int_past_64_bits_is_refused_under_strict():
    @tracer.function(strict=True)
    def grow(x):
        n = 1
        for value in x:
            n *= 10**6 if value > 0 else 1
        return n

    assert grow(-X) == 10**18
    with pytest.raises(tracer.TraceError, match="64 bits"):
        grow(X)


def test_returning_the_argument_on_one_side_returns_the_argument():
    compiled = tracer.function(lambda x: x if x[0] > 0 else x * 2, strict=True)
    negative = -X
    assert compiled(X) is X
    assert not np.shares_memory(compiled(negative), negative)


def test_writes_through_a_variable_that_may_still_be_the_argument_reach_it():
    def run(x):
        for i in range(len(x)):
            x[i:] -= 1
            if x[i] > 3:
                x = x - 1

    check(run, (X,), (X[:7],), (X[:6],))


def test_a_handler_that_catches_a_run_time_check_falls_back():
    def safely(x, i):
        try:
            return x[int(i[0])]
        except IndexError:
            return -1.0

    compiled = tracer.function(safely)
    assert compiled(X, np.array([2])) == 4
    with pytest.warns(tracer.FallbackWarning, match="run-time check"):
        assert compiled(X, np.array([20])) == -1


def test_a_list_that_a_loop_grew_is_sliced_along_with_what_it_began_with():
    def path(previous, end):
        steps = [(end, 0.5)]
        node = previous[end]
        while node >= 0:
            steps.append((node, node / 2))
            node = previous[node]
        return steps[::-1], steps[1:]

    check(path, (np.array([-1, 0, 1, 2]), 3), (np.array([-1, 0, 1, -1]), 3))
