"""Losses, gradients and updates against PyTorch's, on the same weights.

`REFERENCE` has a fingerprint of each array, as PyTorch gave it. With torch installed, running this file prints them.
"""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

from tracer import autograd, nn

MNIST = Path(__file__).parents[3] / "examples" / "mnist_hooks.py"
REFERENCE = {
    "mnist": [
        -0.123038,
        -0.654817,
        0.07287,
        -0.495953,
        0.011391,
        3.891056,
        -0.153895,
        0.258518,
        0.215363,
        1.87677,
        -1.664888,
        -0.960346,
    ],
    "images": [-0.193252, 0.265788, -0.244267, -0.859395, 1.225058, 1.89724, -0.22325],
    "tokens": [0.39911, -0.445442, -0.130096, -0.470811, 0.300399, -0.697117, 3.433014, -0.332817, -0.362382],
}


def ours(name):
    if name == "mnist":
        return runpy.run_path(str(MNIST))["make_network"]()
    if name == "images":
        first = nn.Conv2D(4, 3, 1, 1, groups=2, use_bias=False), nn.BatchNorm(), nn.LeakyReLU(0.1), nn.MaxPool2D(2)
        net = nn.HybridSequential(*first, nn.AvgPool2D(2, 1, 1), nn.GELU(), nn.GlobalAvgPool2D(), nn.Dense(10))
    else:
        first = nn.Embedding(10, 6), nn.LayerNorm(), nn.Conv1D(4, 2, dilation=2), nn.Activation("sigmoid")
        net = nn.HybridSequential(*first, nn.GlobalMaxPool1D(), nn.Dense(10))
    net.initialize()
    return net


def theirs(name, t):
    if name == "mnist":
        sizes = [1, 8, 16, 32, 64, 10]
        layers = [t.Conv2d(a, b, 5 if a == 1 else 3, 2, 2 if a == 1 else 1) for a, b in itertools.pairwise(sizes)]
        return t.Sequential(*[x for layer in layers for x in (layer, t.ReLU())][:-1], t.Flatten())
    if name == "images":
        first = t.Conv2d(2, 4, 3, 1, 1, groups=2, bias=False), t.BatchNorm2d(4), t.LeakyReLU(0.1), t.MaxPool2d(2)
        return t.Sequential(
            *first, t.AvgPool2d(2, 1, 1), t.GELU(), t.AdaptiveAvgPool2d(1), t.Flatten(), t.Linear(4, 10)
        )
    first = t.Embedding(10, 6), t.LayerNorm(6), t.Conv1d(5, 4, 2, dilation=2), t.Sigmoid()
    return t.Sequential(*first, t.AdaptiveMaxPool1d(1), t.Flatten(), t.Linear(4, 10))


def case(name):
    random, net = np.random.RandomState(0), ours(name)
    x = random.normal(size=(4, 1, 28, 28) if name == "mnist" else (4, 2, 6, 6)).astype(np.float32)
    x = random.randint(0, 10, (4, 5)) if name == "tokens" else x
    net.hybridize(False)
    net(x)
    parameters = [p for p in net.collect_params().values() if p.grad_req != "null"]
    for p in parameters:
        p.set_data(random.normal(size=p.shape) / np.sqrt(p.data()[0].size + 3))
    return net, parameters, x, random.randint(0, 10, 4)


def our_results(name, is_hybrid):
    """The losses, the gradients, and the last weight after three steps of Adam."""
    net, parameters, x, labels = case(name)
    net.hybridize(is_hybrid, strict=True)
    trainer, results = nn.Trainer(parameters, "adam", {"learning_rate": 0.01, "wd": 0.1}), []
    for _ in range(3):
        with autograd.record():
            losses = nn.SoftmaxCrossEntropyLoss()(net(x), labels)
        losses.backward()
        results = results or [losses.asnumpy(), *(p.grad().copy() for p in parameters)]
        trainer.step(4)
    return [*results, parameters[-1].data()]


def their_results(name, torch):
    (_, parameters, x, labels), net, results = case(name), theirs(name, torch.nn), []
    for own, given in zip(net.parameters(), parameters, strict=True):
        own.data = torch.tensor(given.data())
    adam = torch.optim.Adam(net.parameters(), 0.01, weight_decay=0.1)
    for _ in range(3):
        adam.zero_grad()
        losses = torch.nn.functional.cross_entropy(net(torch.tensor(x)), torch.tensor(labels), reduction="none")
        losses.mean().backward()
        results = results or [losses.detach().numpy(), *(4 * p.grad.numpy() for p in net.parameters())]
        adam.step()
    return [*results, own.detach().numpy()]


def fingerprints(arrays):
    return [float(np.cos(np.arange(x.size)) @ x.ravel()) for x in arrays]


@pytest.mark.parametrize("is_hybrid", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["mnist", "images", "tokens"])
def test_results_are_those_that_pytorch_gave(name, is_hybrid):
    np.testing.assert_allclose(fingerprints(our_results(name, is_hybrid)), REFERENCE[name], rtol=1e-4, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist", "images", "tokens"])
def test_each_element_matches_pytorch(name):
    expected = their_results(name, pytest.importorskip("torch"))
    for got, want in zip(our_results(name, True), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    import torch

    names = "mnist", "images", "tokens"
    print({name: [round(x, 6) for x in fingerprints(their_results(name, torch))] for name in names})
