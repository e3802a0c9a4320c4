"""Stand-ins for classes and their instances. They follow Python's rules of lookup, and trace the methods they find."""

from __future__ import annotations

import collections
import enum
import functools
import operator
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Self

import numpy as np

from tracer.frontend.control.branches import is_suspect, negated, truth
from tracer.frontend.control.iterables import each
from tracer.frontend.control.members import PackedItem
from tracer.frontend.control.schemas import Instance
from tracer.frontend.control.segments import StackedSegment, has_segments
from tracer.frontend.control.snapshots import Holder
from tracer.frontend.core.ownership import CACHED, Decorated, is_library
from tracer.frontend.core.paths import Call, Path
from tracer.frontend.core.refusals import genuine, refuse
from tracer.frontend.core.trace import Journal, Kwargs, current
from tracer.frontend.core.user_code import TRACED_CODE
from tracer.frontend.core.values import BINARY_OPERATORS, COMPARISONS, UNARY_OPERATORS
from tracer.frontend.objects.boundary import boundary
from tracer.frontend.objects.classes import (
    BAGS,
    CONTAINERS,
    MISSING,
    class_path,
    defined,
    is_data_descriptor,
    is_named_tuple,
    is_of_metaclass,
    is_slot,
    is_subclass,
    is_written_in_python,
    native_base,
    own_dict,
    require_absent,
    require_same_constants,
    require_usual_metaclass,
    user_methods,
)
from tracer.frontend.objects.proxies import (
    Container,
    OutsideDict,
    Proxy,
    no_attribute,
    python_type,
    read_attribute,
    require_unpatched,
)
from tracer.frontend.syntax import source

_OWN_NAMES = frozenset({"cls_", "fields_", "real_", "path_"})
_MAPPING, _SEQUENCE = 1 << 6, 1 << 5
_MATCHING: dict[tuple[type, type], type] = {}
# The key in `fields_` for the dict or the tuple that an instance also is. No attribute is likely to have this name.
CONTENTS = "<contents>"
_CHANGING = frozenset(
    """__init__ __setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop popitem remove reverse
    setdefault sort update""".split()
)
_TUPLE_FIELD = type(vars(collections.namedtuple("Pair", "first"))["first"])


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
        require_same_constants(real)
        return boundary().admit_fixed(getattr(real, name), f"{real.__name__}.{name}")

    def __setattr__(cls, name: str, value: object) -> None:
        refuse(f"setting {name!r} on the class {cls.__name__} cannot be traced")

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        return boundary().library.construct(real_class(cls), args, kwargs)

    def __bool__(cls) -> bool:
        require_usual_metaclass(real_class(cls), "__bool__", "__len__")
        return True

    def __getitem__(cls, key: object) -> Any:
        require_usual_metaclass(real_class(cls), "__getitem__")
        return _if_member(real_class(cls)[real_class(key)])

    def __iter__(cls) -> Any:
        require_usual_metaclass(real_class(cls), "__iter__")
        return iter(list(map(_if_member, real_class(cls))))

    def __instancecheck__(cls, item: object) -> bool:
        return is_subclass(python_type(item), real_class(cls))

    def __subclasscheck__(cls, other: type) -> bool:
        return is_subclass(real_class(other), real_class(cls))

    def __eq__(cls, other: object) -> Any:
        return real_class(cls) == real_class(other)

    def __hash__(cls) -> int:
        return hash(real_class(cls))

    def __repr__(cls) -> str:
        return repr(real_class(cls))


def _if_member(item: object) -> Any:
    return boundary().admit_fixed(item, str(item.name)) if isinstance(item, enum.Enum) else item


def class_attribute(cls: type, name: str, instance: Any, after: type | None = None) -> Any:
    """What `instance.name` gives by way of its class, or `cls.name` where `instance` is None."""
    trace, (base, raw) = boundary(), defined(cls, name, after)
    owner = class_path(base if after and base else cls)
    is_native = isinstance(raw, types.WrapperDescriptorType | types.MethodDescriptorType | types.BuiltinFunctionType)
    if after or is_native:
        require_absent(cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__, name, base)
    if base is None and after:
        raise no_attribute(super, name)
    if base is None and instance is not None and defined(type(cls), name)[0]:
        # It is the metaclass's, as `__name__` is, and instances do not see those.
        require_absent(cls.__mro__, name, None)
        raise no_attribute(cls, name)
    if base is None and (is_of_metaclass(cls, name) or isinstance(getattr(cls, name, None), types.MethodWrapperType)):
        refuse(f"{cls.__name__}.{name}, a method of its metaclass, cannot be traced")
    if base is None:
        return read_attribute(cls, owner, name)
    if type(raw) is _TUPLE_FIELD and instance is not None:
        return own_contents(instance)[raw.__reduce__()[1][0]]
    if is_native:
        return _native_method(base, name, raw, instance)
    path = owner.attr(name)
    if type(raw) is classmethod:
        return types.MethodType(trace.admit(raw.__func__, path.attr("__func__")), trace.admit_fixed(cls, ""))
    if type(raw) is property and raw.fget and instance is not None:
        return trace.admit(raw.fget, path.attr("fget"))(instance)
    if type(raw) is functools.cached_property and instance is not None:
        store(instance, name, value := trace.admit(raw.func, path.attr("func"))(instance))
        return value
    if type(raw) is staticmethod or not hasattr(type(raw), "__get__"):
        return trace.admit(getattr(cls, name) if after is None else getattr(base, name), path)
    if isinstance(raw, types.FunctionType | Decorated | CACHED):
        function = trace.admit(raw, path)
        return function if instance is None else types.MethodType(function, instance)
    return _descriptor(cls, name, after).__get__(instance, trace.admit_fixed(cls, ""))


def _native_method(base: type, name: str, raw: Any, instance: object) -> Any:
    """The traced form of a method that is written in C. A class may give it another name, as `__setattr__` for one."""
    home = getattr(raw, "__objclass__", None) or raw.__self__
    if home is not base:
        require_unpatched(class_path(base).attr("__dict__").item(name).named(f"{base.__name__}.{name}"), raw)
    if home in CONTAINERS and raw.__name__ not in ("__getattribute__", "__new__"):
        method: Callable[..., Any] = functools.partial(_container_method, raw.__name__)
    elif home in (*BAGS, *CONTAINERS) and raw.__name__ in _OF_OBJECT:
        method = _OF_OBJECT[raw.__name__]
    else:
        refuse(f"{base.__name__}.{name} cannot be traced")
    return method if instance is None or raw.__name__ == "__new__" else functools.partial(method, instance)


def blank(cls: type, /, *args: Any, **kwargs: object) -> Any:
    """The traced form of `__new__` of the native base of `cls`."""
    if (base := native_base(cls := real_class(cls))) is tuple:
        items = tuple(each(*args)) if args else ()
        return (
            tuple.__new__(tuple_class(cls), items)
            if is_named_tuple(cls) or cls is tuple
            else MadeObject(cls, {CONTENTS: items})
        )
    if not is_written_in_python(cls) or base is list:
        refuse(f"making a {cls.__name__} cannot be traced")
    return MadeObject(cls, {CONTENTS: {}} if base is dict else {})


def _copy_of_contents(real: Any) -> Any:
    base = native_base(type(real))
    return base(dict.items(real) if base is dict else base.__iter__(real))


def own_contents(instance: object) -> Any:
    if isinstance(instance, OutsideObject):
        path = Call(_copy_of_contents, instance.path_).named(instance.path_.label, instance.path_.parameter)
        return boundary().admit(_copy_of_contents(instance.real_), path)
    return instance.fields_[CONTENTS] if isinstance(instance, MadeObject) else instance


def _container_method(name: str, instance: Any, /, *args: Any, **kwargs: object) -> Any:
    """A method that an instance has from `dict` or `tuple`."""
    if has_segments(contents := own_contents(instance)):
        refuse(StackedSegment.UNUSABLE)
    if name in _CHANGING and isinstance(instance, OutsideObject):
        refuse(f"changing the items of {instance.path_.label} cannot be traced")
    if name in ("__repr__", "__reduce__", "__reduce_ex__", "__sizeof__", "__ior__", "__getnewargs__"):
        refuse(f"`{name}` of a {python_type(instance).__name__} cannot be traced")
    if name == "__getitem__" and defined(python_type(instance), "__missing__")[0] and args[0] not in contents:
        return class_attribute(python_type(instance), "__missing__", instance)(*args)
    is_comparison = name.strip("_") in (*COMPARISONS, "add", "or", "ror")
    given = (
        own_contents(x) if is_comparison and isinstance(x, _Object) and native_base(x.cls_) in CONTAINERS else x
        for x in args
    )
    return getattr(contents, name)(*given, **kwargs)


def _descriptor(cls: type, name: str, after: type | None = None) -> Any:
    """The stand-in for a descriptor that is written in Python. Reading `cls.name` would run it."""
    base, raw = defined(cls, name, after)
    assert base
    require_absent(cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__, name, base)
    found = boundary().admit(raw, class_path(base).attr("__dict__").item(name).named(f"{cls.__name__}.{name}"))
    if not isinstance(found, OutsideObject):
        refuse(f"the descriptor {cls.__name__}.{name} cannot be traced")
    return found


class _Object:
    """The base of the stand-ins for instances of the user's classes. `fields_` holds the attributes that were set.

    Python looks special methods up on the type, so each is defined here and forwards to that of the class `cls_`.
    """

    cls_: type
    fields_: dict[str, Any]

    def __getattribute__(self, name: str) -> Any:
        # The user's object may have an attribute with one of our names, as scikit-learn's have a `path_`.
        if name == "__class__" and source.is_as_written(sys._getframe(1).f_code):
            return boundary().admit_fixed(self.cls_, "")
        is_own = name in _OWN_NAMES or (name in ("known", "made_by") and issubclass(type(self), PackedItem))
        if name == "__class__" or (is_own and not dict.get(sys._getframe(1).f_globals, TRACED_CODE)):
            return object.__getattribute__(self, name)
        if (
            name == "keys"
            and issubclass(self.cls_, dict)
            and any(defined(self.cls_, x)[0] is not dict for x in ("keys", "__getitem__"))
        ):
            # This is `dict(self)` or `**self`, which in Python go past those methods.
            refuse(f"unpacking a {self.cls_.__name__}, which has its own `keys` or `__getitem__`, cannot be traced")
        return load_attribute(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        class_attribute(self.cls_, "__setattr__", self)(name, value)

    def __delattr__(self, name: str) -> None:
        raw = defined(self.cls_, name)[1]
        if not isinstance(self, MadeObject) or _is_overridden(self, "__delattr__") or is_data_descriptor(raw):
            refuse("deleting an attribute cannot be traced")
        if self.fields_.pop(name, MISSING) is MISSING:
            raise no_attribute(self.cls_, name)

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

    def __iter__(self) -> Any:
        if not _is_overridden(self, "__iter__"):
            refuse(f"a {self.cls_.__name__} has no __iter__")
        return class_attribute(self.cls_, "__iter__", self)()

    def __contains__(self, item: object) -> Any:
        if _is_overridden(self, "__contains__"):
            return truth(class_attribute(self.cls_, "__contains__", self)(item))
        return item in iter(self)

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
    if is_inherited := base in (None, *BAGS, enum.Enum):
        require_absent(instance.cls_.__mro__, name, base)
    return not is_inherited


def load_attribute(instance: _Object, name: str) -> Any:
    """`instance.name` by Python's rules, including the user's `__getattribute__` and `__getattr__`."""
    try:
        if _is_overridden(instance, "__getattribute__"):
            return class_attribute(instance.cls_, "__getattribute__", instance)(name)
        return _load(instance, name)
    except AttributeError as error:
        if is_suspect(error) or not _is_overridden(instance, "__getattr__"):
            raise
    return class_attribute(instance.cls_, "__getattr__", instance)(name)


def _load(instance: _Object, name: str) -> Any:
    """The traced form of `object.__getattribute__`."""
    cls, raw = instance.cls_, defined(instance.cls_, name)[1]
    if name == "__dict__":
        return _attributes(instance)
    if name in ("name", "value") and raw is vars(enum.Enum)[name]:
        return _load(instance, f"_{name}_")
    if is_data_descriptor(raw) and hasattr(type(raw), "__get__") and not isinstance(raw, enum.property):
        return class_attribute(cls, name, instance)
    if isinstance(instance, PackedObject):
        return type(instance)._load_(instance, name)
    if name in instance.fields_:
        return instance.fields_[name]
    in_slot = is_slot(cls, name)
    if isinstance(instance, OutsideObject):
        if in_slot or name in getattr(instance.real_, "__dict__", ()):
            return read_attribute(instance.real_, instance.path_, name)
        if hasattr(instance.real_, "__dict__"):
            guards, path = current().guards, instance.path_
            guards.require(name, "not in", path.attr("__dict__"), f"{path.label} lacks its own {name!r}")
    if in_slot:
        raise genuine(AttributeError(name))
    return class_attribute(cls, name, instance)


class _Attributes(Holder, MutableMapping[str, Any]):
    """The `__dict__` of an instance that is also a dict or a tuple: its fields without `CONTENTS`."""

    stands_for_ = dict

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def _held_(self) -> list[Any]:
        return [self._fields]

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __setitem__(self, name: str, value: object) -> None:
        self._fields[name] = value

    def __delitem__(self, name: str) -> None:
        del self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._fields if name != CONTENTS)

    def __len__(self) -> int:
        return len(self._fields) - 1

    def __repr__(self) -> str:
        return repr(dict(self))


def has_statically(instance: object, name: str) -> bool:
    """Whether `name` is in the `__dict__` of the object or of one of its classes. No descriptor or method runs."""
    base = defined(kind := python_type(instance), name)[0]
    require_absent(kind.__mro__, name, base)
    if base is None and isinstance(instance, _Object):
        return bool(kind.__dictoffset__ or native_base(kind) in BAGS[1:]) and name in _attributes(instance)
    if base is None and isinstance(instance, Proxy | Class) and not isinstance(instance, Container):
        refuse(f"whether this {kind.__name__} has {name!r} cannot be traced")
    return base is not None


def _attributes(instance: _Object) -> Any:
    """`instance.__dict__`, which shows the same fields as the instance, and so the same stores."""
    cls = instance.cls_
    if defined(cls, "__dict__")[0] is None and native_base(cls) not in BAGS[1:]:
        raise no_attribute(cls, "__dict__")
    if any(is_slot(base, name) for base in cls.__mro__[:-1] for name in vars(base) if not name.startswith("__")):
        refuse("the `__dict__` of an object that also has slots cannot be traced")
    if isinstance(instance, PackedObject):
        refuse("the `__dict__` of an item of a long container cannot be traced")
    if not isinstance(instance, OutsideObject):
        return _Attributes(instance.fields_) if CONTENTS in instance.fields_ else instance.fields_

    def view() -> OutsideDict:
        made = OutsideDict(
            own_dict(instance.real_), Call(own_dict, instance.path_).named(f"vars({instance.path_.label})")
        )
        made.stores_ = instance.fields_  # type: ignore[assignment]
        return made

    return current().recall_at_top(("__dict__", id(instance)), view)


def store(instance: Any, name: str, value: object) -> None:
    """The traced form of `object.__setattr__`."""
    cls, raw = instance.cls_, defined(instance.cls_, name)[1]
    if type(raw) is property and raw.fset:
        boundary().admit(raw.fset, class_path(cls).attr(name).attr("fset"))(instance, value)
    elif is_data_descriptor(raw) and is_written_in_python(type(raw)):
        _descriptor(cls, name).__set__(instance, value)
    elif is_slot(cls, name) or ((cls.__dictoffset__ or native_base(cls) in BAGS[1:]) and not is_data_descriptor(raw)):
        require_absent(cls.__mro__, name, defined(cls, name)[0])
        if isinstance(instance, PackedObject):
            type(instance)._store_(instance, name, value)
        else:
            instance.fields_[name] = value
    else:
        refuse(f"setting {name!r} on a {cls.__name__} cannot be traced")


def _initialize(instance: Any, /, **fields: object) -> None:
    if fields and isinstance(instance, PackedObject):
        refuse("initializing an item of a long container cannot be traced")
    instance.fields_.update(fields)


_OF_OBJECT: dict[str, Callable[..., Any]] = {
    "__setattr__": store,
    "__getattribute__": _load,
    "__new__": blank,
    "__init__": _initialize,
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
for _name in [*UNARY_OPERATORS, *"call len next getitem setitem delitem enter exit float int index".split()]:
    setattr(_Object, f"__{_name}__", _special(f"__{_name}__", is_operator=False))
# NumPy would look for these on the type, and must not take the object for a sequence or a scalar.
for _name in ("__array__", "__array_ufunc__"):
    setattr(_Object, _name, lambda self, *args, **kwargs: repr(self))


def _matching_like(stand_in: type, real: type) -> Any:
    """A class of stand-in that `match` takes for a sequence or a mapping, if the real class has such a flag."""
    pattern: Any = {_SEQUENCE: Sequence, _MAPPING: Mapping}.get(real.__flags__ & (_SEQUENCE | _MAPPING))
    if pattern and (stand_in, pattern) not in _MATCHING:
        _MATCHING[stand_in, pattern] = pattern.register(type(stand_in.__name__, (stand_in,), {}))
    return _MATCHING.get((stand_in, pattern), stand_in)


class OutsideObject(_Object, Proxy):
    """The stand-in for an instance that existed before the call. Its `fields_` is a journal."""

    def __new__(cls, real: object, path: Path) -> OutsideObject:
        made: OutsideObject = object.__new__(_matching_like(cls, type(real)))
        return made

    def __init__(self, real: object, path: Path) -> None:
        Proxy.__init__(self, real, path)
        object.__setattr__(self, "cls_", type(real))
        object.__setattr__(self, "fields_", Journal(functools.partial(_stored_field, real, path)))
        current().journals.append(self.fields_)  # type: ignore[arg-type]

    def is_changed_(self) -> bool:
        return bool(self.fields_)


def own_attribute_names(instance: OutsideObject) -> list[str]:
    """The names in the real object's `__dict__`, which a guard now requires."""
    path, names = instance.path_, list(vars(instance.real_))
    current().guards.require(Call(list, path.attr("__dict__")), "==", names, f"{path.label} has the same attributes")
    return names


def _stored_field(real: object, path: Path, name: str) -> Any:
    """What the object held in the place that a store to the field `name` overwrites."""
    if is_data_descriptor(defined(type(real), name)[1]):
        return boundary().admit(own_dict(real)[name], Call(own_dict, path).item(name).named(f"{path.label}.{name}"))
    return read_attribute(real, path, name)


def own_fields(instance: OutsideObject) -> dict[str, Any]:
    """All that is in the object's `__dict__` and in its slots."""
    cls = instance.cls_
    if not (
        slots := [name for base in cls.__mro__[:-1] for name in vars(base) if name[:2] != "__" and is_slot(cls, name)]
    ):
        return dict(_attributes(instance)) if hasattr(instance.real_, "__dict__") else {}
    if cls.__dictoffset__ or not all(hasattr(instance.real_, name) for name in slots):
        refuse(f"copying this {cls.__name__} cannot be traced")
    return {name: _load(instance, name) for name in slots}


class PackedObject(_Object, PackedItem):
    """An instance in a packed container, whose attributes are in columns. `items.py` has the rest of this class."""

    def __new__(cls, kind: type) -> Self:
        made: Self = object.__new__(_matching_like(cls, kind))
        return made

    def __init__(self, cls: type) -> None:
        object.__setattr__(self, "cls_", cls)
        object.__setattr__(self, "fields_", {})

    def _load_(self, name: str) -> Any:
        raise NotImplementedError

    def _store_(self, name: str, value: object) -> None:
        raise NotImplementedError


class MadeObject(_Object, Instance):
    """An instance that traced code has made. A real one is built only if it leaves the trace."""

    def __new__(cls, kind: type, fields: dict[str, Any]) -> MadeObject:
        made: MadeObject = object.__new__(_matching_like(cls, kind))
        return made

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


def _with_defaults(cls: Any, given: int, kwargs: Kwargs) -> Kwargs:
    """The keywords for a named tuple, with a stand-in for each default that the call takes."""
    missing = [name for name in cls._fields[given:] if name not in kwargs]
    if not missing or is_library(cls.__module__):
        return kwargs
    defaults = read_attribute(cls.__new__, class_path(cls).attr("__new__"), "__defaults__") or ()
    return {name: x for name, x in zip(cls._fields[::-1], defaults[::-1]) if name in missing} | kwargs


def instantiate(cls: type, args: tuple[Any, ...], kwargs: Kwargs) -> Any:
    if is_named_tuple(cls):
        return tuple.__new__(tuple_class(cls), cls(*args, **_with_defaults(cls, len(args), kwargs)))
    is_plain = is_written_in_python(cls) and native_base(cls) is not threading.local and not hasattr(cls, "__del__")
    if not is_plain or getattr(cls, "__abstractmethods__", None):
        refuse(f"making a {cls.__name__} cannot be traced")
    if defined(cls, "__new__")[0] in BAGS:
        instance = MadeObject(cls, {})
    else:
        instance = class_attribute(cls, "__new__", None)(boundary().admit_fixed(cls, ""), *args, **kwargs)
        if not issubclass(python_type(instance), cls) or defined(python_type(instance), "__init__")[0] is object:
            return instance
    if kwargs and defined(cls, "__init__")[0] is object:
        raise TypeError(f"{cls.__name__}() takes no arguments")
    class_attribute(python_type(instance), "__init__", instance)(*args, **kwargs)
    return instance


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
    require_same_constants(cls)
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
        if isinstance(instance, Class):
            return class_attribute(real_class(instance), name, None, after)
        if not isinstance(instance, _Object):
            refuse("this use of `super` cannot be traced")
        return class_attribute(instance.cls_, name, instance, after)
