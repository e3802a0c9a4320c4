"""Gives one name to sizes that are equal, so that the slices which only rename a size, and their checks, can go."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tracer.ir import dims
from tracer.ir.dims import Call, Dim, Expr, Factor, Symbol
from tracer.ir.graph import Graph, IRError, Node, Value
from tracer.ir.passes.engine import Rewrite, Rules, record, rewrite
from tracer.ir.passes.ranges import as_size
from tracer.ir.verifier import verify

_CALLS = {"//": lambda a, b: a // b, "min": dims.minimum, "max": dims.maximum}


def _respelled(item: Any, names: Mapping[Factor, Dim]) -> Any:
    """A size, or an attribute that may hold some, with other expressions for some factors."""

    def factor(x: Factor) -> Dim:
        if x in names:
            return names[x]
        return _CALLS[x.op](*_respelled((x.left, x.right), names)) if isinstance(x, Call) else x.dim

    if isinstance(item, tuple):
        return tuple(_respelled(part, names) for part in item)
    if not isinstance(item, Expr):
        return item
    return dims.dot((dims.product(map(factor, factors)) for factors in item.terms), item.terms.values())


def _renamed(graph: Graph, names: Mapping[Factor, Dim], spared: str = "") -> Graph | None:
    """A copy, in which only the nodes of the operation `spared` have the old names. None if that is ill-typed."""
    copy = rewrite(graph, Rules())
    try:
        for region in copy.graphs():
            for node in region.nodes:
                node.attrs = (
                    node.attrs if node.op == spared else {k: _respelled(x, names) for k, x in node.attrs.items()}
                )
            for value in (*region.inputs, *(value for node in region.nodes for value in node.outputs)):
                value.shape = _respelled(value.shape, names)
                value.type = value.type._replace(shape=value.shape)
        verify(copy)
    except (IRError, ZeroDivisionError):
        return None
    return copy


def share_symbols(graph: Graph) -> Graph:
    """Where a number is made a size twice, the first symbol serves for both."""
    names: dict[Factor, Dim] = {}
    repeats: list[Node] = []
    pending: list[tuple[Graph, dict[Value, Symbol]]] = [(graph, {})]
    while pending:
        region, bound = pending.pop()
        for node in region.nodes:
            pending += [(inner, dict(bound)) for inner in node.regions]
            if node.op != "bind" or not (symbol := node.defines):
                continue
            if (first := bound.setdefault(node.inputs[0], symbol)) != symbol and symbol.low == first.low:
                names[symbol] = first.dim
                repeats.append(node)
    # A symbol's bounds may still name one that is replaced, and so keep its `bind`.
    used = {x for node in graph.walk() if node.op != "bind" for x in node.symbols()}
    if used.isdisjoint(names) or not (copy := _renamed(graph, names)):
        return graph
    for node in repeats:
        record(Rewrite("share_symbol", node, (node,)))
    return copy


def use_checked_sizes(graph: Graph) -> Graph:
    """Where a check at the top demands that two sizes be equal, shapes use the one that is known first.

    The values of sizes stay as they are, so the check still fails where they differ.
    """
    order: dict[Symbol | None, int] = dict.fromkeys(graph.input_symbols(), -1)
    order |= {node.defines: position for position, node in enumerate(graph.nodes) if node.op == "bind"}
    in_shapes = {x for node in graph.walk() for value in node.outputs for x in value.shape if isinstance(x, Expr)}
    names: dict[Factor, Dim] = {}
    checks: list[Node] = []
    for node in graph.nodes:
        test = node.inputs[0].made_by("equal") if node.op == "assert" else None
        sides = [side for side in map(as_size, test.inputs if test else ()) if side is not None]
        if len(sides) < 2 or not dims.symbols(*sides) <= order.keys():
            continue
        early, late = sorted(sides, key=lambda side: max(map(order.__getitem__, dims.symbols(side)), default=-2))
        if isinstance(late, Expr) and late in in_shapes and list(late.terms.values()) == [1]:
            ((factor, *others),) = late.terms
            is_later = max(map(order.__getitem__, late.symbols)) > max(
                [-1, *map(order.__getitem__, dims.symbols(early))]
            )
            if not others and is_later and factor not in names:
                names[factor] = _respelled(early, names)
                checks.append(node)
    if not names or not (copy := _renamed(graph, names, spared="size")):
        return graph
    for node in checks:
        record(Rewrite("use_checked_size", node, (node,)))
    return copy
