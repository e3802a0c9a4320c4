"""Finds the values in which the sign of a zero can turn into more, as in `1 / -0.0`.

Elsewhere a file may give a zero either sign, which spares several operators for each `where` and `maximum`.
"""

from __future__ import annotations

from tracer.ir.graph import Graph, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.primitives import LOOPS

# By operation, the positions of the operands whose sign it reads.
_READS = {"divide": [1], "floor_divide": [1], "copysign": [1], "signbit": [0], "arctan2": [0, 1], "power": [0]}
# A zero from these has the sign of an operand's zero only if all terms are zeros, or it has none of their signs.
_FORGETS = frozenset({"add", "subtract", "sum", "matmul", "absolute", "exp", "log", "cos"})


def signs_read(graph: Graph) -> set[Value]:
    sources: dict[Value, list[Value]] = {}
    pending: list[Value] = []
    for node in graph.walk():
        exponent = node.inputs[1].constant if node.op == "power" else None
        if exponent is None or (exponent < 0).any():
            pending += [node.inputs[position] for position in _READS.get(node.op, ())]
        if node.op in LOOPS:
            for x in carried_values(node):
                sources[x.current] = sources[x.final] = [x.initial, x.next]
        elif node.op == "cond":
            sources |= {x: sides for x, *sides in zip(node.outputs, *(region.outputs for region in node.regions))}
        elif node.op not in _FORGETS:
            sources |= {value: list(node.inputs) for value in node.outputs}
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found and value.dtype.kind in "fc":
            found.add(value)
            pending += sources.get(value, ())
    return found
