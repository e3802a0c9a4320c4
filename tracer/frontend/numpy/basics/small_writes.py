"""Writes a few elements of one of the caller's large arrays through a view, without rewriting the whole view.

Other writes to a view compute all its new elements and store them back, old ones included, which cannot be done in the
caller's own memory. Here each element that is written gets its position in the array, and one scatter stores them.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracer.frontend.core import layout
from tracer.frontend.core.layers import Layer
from tracer.frontend.core.storage import View
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray
from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import Value

_LARGE, _ELEMENTS_PER_WRITE = 1 << 12, 16


def is_little_of_outside(view: TracedArray, shape: Shape) -> bool:
    """Whether `view` is a proper view of a large array of the caller's, of which `shape` holds few elements."""
    storage, layers = view.view_of
    whole = storage.first_value.shape
    is_plain = view.writeable and not any(layer.part or layer.spread is not None for layer in layers)
    if not (storage.path and current().has_guards and is_plain) or all(x == Layer.whole(whole) for x in layers):
        return False
    size, count = (layout.nominal(dims.product(sizes)) for sizes in (whole, shape))
    return size >= max(_LARGE, _ELEMENTS_PER_WRITE * count)


def is_reshaped(view: TracedArray) -> bool:
    """Whether it takes more than one slice of its storage to make the view."""
    storage, layers = view.view_of
    return sum(not x.is_reshape for x in layers) > 1 or any(
        x.base != storage.first_value.shape for x in layers if not x.is_reshape
    )


def scatter_in_place(view: TracedArray, update: Value, indices: Sequence[Value], axis: int, mode: str) -> None:
    """As the primitive `scatter` on `view`. With no `indices`, all of the view is written."""
    b, (storage, layers) = current(), view.view_of
    shape, positions = storage.first_value.shape, []
    for along, size in enumerate(shape):
        position = b.broadcast_to(b.reshape(b.emit("arange", size=size), (size, *[1] * len(shape[along + 1 :]))), shape)
        for layer in layers:
            position = layer.read(b, position)
        positions.append(b.emit("gather", position, *indices, axis=axis) if indices else position)
    whole = TracedArray(View(storage, (Layer.whole(shape),)), None)
    whole.assign(b.emit("scatter", whole.value, update, *positions, axis=0, mode=mode))
