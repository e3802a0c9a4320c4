"""Copy-on-write for the values of Series and frames.

A Series that the trace made has an array of its own, which is written in place. A lazy copy of it gets another, since
that costs nothing in the graph. A lazy copy of the caller's values keeps them, with the real Series as its *source*, so
that it can leave the trace as a lazy copy too.

In pandas, whether an array from `.values` sees a later write depends on which lazy copies are still alive. So such an
array can no longer be read after a write that it might see.
"""

from __future__ import annotations

from tracer.frontend.core.storage import may_alias, mirror
from tracer.frontend.core.trace import current
from tracer.frontend.core.values import TracedArray, new_array
from tracer.frontend.pandas import runtime
from tracer.frontend.pandas.operands import read_only_view

_EXPOSED = "it was taken from a pandas object that is written to"
_WRAPPED = "a pandas object was made of an array without a copy"


class _Exposures:
    """`witness` stands for the memory behind every array from `.values`, so that writing it makes those unreadable."""

    def __init__(self) -> None:
        self.witness, self.has_lazy_copies = new_array(current().constant(False)), False
        # It counts as older than any region.
        self.witness.view_of.storage.serial = -1


def _exposures() -> _Exposures:
    found: _Exposures = current().recall_at_top(_Exposures, _Exposures)
    return found


def exposed(values: TracedArray) -> TracedArray:
    """What `.values` gives for values that the trace made."""
    view = read_only_view(values, _EXPOSED)
    may_alias(view.view_of, _exposures().witness.view_of, _EXPOSED)
    return view


def lazy_copy(values: TracedArray) -> TracedArray:
    _exposures().has_lazy_copies = True
    copy = new_array(values.value)
    if wrapped := values.view_of.storage.mirrors:
        mirror(copy.view_of, wrapped, _WRAPPED)
    return copy


def wrapping(array: TracedArray) -> TracedArray:
    """The values of a Series that shares the memory of `array`. A write to either makes the other unreadable."""
    values = new_array(array.value)
    values.__dict__.update(writeable=array.writeable)
    mirror(values.view_of, array.view_of, _WRAPPED)
    values.made_by(runtime.itself, (array,), {})
    return values


def before_write() -> None:
    """Call it before values are written in place, since a lazy copy of them may have been exposed."""
    if _exposures().has_lazy_copies:
        hide_exposed()


def hide_exposed() -> None:
    witness = _exposures().witness
    witness.assign(witness.value)
