"""Makes sure that the arrays which leave a trace share memory as Python's would: with the caller's, and each other.

Where conditions in the graph do not tell whether two results are one array, the function is traced again, and each
array carries a number through the regions that identifies it. A view that the graph holds as a copy, such as a sliding
window or a broadcast, is made anew by NumPy from the real array.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tracer.frontend.control.schemas import Passage
from tracer.frontend.control.segments import TAKEN, StackedSegment, mutable_records
from tracer.frontend.control.snapshots import why_frozen
from tracer.frontend.core.identities import Identities, NeedsIdentities
from tracer.frontend.core.refusals import Deoptimize, refuse
from tracer.frontend.core.storage import Alias, Storage, View
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import new_array
from tracer.frontend.numpy.basics.operands import require
from tracer.ir.graph import Value


class Sharing:
    """Checks the arrays (`views`) and the segments that leave a trace together.

    `aliases` holds the aliases by which any of them may be another array, the oldest first.
    """

    def __init__(self, views: Sequence[View], segments: Sequence[StackedSegment]) -> None:
        self._views, self._segments = views, segments
        self._leaving = list(
            dict.fromkeys([*(x.storage for x in views), *(segment.witness.storage for segment in segments)])
        )
        everything = current().aliases
        self._by_copy: dict[Storage, list[Alias]] = defaultdict(list)
        for alias in everything:
            self._by_copy[alias.copy.storage].append(alias)
        self._sources = [self._reached(storage) for storage in self._leaving if not storage.path]
        reached = set[Storage]().union(*self._sources)
        self.aliases = [alias for alias in everything if alias.copy.storage in reached]

    def _reached(self, storage: Storage) -> set[Storage]:
        found, pending = {storage}, [storage]
        while pending:
            originals = {alias.original.storage for alias in self._by_copy[pending.pop()]} - found
            found |= originals
            pending += originals
        return found

    def _follows_from_conditions(self) -> bool:
        """Whether each array is at most one of the caller's, under conditions that the graph has."""
        shared = Counter(storage for sources in self._sources for storage in sources if not storage.path)
        if max(shared.values(), default=0) > 1 or any(
            self._by_copy[segment.witness.storage] for segment in self._segments
        ):
            return False
        outside = {alias.original.storage for alias in self.aliases if alias.original.storage.path}
        wholes = {alias.copy for alias in self.aliases}
        for copy, original, when, _ in self.aliases:
            if original.storage in outside:
                outside.add(copy.storage)
                if not when or not (original.storage.path or original in wholes):
                    return False
        return True

    def require_identities(self) -> None:
        """Starts the trace again with identities, unless the graph can already tell which arrays are the same.

        Views of those arrays may still come out as copies.
        """
        if not current().identities and not self._follows_from_conditions():
            raise NeedsIdentities

    def require_exact(self) -> None:
        """Like `require_identities`, with checks that hand the call to Python if a view would come out as a copy."""
        self.require_identities()
        if not (identities := current().identities):
            return
        # A view of an array that a region gave is made from that whole array.
        views = dict.fromkeys(x.storage.identity[1] if x.storage.identity else x for x in self._views)
        singles = [(view, new_array(identities.of(view))) for view in views if not view.storage.path]
        if not identities.has_views:
            return
        error = Deoptimize("a result is a view of another array, and which view depends on the data")
        bits, any_view = Identities.VIEW_BITS, Identities.ANY_VIEW
        columns = [new_array(column) for segment in self._segments for column in _identity_columns(segment)]
        for column in columns:
            require(column & any_view != any_view, error)
        for _, number in singles:
            require((number >= 0) | (number & any_view != any_view), error)
        pairs = [(a, b) for (x, a), (y, b) in itertools.combinations(singles, 2) if x.storage is not y.storage]
        for a, b in [*pairs, *itertools.product((number for _, number in singles), columns)]:
            require((a >> bits != b >> bits) | (a < 0) | ((a == b) & (a & any_view != any_view)), error)


def _identity_columns(segment: StackedSegment) -> Iterator[Value]:
    """The columns of a segment that hold the run-time identities of its arrays."""
    trace, passage = current(), Passage()
    with trace.inside(trace.new_region()):
        cells = dict(zip(map(trace.input, segment.item.types()), segment.columns))
        segment.item.lift(iter(cells), passage)
    for identity in filter(None, (array.view_of.storage.identity for _, array in passage.arrays)):
        value = identity[0]
        # An option of a union has its identity only under a condition.
        while choice := value.made_by("where"):
            value = choice.inputs[1]
        yield cells[value]


def require_own_records(segments: Sequence[StackedSegment], containers: Iterable[object]) -> None:
    """Refuses to let a row that was taken from a computed list leave beside a list that may hold it too.

    Each list is built anew from its columns, so the two would no longer share the row.
    """
    reasons = [[x.frozen for x in mutable_records(segment.item)] for segment in segments]
    reasons += [[TAKEN] for x in containers if not isinstance(x, tuple) and why_frozen(x) == TAKEN]
    if sum(map(bool, reasons)) > 1 and any(TAKEN in own for own in reasons):
        refuse("two results may share an item of a list whose length is known only at run time")
