"""Lowerings of reductions, searches, scans and the matrix product."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from tracer.backends.standard.lowering import elementwise
from tracer.backends.standard.lowering.elementwise import widened
from tracer.backends.standard.lowering.emitter import FLOAT16, FLOAT32, INT32, UINT8, Tensor
from tracer.backends.standard.lowering.selection import may_be_negative_zero, pick
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType, Node, Value
from tracer.ir.primitives import ELEMENTWISE, VIEWS
from tracer.ir.primitives.reductions import identity

# A running float32 sum of this many terms is about as accurate as NumPy's pairwise one. Along the last axis,
# onnxruntime keeps a total in each vector lane.
_SHORT_SUM, _SHORT_ROW = 256, 1024
# NumPy adds rows of this many elements one after the other.
_WIDE_ROW = 16
# A float64 sum that may be longer than four blocks of this many terms is taken block by block.
_BLOCK = 1024
# A device sums in blocks of blocks, this many levels deep at most, which serves for 2**30 terms.
_LEVELS = 3


def reduced_count(node: Node) -> Dim:
    return dims.product(node.inputs[0].shape[axis] for axis in node.attrs["axes"])


def _as_rows(node: Node, x: Tensor) -> Tensor:
    """A matrix with a row for each element of the result."""
    axes = node.attrs["axes"]
    kept = [axis for axis in range(node.inputs[0].ndim) if axis not in axes]
    return x.transpose([*kept, *axes]).reshape((node.output.size, reduced_count(node)))


def _accumulating(x: Tensor) -> Tensor:
    """`x` in a dtype that has kernels for sums and products. Integers wrap alike in a wider or a signed type."""
    return widened(x) if x.dtype.kind == "f" else x.cast(INT64 if x.dtype.itemsize == 8 else INT32)


def may_be_transposed(x: Value, depth: int = 8) -> bool:
    """Whether NumPy might lay the array out in another order than C's, as it does with what it computes from `x.T`."""
    node = x.made_by(*ELEMENTWISE, *VIEWS, "gather") if x.ndim > 1 else None
    if node and (not depth or node.op == "transpose" or node.attrs.get("axis")):
        return True
    return any(may_be_transposed(operand, depth - 1) for operand in dict.fromkeys(node.inputs if node else ()))


def _is_accurate_in_float32(node: Node) -> bool:
    (x,), axes, count = node.inputs, node.attrs["axes"], reduced_count(node)
    is_across_rows = dims.proves(dims.product(x.shape[axes[-1] + 1 :]), _WIDE_ROW) and not may_be_transposed(x)
    return dims.proves(_SHORT_ROW if axes == (x.ndim - 1,) else _SHORT_SUM, count) or (
        is_across_rows and x.dtype == FLOAT32
    )


def _reduce(node: Node, x: Tensor) -> Tensor:
    kind, axes, count = node.attrs["kind"], node.attrs["axes"], reduced_count(node)
    if kind != "Mean" or (_is_accurate_in_float32(node) if x.dtype == FLOAT32 else dims.proves(4 * _BLOCK, count)):
        return x.reduce(f"Reduce{kind}", axes)
    # As in NumPy, a float32 sum overflows before it is divided.
    return _float_sum(node, x).cast(x.dtype).cast(FLOAT64) / dims.evaluate(count, {})


def _sum_in_levels(node: Node, x: Tensor) -> Tensor:
    """Folds the terms into a box with no side over `_BLOCK`, and sums one side after the other.

    Zeros fill the box up. The last side is the longest and is chosen last, so they are few.
    """
    count, size, rows = reduced_count(node), node.output.size, _as_rows(node, x)
    sides: list[Dim] = []
    for power in (_BLOCK**level for level in reversed(range(_LEVELS))):
        if power == 1 or not dims.proves(power, count):
            # A free count may be 0, and a side must not.
            sides.append((count - 1 if isinstance(count, int) else count) // (dims.product(sides) * power) + 1)
    if (spare := dims.product(sides) - count) != 0:
        # CUDA's `Pad` may leave out the last elements of a large array.
        rows = rows.op("Concat", x.emitter.full((size, spare), 0, x.dtype), axis=1)
    total = rows.reshape((size, *sides))
    for axis in range(len(sides), 0, -1):
        total = total.reduce("ReduceSum", [axis])
    return total.reshape(node.output.shape)


def _float_sum(node: Node, x: Tensor) -> Tensor:
    """ReduceSum keeps a running total, whose error grows with the count. NumPy sums trailing axes pairwise."""
    axes, shape = node.attrs["axes"], node.inputs[0].shape
    if x.dtype != FLOAT64:
        is_short = _is_accurate_in_float32(node) if x.emitter.is_file else dims.proves(_SHORT_SUM, reduced_count(node))
        if x.emitter.is_on_device and not is_short:
            return _sum_in_levels(node, widened(x))
        wide = widened(x) if is_short else x.cast(FLOAT64)
        return wide.reduce("ReduceSum", axes)
    split = len(shape)
    while split and (split - 1 in axes or shape[split - 1] == 1):
        split -= 1
    leading, length = shape[:split], dims.product(shape[split:])
    if dims.proves(4 * _BLOCK, length):
        return x.reduce("ReduceSum", axes)
    rows, blocks = x.reshape((*leading, length)), length // _BLOCK

    def part(start: Dim, stop: Dim) -> Tensor:
        return rows if stop - start == length else rows.op("Slice", *(x.emitter.sizes([n]) for n in (start, stop, -1)))

    outer = [*(axis for axis in axes if axis < split), split]
    whole_blocks = part(0, blocks * _BLOCK).op("Reshape", x.emitter.sizes((*leading, blocks, _BLOCK)), allowzero=1)
    total = whole_blocks.reduce("ReduceSum", [split + 1]).reduce("ReduceSum", outer)
    if length % _BLOCK != 0:
        total += part(blocks * _BLOCK, length).reduce("ReduceSum", outer)
    return total if node.output.ndim == split + 1 - len(outer) else total.reshape(node.output.shape)


def _sum(node: Node, x: Tensor) -> Tensor:
    axes, count = node.attrs["axes"], reduced_count(node)
    if x.dtype.kind == "f":
        # NumPy starts from 0.0, so a sum is never -0.0.
        return _float_sum(node, x) + 0 if may_be_negative_zero(x) else _float_sum(node, x)
    # Integer ReduceSum goes through float64, which is exact only for narrow terms. MatMul is exact, and wraps.
    source = x.made_by.inputs[0] if x.made_by and x.made_by.op_type == "Cast" else None
    if x.dtype.itemsize <= 2 or (source and source.dtype.name in ("bool", "uint8", "uint16")):
        return x.cast(INT64).reduce("ReduceSum", axes)
    rows = _as_rows(node, _accumulating(x))
    return rows.op("MatMul", x.emitter.full((count, 1), 1, rows.dtype)).reshape(node.output.shape)


def _factor(x: Tensor) -> Tensor:
    """onnxruntime can crash as it optimizes `Transpose`, `Cast` and `MatMul` in a row, so the cast goes first."""
    x = _accumulating(x)
    narrow = x.made_by.inputs[0] if x.made_by and x.made_by.op_type == "Cast" else None
    turn = narrow.made_by if narrow and narrow.made_by and narrow.made_by.op_type == "Transpose" else None
    return turn.inputs[0].cast(x.dtype).transpose(turn.attrs["perm"]) if turn and turn.inputs[0] else x


def _is_count(value: Value) -> bool:
    """Whether it is an integer or the reciprocal of one, which neither overflows nor underflows in float32."""
    if value.constant is not None:
        size = 0.0 if value.shape else float(value.constant)
        return 2.0**-63 < size < 2.0**63 and (size.is_integer() or 1 / round(1 / min(size, 1)) == size)
    if inverse := value.made_by("divide"):
        one = inverse.inputs[0].constant
        return one is not None and bool((one == 1).all()) and _is_count(inverse.inputs[1])
    cast = value.made_by("astype")
    return cast is not None and cast.inputs[0].dtype.kind in "iu"


def mean_in_float32(node: Node, tensors: Mapping[Value, Tensor]) -> Tensor | None:
    """For the cast that ends a mean or its gradient, which apply a count to float32 numbers in float64.

    In float32 the quotient is the same for counts up to 2**24. Otherwise it is rounded once more.
    """
    wide = node.inputs[0].made_by("divide", "multiply", "scale")
    if not wide or wide.output.dtype != FLOAT64 or not _is_count(wide.inputs[1]):
        return None
    if not (cast := wide.inputs[0].made_by("astype")) or not cast.inputs[0].dtype == node.output.dtype == FLOAT32:
        return None
    # They may have been made before a call into Python, and so by another model.
    terms, count = tensors.get(cast.inputs[0]), tensors.get(wide.inputs[1])
    return elementwise.ELEMENTWISE[wide.op](terms, count.cast(FLOAT32)) if terms and count else None


def _prod(node: Node, x: Tensor) -> Tensor:
    if x.dtype.kind == "f":
        return widened(x).reduce("ReduceProd", node.attrs["axes"])
    # Integer ReduceProd goes through float64. Scattering each row onto one place is exact, and wraps.
    ones = x.emitter.full((node.output.size, 1), 1, x.dtype)
    places = x.emitter.full((node.output.size, reduced_count(node)), 0, INT64)
    return ones.op("ScatterElements", places, _as_rows(node, x), axis=1, reduction="mul").reshape(node.output.shape)


def _ordered(x: Tensor) -> Tensor:
    """`x` in the same order, in a dtype that has kernels for comparing."""
    if x.dtype == np.uint64:
        return (x ^ 2**63).cast(INT64)
    holes: dict[str, DType] = {"bool": UINT8, "int16": INT32, "uint16": INT32, "uint32": INT64, "float16": FLOAT32}
    return x.cast(holes.get(x.dtype.name, x.dtype))


def _has_nan(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """onnxruntime's ReduceMax and ArgMax see a NaN only in some positions."""
    return x.isnan().cast(UINT8).reduce("ReduceMax", axes).cast(BOOL)


def _sum_of_sizes(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """It is NaN just where a term is, since no infinities can cancel. That rests on no comparison."""
    return abs(x).reduce("ReduceSum", axes)


def _extreme(op_type: str, node: Node, x: Tensor) -> Tensor:
    axes, ordered = node.attrs["axes"], _ordered(x)
    if x.dtype == BOOL and x.emitter.is_on_device:
        is_found = (x if op_type == "Max" else ~x).cast(FLOAT32).reduce("ReduceSum", axes) > 0
        return is_found if op_type == "Max" else ~is_found
    result = ordered.reduce(f"Reduce{op_type}", axes)
    if x.dtype.kind == "f" and x.emitter.is_on_device:
        # `Min` keeps a NaN, and to subtract 0.0 changes nothing, not even a -0.0.
        return result - _sum_of_sizes(ordered, axes).op("Min", 0)
    if x.dtype.kind == "f":
        return result if x.is_finite else pick(_has_nan(ordered, axes), math.nan, result)
    if x.dtype == np.uint64:
        return result.cast(x.dtype) ^ 2**63
    if ordered.dtype.itemsize > x.dtype.itemsize and not dims.proves(reduced_count(node), 1):
        return result.op(op_type, int(identity(node.op, x.dtype)))
    return result


def _search(op_type: str, node: Node, x: Tensor) -> Tensor:
    axis, ordered = node.attrs["axis"], _ordered(x)
    if x.dtype.kind == "f" and x.emitter.is_on_device:
        # In a row that has a NaN, the search is for that. So no choice is left to make among 64-bit positions.
        is_clean = ~_sum_of_sizes(ordered, (axis,)).unsqueeze(axis).isnan()
        marks = (ordered.isnan() if op_type == "ArgMax" else ~ordered.isnan()).cast(ordered.dtype)
        # CUDA finds the first extreme only along the last axis.
        order = [*(other for other in range(node.inputs[0].ndim) if other != axis), axis]
        return pick(is_clean, ordered, marks).transpose(order).op(op_type, dtype=INT64, axis=-1, keepdims=0)
    position = ordered.op(op_type, dtype=INT64, axis=axis, keepdims=0)
    if x.dtype.kind != "f" or x.is_finite:
        return position
    first_nan = ordered.isnan().cast(UINT8).op("ArgMax", dtype=INT64, axis=axis, keepdims=0)
    return pick(_has_nan(ordered, (axis,)), first_nan, position)


def _scan(combine: Callable[[Tensor, Tensor], Tensor], start: float, node: Node, x: Tensor) -> Tensor:
    """One step at a time, since another order would round and overflow differently."""
    axis, shape, emitter = node.attrs["axis"], node.output.shape, x.emitter
    others = shape[:axis] + shape[axis + 1 :]

    def step(index: Tensor, total: Tensor) -> list[Tensor]:
        total = combine(widened(total), widened(x.op("Gather", index, axis=axis))).cast(x.dtype)
        return [total, total]

    _, stacked = emitter.loop(emitter.size(shape[axis]), None, [emitter.full(others, start, x.dtype)], step)
    if not dims.proves(shape[axis], 1):
        # A loop that never ran does not know the shape of what it would have stacked.
        stacked = stacked.op("Reshape", emitter.sizes((shape[axis], *others)), allowzero=1)
    return stacked.transpose([*range(1, axis + 1), 0, *range(axis + 1, len(shape))])


def _cumsum(node: Node, x: Tensor) -> Tensor:
    if x.dtype == FLOAT16:
        return _scan(operator.add, -0.0, node, x)
    return _accumulating(x).op("CumSum", x.emitter.size(node.attrs["axis"]))


REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "sum": _sum,
    "reduce": _reduce,
    "prod": _prod,
    "max": partial(_extreme, "Max"),
    "min": partial(_extreme, "Min"),
    "argmax": partial(_search, "ArgMax"),
    "argmin": partial(_search, "ArgMin"),
    "cumsum": _cumsum,
    "cumprod": partial(_scan, operator.mul, 1),
    "matmul": lambda _, a, b: _factor(a).op("MatMul", _factor(b)),
}
