"""Operations on each element. Operands have one dtype and one shape, except that any may be a scalar."""

from __future__ import annotations

import numpy as np

from tracer.ir.dims import Shape
from tracer.ir.graph import BOOL, DTYPES, DType, IRError, TensorType
from tracer.ir.primitives.base import primitive, require

# The kinds of dtype that each ufunc takes: Bool, signed Int, Unsigned int, Float.
_KINDS = {
    "f": """divide sqrt floor ceil trunc rint copysign isnan signbit hypot cbrt exp exp2 expm1 log log2 log10 log1p
            sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh""",
    "iuf": "add subtract multiply floor_divide remainder fmod power negative absolute sign maximum minimum",
    "iu": "left_shift right_shift",
    "biu": "bitwise_and bitwise_or bitwise_xor invert",
    "biuf": "equal not_equal less less_equal greater greater_equal",
}
UFUNC_KINDS = {name: kinds for kinds, names in _KINDS.items() for name in names.split()}
PREDICATES = frozenset([*_KINDS["biuf"].split(), "isnan", "signbit"])


def common_shape(*operands: TensorType) -> Shape:
    shapes = {operand.shape for operand in operands if operand.shape}
    require(len(shapes) <= 1, "the operands' shapes differ")
    return shapes.pop() if shapes else ()


def _declare_ufunc(name: str, kinds: str) -> None:
    ufunc = getattr(np, name)
    arity = f"it takes {ufunc.nin} operands"

    @primitive(name, "elementwise", _power if name == "power" else ufunc)
    def _(*operands: TensorType) -> TensorType:
        require(len(operands) == ufunc.nin, arity)
        dtype = operands[0].dtype
        require(operands[-1].dtype == dtype, "the operands' dtypes differ")
        if dtype.kind not in kinds:
            raise IRError(f"it is not defined for {dtype}")
        return TensorType(BOOL if name in PREDICATES else dtype, common_shape(*operands))


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """C's `pow`. A negative integer exponent counts as 0: refusing it is the job of an `assert`."""
    if base.dtype.kind != "f":
        return np.asarray(np.power(base, np.maximum(exponent, 0)))
    # NumPy takes a square root for a scalar exponent of 0.5, which differs at -0.0 and -inf.
    return np.asarray(np.power(np.where((exponent == 0.5) & ((base == 0) | np.isinf(base)), abs(base), base), exponent))


for _name, _kinds in UFUNC_KINDS.items():
    _declare_ufunc(_name, _kinds)


@primitive("where", "elementwise", np.where)
def _(condition: TensorType, yes: TensorType, no: TensorType) -> TensorType:
    require(condition.dtype == BOOL, "the condition is not boolean")
    require(yes.dtype == no.dtype, "the branches' dtypes differ")
    return TensorType(yes.dtype, common_shape(condition, yes, no))


@primitive("multiply_add", "elementwise", lambda a, b, c: a * b + c)
def _(a: TensorType, b: TensorType, c: TensorType) -> TensorType:
    """`a * b + c`, where a back end may leave the product unrounded."""
    require(a.dtype == b.dtype == c.dtype and a.dtype.kind == "f", "the operands are not floats of one dtype")
    return TensorType(a.dtype, common_shape(a, b, c))


@primitive("astype", "elementwise", lambda x, dtype: (x if dtype.kind in "bc" else x.real).astype(dtype))
def _(x: TensorType, *, dtype: DType) -> TensorType:
    if not isinstance(dtype, np.dtype) or dtype not in DTYPES.values():
        raise IRError(f"{dtype} is not a dtype of the IR")
    return TensorType(dtype, x.shape)


@primitive("from_bits", "elementwise", lambda x: x.view(f"f{x.itemsize}"))
def _(x: TensorType) -> TensorType:
    """The floats that have these bit patterns. A back end may give any NaN for a NaN."""
    require(x.dtype.kind == "u" and x.dtype.itemsize > 1, "it takes unsigned integers as wide as some float")
    return TensorType(np.dtype(f"f{x.dtype.itemsize}"), x.shape)


@primitive("copy", "elementwise", np.copy)
def _(x: TensorType) -> TensorType:
    return x
