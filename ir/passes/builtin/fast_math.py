"""Algebra that holds for real numbers, and so may change how floats round."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules, rewrite

_GUESSED_SIZE, _LONGEST_CHAIN = 256, 16


def _shared(graph: Graph) -> set[int]:
    """The ids of the nodes that have several readers, or one in another region. Rewriting those would repeat work."""
    reads: Counter[Value] = Counter()
    for inner in graph.graphs():
        own = {value for node in inner.nodes for value in node.outputs}
        for value in (*inner.outputs, *(value for node in inner.nodes for value in node.inputs)):
            reads[value] += 1 if value in own else 2
    return {value.node.id for value, count in reads.items() if value.node and count > 1}


def _cheapest_order(sizes: Sequence[int]) -> dict[tuple[int, int], tuple[int, int]]:
    """For each run of matrices: the fewest multiplications that it takes, and where to split it for that."""
    count = len(sizes) - 1
    best = {(first, first + 1): (0, first) for first in range(count)}
    for length in range(2, count + 1):
        for first, end in zip(range(count), range(length, count + 1)):
            best[first, end] = min(
                (best[first, split][0] + best[split, end][0] + sizes[first] * sizes[split] * sizes[end], split)
                for split in range(first + 1, end)
            )
    return best


def _guess(dim: Dim) -> int:
    return dims.evaluate(dim, dict.fromkeys(dims.symbols(dim), _GUESSED_SIZE))


def reassociate(graph: Graph) -> Graph:
    rules, shared = Rules(), _shared(graph)

    def own(value: Value, op: str) -> Node | None:
        node = value.made_by(op)
        return node if node and node.id not in shared and value.dtype.kind == "f" else None

    @rules.on("divide")
    def multiply_by_reciprocal(b: Rewriter, node: Node) -> Value | None:
        """Many elements are divided by one number, so they are multiplied by its reciprocal."""
        x, divisor = node.inputs
        few = spread.inputs[0] if (spread := divisor.made_by("broadcast_to")) else divisor
        if few.constant is None and few.shape == node.output.shape:
            return None
        reciprocal = b.emit("divide", b.constant(1, few.dtype), few) if x.constant is None else None
        return reciprocal and b.emit("multiply", x, b.broadcast_to(reciprocal, divisor.shape))

    @rules.on("add", "multiply")
    def combine_scalars_first(b: Rewriter, node: Node) -> Value | None:
        """Two scalars are combined with each other, and then once with the array."""
        for operand, scalar in (node.inputs, node.inputs[::-1]):
            if (inner := own(operand, node.op)) and not scalar.shape:
                for x, other in (inner.inputs, inner.inputs[::-1]):
                    are_constants = scalar.constant is not None and other.constant is not None
                    if not other.shape and (x.shape or (are_constants and x.constant is None)):
                        return b.emit(node.op, x, b.emit(node.op, other, scalar))
        return None

    @rules.on("add")
    def drop_zero(b: Rewriter, node: Node) -> Value | None:
        """Adding zero changes only the sign of a zero."""
        others = (x for x, zero in (node.inputs, node.inputs[::-1]) if not zero.shape and zero.constant == 0)
        return next(others, None)

    @rules.on("matmul")
    def reorder_matrix_chain(b: Rewriter, node: Node) -> Value | None:
        """A chain of matrix products takes fewer multiplications in another order."""
        factors: list[Value] = []
        pending, cost = [node.output], 0
        while pending:
            value = pending.pop()
            if inner := node if value is node.output else own(value, "matmul"):
                cost += _guess(dims.product(inner.inputs[0].shape[-2:]) * value.shape[-1])
                pending += inner.inputs[::-1]
            else:
                factors.append(value)
        if not 2 < len(factors) <= _LONGEST_CHAIN:
            return None
        best = _cheapest_order([_guess(factors[0].shape[-2]), *(_guess(x.shape[-1]) for x in factors)])

        @functools.cache
        def product(first: int, end: int) -> Value:
            split = best[first, end][1]
            return (
                factors[first]
                if end == first + 1
                else b.node("matmul", product(first, split), product(split, end)).output
            )

        return product(0, len(factors)) if best[0, len(factors)][0] < cost else None

    return rewrite(graph, rules)


def fuse_multiplications(graph: Graph) -> Graph:
    rules, shared = Rules(), _shared(graph)

    @rules.on("add", "subtract")
    def fuse_multiply_add(b: Rewriter, node: Node) -> Value | None:
        """A product and the sum that reads it become one operation, which rounds once."""
        for position, value in enumerate(node.inputs):
            product = value.made_by("multiply")
            if product and product.id not in shared and value.dtype.kind == "f" and value.shape == node.output.shape:
                (x, y), other = product.inputs, node.inputs[1 - position]
                if node.op == "subtract":
                    x, other = (b.emit("negative", x), other) if position else (x, b.emit("negative", other))
                return b.emit("multiply_add", x, y, other)
        return None

    return rewrite(graph, rules)
