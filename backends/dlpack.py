"""CUDA memory that is shared with other libraries: DLPack capsules, and the waits and downloads that sharing needs.

onnxruntime's own DLPack calls never wait for a stream, and take neither strides nor complex numbers. So this reads
capsules itself and asks NVIDIA's driver for the rest, which also works beside a build of onnxruntime without CUDA.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracer.backends import cuda_driver
from tracer.ir.graph import DTYPES, Array, DType

# DLPack's kinds of device.
HOST, CUDA, _CUDA_MANAGED = 1, 2, 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_IS_COPIED = 2
# CUDA kernels may load this many bytes at once, and a misaligned load ends all use of the device in the process.
_ALIGNMENT = 16


class _Tensor(ctypes.Structure):
    """`DLTensor`, with which the contents of an unversioned capsule begin."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Memory(NamedTuple):
    """An array on the CUDA device `number`, which lasts as long as `owner`. `strides` are in bytes; None is C order."""

    owner: object
    number: int
    address: int
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...] | None = None

    @property
    def suits_kernels(self) -> bool:
        return self.strides is None and not self.address % _ALIGNMENT


def wait(number: int) -> None:
    """Waits for all streams of a device. The protocol orders only what came before an exchange, not later writes."""
    cuda_driver.driver(number).wait()


def download(memory: Memory) -> Array:
    """A copy on the host, in C order, of what `memory` holds once the device has finished its work."""
    if 0 in memory.shape:
        return np.empty(memory.shape, memory.dtype)
    if memory.strides is None:
        low, span = 0, np.empty(memory.shape, memory.dtype)
    else:
        reaches = [(size - 1) * stride for size, stride in zip(memory.shape, memory.strides)]
        low = sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + memory.dtype.itemsize, np.uint8)
    cuda_driver.driver(memory.number).download(span.ctypes.data, memory.address + low, span.nbytes)
    return span if memory.strides is None else np.ndarray(memory.shape, memory.dtype, span, -low, memory.strides).copy()


def is_on_cuda(value: Any) -> bool:
    """Whether `value` offers CUDA memory through DLPack."""
    try:
        return hasattr(type(value), "__dlpack_device__") and value.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED)
    except BufferError:  # A JAX array may be spread over several devices.
        return False


def _byte_strides(tensor: _Tensor, itemsize: int) -> tuple[int, ...] | None:
    if not tensor.strides:
        return None
    shape, strides, dense = tensor.shape[: tensor.ndim], tensor.strides[: tensor.ndim], 1
    for size, stride in zip(shape[::-1], strides[::-1]):
        if size > 1 and stride != dense:
            return tuple(step * itemsize for step in strides)
        dense *= size
    return None


def memory_of(producer: Any) -> Memory:
    """The memory of another library's CUDA array."""
    # PyTorch negates some views lazily, and exports their memory without a word of that.
    if hasattr(producer, "is_neg") and producer.is_neg():
        raise BufferError("a tensor with the negative bit set cannot be shared; use tensor.resolve_neg()")
    # None makes the producer queue its work ahead of the default stream. Without the argument, PyTorch does not.
    capsule = producer.__dlpack__(stream=None)
    tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    kind = _KINDS.get(tensor.code, f"DLPack's type {tensor.code} of width ")
    name = "bool" if (kind, tensor.bits) == ("bool", 8) else f"{kind}{tensor.bits}"
    if name not in DTYPES or tensor.lanes != 1:
        raise TypeError(f"device_put takes plain arrays of numbers, not a {type(producer).__name__} of {name}")
    address, dtype = (tensor.data or 0) + tensor.byte_offset, DTYPES[name]
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    # The capsule is never marked as used, so it gives the memory back when it is freed.
    return Memory(capsule, tensor.device_id, address, shape, dtype, _byte_strides(tensor, dtype.itemsize))


class _Described:
    """Has NumPy take CUDA memory for an array, so that it makes and frees the capsule. Nothing may read that array."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.__array_interface__ = {
            "version": 3,
            # An empty array may have no address, which NumPy does not take.
            "data": (memory.address or _ALIGNMENT, False),
            "shape": memory.shape,
            "typestr": memory.dtype.str,
            "strides": memory.strides,
        }


def is_versioned(max_version: tuple[int, int] | None) -> bool:
    return max_version is not None and max_version[0] >= 1


def capsule_of(
    memory: Memory,
    max_version: tuple[int, int] | None = None,
    is_copy: bool = False,
    when_freed: Callable[[], None] | None = None,
) -> Any:
    """A capsule that keeps `memory` alive until its consumer has let go of it and `when_freed` has returned."""
    described = _Described(memory)
    if when_freed:
        weakref.finalize(described, lambda _: when_freed(), memory).atexit = False
    capsule = np.asarray(described).__dlpack__(max_version=max_version)
    if is_versioned(max_version):
        versioned = _Versioned.from_address(_contents(capsule, b"dltensor_versioned"))
        versioned.flags, tensor = _IS_COPIED * is_copy, versioned.tensor
    else:
        tensor = _Tensor.from_address(_contents(capsule, b"dltensor"))
    tensor.data, tensor.device_type, tensor.device_id = memory.address, CUDA, memory.number
    return capsule
