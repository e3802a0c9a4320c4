"""The functions that read and write by index or by condition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import NoLowering, Overriding, attribute, call, implements, leaves, mapped, method
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs, current
from tracer.frontend.core.types import ArrayLike, Axis, Integer, Out
from tracer.frontend.core.values import Tensor, TracedArray, new_array, result
from tracer.frontend.numpy.arrays.repeats import cycled, resize
from tracer.frontend.numpy.basics.axes import along, as_axis, flat_or_along
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.indexing import in_mode
from tracer.frontend.numpy.basics.operands import (
    INDEX_CASTING,
    Segment,
    array,
    as_indices,
    is_integer,
    require,
    require_cast,
    size_of,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import deliver, fresh, require_apart, require_own_dtype
from tracer.frontend.numpy.basics.shapes import on_axis
from tracer.frontend.numpy.basics.ufuncs import result_type, select, weak_type
from tracer.ir.graph import BOOL


def _in_c_order(x: object) -> TracedArray:
    """All elements as a vector that writes through to `x`, whatever its layout."""
    if not isinstance(x, TracedArray):
        raise TypeError("the first argument must be an array")
    return TracedArray(x.view_of.reshaped((size_of(x),)), None, x.writeable)


@implements(np.take)
@method("take")
def _take(a: ArrayLike, indices: ArrayLike, axis: Axis = None, out: Out = None, mode: str = "raise") -> Any:
    x, axis = flat_or_along(tensor(a), axis)
    require_own_dtype(out, x.dtype)
    places = array(in_mode(as_indices(indices, "same_kind"), x.shape[axis], mode))
    return deliver(result(x[along(axis, places)].value), out)


@implements(np.put)
@method("put")
def _put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    flat, indices = _in_c_order(a), as_indices(ind, INDEX_CASTING).reshape(-1)
    flat[in_mode(indices, flat.size, mode)] = cycled(tensor(v, flat.dtype), indices.dims[0])


@implements(np.putmask)
def _putmask(a: ArrayLike, /, mask: ArrayLike, values: ArrayLike) -> None:
    flat, chosen = _in_c_order(a), tensor(mask, BOOL).reshape(-1)
    sizes.require_equal(chosen.dims[0], flat.dims[0], ValueError("putmask: mask and data must be the same size"))
    if isinstance(values, TracedArray):
        require_cast(values.dtype, flat.dtype)
    flat[...] = select(chosen, cycled(tensor(values, flat.dtype), flat.dims[0]), flat)


@implements(np.place)
def _place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    if not isinstance(arr, TracedArray):
        raise TypeError("argument 1 must be numpy.ndarray")
    if isinstance(vals, TracedArray):
        require_cast(vals.dtype, arr.dtype)
    require_apart(arr, mask, vals)
    chosen, values = array(mask, BOOL).reshape(-1), array(vals, arr.dtype).reshape(-1)
    sizes.require_equal(chosen.dims[0], size_of(arr), ValueError("place: mask and data must be the same size"))
    if not sizes.surely(values.dims[0], 1):
        require(~chosen | (values.size > 0), ValueError("Cannot insert from an empty array!"))
    cycle = resize(values, chosen.size)[np.maximum(chosen.cumsum() - 1, 0)]
    arr[...] = select(chosen.reshape(arr.shape), cycle.reshape(arr.shape), arr)


def _key_along(x: TracedArray, indices: Tensor, axis: Integer) -> tuple[Any, ...]:
    axis = as_axis(axis, x.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(indices if a == axis else on_axis(positions(size), a, x.ndim) for a, size in enumerate(x.dims))


@implements(np.take_along_axis)
def _take_along_axis(arr: ArrayLike, indices: Tensor, axis: Axis = -1) -> Any:
    x = array(arr).reshape(-1) if axis is None else array(arr)
    return x[_key_along(x, indices, axis or 0)]


@implements(np.put_along_axis)
def _put_along_axis(arr: TracedArray, indices: Tensor, values: ArrayLike, axis: Axis) -> None:
    if axis is None and arr.strides_hint != layout.in_order(arr.dims):
        raise NoLowering("axis=None and an array that is not contiguous")
    x = _in_c_order(arr) if axis is None else arr
    x[_key_along(x, indices, axis or 0)] = values


@implements(np.select)
def _select(condlist: Iterable[ArrayLike], choicelist: Iterable[ArrayLike], default: ArrayLike = 0) -> TracedArray:
    conditions, choices = [tensor(condition) for condition in condlist], list(choicelist)
    if not conditions or len(conditions) != len(choices):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = result_type(*choices, default)
    if dtype.kind == "u" and int in map(weak_type, choices):
        raise NoLowering("a Python int among unsigned choices")
    chosen = tensor(tensor(default), dtype)
    for condition, choice in reversed(list(zip(conditions, choices))):
        chosen = select(condition, tensor(tensor(choice), dtype), chosen)
    return fresh(chosen)


@implements(np.choose)
def _choose(a: ArrayLike, choices: Iterable[ArrayLike], out: Out = None, mode: str = "raise") -> Any:
    if mode not in ("raise", "wrap", "clip") or any(isinstance(leaf, Segment) for leaf in leaves(choices)):
        raise NoLowering("this mode or these choices")
    options = list(choices)
    if not 0 < len(options) < 64:
        raise NoLowering(f"{len(options)} choices")
    dtype, last = result_type(*options), len(options) - 1
    chosen, index = call(np.broadcast_arrays, tensor(tensor(options[0]), dtype), as_indices(array(a), INDEX_CASTING))
    index = in_mode(index, len(options), mode)
    for position, option in enumerate(options[1:], 1):
        chosen = select(index == position, tensor(tensor(option), dtype), chosen)
    require(np.broadcast_to((index >= 0) & (index <= last), chosen.shape), ValueError("invalid entry in choice array"))
    return deliver(result(chosen.value), out, "unsafe")


@method("choose")
def _choose_method(x: Tensor, first: Any, *more: ArrayLike, out: Out = None, mode: str = "raise") -> Any:
    return _choose(x, (first, *more) if more else first, out, mode)


@implements(np.compress)
def _compress(condition: ArrayLike, a: ArrayLike, axis: Axis = None, out: Out = None) -> Any:
    if tensor(condition).ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return _take(a, np.flatnonzero(tensor(condition)), axis, out)


@method("compress")
def _compress_method(x: Tensor, condition: ArrayLike, axis: Axis = None, out: Out = None) -> Any:
    return call(np.compress, condition, x, axis, out)


@implements(np.extract)
def _extract(condition: ArrayLike, arr: ArrayLike) -> Any:
    return _take(arr, np.flatnonzero(tensor(condition)))


# The functions that treat an iterator unlike the array that it converts to.
_NEED_ARRAYS = """array_split astype broadcast_shapes choose column_stack compress concatenate copyto diff dstack
    empty fix from_dlpack full hsplit hstack isneginf isposinf lexsort moveaxis ones place put putmask resize
    result_type rollaxis split stack take_along_axis unstack vstack zeros""".split()


@attribute("flat")
class Flat(Overriding):
    """`x.flat`, for indexing, for a loop over all elements, and as the argument of a NumPy function."""

    stands_for_ = np.flatiter

    def __init__(self, x: Tensor) -> None:
        self._elements, self._is_started = _in_c_order(array(x)), False

    def override_(self, function: Callee, args: Args, kwargs: Kwargs) -> Any:
        """NumPy converts the iterator to a view or to a copy, by the layout. So what could tell which is refused."""
        if self._is_started or getattr(function, "__name__", "") in _NEED_ARRAYS:
            self._refuse()
        copy = new_array(self._elements.value)
        copy.view_of.storage.escaped = "`flat` was converted to it"
        args, kwargs = mapped(lambda leaf: copy if leaf is self else leaf, (args, kwargs))
        made = call(function, *args, **kwargs)
        views = (x.view_of for x in leaves(made) if isinstance(x, TracedArray))
        if any(copy.view_of.storage is (x.storage.mirrors or x).storage for x in views):
            self._refuse()
        return made

    def _checked(self, key: object) -> Any:
        key = current().plain(key)
        # Versions of NumPy differ on a list of booleans.
        is_index_array = isinstance(key, TracedArray) or (isinstance(key, list) and tensor(key).dtype != BOOL)
        is_simple = isinstance(key, slice) or is_integer(key) or (is_index_array and tensor(key).ndim)
        if self._is_started or not is_simple:
            self._refuse()
        return key

    def __getitem__(self, key: object) -> Tensor:
        return result(self._elements[self._checked(key)].value)

    def __setitem__(self, key: object, value: object) -> None:
        elements, key = self._elements, self._checked(key)
        if is_integer(key):
            elements[key] = value
            return
        indices = positions(elements.dims[0])[key].reshape(-1)
        try:
            require_apart(elements, key, value)
            elements[indices] = cycled(tensor(current().plain(value), elements.dtype), indices.dims[0])
        except NoLowering:
            self._refuse()

    def __len__(self) -> int:
        return len(self._elements)

    def start(self) -> TracedArray:
        if self._is_started:
            self._refuse()
        self._is_started = True
        return self._elements

    def __iter__(self) -> Iterator[Any]:
        return iter(self.start())

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        refuse("this use of `flat` cannot be traced")

    __eq__ = __ne__ = __array__ = __array_ufunc__ = __array_function__ = _refuse
