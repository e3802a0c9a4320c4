"""Turns a stage into nests of loops, by composing the functions from index to element of all that it fuses.

Loops are cut where concatenated parts meet, contiguous axes are joined, and short ones are unrolled.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from tracer.backends.kernels import indexing
from tracer.backends.kernels.indexing import VIEWS, Index
from tracer.backends.kernels.schedule.fusion import REDUCING, SCANS, Stage
from tracer.backends.kernels.schedule.terms import Address, Buffer, Nest, Term, Terms, mask_bytes
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.graph import BOOL, INT64, DType, Node, Value
from tracer.ir.primitives import ELEMENTWISE
from tracer.ir.primitives.reductions import combiner, identity

# Asks for elements of other values, is sent their terms, and returns its own.
_Recipe: TypeAlias = Generator[tuple[Value, Index], Term, Term]
_MOST_PIECES, _LARGEST_COEFFICIENT = 64, 1 << 31
_UINT64 = np.dtype(np.uint64)
_POLYNOMIAL = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


@dataclass(frozen=True)
class _Box:
    """A part of a stage's iterations. `joined` axes share the loop of the axis before them."""

    starts: Shape
    shape: Shape
    unrolled: frozenset[int] = frozenset()
    joined: frozenset[int] = frozenset()

    def loops(self) -> list[tuple[Symbol, list[int]]]:
        groups: list[list[int]] = []
        for axis, size in enumerate(self.shape):
            if axis in self.joined:
                groups[-1].append(axis)
            elif size != 1 and axis not in self.unrolled:
                groups.append([axis])
        loops: list[tuple[Symbol, list[int]]] = []
        for axes in groups:
            extent = dims.product(self.shape[axis] for axis in axes)
            loops.append((indexing.loop_variable(extent, [variable for variable, _ in loops]), axes))
        return loops

    def indices(self) -> list[Index]:
        choices: list[Sequence[Dim]] = [
            range(dims.evaluate(n, {})) if a in self.unrolled else [0] for a, n in enumerate(self.shape)
        ]
        for variable, axes in self.loops():
            for axis, i in zip(axes, indexing.unravel(variable.dim, tuple(self.shape[axis] for axis in axes))):
                choices[axis] = [i]
        return [tuple(start + i for start, i in zip(self.starts, index)) for index in itertools.product(*choices)]

    def cut(self, axis: int, point: Dim) -> list[_Box]:
        before = replace(self, shape=indexing.replaced(self.shape, axis, point))
        starts = indexing.replaced(self.starts, axis, self.starts[axis] + point)
        return [
            before,
            replace(self, starts=starts, shape=indexing.replaced(self.shape, axis, self.shape[axis] - point)),
        ]


class _Straddles(Exception):
    """The loop over `variable` passes from one part of a concatenation to another at `point`."""

    def __init__(self, variable: Symbol, point: Dim) -> None:
        self.variable, self.point = variable, point


def build_nests(stage: Stage, stored: Mapping[Value, Buffer], targets: Sequence[Buffer]) -> list[Nest]:
    """Nests that put the stage's results into `targets`. Values in `stored` are loaded; all others are computed."""
    if 0 in stage.shape:
        return []
    short = frozenset(indexing.short_axes(stage.shape))
    writer = stage.writer
    if writer and writer.op in SCANS:
        box = _Box((0,) * len(stage.shape), indexing.replaced(stage.shape, indexing.reduced_axis(writer), 1))
        return [_Composer(stored, ()).nest(stage, targets, box)]
    nests: list[Nest] = []
    pending = [_Box((0,) * len(stage.shape), stage.shape)]
    while pending:
        box = pending.pop()
        axes = {variable: axes[0] for variable, axes in box.loops() if len(axes) == 1}
        # Cutting would change the order in which a scatter's duplicates land.
        may_cut = not (writer and writer.op == "scatter") and len(nests) + len(pending) < _MOST_PIECES
        try:
            nest = _Composer(stored, list(axes) if may_cut else ()).nest(stage, targets, box)
        except _Straddles as straddle:
            axis = axes[straddle.variable]
            pending += [replace(box, unrolled=short)] if axis in short else box.cut(axis, straddle.point)[::-1]
            continue
        better = _reshaped(box, nest, short)
        if better == box:
            nests.append(nest)
        else:
            pending.append(better)
    return nests


def _reshaped(box: _Box, nest: Nest, short: frozenset[int]) -> _Box:
    """Simplifies a box: joins adjacent loops that step through memory as one, and unrolls other short axes."""
    if box.joined:
        return box
    loops = box.loops()
    joined = {inner[0] for (a, _), (b, inner) in itertools.pairwise(loops) if _step_as_one(nest, a, b)}
    left = {axes[0] for _, axes in loops} & short
    # Unrolled, their reductions share one loop.
    has_reductions = any(term.variable for term in nest.terms)
    if left and (left - joined or min(left) == loops[0][1][0] or has_reductions):
        return replace(box, unrolled=short)
    return replace(box, joined=frozenset(joined))


def _step_as_one(nest: Nest, outer: Symbol, inner: Symbol) -> bool:
    for term in nest.terms:
        if term.variable in (outer, inner):
            return False
        if term.address:
            far, near = (dims.linear(term.address.offset, variable) for variable in (outer, inner))
            if not far or not near or far[0] != near[0] * indexing.extent(inner):
                return False
    return True


def copy_nest(source: Buffer, target: Buffer) -> Nest:
    term, flat = Terms(), source.is_dense and target.is_dense
    index = indexing.identity_index((source.size,) if flat else source.shape)
    origin, goal = (Address(b, dims.dot(index, (1,) if flat else b.strides)) for b in (source, target))
    store = term("store", target.dtype, term("load", source.dtype, address=origin), address=goal)
    return Nest([symbol for i in index if (symbol := dims.as_symbol(i))], [store])


def _as_dim(term: Term) -> Dim | None:
    if term.op == "constant" and term.dtype == INT64:
        return int(term.detail) if abs(int(term.detail)) < _LARGEST_COEFFICIENT else None
    if term.op != "position" or term.args or not term.address or isinstance(offset := term.address.offset, int):
        return None
    is_modest = all(len(factors) < 3 and abs(scale) < _LARGEST_COEFFICIENT for factors, scale in offset.terms.items())
    return offset if is_modest else None


def _is_natural(term: Term) -> bool:
    return term.op == "astype" and term.args[0].dtype.kind in "bu" and term.args[0].dtype.itemsize < 8


def _largest(dtype: DType) -> int:
    """The largest value of a dtype when it is read as unsigned. A signed one counts as 64 bits wide."""
    return 1 if dtype == BOOL else 256 ** (dtype.itemsize if dtype.kind == "u" else 8) - 1


def _narrower_for_sum(element: Term, length: Dim) -> DType | None:
    """A narrower dtype, with more lanes, that cannot overflow in a sum of bools or small unsigned integers."""
    if element.dtype.kind not in "iu" or not _is_natural(element):
        return None
    (given,) = element.args
    least = mask_bytes(given) if given.dtype == BOOL else 1
    most = dims.upper_bound(length) * _largest(given.dtype)
    return next((np.dtype(f"u{n}") for n in (1, 2, 4) if least <= n < element.dtype.itemsize and most < 256**n), None)


class _Composer:
    def __init__(self, stored: Mapping[Value, Buffer], cuttable: Sequence[Symbol]) -> None:
        self._stored, self._cuttable = stored, cuttable
        self._term = Terms()
        self._elements: dict[tuple[Value, Index], Term] = {}
        self._computed: dict[Symbol, Term] = {}
        self._reducing: list[Symbol] = []

    def nest(self, stage: Stage, targets: Sequence[Buffer], box: _Box) -> Nest:
        roots = [
            self._run(self._store(stage.writer, result, target, index))
            for index in box.indices()
            for result, target in zip(stage.results, targets)
        ]
        return Nest([variable for variable, _ in box.loops()], roots, stage)

    def _run(self, recipe: _Recipe) -> Term:
        """Runs a recipe and all those that it asks for. It does not recurse, since a chain may be thousands long."""
        stack: list[tuple[tuple[Value, Index] | None, _Recipe]] = [(None, recipe)]
        answer: Term | None = None
        while True:
            key, recipe = stack[-1]
            try:
                request = next(recipe) if answer is None else recipe.send(answer)
            except StopIteration as finished:
                stack.pop()
                result: Term = finished.value
                if key is None:
                    return result
                answer = self._elements[key] = result
                continue
            if (answer := self._elements.get(request)) is None:
                stack.append((request, self._element(*request)))

    def _at(self, op: str, dtype: DType, buffer: Buffer | None, place: Dim | Index, *args: Term, **more: Any) -> Term:
        """A term that addresses `buffer` at `place`, which is an index or a flat offset."""
        index = place if isinstance(place, tuple) else None
        offset = dims.dot(place, buffer.strides if buffer else ()) if isinstance(place, tuple) else place
        computed = tuple(symbol for symbol in self._computed if symbol in dims.symbols(offset))
        positions = (self._computed[symbol] for symbol in computed)
        return self._term(op, dtype, *args, *positions, address=Address(buffer, offset, computed, index), **more)

    def _number(self, dim: Dim) -> Term:
        if isinstance(dim, int):
            return self._term("constant", INT64, detail=INT64.type(dim))
        return self._at("position", INT64, None, dim)

    def _variable(self, length: Dim, index: Index) -> Symbol:
        symbols = dims.symbols(*index)
        taken = symbols.union(*(self._computed[symbol].free for symbol in symbols if symbol in self._computed))
        return indexing.loop_variable(length, taken)

    def _store(self, node: Node | None, result: Value, target: Buffer, index: Index) -> _Recipe:
        if node is None:
            return self._at("store", result.dtype, target, index, (yield result, index))
        if node.op in SCANS:
            axis = indexing.reduced_axis(node)
            variable = self._variable(node.inputs[0].shape[axis], index)
            index = indexing.replaced(index, axis, variable.dim)
            element = yield node.inputs[0], index
            offset = target.size if node.op == "flatnonzero" else index
            return self._at(node.op, result.dtype, target, offset, element, variable=variable)
        element = yield node.inputs[1], index
        if node.op != "scatter":
            index = indexing.window(node, index)
        else:
            index = yield from self._picked(node, index)
        mode = None if node.attrs.get("mode", "set") == "set" else node.attrs["mode"]
        return self._at("store", result.dtype, target, index, element, detail=mode)

    def _element(self, value: Value, index: Index) -> _Recipe:
        if value.constant is not None and value.size == 1:
            return self._term("constant", value.dtype, detail=value.constant.flat[0])
        if buffer := self._stored.get(value):
            return self._at("load", value.dtype, buffer, index)
        node = value.node
        assert node
        if node.op == "new_stack":
            # Only an array without elements is read from an empty stack.
            return self._term("constant", value.dtype, detail=value.dtype.type(0))
        if node.op in ("arange", "size"):
            return self._number(index[0] if index else node.attrs["dim"])
        if node.op in VIEWS:
            return (yield node.inputs[0], indexing.through_view(node, index))
        if node.op in ELEMENTWISE:
            args = []
            for operand in node.inputs:
                args.append((yield operand, index if operand.shape else ()))
            known = [dim for arg in args if (dim := _as_dim(arg)) is not None]
            if node.op in _POLYNOMIAL and len(known) == 2 and dims.symbols(*known):
                return self._number(_POLYNOMIAL[node.op](*known))
            return args[0] if node.op == "copy" else self._term(node.op, value.dtype, *args)
        if node.op in REDUCING:
            return (yield from self._reduction(node, index))
        if node.op == "gather":
            picked = yield from self._picked(node, index)
            return (yield node.inputs[0], picked)
        return (yield from self._concatenation(node, index))

    def _reduction(self, node: Node, index: Index) -> _Recipe:
        (x,), axis, dtype = node.inputs, indexing.reduced_axis(node), node.output.dtype
        length = x.shape[axis]
        if indexing.is_short_reduction(length) and not node.op.startswith("arg"):
            total = self._term("constant", dtype, detail=identity(node.op, dtype))
            for i in range(dims.evaluate(length, {})):
                element = yield x, indexing.inserted(index, axis, i)
                # Starting from 0.0 matters: as in NumPy, a sum of negative zeros is positive.
                total = (
                    self._term(combiner(node.op, dtype), dtype, total, element) if i or node.op == "sum" else element
                )
            return total
        variable = self._variable(length, index)
        self._reducing.append(variable)
        element = yield x, indexing.inserted(index, axis, variable.dim)
        self._reducing.pop()
        if node.op == "sum" and (narrow := _narrower_for_sum(element, length)):
            total = self._term("sum", narrow, self._term("astype", narrow, element.args[0]), variable=variable)
            return self._term("astype", dtype, total)
        return self._term(node.op, dtype, element, variable=variable)

    def _picked(self, node: Node, index: Index) -> Generator[tuple[Value, Index], Term, Index]:
        """The element that a gather reads, or a scatter writes."""
        is_gather, axis = node.op == "gather", node.attrs["axis"]
        source, indices = node.inputs[0], node.inputs[1 if is_gather else 2 :]
        rank, picked = indices[0].ndim, []
        for operand, size in zip(indices, source.shape[axis:]):
            given = yield operand, index[axis : axis + rank]
            # Indices made from `arange` are as good as a slice, but a scatter's may repeat, and so must stay in order.
            dim = _as_dim(given) if is_gather else None
            if dim is not None and dims.proves(dim, 0) and dims.proves(size - 1, dim):
                picked.append(dim)
                continue
            negative = self._term("less", BOOL, given, self._number(0))
            wrapped = self._term("where", INT64, negative, self._term("add", INT64, given, self._number(size)), given)
            picked.append(self._clamped(given if _is_natural(given) else wrapped, size))
        return (*index[:axis], *picked, *index[axis + rank :])

    def _clamped(self, position: Term, size: Dim) -> Dim:
        """A computed position, kept inside its array whatever the data hold."""
        if position.op != "astype" or not dims.proves(size - 1, _largest(position.args[0].dtype)):
            # Without its sign, a negative position is a huge one.
            ends = (self._term("astype", _UINT64, end) for end in (position, self._number(dims.maximum(size - 1, 0))))
            position = self._term("astype", INT64, self._term("minimum", _UINT64, *ends))
        symbol = indexing.computed_position(position.order, size)
        self._computed[symbol] = position
        return symbol.dim

    def _concatenation(self, node: Node, index: Index) -> _Recipe:
        axis = node.attrs["axis"]
        position, candidates = index[axis], []
        for part, (start, end) in zip(node.inputs, indexing.parts(node)):
            if dims.proves(position, end):
                continue
            candidates.append((part, start, end))
            if dims.proves(end - 1, position):
                break
            self._cut_if_possible(position, end)
        part, start, end = candidates.pop()
        if not candidates:
            return (yield part, indexing.replaced(index, axis, position - start))
        # Read every part that may hold the element, and choose.
        result = yield part, indexing.replaced(index, axis, self._clamped(self._number(position - start), end - start))
        for part, start, end in reversed(candidates):
            inside = self._clamped(self._number(position - start), end - start)
            element = yield part, indexing.replaced(index, axis, inside)
            chosen = self._term("less", BOOL, self._number(position), self._number(end))
            result = self._term("where", element.dtype, chosen, element, result)
        return result

    def _cut_if_possible(self, position: Dim, boundary: Dim) -> None:
        found = indexing.unit_step(position)
        if found and found[0] in self._cuttable and found[0] not in self._reducing:
            variable, step, rest = found
            point = boundary - rest if step == 1 else rest - boundary + 1
            extent = indexing.extent(variable)
            if dims.proves(point, 0) and dims.proves(extent, point) and point not in (0, extent):
                raise _Straddles(variable, point)
