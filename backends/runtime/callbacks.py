"""Serves a kernel's calls into Python."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.ir.graph import Array, Node


class Callback:
    def __init__(self, node: Node) -> None:
        self._slot, self._what, self._operands = node.attrs["slot"], node.attrs["what"], len(node.inputs)
        self._types = [(value.dtype, value.ndim) for value in (*node.inputs, *node.outputs)]
        self._table = ctypes.c_int64 * sum(1 + rank for _, rank in self._types)

    def __call__(self, hosts: Sequence[Callable[..., Any]], address: int) -> None:
        words, position = self._table.from_address(address), 0
        arrays: list[Array] = []
        for dtype, rank in self._types:
            shape = words[position + 1 : position + 1 + rank]
            memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(words[position])
            arrays.append(np.ndarray(shape, dtype, memoryview(memory)))
            position += 1 + rank
        # Copies, since the kernel's memory will not outlive this call.
        results = hosts[self._slot](*(array.copy() for array in arrays[: self._operands]))
        for target, result in zip(arrays[self._operands :], results):
            if np.shape(result) != target.shape:
                raise RunError(f"{self._what} gave the shape {np.shape(result)}, where {target.shape} was traced")
            target[...] = result


def serving(callbacks: Sequence[Callback], hosts: Sequence[Callable[..., Any]]) -> Callable[[int, int], None]:
    return lambda number, address: callbacks[number](hosts, address)
