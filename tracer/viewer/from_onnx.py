"""Describes ONNX models: two of them, or one after each of its passes."""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Hashable, Iterator, Sequence

import onnx_ir as ir

from tracer.backends.models import ModelRewrite, ModelStep
from tracer.backends.models.facts import Facts
from tracer.backends.models.operators import schema_of, tensor_of
from tracer.backends.models.protos import every_node
from tracer.backends.standard.scopes import unbroken
from tracer.viewer.description import (
    MOST_SHOWN_ELEMENTS,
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
    preview,
    type_text,
)
from tracer.viewer.grouping import arranged, inherited
from tracer.viewer.matching import matched
from tracer.viewer.sentences import rule_sentence

_DTYPES = {"float": "float32", "double": "float64"}
_SIDES = {"then_branch": "then", "else_branch": "else"}


class Sketcher:
    """Remembers tensors and types, so that the revisions of one model cost little more than the first."""

    def __init__(self) -> None:
        self._digests: dict[int, tuple[ir.TensorProtocol, Hashable]] = {}
        self._types: dict[ir.Value, str] = {}

    def sketch(self, model: ir.Model, facts: Facts | None = None) -> Sketch:
        """The items of a model, grouped by loop, by branch and by the scopes in the nodes' names."""
        known = facts or Facts(model).update_all()
        items: Sketch = {}
        edges: dict[ir.Value, Edge] = {}

        def add(item: Item, inputs: Sequence[ir.Value | None], outputs: Sequence[ir.Value]) -> None:
            types = tuple(self._type(value, known) for value in outputs)
            key = item.id if item.id not in items else f"{item.id} {len(items)}"
            items[key] = item._replace(id=key, inputs=tuple(edges[x] for x in inputs if x in edges), types=types)
            edges.update((value, Edge(key, port, types[port])) for port, value in enumerate(outputs))

        for thing, regions, groups, key in _running_order(model.graph):
            if isinstance(thing, ir.Node):
                results = [value for _, body in _bodies(thing) for value in body.outputs]
                item = self._item(thing, key, model)._replace(regions=regions, groups=groups)
                add(item, [*thing.inputs, *results], thing.outputs)
                continue
            for n, value in enumerate(x for x in thing.inputs if not x.is_initializer()):
                role: Role = "carried" if regions else "input"
                name = f"{key} carried {n}" if regions else f"input {value.name}"
                form = f"{role} {n}" if regions else f"input {n}, named {value.name}"
                add(Item(name, role, role, value.name or "", regions=regions, groups=groups, form=form), [], [value])
            for name, value in thing.initializers.items():
                shown, content = self._tensor(value.const_value)
                form = f"the default of the input {name}" if value.is_graph_input() else "fixed"
                item = Item(f"initializer {name}", "captured", "initializer", name, shown, content=content, form=form)
                add(item, [], [value])
        for n, value in enumerate(model.graph.outputs):
            form = f"output {n}, named {value.name}"
            add(Item(f"output {value.name}", "output", "output", value.name or "", form=form), [value], [])
        return items

    def _type(self, value: ir.Value, facts: Facts) -> str:
        if value not in self._types:
            tensor = value.const_value
            dtype, shape = (tensor.dtype, tensor.shape) if tensor is not None else facts[value][:2]
            name = "" if dtype is None else _DTYPES.get(dtype.name.lower(), dtype.name.lower())
            # A size that inference made up a name for is simply unknown.
            sizes = ["..."] if shape is None else [re.sub(r".*\bsize(_\d+)*\b.*", "?", str(size)) for size in shape]
            self._types[value] = name and type_text(name, sizes)
        return self._types[value]

    def _tensor(self, tensor: ir.TensorProtocol | None) -> tuple[str, Hashable]:
        if tensor is None:
            return "", None
        if id(tensor) not in self._digests:
            content = repr(tensor.numpy().tolist()).encode() if tensor.dtype == ir.DataType.STRING else tensor.tobytes()
            self._digests[id(tensor)] = tensor, (tensor.dtype, tuple(tensor.shape.numpy()), zlib.crc32(content))
        return preview(tensor.numpy()) if tensor.size <= MOST_SHOWN_ELEMENTS else "", self._digests[id(tensor)][1]

    def _item(self, node: ir.Node, key: str, model: ir.Model) -> Item:
        op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        if op == "Constant" and (tensor := tensor_of(node.outputs[0])) is not None:
            shown, digest = self._tensor(tensor)
            return Item(key, "constant", op, node.name or "", shown, content=digest)
        texts, contents = [], list[Hashable]()
        for name, attribute in sorted(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                shown, digest = self._tensor(attribute.value)
                texts.append(f"{name}={shown or '...'}")
                contents.append(digest)
            elif attribute.type not in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
                texts.append(f"{name}={_plain(attribute.value)}")
                contents.append(hash(repr(attribute.value)))
        contents += [zlib.crc32(ir.to_proto(x).SerializeToString(deterministic=True)) for x in _called(node, model)]
        form = f"given the operands {[n for n, x in enumerate(node.inputs) if x is not None]}"
        detail = clipped(", ".join(texts))
        return Item(key, "operation", op, node.name or "", detail, content=tuple(contents), form=form)


def _called(node: ir.Node, model: ir.Model) -> list[ir.Function]:
    """The model's own functions that a node calls, directly or not."""
    nodes, found = [node], list[ir.Function]()
    for each in nodes:
        if (function := model.functions.get(each.op_identifier())) is not None and function not in found:
            found.append(function)
            nodes += function.all_nodes()
    return found


def _plain(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_plain, value[:32]))}{', ...' * (len(value) > 32)}]"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _bodies(node: ir.Node) -> list[tuple[str, ir.Graph]]:
    found = [(name, x.value) for name, x in node.attributes.items() if x.type == ir.AttributeType.GRAPH]
    return sorted(found, key=lambda pair: pair[0], reverse=True)


def _key(node: ir.Node) -> str:
    return f"node {node.name or (node.outputs[0].name if node.outputs else node.op_type)}"


def _scopes(node: ir.Node) -> tuple[str, ...]:
    # A pass names what it makes from a node by adding a suffix after `~`, and a check's message follows a space.
    return tuple(part for part in re.split(r"~| \(", node.name or "")[0].split("/")[:-1] if part)


def _scoped(graph: ir.Graph) -> dict[ir.Node, tuple[str, ...]]:
    """Constants are drawn beside their readers, so they interrupt no scope."""
    nodes = [node for node in graph if node.op_type != "Constant"]
    return dict(zip(nodes, unbroken([*map(_scopes, nodes)])))


def _running_order(main: ir.Graph) -> Iterator[tuple[ir.Graph | ir.Node, Path, Path, str]]:
    """Each graph and then its nodes, with their regions, their groups and a key. A node follows its bodies."""
    pending: list[tuple[ir.Graph | ir.Node, Path, Path, str]] = [(main, (), (), "")]
    while pending:
        thing, regions, groups, _ = visit = pending.pop()
        yield visit
        paths = _scoped(thing) if isinstance(thing, ir.Graph) else {}
        for node in reversed(thing) if isinstance(thing, ir.Graph) else ():
            key, bodies, named = _key(node), _bodies(node), {group.title for group in groups}
            scopes = (
                Group(f"scope {x}", "call", x, "", re.sub(r"_?\d+", "", x))
                for x in paths.get(node, ())
                if x not in named
            )
            frame = [Group(key, "branch" if len(bodies) > 1 else "loop", node.op_type)] if bodies else []
            path = (*groups, *scopes, *frame)
            pending.append((node, regions, path, key))
            for name, body in reversed(bodies):
                side = [Group(f"{key} {name}", "side", _SIDES.get(name, name))] if len(bodies) > 1 else []
                pending.append((body, (*regions, *frame, *side), (*path, *side), f"{key} {name}"))


def _signature(sketch: Sketch) -> str:
    return clipped(f"({', '.join(f'{x.name}: {x.types[0]}' for x in sketch.values() if x.role == 'input')})")


def describe_pair(models: Sequence[ir.Model], labels: tuple[str, str]) -> Description:
    first, second = (Sketcher().sketch(model) for model in models)
    first, second = arranged(first), matched(second, first)
    # Where the two have little in common, the first one's groups would not suit the second.
    is_alike = 2 * len(first.keys() & second.keys()) >= len(second)
    revision = Revision("", inherited(second, first) if is_alike else arranged(second), "", files=labels)
    opsets = _opsets(*models)
    return Description(
        " against ".join(labels), "", labels, first, [revision], remark=opsets, opsets_differ=bool(opsets)
    )


def _opsets(a: ir.Model, b: ir.Model) -> str:
    """How the opsets differ, and which of the operators that both use are defined differently in them."""
    versions = {
        domain: [model.opset_imports.get(domain) for model in (a, b)]
        for domain in sorted(a.opset_imports.keys() | b.opset_imports.keys())
    }
    parts = [f"{name or 'ai.onnx'} {x or 'none'} against {y or 'none'}" for name, (x, y) in versions.items() if x != y]
    ours, theirs = ({(node.domain, node.op_type) for node in every_node(model)} for model in (a, b))
    redefined = [
        op
        for domain, op in sorted(ours & theirs)
        if len({(s := schema_of(op, n or 0, domain)) and s.since_version for n in versions.get(domain, ())}) > 1
    ]
    note = f" Defined differently in them: {', '.join(redefined)}." * bool(redefined)
    return f"The opsets differ: {', '.join(parts)}.{note}" * bool(parts)


def describe_passes(title: str, sketches: Sequence[Sketch], steps: Sequence[ModelStep]) -> Description:
    """The description of a model's passes. `sketches` has one from before the first step, and one after each."""
    first = earlier = arranged(sketches[0])
    revisions = []
    for (name, rewrites), sketch in zip(steps, sketches[1:], strict=True):
        causes = list(_causes(rewrites, earlier, sketch))
        earlier = inherited(sketch, earlier, causes)
        revisions.append(Revision(name, earlier, rule_sentence(name), causes))
    return Description(title, _signature(first), ("Original", "Optimized"), first, revisions)


def _causes(rewrites: Sequence[ModelRewrite], before: Sketch, after: Sketch) -> Iterator[Cause]:
    """The causes in a pass's records. Those name only nodes, so an initializer gets the cause of its node."""
    explained = functools.cache(rule_sentence)
    for rule, removed, created in rewrites:
        made = tuple(key for name in created if (key := f"node {name}") in after)
        weights = tuple(
            e.origin for key in made for e in after[key].inputs if e.origin not in before and after[e.origin].floats
        )
        for key in (f"node {name}" for name in reversed(removed)):
            yield Cause(rule, explained(rule), key, (*weights, *made))
            for edge in before[key].inputs if key in before else ():
                if edge.origin not in after and before[edge.origin].role == "captured":
                    yield Cause(rule, explained(rule), edge.origin)
