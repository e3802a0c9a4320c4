"""Hands an element that one step of a loop writes, and the next one reads, over in a register.

Through memory, `y[i] = a * y[i - 1] + x[i]` waits longer for its own store than for its arithmetic.
"""

from __future__ import annotations

import itertools

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Shape
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import Carried, carried_values, writes_behind
from tracer.ir.passes.footprints import apart, window_box

# Of the writes to one array in a step, this many are looked at, which keeps the pass linear.
_MOST_WRITES = 32


def carry_recurrences(graph: Graph) -> None:
    for inner in list(graph.graphs()):
        nodes, inner.nodes = inner.nodes, []
        for node in nodes:
            if node.op == "for":
                _carry_elements(Builder(inner), node)
            inner.nodes.append(node)


def _last_write(array: Value, element: Shape) -> Value:
    """Skips back from `array` over the writes that cannot touch `element`, and returns the array that is left."""
    for write in itertools.islice(writes_behind(array), _MOST_WRITES):
        if not apart(window_box(write), tuple(zip(element, element))):
            break
        array = write.inputs[0]
    return array


def _carry_elements(b: Builder, loop: Node) -> None:
    (body,), step = loop.regions, loop.attrs["defines"]
    arrays = {x.current: x for x in carried_values(loop) if all(dims.proves(size, 1) for size in x.current.shape)}
    inner = {node.defines for node in body.walk()}
    held: dict[tuple[Value, Shape], Value | None] = {}
    replaced: dict[Value, Value] = {}
    b.source = loop.source
    for read in [node for node in body.walk() if node.op == "slice" and node.output.size == 1]:
        element = read.attrs["starts"]
        if (array := arrays.get(_last_write(read.inputs[0], element))) and inner.isdisjoint(dims.symbols(*element)):
            if (key := (array.current, element)) not in held:
                written = _written(array, tuple(dims.substitute(i, {step: step.dim + 1}) for i in element))
                held[key] = written and _carry(b, loop, array, element, written)
            if value := held[key]:
                replaced[read.output] = value
    for region in body.graphs() if replaced else ():
        region.outputs = [replaced.get(value, value) for value in region.outputs]
        for node in region.nodes:
            node.inputs = tuple(replaced.get(value, value) for value in node.inputs)


def _written(array: Carried, element: Shape) -> Value | None:
    """The value that each step writes to `element` of a carried array, or None if that is not certain."""
    write = _last_write(array.next, element).made_by("update_slice")
    is_exact = write and write.attrs["starts"] == element and write.inputs[1].size == 1
    return write.inputs[1] if write and is_exact and all(map(dims.never_divides_by_zero, element)) else None


def _carry(b: Builder, loop: Node, array: Carried, element: Shape, written: Value) -> Value:
    (body,), first = loop.regions, (dims.substitute(i, {loop.attrs["defines"]: 0}) for i in element)
    # The element need not exist if the loop takes no step, or if a check fails before it is read.
    starts = tuple(dims.maximum(dims.minimum(i, size - 1), 0) for i, size in zip(first, array.initial.shape))
    loop.inputs += (b.emit("slice", array.initial, starts=starts, steps=(1,) * len(starts), shape=written.shape),)
    b.extend(loop, written.type)
    body.outputs.append(written)
    return Builder(body).input(written.type)
