"""tf.function for plain NumPy."""

from tracer import ir
from tracer.backends.errors import ModelError, ProviderError
from tracer.backends.onnx_pass import OnnxPass
from tracer.decorator import function
from tracer.errors import FallbackWarning, RetraceWarning, TraceError
from tracer.ir.passes import Pass, PassError, get_registered_passes, register
from tracer.loading import load
from tracer.settings import get_options, options, set_options
from tracer.spec import Spec, constant
from tracer.structured import cond, scan, while_loop

__all__ = [
    "FallbackWarning",
    "ModelError",
    "OnnxPass",
    "Pass",
    "PassError",
    "ProviderError",
    "RetraceWarning",
    "Spec",
    "TraceError",
    "cond",
    "constant",
    "function",
    "get_options",
    "get_registered_passes",
    "ir",
    "load",
    "options",
    "register",
    "scan",
    "set_options",
    "while_loop",
]
