"""Writes a small or thin matrix product as a sum, which fuses, and reshapes large ones for the threads."""

from __future__ import annotations

from collections import Counter

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.rewrite.reductions import FEW_RESULTS, memory_order
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import VIEWS

# From this many elements on, a matrix times a vector waits for memory.
_VAST, _LONG_ROW, _PAGE_ROW, _STREAMS = 1 << 18, 128, 1536, 4
_NARROW, _DEEP_BLOCKS, _SHALLOWEST_BLOCK = 100, 16, 256


def is_large(product: Node, sizes: Sizes, least: int) -> bool:
    """Whether a `matmul` repays code that is made for products. It takes `least` multiplications at least."""
    left, right = product.inputs
    rows, inner, columns = map(sizes, (*left.shape[-2:], right.shape[-1]))
    # A short sum is written out, and fuses with what reads it.
    is_short = inner <= 4 or (indexing.is_short_reduction(inner) and min(rows, columns) <= 8)
    return left.dtype.kind == "f" and min(rows, columns) > 1 and not is_short and rows * inner * columns >= least


def add_rules(rules: Rules, graph: Graph, sizes: Sizes, target: Target) -> None:
    read_once = _with_matrices_of_their_own(graph)
    rules.on("matmul")(_join_stack_to_rows)

    @rules.on("matmul")
    def small_matmul_as_sum(b: Rewriter, node: Node) -> Value | None:
        left, right = node.inputs
        rows, inner, columns = map(sizes, (*left.shape[-2:], right.shape[-1]))
        if is_large(node, sizes, target.smallest_product):
            is_deep = left.ndim == 2 and max(rows, columns) < _NARROW and inner >= _DEEP_BLOCKS * _SHALLOWEST_BLOCK
            return _multiply_in_blocks(b, left, right) if is_deep else None
        terms = _products(b, left, right)
        is_vast = terms.ndim == 3 and min(rows, columns) == 1 and rows * inner * columns >= _VAST and inner >= _LONG_ROW
        if is_vast and memory_order(terms)[-1] == 1 and max(rows, columns) >= FEW_RESULTS * _STREAMS:
            # A matrix that another product reads too has to be read from front to back, for the two to share a sweep.
            in_quarters = inner <= _PAGE_ROW and node.id in read_once
            sums = _sum_rows_in_groups(b, terms if columns == 1 else b.transpose(terms, (2, 1, 0)), in_quarters)
            return b.reshape(sums, node.output.shape)
        return b.emit("sum", terms, axes=(terms.ndim - 2,))


def _with_matrices_of_their_own(graph: Graph) -> set[int]:
    """The ids of the products whose matrices no other product reads."""

    def origin(x: Value) -> Value:
        while view := x.made_by("astype", *VIEWS):
            x = view.inputs[0]
        return x

    products = (node for node in graph.walk() if node.op == "matmul")
    matrices = {node.id: {origin(x) for x in node.inputs if 1 not in x.shape} for node in products}
    readers = Counter(x for own in matrices.values() for x in own)
    return {number for number, own in matrices.items() if all(readers[x] == 1 for x in own)}


def _products(b: Rewriter, left: Value, right: Value) -> Value:
    shape = (*left.shape, right.shape[-1])
    rows = b.broadcast_to(b.reshape(left, (*left.shape, 1)), shape)
    columns = b.broadcast_to(b.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:])), shape)
    return b.emit("multiply", rows, columns)


def _multiply_in_blocks(b: Rewriter, left: Value, right: Value) -> Value:
    """Cuts a long inner axis into blocks and sums their products, so that threads can share a small result."""
    (rows, inner), columns = left.shape, right.shape[1]
    depth, rest = inner // _DEEP_BLOCKS, inner % _DEEP_BLOCKS
    lefts = b.reshape(b.slice_axis(left, 1, 0, inner - rest), (rows, _DEEP_BLOCKS, depth))
    rights = b.reshape(b.slice_axis(right, 0, 0, inner - rest), (_DEEP_BLOCKS, depth, columns))
    total = b.emit("sum", b.node("matmul", b.transpose(lefts, (1, 0, 2)), rights).output, axes=(0,))
    if rest == 0:
        return total
    tail = _products(b, b.slice_axis(left, 1, inner - rest, rest), b.slice_axis(right, 0, inner - rest, rest))
    return b.emit("add", total, b.node("sum", tail, axes=(1,)).output)


def _sum_rows_in_groups(b: Rewriter, terms: Value, in_quarters: bool) -> Value:
    """Sums several rows in one loop, since memory serves several streams faster than one.

    The processor follows only one stream in a page. So short rows are best not neighbours, but from each quarter.
    """
    rows, inner, _ = terms.shape
    x, grouped = b.reshape(terms, (rows, inner)), rows // _STREAMS * _STREAMS
    order = (1, 0) if in_quarters else (0, 1)
    shape = [(rows // _STREAMS, _STREAMS)[axis] for axis in order]
    groups = b.transpose(b.reshape(b.slice_axis(x, 0, 0, grouped), (*shape, inner)), (*order, 2))
    sums = b.reshape(b.transpose(b.emit("copy", b.emit("sum", groups, axes=(2,))), order), (grouped,))
    sums = b.emit("copy", sums) if in_quarters else sums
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
