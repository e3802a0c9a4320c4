"""Spreads a nest of loops over a grid of threads.

In `y = x - x.max(axis=1, keepdims=True)`, each row gets a *group* of threads. They find its maximum together, and then
share out its columns. Without such a reduction, each element has a thread to itself.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tracer.backends.kernels import costs, indexing
from tracer.backends.kernels.costs import Sizes
from tracer.backends.kernels.cuda.tactics import BLOCK, WARP
from tracer.backends.kernels.schedule.hoisting import invariants
from tracer.backends.kernels.schedule.program import Allocate
from tracer.backends.kernels.schedule.terms import Nest, Term, reachable
from tracer.ir.dims import Symbol
from tracer.ir.graph import DType

# About as many threads as keep a large device busy, and as many as must read side by side for that to pay.
BUSY, _FEWEST_COLUMNS = 1 << 17, 2048
# What costs more than this is not computed again by each thread that needs it.
_COSTLY = 128
_FEWEST_GROUPS, _MOST_WORK_IN_FEW_GROUPS = 64, 1 << 16
_FEWEST_STEPS_EACH, _WIDEST_NEIGHBOURS = 4, 4


class Layout(NamedTuple):
    """A group of `width` threads for each combination of `outer`. A lone thread takes the other loops in order."""

    nest: Nest
    outer: list[Symbol]
    width: int = 1


def is_atomic(combine: str | None, dtype: DType) -> bool:
    """Whether threads can combine values into one element at once, with a result that their order does not change."""
    return combine in ("add", "maximum", "minimum") and dtype.kind in "iu" and dtype.itemsize >= 4


def steps(variables: Iterable[Symbol], sizes: Sizes) -> int:
    return math.prod(sizes(indexing.extent(variable)) for variable in variables)


def work(roots: Iterable[Term], sizes: Sizes, around: Collection[Symbol] = ()) -> float:
    """What it costs one thread to compute `roots`, inside the loops `around`."""
    return sum(
        costs.operation(term.op) * steps({*term.free, *filter(None, [term.variable])}.difference(around), sizes)
        for term in reachable(roots)
        if term.op != "constant"
    )


def laid_out(nest: Nest, sizes: Sizes) -> list[Allocate | Layout]:
    """One launch, or several where something costly has to be stored first."""
    roots = nest.roots
    takes_any_order = all(is_atomic(root.detail, root.dtype) for root in roots)
    free = [v for v in nest.variables if takes_any_order or nest.is_independent(v)]
    ordered = [v for v in nest.variables if v not in free]
    may_share = not ordered and all(root.op == "store" for root in roots)
    levels = {
        depth: costly
        for depth in range(len(free))
        if (costly := _costly(invariants(roots, free[depth:] + ordered), free[:depth], sizes))
    }
    if not levels:
        return [Layout(nest, free, _width(invariants(roots, ()), free, sizes) if may_share else 1)]
    depth, hoisted = next(iter(levels.items()))
    outer = free[:depth]
    is_busy = steps(outer, sizes) >= _FEWEST_GROUPS or work(roots, sizes, outer) <= _MOST_WORK_IN_FEW_GROUPS
    if may_share and is_busy and len(levels) == 1 and (width := _width(hoisted, outer, sizes)) > 1:
        return [Layout(nest, outer, width)]
    buffers, first, rest = nest.with_stored([term for term in hoisted if term.free == hoisted[0].free])
    return [*map(Allocate, buffers), *laid_out(first, sizes), *laid_out(rest, sizes)]


def _costly(hoisted: Sequence[Term], outer: Sequence[Symbol], sizes: Sizes) -> list[Term]:
    """Those that cost much, and belong in the last of the loops `outer`."""
    return [term for term in hoisted if term.free.issuperset(outer[-1:]) and work([term], sizes, outer) > _COSTLY]


def _width(terms: Sequence[Term], outer: Sequence[Symbol], sizes: Sizes) -> int:
    """How many threads share the reductions in `terms`. Memory is fastest when neighbours read side by side."""
    reductions = [(t, t.variable) for t in reachable(terms, lambda term: not term.variable) if t.variable]
    if not reductions:
        return 1
    groups, length = steps(outer, sizes), max(steps([variable], sizes) for _, variable in reductions)
    strides = [
        load.stride(outer[-1])
        for term, variable in reductions
        for load in reachable(term.args)
        if outer and load.op == "load" and variable in load.free
    ]
    reads_columns = all(isinstance(stride, int) and abs(stride) <= _WIDEST_NEIGHBOURS for stride in strides)
    if reads_columns and groups >= _FEWEST_COLUMNS:
        return 1
    most = min(BLOCK, max(WARP, BUSY // groups), length // _FEWEST_STEPS_EACH)
    return 1 << max(most, 1).bit_length() - 1
