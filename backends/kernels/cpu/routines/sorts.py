"""Sorts along the last axis, a share of the rows on each thread."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cpu.abi import word
from tracer.backends.kernels.cpu.frames import Frame
from tracer.backends.kernels.cpu.routines import entries, selection
from tracer.backends.kernels.cpu.tasks import Tasks
from tracer.backends.kernels.llvm.builder import I32, I64, PTR, Function, Reg
from tracer.backends.kernels.schedule.program import GeneratedRoutine
from tracer.backends.kernels.schedule.terms import Buffer
from tracer.ir import dims
from tracer.ir.graph import Node

# The words of a task's table. Only a selection has the last two.
_TASKS, _ROWS, _LENGTH, _HAS_FAILED, _SCRATCH, _SOURCE, _TARGET, _RANKS, _RANK_COUNT = range(9)
# From this length on, `runtime/sorting.py` finds the stable order of one vector faster than NumPy does.
SHORTEST_RANKED = 4096
_WORK = 2


@dataclass(eq=False)
class Sort(GeneratedRoutine):
    """A `sort` or an `argsort`. A `sort` with a second operand need only get the elements of those ranks right."""

    entry: str = field(kw_only=True)
    may_call_python = False


def plan(node: Node, operands: list[Buffer], sizes: Sizes) -> Sort | None:
    if node.op not in ("sort", "argsort") or node.attrs["axis"] != (x := node.inputs[0]).ndim - 1:
        return None
    kind = node.attrs.get("kind", "stable")
    if (node.op, kind, x.ndim) == ("argsort", "stable", 1) and sizes(x.size) >= SHORTEST_RANKED:
        return None
    entry = f"{node.op}.{x.dtype.name}.{kind}"
    return Sort(node, operands, entry=entry) if entries.find(entry) else None


def work(sort: Sort, sizes: Sizes) -> float:
    x = sort.node.inputs[0]
    return _WORK * sizes(x.size) * math.log2(1 + sizes(x.shape[-1]))


def compute(sort: Sort, frame: Frame, tasks: Tasks, sizes: Sizes, needed: set[str]) -> None:
    fn, (source, *ranks, target) = frame.fn, sort.operands
    task = tasks.once((sort.entry, len(ranks)), lambda: _task(tasks.define(), sort, needed))
    rows, length = frame.integer(dims.product(source.shape[:-1])), frame.integer(source.shape[-1])
    with fn.when((rows > 0) & (length > 0)):
        count = tasks.count(work(sort, sizes), [source.size], rows, per_thread=4)
        scratch = frame.scratch(count * selection.scratch_bytes(length, source.dtype)) if ranks else fn.constant(0, PTR)
        picks = [word for x in ranks for word in (frame.pointer(x), frame.integer(x.size))]
        arrays = frame.pointer(source), frame.pointer(target)
        tasks.run(task, table := frame.words([count, rows, length, fn.constant(0), scratch, *arrays, *picks]), count)
        with fn.when(table.at(_HAS_FAILED, "i64").load_atomic().ne(0), rarely=True):
            frame.fail("cannot allocate")


def _task(fn: Function, sort: Sort, needed: set[str]) -> Function:
    (table, number), (source, *ranks, target) = fn.args, sort.operands
    tasks, rows, length = (word(table, position, I64) for position in (_TASKS, _ROWS, _LENGTH))
    function, unused = entries.load(fn, sort.entry, needed)

    def call(*arguments: Reg) -> None:
        with fn.when(fn.call(function, I32, *arguments, unused) < 0, rarely=True):
            table.at(_HAS_FAILED, "i64").store_atomic(fn.constant(1))

    with fn.loop(rows * number / tasks, rows * (number + 1) / tasks) as row:
        given = word(table, _SOURCE).at(row * length * source.dtype.itemsize)
        made = word(table, _TARGET).at(row * length * target.dtype.itemsize)

        def sort_all() -> None:
            fn.call("memcpy", PTR, made, given, length * source.dtype.itemsize)
            call(made, length)

        if sort.node.op == "argsort":
            with fn.loop(0, length) as position:
                made.at(position, "i64").store(position)
            call(given, made, length)
        elif ranks:
            scratch = word(table, _SCRATCH).at(number * selection.scratch_bytes(length, source.dtype))
            wanted = word(table, _RANKS), word(table, _RANK_COUNT, I64)
            with fn.when(~selection.Row(given, length, source.dtype, scratch, call).select(*wanted, made)):
                sort_all()
        else:
            sort_all()
    fn.returns()
    return fn
