"""Runs passes over the IR on each graph of an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from tracer.backends.errors import ModelError
from tracer.backends.models.editor import Editor, ModelRewrite
from tracer.backends.models.lifting import COMPOSITE, ELEMENTWISE, Lifted
from tracer.backends.models.lowering import Lowering
from tracer.backends.models.operators import BROADCASTING, CONTROL, nodes_in_order, op_of, operands, subgraphs
from tracer.backends.models.passes.shapes import broadcasts_alike
from tracer.ir.passes import Step, optimize
from tracer.ir.passes.custom import NamedPass, broke_the_graph, run_pass


def _graphs(e: Editor) -> list[ir.Graph]:
    holders = [node for node in nodes_in_order(e.model.graph) if op_of(node) in CONTROL]
    return [*(body for node in holders for body in subgraphs(node)), e.model.graph]


def _names(e: Editor) -> dict[str, None]:
    return dict.fromkeys(node.name or "" for node in e.model.graph.all_nodes())


def run_default_passes(e: Editor, options: Mapping[str, bool]) -> None:
    """Folding and moving transposes are left to the passes that see a value's other users, and its cost in bytes."""
    may_grow = options.get("fast_math", False) or options.get("auto_mixed_precision", False)
    e.facts.update_all()
    before, causes = _names(e), []
    for body in _graphs(e):
        lifted = Lifted(
            e.facts, body, composites=["Gemm"] if options.get("auto_mixed_precision") else [], with_weights=False
        )
        result, steps = optimize(lifted.graph, {**options, "constant_folding": False, "layout_optimizer": False})
        try:
            lowering = Lowering(e, lifted, result) if steps else None
        except ModelError:
            continue
        if lowering and (may_grow or lowering.growth <= 0):
            lowering.write()
            causes += _causes(lifted, lowering, steps)
    _record(e, before, causes, "arithmetic")


def run_users_pass(e: Editor, item: NamedPass) -> None:
    e.facts.update_all()
    before, causes, stretched = _names(e), [], _stretch_operands(e)
    for body in _graphs(e):
        lifted = Lifted(e.facts, body, composites=COMPOSITE, with_weights=True)
        if body is not e.model.graph and not lifted.templates:
            continue
        step = run_pass(item, lifted.graph)
        try:
            lowering = Lowering(e, lifted, step.graph)
            lowering.write()
        except ModelError as error:
            raise broke_the_graph(item.label, f"what it did cannot be written to the model: {error}") from None
        causes += _causes(lifted, lowering, [step])
    _unstretch_operands(e, stretched)
    _record(e, before, causes, item.name)


def _stretch_operands(e: Editor) -> list[ir.Value]:
    """The IR cannot broadcast two different symbols, so for a while Expand does. Gives the results of those nodes."""
    stretched = []
    for node in nodes_in_order(e.model.graph):
        if op_of(node) not in BROADCASTING or op_of(node) not in ELEMENTWISE:
            continue
        whole, shapes = e.facts[node.outputs[0]].shape, [e.facts[x].shape for x in node.inputs]
        if whole is None or all(a in (1, b) for shape in shapes for a, b in zip((shape or ())[::-1], whole[::-1])):
            continue
        e.anchor, originals = node, operands(node)
        for position, value in enumerate(originals):
            for other in originals[:position] + originals[position + 1 :]:
                if e.facts[value].shape != whole:
                    stretched.append(value := e.add("Expand", value, e.add("Shape", other)))
            node.replace_input_with(position, value)
    return stretched


def _unstretch_operands(e: Editor, stretched: Sequence[ir.Value]) -> None:
    for value in reversed(stretched):
        if (expand := value.producer()) is None or expand.graph is None:
            continue
        for user, position in value.uses():
            if op_of(user) in BROADCASTING and broadcasts_alike(e, user, position, expand.inputs[0]):
                user.replace_input_with(position, expand.inputs[0])
        e.release(value)


def _causes(lifted: Lifted, lowering: Lowering, steps: Sequence[Step]) -> list[ModelRewrite]:
    return [
        ModelRewrite(
            rule,
            (lifted.templates[node.id].node.name or "",) if node.id in lifted.templates else (),
            tuple(name for made in created for name in lowering.written.get(made.id, ())),
        )
        for step in steps
        for rule, node, created in step.rewrites
    ]


def _record(e: Editor, before: dict[str, None], causes: Sequence[ModelRewrite], otherwise: str) -> None:
    """Logs each node that came or went once: under the rule that caused it, if one is known."""
    e.record(None)
    after = _names(e)
    changed = before.keys() ^ after.keys()
    for rule, *names in [*causes, ModelRewrite(otherwise, tuple(before), tuple(after))]:
        removed = tuple(name for name in names[0] if name in changed and name in before)
        created = tuple(name for name in dict.fromkeys(names[1]) if name in changed and name in after)
        changed.difference_update(removed, created)
        if removed or created:
            e.rewrites.append(ModelRewrite(rule, removed, created))
