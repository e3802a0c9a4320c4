"""Reads and writes ONNX files, with the weights that lie beside them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from tracer.backends.errors import ModelError
from tracer.backends.models import protos
from tracer.backends.replacing import replacing
from tracer.backends.standard import files


def read_model(path: str | os.PathLike[str]) -> ir.Model:
    """Raises `OSError`, or `ModelError` for a file that is not a whole model. External weights stay on disk."""
    proto = onnx.ModelProto()
    content = Path(path).read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not an ONNX model: run `git lfs pull`")
    try:
        proto.ParseFromString(content)
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or is truncated") from None
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError(f"{path} is " + ("not an ONNX model, or is truncated" if content else "empty"))
    try:
        model = protos.from_proto(proto)
    except ModelError as error:
        raise ModelError(f"{path} cannot be read: {error}") from None
    for tensor in protos.tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            tensor.base_dir = Path(path).absolute().parent
            _require_data(path, tensor)
    return model


def _require_data(path: str | os.PathLike[str], tensor: ir.ExternalTensor) -> None:
    location = Path(os.path.normpath(tensor.location))
    if location.is_absolute() or ".." in location.parts:
        raise ModelError(f"{path} keeps weights in {tensor.location}, outside its own folder")
    if not os.path.isfile(tensor.path):
        raise ModelError(f"{path} keeps weights in {tensor.path}, which is missing")
    if os.path.getsize(tensor.path) < (tensor.offset or 0) + tensor.nbytes:
        raise ModelError(f"{path} keeps weights in {tensor.path}, which is truncated")


def data_files(model: ir.Model) -> set[Path]:
    return {Path(x.path).resolve() for x in protos.tensors(model) if isinstance(x, ir.ExternalTensor)}


def _header(field: int, length: int) -> bytes:
    """What comes before the content of a protobuf field."""
    digits = [(length >> shift) & 127 for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([field << 3 | 2, *(digit | 128 for digit in digits[:-1]), digits[-1]])


def _write_whole(model: ir.Model, file: BinaryIO) -> None:
    """Large weights go straight to the file: copying them through a protobuf takes longer than all the passes."""
    others = Counter(map(id, protos.tensors(model)))
    others.subtract(id(value.const_value) for value in model.graph.initializers.values())
    stubs = protos.Stubs()
    proto = protos.to_proto(model, lambda tensor: None if others[id(tensor)] else stubs(tensor))
    pieces: list[Any] = []
    for entry in proto.graph.initializer:
        if entry.external_data:
            tensor = stubs.kept[next(place.value for place in entry.external_data if place.key == "location")]
            entry.ClearField("external_data")
            entry.ClearField("data_location")
            start = entry.SerializeToString() + _header(entry.RAW_DATA_FIELD_NUMBER, tensor.nbytes)
            pieces += [_header(proto.graph.INITIALIZER_FIELD_NUMBER, len(start) + tensor.nbytes) + start, tensor]
        else:
            pieces += [_header(proto.graph.INITIALIZER_FIELD_NUMBER, entry.ByteSize()) + entry.SerializeToString()]
    proto.graph.ClearField("initializer")
    pieces.insert(0, proto.graph.SerializeToString(deterministic=True))
    proto.ClearField("graph")
    length = sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)
    file.write(proto.SerializeToString(deterministic=True) + _header(proto.GRAPH_FIELD_NUMBER, length))
    for piece in pieces:
        file.write(piece) if isinstance(piece, bytes) else piece.tofile(file)


def write_model(
    model: ir.Model, path: str | os.PathLike[str], external: bool = False, spared: Collection[Path] = ()
) -> list[Path]:
    """Replaces the file whole or not at all, and gives the files written.

    If `external`, or past 2 GB, the weights go to `<path>.data`, or to another name if that one is `spared`.
    """
    target = Path(path)
    with replacing(target) as file:
        if not external and protos.weight_bytes(model) <= files.INLINE_LIMIT:
            _write_whole(model, file)
            return [target]
        data_path = target.with_name(f"{target.name}.data")
        while data_path.resolve() in spared:
            data_path = data_path.with_name(f"{data_path.name}_")
        with replacing(data_path) as data:

            def store(tensor: ir.TensorProtocol) -> ir.ExternalTensor | None:
                if tensor.nbytes < files.SMALLEST_EXTERNAL:
                    return None
                offset = files.start_page(data)
                tensor.tofile(data)  # type: ignore[attr-defined]
                return protos.reference(tensor, data_path.name, offset)

            file.write(protos.to_proto(model, store).SerializeToString(deterministic=True))
            file.flush()
    return [target, data_path]
