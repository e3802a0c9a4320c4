"""Computes equal things once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tracer.ir.graph import Array, Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.primitives import PRIMITIVES

_LARGEST_COMPARED_CONSTANT = 1 << 16


def constant_key(array: Array) -> Hashable:
    """Bytes, because 0.0 == -0.0 and NaN != NaN."""
    return (array.dtype, array.shape, array.tobytes()) if array.nbytes <= _LARGEST_COMPARED_CONSTANT else id(array)


def _key(node: Node) -> Hashable | None:
    """A key that is equal for nodes that compute the same, or None for a node that is never shared."""
    if node.regions or PRIMITIVES[node.op].family in ("host", "stack"):
        return None
    attrs = constant_key(node.attrs["value"]) if node.op == "constant" else tuple(sorted(node.attrs.items()))
    return node.op, node.inputs, attrs


def share_common_subexpressions(graph: Graph) -> Graph:
    keys = list(filter(None, map(_key, graph.walk())))
    if len(set(keys)) == len(keys):
        return graph
    rules = Rules()
    seen: dict[Hashable, tuple[Node, Graph]] = {}

    @rules.on()
    def common_subexpression(b: Rewriter, node: Node) -> Sequence[Value] | None:
        if (key := _key(node)) is None:
            return None
        if key in seen and seen[key][1] in b.open_graphs:
            return seen[key][0].outputs
        seen[key] = node, b.graph
        return None

    return rewrite(graph, rules)
