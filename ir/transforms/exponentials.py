"""Takes a logarithm or a quotient together with the sum of exponentials in it, as in a sigmoid or a softplus.

Step by step, the slope of `log(1 + exp(x))` is `1 / (1 + exp(x))` times `exp(x)`, which is 0 times infinity for a large
`x`. But both `log(t)` and `a / t` have a tame derivative by `log(t)`, and that of `log(t)` by `x` is the exponential's
share of the sum, which lies between 0 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

from tracer.ir.builder import Builder
from tracer.ir.formulas import Formula, apply
from tracer.ir.graph import Node, Value
from tracer.ir.transforms.derivatives import where

_LOGARITHMS = {"log": 1.0, "log1p": 1.0, "log2": 1 / math.log(2), "log10": 1 / math.log(10)}


class _Exponential(NamedTuple):
    """`power` is `exp(exponent)`, and a term is that times `factor`, if it has one."""

    power: Value
    exponent: Value
    factor: Value | None = None


def _maker(value: Value, nodes: Container[Node], op: str) -> Node | None:
    while (node := value.node) and node in nodes and node.op == "broadcast_to":
        value = node.inputs[0]
    return node if node and node in nodes and node.op == op else None


def _as_exponential(term: Value, nodes: Container[Node]) -> _Exponential | None:
    product = _maker(term, nodes, "multiply")
    for power, factor in (product.inputs, product.inputs[::-1]) if product else [(term, None)]:
        if node := _maker(power, nodes, "exp"):
            return _Exponential(node.output, node.inputs[0], factor)
    return None


def _terms(node: Node, nodes: Container[Node]) -> tuple[Value, ...]:
    """The terms of the sum that a node takes the logarithm of, or divides by."""
    if node.op == "log1p":
        return node.inputs
    exponent = node.inputs[1].constant if node.op == "power" else None
    if node.op not in (*_LOGARITHMS, "divide") and (exponent is None or not (exponent < 0).all()):
        return ()
    total = _maker(node.inputs[node.op == "divide"], nodes, "add")
    return total.inputs if total else ()


def slopes(b: Builder, node: Node, nodes: Container[Node]) -> list[tuple[Value, Formula]] | None:
    """The derivatives of a node's result by values further back, if it has such a sum among `nodes`."""
    terms = _terms(node, nodes)
    found = [_as_exponential(term, nodes) for term in terms]
    if not any(found) or node.output.dtype.kind != "f":
        return None
    y, parts = Formula(b, node.output), [Formula(b, term) for term in terms]
    parts += [parts[0].filled(1, ())] * (len(parts) == 1)
    total, result = parts[0] + parts[1], list[tuple[Value, Formula]]()
    are_infinite = [apply("absolute", x).equals(math.inf) for x in parts]
    overflows = [own & other.op("invert") for own, other in (are_infinite, are_infinite[::-1])]

    if node.op == "divide" and (top := _as_exponential(node.inputs[0], nodes)) and not top.factor:
        # The value of `exp(x) / (1 + exp(x))` is NaN there, but its slope need not be.
        for term, is_over in zip(found, overflows):
            if term and not term.factor:
                y = where(is_over, apply("exp", Formula(b, top.exponent) - Formula(b, term.exponent)), y)
        result.append((top.exponent, y))
    elif node.op == "divide":
        result.append((node.inputs[0], 1 / total))
    by_log = _LOGARITHMS.get(node.op) or (-y if node.op == "divide" else y * Formula(b, node.inputs[1]))
    for value, part, term, is_over in zip(terms, parts, found, overflows):
        if not term:
            result.append((value, by_log / total))
            continue
        result.append((term.exponent, by_log * where(is_over, 1, part / total)))
        if term.factor:
            rate = where(is_over, 1 / Formula(b, term.factor), Formula(b, term.power) / total)
            result.append((term.factor, by_log * rate))
    return result
