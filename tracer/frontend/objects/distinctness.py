"""Guards that objects which the trace took to be distinct are so in each call, where a write would show it.

`f(a, b)` that writes to `a` and then reads `b` is traced as if the two had separate memory. `f(x, x[1:])` must miss.
"""

from __future__ import annotations

import gc
import itertools
from collections.abc import Sequence
from types import MappingProxyType

from tracer.frontend.core.paths import FUNCTION, VALUES, Call, Tuple
from tracer.frontend.core.refusals import refuse
from tracer.frontend.objects.capture import Capture
from tracer.frontend.objects.classes import is_written_in_python, own_dict
from tracer.frontend.objects.instances import OutsideObject
from tracer.frontend.objects.overlap import are_apart, holds_any, overlap
from tracer.frontend.objects.proxies import OutsideDict, Proxy


class Overlapping(BaseException):
    """The trace has to start again, with the arrays of these labels as views of the array that owns their memory."""

    def __init__(self, labels: set[str]) -> None:
        self.labels = labels


def guard_distinctness(trace: Capture) -> None:
    """Adds the guards. Call it once the function has returned, when all its writes and stores are known."""
    _guard_arrays(trace)
    _guard_objects(trace)
    _guard_dicts(trace)


def _guard_arrays(trace: Capture) -> None:
    guards = trace.guards
    arrays = [
        (x.storage.path, x.memory, x.is_written) for x in trace.inputs.arrays if x.storage.path and x.memory is not None
    ]
    written, others = ([path for path, _, is_written in arrays if is_written is wanted] for wanted in (True, False))
    for path in written:
        guards.require(path.attr("flags").attr("writeable"), "is", True, f"{path.label} is writeable")
    if written and len(arrays) > 1:
        pairs = ((a, b) for a, b in itertools.combinations(arrays, 2) if a[2] or b[2])
        shared = {path.label for a, b in pairs if overlap(a[1], b[1]) for path in (a[0], b[0])}
        if not shared <= trace.overlapping:
            raise Overlapping(shared)
        test = Call(are_apart, Tuple(written), Tuple(others))
        guards.require(test, "is", not shared, "the arrays that are written to overlap no others")
        if shared:
            refuse(f"{' and '.join(sorted(shared))} overlap in a way that cannot be traced, and one is written to")
    memories = [memory for _, memory, is_written in arrays if is_written]
    for path, item in trace.shown_objects.items() if written else ():
        test, is_held = Call(holds_any, path, Tuple(written)), holds_any(item.real_, memories)
        # If it is held, these guards pick out the calls that run in Python.
        guards.require(test, "is", is_held, f"{path.label} holds no array that is written to")
        if is_held:
            refuse(f"{path.label} is handed to Python, and holds an array that the function writes to")


def _guard_objects(trace: Capture) -> None:
    guards = trace.guards
    objects = [(real, item, path) for real, item, path in trace.membrane.met() if isinstance(item, Proxy)]
    for real, item, path in objects:
        alike = [other for twin, _, other in objects if type(twin) is type(real) and twin is not real]
        is_changed = type(item).is_changed_(item)
        if alike and (is_changed or id(item) in trace.compared):
            guards.require(Call(id, path), "not in", Call(map, id, Tuple(alike)), f"{path.label} is no other object")


def _dicts_in(real: object) -> list[object]:
    """The dicts that hold an object's state: itself, the one that it shows, or that of its attributes."""
    if type(real) is MappingProxyType:
        return gc.get_referents(real)
    has_attributes = type(real).__dictoffset__ and is_written_in_python(type(real))
    return [real] * isinstance(real, dict) + ([own_dict(real)] if has_attributes else [])


def _share_no_dict(changed: Sequence[object], others: Sequence[object]) -> bool:
    own = [id(x) for real in changed for x in _dicts_in(real)]
    return len(ids := set(own)) == len(own) and ids.isdisjoint(id(x) for real in others for x in _dicts_in(real))


def _guard_dicts(trace: Capture) -> None:
    """Each stand-in has its own journal, so one that is changed must not share a dict, as `x` does with `vars(x)`."""
    met = [x for x in trace.membrane.met() if isinstance(x[1], OutsideObject | OutsideDict)]
    changed, others = ([x for x in met if type(x[1]).is_changed_(x[1]) is wanted] for wanted in (True, False))
    # What a library keeps to itself cannot be the user's under another name.
    others = [x for x in others if not {FUNCTION, VALUES}.isdisjoint(x[2].steps())]
    if changed and (others or len(changed) > 1 or isinstance(changed[0][1], OutsideObject)):
        holds = _share_no_dict(*([real for real, _, _ in group] for group in (changed, others)))
        test = Call(_share_no_dict, *(Tuple(path for _, _, path in group) for group in (changed, others)))
        trace.guards.require(test, "is", holds, "what is changed shares its dict with nothing else")
        if not holds:
            refuse(f"{changed[0][2].label} is changed, and its dict or `__dict__` is also reached in another way")
