"""Changes a model in place, rule by rule, and records each change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from tracer.backends.models.facts import Facts
from tracer.backends.models.operators import (
    ANNOTATION,
    annotation_of,
    is_movable,
    is_pinned,
    is_used,
    made_by,
    nodes_in_order,
    op_of,
    operands,
    schema_of,
    subgraphs,
)
from tracer.backends.standard.names import Names
from tracer.ir.graph import Array
from tracer.ir.passes.engine import RuleTable

# The opsets from which Identity takes these.
_COPIES_SEQUENCES, _COPIES_OPTIONALS = 14, 16


class ModelRewrite(NamedTuple):
    """`rule` took the nodes named `removed` out of the model, and put those named `created` in."""

    rule: str
    removed: tuple[str, ...]
    created: tuple[str, ...] = ()


class Rules(RuleTable[Callable[["Editor", ir.Node], ir.Value | Sequence[ir.Value] | None]]):
    """Rules over standard operators. The values that one returns may replace only a node's first results."""

    def matching(self, op: str) -> list[Any]:
        return self._table.get(op, []) + self._table.get(None, [])


def name_uniquely(model: ir.Model) -> tuple[Names, Names]:
    """Gives each node and value a name that no other has, in any subgraph. Returns the names of nodes and of values."""
    node_names, value_names = Names(), Names()
    nodes = list(model.graph.all_nodes())
    graphs = [model.graph, *(body for node in nodes for body in subgraphs(node))]
    values = [*model.graph.inputs, *model.graph.outputs]
    values += [value for graph in graphs for value in (*graph.inputs, *graph.initializers.values())]
    values += [value for node in nodes for value in node.outputs]
    # Names that are already unique are claimed first, so that they stay.
    clashing = [value for value in dict.fromkeys(values) if value.name and not value_names.claim(value.name)]
    for value in clashing:
        value.name = value_names.unique(value.name or "")
    for node in [node for node in nodes if not node.name or not node_names.claim(node.name)]:
        node.name = node_names.unique(node.name or node.op_type)
    return node_names, value_names


class Editor:
    """New nodes go in front of `anchor`, and new constants into the main graph."""

    anchor: ir.Node

    def __init__(self, model: ir.Model) -> None:
        self.model, self.facts = model, Facts(model)
        self.opset = self.facts.opset
        self.node_names, self.value_names = name_uniquely(model)
        self.rewrites: list[ModelRewrite] = []
        self.created: list[ir.Node] = []
        self.removed: list[ir.Node] = []
        self._constants: list[ir.Value] = []

    def apply(self, rules: Rules, also_malformed: bool = False) -> None:
        skipped = () if also_malformed else self.facts.malformed
        for node in nodes_in_order(self.model.graph):
            if node.graph is None:
                continue
            self.facts.update(node)
            self.anchor = node
            for rule in rules.matching(op_of(node)) if node not in skipped else ():
                result = rule(self, node)
                if result is not None and self.replace(node, [result] if isinstance(result, ir.Value) else result):
                    self.record(rule.__name__)
                    break

    def record(self, rule: str | None) -> None:
        """Logs all that was done since the last record, unless `rule` is None."""
        for value in self._constants:
            self._release_constant(value)
        passing = set(self.created).intersection(self.removed)
        removed, created = ([n.name or "" for n in nodes if n not in passing] for nodes in (self.removed, self.created))
        if rule is not None:
            self.rewrites.append(ModelRewrite(rule, tuple(removed), tuple(created)))
        self.created, self.removed, self._constants = [], [], []

    def constant(self, content: Array | ir.TensorProtocol, stem: str | None = None) -> ir.Value:
        tensor = ir.Tensor(np.asarray(content, order="C")) if isinstance(content, np.ndarray | np.generic) else content
        name = self.value_names.unique(stem or f"{self.anchor.name}/constant")
        value = ir.Value(name=name, const_value=tensor)
        self.model.graph.register_initializer(value)
        self._constants.append(value)
        return value

    def integers(self, items: Iterable[int]) -> ir.Value:
        return self.constant(np.array(list(items), np.int64))

    def add(self, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.insert(ir.node(op, inputs, attributes)).outputs[0]

    def add_with_axes(self, op: str, x: ir.Value | None, axes: Sequence[int], **attributes: Any) -> ir.Value:
        schema = schema_of(op, self.opset)
        if schema is not None and "axes" in schema.attributes:
            return self.add(op, x, axes=list(axes), **attributes)
        return self.add(op, x, self.integers(axes), **attributes)

    def like(self, node: ir.Node, inputs: Sequence[ir.Value | None]) -> ir.Value:
        """The same operation on other operands."""
        return self.insert(ir.Node("", node.op_type, inputs, list(node.attributes.values()))).outputs[0]

    def insert(self, node: ir.Node) -> ir.Node:
        anchor = self.anchor
        assert anchor.graph is not None
        node.name = self.node_names.unique(node.name or f"{(anchor.name or '').partition('~')[0]}~{node.op_type}")
        node.doc_string = node.doc_string or anchor.doc_string
        node.metadata_props.update(anchor.metadata_props | node.metadata_props)
        for value in node.outputs:
            if value.name != "":
                value.name = self.value_names.unique(value.name or node.name)
        anchor.graph.insert_before(anchor, node)
        self.created.append(node)
        self.facts.update(node)
        return node

    def adopt(self, body: ir.Graph) -> list[ir.Value]:
        """Moves what a subgraph holds in front of the anchor, and gives its results."""
        results, nodes, constants = list(body.outputs), list(body), list(body.initializers.values())
        body.outputs.clear()
        body.initializers.clear()
        body.remove(nodes)
        for value in constants:
            self.model.graph.register_initializer(value)
        assert self.anchor.graph is not None
        if nodes:
            self.anchor.graph.insert_before(self.anchor, nodes)
        return results

    def splice(self, graph: ir.Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        """Takes over the graph of another model, applied to `inputs`, and gives its results."""
        prefix, given = (self.anchor.name or "").partition("~")[0], dict(zip(graph.inputs, inputs))
        nodes, bodies = list(graph.all_nodes()), [graph, *graph.subgraphs()]
        for old, new in given.items():
            graph.initializers.pop(old.name or "", None)
            for user, position in old.uses():
                user.replace_input_with(position, new)
        graph.inputs.clear()
        values = [value for body in bodies for value in (*body.inputs, *body.initializers.values())]
        for value in values:
            self.value_names.claim(value.name or "")
        values = list(dict.fromkeys(values + [value for node in nodes for value in node.outputs if value.name]))
        by_old_name = {value.name: value for value in (*values, *given)}
        for value in values:
            # Names of sizes mean something else here.
            value.shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
            value.name = self.value_names.unique(f"{prefix}~{value.name}")
        for value in filter(annotation_of, values):
            named = {key: by_old_name[name] for key, name in annotation_of(value).items() if name in by_old_name}
            value.meta[ANNOTATION] = {key: given.get(x, x).name for key, x in named.items()}
        for node in nodes:
            node.name = self.node_names.unique(f"{prefix}~{node.name}")
        self.created += nodes
        return [given.get(value, value) for value in self.adopt(graph)]

    def replace(self, node: ir.Node, values: Sequence[ir.Value]) -> bool:
        """False if the node has to stay, or all that it could do is put one Identity in the place of another."""
        for n, (old, new) in enumerate(zip(node.outputs, values)):
            if is_pinned(old) or (self.needs_own_node(old) and (new in values[:n] or not self._can_be_output(new))):
                return False
        first = node.outputs[0] if node.outputs else None
        is_needed = first and made_by(first, "Identity") and first.is_graph_output() and not first.uses()
        if is_needed and values[0] is node.inputs[0] and not self._can_be_output(values[0]):
            return False
        for old, new in zip(node.outputs, values):
            self.redirect(old, new, old.uses())
        self.remove(node)
        return True

    def needs_own_node(self, value: ir.Value) -> bool:
        """Whether it is an output of a type that Identity may not take at this opset."""
        if not value.is_graph_output():
            return False
        if (dtype := self.facts[value].dtype) is not None:
            return not is_movable(dtype)
        if isinstance(value.type, ir.SequenceType):
            return not isinstance(value.type.elem_type, ir.TensorType) or self.opset < _COPIES_SEQUENCES
        return not isinstance(value.type, ir.OptionalType | None) or self.opset < _COPIES_OPTIONALS

    def _can_be_output(self, value: ir.Value) -> bool:
        if value.is_graph_output() or value.is_graph_input() or is_pinned(value):
            return False
        maker = value.producer()
        return self.anchor.graph is (maker.graph if maker is not None else self.model.graph) is value.graph

    def redirect(self, old: ir.Value, new: ir.Value, uses: Iterable[tuple[ir.Node, int]]) -> None:
        """Gives `new` to these users of `old`. Where that is an output, its name and declaration stay."""
        for user, position in list(uses):
            user.replace_input_with(position, new)
        if not old.is_graph_output():
            if annotation_of(old) and not annotation_of(new):
                new.meta[ANNOTATION] = annotation_of(old)
            return
        graph, name = old.graph, old.name
        assert graph is not None
        if not self._can_be_output(new):
            new = self.add("Identity", new)
        old.name = self.value_names.unique(name or "")
        new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
        new.metadata_props.update(old.metadata_props)
        if annotation_of(old):
            new.meta[ANNOTATION] = annotation_of(old)
        for position, output in enumerate(graph.outputs):
            if output is old:
                graph.outputs[position] = new

    def remove(self, node: ir.Node) -> None:
        """Also removes what only this node used."""
        pending = [node]
        while pending:
            if (graph := (node := pending.pop()).graph) is None:
                continue
            freed: list[ir.Value] = []
            members = [node, *(inner for body in subgraphs(node) for inner in body.all_nodes())]
            for member in members:
                freed += operands(member)
                for position in range(len(member.inputs)):
                    member.replace_input_with(position, None)
            graph.remove(node)
            self.removed += members
            for value in freed:
                maker = value.producer()
                if maker is None:
                    self._release_constant(value)
                elif maker not in members and self.is_dead(maker):
                    pending.append(maker)

    def is_dead(self, node: ir.Node) -> bool:
        """An operator that we do not know may be there for its effect."""
        if any(map(is_used, node.outputs)):
            return False
        members = [node, *(inner for body in subgraphs(node) for inner in body.all_nodes())]
        return all(schema_of(op_of(member), self.opset) is not None for member in members)

    def release(self, value: ir.Value) -> None:
        """Removes a value, and what makes it, if nothing reads it."""
        if (maker := value.producer()) is None:
            self._release_constant(value)
        elif self.is_dead(maker):
            self.remove(maker)

    def _release_constant(self, value: ir.Value) -> None:
        if value.is_initializer() and not value.is_graph_input() and not is_used(value) and value.graph is not None:
            del value.graph.initializers[value.name or ""]

    def release_constants(self) -> None:
        for graph in (self.model.graph, *self.model.graph.subgraphs()):
            for value in list(graph.initializers.values()):
                self._release_constant(value)

    def is_visible(self, value: ir.Value, node: ir.Node) -> bool:
        """Whether a value that comes earlier is still there, in the node's graph or the main one."""
        maker = value.producer()
        home = value.graph if maker is None else maker.graph
        return home is not None and home in (node.graph, self.model.graph)
