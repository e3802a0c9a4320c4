"""Decides which values are stored, and which are computed where they are read.

One sweep from the results back to the inputs. When a node is reached, every read of it is known: by which stage, at
which index, inside which loops. It is stored if it has to be, or if computing it at each read would cost more.
"""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tracer.backends.kernels import costs, indexing
from tracer.backends.kernels.indexing import VIEWS, Index
from tracer.backends.kernels.rewrite.reductions import FEW_RESULTS
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.analysis import defined_in
from tracer.ir.primitives import ELEMENTWISE, NATIVE, ROUTINES, family

REDUCING = family("reduction") | family("search")
UPDATES = family("update") | {"push"}
SCANS = family("scan") | {"flatnonzero"}
SOURCES = family("source") | {"new_stack"}
# These run as steps of their own, on stored operands.
CALLS_PYTHON = ROUTINES | {"callback"}
_STEPS = family("control") | CALLS_PYTHON | NATIVE | {"matmul", "assert", "bind"}

# Limits on the code of one stage, since LLVM's time grows faster than the size of a loop's body.
_MOST_OPERATIONS, _MOST_RESULTS, _MOST_READS, _MOST_CUTS = 300, 8, 12, 8
# Storing what need not be costs little, so a size that only the data decide is taken to be on the small side.
_CAUTION, _FAR_LARGER = 4, 8


@dataclass(eq=False)
class Stage:
    """Loops over `shape` that store `results`. An update or a scan has a stage to itself, as its `writer`."""

    position: int
    shape: Shape
    results: list[Value]
    writer: Node | None = None
    fused: list[Node] = field(default_factory=list)
    cuts: set[tuple[Symbol, dims.Dim]] = field(default_factory=set)
    # Why it was not fused into what reads it, unless a step or the caller needs its results in memory.
    reason: str | None = None


class _Read(NamedTuple):
    stage: Stage
    element: Index
    loops: tuple[Symbol, ...]  # Outermost first. An unrolled variable is not a loop.

    def at(self, index: Index) -> _Read:
        return _Read(self.stage, index, self.loops)


def matmul_operand(value: Value, other: Value) -> tuple[Value, bool]:
    """The stored value that onnxruntime can multiply in place of `value`, and whether it must transpose it."""
    spread = value.made_by("broadcast_to")
    if spread and spread.inputs[0].shape[-2:] == value.shape[-2:] and other.shape[:-2] == value.shape[:-2]:
        value = spread.inputs[0]
    turn, rank = value.made_by("transpose"), value.ndim
    if turn and turn.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2):
        return turn.inputs[0], True
    return value, False


def matmul_operands(node: Node) -> list[tuple[Value, bool]]:
    left, right = node.inputs
    second = matmul_operand(right, left)
    return [matmul_operand(left, second[0]), second]


def _is_partial_result(copy: Value) -> bool:
    return copy.node is not None and view_chain(copy.node.inputs[0])[-1].op in REDUCING


def view_chain(value: Value, stored: Container[Value] = ()) -> list[Value]:
    """`value`, the value that it is a view of, and so on, up to one that is no view or is in `stored`."""
    chain = [value]
    while chain[-1] not in stored and (view := chain[-1].made_by(*VIEWS)):
        chain.append(view.inputs[0])
    return chain


def captured(node: Node) -> list[Value]:
    """What the regions of a node read from outside."""
    own = {value for region in node.regions for graph in region.graphs() for value in defined_in(graph)}
    return [value for value in dict.fromkeys(node.reads()[len(node.inputs) :]) if value not in own]


@functools.lru_cache(maxsize=1024)
def _symbols_in(index: Index) -> tuple[frozenset[Symbol], frozenset[Symbol]]:
    """The loop variables of an index, and its other symbols."""
    symbols = dims.symbols(*index)
    own = frozenset(filter(indexing.is_loop_variable, symbols))
    return own, symbols - own


def _is_one_number(value: Value) -> bool:
    origin = view_chain(value)[-1]
    return origin.op in ("constant", "size") and not origin.shape


def _positions(graph: Graph) -> set[Value]:
    """The values that are sums of multiples of ranges. As indices they become strides, so they are never stored."""
    found: set[Value] = set()
    for node in graph.nodes:
        if node.op == "arange":
            found.add(node.output)
        elif node.op in VIEWS or node.op in ("add", "subtract", "multiply"):
            arrays = [x for x in node.inputs if not _is_one_number(x)]
            if arrays and found.issuperset(arrays) and (node.op != "multiply" or len(arrays) == 1):
                found.add(node.output)
    return found


class Fused(NamedTuple):
    """The stages of a graph, the nodes that are steps of their own, and the position of each value's last read."""

    steps: list[tuple[int, Stage | Node]]
    last_read: dict[Value, int]


def fuse(
    graph: Graph,
    sizes: costs.Sizes,
    target: Target,
    generates_product: Callable[[Node], bool],
    stored: Container[Value],
) -> Fused:
    """Groups the nodes of one graph into stages. `stored` has the values that are in memory already.

    The caller plans the graph's regions. What those read from this graph is stored.
    """
    return _Fusion(graph, sizes, target, generates_product, stored).run()


class _Fusion:
    def __init__(
        self,
        graph: Graph,
        sizes: costs.Sizes,
        target: Target,
        generates_product: Callable[[Node], bool],
        stored: Container[Value],
    ) -> None:
        self._graph, self._sizes, self._target = graph, sizes, target
        self._generates_product, self._stored = generates_product, stored
        # For each value, its reads, and the share of the loops' iterations in which each happens.
        self._reads: dict[Value, dict[_Read, float]] = defaultdict(dict)
        self._needed_at: dict[Value, int] = {}
        self._overwritten_at: dict[Value, int] = {}
        self._last_read: dict[Value, int] = {}
        self._joinable: dict[Shape, Stage] = {}
        self._computed: dict[Symbol, frozenset[Symbol]] = {}
        self._own = defined_in(graph)
        self._weights, self._positions = self._weigh(), _positions(graph)

    def run(self) -> Fused:
        steps: list[tuple[int, Stage | Node]] = []
        self._need(self._graph.outputs, len(self._graph.nodes))
        for position, node in reversed(list(enumerate(self._graph.nodes))):
            if node.op in _STEPS:
                self._plan_step(node, position)
                steps.append((position, node))
            elif node.op in UPDATES | SCANS:
                steps.append((position, self._plan_alone(node, position)))
            elif node.op != "new_stack" and (node.op != "constant" or not node.output.shape):
                steps += [(position, stage) for stage in self._plan(node, position)]
        # What a region needs from the graphs around it is stored there, unless it is a view or costs nothing.
        for value, position in list(self._last_read.items()):
            if value not in self._own:
                for source in view_chain(value, self._stored):
                    self._note_read(source, position)
        return Fused(steps[::-1], self._last_read)

    def _note_read(self, value: Value, position: int) -> None:
        self._last_read[value] = max(position, self._last_read.get(value, 0))

    def _need(self, values: Iterable[Value], position: int) -> None:
        for value in values:
            self._needed_at[value] = position
            self._note_read(value, position)

    def _plan_step(self, node: Node, position: int) -> None:
        # An own product reads views where they lie, as a region does.
        stored, viewed = list(node.inputs), captured(node)
        if node.op == "matmul":
            is_own = self._generates_product(node)
            stored, viewed = ([], stored) if is_own else ([value for value, _ in matmul_operands(node)], [])
        self._need(stored, position)
        for value in viewed:
            chain = view_chain(value, self._stored)
            if node.regions and self._is_worth_taking_out(chain, node):
                chain = [value]
            for source in chain:
                self._note_read(source, position)
            if chain[-1].op not in SOURCES:
                self._need(chain[-1:], position)
        if node.regions:
            self._overwritten_at.update((value, position) for value in node.reads())
        # A result moved past a step would outlive its operands' kernel, or be computed before its size is known.
        self._joinable.clear()

    def _is_worth_taking_out(self, chain: list[Value], step: Node) -> bool:
        """Whether a loop or branch that reads a piece of an array should get a copy of that piece.

        If it read the piece in place while writing to the array, the whole array would have to be copied.
        """
        piece, whole = chain[0], chain[-1]
        if piece.op == "read_stack" or piece not in self._own or whole.op in SOURCES:
            return False
        if self._sizes(piece.size) >= self._room(whole):
            return False
        writers = (node for node in Graph(nodes=[step]).walk() if node.op in UPDATES or node.regions)
        return piece.size == 1 or any(
            x in chain for node in writers for x in node.inputs[: None if node.regions else 1]
        )

    def _plan_alone(self, node: Node, position: int) -> Stage:
        swept = node.inputs[0 if node.op in SCANS else 1]
        stage = Stage(position, swept.shape, [node.output], node, [node])
        read = self._whole(stage)
        if node.op in SCANS:
            along = dims.symbols(read.element[indexing.reduced_axis(node)])
            read = read._replace(loops=(*(v for v in read.loops if v not in along), *along))
        else:
            self._need(node.inputs[:1], position)
            self._overwritten_at[node.inputs[0]] = position
            self._joinable.clear()
            for indices in node.inputs[2:]:
                self._add(indices, read.at(read.element[node.attrs["axis"] :][: indices.ndim]), 1)
        self._add(swept, read, 1)
        return stage

    def _plan(self, node: Node, position: int) -> list[Stage]:
        value, opened = node.output, []
        reads = self._reads.pop(value, {})
        reason = self._why_store(node, reads) if reads and value not in self._needed_at else None
        if value in self._needed_at or reason:
            stage = self._joinable.get(value.shape)
            if stage and self._can_join(stage, value, reads):
                stage.results.append(value)
            else:
                stage = self._joinable[value.shape] = Stage(position, value.shape, [value], reason=reason)
                opened.append(stage)
            reads = {self._whole(stage): 1}
        for read, share in reads.items():
            read.stage.fused += [node] * (node.op not in VIEWS and node.op not in SOURCES)
            self._pass_on(node, read, share)
        return opened

    def _whole(self, stage: Stage) -> _Read:
        index = indexing.identity_index(stage.shape)
        looped = index[: len(index) - len(indexing.short_axes(stage.shape))]
        return _Read(stage, index, tuple(symbol for i in looped if (symbol := dims.as_symbol(i))))

    def _can_join(self, stage: Stage, value: Value, reads: dict[_Read, float]) -> bool:
        whole = self._whole(stage)
        return (
            len(stage.results) < _MOST_RESULTS
            and len(stage.fused) < _MOST_OPERATIONS
            and value.op != "concatenate"
            and (value.op != "copy" or _is_partial_result(value))
            and self._needed_at.get(value, math.inf) > stage.position
            # A sum over all of the partial results looks like a read in step with the stage.
            and all(read.stage.position > stage.position or (read == whole and value.op != "copy") for read in reads)
        )

    def _add(self, value: Value, read: _Read, share: float) -> None:
        read = _Read(read.stage, read.element, self._enclosing(read))
        self._note_read(value, read.stage.position)
        self._reads[value][read] = max(share, self._reads[value].get(read, 0))

    def _variables(self, index: Index) -> frozenset[Symbol]:
        own, others = _symbols_in(index)
        return own.union(*(self._computed.get(symbol, ()) for symbol in others)) if others else own

    def _enclosing(self, read: _Read) -> tuple[Symbol, ...]:
        """The loops around a read once it is hoisted out of those that it does not depend on."""
        variables, loops = self._variables(read.element), read.loops
        while loops and loops[-1] not in variables:
            loops = loops[:-1]
        return loops

    def _count(self, read: _Read) -> int:
        unrolled = self._variables(read.element).difference(read.loops)
        return self._sizes(dims.product(map(indexing.extent, (*read.loops, *unrolled))))

    def _pass_on(self, node: Node, read: _Read, share: float) -> None:
        index = read.element
        if node.op in ELEMENTWISE:
            for operand in node.inputs:
                self._add(operand, read.at(index if operand.shape else ()), share)
        elif node.op in VIEWS:
            self._add(node.inputs[0], read.at(indexing.through_view(node, index)), share)
        elif node.op in REDUCING:
            axis = indexing.reduced_axis(node)
            length = node.inputs[0].shape[axis]
            variable = indexing.loop_variable(length, self._variables(index))
            loops = read.loops if indexing.is_short_reduction(length) else (*read.loops, variable)
            self._add(node.inputs[0], _Read(read.stage, indexing.inserted(index, axis, variable.dim), loops), share)
        elif node.op == "concatenate":
            axis = node.attrs["axis"]
            for part, (start, end) in zip(node.inputs, indexing.parts(node)):
                if not (dims.proves(index[axis], end) or dims.proves(start - 1, index[axis])):
                    fraction = self._sizes(end - start) / self._sizes(node.output.shape[axis])
                    shifted = indexing.replaced(index, axis, index[axis] - start)
                    self._add(part, read.at(shifted), share * fraction)
        elif node.op == "gather":
            (source, *indices), axis = node.inputs, node.attrs["axis"]
            picking = index[axis : axis + indices[0].ndim]
            positions = [indexing.computed_position((id(x), picking), n) for x, n in zip(indices, source.shape[axis:])]
            for operand, position in zip(indices, positions):
                self._add(operand, read.at(picking), share)
                self._computed[position] = self._variables(picking)
            picked = (*index[:axis], *(position.dim for position in positions), *index[axis + len(picking) :])
            self._add(source, read.at(picked), share)

    def _why_store(self, node: Node, reads: dict[_Read, float]) -> str | None:
        value = node.output
        if node.op in SOURCES:
            return None
        if node.op == "copy":
            return "it is a copy, or the partial results of a long reduction"
        if self._read_after_overwrite(node, reads):
            return "what it reads is overwritten before it is used"
        if node.op in VIEWS or value in self._positions:
            return None
        if len(reads) > _MOST_READS or any(len(read.stage.fused) > _MOST_OPERATIONS for read in reads):
            return "one loop would hold too much code"
        if node.op == "concatenate" and not all(self._can_cut(node, read) for read in reads):
            return "its parts cannot be told apart where it is read"
        size, weight = self._sizes(value.size), self._weights[value]
        is_worth_threads = node.op in REDUCING and size * weight > self._target.threaded_reduction_work
        if is_worth_threads and any(self._is_serial(r, value) for r in reads):
            return "the reduction would otherwise run on one thread"
        evaluations = sum(self._count(read) * share for read, share in reads.items())
        if not self._sizes.is_known(value.size) and any(self._may_repeat(read, value) for read in reads):
            size //= _CAUTION
        if (evaluations - size) * weight > size * costs.memory(size, value.dtype, self._target) + evaluations:
            return f"it would otherwise be computed {evaluations / max(size, 1):,.0f} times over"
        return None

    def _may_repeat(self, read: _Read, value: Value) -> bool:
        """Whether a read might compute `value` many times over: its loops depend on other sizes than the value does."""
        sizes = dims.symbols(*map(indexing.extent, read.loops))
        is_direct = all(dims.linear(position, variable) for position in read.element for variable in read.loops)
        is_a_part = not sizes and is_direct and _symbols_in(read.element)[0].issuperset(read.loops)
        return dims.symbols(value.size) != sizes and not is_a_part

    def _read_after_overwrite(self, node: Node, reads: dict[_Read, float]) -> bool:
        """Whether a small piece of an array, if it were read late, would force a write to copy the whole array."""
        last, size = (
            max((read.stage for read in reads), key=lambda stage: stage.position),
            self._sizes(node.output.size),
        )
        # Read by the write itself, it would force that to go through a temporary array.
        until = last.position + (node.op == "slice" and _FAR_LARGER * size <= self._sizes(dims.product(last.shape)))
        stacks = [x for x in view_chain(node.output)[-1:] if x.type.is_stack and node.op == "slice"]
        viewed = [y for x in node.inputs if _FAR_LARGER * size <= self._sizes(x.size) for y in view_chain(x)]
        sources = (*node.inputs, *viewed, *stacks)
        return any(self._overwritten_at.get(x, until) < until and size < self._room(x) for x in sources)

    def _room(self, value: Value) -> float:
        return math.inf if value.type.is_stack else self._sizes(value.size)

    def _is_serial(self, read: _Read, value: Value) -> bool:
        """Whether a reduction that is fused into this read would run on one thread, or in full on every thread."""
        outer = [v for v in read.loops if v in dims.symbols(*indexing.identity_index(read.stage.shape))]
        few = math.prod(self._sizes(indexing.extent(variable)) for variable in outer) < FEW_RESULTS
        return few and self._sizes(value.size) != self._sizes(dims.product(read.stage.shape))

    def _can_cut(self, node: Node, read: _Read) -> bool:
        """Whether the stage's loops can be cut where the parts of a concatenation meet. Notes the cuts if so."""
        position = read.element[node.attrs["axis"]]
        if isinstance(position, int):
            return True
        found = indexing.unit_step(position)
        if not found or (read.stage.writer and read.stage.writer.op not in ("update_slice", "push")):
            return False
        variable, _, rest = found
        if variable not in read.loops and indexing.is_short_reduction(indexing.extent(variable)):
            return True
        own = self._whole(read.stage).loops
        cuts = read.stage.cuts | {(variable, end - rest) for _, end in indexing.parts(node)[:-1]}
        if variable not in own or read.loops != own[: len(read.loops)] or len(cuts) > _MOST_CUTS:
            return False
        read.stage.cuts = cuts
        return True

    def _weigh(self) -> dict[Value, float]:
        """Estimates what one element of each value costs, if none of the values before it is stored."""
        users = Counter(value for node in self._graph.nodes for value in set(node.inputs))
        weights: dict[Value, float] = defaultdict(lambda: 1)
        for node in self._graph.nodes:
            operands = [max(1, weights[x] / users[x]) if x.shape else 0 for x in set(node.inputs)]
            if node.op in ELEMENTWISE and node.op != "copy":
                weights[node.output] = costs.operation(node.op) + sum(operands)
            elif node.op in REDUCING:
                length = self._sizes(node.inputs[0].shape[indexing.reduced_axis(node)])
                weights[node.output] = length * (1 + operands[0])
            elif node.op == "gather":
                weights[node.output] = 4 + sum(operands)
            elif node.op in ("reshape", "transpose", "slice", "concatenate"):
                weights[node.output] = max(operands)
        return weights
