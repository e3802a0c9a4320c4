"""Splits a loop whose variable is divided in an index, as after a `reshape` or a `repeat`, into two."""

from __future__ import annotations

from tracer.backends.kernels import indexing
from tracer.backends.kernels.schedule.terms import Nest
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol

_MOST_UNROLLED, _MOST_TERMS, _SHORTEST_LOOP = 4, 400, 8


def without_divisions(nest: Nest) -> Nest:
    while found := _divided(nest):
        variable, divisor = found
        place, taken = nest.variables.index(variable), nest.all_variables
        outer = indexing.loop_variable(indexing.extent(variable) // divisor, taken)
        inner = indexing.loop_variable(divisor, [*taken, outer])
        if isinstance(divisor, int) and divisor <= _MOST_UNROLLED and place == len(nest.variables) - 1:
            loops, copies = [outer], [{variable: outer.dim * divisor + n} for n in range(divisor)]
        else:
            loops, copies = [outer, inner], [{variable: outer.dim * divisor + inner.dim}]
        nest = nest.substituted([*nest.variables[:place], *loops, *nest.variables[place + 1 :]], *copies)
    return nest


def _divided(nest: Nest) -> tuple[Symbol, Dim] | None:
    """The innermost loop's variable and the smallest number that an index divides it by, if that divides its extent.

    A division in an outer loop runs too seldom to matter.
    """
    if not nest.variables or len(nest.terms) > _MOST_TERMS or any(t.variable in nest.variables for t in nest.terms):
        return None
    variable = nest.variables[-1]
    offsets = (term.address.offset for term in nest.terms if term.address)
    calls = {f for offset in offsets if not isinstance(offset, int) for f in offset.factors if isinstance(f, dims.Call)}
    divisors = {call.right for call in calls if call.op == "//" and call.left == variable.dim}
    exact = [n for n in divisors if not dims.symbols(n) & {*nest.all_variables} and indexing.extent(variable) % n == 0]
    least = min(exact, key=lambda n: (dims.upper_bound(n), str(n)), default=None)
    is_awkward = isinstance(least, int) and _MOST_UNROLLED < least < _SHORTEST_LOOP
    return None if least is None or is_awkward else (variable, least)
