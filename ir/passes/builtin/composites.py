"""Writes out the primitives that kernels have code for and ONNX has no operator for."""

from __future__ import annotations

import numpy as np

from tracer.ir.builder import Builder
from tracer.ir.graph import BOOL, FLOAT64, INT64, Graph, Node, TensorType, Value
from tracer.ir.passes.engine import Rules, rewrite


def expand_composites(graph: Graph) -> Graph:
    rules = Rules()
    rules.on("searchsorted")(search_by_halves)
    rules.on("from_bits")(decode_floats)
    return rewrite(graph, rules) if any(map(rules.matching, graph.op_counts())) else graph


def decode_floats(b: Builder, node: Node) -> Value:
    """A float is its mantissa times a power of two, which is exact in float64."""
    (words,), limits = node.inputs, np.finfo(node.output.dtype)

    def field(shift: int, bits: int) -> Value:
        shifted = b.emit("right_shift", words, b.constant(shift, words.dtype))
        return b.astype(b.emit("bitwise_and", shifted, b.constant(2**bits - 1, words.dtype)), INT64)

    fraction, exponent, sign = field(0, limits.nmant), field(limits.nmant, limits.nexp), field(limits.bits - 1, 1)
    powers = np.ldexp(1.0, np.arange(-1, 2**limits.nexp - 2).clip(0) + limits.minexp - limits.nmant)
    leading = b.emit("multiply", b.emit("minimum", exponent, b.size(1)), b.size(2**limits.nmant))
    scale = b.emit("gather", b.constant(np.append(powers, np.inf)), exponent, axis=0)
    size = b.emit("multiply", b.astype(b.emit("add", leading, fraction), FLOAT64), scale)
    is_nan = b.emit("bitwise_and", b.emit("equal", exponent, b.size(len(powers))), b.astype(fraction, BOOL))
    size = b.emit("where", is_nan, b.constant(np.nan), size)
    return b.astype(b.emit("where", b.astype(sign, BOOL), b.emit("negative", size), size), node.output.dtype)


def search_by_halves(b: Builder, node: Node) -> Value:
    """All keys take the same number of steps, so each step is one elementwise operation."""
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
