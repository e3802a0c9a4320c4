"""What a call into a library does: it has a lowering, or it is pure, or it is a known effect, or it is refused.

Only what is known to be pure ever runs while tracing.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import io
import itertools
import operator
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.capture import array_namespace, deciding_functions, enums, hooks, known_effects, objects  # noqa: F401 (one only registers)
from tracer.capture.functions import Foreign
from tracer.capture.proxies import OutsideList, Proxy, attribute_path, described, read_attribute
from tracer.capture.python_builtins import BUILTINS
from tracer.control.iterables import each, stepped
from tracer.control.state import Sized
from tracer.tracing import dispatch
from tracer.tracing.dispatch import FUNCTIONS, StandIn
from tracer.tracing.guards import Path
from tracer.tracing.trace import PLAIN_MODULES, Unsupported

if TYPE_CHECKING:
    from tracer.capture.recording import Recording

_THIRD_PARTY = {"numpy", "scipy", "tqdm", "pandas", "matplotlib", "sklearn", "torch", "jax", "numba", "tracer"}
_STABLE = {"numpy", "math", "cmath", "builtins", "operator", "itertools", "functools", "tracer"}
_PURE = {"numpy", "scipy", "math", "cmath"}
_IMPURE_MODULES = (
    "numpy.random",
    "numpy.testing.tests",
    "numpy.ctypeslib",
    "scipy.io",
    "scipy.datasets",
    "scipy.stats.qmc",
)
_IMPURE_NAMES = frozenset(
    """load loadtxt genfromtxt fromfile fromregex save savez savez_compressed savetxt load_npz save_npz memmap
    open_memmap tofile dump datetime64 nditer frombuffer seterr geterr seterrcall setbufsize set_printoptions
    get_printoptions printoptions array2string array_str array_repr info show_config as_strided rvs random
    shares_memory may_share_memory setflags resize""".split()
)
# These only call the special methods of their arguments, so stand-ins can go straight in.
_GENERIC: set[Any] = {abs, divmod, pow, chr, ord, bin, hex, setattr, hash, slice, bytes, functools.partial}
_MANAGING = contextlib.contextmanager(lambda: (step for step in range(1)))
_GENERIC |= {typing.cast, itertools.repeat, contextlib.nullcontext, type(_MANAGING())}
_ITERATING: set[Any] = {dict, dict.fromkeys, set, frozenset, collections.OrderedDict, collections.defaultdict}
_GENERIC_MODULES = ("itertools", "_operator", "operator")
_HARMLESS_BASES = ("abc", "typing", "tracer.rewriting", "tracer.ir.passes.custom")
_PURE_METHODS = frozenset("dot solve toarray transpose diagonal matvec pdf logpdf pmf cdf sf ppf apply ev".split())


class Decorated:
    """The base of what `tracer.function` returns. Inside a trace it is just its Python function."""

    @property
    def python_function(self) -> Any:
        return self.__dict__["__wrapped__"]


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

    def is_pure(self, function: Any) -> bool:
        module, name = module_of(function), getattr(function, "__name__", "")
        if module.partition(".")[0] not in _PURE:
            return function in (int, float, complex, bool, round) or module in _GENERIC_MODULES
        return not module.startswith(_IMPURE_MODULES) and (name not in _IMPURE_NAMES or function is np.resize)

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
        if function in FUNCTIONS or self.is_pure(function):
            return dispatch.call(function, *(x.plain_() if isinstance(x, Sized) else x for x in args), **kwargs)
        if function is getattr(sys.modules.get("logging"), "getLogger", None):
            return self._looked_up(Path(self._trace.guards.constant(function), "getLogger"), function, args, kwargs)
        # Outside regions, a trace without packing would only come to this call again.
        self._trace.has_packed &= self._trace.in_region
        raise Unsupported(f"{name_of(function)} may have effects that cannot be traced")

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
        if self._trace.in_region:
            raise Unsupported(f"{path.label} cannot be traced inside a run-time loop or branch")
        args, kwargs = dispatch.mapped(lambda x: x.known() if isinstance(x, StandIn) else x, (args, kwargs))
        # Guards find an outside object again by its path, and see none of the stores that the trace has made.
        has_stores = any(len(journal) > len(journal.untouched) for journal in self._trace.journals)
        plain = [x for x in args if has_stores or not isinstance(x, objects.OutsideObject)]
        if any(isinstance(leaf, Proxy | np.ndarray) for leaf in dispatch.leaves((plain, kwargs))):
            raise Unsupported(f"{path.label} cannot be traced on these arguments")
        constant = self._trace.guards.constant
        codes = [x.path_.code if isinstance(x, Proxy) else constant(x) for x in args]
        code = f"{path.code}({', '.join([*codes, f'**{constant(kwargs)}'])})"
        real = function(*(x.real_ if isinstance(x, Proxy) else x for x in args), **kwargs)
        return self._trace.admit(real, Path(code, f"{path.label}(...)"))

    def _is_value(self, item: Foreign) -> bool:
        """Whether it is one of SciPy's or NumPy's objects whose operators compute and change nothing."""
        kind = type(item.real_)
        changing = isinstance(item.real_, np.ndarray | np.generic | np.flatiter | np.nditer | io.IOBase | Mapping)
        return not changing and self.is_pure(kind)

    def is_helper(self, item: Proxy) -> bool:
        """Whether it is one of NumPy's objects for indexing, such as `np.r_`, which never change."""
        return any(item.real_ is helper for helper in (np.r_, np.c_, np.s_, np.index_exp, np.mgrid, np.ogrid))

    def attribute(self, item: Foreign, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if handler := known_effects.method_handler(self._trace, item, type(item.real_), name):
            return handler
        if self._is_value(item) and name in _PURE_METHODS:
            return functools.partial(self._call_method, item, name)
        if self._is_value(item) and not callable(getattr(item.real_, name, None)):
            return read_attribute(item.real_, item.path_, name)
        raise Unsupported(f"{attribute_path(item.path_, name).label}, of {described(item.real_)}, cannot be traced")

    def _call_method(self, item: Foreign, name: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch.lowered(getattr(type(item.real_), name), None, item, *args, **kwargs)

    def operate(
        self, item: Foreign, function: Callable[..., Any], operands: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        real = item.real_
        if function is operator.call and hasattr(real, "cache_info") and hasattr(real, "__wrapped__"):
            return self._looked_up(item.path_, real, operands[1:], kwargs)
        if function is operator.call and type(real) is np.vectorize:
            return deciding_functions.call_vectorized(*operands, **kwargs)
        special = getattr(type(real), f"__{function.__name__}__", None)
        if special in FUNCTIONS:
            return dispatch.lowered(special, FUNCTIONS[special], *operands, **kwargs)
        self.require_values([item])
        return dispatch.lowered(function, None, *operands, **kwargs)

    def require_values(self, items: list[Any]) -> None:
        for item in items:
            if not isinstance(item, Foreign) or not self._is_value(item):
                raise Unsupported(f"{item.path_.label} is {described(item.real_)}, which cannot be traced here")
