"""Reads the nodes of one ONNX graph that are primitives of the IR as one IR graph."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tracer.backends.models.facts import Facts
from tracer.backends.models.operators import (
    RESHAPING,
    SMALL,
    attribute,
    integers,
    op_of,
    operand,
    operands,
    tensor_of,
)
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Shape
from tracer.ir.graph import BOOL, DTYPES, IRError, Source, TensorType, Value

_SAME_NAME = "Add Sqrt Floor Ceil Exp Log Sin Cos Tan Sinh Cosh Tanh Sign IsNaN Equal Less Greater Where"
_OTHER_NAME = """Sub:subtract Mul:multiply Div:divide Neg:negative Abs:absolute Pow:power Round:rint Max:maximum
    Min:minimum Asin:arcsin Acos:arccos Atan:arctan Asinh:arcsinh Acosh:arccosh Atanh:arctanh LessOrEqual:less_equal
    GreaterOrEqual:greater_equal And:bitwise_and Or:bitwise_or Xor:bitwise_xor Not:invert Identity:copy"""
ELEMENTWISE = {op: op.lower() for op in _SAME_NAME.split()} | dict(pair.split(":") for pair in _OTHER_NAME.split())
_REDUCTIONS = {"ReduceSum": "sum", "ReduceProd": "prod", "ReduceMax": "max", "ReduceMin": "min", "ReduceMean": "sum"}
# These take several primitives each, and a rewrite of one part would leave more nodes than there were.
COMPOSITE = ("Relu", "Reciprocal", "Gemm", *_REDUCTIONS)


class Template(NamedTuple):
    """An ONNX node as primitives: from the `leaves`, by the operand's position, to the `result`."""

    node: ir.Node
    leaves: dict[int, Value]
    result: Value


class _NotPrimitive(Exception):
    pass


class Lifted:
    """The inputs and outputs of `graph` are the borders with all else. A node's `source` is its name and position."""

    def __init__(self, facts: Facts, body: ir.Graph, composites: Collection[str], with_weights: bool) -> None:
        self.body, self._facts, self._with_weights = body, facts, with_weights
        self._b = b = Builder()
        self.graph = b.graph
        self.templates: dict[int, Template] = {}
        self._values: dict[ir.Value, Value] = {}
        for position, node in enumerate(body):
            if (
                len(node.outputs) == 1
                and node not in facts.malformed
                and (op_of(node) in composites or op_of(node) not in COMPOSITE)
            ):
                b.source = Source(node.name or "", position)
                self._try(node)
        # The ONNX value behind each constant, by the id of its array.
        self.constants = {id(value.constant): x for x, value in self._values.items() if value.constant is not None}
        self.inputs: list[ir.Value] = [x for x, value in self._values.items() if value.node is None]
        self.graph.inputs = [self._values[x] for x in self.inputs]
        self.outputs = [node.outputs[0] for node, _, _ in self.templates.values() if self._is_border(node.outputs[0])]
        self.graph.outputs = [self._values[x] for x in self.outputs]
        used = dims.symbols(*(size for value in self.graph.inputs for size in value.shape))
        used |= {symbol for node in self.graph.nodes for symbol in node.symbols()}
        # The IR defines a symbol by an input that has it as a size.
        for symbol in sorted(used - self.graph.input_symbols().keys(), key=str):
            b.input(TensorType(BOOL, (symbol.dim,)))

    def outside_uses(self, value: ir.Value) -> list[tuple[ir.Node, int]]:
        return [(user, position) for user, position in value.uses() if not self._reads_as_leaf(user, position)]

    def _reads_as_leaf(self, user: ir.Node, position: int) -> bool:
        result = self._values.get(user.outputs[0]) if user.outputs else None
        template = self.templates.get(result.node.id) if result and result.node else None
        return template is not None and position in template.leaves

    def _is_border(self, value: ir.Value) -> bool:
        return value.is_graph_output() or not value.uses() or bool(self.outside_uses(value))

    def _try(self, node: ir.Node) -> None:
        count, known = len(self.graph.nodes), len(self._values)
        self._leaves: dict[int, Value] = {}
        try:
            result = self._lift(node, self._type(node.outputs[0]))
            if result.type != self._type(node.outputs[0]) or result in self._leaves.values() or not result.node:
                raise _NotPrimitive
        except (_NotPrimitive, IRError):
            del self.graph.nodes[count:]
            while len(self._values) > known:
                self._values.popitem()
            return
        self._values[node.outputs[0]] = result
        self.templates[result.node.id] = Template(node, self._leaves, result)

    def _type(self, value: ir.Value | None) -> TensorType:
        dtype, shape, _ = self._facts[value]
        if dtype is None or shape is None or dtype.numpy() not in DTYPES.values() or dtype.numpy().kind == "c":
            raise _NotPrimitive
        return TensorType(dtype.numpy(), shape)

    def _operand(self, node: ir.Node, position: int) -> Value:
        type, x = self._type(node.inputs[position]), node.inputs[position]
        assert x is not None
        if x not in self._values:
            tensor = tensor_of(x)
            if tensor is not None and (self._with_weights or tensor.size <= SMALL):
                array = tensor.numpy().view()
                array.flags.writeable = False
                self._values[x] = self._b.emit("constant", value=array)
            else:
                self._values[x] = Value(type, x.name if (x.name or "").isidentifier() else None)
        self._leaves[position] = self._values[x]
        return self._values[x]

    def _spread(self, node: ir.Node, position: int, shape: Shape) -> Value:
        tensor = tensor_of(node.inputs[position])
        if tensor is not None and tensor.size == 1 and len(tensor.shape):
            return self._b.constant(tensor.numpy().reshape(()), self._type(node.inputs[position]).dtype)
        x = self._operand(node, position)
        return self._b.broadcast_to(x, shape) if x.shape else x

    def _product(self, left: Value, right: Value, shape: Shape) -> Value:
        if min(left.ndim, right.ndim) < 2:
            raise _NotPrimitive
        return self._b.emit("matmul", *(self._b.broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in (left, right)))

    def _lift(self, node: ir.Node, type: TensorType) -> Value:
        b, op, shape, positions = self._b, op_of(node), type.shape, range(len(node.inputs))
        if op in ELEMENTWISE and (op != "Pow" or type.dtype.kind == "f"):
            return b.broadcast_to(b.emit(ELEMENTWISE[op], *(self._spread(node, n, shape) for n in positions)), shape)
        if op == "Cast":
            return b.emit("astype", self._operand(node, 0), dtype=type.dtype)
        if op == "Relu":
            return b.emit("maximum", self._operand(node, 0), b.constant(0, type.dtype))
        if op == "Reciprocal":
            return b.emit("divide", b.constant(1, type.dtype), self._operand(node, 0))
        if op == "MatMul":
            return self._product(self._operand(node, 0), self._operand(node, 1), shape)
        if op == "Gemm" and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1:
            orders = [(1, 0) if attribute(node, flag) else (0, 1) for flag in ("transA", "transB")]
            left, right = (b.transpose(self._operand(node, n), order) for n, order in enumerate(orders))
            product = self._product(left, right, shape)
            return b.emit("add", product, self._spread(node, 2, shape)) if operand(node, 2) else product
        if op == "Transpose":
            axes = tuple(attribute(node, "perm") or reversed(range(len(shape))))
            return b.emit("transpose", self._operand(node, 0), axes=axes)
        if op == "Concat" and shape:
            return b.emit(
                "concatenate", *(self._operand(node, n) for n in positions), axis=attribute(node, "axis") % len(shape)
            )
        if op in (*RESHAPING, "Expand") and all(self._facts[x].content is not None for x in operands(node)[1:]):
            x = self._operand(node, 0)
            if dims.symbols(*shape) <= dims.symbols(*x.shape):
                return b.emit("broadcast_to" if op == "Expand" else "reshape", x, shape=shape)
        if op in _REDUCTIONS and (op != "ReduceMean" or type.dtype.kind == "f"):
            return self._reduction(node, shape)
        raise _NotPrimitive

    def _reduction(self, node: ir.Node, shape: Shape) -> Value:
        b, x, given = self._b, self._operand(node, 0), integers(node, "axes", 1, [])
        if given is None or not x.ndim or (not given and attribute(node, "noop_with_empty_axes")):
            raise _NotPrimitive
        axes = tuple(sorted({axis % x.ndim for axis in given or range(x.ndim)}))
        result = b.emit(_REDUCTIONS[node.op_type], x, axes=axes)
        if node.op_type == "ReduceMean":
            count = dims.product(x.shape[axis] for axis in axes)
            divisor = (
                b.constant(np.array(count, x.dtype)) if isinstance(count, int) else b.astype(b.size(count), x.dtype)
            )
            result = b.emit("divide", result, divisor)
        return b.reshape(result, shape)
