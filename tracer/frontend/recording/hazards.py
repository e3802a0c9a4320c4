"""Refuses finished traces that would behave unlike Python, though each of their steps could be traced.

The hazards are a loop that waits for another thread, a check that would have to run the call again in Python after a
lasting effect, and the rare cases that were noted with `prefer_python`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import refuse
from tracer.frontend.numpy.basics.numbers import magnitude
from tracer.frontend.recording.recording import Recording
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import carried_values, chosen_from, free_variables
from tracer.ir.primitives import LOOPS

# More additions than a call can make: at one each nanosecond, they take most of a day.
_MOST_STEPS = 2**46
_USUAL_SIZE, _LARGEST_SIZE = 2**40, 2**62


def refuse_hazards(trace: Recording) -> None:
    """With `strict`, only a waiting loop is refused. A check that fails too late then raises `TraceError`."""
    _refuse_polling(trace)
    late = list(_failing_too_late(trace, trace.graph, None))
    for reason, source in () if trace.strict else trace.rare_faults:
        refuse(reason, source)
    for node, effect in () if trace.strict else late:
        problem = node.attrs.get("message") or f"{node.attrs.get('what')} gives another type"
        where = f" on line {node.source.line}" if node.source else ""
        reason = (
            f"only Python could go on if {problem}{where}, and after {effect.attrs['what']} the call cannot start again"
        )
        # With a break at the effect, what follows it can start again by itself.
        refuse(reason, effect.source or node.source)


def _first_lasting(trace: Recording, node: Node) -> Node | None:
    calls = (x for x in Graph(nodes=[node]).walk() if x.op == "callback" and x.attrs["slot"] in trace.effects.lasting)
    return next((x for x in calls if not (trace.strips_debugging and x.attrs["what"] == "print")), None)


def _failing_too_late(trace: Recording, graph: Graph, effect: Node | None) -> Iterator[tuple[Node, Node]]:
    """Each node that may ask for the call to run again after an effect has lasted, with that effect.

    Checks that cannot fail there are removed.
    """
    for node in list(graph.nodes) if trace.effects.lasting else ():
        if effect and node.op == "assert" and _cannot_fail(trace, node):
            graph.nodes.remove(node)
        elif effect and (
            node.op == "assert" or (node.op == "callback" and node.attrs["slot"] in trace.effects.uncertain)
        ):
            yield node, effect
        later = effect or _first_lasting(trace, node)
        for region in node.regions if node.attrs.get("what") != "assert" else ():
            yield from _failing_too_late(trace, region, later if node.op in LOOPS else effect)
        effect = later


def _cannot_fail(trace: Recording, check: Node) -> bool:
    value, limit = trace.int_limits.get(check.inputs[0], (None, 0))
    return value is not None and _largest(trace, value) <= limit


def _largest(trace: Recording, counter: Value) -> float:
    """A bound on an int that starts from known values and only ever gains small ones, such as a count of steps."""
    carried = {x.current: x for node in trace.graph.walk() if node.op in LOOPS for x in carried_values(node)}
    start, step, pending, seen = 0.0, 0.0, [counter], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        node = value.node
        if value in carried:
            pending += carried[value].initial, carried[value].next
        elif node and node.op in LOOPS:
            pending.append(node.regions[0].inputs[node.outputs.index(value)])
        elif choices := chosen_from(value):
            pending += choices
        elif node and node.op in ("add", "subtract"):
            smaller, larger = sorted(node.inputs, key=lambda x: _own_bound(trace, x))
            step = max(step, _own_bound(trace, smaller))
            pending.append(larger)
        else:
            start = max(start, _own_bound(trace, value))
    return start + step * _MOST_STEPS


def _own_bound(trace: Recording, value: Value) -> float:
    """A bound on the magnitude of a constant, a bool or a size. Infinity for any other value."""
    if value.constant is not None:
        return abs(int(value.constant))
    if (cast := value.made_by("astype")) and cast.inputs[0].dtype.kind == "b":
        return 1
    if (size := value.made_by("size")) and (bound := magnitude(size.attrs["dim"])) is not None:
        return next((most for most in (_USUAL_SIZE, _LARGEST_SIZE) if sizes.surely(most, bound)), math.inf)
    return math.inf


def _refuse_polling(trace: Recording) -> None:
    """A loop that only outside state can end is waiting for a thread or a signal, but a graph reads that state once."""
    graphs = set(trace.graph.graphs()) if trace.polls else ()
    for body, condition, source in trace.polls:
        if body in graphs and (condition is None or not _changes_in_a_loop(trace, condition)):
            refuse("the loop waits for something outside the function to change", source)


def _changes_in_a_loop(trace: Recording, condition: Value) -> bool:
    definers = {node.defines: node for node in trace.graph.walk() if node.defines}
    pending, seen = [condition], set[Node]()
    while pending:
        node = (value := pending.pop()).node
        if node is None and value not in trace.graph.inputs:
            return True
        if node and node not in seen:
            seen.add(node)
            values, symbols = free_variables([node])
            made = [definers[symbol] for symbol in symbols if symbol in definers]
            if any(x.op == "callback" for x in Graph(nodes=[node]).walk()) or any(x.op == "for" for x in made):
                return True
            pending += [*values, *(x.output for x in made)]
    return False
