"""Calls of NumPy's and SciPy's native routines from inside the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import Tensor, TracedArray, new_array
from tracer.ir.dims import Shape
from tracer.ir.graph import Array, DType, TensorType, Value


def listed(results: object) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def run_routine(
    name: str, function: Callable[..., Any], operands: Sequence[Tensor], *results: tuple[DType, Shape]
) -> Sequence[Value]:
    """Adds a node that calls `function` on the real arrays at run time.

    `function` returns an array, or a tuple of them, with the dtypes and shapes in `results`.
    """
    values, types = [x.value for x in operands], [TensorType(*type) for type in results]
    return current().routine(lambda *arrays: listed(function(*arrays)), values, types, name)


def run_native(op: str, what: str, operands: Sequence[Value], **attrs: Any) -> Sequence[Value]:
    """Adds a `special` or `lapack` node, which calls the compiled function `what`. Constant results are folded."""
    trace = current()
    values = trace.node(op, *operands, what=what, **attrs).outputs
    known = [trace.evaluate(value, through_loops=False) for value in values]
    if all(array is not None for array in known):
        return [trace.constant(array) for array in known]
    if is_exported():
        refuse(f"{what} has no form in standard ONNX operators")
    return values


def is_exported() -> bool:
    """Whether the trace is for a file, which has no guards."""
    return not getattr(current(), "has_guards", True)


def counted(function: Callable[..., Any], position: int, room: Callable[..., int]) -> Callable[..., Any]:
    """Wraps a routine whose result at `position` is a vector with a length that depends on the data.

    The wrapper pads that vector with zeros to `room(*operands)` elements, and returns its true length as an extra
    result.
    """

    def padded(*arrays: Array) -> tuple[Any, ...]:
        results = listed(function(*arrays))
        count = len(results[position])
        results[position] = np.pad(results[position], (0, room(*arrays) - count))
        return (*results, np.int64(count))

    return padded


def trimmed(vector: Value, count: Value) -> TracedArray:
    """Undoes the padding of `counted`."""
    return new_array(current().slice_axis(vector, 0, 0, sizes.bind(count, 0, vector.shape[0])))
