"""Graphs and arguments that cover every primitive and dtype, for testing any back end against the interpreter.

    @pytest.mark.parametrize("case", cases(), ids=lambda case: case.id)
    def test_primitive(case):
        check(case, compile_graph(case.graph))

Left out, since NumPy's own answer depends on the processor: the sign of a NaN, and casts of floats that do not fit
the integer type.
"""

import functools
import itertools
import zlib
from typing import NamedTuple

import numpy as np

from tracer.ir import Graph, dims, run, verify
from tracer.ir.builder import Builder
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, DTYPES, FLOAT64, INT64, TensorType
from tracer.ir.primitives.elementwise import UFUNC_KINDS
from tracer.ir.primitives.structure import SCATTER_MODES

ELEMENTARY = frozenset(
    {"power", "hypot", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin"}
    | {"arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"}
)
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


def _random(*keys):
    return np.random.default_rng(zlib.crc32(repr(keys).encode()))


def _sample(dtype, shape, random):
    return np.asarray(random.choice(special_values(dtype), shape))


def _dtypes(kinds="biuf"):
    return [dtype for dtype in DTYPES.values() if dtype.kind in kinds]


def _unary_case(op, dtype, tolerance):
    values = np.concatenate([special_values(dtype), spread_values(dtype, 2000, _random(op, dtype))])
    graph = build(lambda b, x, s: [b.emit(op, x), b.emit(op, s)], (dtype, (N,)), (dtype, ()))
    singles = [(np.array([value]), np.array(value)) for value in special_values(dtype)]
    return Case(f"{op}-{dtype}", graph, [(values, values[0, ...]), (values[:0], values[0, ...]), *singles], tolerance)


def _binary_case(op, dtype, tolerance):
    """Every pair of special values: in arrays, with one side a scalar, and with one side a constant."""
    special, random = special_values(dtype), _random(op, dtype)
    constants = [value for value in special if value in (0, 1, -1, 3, 0.5, -7, 39, special[-1]) or value != value]

    def function(b, x, y, s):
        pairs = [(x, y), (x, s), (s, y), (s, s)]
        pairs += [pair for c in map(b.constant, constants) for pair in ((x, c), (c, y))]
        return [b.emit(op, *pair) for pair in pairs]

    grid = [np.concatenate([a.ravel(), spread_values(dtype, 500, random)]) for a in np.meshgrid(special, special)]
    arguments = [(*grid, special[0, ...]), (special[:0], special[:0], special[0, ...])]
    arguments += [(special, special[::-1].copy(), np.array(value)) for value in special]
    return Case(f"{op}-{dtype}", build(function, (dtype, (N,)), (dtype, (N,)), (dtype, ())), arguments, tolerance)


def _ufunc_cases():
    for op, kinds in UFUNC_KINDS.items():
        for dtype in _dtypes(kinds):
            make = _unary_case if getattr(np, op).nin == 1 else _binary_case
            yield make(op, dtype, FUNCTION if op in ELEMENTARY else EXACT)


def _where_case(dtype):
    special = special_values(dtype)

    def function(b, c, x, y, flag):
        constants = [b.constant(value) for value in special if value in (0, 1)]
        pairs = [(x, y), *((x, k) for k in constants), *((k, y) for k in constants), *itertools.pairwise(constants)]
        return [b.emit("copy", x), *(b.emit("where", test, *pair) for pair in pairs for test in (c, flag))]

    grid = [a.ravel() for a in np.meshgrid([False, True], special, special)]
    arguments = [(*grid, np.array(True)), (*grid, np.array(False)), (*(a[:0] for a in grid), np.array(True))]
    graph = build(function, (BOOL, (N,)), (dtype, (N,)), (dtype, (N,)), (BOOL, ()))
    return Case(f"where-{dtype}", graph, arguments)


def _astype_case(source, target):
    values = np.concatenate([special_values(source), spread_values(source, 500, _random(source, target))])
    if source.kind == "f" and target.kind in "iu":
        values = values[[np.iinfo(target).min <= value <= np.iinfo(target).max for value in values.tolist()]]
    elif source.kind == target.kind == "f" and target.itemsize < source.itemsize:
        # Next to the points halfway between two float16 values, rounding twice goes wrong.
        halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(source)
        ties = np.append((halves[1:] + halves[:-1]) / 2, source.type(65520))
        values = np.concatenate([values, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    graph = build(lambda b, x: [b.emit("astype", x, dtype=target)], (source, (N,)))
    return Case(f"astype-{source}-{target}", graph, [(values,), (values[:1],), (values[:0],)])


def _rounding_case(dtype):
    """Each operation rounds, whatever moves the elements between them."""

    def function(b, x, y):
        order, flag = b.emit("arange", size=N), b.emit("less", b.size(0), b.size(N))
        moves = [
            lambda v: v,
            lambda v: b.emit("where", b.emit("less", x, y), v, y),
            lambda v: b.reshape(v, (N, 1)),
            lambda v: b.broadcast_to(v, (2, N)),
            lambda v: b.transpose(b.reshape(v, (1, N)), (1, 0)),
            lambda v: b.emit("concatenate", v, v, axis=0),
            lambda v: b.emit("slice", v, starts=(N - 1,), steps=(-1,), shape=(N,)),
            lambda v: b.emit("gather", v, order, axis=0),
            lambda v: b.emit("scatter", v, v, order, axis=0, mode="set"),
            lambda v: b.node("cond", flag, regions=[region(lambda _: [v]), region(lambda _: [x])]).output,
        ]
        # Each move gets a product of its own, so that nothing else keeps the rounded value in use.
        moved = [move(b.emit("multiply", x, b.constant(1.1 + n, dtype))) for n, move in enumerate(moves)]
        results = [b.emit("multiply", value, value) for value in moved]
        total = b.emit("add", b.emit("multiply", x, y), x)
        return [*results, b.emit("subtract", b.emit("add", x, y), x), b.astype(total, FLOAT64)]

    arguments = [tuple(spread_values(dtype, 500, _random(dtype, side)) for side in "xy")]
    return Case(f"rounding-{dtype}", build(function, (dtype, (N,)), (dtype, (N,))), arguments)


_BOXES = [(2, 3, 4), (1, 1, 1), (3, 1, 37), (19, 2, 1), (0, 2, 3), (2, 0, 3), (2, 3, 0), (0, 0, 0)]


def _exact_terms(dtype, shape, random, op):
    """Floats whose sums and products are exact in any order, or integers that wrap."""
    if dtype.kind != "f":
        return spread_values(dtype, int(np.prod(shape)), random).reshape(shape) | dtype.type(op == "prod")
    if op == "prod":
        return random.choice([1, -1, 2, 0.5], shape, p=[0.46, 0.46, 0.04, 0.04]).astype(dtype)
    return random.integers(-4, 5, shape).astype(dtype)


def _reduction_case(op, dtype):
    random = _random(op, dtype)
    every_axes = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    graph = build(lambda b, x: [b.emit(op, x, axes=axes) for axes in every_axes], (dtype, (N, M, K)))
    arrays = [_exact_terms(dtype, shape, random, op) for shape in _BOXES]
    if op in ("max", "min"):
        arrays += [_sample(dtype, shape, random) for shape in _BOXES[:4] * 2]
        arrays += [np.full((2, 2, 9), value) for value in special_values(dtype)]
    elif dtype.kind == "f":
        arrays += [random.choice([1, 1, -0.0, np.inf, -np.inf, np.nan], (2, 3, 2)).astype(dtype) for _ in range(4)]
        arrays += [np.full(shape, -0.0, dtype) for shape in _BOXES[:3]]
    return Case(f"{op}-{dtype}", graph, [(x,) for x in arrays], ANY_ZERO if op in ("max", "min") else EXACT)


def _along_axis_case(op, dtype):
    random = _random(op, dtype)
    arrays = [_sample(dtype, shape, random) for shape in _BOXES * 2]
    arrays += [_exact_terms(dtype, shape, random, "prod") for shape in _BOXES[:4]]
    arrays += [random.uniform(0, 2, shape).astype(dtype) for shape in _BOXES[:4]]
    for axis in range(3):
        graph = build(lambda b, x, axis=axis: [b.emit(op, x, axis=axis)], (dtype, (N, M, K)))
        yield Case(f"{op}-{dtype}-axis{axis}", graph, [(x,) for x in arrays if x.shape[axis] or op.startswith("cum")])


def _matmul_case(dtype):
    batch = Symbol("batch").dim

    def function(b, x, y, xs, ys):
        wide_x, wide_y = b.broadcast_to(x, xs.shape), b.broadcast_to(y, ys.shape)
        return [b.emit("matmul", *pair) for pair in ((x, y), (xs, ys), (xs, wide_y), (wide_x, ys), (wide_x, wide_y))]

    graph = build(function, (dtype, (N, K)), (dtype, (K, M)), (dtype, (batch, N, K)), (dtype, (batch, K, M)))
    random = _random("matmul", dtype)
    arguments = [
        tuple(_exact_terms(dtype, shape, random, "sum") for shape in ((n, k), (k, m), (count, n, k), (count, k, m)))
        for n, m, k in _BOXES
        for count in (0, 1, 2)
    ]
    return Case(f"matmul-{dtype}", graph, arguments, ANY_ZERO)


def _view_case(dtype):
    def function(b, x, s):
        column = b.reshape(x, (N * M, 1))
        wide, row = b.broadcast_to(column, (2, N * M, 3)), b.broadcast_to(s, (2, N * M, 3))
        return [
            *(column, wide, row, b.emit("equal", wide, row), b.emit("equal", row, row), b.transpose(wide, (2, 0, 1))),
            *(b.reshape(x, (M, N)), b.reshape(b.reshape(s, (1, 1)), ()), b.broadcast_to(s, (0, 2))),
            *(b.reshape(b.broadcast_to(s, (0, 2)), (N, 0)), b.constant(special_values(dtype))),
            *(b.emit("concatenate", x, x, x, axis=axis) for axis in (0, 1)),
            b.emit("concatenate", b.broadcast_to(s, (N, 0)), x, b.broadcast_to(s, (N, 2)), axis=1),
        ]

    random = _random("view", dtype)
    arguments = [(_sample(dtype, shape[:2], random), _sample(dtype, (), random)) for shape in _BOXES]
    return Case(f"views-{dtype}", build(function, (dtype, (N, M)), (dtype, ())), arguments)


def _window_case(dtype):
    def windows(n):
        inner = dims.maximum(n - 2, 0)
        ends = [(0, 1, n), (1, 1, inner), (0, 1, n // 2), (n // 2, 1, n - n // 2), (0, 2, (n + 1) // 2), (5, 1, 0)]
        return [*ends, (n - 1, -1, n), (n - 2, -1, inner), (n - 1, -3, (n + 2) // 3), (-1, -1, 0)]

    def function(b, x, y):
        results = []
        columns = windows(M)
        for rows, cols in [*zip(windows(N), columns[3:] + columns[:3]), *((w, columns[0]) for w in windows(N))]:
            starts, steps, shape = zip(rows, cols)
            part = b.emit("slice", y, starts=starts, steps=steps, shape=shape)
            results += [part, b.emit("update_slice", x, part, starts=starts, steps=steps)]
        return results

    random = _random("window", dtype)
    shapes = [(7, 8), (1, 1), (2, 3), (0, 4), (4, 0)]
    arguments = [(_sample(dtype, shape, random), _sample(dtype, shape, random)) for shape in shapes]
    return Case(f"slices-{dtype}", build(function, (dtype, (N, M)), (dtype, (N, M))), arguments)


def _indexing_case(mode, dtype):
    """Gathers from `y` at some places, with many duplicates, and scatters that onto `x` at others."""

    def function(b, x, y, i, j, s):
        results = []
        tall = [b.reshape(index, (K, 1)) for index in (i, j)]
        for axis, reads, writes in [
            *((axis, [i], [j]) for axis in (0, 1)),
            (0, [i, j], [j, i]),
            (0, [s], [s]),
            (0, [s, s], [s, s]),
            (1, tall[:1], tall[1:]),
        ]:
            part = b.emit("gather", y, *reads, axis=axis)
            results += [b.emit("scatter", x, part, *writes, axis=axis, mode=mode)] + [part] * (mode == "set")
        cubes = [b.transpose(b.broadcast_to(value, (N, 3, 4)), (1, 0, 2)) for value in (x, y)]
        flipped = [b.transpose(cube, (1, 0, 2)) for cube in cubes]
        for (into, source), axis, reads in [(cubes, 0, [i]), (cubes, 2, [i]), (flipped, 1, [i, j])]:
            part = b.emit("gather", source, *reads, axis=axis)
            results += [b.emit("scatter", into, part, *reads[::-1], axis=axis, mode=mode)] + [part] * (mode == "set")
        return results

    def with_rows(b, x, y, i, j, s, _):
        return function(b, x, y, i, j, s)

    random = _random(mode, dtype)
    arguments = [
        (values((3, 4)), values((3, 4)), *random.integers(-3, 3, (2, count)), np.array(-2), np.zeros(rows, bool))
        for values in (lambda shape: _sample(dtype, shape, random), lambda s: random.uniform(0, 2, s).astype(dtype))
        for count, rows in [(9, 2), (1, 1), (0, 2), (4, 0), (3, 3)]
    ]
    graph = build(with_rows, (dtype, (3, 4)), (dtype, (3, 4)), (INT64, (K,)), (INT64, (K,)), (INT64, ()), (BOOL, (N,)))
    return Case(f"scatter-{mode}-{dtype}", graph, arguments, ANY_ZERO if mode in ("maximum", "minimum") else EXACT)


def _size_case():
    shift, count = Symbol("shift", None), Symbol("count", 0, N)

    def function(b, mask, s):
        b.emit("bind", s, defines=shift)
        t = shift.dim
        sizes = [t // 3, t % 3, 2 * N * N - t + 1, -t, N // (2 * t + 1), t // (N + 1), dims.minimum(t, N), (N + 1) // 2]
        places = b.emit("flatnonzero", mask, defines=count)
        ranges = [b.emit("arange", size=size) for size in (0, 3, N, count.dim, dims.maximum(t, 0))]
        return [places, *ranges, *(b.emit("size", dim=size) for size in [*sizes, count.dim, 5])]

    masks = [np.array(bits, bool) for bits in ([], [0], [1], [1, 0, 0, 1, 1])]
    arguments = [(mask, np.array(value)) for mask in masks for value in (-7, -1, 0, 4)]
    return Case("sizes", build(function, (BOOL, (N,)), (INT64, ())), arguments)


def _control_case(dtype):
    row, column = Symbol("row", 0, N - 1), Symbol("column", 0, N - 1)

    def function(b, x, flag):
        zero, one = b.constant(0, INT64), b.constant(1, INT64)

        def backwards(r, y):
            return r.emit("slice", y, starts=(N - 1,), steps=(-1,), shape=(N,))

        def yes(r):
            r.node("assert", flag, error="ValueError", message="ran in the branch not taken")
            return [backwards(r, x), x, one]

        def while_body(r, steps, y, _):
            steps = r.emit("add", steps, one)
            return [r.emit("less", steps, r.size(N)), steps, backwards(r, y), y]

        def inner(r, total):
            r.node("assert", r.emit("less", r.size(column.dim), r.size(row.dim)), error="IndexError", message="late")
            return [r.emit("add", total, r.size(row.dim * column.dim))]

        def for_body(r, y, total, previous):
            prefix = r.slice_axis(x, 0, 0, row.dim)
            y = r.emit("update_slice", y, prefix, starts=(N - row.dim,), steps=(1,))
            total = r.node("for", total, regions=[region(inner, total)], count=row.dim, defines=column).output
            return [y, r.emit("add", total, previous), r.size(row.dim)]

        return [
            *b.node("cond", flag, regions=[region(yes), region(lambda r: [x, x, r.size(N)])]).outputs,
            *b.node("while", flag, zero, x, x, regions=[region(while_body, zero, x, x)]).outputs,
            *b.node("for", x, zero, zero, regions=[region(for_body, x, zero, zero)], count=N, defines=row).outputs,
        ]

    random = _random("control", dtype)
    arguments = [(_sample(dtype, size, random), np.array(flag)) for size in (0, 1, 5) for flag in (False, True)]
    return Case(f"control-{dtype}", build(function, (dtype, (N,)), (BOOL, ())), arguments)


def _appending_case(dtype):
    """Lists: a row for each step of a `for`, only some elements, and a triangle of elements from nested loops."""
    row, column, kept = Symbol("row", 0, N - 1), Symbol("column", 0, N - 1), Symbol("kept", 0, N)
    place, filled, total = Symbol("place", 0, N - 1), Symbol("filled"), Symbol("total")

    def function(b, x, wanted):
        empty, zero, one = b.emit("new_stack", dtype=dtype), b.constant(0, INT64), b.constant(1, INT64)

        def for_body(r, rows, some, count, triangle, length):
            def append(r):
                r.emit("bind", count, defines=place)
                return [r.emit("push", some, line, start=place.dim * M), r.emit("add", count, one)]

            def inner(r, triangle):
                return [
                    r.emit("push", triangle, r.slice_axis(x, 0, column.dim, 1), start=(filled.dim + column.dim) * M)
                ]

            line, flag = r.slice_axis(x, 0, row.dim, 1), r.reshape(r.slice_axis(wanted, 0, row.dim, 1), ())
            chosen = r.node("cond", flag, regions=[region(append), region(lambda _: [some, count])])
            r.emit("bind", length, defines=filled)
            loop = r.node("for", triangle, regions=[region(inner, triangle)], count=row.dim, defines=column)
            rows = r.emit("push", rows, line, start=row.dim * M)
            return [rows, *chosen.outputs, loop.output, r.size(filled.dim + row.dim)]

        carried = empty, empty, zero, empty, zero
        loop = b.node("for", *carried, regions=[region(for_body, *carried)], count=N, defines=row)
        rows, some, count, triangle, length = loop.outputs
        b.emit("bind", count, defines=kept)
        b.emit("bind", length, defines=total)
        reads = [
            (rows, (N, M)),
            (rows, (N // 2, M)),
            (some, (kept.dim, M)),
            (triangle, (total.dim * M,)),
            (empty, (0,)),
        ]
        return [b.emit("read_stack", stack, shape=shape) for stack, shape in reads]

    random = _random("appending", dtype)
    arguments = [
        (_sample(dtype, shape, random), random.random(shape[0]) < share)
        for shape in [(0, 2), (1, 1), (3, 0), (5, 3), (40, 7)]
        for share in (0, 0.5, 1)
    ]
    return Case(f"stack-appending-{dtype}", build(function, (dtype, (N, M)), (BOOL, (N,))), arguments)


def _swapping_case(dtype):
    """Two stacks that trade places, and stacks that are read after a later push onto them."""
    step = Symbol("step", 0, N - 1)

    def function(b, x, y, s):
        empty = b.emit("new_stack", dtype=dtype)
        first, second = (b.emit("push", empty, value, start=0) for value in (x, y))

        def body(r, left, right, _):
            pushed = r.emit("push", left, r.slice_axis(y, 0, 0, N - step.dim), start=step.dim)
            return [right, pushed, r.emit("read_stack", left, shape=(N,))]

        loop = b.node("for", first, second, x, regions=[region(body, first, second, x)], count=N, defines=step)
        longer, other = b.emit("push", first, s, start=N), b.emit("push", first, y, start=N // 2)
        reads = [(stack, (N,)) for stack in (*loop.outputs[:2], first, second)]
        reads += [(longer, (N + 1,)), (other, (N // 2 + N,)), (longer, ())]
        return [loop.outputs[2], *(b.emit("read_stack", stack, shape=shape) for stack, shape in reads)]

    random = _random("swapping", dtype)
    arguments = [tuple(_sample(dtype, shape, random) for shape in (size, size, ())) for size in (0, 1, 2, 5, 8)]
    return Case(f"stack-swapping-{dtype}", build(function, (dtype, (N,)), (dtype, (N,)), (dtype, ())), arguments)


def _resizing_case(dtype):
    """`while len(y) < 50: y = concatenate([y[::-1], s, y])`, and then `y[:3] if flag else y`."""
    now, grown, last = Symbol("now"), Symbol("grown"), Symbol("last")

    def function(b, x, s, flag):
        def packed(r, y):
            return [r.emit("push", r.emit("new_stack", dtype=dtype), y, start=0), r.size(y.size)]

        def unpacked(r, stack, size, symbol):
            r.emit("bind", size, defines=symbol)
            return r.emit("read_stack", stack, shape=(symbol.dim,))

        def body(r, stack, size):
            y = unpacked(r, stack, size, now)
            backwards = r.emit("slice", y, starts=(now.dim - 1,), steps=(-1,), shape=y.shape)
            stack, size = packed(r, r.emit("concatenate", backwards, s, y, axis=0))
            return [r.emit("less", size, r.size(50)), stack, size]

        start = packed(b, x)
        loop = b.node("while", b.emit("less", start[1], b.size(50)), *start, regions=[region(body, *start)])
        y = unpacked(b, *loop.outputs, grown)
        branches = [region(lambda r: packed(r, r.slice_axis(y, 0, 0, 3))), region(lambda _: loop.outputs)]
        return [y, unpacked(b, *b.node("cond", flag, regions=branches).outputs, last)]

    random = _random("resizing", dtype)
    arguments = [
        (_sample(dtype, size, random), _sample(dtype, 1, random), np.array(flag))
        for size in (0, 1, 7, 60)
        for flag in (False, True)
    ]
    return Case(f"stack-resizing-{dtype}", build(function, (dtype, (N,)), (dtype, (1,)), (BOOL, ())), arguments)


def _multiply_add_case(dtype):
    """The products are exact, so it does not matter whether they are rounded."""
    values = np.array([0, -0.0, 1, -1.5, 3, 0.25, np.inf, -np.inf, np.nan], dtype)

    def function(b, x, y, z, s):
        fused = [b.emit("multiply_add", *operands) for operands in ((x, y, z), (x, s, z), (s, s, z), (s, s, s))]
        return [*fused, b.emit("scale", x, y), b.emit("scale", s, y)]

    grid = [a.ravel() for a in np.meshgrid(values, values, values)]
    arguments = [(*grid, np.array(value)) for value in values[:4]]
    return Case(f"multiply_add-{dtype}", build(function, *[(dtype, (N,))] * 3, (dtype, ())), arguments)


def _sorting_case(dtype):
    def function(b, x, kth):
        results = [b.emit(op, x, axis=axis, kind="stable") for op in ("sort", "argsort") for axis in (0, 1)]
        # Of a partition, only the element at the given position is the same everywhere.
        longer = b.emit("concatenate", x, b.broadcast_to(b.constant(1, dtype), (N, 2)), axis=1)
        order = b.emit("argpartition", longer, kth, axis=1)
        picked = b.emit(
            "gather", longer, b.emit("arange", size=N), b.reshape(b.slice_axis(order, 1, 1, 1), (N,)), axis=0
        )
        return [*results, picked, b.slice_axis(b.emit("partition", longer, kth, axis=1), 1, 1, 1)]

    random = _random("sorting", dtype)
    shapes = (3, 70), (40, 2), (1, 1), (0, 3), (2, 0)
    arguments = [(_sample(dtype, shape, random), np.array([1])) for shape in shapes]
    return Case(f"sorting-{dtype}", build(function, (dtype, (N, M)), (INT64, (1,))), arguments, ANY_ZERO)


def _elimination_cases():
    random, tolerance = _random("elimination"), Tolerance(64, 1e-13, zero_signs=False)

    def solving(b, a, right):
        shared = b.node("solve", b.emit("sum", b.reshape(a, (K, 1, N, N)), axes=(0,)), right).outputs
        results = [*b.node("solve", a, right).outputs, b.emit("det", a), *b.node("slogdet", a).outputs]
        return [*results, b.emit("where", shared[1], shared[0], b.constant(0.0))]

    def factoring(b, a):
        pairs = [b.node("cholesky", a, triangle=triangle).outputs for triangle in ("lower", "upper")]
        return [x for factor, flag in pairs for x in (b.emit("where", flag, factor, b.constant(0.0)), flag)]

    def failing(b, a):
        return [b.node("solve", a, a).outputs[1], b.emit("det", a), *b.node("slogdet", a).outputs]

    sizes = (2, 5, 3), (1, 1, 1), (3, 2, 1), (2, 0, 2), (2, 3, 0), (1, 9, 2)
    strong = [random.uniform(-1, 1, (k, n, n)) + n * np.eye(n) for k, n, _ in sizes]
    systems = [(a[:, ::-1].copy(), random.normal(size=size)) for a, size in zip(strong, sizes)]
    stack = FLOAT64, (K, N, N)
    yield Case("solve", build(solving, stack, (FLOAT64, (K, N, M))), systems, tolerance)
    singular = [np.zeros((1, 3, 3)), np.array([[[1.0, 2], [2, 4]], [[0, 1], [1, 0]]]), np.zeros((0, 2, 2))]
    yield Case("singular", build(failing, stack), [(a,) for a in singular], tolerance)
    yield Case("cholesky", build(factoring, stack), [(a,) for a in strong + singular], tolerance)


def _fourier_case(dtype):
    def function(b, z):
        x, results = b.reshape(b.slice_axis(z, 2, 0, 1), (N, M)), []
        for axis, norm in ((0, "backward"), (1, "ortho"), (1, "forward")):
            results += [b.emit(op, z, axis=axis, norm=norm) for op in ("fft", "ifft")]
            results.append(b.emit("rfft", x, axis=axis, norm=norm))
            results.append(b.emit("irfft", results[-1], axis=axis, norm=norm, size=x.shape[axis]))
        return [*results, b.emit("ifft", b.slice_axis(z, 2, 1, 1), axis=0, norm="backward")]

    random = _random("fourier", dtype)
    arguments = [
        (random.normal(size=(*shape, 2)).astype(dtype),) for shape in ((8, 7), (1, 2), (6, 16), (0, 4), (3, 0))
    ]
    tolerance = Tolerance(4, 32 * float(np.finfo(dtype).eps), zero_signs=False)
    return Case(f"fourier-{dtype}", build(function, (dtype, (N, M, 2))), arguments, tolerance)


def _convolution_case(dtype):
    """Small integers, so that the order of a sum does not matter."""
    steps = {"strides": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}

    def function(b, x, weight):
        y = b.emit("convolve", x, weight, **steps)
        back = b.emit("convolve_to_input", y, weight, space=x.shape[2:], **steps)
        return [y, back, b.emit("convolve_to_weight", x, y, window=weight.shape[2:], **steps)]

    random, width = _random("convolution", dtype), Symbol("width", 1).dim
    shapes = (2, 4, 6, 5), (0, 4, 6, 2), (9, 4, 6, 1)
    arguments = [tuple(random.integers(-3, 4, s).astype(dtype) for s in (shape, (6, 2, 3, 2))) for shape in shapes]
    graph = build(function, (dtype, (N, 4, 6, width)), (dtype, (6, 2, 3, 2)))
    return Case(f"convolution-{dtype}", graph, arguments, ANY_ZERO)


def _pooling_case(dtype):
    steps = {"window": (3, 2), "strides": (2, 2), "before": (1, 0), "after": (1, 1)}

    def function(b, x, special):
        means = [b.emit("average_pool", x, counts_padding=counts, **steps) for counts in (0, 1)]
        return [*means, b.emit("max_pool", special, **steps)]

    random = _random("pooling", dtype)
    values = np.array([np.nan, np.inf, 1, 2, *[-np.inf] * 8], dtype)
    shapes = (3, 2, 5, 3), (0, 2, 5, 3), (9, 2, 5, 3)
    arguments = [(random.integers(-9, 9, shape).astype(dtype), random.choice(values, shape)) for shape in shapes]
    graph = build(function, *[(dtype, (N, 2, 5, 3))] * 2)
    return Case(f"pooling-{dtype}", graph, arguments, Tolerance(1, zero_signs=False))


@functools.cache
def cases():
    numbers = _dtypes("iuf")
    found = [*_ufunc_cases(), _size_case(), *map(_rounding_case, _dtypes("f")), *map(_matmul_case, numbers)]
    for dtype in _dtypes():
        found += [make(dtype) for make in (_where_case, _view_case, _window_case, _control_case)]
        found += [make(dtype) for make in (_appending_case, _swapping_case, _resizing_case)]
        found += [_astype_case(dtype, target) for target in _dtypes()]
        found += [_indexing_case(mode, dtype) for mode in SCATTER_MODES if mode == "set" or dtype != BOOL]
        for op in ("max", "min", *(("sum", "prod") if dtype != BOOL else ())):
            found.append(_reduction_case(op, dtype))
        for op in ("argmax", "argmin", *(("cumsum", "cumprod") if dtype != BOOL else ())):
            found += _along_axis_case(op, dtype)
    found += [*map(_multiply_add_case, _dtypes("f")), *map(_sorting_case, _dtypes()), *_elimination_cases()]
    for make in (_fourier_case, _convolution_case, _pooling_case):
        found += [make(np.dtype(dtype)) for dtype in ("float32", "float64")]
    return found
