"""Runs a graph that has complex values on a back end that has none, by handing over pairs of floats."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.ir.dims import Shape
from tracer.ir.graph import Array, Graph, Node, Value
from tracer.ir.passes.builtin.complex_parts import is_complex
from tracer.ir.primitives.complex_parts import from_pairs, to_pairs

_Run = Callable[..., Sequence[Array]]


def _as_pairs(values: Sequence[Value], arrays: Iterable[Any]) -> list[Any]:
    return [to_pairs(np.asarray(x, value.dtype)) if is_complex(value) else x for value, x in zip(values, arrays)]


def _as_complex(values: Sequence[Value], arrays: Iterable[Array]) -> list[Array]:
    return [from_pairs(x) if is_complex(value) else x for value, x in zip(values, arrays)]


def paired_strides(graph: Graph, strides: Mapping[int, Shape]) -> dict[int, Shape]:
    """A stride that is a symbol is read from the array of pairs itself."""
    return {
        position: (*(2 * step if isinstance(step, int) else step for step in steps), 1)
        if is_complex(graph.inputs[position])
        else steps
        for position, steps in strides.items()
    }


def _host_of_pairs(node: Node, host: _Run) -> _Run:
    return lambda *operands: _as_pairs(node.outputs, host(*_as_complex(node.inputs, operands)))


def on_pairs(graph: Graph, run: _Run) -> _Run:
    """Runs `graph`, given a function that runs `split_complex(graph)`."""
    callbacks = [node for node in graph.walk() if node.op == "callback"]
    converted = {node.attrs["slot"]: node for node in callbacks if any(map(is_complex, node.inputs + node.outputs))}

    def run_complex(*arguments: Any) -> list[Array]:
        tables = [
            [_host_of_pairs(converted[slot], host) if slot in converted else host for slot, host in enumerate(hosts)]
            for hosts in arguments[len(graph.inputs) :]
        ]
        return _as_complex(graph.outputs, run(*_as_pairs(graph.inputs, arguments), *tables))

    return run_complex
