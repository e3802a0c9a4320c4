"""Writes `searchsorted` out as a binary search, for the back ends that have nothing better.

All keys take the same number of steps, so each step is one elementwise operation.
"""

from __future__ import annotations

from tracer.ir.builder import Builder
from tracer.ir.graph import INT64, Graph, Node, TensorType, Value
from tracer.ir.passes.engine import Rules, rewrite


def expand_searches(graph: Graph) -> Graph:
    rules = Rules()
    rules.on("searchsorted")(search_by_halves)
    return rewrite(graph, rules) if "searchsorted" in graph.op_counts() else graph


def search_by_halves(b: Builder, node: Node) -> Value:
    """ONNX has no operator for it."""
    (table, keys), one = node.inputs, b.size(1)

    def narrowed(low: Value, offset: Value) -> Value:
        """One step, which looks at the entry `offset` past `low`."""
        last = b.emit("add", low, offset)
        is_passed = _is_passed(b, b.emit("gather", table, last, axis=0), keys, node.attrs["side"])
        return b.emit("where", is_passed, b.emit("add", last, one), low)

    # The answer lies from `low` to `low + width`, and each step halves the width.
    low, (length,) = b.broadcast_to(b.size(0), keys.shape), table.shape
    if isinstance(length, int):
        for step in range(length.bit_length()):
            low = narrowed(low, b.size(((length >> step) - 1) // 2))
        return low
    with b.region() as body:
        reached, width = b.input(low.type), b.input(TensorType(INT64))
        following = narrowed(reached, b.emit("right_shift", b.emit("subtract", width, one), one))
        body.outputs = [b.emit("greater", width, one), following, b.emit("right_shift", width, one)]
    return b.node("while", b.emit("greater", b.size(length), b.size(0)), low, b.size(length), regions=[body]).outputs[0]


def _is_passed(b: Builder, entry: Value, key: Value, side: str) -> Value:
    if key.dtype.kind != "f":
        return b.emit("less" if side == "left" else "less_equal", entry, key)
    # NaNs come last.
    if side == "left":
        return b.emit(
            "bitwise_and", b.emit("invert", b.emit("greater_equal", entry, key)), b.emit("equal", entry, entry)
        )
    return b.emit("bitwise_or", b.emit("less_equal", entry, key), b.emit("not_equal", key, key))
