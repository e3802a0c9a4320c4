"""Tells the user's code, which is traced, from a library's, whose calls are looked up first.

A library's Python code is traced too if no table has an entry for it, unless its package is *opaque*.
A module of ours that is plain Python asks to be traced like the user's code with `__traceable__ = True`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import sys
import threading
import types
from pathlib import PurePath
from typing import Any

import numpy as np

from tracer.ir.passes.custom import Pass
from tracer.ir.passes.fields import OWN_PACKAGE, is_ours

_THIRD_PARTY = {"numpy", "scipy", "tqdm", "pandas", "matplotlib", "sklearn", "torch", "jax", "numba", OWN_PACKAGE}
# Tracing into these would fail only after much work, or would take what another thread changes for a constant.
_OPAQUE = {*_THIRD_PARTY} - {"numpy", "scipy", "sklearn"} | set(
    """_thread _threading_local asyncio concurrent ctypes decimal gettext http io logging multiprocessing
    pathlib pdb pickle pydoc queue random re sched selectors shutil signal socket ssl subprocess tempfile threading
    tkinter traceback unittest urllib warnings _py_warnings weakref _weakrefset""".split()
)

# A sample of what `contextmanager` returns. All such functions share its code object.
MANAGING = contextlib.contextmanager(lambda: (step for step in range(1)))
# The class of what `functools.cache` and `lru_cache` return.
CACHED = type(functools.cache(abs))
_STABLE = {"numpy", "math", "cmath", "builtins", "operator", "itertools", "functools", OWN_PACKAGE}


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


def is_installed(code: types.CodeType) -> bool:
    """Whether the code is in an installed package or in the standard library, and not in the user's project."""
    is_in_packages = not {"site-packages", "dist-packages"}.isdisjoint(PurePath(code.co_filename).parts)
    return is_in_packages or code.co_filename.startswith((os.path.dirname(os.__file__), "<frozen "))


def package_of(function: object) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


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


def _is_opaque(module: object) -> bool:
    return not isinstance(module, str) or (module.partition(".")[0] in _OPAQUE and is_library(module))


def is_opaque_class(cls: type) -> bool:
    """Whether `cls` or one of its bases is of an opaque package. Users extend `Pass`, so that one is not."""
    return any(
        _is_opaque(base.__module__)
        for base in cls.__mro__
        if not issubclass(base, Pass) and base is not threading.local
    )


def is_transparent_function(item: object) -> bool:
    """Whether `item` is written in Python, and not in an opaque package."""
    inner = item
    while isinstance(inner, types.FunctionType) and inner.__code__ is MANAGING.__code__:
        inner = vars(inner)["__wrapped__"]
    return isinstance(inner, types.FunctionType) and not _is_opaque(inner.__globals__.get("__name__", ""))


def is_library_function(item: Any) -> bool:
    while isinstance(item, types.FunctionType) and item.__code__ is MANAGING.__code__:
        item = vars(item)["__wrapped__"]
    if isinstance(item, types.FunctionType):
        # Not `__module__`, which a decorator's wrapper copies from the function that it wraps.
        return is_library(str(item.__globals__.get("__name__", "")))
    if isinstance(item, types.MethodType | types.BuiltinMethodType):
        owner = item.__self__
        is_global = isinstance(owner, np.ufunc) or is_global_generator(owner)
        # A function from pybind11 is bound to a record that has no such method.
        is_unbound = isinstance(owner, types.ModuleType | type | None) or not hasattr(
            type(owner), getattr(item, "__name__", "")
        )
        return is_global or (isinstance(item, types.BuiltinMethodType) and is_unbound)
    return (
        isinstance(item, np.ufunc | type(np.sum) | types.MethodDescriptorType)
        or type(item).__name__ == "cython_function_or_method"
    )
