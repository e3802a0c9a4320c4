"""Generator functions and iterators."""

import contextlib
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from comparing import assert_same
from unusual import compiles, falls_back, floats, on_vectors

import tracer


def frames(x, size, *, hop=1):
    start = 0
    while start + size <= len(x):
        yield x[start : start + size]
        start += hop


def batches(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


def positive(items):
    for item in items:
        if item > 0:
            yield item


def smoothed(items, level=0.0):
    yield level
    for item in items:
        level = 0.5 * level + 0.5 * item
        yield level


def newton(x):
    guess = np.ones_like(x)
    while True:
        yield (guess := (guess + abs(x) / guess) / 2)


class Loader:
    def __init__(self, x):
        self.x, self.epochs = x, 0

    def __iter__(self):
        self.epochs += 1
        yield from batches(self.x, 7)


def peaks(x):
    return np.array([frame.max() for frame in frames(x, 4, hop=2)])


def weighted(x):
    total = 0.0
    for number, batch in enumerate(batches(x, 3), 1):
        scaled = batch * number
        total += scaled.max()
    return total


def written_through(x):
    x = x.copy()
    for batch in batches(x, 4):
        batch -= batch.max()
    return x


def chained(x):
    return list(smoothed(positive(x))), sum(positive(x)), max(smoothed(x)), any(v > 30 for v in positive(x))


def converged(x):
    for steps, guess in enumerate(newton(x)):
        if abs(guess * guess - abs(x)).max() < 1e-9:
            return guess, steps


def first_large(x):
    for value in positive(x):
        if value < 2:
            continue
        if value > 9:
            break
    else:
        value = None
    return value


def trained(x):
    loader, best = Loader(x), -np.inf
    for _ in range(5):
        for batch in loader:
            best = max(best, batch.min())
    return best, loader.epochs


@pytest.mark.parametrize("program", [peaks, weighted, written_through, chained, converged, first_large, trained])
def test_a_loop_over_a_generator_stays_a_loop(program):
    compiled, random = tracer.function(program, strict=True), np.random.default_rng(0)
    for x in (random.standard_normal(size) * scale for size, scale in [(5000, 1), (41, 30), (6, 2), (41, 1)]):
        assert_same(compiled(x), program(x))
    assert sum(compiled.get_concrete_function(np.ones(5000)).traced.op_counts().values()) < 1000


@compiles
def test_effects_of_a_generator_stop_with_its_loop(jit, record):
    state = SimpleNamespace(taken=0)

    def noted(items):
        for item in items:
            state.taken += 1
            print("before", item)
            yield item
            print("after")
        print("end")

    @jit
    def f(x):
        for i, k in enumerate(noted([0, 1, 2])):
            if x[k] > 0:
                return i, state.taken

    on_vectors(record, f)


@compiles
def test_generators_taken_step_by_step(jit, record):
    def adder(total):
        while True:
            total = total + (yield total)

    def inner(x):
        yield x
        return x * 2

    def outer(x):
        yield (yield from inner(x))

    @jit
    def f(x):
        running, steps = adder(x), newton(x)
        first = next(running), running.send(x), next(steps), steps.send(None), list(itertools.islice(steps, 2))
        steps.close()
        return first, list(steps), list(outer(x)), list(zip(smoothed(x[:2]), "ab"))

    on_vectors(record, f)


@compiles
def test_a_generator_goes_on_after_a_loop_has_left_it(jit, record):
    @jit
    def f(x):
        levels = smoothed(x[:3])
        for number, _ in enumerate(levels):
            if number:
                break
        return list(levels)

    on_vectors(record, f)


@falls_back("used again after a loop over it", "a loop over an iterator stops on a run-time value")
def test_what_a_computed_break_leaves_of_an_iterator(jit, record):
    class Countdown:
        left = starts = 0

        def __iter__(self):
            self.left, self.starts = 3, self.starts + 1
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return self.left

    def guarded(state):
        with contextlib.nullcontext():
            for state.left in range(3):
                yield state.left

    @jit
    def f(x, make, wrap):
        state = Countdown()
        items = make(state)
        for item in wrap(items):
            if x[item[1]] > 0:
                break
        return state.left, state.starts, list(items)

    makers = lambda state: iter([0, 1, 2]), lambda state: reversed((0, 1, 2)), lambda state: state, guarded
    for make in makers:
        for wrap in enumerate, lambda items: zip("abc", items), lambda items: zip(range(9), items):
            record(f, floats(-1, 2, -3), make, wrap)


@falls_back("while an iterator goes over it")
def test_a_list_that_grows_under_an_iterator(jit, record):
    def pulled(items):
        for item in items:
            _ = yield 0, item

    @jit
    def f(x, wrap):
        todo, steps = [0, 1, 2], 0
        for _, k in wrap(todo):
            steps += 1
            if x[k] > 5:
                todo.append(3)
        return steps

    wraps = [enumerate, pulled, itertools.pairwise, lambda items: zip(range(9), items)]
    lazy = iter, reversed, itertools.chain, lambda items: (k for k in items), lambda items: itertools.islice(items, 9)
    for wrap in [*wraps, *(lambda items, inner=inner: zip(range(9), inner(items)) for inner in lazy)]:
        record(f, floats(6, -1, 9, 0), wrap)


@compiles
def test_lazy_expressions_see_the_stores_of_the_loop(jit, record):
    @jit
    def f(x):
        best, records, k, total = 0.0, 0, 1.0, 0.0
        for _, value in enumerate(v for v in x if v > best):
            best, records = value, records + 1
        for value in map(abs, (v * k for v in x)):
            k, total = value % 3, total + value
        return records, total, sum(1 for _ in itertools.chain.from_iterable([[v for v in x if v > 0], [1]]))

    on_vectors(record, f)


@falls_back("a generator is left unfinished")
def test_abandoned_generators(jit, record):
    def guarded(x):
        try:
            yield 1
            yield 2
        finally:
            print("closed")
            x[0] = -5

    def around(x):
        yield from guarded(x)

    def dropped(x):
        for _ in guarded(x):
            break
        return x[0]

    def named(x):
        steps = around(x)
        for _ in steps:
            break
        return x[0]

    for function in dropped, named:
        on_vectors(record, jit(function))


@compiles
def test_map_starts_its_iterator_at_once(jit, record):
    class Counter:
        def __iter__(self):
            self.count = 0
            return self

        def __next__(self):
            self.count += 1
            if self.count > 4:
                raise StopIteration
            return self.count

    @jit
    def f(x):
        doubled = map(lambda k: k * x, counter := Counter())
        next(counter)
        return list(doubled)

    record(f, floats(1))


@falls_back("a StopIteration is raised inside a loop", "a generator cannot leave a trace")
def test_errors_in_and_around_generators(jit, record):
    def exhausted(x):
        yield x
        next(iter(()))

    def caught(x):
        try:
            for y in exhausted(x):
                x = y + 1
        except StopIteration:
            return x

    record(jit(caught), floats(1))
    record(lambda x: list(jit(smoothed)(x)), floats(1, 2))
    record(jit(lambda x: list(frames(x))), floats(1))


@compiles
def test_context_managers_run_around_their_block(jit, record):
    state = SimpleNamespace(scale=1.0)

    @contextlib.contextmanager
    def scaled(by):
        before, state.scale = state.scale, state.scale * by
        try:
            with np.errstate(all="ignore"):
                yield state.scale
        finally:
            state.scale = before + 1

    @jit
    def f(x):
        total = 0.0
        for value in x:
            with scaled(2.0) as scale:
                if value > 0:
                    total += value * scale
        with scaled(3.0):
            return total + x[5] * state.scale

    on_vectors(record, f)
    return state


@compiles
def test_extremes_of_tuples(jit, record):
    @jit
    def f(x):
        best = -np.inf, 0
        for i, value in enumerate(x):
            best = max(best, (value % 3, i))
        return best, min((abs(value), -i) for i, value in enumerate(x))

    on_vectors(record, f)
