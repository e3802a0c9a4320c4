"""What a call into a library does: it has a lowering, or it is pure, or it is a known effect, or it is refused.

Only what `pure_functions` lists ever runs while tracing.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import itertools
import operator
import sys
import types
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.capture import (  # noqa: F401 (one only registers)
    array_namespace,
    deciding_functions,
    enums,
    hooks,
    known_effects,
    objects,
    pure_calls,
    pure_functions,
)
from tracer.capture.proxies import Foreign, OutsideList, Proxy, attribute_path, described, read_attribute
from tracer.capture.python_builtins import BUILTINS
from tracer.control.iterables import each, stepped
from tracer.control.state import Sized
from tracer.tracing import dispatch
from tracer.tracing.dispatch import FUNCTIONS, StandIn
from tracer.tracing.guards import Path
from tracer.tracing.trace import PLAIN_MODULES, Unsupported
from tracer.tracing.values import TracedArray

if TYPE_CHECKING:
    from tracer.capture.recording import Recording

_THIRD_PARTY = {"numpy", "scipy", "tqdm", "pandas", "matplotlib", "sklearn", "torch", "jax", "numba", "tracer"}
_STABLE = {"numpy", "math", "cmath", "builtins", "operator", "itertools", "functools", "tracer"}
# These only call the special methods of their arguments, so stand-ins can go straight in.
_GENERIC: set[Any] = {abs, divmod, pow, chr, ord, bin, hex, setattr, hash, slice, bytes, functools.partial}
_MANAGING = contextlib.contextmanager(lambda: (step for step in range(1)))
_GENERIC |= {typing.cast, itertools.repeat, contextlib.nullcontext, type(_MANAGING())}
_ITERATING: set[Any] = {dict, dict.fromkeys, set, frozenset, collections.OrderedDict, collections.defaultdict}
_GENERIC_MODULES = ("itertools", "_operator", "operator")
_CACHED = type(functools.cache(abs))
_HARMLESS_BASES = ("abc", "typing", "tracer.rewriting", "tracer.ir.passes.custom")


class Decorated:
    """The base of what `tracer.function` returns. Inside a trace it is just its Python function."""

    python_function: Any


def own_attributes(decorated: Decorated) -> dict[str, Any]:
    """Its `__dict__` shows those of the Python function, for `functools.wraps` to copy."""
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
    # The `__module__` of the type of Cython's functions is a descriptor.
    if not isinstance(module, str):
        return True
    root = module.partition(".")[0]
    if root in _THIRD_PARTY:
        return module not in PLAIN_MODULES
    # A user's own file may have the name of a standard module.
    file = getattr(sys.modules.get(root), "__file__", None)
    return root in sys.stdlib_module_names and root != "__main__" and (not file or file.startswith(sys.base_prefix))


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    module = ".".join(part for part in module_of(function).split(".") if not part.startswith("_"))
    return name if module in ("", "builtins") else f"{module}.{name}"


class Library:
    def __init__(self, trace: Recording) -> None:
        self._trace = trace
        self._folded: list[Foreign] = []

    def is_stable(self, module: types.ModuleType) -> bool:
        return module.__name__.partition(".")[0] in _STABLE

    def is_decorated(self, item: Any) -> bool:
        return isinstance(item, Decorated)

    def inlined(self, decorated: Any, path: Path) -> Any:
        return read_attribute(decorated, path, "python_function")

    def owns_class(self, cls: type) -> bool:
        return cls is not object and any(
            is_library(base.__module__) for base in cls.__mro__[:-1] if base.__module__ not in _HARMLESS_BASES
        )

    def owns(self, item: Any) -> bool:
        """Whether `item` is a function of a library."""
        while isinstance(item, types.FunctionType) and item.__code__ is _MANAGING.__code__:
            item = vars(item)["__wrapped__"]
        if isinstance(item, types.FunctionType):
            # Not `__module__`, which a decorator's wrapper copies from the function that it wraps.
            return is_library(str(item.__globals__.get("__name__", "")))
        if isinstance(item, types.MethodType | types.BuiltinMethodType):
            owner = item.__self__
            is_global = isinstance(owner, np.ufunc) or known_effects.is_global_generator(owner)
            return is_global or (
                isinstance(item, types.BuiltinMethodType) and isinstance(owner, types.ModuleType | type | None)
            )
        return (
            isinstance(item, np.ufunc | type(np.sum) | types.MethodDescriptorType)
            or type(item).__name__ == "cython_function_or_method"
        )

    def fold(self, item: Any, label: str) -> Foreign:
        """The stand-in for an object that was made from constants while tracing, and that all calls share."""
        self._folded.append(made := Foreign(item, Path(self._trace.guards.constant(item), label)))
        return made

    def is_folded(self, item: Proxy) -> bool:
        return pure_functions.is_index_helper(item.real_) or any(item is made for made in self._folded)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in BUILTINS:
            return BUILTINS[function](*args, **kwargs)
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
        if handler := known_effects.handler(self._trace, function):
            return handler(*args, **kwargs)
        if module_of(function).startswith("scipy.special"):
            self._require_quiet_special_functions()
        if function in FUNCTIONS or pure_functions.is_pure(function):
            return dispatch.call(function, *(x.plain_() if isinstance(x, Sized) else x for x in args), **kwargs)
        if function is getattr(sys.modules.get("logging"), "getLogger", None):
            return self._looked_up(Path(self._trace.guards.constant(function), "getLogger"), function, args, kwargs)
        # Outside regions, a trace without packing would only come to this call again.
        self._trace.has_packed &= self._trace.in_region
        raise Unsupported(f"{name_of(function)} may have effects that cannot be traced")

    def _require_quiet_special_functions(self) -> None:
        """`scipy.special.errstate` makes them warn or raise, which only SciPy's own can do."""
        guards, settings = self._trace.guards, sys.modules["scipy.special"].geterr
        reported = {kind: action for kind, action in settings().items() if action != "ignore" and kind != "memory"}
        guards.require(
            f"{guards.constant(settings)}() == {guards.constant(settings())}", "SciPy reports the same errors"
        )
        if reported:
            raise Unsupported("`scipy.special.errstate` asks for errors that only SciPy can report")

    def construct(self, cls: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if issubclass(cls, BaseException):
            return objects.unbuilt_exception(cls, args, kwargs)
        if issubclass(cls, enum.Enum):
            return enums.member_for(cls, args, kwargs)
        is_users = not self.owns_class(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
        if cls is not object and (is_users or cls is types.SimpleNamespace):
            return objects.instantiate(cls, args, kwargs)
        return self.call(cls, args, kwargs)

    def _looked_up(self, path: Path, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of a call that gives the same object each time, so that guards can make it."""
        trace = self._trace
        if trace.in_region:
            raise Unsupported(f"{path.label} cannot be traced inside a run-time loop or branch")
        args, kwargs = dispatch.mapped(lambda x: x.known() if isinstance(x, StandIn) else x, (args, kwargs))
        # Guards find an outside object again by its path.
        plain = [x for x in args if not isinstance(x, objects.OutsideObject)]
        if any(isinstance(leaf, Proxy | np.ndarray | objects.MadeObject) for leaf in dispatch.leaves((plain, kwargs))):
            raise Unsupported(f"{path.label} cannot be traced on these arguments")
        constant, real_args = trace.guards.constant, [x.real_ if isinstance(x, Proxy) else x for x in args]
        if hasattr(function, "cache_info"):
            trace.require_timeless(function.__wrapped__, real_args, kwargs, path.label)
        codes = [x.path_.code if isinstance(x, Proxy) else constant(x) for x in args]
        code = f"{path.code}({', '.join([*codes, f'**{constant(kwargs)}'])})"
        return trace.admit(function(*real_args, **kwargs), Path(code, f"{path.label}(...)"))

    def attribute(self, item: Foreign, name: str) -> Any:
        if name.startswith("__") and (name.startswith("__array") or not hasattr(type(item.real_), name)):
            raise AttributeError(name)
        if handler := known_effects.method_handler(self._trace, item, type(item.real_), name):
            return handler
        if pure_functions.has_pure_method(item.real_, name):
            return functools.partial(self._call_method, item, name)
        if pure_functions.is_value(item.real_) and not callable(getattr(item.real_, name, None)):
            if not self.is_folded(item) or not hasattr(item.real_, name):
                return read_attribute(item.real_, item.path_, name)
            found = pure_calls.folded(getattr(item.real_, name), name)
            for array in (leaf for leaf in dispatch.leaves(found) if isinstance(leaf, TracedArray)):
                array.view_of.storage.escaped = f"it was taken from {described(item.real_)}"
            return found
        raise Unsupported(f"{attribute_path(item.path_, name).label}, of {described(item.real_)}, cannot be traced")

    def _call_method(self, item: Foreign, name: str, *args: Any, **kwargs: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            what = f"{type(item.real_).__name__}.{name}"
            return pure_calls.call(pure_functions.call_method, (item, name, *args), kwargs, what, "has no lowering")

        return dispatch.decided(
            call, *dispatch.mapped(self._trace.plain, args), **dispatch.mapped(self._trace.plain, kwargs)
        )

    def operate(
        self, item: Foreign, function: Callable[..., Any], operands: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        real = item.real_
        if function is operator.call and type(real) is _CACHED:
            return self._looked_up(item.path_, real, operands[1:], kwargs)
        if function is operator.call and type(real) is np.vectorize:
            return deciding_functions.call_vectorized(*operands, **kwargs)
        if function is operator.call and type(real) is np.poly1d and not kwargs:
            return dispatch.call(np.polyval, self.attribute(item, "coeffs"), *operands[1:])
        special = getattr(type(real), f"__{function.__name__}__", None)
        if special in FUNCTIONS:
            return dispatch.lowered(special, FUNCTIONS[special], *operands, **kwargs)
        pure_calls.require_value(item)
        return dispatch.lowered(function, None, *operands, **kwargs)
