"""Flat storage that grows. It carries lists, and arrays whose size changes, through loops and branches."""

from __future__ import annotations

import math

import numpy as np

from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Array, DType, TensorType
from tracer.ir.primitives.base import primitive, require


@primitive("new_stack", "stack", lambda dtype: np.zeros(0, dtype))
def _(*, dtype: DType) -> TensorType:
    return TensorType(dtype, is_stack=True)


@primitive("push", "stack", lambda stack, x, start: np.concatenate([stack[:start], x.ravel()]))
def _(stack: TensorType, x: TensorType, *, start: Dim) -> TensorType:
    """The first `start` elements of the stack, which holds at least as many, and then those of `x`."""
    require(stack.is_stack and not x.is_stack and stack.dtype == x.dtype, "it takes a stack and an array of its dtype")
    return stack


def _read_stack(stack: Array, shape: tuple[int, ...]) -> Array:
    return stack[: math.prod(shape)].reshape(shape)


@primitive("read_stack", "stack", _read_stack)
def _(stack: TensorType, *, shape: Shape) -> TensorType:
    """The first elements of the stack, which holds enough of them, as an array."""
    require(stack.is_stack, "it takes a stack")
    return TensorType(stack.dtype, shape)
