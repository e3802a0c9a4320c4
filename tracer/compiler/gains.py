"""Estimates from a traced graph how much time compiling it would save. No clock is read, so every run decides alike.

All times are in microseconds.

A call that is left to Python is right whatever its guards say, so the entry for one keeps only a few.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tracer.backends.kernels.costs import ELEMENTARY
from tracer.compiler.budgets import Budgeted
from tracer.frontend.recording.recording import Recording
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.primitives import LOOPS, ROUTINES, VIEWS, family

# What the call of a piece costs, with each of its inputs. Tests set `CALL` to 0, and then every piece is compiled.
CALL, _INPUT = 15.0, 1.0
# What a whole function's call costs beyond one that is handed to Python. At 0, every one is compiled.
NATIVE_CALL = 0.12
# What it costs more if its graph calls Python, and for each guard past those that any call has.
_WITH_CALLBACKS, _GUARD, _USUAL_GUARDS = 15.0, 0.02, 96
# What it costs more if it only may call Python, as these do for operands that are not finite.
_WITH_FALLBACKS, _FALLING_BACK = 3.0, ROUTINES - {"sort", "argsort", "searchsorted"}
# What Python takes for a call, for a node on numbers, for a function such as `exp` of one, for a node on arrays, and
# for each of their bytes.
_PYTHON_CALL, _ON_NUMBERS, _OF_A_NUMBER, _ON_ARRAYS, _BYTE = 0.1, 0.03, 0.1, 0.5, 0.00005
# What NumPy takes beyond generated code for a sort or a factorization, and for each byte of a random draw.
_AROUND_A_ROUTINE, _DRAWN_BYTE = 1.0, 0.0002
# What Python takes to go round a loop and fetch the next item.
_STEP = 0.02
# For a size or a count of steps that the data decide.
# A `while` inside another loop of a piece is taken to be short.
_UNKNOWN_SIZE, _INNER_STEPS, _VAST = 1000, 8, 10**5
# What a call into Python costs from inside a graph, beyond what it would cost in Python, apart from its copies.
_CALLBACK = 4.0
# What each call takes to make a column of a packed container, and to copy one item into it or out of it.
_COLUMN, _PACKED_ITEM = 3.0, 0.02
# What a `print` or the like takes for each item of a changed column, which lands before it.
_LANDED_ITEM, _RARELY = 0.005, 0.002
_TO_COMPILE, _TO_COMPILE_A_NODE = 15_000, 300
_FREE = {*VIEWS, *family("source"), "on_interrupt", "assert", "bind", "read_stack"}


@dataclass
class Estimate:
    """For the sizes in `examples`. `routines` has the ids of the nodes, such as sorts, that are left to NumPy."""

    trace: Budgeted
    examples: Mapping[Symbol, int]
    routines: Collection[int] = ()
    # How many times as long as the traced ones the packed containers are.
    growth: int = 1

    @cached_property
    def saving(self) -> float:
        """How much faster a compiled call is than Python. It may be negative."""
        trace, nodes = self.trace, self.trace.graph.nodes
        costs = self._costs(trace.graph, _UNKNOWN_SIZE)
        total = sum(costs) - _GUARD * max(0, len(trace.guards.steps) - _USUAL_GUARDS)
        total -= _COLUMN * len(trace.columns) + _PACKED_ITEM * trace.packed_items * self.growth
        # To stack a list of arrays, NumPy takes as long for each as for an operation.
        total += _ON_ARRAYS * self.growth * sum(len(x.source.real) for x in trace.columns if x.is_joined)
        total += sum(_BYTE * self._bytes(x) / 2 for x in trace.graph.outputs if _is_filled(x))
        if trace.is_piece:
            # The costliest operation is no faster when compiled. What fuses with it is the gain.
            kept = max((cost for cost, node in zip(costs, nodes) if not node.regions and cost > 0), default=0)
            return total - kept - CALL - _INPUT * len(trace.graph.inputs)
        # The Python that led to a graph with nothing in it is as fast as its guards.
        total += _PYTHON_CALL * trace.python_calls * any(costs)
        total -= _WITH_FALLBACKS * any(node.op in _FALLING_BACK for node in nodes)
        return total - NATIVE_CALL - _WITH_CALLBACKS * any(map(self._always_calls_python, nodes))

    def pays(self) -> bool:
        """Whether the compiled call would be faster than Python. If only a larger one would, it guards the sizes."""
        trace = self.trace
        if not (CALL if trace.is_piece else NATIVE_CALL) or self.saving >= 0:
            return True
        may_pay = replace(self, examples={x: n * _VAST for x, n in self.examples.items()}, growth=_VAST).saving >= 0
        for symbol, size in self.examples.items() if may_pay else ():
            trace.guards.require(trace.size_paths[symbol], "<", 2 * abs(size) + 16, f"{symbol} is small")
        return False

    @cached_property
    def _written_items(self) -> int:
        return self.growth * sum(len(x.source.real) for x in self.trace.columns if getattr(x, "is_written", False))

    def _calls_python(self, node: Node) -> bool:
        return node.op == "callback" or node.id in self.routines

    def _always_calls_python(self, node: Node) -> bool:
        """A branch that raises does not count."""
        steps = node.regions[0].nodes if node.op in LOOPS else ()
        return self._calls_python(node) or any(map(self._always_calls_python, steps))

    def _size(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return max(0, dim)
        return max(0, dims.evaluate(dim, {x: self._guess(x) for x in dims.symbols(dim)}))

    def _guess(self, symbol: Symbol) -> int:
        if symbol in self.examples:
            return self.examples[symbol]
        return _UNKNOWN_SIZE if symbol.high is None else min(_UNKNOWN_SIZE * self.growth, self._size(symbol.high))

    def _bytes(self, value: Value) -> int:
        return math.prod(map(self._size, value.shape)) * value.dtype.itemsize

    def _total(self, graph: Graph, unknown_steps: int) -> float:
        return sum(self._costs(graph, unknown_steps))

    def _costs(self, graph: Graph, unknown_steps: int) -> list[float]:
        """One for each node. Of those that one NumPy call was lowered to, only the costliest counts."""
        costs, costliest = [self._cost(node, unknown_steps) for node in graph.nodes], dict[object, int]()
        for position, node in enumerate(graph.nodes):
            call = self.trace.lowered_from.get(node.id, node)
            if costs[position] > 0 and (other := costliest.setdefault(call, position)) != position:
                cheaper, costliest[call] = sorted((other, position), key=costs.__getitem__)
                costs[cheaper] = 0
        return costs

    def _cost(self, node: Node, unknown_steps: int) -> float:
        if node.op in _FREE:
            return 0
        if "draw" in node.attrs:
            return _ON_ARRAYS + _DRAWN_BYTE * self._bytes(node.output)
        if node.op in LOOPS:
            steps = self._size(node.attrs["count"]) if node.op == "for" else unknown_steps
            inner = self._total(node.regions[0], _INNER_STEPS if self.trace.is_piece else _UNKNOWN_SIZE)
            return steps * (_STEP + inner)
        if node.regions:
            # A side that loses time is taken to be rare, as the one that logs every hundredth step is.
            sides = [self._total(region, unknown_steps) for region in node.regions]
            return max(sides) + _RARELY * min(0, *sides)
        # An update or a lookup touches only a part of its first operand.
        touched = node.inputs[1:] if node.op in ("update_slice", "scatter", "gather") else [*node.inputs, *node.outputs]
        touched = [x for x in touched if not x.type.is_stack]
        moving = _BYTE * max(map(self._bytes, touched), default=0)
        if node.op == "callback" and node.attrs["slot"] in self.trace.effects.lasting:
            return -_CALLBACK - _LANDED_ITEM * self._written_items
        if "gufunc" in node.attrs or (node.op in ROUTINES and node.id not in self.routines):
            return _AROUND_A_ROUTINE + moving
        if self._calls_python(node):
            return -_CALLBACK - moving * (node.op == "callback" and not node.attrs.get("borrows"))
        if all(self._bytes(x) == x.dtype.itemsize for x in touched):
            return _OF_A_NUMBER if node.op in ELEMENTARY else _ON_NUMBERS
        return _ON_ARRAYS + moving


def _is_filled(result: Value) -> bool:
    """Whether a result is one number many times over, which threads can write. NumPy's zeros cost it nothing."""
    fill = result.made_by("broadcast_to")
    return bool(fill and (number := fill.inputs[0].constant) is not None and not number.shape and number != 0)


def cost_of_compiling(trace: Recording) -> float:
    return _TO_COMPILE + _TO_COMPILE_A_NODE * trace.count


def only_calls_python(trace: Recording) -> bool:
    """Whether the graph computes nothing itself, as that of a thin wrapper around a library's C code."""
    return all(node.op in _FREE or node.op == "callback" for node in trace.graph.nodes)
