"""A profile as a table, as heat on the page, and as a Chrome trace."""

from __future__ import annotations

import json
import linecache
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracer.backends.replacing import write_text
from tracer.ir.graph import Source
from tracer.viewer.description import clipped
from tracer.viewer.timing import Span, Timing

if TYPE_CHECKING:
    from tracer.compiler.pipeline import Compiled
    from tracer.viewer.comparison import Comparison

_MOST_STEPS, _MOST_LINES, _WIDEST_CODE = 20, 12, 48


@dataclass
class Line:
    """A statement inside a kernel, or all of another node."""

    _source: Source | None
    what: str
    seconds: float
    _calls_python: bool
    _spans: list[Span]

    @property
    def place(self) -> str:
        return f"{os.path.basename(self._source.file)}:{self._source.line}" if self._source else ""

    @property
    def code(self) -> str:
        text = linecache.getline(self._source.file, self._source.line).strip() if self._source else ""
        return clipped(text, _WIDEST_CODE)


@dataclass
class Step:
    """A node that onnxruntime runs."""

    name: str
    provider: str
    seconds: float
    lines: list[Line]


def duration(seconds: float) -> str:
    unit, name = next((pair for pair in [(1, "s"), (1e-3, "ms")] if seconds >= 0.9995 * pair[0]), (1e-6, "µs"))
    return f"{seconds / unit:.3g} {name}" if seconds >= 1e-7 else "0 µs"


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The lines of a table. The first two columns are numbers, and are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        cells = (cell.rjust(n) if k < 2 else cell.ljust(n) for k, (cell, n) in enumerate(zip(row, widths)) if n)
        yield ("  " + "  ".join(cells)).rstrip()


@dataclass(repr=False)
class Profile:
    """Where a call spends its time. Print it, or `save` it. All times are in seconds, for one call.

    Nodes are timed by onnxruntime's profiler, and statements by sampling, so a short one may be missing. What is fused
    has one time, under the line of its costliest operation. A function with breaks has a step for each compiled piece,
    and the rest of its time under "Python". Compiling is left out.

    Attributes:
        name: The function's name.
        numpy_seconds: The time of the undecorated function, or None if it was not timed.
        calls: How many calls were timed.
        phases: The parts of a call, as a dict whose keys are text to show.
        steps: The nodes that onnxruntime ran. Each has a `name`, a `provider`, `seconds` and `lines`. A line has
            `seconds`, `what` it computes, its `place` in a file, and its `code`.

    Example:
        >>> profile = tracer.function(lambda x: np.exp(x).sum()).profile(np.ones(100_000))
        >>> profile.seconds > 0
        True
        >>> profile.save("heat.html")
    """

    name: str
    steps: list[Step]
    _before: float
    _inside: float
    _after: float
    numpy_seconds: float | None
    calls: int

    @property
    def seconds(self) -> float:
        """The time of the whole call."""
        return self._before + self._inside + self._after

    def _times(self, seconds: float) -> list[str]:
        return [duration(seconds), f"{seconds / self.seconds:.0%}"]

    def _comparison(self) -> Comparison:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page with each line's time on it, the Chrome trace or the table, as the name's ending says.

        Args:
            path: A file whose name ends in `.html`, `.json` or `.txt`.

        Raises:
            ValueError: It ends otherwise.
        """
        match Path(path).suffix.lower():
            case ".html" | ".htm":
                self._comparison().save(path)
            case ".json":
                self.save_trace(path)
            case ".txt":
                write_text(path, f"{self}\n")
            case _:
                raise ValueError(f"a profile is saved as .html, .json or .txt, and {Path(path).name!r} is none of them")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a typical call for `chrome://tracing` or Perfetto. A statement's steps in a loop are shown as one.

        Args:
            path: The file.
        """
        events: list[dict[str, Any]] = []

        def add(name: str, kind: str, start: float, seconds: float, **args: str) -> float:
            times = {"ts": start * 1e6, "dur": seconds * 1e6}
            events.append({"name": name, "cat": kind, "ph": "X", "pid": 0, "tid": 0, **times, "args": args})
            return start + seconds

        add(self.name, "call", 0, self.seconds)
        moment = add("guards", "phase", 0, self._before)
        for step in self.steps:
            inner, moment = moment, add(step.name, "node", moment, step.seconds, provider=step.provider)
            for line in step.lines:
                inner = add(line.what, "statement", inner, line.seconds, line=line.place, code=line.code)
        add("results", "phase", self._before + self._inside, self._after)
        write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}))


@dataclass(repr=False)
class ProfileOfGraph(Profile):
    """The times of a function that is compiled whole, by node and by statement."""

    _compiled: Compiled
    _parameters: Collection[str]

    @property
    def phases(self) -> dict[str, float]:
        """The parts of a call, which add up to `seconds`."""
        lines = [line for step in self.steps for line in step.lines]
        in_python = sum(line.seconds for line in lines if line._calls_python)
        copying = sum(line.seconds for line in lines if line.what == "a copy")
        in_nodes = sum(step.seconds for step in self.steps)
        # Standard operators run in segments, between which Python is called.
        is_hybrid = self._compiled.executable.program is None and "callback" in self._compiled.optimized.op_counts()
        between = max(0.0, self._inside - in_nodes)
        return {
            "guards, and converting arguments": self._before,
            "computing": in_nodes - in_python - copying,
            "calls into Python": in_python + between * is_hybrid,
            "copies, and building the results": self._after + copying,
            "entering onnxruntime, and allocating": between * (not is_hybrid),
        }

    def _rows(self) -> Iterator[list[str]]:
        steps = sorted(self.steps, key=lambda step: -step.seconds)
        for step in steps[:_MOST_STEPS]:
            lines = sorted(step.lines, key=lambda x: -x.seconds)
            provider = step.provider.removesuffix("ExecutionProvider")
            if len(lines) > 1:
                yield [*self._times(step.seconds), step.name, provider, "", "", ""]
            for line in lines[:_MOST_LINES]:
                head = ["", ""] if len(lines) > 1 else [step.name.partition(" (")[0], provider]
                yield [*self._times(line.seconds), *head, line.place, line.code, line.what]
            if rest := lines[_MOST_LINES:]:
                yield [*self._times(sum(x.seconds for x in rest)), "", "", "", "", f"{len(rest)} more statements"]
        if others := steps[_MOST_STEPS:]:
            yield [*self._times(sum(x.seconds for x in others)), f"{len(others)} more", "", "", "", ""]

    def __str__(self) -> str:
        numpy = "Plain NumPy was not timed, since the function writes to a file."
        if self.numpy_seconds is not None:
            ratio = self.numpy_seconds / self.seconds
            numpy = f"Plain NumPy takes {duration(self.numpy_seconds)}, {ratio:.3g}x as long."
        once = ", ".join(f"{phase} {duration(seconds)}" for phase, seconds in self._compiled.seconds.items())
        phases = [[*self._times(seconds), phase] for phase, seconds in self.phases.items()]
        table = [["time", "share", "node", "provider", "line", "code", "what"], *self._rows()]
        head = f"{self.name} takes {duration(self.seconds)} (the median of {self.calls:,} calls). {numpy}"
        return "\n".join([head, f"Once: {once}.", "", "Each call:", *aligned(phases), "", "By node:", *aligned(table)])

    __repr__ = __str__

    def _comparison(self) -> Comparison:
        from tracer.viewer.comparison import compare_compiled

        spans = [span for step in self.steps for line in step.lines for span in line._spans]
        others = {
            "guards, and converting arguments": self._before,
            "entering onnxruntime, and allocating": self._inside - sum(span.seconds for span in spans),
            "building the results": self._after,
        }
        return compare_compiled(self._compiled, self._parameters, Timing(spans, others))
