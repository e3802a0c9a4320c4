"""The parts of complex numbers. These are moved about as a whole, but all arithmetic is done on their parts."""

from __future__ import annotations

import numpy as np

from tracer.ir.graph import Array, DType, TensorType
from tracer.ir.primitives.base import primitive, require
from tracer.ir.primitives.elementwise import common_shape

_WHOLES: dict[DType, DType] = {np.dtype(part): np.dtype(whole) for part, whole in ("fF", "dD")}


def part_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def to_pairs(z: Array) -> Array:
    """A view with one more axis, which holds the real and the imaginary part."""
    return z[..., None].view(part_dtype(z.dtype))


def from_pairs(pairs: Array) -> Array:
    adjacent = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return adjacent.view(_WHOLES[pairs.dtype])[..., 0]


def _part(z: TensorType) -> TensorType:
    require(z.dtype.kind == "c", "the operand is not complex")
    return TensorType(part_dtype(z.dtype), z.shape)


primitive("real", "elementwise", lambda z: z.real.copy())(_part)
primitive("imag", "elementwise", lambda z: z.imag.copy())(_part)


@primitive("complex", "elementwise", lambda *parts: from_pairs(np.stack(np.broadcast_arrays(*parts), -1)))
def _(real: TensorType, imag: TensorType) -> TensorType:
    require(real.dtype == imag.dtype and real.dtype in _WHOLES, "the parts are not both float32 or both float64")
    return TensorType(_WHOLES[real.dtype], common_shape(real, imag))


@primitive("to_pairs", "pairing", to_pairs)
def _(z: TensorType) -> TensorType:
    return TensorType(_part(z).dtype, (*z.shape, 2))


@primitive("from_pairs", "pairing", from_pairs)
def _(pairs: TensorType) -> TensorType:
    require(pairs.dtype in _WHOLES and pairs.shape[-1:] == (2,), "it takes floats with a last axis of two")
    return TensorType(_WHOLES[pairs.dtype], pairs.shape[:-1])
