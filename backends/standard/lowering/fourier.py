"""Fourier transforms, in float64. Signals lie along the middle one of three axes, and the last holds the two parts.

onnxruntime's DFT loses up to four digits at lengths that are not powers of two, so it is given no others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracer.backends.standard.lowering.emitter import Emitter, Tensor
from tracer.backends.standard.lowering.selection import pick
from tracer.ir import dims
from tracer.ir.dims import Dim
from tracer.ir.graph import FLOAT64, Node

_REAL, _IMAG = [0], [1]


def _times(a: Tensor, b: Tensor) -> Tensor:
    return a * b.take(_REAL, -1) + a.take(_IMAG + _REAL, -1) * (b.take(_IMAG, -1) * a.emitter.constant([-1.0, 1.0]))


def _power_of_two(emitter: Emitter, least: Dim) -> Tensor:
    if isinstance(least, int):
        return emitter.size(1 << max(least - 1, 0).bit_length())
    powers = emitter.sizes([2**bits for bits in range(48)])
    return pick(powers < emitter.size(least), 2**48, powers).reduce("ReduceMin")


def _chirp(k: Tensor, n: Dim, sign: int) -> Tensor:
    """`exp(sign * pi * i * k**2 / n)`. Whole turns are taken off in integers, which keeps the angle accurate."""
    size = k.emitter.size(dims.maximum(n, 1))
    steps = (k * k + size).op("Mod", size * 2) - size
    angle = (steps.cast(FLOAT64) / size.cast(FLOAT64) * (sign * math.pi)).unsqueeze(0, 2)
    return angle.op("Cos").op("Concat", angle.op("Sin"), axis=2)


def _as_convolution(z: Tensor, n: Dim, sign: int) -> Tensor:
    """Bluestein's algorithm."""
    emitter = z.emitter
    length, kept = _power_of_two(emitter, 2 * n - 1), emitter.arange(n)
    k = emitter.op("Range", emitter.size(0), length, emitter.size(1))
    response, chirp = _chirp(k.op("Min", length - k), n, -sign).op("DFT"), _chirp(kept, n, sign)
    padded = _times(z, chirp).op("Pad", emitter.sizes([0, 0, 0, 0, 1, 0]) * (length - emitter.size(n)))
    return _times(_times(padded.op("DFT"), response).op("DFT", inverse=1).take(kept, 1), chirp)


def _transformed(z: Tensor, n: Dim, norm: str, inverse: bool) -> Tensor:
    size = z.emitter.size(dims.maximum(n, 1)).cast(FLOAT64)
    divides = norm == ("backward" if inverse else "forward")
    if not isinstance(n, int) or n.bit_count() != 1:
        z = _as_convolution(z, n, 1 if inverse else -1)
    elif inverse and divides:
        return z.op("DFT", inverse=1)
    else:
        z = z.op("DFT", inverse=1) * size if inverse else z.op("DFT")
    return z / size if divides else z / size.op("Sqrt") if norm == "ortho" else z


def _imaginary_signs(emitter: Emitter, count: Dim, n: Dim) -> Tensor:
    """Factors for the first `count` terms of a real signal's spectrum, whose second half mirrors the first."""
    k = emitter.arange(count).unsqueeze(1)
    signs = (k * (emitter.size(n) - k * 2).op("Sign")).op("Sign").cast(FLOAT64)
    return pick(emitter.constant([True, False]), 1, signs)


def _lower(node: Node, x: Tensor) -> list[Tensor]:
    emitter, axis, norm = x.emitter, node.attrs["axis"], node.attrs["norm"]
    shape, x = node.inputs[0].shape, x.cast(FLOAT64)
    if node.op == "rfft":
        shape, x = (*shape, 1), x.unsqueeze(-1)
    if shape[-1] == 1:
        x = x.op("Concat", emitter.full(shape, 0, FLOAT64), axis=-1)
    others = [position for position in range(len(shape) - 1) if position != axis]
    order, batch = [*others, axis, len(shape) - 1], [shape[position] for position in others]
    z, n = x.transpose(order).reshape((dims.product(batch), shape[axis], 2)), node.attrs.get("size", shape[axis])
    if node.op == "irfft":
        k = emitter.arange(n)
        signs = _imaginary_signs(emitter, n, n)
        z = pick(signs.equals(0), 0, z.take(k.op("Min", emitter.size(n) - k), 1) * signs)
    z, length = _transformed(z, n, norm, inverse=node.op in ("ifft", "irfft")), node.output.shape[axis]
    if node.op == "rfft":
        # Of no points there is still one term.
        z = z if dims.proves(n, 1) else z.op("Pad", emitter.sizes([0, 0, 0, 0, 1, 0]))
        z = z.take(emitter.arange(length), 1)
        z = pick(_imaginary_signs(emitter, length, n).equals(0), 0, z)
    back = [order.index(position) for position in range(len(order))]
    if node.op == "irfft":
        return [z.take(_REAL, 2).reshape((*batch, length)).transpose(back[:-1]).cast(node.output.dtype)]
    return [z.reshape((*batch, length, 2)).transpose(back).cast(node.output.dtype)]


TRANSFORMS: dict[str, Callable[..., Sequence[Tensor]]] = dict.fromkeys(["fft", "ifft", "rfft", "irfft"], _lower)
