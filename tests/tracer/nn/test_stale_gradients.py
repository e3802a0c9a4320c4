"""A step uses only gradients that are new."""

import numpy as np
import pytest

from tracer import autograd, nn


class Forks(nn.HybridBlock):
    def __init__(self, **settings):
        super().__init__()
        self.trunk, self.left, self.right = (self.params.get(name, shape=(), init="ones") for name in "tlr")
        self.initialize()
        self.trainer = nn.Trainer(self.params, "sgd", {"learning_rate": 1, **settings})

    def forward(self, x):
        return x * (self.trunk.data() + (self.left.data() if x < 0 else self.right.data()))

    def backward(self, x):
        with autograd.record():
            y = self(np.float32(x))
        y.backward()

    def values(self):
        return [p.data().item() for p in self.params.values()]


def test_what_a_replaced_backward_left_counts_as_zero():
    net = Forks()
    net.backward(-1)
    net.backward(2)
    with pytest.warns(UserWarning, match="counts as zero"):
        net.trainer.step(1)
    assert net.values() == [-1, 1, -1]


def test_gradients_that_are_summed_or_apart_are_all_used():
    summed, apart = Forks(), Forks()
    summed.params.setattr("grad_req", "add")
    for x, parameter in ((-1, apart.left), (2, apart.right)):
        summed.backward(x)
        with autograd.record():
            y = parameter.data() * x
        y.backward()
    for net in (summed, apart):
        net.trainer.step(1)
    assert (summed.values(), apart.values()) == ([0, 2, -1], [1, 2, -1])


def test_a_gradient_lasts_until_the_next_backward_and_is_used_once():
    net = Forks()
    net.backward(-1)
    net.trainer.step(1)
    assert net.left.grad() == -1
    with pytest.raises(RuntimeError, match="no gradient is new"):
        net.trainer.step(1)
    net.backward(2)
    assert [p.grad() for p in net.params.values()] == [2, 0, 2]


def test_a_gradient_that_is_set_by_hand_is_used():
    net = Forks()
    net.backward(2)
    net.left.grad()[...] = 5
    net.trainer.step(1)
    for _ in range(2):
        net.right.grad()[...] = 1
        net.trainer.step(1)
    assert net.values() == [-1, -4, -3]


@pytest.mark.parametrize("is_hybrid", [False, True])
def test_the_side_not_taken_can_be_left_alone(is_hybrid):
    net = Forks(wd=0.5)
    net.hybridize(is_hybrid, strict=True)
    net.backward(2)
    net.trainer.step(1, ignore_stale_grad=True)
    assert net.values() == [-1.5, 1, -1.5]
