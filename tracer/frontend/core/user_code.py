"""Finds the user's line that is being traced, from Python's stack."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from types import FrameType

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
    frames = list(_user_frames())
    if not frames:
        return None
    # The body of a rewritten branch or loop is a function that bears the name of the one around it.
    calls = [
        (callee.f_code.co_name, caller.f_lineno)
        for callee, caller in itertools.pairwise(frames)
        if callee.f_code.co_name != caller.f_code.co_name
    ]
    return Source(frames[0].f_code.co_filename, frames[0].f_lineno, tuple(reversed(calls)))
