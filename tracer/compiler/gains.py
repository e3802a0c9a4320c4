"""Estimates from a traced graph how much time compiling it would save. No clock is read, so every run decides alike.

All times are in microseconds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from tracer.frontend.recording.recording import Recording
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Graph, Node
from tracer.ir.primitives import LOOPS, VIEWS, family

# What the call of a piece costs, with each of its inputs. Tests set `CALL` to 0, and then every piece is compiled.
CALL, _INPUT = 15.0, 1.0
# What the call of a whole function costs, and how much more if its graph calls Python. At 0, every one is compiled.
NATIVE_CALL, _WITH_CALLBACKS = 0.3, 12.0
# What Python takes for a node on numbers, on arrays, and for each element.
_ON_NUMBERS, _ON_ARRAYS, _ELEMENT = 0.03, 0.5, 0.0004
# For a size or a count of steps that the data decide.
# A `while` inside another loop is taken to be short.
_UNKNOWN_SIZE, _INNER_STEPS, _VAST = 1000, 8, 10**6
# What a call into Python costs from inside a graph, beyond what it would cost in Python.
_CALLBACK = 4.0
_TO_COMPILE, _TO_COMPILE_A_NODE = 15_000, 300
_FREE = {*VIEWS, *family("source"), "on_interrupt", "assert", "bind"}


def saving(trace: Recording, examples: Mapping[Symbol, int] | None = None) -> float:
    """How much faster a compiled call is than Python, for the traced sizes or the given ones. It may be negative."""
    costs = [(_cost(node, examples or trace.examples), node) for node in trace.graph.nodes]
    total = sum(cost for cost, _ in costs)
    if not trace.is_piece:
        return total - NATIVE_CALL - _WITH_CALLBACKS * any(map(_calls_python, trace.graph.nodes))
    # The costliest operation is no faster when compiled. What fuses with it is the gain.
    kept = max((cost for cost, node in costs if not node.regions and cost > 0), default=0)
    return total - kept - CALL - _INPUT * len(trace.graph.inputs)


def pays(trace: Recording) -> bool:
    """Whether the compiled call would be faster than Python. If only a larger one would, it guards the sizes."""
    if not (CALL if trace.is_piece else NATIVE_CALL) or saving(trace) >= 0:
        return True
    for symbol, size in trace.examples.items() if saving(trace, dict.fromkeys(trace.examples, _VAST)) >= 0 else ():
        trace.guards.require(trace.size_paths[symbol], "<", 2 * abs(size) + 16, f"{symbol} is small")
    return False


def cost_of_compiling(trace: Recording) -> float:
    return _TO_COMPILE + _TO_COMPILE_A_NODE * trace.count


def only_calls_python(trace: Recording) -> bool:
    """Whether the graph computes nothing itself, as that of a thin wrapper around a library's C code."""
    return all(node.op in _FREE or node.op == "callback" for node in trace.graph.nodes)


def _calls_python(node: Node) -> bool:
    """Whether each run does, unlike one that takes a branch that raises."""
    return node.op == "callback" or (node.op in LOOPS and any(map(_calls_python, node.regions[0].nodes)))


def _size(dim: Dim, examples: Mapping[Symbol, int]) -> int:
    return max(0, dims.evaluate(dim, {x: examples.get(x, _UNKNOWN_SIZE) for x in dims.symbols(dim)}))


def _total(graph: Graph, examples: Mapping[Symbol, int], unknown_steps: int) -> float:
    return sum(_cost(node, examples, unknown_steps) for node in graph.nodes)


def _cost(node: Node, examples: Mapping[Symbol, int], unknown_steps: int = _UNKNOWN_SIZE) -> float:
    if node.op in _FREE:
        return 0
    if node.op == "callback":
        return 0 if "draw" in node.attrs else -_CALLBACK
    if node.op in LOOPS:
        steps = _size(node.attrs["count"], examples) if node.op == "for" else unknown_steps
        return steps * _total(node.regions[0], examples, _INNER_STEPS)
    if node.regions:
        return max(_total(region, examples, unknown_steps) for region in node.regions)
    # An update or a lookup touches only a part of its first operand.
    touched = node.inputs[1:] if node.op in ("update_slice", "scatter", "gather") else [*node.inputs, *node.outputs]
    elements = max((math.prod(_size(size, examples) for size in x.shape) for x in touched), default=1)
    return _ON_NUMBERS if elements == 1 else _ON_ARRAYS + _ELEMENT * elements
