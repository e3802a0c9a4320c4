"""Activations, and the softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tracer.autograd.arrays import as_one
from tracer.nn import activations
from tracer.nn.operators.operands import (
    ArrayOrScalar,
    as_floats,
)
from tracer.transforms.gradients import stop_gradient

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def relu(data: ArrayLike) -> Any:
    """Replaces negative elements with zero. At zero its gradient is 0, where that of `np.maximum` is a half.

    Args:
        data: The input.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.relu(np.array([-1.0, 2.0]))
        array([0., 2.])
    """
    return as_one(activations.relu, data)


def erf(data: ArrayLike) -> Any:
    """Computes the error function of each element.

    Args:
        data: The input.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.erf(np.array([0.0, 1.0])).round(3)
        array([0.   , 0.843])
    """
    return as_one(activations.erf, data)


def sigmoid(data: ArrayLike) -> Any:
    """Computes `1 / (1 + exp(-data))`, in a form that cannot overflow.

    Args:
        data: The input.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.sigmoid(np.array([0.0, 100.0]))
        array([0.5, 1. ])
    """
    data = as_floats(data)
    small = np.exp(np.where(data < 0, data, -data))
    return np.where(data < 0, small, 1) / (1 + small)


def softrelu(data: ArrayLike) -> Any:
    return np.logaddexp(data, 0)


def softsign(data: ArrayOrScalar | float) -> Any:
    """Computes `data / (1 + abs(data))`.

    Args:
        data: The input.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.softsign(np.array([-1.0, 3.0]))
        array([-0.5 ,  0.75])
    """
    return data / (1 + np.abs(data))


def gelu(data: ArrayOrScalar | float) -> Any:
    return data * 0.5 * (1 + erf(data * math.sqrt(0.5)))


def rsqrt(data: ArrayLike) -> Any:
    """Computes `1 / sqrt(data)`.

    Args:
        data: The input.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.rsqrt(np.array([4.0, 16.0]))
        array([0.5 , 0.25])
    """
    return 1 / np.sqrt(data)


_ACTIVATIONS: dict[str, Any] = {
    "relu": relu,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "softrelu": softrelu,
    "softsign": softsign,
    "gelu": gelu,
}


def require_activation(act_type: str) -> str:
    if act_type not in _ACTIVATIONS:
        raise ValueError(f"an activation is one of {list(_ACTIVATIONS)}, not {act_type!r}")
    return act_type


def Activation(data: ArrayLike, act_type: str) -> Any:
    """Applies an activation function to each element.

    Args:
        data: The input.
        act_type: "relu", "sigmoid", "tanh", "softrelu" (which is `log(1 + exp(x))`), "softsign" or "gelu".

    Returns:
        An array of the same shape.

    Raises:
        ValueError: The name is none of those.

    Example:
        >>> nn.nd.Activation(np.array([-1.0, 2.0]), "relu")
        array([0., 2.])
    """
    return _ACTIVATIONS[require_activation(act_type)](data)


def LeakyReLU(data: ArrayOrScalar | float, act_type: str = "leaky", slope: float = 0.25) -> Any:
    """Scales negative elements down, and passes the others.

    Args:
        data: The input.
        act_type: "leaky", or "gelu" to compute that function instead.
        slope: The factor for negative elements.

    Returns:
        An array of the same shape.

    Example:
        >>> nn.nd.LeakyReLU(np.array([-1.0, 2.0]))
        array([-0.25,  2.  ])
    """
    if act_type not in ("leaky", "gelu"):
        raise ValueError(f"act_type is 'leaky' or 'gelu', not {act_type!r}")
    return gelu(data) if act_type == "gelu" else np.where(data > 0, data, data * slope)


def log_softmax(data: ArrayLike, axis: int = -1) -> Any:
    """Computes the logarithm of `softmax`, which stays finite where a probability would round to zero.

    Args:
        data: The scores.
        axis: The axis of the classes.

    Returns:
        The log-probabilities, in the same shape.

    Example:
        >>> nn.nd.log_softmax(np.array([0.0, 100.0]))
        array([-100.,    0.])
    """
    data = as_floats(data)
    shifted = data - stop_gradient(data.max(axis=axis, keepdims=True))
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def softmax(data: ArrayLike, axis: int = -1) -> Any:
    """Turns scores into probabilities, in proportion to their exponentials.

    Args:
        data: The scores.
        axis: The axis along which the probabilities sum to 1.

    Returns:
        The probabilities, in the same shape.

    Example:
        >>> nn.nd.softmax(np.array([1.0, 2.0])).round(3)
        array([0.269, 0.731])
    """
    data = as_floats(data)
    powers = np.exp(data - stop_gradient(data.max(axis=axis, keepdims=True)))
    return powers / powers.sum(axis=axis, keepdims=True)
