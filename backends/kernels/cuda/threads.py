"""What a thread of a GPU knows of the others, and how a group of them arrives at one result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tracer.backends.kernels.cuda.tactics import BLOCK, WARP
from tracer.backends.kernels.llvm.accumulators import Fold, Search
from tracer.backends.kernels.llvm.builder import I32, VOID, Function, Reg

_MOST_VARIABLES, _MOST_THREADS = 2, 1 << 22


def _register(fn: Function, name: str) -> Reg:
    return fn.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32).convert("zext", "i64")


def member(fn: Function, width: int) -> Reg:
    """This thread's number in its group."""
    return _register(fn, "tid") & width - 1


@contextmanager
def each_group(fn: Function, count: Reg, width: int) -> Iterator[Reg]:
    """Shares out `count` groups among however many blocks there are.

    All threads of a block take as many turns, since they may wait for one another. So the last turn's number may lie
    past the end.
    """
    in_block = BLOCK // width
    with fn.loop(_register(fn, "ctaid") * in_block, count, _register(fn, "nctaid") * in_block) as first:
        yield first + fn.binary("udiv", _register(fn, "tid"), width)


def threads_for(counts: Sequence[Reg]) -> list[Reg]:
    """How many threads share the steps of each of some nested loops. Their product is limited, so it cannot overflow.

    Each has one at least, since an outer step has to run even where an inner loop has none.
    """
    shares: list[Reg] = []
    for count in reversed(counts):
        room = functools.reduce(operator.truediv, shares, count.like(_MOST_THREADS))
        shares.insert(0, count.fn.intrinsic("smax", count.fn.intrinsic("smin", count, room), 1))
    return shares


def unravel(flat: Reg, extents: Sequence[Reg]) -> list[Reg]:
    positions = []
    for extent in reversed(extents[1:]):
        quotient = flat.fn.binary("udiv", flat, extent)
        positions.append(flat - quotient * extent)
        flat = quotient
    return [flat, *reversed(positions)][: len(extents)]


def _from_lane(value: Reg, lane: Reg) -> Reg:
    """What `value` is in another thread of the warp. It moves 32 bits at a time."""
    fn, bits = value.fn, value.bits().convert("zext", "i64")
    whole_warp, source = fn.constant(-1, I32), (lane & WARP - 1).convert("trunc", "i32")

    def moved(shift: int) -> Reg:
        half, last = bits.lshr(shift).convert("trunc", "i32"), fn.constant(WARP - 1, I32)
        return (
            fn.call("llvm.nvvm.shfl.sync.idx.i32", I32, whole_warp, half, source, last).convert("zext", "i64") << shift
        )

    joined = functools.reduce(operator.or_, map(moved, range(0, value.type.bits, 32)))
    return joined.convert("trunc", f"i{value.type.bits}").convert("bitcast", value.type.scalar)


def _barrier(fn: Function) -> None:
    fn.call("llvm.nvvm.barrier0", VOID)


def merge(fn: Function, state: Fold | Search, width: int) -> None:
    """Gives every thread of a group the state that all their steps lead to. All threads of the block must get here."""
    if isinstance(state, Fold):
        state.settle()
    thread, values = _register(fn, "tid"), [variable.get() for variable, _ in state.variables]
    distance = min(width, WARP)
    while distance := distance // 2:
        values = state.merged(values, [_from_lane(value, thread + distance) for value in values])
    # Only the first thread of the group, or of the warp, has the whole.
    if width <= WARP:
        values = [_from_lane(value, thread & -width) for value in values]
    else:
        values = _across_warps(state, values, thread, width)
    for (variable, _), value in zip(state.variables, values):
        variable.set(value)


def _across_warps(state: Fold | Search, values: list[Reg], thread: Reg, width: int) -> list[Reg]:
    fn = thread.fn
    shared = fn.module.shared(fn, "partial_results", BLOCK // WARP * _MOST_VARIABLES)

    def places(owner: Reg) -> list[Reg]:
        return [shared.at(fn.binary("udiv", owner, WARP) * _MOST_VARIABLES + n, "i64") for n in range(len(values))]

    with fn.when((thread & WARP - 1).eq(0)):
        for place, value in zip(places(thread), values):
            place.store(value)
    _barrier(fn)
    owners = ((thread & -width) + offset for offset in range(0, width, WARP))
    parts = [[place.load(value.type) for place, value in zip(places(owner), values)] for owner in owners]
    # The next reduction uses the same memory.
    _barrier(fn)
    return functools.reduce(state.merged, parts)
