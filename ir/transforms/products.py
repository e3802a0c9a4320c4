"""The cotangents of products that are built up one factor at a time.

A product over one of its factors is that of the others, unless it is zero or has left the range of floats.
Then, and for derivatives of higher order, a loop takes the factors in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.formulas import Formula, apply, branch, placed
from tracer.ir.splicing import NewSymbol

_Step = Callable[[Dim, Formula], tuple[Formula, Formula]]


def product_before(x: Formula, axis: int) -> Formula:
    ones = x.filled(1, placed(x.shape, axis, 1))
    return ones.op("concatenate", x, axis=axis).part(axis, 0, x.shape[axis]).op("cumprod", axis=axis)


def _scanned(new: NewSymbol, like: Formula, axis: int, state: Formula, step: _Step, backwards: bool) -> Formula:
    """An array that is filled along `axis`. `step` gives the next state, and the part for a position."""
    b, count, empty = like.b, like.shape[axis], like.filled(0)
    if count == 0:
        return empty
    index = new("factor", 0, count - 1)
    position = count - 1 - index.dim if backwards else index.dim
    with b.region() as body:
        current, filled = (Formula(b, b.input(x.value.type)) for x in (state, empty))
        following, part = step(position, current)
        body.outputs = [following.value, filled.written(axis, position, part).value]
    return Formula(b, b.node("for", state.value, empty.value, regions=[body], count=count, defines=index).outputs[1])


def _by_division(quotient: Formula, g: Formula, y: Formula, by_loop: Callable[[], Formula]) -> Formula:
    """`quotient` where the terms `g * y` that it was taken from are whole, with the derivatives of the loop."""
    b, is_normal = g.b, apply("absolute", g * y) > float(np.finfo(g.dtype).tiny)
    tests = is_normal | g.equals(0), apply("absolute", quotient) < math.inf
    whole, finite = (test.op("min", axes=tuple(range(test.ndim))) if test.ndim else test for test in tests)
    with b.region() as handed_on:
        handed_on.outputs = [b.input(quotient.value.type)]
    value = branch(whole & finite, lambda: [quotient], lambda: [by_loop()])[0].value
    return Formula(b, b.node("custom_gradient", value, by_loop().value, regions=[handed_on], results=1).output)


def of_cumprod(new: NewSymbol, g: Formula, y: Formula, x: Formula, axis: int) -> Formula:
    def step(position: Dim, later: Formula) -> tuple[Formula, Formula]:
        own = g.part(axis, position, 1) + later
        return apply("scale", own, x.part(axis, position, 1)), own

    def by_loop() -> Formula:
        after = _scanned(new, x, axis, x.filled(0, placed(x.shape, axis, 1)), step, backwards=True)
        return apply("scale", after, product_before(x, axis))

    return _by_division((g * y).flipped(axis).op("cumsum", axis=axis).flipped(axis) / x, g, y, by_loop)


def of_scattered_factors(
    new: NewSymbol, g: Formula, y: Formula, x: Formula, update: Formula, indices: Sequence[Formula], axis: int
) -> Formula:
    """The cotangent of what `scatter` multiplies by."""
    count = dims.product(indices[0].shape)
    rows = [index.reshape([count]) for index in indices]
    factors = update.reshape((*x.shape[:axis], count, *x.shape[axis + len(indices) :]))

    def step(position: Dim, array: Formula) -> tuple[Formula, Formula]:
        place = [row.part(0, position, 1) for row in rows]
        met = array.op("gather", *place, axis=axis)
        return array.op("scatter", met * factors.part(axis, position, 1), *place, axis=axis, mode="set"), met

    def by_loop() -> Formula:
        sides = (_scanned(new, factors, axis, start, step, backwards=start is g) for start in (x, g))
        return apply("scale", *sides).reshape(update.shape)

    seeds, products = (each.op("gather", *indices, axis=axis) for each in (g, y))
    return _by_division(seeds * products / update, seeds, products, by_loop)
