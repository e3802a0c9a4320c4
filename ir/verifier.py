"""Checks that a graph is well formed."""

from __future__ import annotations

from collections.abc import Iterable

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import DTYPES, Graph, IRError, Node, Value
from tracer.ir.primitives import result_types


def verify(graph: Graph) -> None:
    """Checks that a graph is well formed.

    Each value and symbol must be defined once, before its uses, and every type must be right.

    Args:
        graph: The graph to check.

    Raises:
        IRError: It breaks one of those rules.

    Example:
        >>> from tracer import ir
        >>> graph = ir.parse('graph "f"(%x: int64[2]) { %y: int64[2] = negative(%x) return(%y) }')
        >>> ir.verify(graph)
        >>> graph.nodes.clear()
        >>> ir.verify(graph)
        Traceback (most recent call last):
        tracer.ir.graph.IRError: the result of f uses <y: int64[2]>, which is not defined at that point
    """
    _Verifier().check(graph, list(graph.input_symbols()))


def _named(place: Node | str) -> str:
    if isinstance(place, str):
        return place
    return f"{place.op} at {place.source}" if place.source else place.op


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[Value | str] = set()
        self._visible: set[Value | Symbol] = set()

    def check(self, graph: Graph, symbols: list[Symbol]) -> None:
        local: list[Value | Symbol] = [*symbols, *graph.inputs]
        self._define(local, f"the inputs of {graph.name}")
        for value in graph.inputs:
            if value.dtype not in DTYPES.values() or value.node is not None:
                raise IRError(f"{value!r} cannot be an input of {graph.name}")
            self._use(dims.symbols(*value.shape), f"an input of {graph.name}")
        for node in graph.nodes:
            local += self._check_node(node)
        self._use([*graph.outputs], f"the result of {graph.name}")
        self._visible.difference_update(local)

    def _check_node(self, node: Node) -> list[Value | Symbol]:
        own = [node.defines] if node.defines else []
        self._use(node.inputs, node)
        expected = result_types(node)
        if [value.type for value in node.outputs] != expected:
            raise IRError(f"{_named(node)} gives ({', '.join(map(str, expected))}), which its outputs do not declare")
        for value in node.outputs:
            if value.node is not node:
                raise IRError(f"an output of {_named(node)} belongs to another node")
        self._use(node.symbols().difference(own), node)
        for region in node.regions:
            self.check(region, own)
        made: list[Value | Symbol] = [*node.outputs, *([] if node.regions else own)]
        self._define(made, node)
        if own:
            shapes = (dim for value in node.outputs for dim in value.shape)
            self._use(dims.symbols(*shapes), f"the result of {_named(node)}")
        return made

    def _define(self, items: list[Value | Symbol], place: Node | str) -> None:
        for item in items:
            key = item.name if isinstance(item, Symbol) else item
            if key in self._defined:
                raise IRError(f"{_named(place)}: {item} is defined twice")
            self._defined.add(key)
            self._visible.add(item)

    def _use(self, items: Iterable[Value | Symbol], place: Node | str) -> None:
        for item in items:
            if item not in self._visible:
                raise IRError(f"{_named(place)} uses {item}, which is not defined at that point")
