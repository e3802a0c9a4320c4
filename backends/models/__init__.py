"""Other people's ONNX models, held in `onnx_ir`: reading, optimizing, running and writing them.

A model keeps its inputs, its outputs and whatever no pass understood. `bridge` lets passes over the IR work on the
nodes that are primitives. This folder may import from `ir` and `standard/`. It is itself imported lazily, since
`onnx_ir` is slow to load.
"""

from tracer.backends.models.editor import ModelRewrite
from tracer.backends.models.files import read_model, write_model
from tracer.backends.models.pipeline import ModelStep, Optimized, optimize_model
from tracer.backends.models.protos import from_proto, to_proto

__all__ = [
    "ModelRewrite",
    "ModelStep",
    "Optimized",
    "from_proto",
    "optimize_model",
    "read_model",
    "to_proto",
    "write_model",
]
