"""How much tracing is worth the wait, where Python could run the call at once. Only counts decide, never a clock."""

from __future__ import annotations

import math
from typing import NamedTuple

from tracer.frontend.core.refusals import TooLarge, refuse
from tracer.frontend.recording.recording import Recording
from tracer.ir.graph import Node


class Budget(NamedTuple):
    """The most nodes, unrolled steps of loops, calls of Python functions, and outside objects that are read."""

    nodes: float = math.inf
    steps: float = math.inf
    calls: float = math.inf
    reads: float = math.inf


UNLIMITED, OF_A_FUNCTION, OF_A_PIECE = Budget(), Budget(8000, 4000, 10_000, 8000), Budget(4000, 900, 5000, 3000)
# A function that was given up is traced in full after this many calls, which by then have cost about as much.
CALLS_BEFORE_TRYING_HARDER = 1000
# Large arrays make Python slow too, so this many of their elements pay for one more node.
_ELEMENTS_FOR_A_NODE = 500


class Budgeted(Recording):
    """A trace that is refused as `TooLarge` once it has spent its budget."""

    _most_nodes, _arrays_counted = math.inf, 0
    _call: object = None
    _first_node = 0

    def limit(self, budget: Budget) -> None:
        self._most_nodes, self.steps_left, self.most_python_calls, self.most_reads = budget
        # By id, for the nodes that a library call was lowered to: the first of them.
        self.lowered_from: dict[int, int] = {}

    def add(self, node: Node) -> Node:
        if self.calls:
            if self.calls[0] is not self._call:
                self._call, self._first_node = self.calls[0], node.id
            self.lowered_from[node.id] = self._first_node
        return super().add(node)

    def require_room(self, more: float) -> None:
        super().require_room(more)
        if self.count + more > self._most_nodes:
            new, self._arrays_counted = self.inputs.arrays[self._arrays_counted :], len(self.inputs.arrays)
            self._most_nodes += sum(x.memory.size for x in new if x.memory is not None) / _ELEMENTS_FOR_A_NODE
        if self.count + more > self._most_nodes:
            refuse("it unrolls into so many operations that compiling would take longer than running", kind=TooLarge)
