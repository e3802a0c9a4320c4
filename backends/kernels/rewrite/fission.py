"""Takes the costly work that needs no earlier step out of a loop, into one that can have threads and vector lanes.

    for i in range(n):
        total += math.exp(x[i])

The terms are computed first, for a chunk of steps. They are still added one by one, so the sum is the same to the bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tracer.backends.kernels import costs
from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import can_speculate, carried_values, free_variables
from tracer.ir.primitives import NATIVE, ROUTINES, VIEWS, family
from tracer.ir.primitives.control import TOO_LARGE
from tracer.ir.splicing import NewSymbol, Splice, symbol_maker

_COSTLY, _FEWEST_STEPS, _CHUNK = 16, 32, 1 << 15
_IMMOVABLE = ROUTINES | NATIVE | family("host") | family("stack") | {"flatnonzero"}


_Body: TypeAlias = Callable[[Splice, list[Value], Dim], list[Value]]


class _Cut(NamedTuple):
    """A loop's body in two parts: `ahead` needs no earlier step, `behind` does, and `handed` passes between them."""

    ahead: list[Node]
    behind: list[Node]
    handed: list[Value]


def split_loops(graph: Graph, sizes: Sizes) -> None:
    new_symbol, pending = symbol_maker(graph), [graph]
    while pending:
        inner = pending.pop()
        nodes, inner.nodes = inner.nodes, []
        for node in nodes:
            is_recurrent = node.op == "for" and any(x.current.size == 1 for x in carried_values(node))
            cut = _cut(node, sizes) if is_recurrent and sizes(node.attrs["count"]) >= _FEWEST_STEPS else None
            if cut:
                pending.append(_split(node, cut, new_symbol))
            elif node.op != "for" or is_recurrent or not _is_scalar_code(node):
                # Otherwise this loop may take the lanes itself, which arrays inside it would prevent.
                pending += node.regions
            inner.nodes.append(node)


def _is_scalar_code(loop: Node) -> bool:
    return all(
        node.regions or node.op in ("update_slice", *VIEWS) or all(x.size == 1 for x in node.outputs)
        for node in loop.regions[0].walk()
    )


def _cost(node: Node, sizes: Sizes) -> float:
    if node.op == "cond" or (node.op == "while" and _needs_a_match(node.inputs[0])):
        return sum(_cost(inner, sizes) for x in node.regions for inner in x.nodes)
    if node.regions:
        return _COSTLY
    if node.op in family("reduction"):
        return sizes(node.inputs[0].size)
    # Cheap operations hide behind the wait for the step before, as those on integers do.
    return costs.operation(node.op) - 1 if node.outputs and node.output.dtype.kind == "f" else 0


def _needs_a_match(condition: Value) -> bool:
    """Whether the condition holds only where two numbers are equal. That is rare, so such a loop ends soon."""
    if branch := condition.made_by("cond"):
        sides = [region.outputs[branch.outputs.index(condition)] for region in branch.regions]
        return all(_needs_a_match(x) or (x.constant is not None and not x.constant) for x in sides)
    both = condition.made_by("bitwise_and")
    return any(map(_needs_a_match, both.inputs)) if both else condition.op == "equal"


def _stops_python(node: Node) -> bool:
    """Whether the node is a check at which Python would raise too.

    The check for an int that outgrows 64 bits is not one: Python would go on to the later steps.
    """
    return node.op == "assert" and TOO_LARGE not in node.attrs["message"]


def _cut(loop: Node, sizes: Sizes) -> _Cut | None:
    (body,) = loop.regions
    if any(node.op in _IMMOVABLE for node in body.walk()):
        return None
    late: set[Value | Symbol | None] = {*body.inputs}
    spent: dict[Value | Symbol | None, float] = {}
    ahead: list[Node] = []
    behind: list[Node] = []
    needed: list[Value | Symbol] = [*body.outputs]
    is_guarded = False
    for node in body.nodes:
        reads = [x for some in free_variables([node]) for x in some]
        if not late.isdisjoint(reads) or (is_guarded and node.op != "assert" and not can_speculate(node)):
            late.update(node.outputs, [node.defines])
            behind.append(node)
            needed += reads
            is_guarded |= any(map(_stops_python, Graph(nodes=[node]).walk()))
            continue
        # What is cheap is simply done in both loops.
        cost = _cost(node, sizes) + max((spent.get(x, 0) for x in reads), default=0)
        spent.update(dict.fromkeys([*node.outputs, node.defines] if node.defines else node.outputs, cost))
        ahead.append(node)
        behind += [node] * (cost < _COSTLY and node.op != "assert")
    # Past the step at which a check fails, a `while` might never end.
    if is_guarded and any(node.op == "while" for node in Graph(nodes=ahead).walk()):
        return None
    costly = [x for x in dict.fromkeys(needed) if spent.get(x, 0) >= _COSTLY]
    handed = [x for x in costly if isinstance(x, Value) and x.size == 1]
    if not handed or len(handed) != len(costly):
        return None
    # A cheap node that holds a check would stay in the second loop although nothing there reads it.
    wanted, repeated = set[Value | Symbol | None](body.outputs), set(ahead)
    for node in reversed(behind[:]):
        if node in repeated and wanted.isdisjoint([*node.outputs, node.defines]):
            behind.remove(node)
        else:
            wanted.update(x for some in free_variables([node]) for x in some)
    return _Cut(ahead, behind, handed)


def _split(loop: Node, cut: _Cut, new_symbol: NewSymbol) -> Graph:
    """Turns the loop into one over chunks of steps, each with two inner loops. Returns the body of the serial one."""
    (body,), count, b = loop.regions, loop.attrs["count"], Builder()
    b.source, chunks = loop.source, 1 if dims.proves(_CHUNK, count) else (count + (_CHUNK - 1)) // _CHUNK
    chunk = new_symbol("run", 0, chunks - 1)
    first: Dim = 0 if chunks == 1 else chunk.dim * _CHUNK
    steps = dims.maximum(dims.minimum(count - first, _CHUNK), 0)

    def add_loop(initial: Sequence[Value], fill: _Body) -> Node:
        index = new_symbol("i", 0, steps - 1)
        with b.region() as region:
            splice = Splice(b, new_symbol, {loop.attrs["defines"]: first + index.dim})
            region.outputs = fill(splice, [b.input(value.type) for value in initial], index.dim)
        return b.node("for", *initial, regions=[region], count=steps, defines=index)

    def compute(splice: Splice, arrays: list[Value], index: Dim) -> list[Value]:
        results = splice.inline(Graph((), cut.ahead, cut.handed), ())
        return [
            b.emit("update_slice", x, b.reshape(y, (1,)), starts=(index,), steps=(1,)) for x, y in zip(arrays, results)
        ]

    def consume(splice: Splice, carried: list[Value], index: Dim) -> list[Value]:
        given = [
            b.reshape(b.emit("slice", x, starts=(index,), steps=(1,), shape=(1,)), y.shape)
            for x, y in zip(terms, cut.handed)
        ]
        return splice.inline(Graph([*body.inputs, *cut.handed], cut.behind, body.outputs), [*carried, *given])

    carried = [b.input(value.type) for value in body.inputs]
    terms = add_loop([b.broadcast_to(b.constant(0, x.dtype), (steps,)) for x in cut.handed], compute).outputs
    in_order = add_loop(carried, consume)
    b.graph.outputs = list(in_order.outputs)
    loop.regions, loop.attrs = (b.graph,), {"count": chunks, "defines": chunk}
    return in_order.regions[0]
