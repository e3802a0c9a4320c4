"""Users' passes over ONNX protobufs. Defining one does not import `onnx`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tracer.ir.passes.custom import NamedPass, Pass

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto


class OnnxPass(Pass):
    """A transformation of ONNX models, with PopRT's methods. Define `run_transform`, or `run` for the whole model."""

    _takes_onnx = True

    def run(self, onnx_model: ModelProto) -> ModelProto:  # type: ignore[override]
        _assign(onnx_model.graph, self.traverse_graph(onnx_model.graph, self.run_transform))
        return onnx_model

    def run_transform(self, graph: GraphProto, is_main_graph: bool) -> GraphProto:
        raise NotImplementedError(f"{type(self).__name__} must define run_transform or run")

    def traverse_graph(
        self, graph: GraphProto, transform: Callable[[GraphProto, bool], GraphProto | None], is_main_graph: bool = True
    ) -> GraphProto:
        """Applies `transform` to each subgraph, innermost first, and then to the graph. None means changed in place."""
        graphs = [graph]
        for outer in graphs:
            for attribute in (attribute for node in outer.node for attribute in node.attribute):
                graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
        for inner in reversed(graphs):
            _assign(inner, transform(inner, is_main_graph and inner is graph))
        return graph

    def __call__(self, onnx_model: ModelProto) -> ModelProto:
        return self.run(onnx_model)


def _assign(graph: GraphProto, result: GraphProto | None) -> None:
    if result is not None and result is not graph:
        graph.CopyFrom(result)


def split_passes(passes: Sequence[NamedPass]) -> tuple[Sequence[NamedPass], Sequence[NamedPass]]:
    """The passes that run on a function's graph, and those from the first `OnnxPass` on, which run on its model."""
    first = next((n for n, item in enumerate(passes) if isinstance(item.instance, OnnxPass)), len(passes))
    return passes[:first], passes[first:]
