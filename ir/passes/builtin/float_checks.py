"""Adds checks that fail wherever NumPy might give a `RuntimeWarning`, for when such warnings are errors.

They are generous: any NaN or infinity fails one. The call then runs in Python, which knows whether to raise.
"""

from __future__ import annotations

from tracer.ir.builder import Builder
from tracer.ir.graph import FLOAT64, Graph, Node, Value
from tracer.ir.passes.engine import Rules, rewrite
from tracer.ir.primitives import ELEMENTWISE, ROUTINES, family

MESSAGE = "NumPy may warn here"
_COMPUTING = ELEMENTWISE | ROUTINES | family("reduction") | family("scan") | family("contraction") | {"scatter"}
# A NaN or an infinity among the operands of these shows in the result, where one check finds it.
_PASSING_ON = frozenset({"add", "subtract", "multiply", "negative", "absolute", "sum", "cumsum"})


def with_float_checks(graph: Graph) -> Graph:
    graph = rewrite(graph, Rules())
    for inner in list(graph.graphs()):
        nodes, inner.nodes, b = inner.nodes, [], Builder(inner)
        passed_on = {x for node in nodes if node.op in _PASSING_ON for x in node.inputs}
        for node in nodes:
            inner.nodes.append(node)
            b.source = node.source
            doubts = [_is_not_finite(b, x) for x in node.outputs if node.op in _COMPUTING and x not in passed_on]
            for doubt in filter(None, [*doubts, _integer_doubt(b, node)]):
                found = b.emit("max", doubt, axes=tuple(range(doubt.ndim))) if doubt.shape else doubt
                b.node("assert", b.emit("invert", found), error="FloatingPointError", message=MESSAGE)
    return graph


def _is_not_finite(b: Builder, x: Value) -> Value | None:
    if x.dtype.kind == "c":
        x = b.emit("add", b.emit("real", x), b.emit("imag", x))
    return b.emit("isnan", b.emit("subtract", x, x)) if x.dtype.kind == "f" else None


def _integer_doubt(b: Builder, node: Node) -> Value | None:
    """Integers warn of a zero divisor, of a float that they cannot hold, and as scalars, of overflow."""
    if node.op not in ELEMENTWISE or node.output.dtype.kind not in "iu":
        return None
    first, last = node.inputs[0], node.inputs[-1]
    if node.op in ("floor_divide", "remainder", "fmod"):
        return b.emit("equal", last, b.constant(0, last.dtype))
    if node.op == "astype" and first.dtype.kind == "f":
        rough = b.astype(first, FLOAT64)
    elif node.op in ("add", "subtract", "multiply", "negative", "absolute") and not node.output.shape:
        rough = b.emit(node.op, *(b.astype(x, FLOAT64) for x in node.inputs))
    else:
        return None
    gap = b.emit("absolute", b.emit("subtract", rough, b.astype(node.output, FLOAT64)))
    return b.emit("invert", b.emit("less", gap, b.constant(256.0**node.output.dtype.itemsize / 4)))
