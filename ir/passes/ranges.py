"""Bounds on the elements of each value, which show that a check cannot fail or that there is no NaN to look for.

For `order = np.argsort(x)` with `x` of size `n`, the range is 0 to `n - 1`, so `y[order]` needs no check if `y` has
size `n` too. A range says nothing about an empty array, and holds only if the checks before it have passed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Expr, Symbol
from tracer.ir.graph import BOOL, INT64, DType, Graph, Node, TensorType, Value
from tracer.ir.passes.analysis import Carried, carried_values, chosen_from
from tracer.ir.primitives import LOOPS, VIEWS

# No input or list has an axis longer than this, so sums and small multiples of sizes do not overflow.
_LONGEST_AXIS = 2**44
# A loop is tried this often before its values count as unbounded, and only this deep, since the tries multiply.
_TRIES, _DEEPEST_LOOP = 2, 4
# By steps of this length, a count would take years to get that far.
_LONGEST_STEP, _FURTHEST_COUNT = 16, 2**60
_DEEPEST_EXPRESSION, _MOST_ORDERINGS, _MOST_LOOKED_AT = 4, 8, 64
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


def _merged_bits(a: Range, b: Range) -> Range | None:
    if dims.symbols(*a, *b) or not (dims.proves(a.low, 0) and dims.proves(b.low, 0)):
        return None
    return Range(0, 2 ** int(dims.upper_bound(dims.maximum(a.high, b.high))).bit_length() - 1)


_FOR_ALL: dict[str, Callable[..., Range | None]] = {
    "add": lambda a, b: Range(a.low + b.low, a.high + b.high),
    "subtract": lambda a, b: Range(a.low - b.high, a.high - b.low),
    "multiply": _product,
    "negative": lambda a: Range(-a.high, -a.low),
    "absolute": lambda a: Range(0, dims.maximum(-a.low, a.high)),
    "maximum": lambda a, b: Range(*map(dims.maximum, a, b)),
    "minimum": lambda a, b: Range(*map(dims.minimum, a, b)),
    "less": _less,
}
_FOR_INTEGERS: dict[str, Callable[..., Range | None]] = {
    **_FOR_ALL,
    "floor_divide": _quotient,
    "remainder": lambda a, b: Range(0, b.high - 1) if dims.proves(b.low, 1) else None,
    "bitwise_and": _masked,
    **dict.fromkeys(["bitwise_or", "bitwise_xor"], _merged_bits),
    "right_shift": lambda a, b: Range(0, a.high) if dims.proves(a.low, 0) and dims.proves(b.low, 0) else None,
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


def decided(b: Builder, node: Node, known: Range | None) -> Value | None:
    """The constant that replaces a condition, if its range holds only one of false and true."""
    if known not in (Range(0, 0), Range(1, 1)):
        return None
    return b.broadcast_to(b.constant(known == (1, 1)), node.output.shape)


def drop_decided_condition(b: Builder, node: Node) -> Value | None:
    """One of its conditions is the same everywhere."""
    for position, x in enumerate(node.inputs[: 1 if node.op == "where" else 2]):
        spread = x.made_by("broadcast_to")
        if x.dtype == BOOL and (known := (spread.inputs[0] if spread else x).constant) is not None and known.size == 1:
            if node.op == "where":
                return b.broadcast_to(node.inputs[1 if known else 2], node.output.shape)
            is_neutral = bool(known) == (node.op == "bitwise_and")
            return b.broadcast_to(node.inputs[1 - position] if is_neutral else x, node.output.shape)
    return None


class Ranges:
    """`ranges[value]` is the range of a value of the graph. It is None for floats that may not be finite."""

    def __init__(self, graph: Graph) -> None:
        self._known: dict[Value, Range | None] = {}
        self._axes = set(graph.input_symbols())
        # For each symbol that a check so far has bounded from below, a twin with that bound.
        self._checked: dict[Symbol, Dim] = {}
        # What the checks and branches around the present node say, and how large the data may make each symbol.
        self._narrowed: dict[Value, Range] = {}
        self._reaches: dict[Symbol, float] = {}
        # The side that each decided `where` takes.
        self._chosen: dict[Value, Value] = {}
        checks = (node.inputs[0] for node in graph.nodes if node.op == "assert")
        self._gaps = [gap for condition in checks for gap in demands(condition) or ()]
        self._visit(graph, 0)

    def __getitem__(self, value: Value) -> Range | None:
        return self._narrowed.get(value) or self._known.get(value) or _limits(value.dtype)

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
                own = _LONGEST_AXIS if x in self._axes else max(self._reach(x.low), self._reach(x.high))
                return min(own, self._reaches.get(x, math.inf))
            return max(self._reach(x.left), self._reach(x.right))

        return sum(abs(scale) * math.prod(map(of_factor, factors)) for factors, scale in dim.terms.items())

    def _fitted(self, found: Range | None, dtype: DType) -> Range | None:
        """None if arithmetic may have left the dtype. Floats may also have been rounded outwards."""
        if found is None or found is _EMPTY:
            return found
        if any(factor.depth > _DEEPEST_EXPRESSION for end in found if isinstance(end, Expr) for factor in end.factors):
            return None
        low, high = self._ends(found)
        if limits := _limits(dtype):
            return found if dims.proves(low, limits.low) and dims.proves(limits.high, high) else None
        most = max(-low, high)
        return Range(-2 * most, 2 * most) if dtype.kind == "f" and 2 * most < float(np.finfo(dtype).max) else None

    def _visit(
        self, graph: Graph, depth: int, given: tuple[Value, bool] | None = None, is_repeated: bool = False
    ) -> list[tuple[Range | None, Range | None]]:
        """For each output: its range, and if the graph `is_repeated` by a `while`, its range when a step follows.

        `given` is a condition with the truth that it has wherever the graph runs.
        """
        around = dict(self._checked), set(self._axes), dict(self._narrowed)
        if given:
            self._suppose(*given)
        for node in graph.nodes:
            if node.op == "assert":
                self._learn(node.inputs[0])
                self._suppose(node.inputs[0], True)
            if node.op == "read_stack" and node.output.ndim == 1:
                self._axes.update(filter(None, map(dims.as_symbol, node.output.shape)))
            if node.op in LOOPS:
                self._loop(node, depth + 1)
                continue
            truths = (True, False) if node.op == "cond" else ()
            sides = [self._visit(x, depth, (node.inputs[0], truth)) for x, truth in zip(node.regions, truths)]
            for value, *ends in zip(node.outputs, *sides) if sides else ():
                self._known[value] = _union(self._outside(node, value.dtype, found) for found, _ in ends)
            if node.op == "top_k":
                self._known |= zip(node.outputs, [self[node.inputs[0]], _positions(node)])
            elif len(node.outputs) == 1 and not node.regions:
                self._known[node.output] = self._of(node)
            if node.op == "bind" and (found := self[node.output]):
                self._reaches[node.attrs["defines"]] = max(map(self._reach, found))
        ends = [self[x] for x in graph.outputs]
        if is_repeated:
            self._suppose(graph.outputs[0], True)
        results = list(zip(ends, map(self.__getitem__, graph.outputs)))
        self._checked, self._axes, self._narrowed = around
        return results

    def _learn(self, condition: Value) -> None:
        for gap in demands(condition) or ():
            for symbol in dims.symbols(gap):
                slope, rest = dims.linear(gap, symbol) or (0, 0)
                if isinstance(slope, int) and isinstance(rest, int) and slope > 0:
                    least = -(rest // slope)
                    if not dims.proves(self._checked.get(symbol, symbol.dim), least):
                        self._checked[symbol] = Symbol(symbol.name, least, symbol.high).dim

    def _suppose(self, condition: Value, truth: bool) -> None:
        """Narrows the ranges of the integers that a condition compares. After `if i < 9`, `i` is at most 8."""
        for smaller, larger, gap in itertools.islice(_orderings(condition, truth), _MOST_ORDERINGS):
            smaller, larger = self._chosen.get(smaller, smaller), self._chosen.get(larger, larger)
            if (low := self[smaller]) and (high := self[larger]):
                # Plain numbers, since a symbol may belong to a region that these values outlive.
                most, least = self._ends(high)[1] - gap, self._ends(low)[0] + gap
                if least <= self._ends(high)[1] and most >= self._ends(low)[0]:
                    self._narrowed[smaller] = Range(low.low, most) if most < self._ends(low)[1] else low
                    self._narrowed[larger] = Range(least, high.high) if least > self._ends(high)[0] else high

    def _ends(self, found: Range) -> tuple[int, int]:
        low = max(dims.lower_bound(found.low), -self._reach(found.low))
        return int(low), int(min(dims.upper_bound(found.high), self._reach(found.high)))

    def _outside(self, node: Node, dtype: DType, found: Range | None) -> Range | None:
        """A range that was found in a region, without the symbols that mean nothing outside the region."""
        if not found or not (limits := _limits(dtype)) or not dims.symbols(*found):
            return found
        inner = {each.defines for each in Graph(nodes=[node]).walk()}
        numbers = map(dims.minimum, map(dims.maximum, self._ends(found), [limits.low] * 2), [limits.high] * 2)
        return Range(*(end if inner.isdisjoint(dims.symbols(end)) else n for end, n in zip(found, numbers)))

    def _loop(self, loop: Node, depth: int) -> None:
        """Supposes that carried values stay in their first ranges, and widens those until a step keeps to them."""
        carried, is_while = carried_values(loop), loop.op == "while"
        initial, around = [self[x.initial] for x in carried], dict(self._narrowed)
        if is_while:
            self._suppose(loop.inputs[0], True)
        limits = [self._as_counter(x) or _limits(x.initial.dtype) for x in carried]
        entering = [self[x.initial] for x in carried]
        supposed = [*(entering if depth <= _DEEPEST_LOOP else limits)]

        def after_a_step(before: list[Range | None]) -> list[list[Range | None]]:
            self._known |= {x.current: found for x, found in zip(carried, before)}
            ends = self._visit(loop.regions[0], depth, is_repeated=is_while)[is_while:]
            return [[self._outside(loop, x.next.dtype, end[side]) for x, end in zip(carried, ends)] for side in (0, 1)]

        for tries in itertools.count(1):
            last, following = after_a_step(supposed)
            if not (left := [n for n, old in enumerate(supposed) if not _contains(old, following[n], limits[n])]):
                break
            for n in left:
                supposed[n] = _widened(supposed[n], following[n], limits[n], tries)
        if is_while and tries > _TRIES:
            # The condition may stop a value far short of the limit that it was widened to.
            last, _ = after_a_step([_union(both) for both in zip(entering, following)])
        self._narrowed = around
        self._known |= {x.final: _union(both) for x, *both in zip(carried, initial, last)}

    def _as_counter(self, x: Carried) -> Range | None:
        """The range of an integer that only ever moves by small steps, so that no run lasts until it overflows."""
        if x.initial.type != TensorType(INT64) or not (first := self[x.initial]) or (steps := _steps(x)) is None:
            return None
        low, high = self._ends(first)
        reached = Range(low - _FURTHEST_COUNT * (min(steps) < 0), high + _FURTHEST_COUNT * (max(steps) > 0))
        return self._fitted(reached, INT64)

    def _of(self, node: Node) -> Range | None:
        op, result, operands = node.op, node.output, [self[x] for x in node.inputs]
        if (array := result.constant) is not None:
            if not array.size or result.dtype.kind == "c":
                return None
            low, high = array.min().item(), array.max().item()
            return Range(math.floor(low), math.ceil(high)) if math.isfinite(low) and math.isfinite(high) else None
        if op == "size":
            return Range(node.attrs["dim"], node.attrs["dim"])
        if op == "bitwise_and" and (total := _sum_checked_by(node)) and self._known.get(total):
            return Range(0, int(np.iinfo(result.dtype).max))
        if op in ("arange", "flatnonzero"):
            return Range(0, (node.inputs[0] if node.inputs else result).size - 1)
        if op in ("argmax", "argmin", "argsort", "argpartition"):
            return _positions(node)
        if op == "searchsorted":
            return Range(0, node.inputs[0].size)
        if op == "new_stack":
            return _EMPTY
        self._chosen.pop(result, None)
        if op == "where" and operands[0] in (_TRUE, _FALSE):
            self._chosen[result] = node.inputs[1 if operands[0] == _TRUE else 2]
            return self[self._chosen[result]]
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


def _contains(outer: Range | None, inner: Range | None, limits: Range | None) -> bool:
    """Whether `outer` holds whatever lies both in `inner` and in `limits`."""
    if outer is None or inner is _EMPTY:
        return True
    known = [found for found in (inner, limits) if found]
    return any(dims.proves(x.low, outer.low) for x in known) and any(dims.proves(outer.high, x.high) for x in known)


def _widened(old: Range | None, new: Range | None, limits: Range | None, tries: int) -> Range | None:
    """Both ranges together at first. After some tries, each end that still moves goes to the limit of the dtype."""
    if tries < _TRIES:
        return _union([old, new]) or limits
    if not (old and new and limits) or old is _EMPTY or tries > _TRIES:
        return limits
    return Range(
        old.low if dims.proves(new.low, old.low) else limits.low,
        old.high if dims.proves(old.high, new.high) else limits.high,
    )


def _orderings(condition: Value, truth: bool) -> Iterator[tuple[Value, Value, int]]:
    """What follows if a condition has this truth: pairs of integers, and the least that the second is the larger by."""
    pending, seen = [(condition, truth)], set[Value]()
    while pending and len(seen) < _MOST_LOOKED_AT:
        value, truth = pending.pop()
        if not (node := value.node) or value.shape or value.dtype != BOOL or value in seen:
            continue
        seen.add(value)
        if node.op == "invert":
            pending.append((node.inputs[0], not truth))
        elif node.op == ("bitwise_and" if truth else "bitwise_or"):
            pending += [(x, truth) for x in node.inputs]
        elif node.op in ("cond", "where"):
            # `a and b` is a branch with one side that is always false.
            sides = [x.outputs[node.outputs.index(value)] for x in node.regions] or node.inputs[1:]
            for side, other, is_taken in zip(sides, sides[::-1], (True, False)):
                if other.constant is not None and bool(other.constant) != truth:
                    pending += [(node.inputs[0], is_taken), (side, truth)]
        elif node.op in COMPARISONS[:4] and node.inputs[0].dtype.kind in "iu":
            smaller, larger = node.inputs[:: 1 if node.op.startswith("less") == truth else -1]
            yield smaller, larger, int(node.op.endswith("equal") != truth)


def _steps(counter: Carried) -> list[int] | None:
    """The amounts by which a step of a loop may change a value. None unless all are small and known."""
    steps, pending, seen = [0], [counter.next], {counter.current}
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if not (node := value.node) or len(seen) > _MOST_LOOKED_AT:
            return None
        if node.op in LOOPS:
            inner = carried_values(node)[node.outputs.index(value)]
            seen.add(inner.current)
            pending += inner.initial, inner.next
        elif choices := chosen_from(value):
            pending += choices
        elif node.op in ("add", "subtract") and (amount := _small_amount(node.inputs[1])) is not None:
            steps.append(amount if node.op == "add" else -amount)
            pending.append(node.inputs[0])
        else:
            return None
    return steps


def _small_amount(value: Value) -> int | None:
    if (cast := value.made_by("astype")) and cast.inputs[0].dtype == BOOL:
        return 1
    return int(value.constant) if value.constant is not None and abs(int(value.constant)) <= _LONGEST_STEP else None


def _sum_checked_by(node: Node) -> Value | None:
    """The sum `s`, if the node is `(a ^ s) & (b ^ s)`, which is negative just if `a + b` overflowed. So for `-`."""
    first, second = (x.made_by("bitwise_xor") for x in node.inputs)
    if not first or not second or (total := first.inputs[1]) is not second.inputs[1] or not total.node:
        return None
    other = second.inputs[0]
    if total.op == "subtract" and (flipped := other.made_by("invert")):
        other = flipped.inputs[0]
    elif total.op != "add":
        return None
    return total if total.node.inputs == (first.inputs[0], other) else None
