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
    """A graph, or its text, breaks the rules of the IR.

    It is a `ValueError`.

    Example:
        >>> from tracer import ir
        >>> try:
        ...     ir.parse("a graph")
        ... except ir.IRError as error:
        ...     print(error)
        line 1: expected 'graph', found 'a'
    """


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
    """An immutable array in a graph, which is either an input or a result of a node.

    Attributes:
        name: Its name, such as that of an argument, or None.
        dtype: Its NumPy dtype.
        shape: A tuple of sizes, each an int or an expression over symbols.
        ndim: The number of axes.
        type: The dtype and the shape together, to compare and to print.
        node: The node that makes it, or None for an input.
        constant: Its array if a `constant` node makes it, and otherwise None.

    Example:
        >>> graph = tracer.function(lambda x: x + x).get_concrete_function(np.ones(3)).traced
        >>> (x,) = graph.inputs
        >>> print(x.name, x.type, x.node)
        x float64[3] None
    """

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
    """One use of a primitive in a graph.

    docs/ir.md lists the primitives and their attributes.

    Attributes:
        op: The primitive's name, such as "add".
        inputs: The values that it takes.
        attrs: Its attributes by name, such as the `axes` of a sum.
        regions: The graphs of a branch or a loop. They may read the values and symbols of the graphs around them.
        outputs: The values that it gives.
        output: Its result, if it has just one.
        source: The `file` and `line` of the Python that it came from, or None.
        id: A number that identifies it. A pass's copy of the node keeps the same one.

    Example:
        >>> graph = tracer.function(lambda x: x.sum(axis=1)).get_concrete_function(np.ones((2, 3))).traced
        >>> node = graph.outputs[0].node
        >>> node.op, node.attrs, node.output.shape
        ('sum', {'axes': (1,)}, (2,))
    """

    op: str
    inputs: tuple[Value, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: tuple[Graph, ...] = ()
    source: Source | None = None
    outputs: tuple[Value, ...] = ()
    id: int = field(default_factory=next_node_id)
    # What the front end knows of how the node was written. No pass reads or keeps it.
    note: object = None

    def __repr__(self) -> str:
        return f"<{self.op} at {self.source}>"

    @property
    def output(self) -> Value:
        (value,) = self.outputs
        return value

    # The symbol that this node gives its value: a computed size, or a loop's index.
    @property
    def defines(self) -> Symbol | None:
        return self.attrs.get("defines")

    # The symbols in this node's attributes and types, regions aside.
    def symbols(self) -> frozenset[Symbol]:
        parts: list[Any] = []
        for attr in self.attrs.values():
            for part in attr if isinstance(attr, tuple) else (attr,):
                parts += part if isinstance(part, tuple) else (part,)
        for value in self.inputs + self.outputs:
            parts += value.shape
        if defined := self.attrs.get("defines"):
            parts += defined.low, defined.high
        return dims.symbols(*parts) if Expr in map(type, parts) else frozenset()

    # The inputs, and every value that the regions use.
    def reads(self) -> list[Value]:
        found = list(self.inputs)
        for region in self.regions:
            for graph in region.graphs():
                found += [value for node in graph.nodes for value in node.inputs] + graph.outputs
        return found


class Graph:
    """A computation, as typed nodes in an order in which they can run.

    You get one from a concrete function, from `tracer.ir.parse`, or in a pass. `str(graph)` is its text. A size of an
    input that is a bare symbol defines that symbol.

    Attributes:
        name: Its name, which for a traced function is the function's.
        inputs: The values that it takes.
        nodes: Its nodes, without those inside their regions.
        outputs: The values that it gives.

    Example:
        >>> graph = tracer.function(lambda x: np.exp(x) + x).get_concrete_function(np.ones(3)).traced
        >>> [node.op for node in graph.nodes]
        ['exp', 'add']
        >>> graph.op_counts()["exp"]
        1
    """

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

    # This graph and every region in it, each before its own regions.
    def graphs(self) -> Iterator[Graph]:
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            pending += [region for node in graph.nodes if node.regions for region in node.regions]

    def walk(self) -> Iterator[Node]:
        """Goes through every node, those inside regions included.

        Returns:
            An iterator over the nodes, in which a graph's own come before those of its regions.
        """
        return itertools.chain.from_iterable(graph.nodes for graph in self.graphs())

    def op_counts(self) -> Counter[str]:
        """Counts the nodes of each primitive, those inside regions included.

        Returns:
            A `collections.Counter` whose keys are the primitives' names.
        """
        return Counter(node.op for node in self.walk())

    # For each symbol that the inputs define: the position of the first such input, and the axis.
    def input_symbols(self) -> dict[Symbol, tuple[int, int]]:
        found: dict[Symbol, tuple[int, int]] = {}
        for position, value in enumerate(self.inputs):
            for axis, dim in enumerate(value.shape):
                if symbol := dims.as_symbol(dim):
                    found.setdefault(symbol, (position, axis))
        return found
