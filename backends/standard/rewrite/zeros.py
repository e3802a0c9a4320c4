"""Finds the values in which the sign of a zero can turn into more, as in `1 / -0.0`.

Elsewhere a file may give a zero either sign, which spares several operators for each `where` and `maximum`.
"""

from __future__ import annotations

from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.primitives import LOOPS

# By operation, the positions of the operands whose sign it reads.
_READS = {"divide": [1], "floor_divide": [1], "copysign": [1], "signbit": [0], "arctan2": [0, 1], "power": [0]}
# A zero from these has none of their operands' signs.
_FORGETS = frozenset({"matmul", "absolute", "exp", "log", "cos"})
_SUMS = frozenset({"add", "subtract", "sum"})


def _forgets(node: Node) -> bool:
    is_square = node.op == "multiply" and node.inputs[0] is node.inputs[1]
    is_shifted = node.op in _SUMS and any(x.constant is not None and x.constant.all() for x in node.inputs)
    return node.op in _FORGETS or is_square or is_shifted


def _is_open_choice(value: Value) -> bool:
    """NumPy does not say which of two zeros is the larger. Only against a constant is that worth copying past a sum."""
    node = value.made_by("maximum", "minimum")
    return node is not None and all(x.constant is None for x in node.inputs)


def signs_read(graph: Graph) -> set[Value]:
    sources: dict[Value, list[Value]] = {}
    pending: list[tuple[Value, bool]] = []
    for node in graph.walk():
        exponent = node.inputs[1].constant if node.op == "power" else None
        if exponent is None or (exponent < 0).any():
            pending += [(node.inputs[position], False) for position in _READS.get(node.op, ())]
        if node.op in LOOPS:
            for x in carried_values(node):
                sources[x.current] = sources[x.final] = [x.initial, x.next]
        elif node.op == "cond":
            sources |= {x: sides for x, *sides in zip(node.outputs, *(region.outputs for region in node.regions))}
        elif not _forgets(node):
            sources |= {value: list(node.inputs) for value in node.outputs}
    found: set[tuple[Value, bool]] = set()
    while pending:
        value, is_summed = reached = pending.pop()
        if reached not in found and value.dtype.kind in "fc":
            found.add(reached)
            pending += [(source, is_summed or value.op in _SUMS) for source in sources.get(value, ())]
    return {value for value, is_summed in found if not is_summed or not _is_open_choice(value)}
