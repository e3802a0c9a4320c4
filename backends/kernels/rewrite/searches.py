"""Lets `any`, `all` and the searches of a large boolean array stop once their answer is known.

Each becomes a loop over stretches of the array that grow from step to step. So the work is at most a few times what
the answer needs, and a long stretch is still shared among threads. What the array is computed from, such as a
comparison, moves into the loop.
"""

from __future__ import annotations

from collections.abc import Callable, Container

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.rewrite.reductions import memory_order
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.primitives import ELEMENTWISE, VIEWS, family
from tracer.ir.splicing import symbol_maker

_FEWEST_ELEMENTS, _FIRST_STRETCH, _GROWTH, _FEWEST_ROWS, _MOST_MOVED = 1 << 19, 1 << 14, 4, 16, 64
_MOVABLE = (ELEMENTWISE | VIEWS | family("source") | {"gather"}) - {"copy", "constant"}
# For each operation, the element that settles it.
DECIDING = {"max": True, "argmax": True, "min": False, "argmin": False}


def stop_searches_early(graph: Graph, sizes: Sizes) -> Graph:
    searches = [node for node in graph.walk() if _is_long_search(node, sizes)]
    if not searches:
        return graph
    # An `all` that is only checked, as the bounds of indices are, stops early only when the call fails.
    needed = {x for node in graph.walk() if node.op != "assert" for x in node.inputs}
    stored = {x for node in graph.walk() if node.regions for x in node.inputs}
    stored.update(x for inner in graph.graphs() for x in inner.outputs)
    wanted = {node.id for node in searches if node.op != "min" or node.output in needed or node.output in stored}
    rules, kept, new_symbol = Rules(), {x.node.id for x in stored if x.node}, symbol_maker(graph)

    @rules.on(*DECIDING)
    def search_in_stretches(b: Rewriter, node: Node) -> Value | None:
        moved = _producers(node.inputs[0], b.graph, kept, sizes) if node.id in wanted else None
        return None if moved is None else _in_stretches(b, node, moved, sizes, new_symbol)

    return rewrite(graph, rules)


def _is_long_search(node: Node, sizes: Sizes) -> bool:
    if node.op not in DECIDING or node.inputs[0].dtype != BOOL or node.output.size != 1:
        return False
    size = node.inputs[0].size
    return sizes.is_known(size) and sizes(size) >= _FEWEST_ELEMENTS


def _producers(x: Value, graph: Graph, kept: Container[int], sizes: Sizes) -> list[Node] | None:
    """The nodes that compute `x` element by element, in order. None if it is better left fused with what they read.

    `kept` has the ids of the nodes whose results are stored in any case.
    """
    own, found, pending = set(graph.nodes), set[Node](), [x]
    while pending:
        node = (value := pending.pop()).node
        if not node or node in found or node not in own or node.id in kept or sizes(value.size) < sizes(x.size):
            continue
        if node.op in _MOVABLE:
            found.add(node)
            pending += node.inputs
        elif node.op == "concatenate" or node.op in family("reduction") or len(found) > _MOST_MOVED:
            return None
    return [node for node in graph.nodes if node in found] if len(found) <= _MOST_MOVED else None


def _recomputed(b: Builder, x: Value, nodes: list[Node]) -> Value:
    copies: dict[Value, Value] = {}
    for node in nodes:
        copies[node.output] = b.node(node.op, *(copies.get(y, y) for y in node.inputs), **node.attrs).output
    return copies.get(x, x)


def _in_stretches(b: Builder, node: Node, moved: list[Node], sizes: Sizes, new_symbol: Callable[..., Symbol]) -> Value:
    (x,), order = node.inputs, memory_order(node.inputs[0])
    axis = max(order, key=lambda axis: min(sizes(x.shape[axis]), _FEWEST_ROWS))
    length, is_search = x.shape[axis], node.op.startswith("arg")
    first = b.size(max(1, _FIRST_STRETCH * sizes(length) // sizes(x.size)))
    nothing = b.constant(0 if is_search else not DECIDING[node.op], node.output.dtype)
    state = b.size(0), b.emit("minimum", first, b.size(length)), nothing
    with b.region() as body:
        begin, end, _ = (b.input(value.type) for value in state)
        start = new_symbol("start", 0, dims.maximum(length - 1, 0))
        count = new_symbol("count", 1, dims.maximum(length - start.dim, 1))
        b.emit("bind", begin, defines=start)
        b.emit("bind", b.emit("subtract", end, begin), defines=count)
        stretch = b.slice_axis(_recomputed(b, x, moved), axis, start.dim, count.dim)
        answer = element = b.reshape(b.node(node.op, stretch, **node.attrs).output, ())
        if is_search:
            element = b.emit("gather", b.reshape(stretch, (count.dim,)), answer, axis=0)
        is_open = b.emit("not_equal", element, b.constant(DECIDING[node.op]))
        if is_search:
            answer = b.emit("where", is_open, nothing, b.emit("add", begin, answer))
        following = b.emit("minimum", b.emit("multiply", end, b.size(_GROWTH)), b.size(length))
        body.outputs = [b.emit("bitwise_and", is_open, b.emit("less", end, b.size(length))), end, following, answer]
    loop = b.node("while", b.emit("greater", b.size(x.size), b.size(0)), *state, regions=[body])
    return b.reshape(loop.outputs[-1], node.output.shape)
