"""What is known of each value of a model: its dtype, its sizes as expressions, and what a list of sizes holds."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir
from onnx import helper

from tracer.backends.models import size_rules
from tracer.backends.models.operators import (
    CONTROL,
    SMALL,
    nodes_in_order,
    op_of,
    operand,
    schema_of,
    subgraphs,
    tensor_of,
)
from tracer.ir.dims import Dim, Shape, Symbol

_COUNTING = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
# Exporters write these for a size that has no name.
_NAMELESS = ("", "?", "*", "-1", "None", "none", "unknown", "dynamic")


class Fact(NamedTuple):
    """None is unknown, and so is the dtype of anything but a tensor. `content` is a short vector's or a scalar's."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    content: Shape | None = None


class Facts:
    """Only the sizes declared for the model's inputs are believed: those inside a file are often stale."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self.opset = model, model.opset_imports.get("", 0)
        self._facts: dict[ir.Value, Fact] = {}
        self._inferred_from: dict[ir.Node, tuple[Hashable, ...]] = {}
        self._symbols: dict[Hashable, Symbol] = {}
        self._symbol_names: set[str] = set()
        self._joined: dict[Dim, frozenset[Dim]] = {}
        # The nodes that break their operator's schema, and the loop and position behind each carried value.
        self.malformed: set[ir.Node] = set()
        self._carried = {
            value: (node, position)
            for node in nodes_in_order(model.graph)
            if op_of(node) == "Loop"
            for body in subgraphs(node)
            for position, value in enumerate(body.inputs)
            if position >= 2
        }
        for value in model.graph.inputs:
            dtype = _declared_dtype(value)
            sizes = None if value.shape is None or dtype is None else enumerate(value.shape)
            shape = None if sizes is None else tuple(self._input_size(value, *size) for size in sizes)
            self._facts[value] = Fact(dtype, shape)

    def _input_size(self, value: ir.Value, axis: int, size: int | ir.SymbolicDim) -> Dim:
        if isinstance(size, int) and size >= 0:
            return size
        name = "" if isinstance(size, int) else size.value or ""
        return self.symbol((value, axis)) if name in _NAMELESS else self.symbol(name, name)

    def named_size(self, name: str | None) -> Dim | None:
        """The size that the model's inputs give this name."""
        return self._symbols[name].dim if name in self._symbols else None

    def symbol(self, key: Hashable, stem: str = "size", low: int | None = 0) -> Dim:
        if key not in self._symbols:
            name = re.sub(r"\W|^(?=\d)", "_", stem, flags=re.ASCII)
            while name in self._symbol_names:
                name += f"_{len(self._symbols)}"
            self._symbol_names.add(name)
            self._symbols[key] = Symbol(name, low)
        return self._symbols[key].dim

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        return tuple(self._join(set(sizes)) for sizes in zip(*((1,) * (rank - len(s)) + s for s in shapes)))

    def _join(self, sizes: set[Dim]) -> Dim:
        """Of two symbols either may be 1, so their broadcast is a third."""
        sizes.discard(1)
        if len(sizes) < 2 or any(isinstance(size, int) for size in sizes):
            return next((size for size in sizes if isinstance(size, int)), next(iter(sizes), 1))
        members = frozenset(member for size in sizes for member in self._joined.get(size, (size,)))
        self._joined[joined := self.symbol(members)] = members
        return joined

    def __getitem__(self, value: ir.Value | None) -> Fact:
        if value is None:
            return Fact()
        if value not in self._facts:
            self._facts[value] = self._declared(value)
        return self._facts[value]

    def _declared(self, value: ir.Value) -> Fact:
        if (tensor := tensor_of(value)) is not None:
            counts = tensor.dtype in _COUNTING and len(tensor.shape) <= 1 and tensor.size <= SMALL
            return Fact(
                tensor.dtype, tuple(tensor.shape.numpy()), tuple(map(int, tensor.numpy().flat)) if counts else None
            )
        dtype = _declared_dtype(value)
        rank = None if value.shape is None or dtype is None else len(value.shape)
        if value in self._carried:
            initial = self[operand(*self._carried[value])]
            dtype, rank = dtype or initial.dtype, rank if initial.shape is None or len(initial.shape) == rank else None
        return Fact(dtype, None if rank is None else self._completed(value, [None] * rank))

    def _completed(self, value: ir.Value, sizes: Sequence[Dim | None]) -> Shape:
        return tuple(self.symbol((value, axis)) if size is None else size for axis, size in enumerate(sizes))

    def update_all(self) -> Facts:
        for node in nodes_in_order(self._model.graph):
            self.update(node)
        return self

    def update(self, node: ir.Node) -> None:
        """Infers the node's results, unless nothing new is known of its operands."""
        op, given = op_of(node), [self[value] for value in node.inputs]
        basis = (*node.inputs, *given)
        if op == "Constant" or (self._inferred_from.get(node) == basis and op not in CONTROL):
            return
        self._inferred_from[node] = basis
        found = self._of_control(node) if op in CONTROL else self._by_onnx(node, given)
        if found and found[0][0] is not None and self.opset >= 11:
            found[0] = found[0][0], size_rules.shape(self, node, given, found[0][1])
        for value, (dtype, sizes) in zip(node.outputs, [*found, *[(None, None)] * len(node.outputs)]):
            fact = Fact(dtype, None if sizes is None else self._completed(value, sizes))
            if sizes is None:
                declared = self._declared(value)
                fact = Fact(dtype or declared.dtype, declared.shape)
            elif dtype in _COUNTING and len(sizes) <= 1 and self.opset >= 11:
                fact = fact._replace(content=size_rules.content(self, node, given, fact))
            self._facts[value] = fact

    def _of_control(self, node: ir.Node) -> list[tuple[ir.DataType | None, Sequence[Dim | None] | None]]:
        results = [[self[value] for value in body.outputs] for body in subgraphs(node)]
        if node.op_type != "If" or len(results) != 2:
            gives_tensors = node.op_type in ("Loop", "Scan") and results
            return [(fact.dtype, None) for fact in results[0][node.op_type == "Loop" :]] if gives_tensors else []
        return [
            (a.dtype, None)
            if a.shape is None or b.shape is None or len(a.shape) != len(b.shape)
            else (a.dtype, [x if x == y else None for x, y in zip(a.shape, b.shape)])
            for a, b in zip(*results)
        ]

    def _by_onnx(
        self, node: ir.Node, given: Sequence[Fact]
    ) -> list[tuple[ir.DataType | None, Sequence[Dim | None] | None]]:
        schema = schema_of(op_of(node), self.opset)
        present = [(value, fact) for value, fact in zip(node.inputs, given) if value is not None]
        if schema is not None and not schema.min_input <= len(node.inputs) <= schema.max_input:
            self.malformed.add(node)
            return []
        if schema is None or any(fact.dtype is None for _, fact in present):
            return []
        sizes = {str(size): size for _, fact in present for size in fact.shape or () if not isinstance(size, int)}
        types, data = {}, {}
        for value, fact in present:
            shape = None if fact.shape is None else [x if isinstance(x, int) else str(x) for x in fact.shape]
            types[value.name or ""] = helper.make_tensor_type_proto(int(fact.dtype or 0), shape)
            if (tensor := tensor_of(value)) is not None and tensor.size <= SMALL:
                data[value.name or ""] = ir.serde.serialize_tensor(
                    ir.Tensor(tensor.numpy(), tensor.dtype) if isinstance(tensor, ir.ExternalTensor) else tensor
                )
        imports = [helper.make_opsetid("", self.opset)]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, ir.serde.serialize_node(node), types, data, None, imports
            )
        except onnx.checker.ValidationError:
            self.malformed.add(node)
            return []
        except (onnx.shape_inference.InferenceError, ValueError, IndexError, RuntimeError):
            return []  # The node fails when it runs, if it ever does.
        return [_read(found.get(value.name or ""), sizes) for value in node.outputs]


def _read(
    type: onnx.TypeProto | None, sizes: Mapping[str, Dim]
) -> tuple[ir.DataType | None, Sequence[Dim | None] | None]:
    if type is None or not type.tensor_type.elem_type:
        return None, None
    tensor = type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else sizes.get(dim.dim_param)
        for dim in tensor.shape.dim
    ]
    return ir.DataType(tensor.elem_type), shape if tensor.HasField("shape") else None


def _declared_dtype(value: ir.Value) -> ir.DataType | None:
    return value.type.dtype or None if isinstance(value.type, ir.TensorType) else None
