"""The base of the stand-ins for outside objects, and those for lists, dicts, modules and what libraries own."""

from __future__ import annotations

import collections
import enum
import operator
from collections.abc import Callable, Iterator, MutableMapping
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from tracer.frontend.control.members import PackedItem
from tracer.frontend.control.schemas import Instance
from tracer.frontend.control.snapshots import Holder, Listing
from tracer.frontend.core.dispatch import StandIn, leaves, mapped
from tracer.frontend.core.ownership import is_library, is_stable
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import Opaque, genuine, refuse
from tracer.frontend.core.trace import Journal, current
from tracer.frontend.core.values import (
    BINARY_OPERATORS,
    COMPARISONS,
    UNARY_OPERATORS,
    Traced,
    python_operator,
)
from tracer.frontend.objects.boundary import boundary
from tracer.ir.passes.fields import is_ours


class Proxy(Holder):
    """The stand-in for the outside object `real_`, which guards find again by `path_`.

    The names of its own attributes end in `_`, to keep clear of the user's.
    """

    real_: Any
    path_: Path

    def __init__(self, real: object, path: Path) -> None:
        object.__setattr__(self, "real_", real)
        object.__setattr__(self, "path_", path)

    def __init_subclass__(cls) -> None:
        # Library code reads this with no hook in between, as `functools.wraps` does.
        cls.__doc__ = property(lambda x: read_attribute(x.real_, x.path_, "__doc__"))  # type: ignore[assignment]

    def _held_(self) -> list[Any]:
        return []

    def is_changed_(self) -> bool:
        return False


class RuntimeObject:
    """An object that an effect makes anew in each call. `code` names it there."""

    code: str
    stands_for_: type = object


def python_type(item: object) -> type:
    """The type of the object that traced code believes it has."""
    if isinstance(item, Traced):
        return item.python_type
    if isinstance(item, Instance):
        return cast(type, item.cls_)  # type: ignore[attr-defined]
    if isinstance(item, PackedItem):
        column = PackedItem.origin_(item).column
        return cast(type, column.kind or refuse(f"the items of {column.label} differ in type, or cannot be packed"))
    if isinstance(item, RuntimeObject):
        return item.stands_for_
    kind: type = getattr(type(item), "stands_for_", None) or type(item.real_ if isinstance(item, Proxy) else item)
    return kind


def no_attribute(kind: type, name: str) -> BaseException:
    """The error that Python itself gives, marked so that traced code may catch it."""
    return genuine(AttributeError(f"{kind.__name__!r} object has no attribute {name!r}"))


def read_attribute(owner: object, path: Path, name: str) -> Any:
    """The stand-in for an attribute of the real object `owner` at `path`. A missing attribute is guarded too."""
    guards = current().guards
    if not hasattr(owner, name):
        guards.require(Call(hasattr, path, name), "is", False, f"{path.label} has no {name!r}")
        raise no_attribute(type(owner), name)
    return boundary().admit(getattr(owner, name), path.attr(name))


def require_unpatched(path: Path, value: object) -> None:
    """Guards that a library's attribute is still `value`. A trace takes it for a constant, but a test may patch it."""
    current().guards.require(path, "is", value, f"{path.label} is not replaced")


def described(real: object) -> str:
    return f"an array of {real.dtype}" if type(real) is np.ndarray else f"a {type(real).__name__}"


def refusing(reason: str) -> Callable[..., Any]:
    """Makes a method that refuses the trace. `reason` may use `{label}` and `{type}` for the object."""

    def method(self: Proxy, *args: object, **kwargs: object) -> Any:
        refuse(reason.format(label=self.path_.label, type=described(self.real_)))

    return method


class Module(Proxy):
    """The stand-in for a module. Its attributes are the globals of its functions, so both use one journal."""

    def __getattr__(self, name: str) -> Any:
        trace = boundary()
        if is_stable(self.real_):
            value = getattr(self.real_, name)
            if name in vars(self.real_) and not is_ours(self.real_.__name__):
                require_unpatched(self.path_.attr(name), value)
            return trace.admit_fixed(value, f"{self.path_.label}.{name}")
        namespace = trace.namespace(vars(self.real_), self.path_.attr("__dict__"))
        is_stored = name in namespace and name not in namespace.untouched
        return namespace[name] if is_stored else read_attribute(self.real_, self.path_, name)

    def __setattr__(self, name: str, value: object) -> None:
        if is_library(self.real_.__name__):
            # Code that is not traced would still see the old value, as `print` would that of `sys.stdout`.
            refuse(f"setting {self.real_.__name__}.{name} cannot be traced", kind=Opaque)
        boundary().namespace(vars(self.real_), self.path_.attr("__dict__"))[name] = value


def _known_key(key: object) -> Any:
    key = mapped(lambda x: x.real_ if isinstance(x, Proxy) and isinstance(x.real_, enum.Enum) else x, key)
    if any(isinstance(part, Proxy) for part in leaves(key)):
        refuse("an outside object as the key of an outside dict cannot be traced")
    return mapped(lambda part: part.known() if isinstance(part, StandIn) else part, key)


def _admitted_key(key: object) -> Any:
    return mapped(lambda x: boundary().admit_fixed(x, "") if isinstance(x, enum.Enum) else x, key)


class Container(Proxy, Listing):
    """The stand-in for an outside list or dict. Only the items that are read are guarded. `stores_` is its journal."""

    def __init__(self, real: object, path: Path) -> None:
        super().__init__(real, path)
        self.stores_ = Journal(self._original)
        current().journals.append(self.stores_)

    def _original(self, key: object) -> Any:
        """The stand-in for the item that the real container holds, whatever the trace has stored there."""
        return boundary().admit(self.real_[key], self.path_.item(key))

    def is_changed_(self) -> bool:
        return bool(self.stores_)

    def __eq__(self, other: object) -> Any:
        return self.plain_() == (other.plain_() if isinstance(other, Container) else other)

    def __repr__(self) -> str:
        return repr(self.plain_())

    def copy(self) -> Any:
        return self.plain_()

    __delitem__ = refusing("deleting from {label}, {type} outside the function, cannot be traced")


class OutsideDict(Container, MutableMapping[Any, Any]):
    def _original(self, key: object) -> Any:
        if isinstance(self.real_, collections.defaultdict):
            # Looking a missing key up would add it, so that must not be left for the guard to try.
            self._has(key)
            current().guards.require(
                Call(bool, self.path_.attr("default_factory")),
                "is",
                bool(self.real_.default_factory),
                f"{self.path_.label} keeps its factory",
            )
        if key not in self.real_:
            current().guards.require(key, "not in", self.path_, f"{self.path_.label} lacks {key!r}")
            raise KeyError(key)
        return super()._original(key)

    def __getitem__(self, key: object) -> Any:
        key = _known_key(key)
        if getattr(self.real_, "default_factory", None) and key not in self:
            refuse(f"{self.path_.label}, a defaultdict outside the function, lacks {key!r}")
        return self.stores_[key] if key in self.stores_ else self._original(key)

    def __contains__(self, key: object) -> bool:
        return (key := _known_key(key)) in self.stores_ or self._has(key)

    def _has(self, key: object) -> bool:
        is_there = key in self.real_
        about = f"{self.path_.label} {'has' if is_there else 'lacks'} {key!r}"
        current().guards.require(Call(operator.contains, self.path_, key), "is", is_there, about)
        return is_there

    def get(self, key: object, default: object = None) -> Any:
        return self[key] if self.__contains__(key) else default

    def setdefault(self, key: object, default: object = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __setitem__(self, key: object, value: object) -> None:
        if type(self.real_) is MappingProxyType:
            raise genuine(TypeError("'mappingproxy' object does not support item assignment"))
        self.stores_[_known_key(key)] = value

    def _keys(self) -> list[Any]:
        guards, keys = current().guards, list(self.real_)
        if not all(isinstance(part, str | int | float | bytes | enum.Enum | None) for part in leaves(keys)):
            refuse(f"the keys of {self.path_.label} are not plain values")
        listed, about = Call(list, self.path_), f"{self.path_.label} has the same keys"
        guards.require(listed, "==", keys, about)
        if any(type(key) is not str for key in keys):
            # 1, 1.0 and True are equal.
            guards.require(Call(repr, listed), "==", repr(keys), about)
        return list(dict.fromkeys([*keys, *self.stores_]))

    def __iter__(self) -> Iterator[Any]:
        for key in (keys := self._keys()):
            yield _admitted_key(key)
            if len(self.real_) + sum(key not in self.real_ for key in self.stores_) != len(keys):
                raise RuntimeError("dictionary changed size during iteration")

    def __reversed__(self) -> Iterator[Any]:
        return map(_admitted_key, self._keys()[::-1])

    def __len__(self) -> int:
        return len(self._keys())

    def plain_(self) -> dict[Any, Any]:
        if isinstance(self.real_, collections.defaultdict):
            refuse(f"copying {self.path_.label}, a defaultdict outside the function, cannot be traced")
        contents: dict[Any, Any] = (
            dict(self.items()) if type(self.real_) is MappingProxyType else type(self.real_)(self.items())
        )
        return contents

    def __or__(self, other: Any) -> Any:
        return self.plain_() | (other.plain_() if isinstance(other, Container) else other)

    def __ror__(self, other: Any) -> Any:
        return other | self.plain_()

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self


class LibraryFunction(Proxy):
    """A function that is not traced into. The trace's `Library` decides what a call of it does."""

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return boundary().library.call(self.real_, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return boundary().admit_fixed(getattr(self.real_, name), f"{self.path_.label}.{name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LibraryFunction) and bool(self.real_ == other.real_)

    def __hash__(self) -> int:
        return hash(self.real_)


class Foreign(Proxy):
    """An object whose state cannot be traced, such as a file or a sparse matrix.

    It can be passed around. Any other use goes to the trace's `Library`, which knows a few and refuses the rest.
    """

    def __getattr__(self, name: str) -> Any:
        return boundary().library.attribute(self, name)

    def __len__(self) -> int:
        if type(self.real_) is not np.ndarray or not self.real_.ndim:
            refuse(f"this use of {self.path_.label}, {described(self.real_)}, cannot be traced")
        return int(self.shape[0])

    def __hash__(self) -> int:
        refuse(f"{self.path_.label}, {described(self.real_)}, cannot be traced as a key")


def _foreign_operator(name: str, reflected: bool = False) -> Any:
    def method(self: Foreign, *others: object, **kwargs: object) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return boundary().library.operate(self, python_operator(name), operands, kwargs)

    return method


for _name in [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "getitem", "call"]:
    setattr(Foreign, f"__{_name}__", _foreign_operator(_name))
for _name in BINARY_OPERATORS:
    setattr(Foreign, f"__r{_name}__", _foreign_operator(_name, reflected=True))
_IN_PLACE = [f"i{name}" for name in BINARY_OPERATORS]
for _name in [*_IN_PLACE, *"setattr bool iter next setitem contains enter exit float int index repr array".split()]:
    setattr(Foreign, f"__{_name}__", refusing("this use of {label}, {type}, cannot be traced"))
