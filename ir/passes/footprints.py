"""The parts of an array that one step of a loop may touch, and whether those of different steps can meet."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import TypeAlias

from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Node

# The lowest and the highest position on each axis.
Box: TypeAlias = tuple[tuple[Dim, Dim], ...]
_FURTHER = Symbol("steps further on", 1).dim


def lowest(dim: Dim, local: Collection[Symbol]) -> Dim | None:
    """A lower bound that is free of the `local` symbols, if there is one."""
    while found := [symbol for symbol in dims.symbols(dim) if symbol in local]:
        if (bound := dims.at_worst(dim, max(found, key=lambda symbol: (symbol.depth, symbol.name)))) is None:
            constant = dims.lower_bound(dim)
            return None if math.isinf(constant) else int(constant)
        dim = bound
    return dim


def box(lows: Shape, highs: Shape, shape: Shape, local: Collection[Symbol]) -> Box:
    """The bounds over all values of the `local` symbols."""
    ends = ((lowest(low, local), lowest(-high, local), size) for low, high, size in zip(lows, highs, shape))
    return tuple((0 if low is None else low, size - 1 if high is None else -high) for low, high, size in ends)


def window_box(write: Node) -> Box:
    """What an `update_slice` may touch."""
    spans = zip(write.attrs["starts"], write.attrs["steps"], write.inputs[1].shape)
    ends = ((start, start + step * (count - 1), step) for start, step, count in spans)
    return tuple((first, last) if step > 0 else (last, first) for first, last, step in ends)


def apart(a: Box, b: Box) -> bool:
    return any(dims.proves(low - 1, top) or dims.proves(bottom - 1, high) for (low, high), (bottom, top) in zip(a, b))


def apart_in_other_steps(a: Box, b: Box, step: Symbol) -> bool:
    return apart(a, _later(b, step)) and apart(_later(a, step), b)


@functools.lru_cache(maxsize=1024)
def _later(bounds: Box, step: Symbol) -> Box:
    moved = {step: step.dim + _FURTHER}
    return tuple((dims.substitute(low, moved), dims.substitute(high, moved)) for low, high in bounds)
