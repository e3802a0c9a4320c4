"""The arrays and numbers that one place holds, alone or inside tuples, lists, dicts and objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.compiler.export.places import part_path
from tracer.frontend.control.schemas import Alternatives, number_type
from tracer.frontend.control.segments import has_segments
from tracer.frontend.control.snapshots import UNBOUND
from tracer.frontend.core.ownership import is_library
from tracer.frontend.core.paths import Path
from tracer.frontend.objects.classes import is_written_in_python
from tracer.frontend.objects.instances import MadeObject, tuple_class
from tracer.frontend.objects.proxies import Container, python_type
from tracer.ir.graph import DTYPES


class Misfit(BaseException):
    """A call leaves a value of another structure or type in a place than it found there.

    This is not an `Exception`, since one raised inside a traced branch would become a run-time check.
    """


class Tree(NamedTuple):
    """A real value and its structure. `keys` lead to `real` from its place, and a container has `parts`."""

    real: Any
    path: Path
    keys: tuple[Any, ...] = ()
    parts: dict[Any, Tree] | None = None

    @staticmethod
    def of(real: object, path: Path, keys: tuple[Any, ...] = (), around: tuple[int, ...] = ()) -> Tree:
        if id(real) in around or (parts := _parts(real)) is None:
            return Tree(real, path, keys)
        around = (*around, id(real))
        trees = {key: Tree.of(x, part_path(path, real, key), (*keys, key), around) for key, x in parts.items()}
        return Tree(real, path, keys, trees)

    @property
    def is_numeric(self) -> bool:
        if type(self.real) in (np.ndarray, DeviceArray):
            return self.real.dtype.newbyteorder("=") in DTYPES.values()
        return number_type(self.real) is not None

    def walk(self) -> Iterator[Tree]:
        yield self
        for part in (self.parts or {}).values():
            yield from part.walk()

    def numeric(self) -> list[Tree]:
        return [part for part in self.walk() if part.is_numeric]

    def stand_in(self, for_leaf: Callable[[Tree], Any]) -> Any:
        """The same structure as traced code is to see it, with `for_leaf` of each leaf."""
        if self.parts is None:
            return for_leaf(self)
        kind, parts = type(self.real), {key: part.stand_in(for_leaf) for key, part in self.parts.items()}
        if issubclass(kind, tuple):
            return tuple.__new__(tuple_class(kind), parts.values())
        return list(parts.values()) if kind is list else parts if kind is dict else MadeObject(kind, parts)

    def matched(self, item: Any, is_same: Callable[[Any, Any], bool]) -> tuple[Any, ...]:
        """What the stand-in `item` has in place of each array and number. All else in it has to be the same."""
        if self.is_numeric:
            return (item,)
        if self.parts is None and is_same(self.real, item):
            return ()
        if isinstance(item, Alternatives):
            found: tuple[Any, ...] = item.apply(_Matching(self, is_same))
            return found
        if self.parts is None or python_type(item) is not type(self.real):
            raise Misfit(f"{self.path.label} is {described(self.real)} now, and a call changes that")
        item = item.plain_() if isinstance(item, Container) else item
        parts = _parts(item) if isinstance(item, list | tuple | dict) else {k: getattr(item, k) for k in self.parts}
        if parts is None or has_segments(item) or parts.keys() != self.parts.keys():
            raise Misfit(f"a call changes which items {self.path.label} has")
        return tuple(x for key, part in self.parts.items() for x in part.matched(parts[key], is_same))


class _Matching:
    """`Tree.matched` as a callable.

    It is no closure, since a traced branch saves and restores all that a closure reaches, and this reaches real
    objects.
    """

    def __init__(self, tree: Tree, is_same: Callable[[Any, Any], bool]) -> None:
        self._tree, self._is_same = tree, is_same

    def __call__(self, item: object) -> tuple[Any, ...]:
        return self._tree.matched(item, self._is_same)


def _parts(real: Any) -> dict[Any, Any] | None:
    kind = type(real)
    if kind in (list, tuple, dict) or (isinstance(real, tuple) and hasattr(kind, "_fields")):
        return dict(real if kind is dict else enumerate(real))
    is_users = kind.__name__ == "SimpleNamespace" or not is_library(kind.__module__)
    if not is_users or not is_written_in_python(kind) or isinstance(real, dict | tuple | list):
        return None
    slots = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if not name.startswith("__"))
    return {name: getattr(real, name) for name in slots if hasattr(real, name)} | getattr(real, "__dict__", {})


def described(real: object) -> str:
    if real is UNBOUND or hasattr(type(real), "__get__"):
        return "not set"
    return f"{real!r:.40}" if isinstance(real, str | int | None) else f"a {type(real).__name__}"
