"""Calls of NumPy's native routines from inside the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tracer.ir.dims import Shape
from tracer.ir.graph import DType, TensorType, Value
from tracer.tracing.dispatch import implements
from tracer.tracing.trace import current
from tracer.tracing.values import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The functions, and the names of the methods, whose graphs call a routine and so do not export.
WITH_ROUTINE: set[Any] = set()


def implements_with_routine(*functions: Any) -> Callable[[_Function], _Function]:
    WITH_ROUTINE.update(functions)
    return implements(*functions)


def run_routine(
    name: str, function: Callable[..., Any], operands: Sequence[Tensor], *results: tuple[DType, Shape]
) -> Sequence[Value]:
    """`function` returns an array, or a tuple of them, of the dtypes and shapes in `results`."""

    def listed(*arrays: Any) -> list[Any]:
        returned = function(*arrays)
        return list(returned) if isinstance(returned, tuple) else [returned]

    return current().routine(listed, [x.value for x in operands], [TensorType(*type) for type in results], name)
