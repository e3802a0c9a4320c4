"""Turns an FFT whose length has a large prime factor into a convolution, by Bluestein's method.

The convolution is done by transforms of a round length, which generated code is fast at.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.ir import dims
from tracer.ir.builder import Builder
from tracer.ir.graph import Array, Node, Value
from tracer.ir.passes.engine import Rewriter, Rules

TRANSFORMS = ("fft", "ifft", "rfft", "irfft")
# NumPy's time grows with the largest prime factor, and from about this one on a convolution is faster.
_LARGE_FACTOR = 200
_LONGEST, _FEWEST_ELEMENTS = 1 << 20, 1000


def add_rules(rules: Rules) -> None:
    rules.on(*TRANSFORMS)(_by_other_transforms)


def _largest_factor(n: int) -> int:
    factor = 2
    while factor * factor <= n:
        n, factor = (n // factor, factor) if n % factor == 0 else (n, factor + 1)
    return n


def _by_other_transforms(b: Rewriter, node: Node) -> Sequence[Value] | None:
    (x,), axis, is_real = node.inputs, node.attrs["axis"], node.op in ("rfft", "irfft")
    shape = x.shape if node.op == "rfft" else node.output.shape[: None if is_real else -1]
    n, lines = shape[axis], dims.product((*shape[:axis], *shape[axis + 1 :]))
    if not isinstance(n, int) or n > _LONGEST or dims.proves(_FEWEST_ELEMENTS, n * lines):
        return None
    if _largest_factor(n) < _LARGE_FACTOR:
        return None
    # Which results an infinity or a NaN spoils depends on the order of the operations.
    is_modest = b.emit("less", b.emit("absolute", b.reshape(x, (x.size,))), b.constant(np.sqrt(np.finfo(x.dtype).max)))
    return b.branch(
        b.emit("min", is_modest, axes=(0,)),
        lambda: [_line_by_line(b, node, n, lines)],
        lambda: b.node(node.op, x, **node.attrs).outputs,
    )


def _line_by_line(b: Builder, node: Node, n: int, lines: dims.Dim) -> Value:
    (x,), axis, rank = node.inputs, node.attrs["axis"], node.output.ndim - (node.op != "irfft")
    order = [*range(axis), *range(axis + 1, rank), axis, rank]
    pairs = b.transpose(b.reshape(x, (*x.shape, 1)) if node.op == "rfft" else x, order)
    rows = b.reshape(pairs, (lines, *pairs.shape[-2:]))
    rows = _whole_spectrum(b, rows, n) if node.op == "irfft" else rows
    made = _by_convolution(b, rows, n, "ifft" if node.op.startswith("i") else "fft", node.attrs["norm"])
    if node.op == "rfft":
        made = _with_real_ends(b, b.slice_axis(made, 1, 0, n // 2 + 1), n)
    made = b.slice_axis(made, 2, 0, 1) if node.op == "irfft" else made
    made = b.transpose(b.reshape(made, (*pairs.shape[:-2], *made.shape[1:])), np.argsort(order).tolist())
    return b.reshape(made, node.output.shape)


def _table(b: Builder, numbers: Array, like: Value) -> Value:
    return b.broadcast_to(b.constant(numbers, like.dtype), like.shape)


def _with_real_ends(b: Builder, half: Value, n: int) -> Value:
    """Clears the imaginary parts that half of the spectrum of a real signal does not have."""
    is_kept = np.ones((n // 2 + 1, 2), bool)
    is_kept[[0, -1 * (n % 2 == 0)], 1] = False
    return b.emit("where", b.broadcast_to(b.constant(is_kept), half.shape), half, b.constant(0, half.dtype))


def _whole_spectrum(b: Builder, half: Value, n: int) -> Value:
    (lines, _, parts), count = half.shape, (n - 1) // 2
    mirror = b.emit("slice", half, starts=(0, count, 0), steps=(1, -1, 1), shape=(lines, count, parts))
    if parts == 2:
        half, mirror = _with_real_ends(b, half, n), b.emit("multiply", mirror, _table(b, np.array([1, -1]), mirror))
    return b.emit("concatenate", half, mirror, axis=1)


def _times(b: Builder, z: Value, factors: Array) -> Value:
    """Multiplies each line of complex numbers, which may lack their imaginary parts, by constants."""
    real = b.slice_axis(z, 2, 0, 1)
    c, d = (_table(b, part[:, None], real) for part in (factors.real, factors.imag))
    parts = [b.emit("multiply", real, c), b.emit("multiply", real, d)]
    if z.shape[2] == 2:
        imag = b.slice_axis(z, 2, 1, 1)
        parts = [b.emit(op, x, b.emit("multiply", imag, y)) for op, x, y in zip(("subtract", "add"), parts, (d, c))]
    return b.emit("concatenate", *parts, axis=2)


def _by_convolution(b: Builder, rows: Value, n: int, op: str, norm: str) -> Value:
    """Since `j * k == (j**2 + k**2 - (k - j) ** 2) / 2`, a transform is a convolution between two products."""
    size = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = np.exp((1j if op == "ifft" else -1j) * np.pi * (np.arange(n) ** 2 % (2 * n) / n))
    wrapped = np.concatenate([chirp, np.zeros(size - 2 * n + 1), chirp[:0:-1]]).conj()
    scale = n ** -{"ortho": 0.5, "backward": op == "ifft", "forward": op == "fft"}[norm]
    zeros = b.broadcast_to(b.constant(0, rows.dtype), (rows.shape[0], size - n, 2))
    spectrum = b.node("fft", b.emit("concatenate", _times(b, rows, chirp), zeros, axis=1), axis=1, norm="backward")
    blurred = b.node("ifft", _times(b, spectrum.output, np.fft.fft(wrapped)), axis=1, norm="backward").output
    return _times(b, b.slice_axis(blurred, 1, 0, n), chirp * scale)
