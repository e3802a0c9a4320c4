"""Timings as Markdown."""

import importlib.metadata
import os
import platform
import re
import statistics
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from engines import ENGINES, PEERS, Engine
from timing import SMALL_CALL, Timing

Timings = dict[str, dict[str, Timing]]  # by engine, then by program
DASH, _SHOWN = "-", 6


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def duration(seconds: float | None) -> str:
    if seconds is None:
        return DASH
    unit, name = next((pair for pair in [(1, "s"), (1e-3, "ms")] if seconds >= 0.9995 * pair[0]), (1e-6, "µs"))
    return f"{seconds / unit:.3g} {name}"


def _mean(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f}x" if ratios else DASH


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text("utf-8")) if info.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def _version(name: str) -> str:
    """A module's distribution may be named for its build, as `onnxruntime-gpu` and `cupy-cuda13x` are."""
    try:
        return f"{name} {importlib.metadata.version(name)}"
    except importlib.metadata.PackageNotFoundError:
        builds = importlib.metadata.packages_distributions().get(name)
        return _version(builds[0]) if builds else name


def machine(engines: Iterable[str], known: Mapping[str, Engine] = ENGINES) -> str:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = dict.fromkeys(name for engine in engines for name in known[engine].distributions)
    versions = ", ".join(map(_version, packages))
    return f"{_processor()}, {cores} cores, {platform.system()}. Python {platform.python_version()}, {versions}."


def speeds(timings: Timings, programs: Sequence[str], known: Mapping[str, Engine] = ENGINES) -> str:
    columns = {
        known[engine].title: {name: timing.median for name, timing in measured.items() if name in programs}
        for engine, measured in timings.items()
    }
    peers = [columns[known[peer].title] for peer in PEERS if peer in timings]
    if len(peers) > 1:
        columns["best peer"] = {
            name: min(times) for name in programs if (times := [peer[name] for peer in peers if name in peer])
        }
    numpy = columns.pop(known["numpy"].title)
    ratios = [{name: numpy[name] / column[name] for name in column.keys() & numpy} for column in columns.values()]
    rows = []
    for name in programs:
        cells = (
            f"{duration(column[name])} ({ratio[name]:.2f}x)" if name in ratio else DASH
            for column, ratio in zip(columns.values(), ratios)
        )
        rows.append([name, duration(numpy.get(name)), *cells])
    rows.append(["**geometric mean**", "", *(_mean(list(ratio.values())) for ratio in ratios)])
    if any(len(ratio) < len(programs) for ratio in ratios):
        padded = (_mean([ratio.get(name, 1.0) for name in programs]) for ratio in ratios)
        rows.append(["**with a dash as 1x**", "", *padded])
    return table(["program", known["numpy"].title, *columns], rows)


def lead(timings: Timings, programs: Sequence[str], ours: str = "tracer") -> str:
    """tracer against the fastest other way to run each program, which may be NumPy itself."""
    peers = [timings[peer] for peer in ("numpy", *PEERS) if peer in timings]
    ratios = {
        name: min(times) / timing.median
        for name, timing in timings.get(ours, {}).items()
        if name in programs and (times := [peer[name].median for peer in peers if name in peer])
    }
    if not ratios:
        return ""
    least = ", ".join(f"{name} {ratios[name]:.2f}x" for name in sorted(ratios, key=ratios.__getitem__)[:_SHOWN])
    mean = _mean([*ratios.values()])
    return f"Speed-up over the best of NumPy and the peers: {mean} in {len(ratios)} programs. Least: {least}."


def distances(timings: dict[str, Timing], limits: Mapping[str, tuple[float, float | None]]) -> str:
    rows = []
    for name, (memory, arithmetic) in limits.items():
        taken = timings[name].median
        distance = DASH if arithmetic is None else f"{taken / max(memory, arithmetic):.1f}x"
        rows.append([name, *map(duration, (taken, memory, arithmetic)), distance])
    return table(["program", "tracer", "memory", "arithmetic", "distance"], rows)


def first_calls(timings: Timings, programs: Sequence[str], known: Mapping[str, Engine] = ENGINES) -> str:
    columns = {engine: column for engine, column in timings.items() if engine != "numpy"}
    rows = [
        [name, *(duration(column[name].first_call) if name in column else DASH for column in columns.values())]
        for name in programs
    ]
    seconds = ([column[name].first_call for name in programs if name in column] for column in columns.values())
    rows.append(["**geometric mean**", *(duration(statistics.geometric_mean(x)) if x else DASH for x in seconds)])
    return table(["program", *(known[engine].title for engine in columns)], rows)


def small_calls(timings: Timings) -> str:
    cells = (duration(column[SMALL_CALL].median) if SMALL_CALL in column else DASH for column in timings.values())
    return table(["program", *(ENGINES[engine].title for engine in timings)], [["`a * b + 1`", *cells]])


def contest(timings: Timings, programs: Iterable[str], titles: Mapping[str, str]) -> str:
    def cell(timing: Timing | None) -> str:
        return f"{duration(timing.median)} ({duration(timing.first_call)})" if timing else DASH

    rows = ([name, *(cell(column.get(name)) for column in timings.values())] for name in programs)
    return table(["program", *(titles[engine] for engine in timings)], rows)


def failures(reasons: dict[tuple[str, str], str], known: Mapping[str, Engine] = ENGINES) -> str:
    # An engine that cannot use the device says the same of every program.
    alike: dict[tuple[str, str], list[str]] = {}
    for (engine, name), reason in reasons.items():
        alike.setdefault((known[engine].title, textwrap.shorten(reason, 100)), []).append(name)
    return "\n".join(f"- {who}, {', '.join(names)}: {reason}" for (who, reason), names in alike.items())
