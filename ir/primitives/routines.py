"""Operations that the CPU back end leaves to NumPy's native routines.

Like every primitive without an effect, they never raise. Their operands are real: complex numbers come as pairs.

A sort puts NaNs last, and only the kind `stable` fixes the order of ties. The second operand of a partition is an int64
vector of positions, taken modulo the length. `slogdet` gives the sign and the logarithm. `fft` and `ifft` take a last
axis of two parts, or of one for a real signal, and give pairs. `rfft` goes from a real array to `size // 2 + 1` pairs
along the axis, and `irfft` goes back. The optional `triangle` of `solve` promises that the rest of the matrix is zero.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

# The functions of `np.linalg` are these and a cast, but cannot be told where to write.
from numpy.linalg import _umath_linalg as lapack

from tracer.ir.dims import Dim, Shape
from tracer.ir.graph import BOOL, FLOAT64, INT64, Array, TensorType
from tracer.ir.primitives.base import primitive, require
from tracer.ir.primitives.complex_parts import from_pairs

_TypeRule: TypeAlias = Callable[..., Sequence[TensorType]]

SORT_KINDS = ("quicksort", "heapsort", "stable")
FFT_NORMS = ("backward", "ortho", "forward")
# The work of a sweep of Jacobi rotations grows with the cube of this.
MOST_ROTATED = 64
# Each takes the operands, then the arrays to fill with the results, and the attributes. It reads no size from those.
WRITERS: dict[str, Callable[..., None]] = {}


def _routine(name: str, infer: _TypeRule) -> Callable[[Callable[..., None]], None]:
    """Declares a primitive; decorates its writer."""

    def evaluate(*operands: Array, **attrs: Any) -> list[Array]:
        types = infer(*(TensorType(x.dtype, x.shape) for x in operands), **attrs)
        results = [np.empty(type.shape, type.dtype) for type in types]  # type: ignore[type-var]
        WRITERS[name](*operands, *results, **attrs)
        return results

    primitive(name, "routine", evaluate)(infer)
    return functools.partial(WRITERS.__setitem__, name)


def _sorted(x: TensorType, *, axis: int, kind: str = "stable") -> list[TensorType]:
    require(x.dtype.kind != "c" and 0 <= axis < len(x.shape), f"it takes a real array with an axis {axis}")
    require(kind in SORT_KINDS, f"the kind is not one of {SORT_KINDS}")
    return [x]


def _partitioned(x: TensorType, kth: TensorType, *, axis: int) -> list[TensorType]:
    require(kth.dtype == INT64 and len(kth.shape) == 1, "the positions are not an int64 vector")
    return _sorted(x, axis=axis)


def _positions(infer: _TypeRule) -> _TypeRule:
    return lambda *operands, **attrs: [infer(*operands, **attrs)[0]._replace(dtype=INT64)]


@_routine("sort", _sorted)
def _(x: Array, out: Array, *, axis: int, kind: Any = "stable") -> None:
    out[...] = x
    out.sort(axis, kind)


@_routine("argsort", _positions(_sorted))
def _(x: Array, out: Array, *, axis: int, kind: Any = "stable") -> None:
    out[...] = x.argsort(axis, kind)


@_routine("partition", _partitioned)
def _(x: Array, kth: Array, out: Array, *, axis: int) -> None:
    out[...] = x
    if x.size:
        out.partition(kth % x.shape[axis], axis)


@_routine("argpartition", _positions(_partitioned))
def _(x: Array, kth: Array, out: Array, *, axis: int) -> None:
    if x.size:
        out[...] = x.argpartition(kth % x.shape[axis], axis)


def _places(table: TensorType, keys: TensorType, *, side: str) -> list[TensorType]:
    """Where each key belongs in a sorted vector. If that is not sorted, each result is any number up to its size."""
    require(
        len(table.shape) == 1 and table.dtype == keys.dtype and keys.dtype.kind != "c",
        "it takes a real vector and its keys",
    )
    require(side in ("left", "right"), "the side is neither left nor right")
    return [TensorType(INT64, keys.shape)]


@_routine("searchsorted", _places)
def _(table: Array, keys: Array, out: Array, *, side: str) -> None:
    # A file is checked on tables that need not be sorted, so this takes the same steps as a file does.
    out[...] = 0
    for step in range(len(table).bit_length()):
        entry = table[out + (half := ((len(table) >> step) + 1) // 2) - 1]
        out += half * (~(entry >= keys) & (entry == entry) if side == "left" else (entry <= keys) | (keys != keys))


def _per_matrix(a: TensorType) -> TensorType:
    is_square = len(a.shape) >= 2 and a.shape[-1] == a.shape[-2]
    require(a.dtype == FLOAT64 and is_square, "it takes square float64 matrices")
    return TensorType(FLOAT64, a.shape[:-2])


def _solution(a: TensorType, b: TensorType, *, triangle: str = "lower") -> list[TensorType]:
    """The solution, and whether no matrix is singular. A leading size of `a` may be 1 where that of `b` is not.

    If `triangle` is given, the rest of `a` is zero, which a back end may use.
    """
    require(triangle in ("lower", "upper"), "the triangle is neither lower nor upper")
    batch = _per_matrix(a).shape
    require(b.dtype == FLOAT64 and len(b.shape) == len(a.shape), "the operands differ in dtype or rank")
    fits = all(size in (1, other) for size, other in zip(batch, b.shape))
    require(fits and a.shape[-1] == b.shape[-2], "the operands' sizes differ")
    return [b, TensorType(BOOL)]


def _factor(a: TensorType, *, triangle: str) -> list[TensorType]:
    """The factor, and whether all matrices are positive definite. Only `triangle` of each is read."""
    _per_matrix(a)
    require(triangle in ("lower", "upper"), "the triangle is neither lower nor upper")
    return [a, TensorType(BOOL)]


def _succeeds(function: Any, *arrays: Array) -> bool:
    try:
        with np.errstate(all="ignore", invalid="raise"):
            function(*arrays)
    except FloatingPointError:
        return False
    return True


@_routine("solve", _solution)
def _(a: Array, b: Array, out: Array, is_regular: Array, *, triangle: str = "") -> None:
    is_regular[()] = _succeeds(lapack.solve, a, b, out)


@_routine("cholesky", _factor)
def _(a: Array, out: Array, is_positive: Array, *, triangle: str) -> None:
    is_positive[()] = _succeeds(lapack.cholesky_lo if triangle == "lower" else lapack.cholesky_up, a, out)


@_routine("det", lambda a: [_per_matrix(a)])
def _(a: Array, out: Array) -> None:
    lapack.det(a, out)


@_routine("slogdet", lambda a: [_per_matrix(a)] * 2)
def _(a: Array, sign: Array, logarithm: Array) -> None:
    lapack.slogdet(a, sign, logarithm)


@dataclasses.dataclass(frozen=True)
class Decomposition:
    """`svd` or `eigh` of float64 matrices, as the host function of a `callback` that a file can hold.

    Its last result is whether it has converged. A file may choose other signs and bases than this does.
    """

    name: str
    is_full: bool = False

    def __call__(self, a: Array) -> list[Array]:
        return [*(np.linalg.eigh(a) if self.name == "eigh" else np.linalg.svd(a, self.is_full)), np.array(True)]


@dataclasses.dataclass(frozen=True)
class Gufunc:
    """The host function of a `callback` whose float64 operands and results are those of a loop of `np.linalg`."""

    name: str
    function: Callable[..., Any]

    def __call__(self, *operands: Array) -> list[Array]:
        results = self.function(*operands)
        return list(results) if isinstance(results, tuple) else [results]


def rotated_size(rows: Dim, columns: Dim) -> int | None:
    """The size of the side along which a file decomposes such a matrix, if it can."""
    return min((size for size in (rows, columns) if isinstance(size, int) and size <= MOST_ROTATED), default=None)


def _signal(x: TensorType, axis: int, norm: str, *, paired: bool) -> Shape:
    shape = x.shape[: len(x.shape) - paired]
    require(x.dtype in (np.float32, FLOAT64), "it takes float32 or float64")
    require(not paired or x.shape[-1:] in ((1,), (2,)), "it takes a last axis of one part or two")
    require(0 <= axis < len(shape), f"there is no axis {axis}")
    require(norm in FFT_NORMS, f"the norm is not one of {FFT_NORMS}")
    return shape


def _spectrum(z: TensorType, *, axis: int, norm: str) -> list[TensorType]:
    return [TensorType(z.dtype, (*_signal(z, axis, norm, paired=True), 2))]


def _half_spectrum(x: TensorType, *, axis: int, norm: str) -> list[TensorType]:
    shape = _signal(x, axis, norm, paired=False)
    return [TensorType(x.dtype, (*shape[:axis], shape[axis] // 2 + 1, *shape[axis + 1 :], 2))]


def _real_signal(z: TensorType, *, axis: int, norm: str, size: Dim) -> list[TensorType]:
    shape = _signal(z, axis, norm, paired=True)
    require(shape[axis] == size // 2 + 1, f"the operand is not half of a spectrum of {size}")
    return [TensorType(z.dtype, (*shape[:axis], size, *shape[axis + 1 :]))]


def _numbers(parts: Array) -> Array:
    return parts[..., 0] if parts.shape[-1] == 1 else from_pairs(parts)


def _transform(function: Callable[..., Any], z: Array, out: Array, *, axis: int, norm: str) -> None:
    if out.size:
        function(_numbers(z), None, axis, norm, from_pairs(out))


_routine("fft", _spectrum)(functools.partial(_transform, np.fft.fft))
_routine("ifft", _spectrum)(functools.partial(_transform, np.fft.ifft))


@_routine("rfft", _half_spectrum)
def _(x: Array, out: Array, *, axis: int, norm: Any) -> None:
    if x.size:
        np.fft.rfft(x, None, axis, norm, from_pairs(out))
    else:
        out[...] = 0


@_routine("irfft", _real_signal)
def _(z: Array, out: Array, *, axis: int, norm: Any, size: Dim) -> None:
    if out.size:
        np.fft.irfft(_numbers(z), out.shape[axis], axis, norm, out)
