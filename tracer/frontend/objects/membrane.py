"""Gives traced code a stand-in for each outside object that it reaches, and guards what that stand-in assumes."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.frontend.control.lists import refuse_segments
from tracer.frontend.core.dispatch import NoLowering
from tracer.frontend.core.guards import Relation
from tracer.frontend.core.ownership import Decorated, is_library_function, is_opaque_class
from tracer.frontend.core.paths import NOWHERE, Call, Constant, Path, weak
from tracer.frontend.core.pure_functions import is_immutable, is_known_object
from tracer.frontend.core.refusals import TooLarge, refuse
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray
from tracer.frontend.objects import enums
from tracer.frontend.objects.boundary import Boundary
from tracer.frontend.objects.classes import is_named_tuple, is_written_in_python, require_same_constants, user_methods
from tracer.frontend.objects.containers import OutsideList, PackableDict, packed_tuple
from tracer.frontend.objects.functions import Namespace, SelfTracing, SelfTracingObject, UserFunction, copied_cell
from tracer.frontend.objects.instances import Class, OutsideObject, tuple_class
from tracer.frontend.objects.proxies import (
    Foreign,
    LibraryFunction,
    Module,
    Proxy,
    read_attribute,
)
from tracer.ir.graph import Array

# Immutable, and fixed in a trace.
_VALUES = (str, bytes, np.bool, np.str_, np.dtype)
_SINGLETONS = (bool, type(None), type(Ellipsis), type(NotImplemented))
_NATIVE_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
# Later layers register classes here, and packages by name, such as "scipy.sparse" for all its classes. Each has a
# function that makes the stand-in for an instance at a path, or raises `NoLowering`. That of `np.ndarray` gets the
# arrays whose dtype the IR lacks.
STAND_IN_MAKERS: dict[type | str, Callable[[Any, Path], Any]] = {}


def _maker_for(kind: type) -> Callable[[Any, Path], Any] | None:
    packages = itertools.accumulate(str(kind.__module__).split("."), "{}.{}".format)
    return next((STAND_IN_MAKERS[key] for key in (kind, *packages) if key in STAND_IN_MAKERS), None)


class _OutsideSet(frozenset[Any]):
    """A set outside the function, which traced code can read but has no method to change."""

    stands_for_ = set
    __ior__ = __iand__ = __isub__ = __ixor__ = None


class _Admitting(Boundary, Protocol):
    """The trace decides which arrays and numbers become inputs, since an export has other ones than a call."""

    def declared_array(self, array: Array, path: Path) -> TracedArray | None: ...

    def admit_array(self, array: Any, path: Path) -> TracedArray: ...

    def admit_spec(self, spec: Spec, path: Path) -> TracedArray: ...

    def admit_number(self, number: object, path: Path) -> Any: ...


class Membrane:
    """The one way by which an outside object enters a trace. An object that is reached twice gets the same stand-in."""

    def __init__(self, trace: _Admitting) -> None:
        self._trace, self._guards = trace, trace.guards
        self._by_path: dict[Path, Any] = {}
        # One stand-in for each object, with the object itself so that its id stays its own.
        self._by_identity: dict[int, tuple[Any, Any, Path]] = {}

    def met(self) -> list[tuple[Any, Any, Path]]:
        """Each object that has an identity, its stand-in, and its path."""
        return list(self._by_identity.values())

    def admit(self, real: object, path: Path) -> Any:
        """What traced code gets for the object `real` at `path`: a stand-in, or the object itself if it is immutable.

        It adds the guards under which that is right for a later call.
        """
        if path not in self._by_path:
            if len(self._by_path) > current().most_reads:
                refuse("it reads too many Python objects for compiling to pay", kind=TooLarge)
            self._by_path[path] = self._admit(real, self._guards.follow(path))
        return self._by_path[path]

    def admit_fixed(self, real: object, label: str) -> Any:
        """Like `admit`, for an object that is the same in every call, such as a library's function or class."""
        if isinstance(real, enum.Enum):
            return self._member(real)
        if isinstance(real, (int, float, complex, np.generic, *_VALUES, *_SINGLETONS)):
            return real
        if isinstance(real, type):
            return self._class(real)
        path = Constant(real).named(label)
        if id(real) not in self._by_identity and (isinstance(real, types.ModuleType) or is_library_function(real)):
            kind = Module if isinstance(real, types.ModuleType) else LibraryFunction
            self._by_identity[id(real)] = real, kind(real, path), path
        return self._by_identity[id(real)][1] if id(real) in self._by_identity else self.admit(real, path)

    def _once(self, real: object, path: Path, make: Callable[[Any, Path], object]) -> Any:
        """The one stand-in for `real`. If another path reached it first, guards that both lead to the same object."""
        if id(real) not in self._by_identity:
            self._by_identity[id(real)] = real, make(real, path), path
        _, stand_in, first = self._by_identity[id(real)]
        if first != path:
            self._guards.require(path, "is", first, f"{path.label} is {first.label}")
        return stand_in

    def namespace(self, real: dict[str, Any], path: Path) -> Namespace:
        known = id(real) in self._by_identity
        if known and not isinstance(self._by_identity[id(real)][1], Namespace):
            refuse("a module's globals are also used as a dict")
        namespace: Namespace = self._once(real, self._guards.follow(path), Namespace)
        if not known:
            current().journals.append(namespace)
        return namespace

    def cell(self, real: types.CellType, path: Path) -> types.CellType:
        cell: types.CellType = self._once(real, self._guards.follow(path), copied_cell)
        return cell

    def _class(self, real: type) -> Any:
        if issubclass(real, BaseException) and not user_methods(real):
            require_same_constants(real)
            return real
        if id(real) not in self._by_identity:
            members = {"real_": real, "__module__": real.__module__, "__qualname__": real.__qualname__}
            self._by_identity[id(real)] = real, Class(real.__name__, (), members), NOWHERE.named(real.__name__)
        return self._by_identity[id(real)][1]

    def _member(self, real: enum.Enum) -> Any:
        if enums.is_plain(type(real)):
            enums.keep_plain(real)
            return real
        path = Constant(real).named(f"{type(real).__name__}.{real.name}")
        return self._once(real, self._guards.follow(path), OutsideObject)

    def _admit(self, real: object, path: Path) -> Any:
        guards, kind = self._guards, type(real)
        if isinstance(real, (*_SINGLETONS, enum.Enum)):
            guards.require(path, "is", real, f"{path.label} is {real!r}")
            return self.admit_fixed(real, path.label)
        if isinstance(real, type | types.ModuleType) or is_library_function(real):
            same = weak(real) if isinstance(real, type) else real
            relation: Relation = "==" if isinstance(real, _NATIVE_METHODS) else "is"
            guards.require(path, relation, same, f"{path.label} is the same {kind.__name__}")
            return self.admit_fixed(real, path.label)
        expected = weak(kind) if is_written_in_python(kind) or issubclass(kind, tuple) else kind
        guards.require(Call(type, path), "is", expected, f"{path.label} has the type {kind.__name__}")
        with contextlib.suppress(NoLowering):
            if kind is not np.ndarray and (make := _maker_for(kind)):
                return self._once(real, path, make)
        with contextlib.suppress(NoLowering):
            return self._by_type(real, path)
        with contextlib.suppress(NoLowering):
            if kind is np.ndarray and (make := _maker_for(kind)):
                return self._once(real, path, make)
        return self._once(real, path, Foreign)

    def _by_type(self, real: Any, path: Path) -> Any:
        trace, guards, kind = self._trace, self._guards, type(real)
        if kind in (np.ndarray, DeviceArray):
            declared = trace.declared_array(real, path)
            return self._once(real, path, trace.admit_array) if declared is None else declared
        if kind is Spec:
            return trace.admit_spec(real, path)
        is_plain_set = kind in (set, frozenset) and all(type(x) in (int, str) for x in real)
        if kind in _VALUES or isinstance(real, np.dtype) or (kind is frozenset and is_plain_set):
            guards.require(path, "==", real, f"{path.label} is {real!r:.60}")
            return real
        if kind in (int, float, complex) or isinstance(real, np.number):
            return trace.admit_number(real, path)
        if kind is tuple and (packed := packed_tuple(real, path)):
            trace.known_objects[id(packed)] = packed, guards.code(path)
            return packed
        if kind is tuple or is_named_tuple(kind):
            guards.require(Call(len, path), "==", len(real), f"{path.label} has {len(real)} items")
            labels = [f".{name}" for name in getattr(kind, "_fields", ())] or [f"[{n}]" for n in range(len(real))]
            items = [self.admit(x, path.item(n, labels[n])) for n, x in enumerate(real)]
            made: Any = tuple.__new__(tuple_class(kind), items)
            trace.known_objects.update({id(made): (made, guards.code(path))} if made else {})
            return made
        if kind is range:
            return range(*(int(read_attribute(real, path, name)) for name in ("start", "stop", "step")))
        if kind is set and is_plain_set:
            guards.require(Call(list, path), "==", list(real), f"{path.label} has the same members")
            members = _OutsideSet(real)
            trace.known_objects[id(members)] = members, guards.code(path)
            return members
        if kind is slice:
            return slice(*(read_attribute(real, path, name) for name in ("start", "stop", "step")))
        if kind is functools.partial:
            function, args, keywords = (read_attribute(real, path, name) for name in ("func", "args", "keywords"))
            refuse_segments(args)
            return functools.partial(function, *args, **keywords)
        if kind is types.MethodType or kind in _NATIVE_METHODS:
            return self._method(real, path)
        if isinstance(real, Decorated):
            return read_attribute(real, path, "python_function")
        return self._once(real, path, self._proxy)

    def _method(self, real: Any, path: Path) -> Any:
        owner = self.admit(real.__self__, path.attr("__self__"))
        if isinstance(real, types.MethodType) and not isinstance(owner, Foreign):
            return types.MethodType(read_attribute(real, path, "__func__"), owner)
        self._guards.require(path.attr("__name__"), "==", real.__name__, f"{path.label} is the same method")
        return getattr(owner, real.__name__)

    def _proxy(self, real: Any, path: Path) -> Proxy:
        kind, guards = type(real), self._guards
        if kind is types.FunctionType:
            guards.require(path.attr("__code__"), "is", real.__code__, f"{path.label} has the same code")
            return UserFunction(real, path)
        if isinstance(real, SelfTracing):
            guards.require(path, "is", real, f"{path.label} is the same {kind.__name__}")
            return SelfTracingObject(real, path)
        if kind is list:
            return OutsideList(real, path)
        if kind in (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType):
            return PackableDict(real, path)
        if is_immutable(real):
            guards.require(path, "is", real, f"{path.label} is the same {kind.__name__}")
        is_transparent = is_written_in_python(kind) and not (is_opaque_class(kind) or is_known_object(real))
        return (OutsideObject if is_transparent else Foreign)(real, path)
