"""Sorting, partitioning, and searching in sorted arrays."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, call, implements, method
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axis, Flag, Integer
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array, result
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, array, like, matching, require, tensor
from tracer.frontend.numpy.basics.routines import run_routine
from tracer.frontend.numpy.basics.ufuncs import select
from tracer.ir.graph import BOOL, FLOAT64, INT64

_MOST_KEYS_TO_UNROLL = 16


def _along(a: ArrayLike, axis: Axis, gives_indices: bool) -> tuple[TracedArray, int]:
    x = array(a)
    x = x.reshape(-1) if axis is None or (gives_indices and not x.ndim) else x
    return x, as_axis(-1 if axis is None else axis, x.ndim)


def _ordered(op: str, x: TracedArray, *kth: Tensor, **attrs: object) -> TracedArray:
    gives_indices = op.startswith("arg")
    if x.dtype.kind == "c":
        function, dtype = functools.partial(getattr(np, op), **attrs), INT64 if gives_indices else x.dtype
        (value,) = run_routine(f"{op} of complex numbers", function, [x, *kth], (dtype, x.dims))
    else:
        value = current().emit(op, x.value, *(k.value for k in kth), **attrs)
    return new_array(value, () if gives_indices else like(x))


def _sort(
    op: str, a: ArrayLike, axis: Axis = -1, kind: Any = None, order: None = None, *, stable: Flag | None = None
) -> TracedArray:
    stable = None if stable is None else bool(stable)
    np.sort(np.empty(0), 0, kind, order, stable=stable)  # NumPy's own errors.
    letter = "s" if stable else "q" if kind is None else kind[:1].lower()
    x, axis = _along(a, axis, op == "argsort")
    return _ordered(op, x, axis=axis, kind={"q": "quicksort", "h": "heapsort"}.get(letter, "stable"))


def _partition(
    op: str,
    a: ArrayLike,
    kth: ArrayLike,
    axis: Axis = -1,
    kind: Literal["introselect"] = "introselect",
    order: None = None,
) -> TracedArray:
    (x, axis), places = _along(a, axis, op == "argpartition"), array(kth)
    np.partition(np.zeros(1), np.zeros((1,) * places.ndim, places.dtype), 0, kind, order)  # NumPy's own errors.
    places, length = array(places, INT64).reshape(-1), x.shape[axis]
    is_inside = (places >= -length) & (places < length)
    require(is_inside | (tensor(x.size) == 0), ValueError("kth out of bounds"))
    return _ordered(op, x, places, axis=axis)


sort = implements(np.sort)(functools.partial(_sort, "sort"))
argsort = implements(np.argsort)(method("argsort")(functools.partial(_sort, "argsort")))
implements(np.partition)(functools.partial(_partition, "partition"))
implements(np.argpartition)(method("argpartition")(functools.partial(_partition, "argpartition")))


@method("sort")
def _sort_in_place(
    a: Tensor, axis: Integer = -1, kind: str | None = None, order: None = None, *, stable: Flag | None = None
) -> None:
    array(a).assign(sort(a, as_axis(axis, a.ndim), kind, order, stable=stable).value)


@method("partition")
def _partition_in_place(
    a: Tensor, kth: ArrayLike, axis: Integer = -1, kind: Literal["introselect"] = "introselect", order: None = None
) -> None:
    array(a).assign(_partition("partition", a, kth, as_axis(axis, a.ndim), kind, order).value)


@implements(np.sort_complex)
def _sort_complex(a: ArrayLike) -> TracedArray:
    x = sort(a)
    return array(x, np.sort_complex(np.empty(0, x.dtype)).dtype)


@implements(np.lexsort)
def lexsort(keys: Any, axis: Integer = -1) -> TracedArray:
    # Keys in a sequence keep their own dtypes.
    is_listed = isinstance(keys, list | tuple)
    operands = [array(key) for key in keys] if is_listed else [array(keys)]
    count, *shape = (len(operands), *operands[0].dims) if is_listed and operands else array(keys).dims or (0,)
    if not shape or not sizes.surely(count, 1):
        raise NoLowering("these keys")
    position = as_axis(axis, len(shape))
    if not is_listed and not (isinstance(count, int) and count <= _MOST_KEYS_TO_UNROLL):
        function = functools.partial(np.lexsort, axis=position)
        return new_array(run_routine("lexsort of so many keys", function, operands, (INT64, tuple(shape)))[0])
    first, *others = operands if is_listed else operands[0]
    order, error = argsort(first, position, stable=True), ValueError("all keys need to be the same shape")
    for key in others:
        matching(key.value, first.dims, error)
        ranks = argsort(call(np.take_along_axis, key, order, position), position, stable=True)
        order = call(np.take_along_axis, order, ranks, position)
    return order


@implements(np.searchsorted)
@method("searchsorted")
def searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None) -> Tensor:
    table, keys = array(a), tensor(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("searchsorted takes a vector, and the side 'left' or 'right'")
    if sorter is not None:
        order = array(sorter)
        if order.ndim != 1 or order.dtype.kind not in "iu" or order.dtype == np.uint64:
            raise NoLowering("this sorter")
        sizes.require_equal(order.dims[0], table.dims[0], ValueError("sorter.size must equal a.size"))
        require((order >= 0) & (order < table.size), ValueError("Sorter index out of range."))
        table = table[order]
    dtype = np.result_type(table.dtype, keys.dtype)
    if dtype.kind == "c":
        search = functools.partial(np.searchsorted, side=side)
        return result(run_routine("searchsorted of complex numbers", search, [table, keys], (INT64, keys.dims))[0])
    return result(current().emit("searchsorted", tensor(table, dtype).value, tensor(keys, dtype).value, side=side))


@implements(np.digitize)
def _digitize(x: ArrayLike, bins: ArrayLike, right: Flag = False) -> Tensor:
    keys, edges = tensor(x), array(bins)
    if "c" in (keys.dtype.kind, edges.dtype.kind):
        raise TypeError("x and bins may not be complex")
    if edges.ndim != 1:
        raise ValueError("bins must be a vector")
    if BEFORE_2_6:
        before, after = array(edges, FLOAT64)[:-1], array(edges, FLOAT64)[1:]
        # The first two edges that differ set the direction.
        is_first = (before != after) & ((before != after).cumsum() == 1)
        falls = (is_first & ~(before < after)).any()
        turns = tensor(select(falls, before < after, before > after), BOOL)
    else:
        falls = ~(edges[:-1] <= edges[1:]).all()
        turns = falls & ~(edges[:-1] >= edges[1:]).all()
    require(~turns, ValueError("bins must be monotonically increasing or decreasing"))
    index = searchsorted(select(falls, edges[::-1], edges), keys, "left" if right else "right")
    return select(falls, from_dim(edges.dims[0]) - index, index)
