"""The nodes that a device would get wrong. Each test gives the reason, or nothing for a node that may run there.

WebGPU's faults were seen on onnxruntime-ep-webgpu 0.4.0 or 0.5.0, by running every primitive against the interpreter,
and ONNX's test cases of operators against the CPU provider.

That was on lavapipe 26 with onnxruntime 1.32.0, and only part of it on 0.4.0. Where a free size turns out to be 0, an
operator that fails on empty arrays still fails, and the call falls back to NumPy. In a loaded model, a convolution or
an average pool of an empty batch raises an error.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from tracer.backends.standard.rewrite.context import long_axes
from tracer.backends.standard.rewrite.indices import lattice
from tracer.ir import dims
from tracer.ir.graph import BOOL, Array, Node
from tracer.ir.primitives import ELEMENTWISE

FLOATS = {TensorProto.FLOAT, TensorProto.FLOAT16}
WIDE = {TensorProto.INT64, TensorProto.UINT64}
_CONTAINERS = {"If", "Loop", "Scan"}
_GIVE_POSITIONS = {"Shape", "Size", "ArgMax", "ArgMin"}
_TAKE_INDICES = {"Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"}
_NARROW_DOMAIN = {"Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Clip"}
_FAIL_ON_EMPTY = {"MatMul", "ReduceMax", "ReduceMin", "Conv", "ConvTranspose", "MaxPool", "AveragePool"}
# Many others lose a NaN or misread an attribute, so a model that we did not write gets only these.
TRIED_ON_WEBGPU = frozenset(
    """Abs Add And AveragePool BatchNormalization Cast Ceil Concat Constant Conv Cos DepthToSpace Div Elu Equal Erf Exp
    Expand Flatten Floor Gelu Gemm GlobalAveragePool Greater GreaterOrEqual Identity LeakyRelu Less LessOrEqual Log
    MatMul Max Min Mul Neg Not Pow PRelu Reciprocal ReduceMean ReduceSum Reshape Shape Sigmoid Sin Slice Split
    Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where""".split()
)
# The lowering writes these with other operators. WebGPU has only `And` of them, which is wrong where it broadcasts.
MISSING_ON_WEBGPU = frozenset({"IsNaN", "And", "Or", "Xor"})
_SMALL = 64


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attr.g for attr in node.attribute if attr.HasField("g")]


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    pending = [graph]
    while pending:
        yield (graph := pending.pop())
        pending += [inner for node in graph.node for inner in subgraphs(node)]


def nodes_in(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for inner in graphs_in(graph) for node in inner.node]


def is_small(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) <= _SMALL and not tensor.external_data


def _inferred(model: onnx.ModelProto) -> onnx.GraphProto:
    """Inference copies the model, so it gets one without the weights, and without declared sizes that may be stale."""
    graph = model.graph
    inputs = {x.name: x for x in graph.input}
    small = [x for x in graph.initializer if is_small(x) and x.name not in inputs]
    for x in graph.initializer:
        inputs.setdefault(x.name, helper.make_tensor_value_info(x.name, x.data_type, x.dims))
    inner = [x for x in graph.value_info if x.name not in inputs]
    light = helper.make_graph(graph.node, graph.name, list(inputs.values()), graph.output, small, value_info=inner)
    for each in graphs_in(light):
        for value in (*each.value_info, *each.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    with contextlib.suppress(onnx.shape_inference.InferenceError):
        return onnx.shape_inference.infer_shapes(helper.make_model(light, opset_imports=model.opset_import)).graph
    return light


class Known:
    """The types of a model's values, as far as they can be inferred, and its small constants."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.types: dict[str, Any] = defaultdict(onnx.TypeProto.Tensor)
        self._constants: dict[str, TensorProto] = {}
        for graph in graphs_in(_inferred(model)):
            weights = [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in graph.initializer]
            self.types |= {
                x.name: x.type.tensor_type for x in (*graph.value_info, *graph.output, *weights, *graph.input)
            }
        for graph in graphs_in(model.graph):
            defaults = {x.name for x in graph.input}
            self._constants |= {x.name: x for x in graph.initializer if x.name not in defaults}
            made = [node for node in graph.node if node.op_type == "Constant"]
            self._constants |= {node.output[0]: x.t for node in made for x in node.attribute if x.name == "value"}

    def always(self, name: str, test: Callable[[Array], Any]) -> bool:
        """Whether it is a small constant whose elements all pass the test."""
        tensor = self._constants.get(name)
        return tensor is not None and is_small(tensor) and bool(test(numpy_helper.to_array(tensor)).all())

    def data_types(self, node: onnx.NodeProto) -> set[int]:
        """Those of the first operand and of the results. 0 is unknown."""
        results = () if node.op_type in _GIVE_POSITIONS else node.output
        return {self.types[name].elem_type for name in (*node.input[:1], *results) if name}


def _writes_each_place_once(scatter: Node) -> bool:
    """Whether for each axis of the indices, one of them counts up along it, as in the gradient of a picked label."""
    indices = scatter.inputs[2:]
    # A negative index may name the same place as a positive one.
    counters = [x.steps for x in map(lattice, indices) if x and all(dims.proves(n, 0) for n in (x.start, *x.steps))]
    moving = [[axis for axis, step in enumerate(steps) if step] for steps in counters]
    return all([axis] in moving for axis in long_axes(indices[0].shape))


def on_any_device(node: onnx.NodeProto, origin: Node | None) -> str:
    if origin and origin.op == "assert" and node.op_type == "GatherElements":
        return "a device would not stop at a failed check"
    if origin and origin.op in ("scatter", "prod") and node.op_type == "ScatterElements":
        is_plain = origin.output.dtype == "float32" and origin.attrs.get("mode") in ("set", "add")
        return "" if is_plain and _writes_each_place_once(origin) else "repeated indices have to be taken in order"
    return ""


def unguarded_on_any_device(known: Known, node: onnx.NodeProto, origin: Node | None) -> str:
    """Only in our own models does a check come before each index, and a mask before each divisor."""
    if node.op_type in _TAKE_INDICES:
        return "a device would not stop at an index out of range"
    if node.op_type in ("Div", "Mod") and not known.data_types(node) <= {*FLOATS, TensorProto.DOUBLE}:
        return "a device would not stop at a division by zero"
    return ""


def untried_on_webgpu(known: Known, node: onnx.NodeProto, origin: Node | None) -> str:
    is_tried = (
        not node.domain and node.op_type in TRIED_ON_WEBGPU and (len(node.output) == 1 or node.op_type == "Split")
    )
    return (
        "" if is_tried and known.data_types(node) <= {*FLOATS, TensorProto.BOOL} else "WebGPU is not known to be right"
    )


def _is_plain_power(known: Known, base: str, exponent: str) -> bool:
    return known.always(base, lambda x: x > 1) or known.always(exponent, lambda x: (x > 1) & (x == x.round()))


def _sums_something(known: Known, product: onnx.NodeProto, origin: Node | None) -> bool:
    """Whether the axis that a matrix product sums over is sure not to be empty."""
    if origin and origin.op == "matmul":
        return dims.proves(origin.inputs[0].shape[-1], 1)
    if origin and all(dims.proves(size, 1) for value in origin.inputs for size in value.shape):
        return True
    turned = {attr.name for attr in product.attribute if attr.i}
    left, right = (
        list(known.types[name].shape.dim)[:: -1 if flag in turned else 1]
        for name, flag in zip(product.input, ("transA", "transB"))
    )
    return any(size.dim_value > 0 for size in (*left[-1:], *right[-2:-1]))


def _is_about_wide_numbers(node: Node | None, depth: int = 6) -> bool:
    """Whether it takes and gives only 64-bit numbers and truths about them, as the check of an index does."""
    if not node or not depth or (node.op not in ELEMENTWISE and node.op not in ("max", "min")):
        return False
    return (node.output.dtype == BOOL or node.output.dtype.itemsize == 8) and all(
        _is_about_wide_numbers(x.node, depth - 1) if x.dtype == BOOL else x.dtype.itemsize == 8 for x in node.inputs
    )


def on_webgpu(known: Known, node: onnx.NodeProto, origin: Node | None) -> str:
    op, data = node.op_type, known.data_types(node)
    if op in _CONTAINERS:
        # A subgraph with no node on the device has no stream, so its copies overtake the work queued before them.
        # Before a node on the CPU, the queue is submitted.
        return "WebGPU copies to and from a subgraph out of order"
    if data & WIDE and op not in _GIVE_POSITIONS:
        return "WebGPU has no 64-bit integers"
    if TensorProto.DOUBLE not in data and _is_about_wide_numbers(origin):
        return "its operands are on the CPU"
    if op == "Slice" and any(name and not known.always(name, lambda x: x > 0) for name in node.input[4:]):
        return "WebGPU misreads slices that run backwards"
    if op == "And":
        return "WebGPU misreads booleans that it broadcasts"
    if op in _NARROW_DOMAIN or (op == "Pow" and not _is_plain_power(known, *node.input)):
        return "WebGPU is wrong for some arguments"
    if op in ("Log", "Exp") and origin and origin.op in ("log1p", "expm1"):
        return "WebGPU loses small results"
    if op in ("Gemm", "MatMul"):
        has_scalar_bias = any(name and not known.types[name].shape.dim for name in node.input[2:])
        if has_scalar_bias or not _sums_something(known, node, origin):
            return "WebGPU crashes on a scalar bias or an empty sum"
    is_empty = origin and any(0 in value.shape for value in origin.inputs)
    if (op == "Expand" and TensorProto.UINT8 in data) or (op in _FAIL_ON_EMPTY and is_empty):
        return "WebGPU fails on these arrays"
    is_grouped = op == "Conv" and any(attr.name == "group" and attr.i > 1 for attr in node.attribute)
    if is_grouped and len(known.types[node.input[1]].shape.dim[2:]) > 2:
        return "WebGPU has no grouped convolution of volumes"
    return ""
