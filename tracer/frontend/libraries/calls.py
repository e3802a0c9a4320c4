"""What a call into a library does: it has a lowering, or it is pure, or it is a known effect, or it is refused.

Only what `pure_functions` lists ever runs while tracing.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import inspect
import itertools
import operator
import sys
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

import tracer.frontend.libraries.lowerings  # noqa: F401 (it fills the tables)
from tracer.frontend.control.iterables import each, stepped
from tracer.frontend.control.snapshots import Sized
from tracer.frontend.core import dispatch, pure_functions
from tracer.frontend.core.dispatch import FUNCTIONS
from tracer.frontend.core.ownership import (
    MANAGING,
    is_library,
    is_library_function,
    is_opaque_class,
    module_of,
    name_of,
)
from tracer.frontend.core.paths import Call, Constant
from tracer.frontend.core.refusals import Opaque, refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.core.values import TracedArray
from tracer.frontend.libraries import inlining, known_effects, lookups, numpy_control_flow, pure_calls
from tracer.frontend.libraries.settings import SETTINGS, call_under_errstate, is_under_errstate
from tracer.frontend.objects import enums, instances
from tracer.frontend.objects.proxies import Foreign, OutsideList, described, read_attribute
from tracer.frontend.python import hooks
from tracer.frontend.python.builtin_functions import BUILTINS
from tracer.frontend.recording.recording import recording
from tracer.frontend.syntax.liveness import HOOKS

# These only call the special methods of their arguments, so stand-ins can go straight in.
_GENERIC: set[Any] = {abs, divmod, pow, chr, ord, bin, hex, setattr, hash, slice, bytes, functools.partial}
_GENERIC |= {typing.cast, sys.intern, itertools.repeat, contextlib.nullcontext, type(MANAGING())}
_ITERATING: set[Any] = {frozenset, collections.OrderedDict}
_GENERIC_MODULES = ("itertools", "_operator", "operator")
_CACHED = type(functools.cache(abs))


def globals_for_traced_code(*builtins: Callable[..., Any]) -> dict[str, object]:
    """The hooks that rewritten code calls, and the traced forms of the given built-in functions."""
    return {HOOKS: hooks, **{function.__name__: BUILTINS[function] for function in builtins}}


def call_pure(function: Callee, args: Args, kwargs: Kwargs, why: str) -> Any:
    """Traces a call of a function that is pure, or whose lowering does not take these arguments."""
    is_pure = pure_functions.is_pure(function)
    is_folded = is_pure and pure_calls.are_constant((args, kwargs))
    if inlining.can_inline(function) and not is_folded and not module_of(function).startswith("numpy"):
        given, named = dispatch.mapped(_readmitted, (args, kwargs))
        return inlining.inlined(function, given, named, is_pure, why)
    return pure_calls.call(function, args, kwargs, name_of(function), why)


def _readmitted(item: object) -> Any:
    """The stand-in for a class or a library's function, which dispatch has replaced with the real one."""
    is_real = (isinstance(item, type) and not isinstance(item, instances.Class)) or is_library_function(item)
    return recording().admit_fixed(item, name_of(item)) if is_real else item


def call(function: Callee, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """Traces a call of a library's function or class."""
    if function in BUILTINS:
        return BUILTINS[function](*args, **kwargs)
    if function in (dict.__new__, tuple.__new__) and args and isinstance(args[0], instances.Class):
        return instances.blank(*args, **kwargs)
    if function in SETTINGS:
        return SETTINGS[function](*args, **kwargs)
    if is_under_errstate(function):
        return call_under_errstate(function, args, kwargs)
    if function in _GENERIC:
        return function(*args, **kwargs)
    if function in _ITERATING:
        return function(*map(each, args), **kwargs)
    if module_of(function) == "itertools":
        return function(*map(stepped, args), **kwargs)
    if module_of(function) in _GENERIC_MODULES:
        return function(*map(hooks.unpacked, args), **kwargs)
    if function in (np.array, np.asarray) and args and isinstance(args[0], OutsideList):
        args = (args[0].as_array_(args[1] if args[1:] else kwargs.get("dtype")), *args[1:])
    if handler := known_effects.handler(recording(), function):
        return handler(*args, **kwargs)
    if module_of(function).startswith("scipy.special"):
        _require_quiet_special_functions()
    if dispatch.implementation_of(function) or pure_functions.is_pure(function):
        return dispatch.call(function, *(x.plain_() if isinstance(x, Sized) else x for x in args), **kwargs)
    if lookups.is_lookup(function):
        return lookups.looked_up(Constant(function).named(function.__name__), function, args, kwargs)
    if inlining.can_inline(function):
        return inlining.inlined(function, args, kwargs, is_pure=False)
    # Outside regions a trace without packing would be refused here too, so do not ask for one.
    recording().has_packed &= recording().in_region
    refuse(f"{name_of(function)} may have effects that cannot be traced", kind=Opaque)


def _require_quiet_special_functions() -> None:
    """`scipy.special.errstate` makes them warn or raise, which only SciPy's own can do."""
    guards, settings = recording().guards, sys.modules["scipy.special"].geterr
    reported = {kind: action for kind, action in settings().items() if action != "ignore" and kind != "memory"}
    guards.require(Call(settings), "==", settings(), "SciPy reports the same errors")
    if reported:
        refuse("`scipy.special.errstate` asks for errors that only SciPy can report")


def construct(cls: type, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """Traces `cls(*args, **kwargs)`, for a class of the user's or of a library's."""
    if issubclass(cls, BaseException):
        return instances.unbuilt_exception(cls, args, kwargs)
    if issubclass(cls, enum.Enum):
        return enums.member_for(cls, args, kwargs)
    tables = BUILTINS, SETTINGS, _GENERIC, _ITERATING
    is_listed = any(cls in table for table in tables) or dispatch.implementation_of(cls) or pure_functions.is_pure(cls)
    is_native = is_library(cls.__module__) and not instances.is_written_in_python(cls)
    if instances.is_named_tuple(cls) or not (is_listed or is_native or is_opaque_class(cls) or cls is object):
        return instances.instantiate(cls, args, kwargs)
    return call(cls, args, kwargs)


def attribute(item: Foreign, name: str) -> Any:
    """Traces `item.name` for a library's object."""
    if name.startswith("__") and (name.startswith("__array") or not hasattr(item.real_, name)):
        raise AttributeError(name)
    if handler := known_effects.method_handler(recording(), item, type(item.real_), name):
        return handler
    if lookups.is_lookup(method := getattr(type(item.real_), name, None)):
        return lambda *args, **kwargs: call(method, (item, *args), kwargs)  # type: ignore[arg-type]
    if pure_functions.has_pure_method(item.real_, name):
        return functools.partial(_call_method, item, name)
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
        return pure_calls.call(pure_functions.call_method, (item, name, *args), kwargs, what, "has no lowering")

    args, kwargs = dispatch.mapped(recording().plain, (args, kwargs))
    return dispatch.decided(call_method, *args, **kwargs)


def operate(item: Foreign, function: Callee, operands: tuple[Any, ...], kwargs: Kwargs) -> Any:
    """Traces the operator `function` on `operands`, among which is the library's object `item`."""
    real = item.real_
    if function is operator.call and type(real) is _CACHED:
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
