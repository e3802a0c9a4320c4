"""Gives each step of `[f(x) for x in xs]` a row of its own to write, so that the steps can have threads and lanes."""

from __future__ import annotations

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import carried_values, keep_results
from tracer.ir.passes.appends import appended, counters, varying_in

# The rows are made before the first step. So they may not be vast where an error could end the loop early.
_MOST_STEPS, _SHORT_ROW = 1 << 24, 4


def preallocate_lists(graph: Graph) -> None:
    for inner in list(graph.graphs()):
        # After Ctrl-C, a list has to be as long as the steps so far have made it.
        if any(node.op == "on_interrupt" for node in inner.nodes):
            continue
        nodes, inner.nodes = inner.nodes, []
        for node in nodes:
            after = Builder()
            if node.op == "for" and _only_counts_and_appends(node):
                _write_rows(Builder(inner), node, after)
            inner.nodes += [node, *after.graph.nodes]


def _gains(loop: Node) -> dict[dims.Symbol, Dim]:
    """The lengths of lists, each with what every step adds to it."""
    found = {s: x.next.node.attrs["dim"] - s.dim for s, x in counters(loop).items() if x.next.node}
    return {s: gain for s, gain in found.items() if varying_in(loop).isdisjoint(dims.symbols(gain))}


def _only_counts_and_appends(loop: Node) -> bool:
    pushes, lengths = appended(loop), counters(loop)
    if not pushes or len(pushes) + len({*lengths.values()}) != len(loop.outputs) or len(_gains(loop)) < len(lengths):
        return False
    limits = [_MOST_STEPS, *(size for value in loop.reads() for size in value.shape)]
    is_bounded = any(dims.proves(limit, loop.attrs["count"]) for limit in dict.fromkeys(limits))
    starts_known = all(x.initial.constant is not None for x in lengths.values())
    ops, sizes = loop.regions[0].op_counts(), [push.inputs[1].size for push in pushes.values()]
    is_small = all(dims.proves(_SHORT_ROW, n) or dims.proves(_MOST_STEPS, n * loop.attrs["count"]) for n in sizes)
    return is_bounded and starts_known and "callback" not in ops and (is_small or "assert" not in ops)


def _write_rows(before: Builder, loop: Node, after: Builder) -> None:
    (body,), index, count = loop.regions, loop.attrs["defines"], dims.maximum(loop.attrs["count"], 0)
    carried, pushes, lengths, gains = carried_values(loop), appended(loop), counters(loop), _gains(loop)
    firsts = {symbol: int(x.initial.constant) for symbol, x in lengths.items()}  # type: ignore[arg-type]
    head, tail = Builder(), Builder(body)
    before.source = after.source = head.source = tail.source = loop.source
    for symbol, x in lengths.items():
        _becomes(x.current, head.node("size", dim=firsts[symbol] + index.dim * gains[symbol]))
        _becomes(x.final, after.node("size", dim=firsts[symbol] + count * gains[symbol]))
    for position, push in pushes.items():
        piece, x = push.inputs[1], carried[position]
        loop.inputs += (before.broadcast_to(before.constant(0, piece.dtype), (count, *piece.shape)),)
        rows, row = tail.input(loop.inputs[-1].type), tail.reshape(piece, (1, *piece.shape))
        starts, steps = (index.dim, *[0] * piece.ndim), (1,) * row.ndim
        body.outputs.append(tail.emit("update_slice", rows, row, starts=starts, steps=steps))
        start = dims.substitute(push.attrs["start"], {**firsts, index: 0})
        _becomes(x.final, after.node("push", x.initial, before.extend(loop, rows.type), start=start))
    body.nodes = [*head.graph.nodes, *(node for node in body.nodes if node not in pushes.values())]
    keep_results(loop, range(len(carried), len(loop.outputs)))


def _becomes(value: Value, node: Node) -> None:
    """Makes `value` the result of a new node, so that what reads it need not change."""
    node.outputs, value.node = (value,), node
