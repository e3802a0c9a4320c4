"""Computes at compile time what depends on constants alone."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir import dims
from tracer.ir.graph import Array, Node, Value
from tracer.ir.interpreter import Interpreter
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import has_effect

# A file does not store a matrix that a cast widens, so its weights stay as narrow as they were given.
RULES, FOR_FILES = Rules(), Rules()
# A result this small is stored even where it is larger than its operands.
_SMALL = 64
_LARGEST_WIDENED = 1024
_NEVER_FOLDED = ("constant", "broadcast_to", "new_stack")


def _is_small(value: Value) -> bool:
    return isinstance(value.size, int) and value.size <= _SMALL


def _known(value: Value) -> Array | None:
    """The value of a constant, or of a small broadcast of one, which is not itself stored."""
    spread = value.made_by("broadcast_to")
    if spread and _is_small(value) and (array := spread.inputs[0].constant) is not None:
        return _evaluate(spread, [array])
    return value.constant


def _evaluate(node: Node, operands: Sequence[Array]) -> Array:
    machine = Interpreter()
    machine.arrays.update(zip(node.inputs, operands))
    machine.step(node)
    return machine.arrays[node.output]


@RULES.on()
def fold_constants(b: Rewriter, node: Node) -> Value | None:
    if node.inputs and node.inputs[0].op not in ("constant", "broadcast_to"):
        return None
    if node.op in _NEVER_FOLDED or node.regions or node.symbols() or node.defines or has_effect(node):
        return None
    operands = [array for value in node.inputs if (array := _known(value)) is not None]
    if len(operands) < len(node.inputs) or len(node.outputs) != 1:
        return None
    size = node.output.size
    if isinstance(size, int) and size > max(_SMALL, sum(array.size for array in operands)):
        return None
    try:
        return b.constant(_evaluate(node, operands))
    except IndexError:
        return None  # Its check raises when the function is called.


@FOR_FILES.on()
def fold_narrow_constants(b: Rewriter, node: Node) -> Value | Sequence[Value] | None:
    """Its operands are constants, so it was computed while exporting."""
    widens = node.op == "astype" and node.output.ndim > 1 and node.output.dtype.itemsize > node.inputs[0].dtype.itemsize
    return None if widens and not dims.proves(_LARGEST_WIDENED, node.output.size) else fold_constants(b, node)


@FOR_FILES.on("assert")
@RULES.on("assert")
def drop_passing_check(b: Rewriter, node: Node) -> Sequence[Value] | None:
    return [] if node.inputs[0].constant else None


@FOR_FILES.on("where")
@RULES.on("where")
def pick_known_side(b: Rewriter, node: Node) -> Value | None:
    condition, yes, no = node.inputs
    if condition.constant is None or condition.shape:
        return None
    return b.broadcast_to(yes if condition.constant else no, node.output.shape)
