"""Serves a kernel's calls into Python."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.backends.errors import RunError
from tracer.backends.runtime.routines import writer
from tracer.ir.graph import Node
from tracer.ir.primitives.routines import WRITERS

# All of the address space as one buffer, since making a ctypes object for each array would cost more than the call.
# It starts one word in, since a buffer cannot start at the null address.
_ORIGIN = 8
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 8 * 8)).from_address(_ORIGIN)).cast("B")
_WORDS = _MEMORY.cast("q")

Callback = Callable[[Sequence[Callable[..., Any]], int], None]


def callback(node: Node) -> Callback:
    """Wraps a node as a function that a kernel can call, with a table of its buffers' addresses and sizes."""
    scope: dict[str, Any] = {"ndarray": np.ndarray, "memory": _MEMORY, "words": _WORDS, "shape": np.shape}
    scope["mismatch"] = lambda: RunError(f"{node.attrs['what']} gave a result of another shape than when it was traced")
    arrays, position = [], 0
    for number, value in enumerate((*node.inputs, *node.outputs)):
        sizes = "".join(f"words[table + {position + 1 + axis}], " for axis in range(value.ndim))
        arrays.append(f"ndarray(({sizes}), dtype{number}, memory, words[table + {position}] - {_ORIGIN})")
        scope[f"dtype{number}"], position = value.dtype, position + 1 + value.ndim
    lines = ["def call(hosts, table):", f"table = (table - {_ORIGIN}) // 8"]
    if node.op in WRITERS:
        scope["write"] = writer(node)
        lines.append(f"write({', '.join(arrays)})")
    else:
        # Copies, since a host may keep them, and the kernel's memory will not outlive this call.
        copies = ", ".join(array + ".copy()" * (not node.attrs.get("borrows")) for array in arrays[: len(node.inputs)])
        lines.append(f"results = hosts[{node.attrs['slot']:d}]({copies})")
        for number, (value, array) in enumerate(zip(node.outputs, arrays[len(node.inputs) :])):
            lines.append(f"target = {array}")
            lines += [f"if shape(results[{number}]) != target.shape: raise mismatch()"] * bool(value.shape)
            lines.append(f"target[()] = results[{number}]")
    exec("\n    ".join(lines), scope)
    made: Callback = scope["call"]
    return made


def serving(callbacks: Sequence[Callback], hosts: Sequence[Callable[..., Any]]) -> Callable[[int, int], None]:
    runs_again = False

    def serve(number: int, table: int) -> None:
        nonlocal runs_again
        try:
            # A call that is to run again in Python must not first land its state, as an interrupted one does.
            if not runs_again:
                callbacks[number](hosts, table)
        except RunError:
            runs_again = True
            # The word before the table points to a flag, which tells the kernel to undo its writes.
            _WORDS[(_WORDS[(table - _ORIGIN) // 8 - 1] - _ORIGIN) // 8] = 1
            raise

    return serve
