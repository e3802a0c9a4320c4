"""Lets passes over the same array take it a piece at a time, so that it comes from memory only once.

The same goes for all steps of a loop whose rows never meet.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracer.backends.kernels import indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.schedule.descriptions import source_of
from tracer.backends.kernels.schedule.independence import dependence
from tracer.backends.kernels.schedule.program import Action, Allocate, Statement, symbols_of
from tracer.backends.kernels.schedule.terms import Buffer, Nest
from tracer.backends.kernels.target import Target
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Node, Source

_FURTHEST = 24
_FEWEST_STEPS, _FEWEST_PIECES, _PIECE_ELEMENTS, _STRIDED_ROWS, _FAR_APART = 8, 4, 1024, 32, 8


def _outer_extent(nest: Nest) -> int | None:
    extent = indexing.extent(nest.variables[0]) if nest.variables else None
    return extent if isinstance(extent, int) else None


def _swept(nest: Nest, target: Target) -> set[Buffer]:
    """The largest buffers that the nest's outermost loop goes through from front to back, if no cache holds them."""
    found, steps = set(), _outer_extent(nest)
    for term in nest.terms if steps else ():
        if term.address and (buffer := term.address.buffer) and isinstance(size := buffer.size, int):
            stride = term.stride(nest.variables[0])
            if (
                size * buffer.dtype.itemsize >= target.l3_bytes
                and isinstance(stride, int)
                and 2 * stride * (steps or 0) > size
            ):
                found.add(buffer)
    return {buffer for buffer in found if all(dims.proves(buffer.size, other.size) for other in found)}


def _written(nest: Nest) -> set[Buffer]:
    return {term.address.buffer for term in nest.terms if term.op != "load" and term.address and term.address.buffer}


def _conflict(a: Nest, b: Nest) -> bool:
    return not _written(a).isdisjoint(b.buffers()) or not _written(b).isdisjoint(a.buffers())


def _piece_of(nest: Nest, start: Dim, steps: Dim) -> Nest:
    inner = indexing.loop_variable(steps, nest.all_variables)
    loops, position = ([], start) if steps == 1 else ([inner], start + inner.dim)
    return nest.substituted([*loops, *nest.variables[1:]], {nest.variables[0]: position})


def _can_be_cut(nest: Nest) -> bool:
    # A reduction that does not depend on the outer loop may use its variable for a loop of its own.
    return all(term.variable != nest.variables[0] for term in nest.terms)


def _loop_over_pieces(piece: Symbol, body: list[Statement], source: Source | None) -> Action | None:
    """A loop that runs `body` for each piece of an array, or None if the pieces might depend on each other."""
    loop = Action(Node("for", (), {"count": indexing.extent(piece), "defines": piece}, (), source), [], [body])
    return None if dependence(loop) else loop


def _sweep_together(nests: Sequence[Nest], shared: Buffer, target: Target) -> Action | None:
    extents = [_outer_extent(nest) or 1 for nest in nests]
    size, common = dims.evaluate(shared.size, {}) * shared.dtype.itemsize, math.gcd(*extents)
    count = next(n for n in range(min(common, size // target.l2_bytes), 0, -1) if common % n == 0)
    if size // count > target.l3_bytes // 2 or not all(nest.variables and _can_be_cut(nest) for nest in nests):
        return None
    piece = Symbol(f"piece {nests[0].roots[0].order}", 0, count - 1)
    parts = [_piece_of(nest, piece.dim * (extent // count), extent // count) for nest, extent in zip(nests, extents)]
    return _loop_over_pieces(piece, [*parts], source_of(nests[0]))


def in_pieces(loop: Action, sizes: Sizes) -> list[Statement] | None:
    """Tiles a time loop whose rows are independent: a few rows go through all the steps, and then the next few."""
    (body,), step = loop.blocks, loop.node.defines
    nests = [statement for statement in body if isinstance(statement, Nest) and statement.variables]
    extents = {indexing.extent(nest.variables[0]) for nest in nests}
    if not step or len(extents) != 1 or not all(isinstance(statement, Nest | Allocate) for statement in body):
        return None
    (extent,), rows = extents, _rows_per_piece(nests, sizes)
    # Shared by all pieces, so that the proof covers them.
    swept = {buffer for nest in nests for buffer in _written(nest)}
    shared: list[Statement] = [s for s in body if isinstance(s, Allocate) and s.buffer in swept]
    is_steady = step not in dims.symbols(extent).union(*map(symbols_of, shared))
    is_long = sizes(loop.node.attrs["count"]) >= _FEWEST_STEPS and sizes(extent) >= _FEWEST_PIECES * rows
    if not is_steady or not is_long or not all(map(_can_be_cut, nests)):
        return None
    piece = Symbol(f"piece of {step}", 0, (extent + rows - 1) // rows - 1)
    start, steps = piece.dim * rows, rows if extent % rows == 0 else dims.minimum(rows, extent - piece.dim * rows)
    inner = [_piece_of(s, start, steps) if isinstance(s, Nest) and s.variables else s for s in body if s not in shared]
    around = _loop_over_pieces(piece, [Action(loop.node, loop.operands, [inner])], loop.node.source)
    return [*shared, around] if around else None


def _rows_per_piece(nests: Sequence[Nest], sizes: Sizes) -> int:
    """How many rows a piece takes: few if each needs a cache line of its own, as when the steps walk along rows."""
    width = max(math.prod(sizes(indexing.extent(variable)) for variable in nest.variables[1:]) for nest in nests)
    strides = (term.stride(nest.variables[0]) for nest in nests for term in nest.terms if term.address)
    is_strided = width == 1 and any(stride is not None and sizes(stride) >= _FAR_APART for stride in strides)
    return _STRIDED_ROWS if is_strided else max(1, _PIECE_ELEMENTS // width)


def block_for_cache(block: list[Statement], target: Target) -> None:
    start = 0
    while start < len(block):
        first = block[start]
        if isinstance(first, Nest) and (swept := _swept(first, target)):
            _join_later_sweep(block, start, first, swept, target)
        start += 1


def _join_later_sweep(block: list[Statement], start: int, first: Nest, swept: set[Buffer], target: Target) -> None:
    between: list[Nest] = []
    for end, last in enumerate(block[start + 1 : start + _FURTHEST], start + 1):
        if isinstance(last, Allocate):
            continue
        if not isinstance(last, Nest):
            return
        if shared := [buffer for buffer in last.buffers() if buffer in swept and buffer in _swept(last, target)]:
            # What the last one needs goes along with it, and the rest waits until after.
            joined = [last]
            for nest in reversed(between):
                joined = [nest, *joined] if any(_conflict(nest, later) for later in joined) else joined
            early = [
                nest
                for nest in joined[:-1]
                if not any(_conflict(nest, x) for x in (first, *between[: between.index(nest)]))
            ]
            nests = [first, *(nest for nest in joined if nest not in early)]
            if loop := _sweep_together(nests, shared[0], target):
                allocations = [s for s in block[start:end] if isinstance(s, Allocate)]
                block[start : end + 1] = [*allocations, *early, loop, *(nest for nest in between if nest not in joined)]
            return
        between.append(last)
