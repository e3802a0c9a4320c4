"""Measures where a compiled call spends its time."""

from __future__ import annotations

import io
import statistics
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tracer.backends.profiling import Measured, Part, profiling
from tracer.breaks.pieces import Pieces
from tracer.compiler.dry_run import saved, silenced
from tracer.compiler.entry import Entry
from tracer.compiler.pipeline import Compiled
from tracer.ir.graph import Source
from tracer.viewer.pieces import ProfileOfPieces
from tracer.viewer.profile import Line, Profile, ProfileOfGraph, Step
from tracer.viewer.timing import Span, by_cost

# Each measurement repeats the call for about this long. onnxruntime's profiler sees only the first few runs.
_SECONDS, _MOST_RUNS, _PROFILED_RUNS = 0.25, 20_000, 20
_clock = time.perf_counter


class _Runner:
    """Makes the call again and again, each time from the same state."""

    def __init__(self, entry: Entry, compiled: Compiled, function: object, values: tuple[Any, ...]) -> None:
        self._entry, self._compiled, self._function, self._values = entry, compiled, function, values
        objects, written = entry.reach(function, values)
        self._restore = saved(objects, written)
        # What is written to a file cannot be taken back, so those calls are left out.
        self.writes_files = any(
            isinstance(x, io.IOBase) and x is not sys.stdout and x is not sys.stderr for x in objects
        )
        self._callbacks = {node.attrs["slot"]: node for node in compiled.optimized.walk() if node.op == "callback"}

    def repeat(self, call: Callable[[], Any], most: int = _MOST_RUNS) -> Iterator[tuple[float, float]]:
        """Makes the call until the time is up, and yields when each one began and ended."""
        deadline = _clock() + _SECONDS
        for _ in range(most):
            try:
                start = _clock()
                call()
                yield start, _clock()
            finally:
                self._restore()
            if _clock() > deadline:
                return

    def _host(self, slot: int, host: Callable[..., Any]) -> Callable[..., Any]:
        """The host function for a callback's slot, or one that does nothing if it might write to a file."""
        node = self._callbacks.get(slot)
        is_output = node and node.attrs["what"].rpartition(".")[2] in ("print", "write", "flush")
        if node and self.writes_files and is_output:
            return lambda *operands: [np.ones((), value.dtype) for value in node.outputs]
        return host

    def with_run(self, run: Callable[..., Any], moments: list[tuple[float, float]]) -> Callable[[], Any]:
        """A function that makes the whole call, with `run` for its graph.

        It appends the times at which `run` began and ended to `moments`.
        """
        count = len(self._compiled.optimized.inputs)

        def timed(*arguments: Any) -> Any:
            tables = [[self._host(slot, host) for slot, host in enumerate(hosts)] for hosts in arguments[count:]]
            start = _clock()
            results = run(*arguments[:count], *tables)
            moments.append((start, _clock()))
            return results

        call = self._entry.with_run(timed)
        return lambda: call(self._function, self._values)


def _lines(parts: Sequence[Part], seconds: float) -> list[Line]:
    total, merged = sum(part.weight for part in parts), dict[Any, Line]()
    for part in parts:
        span = Span(by_cost(part.nodes), seconds * part.weight / total)
        source = next((node.source for node in span.nodes if node.source), None)
        line = merged.setdefault((source, part.text), Line(source, part.text, 0, part.calls_python, []))
        line.seconds += span.seconds
        line._spans.append(span)
    return list(merged.values())


def _steps(measured: Sequence[Measured], runs: int, graph_seconds: float) -> list[Step]:
    """Profiling slows a run, so its times are scaled down to fit in that of a plain one."""
    scale = min(1 / runs, graph_seconds / max(sum(each.seconds for each in measured), 1e-12))
    return [Step(x.name, x.provider, x.seconds * scale, _lines(x.parts, x.seconds * scale)) for x in measured]


def profile(
    name: str,
    entry: Entry,
    compiled: Compiled,
    function: object,
    values: tuple[Any, ...],
    plain: Callable[[], Any],
    parameters: Collection[str],
) -> Profile:
    """Times the compiled call, its nodes, and `plain`, which makes the same call without the decorator."""
    runner, moments = _Runner(entry, compiled, function, values), list[tuple[float, float]]()
    with silenced():
        call = runner.with_run(compiled.executable.run, moments)
        list(runner.repeat(call, 1))
        moments.clear()
        spans = [(a - start, b - a, end - b) for (start, end), (a, b) in zip(list(runner.repeat(call)), moments)]
        before, inside, after = map(statistics.median, zip(*spans))
        with profiling() as profiler:
            call = runner.with_run(compiled.load_again().run, [])
            runs = len(list(runner.repeat(call, _PROFILED_RUNS)))
            profiler.end_events()
            list(runner.repeat(call, _MOST_RUNS * bool(profiler.stops)))
        numpy = None if runner.writes_files else statistics.median(end - start for start, end in runner.repeat(plain))
    steps = _steps(profiler.measured(), runs, inside)
    return ProfileOfGraph(name, steps, before, inside, after, numpy, len(spans), compiled, parameters)


def profile_in_pieces(name: str, pieces: Pieces, call: Callable[[], Any]) -> Profile:
    """Times one call of a function that has breaks. What Python does there cannot be undone, so there is no second."""
    runs, seconds, start = pieces.runs.copy(), pieces.seconds.copy(), _clock() - pieces.seconds_compiling
    call()
    total, steps = _clock() - pieces.seconds_compiling - start, []
    for piece, count in (pieces.runs - runs).items():
        own, source = pieces.seconds[piece] - seconds[piece], Source(piece.code.co_filename, piece.lines[0])
        steps.append(
            Step(piece.label, "", own, [Line(source, f"ran {count:,} time{'s' * (count != 1)}", own, False, [])])
        )
    return ProfileOfPieces(name, steps, 0, total, 0, None, 1, pieces)
