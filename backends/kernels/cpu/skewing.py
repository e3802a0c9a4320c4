"""Tiles a time loop over stencils in time, so that grids too large for the caches come from memory once in many steps.

    for t in range(steps):
        b[1:-1] = a[:-2] + a[2:]
        a[1:-1] = b[:-2] + b[2:]

A *window* of rows goes through a *band* of steps, and then the next window does. Each pass takes the window a few rows
further up than the pass before it, where that one has finished. Every element gets the same operations in the same
order, so the results are the same to the bit.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.rewrite.checks import ENDS_SOON
from tracer.backends.kernels.schedule.nests import copy_nest
from tracer.backends.kernels.schedule.program import Action, Allocate, Statement, Swap, allocated_in
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Node

# The lengths that a band may have, the best first.
_BANDS, _MOST_NESTS, _FEWEST_ROWS = (10, 12, 8, 9, 6, 5, 4), 32, 4


class _Sweep(NamedTuple):
    """A nest's outer loop takes `pace` steps for each of its `rows`. At row `n`, it touches the written arrays only
    in the rows from `first + n` to `last + n`. With a pace of 0, it has one row's worth of work, such as an edge."""

    first: int
    last: int
    rows: int
    pace: int


class _Tiling(NamedTuple):
    """Windows of `height` rows, which move up by `lag` from each sweep to the next, through `band` steps."""

    sweeps: dict[Nest, _Sweep]
    height: int
    lag: int
    band: int


def tiled_in_time(loop: Action, sizes: Sizes, target: Target) -> list[Statement] | None:
    """The statements to run in place of a `for`. The last is a loop that ends each step as the original would."""
    if not (tiling := _tiling(loop, sizes, target)):
        return None
    (body,), step, count = loop.blocks, loop.node.attrs["defines"], dims.maximum(loop.node.attrs["count"], 0)
    sweeps, height, lag, band = tiling
    rows = max(sweep.first + sweep.rows for sweep in sweeps.values()) + lag * len(sweeps) * band
    extents = {"band": count // band, "window": rows // height + 1, "step": band, "odd step": count % band}
    outer, window, inner, odd = (Symbol(f"{name} of {step}", 0, extent - 1) for name, extent in extents.items())
    tops = {nest: window.dim * height - (inner.dim * len(sweeps) + n) * lag for n, nest in enumerate(sweeps)}

    def repeated(index: Symbol, block: Sequence[Statement], **attrs: object) -> Action:
        node = Node("for", (), {"count": indexing.extent(index), "defines": index, **attrs}, (), loop.node.source)
        return Action(node, [], [[*block]])

    def one_step(time: Dim, is_skewed: bool) -> Iterator[Statement]:
        for x in body:
            if isinstance(x, Nest) and is_skewed and x in sweeps:
                yield _within(x, sweeps[x], tops[x], height, {step: time})
            elif not isinstance(x, Allocate):
                yield x.substituted(x.variables, {step: time}) if isinstance(x, Nest) else x

    # Each window computes the numbers, such as the time, again from what they were at the start of the band.
    numbers = (y for x in body if isinstance(x, Nest) and x not in sweeps for y in x.buffers("store"))
    saved = {x: Buffer(x.dtype, ()) for x in numbers if x not in allocated_in(body)}
    # In the middle of a band, the arrays are in no state that Python could see, so Ctrl-C waits for its end.
    whole = {ENDS_SOON: True}
    steps = repeated(inner, [*one_step(count % band + outer.dim * band + inner.dim, True)], **whole)
    windows = repeated(window, [*(copy_nest(copy, x) for x, copy in saved.items()), steps], **whole)
    return [
        *(x for x in body if isinstance(x, Allocate)),
        *map(Allocate, saved.values()),
        *([repeated(odd, [*one_step(odd.dim, False)], **whole)] if count % band != 0 else []),
        repeated(outer, [*(copy_nest(x, copy) for x, copy in saved.items()), windows]),
    ]


def _tiling(loop: Action, sizes: Sizes, target: Target) -> _Tiling | None:
    (body,), count = loop.blocks, loop.node.attrs.get("count", 0)
    nests, swaps = [x for x in body if isinstance(x, Nest)], [x for x in body if isinstance(x, Swap)]
    if len(nests) > _MOST_NESTS or not all(isinstance(x, Nest | Swap | Allocate) for x in body):
        return None
    grids = {x for nest in nests for x in nest.buffers("store") if x.shape}.union(*(x.operands for x in swaps))
    total = sum(sizes(x.size) * x.dtype.itemsize for x in grids)
    if total < 2 * target.l3_bytes or not all(x.shape and x.is_dense and not dims.symbols(*x.shape) for x in grids):
        return None
    sweeps = {}
    for nest in (nest for nest in nests if nest.variables or not grids.isdisjoint(nest.buffers())):
        if not grids.issuperset(nest.buffers("store")) or not (sweep := _sweep(nest, grids)):
            return None
        sweeps[nest] = sweep
    bands = [n for n in _BANDS if n % _period(swaps) == 0 and n <= sizes(count)]
    if not sweeps or not bands or any(term.variable and term.address for nest in nests for term in nest.terms):
        return None
    height = target.l3_bytes // 2 * max(sweep.first + sweep.rows for sweep in sweeps.values()) // total
    lag = max(sweep.last - sweep.first for sweep in sweeps.values())
    # Each pass finds all but `lag` of its rows in the cache.
    is_worth_it = height >= max(_FEWEST_ROWS, 2 * lag)
    return _Tiling(sweeps, height, lag, next((n for n in bands if count % n == 0), bands[0])) if is_worth_it else None


def _period(swaps: list[Swap]) -> int:
    """After how many steps each buffer has its own memory back, or more than any band has."""
    holds = {x: x for swap in swaps for x in swap.operands}
    for steps in range(1, max(_BANDS) + 1):
        for a, b in (swap.operands for swap in swaps):
            holds[a], holds[b] = holds[b], holds[a]
        if all(x is memory for x, memory in holds.items()):
            return steps
    return max(_BANDS) + 1


def _sweep(nest: Nest, grids: Collection[Buffer]) -> _Sweep | None:
    variables = nest.all_variables
    if dims.symbols(*map(indexing.extent, variables)):
        return None
    places = [(t.address.buffer, t.address.offset) for t in nest.terms if t.address and t.address.buffer in grids]
    if not places or not dims.symbols(*(offset for _, offset in places)) <= {*variables}:
        return None
    outer = nest.variables[0] if nest.variables else None
    lines = [dims.linear(offset, outer) if outer else None for _, offset in places]
    rows = [dims.evaluate(buffer.strides[0], {}) for buffer, _ in places if buffer]
    paces = {row / line[0] if line and isinstance(line[0], int) and line[0] else 0 for row, line in zip(rows, lines)}
    pace, steps = paces.pop() if len(paces) == 1 else 0, dims.evaluate(indexing.extent(outer), {}) if outer else 0
    is_sweep = 1 <= pace < steps and pace % 1 == 0 and all(term.variable != outer for term in nest.terms)
    pace, ends = int(pace) * is_sweep, []
    for (_, offset), row, line in zip(places, rows, lines):
        rest, slack = (line[1], row - row // pace) if line and pace else (offset, 0)
        ends += [dims.lower_bound(rest) / row, (dims.upper_bound(rest) + slack) / row]
    if not all(map(math.isfinite, ends)) or min(ends) < 0:
        return None
    return _Sweep(int(min(ends)), int(max(ends)), -(-steps // pace) if pace else 1, pace)


def _within(nest: Nest, sweep: _Sweep, top: Dim, height: int, time: Mapping[Symbol, Dim]) -> Nest:
    """The part of a nest that starts in the `height` rows from `top` on."""
    pace, steps = (sweep.pace, indexing.extent(nest.variables[0])) if sweep.pace else (1, 1)
    start = dims.maximum((top - sweep.first) * pace, 0)
    part = indexing.loop_variable(dims.minimum((top + height - sweep.first) * pace, steps) - start, nest.all_variables)
    if not sweep.pace:
        return nest.substituted([part, *nest.variables], time)
    return nest.substituted([part, *nest.variables[1:]], {**time, nest.variables[0]: start + part.dim})
