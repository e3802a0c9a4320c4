"""The cotangent of a matrix, given those of its factors.

The rules for `eigh` and `svd` divide by the gaps between values. A function such as `(v * sqrt(w)) @ v.T` is smooth
where a gap is zero, and the numerator is then zero too. L'Hôpital's rule gives that quotient: it takes the derivatives
of both sides as the values move apart. The numerator's is a second derivative of the code that reads the factors.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracer.ir import dims
from tracer.ir.formulas import Formula, apply, branch, diagonal_mask, solution
from tracer.ir.graph import DType
from tracer.ir.transforms.derivatives import where
from tracer.ir.transforms.residuals import NoGradient

_abs = functools.partial(apply, "absolute")
# In units of the precision: how much rounding may leave in a numerator, and in a value.
_NUMERATOR_NOISE, _VALUE_NOISE = 256, 16
# A quotient this many times the derivatives by the values is taken for the sign of a pole.
_STEEPEST = 64


class Readers(Protocol):
    """The code that reads the factors. Both methods give a cotangent or None for each factor, or raise `NoGradient`."""

    def probed(self) -> Sequence[Formula | None]:
        """For arbitrary cotangents of its results."""

    def curved(self, cotangent: Formula, direction: Formula) -> Sequence[Formula | None]:
        """Those of `(cotangent * direction).sum()`, where `cotangent` is what the sweep has found for the values."""


def _row(v: Formula) -> Formula:
    return v.reshape((*v.shape[:-1], 1, v.shape[-1]))


def _column(v: Formula) -> Formula:
    return v.reshape((*v.shape, 1))


def _skew(x: Formula) -> Formula:
    return (x - x.T) * 0.5


def _largest(v: Formula) -> Formula:
    return _abs(v).op("max", axes=(v.ndim - 1,)).reshape((*v.shape[:-1], 1, 1))


def _over_pairs(combine: Callable[[Formula, Formula], Formula], values: Formula) -> Formula:
    """A value does not pair with itself, so the diagonal is infinite, and a quotient there is zero."""
    pairs = combine(_row(values), _column(values))
    return where(diagonal_mask(pairs), math.inf, pairs)


class _Spectrum(NamedTuple):
    """`vectors` has one matrix of columns for `eigh`, and two for `svd`."""

    values: Formula
    vectors: Sequence[Formula]

    @property
    def _tall(self) -> list[int]:
        """The vectors that can also turn out of their own span."""
        return [n for n, v in enumerate(self.vectors) if v.shape[-2] != v.shape[-1]]

    def numerators(self, found: Sequence[Formula | None]) -> list[Formula]:
        given = [g or v.filled(0) for v, g in zip(self.vectors, found)]
        along = [v.T @ g for v, g in zip(self.vectors, given)]
        first, *second = map(_skew, along)
        turns = [first + second[0], first - second[0]] if second else [first]
        return turns + [given[n] - self.vectors[n] @ along[n] for n in self._tall]

    def denominators(self, values: Formula) -> list[Formula]:
        pairs = [_over_pairs(combine, values) for combine in (operator.sub, operator.add)[: len(self.vectors)]]
        return pairs + [_row(values) for _ in self._tall]

    def magnitudes(self, found: Sequence[Formula | None]) -> list[Formula]:
        """For each numerator, the size of the terms that it is a difference of."""
        norms = (apply("sqrt", (g * g).op("sum", axes=(g.ndim - 2,))) for g in found if g)
        total = functools.reduce(operator.add, norms, self.values.filled(0))
        return [_row(total) + _column(total)] * len(self.vectors) + [_row(total)] * len(self._tall)

    def assembled(self, of_values: Formula | None, quotients: Sequence[Formula]) -> Formula:
        (left, right), count = (self.vectors[0], self.vectors[-1]), len(self.vectors)
        parts = [left * _row(of_values)] if of_values else []
        parts += [left @ functools.reduce(operator.add, quotients[:count])] if quotients else []
        outside = dict(zip(self._tall, quotients[count:]))
        whole = functools.reduce(operator.add, parts + ([outside[0]] if 0 in outside else [])) @ right.T
        return whole + left @ outside[1].T if 1 in outside else whole


def _without_derivative(like: Formula, by: Formula) -> Formula:
    """Zeros, whose derivative by `by` is NaN. A limit holds at one point only, so it has no right derivative."""
    b = like.b
    with b.region() as region:
        region.outputs = [apply("scale", Formula(b, b.input(like.value.type)), math.nan).value]
    operands = like.filled(0).value, by.spread(like.shape).value
    return Formula(b, b.node("custom_gradient", *operands, regions=[region], results=1).output)


def _of_spectrum(
    factors: Sequence[Formula], found: Sequence[Formula | None], precision: DType, readers: Readers
) -> Formula:
    def split(parts: Sequence[Formula | None]) -> tuple[Formula | None, list[Formula | None]]:
        return (parts[0], [parts[1]]) if len(parts) == 2 else (parts[1], [parts[0], parts[2] and parts[2].T])

    values, vectors = (factors[0], [factors[1]]) if len(factors) == 2 else (factors[1], [factors[0], factors[2].T])
    spectrum, (of_values, of_vectors) = _Spectrum(values, vectors), split(found)
    if not any(of_vectors):
        return spectrum.assembled(of_values, [])
    epsilon, peak = float(np.finfo(precision).eps), _largest(values)
    tops, gaps, blur = spectrum.numerators(of_vectors), spectrum.denominators(values), peak * (_VALUE_NOISE * epsilon)
    are_close = [apply("less_equal", _abs(gap), peak * math.sqrt(epsilon)) for gap in gaps]

    def is_within(x: Formula, magnitude: Formula, more: Formula | int) -> Formula:
        return apply("less_equal", _abs(x), magnitude * (_NUMERATOR_NOISE * epsilon) + more)

    def limits_by_readers(g: Formula) -> tuple[list[Formula], Formula]:
        """The limits, and for which pairs of values the function has the same slope at both.

        A limit is NaN where the results of the readers turn with the vectors, since the later code is out of sight.
        """
        ranks = (values.positions(values.ndim - 1) + 1).astype(values.dtype)
        apart, together = (split(readers.curved(g, direction))[1] for direction in (ranks, ranks.filled(1)))
        probe, turning = split(readers.probed())
        slopes, bend = spectrum.numerators(apart), spectrum.numerators(together)[0]
        # Without their common move, two values go opposite ways, and the limit is the mean of the slopes at both.
        slopes[0] -= bend * (_row(ranks) + _column(ranks)) * 0.5
        steepness, limits = _largest(probe or values.filled(0)), list[Formula]()
        moves = zip(slopes, spectrum.denominators(ranks), gaps)
        for (top, bottom, gap), turn, size in zip(moves, spectrum.numerators(turning), spectrum.magnitudes(turning)):
            bound = (_abs(gap) + blur) * _STEEPEST * (steepness + size / where(peak.equals(0), 1, peak))
            limit = top / bottom + _without_derivative(top, gap) if any(apart) else top.filled(0)
            limits.append(where(is_within(turn, size, bound), limit, math.nan))
        return limits, apply("less_equal", _abs(bend), spectrum.magnitudes(together)[0] * epsilon ** (1 / 3))

    def plainly() -> list[Formula]:
        return [top / gap for top, gap in zip(tops, gaps)]

    def with_limits() -> list[Formula]:
        try:
            limits, is_straight = limits_by_readers(of_values) if of_values else ([x.filled(0) for x in tops], None)
        except NoGradient:
            return plainly()
        quotients = []
        for top, gap, is_close, limit, size in zip(tops, gaps, are_close, limits, spectrum.magnitudes(of_vectors)):
            # The limit is taken only where it differs from the quotient by no more than rounding explains. Code such as
            # `log(1 + w)` rounds tiny values away, which counts too where the limit is known to be accurate.
            is_accurate = is_straight if is_straight and top is tops[0] else size.equals(0)
            holds = is_close & is_within(top - gap * limit, size, where(is_accurate, blur * _abs(limit), 0))
            if top is tops[0]:
                holds &= is_accurate | is_within(top, size, 0)
            quotients.append(where(holds, limit, top / where(holds, 1, gap)))
        return quotients

    is_any = functools.reduce(operator.or_, (x.op("max", axes=tuple(range(x.ndim))) for x in are_close))
    return spectrum.assembled(of_values, branch(is_any, with_limits, plainly))


def _below(x: Formula) -> Formula:
    return x.positions(x.ndim - 2) > x.positions(x.ndim - 1)


def _of_qr(q: Formula, r: Formula, of_q: Formula, of_r: Formula) -> Formula:
    mixed = r @ of_r.T - of_q.T @ q
    if q.shape[-2] == q.shape[-1]:
        # The last column of a square `q` follows from the others, so the last pivot is no divisor, and may be zero.
        rows = r.ndim - 2
        is_last = apply("equal", (r.positions(rows) + r.positions(rows + 1)).flipped(rows).flipped(rows + 1), 0)
        turn = where(_below(mixed), mixed - mixed.T, 0)
        return q @ (of_r + solution(where(is_last, 1, r), turn.T, "upper").T)
    return solution(r, (of_q + q @ where(_below(mixed), mixed, mixed.T)).T, "upper").T


def _of_lu(lower: Formula, upper: Formula, of_lower: Formula, of_upper: Formula) -> Formula:
    below = _below(lower)
    mixed = where(below, lower.T @ where(below, of_lower, 0), where(below, 0, of_upper) @ upper.T)
    return solution(upper, solution(lower.T, mixed, "upper").T, "upper").T


def _of_pinv(a: Formula, inverse: Formula, g: Formula) -> Formula:
    """Golub and Pereyra's formula, which holds while the rank stays the same. It forms no square of the longer side."""
    if not dims.proves(a.shape[-2], a.shape[-1]) and dims.proves(a.shape[-1], a.shape[-2]):
        return _of_pinv(a.T, inverse.T, g.T).T
    across = inverse @ g.T
    by_columns = (g.T - a @ across) @ (inverse @ inverse.T)
    return by_columns + inverse.T @ (across - across @ (inverse @ a) - across.T)


def of_matrix(
    a: Formula,
    factors: Sequence[Formula],
    found: Sequence[Formula | None],
    readers: Readers,
    kind: str,
    precision: DType,
) -> Formula:
    """`found` has the cotangent of each factor, or None for one that is not used."""
    if kind in ("eigh", "svd"):
        return _of_spectrum(factors, found, precision, readers)
    rule: Any = {"qr": _of_qr, "lu": _of_lu, "pinv": functools.partial(_of_pinv, a)}[kind]
    cotangent: Formula = rule(*factors, *(g or x.filled(0) for x, g in zip(factors, found)))
    return cotangent
