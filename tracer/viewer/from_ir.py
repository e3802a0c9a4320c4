"""Describes a traced graph, and what each pass made of it."""

from __future__ import annotations

import functools
import itertools
import linecache
import math
import re
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from tracer.frontend.core.written import GIVEN_NUMBER
from tracer.ir.graph import Graph, Node, TensorType, Value
from tracer.ir.passes import Step
from tracer.ir.passes.builtin.common_subexpressions import constant_key
from tracer.ir.primitives.control import runs_python
from tracer.viewer.description import (
    Cause,
    Description,
    Edge,
    Group,
    Item,
    Path,
    Revision,
    Role,
    Sketch,
    clipped,
    counted,
    preview,
    type_text,
)
from tracer.viewer.grouping import arranged, inherited
from tracer.viewer.sentences import rule_sentence

_MOST_ARGUMENTS = 8
_NUMBER = re.compile(r"(?<![\w.])(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
IN_PYTHON = "The compiled code calls into Python for this."


def describe(traced: Graph, steps: Sequence[Step], parameters: Collection[str]) -> Description:
    """The description of a graph and its passes. Inputs that are not named in `parameters` count as captured."""
    first = earlier = arranged(_in_checks(_in_calls(sketch(traced, parameters))))
    revisions, explained = [], functools.cache(rule_sentence)
    for step in steps:
        causes = [
            Cause(rule, explained(rule), str(node.id), tuple(str(new.id) for new in created))
            for rule, node, created in step.rewrites
        ]
        earlier = inherited(sketch(step.graph, parameters), earlier, causes)
        revisions.append(Revision(step.name, earlier, explained(step.name), causes))
    arguments = ", ".join(f"{x.name}: {x.types[0]}" for x in first.values() if x.role == "input")
    computed = sum(item.floats and bool(item.python) for item in first.values())
    remark = f"Before the graph saw anything, Python computed {counted(computed, 'number')} in it." * bool(computed)
    return Description(
        traced.name, arguments and clipped(f"({arguments})"), ("Traced", "Optimized"), first, revisions, remark=remark
    )


def _type(type: TensorType) -> str:
    return type_text(type.dtype.name, ["*"] if type.is_stack else type.shape)


def _attribute(attr: object) -> str:
    if isinstance(attr, tuple):
        return f"[{', '.join(map(_attribute, attr))}]"
    return preview(attr) or "..." if isinstance(attr, np.ndarray) else str(attr)


def _frame(node: Node) -> Group:
    if node.op == "cond":
        return Group(str(node.id), "branch", "if")
    if node.op == "on_interrupt":
        return Group(str(node.id), "branch", "if interrupted")
    count = node.attrs.get("count")
    note = "" if count is None else counted(count, "step") if isinstance(count, int) else f"{count} steps"
    return Group(str(node.id), "loop", node.op, note)


def _running_order(graph: Graph) -> Iterator[tuple[Node, Path, bool]]:
    """Each node, the regions around it, and whether it is only being entered, with its contents still to come."""
    pending: list[tuple[Node, Path, bool]] = [(node, (), bool(node.regions)) for node in reversed(graph.nodes)]
    while pending:
        node, regions, is_entered = visit = pending.pop()
        yield visit
        if is_entered:
            pending.append((node, regions, False))
            for n, region in reversed(list(enumerate(node.regions))):
                side = [Group(f"{node.id}.{n}", "side", ("then", "else")[n])] if node.op == "cond" else []
                inside = (*regions, _frame(node), *side)
                pending += [(inner, inside, bool(inner.regions)) for inner in reversed(region.nodes)]


def sketch(graph: Graph, parameters: Collection[str]) -> Sketch:
    """The items of a graph, grouped only by loop and branch."""
    items: Sketch = {}
    edges: dict[Value, Edge] = {}
    text = functools.cache(_type)

    def add(item: Item, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        # A pass may copy a node, id and all.
        key = next(key for n in itertools.count() if (key := item.id + "'" * n) not in items)
        types = tuple(text(value.type) for value in outputs)
        items[key] = item._replace(id=key, inputs=tuple(edges[value] for value in inputs), types=types)
        edges.update((value, Edge(key, port, types[port])) for port, value in enumerate(outputs))

    # What lies inside the arguments is part of the signature too, unless that is a network's worth of weights.
    inside = [x for x in graph.inputs if re.split(r"[.\[]", x.name or "")[0] in {*parameters} - {"self"}]
    arguments = {x for x in inside if len(inside) <= _MOST_ARGUMENTS or x.name in parameters}
    for n, value in enumerate(graph.inputs):
        role: Role = "input" if value in arguments else "captured"
        add(Item(f"input {n}", role, "input", value.name or f"input {n}"), [], [value])
    for node, regions, is_entered in _running_order(graph):
        frame = (*regions, _frame(node)) if node.regions else regions
        carried = [value for region in node.regions for value in region.inputs]
        own = len(node.inputs) - len(carried)
        if is_entered:
            for n, (value, initial) in enumerate(zip(carried, node.inputs[own:])):
                name = value.name or (f"carried {n + 1}" if len(carried) > 1 else "carried")
                key = f"{node.id} carried {n}"
                item = Item(key, "carried", "carried", name, regions=frame, groups=frame, source=node.source)
                add(item, [initial], [value])
        else:
            results = [value for region in node.regions for value in region.outputs]
            add(_item(node, regions, frame), [*node.inputs[:own], *results], node.outputs)
    for n, value in enumerate(graph.outputs):
        name = f"result {n + 1}" if len(graph.outputs) > 1 else "result"
        add(Item(f"output {n}", "output", "output", name), [value], [])
    return items


def _item(node: Node, regions: Path, groups: Path) -> Item:
    item = Item(str(node.id), "operation", node.op, regions=regions, groups=groups, source=node.source)
    if node.op == "constant":
        name, array = node.output.name or "", node.attrs["value"]
        python = "Python computed this number before the graph saw it." * _is_computed(node)
        return item._replace(
            role="constant", python=python, name=name, detail=preview(array), content=hash(constant_key(array))
        )
    if node.op == "size":
        return item._replace(role="constant", detail=clipped(str(node.attrs["dim"])))
    detail = ", ".join(f"{name}={_attribute(attr)}" for name, attr in node.attrs.items())
    if runs_python(node):
        item = item._replace(name=node.attrs["what"], python=IN_PYTHON)
    return item._replace(detail=clipped(detail), content=hash(detail))


def _is_computed(constant: Node) -> bool:
    """Whether the user's code gave an operation a number that does not stand on its line."""
    if constant.note != GIVEN_NUMBER or not constant.source:
        return False
    lines, line = linecache.getlines(constant.source.file), constant.source.line
    text = "".join(lines[line - 1 : line])
    # A statement may go on over several lines.
    is_whole = (text.count("(") == text.count(")") and "=" in text) or text.lstrip().startswith("return ")
    text = text if is_whole and not text.rstrip().endswith("(") else "".join(lines[max(line - 4, 0) : line + 3])
    size = abs(constant.attrs["value"].item())
    return bool(lines) and not any(math.isclose(float(x), size, rel_tol=1e-3) for x in _NUMBER.findall(text))


def _in_calls(items: Sketch) -> Sketch:
    """Adds a group for each call of a Python function: consecutive nodes with the same call stack.

    Comprehensions and lambdas get none: rewritten control flow is full of them.
    """
    numbers = itertools.count()
    # For each open group: the region or the call that it stands for.
    opened: list[tuple[Hashable, Group]] = []
    placed: Sketch = {}
    for key, item in items.items():
        if item.source is None and not item.groups:
            placed[key] = item
            continue
        wanted: list[Group | tuple[str, int]] = []
        depth = 0
        for region in (*item.groups, None):
            source = items[region.key].source if region and region.key in items else None if region else item.source
            calls = source.calls if source else ()
            wanted += [call for call in calls[depth:] if not call[0].startswith("<")]
            wanted += [region] if region else []
            depth = max(depth, len(calls))
        kept = len(list(itertools.takewhile(lambda pair: pair[0][0] == pair[1], zip(opened, wanted))))
        opened[kept:] = [
            (x, x if isinstance(x, Group) else Group(f"call {next(numbers)}", "call", x[0], f"line {x[1]}", x))
            for x in wanted[kept:]
        ]
        placed[key] = item._replace(groups=tuple(group for _, group in opened))
    return placed


def _in_checks(items: Sketch) -> Sketch:
    """Adds a group for each check, and the operations that nothing else reads."""
    checks: dict[str, str | None] = {}
    placed = dict(items)
    for key, item in reversed(items.items()):
        check = key if item.op == "assert" else checks.get(key)
        if check and item.role == "operation" and item.groups == items[check].groups:
            placed[key] = item._replace(groups=(*item.groups, Group(f"check {check}", "check", "check")))
        else:
            check = None
        for edge in item.inputs:
            checks[edge.origin] = check if checks.get(edge.origin, check) == check else None
    return placed
