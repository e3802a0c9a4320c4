"""Finds the node and the line that each measured time belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tracer.backends.kernels import costs
from tracer.ir.graph import Node
from tracer.ir.primitives import VIEWS, family
from tracer.viewer.description import Sketch, TimedLine

_FREE = VIEWS | family("source")
_typical = costs.Sizes({})


class Span(NamedTuple):
    """The time of one statement. What is fused has one time, so it has all those nodes, the costliest first."""

    nodes: Sequence[Node]
    seconds: float


class Timing(NamedTuple):
    """`others` has the parts of a call that belong to no node, by what to call them."""

    spans: Sequence[Span]
    others: dict[str, float]


def by_cost(nodes: Sequence[Node]) -> list[Node]:
    """By an estimate, since fused nodes cannot be timed apart."""

    def cost(node: Node) -> float:
        size = max((_typical(x.size) for x in (*node.inputs[:1], *node.outputs)), default=1)
        is_reduction = node.op in family("reduction")
        return 0 if node.op in _FREE else size * (2 if is_reduction else costs.operation(node.op))

    return sorted(nodes, key=cost, reverse=True)


def attributed(timing: Timing, sketch: Sketch) -> tuple[dict[str, float], list[TimedLine], dict[str, float]]:
    """The time of each item, the lines from the slowest on, and the rest of the call. Each second is in one place.

    A node from the back end's rewrites has a new id, and is found by the very `Source` that it was made from.
    """
    operations = sorted((x for x in sketch.values() if x.is_node and x.source), key=lambda x: x.op not in _FREE)
    by_source = {id(item.source): item.id for item in operations}
    seconds: dict[str, float] = {}
    lines: dict[object, list[tuple[float, list[str]]]] = {}
    others = dict(timing.others)
    for nodes, time in timing.spans:
        found = (str(node.id) if str(node.id) in sketch else by_source.get(id(node.source)) for node in nodes)
        if keys := list(dict.fromkeys(filter(None, found))):
            seconds[keys[0]] = seconds.get(keys[0], 0) + time
            lines.setdefault(sketch[keys[0]].source or keys[0], []).append((time, keys))
        else:
            others["not from any line"] = others.get("not from any line", 0) + time
    timed = [
        TimedLine(
            sum(time for time, _ in parts), list(dict.fromkeys(k for _, keys in sorted(parts)[::-1] for k in keys))
        )
        for parts in lines.values()
    ]
    return seconds, sorted(timed, reverse=True), {name: time for name, time in others.items() if time > 0}
