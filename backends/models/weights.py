"""Weights that lie in files beside a model.

`onnx_ir`'s own external tensors refuse links, hold a file open each, and would read a file that has been replaced.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import weakref
from pathlib import Path

import numpy as np
import onnx_ir as ir

from tracer.backends.errors import ModelError
from tracer.ir.graph import Array


def stamp(file: str | os.PathLike[str] | int) -> tuple[int, ...] | None:
    """Changes when the file is written or replaced."""
    with contextlib.suppress(OSError):
        found = os.stat(file)
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


class WeightFile:
    """A file as it was when its model was read. It is mapped once, for as long as an array views it."""

    def __init__(self, location: Path, path: Path) -> None:
        """`location` is the model's name for it, and `path` is where that leads."""
        self.location, self.path, self._stamp = location, path, stamp(path)
        self._mapped: weakref.ref[mmap.mmap] | None = None

    def require_unchanged(self, descriptor: int | None = None) -> None:
        if stamp(self.path if descriptor is None else descriptor) != self._stamp:
            raise ModelError(f"the model's weights in {self.path} have changed since it was loaded, so load it again")

    def view(self, offset: int, length: int) -> Array:
        if not length:  # An empty file cannot be mapped.
            return np.empty(0, np.uint8)
        if (mapped := self._mapped() if self._mapped else None) is None:
            with open(self.path, "rb") as file:
                self.require_unchanged(file.fileno())
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapped = weakref.ref(mapped)
        return np.frombuffer(mapped, np.uint8, length, offset)


class StoredTensor(ir.LazyTensor):
    def __init__(self, tensor: ir.ExternalTensor, file: WeightFile) -> None:
        super().__init__(
            self._viewed,
            tensor.dtype,
            tensor.shape,
            name=tensor.name,
            doc_string=tensor.doc_string,
            metadata_props=tensor.metadata_props,
        )
        self.file, self._offset = file, tensor.offset or 0

    def __repr__(self) -> str:
        return f"StoredTensor<{self.dtype},{self.shape}>({self.name!r} in {self.file.path})"

    def content(self) -> Array:
        """Its bytes, not copied."""
        return self.file.view(self._offset, self.nbytes)

    def _viewed(self) -> ir.TensorProtocol:
        if self.dtype.bitwidth < 8:
            return ir.PackedTensor(self.content(), self.dtype, shape=self.shape)
        return ir.Tensor(self.content().view(self.dtype.numpy()).reshape(self.shape.numpy()), self.dtype)
