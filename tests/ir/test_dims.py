"""Symbolic sizes against plain integers. Kernels leave out bounds checks on the word of `proves`."""

import itertools
import operator
import random

import pytest

from tracer.ir import dims, parse
from tracer.ir.dims import Symbol

N, M, T = Symbol("n"), Symbol("m", 1), Symbol("t", None)
ROW, SMALL = Symbol("row", 0, N.dim - 1), Symbol("small", -2, 3)
PART = Symbol("part", ROW.dim // 2, dims.minimum(N.dim, M.dim + 2))
SYMBOLS = [N, M, T, SMALL, ROW, PART]
POINTS = [
    dict(zip(SYMBOLS, (n, m, t, small, row, part)))
    for n, m, t, small in itertools.product([0, 1, 2, 3, 8], [1, 2, 5], [-9, -1, 0, 1, 6], [-2, -1, 0, 3])
    for row in range(n)
    for part in range(row // 2, min(n, m + 2) + 1)
]
# Each operation on sizes, and on ints.
OPERATIONS = [(op, op) for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
OPERATIONS += [(dims.minimum, min), (dims.maximum, max)]


def expression(rng, points, depth):
    """A size, and its value at each point, computed without `dims`."""
    if not depth or rng.random() < 0.15:
        if rng.random() < 0.35:
            number = rng.choice([-3, -1, 0, 1, 2, 2, 3, 4, 6])
            return number, [number] * len(points)
        symbol = rng.choice(SYMBOLS)
        return symbol.dim, [point[symbol] for point in points]
    (left, lefts), (right, rights) = (expression(rng, points, depth - 1) for _ in range(2))
    symbolic, plain = rng.choice(OPERATIONS)
    if plain in (operator.floordiv, operator.mod) and 0 in rights:
        right, rights = dims.maximum(right, 1), [max(value, 1) for value in rights]
    return symbolic(left, right), list(map(plain, lefts, rights))


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions(seed):
    rng = random.Random(seed)
    points = rng.sample(POINTS, 150)
    for _ in range(60):
        (dim, values), (other, others) = (expression(rng, points, rng.randint(1, 3)) for _ in range(2))
        code = compile(dims.as_python(dim, {symbol: symbol.name for symbol in SYMBOLS}), "size", "eval")
        assert [eval(code, {symbol.name: x for symbol, x in point.items()}) for point in points] == values, dim
        assert dims.lower_bound(dim) <= min(values) and max(values) <= dims.upper_bound(dim), dim
        assert not dims.proves(dim, other) or all(map(operator.ge, values, others)), (dim, other)
        for point, value in zip(points[:4], values):
            assert dims.evaluate(dim, point) == value, dim
            # Symbols that no bound mentions can be replaced by any expression of the same value.
            replaced = dims.substitute(dim, {T: M.dim + point[T] - point[M], SMALL: point[SMALL]})
            assert dims.evaluate(replaced, point) == value, dim


def test_text_keeps_the_value():
    rng = random.Random(0)
    points = rng.sample(POINTS, 150)
    header = "".join(
        f"symbol {s} = {'' if s.low is None else s.low} .. {s.high if s.high is not None else ''}\n" for s in SYMBOLS
    )
    binds = " ".join(f"%{symbol}: int64[] = bind(%x, defines={symbol})" for symbol in SYMBOLS)
    for _ in range(150):
        dim, values = expression(rng, points, 3)
        graph = parse(f'{header} graph "f"(%x: int64[]) {{ {binds} %y: int64[] = size(dim={dim}) return(%y) }}')
        assert [dims.evaluate(graph.nodes[-1].attrs["dim"], point) for point in points[:4]] == values[:4], dim


def test_what_indexing_needs_is_proved():
    n, m, row = N.dim, M.dim, ROW.dim
    column = Symbol("column", 0, m - 1).dim
    flat = row * m + column
    assert (flat // m, flat % m) == (row, column)
    assert dims.proves(n * m - 1, flat)
    assert dims.proves(n, n // 2 * 2) and dims.proves(2, T.dim % 3)
    assert dims.minimum(row, n) == row
    assert not dims.proves(n, 1)


def test_bounds_of_many_clipped_sizes_are_found_without_trying_each_side_of_each():
    total = sum(dims.minimum(Symbol(f"n{number}").dim, number + 1) for number in range(60))
    assert (dims.lower_bound(total), dims.upper_bound(total)) == (0, sum(range(61)))


def test_misuse():
    with pytest.raises(TypeError, match="no truth value"):
        bool(N.dim)
    with pytest.raises(ValueError, match="no value"):
        dims.evaluate(N.dim + 1, {})
