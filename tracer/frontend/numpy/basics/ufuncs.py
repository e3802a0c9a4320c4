"""Ufuncs and other elementwise functions. NumPy's own type resolution picks the dtypes, so promotion matches it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from tracer.frontend.core import layout
from tracer.frontend.core.dispatch import FUNCTIONS, NoLowering, implements, method
from tracer.frontend.core.trace import current
from tracer.frontend.core.types import ArrayLike, Casting, DTypeLike, Flag, Integer, Order, Out
from tracer.frontend.core.values import COMPARISONS, Tensor, TracedArray, TracedNumber, from_dim, new_array, result
from tracer.frontend.numpy.basics.broadcasting import broadcast_shapes, elementwise, spread
from tracer.frontend.numpy.basics.custom_gradients import as_square_of, folded, with_gradient_of, with_jacobian
from tracer.frontend.numpy.basics.operands import (
    BEFORE_2_5,
    NOT_GIVEN,
    array,
    as_dtype,
    as_mask,
    as_order,
    like,
    require,
    tensor,
)
from tracer.frontend.numpy.basics.outputs import c_or_fortran, deliver, require_own_dtype
from tracer.frontend.numpy.basics.routines import is_exported
from tracer.ir import dims
from tracer.ir.graph import BOOL, FLOAT64, INT64, DType
from tracer.ir.primitives.elementwise import UFUNC_KINDS

Rule = Callable[..., Any]
# For ufuncs that are not simply a primitive: the function of operands that already have the loop's dtypes.
RULES: dict[np.ufunc, Rule] = {}
COMPLEX_RULES: dict[np.ufunc, Rule] = {}
_ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}
# These differ between versions of NumPy.
_BOOLS_SQUARE_TO_INT8 = (np.ones(1, bool) ** 2).dtype == np.int8
# On Arm, `np.maximum` takes -0 to be less than 0, and `np.clip` does not.
_ORDERS_ZEROS = not np.signbit(np.maximum([0.0, -0.0], [-0.0, 0.0])).any()
_ROUNDING_COPIES_INTEGERS = np.round(_integers := np.ones(1, int)) is not _integers


def weak_type(x: object) -> type | None:
    """The type of a Python int, float or complex, which takes the precision of the arrays it meets; else None."""
    kind = x.kind if isinstance(x, TracedNumber) else type(x)
    return kind if kind in (int, float, complex) else None


def result_type(*operands: object) -> DType:
    return as_dtype(np.result_type(*(kind() if (kind := weak_type(x)) else tensor(x).dtype for x in operands)))


def primitive(op: str, *operands: Tensor) -> Tensor:
    op = _ON_BOOLS.get(op, op) if operands[0].dtype == BOOL else op
    if op != "where" and operands[0].dtype.kind not in UFUNC_KINDS[op]:
        raise NoLowering(f"the dtype {operands[0].dtype}")
    value = result(elementwise(op, *operands))
    return as_square_of(value, operands[0]) if _is_square(op, *operands) else value


def _is_square(op: str, *operands: Tensor) -> bool:
    if op == "power":
        exponent = operands[1].value.constant
        return exponent is not None and not exponent.ndim and bool(exponent == 2)
    return op == "multiply" and operands[0].value is operands[1].value


def apply_ufunc(
    ufunc: np.ufunc,
    /,
    *args: Any,
    out: Out | EllipsisType = None,
    where: ArrayLike = True,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
    order: Order = "K",
    subok: Flag = True,
) -> Any:
    """Lowers a call of any ufunc: resolves the dtypes, applies its rule or primitive, and handles `out`."""
    if (order := as_order(order, "K")) == "A":
        raise NoLowering("order='A'")
    if out is Ellipsis:
        values = apply_ufunc(ufunc, *args, where=where, dtype=dtype, casting=casting, order=order)
        return tuple(map(array, values)) if ufunc.nout > 1 else array(values)
    if args[ufunc.nin :] and out is not None:
        raise TypeError("cannot specify 'out' as both a positional and keyword argument")
    outs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout)
    if len(args) < ufunc.nin or len(outs) != ufunc.nout:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs and {ufunc.nout} outputs")
    inputs = [x if weak_type(x) else tensor(x) for x in args[: ufunc.nin]]
    given = [weak_type(x) or x.dtype for x in inputs] + [getattr(target, "dtype", None) for target in outs]
    wanted = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    if ufunc in COMPARISONS.values():
        given[: ufunc.nin] = _comparable(inputs, given[: ufunc.nin])
    loop = [as_dtype(d) for d in ufunc.resolve_dtypes(tuple(given), casting=casting, **wanted)]  # type: ignore[arg-type]
    operands = [tensor(x, loop_dtype) for x, loop_dtype in zip(inputs, loop)]
    rules = RULES | COMPLEX_RULES if loop[0].kind == "c" else RULES
    values = rules.get(ufunc, functools.partial(primitive, ufunc.__name__))(*operands)
    shape = broadcast_shapes(*(x.dims for x in operands))
    axes = range(len(shape))[:: -1 if order == "F" else 1]
    strides, results = like(*operands, shape=shape) if order == "K" else layout.in_order(shape, axes), []
    for value, loop_dtype, target in zip(values if ufunc.nout > 1 else [values], loop[ufunc.nin :], outs):
        fresh = result(spread(tensor(value, loop_dtype).value, shape), strides)
        if where is not True:
            # Without `out`, NumPy leaves the other elements as `np.empty` does.
            rest = target if isinstance(target, TracedArray) else loop_dtype.type(0)
            fresh = select(as_mask(where), tensor(fresh, rest.dtype), rest)
        results.append(deliver(fresh, target, "unsafe", broadcasts=True))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _comparable(inputs: list[Any], given: list[Any]) -> list[Any]:
    """Widens the type of a Python int that may not fit the integer dtype that it is compared with."""
    if not all(kind is int or (isinstance(kind, np.dtype) and kind.kind in "iu") for kind in given):
        return given
    widened = list(given)
    for position, (x, other) in enumerate(zip(inputs, given[::-1])):
        if given[position] is int:
            limits = np.iinfo(other)
            if isinstance(x, TracedNumber) or not limits.min <= x <= limits.max:
                widened[position] = INT64 if isinstance(x, TracedNumber) else as_dtype(np.asarray(x).dtype)
    return widened


def register(ufunc: np.ufunc, rule: Rule | None = None) -> None:
    FUNCTIONS[ufunc] = functools.partial(apply_ufunc, ufunc)
    if rule:
        RULES[ufunc] = rule


def rule(*ufuncs: np.ufunc) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        for ufunc in ufuncs:
            register(ufunc, function)
        return function

    return add


def _comparison(op: str, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == b.dtype:
        return primitive(op, a, b)
    # int64 against uint64: a negative number is below all of them, and the rest compare as unsigned.
    signed_first = a.dtype == INT64
    if_negative = getattr(np, op)(*((-1, 0) if signed_first else (0, -1)))
    unsigned = primitive(op, tensor(a, np.uint64), tensor(b, np.uint64))
    return select((a if signed_first else b) < 0, if_negative, unsigned)


def _only_on_floats(op: str, otherwise: Rule) -> Rule:
    return lambda x: primitive(op, x) if x.dtype.kind == "f" else otherwise(x)


def _in_float32_at_least(function: Rule) -> Rule:
    """NumPy computes a float16 function in float32, and rounds once."""
    return lambda *xs: function(*(tensor(x, np.promote_types(x.dtype, np.float32)) for x in xs))


for _name in UFUNC_KINDS:
    register(getattr(np, _name))
for _ufunc in COMPARISONS.values():
    register(_ufunc, functools.partial(_comparison, _ufunc.__name__))
for _name in ("floor", "ceil", "trunc"):
    register(getattr(np, _name), _only_on_floats(_name, lambda x: x))

register(np.isnan, _only_on_floats("isnan", lambda x: False))
register(np.isinf, lambda x: abs(x) == np.inf if x.dtype.kind == "f" else False)
register(np.isfinite, lambda x: abs(x) < np.inf if x.dtype.kind == "f" else True)
register(np.absolute, lambda x: x if x.dtype == BOOL else primitive("absolute", x))
register(np.fabs, abs)
register(np.positive, lambda x: x)
register(np.conjugate, lambda x: x)
register(np.square, lambda x: x * x)
register(np.float_power, np.power)
register(np.divmod, lambda a, b: (a // b, a % b))
register(np.logical_and, lambda a, b: tensor(a, BOOL) & tensor(b, BOOL))
register(np.logical_or, lambda a, b: tensor(a, BOOL) | tensor(b, BOOL))
register(np.logical_xor, lambda a, b: tensor(a, BOOL) ^ tensor(b, BOOL))
register(np.logical_not, lambda x: ~tensor(x, BOOL))
register(np.fmax, lambda a, b: select(b != b, a, select(a != a, b, np.maximum(a, b))))
register(np.fmin, lambda a, b: select(b != b, a, select(a != a, b, np.minimum(a, b))))
register(np.heaviside, lambda x, at_zero: select(x == 0, at_zero, select(x != x, x, tensor(x > 0, x.dtype))))
rule(np.deg2rad, np.radians)(_in_float32_at_least(lambda x: x * (x.dtype.type(np.pi) / 180)))
rule(np.rad2deg, np.degrees)(_in_float32_at_least(lambda x: x * (180 / x.dtype.type(np.pi))))


@rule(np.reciprocal)
def _reciprocal(x: Tensor) -> Tensor:
    return 1 / x if x.dtype.kind == "f" else tensor(1 / tensor(x, FLOAT64), x.dtype)


@rule(np.modf)
def _modf(x: Tensor) -> Any:
    whole = np.trunc(x)
    fraction = select(np.isinf(x), 0, x - whole)
    return with_gradient_of(tensor(np.copysign(fraction, x)), fraction), whole


def patched(condition: ArrayLike, special: ArrayLike, usual: Tensor) -> Tensor:
    """`select(condition, special, usual)` with the gradient of `usual`, for points where only its value is wrong."""
    return with_gradient_of(select(condition, special, usual), usual)


def multiply_add(a: Tensor, b: ArrayLike, c: ArrayLike) -> Tensor:
    return result(elementwise("multiply_add", a, tensor(b, a.dtype), tensor(c, a.dtype)))


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Any:
    """Evaluates a polynomial by Horner's rule. The coefficients start with the lowest power."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(x, total, coefficient)
    return total


def logistic(x: Tensor) -> Any:
    small = np.exp(-folded(x))
    return select(x < 0, small, 1) / (1 + small)


def _as_log_of_sum(value: Tensor, a: Tensor, b: Tensor, log_of_base: float) -> Any:
    """Gives `value`, which is `logaddexp(a, b)` in some base, its smooth gradient."""

    def shares() -> list[list[Any]]:
        lead = select(np.isinf(a) & (a == b), 0, (a - b) * log_of_base)
        return [[logistic(lead)], [logistic(-lead)]]

    return with_jacobian([value], [a, b], shares)[0]


@rule(np.logaddexp)
@_in_float32_at_least
def _logaddexp(a: Tensor, b: Tensor) -> Any:
    value = select(a == b, a + math.log(2), np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))
    return _as_log_of_sum(value, a, b, 1)


@rule(np.logaddexp2)
@_in_float32_at_least
def _logaddexp2(a: Tensor, b: Tensor) -> Any:
    value = select(a == b, a + 1, np.maximum(a, b) + np.log1p(np.exp2(-abs(a - b))) * (1 / math.log(2)))
    return _as_log_of_sum(value, a, b, math.log(2))


@rule(np.power)
def _power(base: Tensor, exponent: Tensor) -> Any:
    trace = current()
    if base.dtype.kind == "i":
        is_empty = tensor(from_dim(dims.product(broadcast_shapes(base.dims, exponent.dims)))) == 0
        require((exponent >= 0).all() | is_empty, ValueError("Integers to negative integer powers are not allowed."))
    if base.dtype.kind != "f" or base.dtype.itemsize == 2 or exponent.dims:
        return primitive("power", base, exponent)
    # For one exponent of 0.5, NumPy takes square roots, which differ from C's `pow` at -0.0 and -inf.
    if (known := trace.evaluate(exponent.value, through_loops=False)) is not None:
        return np.sqrt(base) if known == 0.5 else primitive("power", base, exponent)
    return patched(exponent == 0.5, np.sqrt(base), primitive("power", base, exponent))


@method("__pow__")
def _power_operator(base: Any, exponent: Any) -> Any:
    if isinstance(base, TracedArray):
        # Where booleans square to int8, their other powers are int64, so the value decides the dtype.
        decides = _BOOLS_SQUARE_TO_INT8 and weak_type(exponent) is int if base.dtype == BOOL else type(exponent) is int
        if decides and exponent == 2:
            return np.square(base)
        if type(exponent) is float and exponent == 0.5 and base.dtype.kind in "fc":
            return np.sqrt(base)
        if type(exponent) is int and exponent == -1 and base.dtype.kind == "c":
            return np.reciprocal(base)
    on_scalars = not any(isinstance(x, TracedArray | list | tuple | range | np.ndarray) for x in (base, exponent))
    if on_scalars and (dtype := result_type(base, exponent)).kind == "f":
        # The operator of scalars is C's `pow` for every exponent.
        return primitive("power", tensor(base, dtype), tensor(exponent, dtype))
    return np.power(base, exponent)


def select(condition: ArrayLike, yes: ArrayLike, no: ArrayLike) -> Tensor:
    """`np.where(condition, yes, no)`, but a result without axes is a scalar."""
    dtype = result_type(yes, no)
    # Here, older NumPy lets a Python int wrap.
    sides = [tensor(x) if weak_type(x) is int and BEFORE_2_5 else x for x in (yes, no)]
    operands = [tensor(condition, BOOL), *(tensor(x, dtype) for x in sides)]
    value = elementwise("where", *operands)
    return result(value, like(*operands, shape=value.shape))


@implements(np.where)
def _where(condition: ArrayLike, *sides: ArrayLike) -> Any:
    if not sides:
        return np.nonzero(tensor(condition))
    if len(sides) != 2:
        raise ValueError("either both or neither of x and y should be given")
    chosen = select(condition, *sides)
    return chosen if chosen.dims else new_array(chosen.value)


@implements(np.clip)
def _clip(
    a: ArrayLike,
    a_min: ArrayLike = NOT_GIVEN,
    a_max: ArrayLike = NOT_GIVEN,
    out: Out = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    casting: str = "same_kind",
) -> Any:
    given = [x for x in (a, a_min, a_max, out, min, max) if x is not None and x is not NOT_GIVEN]
    is_uniform = all(
        isinstance(x, Tensor | np.ndarray) and not weak_type(x) and x.dtype == tensor(a).dtype for x in given
    )
    if casting != "same_kind" and not (is_uniform and casting in ("no", "equiv", "safe", "unsafe")):
        raise NoLowering("a rule for `casting`, where something has to be cast")
    if a_min is a_max is NOT_GIVEN:
        return _clip_method(a, min, max, out)
    if a_min is NOT_GIVEN or a_max is NOT_GIVEN:
        raise TypeError("clip() takes both of `a_min` and `a_max`, or neither")
    if min is not None or max is not None:
        raise ValueError("Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden.")
    return _clip_method(a, a_min, a_max, out)


@method("clip")
def _clip_method(a: ArrayLike, /, min: Any = None, max: Any = None, out: Out = None) -> Any:
    x, low, high = tensor(a), min, max
    if x.dtype.kind in "iu":
        # A Python int beyond the dtype's range is no limit at all.
        limits = np.iinfo(x.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
        if weak_type(low) is int and isinstance(low, TracedNumber):
            low = TracedNumber(tensor(np.maximum(tensor(low), limits.min)).value)
        if weak_type(high) is int and isinstance(high, TracedNumber) and x.dtype.itemsize < 8:
            high = TracedNumber(tensor(np.minimum(tensor(high), limits.max)).value)
    if low is None or high is None:
        one_sided = np.minimum(x, high) if high is not None else np.maximum(x, low) if low is not None else +x
        return deliver(one_sided, out, broadcasts=True)
    dtype = result_type(x, low, high)
    x, low, high = (tensor(operand, dtype) for operand in (x, low, high))
    if dtype.kind == "c":
        for limit, is_beyond in ((low, operator.gt), (high, operator.lt)):
            is_inside = select(x.real == limit.real, is_beyond(x.imag, limit.imag), is_beyond(x.real, limit.real))
            x = select(np.isnan(x) | is_inside, x, limit)
        return deliver(x, out, broadcasts=True)
    # A tie goes to `x` between scalar limits, and to the limit otherwise, which shows in the sign of a zero.
    scalar_limits = not low.dims and not high.dims and dtype.itemsize > 2

    def between(larger: Callable[[Any, Any], Any], smaller: Callable[[Any, Any], Any]) -> Any:
        return smaller(high, larger(low, x)) if scalar_limits else smaller(larger(x, low), high)

    clipped = between(np.maximum, np.minimum)
    if _ORDERS_ZEROS and dtype.kind == "f" and dtype.itemsize > 2 and not is_exported():
        compared = between(lambda a, b: select((a != a) | (a > b), a, b), lambda a, b: select((a != a) | (a < b), a, b))
        clipped = with_gradient_of(compared, clipped)
    return deliver(clipped, out, broadcasts=True)


@implements(np.round, np.around)
@method("round")
def _round(a: ArrayLike, decimals: Integer = 0, out: Out = None) -> Any:
    x, decimals = tensor(a), operator.index(decimals)
    if x.dtype.kind in "iu" and decimals >= 0:
        return deliver(+x if _ROUNDING_COPIES_INTEGERS or not x.ndim else x, out)
    if decimals == 0:
        return deliver(np.rint(x), out)
    require_own_dtype(out, x.dtype)
    if x.dtype.kind == "c":
        parts = (_round(part, decimals) for part in (x.real, x.imag))
        return deliver(result(elementwise("complex", *parts), like(x)), out)
    if x.dtype == BOOL or abs(decimals) > 22:
        raise NoLowering("this rounding")
    scale = 10.0 ** abs(decimals)
    rounded = tensor(np.rint(x * scale) / scale if decimals > 0 else np.rint(x / scale) * scale, x.dtype)
    return deliver(result(rounded.value, c_or_fortran(x)), out)
