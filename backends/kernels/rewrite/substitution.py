"""Solves a triangular system by substitution. NumPy has no routine for that, and its `solve` would factor the matrix.

The rows are taken in blocks. One matrix product subtracts what the earlier blocks add, and that is most of the work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracer.backends.kernels.costs import Sizes
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.formulas import Formula
from tracer.ir.graph import Graph, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules, rewrite
from tracer.ir.splicing import NewSymbol, symbol_maker

_BLOCK, _FEWEST_ROWS = 24, 16


def substitute(graph: Graph, sizes: Sizes) -> Graph:
    def suits(node: Node) -> bool:
        a = node.inputs[0]
        return "triangle" in node.attrs and a.ndim == 2 and sizes(a.shape[0]) >= _FEWEST_ROWS

    if not any(node.op == "solve" and suits(node) for node in graph.walk()):
        return graph
    rules, new_symbol = Rules(), symbol_maker(graph)
    rules.on("solve")(lambda b, node: _by_substitution(b, node, new_symbol) if suits(node) else None)
    return rewrite(graph, rules)


def _by_substitution(b: Rewriter, node: Node, new_symbol: NewSymbol) -> Sequence[Value]:
    a, right = (Formula(b, value) for value in node.inputs)
    n = a.shape[0]

    def repeated(count: Dim, x: Formula, step: Callable[[Formula, Dim], Formula]) -> Formula:
        index = new_symbol("i", 0, count - 1)
        with b.region() as body:
            body.outputs = [step(Formula(b, b.input(x.value.type)), index.dim).value]
        return Formula(b, b.node("for", x.value, regions=[body], count=count, defines=index).output)

    def placed(start: Dim, count: Dim) -> tuple[Dim, Dim]:
        """Rows are counted in the order in which they are solved, which for an upper triangle is from the last."""
        return (start if node.attrs["triangle"] == "lower" else n - start - count), count

    def reduced(x: Formula, rows: tuple[Dim, Dim], known: tuple[Dim, Dim]) -> Formula:
        return x.part(0, *rows) - a.part(0, *rows).part(1, *known) @ x.part(0, *known)

    def by_rows(x: Formula, start: Dim, count: Dim) -> Formula:
        def solve_row(x: Formula, i: Dim) -> Formula:
            row = placed(start + i, 1)
            return x.written(0, row[0], reduced(x, row, placed(start, i)) / a.part(0, *row).part(1, *row))

        return repeated(count, x, solve_row)

    def solve_block(x: Formula, k: Dim) -> Formula:
        start, count = k * _BLOCK, dims.minimum(n - k * _BLOCK, _BLOCK)
        rows = placed(start, count)
        return by_rows(x.written(0, rows[0], reduced(x, rows, placed(0, start))), start, count)

    x = by_rows(right, 0, n) if right.shape[1] == 1 else repeated((n + (_BLOCK - 1)) // _BLOCK, right, solve_block)
    index = b.emit("arange", size=n)
    return [x.value, a.op("gather", index, index, axis=0).equals(0).op("max", axes=(0,)).op("invert").value]
