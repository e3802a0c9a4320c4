"""Guards that objects which the trace took to be distinct are so in each call, where a write would show it.

`f(a, b)` that writes to `a` and then reads `b` is traced as if the two had separate memory. `f(x, x[1:])` must miss.
"""

from __future__ import annotations

import gc
from collections.abc import Sequence
from types import MappingProxyType

from tracer.backends.strides import has_separate_elements
from tracer.frontend.core.guards import Guards
from tracer.frontend.core.paths import FUNCTION, VALUES, Call, Path, Tuple
from tracer.frontend.core.refusals import refuse
from tracer.frontend.objects.capture import Capture
from tracer.frontend.objects.classes import is_written_in_python, own_dict, own_dict_path
from tracer.frontend.objects.instances import OutsideObject
from tracer.frontend.objects.overlap import are_apart, holds_any, overlapping_pairs
from tracer.frontend.objects.proxies import OutsideDict, Proxy
from tracer.ir import dims

_MOST_PAIRS = 200


class Overlapping(BaseException):
    """The trace has to start again, with the arrays of these labels as views of the array that owns their memory."""

    def __init__(self, labels: set[str]) -> None:
        self.labels = labels


def guard_distinctness(trace: Capture) -> None:
    """Adds the guards. Call it once the function has returned, when all its writes and stores are known."""
    _guard_elements(trace)
    _guard_arrays(trace)
    _guard_objects(trace)
    _guard_dicts(trace)


def _guard_elements(trace: Capture) -> None:
    """The graph takes each element of an input for memory of its own."""
    for x in trace.inputs.arrays:
        if x.is_written and (path := x.storage.path) and x.memory is not None and not x.memory.flags.c_contiguous:
            strides, holds = trace.inputs.strides.get(x.position or 0, ()), has_separate_elements(x.memory)
            if not holds or dims.symbols(*x.initial.shape, *strides):
                trace.guards.require(Call(has_separate_elements, path), "is", holds, f"{path.label} keeps its layout")
            if not holds:
                refuse(f"the elements of {path.label} overlap each other, and it is written to")


def _guard_arrays(trace: Capture) -> None:
    guards = trace.guards
    arrays = [
        (x.storage.path, x.memory, x.is_written) for x in trace.inputs.arrays if x.storage.path and x.memory is not None
    ]
    written, others = ([path for path, _, is_written in arrays if is_written is wanted] for wanted in (True, False))
    for path in written:
        guards.require(path.attr("flags").attr("writeable"), "is", True, f"{path.label} is writeable")
    if written and len(arrays) > 1:
        paths, groups = [*written, *others], ([x[1] for x in arrays if x[2] is wanted] for wanted in (True, False))
        shared = {paths[n].label for pair in overlapping_pairs(*groups) for n in pair}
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


def _are_distinct(changed: Sequence[object], others: Sequence[object]) -> bool:
    ids = set(map(id, changed))
    return len(ids) == len(changed) and ids.isdisjoint(map(id, others))


def _require_distinct(guards: Guards, changed: Sequence[Path], others: Sequence[Path], about: str) -> None:
    """Guards that each changed object is none of the rest: pair by pair if those are few, and otherwise with a set."""
    if len(changed) * (len(changed) + len(others)) > _MOST_PAIRS:
        guards.require(Call(_are_distinct, Tuple(changed), Tuple(others)), "is", True, about)
        return
    paths = [guards.follow(path) for path in (*changed, *others)] if changed else []
    for position, path in enumerate(changed):
        for other in paths[position + 1 :]:
            guards.require(path, "is not", other, about)


def _guard_objects(trace: Capture) -> None:
    by_type: dict[type, tuple[list[Path], list[Path]]] = {}
    for real, item, path in trace.membrane.met():
        if isinstance(item, Proxy):
            matters = type(item).is_changed_(item) or id(item) in trace.compared
            by_type.setdefault(type(real), ([], []))[not matters].append(path)
    for changed, others in by_type.values():
        _require_distinct(trace.guards, changed, others, f"{_listed(changed)} is no other object")


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(path.label for path in paths[:3]) + ", ..." * (len(paths) > 3)


def _dicts_in(real: object, path: Path) -> list[tuple[object, Path]]:
    """The dicts that hold an object's state: itself, the one that it shows, or that of its attributes."""
    if type(real) is MappingProxyType:
        return [(gc.get_referents(real)[0], Call(gc.get_referents, path).item(0))]
    has_attributes = type(real).__dictoffset__ and is_written_in_python(type(real))
    attributes = [(own_dict(real), own_dict_path(type(real), path))] if has_attributes else []
    return [(real, path)] * isinstance(real, dict) + list[tuple[object, Path]](attributes)


def _guard_dicts(trace: Capture) -> None:
    """Each stand-in has its own journal, so one that is changed must not share a dict, as `x` does with `vars(x)`."""
    met = [x for x in trace.membrane.met() if isinstance(x[1], OutsideObject | OutsideDict)]
    changed, others = ([x for x in met if type(x[1]).is_changed_(x[1]) is wanted] for wanted in (True, False))
    if not changed:
        return
    # What a library keeps to itself cannot be the user's under another name.
    others = [x for x in others if not {FUNCTION, VALUES}.isdisjoint(x[2].steps())]
    groups = [[x for real, _, path in group for x in _dicts_in(real, path)] for group in (changed, others)]
    own, rest = ([path for _, path in group] for group in groups)
    about = "what is changed shares its dict with nothing else"
    if _are_distinct(*([real for real, _ in group] for group in groups)):
        _require_distinct(trace.guards, own, rest, about)
        return
    trace.guards.require(Call(_are_distinct, Tuple(own), Tuple(rest)), "is", False, about)
    refuse(f"{changed[0][2].label} is changed, and its dict or `__dict__` is also reached in another way")
