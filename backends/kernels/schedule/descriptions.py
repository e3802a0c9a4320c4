"""What became of a graph in kernels, and why, in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from tracer.backends.kernels.schedule.fusion import CALLS_PYTHON, Stage
from tracer.backends.kernels.schedule.program import (
    Action,
    GeneratedRoutine,
    Kernel,
    Product,
    Program,
    Statement,
    flattened,
)
from tracer.backends.kernels.schedule.terms import Nest
from tracer.ir.dims import Shape
from tracer.ir.graph import Node, Source
from tracer.ir.primitives import ROUTINES, family

CHECK, _LONGEST_LIST = "a check", 8
_REDUCING = {*family("reduction"), *family("search")}


def operations(nodes: Iterable[Node]) -> str:
    counts = Counter(node.op for node in sorted(set(nodes), key=lambda node: node.id))
    names = [op + f" x{count}" * (count > 1) for op, count in counts.items()]
    return ", ".join([*names[:_LONGEST_LIST], *["..."] * (len(names) > _LONGEST_LIST)]) or "a copy or a fill"


def source_of(nest: Nest) -> Source | None:
    node = nest.origin.results[0].node if isinstance(nest.origin, Stage) else None
    return node.source if node else None


def enters_python(statement: Statement) -> bool:
    """Whether the statement calls into Python each time it runs, and not only in rare cases."""
    is_call = isinstance(statement, Action) and statement.node.op in CALLS_PYTHON and "draw" not in statement.node.attrs
    return is_call and not isinstance(statement, GeneratedRoutine)


def routines_in_python(program: Program) -> set[int]:
    """The ids of the routine nodes that run through NumPy, and not as generated code as most FFTs do."""
    blocks = (flattened(step.block) for step in program.steps if isinstance(step, Kernel))
    actions = (x for block in blocks for x in block if isinstance(x, Action) and not isinstance(x, GeneratedRoutine))
    return {action.node.id for action in actions if action.node.op in ROUTINES}


def _reduced_shape(stage: object) -> Shape:
    """The shape of the first array that the stage reduces, if there is one."""
    nodes = stage.fused if isinstance(stage, Stage) else ()
    return next((node.inputs[0].shape for node in nodes if node.op in _REDUCING), ())


def describe(statement: Nest | Action | Product, program: Program) -> tuple[Source | None, str]:
    if isinstance(statement, Nest):
        if not isinstance(stage := statement.origin, Stage):
            return None, "a copy"
        shape = stage.shape if any(size != 1 for size in stage.shape) else _reduced_shape(stage)
        what = f"one pass over {list(shape)}" if shape else "one element"
        return source_of(statement), f"{what}: {operations(stage.fused)}"
    node = statement.node
    if node.op == "matmul":
        how = "generated code" if isinstance(statement, Product) else "onnxruntime"
        return node.source, f"matmul of {' and '.join(str(list(x.shape)) for x in node.inputs)}, by {how}"
    if node.op == "for":
        note = program.notes[node]
        threads = f"on one thread, since {note.why_serial}" if note.why_serial else "on all threads"
        lanes = f"{note.lanes} at a time, " * (note.lanes > 1)
        return node.source, f"a loop of {node.attrs['count']} steps, {lanes}{threads}"
    if isinstance(statement, GeneratedRoutine):
        return node.source, f"{node.attrs.get('what', node.op)}, by generated code"
    if enters_python(statement):
        return node.source, f"{node.attrs.get('what', node.op)}, by a call into Python"
    names = {"while": "a loop that ends on a condition", "cond": "a branch", "assert": CHECK, "bind": "a size"}
    names["on_interrupt"] = "a loop"
    return node.source, names.get(node.op) or node.attrs["what"]


def outline(program: Program) -> Iterator[tuple[int, Source | None, str]]:
    """The steps in running order: how deep each lies in loops and branches, its line, and what it does."""
    for step in program.steps:
        if not isinstance(step, Kernel):
            yield 0, *describe(Action(step.node, []), program)
            continue
        pending: list[tuple[int, Statement]] = [(0, statement) for statement in reversed(step.block)]
        told: set[object] = set()
        while pending:
            depth, statement = pending.pop()
            if isinstance(statement, Nest):
                stage = statement.origin
                # Scalars stay in registers, and a stage may have several nests.
                if (statement.variables or _reduced_shape(stage)) and (stage is None or stage not in told):
                    source, text = describe(statement, program)
                    reason = stage.reason if isinstance(stage, Stage) else None
                    yield depth, source, text + f"; stored, since {reason}" * bool(reason)
                    told.add(stage)
            elif isinstance(statement, Action) and statement.node.op == "on_interrupt":
                pending += [(depth, loop) for loop in statement.blocks[0]]
            elif isinstance(statement, Action | Product) and statement.node.op != "bind":
                yield depth, *describe(statement, program)
                for block in reversed(statement.blocks if isinstance(statement, Action) else ()):
                    pending += [(depth + 1, inner) for inner in reversed(block)]
