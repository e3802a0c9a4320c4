"""Rough costs, in units of one vectorised addition per element. They steer speed, never results."""

from __future__ import annotations

from collections.abc import Mapping

from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import DType

_UNKNOWN_SIZE = 256
_COSTS = {"divide": 8, "sqrt": 12, "floor_divide": 20, "remainder": 20, "fmod": 20, "power": 80, "copy": 0}
# The functions that take a polynomial, or the like, to compute.
ELEMENTARY = frozenset(
    """exp exp2 expm1 sinh cosh tanh log log2 log10 log1p arcsinh arccosh arctanh sin cos tan arcsin arccos arctan
    arctan2 cbrt hypot power""".split()
)


def operation(op: str) -> float:
    return _COSTS.get(op, 30 if op in ELEMENTARY else 1)


def memory(count: float, dtype: DType, target: Target) -> float:
    """The cost of storing one element of an array of `count`, by the level of cache that the array fits in."""
    size = count * dtype.itemsize
    return 2 if size <= target.l2_bytes else 8 if size <= target.l3_bytes else 24


class Sizes:
    """`sizes(dim)` guesses a symbolic size, from the values that the symbols had when the graph was traced."""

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
