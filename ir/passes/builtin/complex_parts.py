"""Replaces each complex value by its real and its imaginary part, since no back end has complex numbers.

Where a complex array meets the outside, as an input, an output or in a callback, it becomes a real array with a last
axis of two. That is how NumPy lays it out in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.graph import BOOL, Graph, Node, TensorType, Value
from tracer.ir.passes.builtin.dead_code import sweep
from tracer.ir.primitives.complex_parts import part_dtype

_Parts = tuple[Value, ...]
_FEW = 64


def is_complex(value: Value) -> bool:
    return value.dtype.kind == "c"


def has_complex(graph: Graph) -> bool:
    return any(map(is_complex, graph.inputs)) or any(is_complex(x) for node in graph.walk() for x in node.outputs)


def split_complex(graph: Graph) -> Graph:
    return sweep(_Splitter().whole(graph)) if has_complex(graph) else graph


def _outside_type(value: Value) -> TensorType:
    return TensorType(part_dtype(value.dtype), (*value.shape, 2)) if is_complex(value) else value.type


class _Splitter(Builder):
    def __init__(self) -> None:
        super().__init__()
        # One value for a real one, and two for a complex one.
        self._parts: dict[Value, _Parts] = {}
        # The array that two parts were taken from, which spares putting them together again.
        self._pairs: dict[_Parts, Value] = {}

    def whole(self, graph: Graph) -> Graph:
        self.graph.name = graph.name
        for value in graph.inputs:
            self._arrive(value, self.input(_outside_type(value), value.name))
        self._nodes(graph)
        self.graph.outputs = [self._leaving(value) for value in graph.outputs]
        return self.graph

    def _arrive(self, value: Value, outside: Value) -> None:
        self._parts[value] = self._unpaired(outside) if is_complex(value) else (outside,)

    def _unpaired(self, pairs: Value) -> _Parts:
        parts = tuple(self.reshape(self.slice_axis(pairs, pairs.ndim - 1, n, 1), pairs.shape[:-1]) for n in range(2))
        self._pairs[parts] = pairs
        return parts

    def _leaving(self, value: Value) -> Value:
        parts = self._parts[value]
        if not is_complex(value):
            return parts[0]
        if parts in self._pairs:
            return self._pairs[parts]
        return self.emit("concatenate", *(self.reshape(x, (*x.shape, 1)) for x in parts), axis=value.ndim)

    def _nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            self.source = node.source
            if node.op == "callback":
                self._callback(node)
            elif node.regions or not any(map(is_complex, (*node.inputs, *node.outputs))):
                made = iter(self._like(node, self._flat(node.inputs)))
                self._parts.update((x, tuple(next(made) for _ in range(1 + is_complex(x)))) for x in node.outputs)
            else:
                rule = _RULES.get(node.op, _Splitter.each_part)
                self._parts[node.output] = tuple(rule(self, node, *map(self._parts.__getitem__, node.inputs)))

    def _flat(self, values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in self._parts[value]]

    def _like(self, node: Node, inputs: Sequence[Value], **changes: Any) -> Sequence[Value]:
        regions = tuple(map(self._region, node.regions))
        made = self.add(Node(node.op, tuple(inputs), node.attrs | changes, regions, node.source, id=node.id))
        if node.op == "constant":
            made.output.name = node.output.name
        return made.outputs

    def _region(self, region: Graph) -> Graph:
        with self.region(Graph(name=region.name)) as made:
            for value in region.inputs:
                part = value.type._replace(dtype=part_dtype(value.dtype))
                self._parts[value] = tuple(self.input(part) for _ in range(1 + is_complex(value)))
            self._nodes(region)
            made.outputs = self._flat(region.outputs)
        return made

    def _callback(self, node: Node) -> None:
        types = [_outside_type(value) for value in node.outputs]
        dtypes, shapes = tuple(type.dtype for type in types), tuple(type.shape for type in types)
        results = self._like(node, [*map(self._leaving, node.inputs)], dtypes=dtypes, shapes=shapes)
        for value, outside in zip(node.outputs, results):
            self._arrive(value, outside)

    def each_part(self, node: Node, *operands: _Parts) -> list[Value]:
        """For what moves or adds elements. A real operand, such as an index, serves both parts."""
        changes = {"dtype": part_dtype(node.output.dtype)} if "dtype" in node.attrs else {}
        return [self._like(node, [parts[n] for parts in operands], **changes)[0] for n in (0, -1)]

    def split_update(self, node: Node, base: _Parts, update: _Parts, *indices: _Parts) -> Sequence[Value]:
        """Writes a few elements among the pairs of a large array, which spares taking all of it apart."""
        size, count = (x.size for x in node.inputs[:2])
        is_few = dims.proves(_FEW, count) or dims.proves(size, _FEW * count)
        if base not in self._pairs or not is_few or dims.proves(_FEW * _FEW, size):
            return self.each_part(node, base, update, *indices)
        more = {"starts": (*node.attrs["starts"], 0), "steps": (*node.attrs["steps"], 1)} if not indices else {}
        operands = [self._pairs[base], self._leaving(node.inputs[1]), *(index for (index,) in indices)]
        return self._unpaired(*self._like(node, operands, **more))

    def split_constant(self, node: Node) -> list[Value]:
        return [self.constant(part(node.attrs["value"])) for part in (np.real, np.imag)]

    def split_astype(self, node: Node, parts: _Parts) -> list[Value]:
        dtype = part_dtype(node.output.dtype)
        cast = [self.astype(part, dtype) for part in parts]
        if dtype == BOOL:
            return [self.emit("bitwise_or", *cast)]
        return [*cast, self.broadcast_to(self.constant(0, dtype), node.output.shape)][: 1 + is_complex(node.output)]

    def split_matmul(self, node: Node, left: _Parts, right: _Parts) -> list[Value]:
        (real, imag_of_right), (imag_of_left, both) = ([self.emit("matmul", a, b) for b in right] for a in left)
        return [self.emit("subtract", real, both), self.emit("add", imag_of_right, imag_of_left)]


_RULES: dict[str, Callable[..., Sequence[Value]]] = {
    "constant": _Splitter.split_constant,
    "update_slice": _Splitter.split_update,
    "scatter": _Splitter.split_update,
    "astype": _Splitter.split_astype,
    "matmul": _Splitter.split_matmul,
    "real": lambda b, node, parts: parts[:1],
    "imag": lambda b, node, parts: parts[1:],
    "complex": lambda b, node, *parts: [b.broadcast_to(part, node.output.shape) for (part,) in parts],
    "to_pairs": lambda b, node, parts: [b._leaving(node.inputs[0])],
    "from_pairs": lambda b, node, pairs: b._unpaired(*pairs),
}
