"""One trace of a function, compiled: a Python function that checks the guards, runs the graph and builds the result."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from tracer.backends.devices import on_host
from tracer.backends.errors import RunError
from tracer.backends.executable import Executable, load, wants_remapping
from tracer.backends.onnx_pass import split_passes
from tracer.backends.providers import Provider, on_cpu
from tracer.backends.providers import resolve as resolve_providers
from tracer.backends.stores import Donation, written_windows
from tracer.capture.attempt import attempt, guard_against_sharing
from tracer.capture.effects import Effects
from tracer.capture.hazards import refuse_hazards
from tracer.capture.inputs import History
from tracer.capture.recording import Recording
from tracer.capture.rendering import Renderer
from tracer.capture.rewinding import rewind
from tracer.ir.graph import Graph, Source
from tracer.ir.passes import Pass, Step, optimize
from tracer.ir.passes.float_checks import with_float_checks
from tracer.ir.passes.registry import is_current, resolve
from tracer.ir.primitives import has_effect
from tracer.parameters import Parameters
from tracer.settings import strips_debugging
from tracer.spec import Spec
from tracer.tracing.guards import Guard, Guards, Path

# What an entry returns when a guard fails, and when the call is to run as plain Python.
MISS, PLAIN = object(), object()
# A size that is declared free, and is smaller than this in the first call, says little about later calls.
_TELLING_SIZE = 32
# Beside the options, traces are told apart by whether the filters of `warnings` make errors of NumPy's.
WARNINGS_RAISE = "warnings raise"


@dataclass(frozen=True)
class Settings:
    """What was given to the decorator."""

    input_signature: tuple[Spec | None, ...] | None = None
    strict: bool = False
    providers: tuple[Provider, ...] | None = None
    options: Mapping[str, bool] = field(default_factory=dict)
    passes: tuple[Pass | str, ...] = ()


@dataclass
class Compiled:
    traced: Graph
    optimized: Graph
    steps: list[Step]
    executable: Executable
    # The code for each of the caller's arrays that it writes to.
    written: list[str]
    load_again: Callable[[], Executable]
    # What each phase of compiling took.
    seconds: dict[str, float]


class Entry:
    """`call(function, values)` is the generated function. Without `compiled`, it only recognises a plain call."""

    def __init__(
        self,
        guards: Guards,
        body: Sequence[str],
        compiled: Compiled | None,
        fallbacks: Sequence[tuple[Source | None, str]],
    ) -> None:
        self.compiled, self.fallbacks, self.guards = compiled, fallbacks, list(guards.steps)
        self._scope: dict[str, Any] = guards.scope | {
            "MISS": MISS,
            "PLAIN": PLAIN,
            "run": compiled and compiled.executable.run,
        }
        checks = ["try:", *(f"    {guard.line}" for guard in self.guards), "except Exception: return MISS"]
        exec(compile("\n    ".join(["def call(function, values):", *checks, *body]), "<tracer>", "exec"), self._scope)
        self.call: Callable[[Any, tuple[Any, ...]], Any] = self._scope.pop("call")

    def with_run(self, run: Callable[..., Any]) -> Callable[[Any, tuple[Any, ...]], Any]:
        """As `call`, with another function to run the graph."""
        return FunctionType(self.call.__code__, self._scope | {"run": run})

    def reach(self, function: Any, values: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
        """The outside objects that a call meets, and the arrays that it writes to."""
        scope = self._scope | {"function": function, "values": values}
        self._failing_guard_in(scope)
        written = [eval(code, scope) for code in self.compiled.written] if self.compiled else []
        return [item for name, item in scope.items() if name not in self._scope], written

    def failing_guard(self, function: Any, values: tuple[Any, ...]) -> Guard | None:
        return self._failing_guard_in(self._scope | {"function": function, "values": values})

    def _failing_guard_in(self, scope: dict[str, Any]) -> Guard | None:
        for guard in self.guards:
            try:
                exec(guard.line.replace("return MISS", "raise LookupError"), scope)
            except Exception:
                return guard
        return None


def plain_entry(guards: Guards, reason: str, source: Source | None) -> Entry:
    return Entry(guards, ["return PLAIN"], None, [(source, reason)])


def compile_call(
    function: Any,
    parameters: Parameters,
    values: tuple[Any, ...],
    settings: Settings,
    options: Mapping[str, bool],
    history: History,
    specs: Mapping[str, Spec],
) -> Entry:
    """Raises `Refused` where the call cannot be traced."""

    def run(trace: Recording) -> tuple[Renderer, list[str]]:
        trace.specs, trace.watches_floats = specs, options[WARNINGS_RAISE]
        trace.lands_interrupts = options["kernels"] and on_cpu(providers) and not on_model
        arguments = [
            trace.admit(x, Path(f"values[{n}]", name, name))
            for n, (name, x) in enumerate(zip(parameters.names, values))
        ]
        result = parameters.call(trace.admit(function, Path("function", trace.graph.name)), arguments)
        guard_against_sharing(trace)
        renderer = Renderer(trace, "y", keeps_identity=True, keeps_on_device=options["keep_on_device"])
        renderer.recalls_appended = bool(trace.appended_arrays)
        answer = renderer.render(result)
        renderer.commit()
        lines = [*renderer.lines(are_results=True), f"return {answer}"]
        trace.graph.outputs = renderer.values
        refuse_hazards(trace)
        return renderer, lines

    name = getattr(function, "__name__", type(function).__name__)
    on_graph, on_model = split_passes(resolve(settings.passes))
    # Before tracing, so that a function that falls back to NumPy does not hide a missing provider.
    given = settings.providers
    providers = given if on_cpu(given) else resolve_providers(given, options["fast_math"])
    moments = [time.perf_counter()]
    trace, (renderer, lines) = attempt(
        function, lambda: Recording(name, history, settings.strict, strips_debugging(options)), run
    )
    for item in (item for item in (*on_graph, *on_model) if is_current(item)):
        check, same = trace.guards.constant(is_current), trace.guards.constant(item)
        trace.guards.require(f"{check}({same})", f"the pass {item.label} has the same class and fields")
    moments.append(time.perf_counter())
    # A check that fails after an effect has lasted could not hand the call to Python.
    is_plain = trace.watches_floats and bool(trace.effects.lasting)
    graph = with_float_checks(trace.graph) if trace.watches_floats and not is_plain else trace.graph
    optimized, steps = optimize(graph, options, on_graph)
    moments.append(time.perf_counter())
    inputs = trace.inputs
    writes = {x.position: x for x in inputs.arrays if x.storage in renderer.written and x.position is not None}
    # Of these, other threads may be writing the rest, or the graph may read the old contents after they are stored.
    partial = [n for n, x in writes.items() if not x.storage.is_covered or x.is_stored_midway]
    direct = {n: renderer.written[x.storage] for n, x in writes.items() if x.is_direct}
    offer = Donation(direct if _cannot_fail_after_writing(optimized, trace.effects) else {}, partial)
    blended = [n for n in partial if writes[n].storage.is_blended]
    offer = offer.without(blended)
    # A store midway would put old elements in the windows of later writes.
    known = () if _calls_python(optimized) else (n for n in partial if n not in blended)
    ends = {n: (optimized.inputs[n], optimized.outputs[renderer.written[writes[n].storage]]) for n in known}
    windows = {n: tuple(found) for n, (old, new) in ends.items() if (found := written_windows(old, new))}
    compared = [n for n in partial if n not in windows]
    load_graph = functools.partial(
        load,
        optimized,
        options["kernels"],
        providers,
        {symbol: size for symbol, size in inputs.first_sizes.items() if size >= _TELLING_SIZE} | trace.examples,
        {position: strides for position, strides in inputs.strides.items() if position not in compared},
        offer,
        wants_remapping(options),
        on_model,
        renderer.kept,
    )
    executable = load_graph()
    seconds = dict(zip(["tracing", "passes", "compiling"], np.diff([*moments, time.perf_counter()]).tolist()))
    written = [storage.path.code for storage in renderer.written if storage.path]
    compiled = Compiled(trace.graph, optimized, steps, executable, written, load_graph, seconds)
    hosts = [line for host in trace.effects.hosts for line in host]
    table = [f"({''.join(f'host{slot}, ' for slot in range(len(trace.effects.hosts)))})"] if hosts else []
    results = "".join(f"{name}, " for name in renderer.names)
    from_device = () if executable.placed else inputs.device_arrays
    codes = [f"{trace.guards.constant(on_host)}({x})" if n in from_device else x for n, x in enumerate(inputs.codes)]
    # The graph works on a snapshot of an array that it cannot write in place, and only what differs from it is stored.
    copied = [n for n in compared if n not in executable.in_place]
    windows = {n: found for n, found in windows.items() if n not in executable.in_place}
    stored = [x.position for x in inputs.arrays if x.position is not None and (x.is_written or hosts)]
    body = [f"before{n} = [{codes[n]}.copy()]" for n in copied]
    body += [
        *(f"before{n} = {trace.guards.constant(found)}" for n, found in windows.items()),
        " = ".join([*(f"before{n}" for n in stored if n not in (*copied, *windows)), "None"]),
        *["made = {}"] * bool(hosts),
        *hosts,
    ]
    codes = [f"before{n}[0]" if n in copied else code for n, code in enumerate(codes)]
    run_graph = f"({results}) = run({', '.join([*codes, *table])})"
    failure, undo = map(trace.guards.constant, (RunError, rewind))
    body += [f"try: {run_graph}", f"except {failure} as error: {undo}(made, error); raise"] if hosts else [run_graph]
    return Entry(trace.guards, ["return PLAIN"] if is_plain else [*body, *lines], compiled, list(trace.fallbacks))


def _calls_python(graph: Graph) -> bool:
    """Whether a run that is not interrupted may call Python."""
    return "callback" in Graph(nodes=[x for x in graph.nodes if x.op != "on_interrupt"]).op_counts()


def _cannot_fail_after_writing(graph: Graph, effects: Effects) -> bool:
    """Whether inputs can be written in place. A call that fails is run again in Python, on the arguments as they were.

    Only an update or a region writes in place.
    """
    may_have_written, fallible = False, effects.fallible | effects.uncertain
    for node in graph.nodes:
        may_have_written |= node.op in ("update_slice", "scatter") or bool(node.regions)
        inner = Graph(nodes=[node]).walk() if may_have_written and has_effect(node) else ()
        if any(x.op == "assert" or (x.op == "callback" and x.attrs["slot"] in fallible) for x in inner):
            return False
    return True
