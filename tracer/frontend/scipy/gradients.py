"""Gradients for the routines of `scipy.linalg`. The values stay SciPy's own, and these formulas give the slopes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import call
from tracer.frontend.core.values import Tensor, TracedArray, new_array, result
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.custom_gradients import held, with_gradient_of, with_pullback
from tracer.frontend.numpy.basics.folds import repeated
from tracer.frontend.numpy.basics.operands import array, tensor
from tracer.frontend.numpy.linalg import factors
from tracer.frontend.numpy.linalg.factorizations import solve
from tracer.frontend.python.prelude import traced
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, INT64

# Padé's approximant of this degree has the derivative of `expm` in float64 up to a 1-norm of 4.7.
_DEGREE, _LARGEST_NORM, _MOST_SQUARINGS = 13, 4.0, 1024
# How many times a banded solution can be differentiated. A Hessian takes two, and so does a `jvp`.
_BANDED_ORDERS = 2
_BandedSolver = Callable[[int, int, TracedArray, TracedArray], TracedArray]


def _square(x: Tensor) -> Any:
    return new_array(sizes.conform(x.value, (x.dims[0],) * 2))


def _identity(x: Tensor) -> Any:
    return call(np.eye, x.shape[0], dtype=x.dtype)


def exponential(x: Tensor) -> Any:
    """`expm`, by scaling and squaring."""
    a = _square(tensor(x, FLOAT64))
    needed = np.ceil(np.log2(held(abs(a).sum(0).max()) / _LARGEST_NORM))
    halvings = np.fmin(np.fmax(needed, 0), _MOST_SQUARINGS)
    a, weights = a * np.exp2(-halvings), [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
    identity, squared = _identity(a), a @ a
    even, odd = (weight * identity for weight in weights[-2:])
    for k in reversed(range(0, _DEGREE - 1, 2)):
        even, odd = even @ squared + weights[k] * identity, odd @ squared + weights[k + 1] * identity
    odd = a @ odd
    count = sizes.bind(tensor(halvings, INT64).value, 0, _MOST_SQUARINGS)
    return result(repeated(count, lambda _, y: [(result(y) @ result(y)).value], solve(even - odd, even + odd).value)[0])


def with_eigh_gradient(operands: Sequence[Tensor], lower: bool, values: Tensor, vectors: Any) -> list[Any]:
    """A second matrix `b = l @ l.T` makes it the plain problem for `inv(l) @ a @ inv(l).T`."""
    a, *b = (factors.symmetric(_square(x) if lower else _square(x).T) for x in operands)
    if not b:
        return factors.marked("eigh", a, [values, vectors])
    root: Any = np.linalg.cholesky(b[0])
    reduced = solve(root, solve(root, a, "lower").T, "lower")
    values, turned = factors.marked("eigh", (reduced + reduced.T) / 2, [values, root.T @ vectors])
    return [values, with_gradient_of(vectors, solve(root.T, turned, "upper"))]


@traced
def _permutation(pivots: Any, order: Any) -> Any:
    for row in range(len(pivots)):
        order[row], order[pivots[row]] = order[pivots[row]], order[row]
    return order


def _row_order(pivots: Tensor, rows: Dim) -> Any:
    return _permutation(array(pivots, INT64), array(positions(rows)).copy())


def with_lu_gradient(x: TracedArray, packed: Any, pivots: Tensor) -> Any:
    """The factors of the leading square decide those of a tall or a wide matrix."""
    ordered, k = x[_row_order(pivots, x.dims[0])], pivots.shape[0]
    square = packed[:k, :k]
    parts = np.tril(square, -1) + _identity(square), np.triu(square)
    lower, upper = factors.marked("lu", _square(ordered[:k, :k]), [*map(_square, parts)])
    model = call(np.zeros, packed.shape)
    model[:k, :k] = np.tril(lower, -1) + np.triu(upper)
    model[k:, :k] = solve(upper.T, ordered[k:, :k].T, "lower").T
    model[:k, k:] = solve(lower, ordered[:k, k:], "lower")
    return with_gradient_of(packed, model)


def lu_solution(packed: Any, pivots: Tensor, y: Any, is_transposed: bool) -> Any:
    lower, upper, order = np.tril(packed, -1) + _identity(packed), np.triu(packed), _row_order(pivots, y.dims[0])
    if is_transposed:
        return solve(lower.T, solve(upper.T, y, "lower"), "upper")[np.argsort(order)]
    return solve(upper, solve(lower, y[order], "lower"), "upper")


def as_assumed(x: Any, assume_a: str | None, lower: bool) -> Any:
    """The matrix that `solve` takes `x` for."""
    if assume_a in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
        return factors.symmetric(x if lower else x.T)
    if assume_a in ("diagonal", "tridiagonal"):
        return np.triu(np.tril(x, width := int(assume_a == "tridiagonal")), -width)
    return np.tril(x) if assume_a == "lower triangular" else np.triu(x) if assume_a == "upper triangular" else x


def _shifted(x: Any, offset: int, n: Dim) -> Any:
    """`x[j + offset]` for each `j`, with zeros beyond the ends."""
    padded = np.pad(x, [(abs(offset),) * 2, *[(0, 0)] * (x.ndim - 1)])
    return padded[abs(offset) + offset + positions(n)]


def mirrored_bands(bands: Any, width: int, lower: bool) -> Any:
    """All bands of a symmetric matrix, as `solve_banded` takes them, from the half that `solveh_banded` takes."""
    n = bands.dims[1]
    below = [bands[k] if lower else _shifted(bands[width - k], k, n) for k in range(width + 1)]
    return np.stack([*(_shifted(below[k], -k, n) for k in range(width, 0, -1)), *below])


def with_banded_gradient(
    solution: TracedArray,
    solver: _BandedSolver,
    below: int,
    above: int,
    bands: TracedArray,
    y: TracedArray,
    orders: int = _BANDED_ORDERS,
) -> TracedArray:
    if not orders or not factors.are_wanted(bands, y):
        return solution
    n, offsets = y.dims[0], range(-above, below + 1)

    def backward(g: Tensor) -> list[Any]:
        turned = array(np.stack([_shifted(bands[above - k], k, n) for k in range(-below, above + 1)]))
        of_y = solver(above, below, turned, array(g))
        of_y = with_banded_gradient(of_y, solver, above, below, turned, array(g), orders - 1)
        x = with_banded_gradient(solution, solver, below, above, bands, y, orders - 1)
        products = (_shifted(of_y, k, n) * x for k in offsets)
        rows = np.stack([-(z.sum(1) if y.ndim == 2 else z) for z in products])
        return [result(sizes.conform(array(rows).value, bands.dims)), of_y]

    return array(with_pullback([solution], [bands, y], backward)[0])
