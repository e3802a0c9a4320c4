"""Prepares operands for LAPACK, and calls it from kernels.

LAPACK reads matrices by columns and the graph holds them by rows, so it sees each matrix transposed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Flag
from tracer.frontend.core.values import Tensor, TracedArray, new_array, result
from tracer.frontend.numpy.basics.operands import array, require
from tracer.frontend.numpy.basics.routines import run_native
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, DType, Value
from tracer.ir.primitives.native import lapack_entry

INT32 = np.dtype(np.int32)


class Written(NamedTuple):
    """An argument that the routine changes. The routine gets a copy, which is among the results."""

    array: Tensor


def room(dtype: DType, *shape: Dim) -> Written:
    """An argument that the routine only fills."""
    trace = current()
    return Written(result(trace.broadcast_to(trace.constant(0, dtype), shape)))


def _operand(argument: Written | Tensor | str | Dim) -> Value:
    trace = current()
    if isinstance(argument, Written | Tensor):
        return (argument.array if isinstance(argument, Written) else argument).value
    if isinstance(argument, str):
        return trace.constant(ord(argument), np.dtype(np.uint8))
    sizes.require_at_least(2**31 - 1, argument, Deoptimize("a size is too large for LAPACK"))
    return trace.astype(trace.size(argument), INT32)


def lapack(name: str, dtype: DType, *arguments: Written | Tensor | str | Dim) -> list[Any]:
    """Calls a routine, named without its letter for the dtype. Returns what it wrote, and last its `info`."""
    name, given = ("d" if dtype == FLOAT64 else "s") + name, [*arguments, room(INT32)]
    if not lapack_entry(name, len(given)):
        raise NoLowering("this build of SciPy")
    written = tuple(position for position, x in enumerate(given) if isinstance(x, Written))
    return [result(value) for value in run_native("lapack", name, [_operand(x) for x in given], written=written)]


def matrices(*given: ArrayLike, check_finite: Flag, overwrites: Flag = False) -> list[TracedArray]:
    """Vectors and matrices with elements, in the real dtype that SciPy would compute in."""
    arrays = [array(x) for x in given]
    if overwrites:
        raise NoLowering("overwriting an argument")
    for x in arrays:
        if x.dtype.kind == "c" or x.dtype.itemsize < 4:
            raise NoLowering(f"the dtype {x.dtype}")
        if x.ndim not in (1, 2) or 0 in x.dims:
            raise NoLowering("this shape")
        for size in x.dims:
            sizes.require_at_least(size, 1, Deoptimize("a matrix is empty"))
    for x in arrays if check_finite else ():
        require_finite(x)
    dtype = np.result_type(np.float32, *(x.dtype for x in arrays))
    return [array(x, dtype) for x in arrays]


def require_finite(x: Tensor) -> None:
    require(np.isfinite(x), ValueError("array must not contain infs or NaNs"))


def order_of(a: TracedArray, b: TracedArray | None = None) -> Dim:
    """The size of a square matrix, with a check that the right-hand side `b` has as many rows."""
    if a.ndim != 2:
        raise NoLowering("this shape")
    sizes.require_equal(a.dims[0], a.dims[1], ValueError("expected square matrix"))
    if b is not None:
        sizes.require_equal(a.dims[0], b.dims[0], ValueError("shapes of a and b are incompatible"))
    return a.dims[0]


def columns_of(b: TracedArray) -> Dim:
    return b.dims[1] if b.ndim == 2 else 1


def is_by_columns(a: TracedArray) -> bool:
    """Whether `a.T` is known to need no copy."""
    return a.strides_hint is not None and layout.is_contiguous(a.dims, a.strides_hint, "F")


def by_columns(written: TracedArray) -> TracedArray:
    """The array in Fortran order that LAPACK means by what it wrote."""
    value = written.T.value
    return new_array(value, layout.in_order(value.shape, range(value.ndim)[::-1]))
