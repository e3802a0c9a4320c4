"""Bounds on the elements of each value, which show that a check cannot fail or that there is no NaN to look for.

For `order = np.argsort(x)` with `x` of size `n`, the range is 0 to `n - 1`, so `y[order]` needs no check if `y` has
size `n` too. A range says nothing about an empty array, and holds only if the checks before it have passed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tracer.ir import dims
from tracer.ir.dims import Dim, Expr, Symbol
from tracer.ir.graph import BOOL, DType, Graph, Node, Value
from tracer.ir.passes.analysis import carried_values
from tracer.ir.primitives import LOOPS, VIEWS

# No input or list has an axis longer than this, so sums and small multiples of sizes do not overflow.
_LONGEST_AXIS = 2**44
# A loop is tried this often before its values count as unbounded, and only this deep, since the tries multiply.
_TRIES, _DEEPEST_LOOP = 3, 4
_DEEPEST_EXPRESSION = 4
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
# Their elements are those of the first operand.
_PICKING = VIEWS | {"copy", "gather", "gather_elements", "read_stack", "sort", "partition", "bind", "resize"}
# By operation, the operands whose elements it chooses among.
_MIXING = {"concatenate": slice(None), "update_slice": slice(2), "push": slice(2), "where": slice(1, 3)}


class Range(NamedTuple):
    """Inclusive bounds. For floats they are whole numbers, and the array has no NaN and no infinity."""

    low: Dim
    high: Dim


# The range of a stack that holds nothing yet.
_EMPTY = Range(2**64, -(2**64))
_TRUE, _FALSE = Range(1, 1), Range(0, 0)


@functools.cache
def _limits(dtype: DType) -> Range | None:
    if dtype.kind in "iu":
        return Range(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    return Range(0, 1) if dtype == BOOL else None


def _union(ranges: Iterable[Range | None]) -> Range | None:
    parts = [part for part in ranges if part is not _EMPTY]
    known = [part for part in parts if part]
    if not parts or len(known) < len(parts):
        return None if parts else _EMPTY
    lows, highs = zip(*known)
    return Range(functools.reduce(dims.minimum, lows), functools.reduce(dims.maximum, highs))


def _product(a: Range, b: Range) -> Range | None:
    if dims.proves(a.low, 0) and dims.proves(b.low, 0):
        return Range(a.low * b.low, a.high * b.high)
    if dims.symbols(*a, *b):
        return None
    return _union(Range(x * y, x * y) for x in a for y in b)


def _less(a: Range, b: Range) -> Range | None:
    return _TRUE if dims.proves(b.low - 1, a.high) else _FALSE if dims.proves(a.low, b.high) else None


def _negated(truth: Range | None) -> Range | None:
    return truth and Range(1 - truth.high, 1 - truth.low)


def _equal(a: Range, b: Range) -> Range | None:
    return _TRUE if a.low == a.high == b.low == b.high else _FALSE if _TRUE in (_less(a, b), _less(b, a)) else None


def _quotient(a: Range, b: Range) -> Range | None:
    is_fixed = isinstance(b.low, int) and b.low == b.high and b.low > 0
    return Range(a.low // b.low, a.high // b.low) if is_fixed else None


def _masked(a: Range, b: Range) -> Range | None:
    highs = [x.high for x in (a, b) if dims.proves(x.low, 0)]
    return Range(int(a == b == _TRUE), functools.reduce(dims.minimum, highs)) if highs else None


_FOR_ALL: dict[str, Callable[..., Range | None]] = {
    "add": lambda a, b: Range(a.low + b.low, a.high + b.high),
    "subtract": lambda a, b: Range(a.low - b.high, a.high - b.low),
    "multiply": _product,
    "negative": lambda a: Range(-a.high, -a.low),
    "absolute": lambda a: Range(0, dims.maximum(-a.low, a.high)),
    "maximum": lambda a, b: Range(*map(dims.maximum, a, b)),
    "minimum": lambda a, b: Range(*map(dims.minimum, a, b)),
}
_FOR_INTEGERS: dict[str, Callable[..., Range | None]] = {
    **_FOR_ALL,
    "floor_divide": _quotient,
    "remainder": lambda a, b: Range(0, b.high - 1) if dims.proves(b.low, 1) else None,
    "bitwise_and": _masked,
    "less": _less,
    "greater": lambda a, b: _less(b, a),
    "less_equal": lambda a, b: _negated(_less(b, a)),
    "greater_equal": lambda a, b: _negated(_less(a, b)),
    "equal": _equal,
    "not_equal": lambda a, b: _negated(_equal(a, b)),
}
_FOR_TRUTHS = {**_FOR_INTEGERS, "invert": _negated, "bitwise_or": _FOR_ALL["maximum"]}


def as_size(value: Value) -> Dim | None:
    if node := value.made_by("size"):
        dim: Dim = node.attrs["dim"]
        return dim
    return int(value.constant) if value.constant is not None and not value.shape and value.dtype.kind == "i" else None


def demands(condition: Value) -> list[Dim] | None:
    """Expressions that are all at least 0 just if the condition holds. None unless it compares sizes."""
    node = condition.made_by(*COMPARISONS[:-1])
    a, b = map(as_size, node.inputs) if node else (None, None)
    if node is None or a is None or b is None:
        return None
    gap = b - a if node.op.startswith("less") else a - b
    return [gap, -gap] if node.op == "equal" else [gap if node.op.endswith("equal") else gap - 1]


class Ranges:
    """`ranges[value]` is the range of a value of the graph. It is None for floats that may not be finite."""

    def __init__(self, graph: Graph) -> None:
        self._known: dict[Value, Range | None] = {}
        self._axes = set(graph.input_symbols())
        # For each symbol that a check so far has bounded from below, a twin with that bound.
        self._checked: dict[Symbol, Dim] = {}
        checks = (node.inputs[0] for node in graph.nodes if node.op == "assert")
        self._gaps = [gap for condition in checks for gap in demands(condition) or ()]
        self._visit(graph, 0)

    def __getitem__(self, value: Value) -> Range | None:
        return self._known.get(value) or _limits(value.dtype)

    def is_natural(self, value: Value) -> bool:
        found = self[value]
        return bool(found and dims.proves(found.low, 0))

    def is_at_most(self, size: Dim, limit: int) -> bool:
        """Whether that holds in every run that passes the graph's checks."""
        return any(dims.proves(limit, size + gap) for gap in (0, *self._gaps))

    def _reach(self, dim: Dim | None) -> float:
        """A bound on the absolute value."""
        if not isinstance(dim, Expr):
            return 2**63 if dim is None else abs(dim)

        def of_factor(x: dims.Factor) -> float:
            if isinstance(x, Symbol):
                return _LONGEST_AXIS if x in self._axes else max(self._reach(x.low), self._reach(x.high))
            return max(self._reach(x.left), self._reach(x.right))

        return sum(abs(scale) * math.prod(map(of_factor, factors)) for factors, scale in dim.terms.items())

    def _fitted(self, found: Range | None, dtype: DType) -> Range | None:
        """None if arithmetic may have left the dtype. Floats may also have been rounded outwards."""
        if found is None or found is _EMPTY:
            return found
        if any(factor.depth > _DEEPEST_EXPRESSION for end in found if isinstance(end, Expr) for factor in end.factors):
            return None
        low, high = max(dims.lower_bound(found.low), -self._reach(found.low)), self._reach(found.high)
        if limits := _limits(dtype):
            return found if dims.proves(int(low), limits.low) and dims.proves(limits.high, int(high)) else None
        most = int(max(-low, high))
        return Range(-2 * most, 2 * most) if dtype.kind == "f" and 2 * most < float(np.finfo(dtype).max) else None

    def _visit(self, graph: Graph, depth: int) -> None:
        around = dict(self._checked), set(self._axes)
        for node in graph.nodes:
            if node.op == "assert":
                self._learn(node.inputs[0])
            if node.op == "read_stack" and node.output.ndim == 1:
                self._axes.update(filter(None, map(dims.as_symbol, node.output.shape)))
            if node.op in LOOPS:
                self._loop(node, depth + 1)
                continue
            for region in node.regions:
                self._visit(region, depth)
            if node.op == "cond":
                for value, *sides in zip(node.outputs, *(region.outputs for region in node.regions)):
                    self._known[value] = _union(self._outside(node, side) for side in sides)
            elif node.op == "top_k":
                self._known |= zip(node.outputs, [self[node.inputs[0]], _positions(node)])
            elif len(node.outputs) == 1:
                self._known[node.output] = self._of(node)
        self._checked, self._axes = around

    def _learn(self, condition: Value) -> None:
        for gap in demands(condition) or ():
            for symbol in dims.symbols(gap):
                slope, rest = dims.linear(gap, symbol) or (0, 0)
                if isinstance(slope, int) and isinstance(rest, int) and slope > 0:
                    least = -(rest // slope)
                    if not dims.proves(self._checked.get(symbol, symbol.dim), least):
                        self._checked[symbol] = Symbol(symbol.name, least, symbol.high).dim

    def _outside(self, node: Node, value: Value) -> Range | None:
        """The range of a value of a region, without the symbols that mean nothing outside the region."""
        found, limits = self[value], _limits(value.dtype)
        if not found or not limits or not dims.symbols(*found):
            return found
        inner = {each.defines for each in Graph(nodes=[node]).walk()}
        return Range(*(end if inner.isdisjoint(dims.symbols(end)) else limit for end, limit in zip(found, limits)))

    def _loop(self, loop: Node, depth: int) -> None:
        """Supposes that carried values stay in their first ranges, and widens those until a step keeps to them."""
        carried = carried_values(loop)
        supposed = [self[x.initial] if depth <= _DEEPEST_LOOP else _limits(x.initial.dtype) for x in carried]
        tries = 0
        while True:
            self._known |= {x.current: found for x, found in zip(carried, supposed)}
            self._visit(loop.regions[0], depth)
            after = [self._outside(loop, x.next) for x in carried]
            limits = [_limits(x.next.dtype) for x in carried]
            left = [n for n, old in enumerate(supposed) if old != limits[n] and not _contains(old, after[n])]
            if not left:
                break
            tries += 1
            for n in left:
                supposed[n] = (tries < _TRIES and _union([supposed[n], after[n]])) or limits[n]
        self._known |= {x.final: found for x, found in zip(carried, supposed)}

    def _of(self, node: Node) -> Range | None:
        op, result, operands = node.op, node.output, [self[x] for x in node.inputs]
        if (array := result.constant) is not None:
            if not array.size or result.dtype.kind == "c":
                return None
            low, high = array.min().item(), array.max().item()
            return Range(math.floor(low), math.ceil(high)) if math.isfinite(low) and math.isfinite(high) else None
        if op == "size":
            return Range(node.attrs["dim"], node.attrs["dim"])
        if op in ("arange", "flatnonzero"):
            return Range(0, (node.inputs[0] if node.inputs else result).size - 1)
        if op in ("argmax", "argmin", "argsort", "argpartition"):
            return _positions(node)
        if op == "new_stack":
            return _EMPTY
        if op == "where" and operands[0] in (_TRUE, _FALSE):
            return operands[1 if operands[0] == _TRUE else 2]
        if op in _MIXING or (op == "scatter" and node.attrs["mode"] == "set"):
            return _union(operands[_MIXING.get(op, slice(2))])
        if op in _PICKING:
            return None if operands[0] is _EMPTY else operands[0]
        if op in ("max", "min"):
            is_filled = all(dims.proves(node.inputs[0].shape[axis], 1) for axis in node.attrs["axes"])
            # Nothing at all is "all true", and not "any true".
            is_neutral = result.dtype == BOOL and operands[0] == (_TRUE if op == "min" else _FALSE)
            return operands[0] if is_filled or is_neutral else None
        if not operands or not all(operands) or not (first := operands[0]):
            return None
        kind = node.inputs[0].dtype.kind
        if op == "astype":
            return None if result.dtype == BOOL else self._fitted(first, result.dtype)
        if op == "sum":
            count = dims.product(node.inputs[0].shape[axis] for axis in node.attrs["axes"])
            return self._fitted(_product(first, Range(0, count)), result.dtype)
        if op == "divide" and (divisor := node.inputs[1].constant) is not None and (abs(divisor) >= 1).all():
            return self._fitted(first, result.dtype)
        if op in COMPARISONS and self._checked:
            operands = [x and Range(*(dims.substitute(end, self._checked) for end in x)) for x in operands]
        rule = (_FOR_ALL if kind == "f" else _FOR_TRUTHS if kind == "b" else _FOR_INTEGERS).get(op)
        return self._fitted(rule(*operands), result.dtype) if rule else None


def _positions(node: Node) -> Range:
    return Range(0, node.inputs[0].shape[node.attrs["axis"]] - 1)


def _contains(outer: Range | None, inner: Range | None) -> bool:
    if outer is None or inner is _EMPTY:
        return True
    return bool(inner and dims.proves(inner.low, outer.low) and dims.proves(outer.high, inner.high))
