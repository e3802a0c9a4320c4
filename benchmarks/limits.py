"""The least time that this machine could take for a program: to move its data, or to do its arithmetic."""

import copy
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from timing import PROGRAMS, SAMPLING_SECONDS, SETTLING_SECONDS

import tracer
from tracer.backends.kernels import costs
from tracer.ir import Graph
from tracer.ir.primitives import ELEMENTWISE, family

_FOLDING = family("reduction") | family("search") | family("scan")
_MATRIX_SIDE = 1536


class Limit(NamedTuple):
    """Seconds. The arithmetic is unknown where the data decide how long a loop runs."""

    memory: float
    arithmetic: float | None


def _quickest(function: Callable[..., Any], *arguments: Any) -> float:
    samples = []
    for _ in range(3):
        time.sleep(SETTLING_SECONDS)
        deadline = time.perf_counter() + SAMPLING_SECONDS
        while (start := time.perf_counter()) < deadline:
            function(*arguments)
            samples.append(time.perf_counter() - start)
    return min(samples)


@functools.cache
def peak_flops() -> float:
    """In float32, as NumPy's matrix product reaches it."""
    a, b = np.ones((2, _MATRIX_SIDE, _MATRIX_SIDE), np.float32)
    return 2 * _MATRIX_SIDE**3 / _quickest(np.matmul, a, b)


@tracer.function(strict=True)
def _read(rows: np.ndarray) -> np.ndarray:
    return (rows[0] ^ rows[1] ^ rows[2] ^ rows[3]).sum()


def _operations(graph: Graph) -> float | None:
    """As float32 additions: a float64 one counts twice, and a division or an `exp` as the compiler weighs it."""
    sizes, total, pending = costs.Sizes({}), 0.0, [(graph, 1)]
    while pending:
        region, runs = pending.pop()
        for node in region.nodes:
            if node.op == "while":
                return None
            if node.op == "for":
                pending.append((node.regions[0], runs * sizes(node.attrs["count"])))
            elif node.op == "matmul":
                total += runs * sizes(node.inputs[0].size * node.output.shape[-1]) * node.output.dtype.itemsize / 2
            elif node.op in ELEMENTWISE | _FOLDING:
                elements = max(sizes(x.size) for x in node.inputs)
                is_short_power = node.op == "power" and node.inputs[1].op == "constant"
                cost = costs.operation("sqrt" if is_short_power else node.op)
                total += runs * elements * cost * node.inputs[-1].dtype.itemsize / 4
    return total


def limit(name: str) -> Limit:
    program = PROGRAMS[name]
    compiled, arguments = tracer.function(program.function, strict=True), program.make_arguments()
    graph, result = compiled.get_concrete_function(*arguments).optimized, compiled(*copy.deepcopy(arguments))
    size = sum(np.asarray(x).nbytes for x in (*arguments, *(result if isinstance(result, tuple) else [result])))
    operations = _operations(graph)
    memory = _quickest(_read, np.ones((4, size // 32 + 2), np.int64))
    return Limit(memory, None if operations is None else operations / peak_flops())
