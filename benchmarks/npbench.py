"""Checks and times NPBench's NumPy programs, unmodified, under `tracer.function(strict=True)`.

NPBench (github.com/spcl/npbench) is not part of this project: give the path of a checkout. Its ports for numba and
JAX are timed beside, where those are installed. Tables go to standard output as Markdown.
"""

import argparse
import copy
import importlib.util
import json
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import report
from timing import SAMPLING_SECONDS, SETTLING_SECONDS, Failure, Timing, time_limit

# The suffixes of the files that each engine runs. The fastest counts.
PORTS = {"numpy": ["numpy"], "tracer": ["numpy"], "numba": ["numba_n", "numba_np"], "jax": ["jax", "jax_lib"]}
ROUNDS, LONG_SECONDS = 3, 1.5
# A result may stray this many times as far as NumPy's own does when the inputs move by their last bit.
SENSITIVITY = 16


class Benchmark(NamedTuple):
    checkout: Path
    name: str

    @property
    def info(self) -> dict[str, Any]:
        return json.loads((self.checkout / "bench_info" / f"{self.name}.json").read_text("utf-8"))["benchmark"]

    def module(self, suffix: str = "") -> Any:
        name = "_".join(filter(None, [self.info["module_name"], suffix]))
        path = self.checkout / "npbench" / "benchmarks" / self.info["relative_path"] / f"{name}.py"
        if not path.exists():
            return None
        spec = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def arguments(self, preset: str) -> list[Any]:
        values = dict(self.info["parameters"][preset])
        if start := self.info.get("init"):
            made = getattr(self.module(), start["func_name"])(*(values[name] for name in start["input_args"]))
            values.update(zip(start["output_args"], made if len(start["output_args"]) > 1 else [made]))
        return [values[name] for name in self.info["input_args"]]


def _left_by(function: Callable[..., Any], arguments: list[Any]) -> list[Any]:
    """Every result, and then every argument."""
    arguments = copy.deepcopy(arguments)
    result = function(*arguments)
    return [*(result if isinstance(result, tuple) else [result]), *arguments]


def _perturbed(arguments: list[Any], amount: float | None) -> list[Any]:
    """Floats move by `amount` of their size, or with None by their last bit. Unsorted integers are shuffled."""
    random = np.random.default_rng(0)

    def moved(x: Any) -> Any:
        array = np.asarray(x)
        if array.dtype.kind not in "fc":
            is_data = amount and array.ndim and (np.diff(array.ravel().astype(int)) < 0).any()
            return random.permutation(array) if is_data else x
        noise = random.random(array.shape, np.float32) - np.float32(0.5)
        step = amount * (np.abs(array).max() or 1) if amount else 2 * np.finfo(array.dtype).eps * array
        changed = (array + step * noise).astype(array.dtype)
        return changed if isinstance(x, np.ndarray) else type(x)(changed)

    return [moved(x) for x in arguments]


def _distance(got: Any, wanted: Any) -> float:
    """The largest difference, as a share of the largest element. Infinite where anything but a float differs."""
    a, b = np.asarray(got), np.asarray(wanted)
    if type(got) is not type(wanted) or (a.dtype, a.shape) != (b.dtype, b.shape):
        return np.inf
    if np.array_equal(a, b):
        return 0
    finite = np.isfinite(b)
    if b.dtype.kind not in "fc" or not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return np.inf
    return float(
        np.nan_to_num(np.abs(a - b)[finite].max(initial=0) / np.abs(b[finite]).max(initial=1e-300), nan=np.inf)
    )


def _compare(compiled: Callable[..., Any], plain: Callable[..., Any], arguments: list[Any], wanted: list[Any]) -> None:
    got, nudged = _left_by(compiled, arguments), None
    for position, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        distance = _distance(ours, theirs)
        if distance and (distance == np.inf or distance > np.finfo(np.asarray(theirs).dtype).eps ** 0.75):
            nudged = nudged or _left_by(plain, _perturbed(arguments, None))
            if not distance <= SENSITIVITY * _distance(nudged[position], theirs) < np.inf:
                raise Failure(f"value {position} of its results and arguments differs from NumPy's by {distance:.1e}")


def _check(compiled: Callable[..., Any], plain: Callable[..., Any], arguments: list[Any], wanted: list[Any]) -> None:
    """On NPBench's inputs, and on the most perturbed ones that the program can still take."""
    _compare(compiled, plain, arguments, wanted)
    for amount in (1e-2, 1e-4, 1e-6, 1e-9, 1e-12):
        others = _perturbed(arguments, amount)
        try:
            left = _left_by(plain, others)
        except np.linalg.LinAlgError:
            continue
        if all(x is None or np.isfinite(x).all() or not np.isfinite(y).all() for x, y in zip(left, wanted)):
            return _compare(compiled, plain, others, left)
    raise Failure("no perturbed inputs give finite results")


def _sampler(
    engine: str, function: Callable[..., Any], arguments: list[Any], written: list[bool]
) -> Callable[[], float]:
    """Times one call. As in NPBench, copying the arguments, to JAX's own arrays too, is not timed."""
    finish: Callable[[Any], Any] = lambda result: result  # noqa: E731
    if engine == "jax":
        import jax

        arguments = [jax.numpy.array(x) if isinstance(x, np.ndarray) else x for x in arguments]
        finish = jax.block_until_ready

    def sample() -> float:
        given = finish([x.copy() if is_written else x for x, is_written in zip(arguments, written)])
        start = time.perf_counter()
        finish(function(*given))
        return time.perf_counter() - start

    return sample


def _prepared(benchmark: Benchmark, engine: str, suffix: str) -> Callable[..., Any] | None:
    if engine == "jax":
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    function = getattr(benchmark.module(suffix), benchmark.info["func_name"], None)
    if engine == "numba" and hasattr(function, "enable_caching"):
        function.enable_caching()
    return importlib.import_module("tracer").function(function, strict=True) if engine == "tracer" else function


def _round(sample: Callable[[], float]) -> float:
    time.sleep(SETTLING_SECONDS)
    deadline, samples = time.perf_counter() + SAMPLING_SECONDS, [sample()]
    while time.perf_counter() < deadline:
        samples.append(sample())
    return statistics.median(samples)


def _measure(benchmark: Benchmark, preset: str, options: argparse.Namespace) -> Iterator[tuple[str, Timing | str]]:
    arguments, plain = benchmark.arguments(preset), _prepared(benchmark, "numpy", "numpy")
    wanted = _left_by(plain, arguments)
    written = [not np.array_equal(x, y) for x, y in zip(arguments, wanted[-len(arguments) :])]
    runs: list[tuple[str, Callable[[], float], float, list[float]]] = []
    for engine, suffix in [(name, port) for name in options.engines for port in PORTS[name]]:
        try:
            with time_limit(options.limit if engine in ("numba", "jax") else None):
                if (function := _prepared(benchmark, engine, suffix)) is None:
                    continue
                sample = _sampler(engine, function, arguments, written)
                first_call = 0.0 if engine == "numpy" else sample()
            if engine == "tracer" and not options.unchecked:
                _check(function, plain, arguments, wanted)
            runs.append((engine, sample, first_call, []))
        except Exception as error:
            yield engine, _headline(error)
    # The engines take turns, so that a busy moment of the machine does not fall on just one.
    for run in runs * ROUNDS:
        engine, sample, _, rounds = run
        try:
            if run in runs and sum(rounds) < LONG_SECONDS:
                rounds.append(_round(sample))
        except Exception as error:
            runs.remove(run)
            yield engine, _headline(error)
    yield from ((engine, Timing(statistics.median(rounds), first)) for engine, _, first, rounds in runs)


def _headline(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _serve(benchmark: Benchmark, preset: str, options: argparse.Namespace, connection: Connection) -> None:
    warnings.simplefilter("ignore")
    connection.send(list(_measure(benchmark, preset, options)))


def _in_a_process(benchmark: Benchmark, preset: str, options: argparse.Namespace) -> list[tuple[str, Timing | str]]:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=_serve, args=(benchmark, preset, options, far))
    process.start()
    far.close()
    try:
        return near.recv()
    except EOFError:
        return [(engine, "its process died") for engine in options.engines]
    finally:
        process.kill()
        process.join()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    installed = [name for name in PORTS if importlib.util.find_spec(name)]
    parser.add_argument("checkout", type=Path, help="the folder that holds NPBench's bench_info/")
    parser.add_argument("--presets", nargs="+", choices=["S", "M", "L", "paper"], default=["S", "M"])
    parser.add_argument("--programs", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--engines", nargs="+", choices=installed, default=installed, help="NumPy always runs")
    parser.add_argument("--limit", type=float, default=120, metavar="SECONDS", help="for a peer's first call")
    parser.add_argument("--unchecked", action="store_true", help="only time, without comparing results")
    options = parser.parse_args()
    known = sorted(path.stem for path in (options.checkout / "bench_info").glob("*.json"))
    if not known:
        parser.error(f"{options.checkout} has no bench_info/*.json, so it is not a checkout of NPBench")
    if unknown := sorted(set(options.programs or ()) - set(known)):
        parser.error(f"NPBench has no program named {', '.join(unknown)}")
    options.programs = options.programs or known
    options.engines = [name for name in PORTS if name == "numpy" or name in options.engines]
    return options


def main() -> int:
    options, failed = parse_arguments(), False
    # Code compiled by an earlier run would flatter the first calls.
    os.environ["TRACER_CACHE_MB"] = "0"
    print(report.machine(options.engines))
    for preset in options.presets:
        timings: report.Timings = {engine: {} for engine in options.engines}
        reasons: dict[tuple[str, str], str] = {}
        for name in options.programs:
            for engine, outcome in _in_a_process(Benchmark(options.checkout, name), preset, options):
                if isinstance(outcome, str):
                    reasons[engine, name] = outcome
                else:
                    timings[engine][name] = min(outcome, timings[engine].get(name, outcome))
            seconds = (f"{engine} {each[name].median:.3g} s" for engine, each in timings.items() if name in each)
            print(preset, name, *seconds, reasons.get(("tracer", name), ""), file=sys.stderr)
        reasons = {(engine, name): why for (engine, name), why in reasons.items() if name not in timings[engine]}
        print(f"\n## Preset {preset}: median time (speed-up over NumPy)\n\n{report.speeds(timings, options.programs)}")
        if lead := report.lead(timings, options.programs):
            print(f"\n{lead}")
        if "tracer" in timings and not options.unchecked:
            print(f"\n{len(timings['tracer'])} of {len(options.programs)} are right under `strict=True`.")
        if reasons:
            print(f"\n{report.failures(reasons)}", flush=True)
        failed |= any(engine == "tracer" for engine, _ in reasons)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
