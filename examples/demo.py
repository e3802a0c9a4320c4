"""Three uses of `tracer.function`: run NumPy code faster, look at its graph, and export it to ONNX."""

import inspect
import statistics
import tempfile
import textwrap
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

import tracer


@tracer.function
def similarity(points: np.ndarray) -> np.ndarray:
    squares = (points[:, None] - points[None]) ** 2
    return np.exp(-squares.sum(axis=-1) / 2)


@tracer.function
def wasteful(x: np.ndarray) -> np.ndarray:
    scale = np.sqrt(tracer.constant(2.0) * 8)  # known beforehand
    _unused = np.cos(x)
    return np.tanh(x * 1) * scale + np.tanh(x)  # the same tanh twice


def show(heading: str, text: object) -> None:
    print(f"{heading}\n\n{textwrap.indent(str(text).strip(), '    ')}\n")


def median_milliseconds(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=9)) * 1e3


def run_faster(points: np.ndarray) -> None:
    show("1. Decorate a NumPy function", inspect.getsource(similarity.python_function))
    first_call = timeit.timeit(lambda: similarity(points), number=1) * 1e3
    np.testing.assert_allclose(similarity(points), similarity.python_function(points), rtol=1e-12)
    plain = median_milliseconds(lambda: similarity.python_function(points))
    compiled = median_milliseconds(lambda: similarity(points))
    show(
        f"On {len(points)} points it gives NumPy's answer, {plain / compiled:.1f}x as fast:",
        f"NumPy  {plain:6.1f} ms\ntracer {compiled:6.1f} ms (the first call, which compiles, took {first_call:.0f} ms)",
    )


def look_at_graphs() -> None:
    show("2. Look at what the passes do", inspect.getsource(wasteful.python_function))
    concrete = wasteful.get_concrete_function(tracer.Spec((4, 3), np.float64))
    show(f"Traced, {len(concrete.traced.nodes)} nodes:", concrete.traced)
    show(f"Optimized, {len(concrete.optimized.nodes)} nodes:", concrete.optimized)


def export(points: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "similarity.onnx")
        similarity.export(path, points, dynamic={"points": {0: "n"}})
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        size = path.stat().st_size
    (result,) = session.run(None, {"points": points})
    wanted = similarity.python_function(points)
    np.testing.assert_allclose(result, wanted, rtol=1e-12)
    ends = [f"{end.name}: {end.type} {end.shape}" for end in (*session.get_inputs(), *session.get_outputs())]
    show("3. Export standard ONNX", f"{path.name}, {size} bytes\n{' -> '.join(ends)}")
    print(f"Plain onnxruntime runs the file, and differs from NumPy by at most {np.abs(result - wanted).max():.1e}.")


def main() -> None:
    points = np.random.default_rng(0).random((1000, 8))
    run_faster(points)
    look_at_graphs()
    export(points[:100])


if __name__ == "__main__":
    main()
