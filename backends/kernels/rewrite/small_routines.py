"""Sorts of short rows and solutions of tiny systems, as elementwise operations.

A call into Python costs more than these do. Written out, they also take a row or a matrix in each vector lane.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from tracer.ir.graph import Node, Value
from tracer.ir.passes.engine import Rewriter, Rules

_LONGEST_ROW, _LARGEST_MATRIX, _MOST_COLUMNS = 25, 4, 8
# With a pivot this much smaller than a matrix's largest element, rounding decides whether it is singular.
_TINY_PIVOT = 1e-7
# A native file has no LAPACK, and the loop of standard operators that takes its place is far slower.
_LARGEST_WITHOUT_LAPACK = 8
# In a whole graph. Each routine is hundreds of operations to compile, and an unrolled loop may hold hundreds of them.
_MOST_OPERATIONS = 4000


def add_rules(rules: Rules, has_lapack: bool) -> None:
    ways: dict[str, Callable[[Rewriter, Node], Value | Sequence[Value] | None]] = {
        "sort": _sort_by_network,
        "solve": functools.partial(_solve_by_elimination, has_lapack=has_lapack),
        "det": _determinant_by_elimination if has_lapack else _determinant_by_logarithms,
    }
    left = _MOST_OPERATIONS

    @rules.on(*ways)
    def write_out(b: Rewriter, node: Node) -> Value | Sequence[Value] | None:
        nonlocal left
        if left <= 0:
            return None
        before, results = len(b.graph.nodes), ways[node.op](b, node)
        left -= len(b.graph.nodes) - before
        return results


def _comparisons(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange: the pairs to put in order, one after another."""
    top = 1 << (count - 1).bit_length() - 1
    for bit in (top >> n for n in range(top.bit_length())):
        merged, wanted, distance = top, 0, bit
        while True:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == wanted)
            if merged == bit:
                break
            merged, wanted, distance = merged >> 1, bit, merged - bit


def _sort_by_network(b: Rewriter, node: Node) -> Value | None:
    x, axis = node.inputs[0], node.attrs["axis"]
    count, is_float = x.shape[axis], x.dtype.kind == "f"
    # Zeros of both signs would show that a network is not stable.
    if (
        not isinstance(count, int)
        or not 1 < count <= _LONGEST_ROW
        or (is_float and node.attrs.get("kind") != "quicksort")
    ):
        return None
    items = [b.slice_axis(x, axis, n, 1) for n in range(count)]
    for i, j in _comparisons(count):
        is_swapped = b.emit("less", items[j], items[i])
        if is_float:
            is_swapped = b.emit("bitwise_or", is_swapped, b.emit("isnan", items[i]))
        items[i], items[j] = _exchanged(b, is_swapped, items[i], items[j])
    return b.emit("concatenate", *items, axis=axis)


def _exchanged(b: Rewriter, condition: Value, first: Value, second: Value) -> tuple[Value, Value]:
    return b.emit("where", condition, second, first), b.emit("where", condition, first, second)


def _rows(b: Rewriter, x: Value) -> list[list[Value]]:
    rows = (b.slice_axis(x, x.ndim - 2, i, 1) for i in range(x.shape[-2]))  # type: ignore[arg-type]
    return [[b.slice_axis(row, x.ndim - 1, j, 1) for j in range(x.shape[-1])] for row in rows]  # type: ignore[arg-type]


def _eliminate(b: Rewriter, rows: list[list[Value]]) -> tuple[list[Value], Value]:
    """Makes the rows triangular in place, with partial pivoting.

    Returns the condition of each exchange of rows, and whether all pivots were far enough from zero to trust.
    """
    size, exchanges = len(rows), []
    magnitudes = [b.emit("absolute", element) for row in rows for element in row[:size]]
    least = b.emit(
        "multiply", functools.reduce(functools.partial(b.emit, "maximum"), magnitudes), b.constant(_TINY_PIVOT)
    )
    # Far from one, a product on the way could overflow where LAPACK's does not.
    tests = [b.emit("greater", least, b.constant(1e-60)), b.emit("less", least, b.constant(1e60))]
    for k, pivot_row in enumerate(rows):
        for row in rows[k + 1 :]:
            exchanges.append(b.emit("greater", b.emit("absolute", row[k]), b.emit("absolute", pivot_row[k])))
            for j in range(k, len(row)):
                pivot_row[j], row[j] = _exchanged(b, exchanges[-1], pivot_row[j], row[j])
        tests.append(b.emit("greater", b.emit("absolute", pivot_row[k]), least))
        for row in rows[k + 1 :]:
            factor = b.emit("divide", row[k], pivot_row[k])
            row[k + 1 :] = [
                b.emit("subtract", x, b.emit("multiply", factor, y)) for x, y in zip(row[k + 1 :], pivot_row[k + 1 :])
            ]
    return exchanges, functools.reduce(functools.partial(b.emit, "bitwise_and"), tests)


def _is_tiny(size: object, most: int) -> bool:
    return isinstance(size, int) and 0 < size <= most


def _unless_unclear(b: Rewriter, node: Node, is_clear: Value, results: Sequence[Value]) -> Sequence[Value]:
    """Gives `results` if `is_clear` holds for every matrix, and otherwise calls LAPACK after all."""
    are_clear = b.emit("min", is_clear, axes=tuple(range(is_clear.ndim)))
    return b.branch(are_clear, lambda: results, lambda: b.node(node.op, *node.inputs).outputs)


def _solve_by_elimination(b: Rewriter, node: Node, has_lapack: bool) -> Sequence[Value] | None:
    a, right = node.inputs
    largest = _LARGEST_MATRIX if has_lapack else _LARGEST_WITHOUT_LAPACK
    if not _is_tiny(a.shape[-1], largest) or not _is_tiny(right.shape[-1], _MOST_COLUMNS):
        return None
    matrices = b.broadcast_to(a, (*right.shape[:-2], *a.shape[-2:]))
    rows = [own + given for own, given in zip(_rows(b, matrices), _rows(b, right))]
    size, (_, is_clear) = len(rows), _eliminate(b, rows)
    for k, j in itertools.product(reversed(range(size)), range(size, len(rows[0]))):
        for later in range(k + 1, size):
            rows[k][j] = b.emit("subtract", rows[k][j], b.emit("multiply", rows[k][later], rows[later][j]))
        rows[k][j] = b.emit("divide", rows[k][j], rows[k][k])
        # An infinity turns into NaNs wherever the order of the operations takes it.
        is_finite = b.emit("less", b.emit("absolute", rows[k][j]), b.constant(float("inf")))
        is_clear = b.emit("bitwise_and", is_clear, is_finite)
    solution = b.emit(
        "concatenate", *(b.emit("concatenate", *row[size:], axis=a.ndim - 1) for row in rows), axis=a.ndim - 2
    )
    if has_lapack:
        return _unless_unclear(b, node, is_clear, [solution, b.constant(True)])
    is_singular = _has_zero_pivot(b, rows)
    return [solution, b.emit("invert", b.emit("max", is_singular, axes=tuple(range(is_singular.ndim))))]


def _has_zero_pivot(b: Rewriter, rows: list[list[Value]]) -> Value:
    zeros = (b.emit("equal", row[k], b.constant(0.0)) for k, row in enumerate(rows))
    return functools.reduce(functools.partial(b.emit, "bitwise_or"), zeros)


def _determinant_by_logarithms(b: Rewriter, node: Node) -> Value | None:
    """As in NumPy, since a partial product may overflow."""
    if not _is_tiny(node.inputs[0].shape[-1], _LARGEST_WITHOUT_LAPACK):
        return None
    exchanges, _ = _eliminate(b, rows := _rows(b, node.inputs[0]))
    pivots = [row[k] for k, row in enumerate(rows)]
    flips = [*exchanges, *(b.emit("signbit", x) for x in pivots)]
    logarithms = (b.emit("log", b.emit("absolute", x)) for x in pivots)
    size = b.emit("exp", functools.reduce(functools.partial(b.emit, "add"), logarithms))
    is_negative = functools.reduce(functools.partial(b.emit, "bitwise_xor"), flips)
    signed = b.emit("where", is_negative, b.emit("negative", size), size)
    return b.reshape(b.emit("where", _has_zero_pivot(b, rows), b.constant(0.0), signed), node.output.shape)


def _determinant_by_elimination(b: Rewriter, node: Node) -> Sequence[Value] | None:
    if not _is_tiny(node.inputs[0].shape[-1], _LARGEST_MATRIX):
        return None
    exchanges, is_clear = _eliminate(b, rows := _rows(b, node.inputs[0]))
    product = functools.reduce(functools.partial(b.emit, "multiply"), (row[k] for k, row in enumerate(rows)))
    for is_exchanged in exchanges:
        product = b.emit("where", is_exchanged, b.emit("negative", product), product)
    return _unless_unclear(b, node, is_clear, [b.reshape(product, node.output.shape)])
