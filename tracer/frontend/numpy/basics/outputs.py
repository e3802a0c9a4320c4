"""How a lowering hands over its result: in a new array with NumPy's memory layout, or in the `out` argument."""

from __future__ import annotations

from typing import Any

from tracer.frontend.core import layout
from tracer.frontend.core.dispatch import NoLowering
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import Casting, Out
from tracer.frontend.core.values import Tensor, TracedArray, new_array
from tracer.frontend.numpy.basics.broadcasting import spread
from tracer.frontend.numpy.basics.operands import matching, require_cast, tensor
from tracer.ir import dims
from tracer.ir.graph import DType, Value


def c_or_fortran(x: Tensor) -> layout.Strides:
    """The layout of a result that is in Fortran order if `x` is contiguous only in that order, else in C order."""
    if x.ndim < 2 or layout.is_c_ordered(x.dims, x.strides_hint):
        return ()
    if x.strides_hint is None:
        return None
    if layout.is_contiguous(x.dims, x.strides_hint, "F"):
        return layout.in_order(x.dims, range(x.ndim)[::-1])
    # At other sizes, a slice may be all of its array.
    return None if dims.symbols(*x.dims) else ()


def c_order_if(value: Value, *models: Tensor) -> layout.Strides:
    """The layout of a result that is in C order if all `models` are. Otherwise NumPy's choice is unknown."""
    return () if value.ndim < 2 or all(layout.is_c_ordered(x.dims, x.strides_hint) for x in models) else None


def fresh(x: object, *models: Tensor) -> TracedArray:
    """A new array with the elements of `x`, in the layout that `c_order_if` gives."""
    value = tensor(x).value
    return new_array(value, c_order_if(value, *models))


def only(out: Out) -> TracedArray | None:
    """Unwraps `out=(array,)`, which a ufunc with one result also accepts."""
    return out[0] if isinstance(out, tuple) else out


def deliver(value: Any, out: Out, casting: Casting = "same_kind", *, broadcasts: bool = False) -> Any:
    """Writes `value` into `out` and returns `out`, or returns `value` if there is no `out`.

    The shapes must match, unless `broadcasts` is set, as it is for elementwise functions.
    """
    if (out := only(out)) is None:
        return value
    if not isinstance(out, TracedArray):
        raise TypeError("return arrays must be of ArrayType")
    require_cast(value.dtype, out.dtype, casting)
    cast, error = current().astype(value.value, out.dtype), ValueError("the output array has the wrong shape")
    out.assign(spread(cast, out.dims) if broadcasts else matching(cast, out.dims, error))
    return out


def require_own_dtype(out: Out, dtype: DType) -> None:
    """Raises `NoLowering` for an `out` of another dtype, where NumPy would keep partial results in it.

    It also serves functions that cast to `out` by rules of their own.
    """
    if isinstance(out, TracedArray) and out.dtype != dtype:
        raise NoLowering("an `out` of another dtype")


def require_apart(target: object, *sources: object) -> None:
    """Raises `NoLowering` if `target` shares its storage with a source.

    It serves functions that write while they still read, so that an overlap would show in NumPy's result.
    """
    storages = [x.view_of.storage for x in sources if isinstance(x, TracedArray)]
    if isinstance(target, TracedArray) and any(storage is target.view_of.storage for storage in storages):
        raise NoLowering("values that may overlap the array that they are written to")
