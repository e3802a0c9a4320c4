"""Solves the triangular systems of gradients by substitution. NumPy's only routine, `solve`, would factor the matrix.

The rows are taken in blocks. One matrix product subtracts what the earlier blocks add, and that is most of the work.
A Cholesky factor beside such systems is found the same way: after a call of LAPACK its threads spin for a while, and
the products would run at half their speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.formulas import Formula, apply, branch
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.splicing import NewSymbol, symbol_maker

_FEWEST_SOLVED, _FEWEST_FACTORED = 16, 128
# A block is a multiple of the rows of a product's tile.
_TILE = 12
# With a pivot whose square is this much smaller than its element, rounding decides whether a matrix is definite.
_TINY_PIVOT = 1e-11
# The first of some rows, and their number.
_Rows: TypeAlias = tuple[Dim, Dim]


def substitute(graph: Graph, sizes: Sizes) -> Graph:
    def suits(node: Node) -> bool:
        a, fewest = node.inputs[0], _FEWEST_SOLVED if node.op == "solve" else _FEWEST_FACTORED
        return "triangle" in node.attrs and a.ndim == 2 and sizes(a.shape[0]) >= fewest

    if not any(node.op == "solve" and suits(node) for node in graph.walk()):
        return graph
    rules, new_symbol = Rules(), symbol_maker(graph)

    @rules.on("solve", "cholesky")
    def by_blocks_of_rows(b: Rewriter, node: Node) -> Sequence[Value] | None:
        if not suits(node):
            return None
        block = _TILE * max(1, round(2 * math.sqrt(sizes(node.inputs[0].shape[0])) / _TILE))
        return (_solution if node.op == "solve" else _factor)(b, node, new_symbol, block)

    return rewrite(graph, rules)


def _eliminated(
    x: Formula,
    new_symbol: NewSymbol,
    block: int | None,
    reduce: Callable[[Formula, _Rows, _Rows], Formula],
    finish: Callable[[Formula, Dim, _Rows], Formula],
) -> Formula:
    """`reduce(x, rows, done)` takes finished rows out of a block, and `finish(x, row, done)` out of one row."""
    b, n = x.b, x.shape[0]

    def repeated(count: Dim, x: Formula, step: Callable[[Formula, Dim], Formula]) -> Formula:
        index = new_symbol("i", 0, count - 1)
        with b.region() as body:
            body.outputs = [step(Formula(b, b.input(x.value.type)), index.dim).value]
        return Formula(b, b.node("for", x.value, regions=[body], count=count, defines=index).output)

    def by_rows(x: Formula, start: Dim, count: Dim) -> Formula:
        return repeated(count, x, lambda x, i: finish(x, start + i, (start, i)))

    def one_block(x: Formula, k: Dim, size: int) -> Formula:
        rows = k * size, dims.minimum(n - k * size, size)
        return by_rows(reduce(x, rows, (0, k * size)), *rows)

    return repeated((n + (block - 1)) // block, x, lambda x, k: one_block(x, k, block)) if block else by_rows(x, 0, n)


def _diagonal(a: Formula) -> Formula:
    index = a.b.emit("arange", size=a.shape[0])
    return a.op("gather", index, index, axis=0)


def _solution(b: Rewriter, node: Node, new_symbol: NewSymbol, block: int) -> Sequence[Value]:
    a, right = (Formula(b, value) for value in node.inputs)

    def placed(start: Dim, count: Dim) -> _Rows:
        """Rows are counted in the order in which they are solved, which for an upper triangle is from the last."""
        return (start if node.attrs["triangle"] == "lower" else a.shape[0] - start - count), count

    def rest(x: Formula, rows: _Rows, done: _Rows) -> Formula:
        return x.part(0, *rows) - a.part(0, *rows).part(1, *done) @ x.part(0, *done)

    def reduce(x: Formula, rows: _Rows, done: _Rows) -> Formula:
        return x.written(0, placed(*rows)[0], rest(x, placed(*rows), placed(*done)))

    def finish(x: Formula, position: Dim, done: _Rows) -> Formula:
        row = placed(position, 1)
        return x.written(0, row[0], rest(x, row, placed(*done)) / a.part(0, *row).part(1, *row))

    x = _eliminated(right, new_symbol, None if right.shape[1] == 1 else block, reduce, finish)
    return [x.value, _diagonal(a).equals(0).op("max", axes=(0,)).op("invert").value]


def _factor(b: Rewriter, node: Node, new_symbol: NewSymbol, block: int) -> Sequence[Value]:
    """Computes the upper factor, whose rows lie together in memory. Each is needed only from the diagonal on."""
    given, is_lower = Formula(b, node.inputs[0]), node.attrs["triangle"] == "lower"
    n = given.shape[0]

    def rest(x: Formula, rows: _Rows, done: _Rows) -> Formula:
        columns, above = (rows[0], n - rows[0]), x.part(0, *done)
        return x.part(0, *rows).part(1, *columns) - above.part(1, *rows).T @ above.part(1, *columns)

    def written(x: Formula, start: Dim, part: Formula) -> Formula:
        return x.op("update_slice", part, starts=(start, start), steps=(1, 1))

    def finish(x: Formula, position: Dim, done: _Rows) -> Formula:
        row = rest(x, (position, 1), done)
        return written(x, position, row / apply("sqrt", row.part(1, 0, 1)))

    a = given.T if is_lower else given
    x = _eliminated(a, new_symbol, block, lambda x, rows, done: written(x, rows[0], rest(x, rows, done)), finish)
    upper, pivots = apply("where", x.positions(0) > x.positions(1), 0, x), _diagonal(x)
    ours = [upper.T if is_lower else upper, Formula(b, b.constant(True))]
    is_clear = (pivots * pivots > _diagonal(given) * _TINY_PIVOT).op("min", axes=(0,))

    def by_lapack() -> list[Formula]:
        return [Formula(b, y) for y in b.node("cholesky", given.value, **node.attrs).outputs]

    return [y.value for y in branch(is_clear, lambda: ours, by_lapack)]
