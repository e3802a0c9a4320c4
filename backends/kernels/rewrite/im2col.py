"""Rewrites convolutions as matrix products of their patches, and pooling as reductions.

A large batch is made the innermost axis: whatever the strides and the size of an image, every copy then moves whole
vectors. What lies between two convolutions keeps that layout.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.formulas import Formula, apply, placed
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.primitives import ELEMENTWISE, family
from tracer.ir.primitives.convolutions import Ints
from tracer.ir.transforms.pooling import clamped, counting, divisors

_WINDOWS = family("window")
_FEWEST_INNERMOST = 8
# With this many columns for each row of an image, each row has a product of its own, which stays in the cache.
_FEWEST_COLUMNS = 256


def expand_windows(graph: Graph, sizes: Sizes) -> Graph:
    if _WINDOWS.isdisjoint(graph.op_counts()):
        return graph
    rules, expansion = Rules(), _Expansion(sizes)
    rules.on(*_WINDOWS)(expansion.expand)
    rules.on(*ELEMENTWISE)(expansion.keep_layout)
    rules.on("sum")(expansion.sum_in_layout)
    return rewrite(graph, rules)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class _Layout:
    """The order in which a convolution with a result of `shape` stores its axes, and how they form matrices."""

    def __init__(self, shape: Shape, groups: int, sizes: Sizes) -> None:
        space, self._shape, self._groups = range(2, len(shape)), shape, groups
        self.is_batch_last = sizes(shape[0]) >= _FEWEST_INNERMOST
        has_long_rows = sizes(shape[0] * dims.product(shape[3:])) >= max(_FEWEST_COLUMNS, 2 * sizes(shape[1]))
        self._stacked = [2] if self.is_batch_last and has_long_rows else []
        self._columns = [*space[len(self._stacked) :], 0] if self.is_batch_last else [0, *space]
        self.order = [*self._stacked, 1, *self._columns]
        self.stack = (*(shape[axis] for axis in self._stacked), groups)

    def _with_taps(self, taps: int) -> list[int]:
        """The order of the axes for an array of patches, which has the axes of a window after its channels."""
        stacked, columns = ([axis + taps * (axis > 1) for axis in axes] for axes in (self._stacked, self._columns))
        return [*stacked, *range(1, 2 + taps), *columns]

    def matrices(self, x: Formula) -> Formula:
        taps = x.ndim - len(self._shape)
        rows = dims.product(x.shape[1 : 2 + taps]) // self._groups
        columns = dims.product(self._shape[axis] for axis in self._columns)
        return x.transpose(self._with_taps(taps)).op("copy").reshape((*self.stack, rows, columns))

    def array(self, matrices: Formula, rows: Shape) -> Formula:
        """Undoes `matrices`."""
        shape, order = (self._shape[0], *rows, *self._shape[2:]), self._with_taps(len(rows) - 1)
        return matrices.reshape([shape[axis] for axis in order]).transpose(_inverse(order))

    def weights(self, weight: Formula) -> Formula:
        matrix = (weight.shape[0] // self._groups, dims.product(weight.shape[1:]))
        return weight.reshape((self._groups, *matrix)).spread((*self.stack, *matrix))


class _Expansion:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        # The values that are transposes of an array in a layout of ours: that array, and its order of axes.
        self._laid_out: dict[Value, tuple[Value, list[int]]] = {}
        # What the backward pass shares with the forward one, by the region that computed it.
        self._stored: dict[tuple[Any, ...], Formula] = {}

    def expand(self, b: Rewriter, node: Node) -> Value:
        operands, shape = [Formula(b, x) for x in node.inputs], node.output.shape
        if any(0 in x.shape for x in node.inputs):
            return operands[0].filled(0, shape).value
        result: Formula = getattr(self, f"_{node.op}")(shape, *operands, **node.attrs)
        return result.value

    def keep_layout(self, b: Rewriter, node: Node) -> Value | None:
        order = next((self._laid_out[x][1] for x in node.inputs if x in self._laid_out), None)
        if order is None:
            return None
        operands = (self._in_order(Formula(b, x), order).value if x.shape else x for x in node.inputs)
        return self._from_order(Formula(b, b.node(node.op, *operands, **node.attrs).output), order).value

    def sum_in_layout(self, b: Rewriter, node: Node) -> Value | None:
        if node.inputs[0] not in self._laid_out:
            return None
        source, order = self._laid_out[node.inputs[0]]
        kept = [axis for axis in order if axis not in node.attrs["axes"]]
        total = b.node("sum", source, axes=tuple(n for n, axis in enumerate(order) if axis not in kept)).output
        return b.transpose(total, [kept.index(axis) for axis in sorted(kept)])

    def _in_order(self, x: Formula, order: list[int]) -> Formula:
        source, own = self._laid_out.get(x.value, (x.value, sorted(order)))
        return Formula(x.b, source).transpose([own.index(axis) for axis in order])

    def _from_order(self, x: Formula, order: list[int]) -> Formula:
        """Transposes `x`, whose axes are in `order`, back to the usual order, and remembers its layout.

        With the batch last, `x` is stored first. Otherwise it would be fused into a reader that loops in the usual
        order, and computed with large strides.
        """
        if order == sorted(order):
            return x
        is_batch_last = order[-1] == 0
        result = (x.op("copy") if is_batch_last else x).transpose(_inverse(order))
        self._laid_out[result.value] = x.value, order
        return result

    def _columns(self, x: Formula, layout: _Layout, window: Shape, counts: Shape, **steps: Ints) -> Formula:
        key = (x.b.graph, x.value, *layout.order, *layout.stack, window, *sorted(steps.items()))
        if key not in self._stored:
            margins = [(0, 0, *steps["padding"])[axis] for axis in layout.order]
            whole = _padded(self._in_order(x, layout.order), margins, margins).op("copy")
            found = _patches(
                whole.transpose(_inverse(layout.order)), window, counts, steps["strides"], steps["dilation"]
            )
            self._stored[key] = layout.matrices(found)
        return self._stored[key]

    def _matrices(self, y: Formula, layout: _Layout) -> Formula:
        columns: Dim = dims.product(y.shape[axis] for axis in layout.order[len(layout.stack) :])
        return self._in_order(y, layout.order).reshape((*layout.stack, y.shape[1] // layout.stack[-1], columns))

    def _convolve(self, shape: Shape, x: Formula, weight: Formula, groups: int, **steps: Ints) -> Formula:
        layout = _Layout(shape, groups, self._sizes)
        product = layout.weights(weight) @ self._columns(x, layout, weight.shape[2:], shape[2:], **steps)
        return self._from_order(product.reshape([shape[axis] for axis in layout.order]), layout.order)

    def _convolve_to_weight(
        self, shape: Shape, x: Formula, y: Formula, window: Ints, groups: int, **steps: Ints
    ) -> Formula:
        layout = _Layout(y.shape, groups, self._sizes)
        parts = self._matrices(y, layout) @ self._columns(x, layout, window, y.shape[2:], **steps).T
        return parts.summed_to(parts.shape[-3:]).reshape(shape)

    def _convolve_to_input(
        self, shape: Shape, y: Formula, weight: Formula, space: Shape, groups: int, **steps: Ints
    ) -> Formula:
        layout, window = _Layout(y.shape, groups, self._sizes), weight.shape[2:]
        shares = layout.array(layout.weights(weight).T @ self._matrices(y, layout), (shape[1], *window))
        return self._from_order(_col2im(shares, space, layout.order, **steps), layout.order)

    def _pool(self, op: str, fill: float, shape: Shape, x: Formula, window: Ints, **steps: Ints) -> Formula:
        rank, order = len(window), self._laid_out.get(x.value, (x, [*range(x.ndim)]))[1]
        before, after = ([(0, 0, *steps[side])[axis] for axis in order] for side in ("before", "after"))
        whole = _padded(self._in_order(x, order), before, after, fill).transpose(_inverse(order))
        found = _patches(whole, window, shape[2:], steps["strides"], (1,) * rank)
        return self._from_order(_over_taps(op, found, order), order)

    def _max_pool(self, shape: Shape, x: Formula, **attrs: Ints) -> Formula:
        return self._pool("max", -math.inf, shape, x, **attrs)

    def _average_pool(self, shape: Shape, x: Formula, counts_padding: int, **attrs: Ints) -> Formula:
        count = math.prod(attrs["window"]) if counts_padding else divisors(x, x.shape[2:], **attrs)
        return self._pool("sum", 0, shape, x, **attrs) / count


def _padded(x: Formula, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Formula:
    """Pads `x` with `fill`. `before` and `after` have the number of elements for each axis."""
    for axis, (start, end) in enumerate(zip(before, after)):
        left, right = ([x.filled(fill, placed(x.shape, axis, count))] if count else [] for count in (start, end))
        parts = [*left, x, *right]
        x = parts[0].op("concatenate", *parts[1:], axis=axis) if left or right else x
    return x


def _patches(x: Formula, window: Shape, counts: Shape, strides: Ints, dilation: Ints) -> Formula:
    """The sliding windows of an array that is already padded. The axes are batch, channel, *window, *position."""
    # Indices as large as the result are never stored, so they become plain strides.
    along, rank = x.filled(0, (*x.shape[:2], *window, *counts)).positions, len(window)
    indices = (along(2 + axis) * dilation[axis] + along(2 + rank + axis) * strides[axis] for axis in range(rank))
    return x.op("gather", along(0), along(1), *indices, axis=0)


def _over_taps(op: str, x: Formula, order: list[int]) -> Formula:
    """Reduces the windows of an array like that of `_patches`. Its other axes end up in `order`."""
    rank = len(order) - 2
    turned = x.transpose([*(axis + rank * (axis > 1) for axis in order), *range(2, 2 + rank)])
    return turned.op(op, axes=tuple(range(len(order), x.ndim)))


def _col2im(shares: Formula, space: Shape, order: list[int], strides: Ints, padding: Ints, dilation: Ints) -> Formula:
    """Adds up, for each element of an image, its shares in all the patches that cover it (col2im).

    It gathers and does not scatter, so that threads and lanes never write to the same place.
    """
    b, rank = shares.b, len(space)
    taps, positions, conditions, lengths = [], [], [], []
    for axis, (size, stride, pad, gap) in enumerate(zip(space, strides, padding, dilation)):
        width, count = shares.shape[2 + axis], shares.shape[2 + rank + axis]
        place = counting(b, size, rank + axis, 2 * rank) + pad
        # Without dilation, only every so many taps can fall on one element.
        lengths.append(-(-width // stride) if gap == 1 else width)
        tap = counting(b, lengths[-1], axis, 2 * rank)
        tap = tap * stride + apply("remainder", place, stride) if gap == 1 else tap
        position = clamped(apply("floor_divide", place - tap * gap, stride), count)
        taps.append(clamped(tap, width))
        positions.append(position)
        conditions.append(taps[-1].equals(tap) & (position * stride + tap * gap).equals(place))
    found = shares.op("gather", *(index.spread((*lengths, *space)) for index in (*taps, *positions)), axis=2)
    is_real = conditions[0]
    for condition in conditions[1:]:
        is_real &= condition
    return _over_taps("sum", apply("where", is_real, found, 0), order)
