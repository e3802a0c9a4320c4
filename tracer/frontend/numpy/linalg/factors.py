"""Gives gradients to factors that a routine has computed, with the `factors` mark. The results are in float64.

Where a gradient may be asked for, `pinv`, `lstsq` and their kin are composed of `svd` and `eigh`, so that their factors
can get this mark.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.trace import current, may_be_differentiated
from tracer.frontend.core.values import Tensor, new_array
from tracer.frontend.numpy.basics.custom_gradients import held, with_gradient_of
from tracer.frontend.numpy.basics.operands import array, tensor
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64


def are_wanted(*operands: Tensor) -> bool:
    """Whether a gradient may have to pass through a routine with these operands. None passes through complex ones."""
    if not may_be_differentiated() or any(x.dtype.kind == "c" for x in operands):
        return False
    return not all(current().is_constant(x.value) for x in operands)


def _doubles(x: Tensor) -> Any:
    return new_array(tensor(x, FLOAT64).value)


def _part(x: Tensor, axis: int, start: Dim, count: Dim) -> Any:
    return new_array(current().slice_axis(x.value, x.ndim + axis, start, count))


def marked(kind: str, matrices: Tensor, found: Sequence[Tensor]) -> list[Any]:
    precision = matrices.dtype if matrices.dtype == np.float32 else FLOAT64
    operands = (_doubles(x).value for x in (*found, matrices))
    return [*map(new_array, current().node("factors", *operands, kind=kind, precision=precision).outputs)]


def symmetric(lower: Any) -> Any:
    """The matrices that have this lower triangle."""
    return np.tril(lower) + np.tril(lower, -1).mT


def of_symmetric(lower: Tensor, values: Tensor, vectors: Tensor) -> list[Any]:
    """The results of `eigh` for the matrices that have the lower triangle of `lower`."""
    if not are_wanted(lower):
        return [values, vectors]
    return marked("eigh", symmetric(new_array(sizes.conform(lower.value, vectors.dims))), [values, vectors])


def _completed(whole: Tensor, first: Any) -> Any:
    """The orthogonal matrices `whole`, whose `first` columns have a gradient.

    The others are any basis of what remains. They are taken to turn only as much as keeps them orthonormal.
    """
    if whole.dims == first.dims:
        return first
    rest = held(_part(_doubles(whole), -1, first.dims[-1], whole.dims[-1] - first.dims[-1]))
    rest = rest - first @ (first.mT @ rest)
    rest = 1.5 * rest - 0.5 * rest @ (rest.mT @ rest)
    return with_gradient_of(_doubles(whole), array(np.concatenate([first, rest], -1)))


def singular(x: Tensor, u: Any, values: Tensor, vt: Any) -> list[Any]:
    """The results of `svd`, full or thin."""
    if not are_wanted(x):
        return [u, values, vt]
    rank = values.dims[-1]
    left, values, right = marked("svd", x, [_part(u, -1, 0, rank), values, _part(vt, -2, 0, rank)])
    return [_completed(u, left), values, _completed(vt.mT, right.mT).mT]


def orthogonal(x: Tensor, q: Tensor, r: Tensor) -> list[Any]:
    """The results of `qr`, complete or reduced. The leading columns of a wide matrix decide `q`."""
    rank, columns = sizes.minimum(*x.dims[-2:]), x.dims[-1]
    leading = [_part(q, -1, 0, rank), _part(_part(r, -2, 0, rank), -1, 0, rank)]
    basis, triangle = marked("qr", _part(x, -1, 0, rank), leading)
    rows = np.concatenate([triangle, basis.mT @ _part(_doubles(x), -1, rank, columns - rank)], -1)
    zeros = held(_part(_doubles(r), -2, rank, r.dims[-2] - rank))
    return [_completed(q, basis), with_gradient_of(_doubles(r), array(np.concatenate([rows, zeros], -2)))]
