"""The base of the stand-ins for outside objects, and those for lists, dicts, modules and what libraries own."""

from __future__ import annotations

import enum
import itertools
import keyword
import operator
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tracer.control.branches import genuine
from tracer.control.forms import Instance, Number, number_type
from tracer.control.runs import run_of
from tracer.control.state import Holder, Listing
from tracer.ir.graph import DTYPES
from tracer.tracing.dispatch import StandIn, leaves, mapped
from tracer.tracing.guards import Path
from tracer.tracing.trace import Journal, Unsupported, current
from tracer.tracing.values import BINARY_OPERATORS, COMPARISONS, NUMBER_DTYPES, UNARY_OPERATORS, Traced, python_operator

if TYPE_CHECKING:
    from tracer.capture.recording import Recording


_FEWEST_PACKED = 64


def recording() -> Recording:
    return cast("Recording", current())


class Proxy(Holder):
    """Stands for `real`, which guards find again by `path`. Names end in `_` to keep clear of the user's."""

    real_: Any
    path_: Path

    def __init__(self, real: Any, path: Path) -> None:
        object.__setattr__(self, "real_", real)
        object.__setattr__(self, "path_", path)

    def _held_(self) -> list[Any]:
        return []

    def is_changed_(self) -> bool:
        return False


def python_type(item: Any) -> type:
    """The type of the object that traced code believes it has."""
    if isinstance(item, Traced):
        return item.python_type
    if isinstance(item, Instance):
        return cast(type, item.cls_)  # type: ignore[attr-defined]
    kind: type = getattr(type(item), "stands_for_", None) or type(item.real_ if isinstance(item, Proxy) else item)
    return kind


def attribute_path(owner: Path, name: str) -> Path:
    guards = current().guards
    plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
    code = f"{owner.code}.{name}" if plain else f"getattr({owner.code}, {guards.constant(name)})"
    return Path(code, f"{owner.label}.{name}", owner.parameter)


def read_attribute(owner: Any, path: Path, name: str) -> Any:
    guards = current().guards
    if not hasattr(owner, name):
        guards.require(f"not hasattr({path.code}, {guards.constant(name)})", f"{path.label} has no {name!r}")
        raise genuine(AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}"))
    return recording().admit(getattr(owner, name), attribute_path(path, name))


def require_unpatched(path: Path, value: Any) -> None:
    """What a library holds is a constant in a trace, but a test may have replaced it, or may yet."""
    guards = current().guards
    guards.require(f"{path.code} is {guards.constant(value)}", f"{path.label} is not replaced")


def described(real: Any) -> str:
    return f"an array of {real.dtype}" if type(real) is np.ndarray else f"a {type(real).__name__}"


def refuse(reason: str) -> Callable[..., Any]:
    def method(self: Proxy, *args: Any, **kwargs: Any) -> Any:
        raise Unsupported(reason.format(label=self.path_.label, type=described(self.real_)))

    return method


class Module(Proxy):
    """A module's attributes are its globals, so the two share a journal."""

    def __getattr__(self, name: str) -> Any:
        trace = recording()
        if trace.library.is_stable(self.real_):
            value = getattr(self.real_, name)
            if name in vars(self.real_) and not self.real_.__name__.startswith("tracer"):
                require_unpatched(attribute_path(self.path_, name), value)
            return trace.admit_fixed(value, f"{self.path_.label}.{name}")
        namespace = trace.membrane.namespace(vars(self.real_), attribute_path(self.path_, "__dict__"))
        is_stored = name in namespace and name not in namespace.untouched
        return namespace[name] if is_stored else read_attribute(self.real_, self.path_, name)

    def __setattr__(self, name: str, value: Any) -> None:
        recording().membrane.namespace(vars(self.real_), attribute_path(self.path_, "__dict__"))[name] = value


def _known_key(key: Any) -> Any:
    key = mapped(lambda x: x.real_ if isinstance(x, Proxy) and isinstance(x.real_, enum.Enum) else x, key)
    if any(isinstance(part, Proxy) for part in leaves(key)):
        raise Unsupported("an outside object as the key of an outside dict cannot be traced")
    return mapped(lambda part: part.known() if isinstance(part, StandIn) else part, key)


def _admitted_key(key: Any) -> Any:
    return mapped(lambda x: recording().admit_fixed(x, "") if isinstance(x, enum.Enum) else x, key)


class Container(Proxy, Listing):
    """Reads only the items that the code asks for. `stores_` holds those that it has set."""

    def __init__(self, real: Any, path: Path) -> None:
        super().__init__(real, path)
        self.stores_ = Journal(self._original)
        current().journals.append(self.stores_)

    def _original(self, key: Any) -> Any:
        raise NotImplementedError

    def _item(self, key: Any) -> Any:
        return recording().admit(self.real_[key], self.path_.then(f"[{current().guards.constant(key)}]", f"[{key!r}]"))

    def is_changed_(self) -> bool:
        return bool(self.stores_)

    def __eq__(self, other: object) -> Any:
        return self.plain_() == (other.plain_() if isinstance(other, Container) else other)

    def __repr__(self) -> str:
        return repr(self.plain_())

    def copy(self) -> Any:
        return self.plain_()

    __delitem__ = refuse("deleting from {label}, {type} outside the function, cannot be traced")


class OutsideDict(Container, MutableMapping[Any, Any]):
    def _original(self, key: Any) -> Any:
        if key not in self.real_:
            guards = current().guards
            guards.require(f"{guards.constant(key)} not in {self.path_.code}", f"{self.path_.label} lacks {key!r}")
            raise KeyError(key)
        return self._item(key)

    def __getitem__(self, key: Any) -> Any:
        key = _known_key(key)
        return self.stores_[key] if key in self.stores_ else self._original(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.stores_[_known_key(key)] = value

    def _keys(self) -> list[Any]:
        guards, keys = current().guards, list(self.real_)
        if not all(isinstance(part, str | int | float | bytes | enum.Enum | None) for part in leaves(keys)):
            raise Unsupported(f"the keys of {self.path_.label} are not plain values")
        guards.require(f"list({self.path_.code}) == {guards.constant(keys)}", f"{self.path_.label} has the same keys")
        if any(type(key) is not str for key in keys):
            # 1, 1.0 and True are equal.
            same = f"repr(list({self.path_.code})) == {guards.constant(repr(keys))}"
            guards.require(same, f"{self.path_.label} has the same keys")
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
        contents: dict[Any, Any] = type(self.real_)(self.items())
        return contents

    def __or__(self, other: Any) -> Any:
        return {**self, **other}

    def __ror__(self, other: Any) -> Any:
        return {**other, **self}

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self


def _array_of_numbers(items: list[Any], dtype: Any) -> Any:
    """Raises `ValueError` unless it is numbers, or lists of those, all the way down."""
    level = items
    while (kinds := set(map(type, level))) and kinds <= {list, tuple}:
        level = list(itertools.chain.from_iterable(level))
    if not all(kind in NUMBER_DTYPES or issubclass(kind, np.number | np.bool) for kind in kinds):
        raise ValueError
    return np.array(items, dtype)


class OutsideList(Container, MutableSequence[Any]):
    def __init__(self, real: Any, path: Path) -> None:
        super().__init__(real, path)
        self.is_appended_to_ = self._is_read = self._is_packed = False

    def _original(self, position: int) -> Any:
        return self._item(position)

    def is_changed_(self) -> bool:
        return self.is_appended_to_ or super().is_changed_()

    def _note_read(self) -> None:
        self._is_read = True
        if self.is_appended_to_:
            raise Unsupported(f"{self.path_.label}, a list outside the function, is read after it is appended to")

    def _packed(self, dtype: Any = None) -> Any:
        """The array that guards make of it, or None."""
        trace = recording()
        is_as_found = not any(len(journal) > len(journal.untouched) for journal in trace.journals)
        if not trace.has_guards or not (is_as_found or self._is_packed) or trace.effects.appended:
            return None
        try:
            array = _array_of_numbers(self.real_, dtype)
        except (ValueError, OverflowError):
            return None
        if array.size <= _FEWEST_PACKED or array.dtype not in DTYPES.values() or not trace.packs_lists():
            return None
        self._note_read()
        self._is_packed, constant = True, trace.guards.constant
        code = f"{constant(_array_of_numbers)}({self.path_.code}, {constant(dtype)})"
        return trace.admit(array, Path(code, f"np.array({self.path_.label})"))

    def as_array_(self, dtype: Any) -> Any:
        """For `np.array`: a copy, or the list itself where that cannot be had at once."""
        array = self._packed(None if dtype is None else np.dtype(dtype))
        return self if array is None else array.copy()

    def as_run_(self) -> list[Any] | None:
        kinds = set(map(type, self.real_))
        if len(kinds) != 1 or not (kind := number_type(self.real_[0])):
            return None
        if (array := self._packed(np.dtype(kind))) is None:
            return None
        guards = current().guards
        same = f"set(map(type, {self.path_.code})) == {guards.constant(kinds)}"
        guards.require(same, f"the items of {self.path_.label} are of type {kind.__name__}")
        return [run_of(Number(kind), array.value)]

    def __len__(self) -> int:
        self._note_read()
        count = len(self.real_)
        current().guards.require(f"len({self.path_.code}) == {count}", f"{self.path_.label} has {count} items")
        return count

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and not self.stores_ and -len(self.real_) <= key < len(self.real_):
            # With no guard on the length, `history[-1]` serves a list that grows.
            self._note_read()
            return self._item(key)
        positions = range(len(self))[key]
        if isinstance(positions, range):
            return [self[position] for position in positions]
        return self.stores_[positions] if positions in self.stores_ else self._original(positions)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._is_packed:
            raise Unsupported(f"{self.path_.label}, a long list outside the function, is read and then changed")
        positions = range(len(self))[key]
        if isinstance(positions, range) and len(value := list(value)) != len(positions):
            self.insert()
        self.stores_.update(zip(positions, value) if isinstance(positions, range) else [(positions, value)])

    def __iter__(self) -> Iterator[Any]:
        # The length is read at each step, as Python does.
        return map(self.__getitem__, itertools.takewhile(lambda position: position < len(self), itertools.count()))

    def append(self, item: Any) -> None:
        trace = recording()
        if self._is_read and any(region.is_loop for region in trace.regions):
            raise Unsupported(f"{self.path_.label}, a list outside the function, is read and appended to in one loop")
        self.is_appended_to_ = True
        trace.effects.append(self, item)

    sort = __imul__ = refuse("this change to {label}, a list outside the function, cannot be traced")
    insert = refuse(
        "changing the length of {label}, a list outside the function, other than by `append` cannot be traced"
    )

    def plain_(self) -> list[Any]:
        return list(self)

    def __add__(self, other: Any) -> Any:
        return self.plain_() + (other.plain_() if isinstance(other, Container) else other)

    def __radd__(self, other: Any) -> Any:
        return other + self.plain_()

    def __mul__(self, count: Any) -> Any:
        return operator.mul(self.plain_(), count)

    __rmul__ = __mul__


class LibraryFunction(Proxy):
    """A function that is never traced into. `library` knows what a call of it does."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return recording().library.call(self.real_, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return recording().admit_fixed(getattr(self.real_, name), f"{self.path_.label}.{name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LibraryFunction) and bool(self.real_ == other.real_)

    def __hash__(self) -> int:
        return hash(self.real_)


class Foreign(Proxy):
    """An object whose state we cannot follow. It can be passed on, and `library` knows a few uses of a few kinds."""

    def __getattr__(self, name: str) -> Any:
        return recording().library.attribute(self, name)

    def __hash__(self) -> int:
        raise Unsupported(f"{self.path_.label}, {described(self.real_)}, cannot be traced as a key")


def _foreign_operator(name: str, reflected: bool = False) -> Any:
    def method(self: Foreign, *others: Any, **kwargs: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return recording().library.operate(self, python_operator(name), operands, kwargs)

    return method


for _name in [*BINARY_OPERATORS, *COMPARISONS, *UNARY_OPERATORS, "getitem", "call"]:
    setattr(Foreign, f"__{_name}__", _foreign_operator(_name))
for _name in BINARY_OPERATORS:
    setattr(Foreign, f"__r{_name}__", _foreign_operator(_name, reflected=True))
_IN_PLACE = [f"i{name}" for name in BINARY_OPERATORS]
for _name in [*_IN_PLACE, *"setattr bool len iter next setitem contains enter exit float int index repr array".split()]:
    setattr(Foreign, f"__{_name}__", refuse("this use of {label}, {type}, cannot be traced"))
