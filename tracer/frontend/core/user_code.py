"""Finds the user's line that is being traced, from Python's stack."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from types import FrameType

from tracer.ir.graph import Source

# The key that marks the globals of traced code. Its value is one of the three below.
TRACED_CODE = "__traced__"
OURS, A_LIBRARYS, THE_USERS = range(3)
# The parameter of the function that the body of a `for` is rewritten as.
LOOP_ITEM = "_tr_item"
# A call of one of these goes by the name of its class.
_LAYER_METHODS = ("forward", "hybrid_forward", "__call__")


def traced_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if dict.get(frame.f_globals, TRACED_CODE):
            yield frame
        frame = frame.f_back


def user_frame() -> FrameType | None:
    """The innermost frame of traced code that is not ours."""
    return next(traced_frames(), None)


def is_in_library() -> bool:
    """Whether a library's code is being traced, rather than the user's."""
    return (frame := user_frame()) is not None and frame.f_globals[TRACED_CODE] == A_LIBRARYS


class Entered:
    """Numbers the calls of the user's functions. It holds the latest frame at each depth, to know a new one from it."""

    def __init__(self) -> None:
        self.frames: dict[int, tuple[FrameType, tuple[str, int]]] = {}
        self._count = 0

    def scope(self, depth: int, frame: FrameType) -> tuple[str, int]:
        if depth not in self.frames or self.frames[depth][0] is not frame:
            *owners, name = frame.f_code.co_qualname.split(".")
            is_layer = name in _LAYER_METHODS and owners and owners[-1].isidentifier()
            self._count += 1
            self.frames[depth] = frame, (owners[-1] if is_layer else frame.f_code.co_name, self._count)
        return self.frames[depth][1]


def user_line(entered: Entered | None = None) -> Source | None:
    """The user's line that is being traced, with the calls that led to it. None outside traced code."""
    traced, frame = [], sys._getframe(0).f_back
    while frame:
        if dict.get(frame.f_globals, TRACED_CODE):
            traced.append((frame, frame.f_lineno))
        frame = frame.f_back
    return source_of(traced[::-1], entered)


def source_of(traced: Sequence[tuple[FrameType, int]], entered: Entered | None = None) -> Source | None:
    """The place of the last of some frames, given from the outermost on with their lines. A library's come second."""
    own = [(frame, line) for frame, line in traced if frame.f_globals[TRACED_CODE] == THE_USERS]
    if not (frames := own or traced):
        return None
    # The body of a rewritten branch or loop is a function that bears the name of the one around it.
    calls = [
        (callee, line)
        for (caller, line), (callee, _) in itertools.pairwise(frames)
        if callee.f_code.co_qualname != caller.f_code.co_qualname
    ]
    named = [callee for callee, _ in calls if callee.f_code.co_name.isidentifier()]
    scopes = tuple(itertools.starmap(entered.scope, enumerate(named))) if entered else ()
    names = tuple((callee.f_code.co_name, line) for callee, line in calls)
    return Source(frames[-1][0].f_code.co_filename, frames[-1][1], names, scopes)
