"""Finds where the nodes of an optimized graph ended up in its kernels."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from tracer.backends.kernels.schedule.descriptions import routines_in_python
from tracer.backends.kernels.schedule.fusion import Stage
from tracer.backends.kernels.schedule.program import OrtMatMul, Program
from tracer.ir.graph import Node
from tracer.viewer.description import Group, Item, Path, Sketch
from tracer.viewer.from_ir import IN_PYTHON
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
    return _with_layers_turns({key: fused[key] for key in sketch}, sketch)


def _with_layers_turns(fused: Sketch, sketch: Sketch) -> Sketch:
    """Names each turn for the layer that it has most of, since kernels may repeat from the middle of a layer on."""
    repeats: dict[Path, list[str]] = {}
    votes: dict[Path, Counter[tuple[Path, int]]] = {}
    for key, item in sketch.items():
        depth = next((n for n, group in enumerate(item.groups[:-1]) if group.kind == "repeat"), None)
        turn = next((n for n, group in enumerate(fused[key].groups) if group.kind == "turn"), None)
        if depth is not None and item.role == "operation":
            turns = repeats.setdefault(item.groups[: depth + 1], [])
            turns += [item.groups[depth + 1].key] * (item.groups[depth + 1].key not in turns)
            if turn is not None:
                votes.setdefault(fused[key].groups[: turn + 1], Counter())[item.groups[: depth + 1], len(turns)] += 1

    def renamed(path: Path) -> Iterator[Group]:
        for n, group in enumerate(path):
            if path[: n + 1] in votes:
                (((repeat, number), _),) = votes[path[: n + 1]].most_common(1)
                group = group._replace(title=f"{number} of {len(repeats[repeat])}")
            yield group

    return {key: item._replace(groups=tuple(renamed(item.groups))) for key, item in fused.items()}


def with_calls_into_python(sketch: Sketch, program: Program) -> Sketch:
    """Marks the routines, such as sorts, for which kernels call NumPy."""
    return sketch | {
        key: sketch[key]._replace(python=IN_PYTHON) for key in map(str, routines_in_python(program)) if key in sketch
    }


def _sweep(number: int, stage: Stage) -> Group:
    shape = f"over [{', '.join(map(str, stage.shape))}]"
    return Group(f"sweep {number}", "sweep", "one pass", shape, tuple(node.op for node in stage.fused))
