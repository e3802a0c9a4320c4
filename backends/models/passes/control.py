"""Functions, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedFunctionsPass

from tracer.backends.models.editor import Editor, ModelRewrite, Rules, name_uniquely
from tracer.backends.models.operators import (
    BROADCASTING,
    UNARY,
    array_of,
    attribute,
    is_pinned,
    is_pure,
    nodes_in_order,
    op_of,
    operand,
    operands,
    schema_of,
    subgraphs,
    tensor_of,
)
from tracer.backends.models.protos import every_node

BRANCHES, LOOPS = Rules(), Rules()


def inline_functions(e: Editor) -> None:
    model = e.model
    if not model.functions:
        return
    versions = dict(model.opset_imports)
    takes_graphs = {node.op_identifier() for node in model.graph.all_nodes() if any(True for _ in subgraphs(node))}

    def can_inline(function: ir.Function) -> bool:
        """Only where each operator in it means the same at the model's opset."""
        for domain, own in function.opset_imports.items():
            if (version := versions.setdefault(domain, own)) != own:
                for node in (node for node in function.all_nodes() if node.domain == domain):
                    ours, theirs = (schema_of(node.op_type, opset, domain) for opset in (own, version))
                    is_same = ours is not None and theirs is not None and ours.since_version == theirs.since_version
                    if not is_same and node.op_identifier() not in model.functions:
                        return False
        return function.identifier() not in takes_graphs

    chosen = [function for function in model.functions.values() if can_inline(function)]
    for function in chosen:
        function.opset_imports.update({domain: versions[domain] for domain in function.opset_imports})
        _give_own_outputs(function)
    _take_all_outputs(e, chosen)
    before = {node: node.name or "" for node in model.graph.all_nodes()}
    InlinePass(lambda function: any(function is other for other in chosen)).call(model)
    RemoveUnusedFunctionsPass().call(model)  # type: ignore[no-untyped-call]
    e.node_names, e.value_names = name_uniquely(model)
    e.opset = e.facts.opset = model.opset_imports.get("", 0)
    after = {node: node.name or "" for node in model.graph.all_nodes()}
    if removed := tuple(name for node, name in before.items() if node not in after):
        created = tuple(name for node, name in after.items() if node not in before)
        e.rewrites.append(ModelRewrite("inline_functions", removed, created))


def _give_own_outputs(function: ir.Function) -> None:
    """Inlining renames a function's results, so one must not be an argument or another result."""
    for position, value in enumerate(function.outputs):
        if value.producer() is None or value in function.outputs[:position]:
            function.append(copy := ir.node("Identity", [value]))
            function.outputs[position] = copy.outputs[0]


def _take_all_outputs(e: Editor, functions: Sequence[ir.Function]) -> None:
    """A result that a call leaves out may still be read inside the function, where it needs a name."""
    counts = {function.identifier(): len(function.outputs) for function in functions}
    for node in every_node(e.model):
        if node.op_identifier() in counts:
            node.resize_outputs(max(len(node.outputs), counts[node.op_identifier()]))
            for value in node.outputs:
                value.name = value.name or e.value_names.unique(f"{node.name or node.op_type}/omitted")


def _truth(value: ir.Value | None) -> bool | None:
    array = array_of(value)
    return None if array is None or array.size != 1 else bool(array.item() > 0)


@BRANCHES.on("If")
def take_known_branch(e: Editor, node: ir.Node) -> Sequence[ir.Value] | None:
    if (truth := _truth(node.inputs[0])) is None:
        return None
    branch: ir.Graph = attribute(node, "then_branch" if truth else "else_branch")
    for old, new in zip(node.outputs, branch.outputs):
        is_own = (maker := new.producer()) and maker.graph is branch and list(branch.outputs).count(new) == 1
        if is_pinned(old) or (e.needs_own_node(old) and (not is_own or is_pinned(new))):
            return None
    return e.adopt(branch)


@LOOPS.on("Loop")
def drop_loop_without_steps(e: Editor, node: ir.Node) -> Sequence[ir.Value] | None:
    carried = [value for value in node.inputs[2:] if value is not None]
    never_runs = False in (_truth(operand(node, 0)), _truth(operand(node, 1)))
    return carried if never_runs and len(carried) == len(node.outputs) else None


def _cannot_fail(e: Editor, node: ir.Node) -> bool:
    op, facts = op_of(node), [e.facts[value] for value in operands(node)]
    shapes = [fact.shape for fact in facts if fact.shape is not None]
    if op in UNARY or op in ("Transpose", "Shape", "Size", "Constant", "Flatten"):
        return all(fact.dtype not in (None, ir.DataType.STRING) for fact in facts)
    if len(shapes) < len(facts):
        return False
    if op == "MatMul" and min(map(len, shapes)) >= 2 and shapes[0][-1] == shapes[1][-2]:
        shapes = [shape[:-2] for shape in shapes]
    elif op not in BROADCASTING or (
        op in ("Div", "Mod") and not (facts[0].dtype and facts[0].dtype.is_floating_point())
    ):
        return False
    whole = e.facts.broadcast(*shapes)
    return all(size in (1, full) for shape in shapes for size, full in zip(reversed(shape), reversed(whole)))


def hoist_invariants(e: Editor) -> None:
    """What may fail moves only out of a loop that surely runs."""
    e.facts.update_all()
    for loop in nodes_in_order(e.model.graph):
        if op_of(loop) not in ("Loop", "Scan") or loop.graph is None:
            continue
        body: ir.Graph = attribute(loop, "body")
        surely_runs = loop.op_type == "Loop" and all(x is None or _truth(x) for x in loop.inputs[:2])
        for node in list(body):
            inner = [value for value in operands(node) if value.graph is body]
            is_fixed = all(x.producer() is None and tensor_of(x) is not None and not x.is_graph_output() for x in inner)
            if node.graph is None or not is_fixed or not is_pure(node, e.opset) or node.op_type == "Identity":
                continue
            if any(e.needs_own_node(value) or is_pinned(value) for value in node.outputs):
                continue
            if not surely_runs and not _cannot_fail(e, node):
                continue
            for value in set(inner):
                e.model.graph.register_initializer(body.initializers.pop(value.name or ""))
            e.anchor = loop
            results = [ir.Value(name=None if value.name else "") for value in node.outputs]
            twin = ir.Node("", node.op_type, node.inputs, list(node.attributes.values()), outputs=results)
            e.insert(twin)
            e.anchor = node
            e.replace(node, twin.outputs)
            e.record("hoist_invariant")
