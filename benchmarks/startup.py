"""Times a new process from its launch to its first result, with tracer and with jax.jit, each with its disk cache.

Also what importing adds to NumPy's import. Tables go to standard output as Markdown.
"""

import argparse
import importlib.util
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import report
from engines import ENGINES
from workloads import ARRAY

ROUNDS = 7
FIRST_RESULT = """
from engines import ENGINES
from workloads import ARRAY
function, make_arguments = ARRAY[{program!r}]
(prepare,) = ENGINES[{engine!r}].variants.values()
prepare(function)(*make_arguments())
"""
IMPORTS = {"tracer": ["import tracer", "from tracer import function"], "jax": ["import jax"]}
Seconds = tuple[float, float]  # by the clock, and of the processor


def launch(code: str, cache: Path, byte_code: Path) -> Seconds:
    """Up to the end of `code`: the process does not tidy up."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | {
        "PYTHONPYCACHEPREFIX": str(byte_code),
        "TRACER_CACHE_DIR": str(cache / "tracer"),
        "TRACER_CACHE_MB": "",
        "JAX_COMPILATION_CACHE_DIR": str(cache / "jax"),
        # By default JAX keeps only what took a second to compile.
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, "-c", f"{code}\nimport os\nos._exit(0)"]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, env=environment, cwd=Path(__file__).parent)
    elapsed, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def medians(codes: list[str], rounds: int, cache: Path, byte_code: Path) -> list[Seconds]:
    """They take turns, after a round that fills the caches."""
    _, *taken = ([launch(code, cache, byte_code) for code in codes] for _ in range(1 + rounds))
    return [(statistics.median(s[0] for s in own), statistics.median(s[1] for s in own)) for own in zip(*taken)]


def shown(seconds: Seconds) -> str:
    return f"{seconds[0] * 1000:.0f} ({seconds[1] * 1000:.0f})"


def print_row(*cells: str, is_header: bool = False) -> None:
    print(f"| {' | '.join(cells)} |" + f"\n| --- |{' ---: |' * (len(cells) - 1)}" * is_header, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=ARRAY, default=list(ARRAY), metavar="NAME", help="%(choices)s")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=ROUNDS, metavar="COUNT")
    arguments = parser.parse_args()
    engines = [name for name in IMPORTS if importlib.util.find_spec(name)]
    print(report.machine(["numpy", *engines]))
    with tempfile.TemporaryDirectory() as temporary:
        folder, byte_code = Path(temporary), Path(temporary, "byte_code")
        print("\n## Added to NumPy's import: milliseconds (of the processor)\n")
        print_row("Statement", "Time", is_header=True)
        statements = [statement for engine in engines for statement in IMPORTS[engine]]
        codes = [f"import numpy\n{statement}" for statement in ["", *statements]]
        alone, *others = medians(codes, arguments.rounds, folder, byte_code)
        for statement, seconds in zip(statements, others):
            print_row(f"`{statement}`", shown((seconds[0] - alone[0], seconds[1] - alone[1])))

        print("\n## Launch to first result: milliseconds (of the processor)\n")
        titles = [f"{ENGINES[engine].title}, {state}" for state in ("cold", "warm") for engine in engines]
        print_row("Program", *titles, "NumPy", is_header=True)
        for number, program in enumerate(arguments.programs):
            codes = [FIRST_RESULT.format(program=program, engine=engine) for engine in [*engines, "numpy"]]
            if not number:
                # Only the machine code is to be cold, not the byte code.
                for code in codes:
                    launch(code, folder, byte_code)
            cold = [launch(code, folder / program, byte_code) for code in codes[:-1]]
            if empty := [engine for engine in engines if not any((folder / program).glob(f"{engine}/*"))]:
                sys.exit(f"{' and '.join(empty)} cached nothing for {program}")
            print_row(program, *map(shown, cold + medians(codes, arguments.rounds, folder / program, byte_code)))


if __name__ == "__main__":
    main()
