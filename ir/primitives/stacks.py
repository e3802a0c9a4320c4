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


def _push(stack: Array, x: Array, start: int, keeps_rest: int = 0) -> Array:
    return np.concatenate([stack[:start], x.ravel(), stack[start + x.size if keeps_rest else len(stack) :]])


@primitive("push", "stack", _push)
def _(stack: TensorType, x: TensorType, *, start: Dim, keeps_rest: int = 0) -> TensorType:
    """The first `start` elements of the stack, which holds at least as many, and then those of `x`.

    With `keeps_rest`, the stack's elements beyond those follow.
    """
    require(stack.is_stack and not x.is_stack and stack.dtype == x.dtype, "it takes a stack and an array of its dtype")
    return stack


def _read_stack(stack: Array, shape: tuple[int, ...]) -> Array:
    return stack[: math.prod(shape)].reshape(shape)


@primitive("read_stack", "stack", _read_stack)
def _(stack: TensorType, *, shape: Shape) -> TensorType:
    """The first elements of the stack, which holds enough of them, as an array."""
    require(stack.is_stack, "it takes a stack")
    return TensorType(stack.dtype, shape)
