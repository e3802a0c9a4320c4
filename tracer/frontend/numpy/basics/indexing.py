"""Lowers `x[key]` and `x[key] = value`, and `np.nonzero`, which turns a mask into indices."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, implements, leaves, method
from tracer.frontend.core.storage import mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Integer
from tracer.frontend.core.values import Tensor, Traced, TracedArray, TracedScalar, from_dim, new_array, result
from tracer.frontend.numpy.basics import operands
from tracer.frontend.numpy.basics.axes import along
from tracer.frontend.numpy.basics.broadcasting import assignable, broadcast_shapes, spread
from tracer.frontend.numpy.basics.numbers import genuine
from tracer.frontend.numpy.basics.operands import array, as_dim, is_integer, known_dim, tensor
from tracer.frontend.numpy.basics.shapes import arranged, narrowed
from tracer.frontend.numpy.basics.small_writes import is_little_of_outside, is_reshaped, scatter_in_place
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, INT64, Value
from tracer.ir.primitives import ELEMENTWISE, VIEWS

_KEYED_OPS, _LONGEST_KEY = ELEMENTWISE | VIEWS, 32
_NOT_AN_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are valid "
    "indices"
)


def position(index: Any, size: Dim, error: Exception) -> Dim:
    """Checks an integer index against `size`, and turns a negative one into its distance from the start."""
    trace, dim = current(), known_dim(index)
    if dim is not None and (forward := sizes.at_least(dim, 0)) is not None:
        greater, lesser = (size - 1, dim) if forward else (dim, -size)
        if sizes.at_least(greater, lesser) is not None:
            sizes.require_at_least(greater, lesser, error)
            return dim if forward else dim + size
    given, length = TracedScalar(operands.as_int64(index) if dim is None else trace.size(dim)), from_dim(size)

    def checked() -> Dim:
        if size == 0:
            raise error
        wrapped = select(given < 0, given + length, given)
        trace.check(((wrapped >= 0) & (wrapped < length)).value, error)
        return dim if dim is not None and dims.proves(dim, 0) else sizes.bind(wrapped.value, 0, size - 1)

    found: Dim = trace.recall(("position", given.value if dim is None else dim, size), checked)
    return found


def _position_on(axis: int, index: Integer, size: Dim) -> Dim:
    error = IndexError(f"an index is out of bounds for axis {axis} with size {size}")
    try:
        return position(index, size, error)
    except IndexError:
        # It failed while tracing, so a handler or the caller may get this very error.
        if (dim := known_dim(index)) is not None and None not in (sizes.example(dim), sizes.example(size)):
            error.args = (f"index {sizes.fixed(dim)} is out of bounds for axis {axis} with size {sizes.fixed(size)}",)
        raise


def in_mode(indices: Tensor, length: Traced | int, mode: str) -> Any:
    """Applies the `mode` of `np.take` and its kin. For "raise", the bounds check is left to the caller."""
    if mode not in ("raise", "wrap", "clip"):
        raise NoLowering(f"mode={mode!r}")
    return indices if mode == "raise" else indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


def _bound(given: Integer, size: Dim, low: Dim, high: Dim) -> Dim:
    """One end of a slice, counted from the start and clamped."""
    end = as_dim(given)
    forward = True if dims.proves(end, 0) else sizes.at_least(end, 0)
    if forward is not None:
        return sizes.minimum(end, high) if forward else sizes.maximum(end + size, low)
    value = TracedScalar(current().size(end))
    clamped = np.clip(np.where(value < 0, value + from_dim(size), value), from_dim(low), from_dim(high))
    return sizes.bind(tensor(clamped).value, low, high)


def require_integer_limits(key: slice) -> None:
    """Raises Python's own error for a float in a slice. On one side of a branch, it becomes a check."""
    if any(issubclass(operands.type_of(x), float | np.floating) for x in (key.start, key.stop, key.step)):
        raise genuine(TypeError("slice indices must be integers or None or have an __index__ method"))


def window(key: slice, size: Dim) -> tuple[Dim, int, Dim]:
    """The start, the step and the number of elements of a slice."""
    require_integer_limits(key)
    step = 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first, last = (low, high) if step > 0 else (high, low)
    start = first if key.start is None else _bound(key.start, size, low, high)
    stop = last if key.stop is None else _bound(key.stop, size, low, high)
    span = sizes.maximum(stop - start if step > 0 else start - stop, 0)
    return start, step, (span + abs(step) - 1) // abs(step)


@dataclass
class _Selection:
    """An index split in two: `view` is the result of its slices and integers, and `indices` are its arrays.

    The arrays apply to the axes of `view` from `axis` on. `is_element` says that the key is one integer for each axis.
    """

    view: TracedArray
    indices: list[Any]
    axis: int = 0
    is_element: bool = False

    def values(self) -> list[Value]:
        """The indices as checked int64 arrays of one shape."""
        arrays: list[tuple[Tensor, bool]] = []
        for index in self.indices:
            arrays += [(part, False) for part in nonzero(index)] if index.dtype == BOOL else [(index, True)]
        try:
            shape = broadcast_shapes(*(index.dims for index, _ in arrays))
        except ValueError:
            raise IndexError("shape mismatch: indexing arrays could not be broadcast together") from None
        values = []
        for (index, unchecked), size in zip(arrays, self.view.dims[self.axis :]):
            wide = tensor(index, INT64)
            greatest = int(np.iinfo(index.dtype).max) if index.dtype.kind == "u" else 2**63
            if unchecked and 0 not in shape and not dims.proves(size - 1, greatest):
                current().recall(("within", wide.value, size), functools.partial(_require_within, wide, size))
            values.append(spread(wide.value, shape))
        return values


def _require_within(indices: Tensor, size: Dim) -> None:
    error, length = IndexError(f"an index is out of bounds for an axis with size {size}"), from_dim(size)
    current().check(((indices >= -length) & (indices < length)).all().value, error)


def as_index(item: object) -> Tensor:
    """Converts an index array or list. An empty list counts as integers, so a segment in it may be empty."""
    if not isinstance(item, list | tuple):
        return tensor(item)
    given = list(leaves(item))
    has_segments = any(isinstance(leaf, operands.Segment) for leaf in given)
    return tensor(item, operands.items_dtype(item) if has_segments else None if given else INT64)


def _index_item(item: object) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or is_integer(item):
        return item
    try:
        index = as_index(item)
    except NoLowering:
        raise IndexError(_NOT_AN_INDEX) from None
    if index.dtype.kind not in "biu":
        raise IndexError(_NOT_AN_INDEX)
    return index


def _axes_taken(item: object) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, Tensor) and item.dtype == BOOL else 1


def _select(x: TracedArray, key: object) -> _Selection:
    items = [_index_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    taken, ellipses = sum(map(_axes_taken, items)), sum(item is Ellipsis for item in items)
    if taken > x.ndim:
        raise IndexError(f"too many indices for array: array is {x.ndim}-dimensional, but {taken} were indexed")
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    is_element = taken == x.ndim and all(map(is_integer, items))
    axes: list[int | None] = []  # The axes of the view.
    indices: list[Tensor] = []
    indexed: list[int] = []  # The axes of the view that have index arrays.
    places: list[int] = []  # Where in the key the integers and the arrays stand.
    first_place, axis = 0, 0
    for place, item in enumerate(items if ellipses else [*items, Ellipsis]):
        if item is None:
            axes.append(None)
        elif item is Ellipsis:
            axes += range(axis, axis + x.ndim - taken)
            axis += x.ndim - taken
        elif isinstance(item, slice):
            x = narrowed(x, axis, *window(item, x.dims[axis]))
            axes.append(axis)
        else:
            first_place = first_place if places else len(axes)
            places.append(place)
            # An array without axes acts as an integer, but gives a copy.
            if is_integer(item) and (is_element or not isinstance(item, TracedArray | np.ndarray)):
                x = narrowed(x, axis, _position_on(axis, item, x.dims[axis]), 1, 1)
            else:
                covered: list[int | None] = [*range(axis, axis + _axes_taken(item))] or [None]
                indices.append(_checked_mask(tensor(item), x.dims[axis:]))
                indexed += range(len(axes), len(axes) + len(covered))
                axes += covered
        axis += _axes_taken(item)
    view = arranged(x, axes)
    if not indices:
        return _Selection(view, [], is_element=is_element)
    if places == list(range(places[0], places[-1] + 1)):
        return _Selection(view, indices, first_place)
    return _Selection(arranged(view, [*indexed, *(a for a in range(view.ndim) if a not in indexed)]), indices)


def _checked_mask(index: Tensor, shape: Shape) -> Tensor:
    """Checks that a boolean index has the sizes of the axes that it covers."""
    if index.dtype != BOOL:
        return index
    if index.dims == (0,):
        return tensor(index, INT64)
    error = IndexError("boolean index did not match indexed array along an axis")
    return new_array(operands.matching(index.value, shape[: index.ndim], error)) if index.ndim else index.reshape(1)


def _true_positions(mask: Value) -> Value:
    b = current()
    flat = b.reshape(mask, (mask.size,))
    if (known := b.evaluate(flat, through_loops=False)) is not None:
        return b.constant(np.flatnonzero(known), INT64)
    return b.emit("flatnonzero", flat, defines=b.symbol("count", 0, mask.size))


def _expression_key(value: Value) -> Hashable:
    """A key that is equal for two copies of a short expression, as for the masks in `x[x > 0] = -x[x > 0]`."""
    words: list[Hashable] = []
    pending = [value]
    while pending:
        node = (value := pending.pop()).node
        if value.constant is not None and not value.shape:
            words.append((value.dtype, value.constant.tobytes()))
        elif node and node.op in _KEYED_OPS and len(words) < _LONGEST_KEY:
            words.append((node.op, *node.attrs.values()))
            pending += node.inputs
        else:
            words.append(value)
    return tuple(words)


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> TracedArray:
    mask = tensor(a, BOOL).value
    # One mask has one count, so arrays that it picks from have one size.
    return new_array(current().recall(("true", _expression_key(mask)), lambda: _true_positions(mask)))


def interleaved(columns: list[Any]) -> tuple[Tensor, ...]:
    """Gives coordinate arrays the strides that NumPy's have, as columns of one matrix."""
    is_known = all(layout.is_c_ordered(column.dims, column.strides_hint) for column in columns)
    strides = tuple(len(columns) * stride for stride in layout.in_order(columns[0].dims)) if is_known else None
    return tuple(result(column.value, strides) for column in columns)


@implements(np.nonzero)
@method("nonzero")
def nonzero(a: ArrayLike) -> tuple[Tensor, ...]:
    x = tensor(a)
    if not x.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    flat, positions = flatnonzero(x), []
    for size in x.shape[:0:-1]:
        flat, within = flat // size, flat % size
        positions.append(within)
    return interleaved([flat, *reversed(positions)])


def _has_computed_step(item: object) -> bool:
    if not isinstance(item, slice):
        return False
    require_integer_limits(item)
    if not isinstance(step := item.step, Traced) or step.recipe:
        return False
    return (dim := known_dim(step)) is None or sizes.example(dim) is None


def _stepped(key: slice, size: Dim) -> TracedArray:
    """The positions that a slice picks, where its step is known only at run time."""
    step, length = TracedScalar(operands.as_int64(key.step)), from_dim(size)
    operands.require(step != 0, ValueError("slice step cannot be zero"))
    forward = step > 0
    low, high = select(forward, 0, -1), select(forward, length, length - 1)

    def end(given: Integer | None, default: Tensor) -> Any:
        if given is None:
            return default
        value = tensor(from_dim(as_dim(given)))
        return np.clip(select(value < 0, value + length, value), low, high)

    start, stop = end(key.start, select(forward, low, high)), end(key.stop, select(forward, high, low))
    count = sizes.bind(tensor(np.maximum(-((start - stop) // step), 0)).value, 0, size)
    positions = array(start + new_array(current().emit("arange", size=count)) * step)
    current().recall(("within", positions.value, size), lambda: None)
    return positions


def _split_at_computed_step(x: Tensor, key: object) -> tuple[tuple[Any, ...], tuple[Any, ...]] | None:
    """Splits a key that has a slice with a computed step, which no view can express.

    The first key picks that slice's elements by position, and the second does the rest. Without such a slice, the
    result is None.
    """
    items = key if isinstance(key, tuple) else (key,)
    place = next((n for n, item in enumerate(items) if _has_computed_step(item)), None)
    if place is None:
        return None
    taken = [_axes_taken(_index_item(item)) for item in items]
    if sum(taken) > x.ndim:
        raise IndexError(f"too many indices for array: array is {x.ndim}-dimensional, but {sum(taken)} were indexed")
    axis = x.ndim - sum(taken[place:]) if any(item is Ellipsis for item in items[:place]) else sum(taken[:place])
    rest = *items[:place], slice(None), *items[place + 1 :]
    return along(axis, _stepped(items[place], x.dims[axis])), rest


@method("__getitem__")
def _getitem(a: Tensor, key: object) -> Any:
    if split := _split_at_computed_step(a, key):
        copy = new_array(a[split[0]].value, None if a.ndim > 1 else (2,))
        mirror(copy.view_of, array(a).view_of, "a slice with a computed step is a copy")
        return copy[split[1]]
    picked = _select(array(a), key)
    view = picked.view
    if not picked.indices:
        return TracedScalar(view.value) if picked.is_element else view
    value = current().emit("gather", view.value, *picked.values(), axis=picked.axis)
    ordered = value.ndim < 2 or (picked.axis == 0 and layout.is_c_ordered(view.dims, view.strides_hint))
    has_ellipsis = isinstance(key, tuple) and any(item is Ellipsis for item in key)
    return (new_array if has_ellipsis else result)(value, () if ordered else None)


def scatter(x: TracedArray, key: object, value: ArrayLike, mode: str = "set") -> None:
    """`x[key] = value`, or with another mode, `ufunc.at`."""
    if split := _split_at_computed_step(x, key):
        part = x[split[0]]
        scatter(part, split[1], value, mode)
        scatter(x, split[0], part)
        return
    b, picked = current(), _select(x, key)
    view, axis = picked.view, picked.axis
    if picked.is_element and mode == "set" and tensor(value).ndim:
        raise ValueError("setting an array element with a sequence.")
    if not picked.indices:
        source = operands.packed(value, x.dtype)
        if isinstance(value, list | tuple) and source.ndim > view.ndim:
            raise ValueError("setting an array element with a sequence.")
        if mode == "set" and not b.in_loop and is_reshaped(view) and is_little_of_outside(view, view.dims):
            scatter_in_place(view, assignable(source, view.dims), (), 0, mode)
        elif mode == "set":
            view.assign(assignable(source, view.dims))
        else:
            getattr(np, mode)(view, source, out=view)
        return
    (mask, *others), source = picked.indices, tensor(value, x.dtype)
    after = view.dims[axis + mask.ndim :]
    is_lone_mask = mask.dtype == BOOL and mask.ndim == x.ndim and (not isinstance(key, tuple) or len(key) == 1)
    if mode == "set" and is_lone_mask and source.ndim > 1:
        raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input")
    is_blend = mode == "set" and not others and mask.dtype == BOOL and source.ndim <= len(after)
    if is_blend and not is_little_of_outside(view, view.dims):
        chosen = spread(b.reshape(mask.value, mask.dims + (1,) * len(after)), view.dims)
        view.assign(b.emit("where", chosen, spread(source.value, view.dims), view.value))
        return
    indices = picked.values()
    shape = view.dims[:axis] + indices[0].shape + view.dims[axis + len(indices) :]
    update = assignable(source, shape) if mode == "set" else spread(source.value, shape)
    if is_little_of_outside(view, shape) or is_little_of_outside(view, view.dims):
        scatter_in_place(view, update, indices, axis, mode)
    else:
        view.assign(b.emit("scatter", view.value, update, *indices, axis=axis, mode=mode))


@method("__setitem__")
def _setitem(x: TracedArray, key: object, value: ArrayLike) -> None:
    if isinstance(value, TracedArray) and value.view_of.storage is x.view_of.storage:
        # The second half of `x[key] += y`, whose first half wrote through the view.
        picked = _select(x, key)
        if not picked.indices and picked.view.view_of == value.view_of and x.writeable:
            return
    scatter(x, key, value)
