"""Turns `x[m] = f(x[m], c[m])`, and reductions of `f(x[m])`, into `where`, which needs no positions."""

from __future__ import annotations

from collections.abc import Sequence

from tracer.ir.dims import Dim
from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules
from tracer.ir.primitives import ELEMENTWISE, family
from tracer.ir.primitives.reductions import identity

RULES = Rules()
# Each assignment walks and repeats its own expression, so a limit keeps the pass linear.
_MOST_OPERATIONS = 128


def _as_scalar(value: Value) -> Value | None:
    fill = value.made_by("broadcast_to")
    scalar = fill.inputs[0] if fill else value
    return None if scalar.shape else scalar


def _dividend(value: Value, op: str, divisor: Dim) -> Value | None:
    """`x`, if the value is `op(x, divisor)`."""
    node = value.made_by(op)
    if not node or not (scalar := _as_scalar(node.inputs[1])):
        return None
    size = scalar.made_by("size")
    known = size.attrs["dim"] if size else None if scalar.constant is None else int(scalar.constant)
    return node.inputs[0] if known == divisor else None


def _flat_mask(node: Node, indices: Sequence[Value]) -> Value | None:
    """The mask, as a vector, whose true positions a `gather` or a `scatter` visits in its first operand."""
    x = node.inputs[0]
    if len(indices) != x.ndim:
        return None
    # Undoes `flat, index = divmod(flat, size)`, axis by axis.
    flat = indices[0]
    for index, size in zip(indices[1:], x.shape[1:]):
        whole = _dividend(flat, "floor_divide", size)
        if whole is None or whole is not _dividend(index, "remainder", size):
            return None
        flat = whole
    positions = flat.made_by("flatnonzero")
    return positions.inputs[0] if positions and positions.inputs[0].size == x.size else None


def _expression(update: Value, x: Value, mask: Value) -> tuple[dict[Value, Value], list[Node]] | None:
    """The scalars and whole arrays behind the leaves of `update`, and the operations on them in running order."""
    leaves: dict[Value, Value] = {}
    operations: dict[Node, None] = {}
    entered: set[Node] = set()
    pending: list[Value | Node] = [update]
    while pending:
        item = pending.pop()
        if isinstance(item, Node):
            operations[item] = None
        elif scalar := _as_scalar(item):
            leaves[item] = scalar
        elif read := item.made_by("gather"):
            if read.inputs[0].shape != x.shape or _flat_mask(read, read.inputs[1:]) is not mask:
                return None
            leaves[item] = read.inputs[0]
        elif not item.node or item.op not in ELEMENTWISE or len(entered) > _MOST_OPERATIONS:
            return None
        elif item.node not in entered:
            entered.add(item.node)
            pending += [item.node, *item.node.inputs]
    return leaves, list(operations)


@RULES.on("scatter")
def select_by_mask(b: Rewriter, node: Node) -> Value | None:
    x, update, *indices = node.inputs
    mask = _flat_mask(node, indices) if node.attrs["mode"] == "set" else None
    if mask is None or (expression := _expression(update, x, mask)) is None:
        return None
    everywhere = _on_whole_arrays(b, update, *expression)
    return b.emit("where", b.reshape(mask, x.shape), everywhere, x)


@RULES.on(*family("reduction"))
def reduce_under_mask(b: Rewriter, node: Node) -> Value | None:
    (picked,) = node.inputs
    if picked.ndim != 1:
        return None
    read = picked
    for _ in range(_MOST_OPERATIONS + 2):
        if not read.node or read.op not in ELEMENTWISE:
            break
        read = max(read.node.inputs, key=lambda value: _as_scalar(value) is None)
    gather = read.made_by("gather")
    mask = _flat_mask(gather, gather.inputs[1:]) if gather else None
    if not gather or mask is None or (expression := _expression(picked, x := gather.inputs[0], mask)) is None:
        return None
    neutral = b.constant(identity(node.op, picked.dtype))
    kept = b.emit("where", b.reshape(mask, x.shape), _on_whole_arrays(b, picked, *expression), neutral)
    return b.emit(node.op, kept, axes=tuple(range(x.ndim)))


def _on_whole_arrays(b: Rewriter, result: Value, whole: dict[Value, Value], operations: list[Node]) -> Value:
    source = b.source
    for operation in operations:
        b.source = operation.source
        whole[operation.output] = b.emit(operation.op, *(whole[value] for value in operation.inputs), **operation.attrs)
    b.source = source
    return whole[result]
