"""Writes models to disk."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import onnx
from onnx import helper

from tracer.backends.replacing import replacing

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
    target = Path(path)

    def write(file: BinaryIO, content: onnx.ModelProto) -> None:
        file.seek(0)
        file.truncate()
        file.write(content.SerializeToString(deterministic=True))
        file.flush()

    with replacing(target) as file:
        if not needs_external_data(model):
            write(file, model)
            if check:
                check(Path(file.name))
            return
        data_path = target.with_name(f"{target.name}.data")
        with replacing(data_path) as data:
            light = _with_external_data(model, data, Path(data.name).name)
            data.flush()
            if check:
                write(file, light)
                check(Path(file.name))
            for entry in (entry for tensor in light.graph.initializer for entry in tensor.external_data):
                if (entry.key, entry.value) == ("location", Path(data.name).name):
                    entry.value = data_path.name
            write(file, light)


def start_page(data: BinaryIO) -> int:
    """A tensor that starts on a page can be mapped into memory."""
    data.write(bytes(-data.tell() % _PAGE))
    return data.tell()


def _fields(message: Any, without: str) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields() if field.name != without}


def _with_external_data(model: onnx.ModelProto, data: BinaryIO, location: str) -> onnx.ModelProto:
    """A copy of `model` whose large initializers are in `data`."""
    copy = onnx.ModelProto(**_fields(model, "graph"), graph=onnx.GraphProto(**_fields(model.graph, "initializer")))
    for tensor in model.graph.initializer:
        if _byte_size(tensor) < SMALLEST_EXTERNAL or not tensor.HasField("raw_data"):
            copy.graph.initializer.append(tensor)
            continue
        place = {"location": location, "offset": start_page(data), "length": data.write(tensor.raw_data)}
        stub = copy.graph.initializer.add(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
        stub.data_location = onnx.TensorProto.EXTERNAL
        for key, value in place.items():
            stub.external_data.add(key=key, value=str(value))
    return copy
