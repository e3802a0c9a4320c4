"""Writes out the steps of loops that add one term after another to a large array, so that several fuse in one pass.

for k in range(9):
    out += weights[k] * x[k : k + n]
"""

from __future__ import annotations

from collections.abc import Sequence

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.target import Target
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim
from tracer.ir.graph import Graph, IRError, Node, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.passes.builtin.shapes import read_what_was_written
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.primitives import ELEMENTWISE, VIEWS, family
from tracer.ir.splicing import NewSymbol, Splice, symbol_maker

_ALLOWED = ELEMENTWISE | VIEWS | family("source") | {"update_slice", "assert"}
# Operations on arrays: in all the steps of a loop that is written out whole, and in those that share a pass otherwise.
_MOST_IN_WHOLE, _MOST_IN_PART, _MOST_STEPS_IN_PART = 64, 24, 8


def unroll_accumulations(graph: Graph, sizes: Sizes, target: Target) -> Graph:
    if not any(node.op == "for" and _steps_per_pass(node, sizes, target) > 1 for node in graph.walk()):
        return graph
    rules, new_symbol, unrolled = Rules(), symbol_maker(graph), set[int]()

    @rules.on("for")
    def unroll(b: Rewriter, loop: Node) -> Sequence[Value] | None:
        if loop.id in unrolled or (steps := _steps_per_pass(loop, sizes, target)) < 2:
            return None
        try:
            written_out = _written_out(loop, steps, new_symbol)
        except (IRError, ZeroDivisionError):
            # Some step makes no sense, and its check is going to fail.
            return None
        unrolled.update(node.id for node in written_out.walk())
        return b.inline(written_out, [])

    @rules.on("slice")
    def pass_window_on(b: Rewriter, node: Node) -> Value | Sequence[Value] | None:
        return read_what_was_written(b, node) if node.id in unrolled else None

    @rules.on("update_slice")
    def skip_replaced_write(b: Rewriter, node: Node) -> Value | None:
        earlier = node.inputs[0].made_by("update_slice")
        if node.id not in unrolled or not earlier or _window(earlier) != _window(node):
            return None
        return b.emit("update_slice", earlier.inputs[0], node.inputs[1], **node.attrs)

    return rewrite(graph, rules)


def _window(node: Node) -> tuple[object, ...]:
    part = node.output if node.op == "slice" else node.inputs[1]
    return node.attrs["starts"], node.attrs["steps"], part.shape


def _steps_per_pass(loop: Node, sizes: Sizes, target: Target) -> int:
    (body,), count = loop.regions, loop.attrs["count"]
    largest = max((sizes(value.size) * value.dtype.itemsize for value in body.inputs), default=0)
    if not isinstance(count, int) or largest < target.l1_bytes or not _is_pointwise(loop):
        return 1
    operations = max(1, sum(node.op in ELEMENTWISE and bool(node.output.shape) for node in body.nodes))
    return count if count * operations <= _MOST_IN_WHOLE else min(_MOST_STEPS_IN_PART, _MOST_IN_PART // operations)


def _is_pointwise(loop: Node) -> bool:
    """Whether an element of a carried array is needed only for that same element in the next step."""
    (body,) = loop.regions
    carried = {x.current for x in carried_values(loop) if x.current.shape}
    windows: set[tuple[object, ...]] = set()
    for node in body.nodes:
        if node.op not in _ALLOWED:
            return False
        if node.op == "update_slice" or not carried.isdisjoint(node.inputs):
            if node.op in ("slice", "update_slice") and loop.defines not in node.symbols():
                windows.add(_window(node))
            elif node.op not in ELEMENTWISE:
                return False
            carried.add(node.output)
    return len(windows) <= 1


def _written_out(loop: Node, steps: int, new_symbol: NewSymbol) -> Graph:
    b, (body,), count = Builder(), loop.regions, loop.attrs["count"]

    def run(values: Sequence[Value], first: Dim, steps: int) -> list[Value]:
        for step in range(steps):
            values = Splice(b, new_symbol, {loop.attrs["defines"]: first + step}).inline(body, values)
        return list(values)

    values, passes = list(loop.inputs), count // steps if count >= 2 * steps else 0
    if passes:
        index = new_symbol("pass", 0, passes - 1)
        with b.region() as region:
            region.outputs = run([b.input(value.type) for value in values], index.dim * steps, steps)
        values = list(
            b.add(Node("for", loop.inputs, {"count": passes, "defines": index}, (region,), loop.source)).outputs
        )
    b.graph.outputs = run(values, passes * steps, count - passes * steps)
    return b.graph
