"""The protocols through which stand-ins reach the trace around them, and the libraries.

A stand-in for an object hands out more stand-ins, and may call any library. The files that do that work import the
stand-ins' classes, so importing them here would be a cycle.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from types import CellType
from typing import Any, Protocol, cast

from tracer.frontend.core.guards import Guards
from tracer.frontend.core.paths import Path
from tracer.frontend.core.storage import Storage
from tracer.frontend.core.trace import Args, Callee, Journal, Kwargs, current
from tracer.ir.dims import Symbol


class Library(Protocol):
    """Traces a use of a library's function, class or object. The module `libraries/calls.py` implements it."""

    def call(self, function: Callee, args: tuple[Any, ...], kwargs: Kwargs) -> Any: ...

    def call_pure(self, function: Callee, args: Args, kwargs: Kwargs, why: str) -> Any: ...

    def construct(self, cls: type, args: tuple[Any, ...], kwargs: Kwargs) -> Any: ...

    def attribute(self, item: Any, name: str) -> Any: ...

    def operate(self, item: Any, function: Callee, operands: tuple[Any, ...], kwargs: Kwargs) -> Any: ...

    def globals_for_traced_code(self, *builtins: Callable[..., Any]) -> dict[str, object]: ...


class Boundary(Protocol):
    """The part of `Capture` that stand-ins use. Its members are documented there and in `Membrane`."""

    guards: Guards
    library: Library
    has_guards: bool
    known_objects: dict[int, tuple[object, str]]
    compared: set[int]
    real_members: list[enum.Enum]
    appended: list[object]
    may_pack: bool
    may_pack_objects: bool
    has_packed_objects: bool
    has_unrewritten_code: bool
    shows_members: bool
    packed_items: int
    item_lengths: set[Symbol]
    columns: list[Any]
    packed_arrays: dict[Storage, Any]
    converted_lists: list[Path]
    protected_lines: set[tuple[str, int]]
    interruptible_lines: set[tuple[str, int]]

    def admit(self, real: object, path: Path) -> Any: ...

    def admit_fixed(self, real: object, label: str) -> Any: ...

    def namespace(self, real: dict[str, Any], path: Path) -> Journal: ...

    def cell(self, real: CellType, path: Path) -> CellType: ...

    def append(self, target: Path, item: object) -> None: ...

    def packs_lists(self) -> bool: ...

    def read_through_columns(self, label: str) -> None: ...

    def is_read_through_columns(self, label: str) -> bool: ...

    def identity(self, path: Path) -> Any: ...

    def has_changes(self) -> bool: ...


boundary = cast("Callable[[], Boundary]", current)
