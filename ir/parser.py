"""Reads the text form of a graph."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import DTYPES, Array, Graph, IRError, Node, Source, TensorType, Value
from tracer.ir.primitives.complex_parts import part_dtype
from tracer.ir.printer import FORMAT_VERSION
from tracer.ir.verifier import verify

_T = TypeVar("_T")
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"#.*|(tracer-ir|%(?:[\w.]+|{_STRING})|{_STRING}|\d+(?:\.\d+)?(?:e[+-]?\d+)?|\w+|//|\.\.|\S)")


def parse(text: str) -> Graph:
    """Reads a graph from its text, and verifies it.

    Args:
        text: What `str(graph)` gave, in this release or an earlier one. docs/ir.md specifies the format.

    Returns:
        The graph.

    Raises:
        IRError: The text is malformed or of a later version, or its graph is not well formed.

    Example:
        >>> from tracer import ir
        >>> ir.parse('graph "f"(%x: int64[2]) { %y: int64[2] = negative(%x) return(%y) }')
        <Graph f: 1 inputs, 1 nodes, 1 outputs>
    """
    parser = _Parser(text)
    try:
        graph = parser.document()
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise IRError(f"line {parser.line}: {error}") from None
    verify(graph)
    return graph


class _Parser:
    def __init__(self, text: str) -> None:
        lines = enumerate(text.removeprefix("\ufeff").split("\n"), 1)
        tokens = [(str(token), number) for number, line in lines for token in _TOKEN.findall(line) if token]
        self._tokens = tokens[::-1]
        self._values: dict[str, Value] = {}
        self._symbols: dict[str, Symbol] = {}
        self._files: dict[str, str] = {}
        self.line = 1

    def _peek(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def _next(self) -> str:
        if not self._tokens:
            raise IRError("the text ends too soon")
        token, self.line = self._tokens.pop()
        return token

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._next())

    def _expect(self, token: str) -> None:
        if (found := self._next()) != token:
            raise IRError(f"expected {token!r}, found {found!r}")

    def _list(self, brackets: str, item: Callable[[], _T]) -> list[_T]:
        self._expect(brackets[0])
        items: list[_T] = []
        while not self._accept(brackets[1]):
            if items:
                self._expect(",")
            items.append(item())
        return items

    def _lookup(self, table: dict[str, _T], what: str) -> _T:
        if (name := self._next()) not in table:
            raise IRError(f"{name!r} is not {what}")
        return table[name]

    def _string(self) -> str:
        if not (token := self._next()).startswith('"'):
            raise IRError(f"expected a quoted string, found {token!r}")
        return str(json.loads(token))

    def document(self) -> Graph:
        if self._accept("tracer-ir") and (version := self._next()) != str(FORMAT_VERSION):
            raise IRError(f"this release reads format {FORMAT_VERSION}, not format {version}; upgrade numpy-tracer")
        while self._peek() in ("file", "symbol"):
            kind, name = self._next(), self._next()
            self._expect("=")
            if kind == "file":
                self._files[name] = self._string()
            else:
                self._symbols[name] = self._symbol(name)
        self._expect("graph")
        graph = self._graph(self._string())
        if self._tokens:
            raise IRError(f"unexpected {self._next()!r} after the graph")
        return graph

    def _symbol(self, name: str) -> Symbol:
        low = None if self._peek() == ".." else self._dim()
        self._expect("..")
        return Symbol(name, low, self._dim() if self._tokens and self._tokens[-1][1] == self.line else None)

    def _graph(self, name: str) -> Graph:
        graph = Graph(self._list("()", self._declaration), name=name)
        self._expect("{")
        while not self._accept("return"):
            graph.nodes.append(self._node())
        graph.outputs = self._list("()", self._use)
        self._expect("}")
        return graph

    def _use(self) -> Value:
        return self._lookup(self._values, "a defined value")

    def _declaration(self) -> Value:
        token = self._next()
        if token in self._values or not token.startswith("%") or token == "%":
            raise IRError(f"expected the name of a new value, found {token!r}")
        self._expect(":")
        name = json.loads(token[1:]) if token.startswith('%"') else token[1:]
        self._values[token] = Value(self._type(), None if name.isdigit() else name)
        return self._values[token]

    def _type(self) -> TensorType:
        dtype = self._lookup(DTYPES, "a dtype")
        if [token for token, _ in self._tokens[-3:]] == ["]", "*", "["]:
            del self._tokens[-3:]
            return TensorType(dtype, is_stack=True)
        return TensorType(dtype, tuple(self._list("[]", self._dim)))

    def _node(self) -> Node:
        outputs: list[Value] = []
        while self._peek().startswith("%"):
            outputs.append(self._declaration())
            if not self._accept(","):
                self._expect("=")
        node = Node(self._next(), (), outputs=tuple(outputs))
        self._list("()", lambda: self._argument(node))
        if self._accept("@"):
            file = self._lookup(self._files, "a declared file")
            self._expect(":")
            node.source = Source(file, int(self._next()))
        while self._accept("region"):
            node.regions += (self._graph("region"),)
        for value in outputs:
            value.node = node
        return node

    def _argument(self, node: Node) -> None:
        if self._peek().startswith("%"):
            node.inputs += (self._use(),)
            return
        name = self._next()
        self._expect("=")
        node.attrs[name] = self._lookup(self._symbols, "a declared symbol") if name == "defines" else self._attribute()

    def _attribute(self) -> Any:
        token = self._peek()
        if token == "[":
            return tuple(self._list("[]", self._attribute))
        if token.startswith('"'):
            return self._string()
        if token not in DTYPES:
            return self._dim()
        return self._array() if self._tokens[-2:-1] and self._tokens[-2][0] == "[" else DTYPES[self._next()]

    def _array(self) -> Array:
        dtype, shape, _ = self._type()
        if self._peek() == "{":
            part = part_dtype(dtype)
            flat = np.array(self._list("{}", lambda: self._element(part.kind)), part).view(dtype)
        else:
            flat = np.frombuffer(base64.b64decode(self._string(), validate=True), dtype.newbyteorder("<")).astype(dtype)
        flat.flags.writeable = False
        return flat.reshape([dims.evaluate(dim, {}) for dim in shape])

    def _element(self, kind: str) -> float:
        if kind == "b":
            return self._lookup({"true": True, "false": False}, "true or false")
        text = "-" * self._accept("-") + self._next()
        return float(text) if kind == "f" else int(text)

    def _dim(self) -> Dim:
        total = self._term()
        while self._peek() in ("+", "-"):
            total = total + self._term() if self._next() == "+" else total - self._term()
        return total

    def _term(self) -> Dim:
        result = self._factor()
        while self._peek() in ("*", "//"):
            result = result * self._factor() if self._next() == "*" else result // self._factor()
        return result

    def _factor(self) -> Dim:
        if self._accept("-"):
            return -self._factor()
        if self._accept("("):
            inner = self._dim()
            self._expect(")")
            return inner
        if self._peek().isdigit():
            return int(self._next())
        if self._peek() in ("min", "max"):
            extreme = dims.minimum if self._next() == "min" else dims.maximum
            left, right = self._list("()", self._dim)
            return extreme(left, right)
        return self._lookup(self._symbols, "a declared symbol").dim
