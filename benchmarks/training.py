"""One step of training by SGD in float32: compiled by tracer, and in PyTorch's eager mode.

Both start from the same weights and take NumPy arrays. A step gives its loss and the first bias. That starts at zero,
so after one step it shows whether the backward passes agree.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

CLASSES, LEARNING_RATE = 10, 0.01
CHANNELS, WINDOWS, UNITS = [1, 8, 16, 32, 64, CLASSES], [5, 3, 3, 3, 3], [784, 512, 512, CLASSES]
WIDTH, HEADS, TOKENS = 128, 4, 256
Step = Callable[[np.ndarray, np.ndarray], tuple[Any, Any]]


class Network(NamedTuple):
    """Each takes its library's `nn`. The two have their parameters in the same order."""

    ours: Callable[[Any], Any]
    theirs: Callable[[Any], Any]
    make_batch: Callable[[], tuple[np.ndarray, np.ndarray]]


def _rectified(nn: Any, layers: list[Any]) -> list[Any]:
    return [*[each for layer in layers for each in (layer, nn.ReLU())][:-1], nn.Flatten()]


def _images(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(1)
    return random.standard_normal((256, *shape), np.float32), random.integers(0, CLASSES, 256)


def _texts() -> tuple[np.ndarray, np.ndarray]:
    """32 texts of 64 tokens, and the token that follows each token."""
    tokens = np.random.default_rng(1).integers(0, TOKENS, (32, 65))
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()


def _our_language_model(nn: Any, *layers: Any) -> Any:
    return nn.HybridSequential(nn.Embedding(TOKENS, WIDTH), *layers, nn.Dense(TOKENS, flatten=False))


def _their_language_model(nn: Any, *layers: Any) -> Any:
    return nn.Sequential(nn.Embedding(TOKENS, WIDTH), *layers, nn.Linear(WIDTH, TOKENS))


def _their_lstm(nn: Any) -> Any:
    class Outputs(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0]

    return _their_language_model(nn, Outputs(WIDTH, WIDTH, batch_first=True))


def _our_transformer(nn: Any) -> Any:
    class Layer(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.attend = nn.HybridSequential(nn.LayerNorm(), nn.MultiHeadAttention(WIDTH, HEADS, causal=True))
            widen, narrow = nn.Dense(4 * WIDTH, "relu", flatten=False), nn.Dense(WIDTH, flatten=False)
            self.mix = nn.HybridSequential(nn.LayerNorm(), widen, narrow)

        def forward(self, x):
            x = x + self.attend(x)
            return x + self.mix(x)

    return _our_language_model(nn, Layer(), Layer())


def _their_transformer(nn: Any) -> Any:
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.projections = nn.LayerNorm(WIDTH), nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(4))
            widen, narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
            self.mix = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.ReLU(), narrow)

        def forward(self, x):
            normal, (*inward, outward) = self.norm(x), self.projections
            heads = (project(normal).unflatten(-1, (HEADS, -1)).transpose(1, 2) for project in inward)
            mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + outward(mixed.transpose(1, 2).flatten(2))
            return x + self.mix(x)

    return _their_language_model(nn, Layer(), Layer())


_CONVOLUTIONS = [(*sizes, window, 2, window // 2) for sizes, window in zip(itertools.pairwise(CHANNELS), WINDOWS)]
_NETWORKS = {
    "five convolutions": Network(
        lambda nn: nn.HybridSequential(*_rectified(nn, [nn.Conv2D(*settings[1:]) for settings in _CONVOLUTIONS])),
        lambda nn: nn.Sequential(*_rectified(nn, [nn.Conv2d(*settings) for settings in _CONVOLUTIONS])),
        functools.partial(_images, 1, 28, 28),
    ),
    "784-512-512-10 MLP": Network(
        lambda nn: nn.HybridSequential(*_rectified(nn, [nn.Dense(units) for units in UNITS[1:]])),
        lambda nn: nn.Sequential(*_rectified(nn, [nn.Linear(*sizes) for sizes in itertools.pairwise(UNITS)])),
        functools.partial(_images, 784),
    ),
    "LSTM": Network(lambda nn: _our_language_model(nn, nn.LSTM(WIDTH, layout="NTC")), _their_lstm, _texts),
    "transformer": Network(_our_transformer, _their_transformer, _texts),
}
NETWORKS = {name: (network, network.make_batch) for name, network in _NETWORKS.items()}


def _initialize(arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Fills the parameters in place, and returns the first bias. A norm's gain stays as it is."""
    random, biases = np.random.default_rng(0), [x for name, x in arrays.items() if "bias" in name or "beta" in name]
    for x in biases:
        x[...] = 0
    for x in (x for x in arrays.values() if x.ndim > 1):
        x[...] = random.normal(0, np.sqrt(1 / x[0].size), x.shape)
    return biases[0]


def _with_tracer(network: Network) -> Step:
    from tracer import nn

    net = network.ours(nn)
    net.initialize()
    net(network.make_batch()[0][:1])
    bias = _initialize({name: parameter.data() for name, parameter in net.collect_params().items()})
    trainer = nn.Trainer(net.collect_params(), "sgd", {"learning_rate": LEARNING_RATE})
    train = trainer.compile(net, nn.loss.SoftmaxCrossEntropyLoss(), strict=True)
    return lambda x, labels: (train(x, labels).mean(), bias.copy())


def _with_torch(network: Network) -> Step:
    import torch

    net = network.theirs(torch.nn)
    bias = _initialize({name: parameter.detach().numpy() for name, parameter in net.named_parameters()})
    optimizer = torch.optim.SGD(net.parameters(), LEARNING_RATE)

    def step(x: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
        optimizer.zero_grad()
        logits = net(torch.from_numpy(x)).flatten(0, -2)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels).flatten())
        loss.backward()
        optimizer.step()
        return loss.detach().numpy(), bias.copy()

    return step


# By the module that each needs: its title, and what makes its step.
TRAINERS = {"tracer": ("tracer", _with_tracer), "torch": ("PyTorch, eager", _with_torch)}
