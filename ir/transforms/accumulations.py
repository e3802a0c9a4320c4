"""Takes the gradient of a weight out of a backward loop.

Each step of a recurrent network adds a thin product to the whole weight's cotangent. Here the steps only store the
two factors, and one deep product after the loop does the sum, at the speed of large products.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Symbol
from tracer.ir.formulas import Formula
from tracer.ir.graph import Graph, Node, Value

_FEWEST_ELEMENTS = 1024


def _thin_product(term: Value, body: Graph, index: Symbol) -> tuple[Node, bool] | None:
    """The product that a term is, and whether it is transposed."""
    is_turned = False
    while turn := term.made_by("transpose"):
        term, is_turned = turn.inputs[0], not is_turned
    if not (product := term.made_by("matmul")) or term.ndim != 2 or product not in body.nodes:
        return None
    depth, varying = product.inputs[1].shape[0], {index, *(node.defines for node in body.nodes)}
    is_thin = not any(dims.proves(depth, size) for size in term.shape) and not dims.proves(_FEWEST_ELEMENTS, term.size)
    return (product, is_turned) if is_thin and varying.isdisjoint(dims.symbols(depth)) else None


def backward_loop(
    b: Builder, body: Graph, initial: Sequence[Value], sums: range, count: Dim, index: Symbol
) -> list[Formula]:
    """Adds the loop, and gives its results. The steps only add to the carried values at the positions `sums`."""
    steps, given, deferred = dims.maximum(count, 0), list(initial), list[tuple[int, bool]]()
    for position in sums:
        while (last := body.outputs[position].made_by("add")) and (found := _thin_product(last.inputs[1], body, index)):
            (left, right), body.outputs[position] = (Formula(b, x) for x in found[0].inputs), last.inputs[0]
            deferred.append((position, found[1]))
            for factor, shape in ((left, left.shape[::-1]), (right, right.shape)):
                given.append(factor.filled(0, (steps, *shape)).value)
                with b.region(body):
                    part = (factor.T if factor is left else factor).reshape((1, *shape))
                    body.outputs.append(Formula(b, b.input(given[-1].type)).written(0, index.dim, part).value)
    results = [Formula(b, y) for y in b.node("for", *given, regions=[body], count=count, defines=index).outputs]
    stored = (x.reshape((steps * x.shape[1], x.shape[2])) for x in results[len(initial) :])
    for position, is_turned in deferred:
        left, right = next(stored), next(stored)
        results[position] += right.T @ left if is_turned else left.T @ right
    return results[: len(initial)]
