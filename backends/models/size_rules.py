"""Sizes as expressions, for the operators where ONNX's own inference gives up or disagrees with onnxruntime."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import onnx_ir as ir

from tracer.backends.models.operators import BROADCASTING, RESHAPING, SMALL, array_of, attribute, op_of, operand
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape

if TYPE_CHECKING:
    from tracer.backends.models.facts import Fact, Facts

Sizes: TypeAlias = Sequence[Dim | None] | None

# From here up, the end of a slice means the end of the axis.
_OPEN_END = 2**31 - 1


def shape(facts: Facts, node: ir.Node, given: Sequence[Fact], inferred: Sizes) -> Sizes:
    """The sizes of the first result, where ONNX inferred `inferred`."""
    op, shapes = op_of(node), [fact.shape for fact in given if fact.shape is not None]
    first, are_known = given[0].shape if given else None, len(shapes) == len(given)
    if op in BROADCASTING and are_known:
        return facts.broadcast(*shapes)
    if op == "MatMul" and are_known and min(map(len, shapes)) >= 2:
        return (*facts.broadcast(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1])
    if op == "Concat" and are_known and inferred:
        axis = attribute(node, "axis") % len(inferred)
        return [sum(s[axis] for s in shapes) if n == axis else size for n, size in enumerate(inferred)]
    if op == "Flatten" and first is not None:
        axis = attribute(node, "axis", 1)
        return dims.product(first[:axis]), dims.product(first[axis:])
    if op == "Reshape":
        return _reshaped(first, given[1], attribute(node, "allowzero", 0))
    if op == "Expand" and first is not None and (wanted := _as_sizes(given[1])) is not None:
        filled = tuple(facts.symbol((node, n)) if size is None else size for n, size in enumerate(wanted))
        return facts.broadcast(first, filled)
    if op == "ConstantOfShape":
        return _as_sizes(given[0])
    if op == "Range" and given[0].content and given[1].content and given[2].content == (1,):
        return [dims.maximum(given[1].content[0] - given[0].content[0], 0)]
    if op == "Slice" and first is not None:
        return _sliced(node, first, given)
    if inferred and (attribute(node, "ceil_mode") or _is_scaled_unevenly(node)):
        # Runtimes and versions of ONNX round these differently.
        return [size if first and n < 2 and size == first[n] else None for n, size in enumerate(inferred)]
    return inferred


def _is_scaled_unevenly(node: ir.Node) -> bool:
    scales = array_of(operand(node, 2)) if op_of(node) == "Resize" else None
    crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    return scales is not None and (crops or bool(np.any(scales % 1)))


def _length(fact: Fact) -> int | None:
    size = fact.shape[0] if fact.shape and len(fact.shape) == 1 else None
    return size if isinstance(size, int) and size <= SMALL else None


def _as_sizes(fact: Fact) -> list[Dim | None] | None:
    if fact.content is None:
        return None if (length := _length(fact)) is None else [None] * length
    return [size if dims.proves(size, 0) else None for size in fact.content]


def _reshaped(old: Shape | None, target: Fact, allows_zero: int) -> Sizes:
    if (sizes := _as_sizes(target)) is None:
        return None
    for axis, size in enumerate(sizes):
        if size == 0 and not allows_zero:
            sizes[axis] = old[axis] if old and axis < len(old) else None
    known = [size for size in sizes if size is not None]
    if old is not None and len(known) == len(sizes) - 1 and 0 not in known:
        left, divisors = list(old), []
        for size in known:
            left.remove(size) if size in left else divisors.append(size)
        divisor = dims.product(divisors)
        quotient = dims.product(left) // divisor
        if isinstance(divisor, int) or quotient * divisor == dims.product(left):
            sizes[sizes.index(None)] = quotient
    return sizes


def _position(index: Dim, size: Dim) -> Dim | None:
    if isinstance(index, int) and abs(index) >= _OPEN_END and not isinstance(size, int):
        return size if index > 0 else 0
    if dims.proves(index, 0):
        return dims.minimum(index, size)
    return dims.maximum(size + index, 0) if dims.proves(-1, index) else None


def slice_windows(node: ir.Node, given: Sequence[Fact]) -> list[tuple[int, Dim | None, Dim | None, Dim | None]] | None:
    """The axis, start, end and step of each cut. None if the axes are not known."""
    count = _length(given[1])
    if count is None or given[0].shape is None:
        return None
    axes = given[3].content if operand(node, 3) else tuple(range(count))
    steps = given[4].content if operand(node, 4) else (1,) * count
    rank = len(given[0].shape)
    fixed = [axis % rank for axis in axes or () if isinstance(axis, int) and -rank <= axis < rank]
    unknown: Sequence[Dim | None] = [None] * count
    windows = list(zip(fixed, given[1].content or unknown, given[2].content or unknown, steps or unknown))
    return windows if len(windows) == count else None


def _sliced(node: ir.Node, old: Shape, given: Sequence[Fact]) -> Sizes:
    if (windows := slice_windows(node, given)) is None:
        return [None] * len(old)
    sizes: list[Dim | None] = list(old)
    for axis, start, end, step in windows:
        sizes[axis] = None
        if start is None or end is None or not isinstance(step, int):
            continue
        if step > 0:
            first, last = _position(start, old[axis]), _position(end, old[axis])
            if first is not None and last is not None:
                sizes[axis] = (dims.maximum(last - first, 0) + step - 1) // step
        elif step < 0 and start == -1 and isinstance(end, int) and end <= -_OPEN_END:
            sizes[axis] = (old[axis] - step - 1) // -step
    return sizes


def _equal(a: Dim, b: Dim) -> Dim | None:
    return 1 if a == b else 0 if dims.proves(a, b + 1) or dims.proves(b, a + 1) else None


def _less(a: Dim, b: Dim) -> Dim | None:
    return 1 if dims.proves(b, a + 1) else 0 if dims.proves(a, b) else None


def _divides_plainly(a: Dim, b: Dim) -> bool:
    return dims.proves(a, 0) and dims.proves(b, 1)


_ON_ELEMENTS: dict[str, Callable[..., Dim | None]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": lambda a, b: a // b if _divides_plainly(a, b) else None,
    "Mod": lambda a, b: a % b if _divides_plainly(a, b) else None,
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "Not": lambda a: 1 - a,
    "Where": lambda condition, a, b: a if condition == 1 else b if condition == 0 else None,
}


def content(facts: Facts, node: ir.Node, given: Sequence[Fact], result: Fact) -> Shape | None:
    """The elements of an integer or boolean result of at most one axis."""
    count = 1 if result.shape == () else _length(result)
    items = None if count is None else _elements(facts, node, given, result, count)
    known = tuple(item for item in items or () if item is not None)
    limit = 2**31 if result.dtype == ir.DataType.INT32 else 2**63
    fits = all(-limit <= item < limit for item in known if isinstance(item, int))
    return known if items is not None and len(known) == count and fits else None


def _elements(facts: Facts, node: ir.Node, given: Sequence[Fact], result: Fact, count: int) -> Sizes:
    op = op_of(node)
    if op in ("Shape", "Size") and (sizes := given[0].shape) is not None:
        return [dims.product(sizes)] if op == "Size" else sizes[attribute(node, "start", 0) : attribute(node, "end")]
    if op == "Concat":
        items: list[Dim] = []
        for value, fact in zip(node.inputs, given):
            items += fact.content or [facts.symbol((value, n, "item"), low=None) for n in range(_length(fact) or 0)]
        return items
    if op == "ConstantOfShape" and (fill := attribute(node, "value")) is not None:
        return [int(fill.numpy().item())] * count
    contents = [fact.content for fact in given if fact.content is not None]
    if not given or (first := given[0].content) is None:
        return None
    if op in RESHAPING or op == "Identity" or (op == "Cast" and result.dtype != ir.DataType.BOOL):
        return first
    if op == "Slice" and (windows := slice_windows(node, given)) and len(windows) == 1:
        _, start, end, step = windows[0]
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and step > 0:
            return first[start:end:step]
    if len(contents) < len(given):
        return None
    if op == "Gather":
        return [first[n] if isinstance(n, int) and -len(first) <= n < len(first) else None for n in contents[1]]
    if op in _ON_ELEMENTS:
        return list(map(_ON_ELEMENTS[op], *(part * count if len(part) == 1 else part for part in contents)))
    return None
