"""Lowers `np.interp` to a binary search and a line between the two nearest points."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements
from tracer.frontend.core.types import ArrayLike, Operand
from tracer.frontend.core.values import Tensor
from tracer.frontend.numpy.basics.complex_functions import joined, parts
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.operands import BEFORE_2_5, require, require_cast, tensor
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir import dims
from tracer.ir.graph import FLOAT64


@implements(np.interp)
def _interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: Operand | None = None,
) -> Any:
    for operand in (x, xp) if period is None else ():
        require_cast(tensor(operand).dtype, FLOAT64)
    is_complex = tensor(fp).dtype.kind == "c"
    at, knots, heights = tensor(x, FLOAT64), tensor(xp, FLOAT64), tensor(fp, complex if is_complex else FLOAT64)
    if knots.ndim != 1 or heights.ndim != 1:
        raise ValueError("xp and fp must be vectors")
    sizes.require_equal(knots.dims[0], heights.dims[0], ValueError("fp and xp are not of the same length."))
    if period is not None:
        require(tensor(period) != 0, ValueError("period must be a non-zero value"))
        period, left, right = abs(period), None, None
        at, order = at % period, (knots % period).argsort()
        knots, heights = knots[order] % period, heights[order]
        knots = tensor(np.concatenate([knots[-1:] - period, knots, knots[:1] + period]))
        heights = tensor(np.concatenate([heights[-1:], heights, heights[:1]]))
    if not is_complex:
        return _interpolated(at, knots, heights, left, right)
    if any(end is not None and tensor(end).dtype == np.complex64 for end in (left, right)):
        raise NoLowering("complex64 ends, whose imaginary part NumPy drops under some Pythons")
    ends = [(None, None) if end is None else parts(tensor(end, complex)) for end in (left, right)]
    real, imag = (_interpolated(at, knots, *given) for given in zip(parts(heights), *ends))
    return joined(real, select((at != at) & (tensor(knots.size) > 1), 0, imag))


def _interpolated(at: Tensor, knots: Tensor, heights: Tensor, left: ArrayLike | None, right: ArrayLike | None) -> Any:
    if any(end is not None and tensor(end).ndim for end in (left, right)):
        raise NoLowering("arrays as the values beyond the ends")
    fewest = 1 if BEFORE_2_5 else dims.minimum(dims.product(at.dims), 1)
    sizes.require_at_least(knots.dims[0], fewest, ValueError("array of sample points is empty"))
    below = np.maximum(np.searchsorted(knots, at, "right") - 1, 0)
    above = np.minimum(below + 1, knots.size - 1)
    x0, x1, y0, y1 = knots[below], knots[above], heights[below], heights[above]
    slope = (y1 - y0) / (x1 - x0)
    value: Any = slope * (at - x0) + y0
    # An infinity can spoil the line from one end and not from the other.
    value = select(value == value, value, slope * (at - x1) + y1)
    exact = select((at == x0) | (below == above) | ((value != value) & (y0 == y1)), y0, value)
    # A knot has the slope of the line that starts there.
    value = with_gradient_of(exact, select(np.isfinite(slope), value, exact))
    # Outside the knots, `below` is the nearer end.
    value = select(at < x0, y0 if left is None else tensor(left, FLOAT64), value)
    value = select((at > x0) & (below == above), y0 if right is None else tensor(right, FLOAT64), value)
    return fresh(select((at != at) & (tensor(knots.size) > 1), at, value))[()]
