"""Lowers `np.convolve` and `np.correlate` to sums over shifted or gathered elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements
from tracer.frontend.core.types import ArrayLike
from tracer.frontend.core.values import Tensor, TracedArray, from_dim
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import array, gathered, tensor
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.frontend.numpy.basics.ufuncs import result_type
from tracer.ir import dims

_MOST_TAPS_TO_UNROLL = 32


def _convolution(a: TracedArray, v: TracedArray, mode: str, leans_right: bool = False) -> Tensor:
    if mode not in ("full", "same", "valid"):
        raise NoLowering(f"mode={mode!r}")
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("the operands must be vectors")
    for operand in (a, v):
        sizes.require_at_least(operand.dims[0], 1, ValueError("an operand cannot be empty"))
    a, v = (v, a) if sizes.at_least(a.dims[0], v.dims[0]) is False else (a, v)
    (n,), (m,), dtype = a.dims, v.dims, result_type(a, v)
    short, long = sizes.minimum(m, n), sizes.maximum(n, m)
    centre = (short - int(not leans_right)) // 2
    start, count = {"full": (0, n + m - 1), "same": (centre, long), "valid": (short - 1, long - short + 1)}[mode]
    signal, taps = (array(x, np.float32 if dtype == np.float16 else dtype) for x in (a, v))
    if short != m:
        return tensor(_convolved(signal, taps, start, dims.maximum(count, 0), is_inside=False), dtype)
    # Only near the ends do the taps reach past the signal.
    spans = [(start, m - 1 - start, False), (m - 1, n - m + 1, True), (n, start + count - n, False)]
    parts = [
        _convolved(signal, taps, first, dims.maximum(size, 0), inside) for first, size, inside in spans if size != 0
    ]
    return tensor(np.concatenate(parts), dtype)


def _convolved(signal: TracedArray, taps: TracedArray, start: dims.Dim, count: dims.Dim, is_inside: bool) -> Any:
    """`count` elements of the full convolution, from `start`. With `is_inside`, no tap reaches past the signal."""
    (n,), (m,) = signal.dims, taps.dims
    if is_inside and isinstance(m, int) and m <= _MOST_TAPS_TO_UNROLL:
        return sum((narrowed(signal, 0, start - tap, 1, count) * taps[tap] for tap in range(m)), taps.dtype.type(0))
    index = (positions(count) + from_dim(start))[:, None] - positions(m)
    if is_inside:
        return (gathered(signal, index) * taps).sum(1, taps.dtype)
    # The part of the signal that the taps pass over, and whether each element is there.
    reached = positions(count + m - 1) + from_dim(start - m + 1)
    clamped = np.clip(reached, 0, from_dim(n - 1))
    within = index - from_dim(start - m + 1)
    elements, is_real = gathered(gathered(signal, clamped), within), gathered(reached == clamped, within)
    return (elements * taps).sum(1, taps.dtype, where=is_real)


@implements(np.convolve)
def _convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    return _convolution(array(np.atleast_1d(array(a))), array(np.atleast_1d(array(v))), mode)


@implements(np.correlate)
def _correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    signal, kernel = array(a), array(v)
    if signal.ndim != 1 or kernel.ndim != 1:
        raise ValueError("the operands must be vectors")
    is_longer = sizes.at_least(signal.dims[0], kernel.dims[0]) if mode == "same" else True
    if is_longer is None:
        raise NoLowering("mode='same' where either operand may be the longer")
    return _convolution(signal, kernel[::-1].conj(), mode, leans_right=not is_longer)
