"""For each primitive that is not elementwise, the cotangents of its operands, given that of its result.

A rule takes the cotangent `g`, the result `y`, the operands and the attributes. It gives a function for each operand,
which is called only where that cotangent is wanted.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tracer.ir import dims
from tracer.ir.dims import Dim, Shape
from tracer.ir.formulas import Formula, apply, diagonal_mask, size_of, solution
from tracer.ir.transforms import pooling
from tracer.ir.transforms.derivatives import where
from tracer.ir.transforms.products import product_before

_Later: TypeAlias = Sequence[Callable[[], Formula] | None]
_Rule: TypeAlias = Callable[..., _Later]
PULLBACKS: dict[str, _Rule] = {}
_OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _rule(*ops: str) -> Callable[[_Rule], None]:
    return lambda rule: PULLBACKS.update(dict.fromkeys(ops, rule))


_rule("copy")(lambda g, y, x: [lambda: g])
_rule("reshape")(lambda g, y, x, shape: [lambda: g.reshape(x.shape)])
_rule("broadcast_to")(lambda g, y, x, shape: [lambda: g.summed_to(x.shape)])
_rule("transpose")(lambda g, y, x, axes: [lambda: g.transpose([axes.index(n) for n in range(x.ndim)])])
_rule("where")(lambda g, y, condition, a, b: [None, lambda: where(condition, g, 0), lambda: where(condition, 0, g)])
_rule("astype")(lambda g, y, x, dtype: [lambda: (g if x.dtype.kind == "c" else _real(g)).astype(x.dtype)])
_rule("real")(lambda g, y, z: [lambda: apply("complex", g, 0)])
_rule("imag")(lambda g, y, z: [lambda: apply("complex", 0, g)])
_rule("complex")(lambda g, y, a, b: [lambda: g.op("real"), lambda: g.op("imag")])
_rule("to_pairs")(lambda g, y, z: [lambda: g.op("from_pairs")])
_rule("from_pairs")(lambda g, y, pairs: [lambda: g.op("to_pairs")])
_rule("sum")(lambda g, y, x, axes: [lambda: _kept(g, x, axes).spread(x.shape)])
_rule("cumsum")(lambda g, y, x, axis: [lambda: g.flipped(axis).op("cumsum", axis=axis).flipped(axis)])
_rule("matmul")(lambda g, y, a, b: [lambda: _product_like(a, g, _adjoint(b)), lambda: _product_like(b, _adjoint(a), g)])


def _real(z: Formula) -> Formula:
    return z.op("real") if z.dtype.kind == "c" else z


def _adjoint(z: Formula) -> Formula:
    return (apply("complex", z.op("real"), -z.op("imag")) if z.dtype.kind == "c" else z).T


def _product_like(x: Formula, left: Formula, right: Formula) -> Formula:
    """The gradient of `w.T` is computed as a transpose too, so that it lies in memory as `w` does."""
    turn = x.value.made_by("transpose")
    return (right.T @ left.T).T if turn and turn.attrs["axes"][-1] == x.ndim - 2 else left @ right


def _kept(reduced: Formula, x: Formula, axes: Sequence[int]) -> Formula:
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])


@_rule("concatenate")
def _(g: Formula, y: Formula, *parts: Formula, axis: int) -> _Later:
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [functools.partial(g.part, axis, start, part.shape[axis]) for part, start in zip(parts, starts)]


def _is_picked(x: Formula, extreme: Formula) -> Formula:
    """A NaN among the elements is what the extreme passes on."""
    return x.equals(extreme) | x.op("isnan")


@_rule("scatter")
def _(g: Formula, y: Formula, x: Formula, update: Formula, *indices: Formula, axis: int, mode: str) -> _Later:
    def picked(array: Formula) -> Formula:
        return array.op("gather", *indices, axis=axis)

    def combined(array: Formula, with_: Formula, how: str) -> Formula:
        return array.op("scatter", with_, *indices, axis=axis, mode=how)

    if mode == "add":
        return [lambda: g, lambda: picked(g)]
    if mode == "set":
        # Of duplicates, only the last one lands.
        serial = Formula(g.b, g.b.emit("arange", size=size_of(update))).reshape(update.shape)
        landed = picked(combined(serial.filled(0, x.shape), serial, "set")).equals(serial)
        return [lambda: combined(g, update.filled(0), "set"), lambda: where(landed, picked(g), 0)]
    if mode == "multiply":
        # That of the factors takes a loop, so the sweep adds it.
        return [lambda: combined(g, update, mode)]
    own, given = _is_picked(x, y).astype(x.dtype), _is_picked(update, picked(y)).astype(x.dtype)
    share = g / combined(own, given, "add")
    return [lambda: share * own, lambda: picked(share) * given]


@_rule("max", "min")
def _(g: Formula, y: Formula, x: Formula, axes: tuple[int, ...]) -> _Later:
    """Ties share alike."""
    is_extreme = _is_picked(x, _kept(y, x, axes))
    return [lambda: where(is_extreme, _kept(g / is_extreme.astype(x.dtype).op("sum", axes=axes), x, axes), 0)]


@_rule("prod")
def _(g: Formula, y: Formula, x: Formula, axes: tuple[int, ...]) -> _Later:
    """The product of all the others, with no division that a zero could spoil."""
    order = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    turned, last = x.transpose(order), y.ndim
    rows = turned.reshape((*y.shape, dims.product(turned.shape[last:])))
    others = product_before(rows, last) * product_before(rows.flipped(last), last).flipped(last)
    return [lambda: _kept(g, x, axes) * others.reshape(turned.shape).transpose([*map(order.index, range(x.ndim))])]


@_rule("sort", "partition")
def _(g: Formula, y: Formula, x: Formula, *kth: Formula, axis: int, kind: str = "") -> _Later:
    def ranked(array: Formula) -> list[Formula]:
        return [array.op("argsort", axis=axis) if n == axis else array.positions(n) for n in range(x.ndim)]

    in_order = g.op("gather", *ranked(y), axis=0) if kth else g
    return [lambda: x.filled(0).op("scatter", in_order, *ranked(x), axis=0, mode="set")]


def _inverse(a: Formula) -> Formula:
    return solution(a, diagonal_mask(a).astype(a.dtype))


@_rule("solve")
def _(g: Formula, y: Formula, a: Formula, b: Formula, triangle: str = "") -> _Later:
    of_b = solution(a.T, g, {"lower": "upper", "upper": "lower"}.get(triangle, ""))
    return [lambda: -(of_b @ y.T).summed_to(a.shape), lambda: of_b]


_rule("det")(lambda g, y, a: [lambda: (g * y).reshape((*y.shape, 1, 1)) * _inverse(a).T])
_rule("slogdet")(lambda g, y, a: [lambda: g.reshape((*y.shape, 1, 1)) * _inverse(a).T])


@_rule("cholesky")
def _(g: Formula, y: Formula, a: Formula, triangle: str) -> _Later:
    """Only one triangle is read, so it has all of the gradient."""
    lower, of_lower = (y, g) if triangle == "lower" else (y.T, g.T)
    row, column = a.positions(a.ndim - 2), a.positions(a.ndim - 1)
    halved = where(row.equals(column), 0.5, (row > column).astype(a.dtype))
    inner = halved * (lower.T @ where(row < column, 0, of_lower))
    whole = solution(lower.T, solution(lower.T, inner, "upper").T, "upper")
    folded = halved * (whole + whole.T)
    return [lambda: folded if triangle == "lower" else folded.T]


def _transform(opposite: str, g: Formula, y: Formula, z: Formula, axis: int, norm: str) -> _Later:
    return [lambda: g.op(opposite, axis=axis, norm=_OPPOSITE_NORM[norm]).part(z.ndim - 1, 0, z.shape[-1])]


PULLBACKS["fft"], PULLBACKS["ifft"] = functools.partial(_transform, "ifft"), functools.partial(_transform, "fft")


@_rule("rfft")
def _(g: Formula, y: Formula, x: Formula, axis: int, norm: str) -> _Later:
    shape: Shape = (*x.shape, 2)
    whole = g.filled(0, shape).written(axis, 0, g).op("ifft", axis=axis, norm=_OPPOSITE_NORM[norm])
    return [lambda: whole.part(x.ndim, 0, 1).reshape(x.shape)]


@_rule("irfft")
def _(g: Formula, y: Formula, z: Formula, axis: int, norm: str, size: Dim) -> _Later:
    """A frequency stands for its mirror image too, unless it is its own."""
    half = g.op("rfft", axis=axis, norm=_OPPOSITE_NORM[norm])
    frequency = half.positions(axis)
    is_own_mirror = frequency.equals(0) | (frequency * 2).equals(Formula(g.b, g.b.size(size)))
    return [lambda: where(is_own_mirror, half, 2 * half).part(z.ndim - 1, 0, z.shape[-1])]


@_rule("convolve")
def _(g: Formula, y: Formula, x: Formula, weight: Formula, **attrs: Any) -> _Later:
    return [
        lambda: g.op("convolve_to_input", weight, space=x.shape[2:], **attrs),
        lambda: x.op("convolve_to_weight", g, window=weight.shape[2:], **attrs),
    ]


@_rule("convolve_to_input")
def _(g: Formula, x: Formula, y: Formula, weight: Formula, space: Shape, **attrs: Any) -> _Later:
    return [
        lambda: g.op("convolve", weight, **attrs),
        lambda: g.op("convolve_to_weight", y, window=weight.shape[2:], **attrs),
    ]


@_rule("convolve_to_weight")
def _(g: Formula, weight: Formula, x: Formula, y: Formula, window: Shape, **attrs: Any) -> _Later:
    return [lambda: y.op("convolve_to_input", g, space=x.shape[2:], **attrs), lambda: x.op("convolve", g, **attrs)]


_rule("max_pool")(lambda g, y, x, **attrs: [lambda: pooling.to_first_maxima(g, x, **attrs)])
_rule("average_pool")(lambda g, y, x, **attrs: [lambda: pooling.shared_out(g, x.shape, **attrs)])
