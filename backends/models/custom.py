"""Runs an `OnnxPass`, and checks what it returns."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from tracer.backends.errors import ModelError
from tracer.backends.models import protos
from tracer.backends.models.editor import ModelRewrite
from tracer.backends.models.operators import subgraphs
from tracer.backends.onnx_pass import OnnxPass
from tracer.backends.standard import files
from tracer.ir.passes.custom import NamedPass, blaming, broke_the_graph


def run_onnx_pass(item: NamedPass, model: ir.Model) -> tuple[ir.Model, list[ModelRewrite]]:
    assert isinstance(item.instance, OnnxPass)
    stubs = protos.Stubs()
    proto = protos.to_proto(model, stubs) if protos.weight_bytes(model) > files.INLINE_LIMIT else protos.to_proto(model)
    with blaming(item):
        returned = item.instance.run(proto)
    try:
        if not isinstance(returned, onnx.ModelProto):
            raise ModelError(f"it returned {type(returned).__name__}, not a model")
        if returned is not proto:
            proto.CopyFrom(returned)  # The pass may keep its own.
        result = stubs.restored(protos.from_proto(proto))
        _verify(model, result)
    except ModelError as error:
        raise broke_the_graph(item.label, error) from None
    old, new = _outlines(model), _outlines(result)
    removed, created = (tuple(name for name in a if a[name] != b.get(name)) for a, b in ((old, new), (new, old)))
    return result, [ModelRewrite(item.name, removed, created)] if removed or created else []


def _verify(before: ir.Model, after: ir.Model) -> None:
    """A pass is not blamed for what the checker had against the model already."""
    if protos.complaint(after) is None:
        return
    # Declarations inside the graph are hints, which a pass need not keep up.
    for value in (value for node in after.graph.all_nodes() for value in node.outputs if not value.is_graph_output()):
        value.type = value.shape = None
    for value in after.graph.initializers.values():
        if not value.is_graph_input() and not value.is_graph_output():
            value.type = value.shape = None
    for with_types in (True, False):
        if protos.complaint(before, with_types) is None:
            if problem := protos.complaint(after, with_types):
                raise ModelError(problem)
            return


def _outlines(model: ir.Model) -> dict[str, object]:
    def outline(node: ir.Node) -> object:
        has_bodies = any(True for _ in subgraphs(node))
        attributes = (
            [] if has_bodies else [str(found) for found in node.attributes.values() if found.type != found.type.TENSOR]
        )
        return node.op_identifier(), [value and value.name for value in (*node.inputs, *node.outputs)], attributes

    return {node.name or "": outline(node) for node in model.graph.all_nodes()}
