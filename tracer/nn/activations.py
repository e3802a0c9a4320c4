"""Activations for which NumPy has no function, or another gradient. Each has a plain and a traced implementation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import FUNCTIONS, implements
from tracer.frontend.core.types import ArrayLike
from tracer.frontend.core.values import result
from tracer.frontend.numpy.basics.operands import tensor
from tracer.frontend.numpy.elementwise import error_function
from tracer.ir.graph import Array
from tracer.transforms import steps


def relu(x: Array) -> Any:
    return np.maximum(x, 0)


@implements(relu, always=True)
def _relu(x: ArrayLike) -> Any:
    """At zero the gradient is 0, as in Gluon and PyTorch. That of `maximum` is a half."""
    x = tensor(x)
    y: Any = np.maximum(x, 0)
    if x.dtype.kind != "f":
        return y
    output = result(y.value)
    return FUNCTIONS[steps.with_gradient]([y], [x], lambda seeds: [np.where(output <= 0, 0, seeds[0])])[0]


def erf(x: Array) -> Any:
    array = np.asarray(x)
    values = np.fromiter(map(math.erf, array.ravel().tolist()), np.result_type(array, 0.0), array.size)
    return values.reshape(array.shape)[()]


@implements(erf, always=True)
def _erf(x: ArrayLike) -> Any:
    x = tensor(x, dtype := np.result_type(tensor(x).dtype, 0.0))
    y, given = error_function.erf(tensor(x, np.promote_types(dtype, np.float32))).astype(dtype), result(x.value)
    factor = 2 / math.sqrt(math.pi)
    return FUNCTIONS[steps.with_gradient]([y], [x], lambda seeds: [seeds[0] * factor * np.exp(-given * given)])[0]
