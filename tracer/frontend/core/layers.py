"""Layers: the steps that lead from the elements of a storage to a view of them.

`x[1:, ::2].T` is one layer, and reshaping that adds a second. A layer can emit the nodes that read through it, and
those that write through it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Shape
from tracer.ir.graph import Value

PARTS = ("real", "imag")


def part_of(b: Builder, z: Value, part: str) -> Value:
    whole = z.made_by("complex")
    return b.broadcast_to(whole.inputs[PARTS.index(part)], z.shape) if whole else b.emit(part, z)


@dataclass(frozen=True)
class Layer:
    """One step of a view: it reshapes to `base`, slices, arranges the axes, and broadcasts to `spread`, in that order.

    The slice takes `counts` elements along each axis, from `starts` and by `steps`. `axes` gives the axis of `base`
    behind each axis of the result, or None for a new axis. An axis of `base` that is not in `axes` is sliced to one
    element and dropped. A layer with `part` only takes the "real" or the "imag" part.
    """

    base: Shape
    starts: Shape
    steps: tuple[int, ...]
    counts: Shape
    axes: tuple[int | None, ...]
    spread: Shape | None = None
    part: str | None = None

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def whole(shape: Shape) -> Layer:
        return Layer(shape, (0,) * len(shape), (1,) * len(shape), shape, tuple(range(len(shape))))

    @property
    def unspread_shape(self) -> Shape:
        return tuple(1 if axis is None else self.counts[axis] for axis in self.axes)

    @functools.cached_property
    def shape(self) -> Shape:
        return self.unspread_shape if self.spread is None else self.spread

    @property
    def is_sliced(self) -> bool:
        return self.counts != self.base or any(step != 1 for step in self.steps)

    @property
    def order(self) -> list[int]:
        """The permutation of the axes of `base` that gives `axes`. Axes that are dropped stay where they are."""
        kept = [axis for axis in self.axes if axis is not None]
        following = iter(kept)
        return [next(following) if axis in kept else axis for axis in range(len(self.base))]

    @functools.cached_property
    def is_reshape(self) -> bool:
        return not self.is_sliced and self.spread is None and not self.part and self.order == sorted(self.order)

    def symbols(self) -> frozenset[dims.Symbol]:
        return dims.symbols(*self.base, *self.starts, *self.counts, *(self.spread or ()))

    def read(self, b: Builder, value: Value) -> Value:
        if self.part:
            return part_of(b, b.reshape(value, self.base), self.part)
        if self.is_reshape:
            return b.reshape(value, self.shape)
        value = b.reshape(value, self.base)
        if self.is_sliced:
            value = b.emit("slice", value, starts=self.starts, steps=self.steps, shape=self.counts)
        value = b.reshape(b.transpose(value, self.order), self.unspread_shape)
        return b.broadcast_to(value, self.shape)

    def written(self, b: Builder, value: Value, update: Value) -> Value:
        """The elements of `value` after those that this layer shows have been replaced by `update`."""
        order = self.order
        if self.part:
            whole, update = b.reshape(value, self.base), b.reshape(update, self.base)
            return b.emit("complex", *(update if part == self.part else part_of(b, whole, part) for part in PARTS))
        if self.is_reshape:
            return update
        update = b.reshape(update, tuple(self.counts[axis] for axis in order))
        update = b.transpose(update, [order.index(axis) for axis in range(len(order))])
        if not self.is_sliced:
            return update
        return b.emit("update_slice", b.reshape(value, self.base), update, starts=self.starts, steps=self.steps)
