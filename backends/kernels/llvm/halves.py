"""float16, which is 16 bits in memory and a float32 in registers."""

from __future__ import annotations

from tracer.backends.kernels.llvm.builder import Reg

_EXPONENT_GAP = 127 - 15
_FLOAT_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C00


def from_bits(bits: Reg) -> Reg:
    if bits.fn.module.target.has_half:
        return bits.convert("bitcast", "half").convert("fpext", "float")
    wide = bits.convert("zext", "i32")
    shifted = (wide & 0x7FFF) << 13
    # Multiplying moves the exponent, and normalises a subnormal on the way.
    finite = (shifted.convert("bitcast", "float") * 2.0**_EXPONENT_GAP).bits()
    magnitude = ((wide & 0x7FFF) >= _HALF_INFINITY).select(shifted | _FLOAT_INFINITY, finite)
    return (magnitude | (wide & 0x8000) << 16).convert("bitcast", "float")


def to_bits(x: Reg) -> Reg:
    if x.fn.module.target.has_half:
        return x.convert("fptrunc", "half").bits()
    size = abs(x)
    nearest_even = size.bits() + (0xFFF + (size.bits().lshr(13) & 1))
    normal = (nearest_even - (_EXPONENT_GAP << 23)).lshr(13)
    # Next to 0.5, a float32 steps by the smallest subnormal float16.
    subnormal = (size + 0.5).bits() - size.like(0.5).bits()
    magnitude = (size < 2.0**-14).select(subnormal, (size < 65520.0).select(normal, _HALF_INFINITY))
    return (x.ne(x).select(0x7E00, magnitude) | x.bits().lshr(16) & 0x8000).convert("trunc", "i16")


def rounded(x: Reg) -> Reg:
    """The nearest float16 to a float32 or a float64."""
    if x.type.bits == 64:
        # Rounding to odd first makes the second rounding right.
        near = x.convert("fptrunc", "float")
        back = near.convert("fpext", "double")
        odd = (near.bits() - (abs(back) > abs(x)).convert("zext", "i32")) | 1
        x = ((back < x) | (back > x)).select(odd.convert("bitcast", "float"), near)
    return from_bits(to_bits(x))
