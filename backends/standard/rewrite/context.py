"""What the rules of this folder may ask about the graph around a node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracer.backends.kernels.costs import Sizes
from tracer.backends.standard.rewrite.zeros import signs_read
from tracer.ir.dims import Shape
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import readers_in
from tracer.ir.passes.engine import Rewriter, RuleTable
from tracer.ir.passes.ranges import Ranges

# A guess of a size. It steers speed, never results.
typical = Sizes({})


class Context(Rewriter):
    """A rewriter that has studied the graph. A rule sees copies of the nodes, so what it knows goes by their ids."""

    def __init__(self, rules: Any, graph: Graph, opset: int) -> None:
        super().__init__(rules)
        self.opset, self._source_graph = opset, graph
        self._originals = {node.id: node for node in graph.walk()}
        self._readers = readers_in(graph)

    @functools.cached_property
    def ranges(self) -> Ranges:
        """About the values of the original graph."""
        return Ranges(self._source_graph)

    @functools.cached_property
    def _signs_read(self) -> set[Value]:
        return signs_read(self._source_graph)

    def original(self, item: Node) -> Node | None:
        """None for a node that a rule has just made."""
        return self._originals.get(item.id)

    def original_of(self, value: Value) -> Value | None:
        found = self.original(value.node) if value.node else None
        return found.outputs[value.node.outputs.index(value)] if found and value.node else None

    def readers(self, value: Value) -> Sequence[Node | None]:
        """Those in the original graph. None stands for a graph that returns the value."""
        found = self.original_of(value)
        return self._readers[found] if found else ()

    def readers_of_original(self, value: Value) -> Sequence[Node | None]:
        return self._readers[value]

    def sole(self, value: Value, *ops: str) -> Node | None:
        """The node that made `value`, if it is one of `ops`, lies in the graph being built, and has one reader."""
        node = value.made_by(*ops)
        return node if node and len(self.readers(value)) <= 1 and self.is_local(node) else None

    def is_local(self, node: Node) -> bool:
        """Whether the node is in the graph being built. To redo one from outside a loop would repeat its work."""
        return len(self.open_graphs) == 1 or node in self.graph.nodes

    def shows_zero_sign(self, node: Node) -> bool:
        found = self.original(node)
        return found is None or not self._signs_read.isdisjoint(found.outputs)


class Rules(RuleTable[Callable[[Context, Node], Value | Sequence[Value] | None]]):
    """Rules that are given a `Context`."""


def replaced(shape: Shape, axis: int, *sizes: Any) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def unit_reshape(value: Value) -> Value | None:
    """The operand of a reshape that only adds and drops axes of size 1."""
    node = value.made_by("reshape")
    return node.inputs[0] if node and without_ones(node.inputs[0].shape) == without_ones(value.shape) else None


def unbroadcast(value: Value) -> Value:
    node = value.made_by("broadcast_to")
    return node.inputs[0] if node else value


def partial_axes(window: Node) -> list[int]:
    """The axes along which a `slice` does not take everything in order."""
    axes = enumerate(zip(window.inputs[0].shape, window.output.shape, window.attrs["steps"]))
    return [axis for axis, (size, count, step) in axes if count != size or (step != 1 and count != 1)]
