"""tf.function for plain NumPy.

`tracer.function` traces a Python function into a graph, optimizes it, and runs it as native kernels or exports it as
ONNX. Start with `help(tracer.function)`, or with docs/tutorial.md.

`import tracer` loads almost nothing: each public name is imported when it is first used.
"""

import contextvars as _contextvars
import importlib as _importlib

__version__ = "0.1.0"

# This is imported first, since the order in which fork hooks are registered matters.
_importlib.import_module("tracer.backends.forking")

# The public names, which are imported when first used. __init__.pyi lists them for type checkers.
_MODULES = ["autograd", "ir", "nn", "summary"]
_NAMES_BY_HOME = {
    "backends.devices": "DeviceArray",
    "backends.errors": "ModelError ProviderError",
    "backends.onnx_pass": "OnnxPass",
    "api.decorator": "function",
    "errors": "FallbackWarning RetraceWarning TraceError",
    "ir.passes": "Pass PassError get_registered_passes register",
    "api.loading": "load",
    "nn.devices": "cpu gpu",
    "api.device_put": "device_put",
    "api.rewrite": "Rewrite",
    "compiler.options": "get_options options set_options",
    "frontend.core.spec": "Spec constant",
    "transforms.control_flow": "cond scan while_loop",
    "transforms.batching": "vmap",
    "transforms.gradients": "custom_gradient grad jvp stop_gradient value_and_grad vjp",
    "transforms.jacobians": "hessian jacobian",
}
_HOMES = {name: home for home, names in _NAMES_BY_HOME.items() for name in names.split()}
__all__ = sorted([*_MODULES, *_HOMES])


def _load(name: str) -> object:
    if name != "ir":
        # Every thread imports the same module first, so that none sees another's half-imported modules.
        _importlib.import_module("tracer.api.decorator")
    module = _importlib.import_module(f"tracer.{_HOMES.get(name, name)}")
    return module if name in _MODULES else getattr(module, name)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Traced code may be the first to ask, and the import is no part of its trace.
    found = globals()[name] = _contextvars.Context().run(_load, name)
    return found


def __dir__() -> list[str]:
    return __all__
