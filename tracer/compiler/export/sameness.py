"""Tells whether what one call stores outside itself makes a difference to the next call."""

from __future__ import annotations

import enum
import hashlib
from typing import Any, NoReturn

import numpy as np

from tracer.compiler.export.places import Place
from tracer.frontend.control.schemas import identity_of, number_type
from tracer.frontend.core.dispatch import Undecided, leaves, mapped
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Trace
from tracer.frontend.core.values import Traced, TracedArray, TracedNumber
from tracer.ir.graph import Graph, Value
from tracer.ir.passes.builtin.dead_code import remove_dead_code
from tracer.ir.primitives import has_effect


class Unknown(Undecided):
    """Stands for a value that an earlier call stored, and that is not known. Any use of it is refused."""

    def apply(self, *args: object, **kwargs: object) -> NoReturn:
        refuse("what an earlier call stored is read")

    __bool__ = __eq__ = __hash__ = __repr__ = __getattr__ = known = apply


def _digest(*parts: object) -> bytes:
    made = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            made.update(f"{part.dtype}{part.shape}".encode())
        made.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return made.digest()


def fingerprint(trace: Trace) -> bytes:
    """A hash of what the outputs and the checks compute. Constants count by their contents, not by their origin."""
    known: dict[Value, bytes] = {}

    def of_value(value: Value) -> bytes:
        if value not in known:
            known[value] = _digest(trace.evaluate(value))
        return known[value]

    def of_graph(graph: Graph, depth: int) -> bytes:
        known.update((value, _digest(depth, n, str(value.type))) for n, value in enumerate(graph.inputs))
        checks = []
        for node in graph.nodes:
            if has_effect(node) or not all(map(trace.is_constant, node.outputs)):
                regions = [of_graph(region, depth + 1) for region in node.regions]
                own = _digest(node.op, *node.attrs.items(), *map(of_value, node.inputs), *regions)
                known.update((value, _digest(own, n)) for n, value in enumerate(node.outputs))
                checks += [own] * (has_effect(node) or bool(node.defines))
        return _digest(*checks, *map(of_value, graph.outputs))

    return of_graph(trace.graph, 0)


def inputs_read(graph: Graph) -> set[Value]:
    """The inputs on whose contents or sizes an output or a check depends."""
    live = remove_dead_code(graph)
    values = {*live.outputs, *(value for node in live.nodes for value in node.reads())}
    symbols = {symbol for node in live.walk() for symbol in node.symbols()}
    sized = {position for symbol, (position, _) in live.input_symbols().items() if symbol in symbols}
    return {graph.inputs[n] for n, value in enumerate(live.inputs) if value in values or n in sized}


def foreseen(trace: Trace, item: object, reals: dict[int, Any]) -> Any:
    """The real value that the stand-in `item` has in every call, or an `Unknown`. `reals` is by stand-in id."""

    def real(leaf: object) -> object:
        if isinstance(leaf, Traced):
            known = trace.evaluate(leaf.value)
            if known is None or isinstance(leaf, TracedArray):
                return Unknown() if known is None else known.copy()
            return known.item() if isinstance(leaf, TracedNumber) else known[()]
        is_plain = isinstance(leaf, str | bytes | enum.Enum | None) or number_type(leaf)
        return leaf if is_plain else reals.get(id(leaf), Unknown())

    made = mapped(real, item)
    return Unknown() if any(isinstance(leaf, Unknown) for leaf in leaves(made)) else made


def summary(left: dict[Place, Any]) -> dict[Place, Any]:
    """What `foreseen` gave for each place, in a form that `==` can compare."""

    def of(leaf: object) -> object:
        if isinstance(leaf, Unknown):
            return Unknown
        return _digest(leaf) if isinstance(leaf, np.ndarray) else identity_of(leaf)

    return {place: mapped(of, item) for place, item in left.items()}
