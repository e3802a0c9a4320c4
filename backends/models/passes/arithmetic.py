"""Exact algebra with operands that the IR's passes do not see: whole tensors of ones or zeros."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from tracer.backends.models.editor import Editor, Rules
from tracer.backends.models.operators import array_of, made_by

RULES = Rules()
_NEUTRAL = {"Mul": 1.0, "Div": 1.0, "Add": -0.0, "Sub": 0.0}


@RULES.on(*_NEUTRAL)
def drop_neutral_operand(e: Editor, node: ir.Node) -> ir.Value | None:
    """Adding 0.0 changes -0.0, which matters except after a sum of products, whose order is free."""
    neutral, shape = _NEUTRAL[node.op_type], e.facts[node.outputs[0]].shape
    for x, other in [node.inputs, node.inputs[::-1]][: 2 if node.op_type in ("Add", "Mul") else 1]:
        if shape is None or e.facts[x].shape != shape or (array := array_of(other)) is None:
            continue
        if array.dtype.kind not in "iuf" or not array.size or array.flat[0] != neutral or np.any(array != neutral):
            continue
        has_signs = array.dtype.kind == "f" and not made_by(x, "MatMul", "Gemm", "Conv", "ConvTranspose")
        if not has_signs or np.all(np.signbit(array) == np.signbit(neutral)):
            return x
    return None
