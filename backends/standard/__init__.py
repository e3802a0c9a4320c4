"""Graphs as standard ONNX: for files, and for running on any onnxruntime provider.

`convert.to_onnx` writes a model that uses no custom operator, by the rules in `lowering/`. `session` runs it, `hybrid`
does so where Python is called in between, and `placement` keeps on the CPU what a GPU would get wrong. This folder may
import from `ir` and the shared files of `backends`, and not from `models/`.
"""

from tracer.backends.standard.convert import Finishing, to_onnx
from tracer.backends.standard.files import save
from tracer.backends.standard.hybrid import HybridSession
from tracer.backends.standard.session import Session

__all__ = ["Finishing", "HybridSession", "Session", "save", "to_onnx"]
