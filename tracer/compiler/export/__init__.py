"""Exports functions as ONNX files.

`standalone` traces a function into a graph with no guards and no calls into Python, in which outside state that the
function changes has become inputs and outputs. `writing` makes a model of that graph, and `checking` compares the file
with the function on sample inputs before the file is kept.

It may import the rest of `compiler`, and `ir`, `backends`, `errors` and `frontend`.
"""

from tracer.compiler.export.arguments import described
from tracer.compiler.export.file_trace import admitted_whole
from tracer.compiler.export.standalone import Standalone, trace_standalone
from tracer.compiler.export.writing import to_model, write

__all__ = ["Standalone", "admitted_whole", "described", "to_model", "trace_standalone", "write"]
