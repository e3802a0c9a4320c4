"""Cuts a graph into stretches that become kernels, around the nodes that stay standard operators."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import NamedTuple

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, Graph, Node, TensorType, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.engine import Rules, rewrite
from tracer.ir.primitives import has_effect

# These cost nothing where they are read, so each side that reads one has its own.
_FREE = frozenset({"constant", "size", "arange", "broadcast_to", "new_stack"})


class Partition(NamedTuple):
    """In `outer`, a `callback` whose slot is in `kernels` stands for that graph.

    A kernel's first inputs are the callback's operands. The rest are empty, and only declare the symbols that it reads.
    """

    outer: Graph
    kernels: dict[int, Graph]


def holds(node: Node, ids: Collection[int]) -> bool:
    return any(inner.id in ids for inner in Graph(nodes=[node]).walk())


def partition(graph: Graph, standard: Collection[int]) -> Partition:
    """`standard` has the ids of the nodes that no kernel may hold. A branch or a loop around one is cut in turn."""
    outer, kernels = rewrite(graph, Rules()), dict[int, Graph]()
    pending = [outer]
    while pending:
        region = pending.pop()
        outside = _outside(region, {node for node in region.nodes if holds(node, standard)}, region is outer)
        pending += [inner for node in region.nodes if node in outside for inner in node.regions]
        needed: set[Value | Symbol] = {*region.outputs, *dims.symbols(*(n for x in region.outputs for n in x.shape))}
        runs: list[list[Node]] = []
        for is_outside, group in itertools.groupby(reversed(region.nodes), outside.__contains__):
            run = list(group)[::-1]
            runs.append(run if is_outside else _outlined(run, needed, kernels))
            needed.update(*free_variables(runs[-1]))
        region.nodes = [node for run in reversed(runs) for node in run]
    return Partition(outer, kernels)


def _outside(region: Graph, outside: set[Node], is_top: bool) -> set[Node]:
    """Adds the nodes that touch a stack which would have to pass into or out of a kernel."""
    # What a `Loop` collects is found by the counters that its body binds.
    outside |= {x for x in region.nodes if x.op == "bind" and x.inputs[0] in region.inputs and not is_top}
    touching: dict[Value, list[Node]] = {}
    for node in region.nodes:
        for value in (*free_variables([node])[0], *node.outputs):
            if value.type.is_stack and value.op != "new_stack":
                touching.setdefault(value, []).append(node)
    while True:
        runs = dict(zip(region.nodes, itertools.accumulate(node in outside for node in region.nodes)))
        crossing = {
            node
            for value, nodes in touching.items()
            if value.node not in nodes
            or value in region.outputs
            or nodes[0] in outside
            or runs[nodes[0]] != runs[nodes[-1]]
            for node in nodes
        }
        if crossing <= outside:
            return outside
        outside |= crossing


def _with_free_sources(nodes: list[Node]) -> list[Node]:
    """After the free nodes from elsewhere that they read."""
    sources: list[Node] = []
    while more := [x.node for x in free_variables(sources + nodes)[0] if x.node and x.op in _FREE]:
        sources += more
    return sorted(sources, key=_depth) + nodes


def _depth(node: Node | None) -> int:
    """Of the free nodes, only a broadcast reads another."""
    return 1 + _depth(node.inputs[0].node) if node and node.op == "broadcast_to" else 0


def _outlined(run: list[Node], needed: set[Value | Symbol], kernels: dict[int, Graph]) -> list[Node]:
    """What takes the place of a run: a callback, and after it the free nodes and the symbols that are needed later."""
    free: list[Node] = []
    for node in reversed(run):
        if node.op in _FREE and node.output in needed:
            free.insert(0, node)
            needed.update(*free_variables([node]))
    results = [value for node in run if node.op not in _FREE for value in node.outputs if value in needed]
    needed.update(dims.symbols(*(size for value in results for size in value.shape)))
    defined = [node.defines for node in run if node.defines and not node.regions]
    for symbol in reversed(defined):
        if symbol in needed:
            needed.update(dims.symbols(*(end for end in (symbol.low, symbol.high) if end is not None)))
    defined = [symbol for symbol in defined if symbol in needed]
    if not results and not defined and not any(map(has_effect, run)):
        return free

    b = Builder(Graph(nodes=_with_free_sources(run), name="kernel"))
    b.graph.outputs = results + [b.size(symbol.dim) for symbol in defined]
    operands, symbols = free_variables(b.graph.nodes)
    b.graph.inputs = [*operands, *(Value(TensorType(BOOL, (0, symbol.dim))) for symbol in symbols)]
    needed.update(symbols)
    # Slots from 0 on belong to loaded models.
    slot = -1 - len(kernels)
    kernels[slot] = sweep(rewrite(b.graph, Rules()))

    source = next((node.source for node in run if node.op not in _FREE), None)
    types = {"dtypes": tuple(x.dtype for x in b.graph.outputs), "shapes": tuple(x.shape for x in b.graph.outputs)}
    after = Builder()
    call = after.add(Node("callback", tuple(operands), {"what": "kernel", "slot": slot, **types}, source=source))
    sizes, call.outputs = call.outputs[len(results) :], (*results, *call.outputs[len(results) :])
    for value in results:
        value.node = call
    for symbol, size in zip(defined, sizes):
        after.emit("bind", size, defines=symbol)
    return after.graph.nodes + free
