"""Stand-ins for functions. The user's are run as copies whose globals and closures go through the membrane."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Sequence
from types import CellType, FunctionType
from typing import Any

from tracer.frontend.control.lists import refuse_segments
from tracer.frontend.control.snapshots import UNBOUND, cell_content
from tracer.frontend.core.ownership import is_installed, is_library, is_traceable, package_of
from tracer.frontend.core.paths import Constant, Path
from tracer.frontend.core.refusals import TooLarge, genuine, refuse
from tracer.frontend.core.trace import Journal, current
from tracer.frontend.core.user_code import A_LIBRARYS, OURS, THE_USERS, TRACED_CODE
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Proxy, read_attribute, refusing, require_unpatched
from tracer.frontend.syntax import source


def _import(name: str, globals: Any = None, locals: object = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    real = globals.real if isinstance(globals, Namespace) else globals
    module = builtins.__import__(name, real, None, fromlist, level)
    return boundary().admit_fixed(module, module.__name__)


def _build_class(*args: object, **kwargs: object) -> Any:
    refuse("defining a class cannot be traced")


class Namespace(Journal):
    """The globals of traced code. It holds only what that code has stored, so every other read is seen."""

    def __init__(self, real: dict[str, Any], path: Path) -> None:
        super().__init__(self.__missing__)
        self.real, self.path, module = real, path, real.get("__name__")
        self.untouched = {
            TRACED_CODE: OURS if is_traceable(module) else A_LIBRARYS if is_library(str(module)) else THE_USERS,
            **boundary().library.globals_for_traced_code(),
            "__name__": module,
        }
        self.untouched["__builtins__"] = {"__import__": _import, "__build_class__": _build_class}
        self.update(self.untouched)

    def __missing__(self, name: str) -> Any:
        trace = boundary()
        key = sys.intern(name)
        if name in self.real:
            return trace.admit(self.real[name], self.path.item(key).named(name))
        if not hasattr(builtins, name):
            raise genuine(NameError(f"name {name!r} is not defined"))
        trace.guards.require(key, "not in", self.path, f"{name} is the built-in")
        require_unpatched(Constant(vars(builtins)).item(key).named(name), getattr(builtins, name))
        return trace.admit_fixed(getattr(builtins, name), name)


class UserFunction(Proxy):
    """The stand-in for a Python function. Calling it runs a rewritten copy, whose globals and cells are stand-ins."""

    def __init__(self, real: FunctionType, path: Path) -> None:
        super().__init__(real, path)
        self.__dict__["copy_"] = None

    def __call__(self, *args: object, **kwargs: object) -> Any:
        (trace := current()).python_calls += 1
        if trace.python_calls > trace.most_python_calls:
            refuse("tracing so many calls would take longer than running them", kind=TooLarge)
        if self.copy_ is None:
            self.__dict__["copy_"] = self._copy()
        # Code that could not be rewritten would take a segment for one item.
        if source.is_as_written(self.copy_.__code__):
            refuse_segments((args, kwargs))
            # The methods that `dataclasses` writes only read and set attributes.
            boundary().has_unrewritten_code |= not self.real_.__name__.startswith("__")
        result = self.copy_(*args, **kwargs)
        if trace.has_segments and source.is_as_written(sys._getframe(1).f_code):
            refuse_segments(result)
        return result

    def __eq__(self, other: object) -> bool:
        return self.__hash__() == id(other)

    def __hash__(self) -> int:
        boundary().compared.add(id(self))
        return id(self)

    def _copy(self) -> FunctionType:
        trace, real, path = boundary(), self.real_, self.path_
        prepared = source.prepare(real)
        trace.protected_lines.update((real.__code__.co_filename, line) for line in prepared.protected_lines)
        trace.interruptible_lines.update((real.__code__.co_filename, line) for line in prepared.interruptible_lines)
        namespace = trace.namespace(real.__globals__, path.attr("__globals__"))
        # A refusal is blamed on the user's line that led into another's package.
        own_package = (
            current().recall_at_top("own package", lambda: package_of(real)) if namespace[TRACED_CODE] else None
        )
        if namespace[TRACED_CODE] and is_installed(real.__code__) and package_of(real) != own_package:
            namespace[TRACED_CODE] = namespace.untouched[TRACED_CODE] = A_LIBRARYS
        cells = {
            name: trace.cell(cell, path.attr("__closure__").item(position).named(name))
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

    __setattr__ = refusing("setting an attribute of the function {label} cannot be traced")


def copied_cell(cell: CellType, path: Path) -> CellType:
    """The trace's own copy of a closure cell, which holds the stand-in for the real one's content."""
    trace, content = boundary(), cell_content(cell)
    if content is not UNBOUND:
        content = trace.admit(content, path.attr("cell_contents").named(path.label))
    else:
        trace.guards.require(path, "==", CellType(), f"{path.label} has no value")
    copy = CellType() if content is UNBOUND else CellType(content)
    current().cells.append((copy, content))
    return copy


class SelfTracing:
    """An immutable object of ours, such as a loaded model, that adds its own nodes to a trace when it is called."""

    def _traced_call_(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class SelfTracingObject(Proxy):
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.real_._traced_call_(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return read_attribute(self.real_, self.path_, name)
