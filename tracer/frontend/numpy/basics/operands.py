"""Converts and checks what NumPy's functions accept: array-likes, dtypes, sizes, shapes and masks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, leaves
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import OtherType, refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Casting, DTypeLike, Order
from tracer.frontend.core.values import (
    NUMBER_DTYPES,
    Tensor,
    Traced,
    TracedArray,
    TracedNumber,
    TracedScalar,
    new_array,
    result,
)
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, DTYPES, FLOAT64, INT64, Array, DType, Value

BEFORE_2_5 = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"
BEFORE_2_6 = np.lib.NumpyVersion(np.__version__) < "2.6.0.dev0"
# For the indices of `put`, `choose` and `repeat`.
INDEX_CASTING: Casting = "safe" if BEFORE_2_6 else "same_kind"
# The default of a parameter for which None has a meaning of its own.
NOT_GIVEN: Any = object()
# Later layers add functions here that make the stand-in for a constant array whose dtype the IR lacks, or give None.
CONSTANT_MAKERS: list[Callable[[Array], Any]] = []


_OWN_DTYPES = {dtype: dtype for dtype in DTYPES.values()}


class Segment(StandIn):
    """A stand-in that sits in a list in place of a stretch of items, whose number is known only at run time."""

    def stacked(self) -> TracedArray:
        """The items along a new first axis."""
        raise NotImplementedError


def as_dtype(dtype: DTypeLike) -> DType:
    """The IR's dtype for what `np.dtype` accepts. Any other, such as a string dtype, has no lowering."""
    given = np.dtype(dtype)
    if given not in _OWN_DTYPES:
        raise NoLowering(f"the dtype {given}")
    return _OWN_DTYPES[given]


def constant(array: object) -> Value:
    array = np.asarray(array)
    return current().constant(array, as_dtype(array.dtype.newbyteorder("=")))


def constant_array(array: Array) -> Any:
    """The stand-in for a new array with these contents. Unlike `tensor`, it may give a `Wrapper`."""
    made = (make(array) for make in CONSTANT_MAKERS)
    wrapper = next((x for x in made if x is not None), None)
    return tensor(array) if wrapper is None else wrapper


def tensor(x: object, dtype: DTypeLike = None) -> Tensor:
    """Converts anything that `np.asarray` takes to a stand-in for an array or a NumPy scalar.

    A `Tensor` that already has the dtype is returned as it is.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(x, Tensor):
        if dtype is None or dtype == x.dtype:
            return x
        value = current().astype(x.value, dtype)
        return new_array(value, like(x)) if isinstance(x, TracedArray) else TracedScalar(value)
    if isinstance(x, TracedNumber):
        return TracedScalar(x.value if dtype is None else number_as(x, dtype))
    if not any(isinstance(leaf, StandIn) for leaf in leaves(x)):
        array = np.asarray(x, dtype)
        if not array.shape and not isinstance(x, np.ndarray):
            return TracedScalar(constant(array))
        return new_array(constant(array), layout.in_order(array.shape, layout.order_of(array.shape, array.strides)))
    if not isinstance(x, list | tuple):
        refuse(f"{type(x).__name__} cannot be traced as an array")
    if dtype is None:
        dtype = items_dtype(x)
        require_deciding_segments(list(leaves(x)), dtype)
    return _stacked(x, dtype)


def items_dtype(items: object) -> DType:
    """The dtype of an array made from the nested `items`, assuming that no segment among them is empty."""
    return as_dtype(np.result_type(*{_own_dtype(leaf) for leaf in leaves(items)}))


def require_deciding_segments(items: Sequence[Any], dtype: DType) -> None:
    """Checks that the segments which give a list its `dtype` are not all empty.

    `np.array([1, *floats])` is float64 only if `floats` has items, and a graph can have only one dtype there.
    """
    others = {_own_dtype(item) for item in items if not isinstance(item, Segment)}
    segments = [item.stacked() for item in items if isinstance(item, Segment)]
    if segments and np.result_type(*(others or [FLOAT64])) != dtype:
        _require_items([x for x in segments if np.result_type(x.dtype, *others) == dtype] or segments)


def _require_items(segments: Sequence[TracedArray]) -> None:
    error = OtherType("the type of an array depends on whether a loop appended anything to a list")
    sizes.require_at_least(sum(x.dims[0] for x in segments), 1, error)


def packed(x: object, dtype: DType) -> Tensor:
    """As `tensor`, for a value that NumPy stores element by element, as in `x[0] = value`.

    There a NumPy scalar that does not fit a signed dtype raises an error instead of wrapping.
    """
    if dtype.kind == "i" and isinstance(x, TracedScalar | np.generic) and not np.can_cast(x.dtype, dtype):
        _require_fit(tensor(x), dtype)
    return tensor(x, dtype)


def _require_fit(x: Tensor, dtype: DType) -> None:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    error = OverflowError(f"Python integer out of bounds for {dtype}")
    if x.dtype.kind == "f":
        whole = np.trunc(tensor(x, FLOAT64))
        require(whole == whole, ValueError("cannot convert float NaN to integer"))
        require((whole >= float(low)) & (whole < high + 1.0), error)
    else:
        require((x >= low) & (x <= high), error)


def _own_dtype(leaf: Any) -> DType:
    if isinstance(leaf, Segment):
        return leaf.stacked().dtype
    if isinstance(leaf, TracedNumber):
        return NUMBER_DTYPES[leaf.kind]
    return leaf.dtype if isinstance(leaf, Tensor) else np.asarray(leaf).dtype


def _stacked(items: Sequence[Any], dtype: DType) -> TracedArray:
    b, parts = current(), []
    if all(isinstance(item, Segment) and item.stacked().ndim > 1 for item in items):
        _require_items([item.stacked() for item in items])
    for item in items:
        value = packed(item.stacked() if isinstance(item, Segment) else item, dtype).value
        parts.append(value if isinstance(item, Segment) else b.reshape(value, (1, *value.shape)))
    return new_array(concatenated(parts, 0, ValueError("setting an array element with a sequence of uneven shape")))


def concatenated(parts: Sequence[Value], axis: int, error: Exception) -> Value:
    first, matched = parts[0], []
    for part in parts:
        if part.ndim != first.ndim:
            raise error
        shape = (*first.shape[:axis], part.shape[axis], *first.shape[axis + 1 :])
        matched.append(matching(part, shape, error))
    return current().emit("concatenate", *matched, axis=axis)


def matching(value: Value, shape: Shape, error: Exception) -> Value:
    """Checks that `value` has `shape`, raising `error` if not, and gives it that shape's size expressions."""
    if value.ndim != len(shape):
        raise error
    for have, want in zip(value.shape, shape):
        sizes.require_equal(have, want, error)
    return sizes.conform(value, shape)


def array(x: object, dtype: DTypeLike = None) -> TracedArray:
    """As `tensor`, but a scalar becomes an array without axes."""
    x = tensor(x, dtype)
    return x if isinstance(x, TracedArray) else new_array(x.value)


def like(*operands: Tensor, shape: Shape | None = None) -> layout.Strides:
    """The layout that NumPy gives to an elementwise result of these operands."""
    return layout.of_result(operands[0].dims if shape is None else shape, [(x.dims, x.strides_hint) for x in operands])


def number_as(x: TracedNumber, dtype: DType) -> Value:
    """Casts a Python number to `dtype`. Unlike an array's elements, it raises an error if it does not fit."""
    b, value = current(), x.value
    if x.kind is complex and dtype.kind not in "bc":
        raise TypeError(f"a complex number cannot be converted to {dtype}")
    if dtype.kind in "iu" and x.kind is not bool:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        error = OverflowError(f"Python integer out of bounds for {dtype}")
        if x.dim is not None:
            if dtype != INT64:
                sizes.require_at_least(x.dim, low, error)
            if dtype.itemsize < 8:
                sizes.require_at_least(high, x.dim, error)
        elif value.dtype != dtype:
            _require_fit(TracedScalar(value), dtype)
    return b.astype(value, dtype)


def type_of(x: object) -> type:
    return x.python_type if isinstance(x, Traced) else type(x)


def is_integer(x: object) -> bool:
    """Whether `x` can be an index or a size."""
    if isinstance(x, Tensor | np.ndarray):
        return not x.ndim and x.dtype.kind in "iu"
    return x.kind is int if isinstance(x, TracedNumber) else isinstance(x, int | np.integer) and type(x) is not bool


def known_dim(x: Any) -> Dim | None:
    """An integer as an expression in symbolic sizes, or None if it is computed from data."""
    if not isinstance(x, Traced):
        return operator.index(x)
    if not is_integer(x) and x.python_type is not bool:
        raise TypeError(f"'{x.python_type.__name__}' object cannot be interpreted as an integer")
    if isinstance(x, TracedNumber) and x.dim is not None:
        return x.dim
    if x.recipe:
        guarded = current().integer(Call(int, x.recipe.path).named(x.recipe.path.label), int(x.recipe.example))
        return None if guarded is None else known_dim(guarded)
    known = current().evaluate(x.value, through_loops=not current().in_region)
    return None if known is None else int(known)


def as_int64(x: Traced) -> Value:
    """Casts an integer to int64. A uint64 that is too large is clamped, so that it does not turn negative."""
    b, value = current(), x.value
    if value.dtype == np.uint64:
        value = b.emit("minimum", value, b.constant(2**63 - 1, value.dtype))
    return b.astype(value, INT64)


def as_dim(x: Any) -> Dim:
    """An integer as a size. One that is computed from data gets a symbol of its own."""
    known = known_dim(x)
    return sizes.bind(as_int64(x), None, None) if known is None else known


def as_size(x: Any) -> Dim:
    """As `as_dim`, with a check that the integer is not negative."""
    error = ValueError("negative dimensions are not allowed")
    if (known := known_dim(x)) is not None:
        sizes.require_at_least(known, 0, error)
        return known
    value = as_int64(x)
    current().check((TracedScalar(value) >= 0).value, error)
    return sizes.bind(value, 0, None)


def is_sequence(x: object) -> bool:
    return isinstance(x, list | tuple | range) or bool(getattr(x, "ndim", 0))


def as_sequence(given: Any) -> list[Any]:
    return list(given) if is_sequence(given) else [given]


def as_lengths(shape: object) -> list[Any]:
    lengths = as_sequence(shape)
    if any(type_of(item) is bool for item in lengths):
        raise TypeError("an integer is required")
    return lengths


def as_shape(shape: object) -> Shape:
    return tuple(map(as_size, as_lengths(shape)))


def as_order(order: Order, default: str, allowed: str = "CFAK") -> str:
    letter = default if order is None else order.upper() if isinstance(order, str) else ""
    if len(letter) != 1 or letter not in allowed:
        raise ValueError(f"order must be one of {tuple(allowed)} (got {order!r})")
    return letter


def gathered(table: ArrayLike, index: Tensor) -> Tensor:
    """`table[index]`, for indices that are known to be in bounds and so get no check."""
    return result(current().emit("gather", tensor(table).value, index.value, axis=0))


def require_cast(dtype: DType, to: DType, casting: Casting = "safe") -> None:
    if not np.can_cast(dtype, to, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {to!r} according to the rule {casting!r}")


def inexact(x: object) -> TracedArray:
    """`x` as an array of floats or complex numbers. Integers and bools become float64."""
    x = array(x)
    return array(x, None if x.dtype.kind in "fc" else FLOAT64)


def size_of(x: Tensor) -> Dim:
    return dims.product(x.dims)


def require(condition: object, error: Exception) -> None:
    """Stops the call with `error` unless all elements of `condition` are true."""
    truth = tensor(condition)
    current().check((truth.all() if truth.ndim else truth).value, error)


def as_indices(indices: ArrayLike, casting: Casting = "safe") -> Tensor:
    """Indices as int64. An array has to obey the casting rule, whereas the floats in a list are truncated."""
    if isinstance(indices, TracedArray | np.ndarray):
        require_cast(indices.dtype, INT64, casting)
    return tensor(indices, INT64)


def as_mask(where: ArrayLike) -> Tensor:
    """Converts a `where` argument to bools. An array must have that dtype already."""
    if isinstance(where, TracedArray | np.ndarray):
        require_cast(where.dtype, BOOL)
    return tensor(where, BOOL)
