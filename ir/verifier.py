"""Checks that a graph is well formed."""

from __future__ import annotations

from collections.abc import Iterable

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import DTYPES, Graph, IRError, Node, Value
from tracer.ir.primitives import result_types


def verify(graph: Graph) -> None:
    """Raises `IRError` unless each value and symbol is defined once, before its uses, and every type is right."""
    _Verifier().check(graph, list(graph.input_symbols()))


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
        place = f"{node.op} at {node.source}" if node.source else node.op
        own = [node.defines] if node.defines else []
        self._use(node.inputs, place)
        expected = result_types(node)
        if [value.type for value in node.outputs] != expected:
            raise IRError(f"{place} gives ({', '.join(map(str, expected))}), which its outputs do not declare")
        if any(value.node is not node for value in node.outputs):
            raise IRError(f"an output of {place} belongs to another node")
        self._use(node.symbols().difference(own), place)
        for region in node.regions:
            self.check(region, own)
        made: list[Value | Symbol] = [*node.outputs, *([] if node.regions else own)]
        self._define(made, place)
        self._use(dims.symbols(*(dim for value in node.outputs for dim in value.shape)), f"the result of {place}")
        return made

    def _define(self, items: list[Value | Symbol], place: str) -> None:
        for item in items:
            key = item.name if isinstance(item, Symbol) else item
            if key in self._defined:
                raise IRError(f"{place}: {item} is defined twice")
            self._defined.add(key)
            self._visible.add(item)

    def _use(self, items: Iterable[Value | Symbol], place: str) -> None:
        for item in items:
            if item not in self._visible:
                raise IRError(f"{place} uses {item}, which is not defined at that point")
