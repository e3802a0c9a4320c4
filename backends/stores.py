"""Stores a graph's results in the caller's arrays, and only in the elements that the function wrote.

To copy a whole array back would undo what other threads have meanwhile written to its other elements.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tracer.backends.strides import copy_with_strides
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import Array, Node, Value
from tracer.ir.passes.footprints import window_box
from tracer.ir.primitives import LOOPS

Window: TypeAlias = tuple[slice, ...]
# Elements compared at a time, so that they are still in the cache when they are stored.
_PIECE = 1 << 15


class Donation(NamedTuple):
    """The inputs that a graph may write in place. `outputs` has, for each, the output that is its new contents.

    Of an input in `partial`, no element may be stored but those that the graph's updates and masks pick.
    With `may_fail`, a check may follow a write, and a run that fails has to leave the inputs as they were.
    """

    outputs: Mapping[int, int] = {}
    partial: Collection[int] = ()
    may_fail: bool = False

    def without(self, positions: Collection[int]) -> Donation:
        outputs = {given: output for given, output in self.outputs.items() if given not in positions}
        return Donation(outputs, [given for given in self.partial if given in outputs], self.may_fail)


class Writer:
    """Puts the new contents of one of the caller's arrays in it. This one stores every element."""

    def write(self, target: Array, contents: Array, is_last: bool) -> None:
        """Unless it `is_last`, the graph goes on, and may change `contents`."""
        if contents is not target:
            target[...] = contents.reshape(target.shape)


class WindowWriter(Writer):
    """Stores the slices that `written_windows` has found."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self._windows = windows

    def write(self, target: Array, contents: Array, is_last: bool) -> None:
        for window in self._windows:
            target[window] = contents[window]


class ChangeWriter(Writer):
    """Serves one call. The graph reads `snapshot` in place of the array, and what then differs from it is stored."""

    def __init__(self, array: Array, keeps_strides: bool = False) -> None:
        self.snapshot = copy_with_strides(array) if keeps_strides else array.copy()

    def write(self, target: Array, contents: Array, is_last: bool) -> None:
        store_changes(target, self.snapshot, contents)
        self.snapshot = contents if is_last else contents.copy()


def written_windows(old: Value, new: Value) -> list[Window] | None:
    """The slices that every run writes in making `new` from `old`, if it writes nothing else.

    For a loop of `u[1:-1] = ...` that takes at least one step, it is `u[1:-1]`. Those can be stored with no comparison.
    """
    writes = list(_writes(old, new, True))
    certain = [window for window, is_certain in writes if window and is_certain]
    distinct = [window for position, window in enumerate(certain) if window not in certain[:position]]
    return distinct if all(window in distinct for window, _ in writes) else None


def _writes(old: Value, new: Value, is_certain: bool) -> Iterator[tuple[Window | None, bool]]:
    """Each write's window, if it has one, and whether every run makes it."""
    while new is not old:
        if node := new.made_by("update_slice"):
            yield _window(node), is_certain
            new = node.inputs[0]
        elif node := new.made_by(*LOOPS):
            (body,), place = node.regions, node.outputs.index(new) - len(node.outputs)
            yield from _writes(body.inputs[place], body.outputs[place], is_certain and _takes_a_step(node))
            new = node.inputs[place]
        else:
            yield None, is_certain
            return


def _takes_a_step(node: Node) -> bool:
    return bool(node.inputs[0].constant) if node.op == "while" else dims.proves(node.attrs["count"], 1)


def _window(write: Node) -> Window | None:
    """The slices of an `update_slice`, if each bound is a fixed distance from one end of its axis."""
    window, (base, part) = [], write.inputs
    for (low, high), step, count, size in zip(window_box(write), write.attrs["steps"], part.shape, base.shape):
        first, last = _index(low, size), _index(high, size)
        if first is None or last is None or count == 0:
            return None
        window.append(slice(first, last + 1 or None, abs(step)))
    return tuple(window)


def _index(position: Dim, size: Dim) -> int | None:
    return next((index for index in (position, position - size) if isinstance(index, int)), None)


def store_changes(target: Array, before: Array, after: Array) -> None:
    """Gives `target` the elements of `after` whose bits are not those in `before`."""
    before = before.astype(after.dtype, copy=False)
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
        copies = [copy_with_strides(x) if position in outputs else x for position, x in enumerate(arguments)]
        results = list(run(*copies))
        for given, output in outputs.items():
            store_changes(arguments[given], copies[given], results[output])
            results[output] = arguments[given]
        return results

    return writing if outputs else run
