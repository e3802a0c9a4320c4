"""The rewrite engine: copies a graph node by node, lets rules replace nodes, and records each replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, TypeVar

from tracer.ir.builder import Builder
from tracer.ir.graph import Graph, IRError, Node, Value
from tracer.ir.passes.analysis import keep_results
from tracer.ir.primitives import result_types


class Rewrite(NamedTuple):
    """`rule` took `node` out of the graph, and put `created` in its place."""

    rule: str
    node: Node
    created: tuple[Node, ...] = ()


_log: ContextVar[list[Rewrite] | None] = ContextVar("rewrites", default=None)


@contextmanager
def recording() -> Iterator[list[Rewrite]]:
    rewrites: list[Rewrite] = []
    token = _log.set(rewrites)
    try:
        yield rewrites
    finally:
        _log.reset(token)


def record(rewrite: Rewrite) -> None:
    if (log := _log.get()) is not None:
        log.append(rewrite)


_Rule = TypeVar("_Rule", bound=Callable[..., Any])
# The docstring of each rule that has one, by the rule's name.
DESCRIPTIONS: dict[str, str] = {}


class RuleTable(Generic[_Rule]):
    """A rule returns the values that replace a node's results, or None to leave it."""

    def __init__(self) -> None:
        self._table: dict[str | None, list[_Rule]] = {}

    def on(self, *ops: str) -> Callable[[_Rule], _Rule]:
        """Makes a decorator that adds a rule.

        Args:
            *ops: The names of the operations that the rule is tried on. With none, it is tried on all.

        Returns:
            The decorator, which gives the rule back unchanged.
        """

        def add(rule: _Rule) -> _Rule:
            for op in ops or (None,):
                self._table.setdefault(op, []).append(rule)
            DESCRIPTIONS.update({rule.__name__: rule.__doc__} if rule.__doc__ else {})
            return rule

        return add

    def matching(self, op: str) -> list[_Rule]:
        return self._table.get(None, []) + self._table.get(op, [])


class Rules(RuleTable[Callable[["Rewriter", Node], Value | Sequence[Value] | None]]):
    """A set of rules, each of which may replace a node, for `rewrite` to apply.

    A rule is a function of a builder `b` and a node. It returns the value or values that replace the node's outputs,
    or None to leave the node. It adds nodes with `b.emit(op, *operands, **attrs)` and `b.constant(value, dtype)`. Its
    docstring is the reason that a comparison shows.

    Example:
        >>> from tracer.ir.passes import Rules
        >>> rules = Rules()
        >>> @rules.on("add")
        ... def double(b, node):
        ...     "x + x is x * 2."
        ...     x, y = node.inputs
        ...     return b.emit("multiply", x, b.constant(2, x.dtype)) if x is y else None
    """


def rewrite(graph: Graph, rules: Rules) -> Graph:
    """Applies rules to every node of a graph, those inside regions included.

    A rule sees operands and regions that are already rewritten, and the rules apply again to what it emits. New nodes
    take the old node's source line. Inside a pass, each replacement is logged in that step's `rewrites`.

    Args:
        graph: The graph to rewrite, which is left as it is.
        rules: The rules. For each node, the first that returns a replacement wins.

    Returns:
        A rewritten copy of the graph.

    Raises:
        IRError: A rule emitted a malformed node, or changed the type of a result.

    Example:
        >>> from tracer.ir.passes import Rules, rewrite
        >>> rules = Rules()
        >>> @rules.on("add")
        ... def double(b, node):
        ...     x, y = node.inputs
        ...     return b.emit("multiply", x, b.constant(2, x.dtype)) if x is y else None
        >>> graph = tracer.function(lambda x: x + x).get_concrete_function(np.ones(3)).traced
        >>> [node.op for node in rewrite(graph, rules).nodes]
        ['constant', 'multiply']
    """
    return Rewriter(rules).copy(graph)


def applies(graph: Graph, rules: Rules) -> bool:
    """Whether `rewrite` would change anything. It costs much less. The rules must keep no state and change no node."""
    scratch, table = Rewriter(Rules()), {op: rules.matching(op) for op in graph.op_counts()}
    return any(rule(scratch, node) is not None for node in graph.walk() for rule in table[node.op])


class Rewriter(Builder):
    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self._rules = rules
        self._copies: dict[Value, Value] = {}
        self.open_graphs: list[Graph] = []

    def copy(self, graph: Graph) -> Graph:
        around, self.graph = self.graph, Graph(name=graph.name)
        self.open_graphs.append(self.graph)
        self.graph.outputs = self.inline(graph, [self.input(value.type, value.name) for value in graph.inputs])
        self.graph = around
        return self.open_graphs.pop()

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Copies the nodes of `graph` into the graph being built, and gives its outputs."""
        self._copies.update(zip(graph.inputs, arguments))
        source, copies = self.source, self._copies
        for node in graph.nodes:
            inputs, regions = map(copies.get, node.inputs, node.inputs), map(self.copy, node.regions)
            twin = Node(node.op, tuple(inputs), node.attrs.copy(), tuple(regions), node.source, (), node.id)
            twin.outputs = tuple([Value(value.type, value.name, twin) for value in node.outputs])
            copies.update(zip(node.outputs, self._visit(twin)))
        self.source = source
        return [self._copies.get(value, value) for value in graph.outputs]

    def forward(self, node: Node, known: Mapping[int, Value]) -> list[Value]:
        """Adds a branch or a loop without the results that are `known`, by position, and gives all its results."""
        regions = tuple(Graph(region.inputs, region.nodes, region.outputs, region.name) for region in node.regions)
        smaller = Node(node.op, node.inputs, node.attrs, regions, node.source, node.outputs, node.id)
        keep_results(smaller, [position for position in range(len(node.outputs)) if position not in known])
        if node.op != "cond":
            self._copies.update((node.regions[0].inputs[position], value) for position, value in known.items())
            smaller.regions = (self.copy(regions[0]),)
        smaller.outputs = tuple(Value(value.type, value.name, smaller) for value in smaller.outputs)
        self.graph.nodes.append(smaller)
        computed = iter(smaller.outputs)
        return [known.get(position) or next(computed) for position in range(len(node.outputs))]

    def emit(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        node = Node(op, inputs, attrs, (), self.source)
        node.outputs = tuple(Value(type, node=node) for type in result_types(node))
        (value,) = self._visit(node)
        return value

    def _visit(self, node: Node) -> Sequence[Value]:
        self.source, start = node.source, len(self.graph.nodes)
        for rule in self._rules.matching(node.op):
            result = rule(self, node)
            if result is None:
                continue
            values = [result] if isinstance(result, Value) else result
            if [value.type for value in values] != [value.type for value in node.outputs]:
                raise IRError(f"the rule {rule.__name__} changed the type of {node!r}")
            record(Rewrite(rule.__name__, node, tuple(self.graph.nodes[start:])))
            return values
        self.graph.nodes.append(node)
        return node.outputs
