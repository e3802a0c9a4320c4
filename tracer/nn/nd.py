"""`F`: Gluon's usual operators, and for any other name, NumPy's function. All that is defined here is public."""

# ruff: noqa: F401

import typing as _typing

import numpy as _np

from tracer.nn.operators import (
    Activation,
    Convolution,
    Deconvolution,
    Dropout,
    Embedding,
    Flatten,
    FullyConnected,
    LayerNorm,
    LeakyReLU,
    Pooling,
    array,
    batch_dot,
    cast,
    concat,
    dot,
    erf,
    flatten,
    log_softmax,
    norm,
    one_hot,
    ones,
    pick,
    random,
    random_normal,
    random_uniform,
    relu,
    reshape,
    rsqrt,
    sigmoid,
    slice_axis,
    softmax,
    softsign,
    stack,
    zeros,
)
from tracer.transforms.gradients import stop_gradient

broadcast_add = broadcast_plus = elemwise_add = _np.add
broadcast_sub = broadcast_minus = elemwise_sub = _np.subtract
broadcast_mul = elemwise_mul = _np.multiply
broadcast_div = elemwise_div = _np.divide
broadcast_power, broadcast_mod = _np.power, _np.mod
broadcast_maximum, broadcast_minimum = _np.maximum, _np.minimum
BlockGrad = stop_gradient


def __getattr__(name: str) -> _typing.Any:
    if name.startswith("_") or not hasattr(_np, name):
        raise AttributeError(f"F has no operator {name!r}, and NumPy has no such function")
    return getattr(_np, name)
