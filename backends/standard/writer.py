"""Writes emitted operations out as protobufs: drops what nothing reads, and names the rest.

A node is named after the calls that lead to it and its primitive, as in `block_6/attention/remainder.Mod`, which Netron
and our viewer show as groups. Its `doc_string` is `file name:line`, with no folder, so that a function gives the same
bytes wherever it lies.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PureWindowsPath

import onnx
from onnx import helper

from tracer.backends.standard.lowering.emitter import Body, Operation, Tensor
from tracer.backends.standard.names import Names
from tracer.backends.standard.scopes import Scopes
from tracer.backends.standard.versions import ir_version
from tracer.ir.dims import Shape
from tracer.ir.graph import Node

# Protobuf reads messages 100 deep, and each subgraph takes three levels.
MAX_NESTING = 31


def _prune(body: Body, used: set[Tensor]) -> None:
    used.update(body.outputs)
    kept = []
    for operation in reversed(body.operations):
        if not used.isdisjoint(operation.outputs):
            kept.append(operation)
            used.update(tensor for tensor in operation.inputs if tensor)
            for attr in operation.attrs.values():
                if isinstance(attr, Body):
                    _prune(attr, used)
    body.operations = kept[::-1]


def _give_own_outputs(body: Body) -> None:
    """Each output must be made in this body, by a node that makes no other output's value."""
    unclaimed = {tensor for operation in body.operations for tensor in operation.outputs}
    for position, tensor in enumerate(body.outputs):
        if tensor not in unclaimed:
            copy = Operation("Identity", (tensor,), {}, None)
            body.outputs[position] = Tensor(tensor.emitter, tensor.dtype, copy, shape=tensor.shape)
            copy.outputs = (body.outputs[position],)
            body.operations.append(copy)
        unclaimed.discard(tensor)


def _text(text: str) -> str:
    """Protobuf refuses the lone surrogates that stand for undecodable bytes in file names."""
    return text.encode(errors="backslashreplace").decode()


def _stem(operation: Operation) -> str:
    origin, op_type = operation.origin, operation.op_type
    if origin is None:
        return op_type.lower()
    if origin.op == "callback":
        return _text(origin.attrs["what"])
    return origin.op if origin.op.startswith(op_type.lower()) else f"{origin.op}.{op_type}"


class Writer:
    def __init__(self, names: Names, opset: int) -> None:
        self.checks: dict[str, Node] = {}
        self.origins: dict[str, Node] = {}
        self._names, self._scopes = names, Scopes()
        self._named: dict[Tensor, str] = {}
        self._model = onnx.ModelProto(ir_version=ir_version(opset), producer_name="tracer")
        self._model.opset_import.add(domain="", version=opset)

    def model(
        self,
        name: str,
        body: Body,
        inputs: Sequence[str],
        outputs: Sequence[str],
        output_shapes: Sequence[Shape | None],
    ) -> onnx.ModelProto:
        _prune(body, set())
        _give_own_outputs(body)
        self._named.update(zip([*body.inputs, *body.outputs], [*inputs, *outputs]))
        graph = self._model.graph
        graph.name = _text(name) or "graph"
        graph.input.extend(self._declaration(tensor, tensor.shape, named_sizes=True) for tensor in body.inputs)
        graph.output.extend(self._declaration(*pair, named_sizes=True) for pair in zip(body.outputs, output_shapes))
        self._write_nodes(graph, body, 0)
        return self._model

    def _declaration(self, tensor: Tensor, shape: Shape | None, named_sizes: bool = False) -> onnx.ValueInfoProto:
        # onnxruntime shares buffers between sizes of one name, which in a loop may differ from step to step.
        sizes = [dim if isinstance(dim, int) else str(dim) if named_sizes else None for dim in shape or ()]
        element = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(self._name(tensor), element, None if shape is None else sizes)

    def _name(self, tensor: Tensor) -> str:
        if tensor not in self._named:
            array = tensor.constant
            self._named[tensor] = self._names.unique("carried" if array is None else tensor.name or "constant")
            if array is not None:
                # Filled in place: copying a message serialises it, which fails past 2 GB.
                initializer = self._model.graph.initializer.add(name=self._named[tensor], dims=array.shape)
                initializer.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
                initializer.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return self._named[tensor]

    def _write_nodes(self, graph: onnx.GraphProto, body: Body, depth: int) -> None:
        prefixes = self._scopes.prefixes([x.origin.source if x.origin else None for x in body.operations])
        for operation, prefix in zip(body.operations, prefixes):
            origin = operation.origin
            node = graph.node.add(op_type=operation.op_type)
            if operation.domain:
                node.domain = operation.domain
                if all(known.domain != node.domain for known in self._model.opset_import):
                    self._model.opset_import.add(domain=node.domain, version=1)
            node.name = self._names.unique(prefix + _stem(operation))
            node.input.extend(self._name(tensor) if tensor else "" for tensor in operation.inputs)
            for position, tensor in enumerate(operation.outputs):
                if tensor not in self._named:
                    self._named[tensor] = self._names.unique(f"{node.name}:{position}") if position else node.name
                node.output.append(self._named[tensor])
                if operation.domain and tensor not in body.outputs:
                    # No tool can infer the type of what a custom operator gives.
                    graph.value_info.append(self._declaration(tensor, None))
            if origin and origin.source:
                node.doc_string = _text(f"{PureWindowsPath(origin.source.file).name}:{origin.source.line}")
            for key, attr in operation.attrs.items():
                if isinstance(attr, Body):
                    subgraph = node.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g
                    self._write_subgraph(subgraph, f"{node.name}.{key}", attr, depth + 1)
                else:
                    node.attribute.append(helper.make_attribute(key, attr))
            if operation.is_check and origin:
                # A runtime quotes the name of the node that failed, so the name carries the message.
                self.checks[node.name] = origin
                node.name += _text(f" ({origin.attrs['error']}: {origin.attrs['message']})")
            self.origins.update({node.name: origin} if origin else {})

    def _write_subgraph(self, graph: onnx.GraphProto, name: str, body: Body, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ValueError(
                f"ONNX cannot hold branches and loops nested more than {MAX_NESTING} deep. "
                "Turn a long chain of `elif` into a table or `np.select`. See docs/export.md."
            )
        _give_own_outputs(body)
        graph.name = name
        graph.input.extend(self._declaration(tensor, tensor.shape) for tensor in body.inputs)
        self._write_nodes(graph, body, depth)
        graph.output.extend(self._declaration(tensor, tensor.shape) for tensor in body.outputs)
