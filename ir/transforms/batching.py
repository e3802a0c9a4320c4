"""Turns a graph for one example into one for a whole batch, which is the first axis of every batched value."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.dims import Dim, Shape, Symbol
from tracer.ir.formulas import Formula, apply
from tracer.ir.graph import Graph, Node, TensorType, Value
from tracer.ir.passes.analysis import free_variables
from tracer.ir.primitives import ELEMENTWISE, ROUTINES, family
from tracer.ir.splicing import NewSymbol, Splice, substituted

_ALONG_AXES = family("reduction") | family("search") | family("scan") | ROUTINES | {"concatenate"}
_UNCHANGED = ("stop_gradient", "factors", "to_pairs", "from_pairs")


def batch(
    b: Builder, graph: Graph, arguments: Sequence[Value], size: Dim, new_symbol: NewSymbol, shared: Sequence[bool]
) -> list[Value]:
    """The results of `graph` for each row of `arguments`. It may read the values and sizes of what `b` builds.

    The results marked `shared` are the same for all rows, and get no batch axis.
    A node that cannot take the whole batch at once, such as a loop whose length varies, runs for one row at a time.
    """
    batcher = _Batcher(b, size, new_symbol)
    batcher.batched.update(zip(graph.inputs, arguments))
    source = b.source
    batcher.run(graph.nodes, graph.outputs)
    b.source = source
    if any(is_shared and value in batcher.batched for value, is_shared in zip(graph.outputs, shared)):
        raise ValueError("a result whose out_axes is None depends on the row")
    return [(batcher.as_it_is if is_shared else batcher.whole)(y).value for y, is_shared in zip(graph.outputs, shared)]


def _has_effect(node: Node) -> bool:
    calls = (inner.attrs for inner in Graph(nodes=[node]).walk() if inner.op == "callback")
    return any(attrs.get("is_effect") or not attrs.get("borrows") for attrs in calls)


def _is_private(node: Node) -> bool:
    """Each row makes draws and lists of its own."""
    return any(inner.op in ("callback", "new_stack") for inner in Graph(nodes=[node]).walk())


def _one_by_one(nodes: Sequence[Node], start: int) -> int:
    """Where the nodes end that have to run row by row along with the one at `start`.

    A row's sizes and lists cannot leave its step, and all of its effects come before those of the next row.
    """
    end, taken, own, has_effect = start + 1, start, set[Symbol | Value](), False
    for position, node in enumerate(nodes[start:], start):
        values, symbols = free_variables([node])
        if not own.isdisjoint([*values, *symbols]) or (has_effect and _has_effect(node)):
            end = position + 1
        for each in nodes[taken:end]:
            own.update([each.defines] if each.defines else [], (y for y in each.outputs if y.type.is_stack))
            has_effect |= _has_effect(each)
        taken = end
    return end


class _Batcher:
    def __init__(self, b: Builder, size: Dim, new_symbol: NewSymbol) -> None:
        self._b, self._size, self._new_symbol = b, size, new_symbol
        self._shared = Splice(b, new_symbol)
        self.batched: dict[Value, Value] = {}

    def _shape(self, value: Value) -> Shape:
        return (self._size, *self._shared.type(value).shape)

    def whole(self, value: Value) -> Formula:
        """With the batch axis, even if it is the same in each row."""
        return Formula(self._b, self.batched.get(value) or self._shared.value(value)).spread(self._shape(value))

    def as_it_is(self, value: Value) -> Formula:
        return Formula(self._b, self.batched.get(value) or self._shared.value(value))

    def run(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        position = 0
        while position < len(nodes):
            node, end = nodes[position], position + 1
            self._b.source = node.source
            is_private = _is_private(node)
            if not is_private and self.batched.keys().isdisjoint(node.reads()):
                self._shared.node(node)
            elif not is_private and (results := self._at_once(node)) is not None:
                self.batched.update(zip(node.outputs, results))
            else:
                end = _one_by_one(nodes, position)
                later = {*outputs, *(value for node in nodes[end:] for value in node.reads())}
                self._row_by_row(nodes[position:end], later)
            position = end

    def _row_by_row(self, nodes: Sequence[Node], later: set[Value]) -> None:
        shared = self._same_for_all(nodes)
        b, kept = self._b, [y for node in nodes if node not in shared for y in node.outputs if y in later]
        if any(value.type.is_stack or dims.symbols(*value.shape) & {n.defines for n in nodes} for value in kept):
            raise ValueError("the size of a result depends on the data, so it would differ from row to row")
        initial = [b.broadcast_to(b.constant(0, value.dtype), self._shape(value)) for value in kept]
        row, splice = self._new_symbol("row", 0, self._size - 1), Splice(b, self._new_symbol, self._shared.sizes)
        with b.region() as body:
            filled = [Formula(b, b.input(value.type)) for value in initial]
            for value in free_variables(nodes)[0]:
                x = self.as_it_is(value)
                splice.values[value] = (
                    x.part(0, row.dim, 1).reshape(x.shape[1:]) if value in self.batched else x
                ).value
            results = [Formula(b, value) for value in splice.inline(Graph([], nodes, kept), [])]
            body.outputs = [x.written(0, row.dim, y.reshape((1, *y.shape))).value for x, y in zip(filled, results)]
        self.batched.update(zip(kept, b.node("for", *initial, regions=[body], count=self._size, defines=row).outputs))
        # Only now, since a check among the nodes may be what makes these safe.
        for node in shared:
            self._shared.node(node)

    def _same_for_all(self, nodes: Sequence[Node]) -> dict[Node, None]:
        shared: dict[Node, None] = {}
        varying: set[Value | Symbol | None] = set(self.batched)
        for node in nodes:
            if _is_private(node) or not varying.isdisjoint(itertools.chain(*free_variables([node]))):
                varying.update(node.outputs, [node.defines])
            else:
                shared[node] = None
        return shared

    def _at_once(self, node: Node) -> Sequence[Value] | None:
        attrs = {name: substituted(attr, self._shared.sizes) for name, attr in node.attrs.items()}
        if node.op in ELEMENTWISE:
            operands = (self._aligned(value, node.output.ndim) for value in node.inputs)
            result = self.whole(node.inputs[0]).op(node.op, **attrs) if attrs else apply(node.op, *operands)
            return [result.value]
        if node.op == "special":
            shape = self._shape(node.outputs[0])
            given = (self._aligned(value, len(shape) - 1) for value in node.inputs)
            return self._b.node(node.op, *((x.spread(shape) if x.shape else x).value for x in given), **attrs).outputs
        if node.op in _ALONG_AXES or node.op in _UNCHANGED:
            return self._along_axes(node, attrs)
        rule: Callable[..., Any] | None = getattr(self, f"_{node.op}", None)
        made = rule(node, *node.inputs, **attrs) if rule else None
        return [made.value] if isinstance(made, Formula) else made

    def _aligned(self, value: Value, rank: int) -> Formula:
        x = self.as_it_is(value)
        return x.reshape((self._size, *(1,) * (rank - value.ndim), *x.shape[1:])) if value in self.batched else x

    def _along_axes(self, node: Node, attrs: dict[str, Any]) -> Sequence[Value] | None:
        if node.op in ("partition", "argpartition"):
            return None
        if node.op == "searchsorted":
            table, keys = node.inputs
            given = self.as_it_is(table).value, self.whole(keys).value
            return None if table in self.batched else self._b.node(node.op, *given, **attrs).outputs
        attrs |= {"axis": attrs["axis"] + 1} if "axis" in attrs else {}
        attrs |= {"axes": tuple(axis + 1 for axis in attrs["axes"])} if "axes" in attrs else {}
        if node.op == "solve" and node.inputs[0] not in self.batched and node.inputs[0].ndim == 2:
            results = self._solve_together(*node.inputs, **attrs)
        else:
            results = self._b.node(node.op, *(self.whole(x).value for x in node.inputs), **attrs).outputs
        # Whether a factorization succeeded is told once for all matrices.
        return [self._b.broadcast_to(y, self._shape(old)) for y, old in zip(results, node.outputs)]

    def _solve_together(self, a: Value, right: Value, **attrs: Any) -> tuple[Value, ...]:
        """With one matrix for all rows, they are more columns of one system."""
        sides = self.whole(right).transpose([1, 0, 2])
        columns = sides.reshape((sides.shape[0], self._size * sides.shape[2]))
        x, is_regular = self._b.node("solve", self._shared.value(a), columns.value, **attrs).outputs
        return Formula(self._b, x).reshape(sides.shape).transpose([1, 0, 2]).value, is_regular

    def _assert(self, node: Node, condition: Value, **attrs: Any) -> Sequence[Value]:
        return self._b.node("assert", self.whole(condition).op("min", axes=(0,)).value, **attrs).outputs

    def _reshape(self, node: Node, x: Value, shape: Shape) -> Formula:
        return self.whole(x).reshape((self._size, *shape))

    def _broadcast_to(self, node: Node, x: Value, shape: Shape) -> Formula:
        return self._aligned(x, len(shape)).spread((self._size, *shape))

    def _transpose(self, node: Node, x: Value, axes: tuple[int, ...]) -> Formula:
        return self.whole(x).transpose([0, *(axis + 1 for axis in axes)])

    def _slice(self, node: Node, x: Value, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Formula:
        return self.whole(x).op("slice", starts=(0, *starts), steps=(1, *steps), shape=(self._size, *shape))

    def _update_slice(self, node: Node, x: Value, update: Value, starts: Shape, steps: tuple[int, ...]) -> Formula:
        return self.whole(x).op("update_slice", self.whole(update), starts=(0, *starts), steps=(1, *steps))

    def _matmul(self, node: Node, left: Value, right: Value) -> Formula:
        """Beside one matrix for all rows, the batch joins the rows of the other, for one large product."""
        x, y, shape = self.as_it_is(left), self.as_it_is(right), self._shape(node.output)
        if left.ndim > 2 or (left in self.batched and right in self.batched):
            return self.whole(left) @ self.whole(right)
        if left in self.batched:
            return (x.reshape((self._size * x.shape[1], x.shape[2])) @ y).reshape(shape)
        return (y.T.reshape((self._size * y.shape[2], y.shape[1])) @ x.T).reshape((self._size, shape[2], shape[1])).T

    def _over_windows(self, node: Node, x: Value, *weight: Value, **attrs: Any) -> Formula | None:
        """The rows are more examples, unless each has a weight of its own."""
        if not self.batched.keys().isdisjoint(weight):
            return None
        rows, examples, *rest = self._shape(x)
        joined = self.whole(x).reshape((rows * examples, *rest))
        return joined.op(node.op, *map(self.as_it_is, weight), **attrs).reshape(self._shape(node.output))

    _convolve = _convolve_to_input = _max_pool = _average_pool = _over_windows

    def _with_row_index(
        self, x: Value, indices: Sequence[Value], axis: int
    ) -> tuple[Formula, list[Formula], list[int]]:
        """`x` with the batch beside the indexed axes, an index for each of them, and the order of its axes."""
        order, given = [*range(1, axis + 1), 0, *range(axis + 1, x.ndim + 1)], [*map(self.whole, indices)]
        return self.whole(x).transpose(order), [given[0].positions(0), *given], order

    def _gather(self, node: Node, x: Value, *indices: Value, axis: int) -> Formula:
        if self.batched.keys().isdisjoint(indices):
            return self.whole(x).op("gather", *map(self.as_it_is, indices), axis=axis + 1)
        if x in self.batched:
            source, given, _ = self._with_row_index(x, indices, axis)
        else:
            source, given = self.as_it_is(x), [*map(self.whole, indices)]
        picked = source.op("gather", *given, axis=axis)
        return picked.transpose([axis, *range(axis), *range(axis + 1, picked.ndim)])

    def _scatter(self, node: Node, x: Value, update: Value, *indices: Value, axis: int, mode: str) -> Formula:
        if self.batched.keys().isdisjoint(indices):
            return self.whole(x).op(
                "scatter", self.whole(update), *map(self.as_it_is, indices), axis=axis + 1, mode=mode
            )
        target, given, order = self._with_row_index(x, indices, axis)
        turned = self.whole(update).transpose([*order[: axis + 1], *range(axis + 1, update.ndim + 1)])
        return target.op("scatter", turned, *given, axis=axis, mode=mode).transpose(
            [*map(order.index, range(x.ndim + 1))]
        )

    def _region(self, region: Graph) -> Graph:
        with self._b.region() as graph:
            self.batched.update((x, self._b.input(TensorType(x.dtype, self._shape(x)))) for x in region.inputs)
            self.run(region.nodes, region.outputs)
            graph.outputs = [self.whole(value).value for value in region.outputs]
        return graph

    def _cond(self, node: Node, condition: Value, **attrs: Any) -> Sequence[Value] | None:
        if condition in self.batched or any(value.type.is_stack for value in (*node.reads(), *node.outputs)):
            return None
        regions = [*map(self._region, node.regions)]
        return self._b.node("cond", self._shared.value(condition), regions=regions, **attrs).outputs

    def _for(self, node: Node, *initial: Value, count: Dim, defines: Symbol) -> Sequence[Value] | None:
        if any(value.type.is_stack for value in node.reads()):
            return None
        given, index = [self.whole(value).value for value in initial], self._shared.rename(defines)
        return self._b.node("for", *given, regions=[self._region(node.regions[0])], count=count, defines=index).outputs

    def _custom_gradient(self, node: Node, *operands: Value, **attrs: Any) -> Sequence[Value]:
        given = [self.whole(value).value for value in operands]
        return self._b.node(node.op, *given, regions=[self._region(node.regions[0])], **attrs).outputs
