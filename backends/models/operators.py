"""What the passes know about ONNX's operators, and how they read a node."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

from tracer.ir.graph import DTYPES, Array

UNARY = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus
    Softsign Sqrt Tan Tanh ThresholdedRelu""".split()
)
BROADCASTING = frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min
    Mod Mul Or Pow Sub Sum Where Xor""".split()
)
RESHAPING = frozenset("Reshape Flatten Squeeze Unsqueeze".split())
REDUCTIONS = frozenset(f"Reduce{name}" for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split())
CONTROL = frozenset("If Loop Scan SequenceMap".split())
_RANDOM = frozenset(
    "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()
)

# A tensor of this many elements costs about as much as the node that would make it.
SMALL = 64
# Keys of a value's `meta`: where `onnx_ir` keeps its quantization annotation, and our mark on what one names.
ANNOTATION, PINNED = "quant_parameter_tensor_names", "tracer.pinned"


def op_of(node: ir.Node | None) -> str:
    """The name of a standard operator, and "" for any other."""
    return node.op_type if node is not None and not node.domain else ""


def made_by(value: ir.Value | None, *ops: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if op_of(node) in ops else None


def made_only_for(user: ir.Node, value: ir.Value | None, *ops: str) -> ir.Node | None:
    """The node behind `value`, if it goes away once `user` does. Work is never drawn into a loop."""
    node = made_by(value, *ops)
    return node if node is not None and value and node.graph is user.graph and serves_only(value, user) else None


def serves_only(value: ir.Value, user: ir.Node) -> bool:
    return not value.is_graph_output() and not is_pinned(value) and all(use.node is user for use in value.uses())


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output() or is_pinned(value)


def is_pinned(value: ir.Value) -> bool:
    """Whether an annotation refers to it, so that it has to stay, under its name."""
    return PINNED in value.meta


def annotation_of(value: ir.Value) -> dict[str, str]:
    """The names of the tensors that say how to quantize it."""
    return value.meta.get(ANNOTATION) or {}


def is_movable(dtype: ir.DataType) -> bool:
    """Whether runtimes copy and transpose it at every opset, as they do not float8 or int4."""
    return dtype == ir.DataType.STRING or dtype.numpy() in DTYPES.values()


def operand(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def operands(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None else found.value


def tensor_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A constant's tensor. An initializer that is also an input is only a default, which the caller may override."""
    if value is None or value.is_graph_input():
        return None
    if (node := made_by(value, "Constant")) is not None:
        is_numeric = len(node.attributes) == 1 and next(iter(node.attributes)) in _CONSTANT_FORMS
        return ir.convenience.get_const_tensor(value) if is_numeric else None
    return value.const_value


_CONSTANT_FORMS = ("value", "value_float", "value_floats", "value_int", "value_ints")


def array_of(value: ir.Value | None) -> Array | None:
    tensor = tensor_of(value)
    return None if tensor is None or tensor.dtype == ir.DataType.STRING else tensor.numpy()


def integers(node: ir.Node, name: str, position: int, default: list[int] | None = None) -> list[int] | None:
    """A list that is an attribute in old opsets and an input in new ones. None if it is known only at run time."""
    if name in node.attributes:
        return list(attribute(node, name))
    if (value := operand(node, position)) is None:
        return default
    array = array_of(value)
    return None if array is None else [int(item) for item in array.flat]


@functools.cache
def schema_of(op: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, opset, domain)
    except onnx.defs.SchemaError:
        return None


def is_pure(node: ir.Node, opset: int) -> bool:
    """Whether it is a standard operator, without subgraphs, that gives equal results for equal operands."""
    op = op_of(node)
    return op not in _RANDOM and op not in CONTROL and schema_of(op, opset) is not None


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.values():
        if found.type == ir.AttributeType.GRAPH and not found.is_ref():
            yield found.as_graph()
        elif found.type == ir.AttributeType.GRAPHS and not found.is_ref():
            yield from found.as_graphs()


def nodes_in_order(graph: ir.Graph) -> list[ir.Node]:
    """Each node after those of its subgraphs. The subgraphs of operators that we do not know are left out."""
    found, pending = [], list(graph)
    while pending:
        found.append(node := pending.pop())
        if op_of(node) in CONTROL:
            pending += [inner for body in subgraphs(node) for inner in body]
    return found[::-1]
