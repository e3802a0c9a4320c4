"""`Spec`, which describes an array without its values, and `constant`, which makes an array that never changes."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from tracer.backends.devices import DeviceArray, borrowed
from tracer.backends.dlpack import is_on_cuda
from tracer.ir.graph import Array, DType


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and dtype of an array, without its values.

    It goes in `input_signature`, and stands for an array in `export`, `compare` and the like.

    Args:
        shape: The sizes. Each is an int, a name, or None for one that is free and nameless. Sizes with one name must
            be equal.
        dtype: The dtype.

    Raises:
        ValueError: A size is negative, or a name is empty.

    Example:
        >>> rows = tracer.Spec(("n", 2), np.float64)
        >>> total = tracer.function(lambda x: x.sum(axis=0), input_signature=[rows])
        >>> total(np.ones((3, 2))), total(np.ones((50, 2))), total.trace_count
        (array([3., 3.]), array([50., 50.]), 1)
    """

    shape: tuple[int | str | None, ...]
    dtype: DType

    def __init__(self, shape: Iterable[int | str | None] | int | str, dtype: npt.DTypeLike = np.float32) -> None:
        given = [shape] if isinstance(shape, int | str | np.integer) else list(shape)
        sizes = tuple(size if size is None or isinstance(size, str) else operator.index(size) for size in given)
        if any(size == "" or (isinstance(size, int) and size < 0) for size in sizes):
            raise ValueError(f"each size in a Spec is a non-negative int, a name or None, unlike in {sizes}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", np.dtype(dtype))

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype.name})"

    # Returns `value` if it fits, and raises `TypeError` if not. Python's numbers and lists are converted first, and
    # another library's CUDA array becomes a device array that shares its memory. `sizes` gathers the value of each
    # named size, so that all the arguments of one call have to agree on it.
    def conformed(self, value: object, name: str, sizes: dict[str, int]) -> Any:
        array: Any = (
            value if isinstance(value, np.ndarray | np.generic | DeviceArray) else _converted(value, self.dtype)
        )
        fits = array.dtype == self.dtype and array.ndim == len(self.shape)
        for wanted, size in zip(self.shape, array.shape):
            fits &= wanted is None or size == (sizes.setdefault(wanted, size) if isinstance(wanted, str) else wanted)
        if not fits:
            named = "".join(f", where {key} is {size}" for key, size in sizes.items() if key in self.shape)
            raise TypeError(f"{name} must match {self}{named}, but it is {array.dtype} with shape {array.shape}")
        return array


def _converted(value: object, dtype: DType) -> Any:
    if is_on_cuda(value):
        # JAX's bfloat16 cannot be shared, but NumPy can convert it.
        with contextlib.suppress(TypeError):
            value = borrowed(value)
        if isinstance(value, DeviceArray) and value.dtype == dtype:
            return value
    natural = np.asarray(value)
    if natural.size and not np.can_cast(natural.dtype, dtype, "same_kind") and natural.dtype.kind + dtype.kind != "iu":
        return natural
    return np.asarray(value, dtype)[()]


_constants: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def constant(value: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Array:
    """Makes an array that can never change, so that the passes can compute with it ahead of time.

    Any other array that a function captures is read anew in each call, since you may have written to it.

    Args:
        value: An array, or anything that `np.array` takes.
        dtype: The dtype, if it is not to be that of `value`.

    Returns:
        A read-only copy.

    Example:
        >>> weights = tracer.constant([1.0, 4.0])
        >>> scaled = tracer.function(lambda x: x * np.sqrt(weights))
        >>> "sqrt" in scaled.get_concrete_function(np.ones(2)).optimized.op_counts()
        False
    """
    array = np.array(value, dtype)
    # Memory that is itself read-only keeps anyone from making the array writeable again.
    frozen = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
    _constants[id(frozen)] = frozen
    return frozen


def is_constant(array: Array) -> bool:
    return _constants.get(id(array)) is array
