"""Reads and writes ONNX files, with the weights that lie beside them."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from tracer.backends.errors import ModelError
from tracer.backends.models import protos
from tracer.backends.models.weights import StoredTensor, WeightFile, stamp
from tracer.backends.replacing import replacing, write_pair
from tracer.backends.standard import files

_T = TypeVar("_T")


def undisturbed(path: str | os.PathLike[str], read: Callable[[], _T]) -> _T:
    """Reads again if the model was replaced meanwhile, since the weights may then have been the next one's."""
    while os.path.isfile(path):  # A pipe can be read only once.
        before = stamp(path)
        try:
            result = read()
        except (ModelError, OSError):
            if stamp(path) == before:
                raise
        else:
            if stamp(path) == before:
                return result
    return read()


def read_model(path: str | os.PathLike[str]) -> ir.Model:
    """Raises `OSError`, or `ModelError` for a file that is not a whole model. External weights stay on disk."""
    return undisturbed(path, lambda: _read(path))


def _read(path: str | os.PathLike[str]) -> ir.Model:
    proto = onnx.ModelProto()
    content = Path(path).read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not an ONNX model: run `git lfs pull`")
    try:
        proto.ParseFromString(content)
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or is truncated") from None
    except UnicodeDecodeError:
        # Only protobuf's Python parser, which free-threaded Python gets, checks this itself.
        raise ModelError(f"{path} has text that is not UTF-8") from None
    if not proto.HasField("graph") or not proto.opset_import:
        raise ModelError(f"{path} is " + ("not an ONNX model, or is truncated" if content else "empty"))
    try:
        model = protos.from_proto(proto)
    except ModelError as error:
        raise ModelError(f"{path} cannot be read: {error}") from None
    locate = functools.cache(functools.partial(_located, Path(path)))

    def stored(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        file = locate(os.fspath(tensor.location))
        if tensor.dtype == ir.DataType.STRING or min(tensor.offset or 0, *tensor.shape.numpy(), 0) < 0:
            raise ModelError(f"{path} describes the external tensor {tensor.name!r} wrongly")
        if file.path.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            raise ModelError(f"{path} keeps weights in {file.path}, which is truncated")
        return StoredTensor(tensor, file)

    protos.replace_tensors(model, stored)
    return model


def _located(path: Path, text: str) -> WeightFile:
    """The model's text may not lead out of its folder. A link in the folder may, as those of download caches do."""
    location = Path(os.path.normpath(text))
    if location.anchor or ".." in location.parts:
        raise ModelError(f"{path} keeps weights in {text}, outside its own folder")
    for folder in (path.parent, path.resolve().parent):
        if os.path.isfile(folder / location):
            return WeightFile(location, (folder / location).resolve())
    raise ModelError(f"{path} keeps weights in {path.absolute().parent / location}, which is missing")


def weight_files(model: ir.Model) -> set[WeightFile]:
    return {x.file for x in protos.tensors(model) if isinstance(x, StoredTensor)}


def data_files(model: ir.Model) -> set[Path]:
    return {file.path for file in weight_files(model)}


def _content(tensor: ir.TensorProtocol) -> Any:
    """For `file.write`. NumPy's `tofile` does not notice a disk that fills up within its last block."""
    return tensor.content().data if isinstance(tensor, StoredTensor) else tensor.tobytes()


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
        file.write(piece if isinstance(piece, bytes) else _content(piece))


def _write_weights(model: ir.Model, data: BinaryIO) -> Callable[[str], bytes]:
    """The result gives the rest of the model, for a name of that file."""
    offsets = {}
    for tensor in protos.tensors(model):
        if (
            id(tensor) not in offsets
            and tensor.dtype != ir.DataType.STRING
            and tensor.nbytes >= files.SMALLEST_EXTERNAL
        ):
            offsets[id(tensor)] = files.start_page(data)
            data.write(_content(tensor))

    def naming(location: str) -> bytes:
        proto = protos.to_proto(
            model, lambda x: protos.reference(x, location, offsets[id(x)]) if id(x) in offsets else None
        )
        return bytes(proto.SerializeToString(deterministic=True))

    return naming


def write_model(
    model: ir.Model, path: str | os.PathLike[str], external: bool = False, spared: Collection[Path] = ()
) -> list[Path]:
    """Replaces the file and its weights whole or not at all, and gives the files written.

    If `external`, or past 2 GB, the weights go to `<path>.data`, or to another name if that one is `spared`.
    """
    target, data_path = Path(path), files.data_path(path)
    if not external and protos.weight_bytes(model) <= files.INLINE_LIMIT:
        with replacing(target) as file:
            _write_whole(model, file)
        return [target]
    while data_path.resolve() in spared:
        data_path = data_path.with_name(f"{data_path.name}_")
    write_pair(target, data_path, lambda data: _write_weights(model, data))
    return [target, data_path]
