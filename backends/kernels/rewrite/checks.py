"""Removes the checks that cannot fail and the wrapping of indices that cannot be negative, and gathers other checks.

    j = 0
    while j < len(x):
        x[j] = 0
        j += 2

Here `j` starts at 0 and grows by small steps, so it neither counts from the end of `x` nor overflows.
"""

from __future__ import annotations

from tracer.ir import dims
from tracer.ir.graph import BOOL, Graph, Node, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.passes.builtin.folding import drop_passing_check
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.passes.ranges import COMPARISONS, Range, Ranges, as_size, decided, drop_decided_condition
from tracer.ir.primitives import ELEMENTWISE, VIEWS, family

_DECIDED = (*COMPARISONS, "max", "min")
_PURE = {*ELEMENTWISE, *VIEWS, *family("reduction"), "gather", "constant", "size", "arange"}
_FURTHEST = 200
# Marks a loop whose work is that of a few passes over its arrays at most. Ctrl-C can wait for its end.
ENDS_SOON = "ends_soon"


def drop_needless_checks(graph: Graph) -> Graph:
    if "assert" not in graph.op_counts():
        return graph
    ranges, rules = Ranges(graph), Rules()
    known: dict[int, Range | None] = {}
    for node in graph.walk():
        if node.op == "while" and _sweeps_an_axis(node, ranges):
            node.attrs[ENDS_SOON] = True
        if node.op in _DECIDED and node.output.dtype == BOOL:
            # Copies of a node share its id.
            found = ranges[node.output]
            known[node.id] = found if known.get(node.id, found) == found else None

    @rules.on(*_DECIDED)
    def decide_by_ranges(b: Rewriter, node: Node) -> Value | None:
        return decided(b, node, known.get(node.id))

    rules.on("bitwise_and", "bitwise_or", "where")(drop_decided_condition)
    rules.on("assert")(drop_passing_check)
    return rewrite(graph, rules)


def gather_checks(graph: Graph) -> None:
    """Moves each check of an array's elements up to the one before it, so that a single sweep serves them all.

    `grid[i, j] + grid[i + 1, j]` has three. They keep their order, and pass nothing that has an effect.
    """
    for region in graph.graphs():
        nodes, checks, delayed = list[Node](), list[Node](), list[Node]()
        for node in region.nodes:
            if checks and node.op in _PURE and len(delayed) < _FURTHEST:
                delayed.append(node)
                continue
            is_check = _checks_elements(node)
            needed = _needed_by(node, delayed) if is_check else []
            # A gather from an empty array is safe only after its own check.
            if not is_check or any(x.op == "gather" for x in needed):
                nodes += [*checks, *delayed]
                checks, delayed, needed = [], [], []
            nodes += needed
            delayed = [x for x in delayed if x not in needed]
            (checks if is_check else nodes).append(node)
        region.nodes[:] = [*nodes, *checks, *delayed]


def _needed_by(reader: Node, nodes: list[Node]) -> list[Node]:
    read, needed = {*reader.inputs}, []
    for node in reversed(nodes):
        if node.output in read:
            read.update(node.inputs)
            needed.append(node)
    return needed[::-1]


def _checks_elements(node: Node) -> bool:
    """A check of sizes, in contrast, may be all that keeps a later view inside its array."""
    return node.op == "assert" and node.inputs[0].op in family("reduction")


def _sweeps_an_axis(loop: Node, ranges: Ranges) -> bool:
    """Whether each step of a loop moves an index of an array the same way."""
    nodes = loop.regions[0].nodes
    accesses = (node for node in nodes if node.op in ("slice", "update_slice"))
    places = [pair for node in accesses for pair in zip(node.attrs["starts"], node.inputs[0].shape)]
    positions = {start for start, size in places if dims.proves(start, 0) and dims.proves(size, start)}
    binds = (node for node in nodes if node.op == "bind" and node.attrs["defines"].dim in positions)
    indices = {_unwrapped(node.inputs[0]) for node in binds}
    for x in carried_values(loop):
        move = x.next.made_by("add", "subtract")
        step = move and move.inputs[0] is x.current and indices & {x.current, x.next} and ranges[move.inputs[1]]
        if step and (dims.proves(step.low, 1) or dims.proves(-1, step.high)):
            return True
    return False


def _unwrapped(index: Value) -> Value:
    """`i`, if the index is `where(i < 0, i + n, i)`."""
    choice = index.made_by("where")
    wrapped = choice and choice.inputs[1].made_by("add")
    is_wrap = choice and wrapped and wrapped.inputs[0] is choice.inputs[2] and as_size(wrapped.inputs[1]) is not None
    return choice.inputs[2] if choice and is_wrap else index
