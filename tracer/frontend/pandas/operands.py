"""Converts what pandas takes as an operand or a key into arrays, and makes the arrays that it hands out."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import call, leaves, mapped
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.values import TracedArray, new_array
from tracer.frontend.numpy.basics.creation import frozen
from tracer.frontend.numpy.basics.operands import array, is_integer, matching, type_of
from tracer.frontend.pandas import arithmetic, base, runtime
from tracer.frontend.pandas.base import PandasObject
from tracer.ir.dims import Dim
from tracer.ir.graph import BOOL


def operand(x: Any, size: Dim, may_stretch: bool = False) -> Any:
    """A scalar as it is, and anything else as an array of `size` elements. Labels are not looked at."""
    x = x.values_ if isinstance(x, PandasObject) else arithmetic.as_scalar(x)
    if arithmetic.is_scalar(x):
        return x
    if (
        type(x) is list
        and (kinds := set(map(type_of, x)))
        and (kinds <= {int, float, np.int64, np.float64} or kinds == {bool})
    ):
        x = array(x)
    if not isinstance(x, TracedArray | np.ndarray) or x.ndim != 1 or not base.is_numeric(x.dtype):
        refuse("pandas can be traced only with real numbers, and with arrays of them that have one axis")
    x = array(x)
    if x.dims[0] == size or (may_stretch and x.dims[0] == 1):
        return x
    if may_stretch and sizes.equal(x.dims[0], size) is False and all(sizes.surely(n, 2) for n in (size, x.dims[0])):
        raise ValueError(f"operands could not be broadcast together with sizes {size} and {x.dims[0]}")
    return new_array(matching(x.value, (size,), Deoptimize("the lengths of the operands of a pandas object differ")))


def selector(key: Any, size: Dim) -> Any:
    """A slice of positions as it is, or a mask as it is now."""
    if isinstance(key, slice) and all(x is None or is_integer(x) for x in leaves(key)):
        return mapped(arithmetic.as_scalar, key)
    mask = None if isinstance(key, slice | str | tuple) else operand(key, size)
    if not isinstance(mask, TracedArray) or mask.dtype != BOOL:
        refuse("only a mask, a slice of positions or one label can be traced as a key of a pandas object")
    return new_array(mask.value)


def unwritable(values: TracedArray) -> TracedArray:
    """Refuses later writes to the array of an index, which pandas allows though they would change the labels."""
    values.view_of.storage.escaped = "it was taken from an index"
    return values


def read_only_view(values: TracedArray, cause: str = "it was taken from a pandas object") -> TracedArray:
    """A read-only view of `values`. It can no longer be read once they have been written to."""
    view = frozen(values.value)
    mirror(view.view_of, values.view_of, cause)
    view.made_by(runtime.read_only, (values,), {})
    return view


def as_numpy(view: TracedArray, dtype: object, copy: object) -> Any:
    """`to_numpy` of an object whose `values` are `view`."""
    return call(np.array, view, dtype, copy=True if base.known(copy) else None)
