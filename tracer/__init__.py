"""tf.function for plain NumPy."""

from tracer import ir
from tracer.backends.errors import ProviderError
from tracer.backends.onnx_pass import OnnxPass
from tracer.decorator import function
from tracer.errors import FallbackWarning, RetraceWarning, TraceError
from tracer.ir.passes import Pass, get_registered_passes, register
from tracer.settings import get_options, options, set_options
from tracer.spec import Spec, constant
from tracer.structured import cond, scan, while_loop

__all__ = [
    "FallbackWarning",
    "OnnxPass",
    "Pass",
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
    "options",
    "register",
    "scan",
    "set_options",
    "while_loop",
]
