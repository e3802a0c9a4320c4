"""Gathers times from onnxruntime's profiler. Sessions that are loaded while a `Profiler` is active report to it."""

from __future__ import annotations

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tracer.ir.graph import Node

_SUFFIX = "_kernel_time"
# Their time is that of the nodes inside them.
_CONTAINERS = ("Loop", "If", "Scan")


class Part(NamedTuple):
    """Something that takes time. `weight` is its share of the onnxruntime node that it lies in, in any unit."""

    text: str
    nodes: Sequence[Node] = ()
    weight: float = 1
    calls_python: bool = False


class Measured(NamedTuple):
    """A node of onnxruntime's, and its time over all the runs that were profiled."""

    name: str
    provider: str
    seconds: float
    parts: Sequence[Part]


class Report(NamedTuple):
    """`end` stops a session's profiler and gives its file. `parts` tells what its nodes are, by name."""

    end: Callable[[], str]
    parts: Callable[[], Mapping[str, Sequence[Part]]]


@dataclass
class Profiler:
    folder: str
    reports: list[Report] = field(default_factory=list)
    # Called when the runs are over.
    stops: list[Callable[[], None]] = field(default_factory=list)
    _events: list[list[dict[str, Any]]] = field(default_factory=list)

    def prefix(self) -> str:
        return os.path.join(self.folder, f"session{len(self.reports)}")

    def end_events(self) -> None:
        """Later runs are only sampled."""
        for report in self.reports[len(self._events) :]:
            events = json.loads(Path(report.end()).read_bytes().decode(errors="replace"), strict=False)
            self._events.append([e for e in events if e.get("cat") == "Node" and e["name"].endswith(_SUFFIX)])

    def measured(self) -> list[Measured]:
        found = []
        for report, events in zip(self.reports, self._events):
            parts, seconds = report.parts(), defaultdict[tuple[str, str, str], float](float)
            for event in (event for event in events if event["args"]["op_name"] not in _CONTAINERS):
                # It counts whole microseconds, rounded down.
                key = event["name"].removesuffix(_SUFFIX), event["args"]["op_name"], event["args"]["provider"]
                seconds[key] += (event["dur"] + 0.5) * 1e-6
            found += [Measured(n, provider, t, parts.get(n) or [Part(op)]) for (n, op, provider), t in seconds.items()]
        return found


_active: ContextVar[Profiler | None] = ContextVar("profiler", default=None)
active = _active.get


@contextmanager
def profiling() -> Iterator[Profiler]:
    with tempfile.TemporaryDirectory() as folder:
        token = _active.set(profiler := Profiler(folder))
        try:
            yield profiler
        finally:
            _active.reset(token)
            for stop in profiler.stops:
                stop()
            profiler.end_events()
