"""Users' passes, and the check that follows every pass."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tracer.ir.graph import Graph, IRError
from tracer.ir.passes.engine import Rewrite, Rules, recording, rewrite
from tracer.ir.passes.fields import Fields
from tracer.ir.verifier import verify


class PassError(IRError):
    """A pass cannot be found or made, raised an exception, or broke the graph."""


class Pass:
    """A transformation of graphs. `run` gets a copy, which it may change, and returns a graph."""

    _takes_onnx = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "run_transform") and not cls._takes_onnx:
            raise TypeError(
                f"{cls.__name__} defines run_transform, which works on ONNX protobufs: "
                "derive it from tracer.OnnxPass, not tracer.Pass"
            )

    def run(self, graph: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define run(self, graph)")


class NamedPass(NamedTuple):
    """A pass that is ready to run. `label` is how errors speak of it."""

    name: str
    instance: Pass
    label: str
    fields: Fields
    is_by_name: bool


class Step(NamedTuple):
    """What one pass did, and the graph that it left."""

    name: str
    rewrites: list[Rewrite]
    graph: Graph


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


@contextmanager
def blaming(item: NamedPass) -> Iterator[None]:
    """Goes around each run of a user's pass."""
    try:
        with item.fields.running():
            yield
    except (Exception, SystemExit) as error:
        wants_model = isinstance(error, AttributeError) and isinstance(error.obj, Graph) and error.name == "graph"
        hint = "; a pass over ONNX protobufs derives from tracer.OnnxPass" * wants_model
        raise PassError(f"the pass {item.label} raised {described(error)}{hint}") from error


def run_pass(item: NamedPass, graph: Graph) -> Step:
    copy = rewrite(graph, Rules())
    with recording() as rewrites, blaming(item):
        result = item.instance.run(copy)
    return Step(item.name, rewrites, verified(item.label, graph, result))


def verified(label: str, before: Graph, after: Graph) -> Graph:
    try:
        if not isinstance(after, Graph):
            raise IRError(f"it returned {type(after).__name__}, not a graph")
        verify(after)
        for old, new in ((before.inputs, after.inputs), (before.outputs, after.outputs)):
            if [value.type for value in old] != [value.type for value in new]:
                raise IRError("it changed the types of the inputs or outputs")
    except (IRError, AttributeError, TypeError) as error:  # A pass can put anything in a graph.
        raise PassError(f"the pass {label} broke the graph: {error}") from None
    return after
