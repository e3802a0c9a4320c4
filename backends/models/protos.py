"""Between protobufs and `onnx_ir` models. What that library cannot hold travels in disguise."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnx_ir as ir
from onnx import helper

from tracer.backends.errors import ModelError
from tracer.backends.models.editor import name_uniquely
from tracer.backends.models.operators import PINNED, annotation_of, operands, subgraphs

DISGUISED = "tracer.disguised"
_SMALLEST_STUB = 1 << 16


def _bodies(model: onnx.ModelProto) -> list[Any]:
    """Every graph and function."""
    found: list[Any] = [model.graph, *model.functions]
    for body in found:
        for attribute in (attribute for node in body.node for attribute in node.attribute):
            found += [attribute.g] if attribute.HasField("g") else attribute.graphs
    return found


def _types(body: Any) -> list[onnx.TypeProto]:
    declared = [*body.input, *body.output] if isinstance(body, onnx.GraphProto) else []
    return [info.type for info in (*declared, *body.value_info)]


def _holds_map(type: onnx.TypeProto) -> bool:
    while (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type = getattr(type, kind).elem_type
    return bool(kind == "map_type")


def _disguise(model: onnx.ModelProto) -> None:
    for body in _bodies(model):
        for type in filter(_holds_map, _types(body)):
            type.CopyFrom(onnx.TypeProto(opaque_type={"domain": DISGUISED, "name": type.SerializeToString().hex()}))
        for found in (found for node in body.node for found in node.attribute):
            if found.type in (found.SPARSE_TENSOR, found.SPARSE_TENSORS) or _holds_map(found.tp):
                found.CopyFrom(helper.make_attribute(f"{DISGUISED}.{found.name}", found.SerializeToString().hex()))
        while getattr(body, "sparse_initializer", None):
            sparse = body.sparse_initializer.pop()
            made = {sparse.values.name} - {info.name for info in body.input}
            content = sparse.SerializeToString().hex()
            body.node.insert(
                0, helper.make_node("SparseInitializer", [], list(made), domain=DISGUISED, content=content)
            )


def _reveal(model: onnx.ModelProto) -> None:
    for body in _bodies(model):
        for type in _types(body):
            if type.opaque_type.domain == DISGUISED:
                type.ParseFromString(bytes.fromhex(type.opaque_type.name))
        for found in (found for node in body.node for found in node.attribute):
            if found.name.startswith(DISGUISED):
                found.ParseFromString(bytes.fromhex(found.s.decode()))
        for node in [node for node in body.node if node.domain == DISGUISED]:
            body.sparse_initializer.add().ParseFromString(bytes.fromhex(node.attribute[0].s.decode()))
            body.node.remove(node)


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """What `onnx_ir` warns of is raised afterwards, or is a shape without a type, which means nothing."""
    logger = logging.getLogger("onnx_ir.serde")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _unmanaged_tensors(message: Any) -> list[onnx.TensorProto]:
    """Those that `tensors` does not list, so that their external data would be left behind."""
    if isinstance(message, onnx.SparseTensorProto):
        return [message.values, message.indices]
    if isinstance(message, onnx.FunctionProto):
        return [default.t for default in message.attribute_proto]
    return list(message.tensors) if isinstance(message, onnx.AttributeProto) else []


def _require_whole_fields(model: onnx.ModelProto) -> None:
    """protobuf gives bytes for text that is not UTF-8. Tensors are not entered, since listing one copies its data."""
    pending: list[Any] = [model]
    while pending:
        if isinstance(message := pending.pop(), onnx.TensorProto):
            texts = [message.name, message.doc_string]
            if not message.data_type:
                raise ModelError(f"the tensor {message.name!r} has no type")
        else:
            fields = [(f, x if hasattr(x, "extend") else [x]) for f, x in message.ListFields()]
            pending += [item for field, items in fields if field.message_type for item in items]
            texts = [item for field, items in fields if field.type == field.TYPE_STRING for item in items]
        if damaged := [text for text in texts if isinstance(text, bytes)]:
            raise ModelError(f"the text {damaged[0][:60]!r} in it is not UTF-8")
        if isinstance(message, onnx.AttributeProto) and not message.type and not message.ref_attr_name:
            raise ModelError(f"the attribute {message.name!r} has no type")
        if outside := [tensor.name for tensor in _unmanaged_tensors(message) if tensor.external_data]:
            raise ModelError(
                f"the tensor {outside[0]!r} is external, which only plain initializers and constants can be"
            )


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """Takes `proto` over. The model's nodes are in order, and have unique names."""
    if proto.training_info:
        raise ModelError("it has training information, which is tied to its weights as they are")
    _require_whole_fields(proto)
    _disguise(proto)
    try:
        with _without_warnings():
            model = ir.serde.deserialize_model(proto)
    except ir.serde.SerdeError as error:
        raise ModelError(str(_first_cause(error))) from None
    if "ai.onnx" in model.opset_imports:
        model.opset_imports.setdefault("", model.opset_imports.pop("ai.onnx"))
    _pin_quantization_parameters(model.graph)
    name_uniquely(model)
    _require_order(model.graph)
    return model


def _pin_quantization_parameters(main: ir.Graph) -> None:
    values = [x for graph in (main, *main.subgraphs()) for x in (*graph.inputs, *graph.initializers.values())]
    values += [x for node in main.all_nodes() for x in node.outputs]
    named = {name for value in values for name in annotation_of(value).values()}
    for value in values:
        if value.name in named:
            value.meta[PINNED] = True


def _require_order(main: ir.Graph) -> None:
    graphs = [main, *main.subgraphs()]
    defined = {value for graph in graphs for value in (*graph.inputs, *graph.initializers.values())}
    uses = [(f"the node {node.name!r} reads", x) for graph in graphs for node in graph for x in operands(node)]
    uses += [(f"the graph {graph.name!r} returns", x) for graph in graphs for x in graph.outputs]
    for user, value in uses:
        if value.producer() is None and value not in defined:
            raise ModelError(f"{user} {value.name!r}, which nothing defines")
    try:
        main.sort()
    except ValueError:
        raise ModelError("its nodes form a cycle") from None


def every_node(model: ir.Model) -> list[ir.Node]:
    """Those of subgraphs and of functions too."""
    return [*model.graph.all_nodes(), *(node for function in model.functions.values() for node in function.all_nodes())]


def _tensor_attributes(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Attr]]:
    for node in every_node(model):
        yield from ((node, a) for a in list(node.attributes.values()) if a.type == a.type.TENSOR and not a.is_ref())


def _initializers(model: ir.Model) -> list[ir.Value]:
    graphs = [model.graph, *(graph for node in every_node(model) for graph in subgraphs(node))]
    return [value for graph in graphs for value in graph.initializers.values()]


def tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    stored = [value.const_value for value in _initializers(model) if value.const_value is not None]
    return stored + [found.as_tensor() for _, found in _tensor_attributes(model)]


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in tensors(model) if tensor.dtype != ir.DataType.STRING)


def replace_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    for value in _initializers(model):
        if value.const_value is not None:
            value.const_value = change(value.const_value)
    for node, found in _tensor_attributes(model):
        node.attributes[found.name] = ir.AttrTensor(found.name, change(found.as_tensor()), found.doc_string)


def to_proto(
    model: ir.Model, outside: Callable[[ir.TensorProtocol], ir.ExternalTensor | None] = lambda tensor: None
) -> onnx.ModelProto:
    """`outside` may say where else a tensor is. All others that have data are stored in the protobuf."""
    originals: list[ir.TensorProtocol] = []

    def place(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        originals.append(tensor)
        stub = None if tensor.dtype == ir.DataType.STRING else outside(tensor)
        return tensor if stub is None else stub

    try:
        replace_tensors(model, place)
        with _without_warnings():
            proto = ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        if isinstance(cause := _first_cause(error), ModelError | OSError):  # From reading weights.
            raise cause from None
        raise
    finally:
        following = iter(originals)
        replace_tensors(model, lambda tensor: next(following, tensor))
    _reveal(proto)
    return proto


def reference(tensor: ir.TensorProtocol, location: str, offset: int = 0) -> ir.ExternalTensor:
    about: dict[str, Any] = {"doc_string": tensor.doc_string, "metadata_props": tensor.metadata_props}
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor(
        location, offset, tensor.nbytes, tensor.dtype, shape=shape, name=tensor.name or "", **about
    )


class Stubs:
    """Keeps large tensors back from a protobuf, under the locations by which ONNX means "in memory"."""

    def __init__(self) -> None:
        self.kept: dict[str, ir.TensorProtocol] = {}

    def __call__(self, tensor: ir.TensorProtocol) -> ir.ExternalTensor | None:
        if tensor.nbytes < _SMALLEST_STUB:
            return None
        self.kept[location := f"#{len(self.kept)}"] = tensor
        return reference(tensor, location)

    def restored(self, model: ir.Model) -> ir.Model:
        replace_tensors(model, lambda x: self.kept.get(str(x.location), x) if isinstance(x, ir.ExternalTensor) else x)
        return model


def complaint(model: ir.Model, with_types: bool = True) -> str | None:
    """What ONNX's checker has against the model, in one line."""
    try:
        onnx.checker.check_model(to_proto(model, Stubs()), full_check=with_types)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ir.serde.SerdeError,
        ValueError,
    ) as error:
        return " ".join(str(error).split())
    return None
