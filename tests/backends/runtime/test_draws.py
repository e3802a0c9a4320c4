"""Random draws in loops or of large arrays, which kernels make themselves from the state of NumPy's generators."""

import sys
import threading
import warnings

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


@pytest.mark.parametrize(
    ("is_legacy", "bits"),
    [(False, None), (True, None), (False, np.random.PCG64), (True, np.random.MT19937), (False, np.random.SFC64)],
)
def test_every_draw_has_a_native_form_that_passes_its_trial(is_legacy, bits):
    if bits is np.random.PCG64 and sys.platform == "win32":
        pytest.skip("NumPy keeps the state in another order there, and the general way serves")
    for name in draws._TRIALS.keys() - {"integers" if is_legacy else "randint", not bits and "permutation"}:
        assert draws._tried(draws._Kind(is_legacy, name, bits)), name


def state_of(rng):
    return str(rng.get_state(legacy=False) if isinstance(rng, np.random.RandomState) else rng.bit_generator.state)


def arrays(rng, whole, n):
    floats = rng.random(n), rng.normal(1, 2, (n, 3)), rng.standard_normal(n), rng.uniform(-1, 1, n)
    # Nearly half of the words are rejected for the second width, and the last two take another way.
    integers = [whole(-3, width - 3, n) for width in (7, 2**31 - 2**20, 1, np.iinfo("long").max)]
    return *floats, *integers, rng.exponential(2, n), rng.lognormal(0, 1, n), rng.permutation(n), rng.random(n)


@pytest.mark.parametrize("kind", GENERATORS)
def test_whole_arrays_take_numpys_words_and_leave_its_state(kind):
    def draw(rng, n):
        return arrays(rng, rng.randint if kind == "RandomState" else rng.integers, n)

    ours, theirs, compiled = GENERATORS[kind](), GENERATORS[kind](), tracer.function(draw, strict=True)
    for n in (5001, 30_000, 1, 0, 2, 1025):
        assert_same(compiled(ours, n), draw(theirs, n))
        assert state_of(ours) == state_of(theirs)
    assert np.iinfo("long").bits < 64 or "into Python" not in compiled.explain(ours, 5001)


def picks(rng, x, p, table):
    found = []
    for i in range(30):
        rng.shuffle(x)
        rng.shuffle(table)
        singles = rng.choice(i + 1), rng.choice(len(p), p=p), rng.choice(x), rng.choice([-1, 1], p=[0.2, 0.8])
        found.append((*singles, rng.choice(x, (2, 3), p=p), rng.choice(5, size=4), rng.permutation(x)))
    return found


@pytest.mark.parametrize("kind", GENERATORS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_choices_and_shuffles_are_numpys(kind, dtype):
    def arguments(*p):
        return GENERATORS[kind](), np.arange(4.0), np.array(p, dtype), np.arange(15).reshape(5, 3)

    ours, theirs, compiled = arguments(0.1, 0, 0.6, 0.3), arguments(0.1, 0, 0.6, 0.3), tracer.function(picks)
    assert_same([compiled(*ours), *ours[1:]], [picks(*theirs), *theirs[1:]])
    assert state_of(ours[0]) == state_of(theirs[0])
    assert np.iinfo("long").bits < 64 or "into Python" not in compiled.explain(*ours)
    for wrong in [(0.1, 0.1, 0.6, 0.3), (-0.1, 0.2, 0.6, 0.3), (np.nan, 0, 0.6, 0.3)]:
        with pytest.raises(ValueError, match=r"(?i)probabilities"), warnings.catch_warnings():
            warnings.simplefilter("ignore", tracer.FallbackWarning)
            compiled(*arguments(*wrong))


def test_choice_judges_a_list_of_weights_in_float64_and_may_pick_none_from_nothing():
    with pytest.raises(ValueError, match="sum to 1"):
        tracer.function(lambda rng, p: rng.choice(3, 5000, p=list(p)))(
            np.random.default_rng(0), np.full(3, 1 / 3, "f4")
        )
    resample = tracer.function(lambda rng, x: rng.choice(x[x > 0], (x > 0).sum()), strict=True)
    assert resample(np.random.default_rng(0), -np.ones(9)).shape == (0,)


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
