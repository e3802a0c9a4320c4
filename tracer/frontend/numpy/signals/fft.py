"""Lowers `np.fft`. A transform over several axes is a series of transforms over one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracer.frontend.core import sizes
from tracer.frontend.core.dispatch import NoLowering, implements
from tracer.frontend.core.refusals import Deoptimize
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Axes, Integer, Operand, Out
from tracer.frontend.core.values import Traced, TracedArray, from_dim, new_array
from tracer.frontend.numpy.basics.axes import as_axis
from tracer.frontend.numpy.basics.creation import positions
from tracer.frontend.numpy.basics.operands import (
    BEFORE_2_6,
    array,
    as_dim,
    as_sequence,
    as_size,
    is_integer,
    require_cast,
)
from tracer.frontend.numpy.basics.outputs import deliver, fresh, require_own_dtype
from tracer.frontend.numpy.basics.routines import run_routine
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import INT64, Value
from tracer.ir.primitives.routines import FFT_NORMS

_Lengths = Sequence[Integer | None] | None
_Axes = Sequence[Integer] | None


def _resized(x: Value, axis: int, length: Dim) -> Value:
    """Cuts `x`, or pads it with zeros, to `length` elements along `axis`."""
    b, kept = current(), sizes.minimum(length, x.shape[axis])
    x, before, after = b.slice_axis(x, axis, 0, kept), x.shape[:axis], x.shape[axis + 1 :]
    if kept == length:
        return x
    zeros = b.broadcast_to(b.constant(0, x.dtype), (*before, length - kept, *after))
    return b.emit("concatenate", x, zeros, axis=axis)


def _parts(x: Value) -> Value:
    return current().emit("to_pairs", x) if x.dtype.kind == "c" else current().reshape(x, (*x.shape, 1))


def _checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in FFT_NORMS:
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    return "backward" if norm is None else str(norm)


def _of_float16(op: str, x: TracedArray, size: Dim, axis: int, norm: str) -> Value:
    """Transforms float16 by NumPy's own routine, which unlike the primitives rounds the scale to float16."""
    function, length = getattr(np.fft, op), size // 2 + 1 if op == "rfft" else size
    type = np.dtype("f2" if op == "irfft" else "c8"), (*x.dims[:axis], length, *x.dims[axis + 1 :])
    operands = [x, array(from_dim(size))]
    return run_routine(f"{op} of float16", lambda x, n: function(x, int(n), axis, norm), operands, type)[0]


def _transform(
    op: str, a: ArrayLike, n: Integer | None = None, axis: Integer = -1, norm: str | None = None, out: Out = None
) -> Any:
    b, x = current(), array(a)
    given = x.dims[axis if n is None else as_axis(axis, x.ndim)]
    size = as_dim(n) if n is not None else 2 * (given - 1) if op == "irfft" else given
    sizes.require_at_least(size, 1, ValueError("Invalid number of FFT data points specified."))
    axis, norm, signal = as_axis(axis, x.ndim), _checked_norm(norm), b.astype(x.value, np.result_type(x.dtype, 1.0))
    if op == "rfft" and x.dtype.kind == "c":
        raise TypeError("rfft does not take complex numbers")
    if x.dtype == np.float16:
        value = _of_float16(op, x, size, axis, norm)
    elif op == "irfft":
        # NumPy reads memory that it has not set.
        sizes.require_at_least(given, 1, Deoptimize("the spectrum of irfft is empty"))
        value = b.emit(op, _parts(_resized(signal, axis, size // 2 + 1)), axis=axis, norm=norm, size=size)
    else:
        signal = _resized(signal, axis, size)
        value = b.emit("from_pairs", b.emit(op, signal if op == "rfft" else _parts(signal), axis=axis, norm=norm))
    if isinstance(out, TracedArray):
        require_cast(value.dtype, out.dtype, "same_kind")
        require_own_dtype(out, value.dtype)
        if out.ndim != x.ndim:
            raise ValueError("output array has wrong shape.")
        sizes.require_equal(out.dims[axis], value.shape[axis], ValueError("output array has wrong shape."))
    return deliver(fresh(new_array(value), x), out, broadcasts=True)


_fft, _ifft, _rfft, _irfft = (
    implements(getattr(np.fft, op))(functools.partial(_transform, op)) for op in ("fft", "ifft", "rfft", "irfft")
)


def _opposite(norm: str | None) -> str:
    """The `norm` that gives the inverse transform this scaling: "forward" and "backward" trade places."""
    return FFT_NORMS[::-1][FFT_NORMS.index(_checked_norm(norm))]


def _require_no_out(out: Out) -> None:
    if out is not None:
        raise NoLowering("`out`, which some versions of NumPy ignore here")


@implements(np.fft.hfft)
def _hfft(a: ArrayLike, n: Integer | None = None, axis: Integer = -1, norm: str | None = None, out: Out = None) -> Any:
    _require_no_out(out)
    return _irfft(np.conjugate(array(a)), n, axis, _opposite(norm))


@implements(np.fft.ihfft)
def _ihfft(a: ArrayLike, n: Integer | None = None, axis: Integer = -1, norm: str | None = None, out: Out = None) -> Any:
    spectrum = _rfft(a, n, axis, _opposite(norm), out)
    return np.conjugate(spectrum, out=spectrum)


def _plan(x: TracedArray, s: _Lengths, axes: _Axes, ends_real: bool = False) -> list[tuple[Any, Any]]:
    """The length and the axis of each transform."""
    axes = list(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)
    if s is None:
        lengths = [x.shape[axis] for axis in axes]
        if ends_real:
            lengths[-1] = 2 * (lengths[-1] - 1)
        return list(zip(lengths, axes))
    if len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    return [(x.shape[axis] if _means_whole(n) else n, axis) for n, axis in zip(s, axes)]


def _means_whole(n: Integer | None) -> bool:
    """Whether an entry of `s` is -1, which asks for the whole length of its axis."""
    if n is None:
        return False
    size = as_dim(n)
    if (is_whole := sizes.equal(size, -1)) is None:
        sizes.require_at_least(size, 0, Deoptimize("a computed length of a transform is negative"))
    return bool(is_whole)


def _along_each(
    transform: Callable[..., Any],
    a: ArrayLike,
    s: _Lengths = None,
    axes: _Axes = None,
    norm: str | None = None,
    out: Out = None,
) -> TracedArray:
    x = array(a)
    for n, axis in reversed(_plan(x, s, axes)):
        x = transform(x, n, axis, norm, out)
    return x


@implements(np.fft.rfftn)
def _rfftn(a: ArrayLike, s: _Lengths = None, axes: _Axes = None, norm: str | None = None, out: Out = None) -> Any:
    plan = _plan(array(a), s, axes)
    if not plan and not BEFORE_2_6:
        return array(a)
    x = _rfft(a, *plan[-1], norm, out)
    for n, axis in reversed(plan[:-1]):
        x = _fft(x, n, axis, norm, out)
    return x


@implements(np.fft.irfftn)
def _irfftn(a: ArrayLike, s: _Lengths = None, axes: _Axes = None, norm: str | None = None, out: Out = None) -> Any:
    x = array(a)
    plan = _plan(x, s, axes, ends_real=True)
    for n, axis in plan[:-1]:
        x = _ifft(x, n, axis, norm)
    return _irfft(x, *plan[-1], norm, out)


def _of_planes(transform: Callable[..., Any], takes_out: bool = True) -> Callable[..., Any]:
    """Makes `fft2` from `fftn`, and likewise for the others."""

    def planes(
        a: ArrayLike, s: _Lengths = None, axes: _Axes = (-2, -1), norm: str | None = None, out: Out = None
    ) -> Any:
        _require_no_out(None if takes_out else out)
        return transform(a, s, axes, norm, out)

    return planes


_fftn = implements(np.fft.fftn)(functools.partial(_along_each, _fft))
_ifftn = implements(np.fft.ifftn)(functools.partial(_along_each, _ifft))
implements(np.fft.fft2)(_of_planes(_fftn))
implements(np.fft.ifft2)(_of_planes(_ifftn, takes_out=False))
implements(np.fft.rfft2)(_of_planes(_rfftn))
implements(np.fft.irfft2)(_of_planes(_irfftn, takes_out=False))


def _shift(direction: int, x: ArrayLike, axes: Axes = None) -> Any:
    x = array(x)
    axes = tuple(range(x.ndim) if axes is None else as_sequence(axes))
    if not x.ndim:
        raise NoLowering("an array without axes")
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


implements(np.fft.fftshift)(functools.partial(_shift, 1))
implements(np.fft.ifftshift)(functools.partial(_shift, -1))


def _spacing(n: Traced | int, d: Operand, device: str | None) -> Any:
    if not is_integer(n) or isinstance(n, TracedArray | np.ndarray):
        raise ValueError("n should be an integer")
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')
    return 1.0 / (n * d)


@implements(np.fft.fftfreq)
def _fftfreq(n: Traced | int, d: Operand = 1.0, device: str | None = None) -> Any:
    spacing, size = _spacing(n, d, device), as_size(n)
    k = positions(size)
    return (k - (k > from_dim((size - 1) // 2)).astype(INT64) * from_dim(size)) * spacing


@implements(np.fft.rfftfreq)
def _rfftfreq(n: Traced | int, d: Operand = 1.0, device: str | None = None) -> Any:
    spacing = _spacing(n, d, device)
    return positions(dims.maximum(as_dim(n) // 2 + 1, 0)) * spacing
