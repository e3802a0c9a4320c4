"""Operators that make arrays, in float32 unless they are told otherwise."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tracer.frontend.core.types import Integers
from tracer.nn.devices import DeviceLike
from tracer.nn.operators.operands import (
    as_input,
)

# Tracing goes into this module's functions, as into the user's.
__traceable__ = True


def array(source: ArrayLike, ctx: DeviceLike = None, dtype: DTypeLike | None = None) -> Any:
    """Copies values into a new array.

    Args:
        source: An array, or nested lists.
        ctx: Ignored. It is accepted for the sake of code written for Gluon.
        dtype: The dtype of the result. By default an array keeps its own, and a list gives float32, as in Gluon.

    Returns:
        The array.

    Example:
        >>> nn.nd.array([1, 2])
        array([1., 2.], dtype=float32)
    """
    return as_input(source, dtype).copy() if hasattr(source, "dtype") else np.array(source, dtype or np.float32)


def random_uniform(
    low: float = 0, high: float = 1, shape: Integers = (1,), dtype: DTypeLike = "float32", ctx: DeviceLike = None
) -> Any:
    """Draws evenly from an interval, with `np.random`. It is also `random.uniform`.

    Args:
        low: The lower end.
        high: The upper end.
        shape: The shape of the result.
        dtype: The dtype of the result.
        ctx: Ignored. It is accepted for the sake of code written for Gluon.

    Returns:
        An array of the draws.

    Example:
        >>> nn.nd.random.uniform(-1, 1, shape=(2, 3)).shape
        (2, 3)
    """
    return np.random.uniform(low, high, size=shape).astype(dtype)


def random_normal(
    loc: float = 0, scale: float = 1, shape: Integers = (1,), dtype: DTypeLike = "float32", ctx: DeviceLike = None
) -> Any:
    """Draws from a normal distribution, with `np.random`. It is also `random.normal`.

    Args:
        loc: The mean.
        scale: The standard deviation.
        shape: The shape of the result.
        dtype: The dtype of the result.
        ctx: Ignored. It is accepted for the sake of code written for Gluon.

    Returns:
        An array of the draws.

    Example:
        >>> nn.nd.random.normal(shape=(2, 3)).dtype
        dtype('float32')
    """
    return np.random.normal(loc, scale, size=shape).astype(dtype)


def zeros(shape: Integers, dtype: DTypeLike = "float32", ctx: DeviceLike = None) -> Any:
    """Makes an array of zeros, in float32 by default.

    Args:
        shape: The shape of the result.
        dtype: The dtype of the result.
        ctx: Ignored. It is accepted for the sake of code written for Gluon.

    Returns:
        The array.

    Example:
        >>> nn.nd.zeros(2)
        array([0., 0.], dtype=float32)
    """
    return np.zeros(shape, dtype)


def ones(shape: Integers, dtype: DTypeLike = "float32", ctx: DeviceLike = None) -> Any:
    """Makes an array of ones, in float32 by default.

    Args:
        shape: The shape of the result.
        dtype: The dtype of the result.
        ctx: Ignored. It is accepted for the sake of code written for Gluon.

    Returns:
        The array.

    Example:
        >>> nn.nd.ones(2)
        array([1., 1.], dtype=float32)
    """
    return np.ones(shape, dtype)


class _Random:
    """Gluon's two usual draws, which take `shape`, and for any other name, `np.random`'s."""

    def uniform(self, *args: Any, **kwargs: Any) -> Any:
        return (np.random.uniform if "size" in kwargs else random_uniform)(*args, **kwargs)

    def normal(self, *args: Any, **kwargs: Any) -> Any:
        return (np.random.normal if "size" in kwargs else random_normal)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(np.random, name)


random = _Random()
