"""Finds the lists that a loop only appends to, by as much in every step."""

from __future__ import annotations

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Node
from tracer.ir.passes.analysis import Carried, carried_values, readers_in


def varying_in(loop: Node) -> set[Symbol | None]:
    return {loop.defines, *(node.defines for node in loop.regions[0].walk())}


def counters(loop: Node) -> dict[Symbol, Carried]:
    """The carried numbers that a step takes as sizes, and leaves as sizes."""
    carried = {x.current: x for x in carried_values(loop) if x.next.op == "size"}
    binds = (node for node in loop.regions[0].nodes if node.op == "bind" and node.inputs[0] in carried)
    return {node.attrs["defines"]: carried[node.inputs[0]] for node in binds}


def appended(loop: Node) -> dict[int, Node]:
    """By position among the carried values: the push, where each step only adds as much just after the last."""
    stacks = [(position, x) for position, x in enumerate(carried_values(loop)) if x.current.type.is_stack]
    if not stacks:
        return {}
    following = {symbol: x.next.node.attrs["dim"] for symbol, x in counters(loop).items() if x.next.node}
    following |= {loop.defines: loop.defines.dim + 1} if loop.defines else {}
    readers, varying, found = readers_in(loop.regions[0]), varying_in(loop), {}
    for position, x in stacks:
        push = x.next.made_by("push")
        if push and readers[x.current] == [push] and readers[x.next] == [None] and not push.attrs.get("keeps_rest"):
            start, piece = push.attrs["start"], push.inputs[1]
            is_steady = varying.isdisjoint(dims.symbols(*piece.shape) | dims.symbols(start).difference(following))
            if is_steady and dims.substitute(start, following) - start == piece.size:
                found[position] = push
    return found
