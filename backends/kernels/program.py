"""Orders a graph's stages into kernels and the matrix products between them, and gives values their buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tracer.backends.kernels import fusion, indexing, tuning
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.fusion import Stage
from tracer.backends.kernels.nests import build_nests, copy_nest
from tracer.backends.kernels.prepare import prepare
from tracer.backends.kernels.terms import Buffer, Nest, reachable
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import Array, Graph, Node, Value

# The parameter that holds the address of the Python function that serves callbacks.
HOSTS = Symbol("hosts address")


@dataclass(eq=False)
class Allocate:
    buffer: Buffer


@dataclass(eq=False)
class Action:
    """A node that is not loops over elements, on the buffers of its operands and then its results."""

    node: Node
    operands: list[Buffer]
    blocks: list[list[Statement]] = field(default_factory=list)


@dataclass(eq=False)
class MatrixProduct:
    node: Node
    operands: list[Buffer]
    transposed: list[bool]
    result: Buffer


@dataclass(eq=False)
class Grow:
    """Makes room in a stack for `size` elements, or with a `source`, for a copy of that stack."""

    buffer: Buffer
    size: Dim = 0
    source: Buffer | None = None


@dataclass(eq=False)
class Swap:
    operands: list[Buffer]


Statement: TypeAlias = Nest | Allocate | Action | Grow | Swap
# From this size on, a loop's next array takes the place of its last one by a swap, not a copy.
_FEWEST_SWAPPED = 512


def flattened(block: Sequence[Statement]) -> Iterator[Statement]:
    pending = list(reversed(block))
    while pending:
        yield (statement := pending.pop())
        if isinstance(statement, Action):
            pending += [inner for body in reversed(statement.blocks) for inner in reversed(body)]


def buffers_of(statement: Statement) -> list[Buffer]:
    if isinstance(statement, Nest):
        return statement.buffers()
    if isinstance(statement, Grow) and statement.source:
        return [statement.buffer, statement.source]
    return [statement.buffer] if isinstance(statement, Allocate | Grow) else statement.operands


def symbols_of(statement: Statement) -> frozenset[Symbol]:
    if isinstance(statement, Nest):
        return frozenset(statement.symbols())
    if isinstance(statement, Grow):
        return dims.symbols(statement.size)
    count = statement.node.attrs.get("count", 0) if isinstance(statement, Action) else 0
    return dims.symbols(count, *(size for buffer in buffers_of(statement) for size in buffer.shape))


@dataclass(eq=False)
class Kernel:
    """One custom operator. It reads `inputs`, and makes `outputs` for later steps or for the caller."""

    block: list[Statement]
    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    # Symbols that an earlier kernel bound, and where it left them.
    inherited: dict[Symbol, Buffer] = field(default_factory=dict)
    passes_token: bool = True


@dataclass
class Program:
    steps: list[Kernel | MatrixProduct]
    inputs: list[Buffer]
    constants: dict[Buffer, Array]
    outputs: list[Buffer]
    # The symbols whose values the caller supplies, in order.
    parameters: list[Symbol]
    summary: list[Stage | Node]


def plan(graph: Graph, sizes: Sizes, strides: Mapping[int, Shape], donated: Mapping[int, int]) -> Program:
    """`strides` describes the inputs that are not in C order. `donated` maps an input to the output that it becomes."""
    return _Planner(sizes).program(prepare(graph, sizes), strides, donated)


class _Planner:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._stored: dict[Value, Buffer] = {}
        self._steps: list[Kernel | MatrixProduct] = []
        self._summary: list[Stage | Node] = []
        self._donated: set[Buffer] = set()

    def program(self, graph: Graph, strides: Mapping[int, Shape], donated: Mapping[int, int]) -> Program:
        inputs = [Buffer(x.dtype, x.shape, strides.get(position, ())) for position, x in enumerate(graph.inputs)]
        self._stored.update(zip(graph.inputs, inputs))
        self._donated = {inputs[position] for position in donated}
        constants = {}
        for node in graph.walk():
            if node.op == "constant" and node.output.shape:
                buffer = self._stored[node.output] = Buffer(node.output.dtype, node.output.shape)
                constants[buffer] = node.attrs["value"]
        block = self._block(graph, set(self._donated), is_top=True)
        outputs = self._deliver(
            block, graph.outputs, {out: inputs[i] for i, out in donated.items()}, [*inputs, *constants]
        )
        self._close(block)
        self._connect(outputs)
        symbols = dims.symbols(*(dim for buffer in inputs for dim in (*buffer.shape, *buffer.strides)))
        hosts = [HOSTS] * ("callback" in graph.op_counts())
        return Program(self._steps, inputs, constants, outputs, [*sorted(symbols, key=str), *hosts], self._summary)

    def _deliver(
        self, block: list[Statement], values: list[Value], homes: dict[int, Buffer], given: list[Buffer]
    ) -> list[Buffer]:
        """A buffer of its own for each result, or the input that was donated for it."""
        found = [self._held(block, value) for value in values]
        outputs: list[Buffer] = []
        for position, buffer in enumerate(found):
            shared = buffer in given or buffer in outputs
            outputs.append(homes.get(position) or (self._copied(block, buffer) if shared else buffer))
        self._move(block, [found[position] for position in homes], list(homes.values()))
        return outputs

    def _close(self, block: list[Statement]) -> None:
        if block:
            self._steps.append(Kernel(block[:]))
            block.clear()

    def _connect(self, outputs: list[Buffer]) -> None:
        """Finds which buffers pass from step to step."""
        maker: dict[Buffer, Kernel] = {}
        bound: dict[Symbol, Buffer] = {}
        for step in self._steps:
            used = step.operands if isinstance(step, MatrixProduct) else self._connect_kernel(step, maker, bound)
            outputs = [*outputs, *used]
        for buffer in dict.fromkeys(outputs):
            if buffer in maker:
                maker[buffer].outputs.append(buffer)
        for last in [step for step in self._steps if isinstance(step, Kernel)][-1:]:
            last.passes_token = not last.outputs

    def _connect_kernel(self, kernel: Kernel, maker: dict[Buffer, Kernel], bound: dict[Symbol, Buffer]) -> list[Buffer]:
        statements = list(flattened(kernel.block))
        mentioned = frozenset().union(*map(symbols_of, statements))
        kernel.inherited = {symbol: buffer for symbol, buffer in bound.items() if symbol in mentioned}
        maker.update((s.buffer, kernel) for s in statements if isinstance(s, Allocate))
        for action in kernel.block:
            if isinstance(action, Action) and action.node.op == "bind":
                bound[action.node.attrs["defines"]] = action.operands[0]
        used = [*kernel.inherited.values(), *(buffer for s in statements for buffer in buffers_of(s))]
        kernel.inputs = [buffer for buffer in dict.fromkeys(used) if maker.get(buffer) is not kernel]
        return kernel.inputs

    def _block(self, graph: Graph, owned: set[Buffer], is_top: bool = False) -> list[Statement]:
        """The statements of a graph. It may overwrite a buffer in `owned` once it has read it for the last time."""
        block: list[Statement] = []
        steps, last_read = fusion.fuse(graph, self._sizes)
        # A stack cannot pass from one kernel to the next.
        stacks: list[Value] = []
        for position, step in steps:
            self._summary.append(step)
            node = step.writer if isinstance(step, Stage) else step
            stacks += [value for value in (node.outputs if node else ()) if value.type.is_stack]
            spare = {
                buffer
                for value in (map(fusion.viewed, node.reads()) if node else ())
                if (buffer := self._stored.get(value)) in owned and last_read.get(value, 0) <= position
            }
            if node and node.inputs and last_read.get(node.inputs[0], 0) <= position:
                spare |= owned & {self._stored.get(node.inputs[0])}
            if isinstance(step, Stage):
                owned.update(self._stage(block, step, spare))
            elif step.op == "matmul" and is_top and not any(last_read.get(x, 0) >= position for x in stacks):
                self._matrix_product(block, step)
                owned.intersection_update(self._donated)
            else:
                owned.update(self._action(block, step, spare))
        return block

    def _new(self, block: list[Statement], like: Value | Buffer) -> Buffer:
        buffer = Buffer(like.dtype, like.shape, is_stack=(like.type if isinstance(like, Value) else like).is_stack)
        block.append(Allocate(buffer))
        return buffer

    def _copied(self, block: list[Statement], source: Buffer) -> Buffer:
        target = self._new(block, source)
        self._copy(block, source, target)
        return target

    def _copy(self, block: list[Statement], source: Buffer, target: Buffer) -> None:
        if source.is_stack:
            block.append(Grow(target, source=source))
        else:
            self._run(block, [copy_nest(source, target)])

    def _held(self, block: list[Statement], value: Value) -> Buffer:
        """The buffer of a value, or a new one for a value that the graph around this one did not store."""
        if value in self._stored:
            return self._stored[value]
        target = self._new(block, value)
        if not target.is_stack:
            self._run(block, build_nests(Stage(0, value.shape, [value]), self._stored, [target]))
        return target

    def _run(self, block: list[Statement], nests: list[Nest]) -> None:
        for nest in nests:
            if all(variable.high != -1 for variable in nest.variables):
                for packed, packing in tuning.pack_operands(nest, self._sizes):
                    block += [Allocate(packed), packing]
                block.append(nest)

    def _move(self, block: list[Statement], sources: list[Buffer], targets: list[Buffer]) -> None:
        """Copies each source to its target as if all at once."""
        moves = [(source, target) for source, target in zip(sources, targets) if source is not target]
        overwritten = {target for _, target in moves}
        saved = [self._copied(block, source) if source in overwritten else source for source, _ in moves]
        for source, (_, target) in zip(saved, moves):
            self._copy(block, source, target)

    def _stage(self, block: list[Statement], stage: Stage, spare: set[Buffer]) -> list[Buffer]:
        node = stage.writer
        if node and node.op in fusion.UPDATES:
            targets = [self._update(block, stage, node, spare)]
        else:
            targets = [self._new(block, result) for result in stage.results]
            self._run(block, build_nests(stage, self._stored, targets))
        self._stored.update(zip(stage.results, targets))
        return targets

    def _update(self, block: list[Statement], stage: Stage, node: Node, spare: set[Buffer]) -> Buffer:
        base, update = self._stored.get(node.inputs[0]), node.inputs[1]
        if base is None:
            target = self._held(block, node.inputs[0])
        else:
            target = base if base in spare else self._copied(block, base)
        nests = build_nests(stage, self._stored, [target])
        if target is base and _reads_what_it_writes(nests, node, base):
            if node.op != "scatter" and update not in self._stored:
                nests = build_nests(stage, {update: self._held(block, update)}, [target])
            else:
                target = self._copied(block, base)
                nests = build_nests(stage, self._stored, [target])
        if node.op == "push":
            block.append(Grow(target, node.attrs["start"] + update.size))
        self._run(block, nests)
        return target

    def _matrix_product(self, block: list[Statement], node: Node) -> None:
        values, transposed = zip(*fusion.matmul_operands(node))
        held = [self._held(block, value) for value in values]
        # onnxruntime knows no strides, nor that a kernel may write to a donated input.
        operands = [b if b.is_dense and b not in self._donated else self._copied(block, b) for b in held]
        self._close(block)
        result = self._stored[node.output] = Buffer(node.output.dtype, node.output.shape)
        self._steps.append(MatrixProduct(node, operands, list(transposed), result))

    def _action(self, block: list[Statement], node: Node, spare: set[Buffer]) -> list[Buffer]:
        if node.op == "assert":
            block.append(Action(node, [self._held(block, node.inputs[0])]))
            return []
        if node.op in ("callback", "matmul"):
            held = [self._held(block, value) for value in node.inputs]
            operands = [buffer if buffer.is_dense else self._copied(block, buffer) for buffer in held]
            results = [self._new(block, value) for value in node.outputs]
            self._stored.update(zip(node.outputs, results))
            block.append(Action(node, operands + results))
            return results
        if node.op == "bind":
            self._stored[node.output] = self._copied(block, self._held(block, node.inputs[0]))
            block.append(Action(node, [self._stored[node.output]]))
            return []
        results = self._branch(block, node, spare) if node.op == "cond" else self._loop(block, node, spare)
        self._stored.update(zip(node.outputs, results))
        return results

    def _branch(self, block: list[Statement], node: Node, spare: set[Buffer]) -> list[Buffer]:
        condition = self._held(block, node.inputs[0])
        bodies = [self._block(region, set(spare)) for region in node.regions]
        ends = [[self._held(body, value) for value in region.outputs] for body, region in zip(bodies, node.regions)]
        results: list[Buffer] = []
        for value, *candidates in zip(node.outputs, *ends):
            reused = [buffer for buffer in candidates if buffer in spare and buffer not in results]
            results.append(reused[0] if reused else self._new(block, value))
        for body, sources in zip(bodies, ends):
            self._move(body, sources, results)
        block.append(Action(node, [condition], bodies))
        return results

    def _loop(self, block: list[Statement], node: Node, spare: set[Buffer]) -> list[Buffer]:
        (region,) = node.regions
        captured = node.reads()[len(node.inputs) :]
        spare = spare.difference(self._stored.get(value) for x in captured for value in _view_chain(x))
        carried: list[Buffer] = []
        starts = [None] * (node.op == "while") + [*region.inputs]
        for value, start, end in zip(node.inputs, starts, region.outputs):
            buffer = self._held(block, value)
            swaps = self._sizes(value.size) >= _FEWEST_SWAPPED and start not in _updated_from(end)
            free = value not in self._stored or (buffer in spare and buffer not in carried and not swaps)
            carried.append(buffer if free else self._copied(block, buffer))
            carried[-1].is_swapped |= swaps
        state = carried[1:] if node.op == "while" else carried
        self._stored.update(zip(region.inputs, state))
        body = self._block(region, set(state))
        self._carry_on(body, [self._held(body, value) for value in region.outputs], carried)
        block.append(Action(node, carried[:1] if node.op == "while" else [], [body]))
        # A result may become a tensor of onnxruntime's, whose memory is not ours to trade.
        return [self._copied(block, buffer) if buffer.is_swapped else buffer for buffer in state]

    def _carry_on(self, body: list[Statement], ends: list[Buffer], carried: list[Buffer]) -> None:
        own = {statement.buffer for statement in body if isinstance(statement, Allocate)}
        own.update(buffer for buffer in carried if buffer.is_swapped)
        swaps: dict[Buffer, Buffer] = {}
        for end, home in zip(ends, carried):
            if home.is_swapped:
                swaps[home] = end if end in own and end not in swaps.values() else self._copied(body, end)
                swaps[home].is_swapped = True
        copied = [(end, home) for end, home in zip(ends, carried) if home not in swaps]
        self._move(body, [end for end, _ in copied], [home for _, home in copied])
        while swaps:
            home, end = swaps.popitem()
            if home is not end:
                body.append(Swap([home, end]))
                swaps = {other: end if source is home else source for other, source in swaps.items()}


def _updated_from(value: Value) -> set[Value | None]:
    """The values that may have become `value` by updates in place."""
    found: set[Value | None] = set()
    pending = [value]
    while pending:
        found.add(value := pending.pop())
        node = value.node
        if node and node.op in fusion.UPDATES:
            pending.append(node.inputs[0])
        elif node and node.op == "cond":
            pending += {region.outputs[node.outputs.index(value)] for region in node.regions} - found
        elif node and node.regions:
            pending.append(node.inputs[node.outputs.index(value) + (node.op == "while")])
    return found


def _view_chain(value: Value) -> list[Value]:
    chain = [value]
    while view := chain[-1].made_by(*indexing.VIEWS):
        chain.append(view.inputs[0])
    return chain


def _reads_what_it_writes(nests: list[Nest], node: Node, base: Buffer) -> bool:
    """Whether an update, done in place, might read an element after it has replaced it."""
    if node.op == "scatter":
        return any(base in nest.buffers("load") for nest in nests)
    if node.op == "push":
        loads = (t.address for nest in nests for t in nest.terms if t.op == "load" and t.address)
        return any(load.buffer is base and not dims.proves(node.attrs["start"] - 1, load.offset) for load in loads)
    if len(nests) == 1 and not nests[0].variables:
        return False
    spans = zip(node.attrs["starts"], node.attrs["steps"], node.inputs[1].shape)
    corners = [(start, start + step * (count - 1))[:: 1 if step > 0 else -1] for start, step, count in spans]
    first, last = (dims.dot((corner[end] for corner in corners), base.strides) for end in (0, 1))
    for nest in nests:
        reduced = set(reachable(term for term in nest.terms if term.variable))
        for store in nest.roots:
            for term in reachable(store.args):
                if term.address and term.address.buffer is base:
                    offset = term.address.offset
                    apart = base.is_dense and (dims.proves(first - 1, offset) or dims.proves(offset, last + 1))
                    if not apart and (term.address != store.address or term in reduced):
                        return True
    return False
