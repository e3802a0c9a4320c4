"""Times workloads.py, fields.py and everyday.py with NumPy, tracer and whichever peers are installed.

The suite `gpu` times the whole-array programs on CUDA, beside CuPy, PyTorch and JAX.

Tables go to standard output as Markdown, and progress to standard error.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import everyday
import fields
import gpu
import report
from chart import chart
from derivatives import DERIVATIVES, DIFFERENTIATORS
from engines import ENGINES, PEERS, Engine
from timing import SMALL_CALL, Failure, Timing, Worker, check, left_by
from training import NETWORKS, TRAINERS
from workloads import ARRAY, LOOP

SUITES = {
    "call": [SMALL_CALL],
    "array": list(ARRAY),
    "loop": list(LOOP),
    "fields": [*fields.ARRAY, *fields.LOOP],
    "everyday": [*everyday.ARRAY, *everyday.LOOP],
}
# What NumPy cannot run: the heading, the programs, and tracer with the peer that it is checked against.
CONTESTS = {
    "derivatives": ("Derivatives", DERIVATIVES, DIFFERENTIATORS),
    "training": ("A training step", NETWORKS, TRAINERS),
}
ALL_SUITES = [*SUITES, *CONTESTS, "gpu"]
ROUNDS = 5
HEADINGS = {"array": "Whole-array programs", "loop": "Loops", "fields": "Other fields", "everyday": "Everyday programs"}


def parse_arguments() -> argparse.Namespace:
    modules = [*ENGINES, "cupy"]
    installed = [name for name in modules if gpu.is_installed(name)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--suites",
        nargs="+",
        choices=ALL_SUITES,
        help="default: all, unless programs are named. Whole-array programs that are named narrow the suite gpu.",
    )
    parser.add_argument(
        "--programs",
        nargs="+",
        choices=[name for suite in HEADINGS for name in SUITES[suite]],
        default=[],
        metavar="NAME",
        help="%(choices)s",
    )
    parser.add_argument("--engines", nargs="+", choices=modules, default=installed, help="NumPy always runs")
    parser.add_argument(
        "--limit",
        type=float,
        default=15,
        metavar="SECONDS",
        help="a peer's time for each program, compiling included (default: %(default)s)",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the speed-ups, as SVG")
    arguments = parser.parse_args()
    if missing := [name for name in arguments.engines if name not in installed]:
        parser.error(f"not installed: {', '.join(missing)}")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"there is no folder {arguments.chart.parent} for the chart")
    return arguments


def _summary(rounds: Sequence[Timing]) -> Timing:
    return Timing(statistics.median(each.median for each in rounds), rounds[0].first_call)


def measure(
    engines: Sequence[str], programs: Sequence[str], limit_seconds: float, known: Mapping[str, Engine] = ENGINES
) -> tuple[report.Timings, dict[tuple[str, str], str]]:
    """Each engine's timings, and the reason for each that it lacks."""
    timings: report.Timings = {engine: {} for engine in engines}
    reasons: dict[tuple[str, str], str] = {}
    with contextlib.ExitStack() as stack:
        workers = {
            stack.enter_context(contextlib.closing(Worker(prepare, limit_seconds if engine in PEERS else None))): engine
            for engine in engines
            for prepare in known[engine].variants.values()
        }
        for name in programs:
            print(name, file=sys.stderr)
            wanted, rounds = left_by(name), {worker: list[Timing]() for worker in workers}
            # The engines take turns, so that a busy moment of the machine does not fall on just one.
            for worker in [*workers] * ROUNDS:
                try:
                    if worker in rounds:
                        rounds[worker].append(worker.measure(name, wanted))
                except Failure as failure:
                    reasons.setdefault((workers[worker], name), str(failure))
                    del rounds[worker]
            for worker, taken in rounds.items():
                timing = _summary(taken)
                best = timings[workers[worker]]
                best[name] = min(timing, best.get(name, timing))
    return timings, {(engine, name): why for (engine, name), why in reasons.items() if name not in timings[engine]}


def contest_sections(suite: str, engines: Sequence[str]) -> tuple[list[str], bool]:
    """A contest's part of the report, and whether tracer failed in it. Its first call is checked against the peer's."""
    heading, programs, rivals = CONTESTS[suite]
    timings: report.Timings = {engine: {} for engine in rivals if engine in engines}
    reasons: dict[tuple[str, str], str] = {}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(contextlib.closing(Worker(rivals[name][1], None))) for name in timings}
        for name in programs:
            print(name, file=sys.stderr)
            rounds, firsts = {engine: list[Timing]() for engine in workers}, {}
            for engine in [*reversed(workers)] * ROUNDS:
                try:
                    if engine in rounds:
                        timing, (first, _) = workers[engine].run(name)
                        check(firsts.setdefault(engine, first), next(iter(firsts.values())), "the peer's")
                        rounds[engine].append(timing)
                except Failure as failure:
                    reasons[engine, name] = str(failure)
                    del rounds[engine]
            for engine, taken in rounds.items():
                timings[engine][name] = _summary(taken)
    table = report.contest(timings, programs, {engine: title for engine, (title, _) in rivals.items()})
    sections = [f"## {heading}: median time (first call, compiling included)", table] if timings else []
    sections += [f"- {rivals[engine][0]}, {name}: {why}" for (engine, name), why in reasons.items()]
    return sections, any(engine not in PEERS for engine, _ in reasons)


def gpu_sections(
    modules: Sequence[str], programs: Sequence[str], limit_seconds: float, device: str = "cuda"
) -> tuple[list[str], bool]:
    """The GPU suite's part of the report, and whether tracer failed in it."""
    if device == "cuda" and (why := gpu.why_no_cuda()):
        return ["## GPU", f"CUDA cannot be used here, so nothing was timed on a GPU. {why}"], False
    known = gpu.engines_on(device)
    engines = [name for name in known if gpu.module_of(name) in ("numpy", *modules)]
    absent = ", ".join(engine.title for name, engine in known.items() if not gpu.is_installed(name))
    timings, reasons = measure(engines, programs, limit_seconds, known)
    leads = {name: report.lead(timings, programs, name) for name in engines if gpu.module_of(name) == "tracer"}
    sections = [
        f"## On {gpu.device_name() if device == 'cuda' else device}: median time (speed-up over NumPy on the host)",
        f"Arguments and results stay on the device. {report.machine(engines, known)}",
        absent and f"Not installed, so skipped: {absent}.",
        report.speeds(timings, programs, known),
        *(f"{known[name].title}. {lead}" for name, lead in leads.items() if lead),
        "First call, compiling included:",
        report.first_calls(timings, programs, known),
        *(["Why there are dashes:", report.failures(reasons, known)] if reasons else []),
    ]
    return sections, any(engine not in PEERS for engine, _ in reasons)


def main() -> int:
    arguments = parse_arguments()
    engines = [name for name in ENGINES if name == "numpy" or name in arguments.engines]
    whole_suites = arguments.suites or ([] if arguments.programs else ALL_SUITES)
    chosen = {
        suite: [name for name in names if suite in whole_suites or name in arguments.programs]
        for suite, names in SUITES.items()
    }
    with tempfile.TemporaryDirectory() as cache:
        # Code compiled by an earlier run would flatter the first calls.
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{cache}/torch", TRACER_CACHE_MB="0")
        os.environ.update(CUPY_CACHE_DIR=f"{cache}/cupy", CUDA_CACHE_PATH=f"{cache}/cuda")
        timings, reasons = measure(engines, [name for names in chosen.values() for name in names], arguments.limit)
        contests = [contest_sections(suite, engines) for suite in CONTESTS if suite in whole_suites]
        on_gpu, has_failed_on_gpu = [], False
        if "gpu" in whole_suites:
            named = [name for name in ARRAY if name in arguments.programs]
            on_gpu, has_failed_on_gpu = gpu_sections(arguments.engines, named or list(ARRAY), arguments.limit)

    sections = [report.machine(engines)]
    groups = {heading: chosen[suite] for suite, heading in HEADINGS.items() if chosen[suite]}
    for heading, programs in groups.items():
        sections += [f"## {heading}: median time (speed-up over NumPy)", report.speeds(timings, programs)]
        sections += [
            report.lead(timings, programs),
            "First call, compiling included:",
            report.first_calls(timings, programs),
        ]
    # The limit knows arithmetic on arrays, and nothing of sorts, draws or lists.
    measured = (name for programs in groups.values() for name in programs if name not in SUITES["everyday"])
    if ours := [name for name in measured if name in timings.get("tracer", {})]:
        import limits

        least = {name: limits.limit(name) for name in ours}
        heading = f"## Distance from the machine's limit ({limits.peak_flops() / 1e9:.0f} float32 GFLOP/s)"
        sections += [heading, report.distances(timings["tracer"], least)]
    if chosen["call"]:
        sections += ["## A call on 8-element arrays", report.small_calls(timings)]
    sections += [section for own, _ in contests for section in own]
    if reasons:
        sections += ["## Why there are dashes", report.failures(reasons)]
    print(*filter(None, sections + on_gpu), sep="\n\n")
    if arguments.chart:
        # With the everyday programs the picture would be too tall for the README, so it has them only on their own.
        drawn = {heading: names for heading, names in groups.items() if heading != HEADINGS["everyday"]} or groups
        arguments.chart.write_text(chart(timings, drawn))
    return int(
        has_failed_on_gpu
        or any(has_failed for _, has_failed in contests)
        or any(engine not in PEERS for engine, _ in reasons)
    )


if __name__ == "__main__":
    sys.exit(main())
