"""Moves what is the same in every step of a loop to before the loop.

These stay where they are:

- What only a check, a branch or the loop's running makes safe: gathers, searches, and slices, reshapes and sizes that
  the symbols' bounds do not prove valid.
- Constants, ranges, broadcasts and views, unless a computation that moves reads them.
- An array that is then updated or carried, since a fresh one is written in place.
- Under a branch, matrix products and reductions of broadcasts, which may be far larger than any array at hand.
"""

from __future__ import annotations

from tracer.ir.dims import Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import can_speculate, carried_values
from tracer.ir.passes.engine import Rewrite, Rules, record, rewrite
from tracer.ir.primitives import ELEMENTWISE, LOOPS, ROUTINES, VIEWS, family

# These cost nothing where they are, so they move only along with a computation that reads them.
_FREE = VIEWS | family("source")
_WRITES = family("update") | {"push"}


def hoist_invariants(graph: Graph) -> Graph:
    if not any(node.op in LOOPS for node in graph.walk()):
        return graph
    graph = rewrite(graph, Rules())
    # Inner loops come first, so that what leaves one can go on to leave the next.
    for inner in reversed(list(graph.graphs())):
        nodes: list[Node] = []
        for node in inner.nodes:
            if node.op in LOOPS:
                nodes += _take_invariants(node)
            nodes.append(node)
        inner.nodes = nodes
    return graph


def _take_invariants(loop: Node) -> list[Node]:
    (body,) = loop.regions
    nodes, unconditional = _with_branches(body), set(body.nodes)
    varying: set[Value | Symbol | None] = {*body.inputs, loop.defines, *_written_in_place(loop, nodes)}
    spread: set[Value] = set()
    worth_moving: set[Node | None] = set()
    for node in nodes:
        if _is_spread(node, spread):
            spread.add(node.output)
        is_free = node.op in _FREE or not spread.isdisjoint(node.outputs)
        # A branch may be all that prevents work out of proportion to the arrays at hand.
        is_large = not is_free and (node.op in ("matmul", *ROUTINES) or _expands(node, spread))
        if (
            not can_speculate(node)
            or not varying.isdisjoint([*node.inputs, *node.outputs, *node.symbols()])
            or (is_large and node not in unconditional)
        ):
            varying.update(node.outputs, [node.defines])
        elif not is_free:
            worth_moving.add(node)
    for node in reversed(nodes):
        if node in worth_moving:
            worth_moving.update(value.node for value in node.inputs)
    moved = [node for node in nodes if node in worth_moving]
    for graph in [body, *(region for node in nodes if node.op == "cond" for region in node.regions)]:
        graph.nodes = [node for node in graph.nodes if node not in worth_moving]
    for node in moved:
        record(Rewrite("hoist_invariant", node, (node,)))
    return moved


def _with_branches(body: Graph) -> list[Node]:
    """The nodes in running order, each `cond` after the nodes of its branches."""
    nodes: list[Node] = []
    for node in body.nodes:
        if node.op == "cond":
            nodes += [inner for region in node.regions for inner in _with_branches(region)]
        nodes.append(node)
    return nodes


def _written_in_place(loop: Node, nodes: list[Node]) -> set[Value]:
    """Values of the body that a back end may overwrite if they are fresh, and would copy in each step if not."""
    written = {carried.next for carried in carried_values(loop) if carried.next.shape}
    for node in reversed(nodes):
        if node.op in _WRITES or (node.op in VIEWS and node.op != "broadcast_to" and node.output in written):
            written.add(node.inputs[0])
        elif node.op == "cond":
            for region in node.regions:
                written.update(side for side, result in zip(region.outputs, node.outputs) if result in written)
        elif node.op in LOOPS:
            written.update(carried.initial for carried in carried_values(node))
    return {value for node in nodes for value in node.outputs if value in written and value.op != "constant"}


def _repeats(value: Value, spread: set[Value]) -> bool:
    return value in spread or value.op in ("broadcast_to", "arange")


def _is_spread(node: Node, spread: set[Value]) -> bool:
    """Whether the node is a view or a map of broadcasts and ranges alone, which takes no memory until it is moved."""
    if node.op not in ELEMENTWISE and node.op not in VIEWS:
        return False
    arrays = [value for value in node.inputs if value.shape]
    return bool(arrays) and all(_repeats(value, spread) for value in arrays)


def _expands(node: Node, spread: set[Value]) -> bool:
    return node.op not in ELEMENTWISE and any(_repeats(value, spread) for value in node.inputs)
