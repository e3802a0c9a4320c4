"""Orders a graph's stages into kernels and the matrix products between them, and gives values their buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypeAlias

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.rewrite.prepare import prepare
from tracer.backends.kernels.schedule import fusion
from tracer.backends.kernels.schedule.fusion import Stage
from tracer.backends.kernels.schedule.nests import build_nests, copy_nest
from tracer.backends.kernels.schedule.program import (
    HOSTS,
    Action,
    Allocate,
    Grow,
    Kernel,
    Matrices,
    OrtMatMul,
    Product,
    Program,
    Statement,
    Swap,
    buffers_of,
    flattened,
    may_call_python,
    symbols_of,
)
from tracer.backends.kernels.schedule.saving import save_before_writes
from tracer.backends.kernels.schedule.splitting import without_divisions
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest, reachable, store_conditions
from tracer.backends.kernels.schedule.zeros import drop_fills
from tracer.backends.kernels.target import Target
from tracer.backends.stores import Donation
from tracer.ir import dims
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import Array, Graph, Node, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.passes.footprints import apart, window_box
from tracer.ir.primitives import ELEMENTWISE, LOOPS, VIEWS, has_effect

# Buffers, and the value that each holds.
_Owned: TypeAlias = dict[Buffer, Value]
_MOST_STEPS_IN_PIECES = 4096
_RECOMPUTED = ELEMENTWISE | VIEWS | fusion.SOURCES


class Tactics(Protocol):
    """The choices that the planner leaves to a kind of processor. None of them changes what is computed."""

    sizes: Sizes
    target: Target

    def generates_product(self, node: Node) -> bool:
        """Whether generated code does this `matmul`. If not, onnxruntime does."""

    def action(self, node: Node, operands: list[Buffer], constants: dict[Buffer, Array]) -> Action:
        """The statement for a check, a callback or a routine. Tables that it needs are added to `constants`."""

    def arrange_nest(self, nest: Nest) -> list[Statement]:
        """The statements that run one nest."""

    def arrange_loop(self, loop: Action, may_cut: bool) -> list[Statement]:
        """The statements that run a loop of the graph. They may take its steps and rows in another order.

        Unless `may_cut`, Ctrl-C must find the arrays as some step has left them.
        """

    def arrange_block(self, block: list[Statement]) -> None:
        """Reorders or joins the statements of a finished kernel or loop body, in place."""


def plan(graph: Graph, tactics: Tactics, strides: Mapping[int, Shape], offer: Donation) -> Program:
    """`strides` describes the inputs that are not in C order. The program takes what it can of the `offer`."""
    while True:
        planner = _Planner(tactics)
        program = planner.program(
            prepare(graph, tactics.sizes, tactics.target, offer.outputs, offer.partial), strides, offer
        )
        if offer.may_fail and not planner.overwritten:
            planner.overwritten = save_before_writes(program)
        if not planner.overwritten:
            if not tactics.target.is_gpu:
                drop_fills(program, tactics.sizes, tactics.target)
            return program
        offer = offer.without({n for n, buffer in enumerate(program.inputs) if buffer in planner.overwritten})


class _Planner:
    def __init__(self, tactics: Tactics) -> None:
        self._tactics, self._sizes, self._target = tactics, tactics.sizes, tactics.target
        self._stored: dict[Value, Buffer] = {}
        self._steps: list[Kernel | OrtMatMul] = []
        self._summary: list[Stage | Node] = []
        self._donated: set[Buffer] = set()
        self._constants: dict[Buffer, Array] = {}
        # The partial buffers in which the plan stores more elements than the function writes.
        self.overwritten: set[Buffer] = set()
        # The buffers that an interrupt would hand over, each with the values that may be put in it meanwhile.
        self._reserved: dict[Graph, dict[Buffer, set[Value | None]]] = {}

    def program(self, graph: Graph, strides: Mapping[int, Shape], donation: Donation) -> Program:
        donated = donation.outputs
        inputs = [
            Buffer(x.dtype, x.shape, strides.get(position, ()), is_partial=position in donation.partial)
            for position, x in enumerate(graph.inputs)
        ]
        self._stored.update(zip(graph.inputs, inputs))
        self._donated = {inputs[position] for position in donated}
        constants = self._constants
        for node in graph.walk():
            if node.op == "constant" and node.output.shape:
                buffer = self._stored[node.output] = Buffer(node.output.dtype, node.output.shape)
                constants[buffer] = node.attrs["value"]
        owned = {inputs[position]: graph.inputs[position] for position in donated}
        homes = {graph.outputs[output]: inputs[position] for position, output in donated.items()}
        block = self._block(graph, owned, homes, is_top=True)
        outputs = self._deliver(
            block, graph.outputs, {out: inputs[i] for i, out in donated.items()}, [*inputs, *constants]
        )
        self._close(block)
        self._connect(outputs)
        symbols = dims.symbols(*(dim for buffer in inputs for dim in (*buffer.shape, *buffer.strides)))
        statements = (x for step in self._steps if isinstance(step, Kernel) for x in flattened(step.block))
        hosts = [HOSTS] if any(map(may_call_python, statements)) else []
        parameters = [*sorted(symbols, key=str), *hosts]
        return Program(self._steps, inputs, constants, outputs, parameters, self._summary, donation)

    def _deliver(
        self, block: list[Statement], values: list[Value], homes: dict[int, Buffer], given: list[Buffer]
    ) -> list[Buffer]:
        """Gives each result a buffer that no other shares: the input that was donated for it, or else its own."""
        found = [self._materialize(block, value) for value in values]
        outputs: list[Buffer] = []
        for position, buffer in enumerate(found):
            shared = buffer in given or buffer in outputs
            outputs.append(homes.get(position) or (self._copied(block, buffer) if shared else buffer))
        self._move(block, [found[position] for position in homes], list(homes.values()))
        return outputs

    def _close(self, block: list[Statement]) -> None:
        if block:
            self._tactics.arrange_block(block)
            self._steps.append(Kernel(block[:]))
            block.clear()

    def _connect(self, outputs: list[Buffer]) -> None:
        """Finds which buffers pass from step to step."""
        maker: dict[Buffer, Kernel] = {}
        bound: dict[Symbol, Buffer] = {}
        for step in self._steps:
            used = step.operands if isinstance(step, OrtMatMul) else self._connect_kernel(step, maker, bound)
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

    def _block(
        self, graph: Graph, owned: _Owned, homes: Mapping[Value, Buffer], is_top: bool = False
    ) -> list[Statement]:
        """The statements of a graph.

        `owned` has the buffers that it may overwrite, once it has read the value in each for the last time. `homes`
        tells where results are wanted in the end.
        """
        block: list[Statement] = []
        generates_product = self._tactics.generates_product
        steps, last_read = fusion.fuse(graph, self._sizes, self._target, generates_product, self._stored)
        # A call that fails runs again in Python, so it must find its arguments as they were.
        fallible = [position for position, step in steps if is_top and isinstance(step, Node) and has_effect(step)]
        last_fallible = max(fallible, default=-1)
        # A stack cannot pass from one kernel to the next.
        stacks_until = -1
        rescues, reserved = _rescues(graph), self._reserved.get(graph, {})
        for position, step in steps:
            if isinstance(step, Node) and step.op == "on_interrupt":
                continue
            self._summary.append(step)
            node = step.writer if isinstance(step, Stage) else step
            results = step.results if isinstance(step, Stage) else step.outputs
            wanted = [homes.get(value) for value in results if position > last_fallible]
            read = [self._stored.get(x) for value in (node.reads() if node else ()) for x in fusion.view_chain(value)]
            spare = {b: owned[b] for b in (*read, *wanted) if b in owned and last_read.get(owned[b], 0) <= position}
            spare = {b: value for b, value in spare.items() if b not in reserved or not reserved[b].isdisjoint(results)}
            if isinstance(step, Stage):
                self._stage(block, step, spare, homes)
            elif step.op == "matmul" and generates_product(step):
                self._generated_product(block, step)
            elif step.op == "matmul" and is_top and position > stacks_until:
                self._ort_matmul(block, step)
                owned = {buffer: value for buffer, value in owned.items() if buffer in self._donated}
                continue
            elif step.op in LOOPS:
                self._stored.update(zip(step.outputs, self._loop(block, step, spare, rescues.get(step))))
            else:
                self._action(block, step, spare)
            owned.update((self._stored[value], value) for value in results if value.op != "bind")
            stacks_until = max([stacks_until, *(last_read.get(value, 0) for value in results if value.type.is_stack)])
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

    def _materialize(self, block: list[Statement], value: Value) -> Buffer:
        """The buffer that holds `value`. If the value has not been stored, it is computed into a new buffer."""
        if value in self._stored:
            return self._stored[value]
        target = self._new(block, value)
        if not target.is_stack:
            self._run(block, build_nests(Stage(0, value.shape, [value]), self._stored, [target]))
        return target

    def _run(self, block: list[Statement], nests: list[Nest]) -> None:
        for nest in map(without_divisions, nests):
            self.overwritten.update(_stored_needlessly(nest))
            if all(variable.high != -1 for variable in nest.variables):
                block += self._tactics.arrange_nest(nest)

    def _move(self, block: list[Statement], sources: list[Buffer], targets: list[Buffer]) -> None:
        """Copies each source to its target as if all at once."""
        moves = [(source, target) for source, target in zip(sources, targets) if source is not target]
        overwritten = {target for _, target in moves}
        saved = [self._copied(block, source) if source in overwritten else source for source, _ in moves]
        own = {statement.buffer for statement in block if isinstance(statement, Allocate)}
        for source, (_, target) in zip(saved, moves):
            if source.is_stack and source in own and saved.count(source) == 1 and source not in targets:
                block.append(Swap([source, target]))
            else:
                self._copy(block, source, target)

    def _stage(self, block: list[Statement], stage: Stage, spare: _Owned, homes: Mapping[Value, Buffer]) -> None:
        node = stage.writer
        if node and node.op in fusion.UPDATES:
            self._stored[node.output] = self._update(block, stage, node, spare)
            return
        # `x += y` goes straight into the memory of `x`, unless that is read at other places on the way.
        free = [home if not node and (home := homes.get(result)) in spare else None for result in stage.results]
        fresh = [Buffer(result.dtype, result.shape) for result in stage.results]
        targets = [home or buffer for home, buffer in zip(free, fresh)]
        nests = build_nests(stage, self._stored, targets)
        if any(home and _reads_other_elements(nests, home) for home in free):
            targets, nests = fresh, build_nests(stage, self._stored, fresh)
        block += [Allocate(buffer) for buffer in targets if buffer in fresh]
        self._run(block, nests)
        self._stored.update(zip(stage.results, targets))

    def _update(self, block: list[Statement], stage: Stage, node: Node, spare: _Owned) -> Buffer:
        base, update = self._stored.get(node.inputs[0]), node.inputs[1]
        if base is None:
            target = self._materialize(block, node.inputs[0])
        else:
            target = base if base in spare else self._copied(block, base)
        nests = build_nests(stage, self._stored, [target])
        if target is base and _reads_what_it_writes(nests, node, base):
            if node.op != "scatter" and update not in self._stored:
                nests = build_nests(stage, {update: self._materialize(block, update)}, [target])
            elif self._sizes(update.size) < self._sizes(base.size) and base not in map(
                self._stored.get, node.inputs[1:]
            ):
                nests = build_nests(stage, {x: self._materialize(block, x) for x in node.inputs[1:]}, [target])
            else:
                target = self._copied(block, base)
                nests = build_nests(stage, self._stored, [target])
        if node.op == "push":
            block.append(Grow(target, node.attrs["start"] + update.size))
        self._run(block, nests)
        return target

    def _matrices(self, block: list[Statement], value: Value) -> Matrices:
        """Describes an operand of a product by its offset and strides in a stored array, and copies it if need be."""
        index = whole = indexing.identity_index(value.shape)
        for view in fusion.view_chain(value):
            if buffer := self._stored.get(view):
                if not buffer.is_bytewise and (found := indexing.affine(dims.dot(index, buffer.strides), whole)):
                    return Matrices(buffer, *found)
                break
            index = indexing.through_view(view.node, index) if view.node and view.op in indexing.VIEWS else index
        copy = self._materialize(block, value)
        copy = self._copied(block, copy) if copy.is_bytewise else copy
        return Matrices(copy, 0, copy.strides)

    def _generated_product(self, block: list[Statement], node: Node) -> None:
        left, right = (self._matrices(block, value) for value in node.inputs)
        result = self._stored[node.output] = self._new(block, node.output)
        shape = (*node.inputs[0].shape, result.shape[-1])
        block.append(Product(node, left, right, Matrices(result, 0, result.strides), shape))

    def _ort_matmul(self, block: list[Statement], node: Node) -> None:
        values, transposed = zip(*fusion.matmul_operands(node))
        held = [self._materialize(block, value) for value in values]
        # onnxruntime knows no strides, nor that a kernel may write to a donated input.
        operands = [b if b.is_dense and b not in self._donated else self._copied(block, b) for b in held]
        self._close(block)
        result = self._stored[node.output] = Buffer(node.output.dtype, node.output.shape)
        self._steps.append(OrtMatMul(node, operands, list(transposed), result))

    def _action(self, block: list[Statement], node: Node, spare: _Owned) -> None:
        if node.op == "cond":
            results = self._branch(block, node, spare)
        elif node.op == "bind":
            # A buffer of its own, which later kernels can read the symbol from.
            results = [self._copied(block, self._materialize(block, node.inputs[0]))]
            block.append(Action(node, results))
        else:
            held = [self._materialize(block, value) for value in node.inputs]
            operands = [buffer if buffer.is_dense else self._copied(block, buffer) for buffer in held]
            if node.op == "lapack":
                # It works in place, so each operand that it writes needs a buffer that nothing else reads.
                for n in (n for n in node.attrs["written"] if operands[n] is self._stored.get(node.inputs[n])):
                    operands[n] = self._copied(block, operands[n])
                results = [operands[n] for n in node.attrs["written"]]
            else:
                results = [self._new(block, value) for value in node.outputs]
            block.append(self._tactics.action(node, operands + results, self._constants))
        self._stored.update(zip(node.outputs, results))

    def _branch(self, block: list[Statement], node: Node, spare: _Owned) -> list[Buffer]:
        condition = self._materialize(block, node.inputs[0])
        bodies = [self._block(region, dict(spare), {}) for region in node.regions]
        ends = [
            [self._materialize(body, value) for value in region.outputs] for body, region in zip(bodies, node.regions)
        ]
        results: list[Buffer] = []
        for value, *candidates in zip(node.outputs, *ends):
            reused = [buffer for buffer in candidates if buffer in spare and buffer not in results]
            results.append(reused[0] if reused else self._new(block, value))
        for body, sources in zip(bodies, ends):
            self._move(body, sources, results)
        block.append(Action(node, [condition], bodies))
        return results

    def _loop(self, block: list[Statement], node: Node, spare: _Owned, rescue: Node | None) -> list[Buffer]:
        (region,) = node.regions
        shared = {self._stored.get(fusion.view_chain(x, self._stored)[-1]) for x in fusion.captured(node)}
        carried: list[Buffer] = []
        offered: set[Buffer] = set()
        starts = [None] * (node.op == "while") + [*region.inputs]
        for value, start, end in zip(node.inputs, starts, region.outputs):
            buffer = self._materialize(block, value)
            swaps = self._is_worth_swapping(value) and start not in _updated_from(end)
            free = value not in self._stored or (buffer in spare and buffer not in (*carried, *shared) and not swaps)
            carried.append(buffer if free else self._copied(block, buffer))
            if swaps:
                carried[-1].is_swapped = True
                offered.add(carried[-1])
        state = carried[1:] if node.op == "while" else carried
        self._stored.update(zip(region.inputs, state))
        homes = {end: home for end, home in zip(region.outputs, carried) if self._is_worth_swapping(end)}
        if rescue:
            self._reserved[region] = dict(zip(carried, map(_updated_from, region.outputs)))
        body = self._block(region, dict(zip(state, region.inputs)), homes)
        self._carry_on(body, [self._materialize(body, value) for value in region.outputs], carried)
        traded = {buffer for statement in body if isinstance(statement, Swap) for buffer in statement.operands}
        for buffer in offered - traded:
            buffer.is_swapped = False
        loop = Action(node, carried[:1] if node.op == "while" else [], [body])
        # An interrupt would find the pieces at different steps, so a loop that may run for long stays whole.
        may_cut = not rescue or (node.op == "for" and _is_brief(node))
        *before, last = self._tactics.arrange_loop(loop, may_cut)
        block += [*before, self._rescued(last, rescue, dict(zip(node.outputs, state))) if rescue else last]
        self._tactics.arrange_block(body)
        # A result may become a tensor of onnxruntime's, whose memory is not ours to trade.
        return [self._copied(block, buffer) if buffer in traded else buffer for buffer in state]

    def _is_worth_swapping(self, value: Value) -> bool:
        return self._sizes(value.size) >= self._target.fewest_swapped

    def _rescued(self, loop: Statement, rescue: Node, state: dict[Value, Buffer]) -> Action:
        """Wraps a loop in its `on_interrupt`, which sees the loop's carried values in place of its results."""
        block: list[Statement] = []
        around = self._stored, self._summary
        # A number whose address is handed to Python could not stay in a register during the loop.
        held = {value: b if b.shape or b.is_stack else self._copied(block, b) for value, b in state.items()}
        self._stored, self._summary = self._stored | held, []
        block += self._block(rescue.regions[0], {}, {})
        self._stored, self._summary = around
        return Action(rescue, [], [[loop], block])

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


def _stored_needlessly(nest: Nest) -> Iterator[Buffer]:
    """The partial buffers of which a nest would store elements that the function does not write."""
    if not (isinstance(nest.origin, Stage) and nest.origin.writer):
        for root in nest.roots:
            if root.address and (buffer := root.address.buffer) and buffer.is_partial and not store_conditions(root):
                yield buffer


def _is_brief(loop: Node) -> bool:
    """Whether a `for` has few steps, or about as many as an axis of its arrays is long."""
    longest = (size for value in loop.reads() for size in (*value.shape, _MOST_STEPS_IN_PIECES))
    return any(dims.proves(size, loop.attrs["count"]) for size in dict.fromkeys(longest))


def _rescues(graph: Graph) -> dict[Node, Node]:
    """The `on_interrupt` of each loop that has one, unless it needs more than arithmetic on the loop's results."""
    found, loop, late = {}, None, set[Value | Symbol | None]()
    for node in graph.nodes if any(node.op == "on_interrupt" for node in graph.nodes) else ():
        is_late = any(x in late for some in free_variables([node]) for x in some)
        if node.op in LOOPS:
            loop, late = node, set()
        elif loop and node.op == "on_interrupt":
            found.update({} if is_late else {loop: node})
            loop = None
        elif is_late or node.op not in _RECOMPUTED:
            late.update(node.outputs, [node.defines])
    return found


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


def _reads_what_it_writes(nests: list[Nest], node: Node, base: Buffer) -> bool:
    """Whether an update, done in place, might read an element after it has replaced it."""
    if node.op == "scatter":
        return any(base in nest.buffers("load") for nest in nests)
    if node.op == "push":
        loads = (t.address for nest in nests for t in nest.terms if t.op == "load" and t.address)
        return any(load.buffer is base and not dims.proves(node.attrs["start"] - 1, load.offset) for load in loads)
    if len(nests) == 1 and not nests[0].variables:
        return False
    window = window_box(node)
    first, last = (dims.dot((corner[end] for corner in window), base.strides) for end in (0, 1))

    def is_apart(address: Address) -> bool:
        # The offset may tell where a reshape has blurred the axes.
        place = address.offset, *(address.element or ())
        if base.lowest != 0:
            return bool(address.element) and apart(window, tuple(zip(place[1:], place[1:])))
        return apart(((first, last), *window), tuple(zip(place, place)))

    return _reads_other_elements(nests, base, is_apart)


def _reads_other_elements(
    nests: list[Nest], buffer: Buffer, is_apart: Callable[[Address], bool] = lambda _: False
) -> bool:
    """Whether an iteration loads an element of `buffer` that another may store."""
    for nest in nests:
        reduced = set(reachable(term for term in nest.terms if term.variable))
        stored = {root.address[:3] for root in nest.roots if root.address}
        for term in nest.terms:
            address = term.address if term.op == "load" else None
            if (
                address
                and address.buffer is buffer
                and (address[:3] not in stored or term in reduced)
                and not is_apart(address)
            ):
                return True
    return False
