"""The operations of the IR, each declared once with its type rule and its NumPy meaning.

There is a file for each family. They may import only graphs and sizes. Every pass and back end is tested against the
meanings that are given here.
"""

from __future__ import annotations

from tracer.ir.graph import IRError, Node, TensorType
from tracer.ir.primitives import (
    complex_parts,
    control,
    convolutions,
    elementwise,
    gradients,
    native,
    operators,
    reductions,
    routines,
    stacks,
    structure,
)
from tracer.ir.primitives.base import PRIMITIVES, family, require

__all__ = [
    "ELEMENTWISE",
    "LOOPS",
    "NATIVE",
    "PRIMITIVES",
    "ROUTINES",
    "VIEWS",
    "complex_parts",
    "control",
    "convolutions",
    "elementwise",
    "family",
    "gradients",
    "native",
    "operators",
    "reductions",
    "routines",
    "stacks",
    "structure",
]

ELEMENTWISE, VIEWS, ROUTINES = family("elementwise"), family("view"), family("routine")
NATIVE = family("native")
LOOPS = frozenset({"for", "while"})


def result_types(node: Node) -> list[TensorType]:
    if node.op not in PRIMITIVES:
        raise IRError(f"there is no primitive {node.op!r}")
    operands = [value.type for value in node.inputs]
    try:
        takes_stacks = PRIMITIVES[node.op].family in ("stack", "control")
        require(takes_stacks or True not in [operand.is_stack for operand in operands], "it does not take stacks")
        types = PRIMITIVES[node.op].infer(*operands, *node.regions, **node.attrs)
    except (IRError, TypeError, ValueError, AttributeError) as error:
        problem = str(error) if isinstance(error, IRError) else f"wrong operands or attributes ({error})"
        place = f" at {node.source}" if node.source else ""
        raise IRError(f"{node.op}({', '.join(map(str, operands))}){place}: {problem}") from None
    return [types] if isinstance(types, TensorType) else list(types)


def has_effect(node: Node) -> bool:
    if PRIMITIVES[node.op].has_effect or not node.regions:
        return PRIMITIVES[node.op].has_effect
    return any(PRIMITIVES[inner.op].has_effect for region in node.regions for inner in region.walk())
