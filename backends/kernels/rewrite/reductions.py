"""Makes each reduction one over a single axis, and cuts long ones into blocks.

Blocks keep a sum accurate, let threads share it, and fit the cache.
"""

from __future__ import annotations

import functools

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.graph import BOOL, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import ELEMENTWISE, family
from tracer.ir.primitives.reductions import combiner

_REDUCTIONS = family("reduction")
ROW_BLOCK, _LONG_SEARCH = 2048, 1 << 16
# A block of rows is as long as a float32 sum may be, unless it would not fit the cache.
_BLOCK_ROWS, _FEWEST_BLOCK_ROWS, _COLUMN_BLOCK_BYTES = 128, 16, 1 << 21
_WIDE_ROW_BYTES = 1024
# Fewer results than this cannot keep the threads busy.
FEW_RESULTS = 16


def add_rules(rules: Rules, sizes: Sizes) -> None:
    rules.on(*_REDUCTIONS)(_reduce_axis_by_axis)
    rules.on(*_REDUCTIONS)(_reduce_part_by_part)

    @rules.on(*_REDUCTIONS)
    def reduce_in_blocks(b: Rewriter, node: Node) -> Value | None:
        return _reduce_in_blocks(b, node, sizes)

    @rules.on("argmax", "argmin")
    def search_in_blocks(b: Rewriter, node: Node) -> Value | None:
        return (
            _search_in_blocks(b, node)
            if node.inputs[0].ndim == 1 and sizes(node.inputs[0].size) >= _LONG_SEARCH
            else None
        )


def _search_in_blocks(b: Rewriter, node: Node) -> Value:
    """Finds an `argmax` or `argmin` from the extreme of each block, and then searches only the best block.

    An extreme is cheaper to find than its position, and the blocks can be shared among threads.
    """
    (x,), extreme = node.inputs, node.op.removeprefix("arg")
    count, width = x.size // ROW_BLOCK, dims.minimum(x.size, ROW_BLOCK)
    blocks = b.reshape(b.slice_axis(x, 0, 0, count * ROW_BLOCK), (count, ROW_BLOCK))
    extremes = b.emit("copy", b.node(extreme, blocks, axes=(1,)).output)
    if x.size % ROW_BLOCK != 0:
        tail = b.node(extreme, b.slice_axis(x, 0, count * ROW_BLOCK, x.size % ROW_BLOCK), axes=(0,)).output
        extremes = b.emit("concatenate", extremes, b.reshape(tail, (1,)), axis=0)
    start = b.emit("multiply", b.node(node.op, extremes, axis=0).output, b.size(ROW_BLOCK))
    start = b.emit("minimum", start, b.size(x.size - width))
    block = b.emit("gather", x, b.emit("add", start, b.emit("arange", size=width)), axis=0)
    return b.emit("add", start, b.node(node.op, block, axis=0).output)


def _reduce_axis_by_axis(b: Rewriter, node: Node) -> Value | None:
    (x,), axes = node.inputs, node.attrs["axes"]
    if len(axes) == 1:
        return None
    for axis in reversed(axes):
        x = b.emit(node.op, x, axes=(axis,))
    return x


def _reduce_part_by_part(b: Rewriter, node: Node) -> Value | None:
    """Reduces each part of a concatenation and combines the results: `np.stack(parts).max(0)` builds no stack."""
    (x,), (axis,) = node.inputs, node.attrs["axes"]
    stack = x.made_by("concatenate")
    if not stack or stack.attrs["axis"] != axis or indexing.is_short_reduction(x.shape[axis]):
        return None
    parts = (b.emit(node.op, part, axes=(axis,)) for part in stack.inputs)
    return functools.reduce(functools.partial(b.emit, combiner(node.op, x.dtype)), parts)


def memory_order(value: Value) -> list[int]:
    """The axes of `value` that are longer than 1, outermost first, in the memory order of its main source."""
    places = {axis: axis for axis, size in enumerate(value.shape) if size != 1}
    while node := value.node:
        if node.op == "transpose":
            places = {axis: node.attrs["axes"][place] for axis, place in places.items()}
            value = node.inputs[0]
        elif node.op == "reshape" and _squeezed(node.inputs[0]) == _squeezed(value):
            moved = dict(zip(_long_axes(value), _long_axes(node.inputs[0])))
            places, value = {axis: moved[place] for axis, place in places.items()}, node.inputs[0]
        elif node.op in ELEMENTWISE and node.op != "copy":
            value = max(node.inputs, key=lambda x: (x.op != "broadcast_to" and bool(x.shape), x.ndim))
        elif node.op == "slice":
            value = node.inputs[0]
        else:
            break
    return sorted(places, key=places.__getitem__)


def _long_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if size != 1]


def _squeezed(value: Value) -> list[dims.Dim]:
    return [size for size in value.shape if size != 1]


def _reduce_in_blocks(b: Rewriter, node: Node, sizes: Sizes) -> Value | None:
    """Splits a long reduction in two levels, for accuracy, for threads, and so that columns are read row by row."""
    (x,), (axis,) = node.inputs, node.attrs["axes"]
    length, order = x.shape[axis], memory_order(x) if not dims.proves(ROW_BLOCK, x.size) else []
    if axis not in order:
        return None
    row = sizes(dims.product(x.shape[later] for later in order[order.index(axis) + 1 :]))
    by_columns = row > 4
    if x.dtype == BOOL and not by_columns and sizes(node.output.size) >= FEW_RESULTS:
        # The threads share the rows, and a row that stays whole can stop at the element that settles it.
        return None
    rows = min(_BLOCK_ROWS, max(_FEWEST_BLOCK_ROWS, _COLUMN_BLOCK_BYTES // (row * x.dtype.itemsize)))
    if row * x.dtype.itemsize >= _WIDE_ROW_BYTES:
        rows = min(rows, max(_FEWEST_BLOCK_ROWS, sizes(length) // FEW_RESULTS))
    block = rows if by_columns else ROW_BLOCK
    # A symbolic length may grow, and a long row needs its blocks for accuracy.
    may_grow = not by_columns and dims.as_symbol(length) and sizes(node.output.size) < FEW_RESULTS
    if sizes(length) <= 2 * block and not may_grow:
        return None
    if isinstance(length, int):
        # A block size that leaves no remainder spares a second copy of the code.
        block = next(
            (size for size in range(block, block // 2, -1 if by_columns else -16) if length % size == 0), block
        )
    count = length // block
    blocks = b.reshape(b.slice_axis(x, axis, 0, count * block), (*x.shape[:axis], count, block, *x.shape[axis + 1 :]))
    partial = b.node(node.op, blocks, axes=(axis + 1,)).output
    if by_columns or sizes(node.output.size) < FEW_RESULTS:
        # A copy is always stored, so the blocks become the outer, threaded loop.
        partial = b.emit("copy", b.transpose(partial, [axis, *(a for a in range(x.ndim) if a != axis)]))
        total = b.emit(node.op, partial, axes=(0,))
    else:
        total = b.emit(node.op, partial, axes=(axis,))
    if length % block == 0:
        return total
    tail = b.node(node.op, b.slice_axis(x, axis, count * block, length % block), axes=(axis,)).output
    return b.emit(combiner(node.op, x.dtype), total, tail)
