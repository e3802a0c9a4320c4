"""Compiles one call of a decorated function into an entry."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from tracer.backends.devices import on_host
from tracer.backends.executable import Executable, Numbers, has_native_code
from tracer.backends.providers import on_cpu
from tracer.compiler import gains
from tracer.compiler.entry import PLAIN, Declined, Entry, plain_entry, running
from tracer.compiler.options import Settings
from tracer.compiler.parameters import Parameters
from tracer.compiler.pipeline import Pipeline, admit_arguments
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

# Python can run a piece at once, so one that unrolls or reads more than this is not worth the wait.
_MOST_STEPS_OF_A_PIECE, _MOST_READS_OF_A_PIECE = 900, 3000

# An extra key among a call's options: whether the `warnings` filters turn NumPy's warnings into errors.
WARNINGS_RAISE = "warnings raise"


def compile_call(
    function: Callable[..., Any],
    parameters: Parameters,
    values: tuple[object, ...],
    settings: Settings,
    options: Mapping[str, bool],
    history: History,
    specs: Mapping[str, Spec],
    is_piece: bool,
) -> Entry:
    """Traces, optimizes and loads `function` for one value of each parameter. Raises `Refused` if tracing fails.

    With `is_piece`, the function is a part of one that has breaks. Then a call that is too small to gain from
    compiling gets an entry that leaves it to Python.
    """
    name = getattr(function, "__name__", type(function).__name__)
    pipeline = Pipeline(options, settings.passes, settings.providers)
    is_native = may_be_native(settings, options)

    def begin(library: Library) -> Recording:
        trace = Recording(name, library, history, settings.strict, pipeline.is_on("debug_stripper"))
        trace.specs, trace.watches_floats = specs, options[WARNINGS_RAISE]
        trace.lands_interrupts, trace.can_break = pipeline.wants_kernels, not settings.strict
        if is_piece:
            trace.is_piece = True
            trace.steps_left, trace.most_reads = _MOST_STEPS_OF_A_PIECE, _MOST_READS_OF_A_PIECE
        return trace

    def run(trace: Recording) -> tuple[Renderer, list[str]]:
        arguments = admit_arguments(trace, parameters.names, values)
        result = parameters.call(trace.admit(function, FUNCTION.named(name)), arguments)
        return _finish(trace, result, options["keep_on_device"])

    trace, finished = pipeline.trace(function, begin, run)
    renderer, ending = finished
    if trace.fallbacks and not is_piece and gains.only_calls_python(trace):
        source, reason = next(iter(trace.fallbacks))
        return plain_entry(trace.guards, Declined(reason, source or first_line(function)), is_native)
    if is_piece and not gains.pays(trace):
        return plain_entry(trace.guards, PLAIN, is_native)
    # A failed float check reruns the call in Python, which would repeat a lasting effect such as a print.
    is_plain = trace.watches_floats and bool(trace.effects.lasting)
    graphs = pipeline.optimize(trace.graph, checks_floats=trace.watches_floats and not is_plain)
    writes = Writes(trace, renderer.written, graphs.optimized)
    examples = {symbol: size for symbol, size in trace.inputs.first_sizes.items() if size >= _SMALLEST_EXAMPLE_SIZE}
    compiled = pipeline.load(graphs, examples | trace.examples, writes.strides, writes.offer, renderer.kept)
    taken = {n: dtype for n in trace.inputs.numbers if (dtype := trace.graph.inputs[n].dtype).kind != "c"}
    preparing, inputs = writes.prepare(_inputs(trace, compiled.executable, taken), compiled.executable.in_place)
    body = [*preparing, *running(trace, inputs, f"[{', '.join(renderer.names)}]"), *ending]
    written = [storage.path for storage in renderer.written if storage.path]
    body, numbers = ["return PLAIN"] if is_plain else body, Numbers(taken, renderer.numbers or {})
    return Entry(trace.guards, body, compiled, list(trace.fallbacks), written, None, numbers, is_native)


def may_be_native(settings: Settings, options: Mapping[str, bool]) -> bool:
    """Whether calls get native guards. A function that needs no kernels does not load LLVM for those."""
    return options["kernels"] and on_cpu(settings.providers) and has_native_code()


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
