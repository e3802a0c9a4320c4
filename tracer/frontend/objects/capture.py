"""A trace together with the outside objects that it has met, and what it has done to them."""

from __future__ import annotations

import contextlib
import enum
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tracer.backends.devices import DeviceArray
from tracer.frontend.control.iterables import Counted
from tracer.frontend.control.snapshots import cell_content
from tracer.frontend.core.dispatch import mapped
from tracer.frontend.core.paths import Call, Constant, Path
from tracer.frontend.core.pure_functions import is_immutable, is_index_helper, is_pure
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.spec import Spec
from tracer.frontend.core.storage import Storage
from tracer.frontend.core.trace import Journal, Trace
from tracer.frontend.core.user_code import TRACED_CODE, user_line
from tracer.frontend.core.values import Recipe, TracedArray, TracedNumber
from tracer.frontend.objects import enums
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.containers import OutsideList
from tracer.frontend.objects.inputs import History, Inputs
from tracer.frontend.objects.instances import MadeObject, OutsideObject, own_contents, real_class
from tracer.frontend.objects.items import Row
from tracer.frontend.objects.membrane import Membrane
from tracer.frontend.objects.overlap import view_into_owner
from tracer.frontend.objects.proxies import Container, Foreign, LibraryFunction, Proxy, python_type
from tracer.ir import dims
from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Array, Source


class Collected(NamedTuple):
    """The items that have been appended to an outside list and are still in the graph. `start[0]` came before them."""

    items: list[Any]
    start: list[Any]


class Capture(Trace):
    """A trace that can reach objects outside the function. The subclass `Recording` adds effects and errors."""

    def __init__(self, name: str, library: Library, history: History) -> None:
        super().__init__(name)
        self.library, self.inputs, self.membrane = library, Inputs(self, history), Membrane(self)
        self.admit, self.admit_fixed = self.membrane.admit, self.membrane.admit_fixed
        self.namespace, self.cell = self.membrane.namespace, self.membrane.cell
        self.specs: Mapping[str, Spec] = {}
        # Whether an earlier attempt met an effect that lasts, after which a failed call cannot run again in Python.
        self.expects_effects = False
        # The labels of arrays that an earlier attempt found to share memory with one that is written to.
        self.overlapping: set[str] = set()
        # Whether lists may be packed into segments where they need not be, and whether one was.
        self.may_pack, self.has_packed = True, False
        # The same for outside containers of more than plain numbers, and for changes to packed containers.
        self.may_pack_objects, self.has_packed_objects = True, False
        # The columns of packed containers, their inputs, and the lists that `np.array` itself converts in each call.
        self.columns: list[Any] = []
        self.packed_arrays: dict[Storage, Any] = {}
        self.converted_lists: list[Path] = []
        # About how many Python items each call has to pack or store. One takes 2 to 50 ns.
        self.packed_items = 0
        # The lengths of the arrays in ragged columns.
        self.item_lengths: set[Symbol] = set()
        # Whether Python looks into the members of packed containers, and whether code ran that could not be rewritten.
        self.shows_members = self.has_unrewritten_code = False
        # By id: a stand-in whose real object each call already has, and the code for that object.
        self.known_objects: dict[int, tuple[object, str]] = {}
        # The ids of the stand-ins whose identity the code has looked at.
        self.compared: set[int] = set()
        # The members of enums that traced code holds with no stand-in.
        self.real_members: list[enum.Enum] = []
        # What has been appended to lists outside.
        self.appended: list[object] = []
        # What of that the graph has kept so far, and whether an effect has ever had it appended in mid-run.
        self.collected: dict[Path, Collected] = {}
        self.has_handed_over = False
        # The outside objects that are passed to functions that run in Python, which read the real ones.
        self.shown_objects: dict[Path, Proxy] = {}
        self._folded: list[Foreign] = []
        # The generators that traced code has made, each with whether it has a `yield` inside `try` or `with`.
        self.generators: dict[Any, bool] = {}
        # How many of the user's context managers are open.
        self.open_contexts = 0
        # The lines inside a `try`, and those among them on which it would act on an interrupt.
        self.protected_lines, self.interruptible_lines = set[tuple[str, int]](), set[tuple[str, int]]()
        # The stand-ins for the libraries' functions that are traced into, and the functions for which that has failed.
        self.inlined: dict[object, Any] = {}
        self.not_inlined: Collection[object] = ()
        # If the trace is refused inside a library, the number of guards from before it entered that.
        self.guards_worth_keeping: int | None = None
        # The innermost region that has entered `catch_warnings`, and a function that sets each filter added since.
        self.warning_filters: tuple[object, tuple[Callable[[], None], ...]] = None, ()
        # The real context managers that traced code has entered and not left.
        self.open_settings: list[Any] = []
        # The reasons that `prefer_python` was given.
        self.rare_faults: list[tuple[str, Source | None]] = []

    def append(self, target: Path, item: object) -> None:
        """Has each call append `item` to the outside list at `target`."""
        raise NotImplementedError

    def fold(self, item: object, label: str) -> Foreign:
        """The stand-in for an object that was made from constants while tracing, and that all calls share."""
        self._folded.append(made := Foreign(item, Constant(item).named(label)))
        return made

    def is_folded(self, item: Proxy) -> bool:
        return is_index_helper(item.real_) or is_immutable(item.real_) or any(item is made for made in self._folded)

    @contextlib.contextmanager
    def tidying_up(self) -> Iterator[None]:
        """Closes the trace's generators and undoes its stores on enum members, however the trace ends."""
        try:
            yield
            if any(cleans_up and generator.gi_suspended for generator, cleans_up in self.generators.items()):
                refuse("a generator is left unfinished inside its `try` or `with`")
            if self.open_settings:
                refuse("`catch_warnings` is entered and not left")
        finally:
            for generator in list(self.generators):
                with contextlib.suppress(BaseException):
                    generator.close()
            while self.open_settings:
                self.open_settings.pop().__exit__(None, None, None)
            enums.undo_stores(self.real_members)

    def packs_lists(self) -> bool:
        """Whether a list may be packed into a segment. Ask only when about to pack, since a yes is recorded.

        Segments keep a trace small, but cannot do all that lists can. So a trace that packed and is then refused is
        made again without packing.
        """
        self.has_packed = self.may_pack
        return self.may_pack

    def stretches(self, *sizes: Dim) -> bool:
        # Any array of a list may have one element, and would broadcast if the loop over the list were unrolled.
        return not self.item_lengths.isdisjoint(dims.symbols(*sizes))

    def read_through_columns(self, label: str) -> None:
        """Starts the trace again, unless it already takes even single items of this outside list from its column."""
        raise NotImplementedError

    def is_read_through_columns(self, label: str) -> bool:
        return label in self.overlapping

    def identity(self, path: Path) -> Any:
        """The `id` of an outside object, as a number that may differ in each call."""
        found = Call(id, path).named(f"id({path.label})")
        return self.recall_at_top(found, lambda: TracedNumber(self.inputs.number(0, found).value))

    def admit_array(self, array: Any, path: Path) -> TracedArray:
        if isinstance(array, DeviceArray):
            traced = self.inputs.device_array(array, path, self._spec_of(path))
            self.known_objects[id(traced)] = traced, self.guards.code(path)
            return traced
        with self.at_top():
            view = view_into_owner(self, array, path) if path.label in self.overlapping else None
        return self.inputs.array(array, path, self._spec_of(path)) if view is None else view

    def _spec_of(self, path: Path) -> Spec | None:
        return self.specs.get(path.label) if path.parameter else None

    def declared_array(self, array: Array, path: Path) -> TracedArray | None:
        """In an export, the input for an array that is only an example of its type. None for any other array."""
        return None

    def admit_spec(self, spec: Spec, path: Path) -> TracedArray:
        refuse(f"{path.label} is a Spec, which describes an array but has no values to compute with")

    def call_on_host(self, recipe: Recipe) -> Any:
        """The stand-in for a number that guards compute before the graph runs. None in a trace that has no guards."""
        return self.admit(recipe.example, recipe.path.named(recipe.path.label))

    def admit_number(self, number: object, path: Path) -> Any:
        if isinstance(number, int | np.integer) and not self._spec_of(path):
            return self.inputs.integer(number, path)
        return self.inputs.number(number, path)

    def integer(self, path: Path, example: int) -> Any:
        return self.admit(example, path)

    def plain(self, item: object) -> Any:
        if isinstance(item, Container) and type(item.real_) in (list, dict):
            column = item.column_() if isinstance(item, OutsideList) and item.holds_data_() else None
            return [column.segment()] if column else mapped(self.plain, item.plain_())
        if isinstance(item, Row):
            return mapped(self.plain, item.plain_())
        if isinstance(item, np._CopyMode):
            return (True, False, None)[[np._CopyMode.ALWAYS, np._CopyMode.NEVER, np._CopyMode.IF_NEEDED].index(item)]
        if isinstance(item, Counted):
            return list(item)
        return item.real_ if isinstance(item, LibraryFunction) and is_pure(item.real_) else real_class(item)

    def operand(self, item: object) -> Any:
        if isinstance(item, OutsideObject | MadeObject) and issubclass(python_type(item), tuple):
            return mapped(self.operand, own_contents(item))
        return self.plain(item)

    def _is_on(self, lines: set[tuple[str, int]]) -> bool:
        frames = (frame for frame, _ in traceback.walk_stack(None) if dict.get(frame.f_globals, TRACED_CODE))
        return any((frame.f_code.co_filename, frame.f_lineno) in lines for frame in frames)

    def is_protected(self) -> bool:
        """Whether an exception here would run more of the user's code on its way out."""
        return bool(self.open_contexts) or self._is_on(self.protected_lines)

    def prefer_python(self, reason: str) -> None:
        """Notes a rare case that only Python gets right. Unless `strict`, the finished trace is refused for it."""
        self.rare_faults.append((reason, user_line()))

    def changed(self) -> Iterator[Any]:
        """The outside objects, namespaces and variables that the trace has stored in."""
        initial = {id(cell): content for cell, content in self.cells}
        for real, item, _ in self.membrane.met():
            if isinstance(item, Proxy):
                is_changed = type(item).is_changed_(item)
            elif isinstance(item, Journal):
                is_changed = item.has_stores()
            else:
                is_changed = id(item) in initial and cell_content(item) is not initial[id(item)]
            yield from [real] * is_changed

    def has_changes(self) -> bool:
        """Whether the trace has written to an outside array, or stored into an outside object or variable."""
        written = any(array.is_written for array in self.inputs.arrays)
        stored = any(journal.has_stores() for journal in self.journals) or bool(self.early_stores)
        stored |= any(collected.items for collected in self.collected.values())
        return written or stored or any(cell_content(cell) is not initial for cell, initial in self.cells)

    @contextlib.contextmanager
    def with_buffers_in_place(self) -> Iterator[None]:
        """Within the block, arrays that an enclosing loop swaps hold the present contents of the loop's buffers."""
        if not self.unswaps:
            yield
            return
        region, touched = self.new_region(), set(self.regions[-1].touched)
        region.graph = self.graph
        try:
            with self.inside(region):
                for unswap in self.unswaps:
                    unswap()
                yield
        finally:
            region.roll_back()
            self.regions[-1].touched = touched

    def error_needs_care(self) -> bool:
        """Whether an exception here must first store the trace's changes, or would run the user's handlers."""
        return self.has_changes() or bool(self.unswaps) or self.is_protected()
