"""Typed SSA graphs with nested regions."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Dim, Expr, Shape, Symbol

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

BOOL, INT64, FLOAT64 = np.dtype(np.bool), np.dtype(np.int64), np.dtype(np.float64)
_DTYPE_CODES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16"
DTYPES: dict[str, DType] = {dtype.name: dtype for dtype in map(np.dtype, _DTYPE_CODES.split())}


class IRError(ValueError):
    """A graph, or its text, breaks the rules of the IR."""


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape = ()
    is_stack: bool = False

    def __str__(self) -> str:
        return f"{self.dtype.name}[{'*' if self.is_stack else ', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, slots=True)
class Source:
    """A line of Python. `calls` leads to it from the traced function: each function's name, and the line calling it.

    `scopes` has the name of each of those functions or layers again, with a number that tells its calls apart.
    """

    file: str
    line: int
    calls: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    scopes: tuple[tuple[str, int], ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Value:
    """An immutable array, made by `node` or (when that is None) given as an input of a graph."""

    __slots__ = ("dtype", "name", "node", "shape", "type")

    def __init__(self, type: TensorType, name: str | None = None, node: Node | None = None) -> None:
        self.type, self.name, self.node = type, name, node
        self.dtype: DType = type.dtype
        self.shape: Shape = type.shape

    def __repr__(self) -> str:
        return f"<{self.name or self.op or 'input'}: {self.type}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def op(self) -> str | None:
        return self.node.op if self.node else None

    def made_by(self, *ops: str) -> Node | None:
        return self.node if self.node and self.node.op in ops else None

    @property
    def constant(self) -> Array | None:
        return self.node.attrs["value"] if self.node and self.node.op == "constant" else None


next_node_id = itertools.count().__next__


@dataclass(eq=False, repr=False)
class Node:
    """One use of a primitive. Regions may read the values and symbols of the graphs around them.

    `id` and `source` stay the same when a pass copies the node. `note` is what the front end knows of how it was
    written, which no pass reads or keeps.
    """

    op: str
    inputs: tuple[Value, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: tuple[Graph, ...] = ()
    source: Source | None = None
    outputs: tuple[Value, ...] = ()
    id: int = field(default_factory=next_node_id)
    note: object = None

    def __repr__(self) -> str:
        return f"<{self.op} at {self.source}>"

    @property
    def output(self) -> Value:
        (value,) = self.outputs
        return value

    @property
    def defines(self) -> Symbol | None:
        """The symbol that this node gives its value: a computed size, or a loop's index."""
        return self.attrs.get("defines")

    def symbols(self) -> frozenset[Symbol]:
        """The symbols in this node's attributes and types, regions aside."""
        parts: list[Any] = []
        for attr in self.attrs.values():
            for part in attr if isinstance(attr, tuple) else (attr,):
                parts += part if isinstance(part, tuple) else (part,)
        for value in self.inputs + self.outputs:
            parts += value.shape
        if defined := self.attrs.get("defines"):
            parts += defined.low, defined.high
        return dims.symbols(*parts) if Expr in map(type, parts) else frozenset()

    def reads(self) -> list[Value]:
        """The inputs, and every value that the regions use."""
        found = list(self.inputs)
        for region in self.regions:
            for graph in region.graphs():
                found += [value for node in graph.nodes for value in node.inputs] + graph.outputs
        return found


class Graph:
    """Nodes in an order in which they can run. A size of an input that is a bare symbol defines that symbol."""

    def __init__(
        self,
        inputs: Sequence[Value] = (),
        nodes: Sequence[Node] = (),
        outputs: Sequence[Value] = (),
        name: str = "graph",
    ) -> None:
        self.inputs, self.nodes, self.outputs, self.name = list(inputs), list(nodes), list(outputs), name

    def __repr__(self) -> str:
        return f"<Graph {self.name}: {len(self.inputs)} inputs, {len(self.nodes)} nodes, {len(self.outputs)} outputs>"

    def graphs(self) -> Iterator[Graph]:
        """This graph and every region in it, each before its own regions."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            pending += [region for node in graph.nodes if node.regions for region in node.regions]

    def walk(self) -> Iterator[Node]:
        return itertools.chain.from_iterable(graph.nodes for graph in self.graphs())

    def op_counts(self) -> Counter[str]:
        return Counter(node.op for node in self.walk())

    def input_symbols(self) -> dict[Symbol, tuple[int, int]]:
        """For each symbol that the inputs define: the position of the first such input, and the axis."""
        found: dict[Symbol, tuple[int, int]] = {}
        for position, value in enumerate(self.inputs):
            for axis, dim in enumerate(value.shape):
                if symbol := dims.as_symbol(dim):
                    found.setdefault(symbol, (position, axis))
        return found
