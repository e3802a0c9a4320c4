"""Sizes as expressions, for the operators where ONNX's own inference gives up or disagrees with onnxruntime."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Hashable, Sequence

import onnx_ir as ir

from tracer.backends.models.inference import Fact, Sizes
from tracer.backends.models.operators import (
    BROADCASTING,
    REDUCTIONS,
    RESHAPING,
    SMALL,
    attribute,
    integers,
    op_of,
    operand,
)
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol

# From here up, the end of a slice means the end of the axis.
_OPEN_END = 2**31 - 1


class Symbols:
    """Names the sizes that are not known. One key always gets the same symbol."""

    def __init__(self) -> None:
        self._symbols: dict[Hashable, Symbol] = {}
        self._symbol_names: set[str] = set()
        self._joined: dict[Dim, frozenset[Dim]] = {}

    def symbol(self, key: Hashable, stem: str = "size", low: int | None = 0) -> Dim:
        if key not in self._symbols:
            name = re.sub(r"\W|^(?=\d)", "_", stem, flags=re.ASCII)
            while name in self._symbol_names:
                name += f"_{len(self._symbols)}"
            self._symbol_names.add(name)
            self._symbols[key] = Symbol(name, low)
        return self._symbols[key].dim

    def broadcast(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        return tuple(self._join(set(sizes)) for sizes in zip(*((1,) * (rank - len(s)) + s for s in shapes)))

    def _join(self, sizes: set[Dim]) -> Dim:
        """Of two symbols either may be 1, so their broadcast is a third."""
        sizes.discard(1)
        if len(sizes) < 2 or any(isinstance(size, int) for size in sizes):
            return next((size for size in sizes if isinstance(size, int)), next(iter(sizes), 1))
        members = frozenset(member for size in sizes for member in self._joined.get(size, (size,)))
        self._joined[joined := self.symbol(members)] = members
        return joined


def shape(symbols: Symbols, node: ir.Node, given: Sequence[Fact], inferred: Sizes) -> Sizes:
    """The sizes of the first result, where `inferred` is what holds of ONNX's inference."""
    op, shapes = op_of(node), [fact.shape for fact in given if fact.shape is not None]
    first, are_known = given[0].shape if given else None, len(shapes) == len(given)
    if (op in BROADCASTING or op == "PRelu") and are_known:
        return symbols.broadcast(*shapes)
    if op == "MatMul" and are_known and min(map(len, shapes)) >= 2:
        return (*symbols.broadcast(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1])
    if op == "Concat" and are_known and inferred:
        return _concatenated(shapes, attribute(node, "axis") % len(inferred))
    if op == "Einsum" and are_known:
        return _contracted(symbols, attribute(node, "equation"), shapes)
    if op == "Squeeze" and first is not None and integers(node, "axes", 1, []) == []:
        # To onnxruntime an empty list is as good as none.
        is_decided = all(size == 1 or size == 0 or dims.proves(size, 2) for size in first)
        return [size for size in first if size != 1] if is_decided else None
    if op in REDUCTIONS and first is not None and inferred is None and attribute(node, "keepdims", 1):
        return [None] * len(first)
    if op == "Flatten" and first is not None:
        axis = attribute(node, "axis", 1)
        return dims.product(first[:axis]), dims.product(first[axis:])
    if op == "Reshape":
        return _reshaped(symbols, first, given[1], attribute(node, "allowzero", 0))
    if op == "Expand" and first is not None and (wanted := _as_sizes(given[1])) is not None:
        filled = tuple(symbols.symbol((node, n)) if size is None else size for n, size in enumerate(wanted))
        return symbols.broadcast(first, filled)
    if op == "ConstantOfShape":
        return _as_sizes(given[0])
    if op == "Range" and given[0].content and given[1].content and given[2].content == (1,):
        return [dims.maximum(given[1].content[0] - given[0].content[0], 0)]
    if op == "Slice" and first is not None:
        return _sliced(node, first, given)
    return inferred


def _concatenated(shapes: Sequence[Shape], axis: int) -> Sizes:
    """onnxruntime lets the other sizes of an empty operand be anything."""
    filled = [shape for shape in shapes if all(dims.proves(size, 1) for size in shape)]
    sizes = [column[0] if len(set(column)) == 1 else None for column in zip(*(filled[:1] or shapes))]
    sizes[axis] = sum(shape[axis] for shape in shapes)
    return sizes


def _contracted(symbols: Symbols, equation: str, shapes: Sequence[Shape]) -> Sizes:
    """Axes with the same letter broadcast."""
    terms, arrow, result = equation.replace(" ", "").replace("...", ".").partition("->")
    parts: dict[str, list[Shape]] = {}
    for term, shape in zip(terms.split(","), shapes):
        spare = len(shape) - len(term) + 1
        for label in term:
            width = spare if label == "." else 1
            parts.setdefault(label, []).append(shape[:width])
            shape = shape[width:]
    if not arrow:
        if terms not in (terms.lower(), terms.upper()):
            return None
        result = "".join(sorted(label for label in parts if label == "." or len(parts[label]) == 1))
    return [size for label in result for size in symbols.broadcast(*parts.get(label, [()]))]


def _length(fact: Fact) -> int | None:
    size = fact.shape[0] if fact.shape and len(fact.shape) == 1 else None
    return size if isinstance(size, int) and size <= SMALL else None


def _as_sizes(fact: Fact) -> list[Dim | None] | None:
    if fact.content is None:
        return None if (length := _length(fact)) is None else [None] * length
    return [size if dims.proves(size, 0) else None for size in fact.content]


def _reshaped(symbols: Symbols, old: Shape | None, target: Fact, allows_zero: int) -> Sizes:
    if (sizes := _as_sizes(target)) is None:
        return None
    # A size of 0 means the operand's own, also when it is a computed one.
    doubtful = {}
    for axis, size in enumerate(() if allows_zero else sizes):
        if size is None or dims.proves(size, 1) or (old is not None and axis >= len(old)):
            continue
        if old is None or size == 0:
            sizes[axis] = None if old is None else old[axis]
        elif old[axis] != size and old[axis] // size * size != old[axis]:
            sizes[axis], doubtful[axis] = None, symbols.symbol((size, old[axis], "unless 0"))
    known = [size for size in sizes if size is not None]
    # Beside a size of 0, the count of elements says nothing of the others.
    is_implied = -1 in (target.content or ()) or all(dims.proves(size, 1) for size in known)
    if old is not None and len(known) == len(sizes) - 1 and 0 not in known and is_implied:
        left, divisors = list(old), []
        for size in known:
            left.remove(size) if size in left else divisors.append(size)
        divisor = dims.product(divisors)
        quotient = dims.product(left) // divisor
        if isinstance(divisor, int) or quotient * divisor == dims.product(left):
            sizes[sizes.index(None)] = quotient
    return [doubtful.get(axis) if size is None else size for axis, size in enumerate(sizes)]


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


def content(symbols: Symbols, node: ir.Node, given: Sequence[Fact], result: Fact) -> Shape | None:
    """The elements of an integer or boolean result of at most one axis."""
    count = 1 if result.shape == () else _length(result)
    items = None if count is None else _elements(symbols, node, given, result, count)
    known = tuple(item for item in items or () if item is not None)
    limit = 2**31 if result.dtype == ir.DataType.INT32 else 2**63
    fits = all(-limit <= item < limit for item in known if isinstance(item, int))
    return known if items is not None and len(known) == count and fits else None


def _elements(symbols: Symbols, node: ir.Node, given: Sequence[Fact], result: Fact, count: int) -> Sizes:
    op = op_of(node)
    if op in ("Shape", "Size") and (sizes := given[0].shape) is not None:
        return [dims.product(sizes)] if op == "Size" else sizes[attribute(node, "start", 0) : attribute(node, "end")]
    if op == "Concat":
        items: list[Dim] = []
        for value, fact in zip(node.inputs, given):
            items += fact.content or [symbols.symbol((value, n, "item"), low=None) for n in range(_length(fact) or 0)]
        return items
    if op == "ConstantOfShape" and (fill := attribute(node, "value")) is not None:
        return [int(fill.numpy().item())] * count
    contents = [fact.content for fact in given if fact.content is not None]
    if not given or (first := given[0].content) is None:
        return None
    if op == "Identity" or (op == "Cast" and result.dtype != ir.DataType.BOOL):
        return first
    if op == "Slice" and (windows := slice_windows(node, given)) and len(windows) == 1:
        _, start, end, step = windows[0]
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int) and step > 0:
            return first[start:end:step]
    if len(contents) < len(given):
        return None
    # Not with an unknown target, through which an exported check reaches the outputs.
    if op in RESHAPING:
        return first
    if op == "Gather":
        return [first[n] if isinstance(n, int) and -len(first) <= n < len(first) else None for n in contents[1]]
    if op in _ON_ELEMENTS:
        return list(map(_ON_ELEMENTS[op], *(part * count if len(part) == 1 else part for part in contents)))
    return None
