"""Finds where the nodes of an optimized graph ended up in its kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from tracer.backends.kernels.schedule.fusion import Stage
from tracer.backends.kernels.schedule.program import OrtMatMul, Program
from tracer.ir.graph import Node
from tracer.viewer.description import Group, Item, Sketch
from tracer.viewer.grouping import arranged

_LEFT_TO_READERS = ("reshape", "transpose", "slice", "broadcast_to", "arange")


def _planned(program: Program) -> Iterator[tuple[Node, Stage | Node]]:
    for step in program.summary:
        nodes = [*step.fused, *(x.node for x in step.results if x.node)] if isinstance(step, Stage) else [step]
        yield from ((node, step) for node in nodes)


def _originals(sketch: Sketch, program: Program) -> dict[int, str]:
    """The item for each planned node.

    A node from the back end's rewrites has a new id, and is found by its `Source`.
    """
    planned = {str(node.id) for node, _ in _planned(program)}
    rewritten = [x for x in sketch.values() if x.role == "operation" and x.id not in planned and x.source]
    rewritten.sort(key=lambda item: item.op not in _LEFT_TO_READERS)
    by_source = {id(item.source): item.id for item in rewritten}
    found = {n.id: str(n.id) if str(n.id) in sketch else by_source.get(id(n.source)) for n, _ in _planned(program)}
    return {number: key for number, key in found.items() if key}


def by_item(seconds: Mapping[int, float], sketch: Sketch, program: Program | None) -> dict[str, float]:
    """Times by the id of a node, of the optimized graph or of the program, as times by item."""
    originals = _originals(sketch, program) if program else {}
    totals: dict[str, float] = {}
    for number, time in seconds.items():
        if not 0 <= time < float("inf"):
            raise ValueError(f"the time of node {number} is {time}, not a number of seconds")
        if (key := originals.get(number, str(number))) in sketch:
            totals[key] = totals.get(key, 0) + float(time)
    return totals


def _positions(sketch: Sketch, program: Program) -> dict[str, int]:
    """For each item, the first step of the program's summary that computes it. A view is part of what reads it."""
    originals, numbers = _originals(sketch, program), {step: n for n, step in enumerate(program.summary)}
    planned = {originals[n.id]: numbers[step] for n, step in reversed(list(_planned(program))) if n.id in originals}
    positions = dict(planned)
    for item in reversed(sketch.values()):
        for edge in item.inputs if item.id in positions else ():
            if edge.origin not in planned:
                positions[edge.origin] = min(positions[item.id], positions.get(edge.origin, len(numbers)))
    return positions


def by_kernel(sketch: Sketch, program: Program) -> Sketch:
    """`sketch`, grouped by kernel, and inside each kernel by pass over memory."""
    products = {step.node for step in program.steps if isinstance(step, OrtMatMul)}
    # A kernel is all that lies between two products.
    segments = list(itertools.accumulate(step in products for step in program.summary))
    positions = _positions(sketch, program)
    outermost = {key: positions.get(x.regions[0].key if x.regions else key, -1) for key, x in sketch.items()}
    members: dict[int, list[Item]] = {}
    for key in sorted(sketch, key=outermost.__getitem__):
        at, item = outermost[key], sketch[key]
        if at >= 0 and program.summary[at] not in products and (item.role == "operation" or item.regions):
            members.setdefault(segments[at], []).append(item)
    fused = {key: item._replace(groups=()) for key, item in sketch.items()}
    for number, items in enumerate(members.values(), 1):
        ops = frozenset(item.op for item in items if item.role == "operation" and item.op not in _LEFT_TO_READERS)
        kernel = Group(f"kernel {number}", "kernel", f"kernel {number}" if len(members) > 1 else "kernel", "", ops)
        has_steps = len({positions.get(item.id) for item in items}) > 1
        for item in items:
            own = item.groups[-1:] if item.has_contents else ()
            at = positions.get(item.id, outermost[item.id])
            stage = program.summary[at]
            is_swept = has_steps and item.role == "operation" and not own
            sweep = [_sweep(at, stage)] if is_swept and isinstance(stage, Stage) and stage.shape else []
            check = [group for group in item.groups[-1:] if group.kind == "check"]
            fused[item.id] = item._replace(groups=(kernel, *item.regions, *own, *(check or sweep)))
    # Repetitions are found in the order in which things run.
    fused = arranged({key: fused[key] for key in sorted(sketch, key=lambda key: outermost[key] % (len(segments) + 1))})
    return {key: fused[key] for key in sketch}


def _sweep(number: int, stage: Stage) -> Group:
    shape = f"over [{', '.join(map(str, stage.shape))}]"
    return Group(f"sweep {number}", "sweep", "one pass", shape, tuple(node.op for node in stage.fused))
