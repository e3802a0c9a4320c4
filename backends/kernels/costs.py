"""Rough costs, in units of one vectorised addition per element. They steer speed, never results."""

from __future__ import annotations

from collections.abc import Mapping

from tracer.backends.kernels.llvm import elementary
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import DType

_UNKNOWN_SIZE = 256
_COSTS = {"divide": 8, "sqrt": 12, "floor_divide": 20, "remainder": 20, "fmod": 20, "power": 80, "copy": 0}
_ELEMENTARY = 30


def operation(op: str) -> float:
    return _COSTS.get(op, _ELEMENTARY if op in elementary.NAMES else 1)


def memory(count: float, dtype: DType) -> float:
    """Of storing one element of an array of `count`, by the level of cache that it fits in."""
    size = count * dtype.itemsize
    return 2 if size <= 1 << 18 else 8 if size <= 1 << 23 else 24


class Sizes:
    """Guesses at symbolic sizes, from the values that the symbols had when the graph was traced."""

    def __init__(self, examples: Mapping[Symbol, int]) -> None:
        self._examples = examples

    def __call__(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        return max(1, dims.evaluate(dim, {symbol: self._guess(symbol) for symbol in dim.symbols}))

    def is_known(self, dim: Dim) -> bool:
        return dims.symbols(dim) <= self._examples.keys()

    def _guess(self, symbol: Symbol) -> int:
        if symbol in self._examples:
            # A size that varies will not stay small.
            return max(self._examples[symbol], 32)
        return _UNKNOWN_SIZE if symbol.high is None else max(1, self(symbol.high) // 2)
