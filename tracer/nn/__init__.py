"""Networks of blocks, as in Gluon, with hooks as in PyTorch.

Layers, losses and optimizers are plain NumPy code, which is traced like the user's. So one definition serves a block
when it runs plainly, on the tape and compiled. Parameters are NumPy arrays on every device.

It may import every layer but `cli`.
"""

from tracer.nn import init, loss, nd
from tracer.nn.block import Block, HybridBlock, HybridSequential, Sequential
from tracer.nn.convolutions import (
    AvgPool1D,
    AvgPool2D,
    Conv1D,
    Conv2D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    MaxPool1D,
    MaxPool2D,
)
from tracer.nn.layers import GELU, Activation, BatchNorm, Dense, Dropout, Embedding, Flatten, LayerNorm, LeakyReLU, ReLU
from tracer.nn.loss import L1Loss, L2Loss, SoftmaxCrossEntropyLoss
from tracer.nn.parameter import Parameter, ParameterDict
from tracer.nn.recorder import Recorder
from tracer.nn.trainer import Trainer

__all__ = [
    "GELU",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Block",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "HybridBlock",
    "HybridSequential",
    "L1Loss",
    "L2Loss",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "Parameter",
    "ParameterDict",
    "ReLU",
    "Recorder",
    "Sequential",
    "SoftmaxCrossEntropyLoss",
    "Trainer",
    "init",
    "loss",
    "nd",
]


def __dir__() -> list[str]:
    return __all__
