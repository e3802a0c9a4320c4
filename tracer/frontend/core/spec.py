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
    """The shape and dtype of an array. A size is an int, a name, or None for one that is free and nameless."""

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

    def conformed(self, value: object, name: str, sizes: dict[str, int]) -> Any:
        """Returns `value` if it fits, and raises `TypeError` if not. Python's numbers and lists are converted first.

        Another library's CUDA array becomes a device array that shares its memory.

        `sizes` gathers the value of each named size, so that all the arguments of one call have to agree on it.
        """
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
    """A read-only copy of `value`. Since it cannot change, traces hold it as a constant, which passes can fold."""
    array = np.array(value, dtype)
    # Memory that is itself read-only keeps anyone from making the array writeable again.
    frozen = np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
    _constants[id(frozen)] = frozen
    return frozen


def is_constant(array: Array) -> bool:
    return _constants.get(id(array)) is array
