"""Mutable arrays on top of immutable values: a storage holds the latest value, and views look into it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from tracer.ir import dims
from tracer.ir.dims import Shape
from tracer.ir.graph import INT64, DType, Value
from tracer.ir.primitives import LOOPS
from tracer.ir.primitives.complex_parts import part_dtype
from tracer.tracing.guards import Path
from tracer.tracing.trace import Unsupported, current

PARTS = ("real", "imag")


class Storage:
    """The elements of an array and of all its views. `value` holds them in C order, in any shape.

    `path` leads to the array if it is the caller's. `stale` tells why the value can no longer be trusted.
    """

    def __init__(self, value: Value, path: Path | None = None) -> None:
        self.value, self.first_value, self.path = value, value, path
        self.stale: str | None = None
        # How NumPy would lay out `first_value`, where that is known.
        self.strides: tuple[int, ...] | None = None
        # Why a write would be lost: the elements have a copy elsewhere, which in Python is the same array.
        self.escaped: str | None = None
        trace = current()
        self.serial = next(trace.serials)
        # Whether every call writes all its elements, and whether some write has put old elements back among new ones.
        self.is_covered = self.is_blended = False
        # If NumPy would make it a view of another array: that array.
        self.mirrors: View | None = None
        # For `Identities`: the step in which it was made, and if a region gave it, its identity and its whole view.
        self.step = trace.identities and trace.identities.steps and trace.identities.steps.value
        self.identity: tuple[Value, View] | None = None

    def read(self) -> Value:
        if self.stale:
            raise Unsupported(f"an array is read after a write to another that may share its memory ({self.stale})")
        current().regions[-1].touched.add(self)
        return self.value

    def set(self, value: Value, stale: str | None = None) -> None:
        if self.escaped:
            raise Unsupported(f"an array is written to after {self.escaped}")
        region = current().regions[-1]
        region.undo.setdefault(self, (self.value, self.stale))
        region.touched.add(self)
        current().writes += 1
        self.value, self.stale = value, stale


def part_of(z: Value, part: str) -> Value:
    b, whole = current(), z.made_by("complex")
    return b.broadcast_to(whole.inputs[PARTS.index(part)], z.shape) if whole else b.emit(part, z)


@dataclass(frozen=True)
class Layer:
    """Reshapes to `base`, slices, arranges the axes, and broadcasts.

    `axes` names the axis of `base` for each axis of the result, or None for a new one. The rest have one element.
    With `part`, it does nothing but take the "real" or the "imag" part.
    """

    base: Shape
    starts: Shape
    steps: tuple[int, ...]
    counts: Shape
    axes: tuple[int | None, ...]
    spread: Shape | None = None
    part: str | None = None

    @staticmethod
    def whole(shape: Shape) -> Layer:
        return Layer(shape, (0,) * len(shape), (1,) * len(shape), shape, tuple(range(len(shape))))

    @property
    def shape(self) -> Shape:
        return (
            tuple(1 if axis is None else self.counts[axis] for axis in self.axes)
            if self.spread is None
            else self.spread
        )

    @property
    def is_sliced(self) -> bool:
        return self.counts != self.base or any(step != 1 for step in self.steps)

    @property
    def order(self) -> list[int]:
        """The permutation of `base` that puts the axes that are kept in their order."""
        kept = [axis for axis in self.axes if axis is not None]
        following = iter(kept)
        return [next(following) if axis in kept else axis for axis in range(len(self.base))]

    @property
    def is_reshape(self) -> bool:
        return not self.is_sliced and self.spread is None and not self.part and self.order == sorted(self.order)

    def symbols(self) -> frozenset[dims.Symbol]:
        return dims.symbols(*self.base, *self.starts, *self.counts, *(self.spread or ()))

    def read(self, value: Value) -> Value:
        b = current()
        if self.part:
            return part_of(b.reshape(value, self.base), self.part)
        if self.is_reshape:
            return b.reshape(value, self.shape)
        value = b.reshape(value, self.base)
        if self.is_sliced:
            value = b.emit("slice", value, starts=self.starts, steps=self.steps, shape=self.counts)
        value = b.reshape(b.transpose(value, self.order), replace(self, spread=None).shape)
        return b.broadcast_to(value, self.shape)

    def written(self, value: Value, update: Value) -> Value:
        b, order = current(), self.order
        if self.part:
            whole, update = b.reshape(value, self.base), b.reshape(update, self.base)
            return b.emit("complex", *(update if part == self.part else part_of(whole, part) for part in PARTS))
        if self.is_reshape:
            return update
        update = b.reshape(update, tuple(self.counts[axis] for axis in order))
        update = b.transpose(update, [order.index(axis) for axis in range(len(order))])
        if not self.is_sliced:
            return update
        return b.emit("update_slice", b.reshape(value, self.base), update, starts=self.starts, steps=self.steps)


def _unshaped(value: Value) -> Value:
    while node := value.made_by("reshape", "astype"):
        value = node.inputs[0]
    return value


class View(NamedTuple):
    storage: Storage
    layers: tuple[Layer, ...]

    @staticmethod
    def of(storage: Storage) -> View:
        return View(storage, (Layer.whole(storage.value.shape),))

    @property
    def shape(self) -> Shape:
        return self.layers[-1].shape

    @property
    def dtype(self) -> DType:
        dtype = self.storage.value.dtype
        return part_dtype(dtype) if any(layer.part for layer in self.layers) else dtype

    @property
    def is_whole(self) -> bool:
        """Whether it shows all of the storage, in order."""
        return all(layer.is_reshape for layer in self.layers)

    @property
    def is_part(self) -> bool:
        return any(layer.is_sliced or layer.part for layer in self.layers)

    def symbols(self) -> frozenset[dims.Symbol]:
        return frozenset().union(*(layer.symbols() for layer in self.layers))

    def reshaped(self, shape: Shape) -> View:
        kept = self.layers[:-1] if self.layers[-1].is_reshape else self.layers
        return View(self.storage, (*kept, Layer.whole(shape)))

    def open_layer(self) -> tuple[tuple[Layer, ...], Layer]:
        """The layers to keep, and one that can be narrowed or rearranged."""
        if self.layers[-1].spread is None and not self.layers[-1].part:
            return self.layers[:-1], self.layers[-1]
        return self.layers, Layer.whole(self.shape)

    def _values(self, layers: tuple[Layer, ...]) -> list[Value]:
        values = [self.storage.read()]
        for layer in layers:
            values.append(layer.read(values[-1]))
        return values

    def read(self) -> Value:
        value: Value = current().recall((self.storage.read(), self.layers), lambda: self._values(self.layers)[-1])
        return value

    def _store(self, update: Value) -> None:
        below = [self.storage.value] if self.is_whole and len(self.layers) == 1 else self._values(self.layers[:-1])
        for layer, value in zip(reversed(self.layers), reversed(below)):
            update = layer.written(value, update)
        self.storage.set(update)

    def _keeps_elements(self, update: Value) -> bool:
        """Whether `update` is the present contents with only some elements replaced, as through a mask."""
        node = _unshaped(update).made_by("where", "scatter", *LOOPS)
        if not node:
            return False
        olds = [region.memo.get((self.storage.value, self.layers)) for region in current().regions]
        return not set(map(_unshaped, filter(None, olds))).isdisjoint(map(_unshaped, node.inputs))

    def _note_footprint(self, keeps: bool) -> None:
        storage, layers = self.storage, [layer for layer in self.layers if not layer.is_reshape]
        is_part = self.is_part
        storage.is_covered |= not keeps and not is_part and all(region.is_certain for region in current().regions)
        storage.is_blended |= is_part and (keeps or len(layers) > 1 or bool(layers[0].part))

    def write(self, update: Value, is_blend: bool = False) -> None:
        """Replaces the elements in view, here and in every array that may be the same one.

        With `is_blend`, some of the new elements are old ones, which the user's code did not write.
        """
        self.storage.is_blended |= is_blend
        self._note_footprint(is_blend or self._keeps_elements(update))
        self._store(update)
        aliases = [alias for region in current().regions for alias in region.aliases]
        # When the write reaches each storage, or None for always. One that it misses has old contents to pass on.
        reached: dict[Storage, Value | None] = {self.storage: None}
        # A copy is younger than its original, so go up to all originals and then down to all their copies.
        for alias in reversed(aliases):
            if alias.copy.storage in reached:
                when, so_far = alias.when, reached[alias.copy.storage]
                when = current().emit("bitwise_and", when, so_far) if when and so_far else when
                alias._replace(when=when).pass_on(alias.copy, alias.original)
                other = reached.get(alias.original.storage)
                reached[alias.original.storage] = current().emit("bitwise_or", when, other) if when and other else when
        changed = set(reached)
        for alias in aliases:
            if alias.original.storage in changed and alias.copy.storage is not self.storage:
                alias.pass_on(alias.original, alias.copy)
                changed.add(alias.copy.storage)


class Alias(NamedTuple):
    """In Python, `copy` is the very array `original` whenever `when` holds. None: it may share memory with it."""

    copy: View
    original: View
    when: Value | None
    cause: str

    def pass_on(self, source: View, target: View) -> None:
        writable = all(layer.spread is None for layer in target.layers)
        if self.when is None or source.storage.stale or target.storage.stale or not writable:
            target.storage.set(target.storage.value, self.cause)
        else:
            target.storage.is_blended = True
            target._store(current().emit("where", self.when, source.read(), target.read()))


def may_alias(copy: View, original: View, cause: str, when: Value | None = None) -> None:
    exact = when is not None and (copy.dtype, copy.shape) == (original.dtype, original.shape)
    current().regions[-1].aliases.append(Alias(copy, original, when if exact else None, cause))


def mirror(copy: View, original: View, cause: str) -> None:
    """For a copy that stands for what is, or may be, a view in NumPy."""
    copy.storage.mirrors = original
    may_alias(copy, original, cause)


class NeedsIdentities(BaseException):
    """The trace has to start again, with arrays that carry their identities through loops and branches."""


def hand_to_list(view: View, reason: str) -> None:
    """Notes that a list outside keeps an array. It may come to hold the same one again, or one of the caller's."""
    trace, region, storage = current(), current().regions[-1], view.storage
    is_its_own = not region.is_older(storage) and all(alias.copy.storage is not storage for alias in region.aliases)
    if not trace.identities and trace.in_region and (storage in trace.appended_arrays or not is_its_own):
        raise NeedsIdentities
    # A region may have given this array for another of the function's, or another for this one.
    pairs = ((x.copy.storage, x.original.storage) for each in trace.regions for x in each.aliases)
    if not trace.identities and any(storage in pair and not pair[1].path for pair in pairs):
        raise NeedsIdentities
    storage.escaped = reason
    trace.appended_arrays[storage] = view.is_part


def pass_on_escape(sources: Iterable[Storage], target: Storage) -> None:
    """For an array on one side of a region's boundary, which may be one of `sources` on the other."""
    trace = current()
    for source in (source for source in sources if source.escaped):
        if source in trace.appended_arrays:
            if not trace.identities:
                raise NeedsIdentities
            trace.appended_arrays[target] = trace.appended_arrays[source]
        target.escaped = None if target.path else source.escaped


class Identities:
    """Gives arrays numbers that are equal at run time where Python would have one array.

    After `if better: best = x` in a loop, only the run can tell whether `best` is `x`, or an argument. So each array
    carries its number through the regions. The high bits tell the memory: negative for the caller's, and otherwise
    made from the storage's serial and the count of the loops' steps so far. The low bits tell which view of it.
    """

    VIEW_BITS, _SERIAL_BITS = 8, 20
    # The low bits of a view that cannot be told from others, such as the row that a loop was at.
    ANY_VIEW = 2**VIEW_BITS - 1

    def __init__(self) -> None:
        self.steps: Storage | None = None
        self.outside: dict[int, View] = {}
        # Whether any number is for a view that can share memory with an array that has another number.
        self.has_views = False
        self._views: dict[Storage, dict[View, int]] = {}

    def start(self) -> None:
        self.steps = Storage(current().constant(0, INT64))

    def count_step(self) -> None:
        assert self.steps
        self.steps.set(current().emit("add", self.steps.read(), current().constant(1, INT64)))

    def of(self, view: View) -> Value:
        b, storage = current(), view.storage
        if storage.identity and view == storage.identity[1]:
            return storage.identity[0]
        if storage.identity or storage.mirrors:
            self.has_views = True
            whole = storage.identity[0] if storage.identity else self.of(storage.mirrors)  # type: ignore[arg-type]
            return b.emit("bitwise_or", whole, b.constant(self.ANY_VIEW, INT64))
        known = self._views.setdefault(storage, {})
        is_fixed = view.symbols() <= b.size_code.keys() or view.is_whole
        which = min(known.setdefault(view, len(known)), self.ANY_VIEW) if is_fixed else self.ANY_VIEW
        self.has_views |= which == self.ANY_VIEW or (which > 0 and not storage.path)
        if storage.path:
            number = ~list(self._views).index(storage) << self.VIEW_BITS | which
            self.outside.update({number: view} if which != self.ANY_VIEW else {})
            return b.constant(number, INT64)
        place = b.constant(storage.serial << self.VIEW_BITS | which, INT64)
        shift = b.constant(self.VIEW_BITS + self._SERIAL_BITS, INT64)
        return b.emit("bitwise_or", b.emit("left_shift", storage.step, shift), place) if storage.step else place
