"""pandas' rules for operators, and for putting values among those of another dtype. They work on plain arrays.

Where pandas lets the data decide a dtype, the result is that of a branch, and so may be a `Choice` between arrays.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tracer.frontend.control.branches import branch, truth
from tracer.frontend.core.dispatch import call, shallow
from tracer.frontend.core.paths import Constant
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import COMPARISONS, Tensor, TracedArray, python_operator
from tracer.frontend.numpy.basics.operands import require, tensor, type_of
from tracer.ir.graph import FLOAT64, DType

# The operators for which pandas turns a NumPy scalar into a Python number, so that it does not decide the dtype.
UNBOXING = frozenset({"add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow"})
_LOGICAL = frozenset({"and", "or", "xor"})


def is_switched_on(module: str, switch: str) -> bool:
    """Whether pandas hands work to an optional library, whose results have other types."""
    path = Constant(sys.modules[module]).named(module).attr(switch)
    current().guards.require(path, "==", value := path.evaluate({}), f"{path.label} is {value}")
    return bool(value)


def is_scalar(x: object) -> bool:
    """Whether `x` is a real number or a bool, or the stand-in for one."""
    kind = type_of(x)
    return kind in (bool, int, float) or issubclass(kind, np.bool | np.integer | np.floating)


def _kind(x: object) -> str:
    return x.dtype.kind if isinstance(x, Tensor) else np.dtype(type_of(x)).kind


def as_scalar(x: Any) -> Any:
    """The element of an array without axes, and any other object as it is."""
    return x[()] if isinstance(x, TracedArray | np.ndarray) and not x.ndim else x


@shallow
def unboxed(x: Any) -> Any:
    x = as_scalar(x)
    return x.item() if is_scalar(x) and issubclass(type_of(x), np.integer | np.floating) else x


def operate(name: str, *operands: Any) -> Any:
    """The operator `name` on arrays and scalars, as pandas applies it to values."""
    kinds, function = set(map(_kind, operands)), python_operator(name)
    if name == "neg" and kinds == {"b"}:
        return ~operands[0]
    if name in COMPARISONS and len({x.dims for x in operands if isinstance(x, TracedArray)}) > 1:
        raise ValueError("Lengths must match to compare")
    if len(operands) == 1 or name in COMPARISONS:
        return operands[0].copy() if name == "pos" else function(*operands)
    if name in _LOGICAL and (kinds == {"b"} or kinds <= set("iu")):
        return function(*operands)
    if name not in UNBOXING or (kinds == {"b"} and name not in ("add", "mul")):
        refuse(f"pandas' operator `{name}` cannot be traced on these types")
    is_narrow = any(isinstance(x, TracedArray) and x.dtype.itemsize < 8 for x in operands)
    if is_narrow and is_switched_on("pandas.core.computation.expressions", "USE_NUMEXPR"):
        refuse("pandas may compute with numexpr, which widens this dtype")
    if name == "divmod":
        return _floor_divide(*operands), _remainder(*operands)
    return {"floordiv": _floor_divide, "mod": _remainder}.get(name, function)(*operands)


def _floor_divide(x: Any, y: Any) -> Any:
    """A division by zero gives an infinity or NaN, and makes the whole result float64."""
    result, by_zero = x // y, tensor(y) == 0
    if result.dtype == FLOAT64 or truth(by_zero.any()) is False:
        return result
    limits = tensor(x, FLOAT64) / tensor(y, FLOAT64)
    return branch((by_zero & (x == x)).any(), lambda: call(np.where, by_zero, limits, result), lambda: result)


def _remainder(x: Any, y: Any) -> Any:
    result, by_zero = x % y, tensor(y) == 0
    if result.dtype.kind == "f" or _kind(y) == "b":
        return result
    return branch(by_zero.any(), lambda: call(np.where, by_zero, np.nan, result), lambda: result)


def converted(values: TracedArray, dtype: DType) -> Any:
    """`astype`, which gives the very same array if it has the dtype."""
    if values.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fits = (values >= float(limits.min)) & (values < limits.max + 1.0)
        require(fits, Deoptimize(f"a value that pandas converts does not fit {dtype}"))
    return tensor(values, dtype)


def missing(values: TracedArray) -> Any:
    return call(np.isnan, values)


def _fits(value: Any, dtype: DType) -> Any:
    """Whether pandas would put a scalar or an array among values of `dtype` without changing that dtype."""
    kind, x = _kind(value), tensor(value)
    if (kind == "b") != (dtype.kind == "b"):
        refuse("pandas turns a mixture of bools and numbers into objects, which cannot be traced")
    is_weak = dtype.kind == "f" and type_of(value) in (int, float)
    if is_weak or np.can_cast(x.dtype, dtype):
        return True
    if dtype.kind == "f":
        return truth(((x.astype(dtype) == x) | (x != x)).all())
    if x.ndim and kind != "f":
        refuse(f"putting an array of {x.dtype} among pandas values of {dtype} cannot be traced")
    limits = np.iinfo(dtype)
    if kind == "f":
        x = tensor(x, FLOAT64)
        return truth(((x >= float(limits.min)) & (x < limits.max + 1.0) & (call(np.trunc, x) == x)).all())
    return truth((x >= limits.min) & (x <= limits.max))


def fitted(value: Any, dtype: DType) -> Any:
    """`value` in `dtype`, for a write. pandas raises an error, or at times warns, if that loses anything."""
    require(_fits(value, dtype), Deoptimize(f"a value does not fit the dtype {dtype} of a pandas object"))
    return tensor(value).astype(dtype)


def replaced(values: TracedArray, mask: Any, other: Any) -> Any:
    """`values` with `other` where `mask` is true. If `other` is needed and does not fit, the result is float64."""
    fits = _fits(other, values.dtype)

    def widened() -> Any:
        x = tensor(other)
        # For a whole number pandas would look for a larger integer dtype.
        is_float = x.dtype == FLOAT64 and (x.ndim > 0 or values.dtype.kind == "f" or call(np.mod, x, 1) != 0)
        require(is_float, Deoptimize(f"a value does not fit the dtype {values.dtype} of a pandas object"))
        return call(np.where, mask, x, values)

    def kept() -> Any:
        return call(np.where, mask, tensor(other).astype(values.dtype), values)

    return kept() if fits is True else branch(fits | truth(~mask.any()), kept, widened)
