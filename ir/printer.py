"""Writes a graph as text that `parser` reads back. docs/ir.md describes the format."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import Array, Graph, Node, TensorType, Value
from tracer.ir.primitives.complex_parts import to_pairs

# Text of this and every earlier version has to parse. tests/stored/ has some of each.
FORMAT_VERSION = 1
_LONGEST_READABLE_CONSTANT = 64


def to_text(graph: Graph) -> str:
    """Writes a graph as text, as `str(graph)` does.

    Args:
        graph: The graph to write.

    Returns:
        Text in the format of docs/ir.md, which `tracer.ir.parse` reads back.

    Example:
        >>> from tracer import ir
        >>> graph = ir.parse('graph "f"(%x: int64[2]) { %y: int64[2] = negative(%x) return(%y) }')
        >>> print(ir.to_text(graph).strip())
        tracer-ir 1
        graph "f"(%x: int64[2]) {
          %y: int64[2] = negative(%x)
          return(%y)
        }
    """
    return _Printer().text(graph)


# `str(graph)` is its text. That is set here, so that the graph need not import its printer.
Graph.__str__ = to_text  # type: ignore[assignment]


def _quoted(text: str) -> str:
    return json.dumps(text)


def _array(array: Array) -> str:
    type = TensorType(array.dtype, array.shape)
    # A complex number is written as its two parts.
    array = to_pairs(array) if array.dtype.kind == "c" else array
    if array.size <= _LONGEST_READABLE_CONSTANT:
        with np.printoptions(legacy=False):
            texts = [str(element).lower() for element in array.flat]
        # "nan" stands for one bit pattern, and a float32 that is read by way of a float64 may round to its neighbour.
        if array.dtype.kind != "f" or np.array([*map(float, texts)], array.dtype).tobytes() == array.tobytes():
            return f"{type} {{{', '.join(texts)}}}"
    little = array.astype(array.dtype.newbyteorder("<"))
    return f"{type} {_quoted(base64.b64encode(little.tobytes()).decode())}"


def _attribute(attr: Any) -> str:
    if isinstance(attr, tuple):
        return f"[{', '.join(map(_attribute, attr))}]"
    if isinstance(attr, np.ndarray):
        return _array(attr)
    return _quoted(attr) if isinstance(attr, str) else str(attr)


def _declared_symbols(graph: Graph) -> list[Symbol]:
    found = set(dims.symbols(*(dim for value in graph.inputs for dim in value.shape)))
    for node in graph.walk():
        found |= node.symbols() | ({node.defines} if node.defines else set())
    return sorted(found, key=lambda symbol: (symbol.depth, symbol.name))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._unnamed = 0
        self._files: dict[str, str] = {}

    def text(self, graph: Graph) -> str:
        body = self._graph(graph, f"graph {_quoted(graph.name)}", "")
        head = [f"tracer-ir {FORMAT_VERSION}"]
        head += [f"file {alias} = {_quoted(path)}" for path, alias in self._files.items()]
        for symbol in _declared_symbols(graph):
            low, high = ("" if end is None else f" {end}" for end in (symbol.low, symbol.high))
            head.append(f"symbol {symbol.name} ={low} ..{high}")
        return "\n".join([*head, *body])

    def _graph(self, graph: Graph, title: str, indent: str) -> list[str]:
        lines = [f"{indent}{title}({self._declare(graph.inputs)}) {{"]
        for node in graph.nodes:
            lines.append(f"{indent}  {self._node(node)}")
            for region in node.regions:
                lines += self._graph(region, "region", indent + "    ")
        return [*lines, f"{indent}  return({', '.join(map(self._use, graph.outputs))})", f"{indent}}}"]

    def _node(self, node: Node) -> str:
        arguments = [*map(self._use, node.inputs), *(f"{k}={_attribute(v)}" for k, v in node.attrs.items())]
        text = f"{node.op}({', '.join(arguments)})"
        if node.outputs:
            text = f"{self._declare(node.outputs)} = {text}"
        return f"{text}  @ {self._file(node.source.file)}:{node.source.line}" if node.source else text

    def _file(self, path: str) -> str:
        if path not in self._files:
            alias = re.sub(r"\W|^(?=\d)|^$", "_", os.path.splitext(os.path.basename(path))[0], flags=re.ASCII)
            while alias in self._files.values():
                alias += "_"
            self._files[path] = alias
        return self._files[path]

    def _declare(self, values: Sequence[Value]) -> str:
        for value in values:
            name = value.name
            while name is None or name in self._taken:
                name, self._unnamed = str(self._unnamed), self._unnamed + 1
            self._taken.add(name)
            self._names[value] = "%" + (name if re.fullmatch(r"[\w.]+", name, re.ASCII) else _quoted(name))
        return ", ".join(f"{self._names[value]}: {value.type}" for value in values)

    def _use(self, value: Value) -> str:
        return self._names.get(value, "%<undefined>")
