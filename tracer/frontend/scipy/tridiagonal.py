"""Solves tridiagonal systems, whose diagonals are the rows of `bands` as in `scipy.linalg.solve_banded`.

Each step of an elimination waits for the one before. Where no pivoting is needed, two eliminations that start from
opposite ends overlap in the processor, and the way back has no division.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tracer.frontend.core.dispatch import call
from tracer.frontend.core.values import TracedArray
from tracer.frontend.numpy.basics.operands import require
from tracer.frontend.python.prelude import traced
from tracer.frontend.scipy.lapack import Written, by_columns, columns_of, lapack


def with_pivoting(bands: TracedArray, y: TracedArray) -> TracedArray:
    n, diagonals = y.dims[0], map(Written, (bands[2, :-1], bands[1], bands[0, 1:]))
    *_, solution, info = lapack("gtsv", y.dtype, n, columns_of(y), *diagonals, Written(y.T), n)
    require(info == 0, LinAlgError("singular matrix"))
    return by_columns(solution)


def _eliminated(bands: Any, y: Any, row: Any, way: int, before: tuple[Any, Any] | None) -> tuple[Any, Any]:
    """The `ratio` and `rest` for which `x[row] = rest - ratio * x[row + way]`, given those of the row before."""
    pivot, right = bands[1, row], y[row]
    if before:
        behind = bands[1 + way, row - way]
        pivot, right = pivot - behind * before[0], right - behind * before[1]
    return bands[1 - way, row + way] / pivot, right / pivot


@traced
def _from_both_ends(bands: Any, y: Any) -> Any:
    last = len(y) - 1
    middle, ratios, x = last // 2, call(np.empty, y.shape, y.dtype), call(np.empty, y.shape, y.dtype)
    ratios[0], x[0] = top = _eliminated(bands, y, 0, 1, None)
    ratios[last], x[last] = bottom = _eliminated(bands, y, last, -1, None)
    for row in range(1, middle):
        ratios[row], x[row] = top = _eliminated(bands, y, row, 1, top)
        ratios[last - row], x[last - row] = bottom = _eliminated(bands, y, last - row, -1, bottom)
    # If the number of rows is even, the lower part has one more.
    for _ in range(last % 2):
        ratios[middle + 1], x[middle + 1] = bottom = _eliminated(bands, y, middle + 1, -1, bottom)
    ratio, rest = _eliminated(bands, y, middle, 1, top)
    x[middle] = upper = lower = (rest - ratio * bottom[1]) / (1 - ratio * bottom[0])
    for step in range(1, middle + 1):
        x[middle - step] = upper = x[middle - step] - ratios[middle - step] * upper
        x[middle + step] = lower = x[middle + step] - ratios[middle + step] * lower
    for _ in range(last % 2):
        x[last] -= ratios[last] * lower
    return x


@traced
def solve_long(bands: Any, y: Any) -> Any:
    """For a finite vector `y` of at least three elements. A diagonal that outweighs its column needs no pivoting."""
    if (0.999 * abs(bands[1]) > abs(bands[0]) + abs(bands[2])).all():
        return _from_both_ends(bands, y)
    return with_pivoting(bands, y)
