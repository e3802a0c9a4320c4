"""Our optimizer against onnxslim, on ONNX files: nodes left, agreement with the original, and time.

    pip install onnxslim
    python benchmarks/onnx_models.py model.onnx ...

Each tool reads the file, optimizes it and writes the result, with its default settings and no check of outputs. They
take turns in one process, after a turn each that is not timed.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

from tracer.backends.models import optimize_model, read_model, write_model
from tracer.backends.models.checking import check


def with_tracer(source: Path, target: Path) -> None:
    write_model(optimize_model(read_model(source)).model, target)


def with_onnxslim(source: Path, target: Path) -> None:
    import onnxslim

    with contextlib.redirect_stdout(io.StringIO()):
        onnxslim.slim(str(source), str(target))


TOOLS = {"tracer": with_tracer, "onnxslim": with_onnxslim}


def node_count(path: Path) -> int:
    return sum(1 for _ in read_model(path).graph.all_nodes())


def measure(source: Path, folder: Path, repeats: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in TOOLS}
    for _ in range(repeats + 1):
        for name, tool in TOOLS.items():
            start = time.perf_counter()
            tool(source, folder / f"{name}.onnx")
            seconds[name].append(time.perf_counter() - start)
    for name in TOOLS:
        result = folder / f"{name}.onnx"
        outcome, detail = check(source, read_model(source), read_model(result))
        cells = [
            source.name,
            name,
            node_count(source),
            node_count(result),
            f"{statistics.median(seconds[name][1:]):.2f}",
        ]
        print("|", " | ".join(map(str, cells)), f"| {outcome.name.lower()}: {detail} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=5, help="timed turns, of which the median is shown")
    given = parser.parse_args()
    print("| Model | Tool | Nodes before | Nodes after | Seconds | Outputs |\n|---|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        for source in given.models:
            measure(source, Path(folder), max(1, given.repeats))


if __name__ == "__main__":
    main()
