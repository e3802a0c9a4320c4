"""`svd` and `eigh` by Jacobi rotations. Each step of a Loop turns all the rows of all the matrices, in pairs.

They compute in float64. Up to 64 by 64, the factors are right to about 12 ULP of the largest value, and longer sides
lose more. The signs of vectors, and the basis for a repeated value, may differ from NumPy's. A NaN or an infinity fails
a check. `pinv`, `lstsq`, `matrix_rank`, `cond` and the spectral and nuclear norms are composed of this `svd`, so for a
singular value at the cutoff NumPy may decide otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tracer.backends.standard.lowering.emitter import Emitter, Tensor
from tracer.backends.standard.lowering.selection import pick
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import FLOAT64, INT64, Node
from tracer.ir.primitives.routines import Decomposition, rotated_size

_MOST_SWEEPS = 60
_TURNED = (0, 2, 1)


def _part(x: Tensor, axis: int, start: Dim, stop: Dim) -> Tensor:
    return x.op("Slice", *(x.emitter.sizes([item]) for item in (start, stop, axis)))


def _declared(x: Tensor, shape: Shape) -> Tensor:
    """Some runtimes need the rank of what a Loop carries."""
    x.shape = shape
    return x


def _identity(emitter: Emitter, count: Dim, rows: Dim, columns: Dim) -> Tensor:
    ones = emitter.arange(rows).unsqueeze(1).equals(emitter.arange(columns))
    return ones.cast(FLOAT64).expand((count, rows, columns))


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).op("ReduceSum", a.emitter.sizes([2]))


def _length(x: Tensor) -> Tensor:
    return _dot(x, x).op("Sqrt")


def _scale(x: Tensor, *axes: int) -> Tensor:
    """A power of two near the largest element. Dividing by it is exact, and keeps squares in range."""
    largest = abs(x).op("ReduceMax", x.emitter.sizes(axes))
    exponent = (pick(largest > 0, largest, x.like(1)).op("Log") / math.log(2)).op("Floor")
    return x.like(2).op("Pow", exponent.op("Clip", -1022, 1023))


def _round_robin(half: int) -> list[int]:
    """The next order of rows, of which `i` meets `half + i`. After `2 * half - 1` steps all have met, and are back."""
    order, ring = list(range(2 * half)), [*range(1, half), *reversed(range(half, 2 * half))]
    for place, source in zip(ring, np.roll(ring, 1)):
        order[place] = int(source)
    return order


def _diagonalized(a: Tensor, count: Dim, n: int, width: Dim, is_symmetric: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Finds an orthogonal `v` that makes `w @ w.T` diagonal, or `v @ w.T` if `is_symmetric`, where `w` is `v @ a`.

    Returns `v`, `w` and whether the rotations have ended.
    """
    emitter, half = a.emitter, (n + 1) // 2
    shape = (count, 2 * half, n + width)
    work = _identity(emitter, count, n, n).op("Concat", a, axis=2)
    if n % 2:
        # A row of zeros is never turned.
        work = work.op("Concat", emitter.full((count, 1, n + width), 0, FLOAT64), axis=1)

    def factors(rows: Tensor) -> tuple[Tensor, Tensor]:
        w = _part(rows, 2, n, n + width)
        return _part(rows, 2, 0, n) if is_symmetric else w, w

    def sweep(index: Tensor, start: Tensor, _: Tensor) -> list[Tensor]:
        # It grows, so that the rounding errors of long sums cannot keep the rotations going.
        ulps = index.cast(FLOAT64) * (emitter.size(width).cast(FLOAT64).op("Sqrt") / 32) + 1.5
        # Some runtimes, such as OpenVINO, compute float64 in float32.
        epsilon = pick(ulps + 2.0**-30 > ulps, 2.0**-52, a.like(2.0**-23))
        # Without a floor, the rows of a null space would shrink for ever.
        tolerance, floor = ulps * epsilon, epsilon * epsilon * epsilon

        def step(_: Tensor, rows: Tensor, has_turned: Tensor) -> list[Tensor]:
            p, q = _part(rows, 1, 0, half), _part(rows, 1, half, 2 * half)
            (left_p, w_p), (left_q, w_q) = factors(p), factors(q)
            coupling = _dot(left_p, w_q) + (_dot(left_q, w_p) if is_symmetric else _dot(w_p, w_q))
            bound = _length(left_p) * _length(w_q) + _length(left_q) * _length(w_p)
            turns = abs(coupling) > (bound * tolerance).op("Max", floor)
            ratio = (_dot(left_q, w_q) - _dot(left_p, w_p)) / pick(turns, coupling, a.like(1))
            # The bound holds where the square overflows.
            root = (ratio * ratio + 1).op("Sqrt").op("Min", abs(ratio) + 1)
            tangent = pick(turns, pick(ratio < 0, -1, a.like(1)) / (abs(ratio) + root), a.like(0))
            secant = (tangent * tangent + 1).op("Sqrt")
            # As corrections to the rows, since a cosine that is rounded to 1 would lengthen them.
            sine, halved = tangent / secant, tangent / (secant + 1)
            rows = (p - sine * (q + halved * p)).op("Concat", q + sine * (p - halved * q), axis=1)
            return [rows.take(_round_robin(half), 1), has_turned | turns.any()]

        rows, has_turned = emitter.loop(emitter.size(2 * half - 1), None, [start, emitter.constant(False)], step)
        return [has_turned, rows, ~has_turned]

    carried = [_declared(work, shape), emitter.constant(False)]
    work, has_ended = emitter.loop(emitter.size(_MOST_SWEEPS), emitter.constant(True), carried, sweep)
    work = _part(work, 1, 0, n)
    work /= _length(_part(work, 2, 0, n))
    return _part(work, 2, 0, n), _part(work, 2, n, n + width), has_ended


def _sorted(values: Tensor, rows: Sequence[Tensor], count: Dim, n: int, descending: bool) -> list[Tensor]:
    emitter, keys = values.emitter, values.reshape((count, n))
    keys, order = emitter.add("TopK", [keys, emitter.sizes([n])], [FLOAT64, INT64], largest=int(descending)).outputs
    order += (emitter.arange(count) * n).unsqueeze(1)
    return [keys, *(x.op("Flatten", axis=2).take(order, 0) for x in rows)]


def _completed(w: Tensor, count: Dim, n: int, width: Dim, wanted: Dim) -> Tensor:
    """`wanted` orthonormal rows, of which the first lie along those of `w`. Householder's method also serves zeros."""
    emitter = w.emitter
    places, rows = emitter.arange(width), emitter.arange(n).unsqueeze(1)

    def reflected(x: Tensor, normal: Tensor) -> Tensor:
        return x - _dot(x, normal) * 2 / _dot(normal, normal) * normal

    def eliminate(j: Tensor, work: Tensor) -> list[Tensor]:
        x = pick(places < j, 0, work.take(j.unsqueeze(0), 1))
        x /= _scale(x, 2)
        length = pick(_length(x) > 0, _length(x), x.like(1))
        normal = x + pick(x < 0, -length, length) * places.equals(j).cast(FLOAT64)
        return [pick(rows > j, reflected(work, normal), pick(rows < j, work, normal))]

    (normals,) = emitter.loop(emitter.size(n), None, [_declared(w, (count, n, width))], eliminate)
    positions = emitter.arange(wanted).unsqueeze(1)

    def accumulate(done: Tensor, basis: Tensor) -> list[Tensor]:
        here = (emitter.size(n - 1) - done).unsqueeze(0)
        normal = normals.take(here, 1)
        is_opposed = positions.equals(here) & (normal.take(here, 2) > 0)
        return [reflected(pick(is_opposed, -basis, basis), normal)]

    start = _declared(_identity(emitter, count, wanted, width), (count, wanted, width))
    (basis,) = emitter.loop(emitter.size(n), None, [start], accumulate)
    return basis / _length(basis)


def _eigh(a: Tensor, count: Dim, n: int) -> list[Tensor]:
    rows = a.emitter.arange(n)
    a = pick(rows.unsqueeze(1) < rows, a.transpose(_TURNED), a)
    scale = _scale(a, 1, 2)
    v, w, has_ended = _diagonalized(a / scale, count, n, n, is_symmetric=True)
    values, v = _sorted(_dot(v, w), [v], count, n, descending=False)
    return [values * scale.reshape((count, 1)), v.transpose(_TURNED), has_ended]


def _svd(a: Tensor, count: Dim, n: int, width: Dim, is_full: bool) -> list[Tensor]:
    """The left vectors come as rows. They and the values are `n`, even if `width` turns out to be less."""
    if not isinstance(width, int):
        # Columns of zeros make the matrix wide, and no reflection mixes them with the others.
        a, width = a.op("Concat", a.emitter.full((count, n, n), 0, FLOAT64), axis=2), width + n
    scale = _scale(a, 1, 2)
    v, w, has_ended = _diagonalized(a / scale, count, n, width, is_symmetric=False)
    own = _scale(w, 2)
    values, v, w = _sorted(_length(w / own) * own, [v, w / own], count, n, descending=True)
    return [v, values * scale.reshape((count, 1)), _completed(w, count, n, width, width if is_full else n), has_ended]


def lower_decomposition(routine: Decomposition, emitter: Emitter, node: Node, a: Tensor) -> list[Tensor]:
    *batch, rows, columns = node.inputs[0].shape
    count, n, shapes = dims.product(batch), rotated_size(rows, columns), [value.shape for value in node.outputs]
    assert n is not None
    if 0 in (n, count):
        empty = [_identity(emitter, count, *x[-2:]) if len(x) > len(batch) + 1 else a.like(0) for x in shapes[:-1]]
        results = [x.reshape(shape) if x.constant is None else x.expand(shape) for x, shape in zip(empty, shapes)]
        return [*results, emitter.constant(True)]
    a = a.reshape((count, rows, columns))
    if routine.name == "eigh":
        return [x.reshape(shape) for x, shape in zip(_eigh(a, count, n), shapes)]
    if n == rows:
        u, values, vt, has_ended = _svd(a, count, n, columns, routine.is_full)
    else:
        vt, values, u, has_ended = _svd(a.transpose(_TURNED), count, n, rows, routine.is_full)
    results = [u.transpose(_TURNED), values, vt]
    for position, shape in enumerate(shapes[:-1]):
        for axis, size in enumerate(shape[len(batch) :] if dims.symbols(rows, columns) else (), 1):
            results[position] = _part(results[position], axis, 0, size)
    return [*(x.reshape(shape) for x, shape in zip(results, shapes)), has_ended]
