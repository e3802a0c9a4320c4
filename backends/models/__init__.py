"""Other people's ONNX models, held in `onnx_ir`: reading, optimizing, running and writing them."""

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
