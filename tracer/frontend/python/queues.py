"""`collections.deque`, as a list and a count of the items that have left its front."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator
from typing import Any

from tracer.frontend.control.branches import branch
from tracer.frontend.control.iterables import counted
from tracer.frontend.control.loops import for_loop
from tracer.frontend.control.segments import length
from tracer.frontend.control.snapshots import Sized
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.values import TracedNumber
from tracer.frontend.numpy.basics.operands import require
from tracer.frontend.python import prelude
from tracer.frontend.python.sequences import indexable, listed, positional_method
from tracer.frontend.recording.recording import recording


def deque(iterable: Iterable[object] = (), maxlen: int | None = None) -> Any:
    if maxlen is not None and (maxlen := maxlen.__index__()) < 0:
        raise ValueError("maxlen must be non-negative")
    return _Queue(iterable, maxlen) if recording().packs_lists() else collections.deque(iterable, maxlen)


class _Queue(Sized):
    """The stand-in for a deque. If it refuses an operation, the function is traced again with a real deque."""

    stands_for_ = collections.deque

    def __init__(self, iterable: Iterable[object], maxlen: int | None) -> None:
        self._items: list[Any] = []
        self._gone, self.maxlen = [0], maxlen
        self.extend(iterable)

    def _held_(self) -> list[Any]:
        return [self._items, self._gone]

    def count_(self) -> Any:
        return length(self._items) - self._gone[0]

    def plain_(self) -> list[Any]:
        (gone,) = self._gone
        return list(self._items if type(gone) is int and not gone else indexable(self._items)[gone:])

    def append(self, item: object, /) -> None:
        self._items.append(item)
        if self.maxlen is not None:
            branch(self.count_() > self.maxlen, self.popleft, None)

    def extend(self, iterable: Iterable[object], /) -> None:
        if self.maxlen is None:
            self._items.extend(listed(iterable))
        else:
            for_loop(listed(iterable), self.append, None)

    def _require_items(self) -> None:
        require(self.count_() > 0, IndexError("pop from an empty deque"))

    def pop(self) -> Any:
        self._require_items()
        return positional_method(self._items, "pop")()

    def popleft(self) -> Any:
        self._require_items()
        return prelude.take_front(self._items, self._gone)

    def __getitem__(self, key: int | TracedNumber) -> Any:
        count = self.count_()
        require((key >= -count) & (key < count), IndexError("deque index out of range"))
        return indexable(self._items)[key % count + self._gone[0]]

    def __iter__(self) -> Iterator[Any]:
        return iter(counted(self) or self.plain_())

    def _refuse(self, *args: object) -> Any:
        refuse("this use of a deque cannot be traced")

    __getattr__ = __setitem__ = __contains__ = __len__ = __eq__ = __repr__ = __array__ = __hash__ = _refuse
