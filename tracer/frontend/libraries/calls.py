"""Traces the uses of a library: calls of its functions, which `table` decides, its classes, and its opaque objects."""

from __future__ import annotations

import enum
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracer.frontend.core import dispatch, pure_functions
from tracer.frontend.core.dispatch import FUNCTIONS
from tracer.frontend.core.ownership import (
    CACHED,
    is_library,
    is_opaque_class,
    name_of,
)
from tracer.frontend.core.refusals import Opaque, refuse
from tracer.frontend.core.trace import Callee, Kwargs
from tracer.frontend.core.values import TracedArray
from tracer.frontend.libraries import known_effects, lookups, numpy_control_flow, pure_calls, table
from tracer.frontend.objects import enums, instances
from tracer.frontend.objects.classes import is_named_tuple, is_written_in_python
from tracer.frontend.objects.proxies import Foreign, described, read_attribute
from tracer.frontend.python import hooks
from tracer.frontend.python.builtin_functions import BUILTINS
from tracer.frontend.recording.recording import recording
from tracer.frontend.syntax.liveness import HOOKS

call_pure = table.without_lowering


def globals_for_traced_code(*builtins: Callable[..., Any]) -> dict[str, object]:
    """The hooks that rewritten code calls, and the traced forms of the given built-in functions."""
    return {HOOKS: hooks, **{function.__name__: BUILTINS[function] for function in builtins}}


def call(function: Callee, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """Traces a call of a library's function or class."""
    if handler := table.handler(function):
        return handler(*args, **kwargs)
    # Outside regions a trace without packing would be refused here too, so do not ask for one.
    recording().has_packed &= recording().in_region
    refuse(f"{name_of(function)} may have effects that cannot be traced", kind=Opaque)


def construct(cls: type, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """Traces `cls(*args, **kwargs)`, for a class of the user's or of a library's."""
    if issubclass(cls, BaseException):
        return instances.unbuilt_exception(cls, args, kwargs)
    if issubclass(cls, enum.Enum):
        return enums.member_for(cls, args, kwargs)
    is_native = is_library(cls.__module__) and not is_written_in_python(cls)
    if is_named_tuple(cls) or not (table.handler(cls) or is_native or is_opaque_class(cls) or cls is object):
        return instances.instantiate(cls, args, kwargs)
    return call(cls, args, kwargs)


def attribute(item: Foreign, name: str) -> Any:
    """Traces `item.name` for a library's object."""
    if name.startswith("__") and (name.startswith("__array") or not hasattr(item.real_, name)):
        raise AttributeError(name)
    if handler := known_effects.method_handler(recording(), item, type(item.real_), name):
        return handler
    if handler := lookups.handler(getattr(type(item.real_), name, None)):
        return functools.partial(handler, item)
    if pure_functions.has_pure_method(item.real_, name):
        return functools.partial(_call_method, item, name)
    # Text or objects cannot be traced, but their number can, as that of a classifier's labels.
    if type(item.real_) is np.ndarray and name in ("shape", "ndim", "size"):
        return read_attribute(item.real_, item.path_, name)
    # An alias such as `Box[int]` passes other names on to its class.
    is_alias = hasattr(type(item.real_), "__mro_entries__")
    if is_alias and name.startswith("__") and not inspect.isroutine(getattr(item.real_, name)):
        return pure_calls.folded(getattr(item.real_, name), name)
    if pure_functions.is_value(item.real_) and not is_alias and not callable(getattr(item.real_, name, None)):
        if not recording().is_folded(item) or not hasattr(item.real_, name):
            return read_attribute(item.real_, item.path_, name)
        found = pure_calls.folded(getattr(item.real_, name), name)
        for array in (leaf for leaf in dispatch.leaves(found) if isinstance(leaf, TracedArray)):
            array.view_of.storage.escaped = f"it was taken from {described(item.real_)}"
        return found
    refuse(f"{item.path_.attr(name).label}, of {described(item.real_)}, cannot be traced", kind=Opaque)


def _call_method(item: Foreign, name: str, *args: object, **kwargs: object) -> Any:
    def call_method(*args: object, **kwargs: object) -> Any:
        what = f"{type(item.real_).__name__}.{name}"
        return pure_calls.call(pure_functions.call_method, (item, name, *args), kwargs, what, "has no compiled form")

    args, kwargs = dispatch.mapped(recording().plain, (args, kwargs))
    return dispatch.decided(call_method, *args, **kwargs)


def operate(item: Foreign, function: Callee, operands: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """Traces the operator `function` on `operands`, among which is the library's object `item`."""
    real = item.real_
    if function is operator.call and type(real) is CACHED:
        return lookups.looked_up(item.path_, real, operands[1:], kwargs)
    if function is operator.call and type(real) in (operator.itemgetter, operator.attrgetter):
        return _got(item, *operands[1:], **kwargs)
    if function is operator.call and type(real) is np.vectorize:
        return numpy_control_flow.call_vectorized(*operands, **kwargs)
    if function is operator.call and type(real) is np.poly1d and not kwargs:
        return dispatch.call(np.polyval, attribute(item, "coeffs"), *operands[1:])
    if function is operator.call and pure_functions.is_immutable(real):
        refuse(f"calling {item.path_.label} cannot be traced", kind=Opaque)
    special = getattr(type(real), f"__{function.__name__}__", None)
    if special in FUNCTIONS:
        return dispatch.lowered(special, FUNCTIONS[special], *operands, **kwargs)
    pure_calls.require_value(item)
    return dispatch.lowered(function, None, *operands, **kwargs)


def _got(getter: Foreign, item: Any, /) -> Any:
    """Traces a call of an `itemgetter` or an `attrgetter` from outside."""
    recording().guards.require(getter.path_, "is", getter.real_, f"{getter.path_.label} is the same getter")
    kind, keys = getter.real_.__reduce__()
    if kind is operator.attrgetter:
        found = [functools.reduce(hooks.attribute, key.split("."), item) for key in keys]
    else:
        found = [hooks.indexable(item)[recording().admit_fixed(key, "a key")] for key in keys]
    return found[0] if len(keys) == 1 else tuple(found)
