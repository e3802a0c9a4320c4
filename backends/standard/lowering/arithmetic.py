"""Division, powers, shifts and casts, where ONNX or onnxruntime differs from NumPy."""

from __future__ import annotations

import numpy as np

from tracer.backends.standard.lowering.emitter import FLOAT16, FLOAT32, Tensor
from tracer.backends.standard.lowering.selection import pick, unit_sign
from tracer.ir.graph import FLOAT64, DType


def _safe_divisor(b: Tensor) -> tuple[Tensor, Tensor | None]:
    """`b` with 1 for 0 and -1, which onnxruntime cannot divide by, and what to multiply the quotient by to undo it."""
    if b.always(lambda value: (value != 0) & (value != -1)):
        return b, None
    unsafe = b.equals(0) | b.equals(-1) if b.dtype.kind == "i" else b.equals(0)
    change = unsafe.cast(b.dtype) * (1 - b)
    return b + change, 1 - change


def _is_rounded_up(rest: Tensor, signs: Tensor) -> Tensor:
    """1 where a truncated quotient is above the floor: the division is inexact, and the operands' signs differ."""
    return (~rest.equals(0) & (signs < 0)).cast(rest.dtype)


def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return _float_floor_divide(a, b)
    divisor, factor = _safe_divisor(b)
    quotient = a / divisor
    if divisor.always(lambda value: value > 0) and a.dtype.kind == "i":
        quotient -= (quotient * divisor > a).cast(a.dtype)
    elif a.dtype.kind == "i":
        rest = a - quotient * divisor
        quotient -= _is_rounded_up(rest, rest ^ divisor)
    return quotient * factor if factor else quotient


def fmod(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return a.op("Mod", b, fmod=1)
    divisor, _ = _safe_divisor(b)
    # Integer Mod with fmod=1 goes through float64, and onnxruntime's optimizer breaks `a - a / b * b` where a is 1.
    rest = a.op("Mod", divisor)
    return rest if a.dtype.kind == "u" else rest - _is_rounded_up(rest, a ^ divisor) * divisor


def remainder(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f":
        return a.op("Mod", _safe_divisor(b)[0])
    rest = fmod(a, b)
    if b.always(lambda value: value > 0):
        return abs(pick(rest < 0, rest + b, rest))
    sign = unit_sign(b)
    return abs(pick(rest * sign < 0, rest + b, rest)) * sign


def _float_floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """The quotient that goes with `remainder`, which `floor(a / b)` is not: 1 // 0.1 is 9."""
    rest = fmod(a, b)
    nearly_whole = (a - rest) / b - (rest * unit_sign(b) < 0).cast(a.dtype)
    below = nearly_whole.op("Floor")
    whole = below + (nearly_whole - below > 0.5).cast(a.dtype)
    ratio = a / b
    result = pick(~whole.equals(0), whole, ratio * 0)
    return result if b.always(lambda value: value != 0) else pick(b.equals(0), ratio, result)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.kind == "f":
        return base.op("Pow", exponent)
    # onnxruntime's integer Pow goes through float64, so these square and multiply.
    if exponent.constant is not None and exponent.constant.ndim == 0:
        return _constant_power(base, int(exponent.constant))

    def step(_: Tensor, result: Tensor, square: Tensor, bits: Tensor) -> list[Tensor]:
        return [(bits > 1).any(), result * ((square - 1) * (bits & 1) + 1), square * square, bits / 2]

    ones = (base ^ exponent) * 0 + 1
    bits = exponent * (exponent > 0).cast(base.dtype)
    return base.emitter.loop(None, base.emitter.constant(True), [ones, base, bits], step)[0]


def _constant_power(base: Tensor, exponent: int) -> Tensor:
    if exponent <= 0:
        return base * 0 + 1
    result = base
    for bit in f"{exponent:b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


def shift(direction: str, x: Tensor, count: Tensor) -> Tensor:
    """BitShift takes only unsigned integers, and counts below their width."""
    if direction == "RIGHT" and x.dtype.kind == "i":
        sign = -(x < 0).cast(x.dtype)
        return _logical_shift(direction, x ^ sign, count) ^ sign
    return _logical_shift(direction, x, count)


def _logical_shift(direction: str, x: Tensor, count: Tensor) -> Tensor:
    width, unsigned = 8 * x.dtype.itemsize, np.dtype(f"u{x.dtype.itemsize}")
    bits, count = x.cast(unsigned), count.cast(unsigned)
    if not count.always(lambda value: value < width):
        within = (count < width).cast(unsigned)
        bits, count = bits * within, count * within
    return bits.op("BitShift", count, direction=direction).cast(x.dtype)


def astype(x: Tensor, dtype: DType) -> Tensor:
    return (_round_to_half(x) if (x.dtype, dtype) == (FLOAT64, FLOAT16) else x).cast(dtype)


def _round_to_half(x: Tensor) -> Tensor:
    """onnxruntime rounds through float32, and so may land on the wrong side of `x`. This tries the other side too."""

    def rounded(value: Tensor) -> Tensor:
        return value.cast(FLOAT32).cast(FLOAT16).cast(FLOAT64)

    largest, overflow = 65504, 65520
    x = pick((abs(x) > largest) & (abs(x) < overflow), x.op("Sign") * largest, x)
    first = rounded(x)
    second = rounded(2 * x - first)
    return pick(abs(x - second) < abs(x - first), second, first)
