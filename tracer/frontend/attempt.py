"""Traces a function, and starts again whenever the trace finds that it needs a more careful mode.

A trace begins optimistically. If it then meets a lasting effect, a list that changes while a loop goes over it, arrays
that must be told apart at run time, overlapping inputs, or a pure function that it cannot trace into, it raises an
exception that switches that mode on for the next attempt.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import TypeVar

from tracer.frontend.control.branches import Exiting, as_reason, raised_at
from tracer.frontend.control.iterables import ListChanged
from tracer.frontend.control.sites import NeedsTables, Sites
from tracer.frontend.core.identities import Identities, NeedsIdentities
from tracer.frontend.core.refusals import Opaque, TooLarge, Unsupported, noting_refusals, raise_swallowed, refuse
from tracer.frontend.libraries import calls
from tracer.frontend.libraries.inlining import CallInstead
from tracer.frontend.objects.boundary import Library
from tracer.frontend.objects.distinctness import Overlapping
from tracer.frontend.recording.effects import HasEffects
from tracer.frontend.recording.recording import Recording
from tracer.ir.graph import BOOL, Graph, IRError, Source, TensorType
from tracer.ir.verifier import verify

_T = TypeVar("_T")
_Trace = TypeVar("_Trace", bound=Recording)
_TRUTH = TensorType(BOOL)


class Refused(Exception):
    """A trace ended early. `error` is the exception that the traced code raised, if that is what ended it.

    `met_at` is the line that was being traced, where that is known.
    """

    is_too_large = False

    def __init__(
        self,
        trace: Recording,
        reason: str,
        source: Source | None,
        error: Exception | None = None,
        met_at: Source | None = None,
    ) -> None:
        super().__init__(reason)
        self.trace, self.reason, self.source, self.error, self.met_at = trace, reason, source, error, met_at


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector. Compiling makes many objects and frees few, so collecting would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def first_line(function: object) -> Source | None:
    code = getattr(function, "__code__", None)
    return Source(code.co_filename, code.co_firstlineno) if code else None


def attempt(function: object, begin: Callable[[Library], _Trace], run: Callable[[_Trace], _T]) -> tuple[_Trace, _T]:
    """Calls `run` under a trace that `begin` makes, and returns both the trace and the result. Raises `Refused`.

    If a trace that packed is refused, it is tried again packing only numbers, and then without packing. Nothing outside
    the trace has changed when this returns or raises.
    """
    try:
        try:
            return _attempt(function, begin, run, may_pack=True, may_pack_objects=True)
        except Refused as refusal:
            if not refusal.trace.has_packed_objects:
                raise
        return _attempt(function, begin, run, may_pack=True)
    except Refused as refusal:
        if not refusal.trace.has_packed or refusal.is_too_large:
            raise
        with contextlib.suppress(Refused):
            return _attempt(function, begin, run, may_pack=False)
        raise


def _attempt(
    function: object,
    begin: Callable[[Library], _Trace],
    run: Callable[[_Trace], _T],
    may_pack: bool,
    may_pack_objects: bool = False,
) -> tuple[_Trace, _T]:
    expects_effects, follows_lists, has_identities, overlapping = False, False, False, set[str]()
    not_inlined: set[object] = set()
    sites, may_guess = Sites(), True
    while True:
        trace = begin(calls)
        trace.may_pack_objects, trace.may_guess = may_pack_objects, may_guess
        trace.expects_effects, trace.follows_lists = expects_effects, follows_lists
        trace.may_pack, trace.overlapping, trace.not_inlined = may_pack, overlapping, not_inlined
        try:
            with trace.activated(), noting_refusals(), sites.learning(), trace.tidying_up():
                if has_identities:
                    trace.identities = Identities(trace.size_paths)
                result = run(trace)
                raise_swallowed()
                _verify(trace)
            _drop_unread_truths(trace.graph)
            return trace, result
        except HasEffects:
            expects_effects = True
        except ListChanged:
            follows_lists = True
        except NeedsTables:
            pass
        except NeedsIdentities:
            has_identities = True
        except Overlapping as found:
            overlapping = overlapping | found.labels
        except CallInstead as found:
            not_inlined.add(found.function)
        except Unsupported as refusal:
            if trace.has_guessed and not isinstance(refusal, TooLarge | Opaque):
                # The loop may have carried more than it had to, and so have hidden what later code needs to know.
                may_guess = False
                continue
            refused = Refused(trace, refusal.reason, refusal.source or first_line(function), None, refusal.met_at)
            refused.is_too_large = isinstance(refusal, TooLarge)
            raise refused from None
        except Exception as error:
            source = raised_at(error)[0] or first_line(function)
            raise Refused(trace, as_reason(error), source, error) from None
        except BaseException as error:
            source, is_deliberate = raised_at(error)
            if not is_deliberate:
                raise
            raise Refused(trace, f"it raises {type(error).__name__}", source, Exiting(error)) from None


def _drop_unread_truths(graph: Graph) -> None:
    """Removes the unused bool constants that alias tracking made as conditions, since the user wrote none of them."""
    read = {value for inner in graph.graphs() for value in inner.outputs}
    read.update(value for node in graph.walk() for value in node.inputs)
    for inner in graph.graphs():
        inner.nodes = [n for n in inner.nodes if n.op != "constant" or n.output in read or n.output.type != _TRUTH]


def _verify(trace: Recording) -> None:
    for check in trace.final_checks:
        check()
    try:
        verify(trace.graph)
    except IRError as error:
        refuse(f"a value made in a run-time loop or branch left it inside an object ({error})")
