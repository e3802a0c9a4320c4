"""Estimates how many elements of each input a graph reads and writes. The estimates steer speed, never results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.primitives import LOOPS, family

# The steps of a `while`, and of one inside another, as in a sort.
_GUESSED_STEPS, _GUESSED_INNER_STEPS = 32, 1 << 24
# An array is large from this many elements on, and few of them are touched if it has this many for each that is.
_LARGE, _ELEMENTS_PER_TOUCH = 1 << 12, 16
# An array whose size varies is taken to reach at least this many elements.
_GROWN = 1 << 14
_SHORT_SLICE = 4


class Touches:
    """Follows each input through its views and updates, and through the branches and loops that carry it."""

    def __init__(self, graph: Graph, examples: Mapping[Symbol, int]) -> None:
        self._examples, self._inputs = examples, graph.inputs
        self._sources = {value: position for position, value in enumerate(graph.inputs)}
        self._reads, self._writes = defaultdict[int, Dim](int), defaultdict[int, Dim](int)
        self._visit(graph, 1, _GUESSED_STEPS)

    def reads_few(self, position: int) -> bool:
        return self._are_few(position, self._reads[position])

    def writes_few(self, position: int, contents: Value) -> bool:
        """Whether a few updates are all that makes `contents` from the input."""
        return self._sources.get(contents) == position and self._are_few(position, self._writes[position])

    def _are_few(self, position: int, count: Dim) -> bool:
        array = self._inputs[position]
        grown = {s: max(self._examples.get(s, 0), round(_GROWN ** (1 / array.ndim))) for s in dims.symbols(array.size)}
        sizes = Sizes({**self._examples, **grown})
        return sizes(array.size) >= max(_LARGE, _ELEMENTS_PER_TOUCH * sizes(count))

    def _follow(self, new: Value, old: Value) -> None:
        if old in self._sources:
            self._sources[new] = self._sources[old]

    def _visit(self, graph: Graph, times: Dim, guess: int) -> None:
        """Counts a graph that runs `times` times, and in which a `while` is taken to have `guess` steps."""
        for node in graph.nodes:
            if node.op in LOOPS:
                inner = _GUESSED_INNER_STEPS if node.op == "while" else guess
                self._visit_loop(node, times * node.attrs.get("count", guess), inner)
            elif node.op == "cond":
                for region in node.regions:
                    self._visit(region, times, guess)
                for result, yes, no in zip(node.outputs, *(region.outputs for region in node.regions)):
                    if self._sources.get(yes) == self._sources.get(no):
                        self._follow(result, yes)
            elif node.op in ("reshape", "transpose", "slice"):
                self._follow(node.output, node.inputs[0])
            else:
                self._count(node, times, is_in_while=guess != _GUESSED_STEPS)

    def _visit_loop(self, node: Node, times: Dim, guess: int) -> None:
        (body,), first = node.regions, int(node.op == "while")
        for start, value in zip(body.inputs, node.inputs[first:]):
            self._follow(start, value)
        self._visit(body, times, guess)
        for result, start, end in zip(node.outputs, body.inputs, body.outputs[first:]):
            if self._sources.get(start) == self._sources.get(end):
                self._follow(result, start)

    def _count(self, node: Node, times: Dim, is_in_while: bool) -> None:
        for place, value in enumerate(node.inputs):
            if (position := self._sources.get(value)) is None:
                continue
            if place == 0 and node.op in family("update"):
                # A `while` may go on for long, and to look at a whole slice in each step would cost more than a copy.
                is_costly = is_in_while and not dims.proves(_SHORT_SLICE, node.inputs[1].size)
                self._writes[position] += times * node.inputs[1].size * (_GUESSED_INNER_STEPS if is_costly else 1)
                self._follow(node.output, value)
            else:
                self._reads[position] += times * (node.output if place == 0 and node.op == "gather" else value).size
