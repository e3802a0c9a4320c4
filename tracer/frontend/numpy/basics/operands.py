"""Reads what NumPy's functions accept: array-likes, dtypes, sizes, shapes and axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, leaves
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import Deoptimize, OtherType, refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Axis, Casting, DTypeLike, Integer, Order, Out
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
from tracer.ir.graph import BOOL, DTYPES, FLOAT64, INT64, DType, Value

BEFORE_2_5 = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"
BEFORE_2_6 = np.lib.NumpyVersion(np.__version__) < "2.6.0.dev0"
# For the indices of `put`, `choose` and `repeat`.
INDEX_CASTING: Casting = "safe" if BEFORE_2_6 else "same_kind"
# The default of a parameter for which None has a meaning of its own.
NOT_GIVEN: Any = object()


class Segment(StandIn):
    """Stands in a list for a number of items that only the run can tell."""

    def stacked(self) -> TracedArray:
        """The items along a new first axis."""
        raise NotImplementedError


def as_dtype(dtype: DTypeLike) -> DType:
    given = np.dtype(dtype)
    if given not in DTYPES.values():
        raise NoLowering(f"the dtype {given}")
    return DTYPES[given.name]


def constant(array: object) -> Value:
    array = np.asarray(array)
    return current().constant(array, as_dtype(array.dtype.newbyteorder("=")))


def tensor(x: object, dtype: DTypeLike = None) -> Tensor:
    """`x` as an array or a scalar, as `np.asarray` would take it, but `x` itself where it already is one."""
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
    """That of an array of the items, as if no run among them were empty."""
    return as_dtype(np.result_type(*{_own_dtype(leaf) for leaf in leaves(items)}))


def require_deciding_segments(items: Sequence[Any], dtype: DType) -> None:
    """A run with no items adds nothing to the dtype of a list, so where runs decide that, one must have some."""
    others = {_own_dtype(item) for item in items if not isinstance(item, Segment)}
    runs = [item.stacked() for item in items if isinstance(item, Segment)]
    if runs and np.result_type(*(others or [FLOAT64])) != dtype:
        _require_items([run for run in runs if np.result_type(run.dtype, *others) == dtype] or runs)


def _require_items(runs: Sequence[TracedArray]) -> None:
    error = OtherType("the type of an array depends on whether a loop appended anything to a list")
    sizes.require_at_least(sum(run.dims[0] for run in runs), 1, error)


def packed(x: object, dtype: DType) -> Tensor:
    """As `tensor`, for what is stored element by element. There a NumPy scalar has to fit a signed dtype."""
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


def c_or_fortran(x: Tensor) -> layout.Strides:
    """The layout of a result that is in Fortran order if `x` is contiguous in only that, and otherwise in C order."""
    if x.ndim < 2 or layout.is_c_ordered(x.dims, x.strides_hint):
        return ()
    if x.strides_hint is None:
        return None
    if layout.is_contiguous(x.dims, x.strides_hint, "F"):
        return layout.in_order(x.dims, range(x.ndim)[::-1])
    # At other sizes, a slice may be all of its array.
    return None if dims.symbols(*x.dims) else ()


def number_as(x: TracedNumber, dtype: DType) -> Value:
    """A Python number in a dtype. Unlike an array's elements, it has to fit."""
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
    """An integer as a function of sizes, unless it is computed from data."""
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
    b, value = current(), x.value
    if value.dtype == np.uint64:
        value = b.emit("minimum", value, b.constant(2**63 - 1, value.dtype))
    return b.astype(value, INT64)


def as_dim(x: Any) -> Dim:
    """An integer as a size. One that is computed from data gets a symbol of its own."""
    known = known_dim(x)
    return sizes.bind(as_int64(x), None, None) if known is None else known


def as_size(x: Any) -> Dim:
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


def _axis_number(axis: Integer) -> int:
    if type_of(axis) is bool:
        raise NoLowering("a bool as an axis, which only some functions take")
    return operator.index(axis)


def as_axis(axis: Integer, ndim: int) -> int:
    return normalize_axis_index(_axis_number(axis), ndim)


def listed_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    return normalize_axis_tuple(tuple(map(_axis_number, as_sequence(axis))), ndim)


def as_axes(axis: Axes, ndim: int) -> tuple[int, ...]:
    """For the functions to which None means all axes."""
    return tuple(range(ndim)) if axis is None else listed_axes(axis, ndim)


def reduced_axes(x: Tensor, axis: Axes) -> tuple[int, ...]:
    """For the functions that take several axes only in a tuple."""
    if type_of(axis) is bool or (is_sequence(axis) and not isinstance(axis, tuple)):
        raise TypeError(f"{type_of(axis).__name__!r} object cannot be interpreted as an integer")
    # As in NumPy, an array without axes may be reduced over axis 0 or -1.
    return () if not x.ndim and is_integer(axis) and axis in (0, -1) else tuple(sorted(as_axes(axis, x.ndim)))


def as_order(order: Order, default: str, allowed: str = "CFAK") -> str:
    letter = default if order is None else order.upper() if isinstance(order, str) else ""
    if len(letter) != 1 or letter not in allowed:
        raise ValueError(f"order must be one of {tuple(allowed)} (got {order!r})")
    return letter


def flat_or_along(x: Tensor, axis: Axis) -> tuple[TracedArray, int]:
    """For the functions that take `axis=None`, and an array without axes, to mean all elements in a row."""
    rows = array(x).reshape(-1) if axis is None or not x.ndim else array(x)
    return rows, 0 if axis is None else as_axis(axis, rows.ndim)


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(functools.reduce(_broadcast_pair, column) for column in zip(*padded))


def _is_open(a: Dim, b: Dim) -> bool:
    """Whether the graph has to find out at run time if one of the two sizes is 1, and is stretched to the other."""
    return 1 not in (a, b) and current().stretches(a, b) and sizes.equal(a, b) is None


def _broadcast_pair(a: Dim, b: Dim) -> Dim:
    if not _is_open(a, b):
        return sizes.broadcast_pair(a, b)
    # `_stretched` checks each operand against the result.
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    # The same sizes give the same result in any order and however often they meet, so that a loop's shapes settle.
    members: dict[Dim, set[Dim]] = current().regions[0].memo.setdefault("broadcast sizes", {})
    met = members.get(a, {a}) | members.get(b, {b})
    ordered = sorted(met, key=str)
    size = functools.reduce(dims.maximum, ordered) * dims.minimum(functools.reduce(dims.minimum, ordered), 1)
    members[size] = met
    return size


def _stretched(value: Value, axis: int, size: Dim) -> Value:
    trace, own = current(), value.shape[axis]
    fits, as_it_is, repeated = sizes.compare("equal", own, size), trace.new_region(), trace.new_region()
    error = ValueError(f"operands could not be broadcast together with sizes {own} and {size}")
    trace.check(trace.emit("bitwise_or", fits, sizes.compare("equal", own, 1)), error)
    before, after = value.shape[:axis], value.shape[axis + 1 :]
    with trace.inside(as_it_is):
        as_it_is.graph.outputs = [sizes.conform(value, (*before, size, *after))]
    with trace.inside(repeated):
        single = sizes.conform(value, (*before, 1, *after))
        repeated.graph.outputs = [trace.broadcast_to(single, (*before, size, *after))]
    return trace.node("cond", fits, regions=[as_it_is.graph, repeated.graph]).output


def spread_from(shape: Shape, target: Shape) -> Shape:
    """`shape`, with each size spelled as 1 or as in `target`, if it broadcasts to that."""
    error = ValueError(f"could not broadcast input array from shape {shape} into shape {target}")
    if len(shape) > len(target):
        raise error
    spelled: list[Dim] = []
    for have, want in zip(shape, target[len(target) - len(shape) :]):
        same = have != 1 and sizes.equal(have, want)
        if same is None:
            current().check(sizes.compare("equal", have, want), Deoptimize(f"the size {have} is not {want}"))
        elif not same:
            sizes.require_equal(have, 1, error)
        spelled.append(1 if same is False else want)
    return tuple(spelled)


def spread(value: Value, shape: Shape) -> Value:
    for axis, size in zip(range(value.ndim)[::-1], shape[::-1]):
        if not isinstance(value.shape[axis], int) and _is_open(value.shape[axis], size):
            value = _stretched(value, axis, size)
    return current().broadcast_to(sizes.conform(value, spread_from(value.shape, shape)), shape)


def assignable(source: Tensor, shape: Shape) -> Value:
    """As `spread`, but leading axes of one element may be dropped."""
    extra = max(0, source.ndim - len(shape))
    error = ValueError(f"could not broadcast input array from shape {source.dims} into shape {shape}")
    value = matching(source.value, (1,) * extra + source.dims[extra:], error)
    return spread(current().reshape(value, value.shape[extra:]), shape)


def elementwise(op: str, *operands: Tensor, **attrs: object) -> Value:
    """A primitive on operands that broadcast, and already have the dtypes that it takes."""
    shape = broadcast_shapes(*(x.dims for x in operands))
    return current().emit(op, *(spread(x.value, shape) if x.dims else x.value for x in operands), **attrs)


def gathered(table: ArrayLike, index: Tensor) -> Any:
    """`table[index]`, unchecked."""
    return result(current().emit("gather", tensor(table).value, index.value, axis=0))


def require_cast(dtype: DType, to: DType, casting: Casting = "safe") -> None:
    if not np.can_cast(dtype, to, casting):
        raise TypeError(f"Cannot cast array data from {dtype!r} to {to!r} according to the rule {casting!r}")


def inexact(x: object) -> TracedArray:
    """In float64, unless it holds floats or complex numbers."""
    x = array(x)
    return array(x, None if x.dtype.kind in "fc" else FLOAT64)


def only(out: Out) -> TracedArray | None:
    """The `out` of a ufunc with one result, which may come in a tuple."""
    return out[0] if isinstance(out, tuple) else out


def deliver(value: Any, out: Out, casting: Casting = "same_kind", *, broadcasts: bool = False) -> Any:
    """The result of a function that has an `out` parameter. Only elementwise ones broadcast into it."""
    if (out := only(out)) is None:
        return value
    if not isinstance(out, TracedArray):
        raise TypeError("return arrays must be of ArrayType")
    require_cast(value.dtype, out.dtype, casting)
    cast, error = current().astype(value.value, out.dtype), ValueError("the output array has the wrong shape")
    out.assign(spread(cast, out.dims) if broadcasts else matching(cast, out.dims, error))
    return out


def require_own_dtype(out: Out, dtype: DType) -> None:
    """For a function that keeps partial results in `out`, or casts to it by rules of its own."""
    if isinstance(out, TracedArray) and out.dtype != dtype:
        raise NoLowering("an `out` of another dtype")


def require_apart(target: object, *sources: object) -> None:
    """For a function that writes while it still reads, so that an overlap would show in its result."""
    storages = [x.view_of.storage for x in sources if isinstance(x, TracedArray)]
    if isinstance(target, TracedArray) and any(storage is target.view_of.storage for storage in storages):
        raise NoLowering("values that may overlap the array that they are written to")


def size_of(x: Tensor) -> Dim:
    return dims.product(x.dims)


def c_order_if(value: Value, *models: Tensor) -> layout.Strides:
    """The layout of a result that is in C order if all `models` are. Otherwise NumPy's choice is unknown."""
    return () if value.ndim < 2 or all(layout.is_c_ordered(x.dims, x.strides_hint) for x in models) else None


def fresh(x: object, *models: Tensor) -> TracedArray:
    """A new array with the elements of `x`, in the layout that `c_order_if` gives."""
    value = tensor(x).value
    return new_array(value, c_order_if(value, *models))


def require(condition: object, error: Exception) -> None:
    """Stops the call with `error` unless all elements of `condition` are true."""
    truth = tensor(condition)
    current().check((truth.all() if truth.ndim else truth).value, error)


def as_indices(indices: ArrayLike, casting: Casting = "safe") -> Tensor:
    """As int64. An array has to obey the casting rule, whereas the floats in a list are truncated."""
    if isinstance(indices, TracedArray | np.ndarray):
        require_cast(indices.dtype, INT64, casting)
    return tensor(indices, INT64)


def as_mask(where: ArrayLike) -> Tensor:
    """A `where` argument."""
    if isinstance(where, TracedArray | np.ndarray):
        require_cast(where.dtype, BOOL)
    return tensor(where, BOOL)


def along(axis: int, key: object) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)
