"""The newest opset that the installed onnx and onnxruntime both know."""

from __future__ import annotations

import functools
import operator

import onnx
from onnx import helper

from tracer.backends.standard.session import start
from tracer.backends.standard.versions import OLDEST_OPSET, ir_version

# Every onnxruntime that we run on loads this one. Later ones are tried.
_SURELY_LOADED = 28


def _loads(opset: int) -> bool:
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
