"""Networks of blocks, as in Gluon, with hooks as in PyTorch.

Layers, losses and optimizers are plain NumPy code, which is traced like the user's. So one definition serves a block
when it runs plainly, on the tape and compiled. Parameters are NumPy arrays on every device.

The public names are those that `dir()` lists for `nn`, `nn.init`, `nn.loss`, `nn.lr_scheduler`, `nn.nd` and `nn.rnn`,
and the members of their objects that have no leading underscore. The other modules here are internal.

It may import every layer but `cli`.
"""

from tracer.nn import init, loss, lr_scheduler, nd, rnn
from tracer.nn.block import Block, HybridBlock, HybridSequential, Sequential
from tracer.nn.layers.attention import MultiHeadAttention
from tracer.nn.layers.basic import (
    GELU,
    Activation,
    BatchNorm,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    LayerNorm,
    LeakyReLU,
    ReLU,
)
from tracer.nn.layers.convolutions import (
    AvgPool1D,
    AvgPool2D,
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    MaxPool1D,
    MaxPool2D,
)
from tracer.nn.loss import HuberLoss, L1Loss, L2Loss, SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss
from tracer.nn.parameter import Parameter, ParameterDict
from tracer.nn.recorder import Recorder
from tracer.nn.rnn import GRU, LSTM, GRUCell, LSTMCell
from tracer.nn.trainer import Trainer

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "Activation",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNorm",
    "Block",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "HuberLoss",
    "HybridBlock",
    "HybridSequential",
    "L1Loss",
    "L2Loss",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool1D",
    "MaxPool2D",
    "MultiHeadAttention",
    "Parameter",
    "ParameterDict",
    "ReLU",
    "Recorder",
    "Sequential",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCrossEntropyLoss",
    "Trainer",
    "init",
    "loss",
    "lr_scheduler",
    "nd",
    "rnn",
]


def __dir__() -> list[str]:
    return __all__
