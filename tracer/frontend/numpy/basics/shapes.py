"""Reshaping, transposing, broadcasting and joining arrays. A result is a view wherever NumPy's is one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, attribute, implements, method
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Axis, Casting, DTypeLike, Flag, Integer, Integers, Order
from tracer.frontend.core.values import Tensor, Traced, TracedArray, TracedScalar, from_dim, new_array
from tracer.frontend.numpy.basics import operands
from tracer.frontend.numpy.basics.axes import as_axes, as_axis, listed_axes, reduced_axes
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes, spread_from
from tracer.frontend.numpy.basics.operands import Segment, array, as_dim, as_order, as_sequence, as_shape, like, tensor
from tracer.frontend.numpy.basics.outputs import c_order_if, deliver, require_apart
from tracer.frontend.numpy.basics.ufuncs import result_type, weak_type
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import Array


class Joinable(Segment):
    """A segment whose items may be arrays of different lengths, which can be concatenated though not stacked."""

    def joined(self, axis: Callable[[int], int | None]) -> TracedArray | None:
        """The items concatenated along `axis(ndim)`, or None unless that is the axis on which they differ."""
        raise NotImplementedError


# The arrays to join. In a list that a loop has filled, a segment stands for several of them.
_Parts = Sequence[ArrayLike | Segment] | TracedArray


def arranged(x: TracedArray, axes: Sequence[int | None]) -> TracedArray:
    """The view with these axes of `x`. None is a new axis, and those left out must have one element."""
    old = x.strides_hint
    strides = None if old is None else tuple(0 if axis is None else old[axis] for axis in axes)
    return x.viewed_(strides, "arranged", tuple(axes))


def with_leading_axes(x: TracedArray, rank: int) -> TracedArray:
    """Adds leading axes of one element until `x` has `rank` axes. With enough, it is `x` itself."""
    return x if x.ndim >= rank else arranged(x, [*[None] * (rank - x.ndim), *range(x.ndim)])


def on_axis(vector: TracedArray, axis: int, rank: int) -> TracedArray:
    """A view in which the vector lies along one of `rank` axes."""
    return arranged(vector, [0 if position == axis else None for position in range(rank)])


def narrowed(x: TracedArray, axis: int, start: Dim, step: int, count: Dim) -> TracedArray:
    """The view of `count` elements along `axis`, from `start` by `step`. The caller ensures that they exist."""
    old = x.strides_hint
    strides = None if old is None else tuple(s * step if position == axis else s for position, s in enumerate(old))
    return x.viewed_(strides, "narrowed", axis, start, step, count)


def reshaped(x: TracedArray, shape: Shape, copy: bool | None = None) -> TracedArray:
    is_view, strides = layout.reshaped(x.dims, x.strides_hint, shape)
    if is_view and not copy:
        if [size for size in shape if size != 1] == [size for size in x.dims if size != 1]:
            long = iter(axis for axis, size in enumerate(x.dims) if size != 1)
            return arranged(x, [None if size == 1 else next(long) for size in shape])
        return x.viewed_(strides, "reshaped", shape)
    if copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.") if is_view is False else NoLowering()
    fresh = new_array(current().reshape(x.value, shape), () if copy else strides)
    if is_view is None and not copy:
        mirror(fresh.view_of, x.view_of, "whether `reshape` copies depends on the layout")
    return fresh


def _like_input(original: object, view: TracedArray) -> Tensor:
    """Turns a result without axes back into a scalar if `original` was one, as a scalar's methods do."""
    return view if view.ndim or not isinstance(original, TracedScalar | np.generic) else TracedScalar(view.value)


def _resolved(shape: Integers, size: Dim) -> Shape:
    """The target shape of a `reshape`, with its -1 filled in, checked against the number of elements."""
    given = [as_dim(item) for item in operands.as_lengths(shape)]
    error = ValueError(f"cannot reshape array of size {size} into shape {tuple(given)}")
    free = [position for position, dim in enumerate(given) if isinstance(dim, int) and dim < 0]
    if len(free) > 1:
        raise ValueError("can only specify one unknown dimension")
    for position, dim in enumerate(given):
        if position not in free and not sizes.surely(dim, 0):
            if sizes.at_least(dim, 0) is False:
                return _resolved([*as_sequence(shape)[:position], -1, *as_sequence(shape)[position + 1 :]], size)
            sizes.require_at_least(dim, 0, error)
    for position in free:
        known = dims.product(given[:position] + given[position + 1 :])
        sizes.require_at_least(known, 1, error)
        given[position] = size // known
    sizes.require_equal(dims.product(given), size, error)
    return tuple(given)


def is_fortran(x: Tensor, order: Order) -> bool:
    order = as_order(order, "C", "CFA")
    if order != "A" or layout.is_c_ordered(x.dims, x.strides_hint):
        return bool(order == "F")
    if x.strides_hint is None or dims.symbols(*x.dims):
        raise NoLowering("order='A' and an array whose layout is not known")
    return layout.is_contiguous(x.dims, x.strides_hint, "F")


def _in_order(x: TracedArray, order: Order) -> TracedArray:
    """The view whose C order is the given order of `x`."""
    if as_order(order, "C") != "K":
        return x.T if is_fortran(x, order) else x
    strides = x.strides_hint
    if strides is None or any(stride == 0 and size != 1 for stride, size in zip(strides, x.dims)):
        raise NoLowering("order='K' and an array that is broadcast, or whose layout is not known")
    return arranged(x, layout.order_of(x.dims, strides))


@implements(np.reshape)
def _reshape(a: ArrayLike, /, shape: Integers, order: Order = "C", *, copy: bool | None = None) -> Tensor:
    x = array(a)
    new = _resolved(shape, operands.size_of(x))
    return _like_input(a, reshaped(x.T, new[::-1], copy).T if is_fortran(x, order) else reshaped(x, new, copy))


@method("reshape")
def _reshape_method(x: Tensor, first: Any, *more: Integer, order: Order = "C", copy: bool | None = None) -> Tensor:
    return _reshape(x, (first, *more) if more else first, order, copy=copy)


@implements(np.ravel)
@method("ravel")
def _ravel(a: ArrayLike, order: Order = "C") -> TracedArray:
    x = _in_order(array(a), order)
    # Unlike `reshape`, it copies whatever is not contiguous.
    scattered = x.strides_hint is not None and not layout.is_contiguous(x.dims, x.strides_hint)
    is_unknown = x.strides_hint is None and operands.size_of(x) != 1
    flat = reshaped(x, (operands.size_of(x),), True if scattered or is_unknown else None)
    if is_unknown:
        mirror(flat.view_of, x.view_of, "whether `ravel` copies depends on the layout")
    elif scattered and dims.symbols(*x.dims):
        mirror(flat.view_of, x.view_of, "whether `ravel` copies depends on the sizes")
    return flat


@method("flatten")
def _flatten(a: Tensor, order: Order = "C") -> TracedArray:
    return reshaped(_in_order(array(a), order), (operands.size_of(a),), copy=True)


@implements(np.transpose)
@attribute("T")
def _transpose(a: ArrayLike, axes: Axes = None) -> Tensor:
    x = array(a)
    order = tuple(range(x.ndim))[::-1] if axes is None else as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return _like_input(a, arranged(x, order))


@method("transpose")
def _transpose_method(x: Tensor, *axes: Any) -> Tensor:
    return _transpose(x, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes)
@method("swapaxes")
def _swapaxes(a: ArrayLike, axis1: Integer, axis2: Integer) -> TracedArray:
    x = array(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    return arranged(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
@attribute("mT")
def _matrix_transpose(x: ArrayLike, /) -> TracedArray:
    if array(x).ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return _swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: Integers, destination: Integers) -> TracedArray:
    x = array(a)
    moved = dict(zip(listed_axes(destination, x.ndim), listed_axes(source, x.ndim), strict=True))
    rest = iter(axis for axis in range(x.ndim) if axis not in moved.values())
    return arranged(x, [moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)])


implements(np.moveaxis)(lambda a, source, destination: _like_input(a, moveaxis(a, source, destination)))


@implements(np.rollaxis)
def _rollaxis(a: Tensor, axis: Integer, start: Integer = 0) -> TracedArray:
    source, before = as_axis(axis, a.ndim), a.ndim if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, source, before - (source < before))


@implements(np.expand_dims)
def _expand_dims(a: ArrayLike, axis: Integers) -> TracedArray:
    x = array(a)
    rank, old = x.ndim + len(as_sequence(axis)), iter(range(x.ndim))
    new = listed_axes(axis, rank)
    return arranged(x, [None if position in new else next(old) for position in range(rank)])


@implements(np.squeeze)
@method("squeeze")
def _squeeze(a: ArrayLike, axis: Axes = None) -> Tensor:
    x = array(a)
    axes = reduced_axes(x, axis)
    for position in axes:
        if axis is not None:
            error = ValueError("cannot select an axis to squeeze out which has size not equal to one")
            sizes.require_equal(x.dims[position], 1, error)
        elif (is_one := sizes.equal(x.dims[position], 1)) is None:
            refuse(f"whether `squeeze` drops the axis of size {x.dims[position]} is known only at run time")
        elif not is_one:
            continue
        x = narrowed(x, position, 0, 1, 1)
    dropped = [position for position in axes if x.dims[position] == 1]
    return _like_input(a, arranged(x, [position for position in range(x.ndim) if position not in dropped]))


@implements(np.broadcast_to, always=True)
def _broadcast_to(array: ArrayLike, shape: Integers, subok: Flag = False) -> TracedArray:
    x, target = operands.array(array), operands.as_shape(shape)
    for axis, size in enumerate(spread_from(x.dims, target)):
        x = narrowed(x, axis, 0, 1, size)
    old, padding = x.strides_hint, (0,) * (len(target) - x.ndim)
    strides = None if old is None else padding + tuple(0 if size == 1 else s for size, s in zip(x.dims, old))
    return x.viewed_(strides, "spread", target)


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: ArrayLike, subok: Flag = False) -> Any:
    arrays = [array(x) for x in args]
    shape = broadcast_shapes(*(x.dims for x in arrays))
    lengths = tuple(map(from_dim, shape))
    results = tuple(x if x.dims == shape else _broadcast_to(x, lengths) for x in arrays)
    for x, result in zip(arrays, results):
        if result is not x:
            vars(result)["origin"] = _broadcast_writable, (TracedArray(x.view_of, x.strides_hint), lengths), {}
    return results


def _broadcast_writable(x: Array, shape: tuple[int, ...]) -> Array:
    """At run time, a result of `np.broadcast_arrays`. Unlike that of `np.broadcast_to`, it can be written to."""
    return np.broadcast_arrays(x, np.broadcast_to(False, shape))[0]


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Integers) -> Any:
    return tuple(map(from_dim, broadcast_shapes(*map(as_shape, args))))


@implements(np.flip)
def _flip(m: ArrayLike, axis: Axes = None) -> Any:
    x = array(m)
    axes = as_axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if position in axes else 1) for position in range(x.ndim))]


implements(np.flipud)(lambda m: np.flip(array(m), 0))
implements(np.fliplr)(lambda m: np.flip(array(m), 1))


@implements(np.rot90)
def _rot90(m: ArrayLike, k: Traced | int = 1, axes: Axes = (0, 1)) -> Any:
    x: Any = array(m)
    first, second = listed_axes(axes, x.ndim)
    for _ in range(operator.index(k % 4)):
        x = np.flip(x, second).swapaxes(first, second)
    return x[...]


def _parts(arrays: object) -> list[Any]:
    if not isinstance(arrays, list | tuple | TracedArray):
        raise TypeError("arrays to join must be passed as a sequence type such as list or tuple")
    parts = [item if isinstance(item, Segment) else tensor(item) for item in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if any(isinstance(part, Segment) for part in parts) and not all(isinstance(part, Segment) for part in parts):
        dtypes = {(part.stacked() if isinstance(part, Segment) else tensor(part)).dtype for part in parts}
        operands.require_deciding_segments(parts, np.result_type(*dtypes))
    return parts


def _evened(arrays: _Parts, axis: Callable[[int], int | None]) -> _Parts:
    """The arrays to concatenate, with each segment whose items differ in length as one array."""
    if not isinstance(arrays, list | tuple):
        return arrays
    joined = [item.joined(axis) if isinstance(item, Joinable) else None for item in arrays]
    return [item if whole is None else whole for item, whole in zip(arrays, joined)]


def _joined_segment(segment: Segment, axis: Axis) -> TracedArray:
    """Concatenates the items of a segment along `axis`."""
    items = segment.stacked()
    if axis is None:
        return _ravel(items)
    axis = as_axis(axis, items.ndim - 1)
    count, *shape = items.dims
    return reshaped(moveaxis(items, 0, axis), (*shape[:axis], count * shape[axis], *shape[axis + 1 :]))


@implements(np.concatenate)
def _concatenate(
    arrays: _Parts,
    /,
    axis: Axis = 0,
    out: TracedArray | None = None,
    *,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
) -> Any:
    given = _parts(arrays := _evened(arrays, lambda ndim: 0 if axis is None else as_axis(axis, ndim)))
    if all(isinstance(part, Segment) for part in given):
        count = sum(part.stacked().dims[0] for part in given)
        sizes.require_at_least(count, 1, ValueError("need at least one array to concatenate"))
    parts = [_joined_segment(p, axis) if isinstance(p, Segment) else _ravel(p) if axis is None else p for p in given]
    if not all(part.ndim for part in parts):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = 0 if axis is None else as_axis(axis, parts[0].ndim)
    if out is not None and dtype is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    require_apart(out, *parts[1:])
    # Python's numbers, which are allowed where the parts are flattened, take the precision of the arrays.
    items = arrays if isinstance(arrays, list | tuple) else parts
    typed = [item if weak_type(item) else part for item, part in zip(items, parts)]
    dtype = (result_type(*typed) if out is None else out.dtype) if dtype is None else np.dtype(dtype)
    if not all(np.can_cast(part.dtype, dtype, casting) for part in parts):
        raise TypeError(f"Cannot cast array data to {dtype!r} according to the rule {casting!r}")
    error = ValueError("all the input array dimensions except for the concatenation axis must match exactly")
    value = operands.concatenated([tensor(part, dtype).value for part in parts], axis, error)
    return deliver(new_array(value, c_order_if(value, *parts)), out, casting)


@implements(np.stack)
def _stack(
    arrays: _Parts,
    axis: Integer = 0,
    out: TracedArray | None = None,
    *,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
) -> Any:
    given = _parts(arrays)
    parts = [moveaxis(p.stacked(), 0, axis) if isinstance(p, Segment) else _expand_dims(p, axis) for p in given]
    if all(isinstance(part, Segment) for part in given):
        count = sum(part.dims[axis] for part in parts)
        sizes.require_at_least(count, 1, ValueError("need at least one array to stack"))
    return _concatenate(parts, axis, out, dtype=dtype, casting=casting)


def _with_rank(x: ArrayLike | Segment, rank: int) -> Any:
    """Adds axes as `np.atleast_1d`, `atleast_2d` and `atleast_3d` do. For a segment, it does so to each item."""
    if isinstance(x, Segment):
        items = x.stacked()
        return _Restacked(arranged(items, [0, *(None if a is None else a + 1 for a in _padded(items.ndim - 1, rank))]))
    x = array(x)
    return x if x.ndim >= rank else arranged(x, _padded(x.ndim, rank))


def _padded(ndim: int, rank: int) -> list[int | None]:
    axes: list[int | None] = [*[None] * (min(rank, 2) - ndim), *range(ndim)]
    return axes + [None] * (rank - len(axes))


class _Restacked(Segment):
    def __init__(self, items: TracedArray) -> None:
        self._items = items

    def stacked(self) -> TracedArray:
        return self._items


def _register_for_rank(rank: int, at_least: Callable[..., Any], stack: Callable[..., Any], axis: int) -> None:
    @implements(at_least)
    def _(*arys: ArrayLike) -> Any:
        views = tuple(_with_rank(x, rank) for x in arys)
        return views[0] if len(views) == 1 else views

    def stacked(tup: _Parts, *, dtype: DTypeLike = None, casting: Casting = "same_kind") -> Any:
        tup = _evened(tup, lambda ndim: min(axis, ndim - 1) if ndim >= rank else None)
        parts = [_with_rank(x, rank) for x in _parts(tup)]
        first = parts[0].stacked().ndim - 1 if isinstance(parts[0], Segment) else parts[0].ndim
        return _concatenate(parts, min(axis, first - 1), dtype=dtype, casting=casting)

    implements(stack)((lambda tup: stacked(tup)) if stack is np.dstack else stacked)


_register_for_rank(1, np.atleast_1d, np.hstack, 1)
_register_for_rank(2, np.atleast_2d, np.vstack, 0)
_register_for_rank(3, np.atleast_3d, np.dstack, 2)


@implements(np.roll)
def _roll(a: ArrayLike, shift: Integers, axis: Axes = None) -> TracedArray:
    x = array(a)
    if axis is None:
        return reshaped(_roll(_ravel(x), shift, 0), x.dims)
    shifts, axes = as_sequence(shift), as_sequence(axis)
    if len(shifts) == 1 or len(axes) == 1:
        shifts, axes = shifts * len(axes), axes * len(shifts)
    b, value = current(), x.value
    for by, along in zip(map(as_dim, shifts), axes, strict=True):
        along = as_axis(along, x.ndim)
        size = x.dims[along]
        if sizes.surely(by, 0) and sizes.surely(size, by):
            cut = size - by
        else:
            cut = -by if sizes.surely(0, by) and sizes.surely(size, -by) else -by % dims.maximum(size, 1)
        if isinstance(by, int):
            halves = b.slice_axis(value, along, cut, size - cut), b.slice_axis(value, along, 0, cut)
            value = b.emit("concatenate", *halves, axis=along)
        else:
            # Parts that may be empty would not fuse.
            value = b.slice_axis(b.emit("concatenate", value, value, axis=along), along, cut, size)
    return new_array(value, like(x))
