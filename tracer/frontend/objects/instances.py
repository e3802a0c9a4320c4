"""Stand-ins for classes and their instances. They follow Python's rules of lookup, and trace the methods they find."""

from __future__ import annotations

import abc
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.control.branches import genuine, negated
from tracer.frontend.control.schemas import Instance
from tracer.frontend.core.ownership import Decorated, is_library_function
from tracer.frontend.core.paths import Call, Path, weak
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.trace import Journal, Kwargs, current
from tracer.frontend.core.user_code import TRACED_CODE
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.proxies import Proxy, no_attribute, python_type, read_attribute

_MISSING: Any = object()
_OWN_NAMES = frozenset({"cls_", "fields_", "real_", "path_"})
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_written_in_python(cls: type) -> bool:
    """Whether a class has no native base or special metaclass, so that its instances keep all state in attributes."""
    native = (base for base in cls.__mro__[:-1] if not base.__flags__ & _HEAP_TYPE or base.__flags__ & _IMMUTABLE_TYPE)
    return type(cls) in (type, abc.ABCMeta) and all(base is types.SimpleNamespace for base in native)


def real_class(item: object) -> Any:
    """The real class if `item` is the stand-in for one, and otherwise `item` itself."""
    return type.__getattribute__(item, "real_") if isinstance(item, Class) else item


class Class(type):
    """The type of the stand-ins for classes. They are classes too, so that `isinstance` and `match` take them."""

    def __getattribute__(cls, name: str) -> Any:
        real = real_class(cls)
        if name in ("__class__", "__name__", "__qualname__", "__module__", "real_"):
            return type.__getattribute__(cls, name)
        if name in ("dtype", "__numpy_dtype__") and (
            real in (bool, int, float, complex) or issubclass(real, np.generic)
        ):
            return np.dtype(real)
        if (
            is_written_in_python(real)
            or issubclass(real, tuple)
            or (issubclass(real, enum.Enum) and name in user_methods(real))
        ):
            return class_attribute(real, name, None)
        return boundary().admit_fixed(getattr(real, name), f"{real.__name__}.{name}")

    def __setattr__(cls, name: str, value: object) -> None:
        refuse(f"setting {name!r} on the class {cls.__name__} cannot be traced")

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        return boundary().library.construct(real_class(cls), args, kwargs)

    def __getitem__(cls, key: object) -> Any:
        return _if_member(real_class(cls)[real_class(key)])

    def __iter__(cls) -> Any:
        return iter(list(map(_if_member, real_class(cls))))

    def __instancecheck__(cls, item: object) -> bool:
        return issubclass(python_type(item), real_class(cls))

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(real_class(other), real_class(cls))

    def __eq__(cls, other: object) -> Any:
        return real_class(cls) == real_class(other)

    def __hash__(cls) -> int:
        return hash(real_class(cls))

    def __repr__(cls) -> str:
        return repr(real_class(cls))


def _if_member(item: object) -> Any:
    return boundary().admit_fixed(item, str(item.name)) if isinstance(item, enum.Enum) else item


def class_path(cls: type) -> Path:
    return current().guards.follow(weak(cls).named(cls.__name__))


def defined(cls: type, name: str, after: type | None = None) -> tuple[type | None, Any]:
    """The first class in the MRO (past `after`, for `super`) that defines `name`, and the raw attribute there."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next(((base, vars(base)[name]) for base in bases if name in vars(base)), (None, _MISSING))


def class_attribute(cls: type, name: str, instance: Any, after: type | None = None) -> Any:
    """What `instance.name` gives by way of its class, or `cls.name` where `instance` is None."""
    trace, (base, raw) = boundary(), defined(cls, name, after)
    owner = class_path(base if after and base else cls)
    is_native = isinstance(raw, types.WrapperDescriptorType | types.MethodDescriptorType | types.BuiltinFunctionType)
    if after or is_native:
        _require_absent(cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__, name, base)
    if base is None and after:
        raise no_attribute(super, name)
    if base is None and instance is not None and hasattr(cls, name):
        # It is the metaclass's, as `__name__` is, and instances do not see those.
        _require_absent(cls.__mro__, name, None)
        raise no_attribute(cls, name)
    if base is None and isinstance(getattr(cls, name, None), types.MethodWrapperType):
        refuse(f"{cls.__name__}.{name}, a method of its metaclass, cannot be traced")
    if base is None:
        return read_attribute(cls, owner, name)
    if is_native:
        if name not in _OF_OBJECT:
            refuse(f"{base.__name__}.{name} cannot be traced")
        return _OF_OBJECT[name] if instance is None else functools.partial(_OF_OBJECT[name], instance)
    path = owner.attr(name)
    if isinstance(raw, classmethod):
        return types.MethodType(trace.admit(raw.__func__, path.attr("__func__")), trace.admit_fixed(cls, ""))
    if isinstance(raw, property) and instance is not None:
        return trace.admit(raw.fget, path.attr("fget"))(instance)
    if isinstance(raw, functools.cached_property) and instance is not None:
        store(instance, name, value := trace.admit(raw.func, path.attr("func"))(instance))
        return value
    if isinstance(raw, staticmethod) or not hasattr(type(raw), "__get__"):
        return trace.admit(getattr(cls, name) if after is None else getattr(base, name), path)
    if not isinstance(raw, types.FunctionType) and not isinstance(raw, Decorated):
        refuse(f"the descriptor {cls.__name__}.{name} cannot be traced")
    function = trace.admit(raw, path)
    return function if instance is None else types.MethodType(function, instance)


class _Object:
    """The base of the stand-ins for instances of the user's classes. `fields_` holds the attributes that were set.

    Python looks special methods up on the type, so each is defined here and forwards to that of the class `cls_`.
    """

    cls_: type
    fields_: dict[str, Any]

    def __getattribute__(self, name: str) -> Any:
        # The user's object may have an attribute with one of our names, as scikit-learn's have a `path_`.
        if name == "__class__" or (name in _OWN_NAMES and not dict.get(sys._getframe(1).f_globals, TRACED_CODE)):
            return object.__getattribute__(self, name)
        return load_attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        class_attribute(self.cls_, "__setattr__", self)(name, value)

    def __delattr__(self, name: str) -> None:
        refuse("deleting an attribute cannot be traced")

    def __bool__(self) -> bool:
        special = next((name for name in ("__bool__", "__len__") if _is_overridden(self, name)), None)
        if special:
            return bool(class_attribute(self.cls_, special, self)())
        return True

    def __eq__(self, other: object) -> Any:
        if _is_overridden(self, "__eq__"):
            return class_attribute(self.cls_, "__eq__", self)(other)
        if issubclass(self.cls_, types.SimpleNamespace):
            refuse("comparing namespaces cannot be traced")
        boundary().compared.add(id(self))
        return NotImplemented

    def __ne__(self, other: object) -> Any:
        if _is_overridden(self, "__ne__"):
            return class_attribute(self.cls_, "__ne__", self)(other)
        equal = _Object.__eq__(self, other)
        return equal if equal is NotImplemented else negated(equal)

    def __reversed__(self) -> Any:
        if _is_overridden(self, "__reversed__"):
            return class_attribute(self.cls_, "__reversed__", self)()
        return map(functools.partial(operator.getitem, self), reversed(range(operator.length_hint(self))))

    def __hash__(self) -> int:
        boundary().compared.add(id(self))
        if _is_overridden(self, "__hash__"):
            return int(class_attribute(self.cls_, "__hash__", self)())
        return hash(self.real_) if issubclass(self.cls_, enum.Enum) else id(self)

    def __repr__(self) -> str:
        refuse(f"the text of a {self.cls_.__name__} cannot be traced")


def _is_overridden(instance: _Object, name: str) -> bool:
    base = defined(instance.cls_, name)[0]
    if is_inherited := base in (None, object, types.SimpleNamespace, enum.Enum):
        _require_absent(instance.cls_.__mro__, name, base)
    return not is_inherited


def _require_absent(classes: Sequence[type], name: str, until: type | None) -> None:
    """Guards that none of the classes before `until` gains an attribute `name`, which would change the lookup."""
    guards = current().guards
    for cls in itertools.takewhile(lambda cls: cls is not until, classes):
        if cls.__flags__ & _HEAP_TYPE and not cls.__flags__ & _IMMUTABLE_TYPE:
            members = guards.follow(class_path(cls).attr("__dict__").named(cls.__name__))
            guards.require(sys.intern(name), "not in", members, f"{cls.__name__} has no {name}")


def load_attribute(instance: _Object, name: str) -> Any:
    """`instance.name` by Python's rules, including the user's `__getattribute__` and `__getattr__`."""
    if _is_overridden(instance, "__getattribute__"):
        return class_attribute(instance.cls_, "__getattribute__", instance)(name)
    try:
        return _load(instance, name)
    except AttributeError as error:
        if not getattr(error, "is_genuine", False) or not _is_overridden(instance, "__getattr__"):
            raise
    return class_attribute(instance.cls_, "__getattr__", instance)(name)


def _load(instance: _Object, name: str) -> Any:
    """The traced form of `object.__getattribute__`."""
    cls, raw = instance.cls_, defined(instance.cls_, name)[1]
    if name == "__dict__":
        refuse("`__dict__` cannot be traced")
    if isinstance(raw, property):
        return class_attribute(cls, name, instance)
    if name in ("name", "value") and raw is vars(enum.Enum)[name]:
        return _load(instance, f"_{name}_")
    if name in instance.fields_:
        return instance.fields_[name]
    is_slot = isinstance(raw, types.MemberDescriptorType)
    if isinstance(instance, OutsideObject):
        if is_slot or name in getattr(instance.real_, "__dict__", ()):
            return read_attribute(instance.real_, instance.path_, name)
        if hasattr(instance.real_, "__dict__"):
            guards, path = current().guards, instance.path_
            guards.require(name, "not in", path.attr("__dict__"), f"{path.label} lacks its own {name!r}")
    if is_slot:
        raise genuine(AttributeError(name))
    return class_attribute(cls, name, instance)


def store(instance: Any, name: str, value: object) -> None:
    """The traced form of `object.__setattr__`."""
    cls, raw = instance.cls_, defined(instance.cls_, name)[1]
    if isinstance(raw, property) and raw.fset:
        boundary().admit(raw.fset, class_path(cls).attr(name).attr("fset"))(instance, value)
    elif isinstance(raw, types.MemberDescriptorType) or (cls.__dictoffset__ and not hasattr(type(raw), "__set__")):
        _require_absent(cls.__mro__, name, defined(cls, name)[0])
        instance.fields_[name] = value
    else:
        refuse(f"setting {name!r} on a {cls.__name__} cannot be traced")


_OF_OBJECT: dict[str, Callable[..., Any]] = {
    "__setattr__": store,
    "__getattribute__": _load,
    "__init__": lambda instance, **fields: instance.fields_.update(fields),
}


def _special(name: str, is_operator: bool) -> Callable[..., Any]:
    def method(self: _Object, *args: object, **kwargs: object) -> Any:
        if _is_overridden(self, name):
            return class_attribute(self.cls_, name, self)(*args, **kwargs)
        if is_operator:
            return NotImplemented
        refuse(f"a {self.cls_.__name__} has no {name}")

    return method


for _name in [*COMPARISONS, *(prefix + name for name in BINARY_OPERATORS for prefix in ("", "r", "i"))]:
    if _name not in ("eq", "ne"):
        setattr(_Object, f"__{_name}__", _special(f"__{_name}__", is_operator=True))
for _name in [*UNARY_OPERATORS, *"call len iter next getitem setitem contains enter exit float int index".split()]:
    setattr(_Object, f"__{_name}__", _special(f"__{_name}__", is_operator=False))
# NumPy would look for these on the type, and must not take the object for a sequence or a scalar.
for _name in ("__array__", "__array_ufunc__"):
    setattr(_Object, _name, lambda self, *args, **kwargs: repr(self))


class OutsideObject(_Object, Proxy):
    """The stand-in for an instance that existed before the call. Its `fields_` is a journal."""

    def __init__(self, real: object, path: Path) -> None:
        Proxy.__init__(self, real, path)
        object.__setattr__(self, "cls_", type(real))
        object.__setattr__(self, "fields_", Journal(functools.partial(read_attribute, real, path)))
        current().journals.append(self.fields_)  # type: ignore[arg-type]

    def is_changed_(self) -> bool:
        return bool(self.fields_)


def own_attribute_names(instance: OutsideObject) -> list[str]:
    """The names in the real object's `__dict__`, which a guard now requires."""
    path, names = instance.path_, list(vars(instance.real_))
    current().guards.require(Call(list, path.attr("__dict__")), "==", names, f"{path.label} has the same attributes")
    return names


class MadeObject(_Object, Instance):
    """An instance that traced code has made. A real one is built only if it leaves the trace."""

    def __init__(self, cls: type, fields: dict[str, Any]) -> None:
        object.__setattr__(self, "cls_", cls)
        object.__setattr__(self, "fields_", fields)

    def _held_(self) -> list[Any]:
        return [self.fields_]

    def _fields_(self) -> tuple[Any, dict[str, Any]]:
        return _Maker(self.cls_), self.fields_


class _Maker(tuple[type]):
    """The key for a class in a `Record` schema. It is equal for equal classes, and makes an instance from fields."""

    def __new__(cls, real: type) -> _Maker:
        return super().__new__(cls, [real])

    def _with_fields_(self, fields: dict[str, Any]) -> MadeObject:
        return MadeObject(self[0], fields)


def instantiate(cls: type, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and "_make" in vars(defined(cls, "__new__")[0]):
        return tuple.__new__(tuple_class(cls), cls(*args, **kwargs))
    plain = defined(cls, "__new__")[0] in (object, types.SimpleNamespace) and not hasattr(cls, "__del__")
    if not is_written_in_python(cls) or not plain or getattr(cls, "__abstractmethods__", None):
        refuse(f"making a {cls.__name__} cannot be traced")
    instance = MadeObject(cls, {})
    if kwargs and defined(cls, "__init__")[0] is object:
        raise TypeError(f"{cls.__name__}() takes no arguments")
    class_attribute(cls, "__init__", instance)(*args, **kwargs)
    return instance


def user_methods(cls: type) -> list[str]:
    """The names of a class's methods and properties that are the user's code, and not what a library put there."""

    def is_users(raw: object) -> bool:
        function = getattr(raw, "fget", None) or getattr(raw, "__func__", raw)
        return isinstance(function, types.FunctionType) and not is_library_function(function)

    return [name for base in cls.__mro__ for name, raw in vars(base).items() if is_users(raw)]


def unbuilt_exception(cls: type[BaseException], args: tuple[Any, ...], kwargs: Kwargs) -> BaseException:
    """An exception whose constructor is the user's code, and so runs only in a call that really raises it."""
    if kwargs:
        refuse(f"keyword arguments of {cls.__name__} cannot be traced")
    error = next(base for base in cls.__mro__ if base.__module__ == "builtins").__new__(cls, *args)
    error.args = args
    error.__dict__["is_unbuilt"] = True
    return error


def tuple_class(cls: type) -> type:
    """A named tuple's class, or if it has methods of the user's, a subclass in which they are traced."""
    names = [name for name in user_methods(cls) if name != "__new__"]
    if not names:
        return cls
    members = {name: property(functools.partial(class_attribute, cls, name)) for name in names}
    about = {"stands_for_": cls, "__module__": cls.__module__, "__doc__": cls.__doc__, "__slots__": ()}
    made: type = current().recall_at_top(cls, lambda: type(cls.__name__, (cls,), {**members, **about}))
    return made


class Super:
    """The stand-in for `super(after, instance)`."""

    def __init__(self, after: type, instance: object) -> None:
        self.__dict__["target"] = after, instance

    def __getattribute__(self, name: str) -> Any:
        if name in ("__dict__", "__class__"):
            return object.__getattribute__(self, name)
        after, instance = self.__dict__["target"]
        if not isinstance(instance, _Object):
            refuse("this use of `super` cannot be traced")
        return class_attribute(instance.cls_, name, instance, after)
