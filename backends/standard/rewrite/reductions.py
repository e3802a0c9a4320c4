"""Recognises means and norms, for ONNX's `Reduce` family, and the sums of products that are matrix products."""

from __future__ import annotations

import numpy as np

from tracer.backends.standard.lowering.reductions import may_be_transposed, reduced_count
from tracer.backends.standard.rewrite.algebra import as_square, bare, number, orders
from tracer.backends.standard.rewrite.context import Context, Rules, typical, unbroadcast
from tracer.ir import dims
from tracer.ir.graph import Node, Value

MEANS, RULES = Rules(), Rules()
# onnxruntime's norms keep one running total. Up to this many terms, that is about as accurate as NumPy's pairwise sum.
_SHORT_SUM = 256
# A matrix product sums in blocks, which serves for this many terms.
_LONGEST_CONTRACTION = 4096
_SMALLEST_PRODUCT, _SMALLEST_OF_A_BATCH = 4096, 256


def _uncast(value: Value) -> Value:
    """NumPy divides a float32 sum by its count in float64."""
    node = bare(value).made_by("astype")
    is_widened = node and node.inputs[0].dtype == np.float32 and value.dtype == np.float64
    return bare(node.inputs[0] if node and is_widened else value)


@MEANS.on("divide", "multiply")
def use_mean(b: Context, node: Node) -> Value | None:
    """This is ONNX's `ReduceMean`."""
    for total, scale in orders(node):
        summed, factor = _uncast(total).made_by("sum"), number(scale)
        # The mean of nothing is NaN, and onnxruntime's is 0.
        if not summed or not factor or not isinstance(count := reduced_count(summed), int) or not count:
            continue
        is_mean = factor == (count if node.op == "divide" else node.output.dtype.type(1 / count))
        if not is_mean or summed.output.dtype == np.float16 or total.shape != node.output.shape:
            continue
        casts_back = [x and x.op == "astype" and x.output.dtype == summed.output.dtype for x in b.readers(node.output)]
        if summed.output.dtype != total.dtype and not all(casts_back):
            continue
        mean = b.emit("reduce", *summed.inputs, kind="Mean", axes=summed.attrs["axes"])
        return b.astype(b.reshape(mean, node.output.shape), node.output.dtype)
    return None


@RULES.on("sum")
def use_norm(b: Context, node: Node) -> Value | None:
    """This is one operator of ONNX's `Reduce` family."""
    (x,) = node.inputs
    inner = b.sole(x, "multiply", "power", "absolute")
    if not inner or x.dtype not in (np.float32, np.float64) or not dims.proves(_SHORT_SUM, reduced_count(node)):
        return None
    if (inner.op != "absolute" and not as_square(x)) or 0 in x.shape:
        return None
    return b.emit("reduce", inner.inputs[0], kind="L1" if inner.op == "absolute" else "SumSquare", **node.attrs)


@RULES.on("sqrt")
def use_euclidean_norm(b: Context, node: Node) -> Value | None:
    """This is ONNX's `ReduceL2`."""
    inner = b.sole(bare(node.inputs[0]), "reduce")
    if not inner or inner.attrs["kind"] != "SumSquare":
        return None
    return b.reshape(b.emit("reduce", *inner.inputs, **inner.attrs | {"kind": "L2"}), node.output.shape)


@RULES.on("sum")
def contract_as_product(b: Context, node: Node) -> Value | None:
    """A sum of products with a broadcast is a matrix product, which does not store the terms."""
    (x,), axes = node.inputs, list(node.attrs["axes"])
    product = b.sole(x, "multiply")
    if not product or x.dtype not in (np.float32, np.float64) or typical(x.size) < _SMALLEST_PRODUCT or 0 in x.shape:
        return None
    # NumPy too keeps running totals, unless it sums along the axis that is last in memory.
    if (x.ndim - 1 in axes or may_be_transposed(x)) and not dims.proves(_LONGEST_CONTRACTION, reduced_count(node)):
        return None
    left, right = (b.reshape(y, (1,) * (x.ndim - y.ndim) + y.shape) for y in map(unbroadcast, product.inputs))
    if any(y.shape[axis] != x.shape[axis] for y in (left, right) for axis in axes):
        return None
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    batch = [axis for axis in kept if left.shape[axis] == right.shape[axis] == x.shape[axis]]
    rows, columns = ([axis for axis in kept if axis not in batch and y.shape[axis] != 1] for y in (left, right))
    if len(batch + rows + columns) < len(kept) or not rows + columns:
        return None
    if typical(dims.product(x.shape[axis] for axis in rows + axes + columns)) < _SMALLEST_OF_A_BATCH:
        return None
    if max(rows, default=-1) > max(columns, default=-1) and max(rows) > axes[0]:
        left, right, rows, columns = right, left, columns, rows

    def matrices(y: Value, first: list[int], second: list[int], absent: list[int]) -> Value:
        sizes = [dims.product(x.shape[axis] for axis in group) for group in (first, second)]
        return b.reshape(b.transpose(y, batch + first + second + absent), (*(x.shape[n] for n in batch), *sizes))

    total = b.emit("matmul", matrices(left, rows, axes, columns), matrices(right, axes, columns, rows))
    order = batch + rows + columns
    return b.transpose(b.reshape(total, tuple(x.shape[axis] for axis in order)), [order.index(axis) for axis in kept])
