"""One step of training by SGD, at batch 256 in float32: compiled by tracer, and in PyTorch's eager mode.

Both start from the same weights and take NumPy arrays. A step gives its loss and the first layer's bias. That starts
at zero, so after one step it shows whether the backward passes agree.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

BATCH, CLASSES, LEARNING_RATE = 256, 10, 0.01
Step = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]
Weights = list[np.ndarray]


def _weights(widths: list[int], kernels: list[tuple[int, ...]]) -> Weights:
    random = np.random.default_rng(0)
    shapes = [(after, before, *kernel) for (before, after), kernel in zip(itertools.pairwise(widths), kernels)]
    return [random.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32) for shape in shapes]


def _batch(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(1)
    return random.standard_normal((BATCH, *shape), np.float32), random.integers(0, CLASSES, BATCH)


# What makes each network's weights, and what makes its batch. Convolutions have stride 2, and ReLU joins the layers.
NETWORKS = {
    "five convolutions": (
        functools.partial(_weights, [1, 8, 16, 32, 64, CLASSES], [(5, 5), *[(3, 3)] * 4]),
        functools.partial(_batch, 1, 28, 28),
    ),
    "784-512-512-10 MLP": (
        functools.partial(_weights, [784, 512, 512, CLASSES], [()] * 3),
        functools.partial(_batch, 784),
    ),
}


def _with_tracer(make_weights: Callable[[], Weights]) -> Step:
    from tracer import nn

    weights, layers = make_weights(), []
    for weight in weights:
        (after, before, *kernel), activation = weight.shape, None if weight is weights[-1] else "relu"
        if kernel:
            layers.append(nn.Conv2D(after, kernel[0], 2, kernel[0] // 2, activation, in_channels=before))
        else:
            layers.append(nn.Dense(after, activation, in_units=before))
    net = nn.HybridSequential(*layers, nn.Flatten())
    net.initialize()
    for layer, weight in zip(layers, weights):
        layer.weight.set_data(weight)
    trainer = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": LEARNING_RATE})
    train = trainer.compile(net, nn.loss.SoftmaxCrossEntropyLoss(), strict=True)
    return lambda x, labels: (train(x, labels).mean(), layers[0].bias.data().copy())


def _with_torch(make_weights: Callable[[], Weights]) -> Step:
    import torch

    layers = []
    for weight in make_weights():
        after, before, *kernel = weight.shape
        layer = torch.nn.Conv2d(before, after, kernel, 2, kernel[0] // 2) if kernel else torch.nn.Linear(before, after)
        layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.zeros(after)})
        layers += [layer, torch.nn.ReLU()]
    net = torch.nn.Sequential(*layers[:-1], torch.nn.Flatten())
    optimizer = torch.optim.SGD(net.parameters(), LEARNING_RATE)

    def step(x: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(torch.from_numpy(x)), torch.from_numpy(labels))
        loss.backward()
        optimizer.step()
        return loss.detach().numpy(), net[0].bias.detach().numpy().copy()

    return step


# By the module that each needs: its title, and what makes its step.
TRAINERS = {"tracer": ("tracer", _with_tracer), "torch": ("PyTorch, eager", _with_torch)}
