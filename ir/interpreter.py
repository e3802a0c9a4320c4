"""Runs a graph with NumPy. This is the meaning of the IR: passes and back ends are tested against it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Expr, Symbol
from tracer.ir.graph import Array, Graph, Node, Value
from tracer.ir.primitives import PRIMITIVES


def run(graph: Graph, *arguments: Any) -> list[Array]:
    """Runs a graph with NumPy, one node at a time.

    This defines what a graph means, so use it to check that a pass keeps the results.

    Args:
        graph: The graph to run.
        *arguments: An array for each of its inputs, of exactly that input's dtype and shape.

    Returns:
        A list with an array for each output.

    Raises:
        TypeError: The arguments do not fit the inputs.

    Example:
        >>> from tracer import ir
        >>> graph = ir.parse('graph "f"(%x: int64[2]) { %y: int64[2] = negative(%x) return(%y) }')
        >>> ir.run(graph, np.array([1, 2]))
        [array([-1, -2])]
    """
    if len(arguments) != len(graph.inputs):
        raise TypeError(f"{graph.name} takes {len(graph.inputs)} inputs, not {len(arguments)}")
    arrays = [np.asarray(argument) for argument in arguments]
    machine = Interpreter()
    for value, array in zip(graph.inputs, arrays):
        for dim, size in zip(value.shape, array.shape):
            if symbol := dims.as_symbol(dim):
                machine.sizes.setdefault(symbol, size)
    for value, array in zip(graph.inputs, arrays):
        if (array.dtype, array.shape) != (value.dtype, tuple(dims.substitute(d, machine.sizes) for d in value.shape)):
            raise TypeError(f"{graph.name} takes {value.type}, not {array.dtype}{list(array.shape)}")
    return machine.call(graph, arrays)


class Interpreter:
    """`hosts` is the table of functions for `callback` nodes."""

    def __init__(self, hosts: Sequence[Callable[..., Sequence[Any]]] = ()) -> None:
        self.hosts = hosts
        self.arrays: dict[Value, Array] = {}
        self.sizes: dict[Symbol, int] = {}

    def call(self, graph: Graph, arguments: Sequence[Array]) -> list[Array]:
        self.arrays.update(zip(graph.inputs, arguments))
        for node in graph.nodes:
            self.step(node)
        return [self.arrays[value] for value in graph.outputs]

    def step(self, node: Node) -> None:
        operands = [self.arrays[value] for value in node.inputs]
        regions = [self._as_function(node, region) for region in node.regions]
        attrs = {name: self._resolve(attr) for name, attr in node.attrs.items()}
        if node.op == "callback" and self.hosts:
            # Copied both ways, since a host may keep an array and change it later.
            results = [np.array(result) for result in self.hosts[attrs["slot"]](*map(np.copy, operands))]
        elif regions:
            # Outside `errstate`, which would reach the hosts that the regions call.
            results = PRIMITIVES[node.op].evaluate(*operands, *regions, **attrs)
        else:
            with np.errstate(all="ignore"):
                results = PRIMITIVES[node.op].evaluate(*operands, *regions, **attrs)
        arrays = [np.asarray(result) for result in (results if isinstance(results, list) else [results])]
        self.arrays.update(zip(node.outputs, arrays, strict=True))
        if node.defines and not node.regions:
            self.sizes[node.defines] = int(arrays[0]) if node.op == "bind" else len(arrays[0])

    def _as_function(self, node: Node, region: Graph) -> Callable[..., list[Array]]:
        def function(*arguments: Array, index: int = 0) -> list[Array]:
            if node.defines:
                self.sizes[node.defines] = index
            return self.call(region, arguments)

        return function

    def _resolve(self, attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(self._resolve, attr))
        return dims.evaluate(attr, self.sizes) if isinstance(attr, Expr) else attr
