"""What is known of each value of a model: its dtype, its sizes as expressions, and what a list of sizes holds.

Sizes of inputs that have the same name are taken to be equal, as ONNX specifies.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import onnx
import onnx_ir as ir

from tracer.backends.models import inference, size_rules
from tracer.backends.models.inference import Fact, Inferred
from tracer.backends.models.operators import (
    CONTROL,
    SMALL,
    attribute,
    nodes_in_order,
    op_of,
    operand,
    schema_of,
    subgraphs,
    tensor_of,
)
from tracer.ir.dims import Dim, Shape

_COUNTING = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
# Exporters write these for a size that has no name.
_NAMELESS = ("", "?", "*", "-1", "None", "none", "unknown", "dynamic")
_SCAN_WITHOUT_BATCH = 9
# onnxruntime's own operators whose first result is shaped like their first operand.
_KEEPING_SHAPE = frozenset(
    """BiasGelu BiasSoftmax DequantizeLinear FastGelu Gelu QuantizeLinear QuickGelu RotaryEmbedding
    SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization""".split()
)


class Facts(size_rules.Symbols):
    """Only the shapes declared for the model's inputs are believed: those inside a file are often stale."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__()
        self._model, self.opset = model, model.opset_imports.get("", 0)
        self._facts: dict[ir.Value, Fact] = {}
        self._inferred_from: dict[ir.Node, tuple[Hashable, ...]] = {}
        self._holders: dict[ir.Graph | None, ir.Node] = {}
        # The nodes that break their operator's schema, and those whose operands' sizes do not fit it.
        self.malformed: set[ir.Node] = set()
        self.failing: set[ir.Node] = set()
        # What ONNX inferred, believed or not: good enough to weigh a cost.
        self.estimates: dict[ir.Value, inference.Sizes] = {}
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

    def promised_ranks(self) -> dict[int, int]:
        """By position, the declared rank of each output for which none follows from the inputs. It needs checking."""
        return {
            position: len(value.shape)
            for position, value in enumerate(self._model.graph.outputs)
            if value.shape is not None and self[value].dtype is not None and self[value].shape is None
        }

    def __getitem__(self, value: ir.Value | None) -> Fact:
        if value is None:
            return Fact()
        if value not in self._facts:
            self._facts[value] = self._declared(value)
            if value.is_graph_input() and (holder := self._holder(value.graph)):
                self._enter(holder, attribute(holder, "body"))
        return self._facts[value]

    def _declared(self, value: ir.Value) -> Fact:
        if (tensor := tensor_of(value)) is not None:
            counts = tensor.dtype in _COUNTING and len(tensor.shape) <= 1 and tensor.size <= SMALL
            return Fact(
                tensor.dtype, tuple(tensor.shape.numpy()), tuple(map(int, tensor.numpy().flat)) if counts else None
            )
        return Fact(_declared_dtype(value))

    def _holder(self, body: ir.Graph | None) -> ir.Node | None:
        if body not in self._holders:
            loops = [node for node in nodes_in_order(self._model.graph) if op_of(node) in ("Loop", "Scan")]
            self._holders = {attribute(node, "body"): node for node in loops}
        return self._holders.get(body)

    def _enter(self, loop: ir.Node, body: ir.Graph) -> None:
        """A carried value has the rank that it starts with, if a step that gets that rank gives it back."""
        initial = [self[operand(loop, position)] for position in range(len(body.inputs))]
        ranks = [_rank(fact.shape) for fact in initial]
        if loop.op_type == "Loop":
            # onnxruntime makes the counter and the first condition as they are declared.
            ranks[:2] = [None if x.shape is None else min(len(x.shape), 1) for x in body.inputs[:2]]
            carried = list(zip(range(1, len(ranks)), body.outputs))
        else:
            states = max(0, len(ranks) - attribute(loop, "num_scan_inputs", 0))
            ranks[states:] = [rank - 1 if rank else None for rank in ranks[states:]]
            ranks = ranks if self.opset >= _SCAN_WITHOUT_BATCH else [None] * len(ranks)
            carried = list(zip(range(states), body.outputs))
        while True:
            for value, fact, rank in zip(body.inputs, initial, ranks):
                shape = None if rank is None else self._completed(value, [None] * rank)
                self._facts[value] = Fact(_declared_dtype(value) or fact.dtype, shape)
            for node in nodes_in_order(body):
                self.update(node)
            if not (changing := [n for n, result in carried if ranks[n] not in (None, _rank(self[result].shape))]):
                return
            for position in changing:
                ranks[position] = None
            for inner in (value for graph in body.subgraphs() for value in graph.inputs):
                self._facts.pop(inner, None)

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
        if node.domain == "com.microsoft" and node.op_type in _KEEPING_SHAPE and given and node.outputs:
            found = [(_declared_dtype(node.outputs[0]), given[0].shape)]
        elif found and found[0][0] is not None and self.opset >= 11:
            found[0] = found[0][0], size_rules.shape(self, node, given, found[0][1])
        for value, (dtype, sizes) in zip(node.outputs, [*found, *[(None, None)] * len(node.outputs)]):
            dtype = dtype or _declared_dtype(value)
            fact = Fact(dtype, None if sizes is None or dtype is None else self._completed(value, sizes))
            if sizes is not None and dtype in _COUNTING and len(sizes) <= 1 and self.opset >= 11:
                fact = fact._replace(content=size_rules.content(self, node, given, fact))
            self._facts[value] = fact

    def _of_control(self, node: ir.Node) -> list[Inferred]:
        results = [[self[value] for value in body.outputs] for body in subgraphs(node)]
        if node.op_type in ("Loop", "Scan") and results:
            return self._of_loop(node, next(subgraphs(node)))
        if node.op_type != "If" or len(results) != 2:
            return []
        return [
            (a.dtype, None)
            if a.shape is None or b.shape is None or len(a.shape) != len(b.shape)
            else (a.dtype, [x if x == y else None for x, y in zip(a.shape, b.shape)])
            for a, b in zip(*results)
        ]

    def _of_loop(self, node: ir.Node, body: ir.Graph) -> list[Inferred]:
        is_loop = node.op_type == "Loop"
        carried = body.inputs[2:] if is_loop else body.inputs[: -attribute(node, "num_scan_inputs", 0)]
        results = body.outputs[is_loop:]
        ranks = [_rank(self[value].shape) for value in carried]
        for value in results[len(carried) :]:
            rank = _rank(self[value].shape)
            # After no step at all, onnxruntime goes by the declaration.
            ranks.append(None if rank is None or rank != _rank(value.shape) else rank + 1)
        is_read = is_loop or self.opset >= _SCAN_WITHOUT_BATCH
        return [(self[x].dtype, [None] * n if is_read and n is not None else None) for x, n in zip(results, ranks)]

    def _by_onnx(self, node: ir.Node, given: Sequence[Fact]) -> list[Inferred]:
        schema = schema_of(op_of(node), self.opset)
        self.failing.discard(node)
        if schema is not None and not schema.min_input <= len(node.inputs) <= schema.max_input:
            self.malformed.add(node)
            return []
        if schema is None or any(fact.dtype is None for value, fact in zip(node.inputs, given) if value is not None):
            return []
        try:
            found = inference.infer(schema, self.opset, node, given)
        except onnx.checker.ValidationError:
            self.malformed.add(node)
            return []
        except (onnx.shape_inference.InferenceError, ValueError, IndexError, RuntimeError):
            self.failing.add(node)  # When it runs, if it ever does.
            return []
        self.estimates.update((value, sizes) for value, (_, sizes) in zip(node.outputs, found))
        return [(dtype, inference.believed(node, given, sizes)) for dtype, sizes in found]


def _rank(shape: Shape | ir.Shape | None) -> int | None:
    return None if shape is None else len(shape)


def _declared_dtype(value: ir.Value) -> ir.DataType | None:
    return value.type.dtype or None if isinstance(value.type, ir.TensorType) else None
