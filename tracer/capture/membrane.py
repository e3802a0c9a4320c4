"""Gives traced code a stand-in for each outside object that it reaches, and guards what that stand-in assumes."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.capture import enums
from tracer.capture.functions import (
    Namespace,
    SelfTracing,
    SelfTracingObject,
    UserFunction,
    copied_cell,
)
from tracer.capture.objects import Class, OutsideObject, has_methods, is_written_in_python, tuple_class
from tracer.capture.proxies import (
    Foreign,
    LibraryFunction,
    Module,
    OutsideDict,
    OutsideList,
    Proxy,
    attribute_path,
    read_attribute,
)
from tracer.spec import Spec
from tracer.tracing.dispatch import NoLowering
from tracer.tracing.guards import Path
from tracer.tracing.trace import Unsupported

if TYPE_CHECKING:
    from tracer.capture.recording import Recording

# Immutable, and fixed in a trace.
_VALUES = (str, bytes, np.bool, np.str_, np.dtype)
_SINGLETONS = (bool, type(None), type(Ellipsis), type(NotImplemented))
_NATIVE_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
# For classes of later layers: what makes the stand-in for an instance, or raises `NoLowering`.
OWN_FORMS: dict[type, Callable[[Any, Path], Any]] = {}


class _OutsideSet(frozenset[Any]):
    """A set outside the function, which traced code can read but has no method to change."""

    stands_for_ = set
    __ior__ = __iand__ = __isub__ = __ixor__ = None


class Membrane:
    def __init__(self, trace: Recording) -> None:
        self._trace, self._guards = trace, trace.guards
        self._by_code: dict[str, Any] = {}
        # One stand-in for each object, with the object itself so that its id stays its own.
        self._by_identity: dict[int, tuple[Any, Any, Path]] = {}

    def met(self) -> list[tuple[Any, Any, Path]]:
        """Each object that has an identity, its stand-in, and its path."""
        return list(self._by_identity.values())

    def admit(self, real: Any, path: Path) -> Any:
        if path.code not in self._by_code:
            self._by_code[path.code] = self._admit(real, self._guards.follow(*path))
        return self._by_code[path.code]

    def admit_fixed(self, real: Any, label: str) -> Any:
        """For what a library holds, which is taken never to change."""
        if isinstance(real, enum.Enum):
            return self._member(real)
        if isinstance(real, (int, float, complex, np.generic, *_VALUES, *_SINGLETONS)):
            return real
        if isinstance(real, type):
            return self._class(real)
        library, path = self._trace.library, Path(self._guards.constant(real), label)
        if id(real) not in self._by_identity and (isinstance(real, types.ModuleType) or library.owns(real)):
            kind = Module if isinstance(real, types.ModuleType) else LibraryFunction
            self._by_identity[id(real)] = real, kind(real, path), path
        return self._by_identity[id(real)][1] if id(real) in self._by_identity else self.admit(real, path)

    def _once(self, real: Any, path: Path, make: Any) -> Any:
        if id(real) not in self._by_identity:
            self._by_identity[id(real)] = real, make(real, path), path
        _, stand_in, first = self._by_identity[id(real)]
        if first.code != path.code:
            self._guards.require(f"{path.code} is {first.code}", f"{path.label} is {first.label}")
        return stand_in

    def namespace(self, real: dict[str, Any], path: Path) -> Namespace:
        known = id(real) in self._by_identity
        if known and not isinstance(self._by_identity[id(real)][1], Namespace):
            raise Unsupported("a module's globals are also used as a dict")
        namespace: Namespace = self._once(real, self._guards.follow(*path), Namespace)
        if not known:
            self._trace.journals.append(namespace)
        return namespace

    def cell(self, real: types.CellType, path: Path) -> types.CellType:
        cell: types.CellType = self._once(real, self._guards.follow(*path), copied_cell)
        return cell

    def _class(self, real: type) -> Any:
        if issubclass(real, BaseException) and not has_methods(real):
            return real
        if id(real) not in self._by_identity:
            members = {"real_": real, "__module__": real.__module__, "__qualname__": real.__qualname__}
            self._by_identity[id(real)] = real, Class(real.__name__, (), members), Path("", real.__name__)
        return self._by_identity[id(real)][1]

    def _member(self, real: enum.Enum) -> Any:
        if enums.is_plain(type(real)):
            enums.keep_plain(real)
            return real
        path = Path(self._guards.constant(real), f"{type(real).__name__}.{real.name}")
        return self._once(real, self._guards.follow(*path), OutsideObject)

    def _admit(self, real: Any, path: Path) -> Any:
        guards, library, kind = self._guards, self._trace.library, type(real)
        if isinstance(real, (*_SINGLETONS, enum.Enum)):
            guards.require(f"{path.code} is {guards.constant(real)}", f"{path.label} is {real!r}")
            return self.admit_fixed(real, path.label)
        if isinstance(real, type | types.ModuleType) or library.owns(real):
            same = guards.weak_constant(real) if isinstance(real, type) else guards.constant(real)
            relation = "==" if isinstance(real, _NATIVE_METHODS) else "is"
            guards.require(f"{path.code} {relation} {same}", f"{path.label} is the same {kind.__name__}")
            return self.admit_fixed(real, path.label)
        expected = (
            guards.weak_constant(kind)
            if is_written_in_python(kind) or issubclass(kind, tuple)
            else guards.constant(kind)
        )
        guards.require(f"type({path.code}) is {expected}", f"{path.label} is a {kind.__name__}")
        try:
            return self._by_type(real, path)
        except NoLowering:
            return self._once(real, path, Foreign)

    def _by_type(self, real: Any, path: Path) -> Any:
        trace, guards, kind = self._trace, self._guards, type(real)
        if kind in (np.ndarray, DeviceArray):
            declared = trace.declared_array(real, path)
            return self._once(real, path, trace.admit_array) if declared is None else declared
        if kind is Spec:
            return trace.admit_spec(real, path)
        if (
            kind in _VALUES
            or isinstance(real, np.dtype)
            or (kind is frozenset and all(type(x) in (int, str) for x in real))
        ):
            guards.require(f"{path.code} == {guards.constant(real)}", f"{path.label} is {real!r:.60}")
            return real
        if kind in (int, float, complex) or isinstance(real, np.number):
            return trace.admit_number(real, path)
        if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
            guards.require(f"len({path.code}) == {len(real)}", f"{path.label} has {len(real)} items")
            labels = [f".{name}" for name in getattr(kind, "_fields", ())] or [f"[{n}]" for n in range(len(real))]
            items = [self.admit(x, path.then(f"[{n}]", labels[n])) for n, x in enumerate(real)]
            made: Any = tuple.__new__(tuple_class(kind), items)
            trace.known_objects.update({id(made): (made, path.code)} if made else {})
            return made
        if kind is range:
            return range(*(int(read_attribute(real, path, name)) for name in ("start", "stop", "step")))
        if kind is set and all(type(x) in (int, str) for x in real):
            guards.require(f"list({path.code}) == {guards.constant(list(real))}", f"{path.label} has the same members")
            members = _OutsideSet(real)
            trace.known_objects[id(members)] = members, path.code
            return members
        if kind is slice:
            return slice(*(read_attribute(real, path, name) for name in ("start", "stop", "step")))
        if kind is functools.partial:
            function, args, keywords = (read_attribute(real, path, name) for name in ("func", "args", "keywords"))
            return functools.partial(function, *args, **keywords)
        if kind is types.MethodType or kind in _NATIVE_METHODS:
            return self._method(real, path)
        if trace.library.is_decorated(real):
            return trace.library.inlined(real, path)
        return self._once(real, path, OWN_FORMS.get(kind, self._proxy))

    def _method(self, real: Any, path: Path) -> Any:
        owner = self.admit(real.__self__, attribute_path(path, "__self__"))
        if isinstance(real, types.MethodType) and not isinstance(owner, Foreign):
            return types.MethodType(read_attribute(real, path, "__func__"), owner)
        name = self._guards.constant(real.__name__)
        self._guards.require(f"{path.code}.__name__ == {name}", f"{path.label} is the same method")
        return getattr(owner, real.__name__)

    def _proxy(self, real: Any, path: Path) -> Proxy:
        kind, guards = type(real), self._guards
        if kind is types.FunctionType:
            guards.require(
                f"{path.code}.__code__ is {guards.constant(real.__code__)}", f"{path.label} has the same code"
            )
            return UserFunction(real, path)
        if isinstance(real, SelfTracing):
            guards.require(f"{path.code} is {guards.constant(real)}", f"{path.label} is the same {kind.__name__}")
            return SelfTracingObject(real, path)
        if kind is list:
            return OutsideList(real, path)
        if kind in (dict, collections.OrderedDict, types.MappingProxyType):
            return OutsideDict(real, path)
        transparent = is_written_in_python(kind) and (
            kind in (types.SimpleNamespace, dataclasses.Field, type(dataclasses.MISSING))
            or not self._trace.library.owns_class(kind)
        )
        return (OutsideObject if transparent else Foreign)(real, path)
