"""Runs NumPy's routines on the pool's threads, each on some of the rows. NumPy lets go of the GIL while it works."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable

import numpy as np

from tracer.backends.kernels.rewrite.fourier import TRANSFORMS
from tracer.backends.runtime.library import library
from tracer.backends.runtime.sorting import write_stable_order
from tracer.ir.graph import Array, Node
from tracer.ir.primitives.routines import WRITERS

_SORTS = ("sort", "argsort", "partition", "argpartition")
_FEWEST_ELEMENTS, _TASKS_PER_THREAD = 1 << 15, 2


def writer(node: Node) -> Callable[..., None]:
    """A function that runs a routine. It takes the routine's operands, and then the arrays to fill with its results."""
    is_stable_order = node.op == "argsort" and node.attrs.get("kind", "stable") == "stable"
    routine = write_stable_order if is_stable_order else WRITERS[node.op]
    quietly = np.errstate(all="ignore")(functools.partial(routine, **node.attrs))

    def write(*arrays: Array) -> None:
        # Ctrl-C can come after `errstate` has set NumPy's state and before its `try`, so only a copy gets that state.
        contextvars.copy_context().run(quietly, *arrays)

    if node.op not in (*_SORTS, *TRANSFORMS):
        return write
    rank = min(node.inputs[0].ndim, node.output.ndim) - (node.op in ("fft", "ifft"))
    others = [axis for axis in range(rank) if axis != node.attrs["axis"]]

    def write_in_parts(source: Array, *rest: Array) -> None:
        *options, target = rest
        most = _TASKS_PER_THREAD * library().launcher.pool.threads if source.size >= _FEWEST_ELEMENTS else 0
        if most <= _TASKS_PER_THREAD:
            return write(source, *rest)
        axis = max(others, key=lambda axis: min(source.shape[axis], most))
        parts = zip(*(np.array_split(x, min(source.shape[axis], most), axis) for x in (source, target)))
        _on_threads([functools.partial(write, given, *options, wanted) for given, wanted in parts])

    return write_in_parts if others else write


def _on_threads(jobs: list[Callable[[], None]]) -> None:
    finished, errors = set[int](), list[BaseException]()

    def run(number: int) -> None:
        try:
            jobs[number]()
            finished.add(number)
        except BaseException as error:
            errors.append(error)

    library().launcher.pool.run(run, len(jobs))
    if errors:
        raise errors[0]
    # Only a signal's handler can raise outside the `try`, and ctypes then swallows the exception.
    if len(finished) < len(jobs):
        raise KeyboardInterrupt
