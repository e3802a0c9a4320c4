"""The hooks with which a stretch of a function takes the driver's variables and hands them back (see `breaks/`)."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from tracer.frontend.control.branches import Choice
from tracer.frontend.control.iterables import TracedRange
from tracer.frontend.control.snapshots import UNBOUND, cell_content
from tracer.frontend.core.types import Integer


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


def _or_unset(value: object) -> object:
    if isinstance(value, Choice):
        return Choice(value.tag, [*map(_or_unset, value.options)])
    return UNSET if value is UNBOUND else value


def item_at(parts: Sequence[Any], position: Integer, is_tuple: bool) -> Any:
    """The item of a loop over arrays, and ranges that are given as their start and step."""
    items = tuple(x[0] + x[1] * position if type(x) is tuple else x[position] for x in parts)
    return items if is_tuple else items[0]
