"""Writes what passes changed in a lifted graph back to its ONNX graph. Nodes that they left alone stay as they are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx import helper

from tracer.backends.errors import ModelError
from tracer.backends.models import opsets, protos
from tracer.backends.models.editor import Editor
from tracer.backends.models.lifting import ELEMENTWISE, Lifted, Template
from tracer.backends.models.operators import operands, schema_of
from tracer.backends.standard.convert import to_onnx
from tracer.ir import dims
from tracer.ir.dims import Shape, Symbol
from tracer.ir.graph import BOOL, DTYPES, Graph, Node, TensorType, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives import has_effect

_OPERATORS = {primitive: op for op, primitive in ELEMENTWISE.items()} | {"matmul": "MatMul"}
_LOGICAL = ("And", "Or", "Xor", "Not")
# onnxruntime has these for every common dtype, and the others for float32 and float16.
_BASIC = frozenset("Add Sub Mul Div Neg Abs Sqrt Exp Log Tanh MatMul Equal Less Greater Where Identity".split())
_COMMON = [np.dtype(name) for name in ("float32", "float16", "float64", "int32", "int64")]


class _Plan(NamedTuple):
    """How one IR node is written: `write` maps the ONNX values of `reads` to those of its results."""

    node: Node
    reads: list[Value]
    write: Callable[..., list[ir.Value]]
    cost: int = 1
    # A check has no result, so it passes one of another node through.
    guarded: Value | None = None


def _is_same(a: Node, b: Node) -> bool:
    if a.op != b.op or len(a.inputs) != len(b.inputs):
        return False
    return a.attrs["value"].tobytes() == b.attrs["value"].tobytes() if a.op == "constant" else a.attrs == b.attrs


def _match(template: Template, result: Value) -> list[Value] | None:
    """The leaves with which the template gives `result`."""
    bound: dict[Value, Value] = {}
    pending = [(template.result, result)]
    while pending:
        old, new = pending.pop()
        if old.type != new.type:
            return None
        if old in template.leaves.values():
            if bound.setdefault(old, new) is not new:
                return None
        elif old.node and new.node and _is_same(old.node, new.node):
            pending += zip(old.node.inputs, new.node.inputs)
        else:
            return None
    return [bound[leaf] for leaf in template.leaves.values()]


class Lowering:
    """Making one changes nothing yet, and raises `ModelError` for what the model cannot hold."""

    def __init__(self, editor: Editor, lifted: Lifted, result: Graph) -> None:
        self._e, self._lifted, self._result = editor, lifted, result
        self._kept: set[ir.Node] = set()
        self._plans: list[_Plan] = []
        # The names of the ONNX nodes that were written for each IR node, by its id.
        self.written: dict[int, list[str]] = {}
        needed = set(result.outputs)
        for node in reversed(result.nodes):
            if node.op == "assert":
                needed.update(self._add_check(node).reads)
            elif has_effect(node) or (node.defines and not node.regions):
                raise ModelError(f"{node.op} has no form in a model that is read from a file")
            if not needed.isdisjoint(node.outputs):
                self._plans.append(plan := self._keep(node) or self._direct(node) or self._by_converter(node))
                needed.update(plan.reads)
        if needed.intersection(result.inputs[len(lifted.inputs) :]):
            raise ModelError("it reads an input that only stands for a size")
        self.growth = sum(plan.cost for plan in self._plans) - len(lifted.templates)

    def _add_check(self, node: Node) -> _Plan:
        """Onto the next value that is computed after it, or else onto an output."""
        places = [n for n, plan in enumerate(self._plans) if plan.node.outputs and plan.node.op != "constant"]
        if not places and not self._result.outputs:
            raise ModelError("it made a check that no result follows")
        guarded = self._plans[places[-1]].node.outputs[0] if places else self._result.outputs[-1]
        plan = self._by_converter(node, [guarded])._replace(guarded=guarded)
        self._plans.insert(places[-1] if places else 0, plan)
        return plan

    def _keep(self, node: Node) -> _Plan | None:
        template = self._lifted.templates.get(node.id)
        if template is None or template.node in self._kept or len(node.outputs) != 1:
            return None
        if (leaves := _match(template, node.output)) is None:
            return None
        self._kept.add(template.node)

        def rewire(*values: ir.Value) -> list[ir.Value]:
            for position, value in zip(template.leaves, values):
                template.node.replace_input_with(position, value)
            return list(template.node.outputs)

        return _Plan(node, leaves, rewire)

    def _direct(self, node: Node) -> _Plan | None:
        e, op = self._e, _OPERATORS.get(node.op, "")

        def single(op: str, reads: list[Value], **attributes: Any) -> _Plan:
            return _Plan(node, reads, lambda *values: [e.add(op, *values, **attributes)])

        if node.op == "constant":
            array = node.attrs["value"]
            return _Plan(node, [], lambda: [self._lifted.constants.get(id(array)) or e.constant(array)], 0)
        if any(value.dtype.kind == "c" for value in (*node.inputs, *node.outputs)):
            raise ModelError("standard operators take no complex numbers")
        if node.op == "transpose":
            return single("Transpose", list(node.inputs), perm=list(node.attrs["axes"]))
        if node.op == "astype":
            return single("Cast", list(node.inputs), to=helper.np_dtype_to_tensor_dtype(node.output.dtype))
        if node.op == "concatenate":
            return single("Concat", list(node.inputs), axis=node.attrs["axis"])
        if schema_of(op, e.opset) is None:
            return None
        dtypes = [BOOL] if op in _LOGICAL else _COMMON if op in _BASIC else _COMMON[:2]
        return single(op, self._unbroadcast(node)) if node.inputs[-1].dtype in dtypes else None

    def _unbroadcast(self, node: Node) -> list[Value]:
        """ONNX's operators broadcast by themselves, so long as some operand has each size."""
        reads, core = list(node.inputs), 2 * (node.op == "matmul")

        def outer(shape: Shape) -> Shape:
            return shape[: len(shape) - core]

        for position in reversed(range(len(reads))):
            if (spread := reads[position].made_by("broadcast_to")) is None:
                continue
            small, whole = spread.inputs[0], reads[position]
            trial = [*reads[:position], small, *reads[position + 1 :]]
            keeps_core = not core or small.shape[-core:] == whole.shape[-core:]
            if keeps_core and self._e.facts.broadcast(*(outer(x.shape) for x in trial)) == outer(node.output.shape):
                reads = trial
        return reads

    def _by_converter(self, node: Node, passed: Sequence[Value] = ()) -> _Plan:
        nodes = [node]
        while inner := [x.node for x in free_variables(nodes)[0] if x.node and self._travels(x)]:
            nodes = inner + [other for other in nodes if other not in inner]
        nodes.sort(key=self._result.nodes.index)
        reads, symbols = free_variables(nodes)
        reads = list(dict.fromkeys([*reads, *passed]))
        symbols = [
            *symbols,
            *sorted(dims.symbols(*(size for x in passed for size in x.shape)).difference(symbols), key=str),
        ]
        graph = Graph(reads, nodes, [*node.outputs, *passed])
        witnesses = [self._witness(symbol) for symbol in symbols if symbol not in graph.input_symbols()]
        graph.inputs += [Value(type) for _, type in witnesses]
        model = protos.from_proto(to_onnx(graph))
        try:
            opsets.respell(model, self._e.opset)
        except ModelError as error:
            raise ModelError(f"it made a {node.op}, but {error}") from None
        others = [value for value, _ in witnesses]
        return _Plan(node, reads, lambda *values: self._e.splice(model.graph, [*values, *others]), len(model.graph))

    def _travels(self, value: Value) -> bool:
        """Whether the converter does better for seeing how this operand is made."""
        is_new_scalar = value.constant is not None and value.constant.size == 1
        return is_new_scalar or (
            value.node is not None and value.op == "broadcast_to" and value.node.id not in self._lifted.templates
        )

    def _witness(self, symbol: Symbol) -> tuple[ir.Value, TensorType]:
        if symbol not in self._witnesses:
            raise ModelError(f"it needs the size {symbol}, which no value at hand has")
        return self._witnesses[symbol]

    @functools.cached_property
    def _witnesses(self) -> dict[Symbol, tuple[ir.Value, TensorType]]:
        """The earliest value that has each symbol as a size."""
        found: dict[Symbol, tuple[ir.Value, TensorType]] = {}
        made = [value for node in self._lifted.body for value in (*operands(node), *node.outputs)]
        for value in (*self._e.model.graph.inputs, *made):
            dtype, shape, _ = self._e.facts[value]
            if shape and dtype and dtype.numpy() in DTYPES.values():
                for symbol in filter(None, map(dims.as_symbol, shape)):
                    found.setdefault(symbol, (value, TensorType(dtype.numpy(), shape)))
        return found

    def write(self) -> None:
        e, lifted, body = self._e, self._lifted, self._lifted.body
        uses = [lifted.outside_uses(value) for value in lifted.outputs]
        by_name = {node.name: node for node in body}
        values = dict(zip(self._result.inputs, lifted.inputs))
        for node, reads, write, _, guarded in reversed(self._plans):
            e.anchor = by_name.get(node.source.file if node.source else None) or body[-1]
            before = len(e.created)
            values.update(zip([guarded] if guarded else node.outputs, write(*(values[x] for x in reads))))
            self.written[node.id] = [made.name or "" for made in e.created[before:]]
        for old, result, users in zip(lifted.outputs, self._result.outputs, uses):
            if values[result] is not old:
                e.anchor = old.producer() or body[-1]
                e.redirect(old, values[result], users)
        replaced = [node.outputs[0] for node, _, _ in lifted.templates.values() if node not in self._kept]
        for value in (*reversed(replaced), *lifted.inputs, *lifted.constants.values()):
            e.release(value)
        try:
            if e.created or e.removed:
                body.sort()
        except ValueError:
            raise ModelError("it made a value depend on what other operators compute from that value") from None
