"""Appends typed nodes to a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import DType, Graph, Node, Source, TensorType, Value
from tracer.ir.primitives import result_types


class Builder:
    """New nodes go to the end of `graph`, and take their line from `source`."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = Graph() if graph is None else graph
        self.source: Source | None = None

    def input(self, type: TensorType, name: str | None = None) -> Value:
        self.graph.inputs.append(Value(type, name))
        return self.graph.inputs[-1]

    @contextmanager
    def region(self, graph: Graph | None = None) -> Iterator[Graph]:
        """Another graph, by default a new one, takes the nodes until the block ends."""
        around, self.graph = self.graph, Graph(name="region") if graph is None else graph
        try:
            yield self.graph
        finally:
            self.graph = around

    def branch(self, condition: Value, *sides: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """A `cond`. Each of the two `sides` emits the nodes of its region, and gives the results."""
        regions = []
        for side in sides:
            with self.region() as region:
                region.outputs = list(side())
            regions.append(region)
        return self.node("cond", condition, regions=regions).outputs

    def add(self, node: Node) -> Node:
        node.outputs = tuple(Value(type, node=node) for type in result_types(node))
        self.graph.nodes.append(node)
        return node

    def extend(self, node: Node, type: TensorType) -> Value:
        """One more result for a branch or a loop, whose regions have been given one."""
        node.outputs += (Value(type, node=node),)
        return node.outputs[-1]

    def node(self, op: str, /, *inputs: Value, regions: Sequence[Graph] = (), **attrs: Any) -> Node:
        return self.add(Node(op, inputs, attrs, tuple(regions), self.source))

    def emit(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        return self.node(op, *inputs, **attrs).output

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        array = np.array(value, dtype, order="C")
        array.flags.writeable = False
        return self.emit("constant", value=array)

    def size(self, dim: Dim) -> Value:
        return self.constant(np.int64(dim)) if isinstance(dim, int) else self.emit("size", dim=dim)

    # The rest add no node where there is nothing to do.

    def astype(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.emit("astype", x, dtype=dtype)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.emit("reshape", x, shape=shape)

    def broadcast_to(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.emit("broadcast_to", x, shape=shape)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return x if list(axes) == sorted(axes) else self.emit("transpose", x, axes=tuple(axes))

    def slice_axis(self, x: Value, axis: int, start: Dim, count: Dim) -> Value:
        if count == x.shape[axis]:
            return x
        starts = tuple(start if position == axis else 0 for position in range(x.ndim))
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return self.emit("slice", x, starts=starts, steps=(1,) * x.ndim, shape=shape)
