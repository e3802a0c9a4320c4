"""Users' passes over ONNX protobufs. Defining one does not import `onnx`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tracer.ir.passes.custom import NamedPass, Pass

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto


class OnnxPass(Pass):
    """A pass over the protobufs of an ONNX model.

    Define `run_transform`, or `run` to see the whole model. New nodes may be added in any order. In a model past 2 GB,
    large tensors come without their data. The methods are PopRT's, so its passes need only `from tracer import OnnxPass
    as Pass, register`. See docs/passes.md.

    On a decorated function, the pass gets the standard ONNX model of the optimized graph, with the operators that
    compute sizes and checks. The function then runs as standard operators, not as fused kernels. Its exports have the
    pass applied, and cannot be native. Later passes of either kind run on that model, as on a file. A function that
    calls into Python, to print for example, is several models, and the pass runs on each.

    Example:
        >>> class AddToSub(tracer.OnnxPass):
        ...     def run_transform(self, graph, is_main_graph):
        ...         for node in graph.node:
        ...             if node.op_type == "Add":
        ...                 node.op_type = "Sub"
        ...         return graph
        >>> tracer.function(lambda x: x + 3, passes=[AddToSub()])(np.array([5]))
        array([2])
    """

    _takes_onnx = True

    def run(self, onnx_model: ModelProto) -> ModelProto:  # type: ignore[override]
        """Changes a whole model, by default by applying `run_transform` to each of its graphs.

        Args:
            onnx_model: An `onnx.ModelProto`, which may be changed in place.

        Returns:
            The changed model.
        """
        _assign(onnx_model.graph, self.traverse_graph(onnx_model.graph, self.run_transform))
        return onnx_model

    def run_transform(self, graph: GraphProto, is_main_graph: bool) -> GraphProto:
        """Changes one graph of the model.

        Args:
            graph: An `onnx.GraphProto`, which may be changed in place.
            is_main_graph: False for a subgraph, such as a branch or the body of a loop.

        Returns:
            The changed graph.
        """
        raise NotImplementedError(f"{type(self).__name__} must define run_transform or run")

    def traverse_graph(
        self, graph: GraphProto, transform: Callable[[GraphProto, bool], GraphProto | None], is_main_graph: bool = True
    ) -> GraphProto:
        """Applies a function to each subgraph, innermost first, and then to the graph.

        Args:
            graph: An `onnx.GraphProto`, which is changed in place.
            transform: A function like `run_transform`. It may return None if it changed its graph in place.
            is_main_graph: What `transform` is told of `graph` itself.

        Returns:
            The same graph.
        """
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
