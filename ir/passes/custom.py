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
    """A pass cannot be found or made, raised an exception, or broke the graph.

    The message names the pass. An exception that the pass raised is the `__cause__`. See docs/passes.md.

    Example:
        >>> class Forgetful(tracer.Pass):
        ...     def run(self, graph):
        ...         pass
        >>> try:
        ...     tracer.function(lambda x: x + 1, passes=[Forgetful()])(np.ones(2))
        ... except tracer.PassError as error:
        ...     print(error)
        the pass 'Forgetful' broke the graph: it returned NoneType, not a graph. ...
    """


class Pass:
    """The base class of passes, which change a graph before it runs.

    Define `run`, and give `passes=` an instance or a registered name. Such passes run in the order given, after the
    default ones and before remapping and fusion. No pass sees inside a loaded model until it is exported, nor inside a
    model's own functions unless they are inlined. See docs/passes.md.

    After a change to what a pass reads, the next call compiles again. That covers its fields and methods, and the
    globals, closures and defaults of its code and of your functions that it reaches. Numbers, strings, arrays,
    containers, dataclasses and `os.environ` are compared by value. Modules and your other objects are compared by
    identity, and by the attributes that the code names. Objects of installed libraries are compared by identity alone,
    so a change to a file, for one, is not seen. What the pass itself changes as it runs, such as a count, compiles
    nothing.

    On an ONNX file, `run` is called for each graph and subgraph, and `node.source.file` is the name of the ONNX node.
    Only what the pass changes is written back, at the model's opset. It cannot add sizes that depend on values, and a
    check that it adds is written as in an export. It sees these operators:

    - Arithmetic, comparisons, logic, elementary functions, `Where`, `Cast` and `Identity` have NumPy's names, with an
      explicit `broadcast_to`. `Relu` is `maximum`, and `Reciprocal` is `divide`.
    - `MatMul` of matrices or stacks, and `Gemm` without scales, are `matmul`, with `transpose` and `add`.
    - `Transpose`, `Concat`, `Reshape`, `Flatten`, `Squeeze`, `Unsqueeze` and `Expand` are `transpose`, `concatenate`,
      `reshape` and `broadcast_to`.
    - `ReduceSum`, `ReduceMean`, `ReduceProd`, `ReduceMax` and `ReduceMin` are `sum`, `prod`, `max` and `min`.

    All other nodes lie outside the graph, so their results are its inputs, and their operands are its outputs. So does
    a node whose dtype, rank or target shape is known only at run time, and a product or a concatenation whose sizes
    cannot be shown to match.

    Example:
        >>> class Subtract(tracer.Pass):
        ...     def run(self, graph):
        ...         for node in graph.walk():
        ...             if node.op == "add":
        ...                 node.op = "subtract"
        ...         return graph
        >>> tracer.function(lambda x: x + 3, passes=[Subtract()])(np.array([5]))
        array([2])
    """

    _takes_onnx = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "run_transform") and not cls._takes_onnx:
            raise TypeError(
                f"{cls.__name__} defines run_transform, which works on ONNX protobufs: "
                "derive it from tracer.OnnxPass, not tracer.Pass"
            )

    def run(self, graph: Graph) -> Graph:
        """Changes a graph.

        Args:
            graph: A copy of the graph, which may be changed in place. docs/ir.md describes it.

        Returns:
            A graph whose inputs and outputs have the same dtypes and shapes as before.
        """
        raise NotImplementedError(f"{type(self).__name__} must define run(self, graph)")


class NamedPass(NamedTuple):
    """A pass that is ready to run. `label` is how errors speak of it."""

    name: str
    instance: Pass
    label: str
    fields: Fields
    is_by_name: bool


class Step(NamedTuple):
    """What one pass did, and the graph that it left.

    Attributes:
        name: The name of the pass.
        rewrites: A record of each replacement, with the name of the `rule`, the `node` that it took out, and the nodes
            that it `created`.
        graph: The graph after the pass.

    Example:
        >>> graph = tracer.function(lambda x: x.T.T + 1).get_concrete_function(np.ones((2, 3))).traced
        >>> optimized, steps = tracer.ir.passes.optimize(graph, {})
        >>> steps[-1].graph is optimized
        True
    """

    name: str
    rewrites: list[Rewrite]
    graph: Graph


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def broke_the_graph(label: str, problem: object) -> PassError:
    advice = "Correct the pass, or run without it. See docs/passes.md."
    return PassError(f"the pass {label} broke the graph: {str(problem).rstrip('. ')}. {advice}")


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
        raise broke_the_graph(label, error) from None
    return after
