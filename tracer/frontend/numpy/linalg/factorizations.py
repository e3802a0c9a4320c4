"""The functions of `np.linalg` that rest on LAPACK. On the CPU they are NumPy's own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, StandIn, call, implements
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import current, may_be_differentiated
from tracer.frontend.core.types import ArrayLike, Flag, Operand
from tracer.frontend.core.values import Tensor, Traced, TracedArray, TracedNumber, from_dim, new_array, result
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes, spread, spread_from
from tracer.frontend.numpy.basics.custom_gradients import with_gradient_of
from tracer.frontend.numpy.basics.folds import either
from tracer.frontend.numpy.basics.operands import NOT_GIVEN, array, as_dtype, tensor
from tracer.frontend.numpy.basics.outputs import c_order_if
from tracer.frontend.numpy.basics.routines import counted, is_exported, listed, run_routine, trimmed
from tracer.frontend.numpy.linalg import factors, spectra
from tracer.frontend.numpy.linalg.cofactors import determinant
from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, FLOAT64, INT64, Array, DType, TensorType, Value
from tracer.ir.primitives.routines import Gufunc

_SLOGDET_RESULT = type(np.linalg.slogdet(np.empty((0, 0))))


def _matrices(a: ArrayLike) -> TracedArray:
    x = array(a)
    if x.ndim < 2:
        raise LinAlgError(f"{x.ndim}-dimensional array given. Array must be at least two-dimensional")
    return x


def square(a: ArrayLike) -> TracedArray:
    x = _matrices(a)
    sizes.require_equal(x.dims[-2], x.dims[-1], LinAlgError("Last 2 dimensions of the array must be square"))
    return x


def _model(function: Callable[..., Any], operands: Sequence[Tensor]) -> Any:
    """Calls `function` on arrays of one element, to learn the dtypes of its results and the type of their tuple."""
    return function(*(np.ones((1,) * x.ndim, x.dtype) for x in operands))


def _types(model: object, shapes: Sequence[Shape]) -> list[tuple[DType, Shape]]:
    return [(as_dtype(np.asarray(part).dtype), shape) for part, shape in zip(listed(model), shapes, strict=True)]


def _packed(model: object, results: Sequence[Any]) -> Any:
    """Puts `results` in the same kind of tuple as `model`, or unwraps a single result."""
    return tuple.__new__(type(model), results) if isinstance(model, tuple) else results[0]


def _lapack(
    function: Callable[..., Any], operands: Sequence[Tensor], shapes: Sequence[Shape], name: str = "", **options: object
) -> Any:
    """Calls NumPy's own `function` from inside the graph. `shapes` are those of its results."""
    bound = functools.partial(function, **options)
    model = _model(bound, operands)
    values = run_routine(name or function.__name__, bound, operands, *_types(model, shapes))
    return _packed(model, [result(value, c_order_if(value, *operands)) for value in values])


def _by_gufunc(name: str, function: Callable[..., Any], x: Tensor, shapes: Sequence[Shape], **options: Any) -> Any:
    """As `_lapack`, for a function that only runs NumPy's loop `name`."""
    if x.dtype.kind == "c":
        return _lapack(function, [x], shapes, **options)
    model = _model(functools.partial(function, **options), [x])
    return _like(model, spectra.by_gufunc(name, function, x, *shapes, **options), x)


def _like(model: object, parts: Sequence[Tensor], *operands: Tensor) -> Any:
    """What was computed in place of a routine, with the dtypes and the tuple of NumPy's `model`."""
    values = [current().astype(x.value, dtype) for x, (dtype, _) in zip(parts, _types(model, [()] * len(parts)))]
    return _packed(model, [result(value, c_order_if(value, *operands)) for value in values])


def _of_complex(function: Callable[..., Any], operands: Sequence[Tensor], *shapes: Shape, **options: object) -> Any:
    return _lapack(function, operands, shapes, f"{function.__name__} of complex numbers", **options)


def _rounded(value: Value, *operands: Tensor) -> Tensor:
    """NumPy computes in float64, and rounds to float32 if all operands have that dtype."""
    if any(x.dtype == np.float16 for x in operands):
        raise TypeError("array type float16 is unsupported in linalg")
    is_single = all(x.dtype == np.float32 for x in operands)
    return result(current().astype(value, operands[0].dtype if is_single else FLOAT64), c_order_if(value, *operands))


def _doubles(x: Tensor) -> Value:
    """Square matrices in float64, with the same size expression on both of their axes."""
    return sizes.conform(tensor(x, FLOAT64).value, (*x.dims[:-1], x.dims[-2]))


def _outcomes(op: str, *operands: Value, **attrs: Any) -> list[Value]:
    """The results of a primitive with several. Constant ones are folded here, since the pass folds only single ones."""
    b = current()
    values = b.node(op, *operands, **attrs).outputs
    return [
        value if (known := b.evaluate(value, through_loops=False)) is None else b.constant(known) for value in values
    ]


def _as_cholesky_factor(value: Value) -> str:
    """The triangle that holds the matrices, if they are Cholesky factors or their transposes, and otherwise ""."""
    if turn := value.made_by("transpose"):
        is_swap = turn.attrs["axes"][-2:] == (value.ndim - 1, value.ndim - 2)
        return {"lower": "upper", "upper": "lower"}.get(_as_cholesky_factor(turn.inputs[0]), "") if is_swap else ""
    if cast := value.made_by("astype"):
        return _as_cholesky_factor(cast.inputs[0])
    factored = value.made_by("cholesky")
    return factored.attrs["triangle"] if factored else ""


def _solution(x: TracedArray, right: Value, triangle: str = "") -> Value:
    # Substitution rounds otherwise than NumPy's `solve`, so it is only for a gradient, which has no plain run to match.
    b, triangle = current(), (triangle or _as_cholesky_factor(x.value)) if may_be_differentiated() else ""
    batch, n = broadcast_shapes(x.dims[:-2], right.shape[:-2]), x.dims[-2]
    own = spread_from(x.dims[:-2], batch)
    matrices = b.reshape(sizes.conform(_doubles(x), (*own, n, n)), (*[1] * (len(batch) - len(own)), *own, n, n))
    sides = spread(right, (*batch, n, right.shape[-1]))
    solution, is_regular = _outcomes("solve", matrices, sides, **{"triangle": triangle} if triangle else {})
    b.check(is_regular, LinAlgError("Singular matrix"))
    return solution


implements(np.linalg.solve)(lambda a, b: solve(a, b))


def solve(a: ArrayLike, b: ArrayLike, triangle: str = "") -> Any:
    """With `triangle`, the rest of `a` is known to be zero."""
    x, y = square(a), array(b)
    own = y.dims[-2:]
    if not own:
        raise ValueError("solve: the right-hand side does not have enough dimensions")
    sizes.require_equal(x.dims[-1], own[0], ValueError("solve: the sizes of the operands differ"))
    if "c" in (x.dtype.kind, y.dtype.kind):
        return _of_complex(np.linalg.solve, [x, y], broadcast_shapes(x.dims[:-2], y.dims[:-2]) + own)
    solution = _solution(x, tensor(y[:, None] if y.ndim == 1 else y, FLOAT64).value, triangle)
    return _rounded(current().reshape(solution, solution.shape[:-1]) if y.ndim == 1 else solution, x, y)


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Any:
    x = square(a)
    if x.dtype.kind == "c":
        return _of_complex(np.linalg.inv, [x], x.dims)
    return _rounded(_solution(x, call(np.eye, x.shape[-2]).value), x)


@implements(np.linalg.det)
def _det(a: ArrayLike) -> Any:
    x = square(a)
    if x.dtype.kind == "c":
        return _of_complex(np.linalg.det, [x], x.dims[:-2])
    return _rounded(determinant(_doubles(x)), x)


@implements(np.linalg.slogdet)
def _slogdet(a: ArrayLike) -> Any:
    x = square(a)
    if x.dtype.kind == "c":
        return _of_complex(np.linalg.slogdet, [x], x.dims[:-2], x.dims[:-2])
    return _SLOGDET_RESULT._make(_rounded(value, x) for value in _outcomes("slogdet", _doubles(x)))


@implements(np.linalg.cholesky)
def _cholesky(a: ArrayLike, /, *, upper: Flag = False) -> Any:
    x = square(a)
    if x.dtype.kind == "c":
        return _of_complex(np.linalg.cholesky, [x], x.dims, upper=bool(upper))
    factor, is_positive = _outcomes("cholesky", _doubles(x), triangle="upper" if upper else "lower")
    rounded = _rounded(factor, x)
    current().check(is_positive, LinAlgError("Matrix is not positive definite"))
    return rounded


def _with_tolerances(
    function: Callable[..., Any], in_file: Callable[..., Any], x: TracedArray, shape: Shape, **options: object
) -> Any:
    """As `_lapack`, but passes the tolerances among `options` as operands, so that they can vary by call."""
    traced = {name: tensor(item) for name, item in options.items() if item is not None and name != "hermitian"}
    for tolerance in traced.values():
        if tolerance.ndim > x.ndim - 2:
            raise NoLowering("more tolerances than matrices")
        spread_from(tolerance.dims, x.dims[:-2])
    fixed = {name: item for name, item in options.items() if name not in traced}

    def bound(matrices: Array, *tolerances: Array) -> Any:
        return function(matrices, **fixed, **dict(zip(traced, tolerances)))

    operands, name = [x, *traced.values()], function.__name__
    # In a loop, NumPy's Python around the `svd` would cost more than a small `svd` does.
    is_repeated = current().in_loop and all(isinstance(n, int) for n in x.dims) and x.dtype == FLOAT64
    is_composed = name == "pinv" and (is_repeated or factors.are_wanted(*operands))
    if spectra.is_for_file(name, *operands) or is_composed:
        return _like(_model(bound, operands), [in_file(x, **fixed, **traced)], *operands)
    return _lapack(bound, operands, [shape], name)


@implements(np.linalg.pinv)
def _pinv(
    a: ArrayLike, rcond: ArrayLike | None = None, hermitian: Flag = False, *, rtol: ArrayLike | None = NOT_GIVEN
) -> Any:
    x, more = _matrices(a), {} if rtol is NOT_GIVEN else {"rtol": rtol}
    tolerances: dict[str, Any] = {name: None if t is None else 0.0 for name, t in {"rcond": rcond, **more}.items()}
    if_empty = np.linalg.pinv(np.empty((0, 0), x.dtype), **tolerances).dtype
    if 0 in x.dims[-2:]:
        return call(np.zeros, x.mT.shape, if_empty)
    if if_empty.kind not in "fc":
        error = Deoptimize("the dtype of pinv depends on whether a matrix of integers is empty")
        sizes.require_at_least(x.dims[-1] * x.dims[-2], 1, error)
    return _with_tolerances(np.linalg.pinv, spectra.pinv, x, x.mT.dims, rcond=rcond, hermitian=bool(hermitian), **more)


@implements(np.linalg.matrix_rank)
def _matrix_rank(
    A: ArrayLike, tol: ArrayLike | None = None, hermitian: Flag = False, *, rtol: ArrayLike | None = None
) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    x = array(A)
    if x.ndim < 2:
        return TracedNumber(tensor((x != 0).any(), INT64).value)
    options = {"tol": tol, "hermitian": bool(hermitian), "rtol": rtol}
    return _with_tolerances(np.linalg.matrix_rank, spectra.matrix_rank, x, x.dims[:-2], **options)


@implements(np.linalg.cond)
def _cond(x: ArrayLike, p: Operand | str | None = None) -> Any:
    x, order = _matrices(x), p.known() if isinstance(p, StandIn) else p
    if spectra.is_for_file("cond", x) or (order in (None, 2, -2) and factors.are_wanted(x)):
        return _like(_model(np.linalg.cond, [x]), [spectra.cond(x, order)], x)
    return _lapack(np.linalg.cond, [x], [x.dims[:-2]], p=order)


@implements(np.linalg.eigh)
def _eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    x = square(a)
    if spectra.is_composed("eigh", x):
        return _like(_model(functools.partial(np.linalg.eigh, UPLO=UPLO), [x]), spectra.eigh(x, UPLO), x)
    return _by_gufunc(f"eigh_{spectra.triangle(UPLO)}", np.linalg.eigh, x, [x.dims[:-1], x.dims], UPLO=UPLO)


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: ArrayLike, UPLO: str = "L") -> Any:
    x = square(a)
    if spectra.is_composed("eigvalsh", x):
        return _like(_model(functools.partial(np.linalg.eigvalsh, UPLO=UPLO), [x]), spectra.eigh(x, UPLO)[:1], x)
    return _by_gufunc(f"eigvalsh_{spectra.triangle(UPLO)}", np.linalg.eigvalsh, x, [x.dims[:-1]], UPLO=UPLO)


def _eigen(function: Callable[..., Any], a: ArrayLike) -> Any:
    """Lowers `eig` and `eigvals`, whose results are real only if all eigenvalues are.

    The graph takes the dtype of the traced call, and a check hands a call with the other dtype back to Python.
    """
    x, trace = square(a), current()
    try:
        model = function(trace.sample(x.value))
    except (LinAlgError, KeyError):  # An export has no data.
        model = _model(function, [x])
    types = _types(model, [x.dims[:-1], x.dims][: len(listed(model))])

    def checked(matrices: Array) -> tuple[Any, ...]:
        found = listed(function(matrices))
        is_alike = found[0].dtype == types[0][0]
        return (*(part if is_alike else np.zeros(part.shape) for part in found), np.bool(is_alike))

    *values, is_alike = run_routine(function.__name__, checked, [x], *types, (BOOL, ()))
    trace.check(is_alike, Deoptimize("whether the eigenvalues are all real has changed, and with it their dtype"))
    # Real results are views of complex ones.
    step = 1 if types[0][0].kind == "c" or types[0][0] == np.float32 else 2
    return _packed(model, [result(value, None if value.ndim > 1 else (step,)) for value in values])


implements(np.linalg.eig)(functools.partial(_eigen, np.linalg.eig))
implements(np.linalg.eigvals)(functools.partial(_eigen, np.linalg.eigvals))


@implements(np.linalg.qr)
def _qr(a: ArrayLike, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r", "raw"):
        raise NoLowering(f"mode={mode!r}")
    x = _matrices(a)
    *batch, rows, columns = x.dims
    inner = rows if mode == "complete" else sizes.minimum(rows, columns)
    if mode == "raw":
        reflectors, scales = _lapack(np.linalg.qr, [x], [x.mT.dims, (*batch, inner)], mode=mode)
        return result(reflectors.value, None), scales
    shapes = [(*batch, rows, inner), (*batch, inner, columns)]
    if factors.are_wanted(x):
        both = _lapack(np.linalg.qr, [x], shapes, mode="reduced" if mode == "r" else mode)
        model = _model(functools.partial(np.linalg.qr, mode=mode), [x])
        return _like(model, factors.orthogonal(x, *both)[mode == "r" :], x)
    return _lapack(np.linalg.qr, [x], shapes[1:] if mode == "r" else shapes, mode=mode)


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: Flag = True, compute_uv: Flag = True, hermitian: Flag = False) -> Any:
    x = square(a) if hermitian else _matrices(a)
    full, vectors = bool(full_matrices), bool(compute_uv)
    shapes = spectra.svd_shapes(x, full)
    options: dict[str, Any] = {"full_matrices": full, "compute_uv": vectors, "hermitian": bool(hermitian)}
    if spectra.is_composed("svd", x):
        model = _model(functools.partial(np.linalg.svd, **options), [x])
        found = spectra.svd(x, full and vectors, bool(hermitian))
        return _like(model, found if vectors else found[1:2], x)
    if hermitian:
        return _lapack(np.linalg.svd, [x], shapes if vectors else shapes[1:2], **options)
    name = "svd" if not vectors else "svd_f" if full else "svd_s"
    return _by_gufunc(name, np.linalg.svd, x, shapes if vectors else shapes[1:2], **options)


implements(np.linalg.svdvals)(lambda x, /: svd(x, compute_uv=False))


def _least_squares(
    name: str, function: Callable[..., Any], model: Any, operands: Sequence[Tensor], n: Dim
) -> list[Any]:
    """Runs a least-squares routine, whose second operand is the right-hand side.

    It gives the `n` unknowns, the residuals, the rank and the singular values.
    """
    rows, *columns = operands[1].dims
    shapes = [(n, *columns), tuple(columns) or (1,), (), (sizes.minimum(n, rows),)]
    padded = counted(lambda *arrays: function(*arrays)[:4], 1, lambda a, b, *rest: b.shape[1] if b.ndim > 1 else 1)
    solution, residuals, *others, count = run_routine(name, padded, operands, *_types(model[:4], shapes), (INT64, ()))
    return [result(solution, None if columns else ()), trimmed(residuals, count), *map(result, others)]


def _with_all_residuals(a: Array, b: Array, rcond: Array) -> tuple[Any, ...]:
    solution, residuals, rank, values = np.linalg.lstsq(a, b, float(rcond))
    return solution, np.resize(residuals, b.shape[1]), rank, values


def _real_least_squares(x: Tensor, y: Tensor, rcond: Tensor) -> list[TracedArray]:
    """The results of NumPy's loop, in float64 and for a matrix `y`. The residuals may mean nothing."""
    (rows, n), count = x.dims, y.dims[1]
    shapes = [(n, count), (count,), (), (sizes.minimum(n, rows),)]
    types = [TensorType(np.dtype(np.int32) if not shape else FLOAT64, shape) for shape in shapes]
    operands = [tensor(z, FLOAT64).value for z in (x, y, rcond)]
    return [*map(new_array, current().routine(Gufunc("lstsq", _with_all_residuals), operands, types, "lstsq"))]


@implements(np.linalg.lstsq)
def _lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None) -> Any:
    x, y = array(a), array(b)
    operands = [x, y] if rcond is None else [x, y, tensor(rcond)]
    model = _model(np.linalg.lstsq, operands)
    sizes.require_equal(x.dims[0], y.dims[0], LinAlgError("Incompatible dimensions"))
    if spectra.is_composed("lstsq", *operands):
        return _like(model, spectra.lstsq(*operands), *operands)
    if any(z.dtype.kind == "c" for z in operands) or any(z.ndim for z in operands[2:]):
        return tuple(_least_squares("lstsq", np.linalg.lstsq, model, operands, x.dims[1]))
    cutoff = tensor(spectra.EPSILON * tensor(from_dim(sizes.maximum(*x.dims)), FLOAT64) if rcond is None else rcond)
    solution, residuals, rank, values = _real_least_squares(x, right := y[:, None] if y.ndim == 1 else y, cutoff)
    count = tensor((rank == x.shape[1]) & (rank < x.shape[0]), INT64) * right.shape[1]
    solution = solution[:, 0] if y.ndim == 1 else solution
    parts = [solution, trimmed(residuals.value, count.value), rank, values]
    results = [current().astype(z.value, dtype) for z, (dtype, _) in zip(parts, _types(model, [()] * len(parts)))]
    return result(results[0], None if y.ndim > 1 else ()), *map(result, results[1:])


def _plain_fit(x: Tensor, y: Tensor, order: int, otherwise: Callable[[], Tensor]) -> Tensor:
    """The coefficients of `np.polyfit`, by its own steps. A fit that lacks rank is left to `otherwise`, which warns."""
    powers: Any = np.vander(tensor(x, FLOAT64) + 0.0, order)
    # Row by row, as NumPy adds: an ill-conditioned fit would magnify any other rounding.
    scale = np.sqrt((powers * powers).cumsum(0)[-1])
    right = tensor(y, FLOAT64) + 0.0
    cutoff = tensor(tensor(x.size, FLOAT64) * spectra.EPSILON)
    solution, _, rank, _ = _real_least_squares(powers / scale, right[:, None] if y.ndim == 1 else right, cutoff)
    scaled = solution / scale[:, None]
    return either(tensor(rank == order), lambda: scaled[:, 0] if y.ndim == 1 else scaled, otherwise)


def _fit_by_svd(order: int, x: Any, y: Any, rcond: Any = None, w: Any = None) -> Any:
    weights = 1.0 if w is None else w[:, None]
    powers: Any = np.vander(tensor(x, FLOAT64), order) * weights
    scale, right = np.sqrt((powers * powers).sum(0)), (y[:, None] if y.ndim == 1 else y) * weights
    cutoff = x.size * np.finfo(np.result_type(x.dtype, 0.0)).eps if rcond is None else rcond
    solution = spectra.lstsq(powers / scale, right, cutoff, rcond is None)[0] / scale[:, None]
    return solution[:, 0] if y.ndim == 1 else solution


@implements(np.polyfit)
def _polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: Traced | int,
    rcond: ArrayLike | None = None,
    full: Any = False,
    w: ArrayLike | None = None,
    cov: Flag | str = False,
) -> Any:
    degree, full, cov = operator.index(int(deg)), bool(full), cov if isinstance(cov, str) else bool(cov)
    if deg < 0:
        raise ValueError("expected deg >= 0")
    given = {name: array(item) for name, item in {"x": x, "y": y, "rcond": rcond, "w": w}.items() if item is not None}
    operands = list(given.values())

    def fit(degree: int, cov: Any, *arrays: Any) -> Any:
        return np.polyfit(deg=degree, full=full, cov=cov, **dict(zip(given, arrays)))

    # One point is too few to scale a covariance, and two that coincide are enough for a constant.
    model = fit(0, cov, *(np.full((2,) * z.ndim, z is not given.get("rcond"), z.dtype) for z in operands))
    function, columns = functools.partial(fit, degree, cov), given["y"].dims[1:]
    if full:
        cutoff = given["x"].size * np.finfo(np.result_type(given["x"].dtype, 0.0)).eps if rcond is None else rcond
        return (*_least_squares("polyfit", function, model, operands, degree + 1), cutoff)
    shapes = [(degree + 1, *columns), (degree + 1, degree + 1, *(columns and ((1,) if cov == "unscaled" else columns)))]
    in_python = functools.partial(run_routine, "polyfit", function, operands, *_types(model, shapes[: 1 + bool(cov)]))
    is_plain = len(operands) == 2 and not cov and all(z.dtype in (FLOAT64, INT64) for z in operands)
    points, heights = given["x"], given["y"]
    if is_plain and not is_exported() and points.dims[0] == heights.dims[0] and sizes.surely(points.dims[0], 1):
        values = [_plain_fit(points, heights, degree + 1, lambda: new_array(in_python()[0])).value]
    else:
        values = list(in_python())
    if factors.are_wanted(*operands):
        values[0] = with_gradient_of(result(values[0]), _fit_by_svd(degree + 1, **given)).value
    return _packed(model, [result(value, None if columns else ()) for value in values])
