"""Arrays from outside that share memory, which matters as soon as one of them is written to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import FunctionType, ModuleType

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tracer.frontend.core import sizes
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.values import TracedArray
from tracer.frontend.numpy.basics.shapes import arranged, narrowed
from tracer.frontend.objects.boundary import Boundary
from tracer.frontend.objects.mapped_files import in_different_maps, share_a_file
from tracer.ir.graph import Array

_MOST_WORK = 10_000


def overlap(a: Array, b: Array) -> bool:
    """Whether a write to one array may change the other."""
    if not np.may_share_memory(a, b):
        return share_a_file(a, b)
    try:
        return bool(np.shares_memory(a, b, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def owner(array: Array) -> Array:
    return array.base if type(array.base) is np.ndarray else array


def overlapping_pairs(written: Sequence[Array], others: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The positions, in `[*written, *others]`, of each two arrays that overlap and of which one is written to.

    Arrays with different owners of memory need no look, and the rest only if their bounds meet.
    """
    arrays = [*written, *others]
    owners = [array if (base := array.base) is None else base for array in arrays]
    foreign = [n for n, base in enumerate(owners) if type(base) is not np.ndarray or not base.flags.owndata]
    if not foreign and len(set(map(id, owners))) == len(owners):
        return
    reaching: list[tuple[int, int]] = []
    for (start, end), n in sorted((byte_bounds(array), n) for n, array in enumerate(arrays)):
        reaching = [(stop, m) for stop, m in reaching if stop > start]
        yield from ((m, n) for _, m in reaching if min(m, n) < len(written) and overlap(arrays[m], arrays[n]))
        reaching.append((end, n))
    for m, n in in_different_maps({n: arrays[n] for n in foreign}):
        yield from [(m, n)] * (min(m, n) < len(written) and share_a_file(arrays[m], arrays[n]))


def are_apart(written: Sequence[Array], others: Sequence[Array]) -> bool:
    """Whether each written array has memory of its own."""
    return not any(overlapping_pairs(written, others))


def holds_any(item: object, arrays: Sequence[Array]) -> bool:
    """Whether an object, such as a sparse matrix, has the memory of any of the arrays among its parts."""
    pending, seen = [item], set()
    while pending:
        if isinstance(item := pending.pop(), np.ndarray):
            if any(overlap(item, array) for array in arrays):
                return True
        elif id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            parts = item if isinstance(item, list | tuple | dict) else getattr(item, "__dict__", ())
            pending += parts.values() if isinstance(parts, dict) else parts
    return False


def placement(array: Array) -> tuple[object, ...]:
    """Where an array lies in the memory of its owner, and how, as a value that a guard can compare."""
    return array.ctypes.data - owner(array).ctypes.data, array.shape, array.strides, array.dtype, array.flags.writeable


def view_into_owner(trace: Boundary, array: Array, path: Path) -> TracedArray | None:
    """`array` as a slice of the array that owns its memory, if it is a simple one."""
    base, guards = owner(array), trace.guards
    if base is array or base.dtype != array.dtype or not (base.flags.c_contiguous or base.flags.f_contiguous):
        return None
    if base.base is not None and base.size > array.size:
        # All of the owner may be copied, and memory that is not NumPy's own may be a vast map, or not all be readable.
        return None
    guards.require(Call(placement, path), "==", placement(array), f"{path.label} lies as it did")
    whole = trace.admit(base, path.attr("base").named(f"{path.label}.base"))
    guards.require(whole.path.attr("strides"), "==", base.strides, f"{path.label}.base keeps its layout")
    for size in whole.dims:
        sizes.fixed(size)
    if not base.flags.c_contiguous:
        base, whole = base.T, whole.T
    offset = (array.ctypes.data - base.ctypes.data) // base.itemsize
    for shape in (base.shape, (base.size,), array.shape):
        if np.prod(shape) == base.size and (view := _window(whole.reshape(shape), shape, offset, array)) is not None:
            view.__dict__.update(path=path, writeable=array.flags.writeable)
            return view
    return None


def _window(whole: TracedArray, shape: tuple[int, ...], offset: int, array: Array) -> TracedArray | None:
    """`array` as a strided slice of `whole`, which has `shape`, from the flat position `offset`, if it is one."""
    starts = [int(start) for start in np.unravel_index(offset, shape)]
    units = [int(np.prod(shape[axis + 1 :])) * array.itemsize for axis in range(len(shape))]
    axes: list[int | None] = []
    for count, stride in zip(array.shape, array.strides):
        if count == 1:
            axes.append(None)
            continue
        steps = {axis: stride // unit for axis, unit in enumerate(units) if stride and stride % unit == 0}
        fitting = [a for a, step in steps.items() if a not in axes and 0 <= starts[a] + step * (count - 1) < shape[a]]
        if not fitting:
            return None
        axes.append(axis := fitting[0])
        whole = narrowed(whole, axis, starts[axis], steps[axis], count)
    for axis in set(range(len(shape))).difference(axes):
        whole = narrowed(whole, axis, starts[axis], 1, 1)
    return arranged(whole, axes)
