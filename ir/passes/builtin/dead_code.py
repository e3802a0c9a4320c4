"""Removes what neither a result nor an effect needs, results of branches and carried values of loops included."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TypeAlias

from tracer.ir import dims
from tracer.ir.dims import Expr, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import carried_values, keep_results
from tracer.ir.passes.engine import Rewrite, Rules, record, rewrite
from tracer.ir.primitives import LOOPS, PRIMITIVES

_Item: TypeAlias = Node | Value | Symbol


def remove_dead_code(graph: Graph) -> Graph:
    live = _live_items(graph)
    is_tidy = all(node in live and (not node.regions or live.issuperset(node.outputs)) for node in graph.walk())
    return graph if is_tidy else sweep(rewrite(graph, Rules()))


def sweep(graph: Graph) -> Graph:
    """As `remove_dead_code`, but changes the graph itself."""
    live = _live_items(graph)
    for inner in graph.graphs():
        for node in inner.nodes:
            if node not in live:
                record(Rewrite("dead_code", node))
            elif PRIMITIVES[node.op].family == "control" and not live.issuperset(node.outputs):
                record(Rewrite("dead_results", dataclasses.replace(node), (node,)))
                keep_results(node, [position for position, value in enumerate(node.outputs) if value in live])
        inner.nodes = [node for node in inner.nodes if node in live]
    return graph


def _live_items(graph: Graph) -> set[_Item]:
    """Nothing is live until something needs it, so a carried value that only feeds itself stays dead."""
    links = _links(graph)
    pending: list[_Item] = [*graph.outputs, *(node for node in graph.walk() if PRIMITIVES[node.op].has_effect)]
    live: set[_Item] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += links.get(item, ())
            if isinstance(item, Value) and item.node and not item.node.regions:
                # Such a node needs the symbols of its results.
                pending.append(item.node)
            else:
                pending += _own_needs(item)
    return live


def _links(graph: Graph) -> dict[_Item, list[_Item]]:
    """The needs that an item does not itself record: across the edges of regions, and from a symbol to its node."""
    links: dict[_Item, list[_Item]] = {}
    for node in graph.walk():
        if node.defines:
            links[node.defines] = [node]
        for region in node.regions:
            links.update((inner, [node]) for inner in region.nodes)
        if node.op == "cond":
            for result, *sides in zip(node.outputs, *(region.outputs for region in node.regions)):
                links[result] = [*sides]
        elif node.op in LOOPS:
            for carried in carried_values(node):
                links[carried.current] = links[carried.final] = [*carried]
    return links


def _own_needs(item: _Item) -> Iterable[_Item]:
    if isinstance(item, Symbol):
        return dims.symbols(*(end for end in (item.low, item.high) if isinstance(end, Expr)))
    if isinstance(item, Value):
        return [*dims.symbols(*item.shape), *([item.node] if item.node else [])]
    if item.op == "for":
        return [*dims.symbols(item.attrs["count"]), item.attrs["defines"]]
    if item.op == "while":
        return [item.inputs[0], item.regions[0].outputs[0]]
    if item.op == "cond":
        return item.inputs
    needs: list[_Item] = [*item.inputs, *item.symbols()]
    # The region of a custom gradient is kept whole, for a gradient that may yet be taken.
    for region in item.regions:
        needs += region.outputs
    return needs
