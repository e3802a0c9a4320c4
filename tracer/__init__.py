"""tf.function for plain NumPy."""

from tracer import ir, summary
from tracer.backends.errors import ModelError, ProviderError
from tracer.backends.onnx_pass import OnnxPass
from tracer.decorator import function
from tracer.errors import FallbackWarning, RetraceWarning, TraceError
from tracer.ir.passes import Pass, PassError, get_registered_passes, register
from tracer.loading import load
from tracer.rewriting import Rewrite
from tracer.settings import get_options, options, set_options
from tracer.spec import Spec, constant
from tracer.structured import cond, scan, while_loop
from tracer.transforms.batching import vmap
from tracer.transforms.gradients import custom_gradient, grad, jvp, stop_gradient, value_and_grad, vjp

__all__ = [
    "FallbackWarning",
    "ModelError",
    "OnnxPass",
    "Pass",
    "PassError",
    "ProviderError",
    "RetraceWarning",
    "Rewrite",
    "Spec",
    "TraceError",
    "cond",
    "constant",
    "custom_gradient",
    "function",
    "get_options",
    "get_registered_passes",
    "grad",
    "ir",
    "jvp",
    "load",
    "options",
    "register",
    "scan",
    "set_options",
    "stop_gradient",
    "summary",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
