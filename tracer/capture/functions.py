"""Stand-ins for functions. The user's are run as copies whose globals and closures go through the membrane."""

from __future__ import annotations

import builtins
import sys
from types import CellType, FunctionType
from typing import Any

from tracer.capture import hooks, source
from tracer.capture.expressions import HOOKS
from tracer.capture.proxies import (
    Proxy,
    attribute_path,
    read_attribute,
    recording,
    refuse,
    require_unpatched,
)
from tracer.control.branches import genuine
from tracer.control.lists import refuse_runs
from tracer.control.state import UNBOUND, cell_content
from tracer.tracing.guards import Path
from tracer.tracing.trace import PLAIN_MODULES, TRACED_CODE, Journal, Unsupported, current


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    real = globals.real if isinstance(globals, Namespace) else globals
    module = builtins.__import__(name, real, None, fromlist, level)
    return recording().admit_fixed(module, module.__name__)


def _build_class(*args: Any, **kwargs: Any) -> Any:
    raise Unsupported("defining a class cannot be traced")


class Namespace(Journal):
    """The globals of traced code. It holds only what that code has stored, so every other read is seen."""

    def __init__(self, real: dict[str, Any], path: Path) -> None:
        super().__init__(self.__missing__)
        self.real, self.path = real, path
        self.untouched = {
            TRACED_CODE: real.get("__name__") not in PLAIN_MODULES,
            HOOKS: hooks,
            "__name__": real.get("__name__"),
        }
        self.untouched["__builtins__"] = {"__import__": _import, "__build_class__": _build_class}
        self.update(self.untouched)

    def __missing__(self, name: str) -> Any:
        trace = recording()
        key = trace.guards.constant(sys.intern(name))
        if name in self.real:
            return trace.admit(self.real[name], Path(f"{self.path.code}[{key}]", name))
        if not hasattr(builtins, name):
            raise genuine(NameError(f"name {name!r} is not defined"))
        trace.guards.require(f"{key} not in {self.path.code}", f"{name} is the built-in")
        require_unpatched(Path(f"{trace.guards.constant(vars(builtins))}[{key}]", name), getattr(builtins, name))
        return trace.admit_fixed(getattr(builtins, name), name)


class UserFunction(Proxy):
    def __init__(self, real: FunctionType, path: Path) -> None:
        super().__init__(real, path)
        self.__dict__["copy_"] = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.copy_ is None:
            self.__dict__["copy_"] = self._copy()
        # Without its source, code would take a run for one item.
        if source.is_as_written(self.copy_.__code__):
            refuse_runs((args, kwargs))
        result = self.copy_(*args, **kwargs)
        if current().has_made_runs and source.is_as_written(sys._getframe(1).f_code):
            refuse_runs(result)
        return result

    def __eq__(self, other: object) -> bool:
        return self.__hash__() == id(other)

    def __hash__(self) -> int:
        recording().compared.add(id(self))
        return id(self)

    def _copy(self) -> FunctionType:
        trace, real, path = recording(), self.real_, self.path_
        prepared = source.prepare(real)
        trace.protected_lines.update((real.__code__.co_filename, line) for line in prepared.protected_lines)
        trace.interruptible_lines.update((real.__code__.co_filename, line) for line in prepared.interruptible_lines)
        namespace = trace.membrane.namespace(real.__globals__, attribute_path(path, "__globals__"))
        cells = {
            name: trace.membrane.cell(cell, Path(f"{path.code}.__closure__[{position}]", name))
            for position, (name, cell) in enumerate(zip(real.__code__.co_freevars, real.__closure__ or ()))
        }
        closure = tuple(cells.get(name) or CellType() for name in prepared.code.co_freevars)
        function = FunctionType(prepared.code, namespace, real.__name__, None, closure)
        if real.__defaults__:
            function.__defaults__ = read_attribute(real, path, "__defaults__")
        if real.__kwdefaults__:
            function.__kwdefaults__ = dict(read_attribute(real, path, "__kwdefaults__"))
        return function

    def __getattr__(self, name: str) -> Any:
        return read_attribute(self.real_, self.path_, name)

    __setattr__ = refuse("setting an attribute of the function {label} cannot be traced")


def copied_cell(cell: CellType, path: Path) -> CellType:
    trace, content = recording(), cell_content(cell)
    if content is not UNBOUND:
        content = trace.admit(content, Path(f"{path.code}.cell_contents", path.label))
    else:
        trace.guards.require(f"{path.code} == {trace.guards.constant(CellType())}", f"{path.label} has no value")
    copy = CellType() if content is UNBOUND else CellType(content)
    current().cells.append((copy, content))
    return copy


class SelfTracing:
    """An object of ours that never changes, and says for itself what a call of it adds to a trace."""

    def _traced_call_(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class SelfTracingObject(Proxy):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.real_._traced_call_(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return read_attribute(self.real_, self.path_, name)
