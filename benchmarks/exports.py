"""Exported files in plain onnxruntime, against NumPy and the decorated call, all on one thread.

    python benchmarks/exports.py [program ...]
    pip install torch transformers onnxscript && python benchmarks/exports.py --gpt2

Each file is exported at a small size with free axes, and is checked and timed at a larger one. The engines take turns,
and each time is a median. With `--gpt2`, the file of examples/gpt2.py stands beside that of `torch.onnx.export`.
"""

import os

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TRACER_NUM_THREADS"], "1")

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from export_programs import PROGRAMS

import tracer
from tracer.backends.native import library_path

TURNS, CALLS_IN_A_TURN = 15, 5
# A standard `Loop` takes microseconds for each step, which is what native files are for.
SCALAR_LOOPS = ("kalman", "biquad")


def session(path: Path, native: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if native:
        options.register_custom_ops_library(str(library_path(path)))
    return onnxruntime.InferenceSession(path, options)


def milliseconds(calls: Sequence[Callable[[], object]]) -> list[float]:
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(TURNS):
        for call, own in zip(calls, samples):
            # The first call brings this engine's memory back into the caches.
            call()
            for _ in range(CALLS_IN_A_TURN):
                start = time.perf_counter()
                call()
                own.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(own) for own in samples]


def measure(name: str, folder: Path) -> list[float]:
    """The times of NumPy, the standard file, the native file and the decorated call."""
    program = PROGRAMS[name]
    function, args = tracer.function(program.function, strict=True), program.make(program.timed)
    wanted, runs = program.function(*args), []
    for native in (False, True):
        path = folder / f"{name}_{native}.onnx"
        function.export(path, *program.make(program.example), dynamic=program.dynamic, native=native)
        loaded = session(path, native)
        feeds = {value.name: x for value, x in zip(loaded.get_inputs(), args)}
        for got, want in zip(loaded.run(None, feeds), wanted.values() if isinstance(wanted, dict) else [wanted]):
            # The logarithm of a faint frequency magnifies the rounding of a float32 FFT.
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * abs(want).max())
        runs.append(lambda loaded=loaded, feeds=feeds: loaded.run(None, feeds))
    return milliseconds([lambda: program.function(*args), *runs, lambda: function(*args)])


def programs(names: Sequence[str], folder: Path) -> None:
    print("| Program | NumPy, ms | Standard file | Native file | Native over decorated time |\n|---|--:|--:|--:|--:|")
    rows = {}
    for name in names:
        plain, standard, native, decorated = measure(name, folder)
        row = rows[name] = plain / standard, plain / native, native / decorated
        print(f"| `{name}` | {plain:.2f} | {row[0]:.2f}x | {row[1]:.1f}x | {row[2]:.2f} |", flush=True)
    standards = [row[0] for name, row in rows.items() if name not in SCALAR_LOOPS] or [1.0]
    means = map(statistics.geometric_mean, [standards, *list(zip(*rows.values()))[1:]])
    print("| Geometric mean | | {:.2f}x, without the two loops | {:.1f}x | {:.2f} |".format(*means))


def gpt2(folder: Path) -> None:
    import torch
    import transformers

    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import gpt2 as example

    class LastLogits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModelForCausalLM.from_pretrained(example.REPOSITORY)

        def forward(self, tokens: Any) -> Any:
            return self.model(tokens[None], use_cache=False, logits_to_keep=1).logits[0, 0]

    paths = folder / "tracer.onnx", folder / "torch.onnx"
    network = LastLogits().eval()
    config = example.Config(*(getattr(network.model.config, field) for field in example.Config._fields))
    example.export(config, {name: x.numpy() for name, x in network.model.transformer.state_dict().items()}, paths[0])
    count = torch.export.Dim("count", max=1024)
    torch.onnx.export(network, (torch.arange(3),), paths[1], dynamic_shapes=[{0: count}], verbose=False)
    ours, theirs = map(session, paths)
    print("Nodes:", *(f"{x.stem} {len(onnx.load(x, load_external_data=False).graph.node)}" for x in paths))
    for length in (1, 16, 128):
        feeds = {"tokens": np.arange(length) * 7 + 100}
        np.testing.assert_allclose(ours.run(None, feeds)[0], theirs.run(None, feeds)[0], atol=1e-2)
        a, b = milliseconds([lambda feeds=feeds, x=x: x.run(None, feeds) for x in (ours, theirs)])
        print(f"{length} tokens: tracer {a:.1f} ms with its cache, torch {b:.1f} ms without one, ratio {a / b:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("programs", nargs="*", metavar="program", help=", ".join(PROGRAMS))
    parser.add_argument("--gpt2", action="store_true")
    given = parser.parse_args()
    if unknown := set(given.programs) - PROGRAMS.keys():
        parser.error(f"there is no program {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        gpt2(Path(folder)) if given.gpt2 else programs(given.programs or list(PROGRAMS), Path(folder))


if __name__ == "__main__":
    main()
