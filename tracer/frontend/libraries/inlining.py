"""Traces into a library's function that is written in Python, as if it were the user's."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from tracer.frontend.control.branches import as_reason, is_suspect
from tracer.frontend.core.ownership import is_transparent_function, name_of
from tracer.frontend.core.paths import Constant
from tracer.frontend.core.refusals import Opaque, Unsupported, refuse
from tracer.frontend.core.trace import MOST_NODES_OF_A_LIBRARY_CALL, Args, Callee, Kwargs
from tracer.frontend.core.user_code import is_in_library, user_line
from tracer.frontend.objects.functions import UserFunction
from tracer.frontend.recording.recording import recording

# A call that was refused only after this many nodes is not tried again from the same line.
_COSTLY = 500


class CallInstead(BaseException):
    """The trace has to start again, and leave this pure function to run in Python, since tracing into it failed."""

    def __init__(self, function: Callee) -> None:
        self.function = function


def can_inline(function: object) -> bool:
    return is_transparent_function(function) and function not in recording().not_inlined


def inlined(function: Any, args: Args, kwargs: Kwargs, is_pure: bool, why: str = "has no compiled form") -> Any:
    """Traces the call. If that fails, a pure function is called from the graph instead, and any other is refused.

    `why` says why no lowering was used.
    """
    trace, place = recording(), (function, user_line())
    if place in trace.inputs.history.refused_calls:
        refuse(trace.inputs.history.refused_calls[place], kind=Opaque)
    start = trace.count
    is_outermost, guards, was_strict = not is_in_library(), len(trace.guards.steps), trace.strict
    # One call into Python is cheaper than several from inside the function.
    can_call = is_pure and not trace.strict
    trace.strict |= is_pure
    limit = trace.library_limit
    if trace.can_break:
        trace.library_limit = min(limit, trace.count + MOST_NODES_OF_A_LIBRARY_CALL)
    try:
        return _stand_in(function)(*args, **kwargs)
    except (Unsupported, Exception) as problem:
        if isinstance(problem, Exception) and not is_suspect(problem):
            raise
        if can_call:
            raise CallInstead(function) from None
        if not is_outermost:
            raise
        reason = as_reason(problem) if isinstance(problem, Exception) else problem.reason
        kind = type(problem) if isinstance(problem, Unsupported) else Unsupported
        # The guards of a refusal only save time, and a library's own are too many for that.
        trace.guards_worth_keeping = guards
        reason = f"{name_of(function)} {why}, and cannot be traced: {reason}"
        if trace.can_break and trace.count - start > _COSTLY:
            trace.inputs.history.refused_calls[place] = reason
        refuse(reason, getattr(problem, "source", None), kind)
    finally:
        trace.strict, trace.library_limit = was_strict, limit


def _stand_in(function: FunctionType) -> UserFunction:
    trace, path = recording(), Constant(function).named(function.__name__)
    if function not in trace.inlined:
        trace.guards.require(path.attr("__code__"), "is", function.__code__, f"{path.label} has the same code")
        trace.inlined[function] = UserFunction(function, path)
    made: UserFunction = trace.inlined[function]
    return made
