"""What nodes need from the graph around them, and which of them can run where they were not written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.primitives import PRIMITIVES

_TOTAL_FAMILIES = ("elementwise", "reduction", "scan", "contraction", "routine")
# The nodes that read each value, and None for each region that returns it.
Readers: TypeAlias = Mapping[Value, list[Node | None]]


class Carried(NamedTuple):
    """One carried value of a loop: before it, at the start and at the end of a step, and after it."""

    initial: Value
    current: Value
    next: Value
    final: Value


def carried_values(loop: Node) -> list[Carried]:
    (body,), first = loop.regions, int(loop.op == "while")
    return list(map(Carried, loop.inputs[first:], body.inputs, body.outputs[first:], loop.outputs))


def chosen_from(value: Value) -> Sequence[Value]:
    """The values one of which this one is, if it is the result of a branch or of `where`."""
    node = value.node
    if not node or node.op not in ("cond", "where"):
        return ()
    return [region.outputs[node.outputs.index(value)] for region in node.regions] or node.inputs[1:]


def keep_results(node: Node, positions: Sequence[int]) -> None:
    """Changes a branch or a loop, and its regions, to give only these results."""
    condition = int(node.op == "while")
    node.outputs = tuple(node.outputs[position] for position in positions)
    if node.op != "cond":
        node.inputs = (*node.inputs[:condition], *(node.inputs[condition + position] for position in positions))
        node.regions[0].inputs = [node.regions[0].inputs[position] for position in positions]
    for region in node.regions:
        region.outputs = region.outputs[:condition] + [region.outputs[condition + position] for position in positions]


def defined_in(region: Graph) -> set[Value]:
    return {*region.inputs, *(value for node in region.nodes for value in node.outputs)}


def readers_in(body: Graph) -> Readers:
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    for graph in body.graphs():
        for value in graph.outputs:
            readers[value].append(None)
        for node in graph.nodes:
            for value in dict.fromkeys(node.inputs):
                readers[value].append(node)
    return readers


def writes_behind(array: Value) -> Iterator[Node]:
    """The `update_slice` nodes that made an array, the latest first."""
    while write := array.made_by("update_slice"):
        yield write
        array = write.inputs[0]


def free_variables(nodes: Sequence[Node]) -> tuple[list[Value], list[Symbol]]:
    """The values and symbols that the nodes and their regions use but do not define, in a repeatable order."""
    if len(nodes) == 1 and not (node := nodes[0]).regions:
        return list(dict.fromkeys(node.inputs)), sorted(node.symbols() - {node.defines}, key=str)
    values: dict[Value, None] = {}
    symbols: set[Symbol] = set()
    own: set[Value | Symbol | None] = set()
    for graph in Graph(nodes=nodes).graphs():
        own.update(graph.inputs)
        values.update(dict.fromkeys(graph.outputs))
        for node in graph.nodes:
            own.update(node.outputs, [node.defines])
            values.update(dict.fromkeys(node.inputs))
            symbols |= node.symbols()
    return [value for value in values if value not in own], sorted(symbols - own, key=str)


def can_speculate(node: Node) -> bool:
    """Whether the node is harmless wherever its operands and symbols exist, with no check or branch before it."""
    if PRIMITIVES[node.op].family in _TOTAL_FAMILIES or node.op in ("constant", "transpose", "concatenate"):
        return True
    if node.op == "size":
        return dims.never_divides_by_zero(node.attrs["dim"])
    if node.op not in ("arange", "broadcast_to", "reshape", "slice"):
        return False
    existing = node.inputs[0].shape if node.inputs else ()
    if not all(
        dim in existing or (dims.never_divides_by_zero(dim) and dims.proves(dim, 0)) for dim in node.output.shape
    ):
        return False
    if node.op == "slice":
        return all(map(_stays_inside, existing, node.attrs["starts"], node.attrs["steps"], node.output.shape))
    return node.op != "reshape" or node.inputs[0].size == node.output.size


def _stays_inside(size: Dim, start: Dim, step: int, count: Dim) -> bool:
    lowest, highest = (start, start + step * (count - 1))[:: 1 if step > 0 else -1]
    return dims.never_divides_by_zero(start) and dims.proves(lowest, 0) and dims.proves(size - 1, highest)
