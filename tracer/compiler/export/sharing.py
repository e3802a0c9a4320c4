"""Finds outside arrays that are one in Python, and would be two in a file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tracer.frontend.core.storage import Storage
from tracer.frontend.core.values import TracedArray
from tracer.frontend.objects.overlap import overlap
from tracer.frontend.recording.recording import Recording


def shared_memory(trace: Recording, moves: Iterable[tuple[Any, Any]]) -> tuple[str, str] | None:
    """The labels of two outside arrays that share memory before or after the call, if one of them is written to.

    `moves` pairs the stand-in for each piece of rebound state before the call with that after it.
    """
    read = {value for node in trace.graph.nodes for value in node.reads()}
    used = [x for x in trace.inputs.arrays if x.is_written or x.initial in read]
    memories = {x.storage: x.memory for x in used if x.memory is not None}
    labels = {x.storage: x.storage.path.label for x in trace.inputs.arrays if x.storage.path}
    after = {x.storage: x.storage for x in trace.inputs.arrays if x.memory is not None}
    after |= {a.view_of.storage: b.view_of.storage for a, b in moves if all(isinstance(x, TracedArray) for x in (a, b))}
    origins = {start: possible_originals(trace, end) for start, end in after.items()}
    for written in (x.storage for x in used if x.is_written and x.memory is not None):
        for other in (x for x in after if x is not written):
            is_shared = other in memories and overlap(memories[written], memories[other])
            if is_shared or after[other] in origins[written] or after[written] in origins[other]:
                return labels[written], labels[other]
    return None


def possible_originals(trace: Recording, storage: Storage) -> set[Storage]:
    """`storage`, and every storage that it may be an alias of after a branch or a loop."""
    found = {storage}
    for alias in reversed(trace.regions[0].aliases):
        if alias.copy.storage in found:
            found.add(alias.original.storage)
    return found
