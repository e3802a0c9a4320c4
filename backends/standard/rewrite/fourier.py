"""Writes a Fourier transform of a fixed length as a few matrix products, one for each factor of the length.

Runtimes tune their products and not their `DFT`, and some lack that. The signals lie along the last axis, so that each
product is wide. A step turns `[done, (part, j), rest]` into `[done, (k, part), rest]`, which is already what the next
step reads, and its matrices hold the twiddle factors.

That serves lengths up to about 4,096 with no prime factor over 127. The products are in the array's own dtype, and the
error is a few ULP of the largest term. Other lengths are left to `DFT` in float64, which OpenVINO cannot load.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tracer.backends.kernels.cpu.fourier.plans import plan_for
from tracer.backends.kernels.target import BASELINE_X86
from tracer.backends.standard.rewrite.context import Context, Rules
from tracer.ir import dims
from tracer.ir.graph import Array, Node, Value

RULES, BESIDE_KERNELS, POWER = Rules(), Rules(), Rules()
# A sum of twice as many terms as a factor is about as accurate as an FFT. A prime may be larger, as it is in NumPy.
_LARGEST_FACTOR, _LARGEST_PRIME = 32, 127
# The matrices of the last step have `4 * length * factor` elements.
_MOST_ELEMENTS = 1 << 18


@functools.cache
def _factors(n: int) -> tuple[int, ...] | None:
    """As few as can be, and as even. The smallest comes last."""
    divisors = [d for d in range(2, min(n, _LARGEST_PRIME + 1)) if n % d == 0]
    if n <= _LARGEST_FACTOR or (not divisors and n <= _LARGEST_PRIME):
        return (n,)
    ways = [(d, *rest) for d in divisors if _factors(d) == (d,) and (rest := _factors(n // d))]
    return tuple(sorted(min(ways, key=lambda way: (len(way), sum(way))), reverse=True)) if ways else None


def _roots(turns: Array, n: int, sign: int) -> Array:
    """`exp(sign * 2j * pi * turns / n)`, exact at the quarters."""
    quarters, rest = np.divmod(4 * (turns % n), n)
    roots = np.exp(0.5j * np.pi * rest / n) * np.array([1, 1j, -1, -1j])[quarters]
    return np.asarray(roots if sign > 0 else roots.conj())


def _matrices(done: tuple[int, ...], factor: int, sign: int) -> Array:
    """The axes are the digits of the frequency so far, the next digit, its part, and the operand's part and digit."""
    size = math.prod(done)
    low = np.arange(size).reshape(done[::-1]).T.reshape(-1, 1, 1)
    roots = _roots((low + size * np.arange(factor)[:, None]) * np.arange(factor), size * factor, sign)
    return np.stack([np.stack([roots.real, -roots.imag], 2), np.stack([roots.imag, roots.real], 2)], 2)


def _whole_spectrum(b: Context, half: Value, n: int) -> Value:
    """From `[part, n // 2 + 1, signal]`. The imaginary parts that a real signal cannot have are not read."""
    (parts, length, count), k = half.shape, np.arange(n)
    assert isinstance(parts, int) and isinstance(length, int)
    signs, mirrored = np.sign(k * (n - 2 * k)), np.minimum(k, n - k)
    zeros = b.broadcast_to(b.constant(0, half.dtype), (1, count))
    rows = b.emit("concatenate", b.reshape(half, (parts * length, count)), zeros, axis=0)
    whole = b.emit("gather", rows, b.constant([mirrored, np.where(signs, length + mirrored, -1)][:parts]), axis=0)
    factors = b.constant(np.stack([np.ones(n), signs])[:parts, :, None], half.dtype)
    return b.emit("multiply", whole, b.broadcast_to(factors, whole.shape))


@RULES.on("fft", "ifft", "rfft", "irfft")
def transform_by_products(b: Context, node: Node) -> Value | None:
    """Runtimes multiply matrices much faster than they transform."""
    (x,), axis, norm = node.inputs, node.attrs["axis"], node.attrs["norm"]
    n = node.attrs.get("size", x.shape[axis])
    if not isinstance(n, int) or not 0 < n <= _MOST_ELEMENTS or 0 in x.shape or not (factors := _factors(n)):
        return None
    if 4 * n * factors[-1] > _MOST_ELEMENTS:
        return None
    x = b.reshape(x, (*x.shape, 1)) if node.op == "rfft" else x
    others = [position for position in range(x.ndim - 1) if position != axis]
    batch, is_inverse = [x.shape[position] for position in others], node.op.startswith("i")
    count, parts = dims.product(batch), x.shape[-1]
    # Two transposes, each of which onnxruntime has fast code for.
    rows = b.reshape(b.transpose(x, [*others, axis, x.ndim - 1]), (count, x.shape[axis] * parts))
    z = b.transpose(b.reshape(b.transpose(rows, [1, 0]), (x.shape[axis], parts, count)), [1, 0, 2])
    z = _whole_spectrum(b, z, n) if node.op == "irfft" else z
    for step, factor in enumerate(factors):
        table = _matrices(factors[:step], factor, 1 if is_inverse else -1)[:, :, :, :parts]
        if step == len(factors) - 1:
            table = table / (
                n if norm == ("backward" if is_inverse else "forward") else n**0.5 if norm == "ortho" else 1
            )
            table = table[:, : factor // 2 + 1] if node.op == "rfft" else table[:, :, : 1 if node.op == "irfft" else 2]
        done, digits, made, *_ = table.shape
        rest, matrices = n // done // factor * count, b.constant(table.reshape(done, digits * made, -1), x.dtype)
        z, parts = b.emit("matmul", matrices, b.reshape(z, (done, parts * factor, rest))), made
    last = len(factors)
    z = b.transpose(b.reshape(z, (*factors[:-1], digits, parts, count)), [last, *range(last)[::-1], last + 1])
    z = b.slice_axis(b.reshape(z, (parts, done * digits, *batch)), 1, 0, node.output.shape[axis])
    order = [*range(2, 2 + axis), 1, *range(2 + axis, z.ndim), 0]
    return b.reshape(b.transpose(z, order), node.output.shape)


@BESIDE_KERNELS.on("fft", "ifft", "rfft", "irfft")
def transform_without_kernel(b: Context, node: Node) -> Value | Sequence[Value] | None:
    """Kernels have no transform of this length, but they have matrix products."""
    return None if plan_for(node, BASELINE_X86.vector_bytes) else transform_by_products(b, node)


@POWER.on("multiply")
def square_without_root(b: Context, node: Node) -> Value | None:
    """The power of a spectrum needs no square root."""
    size = node.inputs[0].made_by("hypot")
    if not size or node.inputs[1] is not node.inputs[0] or not all(map(_is_of_spectrum, size.inputs)):
        return None
    return b.emit("add", *(b.emit("multiply", part, part) for part in size.inputs))


def _is_of_spectrum(part: Value) -> bool:
    """In a spectrum, which elements are infinite and which are NaN is not specified. Elsewhere `hypot` tells."""
    while view := part.made_by("slice", "reshape", "transpose"):
        part = view.inputs[0]
    return part.op in ("fft", "ifft", "rfft")
