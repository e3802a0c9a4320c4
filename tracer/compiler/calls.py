"""Compiles one call of a decorated function into an entry."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.devices import on_host
from tracer.backends.executable import Executable, why_no_kernels
from tracer.backends.numbers import Numbers
from tracer.backends.providers import on_cpu
from tracer.compiler import gains
from tracer.compiler.budgets import Budget, Budgeted
from tracer.compiler.entry import PLAIN, Blueprint, Declined, Entry, plain_entry, running, thinned
from tracer.compiler.options import Settings
from tracer.compiler.parameters import Parameters
from tracer.compiler.pipeline import Loading, Pipeline, admit_arguments
from tracer.compiler.stored import Shelf
from tracer.compiler.writes import Writes
from tracer.frontend.attempt import first_line
from tracer.frontend.core.paths import FUNCTION, Call
from tracer.frontend.core.spec import Spec
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.distinctness import guard_distinctness
from tracer.frontend.objects.inputs import History
from tracer.frontend.recording.hazards import refuse_hazards
from tracer.frontend.recording.recording import Recording
from tracer.frontend.recording.rendering import Renderer

# A free size that is smaller than this in the first call is no guide to later calls, so kernels are not tuned for it.
_SMALLEST_EXAMPLE_SIZE = 32

# An extra key among a call's options: whether the `warnings` filters turn NumPy's warnings into errors.
WARNINGS_RAISE = "warnings raise"


class Request(NamedTuple):
    """How calls of one function are to be compiled.

    With `is_piece`, the function is a part of one that has breaks. With `must_pay`, a call that cannot gain from
    compiling gets an entry that leaves it to Python.
    """

    settings: Settings
    options: Mapping[str, bool]
    history: History
    specs: Mapping[str, Spec]
    is_piece: bool
    must_pay: bool
    budget: Budget


def compile_call(
    function: Callable[..., Any], parameters: Parameters, values: tuple[object, ...], request: Request
) -> Entry:
    """Traces, optimizes and loads `function` for one value of each parameter. Raises `Refused` if tracing fails."""
    settings, options, history, specs, is_piece, must_pay, budget = request
    pipeline, is_native = Pipeline(options, settings.passes, settings.providers), may_be_native(settings, options)
    shelf = None
    if is_native and not pipeline.passes:
        about = settings.strict, options, specs, is_piece, must_pay, budget, parameters.names, np.get_printoptions()
        if found := (shelf := Shelf(function, values, history, about)).take(pipeline):
            return Entry(*found, None, is_native)
    trace, renderer, ending = _traced(pipeline, function, parameters, values, request)
    cost = gains.cost_of_compiling(trace)
    if trace.fallbacks and not is_piece and gains.only_calls_python(trace):
        source, reason = next(iter(trace.fallbacks))
        declined = Declined(reason, source or first_line(function))
        return plain_entry(thinned(trace.guards.steps), declined, is_native, cost)
    if is_piece and not gains.Estimate(trace, trace.examples).pays():
        return plain_entry(thinned(trace.guards.steps), PLAIN, is_native, cost)
    # A failed float check reruns the call in Python, which would repeat a lasting effect such as a print.
    is_unchecked = trace.watches_floats and bool(trace.effects.lasting)
    graphs = pipeline.optimize(trace.graph, checks_floats := trace.watches_floats and not is_unchecked)
    writes = Writes(trace, renderer.written, graphs.optimized, pipeline.wants_kernels and not why_no_kernels())
    examples = {symbol: size for symbol, size in trace.inputs.first_sizes.items() if size >= _SMALLEST_EXAMPLE_SIZE}
    loading = Loading(checks_floats, examples | trace.examples, writes.strides, writes.offer, renderer.kept)
    compiled = pipeline.load(graphs, *loading[1:])
    estimate = gains.Estimate(trace, trace.examples, compiled.executable.routines_in_python())
    why_plain = "it has too little work to gain from compiling" if must_pay and not estimate.pays() else ""
    taken = {n: dtype for n in trace.inputs.numbers if (dtype := trace.graph.inputs[n].dtype).kind != "c"}
    preparing, inputs = writes.prepare(_inputs(trace, compiled.executable, taken), compiled.executable.in_place)
    numbers, names = Numbers(taken, renderer.numbers or {}, len(renderer.names) == 1), ", ".join(renderer.names)
    body = [*preparing, *running(trace, inputs, names if numbers.is_bare else f"[{names}]"), *ending]
    blueprint = Blueprint(
        trace.guards,
        ["return PLAIN"] if is_unchecked else body,
        numbers,
        list(trace.fallbacks),
        [storage.path for storage in renderer.written if storage.path],
        estimate.saving,
        cost,
        why_plain,
    )
    if shelf:
        shelf.put(trace, blueprint, compiled, loading)
    return Entry(blueprint, compiled, None, is_native)


def _traced(
    pipeline: Pipeline, function: Callable[..., Any], parameters: Parameters, values: tuple[object, ...], how: Request
) -> tuple[Budgeted, Renderer, list[str]]:
    name, is_strict = getattr(function, "__name__", type(function).__name__), how.settings.strict

    def begin(library: Library) -> Budgeted:
        trace = Budgeted(name, library, how.history, is_strict, pipeline.is_on("debug_stripper"))
        trace.specs, trace.watches_floats, trace.is_piece = how.specs, how.options[WARNINGS_RAISE], how.is_piece
        trace.lands_interrupts, trace.can_break = pipeline.wants_kernels, not is_strict
        trace.limit(how.budget)
        return trace

    def run(trace: Recording) -> tuple[Renderer, list[str]]:
        arguments = admit_arguments(trace, parameters.names, values)
        result = parameters.call(trace.admit(function, FUNCTION.named(name)), arguments)
        return _finish(trace, result, how.options["keep_on_device"])

    trace, finished = pipeline.trace(function, begin, run)
    return trace, *finished


def may_be_native(settings: Settings, options: Mapping[str, bool]) -> bool:
    """Whether calls get native guards. A function that needs no kernels does not load LLVM for those."""
    return options["kernels"] and on_cpu(settings.providers) and not why_no_kernels()


def _finish(trace: Recording, result: object, keeps_on_device: bool) -> tuple[Renderer, list[str]]:
    """Gives the graph its outputs, and generates the lines that apply the call's stores and return `result`."""
    guard_distinctness(trace)
    renderer = Renderer(trace, "y", keeps_identity=True, keeps_on_device=keeps_on_device)
    renderer.recalls_appended, renderer.numbers = bool(trace.appended_arrays), {}
    answer = renderer.render(result)
    renderer.commit()
    lines = [*renderer.lines(are_results=True), f"return {answer}"]
    trace.graph.outputs = renderer.values
    refuse_hazards(trace)
    return renderer, lines


def _inputs(trace: Recording, executable: Executable, numbers: Collection[int]) -> list[str]:
    """The code for each input of the graph. For a CPU back end, that code converts device arrays to NumPy arrays."""
    fetched = () if executable.placed else trace.inputs.device_arrays
    paths = (trace.inputs.numbers[n] if n in numbers else path for n, path in enumerate(trace.inputs.paths))
    return [trace.guards.code(Call(on_host, x) if n in fetched else x) for n, x in enumerate(paths)]
