"""Functions as ONNX files."""

from tracer.compiler.export.arguments import described
from tracer.compiler.export.file_trace import admitted_whole
from tracer.compiler.export.standalone import Standalone, trace_standalone
from tracer.compiler.export.writing import to_model, write

__all__ = ["Standalone", "admitted_whole", "described", "to_model", "trace_standalone", "write"]
