"""Mutable arrays on top of immutable values: a storage holds the latest value, and views look into it.

Arrays that a branch or a loop merges get *aliases*. An alias is exact, with a condition, where that is known. Otherwise
a write to one array makes the other unreadable, and a read of it ends the trace.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tracer.frontend.core.layers import Layer
from tracer.frontend.core.paths import Path
from tracer.frontend.core.refusals import refuse
from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import DType, Graph, Value
from tracer.ir.primitives import LOOPS
from tracer.ir.primitives.complex_parts import part_dtype

_DEEPEST = 64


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
        # Whether in Python it may lie in another array's memory, as what a loop carries or a field of records does.
        self.may_be_another = False
        trace = builder()
        self.serial = next(trace.serials)
        # Whether every call overwrites all the elements, and whether some write stores old elements back along with new
        # ones, as a masked write does. They decide how the caller's array is updated.
        self.is_covered = self.is_blended = False
        # If this is a copy where NumPy would give a view, such as a sliding window: the array that is viewed.
        self.mirrors: View | None = None
        # For `Identities`: the count of loop steps when this was made, and for the result of a region, its run-time
        # identity and the view that has it.
        self.step = trace.step_count.value if trace.step_count else None
        self.identity: tuple[Value, View] | None = None
        # The stand-ins for these elements that leave the trace as real arrays.
        self.leaving: list[object] = []

    def read(self) -> Value:
        if self.stale:
            refuse(f"an array is read after a write to another that may share its memory ({self.stale})")
        builder().regions[-1].touched.add(self)
        return self.value

    def set(self, value: Value, stale: str | None = None) -> None:
        if self.escaped:
            refuse(f"an array is written to after {self.escaped}")
        region = builder().regions[-1]
        region.undo.setdefault(self, (self.value, self.stale))
        region.touched.add(self)
        builder().writes += 1
        self.value, self.stale = value, stale


def _unshaped(value: Value) -> Value:
    while node := value.made_by("reshape", "astype"):
        value = node.inputs[0]
    return value


class View(NamedTuple):
    """An array: the elements of `storage`, seen through each of `layers` in turn."""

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
        return part_dtype(dtype) if dtype.kind == "c" and any(layer.part for layer in self.layers) else dtype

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

    def arranged(self, axes: tuple[int | None, ...]) -> View:
        kept, last = self.open_layer()
        return View(self.storage, (*kept, replace(last, axes=tuple(None if n is None else last.axes[n] for n in axes))))

    def narrowed(self, axis: int, start: Dim, step: int, count: Dim) -> View:
        kept, last = self.open_layer()
        if last.axes[axis] is None:
            if count == 1:
                return View(self.storage, (*kept, last))
            kept, last = self.layers, Layer.whole(self.shape)
        base = last.axes[axis]
        assert base is not None

        def put(values: tuple[Any, ...], value: Dim) -> tuple[Any, ...]:
            return (*values[:base], value, *values[base + 1 :])

        starts = put(last.starts, 0 if count == 0 else last.starts[base] + last.steps[base] * start)
        steps = put(last.steps, 1 if count in (0, 1) else last.steps[base] * step)
        return View(self.storage, (*kept, replace(last, starts=starts, steps=steps, counts=put(last.counts, count))))

    def spread(self, shape: Shape) -> View:
        kept, last = self.open_layer()
        return View(self.storage, (*kept, replace(last, spread=shape)))

    def open_layer(self) -> tuple[tuple[Layer, ...], Layer]:
        """Splits the layers into those to keep and a last one, maybe new, that can be sliced or transposed further."""
        if self.layers[-1].spread is None and not self.layers[-1].part:
            return self.layers[:-1], self.layers[-1]
        return self.layers, Layer.whole(self.shape)

    def _values(self, layers: tuple[Layer, ...]) -> list[Value]:
        values = [self.storage.read()]
        for layer in layers:
            values.append(layer.read(builder(), values[-1]))
        return values

    def read(self) -> Value:
        value: Value = builder().recall((self.storage.read(), self.layers), lambda: self._values(self.layers)[-1])
        return value

    def _store(self, update: Value) -> None:
        below = [self.storage.value] if self.is_whole and len(self.layers) == 1 else self._values(self.layers[:-1])
        for layer, value in zip(reversed(self.layers), reversed(below)):
            update = layer.written(builder(), value, update)
        self.storage.set(update)

    def _keeps_elements(self, update: Value) -> bool:
        """Whether `update` is the present contents with only some elements replaced, as through a mask."""
        node = _unshaped(update).made_by("where", "scatter", *LOOPS)
        if not node:
            return False
        olds = [region.memo.get((self.storage.value, self.layers)) for region in builder().regions]
        return not set(map(_unshaped, filter(None, olds))).isdisjoint(map(_unshaped, node.inputs))

    def _note_footprint(self, keeps: bool) -> None:
        """Updates `is_covered` and `is_blended` for a write to this view. `keeps`: some old elements stay."""
        storage, layers = self.storage, [layer for layer in self.layers if not layer.is_reshape]
        is_part = self.is_part
        storage.is_covered |= not keeps and not is_part and all(region.is_certain for region in builder().regions)
        storage.is_blended |= is_part and (keeps or len(layers) > 1 or bool(layers[0].part))

    def write(self, update: Value, is_blend: bool = False) -> None:
        """Replaces the elements in view, here and in every array that may be the same one.

        With `is_blend`, some of the new elements are old ones, which the user's code did not write.
        """
        self.storage.is_blended |= is_blend
        self._note_footprint(is_blend or self._keeps_elements(update))
        self._store(update)
        aliases = builder().aliases
        # The condition under which the write reaches each storage, or None for always.
        reached: dict[Storage, Value | None] = {self.storage: None}
        # A copy is younger than its original, so go up to all originals and then down to all their copies.
        for alias in reversed(aliases):
            if alias.copy.storage in reached:
                when, so_far = alias.when, reached[alias.copy.storage]
                when = builder().emit("bitwise_and", when, so_far) if when and so_far else when
                alias._replace(when=when).pass_on(alias.copy, alias.original)
                other = reached.get(alias.original.storage)
                reached[alias.original.storage] = builder().emit("bitwise_or", when, other) if when and other else when
        changed = set(reached)
        for alias in aliases:
            if alias.original.storage in changed and alias.copy.storage is not self.storage:
                alias.pass_on(alias.original, alias.copy)
                changed.add(alias.copy.storage)


class Alias(NamedTuple):
    """Records that in Python `copy` is the very array `original` whenever the condition `when` holds.

    After `y = a if c else b`, `y` has a storage of its own and two aliases: `a` when `c`, and `b` when not. If `when`
    is None, all that is known is that the two may share memory. `cause` explains the alias in a refusal.
    """

    copy: View
    original: View
    when: Value | None
    cause: str

    def pass_on(self, source: View, target: View) -> None:
        """Repeats a write to `source` in `target`. If that cannot be done exactly, `target` becomes unreadable."""
        writable = all(layer.spread is None for layer in target.layers)
        if self.when is None or source.storage.stale or target.storage.stale or not writable:
            target.storage.set(target.storage.value, self.cause)
        else:
            target.storage.is_blended = True
            target._store(builder().emit("where", self.when, source.read(), target.read()))


def may_alias(copy: View, original: View, cause: str, when: Value | None = None) -> None:
    exact = when is not None and (copy.dtype, copy.shape) == (original.dtype, original.shape)
    builder().regions[-1].aliases.append(Alias(copy, original, when if exact else None, cause))


def mirror(copy: View, original: View, cause: str) -> None:
    """Records that `copy` has its own storage here, though in NumPy it is, or may be, a view of `original`."""
    copy.storage.mirrors = original
    may_alias(copy, original, cause)


@dataclass(eq=False)
class Region:
    """The body of a branch or a loop while it is traced. Storages with a lower serial existed before it."""

    first_serial: int
    is_loop: bool = False
    # Whether a call that reaches the region is sure to run it.
    is_certain: bool = False
    # Whether it is a custom gradient, which runs after the state that it was traced in has moved on.
    runs_later: bool = False
    graph: Graph = field(default_factory=lambda: Graph(name="region"))
    # What each older storage held before the region first changed it.
    undo: dict[Storage, tuple[Value, str | None]] = field(default_factory=dict)
    touched: set[Storage] = field(default_factory=set)
    aliases: list[Alias] = field(default_factory=list)
    # The cache of `recall`, for values that exist only inside the region, such as the positions of a mask.
    memo: dict[Any, Any] = field(default_factory=dict)
    symbols: set[Symbol] = field(default_factory=set)

    def is_older(self, storage: Storage) -> bool:
        return storage.serial < self.first_serial

    def roll_back(self) -> dict[Storage, tuple[Value, str | None]]:
        """Puts the older storages back as they were, and gives what the region had left in them."""
        ends = {storage: (storage.value, storage.stale) for storage in self.undo if self.is_older(storage)}
        for storage in ends:
            storage.value, storage.stale = self.undo.pop(storage)
        return ends


class RegionBuilder(Builder):
    """The part of a trace that storages need: which branches and loops it is inside, and what they have changed."""

    def __init__(self, name: str) -> None:
        super().__init__(Graph(name=name))
        self.regions = [Region(0, is_certain=True, graph=self.graph)]
        self.serials = itertools.count()
        # Counts the changes to arrays, so that it can be told whether there were any between two points.
        self.writes = 0
        # The arrays that were appended to a list outside the function, each with whether only a slice of it was.
        self.appended_arrays: dict[Storage, bool] = {}
        # Only where arrays carry `Identities`: the number of steps that loops have taken so far.
        self.step_count: Storage | None = None

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)

    @property
    def in_region(self) -> bool:
        return len(self.regions) > 1

    @property
    def in_loop(self) -> bool:
        return any(region.is_loop for region in self.regions)

    @property
    def aliases(self) -> list[Alias]:
        """The aliases of all the regions around this point, the oldest first."""
        return [alias for region in self.regions for alias in region.aliases]

    def new_region(self, is_loop: bool = False) -> Region:
        if len(self.regions) > _DEEPEST:
            refuse(f"branches and loops on computed values nest, or recurse, more than {_DEEPEST} deep")
        return Region(next(self.serials), is_loop)

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        around, self.graph = self.graph, region.graph
        self.regions.append(region)
        try:
            yield
        finally:
            self.regions.pop()
            self.regions[-1].touched |= region.touched
            self.graph = around

    @contextmanager
    def at_top(self, depth: int = 0) -> Iterator[None]:
        """Adds nodes to the outermost graph, or to the region at `depth`, in place of the current region.

        It is for a value that is first needed inside a region but does not depend on it, such as a new input.
        """
        around = self.graph, self.regions
        self.graph, self.regions = self.regions[depth].graph, self.regions[: depth + 1]
        try:
            yield
        finally:
            self.graph, self.regions = around

    def recall(self, key: object, make: Callable[[], Any]) -> Any:
        """The result of `make()`, cached under `key` for the current region and those inside it."""
        for region in self.regions:
            if key in region.memo:
                return region.memo[key]
        return self.regions[-1].memo.setdefault(key, make())

    def recall_at_top(self, key: object, make: Callable[[], Any]) -> Any:
        with self.at_top():
            return self.recall(key, make)


ACTIVE: ContextVar[RegionBuilder | None] = ContextVar("trace", default=None)


def builder() -> RegionBuilder:
    if (trace := ACTIVE.get()) is None:
        raise RuntimeError("a traced value was used after its trace had ended")
    return trace
