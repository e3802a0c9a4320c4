"""The type of each dtype's registers, and casts between them."""

from __future__ import annotations

from tracer.backends.kernels.llvm import halves
from tracer.backends.kernels.llvm.builder import Reg, Type, unless_rare
from tracer.ir.graph import DType

# Added to an integer no further from zero than this, the shift leaves that integer in the low bits of a double.
SMALL_INTEGERS, _SHIFT = 1 << 50, 1.5 * 2**52


def register_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def small_to_double(x: Reg) -> Reg:
    shift = x.fn.constant(_SHIFT, Type("double"))
    return (x + shift.bits()).convert("bitcast", "double") - shift


def small_to_integer(whole: Reg) -> Reg:
    shift = whole.fn.constant(_SHIFT, Type("double"))
    return (whole + shift).bits() - shift.bits()


def convert(x: Reg, source: DType, target: DType) -> Reg:
    scalar = register_type(target)
    if source == target:
        return x
    if target.kind == "b":
        return x.ne(0)
    if source.kind == "f" and target.kind != "f":
        return _float_to_integer(x, target)
    if target.kind != "f":
        widen = "sext" if source.kind == "i" else "zext"
        return x.convert(widen if Type(scalar).bits > x.type.bits else "trunc", scalar)
    if source.kind != "f":
        x = _integer_to_float(x, source, scalar)
    if target.itemsize == 2:
        return halves.rounded(x)
    return x.convert("fpext" if scalar == "double" else "fptrunc", scalar)


def _goes_lane_by_lane(x: Reg) -> bool:
    """Before AVX-512, x86 converts between floats and 64-bit integers only one at a time."""
    features = x.fn.module.target.features
    return x.type.lanes > 1 and "+sse4.1" in features and "+avx512dq" not in features


def _integer_to_float(x: Reg, source: DType, scalar: str) -> Reg:
    if source != "int64" or not _goes_lane_by_lane(x):
        return x.convert("sitofp" if source.kind == "i" else "uitofp", scalar)
    is_large = (x + SMALL_INTEGERS).lshr(SMALL_INTEGERS.bit_length()).ne(0)
    return unless_rare(is_large, small_to_double(x).convert("fptrunc", scalar), lambda: x.convert("sitofp", scalar))


def _float_to_integer(x: Reg, target: DType) -> Reg:
    """NumPy leaves a value that does not fit to the processor, and these are the processor's answers."""
    if not x.fn.module.target.answers_as_x86:
        # Arm gives the nearest of the integers with 32 or 64 bits, and 0 for a NaN.
        wide, sign = x.type.of(f"i{max(32, 8 * target.itemsize)}"), "u" if target in ("uint32", "uint64") else "s"
        nearest = x.fn.call(f"llvm.fpto{sign}i.sat.{wide.mangled}.{x.type.mangled}", wide, x)
        return nearest.convert("trunc", register_type(target))

    def truncated(value: Reg, bits: int) -> Reg:
        if value.type.lanes == 1 and value.fn.module.target.is_x86:
            name = "sse2.cvttsd2si" if value.type.bits == 64 else "sse.cvttss2si"
            register = value.spread(128 // value.type.bits)
            return value.fn.call(f"llvm.x86.{name}{'64' * (bits == 64)}", Type(f"i{bits}"), register)
        return (abs(value) < 2.0 ** (bits - 1)).select(value.convert("fptosi", f"i{bits}"), 1 << (bits - 1))

    if target == "uint64":
        return (x >= 2.0**63).select(truncated(x - 2.0**63, 64) ^ (1 << 63), truncated(x, 64))
    if target.itemsize < 8 and target != "uint32":
        result = truncated(x, 32)
    elif _goes_lane_by_lane(x):
        small = small_to_integer(x.fn.intrinsic("trunc", x).convert("fpext", "double"))
        result = unless_rare(~(abs(x) < SMALL_INTEGERS), small, lambda: truncated(x, 64))
    else:
        result = truncated(x, 64)
    return result.convert("trunc", register_type(target))
