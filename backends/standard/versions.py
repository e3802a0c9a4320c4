"""The opsets that a model can be written at."""

from __future__ import annotations

from onnx import helper

OLDEST_OPSET, DEFAULT_OPSET = 18, 21


def ir_version(opset: int) -> int:
    """The oldest that has the opset, since a runtime refuses a later one than it knows."""
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
