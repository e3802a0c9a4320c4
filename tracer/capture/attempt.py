"""Runs a function under a trace, starting again when the trace learns something that it should have known."""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tracer.capture import overlap
from tracer.capture.effects import HasEffects
from tracer.capture.objects import OutsideObject
from tracer.capture.proxies import Proxy
from tracer.capture.recording import Recording
from tracer.control.branches import Exiting, as_reason, raised_at
from tracer.control.iterables import ListChanged
from tracer.ir.graph import BOOL, Graph, IRError, Source, TensorType
from tracer.ir.verifier import verify
from tracer.tracing.storage import Identities, NeedsIdentities
from tracer.tracing.trace import Unsupported

_T = TypeVar("_T")
_TRUTH = TensorType(BOOL)


class Refused(Exception):
    """A trace ended early. `error` is the exception that the traced code raised, if that is what ended it."""

    def __init__(self, trace: Recording, reason: str, source: Source | None, error: Exception | None = None) -> None:
        super().__init__(reason)
        self.trace, self.reason, self.source, self.error = trace, reason, source, error


class _Overlapping(BaseException):
    def __init__(self, labels: set[str]) -> None:
        self.labels = labels


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects and frees few, so looking for cycles meanwhile would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def first_line(function: Any) -> Source | None:
    code = getattr(function, "__code__", None)
    return Source(code.co_filename, code.co_firstlineno) if code else None


def attempt(function: Any, begin: Callable[[], Recording], run: Callable[[Recording], _T]) -> tuple[Recording, _T]:
    """Calls `run` under a trace from `begin`. Nothing outside the trace has changed when this returns or raises."""
    try:
        return _attempt(function, begin, run, may_pack=True)
    except Refused as refusal:
        if not refusal.trace.has_packed:
            raise
        with contextlib.suppress(Refused):
            return _attempt(function, begin, run, may_pack=False)
        raise


def _attempt(
    function: Any, begin: Callable[[], Recording], run: Callable[[Recording], _T], may_pack: bool
) -> tuple[Recording, _T]:
    expects_effects, follows_lists, has_identities, overlapping = False, False, False, set[str]()
    while True:
        trace = begin()
        trace.expects_effects, trace.follows_lists = expects_effects, follows_lists
        trace.may_pack, trace.overlapping = may_pack, overlapping
        try:
            with trace.activated(), trace.tidying_up():
                if has_identities:
                    trace.identities = Identities()
                    trace.identities.start()
                result = run(trace)
                if trace.refusal:
                    raise trace.refusal
                _verify(trace)
            _drop_unread_truths(trace.graph)
            return trace, result
        except HasEffects:
            expects_effects = True
        except ListChanged:
            follows_lists = True
        except NeedsIdentities:
            has_identities = True
        except _Overlapping as found:
            overlapping = overlapping | found.labels
        except Unsupported as refusal:
            raise Refused(trace, refusal.reason, refusal.source or first_line(function)) from None
        except Exception as error:
            source = raised_at(error)[0] or first_line(function)
            raise Refused(trace, as_reason(error), source, error) from None
        except BaseException as error:
            source, is_deliberate = raised_at(error)
            if not is_deliberate:
                raise
            raise Refused(trace, f"it raises {type(error).__name__}", source, Exiting(error)) from None


def _drop_unread_truths(graph: Graph) -> None:
    """Following aliases makes these in case they are needed. The user wrote none of them."""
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
        raise Unsupported(f"a value made in a run-time loop or branch left it inside an object ({error})") from None


def guard_against_sharing(trace: Recording) -> None:
    """The trace took different paths to lead to different memory. Where it wrote, that has to be so."""
    guards = trace.guards
    arrays = [
        (x.storage.path, x.memory, x.is_written) for x in trace.inputs.arrays if x.storage.path and x.memory is not None
    ]
    written, others = ([path for path, _, is_written in arrays if is_written is wanted] for wanted in (True, False))
    for path in written:
        guards.require(f"{path.code}.flags.writeable", f"{path.label} is writeable")
    if written and len(arrays) > 1:
        test = f"{guards.constant(overlap.are_apart)}({_listed(written)}, {_listed(others)})"
        pairs = ((a, b) for a, b in itertools.combinations(arrays, 2) if a[2] or b[2])
        shared = {path.label for a, b in pairs if overlap.overlap(a[1], b[1]) for path in (a[0], b[0])}
        if not shared <= trace.overlapping:
            raise _Overlapping(shared)
        guards.require(f"not {test}" if shared else test, "the arrays that are written to overlap no others")
        if shared:
            raise Unsupported(
                f"{' and '.join(sorted(shared))} overlap in a way that cannot be traced, and one is written to"
            )
    memories = [memory for _, memory, is_written in arrays if is_written]
    for code, item in trace.shown_objects.items() if written else ():
        test, label = f"{guards.constant(overlap.holds_any)}({code}, {_listed(written)})", item.path_.label
        is_held = overlap.holds_any(item.real_, memories)
        guards.require(test if is_held else f"not {test}", f"{label} holds no array that is written to")
        if is_held:
            raise Unsupported(f"{label} is handed to Python, and holds an array that the function writes to")
    objects = [(real, item, path) for real, item, path in trace.membrane.met() if isinstance(item, Proxy)]
    for real, item, path in objects:
        alike = [other for twin, _, other in objects if type(twin) is type(real) and twin is not real]
        is_changed = type(item).is_changed_(item)
        if is_changed and isinstance(item, OutsideObject) and hasattr(real, "__dict__"):
            dicts = [(twin, other) for twin, _, other in objects if type(twin) is dict]
            if any(twin is vars(real) for twin, _ in dicts):
                raise Unsupported(f"{path.label} is changed, and also read through its `__dict__`")
            for _, other in dicts:
                guards.require(f"{path.code}.__dict__ is not {other.code}", f"{other.label} is not vars({path.label})")
        if alike and (is_changed or id(item) in trace.compared):
            guards.require(f"id({path.code}) not in map(id, {_listed(alike)})", f"{path.label} is no other object")


def _listed(paths: Sequence[Any]) -> str:
    return f"({''.join(f'{path.code}, ' for path in paths)})"
