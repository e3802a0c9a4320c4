"""The hooks with which a stretch of a function takes the driver's variables and hands them back (see `breaks/`)."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from tracer.frontend.control.branches import Choice
from tracer.frontend.control.iterables import TracedRange
from tracer.frontend.control.members import PackedItem
from tracer.frontend.control.snapshots import UNBOUND, cell_content
from tracer.frontend.core.dispatch import leaves
from tracer.frontend.core.types import Integer
from tracer.frontend.objects.instances import MadeObject, OutsideObject
from tracer.frontend.objects.proxies import Container, Foreign


class _Variable(enum.Enum):
    UNSET = enum.auto()


# Passed for a variable that has no value.
UNSET = _Variable.UNSET
positions = TracedRange


def unset(reader: FunctionType) -> None:
    """Deletes those of the variables that `reader` reads which came as `UNSET`."""
    for cell in reader.__closure__ or ():
        if cell.cell_contents is UNSET:
            del cell.cell_contents


def variables(reader: FunctionType) -> tuple[Any, ...]:
    """The values of the variables that `reader` reads, in the order of their names."""
    cells = sorted(zip(reader.__code__.co_freevars, reader.__closure__ or ()), key=lambda pair: pair[0])
    return tuple(_or_unset(cell_content(cell)) for _, cell in cells)


def leftovers(reader: FunctionType) -> tuple[Any, ...]:
    """Like `variables`, for those that nothing reads any more. One is kept only if it may keep an object alive."""
    return tuple(value if _holds_an_object(value) else UNSET for value in variables(reader))


def _holds_an_object(value: object) -> bool:
    seen, pending = set(), [value]
    while pending:
        for leaf in leaves(pending.pop()):
            if isinstance(leaf, OutsideObject | Container | Foreign | PackedItem):
                return True
            if isinstance(leaf, MadeObject) and id(leaf) not in seen:
                seen.add(id(leaf))
                pending.append(leaf.fields_)
    return False


def _or_unset(value: object) -> object:
    if isinstance(value, Choice):
        return Choice(value.tag, [*map(_or_unset, value.options)])
    return UNSET if value is UNBOUND else value


def item_at(parts: Sequence[Any], position: Integer, is_tuple: bool) -> Any:
    """The item of a loop over arrays, and ranges that are given as their start and step."""
    items = tuple(x[0] + x[1] * position if type(x) is tuple else x[position] for x in parts)
    return items if is_tuple else items[0]
