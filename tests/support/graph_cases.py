"""Building small graphs and their arguments, and checking a back end against the interpreter on them."""

import zlib
from typing import NamedTuple

import numpy as np

from tracer.ir import Graph, dims, run, verify
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, FLOAT64, TensorType

N, M, K = Symbol("n").dim, Symbol("m").dim, Symbol("k").dim


class Tolerance(NamedTuple):
    """For floats: an error of `ulps` units in the last place plus `absolute`. Other dtypes are always exact."""

    ulps: float = 0
    absolute: float = 0
    zero_signs: bool = True


EXACT = Tolerance()
# 4 ULP from the true value for the back end, and as many for NumPy.
FUNCTION = Tolerance(ulps=8)
# Which of two zeros is the larger depends on the order in which they are met.
ANY_ZERO = Tolerance(zero_signs=False)


class Case(NamedTuple):
    id: str
    graph: Graph
    arguments: list[tuple[np.ndarray, ...]]
    tolerance: Tolerance = EXACT


def assert_matches(actual, expected, tolerance=EXACT, label=""):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    same = actual == expected
    if expected.dtype.kind == "f":
        with np.errstate(all="ignore"):
            step = np.spacing(np.minimum(abs(expected), np.finfo(expected.dtype).max * 0.75)).astype(FLOAT64)
            error = abs(actual.astype(FLOAT64) - expected)
            same |= np.isfinite(expected) & (error <= tolerance.ulps * step + tolerance.absolute)
        if tolerance.zero_signs:
            same &= ~((actual == 0) & (expected == 0) & (np.signbit(actual) != np.signbit(expected)))
        same |= np.isnan(actual) & np.isnan(expected)
    wrong = np.flatnonzero(~same)
    assert not wrong.size, (
        f"{label}: {wrong.size} differ, at {wrong[:5]}: {actual.flat[wrong[:5]].tolist()} "
        f"for {expected.flat[wrong[:5]].tolist()}"
    )


def check(case, function):
    """`function` maps a list of arrays to a list of arrays, as `case.graph` should."""
    for number, arguments in enumerate(case.arguments):
        expected = run(case.graph, *arguments)
        actual = function([argument.copy() for argument in arguments])
        assert len(actual) == len(expected)
        for position, (result, wanted) in enumerate(zip(actual, expected)):
            label = f"{case.id}, arguments {number}, output {position} ({case.graph.outputs[position].op})"
            assert_matches(np.asarray(result), wanted, case.tolerance, label)


def build(function, *types):
    """The graph of `function(builder, *inputs)`, which returns a list of values. A type is (dtype, shape)."""
    builder = Builder()
    inputs = [builder.input(TensorType(np.dtype(dtype), shape)) for dtype, shape in types]
    builder.graph.outputs = list(function(builder, *inputs))
    verify(builder.graph)
    return builder.graph


def region(function, *carried):
    builder = Builder()
    builder.graph.outputs = list(function(builder, *(builder.input(value.type) for value in carried)))
    return builder.graph


def specialized(case, arguments, as_constants=False):
    """`case` with the sizes of `arguments` fixed, or their values too. It must have no regions or computed sizes."""
    sizes = {symbol: arguments[position].shape[axis] for symbol, (position, axis) in case.graph.input_symbols().items()}

    def fixed(attr):
        if isinstance(attr, tuple):
            return tuple(map(fixed, attr))
        return dims.substitute(attr, sizes) if isinstance(attr, dims.Expr) else attr

    def function(b, *inputs):
        values = dict(zip(case.graph.inputs, map(b.constant, arguments) if as_constants else inputs))
        for node in case.graph.nodes:
            attrs = {name: fixed(attr) for name, attr in node.attrs.items()}
            values.update(zip(node.outputs, b.node(node.op, *map(values.get, node.inputs), **attrs).outputs))
        return map(values.get, case.graph.outputs)

    return case._replace(graph=build(function, *((x.dtype, x.shape) for x in arguments)), arguments=[arguments])


def special_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 39, info.bits - 1, info.bits, 100, 2**31, 2**31 + 5, 2**32 - 1, 2**53 + 1, 2**63]
        values = {*sizes, *(-size for size in sizes), info.min, info.min + 1, info.max - 1, info.max}
        return np.array(sorted(value for value in values if info.min <= value <= info.max), dtype)
    info = np.finfo(dtype)
    ordinary = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 8, 1000, np.pi / 2, np.pi, np.inf]
    sizes = np.array([*ordinary, info.smallest_subnormal, info.tiny, info.eps, 1 - info.epsneg, info.max], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def spread_values(dtype, count, random):
    """Values of every magnitude."""
    if dtype == BOOL:
        return random.random(count) < 0.5
    if dtype.kind in "iu":
        bits = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, endpoint=True)
        return bits >> random.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    info = np.finfo(dtype)
    overflow = np.log(float(info.max))
    sizes = [
        2 ** random.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count),
        2 ** random.uniform(-12, min(60, info.maxexp - 1), count),
        random.uniform(0, 2, count),
        1 + random.uniform(-1, 1, count) ** 9,
        random.uniform(0, overflow * 1.2, count),
        overflow + random.uniform(-1, 1, count),
    ]
    return (np.choose(random.integers(0, len(sizes), count), sizes) * random.choice([-1, 1], count)).astype(dtype)


def seeded(*keys):
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def special_sample(dtype, shape, random):
    return np.asarray(random.choice(special_values(dtype), shape))
