"""Reads arithmetic apart from how it was spelled: `x / 2`, `0.5 * x` and `x * 2**-1` all have the factor 0.5."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tracer.backends.standard.rewrite.context import unbroadcast, unit_reshape
from tracer.ir.graph import Node, Value

# The coefficient for each tuple of powers of the variables.
Polynomial: TypeAlias = dict[tuple[int, ...], float]
_DEEPEST, _HIGHEST_DEGREE = 8, 4


def number(value: Value) -> float | None:
    """The value of a constant that is the same everywhere."""
    known = unbroadcast(value).constant
    return float(known.item()) if known is not None and known.size == 1 and known.dtype.kind == "f" else None


def bare(value: Value) -> Value:
    """Without the reshapes that only add and drop axes of size 1."""
    while inner := unit_reshape(value):
        value = inner
    return value


def spread_over(value: Value, x: Value, axes: Sequence[int]) -> Value | None:
    """What `value` broadcasts, if that lines up with `x` as a reduction over `axes` with `keepdims` does."""
    small, kept = unbroadcast(value), tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return bare(small) if (1,) * (x.ndim - small.ndim) + small.shape == kept else None


def as_reciprocal(value: Value) -> Value | None:
    node = value.made_by("divide", "power")
    if node and node.op == "divide":
        return node.inputs[1] if number(node.inputs[0]) == 1 else None
    return node.inputs[0] if node and number(node.inputs[1]) == -1 else None


def as_root(value: Value, exponent: float = 0.5) -> Value | None:
    """The operand of `sqrt`, or with an exponent of -0.5 of its reciprocal."""
    node = bare(value).made_by("sqrt", "power")
    if node and (number(node.inputs[1]) if node.op == "power" else 0.5) == exponent:
        return bare(node.inputs[0])
    inverse = as_reciprocal(bare(value)) if exponent < 0 else None
    return as_root(inverse) if inverse else None


def as_square(value: Value) -> Value | None:
    node = value.made_by("multiply", "power")
    is_square = node and (node.inputs[0] is node.inputs[1] if node.op == "multiply" else number(node.inputs[1]) == 2)
    return node.inputs[0] if node and is_square else None


def orders(node: Node) -> list[tuple[Value, Value]]:
    """The operands, in each order that means the same."""
    a, b = node.inputs
    return [(a, b), (b, a)] if node.op in ("add", "multiply", "maximum", "minimum") else [(a, b)]


def terms(value: Value, depth: int = 2) -> list[tuple[int, Value]]:
    """The signed terms of a sum, through `depth` levels."""
    node = value.made_by("add", "subtract") if depth else None
    if node is None:
        return [(1, value)]
    left, right = (terms(x, depth - 1) for x in node.inputs)
    return left + [(sign if node.op == "add" else -sign, x) for sign, x in right]


def polynomial(value: Value, variables: Sequence[Value], depth: int = _DEEPEST) -> Polynomial | None:
    """None if `value` depends on anything else, or if terms cancel, which in floats they need not."""
    if value in variables:
        return {tuple(int(value is x) for x in variables): 1.0}
    if (constant := number(value)) is not None:
        return {(0,) * len(variables): constant}
    node = value.made_by("add", "subtract", "multiply", "divide", "power", "negative") if depth else None
    parts = [part for x in node.inputs if (part := polynomial(x, variables, depth - 1))] if node else []
    if node is None or len(parts) < len(node.inputs):
        return None
    a, last = parts[0], number(node.inputs[-1])
    if node.op == "negative":
        return _combined([(powers, -scale) for powers, scale in a.items()])
    if node.op in ("add", "subtract"):
        sign = 1 if node.op == "add" else -1
        return _combined([*a.items(), *((powers, sign * scale) for powers, scale in parts[1].items())])
    if node.op == "divide":
        return _combined([(powers, scale / last) for powers, scale in a.items()]) if last else None
    if node.op == "power" and last not in (2, 3):
        return None
    product: Polynomial | None = a
    for factor in parts[1:] if node.op == "multiply" else [a] * (1 + (last == 3)):
        pairs = ((p, q, c * d) for p, c in (product or {}).items() for q, d in factor.items())
        product = _combined([(tuple(map(sum, zip(p, q))), scale) for p, q, scale in pairs])
    return product


def _combined(monomials: Sequence[tuple[tuple[int, ...], float]]) -> Polynomial | None:
    total: Polynomial = defaultdict(float)
    for powers, scale in monomials:
        if total[powers] * scale < 0 or sum(powers) > _HIGHEST_DEGREE:
            return None
        total[powers] += scale
    return total or None


def is_about(found: Polynomial | None, wanted: Mapping[tuple[int, ...], float], tolerance: float) -> bool:
    if found is None or found.keys() != wanted.keys():
        return False
    return all(math.isclose(found[powers], scale, rel_tol=tolerance) for powers, scale in wanted.items())
