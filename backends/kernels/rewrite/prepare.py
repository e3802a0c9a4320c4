"""Rewrites a graph into what kernels can do: no empty arrays, reductions over one axis, and only large matmuls."""

from __future__ import annotations

from collections.abc import Container, Iterable

import numpy as np

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.rewrite import fourier, many_axes, products, reductions, small_routines, sorts
from tracer.backends.kernels.rewrite.appends import preallocate_lists
from tracer.backends.kernels.rewrite.checks import drop_needless_checks, gather_checks
from tracer.backends.kernels.rewrite.fission import split_loops
from tracer.backends.kernels.rewrite.im2col import expand_windows
from tracer.backends.kernels.rewrite.recurrences import carry_recurrences
from tracer.backends.kernels.rewrite.searches import stop_searches_early
from tracer.backends.kernels.rewrite.substitution import substitute
from tracer.backends.kernels.rewrite.unrolling import unroll_accumulations
from tracer.backends.kernels.rewrite.writes import separate_fills, tidy_writes
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.graph import INT64, Graph, Node, Value
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.primitives import ROUTINES, family
from tracer.ir.primitives.reductions import identity

_REDUCTIONS = family("reduction")
_FLOAT16, _FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
_MOST_PARTS = 32


def prepare(graph: Graph, sizes: Sizes, target: Target, donated: Container[int], partial: Iterable[int]) -> Graph:
    """`donated` has the positions of the inputs that may be written in place, and `partial` those that must be."""
    graph, rules = graph if target.is_gpu else substitute(graph, sizes), Rules()
    rules.on()(_fill_empty)
    rules.on("concatenate")(_drop_empty_parts)
    rules.on("concatenate")(_write_parts_one_by_one)
    if "gather" in graph.op_counts():
        rules.on("constant")(_restore_ranges)
    rules.on("flatnonzero")(_count_first)
    rules.on(*family("scan"))(_scan_whole_rows)
    rules.on("sum", "prod", "matmul")(_accumulate_halves_in_float32)
    many_axes.add_rules(rules)
    reductions.add_rules(rules, sizes)
    small_routines.add_rules(rules, target.has_python)
    if calls_numpy := target.has_python and not target.is_gpu:
        sorts.add_rules(rules)
        fourier.add_rules(rules)
    sorts.expand_short_searches(rules, sizes, target.is_gpu)
    products.add_rules(rules, graph, sizes, target)
    graph = stop_searches_early(expand_windows(unroll_accumulations(graph, sizes, target), sizes), sizes)
    if calls_numpy:
        sorts.note_ranks(graph)
    graph = rewrite(graph, rules)
    if not target.is_gpu:
        preallocate_lists(graph)
    graph = _unbind(sweep(graph))
    carry_recurrences(graph)
    split_loops(graph, sizes)
    graph = drop_needless_checks(graph)
    gather_checks(graph)
    separate_fills(graph, sizes)
    read_only = {value for position, value in enumerate(graph.inputs) if position not in donated}
    tidy_writes(sweep(graph), sizes, read_only, [graph.inputs[position] for position in partial])
    return sweep(graph)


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
    """Turns a concatenation of many parts, or of parts that may be empty, into a write for each part.

    A fused concatenation may read the first element of any part, and its code grows with their number.
    """
    axis, whole = node.attrs["axis"], node.output
    if len(node.inputs) <= _MOST_PARTS and all(dims.proves(part.shape[axis], 1) for part in node.inputs):
        return None
    result = b.broadcast_to(b.constant(0, whole.dtype), whole.shape)
    for part, (start, _) in zip(node.inputs, indexing.parts(node)):
        starts = indexing.replaced((0,) * whole.ndim, axis, start)
        result = b.emit("update_slice", result, part, starts=starts, steps=(1,) * whole.ndim)
    return result


def _restore_ranges(b: Rewriter, node: Node) -> Value | None:
    """Rebuilds a constant table of evenly spaced integers from `arange`.

    As indices, a table is gathered element by element, while a range becomes a plain stride.
    """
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
    """Counts the true elements before `flatnonzero` runs, so that its result can be allocated."""
    (mask,) = node.inputs
    b.emit("bind", b.emit("sum", b.astype(mask, INT64), axes=(0,)), defines=node.defines)
    # From here on it is the `bind` that defines the symbol.
    del node.attrs["defines"]
    b.graph.nodes.append(node)
    return node.output


def _scan_whole_rows(b: Rewriter, node: Node) -> Value | None:
    """Joins the axes after that of a scan, so that the vector lanes have one long row to go along."""
    (x,), axis = node.inputs, node.attrs["axis"]
    if x.ndim - axis < 3 or reductions.memory_order(x) != sorted(reductions.memory_order(x)):
        return None
    rows = b.reshape(x, (*x.shape[: axis + 1], dims.product(x.shape[axis + 1 :])))
    return b.reshape(b.emit(node.op, rows, axis=axis), x.shape)


def _accumulate_halves_in_float32(b: Rewriter, node: Node) -> Value | None:
    if node.output.dtype != _FLOAT16:
        return None
    return b.astype(b.emit(node.op, *(b.astype(x, _FLOAT32) for x in node.inputs), **node.attrs), _FLOAT16)


def _unbind(graph: Graph) -> Graph:
    """Removes each `bind` whose symbol is only ever read back as a number, and never used in a shape.

    A `bind` is a step of its own, so the loops before and after it could not fuse.
    """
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
