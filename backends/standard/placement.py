"""Keeps on the CPU the nodes that a device would get wrong in silence, and tells where each node runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx
from onnx import TensorProto, numpy_helper

from tracer.backends.errors import ProviderError
from tracer.backends.providers import CPU, WEBGPU, Provider
from tracer.ir import dims
from tracer.ir.graph import Array, Node, Source

# onnxruntime gives the nodes that carry this annotation to the CPU provider.
_ANNOTATION = {"key": "layer_ann", "value": "tracer_host"}
SESSION_ENTRIES = {
    "session.layer_assignment_settings": f"cpu({_ANNOTATION['value']})",
    "session.record_ep_graph_assignment_info": "1",
}
_WIDE = {TensorProto.INT64, TensorProto.UINT64}
# The nodes inside these would inherit their annotation.
_CONTAINERS = {"If", "Loop", "Scan"}
_GIVE_POSITIONS = {"Shape", "Size", "ArgMax", "ArgMin"}
_NARROW_DOMAIN = {"Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Clip"}
_FAIL_ON_EMPTY = {"MatMul", "ReduceMax", "ReduceMin", "Conv", "ConvTranspose", "MaxPool", "AveragePool"}
_HALVES = {"Clip": ("Max", "Min"), "Gemm": ("MatMul", "Add")}
_SMALL, _ADDED = 64, "/first half"


class Placed(NamedTuple):
    """A node of the model. `why` is our reason for keeping it on the CPU, if we did."""

    provider: str
    op_type: str
    source: Source | None
    why: str


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    pending = [graph]
    while pending:
        yield (graph := pending.pop())
        pending += [attr.g for node in graph.node for attr in node.attribute if attr.HasField("g")]


def _tensor_types(model: onnx.ModelProto) -> dict[str, Any]:
    """Inference copies the model, so it gets one without the weights."""
    graph = model.graph
    weights = [onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in graph.initializer]
    light = onnx.helper.make_graph(graph.node, graph.name, [*graph.input, *weights], graph.output)
    inferred = onnx.shape_inference.infer_shapes(onnx.helper.make_model(light, opset_imports=model.opset_import))
    values = (x for each in _graphs(inferred.graph) for x in (*each.input, *each.value_info, *each.output))
    return {value.name: value.type.tensor_type for value in values}


def _fault_on_any_device(node: onnx.NodeProto, origin: Node | None) -> str:
    if origin and origin.op == "assert" and node.op_type == "Gather":
        return "a device would not stop at a failed check"
    if origin and origin.op in ("scatter", "prod") and node.op_type == "ScatterElements":
        return "repeated indices have to be taken in order"
    return ""


class _WebGpuFaults:
    """Each was seen on onnxruntime-ep-webgpu 0.4.0, by running every primitive against the interpreter."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._types = defaultdict(onnx.TypeProto.Tensor, _tensor_types(model))
        self._small = {x.name: x for x in model.graph.initializer if math.prod(x.dims) <= _SMALL}

    def _always(self, name: str, test: Callable[[Array], Any]) -> bool:
        return name in self._small and bool(test(numpy_helper.to_array(self._small[name])).all())

    def _is_plain_power(self, base: str, exponent: str) -> bool:
        return self._always(base, lambda x: x > 1) or self._always(exponent, lambda x: (x > 1) & (x == x.round()))

    def _sums_something(self, product: onnx.NodeProto, origin: Node | None) -> bool:
        """Whether the axis that a matrix product sums over is sure not to be empty."""
        if origin and origin.op in ("matmul", "add"):
            # A product that was written with its bias belongs to the addition.
            nodes = [origin] if origin.op == "matmul" else [value.node for value in origin.inputs]
            return all(dims.proves(x.inputs[0].shape[-1], 1) for x in nodes if x and x.op == "matmul")
        if origin and all(dims.proves(size, 1) for value in origin.inputs for size in value.shape):
            return True
        left, right = (self._types[name].shape.dim for name in product.input[:2])
        return any(size.dim_value > 0 for size in (*left[-1:], *right[-2:-1]))

    def __call__(self, node: onnx.NodeProto, origin: Node | None) -> str:
        op, data = node.op_type, {self._types[name].elem_type for name in (*node.input[:1], *node.output)}
        if op in _CONTAINERS:
            return ""
        if data & _WIDE and op not in _GIVE_POSITIONS:
            return "WebGPU has no 64-bit integers"
        if op == "Slice" and any(name and not self._always(name, lambda x: x > 0) for name in node.input[4:]):
            return "WebGPU misreads slices that run backwards"
        if op in _NARROW_DOMAIN or (op == "Pow" and not self._is_plain_power(*node.input)):
            return "WebGPU is wrong for some arguments"
        if op in ("Log", "Exp") and origin and origin.op in ("log1p", "expm1"):
            return "WebGPU loses small results"
        if op == "Gemm" or (op == "MatMul" and not self._sums_something(node, origin)):
            return "WebGPU crashes on a scalar bias or an empty sum"
        is_empty = origin and any(0 in value.shape for value in origin.inputs)
        if (op == "Expand" and TensorProto.UINT8 in data) or (op in _FAIL_ON_EMPTY and is_empty):
            return "WebGPU fails on these arrays"
        return ""


def _split_in_two(graph: onnx.GraphProto) -> None:
    """WebGPU's Clip turns NaN into a bound, and its Gemm aborts the process on a scalar bias. Their halves do not."""
    for position in reversed([n for n, node in enumerate(graph.node) if node.op_type in _HALVES]):
        node = graph.node[position]
        if len(node.input) == 3 and all(node.input) and not node.attribute:
            (first, second), (a, b, c) = _HALVES[node.op_type], node.input
            halfway = node.output[0] + _ADDED
            node.op_type, node.input[:] = second, [halfway, c]
            graph.node.insert(position, onnx.helper.make_node(first, [a, b], [halfway], node.name + _ADDED))


def _origin(name: str, origins: Mapping[str, Node]) -> Node | None:
    """onnxruntime renames a node whose layout it changes."""
    return origins.get(name.partition("_token_")[0].removesuffix(_ADDED))


def adapt(model: onnx.ModelProto, origins: Mapping[str, Node], providers: Sequence[Provider]) -> dict[str, str]:
    """Readies `model` for a session with `SESSION_ENTRIES`. Gives the reason for each node that it keeps on the CPU."""
    faults: list[Callable[[onnx.NodeProto, Node | None], str]] = [_fault_on_any_device]
    if any(provider.name == WEBGPU for provider in providers):
        for graph in _graphs(model.graph):
            _split_in_two(graph)
        faults.append(_WebGpuFaults(model))
    reasons = {}
    for node in (node for graph in _graphs(model.graph) for node in graph.node):
        if why := next(filter(None, (fault(node, _origin(node.name, origins)) for fault in faults)), ""):
            node.metadata_props.add(**_ANNOTATION)
            reasons[node.name] = why
    return reasons


def placed(session: Any, origins: Mapping[str, Node], reasons: Mapping[str, str]) -> list[Placed]:
    """onnxruntime's own record of where it put each node."""
    found = []
    for part in session.get_provider_graph_assignment_info():
        for node in part.get_nodes():
            origin, why = _origin(node.name, origins), reasons.get(node.name, "")
            if why and part.ep_name != CPU:
                raise ProviderError(f"{part.ep_name} took the node {node.name}, which has to run on the CPU: {why}")
            found.append(Placed(part.ep_name, node.op_type, origin.source if origin else None, why))
    return found
