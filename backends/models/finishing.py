"""What is done to a function's ONNX model once it is written: loaded models are inlined, and passes run."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from tracer.backends.errors import ModelError
from tracer.backends.models import opsets, protos
from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import attribute, operands
from tracer.backends.models.pipeline import apply_passes
from tracer.backends.models.running import ModelCall
from tracer.backends.standard.convert import Finishing
from tracer.backends.standard.lowering.emitter import Emitter, Tensor
from tracer.backends.standard.versions import ir_version
from tracer.ir.graph import INT64, Node
from tracer.ir.passes.custom import NamedPass

_PLACEHOLDER = "LoadedModel"


def edited(
    remaps: bool, passes: Sequence[NamedPass], routines: Mapping[int, Any], opset: int | None = None
) -> Finishing:
    """`routines` holds, by a callback's slot, the method of a `ModelCall` that it stands for."""
    calls: list[ModelCall] = []
    waiting: dict[Tensor, Sequence[Tensor]] = {}

    def lower(method: Any, emitter: Emitter, node: Node, *given: Tensor) -> Sequence[Tensor]:
        call: ModelCall = method.__self__
        if len(given) > len(call.names):
            return waiting[given[-1]]
        dtypes = [fact.dtype.numpy() for fact in call.file.outputs if fact.dtype]
        results = emitter.add(_PLACEHOLDER, given, dtypes, call=len(calls)).outputs
        calls.append(call)
        if method == call.results:
            return results
        waiting[ticket := Tensor(emitter, INT64)] = results
        sizes = (results[n].op("Shape", dtype=INT64, start=axis, end=axis + 1) for n, axis in call.axes)
        return [ticket, *(size.op("Squeeze") for size in sizes)]

    def finish(proto: onnx.ModelProto) -> onnx.ModelProto:
        model = protos.from_proto(proto)
        if calls:
            _inline(model, calls, opset)
        return protos.to_proto(apply_passes(model, passes, remaps) if passes else model)

    callbacks = {slot: functools.partial(lower, method) for slot, method in routines.items()}
    return Finishing(remaps and not passes, callbacks, finish, opset)


def _attribute_to(graph: ir.Graph, line: str | None) -> None:
    """Other exporters leave stack traces, with their makers' folders. The line of the call takes their place."""
    bodies, nodes = [graph, *graph.subgraphs()], list(graph.all_nodes())
    values = [value for body in bodies for value in (*body.inputs, *body.initializers.values())]
    items: list[Any] = [*bodies, *nodes, *values, *(value for node in nodes for value in node.outputs)]
    for item in items:
        item.doc_string = line if isinstance(item, ir.Node) else None
        item.metadata_props.clear()


def _inline(model: ir.Model, calls: Sequence[ModelCall], wanted: int | None) -> None:
    files = dict.fromkeys(call.file for call in calls)
    opset = wanted or max(own.opset_imports.get("", 0) for own in (model, *(file.model for file in files)))
    opsets.respell(model, opset)
    converted = {}
    for file in files:
        try:
            file.require_same_weights()
            converted[file] = other = opsets.upgraded(file.model, opset)
            for domain, version in other.opset_imports.items():
                if model.opset_imports.setdefault(domain, version) != version:
                    raise ModelError(f"another model uses another version of the domain {domain}")
        except ModelError as error:
            raise ModelError(f"{file.name} cannot be inlined: {error}") from None
        model.functions.update(other.functions)
        model.ir_version = max(model.ir_version, other.ir_version, ir_version(opset))
    rules = Rules()
    stored: dict[int, ir.Value] = {}

    @rules.on(_PLACEHOLDER)
    def inline(e: Editor, node: ir.Node) -> Sequence[ir.Value]:
        call = calls[attribute(node, "call")]
        graph = converted[call.file].graph.clone()
        inputs = {value.name: value for value in graph.inputs}
        graph.inputs.clear()
        graph.inputs.extend(inputs[name] for name in call.names)
        weights = [value for value in graph.initializers.values() if not value.is_graph_input()]
        _attribute_to(graph, node.doc_string)
        results = e.splice(graph, operands(node))
        # A model that is called twice is stored once.
        for value in weights:
            if (first := stored.setdefault(id(value.const_value), value)) is not value and first.is_initializer():
                e.redirect(value, first, value.uses())
        return results

    editor = Editor(model)
    editor.apply(rules)
    editor.release_constants()
