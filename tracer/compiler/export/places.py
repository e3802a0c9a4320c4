"""The attributes, items and variables outside a function that a trace stores in."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterator
from typing import Any

from tracer.frontend.control.snapshots import UNBOUND, cell_content
from tracer.frontend.core.paths import NOWHERE, Constant, Path
from tracer.frontend.objects.containers import OutsideList
from tracer.frontend.objects.functions import Namespace
from tracer.frontend.objects.instances import OutsideObject
from tracer.frontend.objects.proxies import Container
from tracer.frontend.recording.recording import Recording


class Place:
    """One key of a real object, list, dict, module's globals or closure cell. It is the same place in every trace."""

    def __init__(self, owner: Any, path: Path, key: Any = None, is_global: bool = False) -> None:
        self.owner, self.key, self._path, self._is_global = owner, key, path, is_global
        if is_global:
            module, is_named, _ = path.label.partition(".__dict__")
            self.path = NOWHERE.named(f"{module}.{key}" if is_named else key)
        else:
            self.path = path if isinstance(owner, types.CellType) else part_path(path, owner, key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self.owner is other.owner and self.key == other.key

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def get(self, twin: object = None) -> Any:
        """What the owner, or its copy `twin`, holds here. This runs none of the user's code."""
        owner = self.owner if twin is None else twin
        if isinstance(owner, types.CellType):
            return cell_content(owner)
        if isinstance(owner, list | dict):
            return owner[self.key] if isinstance(owner, list) else owner.get(self.key, UNBOUND)
        found = inspect.getattr_static(owner, self.key, UNBOUND)
        return getattr(owner, self.key, UNBOUND) if isinstance(found, types.MemberDescriptorType) else found

    def put(self, trace: Recording, item: object) -> None:
        """Makes traced code find `item` here."""
        path = Constant(self.owner).named(self._path.label, self._path.parameter)
        if isinstance(self.owner, types.CellType):
            trace.membrane.cell(self.owner, path).cell_contents = item
        else:
            admit = trace.membrane.namespace if self._is_global else trace.admit
            _journal(admit(self.owner, path))[self.key] = item


def part_path(path: Path, whole: object, key: Any) -> Path:
    """The path of one item, field or attribute of `whole`, which is at `path`."""
    if isinstance(whole, tuple) and hasattr(whole, "_fields"):
        return path.item(key, f".{whole._fields[key]}")
    return path.item(key) if isinstance(whole, list | tuple | dict) else path.attr(key)


def _journal(stand_in: object) -> Any:
    """The record of what traced code has stored in a stand-in, or None if it is not one that takes stores."""
    if isinstance(stand_in, OutsideObject | Container):
        return stand_in.fields_ if isinstance(stand_in, OutsideObject) else stand_in.stores_
    return stand_in if isinstance(stand_in, Namespace) else None


def stores(trace: Recording) -> Iterator[tuple[Place, Any]]:
    """Each place that has been stored in, and the stand-in that it holds now."""
    originals = {id(cell): content for cell, content in trace.cells}
    for real, stand_in, path in trace.membrane.met():
        if isinstance(real, types.CellType):
            if (content := cell_content(stand_in)) is not originals[id(stand_in)]:
                yield Place(real, path), content
        elif (journal := _journal(stand_in)) is not None:
            for key in [key for key in journal if key not in journal.untouched]:
                yield Place(real, path, key, journal is stand_in), journal[key]


def growing_lists(trace: Recording) -> Iterator[Path]:
    """The outside lists that are both read and appended to."""
    for _, stand_in, path in trace.membrane.met():
        if isinstance(stand_in, OutsideList) and stand_in.is_appended_to_ and stand_in._is_read:
            yield path
