"""Keeps on the CPU the nodes that a device would get wrong in silence, and tells where each node runs.

A device runs the standard model without the rewrites for files, since the NaNs of its `Softmax` and the like are not
known to be NumPy's. Softmax, layer norm, attention, GELU, pools, means and extremes in float32 still stay on the
device. Long float32 sums are taken there in blocks of 1,024, and were within 4 ULP up to 4 million terms on lavapipe.
Around a call into Python, intermediate values go through the host.

On WebGPU, the forward passes of the GPT-2 and `nn` examples leave only checks, sizes and Python's numbers to the CPU.
The CPU also runs float64, `sign`, `rint`, the gradients of max pools and embeddings, and an optimizer's scalars.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import onnx
from onnx import helper

from tracer.backends.errors import ProviderError
from tracer.backends.providers import CPU, CUDA, NVIDIA, WEBGPU, Provider
from tracer.backends.standard import cuda_corrections, cuda_faults, device_faults
from tracer.backends.standard.device_faults import FLOATS, Known, graphs_in, is_small, nodes_in, subgraphs
from tracer.ir.graph import Node, Source

# onnxruntime gives the nodes with the first annotation to the CPU provider. The second names no device, which leaves
# the choice to onnxruntime: a node with neither would follow the `If` around it.
_HOST, _ANYWHERE = "tracer_host", "tracer_anywhere"
SESSION_ENTRIES = {
    "session.layer_assignment_settings": f"cpu({_HOST});none({_ANYWHERE})",
    "session.record_ep_graph_assignment_info": "1",
}
_HALVES = {"Clip": ("Max", "Min"), "Gemm": ("MatMul", "Add")}
_ADDED = "/first half"
_MAX_BROADCASTS = 8


class Placed(NamedTuple):
    """A node of the model. `why` is our reason for keeping it on the CPU, if we did."""

    provider: str
    op_type: str
    source: Source | None
    why: str


def _split_in_two(graph: onnx.GraphProto, known: Known, opset: int) -> None:
    """WebGPU's Clip and Relu turn NaN into a bound, and its Gemm aborts on a scalar bias. Their halves do not."""
    for position, node in reversed(list(enumerate(graph.node))):
        if node.domain or node.attribute or node.op_type not in (*_HALVES, "Relu"):
            continue
        # The CPU's Clip ignores a bound that is NaN.
        if node.op_type == "Clip" and not all(known.always(bound, lambda x: x == x) for bound in node.input[1:]):
            continue
        halfway, name, dtype = node.output[0] + _ADDED, node.name + _ADDED, known.types[node.input[0]].elem_type
        if node.op_type in _HALVES and len(node.input) == 3 and all(node.input):
            (op_type, second), (a, b, c) = _HALVES[node.op_type], node.input
            first = helper.make_node(op_type, [a, b], [halfway], name)
            node.op_type, node.input[:] = second, [halfway, c]
        elif node.op_type == "Relu" and dtype in FLOATS and opset >= _MAX_BROADCASTS:
            first = helper.make_node("Constant", [], [halfway], name, value=helper.make_tensor("", dtype, [], [0]))
            node.op_type, node.input[1:] = "Max", [halfway]
        else:
            continue
        known.types[halfway].elem_type = dtype
        graph.node.insert(position, first)


def _separate_constants(main: onnx.GraphProto) -> None:
    """Leaves each constant to the nodes of one graph. Other graphs get a copy, or for a weight an `Identity`.

    A constant that any graph reads on the CPU stays there, and a device's nodes in other graphs fail on it.
    """
    readers = Counter(name for graph in graphs_in(main) for name in {x for node in graph.node for x in node.input})
    numbers = itertools.count()

    def visit(graph: onnx.GraphProto, outer: Mapping[str, tuple[onnx.GraphProto, Any]]) -> None:
        own: dict[str, Any] = {x.name: x for x in graph.initializer}
        own |= {node.output[0]: node for node in graph.node if node.op_type == "Constant" and not node.domain}
        visible = {**outer, **{name: (graph, x) for name, x in own.items() if readers[name] > 1}}
        for x in graph.input:
            visible.pop(x.name, None)
        nodes, renamed = list(graph.node), {}
        for name in dict.fromkeys(x for node in nodes for x in node.input if x in visible and x not in own):
            (home, constant), new = visible[name], f"{name}/copy {next(numbers)}"
            renamed[name] = new
            if isinstance(constant, onnx.NodeProto):
                graph.node.insert(0, onnx.NodeProto(op_type="Constant", output=[new], attribute=constant.attribute))
            elif is_small(constant):
                graph.node.insert(0, helper.make_node("Constant", [], [new], value=constant))
            else:
                home.node.insert(0, helper.make_node("Identity", [name], [new], new))
        for node in nodes:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            for inner in subgraphs(node):
                visit(inner, visible)

    visit(main, {})


def _origin(name: str, origins: Mapping[str, Node]) -> Node | None:
    """onnxruntime renames a node whose layout it changes."""
    return origins.get(name.partition("_token_")[0].partition(cuda_corrections.MENDS)[0].removesuffix(_ADDED))


def adapt(
    model: onnx.ModelProto, origins: Mapping[str, Node], providers: Sequence[Provider], is_ours: bool
) -> dict[str, str]:
    """Readies `model` for a session with `SESSION_ENTRIES`. Gives the reason for each node that it keeps on the CPU.

    A model that a user's pass has changed is not ours any more.
    """
    is_webgpu, is_cuda = (any(x.name in names for x in providers) for names in ([WEBGPU], NVIDIA))
    if is_webgpu or is_cuda:
        _separate_constants(model.graph)
    known = Known(model)
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    faults: list[Callable[[onnx.NodeProto, Node | None], str]] = [device_faults.on_any_device]
    if not is_ours:
        faults.append(partial(device_faults.unguarded_on_any_device, known))
    if is_webgpu:
        for graph in graphs_in(model.graph):
            _split_in_two(graph, known, opset)
        faults += [partial(device_faults.untried_on_webgpu, known)] * (not is_ours)
        faults.append(partial(device_faults.on_webgpu, known))
    if cuda := cuda_faults.Faults(model, known, opset) if is_cuda else None:
        faults += [*[cuda.unread_on_cuda] * (not is_ours), cuda.on_cuda]
    reasons = {}
    for node in nodes_in(model.graph):
        if cuda and cuda_faults.is_custom(node):
            continue
        why = next(filter(None, (fault(node, _origin(node.name, origins)) for fault in faults)), "")
        # Our lowerings use only what the CPU has. Another model may have been made for CUDA alone.
        if why and (is_ours or not cuda or cuda.has_cpu_kernel(node)):
            reasons[node.name] = why
    if cuda:
        reasons |= {node.name: why for node in nodes_in(model.graph) if (why := cuda.out_of_order(node, reasons))}
        reasons |= cuda_corrections.mend(cuda, lambda name: _origin(name, origins), reasons)
        cuda_corrections.enter_on_device(cuda, reasons)
    marked = cuda_corrections.marked_for_cpu(cuda, reasons, providers[0].name == CUDA) if cuda else reasons.keys()
    for node in nodes_in(model.graph):
        del node.metadata_props[:]
        node.metadata_props.add(key="layer_ann", value=_HOST if node.name in marked else _ANYWHERE)
    return reasons


def placed(session: Any, origins: Mapping[str, Node], reasons: Mapping[str, str]) -> list[Placed]:
    """onnxruntime's own record of where it put each node. Raises `ProviderError` if that is not where it has to be."""
    found = []
    for part in session.get_provider_graph_assignment_info():
        for node in part.get_nodes():
            origin, why = _origin(node.name, origins), reasons.get(node.name, "")
            if why and part.ep_name != CPU:
                raise ProviderError(f"{part.ep_name} took the node {node.name}, which has to run on the CPU: {why}")
            if cuda_corrections.WATCHES not in node.name and cuda_corrections.PASSES not in node.name:
                found.append(Placed(part.ep_name, node.op_type, origin.source if origin else None, why))
    return found
