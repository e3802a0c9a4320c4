"""The schema for the items of a segment that are arrays of different lengths, such as the parts from `np.split`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracer.frontend.control.schemas import COUNT, Passage, Schema
from tracer.frontend.control.snapshots import ABSENT
from tracer.frontend.core import layout, sizes
from tracer.frontend.core.dispatch import call
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, new_array
from tracer.frontend.numpy.basics.axes import along
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.shapes import narrowed
from tracer.ir.graph import Array, TensorType, Value


@dataclass(eq=False)
class Window(Schema):
    """A view of a stretch of `whole` along `axis`. It crosses as its start and its length."""

    whole: TracedArray
    axis: int = 0
    has_identity: bool = False

    def __post_init__(self) -> None:
        regions, storage = current().regions, self.whole.view_of.storage
        self._home = next((region for region in reversed(regions) if not region.is_older(storage)), regions[0])

    def is_in_scope(self) -> bool:
        """Whether `whole` still exists. It does not after the branch or the loop that made it."""
        return self._home in current().regions

    def types(self) -> list[TensorType]:
        return [COUNT] * (2 + self.has_identity)

    def accepts(self, item: object) -> bool:
        return item is ABSENT or window_of(item) is self

    def _lower(self, item: TracedArray, passage: Passage) -> None:
        passage.values += vars(item)["window"][1:]

    def lift(self, values: Iterator[Value], passage: Passage) -> TracedArray:
        start, count, size = next(values), next(values), self.whole.dims[self.axis]
        view = narrowed(self.whole, self.axis, sizes.bind(start, 0, size), 1, sizes.bind(count, 0, size))
        vars(view)["window"] = self, start, count
        return view

    def joined(self, starts: Value, counts: Value) -> TracedArray:
        """The items that have these columns, concatenated along the axis."""
        lengths = new_array(counts)
        shifts = call(np.repeat, new_array(starts) - (lengths.cumsum() - lengths), lengths)
        value = current().emit("gather", self.whole.value, (shifts + positions(shifts.dims[0])).value, axis=self.axis)
        return new_array(value, () if layout.is_c_ordered(self.whole.dims, self.whole.strides_hint) else None)

    def rebuilder(self) -> Callable[..., list[Array]]:
        """The function that makes the real items, from the real `whole`, the arrays known so far, and the columns."""
        return functools.partial(_views, self.axis)


class Piece(Window):
    """An array of its own, whose rows are kept in `whole`. With `has_identity`, its number is a third value."""

    def accepts(self, item: object) -> bool:
        return item is ABSENT

    def lift(self, values: Iterator[Value], passage: Passage) -> TracedArray:
        array = new_array(super().lift(values, passage).value, None if self.whole.strides_hint is None else ())
        if self.has_identity:
            array.view_of.storage.identity = next(values), array.view_of
        passage.arrays.append((self, array))
        return array

    def rebuilder(self) -> Callable[..., list[Array]]:
        return _copies


def window_of(item: object) -> Window | None:
    """The window that gave this very view, if one did."""
    return vars(item).get("window", [None])[0] if isinstance(item, TracedArray) else None


def _views(axis: int, whole: Array, known: object, starts: Array, counts: Array) -> list[Array]:
    spans = map(slice, starts.tolist(), (starts + counts).tolist())
    return [whole[along(axis, span)] for span in spans] if axis else list(map(whole.__getitem__, spans))


def _copies(whole: Array, known: Any, starts: Array, counts: Array, identities: Array | None = None) -> list[Array]:
    copies = [view.copy() for view in _views(0, whole, known, starts, counts)]
    return copies if identities is None else list(map(known.setdefault, identities.tolist(), copies))
