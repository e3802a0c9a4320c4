"""`np.unique`, and the operations on sets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tracer.frontend.core.dispatch import call, implements
from tracer.frontend.core.types import ArrayLike, Axis, Flag
from tracer.frontend.core.values import Tensor, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.folds import either
from tracer.frontend.numpy.basics.operands import BEFORE_2_6, array, gathered, size_of, tensor
from tracer.frontend.numpy.basics.outputs import fresh
from tracer.frontend.numpy.basics.routines import counted, run_routine, trimmed
from tracer.frontend.numpy.basics.shapes import moveaxis
from tracer.frontend.numpy.basics.ufuncs import result_type
from tracer.frontend.numpy.statistics.reductions import reduce
from tracer.frontend.numpy.statistics.sorting import argsort, lexsort, searchsorted, sort
from tracer.ir import dims
from tracer.ir.graph import BOOL, INT64, DType

# Up to this size, comparing with every member of a set beats searching it.
_MOST_TO_COMPARE = 16
# Integers are marked in a table, if it takes no more bytes than this for each element of the operands.
_TABLE_BYTES = 6


def _found_by_search(x: TracedArray, members: TracedArray) -> Any:
    table = sort(members)
    index = searchsorted(table, x)
    longer = np.concatenate([table, call(np.zeros, 1, table.dtype)])
    return (index < members.size) & (gathered(longer, index) == x)


def _found_integers(x: TracedArray, members: TracedArray) -> Tensor:
    """`np.isin` for integers: by a lookup table if the members' range is small, and otherwise by a search."""
    low, high = (reduce(op, members, None, False) for op in ("min", "max"))
    room = from_dim(_TABLE_BYTES * (size_of(x) + size_of(members)))

    def distance(values: Tensor) -> Any:
        """The offset from the least member. Smaller values wrap, and so land beyond the greatest."""
        return tensor(values, np.uint64) - tensor(low, np.uint64)

    # The entry after the greatest member's stands for all that is out of range.
    beyond = np.minimum(distance(high), tensor(room, np.uint64)) + 1

    def in_table() -> Tensor:
        table = call(np.zeros, room + 2, bool)
        table[tensor(np.minimum(distance(members), beyond), INT64)] = True
        return gathered(table, tensor(np.minimum(distance(x), beyond), INT64))

    return either(distance(high) <= room, in_table, lambda: _found_by_search(x, members))


@implements(np.isin)
def _isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: Flag = False,
    invert: Flag = False,
    *,
    kind: Literal["sort", "table"] | None = None,
) -> TracedArray:
    x, members = array(element), array(test_elements).reshape(-1)
    dtype, (count,) = np.result_type(x.dtype, members.dtype), members.dims
    loses_digits = dtype.kind == "f" and "f" not in (x.dtype.kind, members.dtype.kind)
    if dtype.kind == "c" or loses_digits or kind not in (None, "sort"):
        function = functools.partial(np.isin, assume_unique=bool(assume_unique), invert=bool(invert), kind=kind)
        return new_array(run_routine("isin of these dtypes or this kind", function, [x, members], (BOOL, x.dims))[0])
    if isinstance(count, int) and count <= _MOST_TO_COMPARE:
        found = (x[..., None] == members).any(-1)
    else:
        found = (_found_integers if dtype.kind in "biu" else _found_by_search)(array(x, dtype), array(members, dtype))
    return new_array((~found if invert else found).value)


@functools.cache
def _comes_sorted(dtype: DType) -> bool:
    """Whether `np.unique(sorted=False)` sorts this dtype anyway. For others it gives a hash table's order."""
    sample = np.arange(100).astype(dtype)
    return all(np.array_equal(np.unique_values(x), np.unique(x)) for x in (sample, sample[::-1]))


@implements(np.unique)
def _unique(
    ar: ArrayLike,
    return_index: Flag = False,
    return_inverse: Flag = False,
    return_counts: Flag = False,
    axis: Axis = None,
    *,
    equal_nan: Flag = True,
    sorted: Flag = True,
) -> Any:
    given = array(ar)
    order: Any = None
    if axis is None or (as_axis(axis, given.ndim) == 0 and given.ndim == 1):
        flat, axis = given.reshape(-1), None
        is_hashed = flat.dtype.kind == "c" or not (sorted or _comes_sorted(flat.dtype))
        if is_hashed and not (return_index or return_inverse or return_counts):
            function = counted(functools.partial(np.unique, equal_nan=bool(equal_nan), sorted=bool(sorted)), 0, len)
            return trimmed(*run_routine("unique by hashing", function, [flat], (flat.dtype, flat.dims), (INT64, ())))
        order = argsort(flat, stable=bool(return_index)) if return_index or return_inverse else None
        x = sort(flat) if order is None else flat[order]
        # NaNs sort last.
        differs = (x[1:] != x[:-1]) & (x[:-1] == x[:-1] if equal_nan else True)
    else:
        items = moveaxis(given, axis, 0)
        order = lexsort(items.reshape(items.shape[0], from_dim(dims.product(items.dims[1:]))).T[::-1])
        x = items[order]
        differs = (x[1:] != x[:-1]).any(tuple(range(1, x.ndim)))
    is_first = call(np.ones, x.shape[0], bool)
    is_first[1:] = differs
    starts = is_first.nonzero()[0]
    results = [x[starts] if axis is None else moveaxis(fresh(x[starts]), 0, axis)]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = call(np.empty, x.shape[0], INT64)
        inverse[order] = is_first.cumsum() - 1
        results.append(inverse.reshape(given.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.append(starts, x.shape[0])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _register_unique(function: Callable[..., Any], *wanted: bool) -> None:
    """Registers a form of `np.unique` that returns a named tuple. `wanted` are its three `return_` flags."""
    implements(function)(lambda x, /: type(function([0]))(*_unique(x, *wanted, equal_nan=False)))


_register_unique(np.unique_all, True, True, True)
_register_unique(np.unique_inverse, False, True, False)
_register_unique(np.unique_counts, False, False, True)
implements(np.unique_values)(lambda x, /: _unique(x, equal_nan=False, sorted=False))


def _members(x: ArrayLike, assume_unique: Flag) -> Any:
    return array(x).reshape(-1) if assume_unique else _unique(x)


def _joined(a: ArrayLike, b: ArrayLike) -> Any:
    dtype = result_type(a, b)
    return np.concatenate([array(x, dtype).reshape(-1) for x in (a, b)])


@implements(np.union1d)
def _union1d(ar1: ArrayLike, ar2: ArrayLike) -> Any:
    return _unique(_joined(ar1, ar2))


@implements(np.intersect1d)
def _intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: Flag = False, return_indices: Flag = False) -> Any:
    # From 2.6, uint64 and signed integers meet as int64, not as floats. No negative number is then in both.
    wraps = not BEFORE_2_6 and {array(ar).dtype.kind for ar in (ar1, ar2)} == {"i", "u"}
    wraps = wraps and result_type(array(ar1), array(ar2)).kind == "f"

    def joined(*parts: Tensor) -> Any:
        return np.concatenate([array(part, INT64) if wraps else part for part in parts])

    def repeats(merged: Tensor) -> Any:
        is_same = merged[1:] == merged[:-1]
        return is_same & (merged[1:] >= 0) if wraps else is_same

    if not return_indices:
        merged = sort(joined(*(_members(ar, assume_unique) for ar in (ar1, ar2))))
        return merged[:-1][repeats(merged)]
    found: list[Any] = [(_members(ar, True), None) if assume_unique else _unique(ar, True) for ar in (ar1, ar2)]
    (a, in_a), (b, in_b) = found
    both = joined(a, b)
    order = argsort(both, stable=True)
    merged = both[order]
    (shared,) = repeats(merged).nonzero()
    first, second = order[shared], order[shared + 1] - tensor(a.size)
    return (merged[shared], first, second) if assume_unique else (merged[shared], in_a[first], in_b[second])


@implements(np.setxor1d)
def _setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: Flag = False) -> Any:
    merged = sort(_joined(ar1, ar2) if assume_unique else _joined(_unique(ar1), _unique(ar2)))
    differs, is_alone = merged[1:] != merged[:-1], call(np.ones, merged.size, bool)
    is_alone[1:] = differs
    is_alone[:-1] &= differs
    return merged[is_alone]


@implements(np.setdiff1d)
def _setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: Flag = False) -> Any:
    members = _members(ar1, assume_unique)
    return members[_isin(members, ar2, invert=True)]
