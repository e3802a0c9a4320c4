"""Lets a loop note its writes, where it makes them only in some steps, and applies them all once it has ended.

A `Loop` copies a carried array for each write. But if nothing reads the array meanwhile, each step can give what it
would write, and where, as scan outputs. That serves `if keep: out.append(x)`, `out[k] = x`, and writes after a `break`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import INT64, Graph, Node, TensorType, Value
from tracer.ir.passes.analysis import Carried, carried_values, keep_results
from tracer.ir.splicing import NewSymbol

# A step that writes nothing still gives an entry, so a piece that is larger than this has to be written in most steps.
_LARGEST_RARE_PIECE = 64
# A smaller array is copied faster than an entry is kept.
_SMALLEST_ARRAY = 1024


class Entry(NamedTuple):
    """What a step leaves: whether it wrote, the flat position of the first element, and the elements."""

    wrote: Value
    start: Value
    piece: Value


def only_write(
    body: Graph, array: Carried, readers: Mapping[Value, list[Node | None]], varying: set[Symbol | None]
) -> Node | None:
    """The one write in a step, if the step does nothing else with the array but to hand it on through branches."""
    writes: list[Node] = []
    untouched, pending = 0, [(array.next, body)]
    while pending:
        value, graph = pending.pop()
        if value is array.current:
            untouched += 1
        elif not value.node or value.node not in graph.nodes or readers[value] != [None]:
            return None
        elif value.op == "cond":
            pending += [(region.outputs[value.node.outputs.index(value)], region) for region in value.node.regions]
        else:
            writes.append(value.node)
    if len(writes) != 1 or writes[0].op not in ("update_slice", "push"):
        return None
    (write,) = writes
    if write.inputs[0] is not array.current or len(readers[array.current]) != untouched + 1:
        return None
    piece = write.inputs[1]
    if write.attrs.get("keeps_rest") or 0 in piece.shape or not varying.isdisjoint(dims.symbols(*piece.shape)):
        return None
    if write.op == "update_slice" and dims.proves(_SMALLEST_ARRAY, array.current.size):
        return None
    return write


def is_worth_noting(write: Node, loop: Node) -> bool:
    """Whether the entries are small, or are about as many as the array has room for."""
    if dims.proves(_LARGEST_RARE_PIECE, write.inputs[1].size):
        return True
    inputs = {x.current: x.next.made_by("add") for x in carried_values(loop)}
    counters = {loop.defines} | {
        node.defines
        for node in loop.regions[0].nodes
        if node.op == "bind" and (step := inputs.get(node.inputs[0])) and step.inputs[0] is node.inputs[0]
        if step.inputs[1].constant == 1
    }
    return any(dims.as_symbol(start) in counters - {None} for start in write.attrs.get("starts", ()))


def _strides(write: Node) -> Shape:
    return dims.dense_strides(write.output.shape)


def _entry(b: Builder, value: Value, write: Node) -> Entry:
    """Emits the entry for the way that led to `value` in the graph being built."""
    piece = write.inputs[1]
    if value.node is write:
        start = write.attrs["start"] if write.op == "push" else dims.dot(write.attrs["starts"], _strides(write))
        return Entry(b.constant(True), b.size(start), piece)
    if not (branch := value.made_by("cond")):
        return Entry(b.constant(False), b.size(0), b.broadcast_to(b.constant(0, piece.dtype), piece.shape))
    position = branch.outputs.index(value)
    for region in branch.regions:
        with b.region(region):
            entry = _entry(b, region.outputs[position], write)
        region.outputs += entry
    made = Entry(*(b.extend(branch, x.type) for x in entry))
    keep_results(branch, [n for n in range(len(branch.outputs)) if n != position])
    return made


def _offsets(b: Builder, write: Node) -> Value:
    """The flat positions of a piece's elements, from its first."""
    shape = write.inputs[1].shape
    if write.op == "push":
        return b.emit("arange", size=dims.product(shape))
    total = b.broadcast_to(b.size(0), shape)
    for axis, (size, step, stride) in enumerate(zip(shape, write.attrs["steps"], _strides(write))):
        if size != 1:
            line = b.emit("multiply", b.emit("arange", size=size), b.size(step * stride))
            total = b.emit(
                "add", total, b.broadcast_to(b.reshape(line, (size, *(1,) * (len(shape) - axis - 1))), shape)
            )
    return b.reshape(total, (dims.product(shape),))


def note_writes(
    before: Builder, loop: Node, array: Carried, write: Node, after: Builder, new_symbol: NewSymbol
) -> None:
    """Changes the loop in place. `before` and `after` take the nodes around it."""
    (body,), size = loop.regions, write.inputs[1].size
    inside = Builder(body)
    before.source = inside.source = after.source = write.source

    def carry(initial: Value, following: Value) -> Value:
        loop.inputs += (initial,)
        body.outputs.append(following)
        return before.extend(loop, initial.type)

    entry = _entry(inside, array.next, write)
    for graph in body.graphs():
        graph.nodes = [node for node in graph.nodes if node is not write]
    step, steps, written = new_symbol("step", 0, None), new_symbol("steps", 0, None), new_symbol("written", 0, None)
    inside.emit("bind", inside.input(TensorType(INT64)), defines=step)
    after.emit("bind", carry(before.size(0), inside.size(step.dim + 1)), defines=steps)
    columns = []
    for x in entry:
        empty = before.emit("new_stack", dtype=x.dtype)
        stack = carry(empty, inside.emit("push", inside.input(empty.type), x, start=step.dim * x.size))
        columns.append(after.emit("read_stack", stack, shape=(steps.dim, x.size)))
    keep_results(loop, [position for position, value in enumerate(loop.outputs) if value is not array.final])

    kept = after.emit("flatnonzero", after.reshape(columns[0], (steps.dim,)), defines=written)
    starts, pieces = (after.emit("gather", column, kept, axis=0) for column in columns[1:])
    places = after.emit("add", *(after.broadcast_to(x, pieces.shape) for x in (starts, _offsets(after, write))))
    if write.op == "push":
        first, last = _span(after, starts, size, new_symbol)
        places = after.emit("subtract", places, after.size(first))
        flat = after.broadcast_to(after.constant(0, pieces.dtype), (last - first,))
        filled = after.emit("scatter", flat, pieces, places, axis=0, mode="set")
        result = after.node("push", array.initial, filled, start=first, keeps_rest=1)
    else:
        flat = after.reshape(array.initial, (array.initial.size,))
        result = after.node(
            "reshape", after.emit("scatter", flat, pieces, places, axis=0, mode="set"), shape=array.final.shape
        )
    result.outputs, array.final.node = (array.final,), result


def _span(b: Builder, starts: Value, size: Dim, new_symbol: NewSymbol) -> tuple[Dim, Dim]:
    """Where the first of all pieces starts and the last ends, or 0 for both. Pushes leave no gaps."""
    zero, axes = b.size(0), (0, 1)
    last = b.emit("maximum", b.emit("max", b.emit("add", starts, b.size(size)), axes=axes), zero)
    first = b.emit("minimum", b.emit("min", starts, axes=axes), last)
    symbols = [new_symbol(stem, 0, None) for stem in ("first", "last")]
    for symbol, value in zip(symbols, (first, last)):
        b.emit("bind", value, defines=symbol)
    return symbols[0].dim, symbols[1].dim
