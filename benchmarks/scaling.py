"""How time and memory grow with the data and with the nodes, and what symbolic sizes cost. Memory needs Linux.

Tables go to standard output as Markdown.
"""

import argparse
import copy
import ctypes
import functools
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import report
from timing import PROGRAMS, SAMPLING_SECONDS, multiply_add
from workloads import ARRAY, LOOP

import tracer

ROUNDS, LONGEST_FIXED = 5, 32
# Programs whose work is in proportion to the length of their first argument.
LINEAR = ["gelu", "softmax", "laplacian", "kmeans_step", "tridiagonal"]


def _median(function: Callable[..., Any], arguments: Sequence[Any], writes: bool) -> float:
    samples, deadline = [], time.perf_counter() + SAMPLING_SECONDS
    while len(samples) < 3 or time.perf_counter() < deadline:
        given = copy.deepcopy(arguments) if writes else arguments
        start = time.perf_counter()
        function(*given)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def _declared(x: Any) -> tracer.Spec | None:
    if not isinstance(x, np.ndarray):
        return None
    return tracer.Spec(tuple(f"n{size}" if size > LONGEST_FIXED else size for size in x.shape), x.dtype)


def symbolic() -> Iterator[str]:
    rows, ratios = [], []
    for name in [*ARRAY, *LOOP]:
        program = PROGRAMS[name]
        arguments = program.make_arguments()
        signatures = None, [_declared(x) for x in arguments]
        both = [tracer.function(program.function, strict=True, input_signature=each) for each in signatures]
        rounds = [[_median(f, arguments, program.writes) for f in both] for _ in range(ROUNDS)]
        fixed, free = map(statistics.median, zip(*rounds))
        ratios.append(free / fixed)
        rows.append([name, report.duration(fixed), report.duration(free), f"{free / fixed:.2f}"])
    yield f"## Every size above {LONGEST_FIXED} symbolic"
    mean = ["**geometric mean**", "", "", f"{statistics.geometric_mean(ratios):.2f}"]
    yield report.table(["program", "fixed", "symbolic", "ratio"], [*rows, mean])


def _megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[1]) / 1024


def _with_peak(action: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and how far the process's memory rose on the way."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    return action(), _megabytes("VmHWM") - before


def _in_a_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def _one_size(name: str, factor: int, engine: str) -> tuple[float, float, float]:
    """Seconds, the megabytes at the peak of the first run, and those of the results."""
    program = PROGRAMS[name]
    given = program.make_arguments()
    arguments = [np.concatenate([x] * factor) if np.shape(x)[:1] == given[0].shape[:1] else x for x in given]
    function = program.function
    if engine == "tracer":
        function = tracer.function(function, strict=True)
        function.get_concrete_function(*arguments)
    # Memory that the process has freed, but kept, would hide what the call takes.
    ctypes.CDLL(None).malloc_trim(0)
    result, peak = _with_peak(functools.partial(function, *arguments))
    size = np.asarray(result).nbytes / 2**20
    del result
    return _median(function, arguments, program.writes), peak, size


def data() -> Iterator[str]:
    rows = []
    for name in LINEAR:
        sizes = [_in_a_fresh_process(_one_size, name, factor, "tracer") for factor in (1, 10, 100)]
        rows.append([name, *(f"{report.duration(t)}, {peak:.0f} MB ({size:.0f})" for t, peak, size in sizes)])
    yield "## Ten times the data: time, and peak memory (that of the results)"
    yield report.table(["program", "1x", "10x", "100x"], rows)


def memory() -> Iterator[str]:
    rows = []
    for name in ("distances", "gravity", "softmax", "attention"):
        (_, theirs, size), (_, ours, _) = (_in_a_fresh_process(_one_size, name, 1, e) for e in ("numpy", "tracer"))
        rows.append([name, *(f"{megabytes:.1f} MB" for megabytes in (size, ours, theirs))])
    yield "## Peak memory of a call"
    yield report.table(["program", "results", "tracer", "NumPy"], rows)


def chain(x: np.ndarray, steps: str) -> np.ndarray:
    for step in map(ord, steps):
        x = x * 1.0001 + step
    return x


def layers(x: np.ndarray, steps: str) -> np.ndarray:
    for step in map(ord, steps[::4]):
        x = np.tanh(x @ x.T @ x + step)
        x = x - x.mean(axis=0)
    return x


def writes(x: np.ndarray, steps: str) -> np.ndarray:
    for step in map(ord, steps[::3]):
        x[step % 40] += x[step % 37] * 0.001
    return x


def _one_graph(function: Callable[..., Any], count: int) -> tuple[int, float, float, float]:
    """The nodes, the seconds and the peak megabytes of compiling, and the seconds of a call."""
    tracer.function(multiply_add)(np.ones(3), np.ones(3))
    # A loop over a string is unrolled, where one over a long tuple would stay a loop.
    steps, x = "".join(map(chr, range(count))), np.full((40, 50), 0.01)
    compiled, start = tracer.function(lambda x: function(x, steps), strict=True), time.perf_counter()
    concrete, peak = _with_peak(lambda: compiled.get_concrete_function(x))
    return len(concrete.traced.nodes), time.perf_counter() - start, peak, _median(compiled, [x], True)


def nodes() -> Iterator[str]:
    rows = []
    for function in (chain, layers, writes):
        for count in (300, 3000):
            traced, compiling, peak, call = _in_a_fresh_process(_one_graph, function, count)
            cells = report.duration(compiling), f"{peak:.0f} MB", report.duration(call)
            rows.append([function.__name__, f"{traced:,}", *cells])
    yield "## Ten times the nodes"
    yield report.table(["program", "nodes", "compiling", "its peak memory", "a call"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (symbolic, data, nodes, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().parts
    # Code compiled by an earlier run would flatter the times.
    os.environ["TRACER_CACHE_MB"] = "0"
    print(report.machine(["numpy", "tracer"]))
    for text in (text for name in chosen for text in parts[name]()):
        print(f"\n{text}", flush=True)


if __name__ == "__main__":
    main()
