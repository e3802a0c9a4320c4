"""Views as the user wrote them.

A trace composes `x.T[1:].T` into one slice, where the result is first read. Each view also remembers the steps that
made it, and the node that reads it keeps those as its note. `as_written` builds the graph in which each step is a node,
at its own line. That is what comparisons show, and it runs only if the default passes are off.
"""

from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracer.frontend.core.layers import Layer
from tracer.frontend.core.storage import View
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import Graph, Node, Source, Value
from tracer.ir.passes.engine import Rewrite, Rules, rewrite

# The note of a constant that the user's code handed to an operation as a number.
GIVEN_NUMBER = "given"
LONGEST_HISTORY = 24
_METHODS = {"slice": "narrowed", "transpose": "arranged", "broadcast_to": "spread", "reshape": "reshaped"}


@dataclass(frozen=True, eq=False)
class Step:
    """One call of the user's that made a view of `earlier`, which for the first step is given by its layers.

    `changes` has the name and the arguments of each method of `View` that the call used. `moment` is the id that a node
    would have got then.
    """

    earlier: Step | tuple[Layer, ...]
    changes: tuple[tuple[str, tuple[Any, ...]], ...]
    source: Source | None
    moment: int
    length: int

    def source_of(self, op: str) -> Source | None:
        """The line for one of the nodes that the steps are composed into: that of the last step of its kind."""
        step: Step | tuple[Layer, ...] = self
        while isinstance(step, Step):
            if any(method == _METHODS.get(op) for method, _ in step.changes):
                return step.source
            step = step.earlier
        return self.source


class Reading(NamedTuple):
    """The note of the last of `count` nodes that together read a view."""

    step: Step
    count: int  # type: ignore[assignment]


def replayed(
    b: Builder, step: Step, base: Value, known: dict[tuple[Step, Value], Value], moments: dict[Node, int]
) -> Value:
    """Emits the nodes of each step up to this one, but for those that are `known`. `base` is the storage's value."""
    if (step, base) not in known:
        is_first = not isinstance(step.earlier, Step)
        value = replayed(b, step.earlier, base, known, moments) if isinstance(step.earlier, Step) else base
        view = View(None, step.earlier if is_first else (Layer.whole(value.shape),))  # type: ignore[arg-type]
        for method, arguments in step.changes:
            view = getattr(view, method)(*arguments)
        around, b.source, start = b.source, step.source, len(b.graph.nodes)
        for layer in view.layers:
            value = layer.read(b, value)
        moments |= dict.fromkeys(b.graph.nodes[start:], step.moment)
        b.source, known[step, base] = around, value
    return known[step, base]


def as_written(graph: Graph) -> tuple[Graph, list[Rewrite]]:
    """A copy with the views as they were written, and the rewrites that lead from it to `graph`."""
    notes = {node.id: node.note for node in graph.walk() if node.note}
    if not any(isinstance(note, Reading) for note in notes.values()):
        return graph, []
    copy, rewrites, renamed = rewrite(graph, Rules()), list[Rewrite](), dict[Value, Value]()
    composed: set[Node] = set()
    moments: dict[Node, int] = {}
    for region in copy.graphs():
        nodes, region.nodes, known = region.nodes, [], dict[tuple[Step, Value], Value]()
        for node in nodes:
            node.inputs = tuple(renamed.get(x, x) for x in node.inputs)
            region.nodes.append(node)
            if not isinstance(note := notes.get(node.id), Reading):
                node.note = note
                continue
            own = [node]
            while len(own) < note.count and (earlier := own[0].inputs[0].node):
                own.insert(0, earlier)
            base, start = own[0].inputs[0], len(region.nodes)
            if note.step.length == 1 and (note.step, base) not in known:
                known[note.step, base] = node.output
                moments |= dict.fromkeys(own, note.step.moment)
                continue
            renamed[node.output] = replayed(Builder(region), note.step, base, known, moments)
            rewrites += [Rewrite("compose_views", new, tuple(own)) for new in region.nodes[start:] or [node]]
            composed.update(own)
        region.outputs = [renamed.get(x, x) for x in region.outputs]
    read: set[Value] = set()
    for region in reversed(list(copy.graphs())):
        read.update(region.outputs)
        for node in reversed(region.nodes):
            read.update(node.inputs if node not in composed or node.output in read else ())
        region.nodes = _in_order(
            [node for node in region.nodes if node not in composed or node.output in read], moments
        )
    return copy, rewrites


def _in_order(nodes: list[Node], moments: dict[Node, int]) -> list[Node]:
    """Moves each view back to where it was written, but not before its operand, nor before the checks of its line."""
    others = [node for node in nodes if node not in moments]
    ids = list(itertools.accumulate((node.id for node in others), max))
    # How many of the other nodes come before each node, and before each symbol is known.
    places: dict[Node | Symbol | None, int] = {}
    count = 0
    for node in nodes:
        if node not in moments:
            count += 1
            places[node] = places[node.defines] = count
            continue
        place = bisect.bisect(ids, moments[node])
        while place < count and others[place].source == node.source:
            place += 1
        needs: list[Node | Symbol | None] = [*filter(None, [node.inputs[0].node]), *node.symbols()]
        places[node] = max([min(place, count), *(places.get(x, 0) for x in needs)])
    return sorted(nodes, key=places.__getitem__)
