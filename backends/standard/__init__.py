"""Graphs as standard ONNX: for files, and for running on any onnxruntime provider."""

from tracer.backends.standard.convert import Finishing, to_onnx
from tracer.backends.standard.files import save
from tracer.backends.standard.hybrid import HybridSession
from tracer.backends.standard.session import Session

__all__ = ["Finishing", "HybridSession", "Session", "save", "to_onnx"]
