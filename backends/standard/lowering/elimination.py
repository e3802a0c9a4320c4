"""Factorizations as a Loop that takes one column of all the matrices in each step.

They compute in float64, with partial pivoting except in `cholesky`. A zero pivot fails a check. For a nearly singular
matrix rounding decides that, so NumPy may decide otherwise. A NaN may reach more of the result than in NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracer.backends.standard.lowering.emitter import Tensor
from tracer.backends.standard.lowering.selection import pick
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import FLOAT64, INT64, Node


def _stacked(x: Tensor, shape: Shape) -> Tensor:
    """With exactly one leading axis."""
    return x.reshape((dims.product(shape[:-2]), *shape[-2:]))


def _triangulated(matrices: Tensor, count: Dim, n: Dim, width: Dim) -> Sequence[Tensor]:
    """Gaussian elimination with partial pivoting of the first `n` columns. What lies below the diagonal is left over.

    Also gives the sign and the logarithm of each determinant, with two axes of size 1.
    """
    emitter = matrices.emitter
    rows, first_rows = emitter.arange(n).unsqueeze(1), (emitter.arange(count) * emitter.size(n)).unsqueeze(1, 2)

    def step(j: Tensor, work: Tensor, sign: Tensor, logarithm: Tensor) -> list[Tensor]:
        here = j.unsqueeze(0)
        magnitude = abs(work.take(here, 2))
        best = pick(rows < j, -1, pick(magnitude.isnan(), math.inf, magnitude)).op("ArgMax", dtype=INT64, axis=1)
        order = pick(rows.equals(j), best, pick(rows.equals(best), j, rows)) + first_rows
        work = work.reshape((count * n, width)).take(order.op("Squeeze", emitter.sizes([2])), 0)
        row = work.take(here, 1)
        pivot = row.take(here, 2)
        factors = work.take(here, 2) / pick(pivot.equals(0), 1, pivot)
        sign = pick(best.equals(j) ^ (pivot < 0), sign, -sign) * (~pivot.equals(0)).cast(FLOAT64)
        return [pick(rows > j, work - factors * row, work), sign, logarithm + abs(pivot).op("Log")]

    starts = [emitter.full((count, 1, 1), value, FLOAT64) for value in (1, 0)]
    return emitter.loop(emitter.size(n), None, [matrices, *starts], step)


def _solve(node: Node, a: Tensor, b: Tensor) -> list[Tensor]:
    emitter, shape = a.emitter, node.inputs[1].shape
    count, (n, columns), square = dims.product(shape[:-2]), shape[-2:], (*shape[:-1], shape[-2])
    both = _stacked(a.expand(square), square).op("Concat", _stacked(b, shape), axis=2)
    upper, sign, _ = _triangulated(both, count, n, n + columns)
    rows = emitter.arange(n).unsqueeze(1)

    def substitute(done: Tensor, x: Tensor) -> list[Tensor]:
        here = (emitter.size(n - 1) - done).unsqueeze(0)
        column = upper.take(here, 2)
        row = x.take(here, 1) / column.take(here, 1)
        return [pick(rows < here, x - column * row, pick(rows > here, x, row))]

    right = upper.take(emitter.arange(columns) + emitter.size(n), 2)
    (solution,) = emitter.loop(emitter.size(n), None, [right], substitute)
    return [solution.reshape(shape), ~sign.equals(0).any()]


def _slogdet(node: Node, a: Tensor) -> list[Tensor]:
    shape = node.inputs[0].shape
    _, sign, logarithm = _triangulated(_stacked(a, shape), dims.product(shape[:-2]), shape[-1], shape[-1])
    is_singular = sign.equals(0)
    return [pick(is_singular, value, x).reshape(shape[:-2]) for value, x in ((0, sign), (-math.inf, logarithm))]


def _det(node: Node, a: Tensor) -> list[Tensor]:
    """Through the logarithm, as in NumPy, since a partial product may overflow."""
    sign, logarithm = _slogdet(node, a)
    return [sign * logarithm.op("Exp")]


def _cholesky(node: Node, a: Tensor) -> list[Tensor]:
    emitter, shape = a.emitter, node.inputs[0].shape
    columns = emitter.arange(shape[-1])
    rows, turned = columns.unsqueeze(1), (0, 2, 1)

    def step(j: Tensor, work: Tensor, has_failed: Tensor) -> list[Tensor]:
        here = j.unsqueeze(0)
        column = work.take(here, 2)
        pivot = column.take(here, 1)
        root = pivot.op("Sqrt")
        column = pick(rows < j, 0, pick(rows.equals(j), root, column / root))
        work = pick(columns > j, work - column * column.transpose(turned), pick(columns < j, work, column))
        return [work, has_failed | (pivot <= 0).any()]

    axes = turned if node.attrs["triangle"] == "upper" else ()
    start = [_stacked(a, shape).transpose(axes), emitter.constant(False)]
    factor, has_failed = emitter.loop(emitter.size(shape[-1]), None, start, step)
    return [factor.transpose(axes).reshape(shape), ~has_failed]


ELIMINATIONS: dict[str, Callable[..., Sequence[Tensor]]] = {
    "solve": _solve,
    "slogdet": _slogdet,
    "det": _det,
    "cholesky": _cholesky,
}
