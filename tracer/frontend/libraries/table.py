"""The one table that says what a call into a library is. The first row that knows the function decides.

| Kind | What happens | For |
|---|---|---|
| Lower | Our own code stands for it | Built-ins, NumPy, SciPy's core, settings, and effects such as draws and logs |
| Fold | It runs while tracing, under guards | Lookups, and pure functions whose arguments are constants |
| Inline | It is traced like the user's code | Any other function in Python, unless its package is opaque |
| Call | It runs in Python from inside the graph | Only what `core/pure_functions.py` lists |
| Break | The trace is refused | Everything else |

So nothing that is not known to be pure ever runs while tracing.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import tracer.frontend.libraries.lowerings  # noqa: F401 (it fills the tables)
from tracer.frontend.control.iterables import each, stepped
from tracer.frontend.control.snapshots import Sized
from tracer.frontend.core import dispatch, pure_functions
from tracer.frontend.core.ownership import MANAGING, is_library_function, module_of, name_of
from tracer.frontend.core.paths import Call
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Args, Callee, Kwargs
from tracer.frontend.libraries import inlining, known_effects, lookups, pure_calls, scikit_learn, settings
from tracer.frontend.objects import instances
from tracer.frontend.objects.containers import OutsideList
from tracer.frontend.python import hooks
from tracer.frontend.python.builtin_functions import BUILTINS
from tracer.frontend.python.mapped_dicts import MappedItems
from tracer.frontend.recording.recording import recording

# Takes the call's arguments, and traces it.
Handler: TypeAlias = Callable[..., Any]

# These only call the special methods of their arguments, so stand-ins can go straight in.
_GENERIC: set[Any] = {abs, divmod, pow, chr, ord, bin, hex, setattr, hash, slice, bytes, functools.partial}
_GENERIC |= {typing.cast, sys.intern, itertools.repeat, contextlib.nullcontext, type(MANAGING()), types.MethodType}
# So do these functions and modules, once their arguments have been prepared for Python's own iteration.
_PREPARING: dict[object, Callable[[Any], Any]] = {
    **{frozenset: each, collections.OrderedDict: each},
    **{itertools.__name__: stepped, operator.__name__: hooks.unpacked, "_operator": hooks.unpacked},
}


def _generic(function: Callee) -> Handler | None:
    if function in (dict.__new__, tuple.__new__):
        return instances.blank
    if function in _GENERIC:
        return function
    prepare = _PREPARING.get(function) or _PREPARING.get(module_of(function))
    return (lambda *args, **kwargs: function(*map(prepare, args), **kwargs)) if prepare else None


def _is_listlike(item: object) -> bool:
    """Whether NumPy takes a `Sized` for a sequence, as it does a deque but not a dict or a view of one."""
    return isinstance(item, Sized) and not isinstance(item, MappedItems)


def _lowered_or_pure(function: Callee) -> Handler | None:
    """Dispatch tries the lowering, and hands the call to `without_lowering` if there is none that takes it."""

    def dispatched(*args: Any, **kwargs: Any) -> Any:
        if function in (np.array, np.asarray) and args and isinstance(args[0], OutsideList):
            args = (args[0].as_array_(args[1] if args[1:] else kwargs.get("dtype")), *args[1:])
        if module_of(function).startswith("scipy.special"):
            _require_quiet_special_functions()
        return dispatch.call(function, *(x.plain_() if _is_listlike(x) else x for x in args), **kwargs)

    return dispatched if dispatch.implementation_of(function) or pure_functions.is_pure(function) else None


def _inlined(function: Callee) -> Handler | None:
    if not inlining.can_inline(function):
        return None
    return lambda *args, **kwargs: inlining.inlined(function, args, kwargs, is_pure=False)


_ROWS: list[Callable[[Callee], Handler | None]] = [
    BUILTINS.get,  # Lower
    settings.handler,  # Lower
    _generic,  # Lower
    scikit_learn.handler,  # Lower
    lambda function: known_effects.handler(recording(), function),  # Lower
    _lowered_or_pure,  # Lower, and failing that Fold, Inline or Call
    lookups.handler,  # Fold
    _inlined,  # Inline
]


def handler(function: Callee) -> Handler | None:
    """The function that traces a call of a library's function or class. None if the call is a break."""
    return next(filter(None, (row(function) for row in _ROWS)), None)


def without_lowering(function: Callee, args: Args, kwargs: Kwargs, why: str) -> Any:
    """Traces a call that no lowering takes: it is folded, or else inlined, or else called from the graph."""
    is_pure = pure_functions.is_pure(function)
    is_folded = is_pure and pure_calls.are_constant((args, kwargs))
    # The Python code behind NumPy's own functions leads straight to C.
    if inlining.can_inline(function) and not is_folded and not module_of(function).startswith("numpy"):
        given, named = dispatch.mapped(_readmitted, (args, kwargs))
        return inlining.inlined(function, given, named, is_pure, why)
    return pure_calls.call(function, args, kwargs, name_of(function), why)


def _readmitted(item: object) -> Any:
    """The stand-in for a class or a library's function, which dispatch has replaced with the real one."""
    is_real = (isinstance(item, type) and not isinstance(item, instances.Class)) or is_library_function(item)
    return recording().admit_fixed(item, name_of(item)) if is_real else item


def _require_quiet_special_functions() -> None:
    """`scipy.special.errstate` makes them warn or raise, which only SciPy's own can do."""
    guards, modes = recording().guards, sys.modules["scipy.special"].geterr
    reported = {kind: action for kind, action in modes().items() if action != "ignore" and kind != "memory"}
    guards.require(Call(modes), "==", modes(), "SciPy reports the same errors")
    if reported:
        refuse("`scipy.special.errstate` asks for errors that only SciPy can report")
