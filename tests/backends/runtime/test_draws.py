"""Random draws inside loops, which kernels make themselves from the state of NumPy's generators."""

import threading

import numpy as np
import pytest
from comparing import assert_same

import tracer
from tracer.backends.runtime import draws

GENERATORS = {
    "Generator": lambda: np.random.default_rng(5),
    "Philox": lambda: np.random.Generator(np.random.Philox(5)),
    "RandomState": lambda: np.random.RandomState(5),
}


def mixed(rng, scale, whole):
    found = []
    for i in range(41):
        singles = rng.normal(), rng.random(), rng.normal(i, scale), rng.uniform(-1, scale), rng.exponential(scale)
        rest = rng.lognormal(sigma=scale), rng.standard_exponential(), rng.poisson(i), whole(rng, i)
        found.append((*singles, *rest, rng.standard_normal((2, 3)), rng.normal(size=1)))
        if i % 16 == 7:
            found.append(found[-1][:-1] + (rng.beta(1, 2, 1),))  # noqa: RUF005
    return found


def any_integers(rng, i):
    return rng.integers(i + 1), rng.integers(-5, 2**40), rng.integers(3, 9, 3)


def any_randint(rng, i):
    return rng.randint(i + 1), rng.randint(-5, np.iinfo("long").max), rng.randint(3, 9, 3)


@pytest.mark.parametrize(("kind", "kernels"), [*((kind, True) for kind in GENERATORS), ("Generator", False)])
def test_the_stream_is_numpys(kind, kernels):
    ours, theirs = GENERATORS[kind](), GENERATORS[kind]()
    whole = any_randint if kind == "RandomState" else any_integers
    compiled = tracer.function(mixed, strict=True, options={"kernels": kernels})
    for scale in (0.5, 2.0):
        assert_same(compiled(ours, scale, whole), mixed(theirs, scale, whole))
    assert ours.normal() == theirs.normal()


@pytest.mark.parametrize("size", [None, 3])
def test_the_old_generator_gives_the_systems_long_and_keeps_to_its_range(size):
    def outcome(function, *limits):
        try:
            return function(np.random.RandomState(3), *limits)
        except ValueError as error:
            return str(error)

    def draw(rng, low, high, mean):
        return rng.randint(low, high, size), rng.poisson(mean, size)

    compiled = tracer.function(draw, strict=True)
    for limits in [(0, 9, 2.0), (-(2**31), 2**31, 2e9), (0, 2**31 + 1, 2.0), (-(2**31) - 1, 0, 2.0), (0, 9, 3e9)]:
        assert_same(outcome(compiled, *limits), outcome(draw, *limits))


def test_every_draw_has_a_native_form_that_passes_its_trial():
    for name in draws._TRIALS:
        assert name == "randint" or draws._native(False, name), name
        assert name == "integers" or draws._native(True, name), name


def walk(steps):
    x = 0.0
    for step in range(steps):
        if step == 500:
            np.random.seed(3)
        x += np.random.randn() + np.random.rand() + np.random.default_rng(step // 400).random() * (step < 0)
    return x


def test_seeding_and_new_generators_inside_the_loop():
    np.random.seed(1)
    got = tracer.function(walk, strict=True)(901), np.random.randn()
    np.random.seed(1)
    assert got == (walk(901), np.random.randn())


def test_a_bad_parameter_raises_after_the_earlier_draws_and_writes():
    def fill(rng, out, scales):
        for i in range(len(out)):
            out[i] = rng.normal(0, scales[i])

    states = []
    for function in (fill, tracer.function(fill, strict=True)):
        rng, out = np.random.default_rng(0), np.zeros(9)
        with pytest.raises(ValueError, match="scale < 0"):
            function(rng, out, 5.0 - np.arange(9))
        # Another thread would wait for a lock that the call had kept.
        drawing = threading.Thread(target=lambda: states.append((out, rng.random())), daemon=True)
        drawing.start()
        drawing.join(60)
    assert_same(*states)


def test_threads_that_share_generators_take_each_number_once():
    def take(first, second):
        out = np.zeros((20_000, 2))
        for i in range(len(out)):
            out[i] = first.random(), second.random()
        return out

    compiled, pair, taken = tracer.function(take, strict=True), [np.random.RandomState(n) for n in range(2)], {}
    threads = [
        threading.Thread(target=lambda way=way: taken.update({way: compiled(*pair[::way])[:, ::way]}))
        for way in (1, -1)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    wanted = np.stack([np.random.RandomState(n).random(40_000) for n in range(2)], 1)
    np.testing.assert_array_equal(np.sort(np.concatenate([*taken.values()]), 0), np.sort(wanted, 0))


def test_no_integers_are_drawn_from_an_empty_range():
    def resample(x, rng):
        total = 0.0
        for limit in range(6):
            kept = x[x > limit]
            total += kept[rng.integers(0, len(kept), len(kept))].sum()
        return total

    arguments = [(np.arange(4.0), np.random.default_rng(0)) for _ in range(2)]
    assert tracer.function(resample, strict=True)(*arguments[0]) == resample(*arguments[1])
