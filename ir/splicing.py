"""Copies nodes from one graph into another, in which their sizes are spelled otherwise."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Expr, Symbol
from tracer.ir.graph import Graph, Node, TensorType, Value

# Makes a symbol that is new to a graph, from a stem for its name and its bounds.
NewSymbol: TypeAlias = Callable[[str, Dim | None, Dim | None], Symbol]


def symbol_maker(graph: Graph) -> NewSymbol:
    taken = {symbol.name for symbol in graph.input_symbols()} | {n.defines.name for n in graph.walk() if n.defines}

    def make(stem: str, low: Dim | None, high: Dim | None) -> Symbol:
        name = f"{stem}{len(taken)}"
        while name in taken:
            name += "_"
        taken.add(name)
        return Symbol(name, low, high)

    return make


def substituted(attr: Any, sizes: Mapping[Symbol, Dim]) -> Any:
    """A size, or an attribute that may hold some."""
    if isinstance(attr, tuple):
        return tuple(substituted(part, sizes) for part in attr)
    return dims.substitute(attr, sizes) if isinstance(attr, Expr) else attr


class Splice:
    """`values` and `sizes` tell what each value and symbol has become. Those that they lack stay as they are."""

    def __init__(self, b: Builder, new_symbol: NewSymbol, sizes: Mapping[Symbol, Dim] | None = None) -> None:
        self._b, self._new_symbol = b, new_symbol
        self.values: dict[Value, Value] = {}
        self.sizes = dict(sizes or {})

    def type(self, value: Value) -> TensorType:
        return value.type._replace(shape=substituted(value.shape, self.sizes))

    def value(self, value: Value) -> Value:
        return self.values.get(value, value)

    def rename(self, symbol: Symbol) -> Symbol:
        new = self._new_symbol(
            symbol.name.rstrip("0123456789_") or "s", *substituted((symbol.low, symbol.high), self.sizes)
        )
        self.sizes[symbol] = new.dim
        return new

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(graph.inputs, arguments))
        for node in graph.nodes:
            self.node(node)
        return [*map(self.value, graph.outputs)]

    def node(self, node: Node) -> Node:
        b, attrs = self._b, {name: substituted(attr, self.sizes) for name, attr in node.attrs.items()}
        if node.defines:
            attrs["defines"] = self.rename(node.defines)
        regions = []
        for region in node.regions:
            with b.region() as copy:
                copy.outputs = self.inline(region, [b.input(self.type(value)) for value in region.inputs])
            regions.append(copy)
        made = b.add(Node(node.op, tuple(map(self.value, node.inputs)), attrs, tuple(regions), b.source or node.source))
        self.values.update(zip(node.outputs, made.outputs))
        return made
