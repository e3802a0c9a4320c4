"""Traces a function into a graph that stands on its own."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tracer.compiler.export.arguments import free_axes, is_data, told_apart
from tracer.compiler.export.file_trace import FileTrace, admitted_whole
from tracer.compiler.export.messages import advised
from tracer.compiler.export.outputs import Output, results
from tracer.compiler.export.places import growing_lists
from tracer.compiler.export.state import State, Stuck
from tracer.compiler.parameters import Parameters
from tracer.compiler.pipeline import Graphs, Pipeline, admit_arguments
from tracer.errors import TraceError, located
from tracer.frontend.attempt import Refused, first_line
from tracer.frontend.core.dispatch import mapped
from tracer.frontend.core.paths import FUNCTION
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.instances import OutsideObject
from tracer.frontend.objects.proxies import Container
from tracer.ir.graph import Array, Source
from tracer.ir.passes import Pass


class Replay(NamedTuple):
    """What it takes to repeat the traced call in Python, and to undo it."""

    run: Callable[[Sequence[Any]], Any]
    source: Source | None
    values: tuple[Any, ...]
    # For each input of the graph that is not state, the array, `Spec` or number among `values`.
    examples: list[Any]
    # The outside objects that it meets with their labels, the ids of those that hold inputs, and the arrays it writes.
    objects: list[tuple[Any, str]]
    argument_objects: set[int]
    written: list[Array]
    has_state: bool


def _replay(
    trace: FileTrace, state: State, function: Callable[..., Any], parameters: Parameters, values: tuple[Any, ...]
) -> Replay:
    # A module gains attributes when it imports lazily, and must keep them. One that is stored in is met as a dict too.
    return Replay(
        functools.partial(parameters.call, function),
        first_line(function),
        values,
        [trace.given[value] for value in trace.graph.inputs if value not in trace.starts],
        [pair for pair in state.objects.values() if not isinstance(pair[0], types.ModuleType)],
        {
            id(real)
            for real, item, path in trace.membrane.met()
            if isinstance(item, OutsideObject | Container) and trace.is_input(path)
        },
        state.arrays,
        bool(trace.starts or state.left_out),
    )


def _admit_function(trace: FileTrace, function: Callable[..., Any], name: str) -> Any:
    """The stand-in for `function`. The instance of a method, or a callable object, is named `self` in the file."""
    if isinstance(function, types.MethodType):
        trace.admit(function.__self__, FUNCTION.attr("__self__").named("self"))
    is_object = isinstance(getattr(type(function), "__call__", None), types.FunctionType)  # noqa: B004
    return trace.admit(function, FUNCTION.named("self" if is_object else name))


def _growing_list(trace: FileTrace, source: Source | None = None) -> Stuck | None:
    for path in growing_lists(trace):
        if not trace.is_input(path):
            return Stuck(
                f"{path.label} is a list that is read and appended to, which a file cannot carry from call to call. "
                "Keep an array there, and let it grow by np.concatenate",
                source,
            )
    return None


@dataclasses.dataclass
class Standalone(Graphs):
    """A function's graphs, with all that is needed to write them as a file and to check it."""

    outputs: list[Output]
    call: Replay
    pipeline: Pipeline
    size_names: dict[str, str]
    notices: list[tuple[Any, str]]
    model_calls: dict[int, Any]
    has_fixed_types: bool
    # What the last inputs, which are state, hold now.
    starts: list[Array]
    # Why no file may be written, though the graph is that of the next call.
    obstacle: TraceError | None
    is_native: bool


def trace_standalone(
    function: Callable[..., Any],
    parameters: Parameters,
    values: tuple[Any, ...],
    given: Collection[str],
    options: Mapping[str, bool],
    passes: Sequence[Pass | str],
    static: Collection[str] = (),
    dynamic: Mapping[str, Any] | None = None,
    native: bool = False,
) -> Standalone:
    """Traces and optimizes `function` for export.

    `given` names the parameters that the caller passed. A number whose value Python needs while tracing becomes static,
    and the function is traced again.
    """
    name, fixed = getattr(function, "__name__", type(function).__name__), set(static)
    free = free_axes(dynamic)
    for unknown in fixed.difference(parameters.names):
        raise ValueError(f"`static` names {unknown!r}, which is not a parameter of {name}")

    data = {key for key, x in zip(parameters.names, values) if key in given and key != "self" and is_data(x)}
    values = tuple(told_apart(x) if key in data - fixed else x for key, x in zip(parameters.names, values))

    pipeline = Pipeline(options, passes)

    def begin(state: State, library: Library) -> FileTrace:
        trace = FileTrace(name, library, fixed, free, pipeline.is_on("debug_stripper"), state.takes)
        trace.wants_few_operators = not native
        return trace

    def run(state: State, trace: FileTrace) -> None:
        trace.arguments = data
        arguments = admit_arguments(trace, parameters.names, values)
        # Every array among the arguments is an input, in order, whether the function reads it or not.
        mapped(admitted_whole, [x for key, x in zip(parameters.names, arguments) if key in trace.arguments])
        callee = _admit_function(trace, function, name)
        state.begin(trace)
        trace.outputs = [*results(parameters.call(callee, arguments)), *state.end(trace)]
        trace.graph.outputs = [output.value for output in trace.outputs]
        trace.graph.inputs.sort(key=trace.starts.__contains__)

    forced: list[tuple[Any, str]] = []

    def traced(state: State) -> FileTrace:
        while True:
            try:
                trace, _ = pipeline.trace(function, lambda library: begin(state, library), lambda t: run(state, t))
            except Refused as refusal:
                assert isinstance(refusal.trace, FileTrace)
                if not (integers := refusal.trace.integers):
                    raise
                why = f"{', '.join(sorted(integers))} cannot be an input, and is fixed: {refusal.reason}"
                forced.append((refusal.source, advised(why, "If one value is enough, name it in `static=`")))
                fixed.update(integers)
                continue
            if not (held := trace.held_numbers()):
                return trace
            fixed.update(held)

    def refused(problem: Refused | Stuck) -> TraceError:
        source = problem.source or first_line(function)
        # What is wrong with state comes with advice of its own.
        advice = "" if isinstance(problem, Stuck) else "Change that, or move it out of the function"
        return TraceError(located(advised(f"{name} cannot be exported: {problem.reason}", advice), source))

    state = State()
    try:
        trace, obstacle = traced(state), None
    except Refused as refusal:
        assert isinstance(refusal.trace, FileTrace)
        raise refused(_growing_list(refusal.trace, refusal.source) or refusal) from None
    try:
        trace = state.settled(traced, trace)
        if stuck := _growing_list(trace):
            raise stuck
        for unknown in free.keys() - trace.freed:
            raise ValueError(f"`dynamic` names {unknown!r}, which is not an array argument of {name}, nor its state")
    except Stuck as problem:
        obstacle = refused(problem)
    left_out = (f"what {name} stores in {label} is left out of the exported model" for label in state.left_out)
    omitted = [*trace.fallbacks, *((None, notice) for notice in left_out)]
    notices = [*forced, *((line, advised(text, "Return any value that the caller needs")) for line, text in omitted)]
    size_names = {symbol.name: text for symbol, text in trace.inputs.size_names.items()}
    graphs = pipeline.optimize(trace.graph, is_file=True)
    return Standalone(
        graphs.traced,
        graphs.optimized,
        graphs.steps,
        outputs=trace.outputs,
        call=_replay(trace, state, function, parameters, values),
        pipeline=pipeline,
        size_names=size_names,
        notices=notices,
        model_calls=trace.effects.model_calls,
        has_fixed_types=trace.has_fixed_types,
        starts=list(trace.starts.values()),
        obstacle=obstacle,
        is_native=native,
    )
