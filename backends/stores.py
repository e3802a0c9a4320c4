"""Stores a graph's results in the caller's arrays, and only in the elements that the function wrote.

To copy a whole array back would undo what other threads have meanwhile written to its other elements.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracer.ir.graph import Array

# Elements compared at a time, so that they are still in the cache when they are stored.
_PIECE = 1 << 15


class Donation(NamedTuple):
    """The inputs that a graph may write in place. `outputs` has, for each, the output that is its new contents.

    Of an input in `partial`, no element may be stored but those that the graph's updates and masks pick.
    """

    outputs: Mapping[int, int] = {}
    partial: Collection[int] = ()

    def without(self, positions: Collection[int]) -> Donation:
        outputs = {given: output for given, output in self.outputs.items() if given not in positions}
        return Donation(outputs, [given for given in self.partial if given in outputs])


def store_changes(target: Array, before: Array, after: Array) -> None:
    """Gives `target` the elements of `after` whose bits are not those in `before`."""
    if after.dtype.kind == "c":
        store_changes(target.real, before.real, after.real)
        store_changes(target.imag, before.imag, after.imag)
        return
    bits = np.dtype(f"u{after.itemsize}")
    target, old, new = np.atleast_1d(target, before.view(bits), after.view(bits))
    rows = max(1, _PIECE * len(new) // max(new.size, 1))
    for start in range(0, len(new), rows):
        part = slice(start, start + rows)
        changed = old[part] != new[part]
        if count := np.count_nonzero(changed):
            np.copyto(target[part], new[part].view(after.dtype), where=count == changed.size or changed)


def in_place_of(run: Callable[..., Sequence[Array]], outputs: Mapping[int, int]) -> Callable[..., Sequence[Array]]:
    """`run`, made to write to the inputs in `outputs`, which it was offered and did not take."""

    def writing(*arguments: Any) -> list[Array]:
        copies = [x.copy() if position in outputs else x for position, x in enumerate(arguments)]
        results = list(run(*copies))
        for given, output in outputs.items():
            store_changes(arguments[given], copies[given], results[output])
            results[output] = arguments[given]
        return results

    return writing if outputs else run
