"""Functions as ONNX files."""

from tracer.exporting.arguments import described
from tracer.exporting.standalone import Standalone, opened, trace_standalone
from tracer.exporting.writing import to_model, write

__all__ = ["Standalone", "described", "opened", "to_model", "trace_standalone", "write"]
