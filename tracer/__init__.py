"""tf.function for plain NumPy."""

import contextvars as _contextvars
import dis as _dis
import importlib as _importlib
import sys as _sys
import typing as _typing

# Before all else, for the order of its hooks.
_importlib.import_module("tracer.backends.forking")

# The public names. Each is imported when it is first used, and a line here is all that a new one needs.
if _typing.TYPE_CHECKING:
    from tracer import ir as ir
    from tracer import summary as summary
    from tracer.backends.errors import ModelError as ModelError
    from tracer.backends.errors import ProviderError as ProviderError
    from tracer.backends.onnx_pass import OnnxPass as OnnxPass
    from tracer.decorator import function as function
    from tracer.errors import FallbackWarning as FallbackWarning
    from tracer.errors import RetraceWarning as RetraceWarning
    from tracer.errors import TraceError as TraceError
    from tracer.ir.passes import Pass as Pass
    from tracer.ir.passes import PassError as PassError
    from tracer.ir.passes import get_registered_passes as get_registered_passes
    from tracer.ir.passes import register as register
    from tracer.loading import load as load
    from tracer.rewriting import Rewrite as Rewrite
    from tracer.settings import get_options as get_options
    from tracer.settings import options as options
    from tracer.settings import set_options as set_options
    from tracer.spec import Spec as Spec
    from tracer.spec import constant as constant
    from tracer.structured import cond as cond
    from tracer.structured import scan as scan
    from tracer.structured import while_loop as while_loop
    from tracer.transforms.batching import vmap as vmap
    from tracer.transforms.gradients import custom_gradient as custom_gradient
    from tracer.transforms.gradients import grad as grad
    from tracer.transforms.gradients import jvp as jvp
    from tracer.transforms.gradients import stop_gradient as stop_gradient
    from tracer.transforms.gradients import value_and_grad as value_and_grad
    from tracer.transforms.gradients import vjp as vjp
else:

    def _homes(code):
        """The module of each name above. Byte code has them even where no source is installed."""
        homes, module = {}, None
        for instruction in _dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval
            elif instruction.opname == "IMPORT_FROM":
                homes[instruction.argval] = module
        return homes

    _HOMES = _homes(_sys._getframe().f_code)
    __all__ = sorted(_HOMES)

    def _load(name):
        if _HOMES[name] == __name__:
            return _importlib.import_module(f"{__name__}.{name}")
        # One way in, so that threads cannot meet halfway through modules that import each other.
        _importlib.import_module("tracer.decorator")
        return getattr(_importlib.import_module(_HOMES[name]), name)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        # Traced code may be the first to ask, and the import is no part of its trace.
        found = globals()[name] = _contextvars.Context().run(_load, name)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})
