"""Computes equal things once, and stores equal constants once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import SMALL, annotation_of, is_pinned, is_pure, tensor_of


def _attribute_key(found: ir.Attr) -> Hashable:
    if found.type in (ir.AttributeType.INT, ir.AttributeType.STRING):
        return found.name, found.value
    # Bytes, because 0.0 == -0.0 and NaN != NaN.
    return bytes(ir.serde.serialize_attribute(found).SerializeToString())


def share_common_subexpressions(e: Editor) -> None:
    share_constants(e, SMALL)
    rules = Rules()
    seen: dict[Hashable, ir.Node] = {}

    @rules.on()
    def common_subexpression(e: Editor, node: ir.Node) -> Sequence[ir.Value] | None:
        if not is_pure(node, e.opset) or node.op_type in ("Constant", "Identity") or not node.outputs:
            return None
        attributes = frozenset(map(_attribute_key, node.attributes.values()))
        results = tuple((bool(value.name), *annotation_of(value).items()) for value in node.outputs)
        key = node.op_type, tuple(node.inputs), attributes, results
        if key in seen and e.is_visible(seen[key].outputs[0], node):
            return seen[key].outputs
        seen[key] = node
        return None

    e.apply(rules)


def share_constants(e: Editor, largest: float = float("inf")) -> None:
    alike: dict[Hashable, list[tuple[ir.Value, ir.TensorProtocol]]] = {}
    for value in list(e.model.graph.initializers.values()):
        tensor = tensor_of(value)
        if tensor is None or tensor.size > largest or tensor.dtype == ir.DataType.STRING or value.is_graph_output():
            continue
        if is_pinned(value) or annotation_of(value):
            continue
        # A sample tells most weights apart without reading all of them.
        sample = tensor.numpy().reshape(-1)[:: max(1, tensor.size // SMALL)].tobytes()
        others = alike.setdefault((tensor.dtype, tensor.shape.numpy(), sample), [])
        twin = next((other for other, content in others if content.tobytes() == tensor.tobytes()), None)
        if twin is None:
            others.append((value, tensor))
        else:
            e.redirect(value, twin, value.uses())
            del e.model.graph.initializers[value.name or ""]
