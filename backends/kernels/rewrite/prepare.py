"""Rewrites a graph into what kernels can do: no empty arrays, reductions over one axis, and only large matmuls."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable

import numpy as np

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.rewrite import small_routines
from tracer.backends.kernels.rewrite.fission import split_loops
from tracer.backends.kernels.rewrite.im2col import expand_windows
from tracer.backends.kernels.rewrite.recurrences import carry_recurrences
from tracer.backends.kernels.rewrite.unrolling import unroll_accumulations
from tracer.backends.kernels.rewrite.writes import tidy_writes
from tracer.ir import dims
from tracer.ir.graph import INT64, Graph, Node, Value
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.primitives import ELEMENTWISE, ROUTINES, family
from tracer.ir.primitives.reductions import combiner, identity

_REDUCTIONS = family("reduction")
_FLOAT16, _FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
# Multiplications per matrix below which a call into onnxruntime costs more than it saves.
_SMALLEST_MATMUL = 4096
_ROW_BLOCK, _LONG_SEARCH = 2048, 1 << 16
# A block of rows is as long as a float32 sum may be, unless it would not fit the cache.
_BLOCK_ROWS, _FEWEST_BLOCK_ROWS, _COLUMN_BLOCK_BYTES = 128, 16, 1 << 21
_WIDE_ROW_BYTES, _MOST_PARTS = 1024, 32
# From this many elements on, a matrix times a vector waits for memory.
_VAST, _LONG_ROW, _STREAMS = 1 << 18, 128, 4
_NARROW, _DEEP_BLOCKS, _SHALLOWEST_BLOCK = 100, 16, 256
FEW_RESULTS = 16


def prepare(graph: Graph, sizes: Sizes, donated: Container[int], partial: Iterable[int]) -> Graph:
    rules = Rules()
    rules.on()(_fill_empty)
    rules.on("concatenate")(_drop_empty_parts)
    rules.on("concatenate")(_write_parts_one_by_one)
    if any(node.op == "gather" for node in graph.walk()):
        rules.on("constant")(_restore_ranges)
    rules.on("flatnonzero")(_count_first)
    rules.on("sum", "prod", "matmul")(_accumulate_halves_in_float32)
    rules.on(*_REDUCTIONS)(_reduce_axis_by_axis)
    rules.on(*_REDUCTIONS)(_reduce_part_by_part)
    small_routines.add_rules(rules)
    rules.on("matmul")(_join_stack_to_rows)

    @rules.on("matmul")
    def small_matmul_as_sum(b: Rewriter, node: Node) -> Value | None:
        left, right = node.inputs
        rows, inner, columns = map(sizes, (*left.shape[-2:], right.shape[-1]))
        # A short sum is written out, and fuses with what reads it.
        is_short = inner <= 4 or (indexing.is_short_reduction(inner) and min(rows, columns) <= 8)
        large = min(rows, columns) > 1 and not is_short and rows * inner * columns >= _SMALLEST_MATMUL
        if large and left.dtype.kind == "f":
            is_deep = left.ndim == 2 and max(rows, columns) < _NARROW and inner >= _DEEP_BLOCKS * _SHALLOWEST_BLOCK
            return _multiply_in_blocks(b, left, right) if is_deep else None
        terms = _products(b, left, right)
        is_vast = terms.ndim == 3 and min(rows, columns) == 1 and rows * inner * columns >= _VAST and inner >= _LONG_ROW
        if is_vast and _memory_order(terms)[-1] == 1 and max(rows, columns) >= FEW_RESULTS * _STREAMS:
            return b.reshape(
                _sum_rows_in_groups(b, terms if columns == 1 else b.transpose(terms, (2, 1, 0))), node.output.shape
            )
        return b.emit("sum", terms, axes=(terms.ndim - 2,))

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

    graph = _unbind(sweep(rewrite(expand_windows(unroll_accumulations(graph, sizes), sizes), rules)))
    carry_recurrences(graph)
    split_loops(graph, sizes)
    read_only = {value for position, value in enumerate(graph.inputs) if position not in donated}
    tidy_writes(sweep(graph), sizes, read_only, [graph.inputs[position] for position in partial])
    return sweep(graph)


def _search_in_blocks(b: Rewriter, node: Node) -> Value:
    """The extreme of each block is cheaper to find than its position, and takes threads. One block is searched."""
    (x,), extreme = node.inputs, node.op.removeprefix("arg")
    count, width = x.size // _ROW_BLOCK, dims.minimum(x.size, _ROW_BLOCK)
    blocks = b.reshape(b.slice_axis(x, 0, 0, count * _ROW_BLOCK), (count, _ROW_BLOCK))
    extremes = b.emit("copy", b.node(extreme, blocks, axes=(1,)).output)
    if x.size % _ROW_BLOCK != 0:
        tail = b.node(extreme, b.slice_axis(x, 0, count * _ROW_BLOCK, x.size % _ROW_BLOCK), axes=(0,)).output
        extremes = b.emit("concatenate", extremes, b.reshape(tail, (1,)), axis=0)
    start = b.emit("multiply", b.node(node.op, extremes, axis=0).output, b.size(_ROW_BLOCK))
    start = b.emit("minimum", start, b.size(x.size - width))
    block = b.emit("gather", x, b.emit("add", start, b.emit("arange", size=width)), axis=0)
    return b.emit("add", start, b.node(node.op, block, axis=0).output)


def _fill_empty(b: Rewriter, node: Node) -> Value | None:
    if node.op == "push" and 0 in node.inputs[1].shape:
        # Nothing reads what lies past a stack's end.
        return node.inputs[0]
    if (
        len(node.outputs) != 1
        or node.regions
        or node.defines
        or node.op in ("broadcast_to", "concatenate", "callback", "push", *ROUTINES)
    ):
        return None
    result = node.output
    if node.op in family("update") and 0 in node.inputs[1].shape:
        return node.inputs[0]
    if not any(0 in value.shape for value in (*node.inputs, result)):
        return None
    fill = identity(node.op, result.dtype) if node.op in _REDUCTIONS else 0
    return b.broadcast_to(b.constant(fill, result.dtype), result.shape)


def _drop_empty_parts(b: Rewriter, node: Node) -> Value | None:
    parts = [part for part in node.inputs if 0 not in part.shape]
    if not parts:
        return b.broadcast_to(b.constant(0, node.output.dtype), node.output.shape)
    return b.emit("concatenate", *parts, **node.attrs) if len(parts) < len(node.inputs) else None


def _write_parts_one_by_one(b: Rewriter, node: Node) -> Value | None:
    """A fused concatenation may read the first element of any part, and its code grows with their number."""
    axis, whole = node.attrs["axis"], node.output
    if len(node.inputs) <= _MOST_PARTS and all(dims.proves(part.shape[axis], 1) for part in node.inputs):
        return None
    result = b.broadcast_to(b.constant(0, whole.dtype), whole.shape)
    for part, (start, _) in zip(node.inputs, indexing.parts(node)):
        starts = indexing.replaced((0,) * whole.ndim, axis, start)
        result = b.emit("update_slice", result, part, starts=starts, steps=(1,) * whole.ndim)
    return result


def _restore_ranges(b: Rewriter, node: Node) -> Value | None:
    """Indices that were folded into a table are gathered one by one, where the range that they came from is a slice."""
    table = node.attrs["value"]
    if table.dtype != INT64 or table.size < 2 or not -(2**31) < table.min() <= table.max() < 2**31:
        return None
    steps = {axis: np.diff(table, axis=axis) for axis, size in enumerate(table.shape) if size > 1}
    if any(map(np.ptp, steps.values())):
        return None
    total = b.broadcast_to(b.constant(table.flat[0]), table.shape)
    for axis, step in steps.items():
        line = b.emit("multiply", b.emit("arange", size=table.shape[axis]), b.constant(step.flat[0]))
        line = b.reshape(line, indexing.replaced((1,) * table.ndim, axis, table.shape[axis]))
        total = b.emit("add", total, b.broadcast_to(line, table.shape))
    return total


def _count_first(b: Rewriter, node: Node) -> Value:
    """The positions need room, so their number has to be known before them."""
    (mask,) = node.inputs
    b.emit("bind", b.emit("sum", b.astype(mask, INT64), axes=(0,)), defines=node.defines)
    # From here on it is the `bind` that defines the symbol.
    del node.attrs["defines"]
    b.graph.nodes.append(node)
    return node.output


def _accumulate_halves_in_float32(b: Rewriter, node: Node) -> Value | None:
    if node.output.dtype != _FLOAT16:
        return None
    return b.astype(b.emit(node.op, *(b.astype(x, _FLOAT32) for x in node.inputs), **node.attrs), _FLOAT16)


def _products(b: Rewriter, left: Value, right: Value) -> Value:
    shape = (*left.shape, right.shape[-1])
    rows = b.broadcast_to(b.reshape(left, (*left.shape, 1)), shape)
    columns = b.broadcast_to(b.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:])), shape)
    return b.emit("multiply", rows, columns)


def _multiply_in_blocks(b: Rewriter, left: Value, right: Value) -> Value:
    """A small result of a long inner axis has too few tiles for the threads, so they share that axis."""
    (rows, inner), columns = left.shape, right.shape[1]
    depth, rest = inner // _DEEP_BLOCKS, inner % _DEEP_BLOCKS
    lefts = b.reshape(b.slice_axis(left, 1, 0, inner - rest), (rows, _DEEP_BLOCKS, depth))
    rights = b.reshape(b.slice_axis(right, 0, 0, inner - rest), (_DEEP_BLOCKS, depth, columns))
    total = b.emit("sum", b.node("matmul", b.transpose(lefts, (1, 0, 2)), rights).output, axes=(0,))
    if rest == 0:
        return total
    tail = _products(b, b.slice_axis(left, 1, inner - rest, rest), b.slice_axis(right, 0, inner - rest, rest))
    return b.emit("add", total, b.node("sum", tail, axes=(1,)).output)


def _sum_rows_in_groups(b: Rewriter, terms: Value) -> Value:
    """A few rows share each loop, since memory gives more to several streams than to one."""
    rows, inner, _ = terms.shape
    x, grouped = b.reshape(terms, (rows, inner)), rows // _STREAMS * _STREAMS
    groups = b.reshape(b.slice_axis(x, 0, 0, grouped), (rows // _STREAMS, _STREAMS, inner))
    sums = b.reshape(b.emit("copy", b.emit("sum", groups, axes=(2,))), (grouped,))
    if grouped == rows:
        return sums
    return b.emit("concatenate", sums, b.emit("sum", b.slice_axis(x, 0, grouped, rows - grouped), axes=(1,)), axis=0)


def _join_stack_to_rows(b: Rewriter, node: Node) -> Value | None:
    """A stack of matrices times one matrix is one product."""
    (left, right), spread = node.inputs, node.inputs[1].made_by("broadcast_to")
    if left.ndim == 2 or not spread:
        return None
    (one,) = spread.inputs
    if one.shape[-2:] != right.shape[-2:] or any(size != 1 for size in one.shape[:-2]):
        return None
    rows = b.reshape(left, (dims.product(left.shape[:-1]), left.shape[-1]))
    return b.reshape(b.emit("matmul", rows, b.reshape(one, right.shape[-2:])), node.output.shape)


def _unbind(graph: Graph) -> Graph:
    """A size that only ever serves as a number need not be one. As a step of its own, it would keep loops apart."""
    values = {node.defines: node for node in graph.walk() if node.op == "bind"}
    for node in graph.walk():
        if node.op != "size" or not dims.as_symbol(node.attrs["dim"]):
            for symbol in node.symbols():
                values.pop(symbol, None)
    if not values:
        return graph
    rules, numbers = Rules(), dict[dims.Symbol | None, Value]()

    @rules.on("bind", "size")
    def use_the_number(b: Rewriter, node: Node) -> Value | None:
        if node.op == "size":
            return numbers.get(dims.as_symbol(node.attrs["dim"]))
        return numbers.setdefault(node.defines, node.inputs[0]) if node.defines in values else None

    return rewrite(graph, rules)


def _reduce_axis_by_axis(b: Rewriter, node: Node) -> Value | None:
    (x,), axes = node.inputs, node.attrs["axes"]
    if len(axes) == 1:
        return None
    for axis in reversed(axes):
        x = b.emit(node.op, x, axes=(axis,))
    return x


def _reduce_part_by_part(b: Rewriter, node: Node) -> Value | None:
    """`np.stack(parts).max(0)` needs no stack."""
    (x,), (axis,) = node.inputs, node.attrs["axes"]
    stack = x.made_by("concatenate")
    if not stack or stack.attrs["axis"] != axis or indexing.is_short_reduction(x.shape[axis]):
        return None
    parts = (b.emit(node.op, part, axes=(axis,)) for part in stack.inputs)
    return functools.reduce(functools.partial(b.emit, combiner(node.op, x.dtype)), parts)


def _memory_order(value: Value) -> list[int]:
    """The axes of `value` that are longer than 1, outermost first, as the array that it is mainly read from lies."""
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
    length, order = x.shape[axis], _memory_order(x) if not dims.proves(_ROW_BLOCK, x.size) else []
    if axis not in order:
        return None
    row = sizes(dims.product(x.shape[later] for later in order[order.index(axis) + 1 :]))
    by_columns = row > 4
    rows = min(_BLOCK_ROWS, max(_FEWEST_BLOCK_ROWS, _COLUMN_BLOCK_BYTES // (row * x.dtype.itemsize)))
    if row * x.dtype.itemsize >= _WIDE_ROW_BYTES:
        rows = min(rows, max(_FEWEST_BLOCK_ROWS, sizes(length) // FEW_RESULTS))
    block = rows if by_columns else _ROW_BLOCK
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
