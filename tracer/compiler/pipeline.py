"""The stages that everything is compiled by: tracing, the passes, and then a back end or an ONNX model.

| Who | Stages |
|---|---|
| A decorated call | `trace`, `optimize`, `load` |
| The backward graph of a compiled call | `optimize`, `load` |
| The gradient of one operation on the tape | `trace`, `optimize`, `interpret` |
| An export | `trace`, `optimize`, `for_file`, `to_onnx` |
"""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tracer.backends.executable import Executable, finishing, interpreted, load, restored
from tracer.backends.numbers import Numbers, Run
from tracer.backends.onnx_pass import split_passes
from tracer.backends.providers import Provider, on_cpu
from tracer.backends.providers import resolve as resolve_providers
from tracer.backends.stores import Donation
from tracer.compiler import progress
from tracer.frontend.attempt import attempt
from tracer.frontend.core.paths import VALUES, Call
from tracer.frontend.core.written import as_written
from tracer.frontend.objects.boundary import Library
from tracer.frontend.recording.recording import Recording
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import Graph, next_node_id
from tracer.ir.passes import Pass, Step, optimize
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.passes.builtin.float_checks import with_float_checks
from tracer.ir.passes.registry import is_current, resolve

if TYPE_CHECKING:
    import onnx

    from tracer.backends.runtime.binary import Binary

_T = TypeVar("_T")
_Trace = TypeVar("_Trace", bound=Recording)


@dataclass
class Graphs:
    """A graph before and after the passes, and what each of those did."""

    traced: Graph
    optimized: Graph
    steps: list[Step]

    @functools.cached_property
    def written(self) -> Graphs:
        """To be shown: the traced graph has each view where it was written, and a first step composes them."""
        written, rewrites = as_written(self.traced)
        return Graphs(written, self.optimized, [*[Step("views", rewrites, self.traced)] * bool(rewrites), *self.steps])


@dataclass
class Compiled(Graphs):
    executable: Executable
    # For the profiler, which sees only the sessions that are loaded while it is on.
    load_again: Callable[[], Executable]
    # What each stage took.
    seconds: dict[str, float]

    def run_with(self, numbers: Numbers) -> Run:
        return self.executable.run_with(numbers)


class Loading(NamedTuple):
    """What a call's graph is compiled with. All but the first are arguments of `backends.executable.load`."""

    checks_floats: bool
    examples: Mapping[Symbol, int]
    strides: Mapping[int, Shape]
    offer: Donation
    kept: Collection[int]


class Restored(Compiled):
    """What an earlier process has compiled. The passes are run again only if something looks at the graphs.

    `graph` is a pickle of the traced graph and its `Loading`, and `saved` is from `Executable.saved`.
    """

    def __init__(self, pipeline: Pipeline, graph: bytes, saved: Binary | None) -> None:
        self._pipeline, self._graph, self._saved = pipeline, graph, saved

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    @functools.cached_property
    def _compiled(self) -> Compiled:
        traced, (checks_floats, *how) = pickle.loads(self._graph)
        for node in traced.walk():
            node.id = next_node_id()
        return self._pipeline.load(self._pipeline.optimize(traced, checks_floats), *how)

    def run_with(self, numbers: Numbers) -> Run:
        if self._saved is None:
            return super().run_with(numbers)
        pipeline, graph = self._pipeline, self._graph
        return restored(self._saved, lambda: Restored(pipeline, graph, None).executable.run).run_with(numbers)


class Pipeline:
    """One compilation, under one set of options, passes and providers."""

    def __init__(
        self,
        options: Mapping[str, bool],
        passes: Sequence[Pass | str] = (),
        providers: Sequence[Provider] | None = None,
    ) -> None:
        self.options, self.passes = options, resolve(passes)
        self._graph_passes, self.model_passes = split_passes(self.passes)
        # Before tracing, so that a function that falls back to NumPy does not hide a missing provider.
        self._providers = providers if on_cpu(providers) else resolve_providers(providers, options["fast_math"])
        self._seconds: dict[str, float] = {}

    def is_on(self, option: str) -> bool:
        """Whether an option of the default passes is on. `disable_meta_optimizer` switches all of those off."""
        return self.options[option] and not self.options["disable_meta_optimizer"]

    @property
    def wants_kernels(self) -> bool:
        return self.options["kernels"] and on_cpu(self._providers) and not self.model_passes

    @contextmanager
    def _timed(self, stage: str, name: str) -> Iterator[None]:
        start = time.perf_counter()
        with progress.shown(name, stage):
            yield
        self._seconds[stage] = time.perf_counter() - start

    def trace(
        self, function: object, begin: Callable[[Library], _Trace], run: Callable[[_Trace], _T]
    ) -> tuple[_Trace, _T]:
        """Calls `run` under a trace from `begin`, and again under a new one if tracing restarts. Raises `Refused`."""
        with self._timed("tracing", str(getattr(function, "__name__", ""))):
            trace, result = attempt(function, begin, run)
            for item in filter(is_current, self.passes if trace.has_guards else ()):
                about = f"the pass {item.label} has the same class and fields"
                trace.guards.require(Call(is_current, item), "is", True, about)
        return trace, result

    def optimize(self, graph: Graph, checks_floats: bool = False, is_file: bool = False) -> Graphs:
        """With `checks_floats`, a run fails wherever NumPy might warn."""
        with self._timed("passes", graph.name):
            graph = as_written(graph)[0] if self.options["disable_meta_optimizer"] else graph
            checked = with_float_checks(graph) if checks_floats else graph
            return Graphs(graph, *optimize(checked, self.options, self._graph_passes, is_file))

    def for_file(self, graphs: Graphs, opset: int | None = None, kernels: bool = False) -> Graphs:
        """With the rewrites for runtimes that do not fuse as further steps."""
        from tracer.backends.standard.rewrite.stage import for_file
        from tracer.backends.standard.versions import DEFAULT_OPSET

        graph, steps = for_file(graphs.optimized, self.options, opset or DEFAULT_OPSET, kernels)
        return Graphs(graphs.traced, graph, [*graphs.steps, *steps])

    def load(
        self,
        graphs: Graphs,
        examples: Mapping[Symbol, int],
        strides: Mapping[int, Shape],
        offer: Donation,
        kept: Collection[int] = (),
    ) -> Compiled:
        """The arguments are those of `backends.executable.load`."""
        settings = self.options["kernels"], self._providers, examples, strides, offer, self.is_on("remapping")
        more = self.model_passes, kept, self.options["gpu_kernels"]
        return self._loaded(graphs, functools.partial(load, graphs.optimized, *settings, *more))

    def interpret(self, graphs: Graphs) -> Compiled:
        return self._loaded(graphs, functools.partial(interpreted, sweep(graphs.optimized)))

    def _loaded(self, graphs: Graphs, load_graph: Callable[[], Executable]) -> Compiled:
        with self._timed("compiling", graphs.traced.name):
            executable = load_graph()
        return Compiled(graphs.traced, graphs.optimized, graphs.steps, executable, load_graph, self._seconds)

    def to_onnx(
        self,
        graph: Graph,
        output_names: Sequence[str],
        model_calls: Mapping[int, Any],
        opset: int | None,
        kernels: Mapping[int, Any] = MappingProxyType({}),
    ) -> onnx.ModelProto:
        """`model_calls` has the loaded models that the graph calls, by their slots, and `kernels` other lowerings."""
        from tracer.backends.standard import to_onnx

        finish = finishing(self.is_on("remapping"), self.model_passes, model_calls, opset)
        return to_onnx(
            graph,
            output_names,
            finish._replace(is_file=True, checks_scalars=bool(kernels), callbacks={**finish.callbacks, **kernels}),
        )


def admit_arguments(trace: Recording, names: Sequence[str], values: Sequence[object]) -> list[Any]:
    """The stand-in for the value of each parameter."""
    return [trace.admit(x, VALUES.item(n).named(name, name)) for n, (name, x) in enumerate(zip(names, values))]
