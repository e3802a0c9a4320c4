"""Tells whether two traces of a function compute the same."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from tracer.ir.graph import Graph, Value
from tracer.ir.passes.dead_code import remove_dead_code
from tracer.ir.primitives import has_effect
from tracer.tracing.trace import Trace


def digest(*parts: Any) -> bytes:
    made = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            made.update(f"{part.dtype}{part.shape}".encode())
        made.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return made.digest()


def fingerprint(trace: Trace) -> bytes:
    """Of the outputs and the checks. A constant counts by its contents, however the trace came by them."""
    known: dict[Value, bytes] = {}

    def of_value(value: Value) -> bytes:
        if value not in known:
            known[value] = digest(trace.evaluate(value))
        return known[value]

    def of_graph(graph: Graph, depth: int) -> bytes:
        known.update((value, digest(depth, n, str(value.type))) for n, value in enumerate(graph.inputs))
        checks = []
        for node in graph.nodes:
            if has_effect(node) or not all(map(trace.is_constant, node.outputs)):
                regions = [of_graph(region, depth + 1) for region in node.regions]
                own = digest(node.op, *node.attrs.items(), *map(of_value, node.inputs), *regions)
                known.update((value, digest(own, n)) for n, value in enumerate(node.outputs))
                checks += [own] * (has_effect(node) or bool(node.defines))
        return digest(*checks, *map(of_value, graph.outputs))

    return of_graph(trace.graph, 0)


def inputs_read(graph: Graph) -> set[Value]:
    """Those on whose contents or sizes an output or a check depends."""
    live = remove_dead_code(graph)
    values = {*live.outputs, *(value for node in live.nodes for value in node.reads())}
    symbols = {symbol for node in live.walk() for symbol in node.symbols()}
    sized = {position for symbol, (position, _) in live.input_symbols().items() if symbol in symbols}
    return {graph.inputs[n] for n, value in enumerate(live.inputs) if value in values or n in sized}
