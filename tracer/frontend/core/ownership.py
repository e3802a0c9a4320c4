"""Tells the user's code, which is traced, from a library's, whose calls are looked up.

A module of ours that is plain Python asks to be traced like the user's code with `__traceable__ = True`.
"""

from __future__ import annotations

import abc
import contextlib
import random
import sys
import types
import typing
from typing import Any

import numpy as np

from tracer.ir.passes.custom import Pass
from tracer.ir.passes.fields import OWN_PACKAGE, is_ours

_THIRD_PARTY = {"numpy", "scipy", "tqdm", "pandas", "matplotlib", "sklearn", "torch", "jax", "numba", OWN_PACKAGE}

# A sample of what `contextmanager` returns. All such functions share its code object.
MANAGING = contextlib.contextmanager(lambda: (step for step in range(1)))
_STABLE = {"numpy", "math", "cmath", "builtins", "operator", "itertools", "functools", OWN_PACKAGE}
_HARMLESS_BASES = (abc.__name__, typing.__name__)


class Decorated:
    """The base of what `tracer.function` returns. Inside a trace it is just its Python function."""

    python_function: Any
    _settings: Any


def own_attributes(decorated: Decorated) -> dict[str, Any]:
    """The wrapper's real `__dict__`. The attribute of that name shows the Python function's, for `functools.wraps`."""
    attributes: dict[str, Any] = vars(Decorated)["__dict__"].__get__(decorated)
    return attributes


def module_of(item: Any) -> str:
    owner = getattr(item, "__objclass__", None) or getattr(item, "__self__", None)
    if isinstance(owner, np.ufunc) or (isinstance(item, np.ufunc) and not hasattr(item, "__module__")):
        ufunc = owner or item
        is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
        return "numpy" if getattr(np, ufunc.__name__, None) is ufunc else "scipy.special" if is_scipys else ""
    name = getattr(item, "__module__", None) or (owner if isinstance(owner, type) else type(owner)).__module__
    return name if isinstance(name, str) else ""


def is_library(module: object) -> bool:
    """Whether the module of this name is a library's, so that its functions are looked up and not traced."""
    # The `__module__` of the type of Cython's functions is a descriptor.
    if not isinstance(module, str):
        return True
    root = module.partition(".")[0]
    if root in _THIRD_PARTY:
        return not is_traceable(module)
    # A user's own file may have the name of a standard module.
    file = getattr(sys.modules.get(root), "__file__", None)
    return root in sys.stdlib_module_names and root != "__main__" and (not file or file.startswith(sys.base_prefix))


def name_of(function: object) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = ".".join(part for part in module_of(function).split(".") if not part.startswith("_"))
    return name if module in ("", "builtins") else f"{module}.{name}"


def is_global_generator(owner: object) -> bool:
    """Whether `owner` is the hidden generator behind the functions of `np.random` or of `random`."""
    numpys = sys.modules.get("numpy.random.mtrand")
    return owner is not None and (owner is getattr(numpys, "_rand", None) or owner is random.random.__self__)  # type: ignore[attr-defined]


def is_traceable(module: object) -> bool:
    """Whether the module of this name is one of ours that is traced like the user's code."""
    return is_ours(module) and hasattr(sys.modules.get(str(module)), "__traceable__")


def is_stable(module: types.ModuleType) -> bool:
    """Whether the module's attributes are constants and functions, and not state that calls may change."""
    return module.__name__.partition(".")[0] in _STABLE


def is_library_class(cls: type) -> bool:
    """Whether `cls` or one of its bases is a library's. Our `Pass` classes do not count, since users extend them."""
    bases = (x for x in cls.__mro__[:-1] if x.__module__ not in _HARMLESS_BASES and not issubclass(x, Pass))
    return any(is_library(base.__module__) for base in bases)


def is_library_function(item: Any) -> bool:
    while isinstance(item, types.FunctionType) and item.__code__ is MANAGING.__code__:
        item = vars(item)["__wrapped__"]
    if isinstance(item, types.FunctionType):
        # Not `__module__`, which a decorator's wrapper copies from the function that it wraps.
        return is_library(str(item.__globals__.get("__name__", "")))
    if isinstance(item, types.MethodType | types.BuiltinMethodType):
        owner = item.__self__
        is_global = isinstance(owner, np.ufunc) or is_global_generator(owner)
        return is_global or (
            isinstance(item, types.BuiltinMethodType) and isinstance(owner, types.ModuleType | type | None)
        )
    return (
        isinstance(item, np.ufunc | type(np.sum) | types.MethodDescriptorType)
        or type(item).__name__ == "cython_function_or_method"
    )
