"""Writes models to disk."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from onnx import helper

from tracer.backends.replacing import replacing, write_pair

# Protobuf holds under 2 GiB in one message; the rest of that is left for the nodes.
INLINE_LIMIT = 2_000_000_000
SMALLEST_EXTERNAL = 1024
_PAGE = 4096


def _byte_size(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def needs_external_data(model: onnx.ModelProto) -> bool:
    return sum(_byte_size(tensor) for tensor in model.graph.initializer if tensor.HasField("raw_data")) > INLINE_LIMIT


def save(model: onnx.ModelProto, path: str | os.PathLike[str], check: Callable[[Path], None] | None = None) -> None:
    """Replaces the file at `path` whole or not at all. Past 2 GB, the constants go to `<path>.data`.

    `check` gets the file before it takes that place, and may raise to keep it from doing so.
    """
    if needs_external_data(model):
        write_pair(Path(path), data_path(path), lambda data: _with_external_data(model, data), check)
        return
    with replacing(path, check) as file:
        file.write(model.SerializeToString(deterministic=True))


def data_path(path: str | os.PathLike[str]) -> Path:
    return Path(f"{Path(path)}.data")


def start_page(data: BinaryIO) -> int:
    """A tensor that starts on a page can be mapped into memory."""
    data.write(bytes(-data.tell() % _PAGE))
    return data.tell()


def _fields(message: Any, without: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != without}


def _with_external_data(model: onnx.ModelProto, data: BinaryIO) -> Callable[[str], bytes]:
    """Writes the large initializers to `data`. The result gives the rest of the model, for a name of that file."""
    locations = []
    copy = onnx.ModelProto(**_fields(model, "graph"), graph=onnx.GraphProto(**_fields(model.graph, "initializer")))
    for tensor in model.graph.initializer:
        if _byte_size(tensor) < SMALLEST_EXTERNAL or not tensor.HasField("raw_data"):
            copy.graph.initializer.append(tensor)
            continue
        place = {"offset": start_page(data), "length": data.write(tensor.raw_data)}
        stub = copy.graph.initializer.add(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        stub.data_location = onnx.TensorProto.EXTERNAL
        locations.append(stub.external_data.add(key="location"))
        for key, value in place.items():
            stub.external_data.add(key=key, value=str(value))

    def naming(location: str) -> bytes:
        for entry in locations:
            entry.value = location
        return bytes(copy.SerializeToString(deterministic=True))

    return naming
