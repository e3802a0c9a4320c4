"""Lays out sorts for the CPU, along the last axis and with the ranks that are read, and writes short searches out."""

from __future__ import annotations

import numpy as np

from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.graph import INT64, Graph, Node, Value
from tracer.ir.passes.analysis import readers_in
from tracer.ir.passes.builtin.composites import search_by_halves
from tracer.ir.passes.engine import Rewriter, Rules

_SHORTEST_SELECTED, _MOST_RANKS = 512, 24
_LONGEST_TABLE, _FEWEST_KEYS = 31, 64
_SELECTED = frozenset(map(np.dtype, ("float32", "float64", "int32", "int64")))


def add_rules(rules: Rules) -> None:
    rules.on("sort", "argsort")(_sort_along_the_last_axis)


def expand_short_searches(rules: Rules, sizes: Sizes, is_gpu: bool) -> None:
    @rules.on("searchsorted")
    def search_in_place(b: Rewriter, node: Node) -> Value | None:
        """Written out, a search fuses with its neighbours, and a few steps then cost less than a routine."""
        table, keys = node.inputs
        is_long = sizes(table.size) > _LONGEST_TABLE and sizes(keys.size) >= _FEWEST_KEYS
        return None if is_long and not is_gpu else search_by_halves(b, node)


def _sort_along_the_last_axis(b: Rewriter, node: Node) -> Value | None:
    (x, *ranks), axis = node.inputs, node.attrs["axis"]
    if axis == x.ndim - 1:
        return None
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    rows = b.node(node.op, b.transpose(x, order), axis=x.ndim - 1, kind=node.attrs.get("kind", "stable"))
    rows.inputs, rows.id = (*rows.inputs, *ranks), node.id
    return b.transpose(rows.output, [order.index(position) for position in range(x.ndim)])


def note_ranks(graph: Graph) -> None:
    """Gives a long `sort` of which few ranks are read, as for a median, those ranks as a second operand."""
    readers = readers_in(graph) if "sort" in graph.op_counts() else {}
    for inner in list(graph.graphs()) if readers else ():
        nodes, inner.nodes, b = inner.nodes, [], Builder(inner)
        for position, node in enumerate(nodes):
            if node.op == "sort" and _can_select(node):
                picks = [_pick(reader, node) for reader in readers[node.output]]
                if _are_few_and_known(picks, nodes[position:]):
                    b.source = node.source
                    ranks = [_as_vector(b, pick) for pick in picks if pick is not None]
                    node.inputs += (b.emit("concatenate", *ranks, axis=0),)
            inner.nodes.append(node)


def _can_select(sort: Node) -> bool:
    x = sort.output
    # Zeros of both signs would show that a selection is not stable.
    may_reorder = x.dtype.kind != "f" or sort.attrs.get("kind") == "quicksort"
    length = x.shape[sort.attrs["axis"]]
    return x.dtype in _SELECTED and may_reorder and (not isinstance(length, int) or length >= _SHORTEST_SELECTED)


def _pick(reader: Node | None, sort: Node) -> Value | dims.Dim | None:
    """The ranks that a node reads, or None if it may read any."""
    axis = sort.attrs["axis"]
    if reader and reader.op == "slice" and reader.output.shape[axis] == 1:
        start: dims.Dim = reader.attrs["starts"][axis]
        return start if dims.never_divides_by_zero(start) else None
    is_along_axis = reader and reader.op == "gather" and reader.attrs["axis"] == axis and len(reader.inputs) == 2
    return reader.inputs[1] if reader and is_along_axis and reader.inputs[1] is not sort.output else None


def _are_few_and_known(picks: list[Value | dims.Dim | None], later: list[Node]) -> bool:
    """`later` has the nodes from the sort on, whose results it cannot use."""
    unknown = {x for node in Graph(nodes=later).walk() if node.op != "constant" for x in (*node.outputs, node.defines)}
    unknown.update(x for graph in Graph(nodes=later).graphs() for x in graph.inputs)
    count = 0
    for pick in picks:
        size = pick.size if isinstance(pick, Value) else 1
        if pick is None or not isinstance(size, int):
            return False
        if not unknown.isdisjoint([pick] if isinstance(pick, Value) else dims.symbols(pick)):
            return False
        count += size
    return 0 < count <= _MOST_RANKS


def _as_vector(b: Builder, pick: Value | dims.Dim) -> Value:
    x = b.size(pick) if not isinstance(pick, Value) else pick if pick.constant is None else b.constant(pick.constant)
    return b.reshape(b.astype(x, INT64), (x.size,))
