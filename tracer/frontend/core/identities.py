"""Tells at run time which arrays are one and the same, where branches and loops decide that."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tracer.frontend.core.storage import Storage, View, builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import INT64, Value


class NeedsIdentities(BaseException):
    """The trace has to start again, with arrays that carry their identities through loops and branches."""


def hand_to_list(view: View, reason: str) -> None:
    """Notes that an array was appended to a list outside the function, so that later writes to it are refused.

    If the list may get the same array twice, or one of the caller's, the trace starts again with identities.
    """
    trace, region, storage = builder(), builder().regions[-1], view.storage
    is_its_own = not region.is_older(storage) and all(alias.copy.storage is not storage for alias in region.aliases)
    if not trace.step_count and trace.in_region and (storage in trace.appended_arrays or not is_its_own):
        raise NeedsIdentities
    # A branch or a loop may have made this array an alias of another that the function made.
    pairs = ((x.copy.storage, x.original.storage) for x in trace.aliases)
    if not trace.step_count and any(storage in pair and not pair[1].path for pair in pairs):
        raise NeedsIdentities
    storage.escaped = reason
    trace.appended_arrays[storage] = view.is_part


def pass_on_escape(sources: Iterable[Storage], target: Storage) -> None:
    """Marks `target` as escaped if any of `sources` is, since across a region's boundary it may be one of them."""
    trace = builder()
    for source in (source for source in sources if source.escaped):
        if source in trace.appended_arrays:
            if not trace.step_count:
                raise NeedsIdentities
            trace.appended_arrays[target] = trace.appended_arrays[source]
        target.escaped = None if target.path else source.escaped


class Identities:
    """Gives arrays numbers that are equal at run time where Python would have one array.

    After `if better: best = x` in a loop, whether `best` is `x` or an argument depends on the data. So each array
    carries its number through the regions. The high bits identify the memory: they are negative for the caller's, and
    otherwise made from the storage's serial and the count of loop steps so far. The low bits tell which view of it.
    """

    VIEW_BITS, _SERIAL_BITS = 8, 20
    # The low bits of a view that cannot be told from others, such as the row that a loop was at.
    ANY_VIEW = 2**VIEW_BITS - 1

    def __init__(self, guarded_sizes: Collection[Symbol]) -> None:
        self._guarded_sizes, self._steps = guarded_sizes, Storage(builder().constant(0, INT64))
        builder().step_count = self._steps
        self.outside: dict[int, View] = {}
        # Whether two arrays with different numbers may share memory, as two views of one storage do.
        self.has_views = False
        self._views: dict[Storage, dict[View, int]] = {}

    def count_step(self) -> None:
        self._steps.set(builder().emit("add", self._steps.read(), builder().constant(1, INT64)))

    def of(self, view: View) -> Value:
        """The int64 that identifies the array `view` at run time."""
        b, storage = builder(), view.storage
        if storage.identity and view == storage.identity[1]:
            return storage.identity[0]
        if storage.identity or storage.mirrors:
            self.has_views = True
            whole = storage.identity[0] if storage.identity else self.of(storage.mirrors)  # type: ignore[arg-type]
            return b.emit("bitwise_or", whole, b.constant(self.ANY_VIEW, INT64))
        known = self._views.setdefault(storage, {})
        is_fixed = all(symbol in self._guarded_sizes for symbol in view.symbols()) or view.is_whole
        which = min(known.setdefault(view, len(known)), self.ANY_VIEW) if is_fixed else self.ANY_VIEW
        self.has_views |= which == self.ANY_VIEW or (which > 0 and not storage.path)
        if storage.path:
            number = ~list(self._views).index(storage) << self.VIEW_BITS | which
            self.outside.update({number: view} if which != self.ANY_VIEW else {})
            return b.constant(number, INT64)
        place = b.constant(storage.serial << self.VIEW_BITS | which, INT64)
        shift = b.constant(self.VIEW_BITS + self._SERIAL_BITS, INT64)
        return b.emit("bitwise_or", b.emit("left_shift", storage.step, shift), place) if storage.step else place
