"""Finds what a loop only collects, which ONNX's `Loop` can stack without copying it in every step.

`collected` turns an array that is filled row by row into a stack that is appended to, and so does `journals` with the
writes that only some steps make.

So a list that gains as much in every step becomes a scan output, and so does an array whose rows a `for` writes in
turn, if it reads at most four rows back. Any other write to an array, or append to a list, copies it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tracer.backends.standard import journals
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import Carried, carried_values, keep_results, readers_in, writes_behind
from tracer.ir.passes.appends import appended, varying_in
from tracer.ir.passes.engine import Rewrite, Rules, record, rewrite
from tracer.ir.primitives import LOOPS
from tracer.ir.splicing import symbol_maker

# How many earlier rows a step may read. Each is carried.
_FURTHEST_BACK = 4


def _journaled(loop: Node, array: Carried) -> Node | None:
    (body,), position = loop.regions, loop.outputs.index(array.final)
    if not (array.current.type.is_stack or array.current.shape) or array.next.op not in (
        "cond",
        "update_slice",
        "push",
    ):
        return None
    write = journals.only_write(body, array, readers_in(body), varying_in(loop))
    return write if write and position not in appended(loop) and journals.is_worth_noting(write, loop) else None


def collected(graph: Graph, is_standard: Callable[[Node], bool] = lambda loop: True) -> Graph:
    """`is_standard` tells the loops that become a `Loop`."""
    loops = [node for node in graph.walk() if node.op in LOOPS and is_standard(node)]
    if not any(_filling(loop, x) or _journaled(loop, x) for loop in loops for x in carried_values(loop)):
        return graph
    graph, ids, new_symbol = rewrite(graph, Rules()), {loop.id for loop in loops}, symbol_maker(graph)
    # Once an inner loop is rewritten, the one around it sees a single write.
    for inner in reversed(list(graph.graphs())):
        nodes, inner.nodes = inner.nodes, []
        for node in nodes:
            after = Builder()
            for array in carried_values(node) if node.id in ids else ():
                if filling := _filling(node, array):
                    _collect(Builder(inner), node, array, filling, after)
                elif write := _journaled(node, array):
                    journals.note_writes(Builder(inner), node, array, write, after, new_symbol)
            if after.graph.nodes:
                record(Rewrite("collect_outside_loop", node, (node, *after.graph.nodes)))
            inner.nodes += [node, *after.graph.nodes]
    return graph


class _Filling(NamedTuple):
    """Each step writes only within a row, which starts at `starts` and moves by `direction` along `axis`."""

    axis: int
    direction: int
    starts: Shape
    shape: Shape
    writes: list[Node]
    # How many steps earlier the row of each read was written. None for what no step has touched by then.
    reads: dict[Node, int | None]

    def within(self, node: Node) -> Shape:
        return tuple(start - own for start, own in zip(node.attrs["starts"], self.starts))


def _filling(loop: Node, array: Carried) -> _Filling | None:
    writes = list(writes_behind(array.next))[::-1]
    if loop.op != "for" or not writes or writes[0].inputs[0] is not array.current:
        return None
    index, varying = loop.attrs["defines"], varying_in(loop)
    # Along these axes, all writes are at one position.
    places = [{(w.attrs["starts"][axis], w.inputs[1].shape[axis]) for w in writes} for axis in range(array.next.ndim)]
    narrow = {axis: start for axis, ((start, size), *others) in enumerate(places) if size == 1 and not others}
    lines = {axis: line for axis, start in narrow.items() if (line := dims.linear(start, index))}
    slopes = {axis: slope for axis, (slope, rest) in lines.items() if varying.isdisjoint(dims.symbols(rest))}
    axis = next((axis for axis, slope in slopes.items() if slope in (1, -1)), None)
    if axis is None:
        return None
    pinned = {own: narrow[own] for own, slope in slopes.items() if own == axis or slope == 0}
    starts = tuple(pinned.get(own, 0) for own in range(array.next.ndim))
    shape = tuple(1 if own in pinned else size for own, size in enumerate(array.next.shape))
    filling, readers = (
        _Filling(axis, 1 if slopes[axis] == 1 else -1, starts, shape, writes, {}),
        readers_in(loop.regions[0]),
    )
    for value, successor in zip([array.current, *(write.output for write in writes)], [*writes, None]):
        (others := list(readers[value])).remove(successor)
        for read in others:
            if read is None or read.op != "slice":
                return None
            offsets = filling.within(read)
            if not all(isinstance(offsets[own], int) and read.output.shape[own] == 1 for own in pinned):
                return None
            back = -dims.evaluate(offsets[axis], {}) * filling.direction
            filling.reads[read] = None if back < 0 or any(offsets[own] for own in pinned if own != axis) else back
    return filling if all((back or 0) <= _FURTHEST_BACK for back in filling.reads.values()) else None


def _collect(before: Builder, loop: Node, array: Carried, filling: _Filling, after: Builder) -> None:
    (body,), index, (axis, direction, starts, shape, *_) = loop.regions, loop.attrs["defines"], filling
    inside, ones = Builder(body), (1,) * len(shape)
    before.source = inside.source = after.source = loop.source

    def carry(initial: Value, following: Value) -> Value:
        loop.inputs += (initial,)
        body.outputs.append(following)
        return before.extend(loop, initial.type)

    def in_array(first: Dim, count: Dim) -> Shape:
        """Rows need not exist where the loop takes no step, or where a check fails before they are used."""
        wanted = [first if own == axis else start for own, start in enumerate(starts)]
        counts = [count if own == axis else extent for own, extent in enumerate(shape)]
        limits = zip(wanted, array.initial.shape, counts)
        return tuple(dims.maximum(dims.minimum(start, whole - n), 0) for start, whole, n in limits)

    nodes, body.nodes = body.nodes, []
    rows = {array.current: inside.emit("slice", array.initial, starts=starts, steps=ones, shape=shape)}
    for node in nodes:
        if node in filling.writes:
            place = {"starts": filling.within(node), "steps": node.attrs["steps"]}
            rows[node.output] = inside.emit("update_slice", rows[node.inputs[0]], node.inputs[1], **place)
        else:
            body.nodes.append(node)
    first, earlier = dims.substitute(starts[axis], {index: 0}), [rows[array.next]]
    for steps in range(1, max(filter(None, filling.reads.values()), default=0) + 1):
        place = {"starts": in_array(first - steps * direction, 1), "steps": ones}
        carry(before.emit("slice", array.initial, shape=shape, **place), earlier[-1])
        earlier.append(inside.input(earlier[-1].type))
    for read, back in filling.reads.items():
        if back is not None:
            read.attrs["starts"] = tuple(0 if own == axis else n for own, n in enumerate(filling.within(read)))
        read.inputs = (array.initial if back is None else earlier[back] if back else rows[read.inputs[0]],)
    empty = before.emit("new_stack", dtype=array.next.dtype)
    stack = carry(empty, inside.emit("push", inside.input(empty.type), earlier[0], start=index.dim * earlier[0].size))
    keep_results(loop, [position for position, value in enumerate(loop.outputs) if value is not array.final])

    count = dims.maximum(loop.attrs["count"], 0)
    written = after.emit("read_stack", stack, shape=(count, *shape[:axis], *shape[axis + 1 :]))
    if direction < 0:
        backwards = {"starts": (count - 1, *[0] * (len(shape) - 1)), "steps": (-1, *ones[1:])}
        written, first = after.emit("slice", written, shape=written.shape, **backwards), first - count + 1
    written = after.transpose(written, [*range(1, axis + 1), 0, *range(axis + 1, len(shape))])
    whole = after.node("update_slice", array.initial, written, starts=in_array(first, count), steps=ones)
    whole.outputs, array.final.node = (array.final,), whole
