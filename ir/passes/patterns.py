"""Finds the places where a graph computes what a smaller graph does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from tracer.ir.dims import Dim, Symbol
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.splicing import substituted

_Found: TypeAlias = dict[Value, Value]
# What tracing puts in or leaves out as the operands' types have it.
_GLUE = ("broadcast_to", "reshape", "astype")
_COMMUTATIVE = frozenset("add multiply equal not_equal bitwise_and bitwise_or bitwise_xor maximum minimum".split())
_MOST_TRIES = 4096


def _through_glue(value: Value) -> list[Value]:
    chain = [value]
    while node := chain[-1].made_by(*_GLUE):
        chain.append(node.inputs[0])
    return chain


def _search(
    pattern: Value, value: Value, expand: Callable[[Value, Value, _Found], list[list[tuple[Value, Value]] | Value]]
) -> Iterator[_Found]:
    """`expand` gives the ways in which a pair can match: each is more pairs, or what a parameter stands for."""
    pending: list[tuple[list[tuple[Value, Value]], _Found]] = [([(pattern, value)], {})]
    for _ in range(_MOST_TRIES):
        if not pending:
            return
        pairs, found = pending.pop()
        if not pairs:
            yield found
            continue
        *rest, (wanted, given) = pairs
        for way in reversed(expand(wanted, given, found)):
            pending.append(
                (rest, found | {_through_glue(wanted)[-1]: way}) if isinstance(way, Value) else (rest + way, found)
            )


def _operand_orders(wanted: Node, given: Node) -> list[list[tuple[Value, Value]] | Value]:
    if wanted.op != given.op or len(wanted.inputs) != len(given.inputs) or wanted.regions:
        return []
    orders = [given.inputs, *[given.inputs[::-1]] * (wanted.op in _COMMUTATIVE)]
    return [list(zip(wanted.inputs, order)) for order in orders]


def candidates(pattern: Graph, value: Value) -> Iterator[list[Value]]:
    """Arguments with which `pattern`, traced for other types than theirs, might compute `value`."""

    def expand(wanted: Value, given: Value, found: _Found) -> list[list[tuple[Value, Value]] | Value]:
        wanted, chain = _through_glue(wanted)[-1], _through_glue(given)
        if wanted.node is None:
            return [x for x in reversed(chain) if found.get(wanted, x) is x]
        if wanted.op in ("constant", "size"):
            return [[]]
        return _operand_orders(wanted.node, chain[-1].node) if chain[-1].node else []

    for found in _search(pattern.outputs[0], value, expand):
        if all(parameter in found for parameter in pattern.inputs):
            yield [found[parameter] for parameter in pattern.inputs]


def computes(pattern: Graph, arguments: Sequence[Value], sizes: Mapping[Symbol, Dim], value: Value) -> bool:
    """Whether `value` is made from `arguments` by just the operations of `pattern`, whose symbols are `sizes`."""
    bound = dict(zip(pattern.inputs, arguments))

    def expand(wanted: Value, given: Value, found: _Found) -> list[list[tuple[Value, Value]] | Value]:
        if wanted.node is None or given.node is None:
            return [[]] * (bound.get(wanted) is given)
        if (wanted.dtype, substituted(wanted.shape, sizes)) != (given.dtype, given.shape):
            return []
        if wanted.constant is not None and given.constant is not None:
            # Bytes, because 0.0 == -0.0 and NaN != NaN.
            return [[]] * (wanted.constant.tobytes() == given.constant.tobytes())
        if wanted.op != given.op or wanted.node.outputs.index(wanted) != given.node.outputs.index(given):
            return []
        attrs = {name: substituted(attr, sizes) for name, attr in wanted.node.attrs.items()}
        return _operand_orders(wanted.node, given.node) if attrs == given.node.attrs else []

    return next(_search(pattern.outputs[0], value, expand), None) is not None
