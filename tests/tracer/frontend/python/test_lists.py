"""Lists, heaps and queues as working storage, and generator expressions."""

import bisect
import collections
import functools
import heapq
import itertools
import math
import operator

import numpy as np
import pytest
from comparing import assert_same
from unusual import compiles, falls_back, floats, on_vectors

import tracer

X = np.random.default_rng(0).standard_normal(300)


def next_greater(x):
    out, stack = np.full(len(x), -1), []
    for i, value in enumerate(x):
        while stack and x[stack[-1]] < value:
            out[stack.pop()] = i
        stack.append(i)
    return out, stack


def quicksort(x):
    x, spans = x.copy(), [(0, len(x) - 1)]
    while spans:
        low, high = spans.pop()
        if low < high:
            split = low
            for i in range(low, high + 1):
                if x[i] <= x[high]:
                    x[split], x[i] = x[i], x[split]
                    split += 1
            spans += [(low, split - 2), (split, high)]
    return x


def rising_tails(x):
    tails = []
    for value in x:
        place = bisect.bisect_left(tails, value)
        if place == len(tails):
            tails.append(value)
        else:
            tails[place] = value
    return tails


def largest_few(x):
    heap = []
    for i, value in enumerate(x):
        heapq.heappush(heap, (round(value), -i))
        if len(heap) > 9:
            heapq.heappop(heap)
    return heap, heapq.heappushpop(heap, (2, 0)), sorted(heap, reverse=True)


def distances_in_a_ring(x):
    found, queue = np.full(len(x) * 20, -1), collections.deque([(0, 0)])
    while queue:
        place, steps = queue.popleft()
        if found[place] < 0:
            found[place] = steps
            queue.extend([((place + 1) % len(found), steps + 1), (place * 3 % len(found), steps + 1)])
    return found


def moving_maximum(x):
    window, out = collections.deque(maxlen=5), []
    for value in x:
        window.append(value)
        out.append(np.max(window) - window[0])
    return out


def tables(x):
    counts, best = [0] * 5, [0] * (len(x) + 1)
    for i, value in enumerate(x):
        counts[int(abs(value)) % 5] += 1
        best[i + 1] = max(best[i], best[i - 1] + value)
    return counts, best


def nearest_first(x):
    left, tour = list(range(1, min(len(x), 30))), [0]
    while left:
        nearest = min(left, key=lambda j: abs(x[j] - x[tour[-1]]))
        left.remove(nearest)
        tour.insert(0, nearest)
    tour.reverse()
    return tour, tour.index(2), 99 in tour


def halving(x):
    sizes = [len(x)]
    for size in sizes:
        if size > 9 + x[0]:
            sizes += [size // 2, size // 3]
    return sizes


def generators(x):
    pairs = sum(x[i] * x[j] for i in range(len(x)) for j in range(i) if x[j] > 1)
    found = any(v > 2 for v in x), all(v < 9 for v in x), next((i for i, v in enumerate(x) if v > 2), -1)
    others = sum(map(math.floor, x)), list(filter(None, x.astype(int).tolist())), np.fromiter((v * 2 for v in x), float)
    return pairs, found, others, functools.reduce(lambda a, b: a / 2 + b, x), sorted(x, key=abs)[3]


def nested_comprehension(x):
    rows = [[float(a - b) for a in x] for b in x[1:]]
    return np.array(rows), rows[-1], np.array([[(a, b) for a in x] for b in x])


def iteration_tools(x):
    grid, scores = np.outer(x[:9], x), {0: 1.5, 1: -1.0, 2: 0.25}
    closest = min(abs(a - b) for a, b in itertools.combinations(x, 2))
    steps = (
        [b - a for a, b in itertools.pairwise(x)],
        list(itertools.accumulate(x)),
        sum(itertools.islice(x, 1, None, 3)),
    )
    return closest, steps, sum(grid.flat), sum(scores[int(v * 9) % 3] + math.isqrt(int(v * v * 99)) for v in x)


def groups(x):
    lists = [[0.0], [1.0], [2.0]]
    for value in x:
        lists[int(abs(value) * 5) % 3].append(float(value))
    return lists


def ragged_parts(x):
    return np.concatenate([x[x > n / 9][:50] * n for n in range(-8, 8)] * 2)


PROGRAMS = [next_greater, quicksort, rising_tails, largest_few, distances_in_a_ring, moving_maximum, tables]
PROGRAMS += [nearest_first, halving, generators, nested_comprehension, iteration_tools, groups, ragged_parts]


@pytest.mark.slow
@pytest.mark.parametrize("kernels", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_stay_loops(program, kernels):
    compiled = tracer.function(program, strict=True, options={"kernels": kernels})
    for x in (X, X[:77]) if kernels else (X[:40],):
        assert_same(compiled(x), program(x))
    assert compiled.get_concrete_function(x).traced.op_counts().total() < 3000


def test_roots_and_distances():
    roots = tracer.function(lambda x: [math.isqrt(n) for n in x], strict=True)
    x = np.array([n * n + d for n in (1, 2**26 + 1, 2**31 + 7, 3037000499) for d in (-1, 0, 1)] + [2**63 - 1])
    assert roots(x) == roots.python_function(x)
    spans = tracer.function(
        lambda x: (math.dist(x[:2], x[2:4]), math.dist(x[:3], x[3:6]), math.hypot(*x[:4])), strict=True
    )
    assert_same(spans(X), spans.python_function(X), rtol=4e-16)


@compiles
def test_sum_rounds_as_this_python_does(jit, record):
    @jit
    def f(x):
        numbers = x.tolist()
        mixed = sum(v if v > 2 else int(v) for v in numbers[1::2]), sum([*numbers[:3], x[3], numbers[4]])
        mixed += sum(numbers, False), sum([*numbers[:2], 2**70, -(2**70), *numbers[2:4]])
        return sum(numbers), sum(numbers, 0.5), sum(x), sum(v for v in numbers if v > 1e200), mixed

    for x in floats(1e100, 1, -1e100, 0.1, 3), floats(np.inf, 1, 2, 3, 4), X * 10.0 ** (np.arange(300) % 9), X[:40]:
        record(f, x)


@compiles
def test_sum_of_complex_numbers_and_long_ints_rounds_as_this_python_does(jit, record):
    @jit
    def f(x):
        numbers = x.tolist()
        turned = [complex(v, -v) for v in numbers]
        long = sum([2**63, *numbers[:2], -(2.0**63), numbers[2]])
        return sum(turned), sum(numbers, 0j), sum([*numbers[:2], 1j, x[1], 3, turned[2]]), long

    for x in floats(1e16, 1, -1e16), floats(0.1, 0.1, 0.1), X * 10.0 ** (np.arange(300) % 9):
        record(f, x)


def test_a_long_list_of_numbers_is_one_input():
    def program(numbers, rows):
        return sum(v * v for v in numbers), numbers[int(numbers[0] * 9)], np.array(rows, np.float32), np.max(numbers)

    compiled = tracer.function(program, strict=True)
    for numbers in (X.tolist(), X[:99].tolist(), X[:200].tolist(), [*X[:70].tolist(), 9], list(range(70))):
        rows = [[1, 2.5]] * len(numbers)
        assert_same(compiled(numbers, rows), program(numbers, rows))
    assert len(compiled.get_concrete_function(X.tolist(), rows).traced.inputs) < 10


@compiles
def test_a_long_list_is_read_and_then_changed(jit, record):
    @jit
    def f(numbers):
        before = np.max(numbers)
        numbers[3] = 99.0
        return before, np.max(numbers)

    record(f, numbers := X[:70].tolist())
    return numbers


def test_a_table_has_its_gradient():
    def f(x):
        table = [0.0] * 20
        for i in range(40):
            table[i % 20] = table[(i + 1) % 20] + x[i] ** 2
        return sum(table)

    wanted = [(f(X[:40] + step) - f(X[:40] - step)) / 2 for step in np.eye(40)]
    np.testing.assert_allclose(tracer.function(tracer.grad(f), strict=True)(X[:40]), wanted, atol=1e-9)


def test_a_stack_that_shrinks_has_no_gradient():
    def f(x):
        stack = [x[0]]
        for i in range(1, len(x)):
            top = stack.pop()
            stack += [top * x[i], x[i]]
        return np.array(stack).sum()

    with pytest.raises(tracer.TraceError, match="no gradient"):
        tracer.function(tracer.grad(f), strict=True)(X)


@compiles
def test_errors_are_pythons(jit, record):
    def with_positives(change):
        return jit(lambda x: change([v for v in x if v > 0]))

    for change in (lambda items: items.pop(), lambda items: items.index(3.0), lambda items: heapq.heappop(items)):
        on_vectors(record, with_positives(change))


@compiles
def test_lists_and_tuples_are_compared(jit, record):
    @jit
    def f(x):
        positive, three = [v for v in x if v > 0], [1.0, 3.0, 4.0]
        return positive == three, three != positive, positive < three, (x[0], x[1]) >= (1, 0), not positive

    on_vectors(record, f)


@falls_back("a container compares two NaNs")
def test_nans_are_equal_only_to_themselves(jit, record):
    @jit
    def f(x):
        items = [v for v in x if v != 0]
        return items[0] in items, items == list(items), x[0] in items, sorted(x)

    record(f, np.resize(floats(np.nan, 3, 1), 40))


@falls_back("changed after it was taken from a list", "holds too many kinds of object")
def test_a_row_is_changed_in_its_list(jit, record):
    @jit
    def merged(x):
        spans = [[x[0], x[0]]]
        for value in x:
            if abs(value - spans[-1][0]) < 3:
                spans[-1][1] = value
            else:
                spans.append([value, value])
        return np.array(spans)

    @jit
    def held(x):
        rows, row = [], [0.0]
        for value in x:
            row[0] += float(value)
            if value % 3 == 0:
                row = [1.0]
            rows.append(row)
        return np.array(rows)

    on_vectors(record, merged)
    on_vectors(record, held)


def counted_by_a_generator(items):
    if items:
        yield -1
    for _ in items:
        yield 1


@falls_back("this use of a list whose length is known only at run time")
def test_code_that_is_not_rewritten_sees_the_items(jit, record):
    without_source = eval("lambda items: len([0 for item in items]) if items else -1")
    ways = [
        without_source,
        lambda items: list(counted_by_a_generator(items)),
        lambda items: operator.eq(items, [1.0, 3.0, 4.0]),
        lambda items: functools.partial(lambda given: 1 if given else 0, items)(),
        lambda items: {"key": items} == {"key": []},
        lambda items: 1 if items and (two := 2) else 0 * (two := 0) + two,
    ]
    for way in ways:
        on_vectors(record, jit(lambda x: way([v for v in x if v > 0])))


def test_an_array_that_a_step_appends_twice_is_one_array():
    def doubled(x):
        out = []
        for v in x:
            out += [x + v] * 2
        return out

    first, second, third, *_ = tracer.function(doubled, strict=True)(np.arange(40.0))
    assert first is second is not third
