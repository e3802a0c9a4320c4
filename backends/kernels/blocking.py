"""Lets nests that sweep the same vast array take it a piece at a time, so that it comes from memory only once."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracer.backends.kernels import indexing
from tracer.backends.kernels.advice import source_of
from tracer.backends.kernels.independence import dependence
from tracer.backends.kernels.program import Action, Allocate, Statement
from tracer.backends.kernels.terms import Buffer, Nest, Term
from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Node, Source

_VAST_BYTES, _PIECE_BYTES, _LARGEST_PIECE_BYTES = 1 << 23, 1 << 18, 1 << 22
_FURTHEST = 24


def _outer_extent(nest: Nest) -> int | None:
    extent = indexing.extent(nest.variables[0]) if nest.variables else None
    return extent if isinstance(extent, int) else None


def _swept(nest: Nest) -> set[Buffer]:
    """The largest of the vast buffers that its outermost loop goes through from front to back."""
    found, steps = set(), _outer_extent(nest)
    for term in nest.terms if steps else ():
        if term.address and (buffer := term.address.buffer) and isinstance(size := buffer.size, int):
            stride = term.stride(nest.variables[0])
            if (
                size * buffer.dtype.itemsize >= _VAST_BYTES
                and isinstance(stride, int)
                and 2 * stride * (steps or 0) > size
            ):
                found.add(buffer)
    return {buffer for buffer in found if all(dims.proves(buffer.size, other.size) for other in found)}


def _written(nest: Nest) -> set[Buffer]:
    return {term.address.buffer for term in nest.terms if term.op != "load" and term.address and term.address.buffer}


def _conflict(a: Nest, b: Nest) -> bool:
    return not _written(a).isdisjoint(b.buffers()) or not _written(b).isdisjoint(a.buffers())


def _piece_of(nest: Nest, piece: Symbol, count: int) -> Nest:
    outer, steps = nest.variables[0], (_outer_extent(nest) or 0) // count
    inner = indexing.loop_variable(steps, {*nest.variables, *(term.variable for term in nest.terms if term.variable)})
    moved, copies = {outer: piece.dim * steps + (inner.dim if steps > 1 else 0)}, dict[Term, Term]()
    for term in nest.terms:
        address = term.address
        if address:
            element = address.element and tuple(dims.substitute(i, moved) for i in address.element)
            address = address._replace(offset=dims.substitute(address.offset, moved), element=element)
        copies[term] = Term(
            term.op, term.dtype, tuple(copies[x] for x in term.args), term.detail, address, term.variable
        )
    return Nest([*[inner] * (steps > 1), *nest.variables[1:]], [copies[root] for root in nest.roots], nest.origin)


def _loop_over_pieces(nests: Sequence[Nest], shared: Buffer, name: str, source: Source | None) -> Action | None:
    extents = [_outer_extent(nest) or 1 for nest in nests]
    # A reduction that does not depend on the outer loop may use its variable for a loop of its own.
    if any(term.variable == nest.variables[0] for nest in nests if nest.variables for term in nest.terms):
        return None
    size, common = dims.evaluate(shared.size, {}) * shared.dtype.itemsize, math.gcd(*extents)
    count = next(n for n in range(min(common, size // _PIECE_BYTES), 0, -1) if common % n == 0)
    if size // count > _LARGEST_PIECE_BYTES:
        return None
    piece = Symbol(name, 0, count - 1)
    loop = Action(Node("for", (), {"count": count, "defines": piece}, (), source), [])
    loop.blocks = [[_piece_of(nest, piece, count) for nest in nests]]
    return None if dependence(loop) else loop


def block_for_cache(block: list[Statement]) -> None:
    start = 0
    while start < len(block):
        first = block[start]
        if isinstance(first, Nest) and (swept := _swept(first)):
            _join_later_sweep(block, start, first, swept)
        start += 1


def _join_later_sweep(block: list[Statement], start: int, first: Nest, swept: set[Buffer]) -> None:
    between: list[Nest] = []
    for end, last in enumerate(block[start + 1 : start + _FURTHEST], start + 1):
        if isinstance(last, Allocate):
            continue
        if not isinstance(last, Nest):
            return
        if shared := [buffer for buffer in last.buffers() if buffer in swept and buffer in _swept(last)]:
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
            if loop := _loop_over_pieces(nests, shared[0], f"piece {first.roots[0].order}", source_of(first)):
                allocations = [s for s in block[start:end] if isinstance(s, Allocate)]
                block[start : end + 1] = [*allocations, *early, loop, *(nest for nest in between if nest not in joined)]
            return
        between.append(last)
