"""Traces `warnings.warn`.

Libraries warn on branches that are rarely taken. As a lasting effect, such a warning would keep the call from ever
running again in Python. So one from an installed package waits for the graph's end, or the next lasting effect.
"""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from tracer.frontend.core.ownership import is_installed
from tracer.frontend.core.paths import Call, weak
from tracer.frontend.core.refusals import refuse
from tracer.frontend.core.types import Integer
from tracer.frontend.core.user_code import traced_frames
from tracer.frontend.objects.instances import real_class
from tracer.frontend.objects.proxies import RuntimeObject, python_type
from tracer.frontend.recording import rewinding
from tracer.frontend.recording.effects import filtering
from tracer.frontend.recording.recording import recording
from tracer.ir.passes.fields import is_ours


class _Place(NamedTuple):
    """The line that a warning names. If `beyond` is not 0, it is in that caller of the traced function instead."""

    file: str
    line: int
    scope: dict[str, Any]
    beyond: int = 0
    qualname: str = ""


def _may_act(category: type[Warning]) -> bool:
    """Whether a warning of this class may raise, or run the user's code."""
    is_hooked = warnings.showwarning is not warnings._showwarning_orig  # type: ignore[attr-defined]
    return is_hooked or any(
        action == "error" and issubclass(category, kind) for action, _, kind, *_ in warnings.filters
    )


def warn(
    message: object, category: object = None, stacklevel: Integer = 1, source: object = None, **more: object
) -> None:
    trace, frames = recording(), _calls(list(traced_frames()))
    kind = python_type(message) if isinstance(message, Warning) else real_class(category) or UserWarning
    if more or source is not None or not frames or not (isinstance(kind, type) and issubclass(kind, Warning)):
        refuse("`warnings.warn` cannot be traced on these arguments")
    level = max(1, stacklevel.__index__())
    frame = frames[min(level, len(frames)) - 1]
    scope = frame.f_globals.real  # type: ignore[attr-defined]
    place = _Place(
        frame.f_code.co_filename, frame.f_lineno, scope, max(0, level - len(frames)), frame.f_code.co_qualname
    )
    if not is_installed(frames[0].f_code) or _may_act(kind):
        trace.effects.perform(functools.partial(_give, place, ()), (message, category), {}, "warnings.warn")
        return
    trace.guards.require(Call(_may_act, weak(kind)), "is", False, f"a {kind.__name__} is not an error")
    made, give = RuntimeObject(), functools.partial(_give, place, trace.warning_filters[1])
    made.code = "made"
    postpone = functools.partial(rewinding.postpone, give)
    trace.effects.perform(postpone, (made, message, category), {}, "warnings.warn", lasts=False)


def _calls(frames: Sequence[FrameType]) -> list[FrameType]:
    """The innermost frame of each call. The bodies of branches and loops have frames under their function's name."""
    own = (x for x in frames if x.f_code.co_name != "<lambda>" or x.f_code.co_argcount)
    return [next(group) for _, group in itertools.groupby(own, lambda frame: frame.f_code.co_qualname)]


def _callers(qualname: str) -> list[FrameType]:
    """The frames above the compiled call that is running. A driver of the function itself is not among them."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    above = itertools.dropwhile(lambda x: (x.f_code.co_filename, x.f_code.co_name) != ("<tracer>", "call"), stack)
    frames = [x for x in list(above)[1:] if not is_ours(x.f_globals.get("__name__"))]
    return frames[1:] if frames and frames[0].f_code.co_qualname == qualname else frames


def _give(place: _Place, filters: Sequence[Callable[[], None]], message: Any, category: Any) -> None:
    if place.beyond and (frames := _callers(place.qualname)):
        frame = frames[min(place.beyond, len(frames)) - 1]
        place = _Place(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)
    registry, module = place.scope.setdefault("__warningregistry__", {}), place.scope.get("__name__", "<string>")
    with filtering(filters):
        warnings.warn_explicit(message, category or UserWarning, place.file, place.line, module, registry)
