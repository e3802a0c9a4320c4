"""Divides a kernel's statements between the host and launches on the device.

    for t in range(steps):
        if t % 10 == 0:
            u = u + dt * laplacian(u)

The host runs this loop and this branch, since it can compute `t % 10` itself. It queues launches, and does not wait
for them. To branch on a number that the device holds, it would have to wait: that is a *trip*. A loop or a branch with
little work in it runs in one thread instead, and a loop whose steps are independent has a thread for each.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeGuard

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cuda import layouts
from tracer.backends.kernels.cuda.layouts import BUSY, Layout
from tracer.backends.kernels.schedule import independence
from tracer.backends.kernels.schedule.descriptions import source_of
from tracer.backends.kernels.schedule.nests import copy_nest
from tracer.backends.kernels.schedule.program import (
    Action,
    Allocate,
    Grow,
    Kernel,
    Statement,
    Swap,
    allocated_in,
    buffers_of,
    flattened,
    symbols_of,
)
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Source

# Times, in the units of `costs` for one thread of a device. They are estimates, and steer only speed.
_LAUNCH, _TRIP, _ON_HOST, _GUESSED_STEPS = 1000, 4000, 0.1, 32
# The driver sets a thread's own memory aside for every thread that the device could hold.
_MOST_LOCAL_BYTES = 4096
# A kernel has room for about 4,000 parameters.
_LONGEST_RUN, _MOST_BUFFERS = 64, 2000


@dataclass(eq=False)
class Launch:
    """Statements on the device: nests as their `layouts` say, a thread for each step of the `loops`, or one thread.

    The nests touch nothing that another writes. Each of the `loops` lies in the one before it. Each thread has its own
    copy of the `local` buffers.
    """

    block: list[Statement]
    layouts: Sequence[Layout] = ()
    loops: Sequence[Action] = ()
    local: set[Buffer] = field(default_factory=set)

    @property
    def is_serial(self) -> bool:
        return not self.layouts and not self.loops

    @property
    def symbols(self) -> list[Symbol]:
        """Those that it has to be given."""
        statements = list(flattened(self.block))
        used = (symbols_of(x) for x in statements if isinstance(x, Nest) or is_action(x, "for"))
        own = {x.node.defines for x in statements if isinstance(x, Action)}
        return sorted(frozenset().union(*used) - own, key=str)


@dataclass(eq=False)
class Control:
    """A check, a size, a branch or a loop on the host."""

    action: Action
    blocks: Sequence[list[Step]] = ()


# A nest here is of scalars that the host holds.
Step: TypeAlias = Launch | Control | Nest | Allocate | Grow | Swap


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks if isinstance(step, Control) else ():
            yield from every_step(block)


def is_action(statement: Statement, op: str) -> TypeGuard[Action]:
    return isinstance(statement, Action) and statement.node.op == op


def _stage_of(statement: Statement) -> object:
    return (isinstance(statement, Nest) and statement.origin) or statement


def _stored(block: Sequence[Statement]) -> set[Buffer]:
    terms = (root for x in flattened(block) if isinstance(x, Nest) for root in x.roots)
    return {term.address.buffer for term in terms if term.address and term.address.buffer}


def _local_bytes(buffers: Iterable[Buffer]) -> float:
    """Scalars count for nothing, since they stay in registers."""
    return sum(
        math.inf if x.is_stack or x.is_swapped else dims.upper_bound(x.size) * x.dtype.itemsize * (x.size != 1)
        for x in buffers
    )


def _sizes_in(statement: Statement) -> frozenset[Symbol]:
    """The symbols that the host needs, to allocate for a statement or to launch it."""
    if isinstance(statement, Nest):
        return dims.symbols(*map(indexing.extent, statement.variables))
    return symbols_of(statement)


class Division:
    """`steps` do what the kernel does. The buffers in `on_host` are scalars, and lie in the host's memory.

    `outputs` take the place of the kernel's.
    """

    def __init__(self, kernel: Kernel, given_on_host: Collection[Buffer], sizes: Sizes) -> None:
        self._sizes, self._serial_times = sizes, dict[Statement, float]()
        statements = list(flattened(kernel.block))
        self._all_nests = [x for x in statements if isinstance(x, Nest)]
        needed = frozenset().union(*map(_sizes_in, statements))
        binds = (x for x in statements if is_action(x, "bind"))
        self._bound = {x.node.attrs["defines"]: x.operands[0] for x in binds if x.node.defines not in needed}
        scalars = (x for x in allocated_in(kernel.block) if x.size == 1 and not _local_bytes([x]))
        self.on_host = {*given_on_host, *scalars}
        while True:
            self._keep_what_the_host_can_compute()
            copies = {x: Buffer(x.dtype, x.shape) for x in kernel.outputs if x in self.on_host}
            self.outputs = [copies.get(x, x) for x in kernel.outputs]
            uploads = [each for x, copy in copies.items() for each in (Allocate(copy), copy_nest(x, copy))]
            self.steps, _ = self._block([*kernel.block, *uploads])
            launches = (x for x in every_step(self.steps) if isinstance(x, Launch))
            if not (taken := self.on_host & {b for x in launches for b in _stored(x.block) - x.local}):
                break
            self.on_host -= taken

    def on_device(self, symbols: Iterable[Symbol]) -> dict[Symbol, Buffer]:
        """Those of the symbols that stay on the device, each with the buffer that holds it."""
        return {x: buffer for x in symbols if (buffer := self._bound.get(x)) and buffer not in self.on_host}

    def buffers(self, step: Step) -> list[Buffer]:
        """Those that a step, or one inside it, uses from outside any launch."""
        if isinstance(step, Control):
            inner = (buffer for block in step.blocks for x in block for buffer in self.buffers(x))
            return [*step.action.operands, *inner]
        if not isinstance(step, Launch):
            return buffers_of(step)
        used = [buffer for x in flattened(step.block) for buffer in buffers_of(x)]
        used += self.on_device(step.symbols).values()
        return [buffer for buffer in dict.fromkeys(used) if buffer not in step.local]

    def outline(self) -> Iterator[tuple[Source | None, str]]:
        """The line and the kind of each launch and each trip."""
        for step in every_step(self.steps):
            if isinstance(step, Launch):
                sources = (source_of(x) for x in flattened(step.block) if isinstance(x, Nest))
                source = step.loops[0].node.source if step.loops else next(filter(None, sources), None)
                yield source, "kernel in one thread" if step.is_serial else "kernel on a grid"
            elif isinstance(step, Control) and not self.on_host.issuperset(step.action.operands):
                yield step.action.node.source, "trip to the host"

    def _is_for_host(self, nest: Nest) -> bool:
        return not nest.all_variables and self.on_host.issuperset(nest.buffers()) and not self.on_device(nest.symbols())

    def _keep_what_the_host_can_compute(self) -> None:
        count = None
        while count != (count := len(self.on_host)):
            for nest in self._all_nests:
                if not self.on_host.isdisjoint(stored := _stored([nest])) and not self._is_for_host(nest):
                    self.on_host -= stored

    def _block(self, block: Sequence[Statement]) -> tuple[list[Step], float]:
        """The steps for a block, and how long they take."""
        steps: list[Step] = []
        time = 0.0
        for _, parts in itertools.groupby((x for x in block if not isinstance(x, Allocate)), _stage_of):
            some, more = self._stage(list(parts))
            time += more
            for step in some:
                if steps and _is_serial(last := steps[-1]) and _is_serial(step) and _can_join(last, step):
                    last.block += step.block
                    last.local |= step.local
                    time -= _LAUNCH
                else:
                    steps.append(step)
        return self._with_allocations(steps, [x.buffer for x in block if isinstance(x, Allocate)]), time

    def _with_allocations(self, steps: list[Step], buffers: Sequence[Buffer]) -> list[Step]:
        """Each buffer is allocated just before its first use, or in the one thread that uses it."""
        pending, used = dict.fromkeys(buffers), [dict.fromkeys(self.buffers(step)) for step in steps]
        users = Counter([*(buffer for some in used for buffer in some), *self.outputs])
        done: list[Step] = []
        for step, some in zip(steps, used):
            for buffer in (buffer for buffer in some if buffer in pending):
                del pending[buffer]
                if _is_serial(step) and users[buffer] == 1 and _local_bytes([*step.local, buffer]) <= _MOST_LOCAL_BYTES:
                    step.local.add(buffer)
                else:
                    done.append(Allocate(buffer))
            done.append(step)
        return [*done, *map(Allocate, pending)]

    def _stage(self, parts: list[Statement]) -> tuple[Sequence[Step], float]:
        """One statement, or the nests into which a stage was cut, such as the middle and the edges of a stencil."""
        statement = parts[0]
        if isinstance(statement, Grow | Swap):
            return [statement], _ON_HOST
        in_one_thread = [Launch(parts, local=allocated_in(parts))], _LAUNCH + sum(map(self._serial_time, parts))
        if not isinstance(statement, Action):
            return self._nests([x for x in parts if isinstance(x, Nest)]) or in_one_thread
        trip = _TRIP * (not self.on_host.issuperset(statement.operands))
        if not statement.blocks:
            may_stay = statement.node.op == "assert" or statement.node.defines in self._bound
            return in_one_thread if trip and may_stay else ([Control(statement)], trip + _ON_HOST)
        blocks, times = zip(*map(self._block, statement.blocks))
        ways: list[tuple[Sequence[Step], float]] = [
            ([Control(statement, blocks)], self._count(statement) * (trip + max(times))),
            in_one_thread,
        ]
        if in_one_thread[1] < math.inf and (loops := _independent_loops(statement)):
            threads = min(BUSY, math.prod(map(self._count, loops)))
            launch = Launch([statement], loops=loops, local=allocated_in([statement]))
            ways.append(([launch], _LAUNCH + self._serial_time(statement) / threads))
        return min(ways, key=lambda way: way[1])

    def _nests(self, nests: list[Nest]) -> tuple[Sequence[Step], float] | None:
        """None if they are best left to one thread."""
        work, variables = sum(map(self._serial_time, nests)), [v for nest in nests for v in nest.all_variables]
        if all(map(self._is_for_host, nests)):
            return nests, _ON_HOST * work
        if not variables or (work <= _LAUNCH / 4 and not dims.symbols(*map(indexing.extent, variables))):
            return None
        plans = [layouts.laid_out(nest, self._sizes) for nest in nests]
        steps: list[Step] = [Launch([x.nest], [x]) if isinstance(x, Layout) else x for plan in plans for x in plan[:-1]]
        lasts = [x for plan in plans if isinstance(x := plan[-1], Layout)]
        steps.append(Launch([x.nest for x in lasts], lasts))
        launches = [step for step in steps if isinstance(step, Launch)]
        return steps, _LAUNCH * len(launches) + sum(self._time(x) for launch in launches for x in launch.layouts)

    def _time(self, layout: Layout) -> float:
        return self._serial_time(layout.nest) / min(BUSY, layouts.steps(layout.outer, self._sizes) * layout.width)

    def _count(self, action: Action) -> int:
        return 1 if action.node.op == "cond" else max(1, self._sizes(action.node.attrs.get("count", _GUESSED_STEPS)))

    def _serial_time(self, statement: Statement) -> float:
        """How long one thread takes, which is for ever if it cannot hold what the statement allocates."""
        if statement not in self._serial_times:
            if isinstance(statement, Nest):
                time = layouts.work(statement.roots, self._sizes)
            elif isinstance(statement, Action) and statement.blocks:
                time = self._count(statement) * max(1 + sum(map(self._serial_time, x)) for x in statement.blocks)
                time = time if _fits_a_thread([statement]) else math.inf
            else:
                time = math.inf if isinstance(statement, Grow | Swap) else 1
            self._serial_times[statement] = time
        return self._serial_times[statement]


def _fits_a_thread(block: Sequence[Statement]) -> bool:
    local, used = allocated_in(block), {buffer for x in flattened(block) for buffer in buffers_of(x)}
    return _local_bytes(local) <= _MOST_LOCAL_BYTES and len(used - local) <= _MOST_BUFFERS


def _is_serial(step: Step) -> TypeGuard[Launch]:
    return isinstance(step, Launch) and step.is_serial


def _can_join(earlier: Launch, later: Launch) -> bool:
    return len(earlier.block) < _LONGEST_RUN and _fits_a_thread([*earlier.block, *later.block])


def _independent_loops(loop: Action) -> list[Action]:
    """The loop and those nested in it whose steps can all run at once, if its own can.

    What comes before an inner loop is repeated by each of that loop's threads.
    """
    if loop.node.op != "for" or independence.dependence(loop):
        return []
    loops, private, varying = [loop], allocated_in([loop]), {loop.node.defines, *independence.inner_symbols(loop)}
    while (body := loops[-1].blocks[0]) and isinstance(inner := body[-1], Action) and inner.node.op == "for":
        written = _stored([inner]) - allocated_in([inner])
        used_before = {buffer for x in flattened(body[:-1]) for buffer in buffers_of(x)}
        can_repeat = _stored(body[:-1]) <= private and written.isdisjoint(used_before | private)
        if not can_repeat or dims.symbols(inner.node.attrs["count"]) & varying or independence.dependence(inner):
            break
        loops.append(inner)
    return loops
