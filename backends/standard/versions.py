"""The opsets that a model can be written at."""

from __future__ import annotations

import functools
import operator

import onnx
from onnx import helper

OLDEST_OPSET, DEFAULT_OPSET = 18, 21
# Every onnxruntime that we run on loads this one. Later ones are tried.
_SURELY_LOADED = 28


def ir_version(opset: int) -> int:
    """The oldest that has the opset, since a runtime refuses a later one than it knows."""
    return helper.find_min_ir_version_for([helper.make_opsetid("", opset)])


def _loads(opset: int) -> bool:
    from tracer.backends.standard.session import start

    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "trial", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version(opset))
    try:
        start(model.SerializeToString(), threads=1)
    except Exception:  # onnxruntime's exceptions share no narrower base.
        return False
    return True


@functools.cache
def newest_opset() -> int:
    known = onnx.defs.onnx_opset_version()
    return next(opset for opset in range(known, 0, -1) if opset <= _SURELY_LOADED or _loads(opset))


def checked_opset(opset: int | None) -> int | None:
    if opset is None:
        return None
    if isinstance(opset, bool) or not hasattr(opset, "__index__"):
        raise TypeError(f"opset is an int, not {opset!r}")
    if not OLDEST_OPSET <= opset <= newest_opset():
        newest = f"{newest_opset()}, the newest that both onnx and onnxruntime know"
        raise ValueError(f"opset must be from {OLDEST_OPSET} to {newest}, not {opset}")
    return operator.index(opset)
