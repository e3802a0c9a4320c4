"""Transforms see a dataclass as it is, whatever its constructor does."""

import dataclasses
import functools

import numpy as np
import pytest

import tracer


@dataclasses.dataclass
class Doubled:
    w: np.ndarray
    gain: float = dataclasses.field(init=False, default=1.0)

    def __post_init__(self):
        self.w, self.power = np.asarray(self.w, float) * 2, 1

    @functools.cached_property
    def total(self):
        return (self.w**self.power).sum()


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: np.ndarray


def test_a_gradient_is_that_of_the_instance_as_it_is():
    both, given = tracer.value_and_grad(lambda p: p.total * p.gain), Doubled(np.array([1.0, 2.0]))
    given.gain, given.power = 3.0, 2
    assert given.total == 20
    value, gradient = both(given)
    assert (value, gradient.w.tolist(), gradient.gain) == (60, [12, 24], 20)
    assert tracer.grad(lambda p: (p.w**2).sum())(Frozen(np.ones(2))).w.tolist() == [2, 2]
    assert tracer.stop_gradient(given).w.tolist() == [2, 4]


def test_vmap_takes_and_gives_instances_as_they_are():
    rows = tracer.vmap(lambda x: Doubled(x))(np.ones((3, 2)))
    assert (rows.w.tolist(), rows.gain.tolist()) == ([[2, 2]] * 3, [1] * 3)
    assert tracer.vmap(lambda p: p.total, np.int64(0))(rows).tolist() == [4] * 3


def test_an_array_that_is_no_field_is_refused():
    gradient, given = tracer.grad(lambda p: (p.w * getattr(p, "flipped", 1)).sum()), Doubled(np.ones(2))
    assert gradient(given).w.tolist() == [1, 1]
    given.flipped = given.w[::-1]
    with pytest.raises(TypeError, match="'flipped' of a dataclass holds an array"):
        gradient(given)


def test_a_float_that_is_no_field_is_refused():
    @dataclasses.dataclass
    class Gaussian:
        sigma: float

        def __post_init__(self):
            self.variance = self.sigma**2

    with pytest.raises(TypeError, match="'variance' of a dataclass"):
        tracer.grad(lambda p: p.variance * p.sigma)(Gaussian(3.0))
