"""Removes what neither a result nor an effect needs."""

from __future__ import annotations

from tracer.ir.dims import Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.engine import Rewrite, Rules, record, rewrite
from tracer.ir.primitives import has_effect


def remove_dead_code(graph: Graph) -> Graph:
    return sweep(rewrite(graph, Rules()))


def sweep(graph: Graph) -> Graph:
    """As `remove_dead_code`, but changes the graph itself."""
    _sweep(graph, set())
    return graph


def _sweep(graph: Graph, needed: set[Value | Symbol]) -> None:
    needed.update(graph.outputs)
    kept: list[Node] = []
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and node.defines not in needed and not has_effect(node):
            record(Rewrite("dead_code", node))
            continue
        kept.append(node)
        needed.update(node.inputs, node.symbols())
        for region in node.regions:
            _sweep(region, needed)
    graph.nodes = kept[::-1]
