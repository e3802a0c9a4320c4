"""Graphs and arguments that cover every primitive and dtype, for testing any back end against the interpreter.

    @pytest.mark.parametrize("case", cases(), ids=lambda case: case.id)
    def test_primitive(case):
        check(case, compile_graph(case.graph))

Left out, since NumPy's own answer depends on the processor: the sign of a NaN, and casts of floats that do not fit
the integer type.
"""

import functools
import itertools

import numpy as np
from graph_cases import (
    ANY_ZERO,
    EXACT,
    FUNCTION,
    Case,
    K,
    M,
    N,
    Tolerance,
    build,
    region,
    seeded,
    special_sample,
    special_values,
    spread_values,
)
from region_cases import appending_case, control_case, replacing_case, resizing_case, swapping_case

from tracer.ir import dims
from tracer.ir.dims import Symbol
from tracer.ir.graph import BOOL, DTYPES, FLOAT64, INT64
from tracer.ir.primitives.elementwise import UFUNC_KINDS
from tracer.ir.primitives.structure import SCATTER_MODES

ELEMENTARY = frozenset(
    {"power", "hypot", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "arcsin"}
    | {"arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"}
)


def _dtypes(kinds="biuf"):
    return [dtype for dtype in DTYPES.values() if dtype.kind in kinds]


def _unary_case(op, dtype, tolerance):
    values = np.concatenate([special_values(dtype), spread_values(dtype, 2000, seeded(op, dtype))])
    graph = build(lambda b, x, s: [b.emit(op, x), b.emit(op, s)], (dtype, (N,)), (dtype, ()))
    singles = [(np.array([value]), np.array(value)) for value in special_values(dtype)]
    return Case(f"{op}-{dtype}", graph, [(values, values[0, ...]), (values[:0], values[0, ...]), *singles], tolerance)


def _binary_case(op, dtype, tolerance):
    """Every pair of special values: in arrays, with one side a scalar, and with one side a constant."""
    special, random = special_values(dtype), seeded(op, dtype)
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
    values = np.concatenate([special_values(source), spread_values(source, 500, seeded(source, target))])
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

    arguments = [tuple(spread_values(dtype, 500, seeded(dtype, side)) for side in "xy")]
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
    random = seeded(op, dtype)
    every_axes = [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)]
    graph = build(lambda b, x: [b.emit(op, x, axes=axes) for axes in every_axes], (dtype, (N, M, K)))
    arrays = [_exact_terms(dtype, shape, random, op) for shape in _BOXES]
    if op in ("max", "min"):
        arrays += [special_sample(dtype, shape, random) for shape in _BOXES[:4] * 2]
        arrays += [np.full((2, 2, 9), value) for value in special_values(dtype)]
    elif dtype.kind == "f":
        arrays += [random.choice([1, 1, -0.0, np.inf, -np.inf, np.nan], (2, 3, 2)).astype(dtype) for _ in range(4)]
        arrays += [np.full(shape, -0.0, dtype) for shape in _BOXES[:3]]
    return Case(f"{op}-{dtype}", graph, [(x,) for x in arrays], ANY_ZERO if op in ("max", "min") else EXACT)


def _along_axis_case(op, dtype):
    random = seeded(op, dtype)
    arrays = [special_sample(dtype, shape, random) for shape in _BOXES * 2]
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
    random = seeded("matmul", dtype)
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

    random = seeded("view", dtype)
    arguments = [(special_sample(dtype, shape[:2], random), special_sample(dtype, (), random)) for shape in _BOXES]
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

    random = seeded("window", dtype)
    shapes = [(7, 8), (1, 1), (2, 3), (0, 4), (4, 0)]
    arguments = [(special_sample(dtype, shape, random), special_sample(dtype, shape, random)) for shape in shapes]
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

    random = seeded(mode, dtype)
    arguments = [
        (values((3, 4)), values((3, 4)), *random.integers(-3, 3, (2, count)), np.array(-2), np.zeros(rows, bool))
        for values in (
            lambda shape: special_sample(dtype, shape, random),
            lambda s: random.uniform(0, 2, s).astype(dtype),
        )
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


def _multiply_add_case(dtype):
    """The products are exact, so it does not matter whether they are rounded."""
    values = np.array([0, -0.0, 1, -1.5, 3, 0.25, np.inf, -np.inf, np.nan], dtype)

    def function(b, x, y, z, s):
        fused = [b.emit("multiply_add", *operands) for operands in ((x, y, z), (x, s, z), (s, s, z), (s, s, s))]
        return [*fused, b.emit("scale", x, y), b.emit("scale", s, y)]

    grid = [a.ravel() for a in np.meshgrid(values, values, values)]
    arguments = [(*grid, np.array(value)) for value in values[:4]]
    return Case(f"multiply_add-{dtype}", build(function, *[(dtype, (N,))] * 3, (dtype, ())), arguments)


def _bits_case(dtype):
    word = np.dtype(f"u{dtype.itemsize}")
    words = np.concatenate([special_values(dtype).view(word), spread_values(word, 2000, seeded("bits", dtype))])
    return Case(f"from_bits-{dtype}", build(lambda b, x: [b.emit("from_bits", x)], (word, (N,))), [(words,)])


def _searching_case(dtype):
    def function(b, table, short, keys):
        return [b.emit("searchsorted", x, keys, side=side) for x in (table, short) for side in ("left", "right")]

    values = np.concatenate([special_values(dtype), spread_values(dtype, 300, seeded("search", dtype))])
    table, short = np.sort(values[::2]), np.sort(np.resize(values, 5))
    arguments = [
        (table[:count], short, keys) for count in (0, 1, None) for keys in (values, np.sort(values), values[:0])
    ]
    return Case(f"searchsorted-{dtype}", build(function, (dtype, (N,)), (dtype, (5,)), (dtype, (M,))), arguments)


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

    random = seeded("sorting", dtype)
    shapes = (3, 70), (40, 2), (1, 1), (0, 3), (2, 0)
    arguments = [(special_sample(dtype, shape, random), np.array([1])) for shape in shapes]
    return Case(f"sorting-{dtype}", build(function, (dtype, (N, M)), (INT64, (1,))), arguments, ANY_ZERO)


def _elimination_cases():
    random, tolerance = seeded("elimination"), Tolerance(64, 1e-13, zero_signs=False)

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

    random = seeded("fourier", dtype)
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

    random, width = seeded("convolution", dtype), Symbol("width", 1).dim
    shapes = (2, 4, 6, 5), (0, 4, 6, 2), (9, 4, 6, 1)
    arguments = [tuple(random.integers(-3, 4, s).astype(dtype) for s in (shape, (6, 2, 3, 2))) for shape in shapes]
    graph = build(function, (dtype, (N, 4, 6, width)), (dtype, (6, 2, 3, 2)))
    return Case(f"convolution-{dtype}", graph, arguments, ANY_ZERO)


def _pooling_case(dtype):
    steps = {"window": (3, 2), "strides": (2, 2), "before": (1, 0), "after": (1, 1)}

    def function(b, x, special):
        means = [b.emit("average_pool", x, counts_padding=counts, **steps) for counts in (0, 1)]
        return [*means, b.emit("max_pool", special, **steps)]

    random = seeded("pooling", dtype)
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
        found += [make(dtype) for make in (_where_case, _view_case, _window_case, control_case)]
        found += [make(dtype) for make in (appending_case, swapping_case, resizing_case, replacing_case)]
        found += [_astype_case(dtype, target) for target in _dtypes()]
        found += [_indexing_case(mode, dtype) for mode in SCATTER_MODES if mode == "set" or dtype != BOOL]
        for op in ("max", "min", *(("sum", "prod") if dtype != BOOL else ())):
            found.append(_reduction_case(op, dtype))
        for op in ("argmax", "argmin", *(("cumsum", "cumprod") if dtype != BOOL else ())):
            found += _along_axis_case(op, dtype)
    found += [*map(_multiply_add_case, _dtypes("f")), *map(_sorting_case, _dtypes()), *_elimination_cases()]
    found += [*map(_bits_case, _dtypes("f")), *map(_searching_case, _dtypes())]
    for make in (_fourier_case, _convolution_case, _pooling_case):
        found += [make(np.dtype(dtype)) for dtype in ("float32", "float64")]
    return found
