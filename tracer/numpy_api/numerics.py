"""Differences, integrals, interpolation, convolution, and comparison within a tolerance."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64
from tracer.numpy_api.complex_functions import joined, parts
from tracer.numpy_api.creation import positions
from tracer.numpy_api.grids import on_axis
from tracer.numpy_api.numbers import to_bool
from tracer.numpy_api.operands import BEFORE_2_5, along, array, as_axes, as_axis, fresh, like, require, tensor
from tracer.numpy_api.shapes import narrowed
from tracer.numpy_api.slopes import with_gradient_of
from tracer.numpy_api.ufuncs import result_type, select, weak_type
from tracer.tracing import sizes
from tracer.tracing.dispatch import NoLowering, call, implements
from tracer.tracing.trace import current
from tracer.tracing.values import TracedArray, from_dim, new_array

_MOST_TAPS_TO_UNROLL = 32
# sin(x) / x in powers of x * x, from the highest. Enough for float64 while abs(x) < 0.5.
_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(8, -1, -1)]


def _part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[along(axis, slice(start, stop))]


@implements(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    if (order := operator.index(n)) == 0:
        return a
    x: Any = array(a)
    if order < 0 or not x.ndim:
        raise ValueError("diff requires a non-negative order, and input that is at least one dimensional")
    axis = as_axis(axis, x.ndim)
    parts = [array(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(order):
        x = (np.not_equal if x.dtype == BOOL else np.subtract)(_part(x, axis, 1, None), _part(x, axis, None, -1))
    return x


def _even_slopes(at: Any, gap: Any, edge_order: int) -> list[Any]:
    """At the start, inside, and at the end."""
    inner = (at(2, None) - at(None, -2)) / (2.0 * gap)
    if edge_order == 1:
        return [(at(1, 2) - at(0, 1)) / gap, inner, (at(-1, None) - at(-2, -1)) / gap]
    head = -1.5 / gap * at(0, 1) + 2.0 / gap * at(1, 2) + -0.5 / gap * at(2, 3)
    return [head, inner, 0.5 / gap * at(-3, -2) + -2.0 / gap * at(-2, -1) + 1.5 / gap * at(-1, None)]


def _uneven_slopes(at: Any, gaps: Any, left: Any, right: Any, edge_order: int) -> list[Any]:
    """Those of the parabola through three neighbours."""
    both = left + right
    inner = (
        -right / (left * both) * at(None, -2)
        + (right - left) / (left * right) * at(1, -1)
        + left / (right * both) * at(2, None)
    )
    if edge_order == 1:
        return [(at(1, 2) - at(0, 1)) / gaps[0], inner, (at(-1, None) - at(-2, -1)) / gaps[-1]]
    a, b, c, d = gaps[0], gaps[1], gaps[-2], gaps[-1]
    head = -(2.0 * a + b) / (a * (a + b)) * at(0, 1) + (a + b) / (a * b) * at(1, 2) + -a / (b * (a + b)) * at(2, 3)
    tail = d / (c * (c + d)) * at(-3, -2) + -(d + c) / (c * d) * at(-2, -1)
    return [head, inner, tail + (2.0 * d + c) / (d * (c + d)) * at(-1, None)]


def _slopes(f: TracedArray, axis: int, spacing: Any, edge_order: int) -> TracedArray:
    error = ValueError("Shape of array too small to calculate a numerical gradient")
    sizes.require_at_least(f.dims[axis], edge_order + 1, error)
    at = functools.partial(_part, f, axis)
    if not tensor(spacing).ndim:
        pieces = _even_slopes(at, spacing, edge_order)
    else:
        points = array(spacing)
        if points.ndim != 1:
            raise ValueError("distances must be either scalars or 1d")
        sizes.require_equal(points.dims[0], f.dims[axis], ValueError("distances must match the length of the axis"))
        gaps = _diff(array(points, FLOAT64 if points.dtype.kind in "iu" else None))
        left, right = on_axis(gaps[:-1], axis, f.ndim), on_axis(gaps[1:], axis, f.ndim)
        either = zip(_even_slopes(at, gaps[0], edge_order), _uneven_slopes(at, gaps, left, right, edge_order))
        is_even = (gaps == gaps[0]).all()
        pieces = [select(is_even, even, uneven) for even, uneven in either]
    slopes = array(np.concatenate([tensor(piece, f.dtype) for piece in pieces], axis))
    return new_array(sizes.conform(slopes.value, f.dims), like(f))


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x = array(f)
    if edge_order not in (1, 2):
        raise NoLowering(f"edge_order={edge_order}")
    x, axes = array(x, FLOAT64 if x.dtype.kind in "iu" else None), as_axes(axis, x.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not tensor(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = tuple(_slopes(x, position, spacing, int(edge_order)) for position, spacing in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = array(y)
    position = as_axis(axis, heights.ndim)
    if x is not None:
        dx = on_axis(_diff(x), position, heights.ndim) if tensor(x).ndim == 1 else _diff(x, axis=axis)
    return (dx * (_part(heights, position, 1, None) + _part(heights, position, None, -1)) / 2.0).sum(axis)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    points = array(x)
    value = call(np.zeros_like, points)
    for coefficient in array(p):
        value = value * points + coefficient
    return value


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * tensor(x)
    nonzero = select(angle == 0, np.finfo(angle.dtype).eps, angle)
    value: Any = np.sin(nonzero) / nonzero
    # Near zero, the two terms of the quotient's derivative cancel.
    square = angle * angle
    series = functools.reduce(lambda total, coefficient: total * square + coefficient, _SINC_SERIES)
    return with_gradient_of(value, select(abs(angle) < 0.5, series, value))


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if period is None and any(tensor(operand).dtype.kind == "c" for operand in (x, xp)):
        raise TypeError("Cannot cast array data from a complex dtype to dtype('float64') according to the rule 'safe'")
    is_complex = tensor(fp).dtype.kind == "c"
    at, knots, heights = tensor(x, FLOAT64), tensor(xp, FLOAT64), tensor(fp, complex if is_complex else FLOAT64)
    if knots.ndim != 1 or heights.ndim != 1:
        raise ValueError("xp and fp must be vectors")
    sizes.require_equal(knots.dims[0], heights.dims[0], ValueError("fp and xp are not of the same length."))
    if period is not None:
        require(tensor(period) != 0, ValueError("period must be a non-zero value"))
        period, left, right = abs(period), None, None
        at, order = at % period, (knots % period).argsort()
        knots, heights = knots[order] % period, heights[order]
        knots = tensor(np.concatenate([knots[-1:] - period, knots, knots[:1] + period]))
        heights = tensor(np.concatenate([heights[-1:], heights, heights[:1]]))
    if not is_complex:
        return _interpolated(at, knots, heights, left, right)
    if any(end is not None and tensor(end).dtype == np.complex64 for end in (left, right)):
        raise NoLowering("complex64 ends, whose imaginary part NumPy drops under some Pythons")
    ends = [(None, None) if end is None else parts(tensor(end, complex)) for end in (left, right)]
    real, imag = (_interpolated(at, knots, *given) for given in zip(parts(heights), *ends))
    return joined(real, select((at != at) & (tensor(knots.size) > 1), 0, imag))


def _interpolated(at: Any, knots: Any, heights: Any, left: Any, right: Any) -> Any:
    if any(end is not None and tensor(end).ndim for end in (left, right)):
        raise NoLowering("arrays as the values beyond the ends")
    fewest = 1 if BEFORE_2_5 else dims.minimum(dims.product(at.dims), 1)
    sizes.require_at_least(knots.dims[0], fewest, ValueError("array of sample points is empty"))
    below = np.maximum(np.searchsorted(knots, at, "right") - 1, 0)
    above = np.minimum(below + 1, knots.size - 1)
    x0, x1, y0, y1 = knots[below], knots[above], heights[below], heights[above]
    slope = (y1 - y0) / (x1 - x0)
    value: Any = slope * (at - x0) + y0
    # An infinity can spoil the line from one end and not from the other.
    value = select(value == value, value, slope * (at - x1) + y1)
    exact = select((at == x0) | (below == above) | ((value != value) & (y0 == y1)), y0, value)
    # A knot has the slope of the line that starts there.
    value = with_gradient_of(exact, select(np.isfinite(slope), value, exact))
    # Outside the knots, `below` is the nearer end.
    value = select(at < x0, y0 if left is None else tensor(left, FLOAT64), value)
    value = select((at > x0) & (below == above), y0 if right is None else tensor(right, FLOAT64), value)
    return fresh(select((at != at) & (tensor(knots.size) > 1), at, value))[()]


def _convolution(a: TracedArray, v: TracedArray, mode: Any, leans_right: bool = False) -> Any:
    if mode not in ("full", "same", "valid"):
        raise NoLowering(f"mode={mode!r}")
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("the operands must be vectors")
    for operand in (a, v):
        sizes.require_at_least(operand.dims[0], 1, ValueError("an operand cannot be empty"))
    a, v = (v, a) if sizes.at_least(a.dims[0], v.dims[0]) is False else (a, v)
    (n,), (m,), dtype = a.dims, v.dims, result_type(a, v)
    short, long = sizes.minimum(m, n), sizes.maximum(n, m)
    centre = (short - int(not leans_right)) // 2
    start, count = {"full": (0, n + m - 1), "same": (centre, long), "valid": (short - 1, long - short + 1)}[mode]
    places = positions(dims.maximum(count, 0)) + from_dim(start)
    working = np.float32 if dtype == np.float16 else dtype
    is_inside = mode == "valid" and short == m
    if isinstance(m, int) and m <= _MOST_TAPS_TO_UNROLL:
        margin, taps = 0 if is_inside else m - 1, tensor(v, working)
        padded = array(np.pad(array(a, working), margin)) if margin else array(a, working)
        zero = taps.dtype.type(0)
        total: Any = zero
        for tap in range(m):
            term = narrowed(padded, 0, start + margin - tap, 1, places.dims[0]) * taps[tap]
            # The padding must not meet an infinite tap.
            is_real = (places >= tap) & (places < a.size + tap)
            total = total + (term if is_inside else select(is_real, term, zero))
        return tensor(total, dtype)
    index = places[:, None] - positions(m)
    clamped = index if is_inside else np.clip(index, 0, from_dim(n - 1))
    terms = new_array(current().emit("gather", tensor(a, working).value, clamped.value, axis=0)) * tensor(v, working)
    return tensor(terms.sum(1, working, where=True if is_inside else index == clamped), dtype)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolution(array(np.atleast_1d(array(a))), array(np.atleast_1d(array(v))), mode)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    signal, kernel = array(a), array(v)
    if signal.ndim != 1 or kernel.ndim != 1:
        raise ValueError("the operands must be vectors")
    is_longer = sizes.at_least(signal.dims[0], kernel.dims[0]) if mode == "same" else True
    if is_longer is None:
        raise NoLowering("mode='same' where either operand may be the longer")
    return _convolution(signal, kernel[::-1].conj(), mode, leans_right=not is_longer)


@implements(np.nan_to_num)
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    target = call(np.array, x, copy=copy)
    for part in {"f": [target], "c": [target.real, target.imag]}.get(target.dtype.kind, []):
        limits = np.finfo(part.dtype)
        masks = part != part, part == np.inf, part == -np.inf
        fills = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        for mask, fill in zip(masks, fills):
            np.copyto(part, fill, where=mask)
    return target if target.ndim else target[()]


def _is_infinity(infinity: float, x: Any, out: Any = None) -> Any:
    if tensor(x).dtype.kind == "c":
        raise TypeError("This operation is not supported for complex values because it would be ambiguous.")
    return np.equal(tensor(x), infinity, out=out)


implements(np.isposinf)(functools.partial(_is_infinity, np.inf))
implements(np.isneginf)(functools.partial(_is_infinity, -np.inf))


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x = a if weak_type(a) else tensor(a)
    y = call(float, b) if weak_type(b) is int else b if weak_type(b) else tensor(b, result_type(b, 1.0))
    close = call(np.less_equal, abs(x - y), atol + rtol * abs(y)) & call(np.isfinite, y) | (x == y)
    return tensor(close | ((x != x) & (y != y)) if equal_nan else close)


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return to_bool(_isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = array(a1), array(a2)
    if x.ndim != y.ndim or any(sizes.equal(*pair) is False for pair in zip(x.dims, y.dims)):
        return False
    # Where only the run can tell whether the shapes match, compare what the two have in common.
    common = tuple(map(sizes.minimum, x.dims, y.dims))
    first, second = (new_array(sizes.conform(z.value, common)) for z in (x, y))
    same = ((first == second) | ((first != first) & (second != second) if equal_nan else False)).all()
    for pair in zip(x.dims, y.dims):
        same &= tensor(from_dim(pair[0])) == from_dim(pair[1])
    return to_bool(same)
