"""Turns the arguments of a call into one value for each parameter, and back."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core.spec import Spec
from tracer.ir.passes.fields import is_ours


def _anything(*args: object, **kwargs: object) -> None: ...


def _unwrapped(function: object) -> Any:
    """The user's function behind a wrapper such as that of `grad`, which only passes its arguments on."""
    while isinstance(function, types.FunctionType) and "_hands_arguments_to" in vars(function):
        function = vars(function)["_hands_arguments_to"]
    return function


def _as_defined(function: object) -> Any:
    """Something that takes the parameters that `function` really has, whatever its `__signature__` tells `help`."""
    function = _unwrapped(function)
    # Our own wrappers, such as that of a block for export, take `*args`, so their `__signature__` is the real one.
    if isinstance(function, types.FunctionType) and not is_ours(function.__globals__.get("__name__")):
        bare = types.FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
        bare.__kwdefaults__ = function.__kwdefaults__
        return bare
    if isinstance(function, types.MethodType):
        return types.MethodType(_as_defined(function.__func__), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(_as_defined(function.func), *function.args, **function.keywords)
    call = inspect.getattr_static(type(function), "__call__", None)
    return types.MethodType(_as_defined(call), function) if isinstance(call, types.FunctionType) else function


def _definition(function: object) -> tuple[Any, ...]:
    """The code and the defaults of `function`. If any of them is replaced, its parameters may have changed."""
    if isinstance(function, functools.partial):
        return *_definition(function.func), *function.keywords, *function.keywords.values()
    inner = _unwrapped(getattr(function, "__func__", function))
    if not isinstance(inner, types.FunctionType):
        return ()
    return inner.__code__, inner.__defaults__, *(named := inner.__kwdefaults__ or {}).values(), *named


class Parameters:
    """The parameters of a function.

    `bind(*args, **kwargs)` gives a tuple of their values in the order of `names`, with the defaults filled in.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._definition = function, _definition(function)
        try:
            # NumPy's own functions have defaults that cannot be passed.
            is_numpys = isinstance(function, np.ufunc | type(np.sum))
            self.signature = inspect.signature(_anything if is_numpys else _as_defined(function), follow_wrapped=False)
        except ValueError:
            self.signature = inspect.signature(_anything)
        parameters = list(self.signature.parameters.values())
        self.names = [parameter.name for parameter in parameters]
        positional = all(parameter.kind <= parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        # A call with this many positional arguments and no keywords needs no binding.
        self.plain_count = len(parameters) if positional else -1
        # A real function binds many times faster than `inspect` does, and raises Python's own errors.
        bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None) for p in parameters]
        self._header = f"def bind{inspect.Signature(bare)}:"
        self.bind: Callable[..., tuple[Any, ...]] = self._binder("True", {})

    def _binder(self, condition: str, scope: dict[str, Any]) -> Any:
        values = "".join(f"{name}, " for name in self.names)
        exec(f"{self._header} return ({values}) if {condition} else None", scope)
        bind, function = scope["bind"], self._function
        optional = [p for p in self.signature.parameters.values() if p.default is not p.empty]
        bind.__defaults__ = tuple(p.default for p in optional if p.kind != p.KEYWORD_ONLY)
        bind.__kwdefaults__ = {p.name: p.default for p in optional if p.kind == p.KEYWORD_ONLY}
        bind.__qualname__ = getattr(function, "__qualname__", type(function).__name__)
        return bind

    def bind_while_current(self, specs: Mapping[str, Spec]) -> Callable[..., tuple[Any, ...] | None]:
        """A function like `bind`. It gives None unless `are_current`, and the arguments fit `specs` as they are."""
        function, tests = self._function, ["_tr_current()"]
        scope: dict[str, Any] = {"_tr_current": self.are_current, "_tr_function": function}
        if type(function) is types.FunctionType and _unwrapped(function) is function:
            parts = "__code__", "__defaults__", *(f"__kwdefaults__[{x!r}]" for x in function.__kwdefaults__ or ())
            tests = [f"_tr_function.{part} is _tr_{n}" for n, part in enumerate(parts)]
            scope |= {f"_tr_{n}": part for n, part in enumerate(self._definition)}
        sizes: dict[str, str] = {}
        for name, spec in specs.items():
            kind = np.ndarray if spec.shape else spec.dtype.type
            scope |= {"_tr_type": type, f"_tr_type_{name}": kind, f"_tr_dtype_{name}": spec.dtype}
            tests += [f"_tr_type({name}) is _tr_type_{name}", f"{name}.dtype == _tr_dtype_{name}"]
            tests.append(f"{name}.ndim == {len(spec.shape)}")
            for axis, size in enumerate(spec.shape):
                own = f"{name}.shape[{axis}]"
                wanted = sizes.setdefault(size, own) if isinstance(size, str) else size
                tests += [f"{own} == {wanted}"] * (wanted not in (None, own))
        bind: Callable[..., tuple[Any, ...] | None] = self._binder(" and ".join(tests), scope)
        return bind

    def are_current(self) -> bool:
        now = _definition(self._function)
        return len(now) == len(self._definition) and all(map(operator.is_, now, self._definition))

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Calls `function` with one value for each parameter. This is the inverse of `bind`."""
        bound = inspect.BoundArguments(self.signature, dict(zip(self.names, values)))
        return function(*bound.args, **bound.kwargs)
