"""Calls that guards repeat before the graph runs, because they only look something up: a logger, a cached result."""

from __future__ import annotations

import contextvars
import inspect
import operator
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from tracer.frontend.core.dispatch import StandIn, leaves, mapped
from tracer.frontend.core.ownership import is_installed, is_library_function
from tracer.frontend.core.paths import Call, Constant, Path, Tuple, weak
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.objects.instances import Class, MadeObject, real_class
from tracer.frontend.objects.proxies import Container, Foreign, Proxy
from tracer.frontend.recording.recording import recording

# By module. None of these has an effect that a program could see, or reads what a trace can change.
_LOOKUPS = {
    "logging": "getLogger",
    "inspect": "signature getfullargspec",
    "numpy": "get_printoptions",
    "importlib.metadata": "entry_points version",
}


def handler(function: object) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", "")
    modules = (sys.modules.get(module) for module, names in _LOOKUPS.items() if name in names.split())
    if function is contextvars.ContextVar.get:
        return _context_value
    if any(getattr(module, name, None) is function for module in modules):
        return lambda *args, **kwargs: looked_up(Constant(function).named(name), function, args, kwargs)
    return None


def _context_value(variable: object, /, *default: object) -> Any:
    get = contextvars.ContextVar.get
    found = looked_up(Constant(get).named("ContextVar.get"), get, (variable, *[NotImplemented] * len(default)), {})
    return default[0] if default and found is NotImplemented else found


def _found(item: object) -> tuple[Any, object]:
    """The real object for an argument, and the path or the constant by which guards find it."""
    if isinstance(item, Class):
        return real_class(item), weak(real_class(item))
    if isinstance(item, Proxy) and not isinstance(item, Container):
        return item.real_, item.path_
    if type(item) is MethodType and isinstance(item.__func__, Proxy):
        # What it is bound to makes no difference to a signature.
        return MethodType(item.__func__.real_, ...), Call(MethodType, item.__func__.path_, ...)
    real = mapped(lambda x: x.known() if isinstance(x, StandIn) else real_class(x), item)
    if any(isinstance(x, Proxy | np.ndarray | MadeObject) or inspect.isroutine(x) for x in leaves(real)):
        refuse("a lookup cannot be traced on these arguments")
    return real, real


def looked_up(path: Path, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """Traces a call of the function at `path`, which returns an equal object each time."""
    trace, is_cached = recording(), hasattr(function, "cache_info")
    if trace.in_region and is_cached and not _is_installed(function.__wrapped__):
        # Python might not call it until later, when what it reads has changed.
        refuse(f"{path.label} cannot be traced inside a run-time loop or branch")
    found, named = [*map(_found, args)], {name: _found(x) for name, x in kwargs.items()}
    reals, real_kwargs = [real for real, _ in found], {name: real for name, (real, _) in named.items()}
    if is_cached:
        if any(type(x) is MethodType or isinstance(x, Foreign) for x in (*args, *kwargs.values())):
            refuse(f"{path.label} cannot be traced on these arguments")
        trace.require_cacheable(function.__wrapped__, reals, real_kwargs, path.label)
    try:
        result, label = function(*reals, **real_kwargs), f"{path.label}(...)"
    except Exception as error:
        # No guard could tell that it still raises.
        refuse(f"{path.label} raised {type(error).__name__}")
    if function is inspect.signature and is_library_function(getattr(reals[0], "__func__", reals[0])):
        # It takes many microseconds, and a library's function keeps its parameters.
        return trace.admit(result, Constant(result).named(label))
    again = Call(_apply, path, Tuple(x for _, x in found), tuple(named), Tuple(x for _, x in named.values()))
    if not is_cached and isinstance(result, dict | tuple) and function is not contextvars.ContextVar.get:
        # Each call gives a container of its own, so it needs a path of its own.
        again = Call(operator.getitem, Tuple([again, next(trace.serials)]), 0)
    return trace.admit(result, again.named(label))


def _is_installed(function: object) -> bool:
    return isinstance(function, FunctionType) and is_installed(function.__code__)


def _apply(function: Callee, args: tuple[Any, ...], names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return function(*args, **dict(zip(names, values)))
