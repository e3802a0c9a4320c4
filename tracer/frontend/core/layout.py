"""How NumPy would lay each array out in memory, which decides whether `reshape` gives a view or a copy.

NumPy answers these questions itself, on arrays that have a shape and strides but no data. Symbolic sizes take
nominal values for that.
"""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tracer.frontend.core.trace import current
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Array

# Strides in elements, or None if the layout is unknown.
Strides: TypeAlias = tuple[int, ...] | None


def nominal(dim: Dim) -> int:
    """An int to use for a size in questions of layout. For a symbolic size it is at least 2."""
    if isinstance(dim, int):
        return dim
    examples = current().examples
    values = {symbol: examples.get(symbol, 60 * (1 + zlib.crc32(symbol.name.encode()) % 7)) for symbol in dim.symbols}
    return max(2, dims.evaluate(dim, values))


def in_order(shape: Shape, order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Dense strides with the axes in `order`, outermost first; by default, C order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * max(1, nominal(shape[axis]))
    return tuple(strides)


def in_elements(strides: Sequence[int], itemsize: int) -> Strides:
    """Strides in bytes as strides in elements. Those of a field of a packed record need not be whole."""
    if not any(stride % itemsize for stride in strides):
        return tuple(stride // itemsize for stride in strides)
    # All that matters about a vector is that it is not contiguous.
    return (2,) if len(strides) == 1 else None


def order_of(shape: Shape, strides: Strides) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost. Axes of size 1 or stride 0 keep their place."""
    significant = [axis for axis, size in enumerate(shape) if strides and strides[axis] and size != 1]
    ranked = iter(sorted(significant, key=lambda axis: -abs(strides[axis]) if strides else 0))
    return tuple(next(ranked) if axis in significant else axis for axis in range(len(shape)))


@functools.lru_cache(maxsize=1024)
def is_c_ordered(shape: Shape, strides: Strides) -> bool:
    return strides is not None and order_of(shape, strides) == tuple(range(len(shape)))


def without_data(shape: Sequence[int], strides: Sequence[int]) -> Array:
    """An array with this shape and these strides, but no memory behind them. Never read its elements."""
    return as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)


def is_contiguous(shape: Shape, strides: Sequence[int], order: str = "C") -> bool:
    flags = without_data([*map(nominal, shape)], strides).flags
    return bool(flags.c_contiguous if order == "C" else flags.f_contiguous)


def of_result(shape: Shape, operands: Sequence[tuple[Shape, Strides]]) -> Strides:
    """The strides that NumPy gives an elementwise result, which depend on the layouts of its operands."""
    if len(shape) < 2 or all(is_c_ordered(*operand) or len(operand[0]) < 2 for operand in operands):
        return in_order(shape)
    known = [(sizes, strides) for sizes, strides in operands if strides is not None]
    if len(known) < len(operands):
        return None
    probes = [without_data([1 if size == 1 else 2 for size in sizes], strides) for sizes, strides in known]
    result = np.nditer([*probes, None]).operands[-1]
    return in_order(shape, order_of(shape, result.strides))


def reshaped(shape: Shape, strides: Strides, new: Shape) -> tuple[bool | None, Strides]:
    """Whether reshaping to `new` gives a view (None if that is unknown), and the strides of the result."""
    long, new_long = ([size for size in sizes if size != 1] for sizes in (shape, new))
    if strides is None:
        return (True if long == new_long else None), None
    steps = [stride for stride, size in zip(strides, shape) if size != 1]
    if long == new_long:
        following = iter(steps)
        return True, tuple(0 if size == 1 else next(following) for size in new)
    if 0 in shape or steps == list(in_order(tuple(long))):
        return True, in_order(new)
    try:
        return True, without_data([*map(nominal, shape)], strides).reshape([*map(nominal, new)], copy=False).strides
    except ValueError:
        # At other sizes an axis may shrink to one element, or a slice grow to the whole, and give a view.
        return (None if dims.symbols(*shape, *new) else False), in_order(new)
