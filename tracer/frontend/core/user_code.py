"""Finds the user's line that is being traced, from Python's stack."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType

from tracer.ir.graph import Source

# The key that marks the globals of traced code. Its value tells whether that code is the user's.
TRACED_CODE = "__traced__"


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if dict.get(frame.f_globals, TRACED_CODE):
            yield frame
        frame = frame.f_back


def user_frame() -> FrameType | None:
    return next(_user_frames(), None)


def user_line() -> Source | None:
    """The user's line that is being traced, with the calls that led to it. None outside the user's code."""
    return source_of([(frame.f_code, frame.f_lineno) for frame in _user_frames()][::-1])


def source_of(frames: Sequence[tuple[CodeType, int]]) -> Source | None:
    """The place of the last of some frames, which are given from the outermost on, each as its code and its line."""
    if not frames:
        return None
    # The body of a rewritten branch or loop is a function that bears the name of the one around it.
    calls = [
        (callee.co_name, line)
        for (caller, line), (callee, _) in itertools.pairwise(frames)
        if callee.co_qualname != caller.co_qualname
    ]
    return Source(frames[-1][0].co_filename, frames[-1][1], tuple(calls))
